"""Numba kernels that deduplicate rows into points and build an implicit k-d tree over them.

A node is a range of tiles. It splits at its middle tile, whose index also addresses the split's data.

- `values`: float64 (rows, axes). The first `numeric_count` axes are numeric, and the rest level codes.
- `order`: int64 (points,), the row of each point, permuted into tree order.
- `keys`: float64 (points,), scratch for the values on the split axis.
- `weights`: float64 (axes,).
"""

from typing import Any

import numpy as np

from polars_dm.core.jit import jit_helper, jit_inline, jit_kernel
from polars_dm.models.neighbors.kernels.simd import TILE_SIZE

_RANGE_SAMPLE_SIZE = 16


@jit_kernel
def find_equal_rows(bits: Any, slots: Any, start: int, stop: int, first_equal: Any) -> None:
    """Write the index of each row's first duplicate to `first_equal`, int64 (rows,), by linear probing.

    `bits` is `values` as uint64. `slots` is a hash table of row indices, of power-of-two size; -1 is empty.
    """
    slot_mask = len(slots) - 1
    for row in range(start, stop):
        row_hash = np.uint64(0)
        for column in range(bits.shape[1]):
            row_hash ^= bits[row, column]
            row_hash = (row_hash ^ (row_hash >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
        slot = np.int64(row_hash >> np.uint64(32)) & slot_mask
        while slots[slot] >= 0 and not _are_rows_equal(bits, slots[slot], row):
            slot = (slot + 1) & slot_mask
        if slots[slot] < 0:
            slots[slot] = row
        first_equal[row] = slots[slot]


@jit_inline
def _are_rows_equal(bits: Any, row: int, other: int) -> bool:
    column = 0
    while column < bits.shape[1] and bits[row, column] == bits[other, column]:
        column += 1
    return column == bits.shape[1]


@jit_helper
def _find_widest_axis(values: Any, order: Any, start: int, stop: int, weights: Any, numeric_count: int) -> int:
    """The axis with the largest weighted range in a sample of `order[start:stop]`."""
    step = max((stop - start) // _RANGE_SAMPLE_SIZE, 1)
    best_axis, best_range = 0, -1.0
    for axis in range(values.shape[1]):
        low, high = np.inf, -np.inf
        for index in range(start, stop, step):
            low, high = min(low, values[order[index], axis]), max(high, values[order[index], axis])
        value_range = (high - low) * weights[axis]
        if axis >= numeric_count and high > low:
            # Splitting many levels in half does not reduce the distances within either half.
            value_range = 1 / np.sqrt(high - low)
        if value_range > best_range:
            best_axis, best_range = axis, value_range
    return best_axis


@jit_inline
def _partition_keys(keys: Any, order: Any, start: int, stop: int, pivot: float) -> int:
    """Branchless Lomuto partition. Return the end of the keys below `pivot`."""
    front = np.uint64(start)
    for index in range(np.uint64(start), np.uint64(stop)):
        key, row = keys[index], order[index]
        keys[index], order[index] = keys[front], order[front]
        keys[front], order[front] = key, row
        front += np.uint64(key < pivot)
    return np.int64(front)  # type: ignore[return-value]


@jit_helper
def _quickselect(keys: Any, order: Any, start: int, stop: int, middle: int) -> None:
    """Partition `keys` and `order` around rank `middle`, by quickselect with a median-of-three pivot."""
    random_state = middle
    while stop - start > 1:
        random_state = (random_state * 1103515245 + 12345) & 0x7FFFFFFF
        a, b, c = keys[start], keys[start + random_state % (stop - start)], keys[stop - 1]
        pivot = max(min(a, b), min(max(a, b), c))
        boundary = _partition_keys(keys, order, start, stop, pivot)
        if boundary == start:
            boundary = _partition_keys(keys, order, start, stop, np.nextafter(pivot, np.inf))
            if middle < boundary:
                return
        if middle < boundary:
            stop = boundary
        else:
            start = boundary


@jit_kernel
def split_nodes(
    values: Any, order: Any, keys: Any, nodes: Any, weights: Any, numeric_count: int, split_axes: Any, split_bounds: Any
) -> None:
    """Split each of `nodes`, int64 (nodes, 2) tile ranges, at the median of its widest axis.

    The results go to `split_axes` and `split_bounds`, which `IndexArrays` documents.
    """
    for node in range(len(nodes)):
        tile = (nodes[node, 0] + nodes[node, 1]) // 2
        start, middle, stop = nodes[node, 0] * TILE_SIZE, tile * TILE_SIZE, min(nodes[node, 1] * TILE_SIZE, len(order))
        axis = _find_widest_axis(values, order, start, stop, weights, numeric_count)
        for index in range(start, stop):
            keys[index] = values[order[index], axis]
        _quickselect(keys, order, start, stop, middle)
        left_max = -np.inf
        for index in range(start, middle):
            left_max = max(left_max, keys[index])
        split_axes[tile], split_bounds[tile, 0], split_bounds[tile, 1] = axis, left_max, keys[middle]


@jit_kernel
def fill_tiles(points: Any, shifts: Any, factors: Any, start: int, stop: int, tiles: Any) -> None:
    """Write the shifted and scaled `points[start:stop]` to `tiles`. `IndexArrays` documents the arrays."""
    for point in range(start, stop):
        for axis in range(points.shape[1]):
            tiles[point // TILE_SIZE, axis, point % TILE_SIZE] = (points[point, axis] - shifts[axis]) * factors[axis]
