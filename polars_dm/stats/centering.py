"""The origin shift and the overflow scale, which make Float64 arithmetic on large values accurate.

Integers beyond `MAX_UNSHIFTED` are converted to offsets from an origin, which is the median where outliers
matter and otherwise the point of their range nearest 0. Extreme floats are multiplied by a power of two,
which is exact. All other columns have origin 0 and scale 1.
"""

from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np
import polars as pl

from polars_dm.core.arrays import Floats
from polars_dm.core.dtypes import MAX_EXACT_FLOAT_INTEGER, from_physical, get_integer_range, is_wide_integer
from polars_dm.core.expressions import lookup
from polars_dm.core.polars_compat import find_interval_index
from polars_dm.core.source import Source
from polars_dm.core.typed_column import TypedColumn
from polars_dm.stats.quantiles import compute_finite_ranges, compute_quantiles

MAX_UNSHIFTED = MAX_EXACT_FLOAT_INTEGER // 2
"""Up to this magnitude, Float64 represents integers and their midpoints exactly."""
_MAX_UNSCALED_MAGNITUDE = 1e100
"""Floats whose largest magnitude is between this and its reciprocal have scale 1."""
SUM_SCALE_FACTOR = 2.0**-64
"""Scales finite values so that their sum cannot overflow."""

_MAX_UINT128 = 2**128 - 1
_NANOSECONDS_PER_DAY = 86_400 * 10**9


def get_128_bit_dtype(dtype: pl.DataType) -> pl.DataType:
    """The 128-bit integer dtype that represents every physical value of `dtype`."""
    return dtype if dtype == pl.UInt128 else pl.Int128()


def needs_origin(*values: float | Fraction, limit: float = MAX_UNSHIFTED) -> bool:
    """Whether a column of integers that contains `values` is shifted."""
    return not all(-limit < value < limit for value in values)


def choose_range_origin(low: float, high: float, limit: float = MAX_UNSHIFTED) -> int:
    """The origin of integers from `low` to `high`."""
    return int(min(max(0, low), high)) if needs_origin(low, high, limit=limit) else 0


def subtract_range_origin(column: TypedColumn) -> pl.Expr:
    """The finite values as Float64, with wide integers shifted by an aggregate of their range."""
    if not is_wide_integer(column.dtype):
        return column.to_finite_float()
    values = column.expr.cast(get_128_bit_dtype(column.dtype))
    origin = values.min().clip(lower_bound=0) + values.max().clip(upper_bound=0)
    return (values - origin).cast(pl.Float64)


def _may_need_origin(dtype: pl.DataType) -> bool:
    return is_wide_integer(dtype) or isinstance(dtype, pl.Datetime | pl.Duration)


def compute_origins(source: Source, columns: Sequence[TypedColumn]) -> list[int]:
    """Each column's approximate median if it `needs_origin`, otherwise 0."""
    origins = {}
    wide = [column for column in columns if _may_need_origin(column.dtype)]
    ranges = compute_finite_ranges(source, wide) if wide else []
    if shifted := [column for column, bounds in zip(wide, ranges, strict=True) if needs_origin(*bounds)]:
        medians = compute_quantiles(source, [column.to_float() for column in shifted], [0.5])[:, 0]
        origins = {column.name: min(int(median), _MAX_UINT128) for column, median in zip(shifted, medians, strict=True)}
    return [origins.get(column.name, 0) for column in columns]


def build_origin_expression(column: TypedColumn) -> int | pl.Expr:
    """The approximate median as an aggregate; 0 for a dtype that never needs an origin."""
    if not _may_need_origin(column.dtype):
        return 0
    dtype = get_128_bit_dtype(column.dtype)
    # The largest integers round to a float that overflows their dtype.
    return column.to_float().median().cast(dtype, strict=False).fill_null(dtype.max())  # type: ignore[attr-defined]


def subtract_origin(column: TypedColumn, origin: int | pl.Expr) -> pl.Expr:
    """The Float64 offsets of `column` from `origin`."""
    if isinstance(origin, int):
        return column.to_float(origin)
    if column.dtype == pl.UInt128:
        above, below = (column.expr - origin).cast(pl.Float64), (origin - column.expr).cast(pl.Float64)
        return pl.when(column.expr >= origin).then(above).otherwise(-below)
    return (column.to_physical().cast(pl.Int128) - origin).cast(pl.Float64)


def restore_from_offset(
    offset: pl.Expr, origin: int | pl.Expr, dtype: pl.DataType, rounding: Callable[[pl.Expr], pl.Expr] = pl.Expr.round
) -> pl.Expr:
    """The inverse of `subtract_origin`, clipped to the range of `dtype`."""
    if dtype.is_float():
        return offset.cast(dtype)
    if isinstance(dtype, pl.Decimal):
        offset, maximum = offset * 10.0**dtype.scale, 10 ** (dtype.precision or 38) - 1
        minimum = -maximum
    elif dtype == pl.Time:
        minimum, maximum = 0, _NANOSECONDS_PER_DAY - 1
    else:
        minimum, maximum = get_integer_range(pl.Series(dtype=dtype).to_physical().dtype)
    units = rounding(offset).fill_nan(None).clip(-1e38, 1e38).cast(pl.Int128)
    start = pl.lit(origin, get_128_bit_dtype(dtype)) if isinstance(origin, int) else origin
    if dtype == pl.UInt128:
        distance = units.abs().cast(dtype)
        above = start + distance.clip(upper_bound=pl.lit(maximum, dtype) - start)
        return pl.when(units >= 0).then(above).otherwise(start - distance.clip(upper_bound=start))
    return from_physical((units + start).clip(pl.lit(minimum, pl.Int128), pl.lit(maximum, pl.Int128)), dtype)


def has_unit_scale(low: float, high: float) -> bool:
    """Whether the magnitude of a range needs no `compute_overflow_scale`. False if it is 0, infinite or NaN."""
    return 1 / _MAX_UNSCALED_MAGNITUDE < max(-low, high) <= _MAX_UNSCALED_MAGNITUDE


def compute_magnitude_scale(magnitude: pl.Expr) -> pl.Expr:
    """A power of two that keeps squares of values up to `magnitude` within Float64; 1 from 1e-100 to 1e100."""
    limits = pl.Series([1 / _MAX_UNSCALED_MAGNITUDE, _MAX_UNSCALED_MAGNITUDE])
    return lookup(pl.Series([2.0**600, 1.0, 2.0**-600]), find_interval_index(magnitude, limits))


def compute_overflow_scale(low: pl.Expr, high: pl.Expr) -> pl.Expr:
    """`compute_magnitude_scale` for a range; 1 if it is constant or empty."""
    return pl.when(low != high).then(compute_magnitude_scale(pl.max_horizontal(low.abs(), high.abs()))).otherwise(1.0)


def rescale_sorted_values(values: pl.Series) -> Floats:
    """Ascending physical values as a writable array: integers shifted by their median, floats scaled below 1."""
    if values.dtype.is_float():
        return np.ldexp(values.to_numpy(), -np.frexp(max(-values[0], values[-1]))[1])
    offsets = TypedColumn("", pl.lit(values), values.dtype).to_float(values[len(values) // 2])
    return pl.select(offsets).to_series().to_numpy(writable=True)
