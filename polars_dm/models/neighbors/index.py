"""Exact nearest-neighbor search over the distinct training rows, called points."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from polars_dm.core.arrays import TIE_TOLERANCE, Floats, Ints
from polars_dm.core.parallel import check_interrupt, get_thread_count, parallel_map, split_range
from polars_dm.models.neighbors.kernels import kd_tree
from polars_dm.models.neighbors.kernels.quantization import quantize_tiles
from polars_dm.models.neighbors.kernels.search import search_brute_force, search_tree
from polars_dm.models.neighbors.kernels.simd import QUERY_GROUP_SIZE, TILE_SIZE

_ROWS_PER_CALL = 2**18
_PROBE_COUNT = 16
_BRUTE_FORCE_COST_RATIO = 0.1
"""The cost of reading a tile by brute force, relative to reading it in the tree."""
_OPERATIONS_PER_TASK = 2**32
"""Coordinate comparisons: a few hundredths of a second."""
_MAX_RESULTS_PER_BATCH = 2**20
_MAX_TREE_DEPTH = 64


class IndexArrays(NamedTuple):
    """The input of the search kernels. The first `numeric_count` axes are numeric, and the rest codes."""

    points: Floats
    """Shape (points, axes), in tree order."""
    weights: Floats
    """Shape (axes,), as for `shifts` and `factors`."""
    numeric_count: int
    is_squared: bool
    tiles: np.ndarray
    """float32 (tiles, axes, TILE_SIZE): `(points - shifts) * factors`."""
    shifts: Floats
    factors: Floats
    distance_scale: float
    """The ratio of distances in `tiles` to true distances."""
    mismatch_distance: np.float32
    """What two different levels add to a distance in `tiles`."""
    split_axes: Ints
    """Shape (tiles,), indexed by a node's middle tile."""
    split_bounds: Floats
    """Shape (tiles, 2): the maximum of the left child and the minimum of the right child."""
    scan_order: Ints
    """A random permutation of the tiles, so that brute force finds close points early."""


class Neighborhoods(NamedTuple):
    """For each of `queries`, the nearest points by ascending distance, including all ties with the k-th."""

    queries: Ints
    points: Ints
    distances: Floats


class NeighborIndex:
    """A k-d tree whose leaves are tiles. It falls back to brute force if the tree prunes too few."""

    def __init__(self, values: Floats, weights: Floats, numeric_count: int, is_squared: bool) -> None:
        first_equal = _find_first_equal_rows(values)
        order = np.flatnonzero(first_equal == np.arange(len(values)))
        has_missing = bool(np.isnan(values.min()))
        tree = _build_kd_tree(np.nan_to_num(values) if has_missing else values, order, weights, numeric_count)
        point_of_first = np.empty(len(values), np.int64)
        point_of_first[order] = np.arange(len(order))
        self.point_of_row = point_of_first[first_equal]
        self.row_counts = np.bincount(self.point_of_row)
        self.arrays = _build_index_arrays(values.take(order, axis=0), weights, numeric_count, is_squared, *tree)
        # The tree's bounds do not hold for a point with a missing value.
        self._visited_fraction = 1.0 if has_missing else self._estimate_visited_fraction()
        self._uses_brute_force = self._visited_fraction > _BRUTE_FORCE_COST_RATIO
        is_quantized = self._uses_brute_force and is_squared and numeric_count == len(weights)
        self._quantized_tiles = _build_quantized_tiles(self.arrays.tiles if is_quantized else self.arrays.tiles[:0])

    def _estimate_visited_fraction(self) -> float:
        """The fraction of the tiles that the tree search visits for a typical query."""
        points = self.arrays.points
        queries = np.ascontiguousarray(points[:: -(-len(points) // _PROBE_COUNT)])
        visit_count = self._search_tree(queries, *self._allocate_heaps(len(queries), 8))
        return visit_count / len(queries) / len(self.arrays.tiles)

    def _allocate_heaps(self, query_count: int, heap_size: int) -> tuple[Floats, Ints]:
        shape = (query_count, min(heap_size, len(self.row_counts)))
        return np.full(shape, np.inf), np.zeros(shape, np.int64)

    def _search_tree(self, queries: Floats, distances: Floats, neighbors: Ints) -> int:
        width = queries.shape[1]
        rounded, limits = np.empty((1, width), np.float32), np.empty(1, np.float32)
        nodes, bounds = np.empty((_MAX_TREE_DEPTH, 2), np.int64), np.empty((_MAX_TREE_DEPTH, width + 1))
        return search_tree(self.arrays, queries, rounded, limits, nodes, bounds, distances, neighbors)

    def _search_brute_force(self, queries: Floats, distances: Floats, neighbors: Ints) -> None:
        padded = -(-len(queries) // QUERY_GROUP_SIZE) * QUERY_GROUP_SIZE
        rounded, limits = np.zeros((padded, queries.shape[1]), np.float32), np.full(padded, -1, np.float32)
        quantized = np.zeros((padded, self._quantized_tiles.shape[1]), np.int32)
        scratch = (rounded, limits, np.empty(padded), quantized, np.full(padded, -1, np.int32))
        search_brute_force(self.arrays, self._quantized_tiles, queries, *scratch, distances, neighbors)

    def _find_nearest(self, queries: Floats, heap_size: int) -> tuple[Floats, Ints]:
        distances, neighbors = self._allocate_heaps(len(queries), heap_size)
        tree_cost = self._visited_fraction / _BRUTE_FORCE_COST_RATIO
        search, max_size = (self._search_brute_force, 256) if self._uses_brute_force else (self._search_tree, 4_096)
        query_cost = self.arrays.tiles.size * min(tree_cost, 1) + 1_000 * heap_size
        size = min(int(_OPERATIONS_PER_TASK / query_cost), max_size, len(queries) // get_thread_count())
        chunk_size = max(size // QUERY_GROUP_SIZE, 4) * QUERY_GROUP_SIZE
        chunks = [slice(*span) for span in split_range(len(queries), chunk_size)]

        def search_chunk(chunk: slice) -> None:
            search(queries[chunk], distances[chunk], neighbors[chunk])

        for start, stop in split_range(len(chunks), 8 * get_thread_count()):
            parallel_map(search_chunk, chunks[start:stop], calls_polars=False)
            check_interrupt()
        return distances, neighbors

    def find_neighborhoods(self, queries: Floats, k: int) -> Iterator[Neighborhoods]:
        """Yield each query's neighborhood once, in any order. Unresolved ties retry with a larger heap."""
        pending, heap_size = np.arange(len(queries)), k + 1
        while len(pending):
            retries = []
            for start, stop in split_range(len(pending), max(_MAX_RESULTS_PER_BATCH // max(heap_size, 16), 1)):
                batch = pending[start:stop]
                distances, neighbors = self._find_nearest(queries.take(batch, axis=0), heap_size)
                tied = self._may_have_more_ties(distances, neighbors, k)
                retries.append(batch[tied])
                complete = ~tied if tied.any() else slice(None)
                yield Neighborhoods(batch[complete], neighbors[complete], distances[complete])
            pending, heap_size = np.concatenate(retries), heap_size * 6

    def _may_have_more_ties(self, distances: Floats, neighbors: Ints, k: int) -> np.ndarray:
        if neighbors.shape[1] == len(self.row_counts):
            return np.zeros(len(neighbors), bool)
        # Squaring a distance doubles its relative tolerance.
        tie_bound = distances[:, -1] / (1 + 4 * TIE_TOLERANCE)
        tied = distances[:, k - 1] >= tie_bound
        nearer = distances[tied] < tie_bound[tied, None]
        tied[tied] = (self.row_counts[neighbors[tied]] * nearer).sum(axis=1) < k
        return tied


def _find_first_equal_rows(values: Floats) -> Ints:
    slots = np.full(2 << len(values).bit_length(), -1, np.int32 if len(values) < 2**31 else np.int64)
    first_equal = np.empty(len(values), np.int64)
    for start, stop in split_range(len(values), _ROWS_PER_CALL):
        kd_tree.find_equal_rows(values.view(np.uint64), slots, start, stop, first_equal)
    return first_equal


def _build_kd_tree(values: Floats, order: Ints, weights: Floats, numeric_count: int) -> tuple[Ints, Floats]:
    """Permute `order` into tree order, breadth-first, and return the split axes and bounds."""
    tile_count = -(-len(order) // TILE_SIZE)
    keys, split_axes, split_bounds = np.empty(len(order)), np.zeros(tile_count, np.int64), np.zeros((tile_count, 2))

    def split_chunk(nodes: Ints) -> None:
        kd_tree.split_nodes(values, order, keys, nodes, weights, numeric_count, split_axes, split_bounds)

    nodes, chunk_count = np.array([[0, tile_count]]), -(-len(order) // 2**16)
    while len(nodes := nodes[nodes[:, 1] - nodes[:, 0] > 1]):
        parallel_map(split_chunk, np.array_split(nodes, min(chunk_count, len(nodes))))
        middles = nodes.sum(axis=1) // 2
        nodes = np.column_stack([nodes[:, 0], middles, middles, nodes[:, 1]]).reshape(-1, 2)
    return split_axes, split_bounds


def _allocate_tiles(tile_count: int, width: int) -> np.ndarray:
    """Zeroed float32 tiles, aligned to a cache line so that no vector load spans two lines."""
    memory = np.zeros(tile_count * width * TILE_SIZE + 16, np.float32)
    return memory[-memory.ctypes.data % 64 // 4 :][: len(memory) - 16].reshape(tile_count, width, TILE_SIZE)


def _build_quantized_tiles(tiles: np.ndarray) -> np.ndarray:
    quantized = _allocate_tiles(len(tiles), (tiles.shape[1] + 1) // 2 + 1).view(np.int32)
    chunks = [slice(*span) for span in split_range(len(tiles), 2**10)]
    parallel_map(lambda chunk: quantize_tiles(tiles[chunk], quantized[chunk]), chunks)
    return quantized


def _build_index_arrays(
    points: Floats, weights: Floats, numeric_count: int, is_squared: bool, split_axes: Ints, split_bounds: Floats
) -> IndexArrays:
    tile_count, width = len(split_axes), points.shape[1]
    sample = np.sort(np.nan_to_num(points[:: -(-len(points) // 255), :numeric_count]), axis=0)
    shifts, factors = np.zeros(width), np.ones(width)
    shifts[:numeric_count] = sample[len(sample) // 2]
    # Scaling typical distances to 1 avoids Float32 overflow and underflow, which would disable the filter.
    ranges = (sample[len(sample) * 9 // 10] - sample[len(sample) // 10]) * weights[:numeric_count]
    distance_scale = 1 / max(ranges.max(initial=0.0) or 1.0, float(numeric_count < width), 1e-100)
    factors[:numeric_count] = weights[:numeric_count] * distance_scale
    tiles = _allocate_tiles(tile_count, width)
    parallel_map(
        lambda span: kd_tree.fill_tiles(points, shifts, factors, *span, tiles), split_range(len(points), 2**15)
    )
    mismatch_distance = np.float32(min(distance_scale, 1.0) ** (1 + is_squared))
    scan_order = np.random.default_rng(0).permutation(tile_count)
    return IndexArrays(
        points,
        weights,
        numeric_count,
        is_squared,
        tiles,
        shifts,
        factors,
        distance_scale,
        mismatch_distance,
        split_axes,
        split_bounds,
        scan_order,
    )
