"""Min-max, z-score and decimal scaling."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache, partial
from typing import Any, Literal, cast

import numpy as np
import polars as pl

from polars_dm.core.arrays import Floats
from polars_dm.core.column_step import ColumnStep, ColumnTransform
from polars_dm.core.columns import DtypeConstraint, Schema
from polars_dm.core.conditions import Condition
from polars_dm.core.dtypes import MAX_EXACT_FLOAT_INTEGER, NUMERIC, is_wide_integer
from polars_dm.core.errors import OptionError
from polars_dm.core.expressions import bind_expressions, divide, lookup
from polars_dm.core.polars_compat import find_interval_index
from polars_dm.core.rescaling import Rescaling
from polars_dm.core.schema import Field
from polars_dm.core.serialization import check_invariant
from polars_dm.core.series import cast_to_exact_floats, drop_missing, get_range, has_nans
from polars_dm.core.source import Source
from polars_dm.core.step import OutputColumn
from polars_dm.core.typed_column import TypedColumn
from polars_dm.core.validation import check_choice, check_number, raise_invalid_option
from polars_dm.stats.binning.edges import widen_physical_expression, widen_physical_values
from polars_dm.stats.centering import (
    choose_range_origin,
    compute_magnitude_scale,
    compute_overflow_scale,
    has_unit_scale,
    subtract_range_origin,
)
from polars_dm.stats.moments import compute_moments, compute_series_mean
from polars_dm.stats.quantiles import compute_finite_ranges

type ScalingMethod = Literal["minmax", "zscore", "decimal"]

_POWERS_OF_TEN = pl.Series([float(f"1e{power}") for power in range(-307, 309)])
_MAX_UNSHIFTED_MEAN = math.sqrt(MAX_EXACT_FLOAT_INTEGER)
"""Up to this magnitude, half of the significand remains for the fractional part of a mean."""
_UNIT_RANGE = (0.0, 1.0)


def _build_decimal_divisor(low: pl.Expr, high: pl.Expr) -> pl.Expr:
    magnitude = pl.max_horizontal(low.abs(), high.abs())
    # With edges just below the powers of ten, an exact power maps to the next one.
    index = find_interval_index(magnitude, pl.Series(np.nextafter(_POWERS_OF_TEN[:-1], 0)))
    return pl.when(magnitude > 0).then(lookup(_POWERS_OF_TEN, index)).otherwise(1.0)


def _build_center_and_divisor(
    method: ScalingMethod, low: pl.Expr, high: pl.Expr, mean: pl.Expr, std: pl.Expr
) -> tuple[pl.Expr, pl.Expr]:
    if method == "decimal":
        return pl.lit(0.0), _build_decimal_divisor(low, high)
    center, divisor = (low, high - low) if method == "minmax" else (mean, std)
    # Rounding error can give a constant column an inexact mean and a positive standard deviation.
    is_varying = low < high
    center = pl.when(is_varying).then(center).otherwise(low).fill_null(0.0)
    return center, pl.when(is_varying).then(divisor).otherwise(1.0)


def _map_to_bounds(scaled: pl.Expr, bounds: tuple[float, float]) -> pl.Expr:
    if bounds == _UNIT_RANGE:
        return scaled
    low, high = bounds
    return pl.when(scaled == 1).then(high).otherwise(low + scaled * (high - low))


def _needs_scale_factor(method: ScalingMethod, dtype: pl.DataType) -> bool:
    return method != "decimal" and dtype == pl.Float64


@cache
def _build_range_parameters(method: ScalingMethod, dtype: pl.DataType) -> pl.Expr:
    """A struct of `center`, `divisor` and any `zoom`, from the fields `low` and `high`."""
    low, high = pl.field("low"), pl.field("high")
    if method == "decimal":
        low, high = widen_physical_expression(low, dtype), widen_physical_expression(high, dtype)
        return pl.struct(center=pl.lit(0.0), divisor=_build_decimal_divisor(low, high))
    if not _needs_scale_factor(method, dtype):
        return _pack_parameters(low, high - low)
    # Only the width of the range can overflow, and halving prevents that.
    zoom = pl.when((high - low).is_infinite()).then(0.5).otherwise(1.0)
    return _pack_parameters(low * zoom, high * zoom - low * zoom, zoom=zoom)


def _build_zscore_parameters(finite: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """An aggregate struct of the `center`, `divisor` and any `zoom` of the values `finite`."""
    # Imploding evaluates the column once for all statistics, which are faster without nulls.
    numbers, items, zoom = finite.drop_nulls().implode(), pl.element(), {}
    if _needs_scale_factor("zscore", dtype):
        scale = compute_magnitude_scale(pl.max_horizontal(-items.min(), items.max())).fill_null(1.0)
        # A prepended 1 becomes the scale itself, which is much cheaper to plan than a struct.
        numbers = numbers.list.eval(pl.lit(1.0).append(items) * scale)
        items, zoom = items.slice(1), {"zoom": items.first()}
    # Clipping gives a constant column deviations of exactly 0.
    parameters = _pack_parameters(items.mean().clip(items.min(), items.max()), items.std(ddof=0), **zoom)
    return numbers.list.eval(parameters).explode().first()


def _pack_parameters(center: pl.Expr, divisor: pl.Expr, **others: pl.Expr) -> pl.Expr:
    """A constant column, or one without a finite value, gets a positive divisor."""
    fields = (value.alias(name) for name, value in others.items())
    return pl.struct(fields, center=center.fill_null(0.0), divisor=divisor.fill_null(1.0).replace(0.0, 1.0))


@cache
def _build_scaled_field(has_scale_factor: bool, bounds: tuple[float, float]) -> pl.Expr:
    """The field `value`, scaled by the struct `parameters`. Its divisor is a column, so division is exact."""
    value, parameters = pl.field("value"), pl.field("parameters").struct
    deviation = (value * parameters["zoom"] if has_scale_factor else value) - parameters["center"]
    return _map_to_bounds(deviation / parameters["divisor"], bounds)


@dataclass(frozen=True)
class Scale(ColumnTransform, tag="scale"):
    """Maps x to `((x - origin) * zoom - centre) / spread`, and then 0 and 1 to the two `bounds`."""

    method: ScalingMethod
    origin: int
    zoom: float
    centre: float
    spread: float
    bounds: tuple[float, float]

    def __post_init__(self) -> None:
        is_finite = all(map(math.isfinite, (self.zoom, self.centre, self.spread, *self.bounds)))
        check_invariant(is_finite, "zoom, centre, spread and bounds of a scale must be finite")
        is_increasing = self.zoom > 0 and self.spread > 0 and self.bounds[0] < self.bounds[1]
        check_invariant(is_increasing, "zoom and spread of a scale must be positive, and its bounds ascending")

    def is_compatible(self, field: Field) -> bool:
        return field.dtype.is_numeric()

    def transform_column(self, column: TypedColumn) -> pl.Expr:
        number = column.widen_narrow_float().to_float(self.origin)
        offset = (number if self.zoom == 1 else number * self.zoom) - self.centre
        if self.method == "zscore":
            return _map_to_bounds(offset * (1 / self.spread), self.bounds)
        return _map_to_bounds(divide(offset, pl.lit(self.spread), like=column.expr), self.bounds)

    def transform_series(self, values: pl.Series) -> pl.Series | None:
        if self.origin or self.zoom != 1 or self.bounds != _UNIT_RANGE:
            return None
        numbers = values.cast(pl.Float64) if values.dtype != pl.Float64 else values
        offsets = (numbers.fill_nan(None) if has_nans(values) else numbers) - self.centre
        if self.method == "zscore":
            return offsets * (1 / self.spread)
        # A scalar divisor would be replaced by its reciprocal.
        return offsets / pl.Series([float(self.spread)]).new_from_index(0, len(values))

    def list_statistics(self) -> Iterable[tuple[str, Any]]:
        center, divisor = self.centre / self.zoom, self.spread / self.zoom
        if self.method == "decimal":
            return [("divisor", divisor)]
        if self.method == "zscore":
            return [("mean", self.origin + center), ("std", divisor)]
        return [("min", self.origin + center), ("max", self.origin + (self.centre + self.spread) / self.zoom)]

    def invert_condition(self, condition: Condition, field: Field) -> Condition:
        if condition.field.kind != "continuous" or field.kind != "continuous":
            return condition
        invert = partial(self._invert_threshold, field=field)
        intervals = tuple((invert(low), invert(high)) for low, high in condition.intervals)
        return replace(condition, field=field, intervals=intervals)

    def get_rescaling(self, field: Field) -> Rescaling:
        """The linear map of offsets from `origin`, which Float64 represents exactly."""
        return Rescaling(field.dtype, replace(self, origin=0).transform_column, self._restore_offsets)

    def describe_output(self, field: Field) -> OutputColumn:
        return OutputColumn(field, "define", lambda scaled: self._restore_offsets(scaled) + float(self.origin))

    def _restore_offsets[T: (pl.Expr, Floats)](self, scaled: T) -> T:
        """The inverse of `transform_column`, minus `origin`."""
        low, high = self.bounds
        return ((scaled - low) / (high - low) * self.spread + self.centre) / self.zoom

    def _invert_threshold(self, scaled: float | None, field: Field) -> float | None:
        if scaled is None or not math.isfinite(scaled):
            return scaled
        number = float(self.get_rescaling(field).restore_values([scaled])[0])
        if isinstance(field.dtype, pl.Decimal):
            return math.floor(Fraction(repr(number)) * 10**field.dtype.scale)
        return self.origin + math.floor(number) if self.origin else number


@dataclass(frozen=True, kw_only=True)
class Normalize(ColumnStep):
    operation = "normalize"
    has_statistics = True

    method: ScalingMethod
    range: tuple[float, float]

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice(self.operation, "method", self.method, ScalingMethod)
        if not isinstance(self.range, tuple | list) or len(self.range) != 2:
            raise_invalid_option(self.operation, "range", self.range, "a pair such as (0, 1)")
        check_number(self.operation, "the start of range", self.range[0])
        check_number(self.operation, "the end of range", self.range[1], self.range[0], exclusive=True)
        if self.method != "minmax" and self._bounds != _UNIT_RANGE:
            raise OptionError(f"{self.operation}: range={self.range} requires method='minmax', got {self.method!r}.")

    @property
    def _bounds(self) -> tuple[float, float]:
        return float(self.range[0]), float(self.range[1])

    def changes_units(self) -> bool:
        return True

    def get_dtype_constraint(self) -> DtypeConstraint:
        return NUMERIC

    def build_inline_expression(self, column: TypedColumn, schema: Schema) -> pl.Expr:
        if self.method == "decimal" or not is_wide_integer(column.dtype):
            values, finite = column.to_float(), column.to_finite_float()
        else:
            values = finite = subtract_range_origin(column)
        if self.method == "zscore":
            parameters = _build_zscore_parameters(finite, column.dtype)
        else:
            bounds = {"low": finite.min(), "high": finite.max()}
            parameters = bind_expressions(bounds, result=_build_range_parameters(self.method, column.dtype)).first()
        scaled = _build_scaled_field(_needs_scale_factor(self.method, column.dtype), self._bounds)
        return bind_expressions({"value": values, "parameters": parameters}, result=scaled)

    def fit_series(self, values: pl.Series) -> Scale | None:
        numbers = None if self.method == "decimal" else cast_to_exact_floats(values)
        if numbers is None or (bounds := get_range(numbers)) is None:
            return None
        low, high = bounds
        is_shifted = values.dtype.is_integer() and choose_range_origin(low, high, _MAX_UNSHIFTED_MEAN)
        if is_shifted or not (has_unit_scale(low, high) or low == high == 0):
            return None
        center, divisor = low, high - low or 1.0
        if self.method == "zscore" and low < high:
            center, divisor = cast(float, compute_series_mean(numbers)), cast(float, numbers.std(ddof=0))
            if math.isnan(divisor):
                divisor = cast(float, drop_missing(numbers).std(ddof=0))
        return Scale(self.method, 0, 1.0, center, divisor, self._bounds)

    def fit_columns(self, source: Source, columns: Sequence[TypedColumn]) -> Sequence[ColumnTransform]:
        statistics = self._compute_statistics(source, [column.to_finite_float() for column in columns])
        origins, factors = [0] * len(columns), [1.0] * len(columns)
        if self.method == "decimal":
            # The Float32 nearest 0.01 is less than 0.01, but is treated as 0.01.
            magnitudes = statistics.select(pl.max_horizontal(-pl.col("low"), "high")).to_series().fill_null(0)
            magnitudes = pl.concat(
                widen_physical_values(magnitudes.slice(index, 1), column.dtype) for index, column in enumerate(columns)
            )
            statistics = statistics.with_columns(low=magnitudes, high=magnitudes)
        else:
            factors = statistics.select(compute_overflow_scale(pl.col("low"), pl.col("high"))).to_series().to_list()
            ranges = zip(columns, statistics["low"], statistics["high"], strict=True)
            origins = [_find_origin(source, column, low, high) for column, low, high in ranges]
        if any(origins) or set(factors) != {1}:
            shifts = zip(columns, origins, factors, strict=True)
            values = [column.to_finite_float(origin) * factor for column, origin, factor in shifts]
            statistics = self._compute_statistics(source, values)
        center, divisor = _build_center_and_divisor(self.method, *map(pl.col, statistics.columns))
        parameters = statistics.with_columns(center=center, divisor=divisor).select("center", "divisor").rows()
        return [
            Scale(self.method, origin, factor, center, divisor, self._bounds)
            for origin, factor, (center, divisor) in zip(origins, factors, parameters, strict=True)
        ]

    def _compute_statistics(self, source: Source, values: Sequence[pl.Expr]) -> pl.DataFrame:
        moments = compute_moments(source, values, with_variance=self.method == "zscore")
        std = np.sqrt(moments.compute_variance())
        table = {"low": moments.low, "high": moments.high, "mean": moments.mean, "std": std}
        return pl.DataFrame({name: statistic[0] for name, statistic in table.items()}, nan_to_null=True)


def _find_origin(source: Source, column: TypedColumn, low: float | None, high: float | None) -> int:
    """The origin of a column whose range, rounded to Float64, is `low` to `high`."""
    if low is None or high is None or not column.dtype.is_integer():
        return 0
    origin = choose_range_origin(low, high, _MAX_UNSHIFTED_MEAN)
    # Beyond 2**64, the rounding error of the range is too large for exact offsets.
    return origin if abs(origin) <= 2**64 else choose_range_origin(*compute_finite_ranges(source, [column])[0])
