"""Thresholds and edges as short decimals, and their rounding for Float32 and Float16 columns."""

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from polars_dm.core.arrays import Floats

_NUMPY_FLOATS: dict[pl.DataType, type[np.floating]] = {pl.Float16(): np.float16, pl.Float32(): np.float32}
_MAX_MIDPOINT_DIGITS = 6
_MAX_EXACT_POWER = 22
_POWERS_OF_TEN = np.array([float(10**power) for power in range(_MAX_EXACT_POWER + 1)])


def is_narrow_float(dtype: pl.DataType) -> bool:
    return dtype in _NUMPY_FLOATS


def round_to_dtype(thresholds: ArrayLike, dtype: pl.DataType) -> Floats:
    """The Float64 `thresholds` that a column of `dtype` is compared with: rounded if it is a narrow float.

    A tie rounds down, so the midpoint of adjacent values still separates them. Finite thresholds stay finite.
    """
    exact = np.asarray(thresholds, np.float64)
    if not is_narrow_float(dtype):
        return exact
    narrow = _NUMPY_FLOATS[dtype]
    with np.errstate(all="ignore"):
        rounded = np.nextafter(exact, -np.inf).astype(narrow).astype(np.float64)
    return np.where(np.isinf(rounded), exact, rounded) + 0.0


def widen_thresholds(thresholds: ArrayLike, training_dtype: pl.DataType) -> Floats:
    """`thresholds` learned from a narrow float, raised so that its values give the same result as Float64.

    That holds both for a cast and for the decimal that the value stands for.
    """
    widened = np.maximum(np.asarray(thresholds, np.float64), rounded := round_to_dtype(thresholds, training_dtype))
    is_value = rounded == widened
    widened[is_value] = np.maximum(widened[is_value], widen_decimals(widened[is_value], training_dtype))
    return widened


def shorten_decimals(values: ArrayLike, tolerance: ArrayLike) -> Floats:
    """The decimal with the fewest digits within `tolerance` of each of `values`; of several, the nearest."""
    shortest = exact = np.asarray(values, np.float64)
    with np.errstate(all="ignore"):
        exponent = np.floor(np.log10(np.asarray(tolerance, np.float64)) + np.log10(2))
        # The interval contains a multiple of 10^exponent, and at most one of the next power.
        for power in (exponent, exponent + 1):
            rounded = _round_to_power(exact, power)
            shortest = np.where(np.abs(rounded - exact) <= tolerance, rounded, shortest)
    return shortest + 0.0


def choose_thresholds(lower: ArrayLike, upper: ArrayLike, dtype: pl.DataType) -> Floats:
    """A short decimal for each pair of values of `dtype`, with `lower <= round_to_dtype(result) < upper`.

    It is the decimal midpoint if that has at most 6 significant digits or both values are integers, and
    otherwise the shortest decimal in the middle half of the gap. Where the gap is empty or infinite, it is
    the shortest decimal that `dtype` parses as `lower`.
    """
    lower, upper = np.asarray(lower, np.float64), np.asarray(upper, np.float64)
    narrow = _NUMPY_FLOATS.get(dtype, np.float64)
    with np.errstate(all="ignore"):
        midpoint, quarter_gap = lower / 2 + upper / 2, upper / 4 - lower / 4
        rounding_error = np.spacing(np.maximum(np.abs(lower), np.abs(upper)).astype(narrow)).astype(np.float64)
        short = _round_to_power(midpoint, np.floor(np.log10(np.abs(midpoint))) + 1 - _MAX_MIDPOINT_DIGITS)
        is_short = np.abs(short - midpoint) <= np.minimum(rounding_error, quarter_gap)
        thresholds = np.where(is_short, short, shorten_decimals(midpoint, quarter_gap))
        are_integers = (lower == np.floor(lower)) & (upper == np.floor(upper)) & (np.abs(midpoint) < 2**52)
        thresholds = np.where(are_integers, midpoint, thresholds)
        rounded = round_to_dtype(thresholds, dtype)
        invalid = ~((lower <= rounded) & (rounded < upper))
    thresholds[invalid] = widen_decimals(lower[invalid], dtype)
    return thresholds + 0.0


def widen_decimals(values: ArrayLike, dtype: pl.DataType) -> Floats:
    """`values` of `dtype` as the Float64 of their shortest decimal: the Float32 nearest 0.1 becomes 0.1."""
    exact = np.asarray(values, np.float64)
    if not is_narrow_float(dtype):
        return exact
    decimals = exact.astype(_NUMPY_FLOATS[dtype]).astype(str).astype(np.float64)
    return np.where(round_to_dtype(decimals, dtype) == exact, decimals, exact)


def _round_to_power(values: Floats, exponents: Floats) -> Floats:
    """Each value rounded to a multiple of 10^exponent; unchanged where the exponent is not finite."""
    powers = np.broadcast_to(exponents, values.shape)
    is_exact = np.abs(powers) <= _MAX_EXACT_POWER
    scale = _POWERS_OF_TEN[np.where(is_exact, np.abs(powers), 0).astype(np.int64)]
    rounded = np.where(powers < 0, np.rint(values * scale) / scale, np.rint(values / scale) * scale)
    rounded = np.where(is_exact, rounded, values)
    for index in np.flatnonzero(~is_exact & np.isfinite(powers) & np.isfinite(values)):
        digits = round(float(values[index]) / float(f"1e{int(max(powers[index], -323))}"))
        rounded[index] = float(f"{digits}e{int(powers[index])}")
    return rounded
