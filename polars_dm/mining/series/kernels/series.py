"""Numba kernels for the linear passes before and after a search."""

from typing import Any

import numpy as np

from polars_dm.core.jit import jit_kernel


@jit_kernel
def accumulate_columns(values: Any, sums: Any) -> None:
    """Write the prefix sums of `values`, float64 (rows, columns), to `sums` (rows + 1, columns). NaN adds 0."""
    for column in range(values.shape[1]):
        total = sums[0, column] = 0.0
        for row in range(len(values)):
            total += 0.0 if np.isnan(values[row, column]) else values[row, column]
            sums[row + 1, column] = total


@jit_kernel
def trace_segments(last_starts: Any, segments: Any) -> int:
    """Write the (start, end) of each segment to `segments`, from the last, and return their count."""
    end, count = len(last_starts) - 1, 0
    while end > 0:
        if last_starts[end] < 0:
            end -= 1
        else:
            segments[count, 0], segments[count, 1] = last_starts[end], end
            end, count = last_starts[end], count + 1
    return count
