"""A fitted step loses nothing of new data whose dtype differs from training."""

from datetime import date, datetime, timedelta
from decimal import Decimal

import polars as pl
import pytest

import polars_dm as pdm

INTEGER_DECIMALS = pl.Series([0, 3, 3], dtype=pl.Decimal(10, 0))
NANOSECONDS = pl.Series([datetime(2024, 1, day) for day in (1, 4, 4)], dtype=pl.Datetime("ns"))


def transform_values(recipe, training, new):
    pipeline = recipe.fit(pl.DataFrame({"x": training, "group": 0}))
    return pipeline.transform(pl.DataFrame({"x": new, "group": 0}))["x"].to_list()


@pytest.mark.parametrize("by", [None, "group"])
@pytest.mark.parametrize("strategy", ["median", "mode"])
@pytest.mark.parametrize(
    ("training", "value", "expected_fill"),
    [
        (INTEGER_DECIMALS, 1.49, 3),
        (INTEGER_DECIMALS, Decimal("1.5"), 3),
        (pl.Series([0, 3, 3], dtype=pl.Int8), 300, 3),
        (pl.Series([0, 3, 3], dtype=pl.UInt8), -1.49, 3),
        (pl.Series([0, 3, 3], dtype=pl.Float32), 1e300, 3),
        (NANOSECONDS, datetime(9999, 12, 31), datetime(2024, 1, 4)),
        (NANOSECONDS.cast(pl.Date), datetime(2024, 5, 6, 7, 8), datetime(2024, 1, 4)),
        (NANOSECONDS + timedelta(hours=5), date(2024, 5, 6), datetime(2024, 1, 4, 5)),
        (pl.Series([0, 3, 3]).cast(pl.Duration("ms")), timedelta(microseconds=7), timedelta(milliseconds=3)),
    ],
)
def test_impute_keeps_new_values(training, value, expected_fill, strategy, by):
    expected = datetime(value.year, value.month, value.day) if type(value) is date else value
    filled = transform_values(pdm.Recipe().impute("x", strategy, by=by), training, [value, None])
    assert filled == [expected, expected_fill]


def test_impute_keeps_a_fill_beyond_the_range_of_new_floats():
    filled = transform_values(pdm.Recipe().impute("x"), [1e6], pl.Series([1, None], dtype=pl.Float16))
    assert filled == [1, 1e6]


def test_impute_raises_on_new_integers_that_float64_would_round():
    with pytest.raises(pdm.DataError, match="'x' holds numbers that Float64 would change"):
        transform_values(pdm.Recipe().impute("x"), [1, 2], [2**53 + 1, None])


def test_scaling_reads_finer_values():
    assert transform_values(pdm.Recipe().normalize("x"), INTEGER_DECIMALS, [1.5]) == [0.5]
    assert transform_values(pdm.Recipe().normalize("x"), [0.0, 1.0], pl.Series([0.1], dtype=pl.Float32)) == [0.1]


@pytest.mark.parametrize("training_dtype", [pl.Float64, pl.Float32, pl.Decimal(5, 1)], ids=str)
@pytest.mark.parametrize("new_dtype", [pl.Float64, pl.Float32, pl.Decimal(9, 4)], ids=str)
@pytest.mark.parametrize("operation", ["bin_equal_width", "bin_equal_depth"])
def test_value_on_an_edge_keeps_its_bin_in_any_dtype(operation, training_dtype, new_dtype):
    training = pl.Series([0.0, 0.1, 0.2]).cast(training_dtype)
    training = training if operation == "bin_equal_width" else training[1:]
    new = pl.Series([0.1, 0.1001]).cast(new_dtype)
    assert transform_values(getattr(pdm.Recipe(), operation)("x", 2), training, new) == [0, 1]


def test_binning_reads_other_units():
    new = [
        datetime(1, 1, 1),
        datetime(2024, 1, 2, 12),
        datetime(2024, 1, 2, 12, 0, 0, 1),
        datetime(9999, 1, 1),
    ]
    assert transform_values(pdm.Recipe().bin_equal_width("x", 2), NANOSECONDS, new) == [0, 0, 1, 1]
    by_boundary = pdm.Recipe().bin_equal_width("x", 1, output="boundary")
    assert transform_values(by_boundary, INTEGER_DECIMALS, [1.49, 1.51]) == [0, 3]
    assert transform_values(by_boundary, INTEGER_DECIMALS.clear(1), [1.49]) == [1.49]
