"""Numba kernels for the assignment step of Lloyd's algorithm, with Hamerly's bound.

Arrays, where k is the number of centers:

- `values`: float64 (rows, numeric features), scaled.
- `levels`: int32 (rows, categorical features), level indices; -1 for an unknown level.
- `labels`: int32 (rows,), cluster indices; -1 before the first assignment.
- `centers`: float64 (k, encoding width).
- `level_distances`: float64 (k, levels), each level's contribution to the squared distance.
"""

from typing import Any, NamedTuple

import numpy as np

from polars_dm.core.jit import jit_helper, jit_inline, jit_kernel

LANE_COUNT = 64
"""Rows per block. Loops over the rows of a block compile to SIMD instructions."""


class BlockBuffers(NamedTuple):
    """Scratch arrays for one block of rows: float64 (LANE_COUNT,) unless stated."""

    values: Any
    """float64 (numeric features, LANE_COUNT)."""
    rows: Any
    """int64 (LANE_COUNT,), row indices."""
    best: Any
    """The squared distance to the nearest center."""
    second: Any
    nearest: Any
    """The index of the nearest center, as a float so that it shares the SIMD loop."""
    totals: Any


@jit_inline
def _accumulate_row(values: Any, levels: Any, row: int, weight: float, sums: Any) -> None:
    """Add a row to `sums`, float64 (encoding width + 1,): its values, its levels, and last its weight."""
    for axis in range(values.shape[1]):
        sums[axis] += weight * values[row, axis]
    for axis in range(levels.shape[1]):
        if levels[row, axis] >= 0:
            sums[values.shape[1] + levels[row, axis]] += weight
    sums[len(sums) - 1] += weight


@jit_helper
def _find_two_nearest(levels: Any, block_size: int, centers: Any, level_distances: Any, buffers: BlockBuffers) -> None:
    """Find the two nearest centers of each row of `block`, and write the results to `buffers`."""
    best, second, nearest, totals = buffers.best, buffers.second, buffers.nearest, buffers.totals
    block, block_rows = buffers.values, buffers.rows
    for lane in range(block_size):
        best[lane], second[lane], nearest[lane] = np.inf, np.inf, 0
    for center in range(len(centers)):
        for lane in range(LANE_COUNT):
            totals[lane] = 0.0
        for axis in range(len(block)):
            value, axis_values = centers[center, axis], block[axis]
            for lane in range(len(totals)):
                difference = axis_values[lane] - value
                totals[lane] += difference * difference
        for axis in range(levels.shape[1]):
            for lane in range(block_size):
                level = levels[block_rows[lane], axis]
                totals[lane] += level_distances[center, level] if level >= 0 else 0.0
        for lane in range(len(totals)):
            total, previous_best = totals[lane], best[lane]
            second[lane] = min(second[lane], max(total, previous_best))
            nearest[lane] = center if total < previous_best else nearest[lane]
            best[lane] = min(total, previous_best)


@jit_kernel
def assign_clusters(
    values: Any,
    levels: Any,
    weights: Any,
    labels: Any,
    margins: Any,
    centers: Any,
    level_distances: Any,
    drifts: Any,
    sum_changes: Any,
    buffers: BlockBuffers,
) -> None:
    """Assign each row to its nearest center, and add the resulting changes to `sum_changes`.

    `margins`, float64 (rows,), are lower bounds on the second-nearest minus the nearest distance. Each is
    reduced by its cluster's entry of `drifts`, float64 (k,), and a row is skipped while it stays positive.
    `weights` is float64 (rows,), or empty for unit weights. `sum_changes` is float64 (k, encoding width + 1).
    """
    row, block, block_rows = 0, buffers.values, buffers.rows
    while row < len(labels):
        block_size = 0
        while row < len(labels) and block_size < LANE_COUNT:
            margins[row] -= drifts[labels[row]]
            block_rows[block_size] = row
            block_size += not margins[row] > 0
            row += 1
        for lane in range(block_size):
            for axis in range(values.shape[1]):
                block[axis, lane] = values[block_rows[lane], axis]
        _find_two_nearest(levels, block_size, centers, level_distances, buffers)
        for lane in range(block_size):
            index, label = block_rows[lane], int(buffers.nearest[lane])
            margins[index] = np.sqrt(buffers.second[lane]) - np.sqrt(buffers.best[lane])
            if label != labels[index]:
                weight = weights[index] if len(weights) else 1.0
                if labels[index] >= 0:
                    _accumulate_row(values, levels, index, -weight, sum_changes[labels[index]])
                _accumulate_row(values, levels, index, weight, sum_changes[label])
                labels[index] = label


@jit_kernel
def compute_squared_distances(
    values: Any, levels: Any, labels: Any, centers: Any, level_distances: Any, output: Any
) -> None:
    """Write each row's squared distance to its center to `output`. Empty `labels` select center 0."""
    for row in range(len(output)):
        center, total = labels[row] if len(labels) else 0, 0.0
        for axis in range(values.shape[1]):
            difference = values[row, axis] - centers[center, axis]
            total += difference * difference
        for axis in range(levels.shape[1]):
            if levels[row, axis] >= 0:
                total += level_distances[center, levels[row, axis]]
        output[row] = total
