"""Exact weighted k-means in one dimension, by dynamic programming over sorted values.

The optimal boundaries for k clusters interleave with those for k - 1. Clusters are therefore added one at
a time, and each boundary is searched only between two previous ones: O(k n log n) time and O(n) memory.

Arrays, for n values and k clusters (the buffers may be longer):

- `values`, `weights`: float64 (n,). Values are distinct and ascending, and weights positive.
- `bounds`: int64 (k + 1,). Cluster j is `values[bounds[j]:bounds[j + 1]]`.
- `buffers`: float64 (3, n + k + 1). Prefix sums of weights, prefix sums of weighted values, and scores.
- `best_starts`: int64 (n + k + 1,). The backpointers of the scores.
"""

import numpy as np

from polars_dm.core.arrays import Floats, Ints
from polars_dm.core.jit import jit_helper, jit_inline, jit_kernel
from polars_dm.core.progress import show_progress


@jit_helper
def fill_cluster_bounds(
    values: Floats, weights: Floats, cluster_count: int, bounds: Ints, buffers: Floats, best_starts: Ints
) -> None:
    """Write the optimal boundaries of `cluster_count` <= n clusters to `bounds[:cluster_count + 1]`."""
    _initialize_prefix_sums(values, weights, bounds, buffers)
    for count in range(2, cluster_count + 1):
        _add_cluster(count, bounds, buffers, best_starts)


@jit_helper
def _initialize_prefix_sums(values: Floats, weights: Floats, bounds: Ints, buffers: Floats) -> None:
    """Accumulate outward from the middle value, so that an outlier adds rounding error to few sums."""
    weight_sums, value_sums, scores = buffers[0], buffers[1], buffers[2]
    value_count = len(values)
    middle = value_count // 2
    weight_sums[middle] = value_sums[middle] = scores[0] = 0.0
    for index in range(middle, value_count):
        weight_sums[index + 1] = weight_sums[index] + weights[index]
        value_sums[index + 1] = value_sums[index] + weights[index] * (values[index] - values[middle])
    for index in range(middle - 1, -1, -1):
        offset = values[index] - values[middle]
        weight_sums[index] = weight_sums[index + 1] - weights[index]
        value_sums[index] = value_sums[index + 1] - weights[index] * offset
        scores[0] -= weights[index] * offset * offset
    bounds[0], bounds[1] = 0, value_count


@jit_helper
def _add_cluster(cluster_count: int, bounds: Ints, buffers: Floats, best_starts: Ints) -> None:
    """Extend the optimal `cluster_count - 1` clusters in `bounds` to the optimal `cluster_count`.

    The best score of the first `end` values in `cluster` clusters is stored at index `end + cluster`.
    """
    value_count = bounds[cluster_count - 1]
    min_start = max_start = 0
    for cluster in range(1, cluster_count + 1):
        remaining = cluster_count - cluster
        min_end = max(bounds[cluster - 1], min_start + 1) if remaining else value_count
        max_end = min(bounds[cluster], value_count - remaining) if remaining else value_count
        _find_best_starts(cluster, min_end, max_end, min_start, max_start, buffers, best_starts)
        min_start, max_start = min_end, max_end
    bounds[cluster_count] = value_count
    for cluster in range(cluster_count, 1, -1):
        bounds[cluster - 1] = best_starts[bounds[cluster] + cluster]


@jit_inline
def _find_best_starts(
    cluster: int, min_end: int, max_end: int, min_start: int, max_start: int, buffers: Floats, best_starts: Ints
) -> None:
    """Find the optimal start of `cluster` for each end from `min_end` to `max_end`.

    The optimal start is monotone in the end, which allows divide and conquer; halving `stride` replaces
    the recursion.
    """
    weight_sums, value_sums, scores = buffers[0], buffers[1], buffers[2]
    stride = 1
    while 2 * stride <= max_end - min_end + 1:
        stride *= 2
    while stride:
        for end in range(min_end + stride - 1, max_end + 1, 2 * stride):
            low = best_starts[end - stride + cluster] if end - stride >= min_end else min_start
            high = best_starts[end + stride + cluster] if end + stride <= max_end else max_start
            best_score, best_start = -np.inf, low
            for start in range(low, min(high, end - 1) + 1):
                index = np.uint64(start)
                total = value_sums[end] - value_sums[index]
                score = scores[np.uint64(start + cluster - 1)] + total * total / (weight_sums[end] - weight_sums[index])
                if score > best_score:
                    best_score, best_start = score, start
            scores[end + cluster], best_starts[end + cluster] = best_score, best_start
        stride //= 2


@jit_kernel
def _extend_clustering(
    values: Floats, weights: Floats, cluster_count: int, bounds: Ints, buffers: Floats, best_starts: Ints
) -> None:
    if cluster_count == 1:
        _initialize_prefix_sums(values, weights, bounds, buffers)
    else:
        _add_cluster(cluster_count, bounds, buffers, best_starts)


def find_cluster_starts(values: Floats, weights: Floats, cluster_count: int) -> Ints:
    """The start index of each cluster after the first. Ctrl-C can interrupt it between clusters."""
    size = len(values) + cluster_count + 1
    bounds, buffers, best_starts = np.empty(cluster_count + 1, np.int64), np.empty((3, size)), np.empty(size, np.int64)
    with show_progress("Least-squares bins", cluster_count, "bins") as advance:
        for count in range(1, cluster_count + 1):
            _extend_clustering(values, weights, count, bounds, buffers, best_starts)
            advance(1)
    return bounds[1:-1]
