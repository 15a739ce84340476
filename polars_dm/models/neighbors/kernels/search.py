"""Numba kernels for exact nearest-neighbor search by filter and refine.

The Float32 and quantized tiles only exclude points, with a margin for rounding error. The remaining candidates
are measured in Float64. Distances are sums over the axes, without a final square root.

- `arrays`: the `IndexArrays`.
- `queries`: float64 (queries, axes).
- `rounded`: float32 (queries, axes), scratch for the queries in tile units.
- `limits`: float32 (queries,), scratch for the largest Float32 distance of a candidate.
- `distances` and `neighbors`: float64 and int64 (queries, candidates). Each row is a max-heap, initially of
  infinities, and is sorted ascending on return.
"""

from typing import Any

import numpy as np

from polars_dm.core.jit import as_int, count_trailing_zeros, jit_helper, jit_inline, jit_kernel
from polars_dm.models.neighbors.kernels.quantization import MAX_INT32, quantize_limit, quantize_vector
from polars_dm.models.neighbors.kernels.simd import (
    QUERY_GROUP_SIZE,
    TILE_SIZE,
    filter_quantized_tile,
    filter_tile_l1,
    filter_tile_l1_grouped,
    filter_tile_l2,
    filter_tile_l2_grouped,
)

_FLOAT32_EPSILON = 2.0**-23
_UNDERFLOW_MARGIN = 1e-36
_MAX_DISTANCE = 1e300


@jit_inline
def _compute_axis_term(arrays: Any, axis: int, difference: float) -> float:
    """The contribution of an absolute `difference` on `axis` to a distance."""
    if axis >= arrays.numeric_count:
        return min(difference, 1.0)
    difference *= arrays.weights[axis]
    return difference * difference if arrays.is_squared else difference


@jit_inline
def _compute_distance(arrays: Any, point: Any, query: Any) -> float:
    """The distance over the axes on which neither value is NaN, rescaled to all axes (Gower)."""
    total, compared = 0.0, 0
    for axis in range(len(query)):
        difference = abs(point[axis] - query[axis])
        if difference >= 0:
            total += _compute_axis_term(arrays, axis, difference)
            compared += 1
    if compared < len(query):
        total = total * len(query) / compared if compared else len(query)
    return min(total, _MAX_DISTANCE)


@jit_inline
def _replace_heap_root(distances: Any, neighbors: Any, size: int, distance: float, point: int) -> None:
    """Replace the root of the max-heap of the first `size` entries, and sift it down."""
    index, child = 0, 1
    while child < size:
        if child + 1 < size:
            child += distances[child + 1] > distances[child]
        if distances[child] <= distance:
            break
        distances[index], neighbors[index] = distances[child], neighbors[child]
        index, child = child, 2 * child + 1
    distances[index], neighbors[index] = distance, point


@jit_helper
def _sort_heap(distances: Any, neighbors: Any) -> None:
    for size in range(len(neighbors) - 1, 0, -1):
        distance, point = distances[size], neighbors[size]
        distances[size], neighbors[size] = distances[0], neighbors[0]
        _replace_heap_root(distances, neighbors, size, distance, point)


@jit_inline
def _refine_candidates(
    arrays: Any, tile: int, mask: int, query: Any, error: float, distances: Any, neighbors: Any
) -> float:
    """Add the points in `mask` to the heap, and return the Float32 limit for further candidates."""
    while mask:
        point = tile * TILE_SIZE + count_trailing_zeros(mask)
        mask &= mask - 1
        if point < len(arrays.points):
            distance = _compute_distance(arrays, arrays.points[point], query)
            if distance < distances[0]:
                _replace_heap_root(distances, neighbors, len(neighbors), distance, point)
    # By the triangle inequality, a candidate's norm, which bounds its error, is at most query norm + radius.
    radius = (np.sqrt(distances[0]) if arrays.is_squared else distances[0]) * arrays.distance_scale
    radius = (radius + error) * (1 + (len(query) + 8) * _FLOAT32_EPSILON)
    return (radius * radius if arrays.is_squared else radius) + _UNDERFLOW_MARGIN


@jit_inline
def _round_query(arrays: Any, query: Any, rounded: Any) -> float:
    """Write `query` in tile units to `rounded`, and return a bound on its and a point's rounding error."""
    norm = 0.0
    for axis in range(len(query)):
        value = (query[axis] - arrays.shifts[axis]) * arrays.factors[axis]
        rounded[axis] = value
        if axis < arrays.numeric_count and abs(value) > 0:
            norm += value * value if arrays.is_squared else abs(value)
    norm = np.sqrt(norm) if arrays.is_squared else norm
    return 2 * _FLOAT32_EPSILON * norm if norm < 1e38 else np.inf


@jit_kernel
def search_tree(
    arrays: Any, queries: Any, rounded: Any, limits: Any, nodes: Any, bounds: Any, distances: Any, neighbors: Any
) -> int:
    """Search the k-d tree depth-first with incremental distance bounds. Return the tiles visited.

    The stack is `nodes`, int64 (depth, 2) tile ranges, with `bounds`, float64 (depth, axes + 1): the query's
    minimum distance from the node on each axis, then in total. `rounded` and `limits` have one row.
    """
    width, visit_count = queries.shape[1], 0
    for row in range(len(queries)):
        query, heap, points = queries[row], distances[row], neighbors[row]
        error = _round_query(arrays, query, rounded[0])
        limits[0], depth = np.inf, 0
        nodes[0, 0], nodes[0, 1] = 0, len(arrays.tiles)
        for axis in range(width + 1):
            bounds[0, axis] = 0.0
        while depth >= 0:
            low, high = nodes[depth, 0], nodes[depth, 1]
            if bounds[depth, width] >= heap[0]:
                depth -= 1
                continue
            while high - low > 1:
                middle = (low + high) // 2
                split_axis = arrays.split_axes[middle]
                past_left = query[split_axis] - arrays.split_bounds[middle, 0]
                past_right = arrays.split_bounds[middle, 1] - query[split_axis]
                goes_left = past_left < past_right
                difference = past_right if goes_left else past_left
                # The far child replaces this stack entry, and the near child is pushed above it.
                nodes[depth, 0], nodes[depth, 1] = (middle, high) if goes_left else (low, middle)
                low, high = (low, middle) if goes_left else (middle, high)
                bound = 0.0
                for axis in range(width):
                    bounds[depth + 1, axis] = bounds[depth, axis]
                if difference > 0:
                    term = _compute_axis_term(arrays, split_axis, difference)
                    bounds[depth, split_axis] = max(bounds[depth, split_axis], term)
                for axis in range(width):
                    bound += bounds[depth, axis]
                bounds[depth, width] = min(bound, _MAX_DISTANCE)
                depth += 1
            tile = arrays.tiles[low]
            if arrays.is_squared:
                (mask,) = filter_tile_l2(tile, rounded, limits, 0, arrays.numeric_count, arrays.mismatch_distance)
            else:
                (mask,) = filter_tile_l1(tile, rounded, limits, 0, arrays.numeric_count, arrays.mismatch_distance)
            if mask:
                limits[0] = _refine_candidates(arrays, low, mask, query, error, heap, points)
            visit_count += 1
            depth -= 1
        _sort_heap(heap, points)
    return visit_count


@jit_kernel
def search_brute_force(
    arrays: Any,
    quantized_tiles: Any,
    queries: Any,
    rounded: Any,
    limits: Any,
    errors: Any,
    quantized: Any,
    quantized_limits: Any,
    distances: Any,
    neighbors: Any,
) -> None:
    """Compare every tile with every query. Unless `quantized_tiles` is empty, it filters before the Float32 tiles.

    `errors` is float64 scratch. `quantized` and `quantized_limits` are int32 scratch for the quantized forms of
    `rounded` and `limits`. All five are padded to a multiple of `QUERY_GROUP_SIZE` rows.
    """
    is_quantized, width = len(quantized_tiles) > 0, queries.shape[1]
    for row in range(len(queries)):
        errors[row], limits[row] = _round_query(arrays, queries[row], rounded[row]), np.inf
        quantize_vector(rounded[row], as_int(-2), quantized[row])
        quantized_limits[row] = MAX_INT32
    numeric_count, mismatch_distance = arrays.numeric_count, arrays.mismatch_distance
    for tile_index in arrays.scan_order:
        tile = arrays.tiles[tile_index]
        for first in range(0, len(queries), QUERY_GROUP_SIZE):
            if is_quantized:
                masks = filter_quantized_tile(quantized_tiles[tile_index], quantized, quantized_limits, first)
            elif arrays.is_squared:
                masks = filter_tile_l2_grouped(tile, rounded, limits, first, numeric_count, mismatch_distance)
            else:
                masks = filter_tile_l1_grouped(tile, rounded, limits, first, numeric_count, mismatch_distance)
            if masks[0] | masks[1] | masks[2] | masks[3]:
                for row in range(first, min(first + QUERY_GROUP_SIZE, len(queries))):
                    mask = masks[row - first]
                    if is_quantized and mask & (mask - 1):
                        # 16 bits do not resolve a tight cluster, or points that were clamped.
                        mask &= filter_tile_l2(tile, rounded, limits, row, numeric_count, mismatch_distance)[0]
                    if mask:
                        limits[row] = _refine_candidates(
                            arrays, tile_index, mask, queries[row], errors[row], distances[row], neighbors[row]
                        )
                        quantized_limits[row] = quantize_limit(limits[row], width, quantized[row, -1])
    for row in range(len(queries)):
        _sort_heap(distances[row], neighbors[row])
