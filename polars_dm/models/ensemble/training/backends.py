"""Growing trees on rows in memory, or on partitions on disk or on a cluster. Both give the same trees."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from itertools import batched
from typing import Any

import numpy as np

from polars_dm.core.arrays import Floats, compute_offsets
from polars_dm.core.errors import SourceError
from polars_dm.core.parallel import get_available_thread_count, get_thread_count, parallel_map
from polars_dm.core.storage import ArrayHandle, ArrayStore, PartitionSet
from polars_dm.models.ensemble.training.block import RowBlock, ScoredRows
from polars_dm.models.ensemble.training.dataset import Dataset, StoredRows
from polars_dm.models.ensemble.training.grower import (
    MAX_REQUESTS,
    GrownTree,
    HistogramQuery,
    TreeGrower,
    TreeTask,
    grow_in_passes,
)
from polars_dm.models.ensemble.training.kernels.dtypes import Workspace
from polars_dm.models.ensemble.training.objective import Objective
from polars_dm.models.ensemble.training.quantiles import refit_leaves
from polars_dm.models.ensemble.training.sampling import Fold
from polars_dm.models.tree.kernels.dtypes import Array

MIN_BLOCK_VALUES = 2**19
"""A smaller block of rows takes less time than handing it to a thread."""
MAX_WHOLE_TREE_VALUES = 2**25
"""Ctrl-C cannot interrupt a kernel, so a tree on more values is grown in passes."""
IN_MEMORY_SPECULATION = 0.3

_run_in_parallel = partial(parallel_map, calls_polars=False)


class Backend(ABC):
    """The rows of one sequence of trees, with their scores."""

    objective: Objective

    @abstractmethod
    def grow_trees(self, tasks: Sequence[TreeTask]) -> list[GrownTree]:
        """Grow independent trees, and add them to the scores."""

    @abstractmethod
    def sum_blocks(self, task: Callable[[RowBlock], Any]) -> Any:
        """The sum of the results of `task`, which must be integers or arrays of them."""


def score_partitions(dataset: Dataset, fold: Fold, initial_scores: Floats) -> tuple[PartitionSet[ScoredRows], int]:
    """The partitions before the first round, and the number of training rows outside `fold`."""
    class_counts = dataset.class_counts
    class_offsets = np.cumsum(class_counts, axis=0) - class_counts

    def select_fold(rows: StoredRows, index: int, store: ArrayStore) -> tuple[StoredRows, ArrayHandle]:
        if not np.array_equal(rows.count_classes(class_counts.shape[1]), class_counts[index]):
            # A cluster reads a file again after a worker fails.
            raise SourceError("Shards: a file changed while it was being read. Fit on immutable files.")
        return rows, store.store_array(fold.count_validation_rows(rows, class_offsets[index]))

    selected = dataset.partitions.map_partitions(select_fold)
    validation_counts = list(selected.map(lambda partition: int(partition[1].open().sum())))
    positions = compute_offsets(class_counts.sum(axis=1) - validation_counts).tolist()

    def add_scores(partition: tuple[StoredRows, ArrayHandle], index: int, store: ArrayStore) -> ScoredRows:
        scores = np.repeat(initial_scores[:, None], len(partition[1].open()), axis=1)
        return ScoredRows(*partition, positions[index], store.store_array(scores))

    return selected.map_partitions(add_scores), positions[-1]


def create_backend(
    dataset: Dataset,
    partitions: PartitionSet[ScoredRows],
    objective: Objective,
    concurrency: int,
    memory_limit_bytes: int,
) -> Backend:
    """`concurrency` is the number of trees that can grow at once, in this backend and others."""
    max_histograms = memory_limit_bytes // (4 * get_thread_count() * objective.histogram_bytes)
    if dataset.is_in_memory and (partition := partitions.get_single_partition()) is not None:
        return InMemoryBackend(partition, objective, concurrency, max_histograms)
    return PartitionedBackend(partitions, objective, max_histograms)


class InMemoryBackend(Backend):
    """Each thread grows whole trees if there are enough, and otherwise works on one block of rows."""

    def __init__(self, partition: ScoredRows, objective: Objective, concurrency: int, max_histograms: int) -> None:
        value_count, thread_count = partition.rows.bins.open().size, get_available_thread_count(calls_polars=False)
        block_count = max(min(value_count // MIN_BLOCK_VALUES, thread_count), 1)
        self._grows_whole_trees = value_count <= MAX_WHOLE_TREE_VALUES and concurrency >= block_count
        self._blocks = partition.open_blocks(objective, 1 if self._grows_whole_trees else block_count, transposes=True)
        self.objective, self._max_histograms = objective, max_histograms
        self._idle_buffers: list[tuple[TreeGrower, list[Workspace]]] = []
        self._partial_histograms: Array | None = None

    def grow_trees(self, tasks: Sequence[TreeTask]) -> list[GrownTree]:
        return (
            _run_in_parallel(self._grow_tree, tasks) if self._grows_whole_trees else list(map(self._grow_tree, tasks))
        )

    def sum_blocks(self, task: Callable[[RowBlock], Any]) -> Any:
        return sum(_run_in_parallel(task, self._blocks))

    def _acquire_buffers(self) -> tuple[TreeGrower, list[Workspace]]:
        try:
            return self._idle_buffers.pop()
        except IndexError:
            speculation = 0.0 if self._grows_whole_trees else IN_MEMORY_SPECULATION
            workspaces = [block.create_workspace(self.objective.max_node_count) for block in self._blocks]
            return TreeGrower(self.objective, speculation, self._max_histograms), workspaces

    def _grow_tree(self, task: TreeTask) -> GrownTree:
        grower, workspaces = self._acquire_buffers()
        grower.start_tree(task)
        if self._grows_whole_trees:
            grower.grow_whole_tree(workspaces[0], self._blocks[0].sample_gradients(task, workspaces[0]))
        else:
            self._grow_in_passes(grower, workspaces)
        tree, refits_leaves = grower.copy_tree(), self.objective.refits_leaves

        def finish_block(index: int) -> Any:
            block, workspace = self._blocks[index], workspaces[index]
            block.assign_leaves(tree, workspace)
            return block.count_residuals(tree, workspace) if refits_leaves else block.add_tree(tree, workspace)

        residual_counts = _run_in_parallel(finish_block, range(len(workspaces)))
        if refits_leaves:
            refit_leaves(tree, sum(residual_counts[1:], residual_counts[0]), self.objective)
            for block, workspace in zip(self._blocks, workspaces, strict=True):
                block.add_tree(tree, workspace)
        self._idle_buffers.append((grower, workspaces))
        return tree

    def _grow_in_passes(self, grower: TreeGrower, workspaces: list[Workspace]) -> None:
        if self._partial_histograms is None:
            shape = (len(workspaces), grower.request_count, *self.objective.histogram_shape)
            self._partial_histograms = np.empty(shape, np.int64)
        histograms, square_sums = self._partial_histograms, dict[int, int]()

        def build_histograms(query: HistogramQuery, index: int) -> None:
            if index not in square_sums:
                square_sums[index] = self._blocks[index].sample_gradients(query.tree.task, workspaces[index])
            self._blocks[index].build_histograms(query, workspaces[index], histograms[index])

        def run_pass(queries: list[HistogramQuery]) -> list[tuple[Array, int]]:
            _run_in_parallel(partial(build_histograms, queries[0]), range(len(workspaces)))
            return [(histograms, sum(square_sums.values()))]

        grow_in_passes([grower], run_pass)


class PartitionedBackend(Backend):
    """Keeps only the scores between passes, and never modifies them, so a cluster can repeat any task."""

    def __init__(self, partitions: PartitionSet[ScoredRows], objective: Objective, max_histograms: int) -> None:
        self._partitions, self.objective, self._max_histograms = partitions, objective, max_histograms

    def grow_trees(self, tasks: Sequence[TreeTask]) -> list[GrownTree]:
        histograms_per_tree = min(self.objective.max_node_count, 2 * MAX_REQUESTS, max(self._max_histograms, 1))
        trees = []
        for group in batched(tasks, max(self._max_histograms // histograms_per_tree, 1), strict=False):
            growers = [TreeGrower(self.objective, 1.0, histograms_per_tree) for _ in group]
            for grower, task in zip(growers, group, strict=True):
                grower.start_tree(task)
            grow_in_passes(growers, self._build_histograms)
            trees += [grower.copy_tree() for grower in growers]
        for tree in trees if self.objective.refits_leaves else ():
            refit_leaves(tree, self.sum_blocks(partial(_count_residuals, tree)), self.objective)
        self.add_trees(trees)
        return trees

    def add_trees(self, trees: Sequence[GrownTree]) -> None:
        objective = self.objective

        def update_scores(block: RowBlock) -> Floats:
            workspace = block.create_workspace(max(len(tree.nodes) for tree in trees))
            for tree in trees:
                block.skip_sampling(workspace)
                block.assign_leaves(tree, workspace)
                block.add_tree(tree, workspace)
            return block.scores

        def update_partition(partition: ScoredRows, _: int, store: ArrayStore) -> ScoredRows:
            scores = np.hstack(_map_blocks(update_scores, objective, partition))
            return partition._replace(scores=store.store_array(scores))

        self._partitions = self._partitions.map_partitions(update_partition)

    def sum_blocks(self, task: Callable[[RowBlock], Any]) -> Any:
        objective = self.objective
        return self._partitions.map_reduce(lambda partition: sum(_map_blocks(task, objective, partition)), np.add)

    def _build_histograms(self, queries: list[HistogramQuery]) -> list[tuple[Array, int]]:
        offsets, shape = (
            compute_offsets(np.array([len(query.requests) for query in queries])),
            self.objective.histogram_shape,
        )

        def build_histograms(block: RowBlock) -> Array:
            """One array, for `sum_blocks`: the sums of squares, and then the histograms."""
            result = np.zeros(len(queries) + offsets[-1] * math.prod(shape), np.int64)
            histograms = result[len(queries) :].reshape(-1, *shape)
            workspace = block.create_workspace(max(len(query.tree.nodes) for query in queries))
            block.update_predictions()
            for index, query in enumerate(queries):
                result[index] = block.sample_gradients(query.tree.task, workspace)
                block.build_histograms(query, workspace, histograms[offsets[index] :])
            return result

        sums = np.require(self.sum_blocks(build_histograms), requirements="W")
        histograms = np.split(sums[len(queries) :].reshape(-1, *shape), offsets[1:-1])
        return [(part[None], int(square_sum)) for part, square_sum in zip(histograms, sums, strict=False)]


def _map_blocks[T](task: Callable[[RowBlock], T], objective: Objective, partition: ScoredRows) -> list[T]:
    block_count = min(
        partition.rows.bins.open().size // MIN_BLOCK_VALUES, get_available_thread_count(calls_polars=False)
    )
    return _run_in_parallel(task, partition.open_blocks(objective, max(block_count, 1)))


def _count_residuals(tree: GrownTree, block: RowBlock) -> Floats:
    workspace = block.create_workspace(len(tree.nodes))
    block.update_predictions()
    block.sample_gradients(tree.task, workspace)
    block.assign_leaves(tree, workspace)
    return block.count_residuals(tree, workspace)
