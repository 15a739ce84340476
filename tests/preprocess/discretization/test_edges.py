"""Bin edges as decimals, in labels, and at the limits of each dtype."""

import math
import re
from decimal import Decimal
from fractions import Fraction

import numpy as np
import polars as pl
import pytest
import vl_convert
from hypothesis import given
from hypothesis import strategies as st

import polars_dm as pdm
from polars_dm.stats import adaptive_histogram
from tests.preprocess.forms import apply_all_forms
from tests.support import save_and_load

TENTHS = [index / 10 for index in range(8)]
FLOAT_DTYPES = [pl.Float64, pl.Float32, pl.Float16]


@pytest.mark.parametrize("dtype", [*FLOAT_DTYPES, pl.Decimal(5, 1)], ids=str)
def test_tenths_lie_on_equal_width_edges(dtype):
    frame = pl.DataFrame({"x": pl.Series(TENTHS).cast(dtype)})
    assert apply_all_forms(frame, "bin_equal_width", 7) == [0, 0, 1, 2, 3, 4, 5, 6]
    assert apply_all_forms(frame, "bin_equal_width", 7, output="interval")[2:4] == ["(0.1, 0.2]", "(0.2, 0.3]"]
    assert frame.dm.histogram("x", 7).select("high", "count").rows() == list(
        zip(TENTHS[1:], [2, 1, 1, 1, 1, 1, 1], strict=True)
    )


@given(
    st.integers(-9_999, 9_999),
    st.integers(1, 999),
    st.integers(1, 12),
    st.integers(-25, 20),
    st.sampled_from(FLOAT_DTYPES[:2]),
)
def test_decimal_grid_lies_on_equal_width_edges(start, width, bins, exponent, dtype):
    values = pl.Series([float(f"{start + width * step}e{exponent}") for step in range(bins + 1)], dtype=dtype)
    assert apply_all_forms({"x": values}, "bin_equal_width", bins) == [0, *range(bins)]


@pytest.mark.parametrize("dtype", FLOAT_DTYPES[:2], ids=str)
def test_forms_agree_on_adjacent_floats(dtype):
    one = pl.Series([1.0], dtype=dtype).to_numpy()[0]
    values = pl.Series([one, np.nextafter(one, 2 * one)], dtype=dtype)
    for bins in (2, 3, 7):
        first, second = apply_all_forms({"x": values}, "bin_equal_width", bins)
        assert first < second
    assert apply_all_forms({"x": values}, "bin_equal_width", 1, output="boundary") == values.to_list()


@pytest.mark.parametrize("dtype", FLOAT_DTYPES, ids=str)
def test_other_methods_read_floats_as_decimals(dtype):
    frame = pl.DataFrame({"x": pl.Series([0.1, 0.2, 0.3], dtype=dtype)})
    reference = pl.DataFrame({"x": [0.1, 0.2, 0.3]})
    assert apply_all_forms(frame, "bin_natural", output="interval") == apply_all_forms(
        reference, "bin_natural", output="interval"
    )
    assert apply_all_forms(frame, "bin_equal_depth", 3, output="interval")[1] == "(0.1, 0.2]"
    assert apply_all_forms(frame, "bin_optimal", 3, output="interval")[1] == "(0.15, 0.25]"
    assert apply_all_forms(frame, "bin_equal_width", 1, output="boundary") == frame["x"].gather([0, 0, 2]).to_list()
    hundredth = {"x": pl.Series([0.01], dtype=dtype)}
    assert apply_all_forms(hundredth, "normalize", "decimal") == [pytest.approx(0.1, rel=1e-3)]


@pytest.mark.parametrize("dtype", FLOAT_DTYPES[:2], ids=str)
@pytest.mark.parametrize("operation", ["bin_equal_width", "bin_equal_depth", "bin_optimal"])
def test_labels_are_short_and_contain_their_values(operation, dtype):
    values = pl.Series(np.random.default_rng(0).normal(50, 20, 300)).cast(dtype)
    labels = apply_all_forms({"x": values}, operation, 7, output="interval")
    assert not re.search(r"\d{10}", "".join(labels))
    for value, label in zip(values, labels, strict=True):
        start, end = pl.Series(label[1:-1].split(", ")).cast(dtype)
        assert start < value <= end
    codes = getattr(pl.DataFrame({"x": values}).dm, operation)("x", 7, output="interval")["x"].to_physical()
    assert codes.to_list() == apply_all_forms({"x": values}, operation, 7)


def test_shortened_edge_keeps_a_value_that_lies_on_it():
    labels = apply_all_forms({"x": [0.0, 1 / 3, 2 / 3, 1.0]}, "bin_equal_width", 3, output="interval")
    assert labels[:3] == ["(-inf, 0.3333334]"] * 2 + ["(0.3333334, 0.6666668]"]


def test_edge_above_negative_infinity_stays_finite():
    labels = apply_all_forms({"x": [-math.inf, -math.inf, 1 / 3]}, "bin_equal_depth", 3, output="interval")
    assert labels[0] == labels[1] != labels[2]


def test_intervals_sort_in_bin_order(tmp_path):
    frame = pl.DataFrame({"x": [20, 12, 7, 0]})
    pipeline = save_and_load(pdm.Recipe().bin_equal_width("x", 4, output="interval").fit(frame), tmp_path)
    for binned in (
        frame.dm.bin_equal_width("x", 4, output="interval"),
        frame.lazy().dm.bin_equal_width("x", 4, output="interval").collect(),
        pipeline.transform(frame.lazy()).collect(),
    ):
        assert binned["x"].sort().to_list() == ["(-inf, 5]", "(5, 10]", "(10, 15]", "(15, inf)"]


def test_unused_bin_has_no_interval_category():
    binned = pl.DataFrame({"x": [0, *[1] * 8, 2]}).dm.bin_equal_depth("x", 10, output="interval")
    assert binned["x"].dtype == pl.Enum(["(-inf, 0]", "(0, 1]", "(1, inf)"])


@pytest.mark.parametrize("is_sorted_in_memory", [True, False])
@pytest.mark.parametrize(
    "values",
    [
        pl.Series([2**63 - 4 + index for index in range(4)]),
        pl.Series([2**128 - 4 + index for index in range(4)], dtype=pl.UInt128),
        pl.Series([0, 1, 2**128 - 2, 2**128 - 1], dtype=pl.UInt128),
        pl.Series([-(2**127), -(2**127) + 1, 2**127 - 2, 2**127 - 1], dtype=pl.Int128),
        pl.Series([2**120 + 2**66 + index for index in range(4)], dtype=pl.Int128),
    ],
    ids=lambda values: f"{values.dtype}-{values[0]}",
)
def test_extreme_integers_are_separated(values, is_sorted_in_memory, monkeypatch):
    if not is_sorted_in_memory:
        monkeypatch.setattr(adaptive_histogram, "MAX_SORTED_ROWS", -1)
    frame = pl.DataFrame({"x": values, "y": list("aabb")})
    for operation in ("bin_equal_width", "bin_equal_depth", "bin_optimal"):
        assert apply_all_forms(frame, operation, 2) == [0, 0, 1, 1]
        assert apply_all_forms(frame, operation, 2, output="boundary") == values.to_list()
    assert apply_all_forms(frame, "entropy_split", "y", min_gain=0.1) == [0, 0, 1, 1]
    assert len(set(apply_all_forms(frame, "bin_natural", output="interval"))) > 1
    assert frame.dm.histogram("x", 2, "depth")["count"].to_list() == [2, 2]
    expected = [float(Fraction(value - values[0], values[3] - values[0])) for value in values]
    assert apply_all_forms(frame, "normalize") == pytest.approx(expected)


@given(st.integers(-(2**52), 2**52 - 999), st.integers(1, 30), st.integers(1, 40))
def test_integer_equal_width_is_exact(low, width, bins):
    expected = [max(math.ceil(Fraction(offset * bins, width)) - 1, 0) for offset in range(width + 1)]
    assert apply_all_forms({"x": range(low, low + width + 1)}, "bin_equal_width", bins) == expected


def test_decimal_boundary_tie_goes_down():
    values = [Decimal("0.1"), Decimal("0.2"), Decimal("0.3")]
    assert apply_all_forms({"x": values}, "bin_equal_width", 1, output="boundary") == [values[0], *values[::2]]


@pytest.mark.parametrize("name", [r"C:\users\x", "constructor", "toString", 'a"b', "a.b[0]"])
def test_histogram_renders_any_column_name(name):
    chart = pl.DataFrame({name: [1, 2, 3]}).dm.plot_histogram(name, 2)
    assert f">{name}<" in vl_convert.vegalite_to_svg(chart.to_dict()).replace("&quot;", '"')


@pytest.mark.parametrize("dtype", FLOAT_DTYPES, ids=str)
@pytest.mark.parametrize("values", [[0, *[1] * 8, 2], [None]])
def test_boundary_smoothing_allows_empty_bins(values, dtype):
    data = {"x": pl.Series(values, dtype=dtype)}
    assert apply_all_forms(data, "bin_equal_depth", 10, output="boundary") == values
