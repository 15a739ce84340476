from datetime import time
from decimal import Decimal
from itertools import combinations

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import polars_dm as pdm
from polars_dm.core.conditions import Condition
from polars_dm.core.schema import Field
from polars_dm.stats import adaptive_histogram
from tests.preprocess.forms import apply_all_forms
from tests.support import PartitionedSource, needs_reference, read_reference_frame, read_weka_results

PRICES = [4, 8, 9, 15, 21, 21, 24, 25, 26, 28, 29, 34]


def fit_edges(recipe, data, column="x"):
    return recipe.fit(data).summary().filter(statistic="edge", column=column)["number"].to_list()


@pytest.mark.parametrize(
    ("values", "bins", "output", "expected"),
    [
        ([0] * 7 + [5, 9], 3, "index", [1] * 7 + [2, 2]),
        ([10.0, 20.0, 30.0, 40.0, np.nan, None], 2, "index", [0, 0, 1, 1, None, None]),
        ([-np.inf, -np.inf, 1.0, np.inf], 2, "index", [0, 0, 1, 1]),
        (PRICES, 3, "mean", [9] * 4 + [22.75] * 4 + [29.25] * 4),
        (PRICES, 3, "median", [8.5] * 4 + [22.5] * 4 + [28.5] * 4),
        (PRICES, 3, "boundary", [4, 4, 4, 15, 21, 21, 25, 25, 26, 26, 26, 34]),
    ],
)
def test_equal_depth(values, bins, output, expected):
    assert apply_all_forms({"x": values}, "bin_equal_depth", bins, output=output) == expected


@given(st.lists(st.integers(0, 9), min_size=1, max_size=30), st.integers(1, 8))
def test_equal_depth_follows_its_formula(x, bins):
    expected = [bins * (2 * sum(v < value for v in x) + x.count(value)) // (2 * len(x)) for value in x]
    assert apply_all_forms({"x": x}, "bin_equal_depth", bins) == expected


@pytest.mark.parametrize("output", ["index", "interval", "mean", "boundary"])
@pytest.mark.parametrize("operation", ["bin_equal_width", "bin_equal_depth", "bin_optimal"])
@pytest.mark.parametrize(
    "values",
    [
        pl.Series([-100, -99, 99, 100], dtype=pl.Int8),
        pl.Series([0, 1, 2**64 - 2, 2**64 - 1], dtype=pl.UInt64),
        pl.Series([Decimal("0.01"), Decimal("0.02"), Decimal("9.5"), Decimal("9.7")]),
        pl.Series([time(1), time(2), time(20), time(21)]),
        pl.Series([-np.inf, 1, 9, np.inf], dtype=pl.Float32),
    ],
    ids=lambda values: str(values.dtype),
)
def test_any_continuous_dtype(values, operation, output):
    actual = apply_all_forms({"x": values}, operation, 2, output=output)
    assert not set(actual[:2]) & set(actual[2:])


def test_equal_width_is_exact_and_smooths_an_empty_bin_to_its_midpoint():
    assert apply_all_forms({"x": [2**60 + k for k in range(4)]}, "bin_equal_width", 3) == [0, 0, 1, 2]
    assert apply_all_forms({"x": [5.0, 5.0]}, "bin_equal_width", 3) == [0, 0]
    pipeline = pdm.Recipe().bin_equal_width("x", 3, output="mean").fit(pl.DataFrame({"x": [0, 9]}))
    assert pipeline.transform(pl.DataFrame({"x": [-50, 5, 50]}))["x"].to_list() == [0, 4.5, 9]


@given(st.lists(st.integers(0, 40), min_size=1, max_size=12), st.integers(1, 5))
def test_optimal_equals_brute_force(x, bins):
    x, distinct = np.array(x), sorted(set(x))

    def compute_squared_error(index):
        return sum(x[index == bin_index].var() * (index == bin_index).sum() for bin_index in set(index))

    choices = combinations(distinct[:-1], min(bins, len(distinct)) - 1)
    best = min(compute_squared_error(np.searchsorted(thresholds, x)) for thresholds in choices)
    assert compute_squared_error(pl.DataFrame({"x": x}).dm.bin_optimal("x", bins)["x"].to_numpy()) == pytest.approx(
        best
    )


def test_optimal_keeps_precision_beside_outliers():
    x = [-1e15, 1.0, 1.1, 1.2, 5.0, 5.1, 1e15]
    assert apply_all_forms({"x": x}, "bin_optimal", 4) == [0, 1, 1, 1, 2, 2, 3]


def test_three_four_five_textbook_example():
    frame = pl.DataFrame({"x": [-351, -159, *range(17), 1838, 4700]})
    assert fit_edges(pdm.Recipe().bin_natural("x"), frame) == [0, 1000, 2000]
    second = [-300, -200, -100, *range(0, 2001, 200), 3000, 4000]
    assert fit_edges(pdm.Recipe().bin_natural("x", levels=2), frame) == second


def test_entropy_split_small_cases():
    frame = pl.DataFrame({"x": [1] * 10 + [2] * 4 + [3] * 10, "y": [0] * 13 + [1] * 11})
    assert fit_edges(pdm.Recipe().entropy_split("x", "y"), frame) == [2.5]
    assert apply_all_forms({"x": range(8), "y": [0, 1] * 4}, "entropy_split", "y") == [0] * 8


@pytest.mark.parametrize("classes", [2, 7])
def test_refined_entropy_splits_equal_those_from_every_value(classes, monkeypatch):
    rng = np.random.default_rng(classes)
    x = rng.lognormal(size=3000)
    frame = pl.DataFrame({"x": x, "y": (x * 3 + rng.normal(size=3000) / 6).astype(int) % classes})
    recipe = pdm.Recipe().entropy_split("x", "y")
    expected = fit_edges(recipe, frame.lazy())
    assert fit_edges(recipe, frame) == expected
    monkeypatch.setattr(adaptive_histogram, "COUNTS_PER_PASS", 256)
    monkeypatch.setattr(adaptive_histogram, "MAX_SORTED_ROWS", -1)
    assert len(expected) > 3
    assert fit_edges(recipe, PartitionedSource(frame)) == expected


@needs_reference
@pytest.mark.parametrize("name", [name for name, actual in read_weka_results().items() if actual.get("mdl_cuts")])
def test_entropy_split_equals_weka(name):
    expected = read_weka_results()[name]["mdl_cuts"]
    summary = pdm.Recipe().entropy_split(list(expected), "class").fit(read_reference_frame(name)).summary()
    for column, thresholds in expected.items():
        assert summary.filter(statistic="edge", column=column)["number"].to_list() == pytest.approx(thresholds)


@pytest.mark.parametrize("method", ["width", "depth", "optimal"])
def test_histogram_levels_nest(method):
    x = np.random.default_rng(0).normal(size=500)
    table = pl.LazyFrame({"x": x}).dm.histogram("x", 3, method, levels=2).collect()
    top, fine = table.partition_by("level")
    assert fine["count"].to_list() == np.bincount(np.searchsorted(fine["high"], x)).tolist()
    merged = fine.group_by("parent", maintain_order=True).agg(pl.col("count", "sum").sum())
    np.testing.assert_allclose(merged.to_numpy(), top.select("bin", "count", "sum").to_numpy())


def test_inverted_condition_is_on_the_input_column():
    frame = pl.DataFrame({"x": [0.0, None, 61.0, 100.0]})
    pipeline = pdm.Recipe().impute("x").normalize("x").bin_equal_width("x", 4).fit(frame)
    condition = Condition(Field("x", pl.Int32(), "continuous"), ((0.5, 2.5),))
    for step in reversed(pipeline.steps):
        condition = step.invert_condition(condition)
    assert condition == Condition(Field.from_schema(frame.schema, "x"), ((25, 75),), missing=True)
