import json
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_series_equal
from polars.testing.parametric import series

import polars_dm as pdm
from polars_dm.core.arrays import Floats, Ints
from polars_dm.core.serialization import deserialize, serialize

DTYPES = [
    *(pl.Int8, pl.Int64, pl.UInt64, pl.Int128, pl.Float32, pl.Float64, pl.Boolean, pl.String, pl.Null),
    *(pl.Categorical(), pl.Enum(["b", "a"]), pl.Decimal(38, 10), pl.Decimal(5, 0)),
    *(pl.Date, pl.Time, pl.Datetime("ns", "Europe/Paris"), pl.Datetime("ms"), pl.Duration("us")),
]


def round_trip(value, hint):
    return deserialize(json.loads(json.dumps(serialize(value), allow_nan=False)), hint)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@given(data=st.data())
def test_series_keep_their_values_and_dtype(dtype, data):
    values = data.draw(series(dtype=dtype, max_size=4))
    assert_series_equal(round_trip(values, pl.Series), values, check_names=False, check_exact=True)


@pytest.mark.parametrize(
    "categories", [pl.Categories("city"), pl.Categories("city", "geo", pl.UInt8), pl.Categories.random()]
)
def test_named_categories_survive_save_and_load(categories, tmp_path):
    frame = pl.DataFrame({"city": ["a", None, "a", "b"]}, schema={"city": pl.Categorical(categories)})
    assert round_trip(frame["city"], pl.Series).dtype == frame["city"].dtype
    pdm.Recipe().impute("city", "mode").fit(frame).save(tmp_path / "model.json")
    result = pdm.load(tmp_path / "model.json").transform(frame)
    assert (result.schema, result["city"].to_list()) == (frame.schema, ["a", "a", "a", "b"])


@dataclass(frozen=True)
class Sample:
    number: int | float | None
    choice: Literal["a", None]
    pairs: tuple[tuple[str, float], ...]
    table: Floats


@pytest.mark.parametrize("number", [2**70, 1.0, -np.inf, None])
def test_dataclasses_keep_their_types(number):
    back = round_trip(Sample(number, None, (("inf", np.inf),), np.array([[np.nan], [0.1]])), Sample)
    assert (back.number, type(back.number), back.pairs) == (number, type(number), (("inf", np.inf),))
    assert np.array_equal(back.table, [[np.nan], [0.1]], equal_nan=True)


@pytest.mark.parametrize(
    ("data", "hint"),
    [
        (True, int),
        ("1", float),
        ("b", Literal["a"]),
        ([1], tuple[int, int]),
        (["Object"], pl.DataType),
        ({"shape": [2], "values": [1]}, Ints),
        ({"shape": [1], "values": [1.5]}, Ints),
        ({"dtype": ["Int8"], "values": ["1"]}, pl.Series),
        ({"number": 1}, Sample),
    ],
)
def test_invalid_data_error_names_the_json_path(data, hint):
    with pytest.raises(pdm.ModelFileError, match=r"^content"):
        deserialize(data, hint)
