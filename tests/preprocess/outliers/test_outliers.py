from datetime import date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from scipy import stats

import polars_dm as pdm

UNIVARIATE_METHODS = ["iqr", "zscore", "mad"]


def apply_outliers(values, method="iqr", dtype=None, **options):
    """The result, which the fitted and the inline form must agree on."""
    frame = pl.DataFrame({"x": pl.Series(values, dtype=dtype)})
    result = frame.dm.outliers("x", method, **options)
    assert_frame_equal(frame.lazy().dm.outliers("x", method, **options).collect(), result)
    return result[:, -1]


@pytest.mark.parametrize("method", UNIVARIATE_METHODS)
def test_fences_equal_scipy(method):
    x = np.random.default_rng(0).standard_t(2, 500)
    low, high = {
        "iqr": np.quantile(x, [0.25, 0.75]) + np.array([-1.5, 1.5]) * stats.iqr(x),
        "zscore": x.mean() + np.array([-3, 3]) * x.std(),
        "mad": np.median(x) + np.array([-3.5, 3.5]) * stats.median_abs_deviation(x, scale="normal"),
    }[method]
    is_outlier = (x < low) | (x > high)
    assert is_outlier.any() and apply_outliers(x, method).to_list() == is_outlier.tolist()
    np.testing.assert_allclose(apply_outliers(x, method, action="clip"), x.clip(low, high))
    assert apply_outliers(x, method, action="null").is_null().to_list() == is_outlier.tolist()
    assert apply_outliers(x, method, action="drop").to_list() == x[~is_outlier].tolist()


@given(st.lists(st.none() | st.integers(-128, 127), max_size=15), st.sampled_from(UNIVARIATE_METHODS))
def test_an_offset_beyond_float_precision_changes_nothing(values, method):
    shifted = [None if value is None else value + 2**62 for value in values]
    small = apply_outliers(values, method, pl.Int8, action="clip", threshold=1).cast(pl.Int64)
    assert (apply_outliers(shifted, method, pl.Int64, action="clip", threshold=1) - 2**62).equals(small)


@pytest.mark.parametrize(
    "make_value",
    [
        lambda n: date(2020, 1, 1) + timedelta(n),
        lambda n: datetime(2020, 1, 1) + timedelta(microseconds=n),
        lambda n: timedelta(microseconds=n),
    ],
)
def test_temporal_values_are_clipped_in_their_type(make_value):
    assert apply_outliers([*map(make_value, [31, 35, 38, 42, 420])], action="clip")[-1] == make_value(52)


def test_decimals_and_times():
    assert apply_outliers([Decimal(n) / 10 for n in (31, 35, 38, 42, 420)], action="clip")[-1] == Decimal("5.2")
    assert apply_outliers([time(hour) for hour in (1, 2, 3, 4, 23)], action="clip")[-1] == time(7)


@pytest.mark.parametrize("method", [*UNIVARIATE_METHODS, "cluster"])
def test_missing_infinite_and_constant_values(method):
    assert apply_outliers([1.0, 2.0, None, np.nan, -np.inf], method).to_list() == [False, False, None, None, True]
    assert apply_outliers([0.1] * 30, method).sum() == 0
    assert apply_outliers([np.inf, None], method).to_list() == [True, None]
    assert apply_outliers([None], method, action="clip").to_list() == [None]


@pytest.mark.parametrize("method", ["iqr", "mad"])
def test_a_mostly_constant_column_keeps_its_inliers(method):
    assert apply_outliers([0] * 40 + [1, 2, 3, 500], method).arg_true().to_list() == [43]


@pytest.mark.parametrize("method", UNIVARIATE_METHODS)
def test_extreme_magnitudes(method):
    assert apply_outliers([*np.linspace(0, 1, 20), 1e308], method).arg_true().to_list() == [20]
    assert apply_outliers(np.array([*range(20), 900]) * 1e-200, method).arg_true().to_list() == [20]


def test_clusters_find_a_multivariate_outlier():
    rng = np.random.default_rng(0)
    blobs = np.concatenate([rng.uniform(0, 1, (200, 2)), rng.uniform(10, 11, (200, 2))])
    frame = pl.DataFrame(np.concatenate([blobs, [[0.5, 10.5]]]), ["a", "b"])
    assert frame.dm.outliers(action="drop").height == 401
    assert frame.dm.outliers(method="cluster", action="drop").equals(frame.head(400))


def test_regression_equals_least_squares_and_needs_the_predictor():
    rng = np.random.default_rng(1)
    x = rng.uniform(0, 100, 300)
    y = 3 * x + rng.standard_t(2, 300)
    residuals = y - np.polyval(np.polyfit(x, y, 1), x)
    frame = pl.DataFrame({"x": [*x, None], "y": [*y, 1e6]})
    flags = frame.dm.outliers("y", "regression", on="x")["y_outlier"].to_list()
    assert any(flags) and flags == [*(np.abs(stats.zscore(residuals)) > 3), False]


def test_an_exact_linear_relation_has_no_outliers():
    frame = pl.DataFrame({"x": np.random.default_rng(0).normal(size=500)}).with_columns(y=pl.col("x") * 0.1)
    assert frame.dm.outliers(method="regression", action="drop").height == 500


@pytest.mark.parametrize("method", [*UNIVARIATE_METHODS, "cluster", "regression"])
def test_each_group_is_fitted_separately(method):
    rng = np.random.default_rng(2)
    frame = pl.DataFrame({"g": np.arange(200) // 100, "x": rng.standard_t(1, 200), "z": rng.normal(size=200)})
    frame = frame.with_columns(pl.col("x") + 1000 * pl.col("g"))
    flags = pl.col("x").dm.outliers(method, on="z" if method == "regression" else None)
    expected = pl.concat(group.select(flags) for group in frame.partition_by("g"))
    assert expected["x"].any() and frame.select(flags.over("g")).equals(expected)


@pytest.mark.parametrize("action", ["flag", "clip", "drop"])
def test_a_wide_lazy_frame_gives_the_eager_result(action):
    frame = pl.DataFrame(np.random.default_rng(3).normal(size=(50, 40)))
    assert_frame_equal(frame.lazy().dm.outliers(action=action).collect(), frame.dm.outliers(action=action))


def test_new_data_of_another_type_is_clipped_alike():
    pipeline = pdm.Recipe().outliers("x", action="clip").fit(pl.DataFrame({"x": [31.0, 35, 38, 42, 45]}))
    assert pipeline.transform(pl.DataFrame({"x": [100]}, {"x": pl.Int8}))["x"].to_list() == [52.5]


def test_a_column_without_a_type_in_training_keeps_its_new_values():
    pipeline = pdm.Recipe().outliers("x", action="null").fit(pl.DataFrame({"x": [None]}))
    assert pipeline.transform(pl.DataFrame({"x": [3]}))["x"].to_list() == [3]


def test_the_target_is_never_a_predictor():
    frame = pl.DataFrame({"x": [1.0, 2, 3], "y": [0, 1, 0]})
    with pytest.raises(pdm.ColumnError, match="leak"):
        pdm.Recipe().outliers("x", "regression", on="y").tree_fit("y").fit(frame)


@pytest.mark.parametrize(
    "options",
    [{"method": "z"}, {"action": "cut"}, {"threshold": 0}, {"on": "x"}, {"action": "drop", "suffix": "_"}],
)
def test_invalid_options_raise_at_the_call(options):
    with pytest.raises(pdm.OptionError, match="outliers"):
        pdm.Recipe().outliers(**options)


@pytest.mark.parametrize("training_dtype", [pl.Int8, pl.Decimal(3, 1)])
@pytest.mark.parametrize("new_dtype", [pl.Int64, pl.Float64, pl.Decimal(10, 2)])
def test_clip_bounds_are_not_limited_to_the_training_dtype(training_dtype, new_dtype):
    training = pl.DataFrame({"x": pl.Series([0, 20, 50, 80, 99]).cast(training_dtype)})
    pipeline = pdm.Recipe().outliers("x", action="clip").fit(training)
    clipped = pipeline.transform(pl.DataFrame({"x": pl.Series([150, 300, -300]).cast(new_dtype)}))
    assert clipped["x"].to_list() == [150, 170, -70]


@pytest.mark.parametrize("value_count", [0, 10])
def test_a_mostly_missing_column_is_not_a_default_predictor(value_count):
    row = pl.int_range(100)
    frame = pl.select(
        x=row, y=pl.when(row == 50).then(0).otherwise(2 * row), sparse=pl.when(row < value_count).then(row % 3)
    )
    assert frame.dm.outliers("y", "regression")["y_outlier"].arg_true().to_list() == [50]
