"""Lloyd's algorithm, initialized by the best of several k-means++ runs on a weighted sample."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_dm.core.arrays import Floats
from polars_dm.core.parallel import parallel_map, split_range
from polars_dm.core.storage import ArrayHandle, ArrayStore
from polars_dm.models.encoding import Encoding
from polars_dm.models.kmeans import kernels
from polars_dm.models.kmeans.distances import (
    compute_centers,
    compute_global_center,
    compute_level_distances,
    to_euclidean,
)

type _Advance = Callable[[float], object]
"""Advances the progress display."""

SAMPLE_ROWS = 16_384
SILHOUETTE_ROWS = 2_000

_MAX_ITERATIONS = 300
_CONVERGENCE_TOLERANCE = 1e-4
"""The final iteration's maximum sum of squared center shifts, relative to the mean feature variance."""
_OPERATIONS_PER_TASK = 2**25
_NO_LABELS = np.zeros(0, np.int32)


@dataclass(frozen=True, eq=False)
class EncodedPartition:
    """Encoded rows with their assignment state. `kernels` documents the arrays."""

    values: ArrayHandle
    levels: ArrayHandle
    weights: Floats
    """Empty for unit weights."""
    labels: ArrayHandle
    margins: ArrayHandle

    @classmethod
    def from_arrays(
        cls, values: Floats, levels: np.ndarray, store: ArrayStore, weights: Floats | None = None
    ) -> EncodedPartition:
        labels, margins = (store.store_array(np.zeros(len(values), np.int32)), store.store_array(np.zeros(len(values))))
        weights = np.zeros(0) if weights is None else weights
        return cls(store.store_array(values), store.store_array(levels), weights, labels, margins)


class Clustering(NamedTuple):
    centers: Floats
    sizes: Floats
    sum_squares: Floats
    """Each cluster's sum of squared distances from its center."""

    @property
    def inertia(self) -> float:
        return float(self.sum_squares.sum())


class LloydSolver:
    """Clusters one set of rows for any k up to `max_k`."""

    def __init__(
        self, encoding: Encoding, partitions: Sequence[EncodedPartition], row_count: int, max_k: int, seed: int
    ) -> None:
        self._encoding, self._partitions, self._seed = encoding, partitions, seed
        self._feature_count, center = len(encoding.numbers) + len(encoding.categories), compute_global_center(encoding)
        total_squares = sum(self._compute_squared_distances(partition, center).sum() for partition in partitions)
        self._tolerance = _CONVERGENCE_TOLERANCE * total_squares / row_count / self._feature_count
        self._is_sampled = row_count > max(SAMPLE_ROWS, 50 * max_k)
        # All restarts together should cost no more than refining the best one on all rows.
        size = max(min(row_count // 25, SAMPLE_ROWS), SAMPLE_ROWS // 4, 50 * max_k)
        self._sample = self._sample_coreset(size, row_count, total_squares) if self._is_sampled else self._sort_rows()

    def fit_clusters(self, k: int, restarts: int, advance: _Advance) -> Clustering:
        """Fit at most `k` non-empty clusters."""
        generator = np.random.default_rng([self._seed, k])
        runs = [
            self._run_lloyd([self._sample], self._initialize_centers(k, generator), self._tolerance, advance)
            for _ in range(restarts)
        ]
        min_inertia = min(run.inertia for run in runs)
        initial_centers = next(run for run in runs if run.inertia <= min_inertia * (1 + 1e-10)).centers
        if self._is_sampled:
            return self._run_lloyd(self._partitions, initial_centers, self._tolerance, advance)
        return self._run_lloyd([self._sample], initial_centers, 0.0, advance)

    def compute_silhouettes(self, clusterings: Sequence[Clustering]) -> list[float | None]:
        """The mean silhouette of each clustering, over the same sample of the rows."""
        sample = self._sample
        indices = np.arange(len(sample.weights))
        if len(indices) > SILHOUETTE_ROWS:
            probabilities = sample.weights / sample.weights.sum()
            indices = np.random.default_rng(self._seed).choice(indices, SILHOUETTE_ROWS, replace=False, p=probabilities)
        rows = EncodedPartition.from_arrays(sample.values.open()[indices], sample.levels.open()[indices], ArrayStore())
        centers = (self._make_center(rows, index) for index in range(len(indices)))
        distances = np.sqrt([self._compute_squared_distances(rows, center) for center in centers])
        np.fill_diagonal(distances, 0)
        scores = []
        for clustering in clusterings:
            _reset_assignments(rows)
            self._assign_clusters(rows, clustering.centers, np.zeros(len(clustering.centers)))
            scores.append(_compute_mean_silhouette(distances, np.unique(rows.labels.open(), return_inverse=True)[1]))
        return scores

    def _sort_rows(self) -> EncodedPartition:
        """All rows in lexicographic order, which makes the result independent of the input order."""
        values = np.vstack([partition.values.open() for partition in self._partitions])
        levels = np.vstack([partition.levels.open() for partition in self._partitions])
        table = pl.DataFrame(np.hstack([values, levels]), orient="row")
        order = table.select(pl.arg_sort_by(table.columns)).to_series().to_numpy()
        return EncodedPartition.from_arrays(values[order], levels[order], ArrayStore(), np.ones(len(order)))

    def _sample_coreset(self, sample_size: int, row_count: int, total_squares: float) -> EncodedPartition:
        """A lightweight coreset: importance sampling by squared distance, which retains remote clusters."""
        generator = np.random.default_rng(self._seed)
        samples = []
        for partition in self._partitions:
            distances = self._compute_squared_distances(partition, compute_global_center(self._encoding))
            probabilities = np.minimum(sample_size / 2 * (1 / row_count + distances / (total_squares or 1)), 1)
            rows = np.flatnonzero(generator.random(len(probabilities)) < probabilities)
            samples.append((partition.values.open()[rows], partition.levels.open()[rows], 1 / probabilities[rows]))
        values, levels, weights = map(np.concatenate, zip(*samples, strict=True))
        return EncodedPartition.from_arrays(values, levels, ArrayStore(), weights)

    def _make_center(self, rows: EncodedPartition, index: int) -> Floats:
        values, levels = rows.values.open()[index], rows.levels.open()[index]
        sums = np.zeros((1, self._encoding.width + 1))
        sums[0, : len(values)], sums[0, len(values) + levels[levels >= 0]], sums[0, -1] = values, 1, 1
        return compute_centers(self._encoding, sums)

    def _initialize_centers(self, k: int, generator: np.random.Generator) -> Floats:
        """Greedy k-means++: each center is the best of a few rows sampled by squared distance."""
        sample = self._sample
        selected: list[Floats] = []
        nearest, sampling_weights = np.full(len(sample.weights), np.inf), sample.weights
        while len(selected) < k and sampling_weights.any():
            totals = sampling_weights.cumsum()
            indices = totals.searchsorted(generator.random(2 + int(np.log(k)) if selected else 1) * totals[-1], "right")
            candidates = [self._make_center(sample, index) for index in np.minimum(indices, len(sampling_weights) - 1)]
            updated = [np.minimum(nearest, self._compute_squared_distances(sample, center)) for center in candidates]
            costs = np.array([(distances * sample.weights).sum() for distances in updated])
            best = np.argmax(costs <= costs.min() * (1 + 1e-10))
            selected.append(candidates[best])
            nearest, sampling_weights = updated[best], updated[best] * sample.weights
        return np.vstack(selected)

    def _run_lloyd(
        self, partitions: Sequence[EncodedPartition], centers: Floats, tolerance: float, advance: _Advance
    ) -> Clustering:
        for partition in partitions:
            _reset_assignments(partition)
        sums, drifts = np.zeros((len(centers), centers.shape[1] + 1)), np.zeros(len(centers))
        has_converged = False
        for iteration in range(_MAX_ITERATIONS + 1):
            sums += sum(self._assign_clusters(partition, centers, drifts) for partition in partitions)
            is_nonempty = sums[:, -1] > 0.5
            advance(1)
            if has_converged or iteration == _MAX_ITERATIONS:
                break
            previous, centers = centers, centers.copy()
            centers[is_nonempty] = compute_centers(self._encoding, sums[is_nonempty])
            shifts = np.linalg.norm(to_euclidean(self._encoding, centers - previous), axis=1)
            has_converged = bool(shifts @ shifts <= tolerance)
            drifts = shifts + shifts.max()
        sum_squares = np.zeros(len(centers))
        for partition in partitions:
            labels = partition.labels.open()
            distances = self._compute_squared_distances(partition, centers, labels)
            weighted = distances * partition.weights if len(partition.weights) else distances
            sum_squares += np.bincount(labels, weighted, len(centers))
        return Clustering(centers[is_nonempty], sums[is_nonempty, -1], sum_squares[is_nonempty])

    def _split_rows(self, row_count: int, center_count: int) -> list[slice]:
        chunk_size = min(max(_OPERATIONS_PER_TASK // (self._feature_count * center_count), 256), 2**17)
        return [slice(*span) for span in split_range(row_count, chunk_size)]

    def _assign_clusters(self, rows: EncodedPartition, centers: Floats, drifts: Floats) -> Floats:
        """Update the labels of `rows`, and return the change in each cluster's sums."""
        arrays = rows.values.open(), rows.levels.open(), rows.weights, rows.labels.open(), rows.margins.open()
        level_distances, lanes = compute_level_distances(self._encoding, centers), kernels.LANE_COUNT
        total = np.zeros((len(centers), centers.shape[1] + 1))

        def assign_chunk(chunk: slice) -> Floats:
            values, levels, weights, labels, margins = (array[chunk] for array in arrays)
            block, changes = np.zeros((values.shape[1], lanes)), np.zeros(total.shape)
            buffers = kernels.BlockBuffers(block, np.zeros(lanes, np.int64), *np.zeros((4, lanes)))
            kernels.assign_clusters(
                values, levels, weights, labels, margins, centers, level_distances, drifts, changes, buffers
            )
            return changes

        chunks = self._split_rows(len(arrays[0]), len(centers))
        for start, stop in split_range(len(chunks), 32):
            total += sum(parallel_map(assign_chunk, chunks[start:stop]))
        return total

    def _compute_squared_distances(
        self, rows: EncodedPartition, centers: Floats, labels: np.ndarray = _NO_LABELS
    ) -> Floats:
        values, levels = rows.values.open(), rows.levels.open()
        level_distances, distances = compute_level_distances(self._encoding, centers), np.empty(len(values))
        parallel_map(
            lambda chunk: kernels.compute_squared_distances(
                values[chunk], levels[chunk], labels[chunk], centers, level_distances, distances[chunk]
            ),
            self._split_rows(len(values), 1),
        )
        return distances


def _reset_assignments(rows: EncodedPartition) -> None:
    rows.labels.open()[:], rows.margins.open()[:] = -1, 0


def _compute_mean_silhouette(distances: Floats, labels: np.ndarray) -> float | None:
    sizes, rows = np.bincount(labels), np.arange(len(labels))
    if len(sizes) < 2:
        return None
    totals = distances @ np.eye(len(sizes))[labels]
    within = totals[rows, labels] / np.maximum(sizes[labels] - 1, 1)
    totals[rows, labels] = np.inf
    between = (totals / sizes).min(axis=1)
    scores = (between - within) / np.maximum(np.maximum(between, within), np.finfo(float).tiny)
    return float(np.where(sizes[labels] > 1, scores, 0).mean())
