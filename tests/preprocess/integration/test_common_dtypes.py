from datetime import date, datetime

import polars as pl
import pytest

import polars_dm as pdm

NANOSECONDS = pl.Series([datetime(2020, 1, 1)], dtype=pl.Datetime("ns"))


@pytest.mark.parametrize("key", ["k", "x"])
def test_float32_equals_the_same_decimal_in_float64(key):
    wide = pl.DataFrame({"k": [1, 2], "x": [0.1, 80.51]})
    merged = wide.cast({"x": pl.Float32}).dm.integrate(wide, key)
    assert merged.select("x", "merged_conflicts").rows() == [(0.1, []), (80.51, [])]


@pytest.mark.parametrize(
    ("value", "other"),
    [(2**53 + 1, [0.5]), (datetime(9999, 12, 31), NANOSECONDS), (date(9999, 12, 31), NANOSECONDS)],
)
def test_a_value_that_the_common_dtype_would_change_is_an_error(value, other):
    with pytest.raises(pdm.DataError, match=f"column 'x' holds {value}"):
        pl.DataFrame({"k": [1], "x": [value]}).dm.integrate(pl.DataFrame({"k": [2], "x": other}), "k")
