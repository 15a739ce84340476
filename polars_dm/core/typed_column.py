"""Expressions with a known dtype, and their exact conversion between new data and training units."""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np
import polars as pl

from polars_dm.core.columns import Schema, col
from polars_dm.core.decimals import is_narrow_float, round_to_dtype, widen_decimals, widen_thresholds
from polars_dm.core.dtypes import (
    find_common_dtype,
    get_integer_range,
    get_physical_dtype,
    get_physical_unit,
    is_continuous,
    is_string_like,
)
from polars_dm.core.expressions import divide
from polars_dm.core.polars_compat import find_interval_index, pipe_with_dtype


@dataclass(frozen=True, eq=False)
class TypedColumn:
    """An expression with a known dtype."""

    name: str
    expr: pl.Expr
    dtype: pl.DataType
    training_dtype: pl.DataType | None = None
    """For new data of another dtype, the training dtype, which defines the *training units*."""

    @classmethod
    def from_schema(cls, schema: Schema, name: str) -> TypedColumn:
        return cls(name, col(name), schema[name])

    def nan_to_null(self) -> pl.Expr:
        """The values, with NaN as null."""
        return self.expr.fill_nan(None) if self.dtype.is_float() else self.expr

    def to_levels(self) -> pl.Expr:
        """The values as category levels are stored: Categorical and Enum become String."""
        return self.expr.cast(pl.String) if is_string_like(self.dtype) or self.dtype == pl.Null else self.nan_to_null()

    def cast_to_common_dtype(self, fitted: pl.DataType) -> TypedColumn:
        """The column in `find_common_dtype`, to which the caller casts its values of the `fitted` dtype."""
        dtype = find_common_dtype(self.dtype, fitted)
        if dtype == self.dtype:
            return self
        return TypedColumn(self.name, self.expr.cast(dtype), dtype, self.training_dtype or self.dtype)

    def widen_narrow_float(self) -> TypedColumn:
        """New Float32 or Float16 data as the Float64 of its decimal, for arithmetic before a threshold."""
        if self.training_dtype is None or not is_narrow_float(self.dtype):
            return self
        exact = self.expr.cast(pl.Float64)
        decimal = exact.round_sig_figs(7 if self.dtype == pl.Float32 else 3)
        widened = pl.when(decimal.cast(self.dtype) == self.expr).then(decimal).otherwise(exact)
        return TypedColumn(self.name, widened, pl.Float64(), self.training_dtype)

    @cached_property
    def _unit_ratio(self) -> Fraction:
        """Training units per physical unit of `dtype`."""
        return get_physical_unit(self.dtype) / get_physical_unit(self.training_dtype or self.dtype)

    def _to_unscaled_physical(self) -> pl.Expr:
        has_unit = self.dtype.is_temporal() or self.dtype.is_decimal()
        physical, dtype = self.expr.to_physical() if has_unit else self.nan_to_null(), get_physical_dtype(self.dtype)
        return physical if dtype == self.dtype else physical.cast(dtype)

    def to_physical(self) -> pl.Expr:
        """The physical values of a continuous column, in `get_physical_dtype`.

        New data in another unit gives Float64 in training units; `count_edges_below` compares it exactly.
        """
        physical, ratio = self._to_unscaled_physical(), self._unit_ratio
        return physical if ratio == 1 else physical.cast(pl.Float64) * float(ratio.numerator) / float(ratio.denominator)

    def _is_finite(self) -> pl.Expr:
        # Comparisons are vectorized, and `is_finite` is not.
        return self.expr.abs() < math.inf

    def to_finite_physical(self) -> pl.Expr:
        """`to_physical` with infinities as null, for means, ranges and edges."""
        if not self.dtype.is_float():
            return self.to_physical()
        return pl.when(self._is_finite()).then(
            self.expr.cast(pl.Float64) if self._unit_ratio == 1 else self.to_physical()
        )

    def to_float(self, origin: int = 0) -> pl.Expr:
        """Float64 for arithmetic. `origin` is subtracted first, which keeps large integers distinct."""
        if self.dtype.is_temporal() and (ratio := self._unit_ratio) != 1:
            scaled = self._to_unscaled_physical().cast(pl.Int128) * pl.lit(ratio.numerator, pl.Int128)
            offset = (scaled - pl.lit(origin * ratio.denominator, pl.Int128)).cast(pl.Float64)
            return divide(offset, pl.lit(float(ratio.denominator)), like=self.expr)
        if self.dtype.is_decimal() or self.dtype == pl.Boolean:
            number = self.expr.cast(pl.Float64)
        else:
            number = self._to_unscaled_physical()
            if origin and not get_physical_dtype(self.dtype).is_float():
                return _subtract_integer(number, get_physical_dtype(self.dtype), origin)
        return number.cast(pl.Float64) - float(origin) if origin else number.cast(pl.Float64)

    def to_finite_float(self, origin: int = 0) -> pl.Expr:
        """`to_float` with infinities as null."""
        if not self.dtype.is_float():
            return self.to_float(origin)
        finite = pl.when(self._is_finite()).then(self.expr.cast(pl.Float64))
        return finite - float(origin) if origin else finite

    def count_edges_below(self, edges: pl.Series) -> pl.Expr:
        """The number of ascending `edges`, in training units, below each value; null if missing.

        The edges are converted to the column's dtype, so no value is rounded or overflows.
        """
        physical, dtype = self._to_unscaled_physical(), get_physical_dtype(self.dtype)
        if self.training_dtype and is_narrow_float(self.training_dtype):
            edges = pl.Series(widen_thresholds(edges.to_numpy(), self.training_dtype))
        if self._unit_ratio == 1 and edges.dtype == dtype and not is_narrow_float(self.dtype):
            return find_interval_index(physical, edges)
        bounds = [self._from_training_units(edge) for edge in edges]
        if dtype.is_float():
            return find_interval_index(physical, pl.Series(np.sort(round_to_dtype(np.array(bounds), self.dtype))))
        low, high = get_integer_range(dtype)
        inside = [math.floor(min(bound, high)) for bound in bounds if bound >= low]
        index = find_interval_index(physical, pl.Series(inside, dtype=dtype))
        return index if len(inside) == len(bounds) else index + (len(bounds) - len(inside))

    def is_outside(self, low: float, high: float) -> pl.Expr:
        """Whether each value is outside [`low`, `high`], in training units; null if it is missing."""
        physical, dtype = self._to_unscaled_physical(), get_physical_dtype(self.dtype)
        if self.training_dtype and is_narrow_float(self.training_dtype):
            decimal_low, decimal_high = widen_decimals([low, high], self.training_dtype).tolist()
            low, high = min(low, decimal_low), max(high, decimal_high)
        start, end = self._from_training_units(low), self._from_training_units(high)
        if dtype.is_float():
            return ~physical.is_between(*round_to_dtype(np.array([start, end]), self.dtype).tolist())
        minimum, maximum = get_integer_range(dtype)
        start, end = max(math.ceil(start), minimum), min(math.floor(end), maximum)
        if start > end:
            return physical == physical
        return ~physical.is_between(pl.lit(start, dtype), pl.lit(end, dtype))

    def _from_training_units(self, value: float) -> Fraction | float:
        """Convert `value` from training units to the physical units of `dtype`, without rounding."""
        if self._unit_ratio == 1 or not math.isfinite(value):
            return value
        # The float nearest 0.1 stands for 0.1.
        return Fraction(str(value)) / self._unit_ratio

    def to_category_codes(self, levels: pl.Series) -> pl.Expr:
        """The index of each value in `levels` as UInt32; null if it is missing or unseen."""
        if levels.dtype == pl.String:
            strings = self.expr if self.dtype == pl.String else self.expr.cast(pl.String)
            return strings.cast(pl.Enum(levels), strict=False).to_physical().cast(pl.UInt32)
        values = self.nan_to_null()
        codes = pl.int_range(len(levels), dtype=pl.UInt32, eager=True)
        if is_continuous(self.dtype) and is_continuous(levels.dtype) and self.dtype != levels.dtype:
            levels, codes = _convert_levels(levels.alias(""), codes, self.dtype)
        elif self.dtype != levels.dtype:
            values = values.cast(levels.dtype, strict=False)
        return values.replace_strict(levels, codes, default=None, return_dtype=pl.UInt32)


def _subtract_integer(physical: pl.Expr, dtype: pl.DataType, origin: int) -> pl.Expr:
    """`physical - origin` as Float64, without overflow."""
    if dtype == pl.Int64 and abs(origin) < 2**126:
        return (physical.cast(pl.Int128) - pl.lit(origin, pl.Int128)).cast(pl.Float64)
    low, high = get_integer_range(dtype)
    nearest = min(max(origin, low), high)
    start, approximate = pl.lit(nearest, dtype), physical.cast(pl.Float64) - float(origin)
    above = pl.when(physical >= start).then((physical - start).cast(pl.Float64))
    exact = above.otherwise(-(start - physical).cast(pl.Float64)) + float(nearest - origin)
    return pl.when(approximate.abs() < 2.0**126).then(exact).otherwise(approximate)


def _convert_levels(levels: pl.Series, codes: pl.Series, dtype: pl.DataType) -> tuple[pl.Series, pl.Series]:
    """The distinct values of `dtype` that stand for one of `levels`, and the code of each."""
    if is_narrow_float(levels.dtype):
        exact = levels.cast(pl.Float64)
        levels = pl.concat([exact, pl.Series(widen_decimals(exact.to_numpy(), levels.dtype))])
        codes = pl.concat([codes, codes])
    converted = levels.cast(dtype, strict=False)
    is_exact = (converted.cast(levels.dtype, strict=False) == levels).fill_null(False)
    # Only a float stands for a level that it rounds, and an exact level takes precedence.
    is_usable = is_exact | converted.is_finite() if dtype.is_float() else is_exact
    order = (~is_exact).arg_sort()
    order = order.filter(is_usable.gather(order))
    order = order.gather(converted.gather(order).arg_unique())
    return converted.gather(order), codes.gather(order)


def to_physical_series(values: pl.Series) -> pl.Series:
    return pl.select(TypedColumn("", pl.lit(values), values.dtype).to_physical().alias("")).to_series()


def defer_nan_to_null(column: str | pl.Expr) -> pl.Expr:
    """`TypedColumn.nan_to_null` for a column whose dtype is known only at query planning."""
    expr = col(column) if isinstance(column, str) else column
    return pipe_with_dtype(expr, lambda values, dtype: TypedColumn("", values, dtype).nan_to_null())
