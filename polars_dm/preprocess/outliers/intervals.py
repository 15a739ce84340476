"""Inlier intervals. An outlier lies more than `threshold * scale` outside its column's interval."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from polars_dm.core.arrays import TIE_TOLERANCE, Floats
from polars_dm.core.serialization import check_invariant
from polars_dm.core.source import Source
from polars_dm.core.typed_column import TypedColumn
from polars_dm.preprocess.outliers.point_masses import MIN_POPULATION_ROWS, exclude_value, find_point_masses
from polars_dm.stats.centering import (
    compute_origins,
    compute_overflow_scale,
    get_128_bit_dtype,
    restore_from_offset,
    subtract_origin,
)
from polars_dm.stats.moments import compute_moments
from polars_dm.stats.quantiles import compute_quantiles

type OutlierMethod = Literal["iqr", "zscore", "mad", "cluster", "regression"]

DEFAULT_THRESHOLDS = {"iqr": 1.5, "zscore": 3.0, "mad": 3.5, "cluster": 3.0, "regression": 3.0}

_ROUNDING_TOLERANCE = 1e-6
NORMAL_QUARTILE = 0.6744897501960817
# For a normal distribution, each method's scale as a multiple of the mean absolute deviation.
_SCALE_PER_MEAN_DEVIATION = {
    method: deviations * math.sqrt(math.pi / 2)
    for method, deviations in {"iqr": 2 * NORMAL_QUARTILE, "mad": 1.0, "zscore": 1.0}.items()
}


@dataclass(frozen=True, eq=False)
class InlierInterval:
    """Expressions for the bounds, as offsets from `origin`. They are null for a row that cannot be tested."""

    origin: int | pl.Expr
    low: pl.Expr
    high: pl.Expr
    scale: pl.Expr

    def build_fences(self, threshold: float) -> tuple[pl.Expr, pl.Expr]:
        margin = self.scale * threshold
        return self.low - margin, self.high + margin

    def compare_with_fences(self, column: TypedColumn, threshold: float) -> tuple[pl.Expr, pl.Expr]:
        """Whether a value is below the lower fence, and above the upper one, by more than rounding error."""
        lower, upper = self.build_fences(threshold * (1 + TIE_TOLERANCE))
        value = subtract_origin(column, self.origin)
        return value < lower, value > upper

    def flag_outliers(self, column: TypedColumn, threshold: float) -> pl.Expr:
        """Null for a missing value, and always true for an infinite one."""
        below, above = self.compare_with_fences(column, threshold)
        return (below | above).fill_null(column.to_float().is_infinite())

    def score_outliers(self, column: TypedColumn) -> pl.Expr:
        """The distance of a value from the interval, in units of `scale`."""
        value = subtract_origin(column, self.origin)
        distance = pl.max_horizontal(self.low - value, value - self.high)
        return pl.when(value.is_infinite()).then(math.inf).otherwise(distance / self.scale)

    def build_clip_bounds(self, threshold: float, dtype: pl.DataType) -> tuple[pl.Expr, pl.Expr]:
        """The minimum and maximum values of `dtype` within the fences."""
        lower, upper = self.build_fences(threshold)
        return (
            restore_from_offset(lower, self.origin, dtype, lambda offsets: (offsets - _ROUNDING_TOLERANCE).ceil()),
            restore_from_offset(upper, self.origin, dtype, lambda offsets: (offsets + _ROUNDING_TOLERANCE).floor()),
        )

    def clip_outliers(self, column: TypedColumn, threshold: float, training_dtype: pl.DataType) -> pl.Expr:
        below, above = self.compare_with_fences(column, threshold)
        widened = column.cast_to_common_dtype(training_dtype)
        # The bounds have the resolution of the training dtype, but are not limited to its range.
        bound_dtype = training_dtype
        if training_dtype.is_decimal() and widened.dtype != training_dtype:
            bound_dtype = pl.Decimal(38, getattr(training_dtype, "scale", 0))
        elif training_dtype.is_integer() and widened.dtype != training_dtype:
            bound_dtype = widened.dtype if widened.dtype.is_integer() else get_128_bit_dtype(training_dtype)
        lowest, highest = (bound.cast(widened.dtype) for bound in self.build_clip_bounds(threshold, bound_dtype))
        return pl.when(below).then(lowest).when(above).then(highest).otherwise(widened.expr)


@dataclass(frozen=True)
class FixedInterval:
    """One interval for all rows; `spread` is its scale. NaN for a column that had no finite value."""

    origin: int
    low: float
    high: float
    spread: float

    def __post_init__(self) -> None:
        check_invariant(not (self.low > self.high or self.spread < 0), "an interval has low > high or spread < 0")

    def to_expressions(self) -> InlierInterval:
        numbers = (
            pl.lit(None if math.isnan(value) else value, pl.Float64) for value in (self.low, self.high, self.spread)
        )
        return InlierInterval(self.origin, *numbers)


UNBOUNDED_INTERVAL = FixedInterval(0, math.nan, math.nan, math.nan)
"""The interval that contains every finite value."""


def adjust_for_point_mass(get_field: Callable[[str], pl.Expr], method: OutlierMethod) -> pl.Expr:
    """The interval of a column with a point `mass`, which shrinks the scale of its `base` interval.

    If the `remainder` (the other values) is a population, the result covers its interval too. Otherwise a scale
    of 0 is estimated from the mean absolute deviation from the mass. `get_field` reads these inputs by name.
    """
    low, high, scale = unpack_interval(get_field("base"))
    remainder_low, remainder_high, remainder_scale = unpack_interval(get_field("remainder"))
    mass, remainder_count = get_field("mass"), get_field("remainder_count")
    remainder_fraction = remainder_count / get_field("value_count")
    is_population = (
        (remainder_count >= MIN_POPULATION_ROWS)
        | ((scale == 0) & (remainder_count >= 4) & (remainder_fraction >= 0.1))
        | (get_field("max_distance") == 1)  # An indicator, however rare.
    )
    remainder_scale = pl.when(remainder_scale > 0).then(remainder_scale).otherwise((remainder_low - mass).abs())
    widened = pl.struct(
        low=pl.min_horizontal(low, remainder_low, mass),
        high=pl.max_horizontal(high, remainder_high, mass),
        scale=pl.max_horizontal(scale, remainder_scale),
    )
    estimate = (get_field("mean_distance") * remainder_fraction * _SCALE_PER_MEAN_DEVIATION[method]).fill_null(0.0)
    base = pl.struct(low=low, high=high, scale=pl.when(scale == 0).then(estimate).otherwise(scale))
    return pl.when(is_population).then(widened).otherwise(base)


def unpack_interval(interval: pl.Expr) -> list[pl.Expr]:
    return [interval.struct[name] for name in ("low", "high", "scale")]


def _compute_mean_and_std(source: Source, values: Sequence[pl.Expr]) -> tuple[Floats, Floats]:
    """Rescale if necessary: a sentinel such as 1e308 would mask itself by overflowing the variance."""
    moments = compute_moments(source, values)
    bounds = (pl.lit(pl.Series(bound[0])) for bound in (moments.low, moments.high))
    factors = pl.select(compute_overflow_scale(*bounds)).to_series().to_numpy()
    if (factors != 1).any():
        moments = compute_moments(source, [value * factor for value, factor in zip(values, factors, strict=True)])
    return moments.mean[0] / factors, np.sqrt(moments.compute_variance()[0]) / factors


def _compute_base_intervals(source: Source, values: Sequence[pl.Expr], method: OutlierMethod) -> pl.DataFrame:
    """The interval of each of `values`, as a row, without the adjustment for a point mass."""
    if method == "zscore":
        low, scale = _compute_mean_and_std(source, values)
        high = low
    elif method == "iqr":
        low, high = compute_quantiles(source, values, [0.25, 0.75]).T
        scale = high - low
    else:
        low = high = compute_quantiles(source, values, [0.5])[:, 0]
        distances = [(value - median).abs() for value, median in zip(values, low, strict=True)]
        scale = compute_quantiles(source, distances, [0.5])[:, 0] / NORMAL_QUARTILE
    return pl.DataFrame({"low": low, "high": high, "scale": scale})


def fit_intervals(source: Source, columns: Sequence[TypedColumn], method: OutlierMethod) -> list[FixedInterval]:
    """The interval of each of `columns`, computed in streaming passes."""
    origins = compute_origins(source, columns)
    values = [column.to_finite_float(origin) for column, origin in zip(columns, origins, strict=True)]
    base = _compute_base_intervals(source, values, method)
    intervals = dict(enumerate(base.rows()))
    if masses := find_point_masses(source, columns, values):
        others = [exclude_value(values[index], mass) for index, mass in masses.items()]
        distances = [(other - mass).abs() for other, mass in zip(others, masses.values(), strict=True)]
        moments = compute_moments(source, [*distances, *(values[index] for index in masses)], with_variance=False)
        remainder_counts, value_counts = np.split(moments.count[0], 2)
        statistics = pl.DataFrame(
            {
                "mass": list(masses.values()),
                "base": base[list(masses)].to_struct(),
                "remainder": _compute_base_intervals(source, others, method).to_struct(),
                "remainder_count": remainder_counts,
                "value_count": value_counts,
                "max_distance": moments.high[0, : len(masses)],
                "mean_distance": moments.mean[0, : len(masses)],
            }
        )
        adjusted = statistics.fill_nan(None).select(adjust_for_point_mass(pl.col, method).struct.unnest())
        intervals |= zip(masses, adjusted.rows(), strict=True)
    return [FixedInterval(origin, *intervals[index]) for index, origin in enumerate(origins)]
