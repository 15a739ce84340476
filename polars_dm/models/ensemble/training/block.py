"""A range of rows in memory, with the scores that the trees so far give them."""

import threading
from typing import NamedTuple

import numpy as np

from polars_dm.core.arrays import Floats
from polars_dm.core.parallel import parallel_map, split_range
from polars_dm.core.storage import ArrayHandle
from polars_dm.models.ensemble.training.dataset import StoredRows
from polars_dm.models.ensemble.training.grower import GrownTree, HistogramQuery, TreeTask
from polars_dm.models.ensemble.training.kernels import gradients, histogram
from polars_dm.models.ensemble.training.kernels.dtypes import CHUNK_ROWS, PREFETCH_DISTANCE, Workspace
from polars_dm.models.ensemble.training.objective import Objective
from polars_dm.models.ensemble.training.quantiles import count_residuals
from polars_dm.models.ensemble.training.sampling import DRAW_PERIOD
from polars_dm.models.tree.kernels.dtypes import Array

_OUT_OF_BAG_SCALE = 2.0**32
"""Leaf values are rounded to multiples of its inverse, so that the order of a forest's trees changes no sum."""


class ScoredRows(NamedTuple):
    """The immutable state of one partition between rounds."""

    rows: StoredRows
    validation_counts: ArrayHandle
    first_position: int
    """The number of training rows in earlier partitions."""
    scores: ArrayHandle
    """float64 (scores, rows). A forest has the sums of its out-of-bag values, and then their count."""

    def open_blocks(self, objective: Objective, block_count: int, *, transposes: bool = False) -> list[RowBlock]:
        row_count = len(self.validation_counts.open())
        train_counts = self.rows.read_counts() - self.validation_counts.open()

        def open_block(row_range: tuple[int, int]) -> RowBlock:
            start, stop = row_range
            rows = StoredRows(*(ArrayHandle(handle.open()[start:stop]) for handle in self.rows))
            position = self.first_position + int(train_counts[:start].sum())
            counts = train_counts[start:stop], self.validation_counts.open()[start:stop].copy()
            return RowBlock(objective, rows, *counts, position, self.scores.open()[:, start:stop].copy(), transposes)

        ranges = split_range(row_count, max(-(-row_count // block_count), 1)) or [(0, 0)]
        return parallel_map(open_block, ranges, calls_polars=False)


class RowBlock:
    """The trees of one round may use a block concurrently, each with its own `Workspace`."""

    def __init__(
        self,
        objective: Objective,
        rows: StoredRows,
        train_counts: Array,
        validation_counts: Array,
        first_position: int,
        scores: Floats,
        transposes: bool,
    ) -> None:
        self.objective, self.scores, self._first_position = objective, scores, first_position
        self.train_counts, self.validation_counts = train_counts, validation_counts
        self.targets, self.weights = objective.normalizer.read_targets(rows), objective.normalizer.read_weights(rows)
        # Numba would compile the kernels again for the read-only arrays of a cluster.
        bins = np.require(rows.bins.open(), requirements=["C", "W"])
        self._binned_rows, self._binned_columns = bins.reshape(-1), (bins if transposes else bins[:0]).T.flatten()
        self._column_count, self._draws = bins.shape[1], objective.sampler.cumulative_draws
        self._predictions = np.empty((1, 0) if objective.is_forest else scores.shape)
        self._loss_buffers, self._lock = np.empty((2, CHUNK_ROWS)), threading.Lock()

    def create_workspace(self, node_count: int) -> Workspace:
        row_count, lane_count = len(self.targets), 2 if self.objective.histogram_shape[1] == 2 else 4
        return Workspace(
            self._binned_rows,
            self._binned_columns,
            gradients=np.empty((row_count, lane_count), np.int64),
            row_indices=np.zeros(row_count + PREFETCH_DISTANCE, np.uint32),
            scratch=np.empty(row_count + 1, np.uint32),
            ranges=np.empty((2 * node_count + 2, 2), np.int64),
            tile=np.empty((2, len(self.objective.features)), np.uint64),
            chunk=np.empty((2, CHUNK_ROWS)),
            chunk_counts=np.empty(CHUNK_ROWS, np.int64),
        )

    def update_predictions(self) -> Array:
        """Prepare the next round of boosting, and return the scaled sums of the training and validation loss."""
        if self.objective.is_forest:
            return np.zeros(2, np.int64)
        rows = (self.scores, self.targets, self.weights, self.train_counts, self.validation_counts)
        outputs = (self._predictions, self._loss_buffers)
        return np.array(gradients.compute_predictions(*rows, self.objective.parameters, *outputs))

    def sum_weights(self) -> Array:
        """The scaled sums of the training and validation weight."""
        weights = np.ceil((self.weights if len(self.weights) else np.ones(1)) * self.objective.loss_scale).astype(
            np.int64
        )
        return np.array([(weights * counts).sum() for counts in (self.train_counts, self.validation_counts)])

    def sample_gradients(self, task: TreeTask, workspace: Workspace) -> int:
        """Start a tree in `workspace`, and return the scaled sum of its squared gradients."""
        rows = (self._predictions[task.score_index], self.targets, self.weights, self.train_counts)
        position, label = (
            (self._first_position + task.draw_offset) % DRAW_PERIOD,
            task.score_index if len(self.scores) > 1 else 1,
        )
        return gradients.sample_gradients(workspace, *rows, self._draws, position, label, self.objective.parameters)

    def skip_sampling(self, workspace: Workspace) -> None:
        """Prepare `workspace` for `assign_leaves` with a tree that was not grown in it."""
        workspace.row_indices[: len(self.targets)] = np.arange(len(self.targets), dtype=np.uint32)
        workspace.ranges[0], workspace.ranges[-1] = 0, 1

    def build_histograms(self, query: HistogramQuery, workspace: Workspace, histograms: Array) -> None:
        tree, objective = query.tree, self.objective
        arrays = (tree.nodes, tree.branch_bits, query.requests, query.request_features)
        histogram.build_histograms(workspace, *arrays, objective.features, objective.parameters, histograms, 0)

    def assign_leaves(self, tree: GrownTree, workspace: Workspace) -> None:
        histogram.assign_leaves(workspace, tree.nodes, tree.branch_bits, self.objective.features, self._column_count)

    def count_residuals(self, tree: GrownTree, workspace: Workspace) -> Floats:
        """The residual histogram of the sampled rows in each node, after `assign_leaves`."""
        weights = workspace.gradients[:, 0] >> self.objective.get_parameter("count_shift")
        return count_residuals(workspace.scratch[:-1], len(tree.nodes), self.targets - self.scores[0], weights)

    def add_tree(self, tree: GrownTree, workspace: Workspace) -> None:
        """Add the leaf values to `scores`, after `assign_leaves`."""
        if not self.objective.is_forest:
            gradients.add_leaf_values(tree.values, workspace.scratch, self.scores[tree.task.score_index])
            return
        rows = self.objective.sampler.find_out_of_bag_rows(
            self.train_counts, self._first_position + tree.task.draw_offset
        )
        values, leaves = np.rint(tree.values.T * _OUT_OF_BAG_SCALE) / _OUT_OF_BAG_SCALE, workspace.scratch[rows]
        with self._lock:
            for sums, output_values in zip(self.scores, values, strict=False):
                sums[rows] += output_values[leaves]
            self.scores[-1][rows] += 1
