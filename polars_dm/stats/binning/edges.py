"""Bin edges: their representation and labels, and the equal-width and equal-depth methods.

Edges are physical values. An integer column has Float64 edges, which can lie between two integers,
unless its values are too large for Float64 to represent those exactly.
"""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import polars as pl

from polars_dm.core.decimals import choose_thresholds, is_narrow_float, round_to_dtype, shorten_decimals, widen_decimals
from polars_dm.core.dtypes import from_physical, get_integer_range, get_physical_dtype
from polars_dm.core.expressions import aggregate_once, bind_expressions, cast_to_string, divide
from polars_dm.core.series import drop_missing
from polars_dm.core.typed_column import TypedColumn
from polars_dm.stats.binning.equal_depth import assign_equal_depth_bins
from polars_dm.stats.centering import SUM_SCALE_FACTOR, get_128_bit_dtype, needs_origin
from polars_dm.stats.quantiles import OrderStatistics, compute_midpoints

MAX_BINS = 10_000

_MIN_FLOAT = -sys.float_info.max
_UNIT_ROUNDOFF = 2.0**-53
_SNAPPED_DIGITS = 14
_SNAPPING_TOLERANCE = 8 * _UNIT_ROUNDOFF
_MAX_LABEL_DIGITS = 12
_MAX_MIDPOINT_DIGITS = 9
_LABEL_TOLERANCE = 5e-7


@dataclass(frozen=True, eq=False)
class BinEdges:
    """The bin edges of one column."""

    edges: pl.Series
    """Ascending and finite. A repeated edge defines an empty bin."""
    first_index: int = 0
    """The index of the lowest bin."""
    outer_bounds: pl.Series | None = None
    """The nominal start of the first bin and end of the last, for a method that can leave a bin empty."""


def convert_integer_edges(integer_edges: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Convert integer physical edges to the Decimal or temporal `dtype`."""
    return integer_edges if dtype.is_integer() else from_physical(integer_edges, dtype)


def format_intervals(edges: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Each bin's label. Edges have full precision, so labels agree with the comparison for every value."""
    if edges.dtype.is_float():
        labels = [repr(edge + 0.0).removesuffix(".0") for edge in edges]
    else:
        labels = pl.select(cast_to_string(convert_integer_edges(pl.lit(edges), dtype), dtype)).to_series().to_list()
    uppers = [*(f"{label}]" for label in labels), "inf)"]
    return pl.Series([f"({lower}, {upper}" for lower, upper in zip(["-inf", *labels], uppers, strict=True)])


def build_interval_enum(edges: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Each bin's label as an Enum in bin order. An empty bin between repeated edges gets no category."""
    distinct_edges = edges.unique(maintain_order=True)
    labels = format_intervals(distinct_edges, dtype)
    indices = [*distinct_edges.search_sorted(edges, "left"), len(distinct_edges)]
    return labels.cast(pl.Enum(labels)).gather(indices)


def find_long_edges(edges: pl.Series) -> list[int]:
    """The indices of the edges that have too many significant digits for a label."""
    if not edges.dtype.is_float():
        return []
    return [index for index, edge in enumerate(edges) if float(f"{edge:.{_MAX_LABEL_DIGITS}g}") != edge]


def shorten_edges(edges: pl.Series, lows: pl.Series, highs: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Replace long edges by nearby short decimals that move no training value to another bin.

    `lows` and `highs` are each bin's finite minimum and maximum, null for an empty bin.
    """
    exact, indices = edges.to_numpy(), find_long_edges(edges)
    minima, maxima = lows.cast(pl.Float64).to_numpy(), highs.cast(pl.Float64).to_numpy()
    # A repeated edge takes the bounds of its last copy, so the copies stay equal.
    last = np.searchsorted(exact, exact[indices], "right") - 1
    lower, upper = np.fmax.accumulate(maxima)[last], np.fmin.accumulate(minima[::-1])[::-1][last + 1]
    extremes = np.nan_to_num([np.fmin.reduce(minima), np.fmax.reduce(maxima)])
    points, original = np.unique([0.0, *exact, *extremes]), exact[indices]
    with np.errstate(all="ignore"):
        gaps = np.diff(points, prepend=-np.inf, append=np.inf)
        tolerance = np.minimum(gaps[:-1], gaps[1:])[np.searchsorted(points, original)] * _LABEL_TOLERANCE
        start, end = np.fmax(original - tolerance, lower), np.fmin(original + tolerance, upper)
        short = shorten_decimals(start / 2 + end / 2, end / 2 - start / 2)
    rounded = round_to_dtype(short, dtype)
    is_unusable = (rounded < lower) | (rounded >= upper) | ~np.isfinite(short)
    return edges.clone().scatter(indices, np.where(is_unusable, original, short))


def has_float_edges(dtype: pl.DataType, *values: float | Fraction) -> bool:
    """Whether a column of `dtype` that contains the physical `values` has Float64 edges."""
    if dtype.is_integer():
        return not needs_origin(*values)
    return get_physical_dtype(dtype).is_float()


def convert_fraction_edges(numbers: Sequence[Fraction], dtype: pl.DataType) -> pl.Series:
    if has_float_edges(dtype, *numbers):
        lowest = Fraction(_MIN_FLOAT)
        return pl.Series([float(min(max(number, lowest), -lowest)) for number in numbers], dtype=pl.Float64)
    return floor_edges(numbers, dtype)


def floor_edges(numbers: Sequence[Fraction], dtype: pl.DataType) -> pl.Series:
    """Integer edges that separate the same integers as `numbers`."""
    integer_dtype = get_128_bit_dtype(dtype)
    minimum, maximum = get_integer_range(integer_dtype)
    return pl.Series([min(max(math.floor(number), minimum), maximum) for number in numbers], dtype=integer_dtype)


def compute_edges_between(lower: pl.Series, upper: pl.Series, dtype: pl.DataType) -> pl.Series:
    """The midpoint of each pair of adjacent physical values, or a short decimal near a long midpoint."""
    if not has_float_edges(dtype, *lower, *upper):
        return compute_midpoints(lower, upper)
    below, above = lower.cast(pl.Float64).to_numpy(), upper.cast(pl.Float64).to_numpy()
    with np.errstate(all="ignore"):
        exact = widen_decimals(below, dtype) / 2 + widen_decimals(above, dtype) / 2
        digits = 6 if is_narrow_float(dtype) else _MAX_MIDPOINT_DIGITS
        midpoint = np.array([float(f"{value:.{digits}g}") for value in exact])
        rounded = round_to_dtype(midpoint, dtype)
        is_decimal = np.abs(midpoint - exact) <= np.maximum(-below, above) * 4 * _UNIT_ROUNDOFF
    is_usable = is_decimal & (below <= rounded) & (rounded < above)
    return pl.Series(np.maximum(np.where(is_usable, midpoint, choose_thresholds(below, above, dtype)), _MIN_FLOAT))


def widen_physical_values(values: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Float32 and Float16 values as the Float64 of their shortest decimals; other values unchanged."""
    return pl.Series(widen_decimals(values.to_numpy(), dtype), nan_to_null=True) if is_narrow_float(dtype) else values


def widen_physical_expression(values: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """`widen_physical_values` as an expression."""
    column = TypedColumn("", values.cast(dtype), dtype, dtype)
    return column.widen_narrow_float().expr if is_narrow_float(dtype) else values


def build_equal_width_expression(
    low: pl.Expr, high: pl.Expr, steps: pl.Expr, bin_count: int, dtype: pl.DataType
) -> pl.Expr:
    """The edges `steps` bin widths above the physical value `low`, for a column of `dtype`.

    Integer edges round down, which moves no value to another bin. A float edge within rounding error of a
    short decimal snaps to it, so 0 to 0.7 in 7 bins has an edge at exactly 0.1.
    """
    if not get_physical_dtype(dtype).is_float():
        low, high, steps = (term.cast(get_128_bit_dtype(dtype)) for term in (low, high, steps))
        remaining = bin_count - steps
        # Dividing first keeps the widest ranges from overflowing.
        remainder = (low % bin_count * remaining + high % bin_count * steps) // bin_count
        return (low // bin_count * remaining + high // bin_count * steps + remainder).cast(get_physical_dtype(dtype))
    low, high = widen_physical_expression(low, dtype), widen_physical_expression(high, dtype)
    start, end, scale, magnitude = map(pl.field, ("start", "end", "scale", "magnitude"))
    edge, exponent, decimal = map(pl.field, ("edge", "exponent", "decimal"))
    offset = divide((end * scale - start * scale) * pl.field("step"), pl.lit(float(bin_count)), like=pl.field("step"))
    digits = (edge / pl.lit(10.0).pow(exponent)).round().cast(pl.Int64, strict=False)
    tolerance = pl.min_horizontal(magnitude * _SNAPPING_TOLERANCE, (end - start) / (8 * bin_count))
    return bind_expressions(
        {"step": steps, "start": low, "end": high},
        # Scaling by a power of two is exact, and keeps the widest ranges from overflowing.
        {
            "scale": pl.when(end - start > 1e300).then(SUM_SCALE_FACTOR).otherwise(1.0),
            "magnitude": pl.max_horizontal(-start, end),
        },
        {
            "edge": (start * scale + offset) / scale,
            "exponent": (magnitude.log10().floor() + 1 - _SNAPPED_DIGITS).cast(pl.Int32, strict=False),
        },
        # Parsing rounds correctly at every magnitude, which multiplying by a power of ten does not.
        {"decimal": pl.format("{}e{}", digits, exponent).cast(pl.Float64)},
        result=pl.when((decimal - edge).abs() <= tolerance).then(decimal).otherwise(edge),
    )


def compute_float_equal_width_edges(low: float, high: float, bin_count: int) -> BinEdges:
    """`build_equal_width_expression` without a query, for a Float64 range of moderate magnitude."""
    magnitude, edges = max(-low, high), []
    exponent = math.floor(math.log10(magnitude)) + 1 - _SNAPPED_DIGITS
    tolerance = min(magnitude * _SNAPPING_TOLERANCE, (high - low) / (8 * bin_count))
    for step in range(1, bin_count):
        edge = low + (high - low) * step / bin_count
        decimal = float(f"{round(edge / 10.0**exponent)}e{exponent}")
        edges.append(decimal if abs(decimal - edge) <= tolerance else edge)
    return BinEdges(pl.Series(np.array([edge for edge in edges if edge < high], np.float64)))


def round_edge_expression(edges: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """`round_to_dtype` as an expression, for edges within the range of `dtype`."""
    if not is_narrow_float(dtype):
        return edges
    predecessor = edges - edges.abs() * math.nextafter(_UNIT_ROUNDOFF, 1)
    return predecessor.cast(dtype).cast(pl.Float64)


def compute_equal_width_edges(
    ranges: Sequence[pl.Series], bin_count: int, dtypes: Sequence[pl.DataType]
) -> list[BinEdges]:
    """Equal-width edges for each result of `compute_finite_ranges`, in one query per dtype."""
    results = [BinEdges(bounds) for bounds in ranges]
    for dtype in set(dtypes):
        indices = [index for index, bounds in enumerate(ranges) if len(bounds) and dtypes[index] == dtype]
        if not indices:
            continue
        bounds = pl.concat([ranges[index] for index in indices])
        lows = np.repeat(np.arange(0, len(bounds), 2), bin_count - 1)
        steps = np.tile(np.arange(1, bin_count), len(indices))
        grid = pl.DataFrame({"low": bounds[lows], "high": bounds[lows + 1], "step": steps})
        edge = build_equal_width_expression(pl.col("low"), pl.col("high"), pl.col("step"), bin_count, dtype)
        is_inside = round_edge_expression(pl.col("edge"), dtype) < pl.col("high")
        inner_edges = grid.with_columns(edge=edge).select(pl.when(is_inside).then("edge")).to_series()
        for offset, index in enumerate(indices):
            edges, bounds = drop_missing(inner_edges.slice(offset * (bin_count - 1), bin_count - 1)), ranges[index]
            if dtype.is_integer() and has_float_edges(dtype, *bounds):
                edges, bounds = _restore_fractions(edges, bounds[0], bounds[1], bin_count), bounds.cast(pl.Float64)
            results[index] = BinEdges(edges, outer_bounds=widen_physical_values(bounds, dtype))
    return results


def _restore_fractions(integer_edges: pl.Series, low: int, high: int, bin_count: int) -> pl.Series:
    """Integer equal-width edges as Float64 with their fractional parts, never rounded up to an integer."""
    edges = [
        min((low * bin_count + (high - low) * step) / bin_count, math.nextafter(integer + 1, -math.inf))
        for step, integer in enumerate(integer_edges, 1)
    ]
    return pl.Series(edges, dtype=pl.Float64)


def build_equal_depth_expression(column: TypedColumn, bin_count: int) -> pl.Expr:
    """For each bin but the first, the maximum value of all preceding bins; null if they are empty."""
    ordered, row_count, bins = pl.element(), pl.element().len().cast(pl.Int64), pl.int_range(1, bin_count)
    # Only the ties at a bin's nominal start can fall on either side of its edge.
    tied = ordered.gather(bins * row_count // bin_count, null_on_oob=True)
    starts, stops = (ordered.search_sorted(tied, side).cast(pl.Int64) for side in ("left", "right"))
    is_above = assign_equal_depth_bins(starts, stops - starts, row_count, bin_count) >= bins
    last = pl.when(is_above).then(starts).otherwise(stops) - 1
    edges = ordered.gather(pl.when(last >= 0).then(last), null_on_oob=True)
    edges = aggregate_once(column.to_physical().drop_nulls().sort(), edges).explode()
    return edges.clip(lower_bound=_MIN_FLOAT) if get_physical_dtype(column.dtype).is_float() else edges


def compute_equal_depth_edges(order: OrderStatistics, bin_count: int, dtype: pl.DataType) -> BinEdges:
    """The edges of `build_equal_depth_expression`, from order statistics."""
    bins = np.arange(1, bin_count if order.row_count else 1)
    starts, stops = order.find_tie_ranges(bins * order.row_count // bin_count)
    is_above = assign_equal_depth_bins(starts, stops - starts, order.row_count, bin_count) >= bins
    last = np.where(is_above, starts, stops) - 1
    edges = order.get_values(last[(last >= 0) & (last < order.row_count - 1)])
    if edges.dtype.is_float():
        edges = pl.Series(np.maximum(widen_decimals(edges.to_numpy(), dtype), _MIN_FLOAT))
    return BinEdges(edges, int((last < 0).sum()))
