"""Thresholds on a scaled column that are short decimals in the units of the original column."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from polars_dm.core.arrays import Floats
from polars_dm.core.decimals import (
    choose_thresholds,
    is_narrow_float,
    round_to_dtype,
    shorten_decimals,
    widen_decimals,
    widen_thresholds,
)
from polars_dm.core.typed_column import TypedColumn

_RELATIVE_ROUNDING_ERROR = 8 * np.finfo(np.float64).eps


@dataclass(frozen=True, eq=False)
class Rescaling:
    """An increasing linear map from a column of `dtype` to Float64."""

    dtype: pl.DataType
    scale: Callable[[TypedColumn], pl.Expr]
    unscale: Callable[[Floats], Floats]

    def restore_values(self, scaled: ArrayLike) -> Floats:
        """The original of each `scaled` value, without the rounding error of the round trip."""
        with np.errstate(all="ignore"):
            values = self.unscale(np.asarray(scaled, np.float64))
            magnitude = np.maximum(np.abs(values), np.abs(self.unscale(np.array([0.0, 1.0]))).max())
        shortened = shorten_decimals(values, magnitude * _RELATIVE_ROUNDING_ERROR)
        return widen_decimals(round_to_dtype(shortened, self.dtype), self.dtype)

    def choose_thresholds(self, lower: Floats, upper: Floats) -> Floats:
        """`choose_thresholds` between the originals of the scaled `lower` and `upper`, scaled again."""
        below, above = (round_to_dtype(self.restore_values(bound), self.dtype) for bound in (lower, upper))
        original = widen_thresholds(choose_thresholds(below, above, self.dtype), self.dtype)
        scaled = self.scale(TypedColumn("", pl.col("original"), pl.Float64()))
        thresholds = pl.DataFrame({"original": original}).select(scaled).to_series().to_numpy()
        # A threshold at a training value has no gap, but a narrow float's decimal lies below the next value.
        is_below = (thresholds < upper) | ((lower == upper) & is_narrow_float(self.dtype))
        is_valid = (lower <= thresholds) & is_below
        return np.where(is_valid, thresholds, choose_thresholds(lower, upper, pl.Float64()))
