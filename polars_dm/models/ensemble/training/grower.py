"""The buffers of a growing tree, and the two drivers of the growth cycle in `kernels/growth.py`."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from polars_dm.core.parallel import get_thread_count, parallel_map, split_range
from polars_dm.models.ensemble.training.kernels import growth
from polars_dm.models.ensemble.training.kernels.dtypes import (
    NODE_DTYPE,
    REQUEST_DTYPE,
    STATE_DTYPE,
    GrowingTree,
    SearchBuffers,
    Workspace,
)
from polars_dm.models.ensemble.training.objective import Objective
from polars_dm.models.tree.kernels.dtypes import Array

MAX_REQUESTS = 512

_MIN_PARALLEL_BINS = 2**15


class TreeTask(NamedTuple):
    score_index: int
    seed: int
    draw_offset: int
    max_leaves: int


class GrownTree(NamedTuple):
    """The arrays of a `GrowingTree` that describe its nodes, including those that were never committed."""

    task: TreeTask
    nodes: Array
    branch_bits: Array
    values: Array


class HistogramQuery(NamedTuple):
    tree: GrownTree
    requests: Array
    request_features: Array


class TreeGrower:
    """Grows one tree at a time. The tree does not depend on `speculation` or `max_histograms`."""

    def __init__(self, objective: Objective, speculation: float, max_histograms: int) -> None:
        """`speculation` is the number of histograms per cycle, as a fraction of the leaves still to be added."""
        self.objective, features, node_count = objective, objective.features, objective.max_node_count
        max_leaves, lane_count = objective.max_leaves, objective.histogram_shape[1]
        self.request_count = max(min(int(speculation * max_leaves) + 1, max_histograms // 2, MAX_REQUESTS), 2)
        # A forest's nodes sample different features, so it has no use for histogram subtraction.
        retained_count = 0 if objective.is_forest else min(node_count // 2, max_histograms // 2)
        max_bin_count = int(features["bin_count"].max())
        self._tree = GrowingTree(
            state=np.zeros(1, STATE_DTYPE),
            nodes=np.zeros(node_count, NODE_DTYPE),
            sums=np.empty((node_count, 2, lane_count), np.int64),
            values=np.empty((node_count, objective.get_parameter("output_count"))),
            branch_bits=np.empty((node_count, -(-max_bin_count // 64)), np.int64),
            heaps=np.empty((2, node_count), np.int64),
            requests=np.zeros(self.request_count, REQUEST_DTYPE),
            request_features=np.empty((self.request_count, len(features)), np.int64),
            histograms=np.empty((retained_count + self.request_count, *objective.histogram_shape), np.int64),
        )
        self._tree.state["speculation"] = speculation
        self._node_count, self._max_leaves, self._square_sum = (
            self._tree.state[name] for name in ("node_count", "max_leaves", "square_sum")
        )
        self._seeds, self._no_partials = self._tree.nodes["seed"], np.empty((0, 0, 0, 0), np.int64)
        log_factorials = np.cumsum(np.log(np.maximum(np.arange(max_bin_count + 1), 1)))
        self._buffers = [
            SearchBuffers(
                np.empty(max_bin_count, np.int64),
                np.empty(max_bin_count),
                np.empty((2, lane_count), np.int64),
                log_factorials,
            )
            for _ in range(get_thread_count() if speculation else 1)
        ]

    def start_tree(self, task: TreeTask) -> None:
        self._task, self._node_count[0], self._seeds[0] = task, 0, task.seed
        self._max_leaves[0] = min(task.max_leaves, self.objective.max_leaves)

    def get_tree(self) -> GrownTree:
        """Views, which the next tree overwrites."""
        tree, size = self._tree, self._node_count[0]
        return GrownTree(self._task, tree.nodes[:size], tree.branch_bits[:size], tree.values[:size])

    def copy_tree(self) -> GrownTree:
        task, nodes, branch_bits, values = self.get_tree()
        # NumPy copies a structured array field by field.
        return GrownTree(
            task, np.frombuffer(nodes.view(np.uint8).copy(), NODE_DTYPE), branch_bits.copy(), values.copy()
        )

    def grow_whole_tree(self, workspace: Workspace, square_sum: int) -> None:
        self._square_sum[0], objective = square_sum, self.objective
        growth.grow_whole_tree(
            self._tree, workspace, self._no_partials, objective.features, objective.parameters, self._buffers[0]
        )

    def request_histograms(self) -> HistogramQuery | None:
        tree = self._tree
        count = growth.request_histograms(tree, self.objective.features, self.objective.parameters)
        return HistogramQuery(self.get_tree(), tree.requests[:count], tree.request_features[:count]) if count else None

    def evaluate_histograms(self, partial_histograms: Array, square_sum: int) -> None:
        """`partial_histograms` is int64 (blocks, requests, bins, lanes)."""
        self._square_sum[0], objective = square_sum, self.objective
        count = int(self._tree.state["request_count"][0])
        is_large = count * objective.histogram_shape[0] >= _MIN_PARALLEL_BINS
        ranges = split_range(count, -(-count // (len(self._buffers) if is_large else 1)))

        def evaluate_range(index: int) -> None:
            (start, stop), arrays = ranges[index], (partial_histograms, objective.features, objective.parameters)
            growth.evaluate_requests(self._tree, start, stop, *arrays, self._buffers[index])

        parallel_map(evaluate_range, range(len(ranges)), calls_polars=False)


def grow_in_passes(
    growers: Sequence[TreeGrower], run_pass: Callable[[list[HistogramQuery]], Sequence[tuple[Array, int]]]
) -> None:
    """Grow started trees together. `run_pass` returns the arguments of `evaluate_histograms` for each query."""
    while queries := {grower: query for grower in growers if (query := grower.request_histograms())}:
        for grower, result in zip(queries, run_pass(list(queries.values())), strict=True):
            grower.evaluate_histograms(*result)
        growers = list(queries)
