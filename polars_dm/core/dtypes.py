"""Column kinds, dtype constraints and physical values.

The *physical value* of a continuous value is its exact numeric representation: the number itself for
integers and floats, and the integer count of units for Decimal, dates, times and durations.
"""

from fractions import Fraction
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_dm.core.columns import DtypeConstraint

type ColumnKind = Literal["continuous", "ordinal", "nominal"]

MAX_EXACT_FLOAT_INTEGER = 2**53
MAX_CLASSES = 1_000
UNITS_PER_SECOND = {"ms": 10**3, "us": 10**6, "ns": 10**9}

_WIDER_THAN_NUMPY = (pl.Int128, pl.UInt128)


def is_string_like(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.String | pl.Categorical | pl.Enum)


def is_continuous(dtype: pl.DataType) -> bool:
    return dtype.is_numeric() or dtype.is_temporal()


def is_discrete(dtype: pl.DataType) -> bool:
    return is_string_like(dtype) or dtype == pl.Boolean


def is_wide_integer(dtype: pl.DataType) -> bool:
    """Whether `dtype` has integers that Float64 cannot represent exactly."""
    return isinstance(dtype, pl.Int64 | pl.UInt64 | pl.Int128 | pl.UInt128)


def get_column_kind(dtype: pl.DataType) -> ColumnKind:
    if isinstance(dtype, pl.Enum):
        return "ordinal"
    return "continuous" if is_continuous(dtype) else "nominal"


NUMERIC = DtypeConstraint(lambda dtype: dtype.is_numeric(), "numbers")
CONTINUOUS = DtypeConstraint(is_continuous, "numbers, dates, times or durations")
STRING_LIKE = DtypeConstraint(is_string_like, "strings or categories")
DISCRETE = DtypeConstraint(is_discrete, "strings, categories or booleans")
SCALAR = DtypeConstraint(
    lambda dtype: is_continuous(dtype) or is_discrete(dtype), "numbers, dates, times, strings or booleans"
)


def get_physical_dtype(dtype: pl.DataType) -> pl.DataType:
    """The dtype that represents every physical value of `dtype` without loss."""
    if dtype.is_float() or dtype == pl.Null:
        return pl.Float64()
    if dtype == pl.UInt128:
        return dtype
    return pl.Int128() if isinstance(dtype, pl.Decimal | pl.UInt64 | pl.Int128) else pl.Int64()


def get_physical_unit(dtype: pl.DataType) -> Fraction:
    """The value that a physical 1 represents in `dtype`: in seconds if it is temporal."""
    if isinstance(dtype, pl.Decimal):
        return Fraction(1, 10**dtype.scale)
    if dtype == pl.Date:
        return Fraction(86_400)
    return Fraction(1, UNITS_PER_SECOND[getattr(dtype, "time_unit", "ns")] if dtype.is_temporal() else 1)


def get_integer_range(dtype: pl.DataType) -> tuple[int, int]:
    """The minimum and maximum of an integer `dtype`."""
    bits = int(str(dtype).rpartition("Int")[2])
    return (0, 2**bits - 1) if dtype.is_unsigned_integer() else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def find_common_dtype(new: pl.DataType, fitted: pl.DataType) -> pl.DataType:
    """The dtype for a column that mixes `new` data with values of the `fitted` dtype.

    Where no dtype holds both, the new data keeps its range and precision and the fitted values are rounded.
    """
    if new == fitted or not (is_continuous(new) and is_continuous(fitted)):
        return new
    if new.is_temporal():
        # Nanoseconds span only the years 1677 to 2262.
        unit: Literal["ms", "us"] = "ms" if getattr(fitted, "time_unit", None) == "ms" else "us"
        if fitted == pl.Date or get_physical_unit(new) <= Fraction(1, UNITS_PER_SECOND[unit]):
            return new
        return pl.Datetime(unit, fitted.time_zone) if isinstance(fitted, pl.Datetime) else pl.Duration(unit)
    if new.is_float() or fitted.is_float():
        # A narrow float stays narrow, so that later steps still round their thresholds to it.
        return new if new.is_float() else pl.Float64()
    if new.is_decimal() or fitted.is_decimal():
        return pl.Decimal(38, max(getattr(dtype, "scale", 0) for dtype in (new, fitted)))
    lows, highs = zip(get_integer_range(new), get_integer_range(fitted), strict=True)
    for dtype in (new, fitted, pl.Int16(), pl.Int32(), pl.Int64(), pl.Int128()):
        low, high = get_integer_range(dtype)
        if low <= min(lows) and max(highs) <= high:
            return dtype
    return new


def from_physical(physical: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Convert `physical` values to `dtype`: the inverse of `TypedColumn.to_physical`."""
    if isinstance(dtype, pl.Decimal):
        unit = pl.lit(f"1e-{dtype.scale}").cast(pl.Decimal(38, dtype.scale))
        return (physical.cast(pl.Decimal(38, 0)) * unit).cast(dtype)
    return physical.cast(pl.Int64).cast(dtype) if dtype.is_temporal() else physical.cast(dtype)


def sort_physical(values: pl.Series) -> pl.Series:
    """The non-null `values` in ascending order."""
    # Series methods fail on a name such as "^a$".
    values = (values.drop_nulls() if values.has_nulls() else values).alias("")
    # NumPy's vectorized sort is faster, but it has no 128-bit integers.
    return values.sort() if values.dtype in _WIDER_THAN_NUMPY else pl.Series(np.sort(values.to_numpy()))


def search_sorted(
    sorted_values: pl.Series, query_values: pl.Series, side: Literal["left", "right"]
) -> NDArray[np.int64]:
    """The number of `sorted_values` less than each of `query_values`; for "right", less or equal."""
    if sorted_values.dtype in _WIDER_THAN_NUMPY:
        return sorted_values.search_sorted(query_values, side).cast(pl.Int64).to_numpy()
    return np.searchsorted(sorted_values.to_numpy(), query_values.to_numpy(), side)
