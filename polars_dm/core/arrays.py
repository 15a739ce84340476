"""Array type aliases and small NumPy helpers."""

import numpy as np
from numpy.typing import NDArray

type Ints = NDArray[np.int64]
type Floats = NDArray[np.float64]

TIE_TOLERANCE = 1e-10
"""The relative tolerance within which two scores tie."""


def compute_offsets(sizes: Ints) -> Ints:
    """The exclusive prefix sum of `sizes`, followed by their total."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return offsets


def concatenate_ranges(starts: Ints, sizes: Ints) -> Ints:
    """The concatenation of `range(start, start + size)` for each of `starts` and `sizes`."""
    offsets = compute_offsets(sizes)
    return np.repeat(starts - offsets[:-1], sizes) + np.arange(offsets[-1])
