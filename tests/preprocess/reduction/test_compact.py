import math

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import polars_dm as pdm
from tests.support import PartitionedSource


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([-128, 127, None], pl.Int8),
        ([0, 255], pl.UInt8),
        ([-1, 128], pl.Int16),
        ([0, 2**32 - 1], pl.UInt32),
        ([-1, 2**31], pl.Int64),
        ([1.0, None, 300.0], pl.Int16),
        ([1.0, math.nan], pl.Float32),
        ([1.0, math.inf], pl.Float32),
        ([2.0**24 + 1], pl.Int32),
        ([2.0**40], pl.Float32),
        ([2.0**40 + 1], pl.Float64),
        ([1.0] * 1000 + [0.1], pl.Float64),
        ([1e300], pl.Float64),
        (["a", "b", "a", None], pl.Categorical),
        (["a", "b", "c", "a"], pl.String),
        ([None], pl.Null),
    ],
)
def test_the_smallest_dtype(values, dtype):
    frame = pl.DataFrame({"x": values})
    for source in (frame, frame.lazy(), PartitionedSource(frame)):
        assert pdm.Recipe().compact().fit(source).transform(frame)["x"].dtype == dtype


@given(st.lists(st.floats() | st.floats(width=32) | st.none()) | st.lists(st.integers(-(2**63), 2**63 - 1)))
def test_nothing_is_lost(values):
    frame = pl.DataFrame({"x": values})
    for before, after in zip(values, frame.dm.compact()["x"], strict=True):
        assert before == after or (math.isnan(before) and math.isnan(after))


@pytest.mark.parametrize(("train", "new"), [(1, 300), (1, 1.5), (1.0, math.inf), (0.5, 0.1), (0.5, 2**24 + 1)])
def test_a_pipeline_raises_on_a_lossy_cast(train, new):
    pipeline = pdm.Recipe().compact().fit(pl.DataFrame({"x": [train]}))
    with pytest.raises(pdm.DataError, match=f"^compact: column 'x' has the value {new},"):
        pipeline.transform(pl.DataFrame({"x": [new]}))


def test_a_model_scores_a_value_that_the_compact_dtype_cannot_hold():
    train = pl.DataFrame({"x": [1, 2], "y": ["a", "b"]})
    pipeline = pdm.Recipe().compact().tree_fit("y", algorithm="cart").fit(train)
    assert pl.DataFrame({"x": [-300, 300]}).dm.predict(pipeline)["prediction"].to_list() == ["a", "b"]
