import polars as pl
import pytest

import polars_dm as pdm
from tests.preprocess.forms import apply_all_forms


def test_a_fitted_mean_survives_an_overflowing_sum():
    frame = pl.DataFrame({"x": [1e308, 1.5e308, None], "y": 0})
    for by in (None, "y"):
        filled = pdm.Recipe().impute("x", "mean", by=by).fit(frame.lazy()).transform(frame)
        assert filled["x"][2] == pytest.approx(1.25e308)


def test_a_bins_mean_survives_an_overflowing_sum():
    smoothed = apply_all_forms({"x": [1e308, 1.5e308]}, "bin_equal_width", 1, output="mean")
    assert smoothed == pytest.approx([1.25e308] * 2)


def test_a_median_lies_between_the_furthest_floats():
    assert apply_all_forms({"x": [-1.7e308, 1.7e308, None]}, "impute", "median")[2] == 0


def test_the_widest_integer_range_scales():
    values = pl.Series([-(2**126), 0, 2**126], dtype=pl.Int128)
    assert apply_all_forms({"x": values}, "normalize", "minmax") == [0, 0.5, 1]


@pytest.mark.parametrize(("operation", "argument"), [("bin_optimal", 2), ("entropy_split", "^y$")])
def test_pattern_like_names_are_binned(operation, argument):
    frame = pl.DataFrame({"^x$": [1.0] * 9 + [5.0] * 9, "^y$": ["a"] * 9 + ["b"] * 9})
    assert getattr(frame.dm, operation)("^x$", argument)["^x$"].to_list() == [0] * 9 + [1] * 9
