import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_dm as pdm
from polars_dm.core.source import FrameSource
from polars_dm.stats import adaptive_histogram, aggregation
from polars_dm.stats.counts import count_by_keys

rng = np.random.default_rng(0)
FRAME = pl.DataFrame({"x": rng.normal(size=900), "z": rng.integers(0, 300, 900)}).with_columns(
    y=pl.col("x") + pl.Series(rng.normal(size=900)) > 0, x=pl.when(pl.col("z") > 9).then("x")
)


@pytest.fixture(autouse=True)
def _use_small_batches(monkeypatch):
    monkeypatch.setattr(aggregation, "VALUES_PER_BATCH", 1)
    monkeypatch.setattr(aggregation, "MIN_BATCH_ROWS", 100)
    monkeypatch.setattr(adaptive_histogram, "MAX_SORTED_ROWS", -1)
    monkeypatch.setattr(adaptive_histogram, "COUNTS_PER_PASS", 256)


@pytest.mark.parametrize("row_count", [0, 900])
def test_counts_merge_over_batches(row_count):
    frame = FRAME.head(row_count)
    tables = count_by_keys(FrameSource(frame.lazy()), [{"value": pl.col(name)} for name in frame.columns])
    for name, counts in zip(frame.columns, tables, strict=True):
        expected = frame.group_by(value=name).agg(count=pl.len().cast(pl.Int64))
        assert_frame_equal(counts, expected, check_row_order=False)


@pytest.mark.parametrize(
    "recipe",
    [
        pdm.Recipe().impute(["x", "z"], "median", by="y"),
        pdm.Recipe().bin_equal_depth(["x", "z"], 5, output="mean"),
        pdm.Recipe().bin_optimal(["x", "z"], 3, output="boundary"),
        pdm.Recipe().entropy_split(["x", "z"], "y", output="interval"),
    ],
)
def test_a_fit_in_batches_equals_one_in_memory(recipe):
    assert_frame_equal(recipe.fit(FRAME.lazy()).transform(FRAME), recipe.fit(FRAME).transform(FRAME))
