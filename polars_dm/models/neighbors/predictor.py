"""Predictions, leave-one-out scores and neighbor lists from the results of a search."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from polars_dm.core.arrays import TIE_TOLERANCE, Floats, Ints, compute_offsets
from polars_dm.core.parallel import split_range
from polars_dm.core.progress import show_progress
from polars_dm.models.neighbors.index import Neighborhoods, NeighborIndex
from polars_dm.models.neighbors.kernels.voting import HeldOutRows, PointTargets, count_votes
from polars_dm.models.neighbors.metrics import DistanceMetric

_MAX_VOTES_PER_BATCH = 2**21


class KnnPredictor:
    """An index of the training rows. `targets` are class indices, or values if `class_count` is 0."""

    def __init__(self, metric: DistanceMetric, values: Floats, targets: Floats, class_count: int, power: int) -> None:
        self._metric, self._values, self._targets = metric, values, targets
        self._class_count, self._power = class_count, power
        self._index = NeighborIndex(metric.compute_coordinates(values, is_training=True), *metric.describe_axes())
        self._classes = targets.astype(np.int64) if class_count else np.zeros(len(targets), np.int64)
        row_counts, points = self._index.row_counts, self._index.point_of_row
        if class_count:
            cells, totals = np.unique(points * class_count + self._classes, return_counts=True)
            offsets, classes = compute_offsets(np.bincount(cells // class_count)), cells % class_count
        else:
            totals = np.bincount(points, targets)
            offsets, classes = np.arange(len(totals) + 1), np.zeros(len(totals), np.int64)
        self._point_targets = PointTargets(row_counts, offsets, classes, totals.astype(float))

    def _find_neighborhoods(self, values: Floats, k: int) -> Iterator[Neighborhoods]:
        """Yield neighborhoods with final distances, in batches that bound the memory of their votes."""
        width = max(self._class_count, self._index.arrays.points.shape[1])
        for start, stop in split_range(len(values), max(_MAX_VOTES_PER_BATCH // width, 1)):
            coordinates = self._metric.compute_coordinates(values[start:stop], is_training=False)
            for queries, points, distances in self._index.find_neighborhoods(coordinates, k):
                yield Neighborhoods(queries + start, points, self._metric.finalize_distances(distances))

    def _count_votes(self, batch: Neighborhoods, k: int, held_out: HeldOutRows) -> tuple[Floats, Floats]:
        """Return each query's prediction, and its votes of shape (queries, classes)."""
        votes, winners = np.zeros((len(batch.queries), max(self._class_count, 1))), np.empty(len(batch.queries))
        count_votes(self._point_targets, batch.points, batch.distances, k, self._power, held_out, votes, winners)
        return (winners if self._class_count else votes[:, 0]), votes

    def predict_targets(self, values: Floats, k: int, proba: bool) -> Floats:
        """Return a row of predictions and, if `proba`, a row of probabilities for each class.

        The probabilities include a pseudocount of one vote, divided evenly among the classes.
        """
        result = np.empty((1 + self._class_count * proba, len(values)))
        for batch in self._find_neighborhoods(values, k):
            no_rows = np.full(len(batch.queries), -1)
            held_out = HeldOutRows(no_rows, no_rows, np.zeros(len(no_rows)))
            result[0, batch.queries], votes = self._count_votes(batch, k, held_out)
            if proba:
                result[1:, batch.queries] = (k * votes.T + 1 / self._class_count) / (k + 1)
        return result

    def score_leave_one_out(self, k_values: list[int]) -> Floats:
        """The leave-one-out accuracy or RMSE for each of `k_values`, from one search."""
        totals = np.zeros(len(k_values))
        with show_progress("knn_fit", len(self._values), "rows") as advance:
            for batch in self._find_neighborhoods(self._values, max(k_values) + 1):
                rows, targets = batch.queries, self._targets[batch.queries]
                amounts = np.ones(len(rows)) if self._class_count else targets
                held_out = HeldOutRows(self._index.point_of_row[rows], self._classes[rows], amounts)
                for index, k in enumerate(k_values):
                    errors = self._count_votes(batch, k, held_out)[0] - targets
                    totals[index] += np.sum(errors == 0) if self._class_count else errors @ errors
                advance(len(rows))
        means = totals / len(self._values)
        return means if self._class_count else np.sqrt(means)

    @cached_property
    def _row_order(self) -> tuple[Ints, Ints, Ints]:
        """Each point's lexicographic rank, the rows sorted by point and target, and each point's offset in those."""
        ranks = np.lexsort(self._index.arrays.points.T[::-1]).argsort()
        return ranks, np.lexsort((self._targets, self._index.point_of_row)), compute_offsets(self._index.row_counts)

    def find_nearest_rows(self, values: Floats, k: int) -> tuple[Ints, Floats]:
        """The `k` nearest training rows of each query, and their distances. `k` must not exceed the row count."""
        ranks, sorted_rows, offsets = self._row_order
        rows, row_distances = np.empty((len(values), k), np.int64), np.empty((len(values), k))
        for queries, points, distances in self._find_neighborhoods(values, k):
            tie_groups = np.zeros(points.shape, np.int64)
            tie_groups[:, 1:] = (distances[:, 1:] > distances[:, :-1] * (1 + TIE_TOLERANCE)).cumsum(axis=1)
            order = np.argsort(tie_groups * len(ranks) + ranks[points], axis=1)
            points, distances = np.take_along_axis(points, order, 1), np.take_along_axis(distances, order, 1)
            counts = self._index.row_counts[points]
            nearer_counts = counts.cumsum(axis=1) - counts
            repeats = np.clip(k - nearer_counts, 0, counts).ravel()
            rows[queries] = sorted_rows[(offsets[points] - nearer_counts).repeat(repeats).reshape(-1, k) + np.arange(k)]
            row_distances[queries] = distances.repeat(repeats).reshape(-1, k)
        return rows, row_distances
