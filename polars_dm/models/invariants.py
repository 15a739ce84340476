"""Validation of the arrays that models save."""

from typing import Literal

import numpy as np

from polars_dm.core.serialization import check_invariant


def check_array(
    name: str, values: np.ndarray, shape: tuple[int, ...], sign: Literal["positive", "non-negative", None] = None
) -> None:
    """Raise `ModelFileError` unless the field `name` has `shape`, and finite `values` of the given `sign`."""
    check_invariant(values.shape == shape, f"{name} has shape {values.shape}, not {shape}")
    check_invariant(np.isfinite(values).all(), f"{name} has a non-finite value")
    if sign is not None and values.size:
        minimum = values.min()
        check_invariant(minimum > 0 if sign == "positive" else minimum >= 0, f"{name} must be {sign}, not {minimum}")
