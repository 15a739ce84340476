"""The interface through which growth and pruning aggregate samples, and the operations derived from it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from polars_dm.core.errors import LimitError
from polars_dm.models.tree.kernels.dtypes import CLASS_WEIGHT_DTYPE, KEY_VALUE_DTYPE, NODE_DTYPE, Array
from polars_dm.models.tree.kernels.partition import build_children_for_nodes
from polars_dm.models.tree.training.parameters import GrowthContext

MAX_BRANCH_CLASSES = 200_000_000
ROOT = np.zeros(1, np.int64)
"""The root as an array of node IDs, or of slots."""


class ExactHistograms(NamedTuple):
    value_statistics: Array
    """`VALUE_STATS_DTYPE`: the sums for each (key, class)."""
    ranges: Array
    """(task, partition, 2) int64: the start and stop of each task's `value_statistics`, in any order."""

    @property
    def entry_counts(self) -> Array:
        return (self.ranges[:, :, 1] - self.ranges[:, :, 0]).sum(axis=1)


class BranchSums(NamedTuple):
    sums: Array
    """(branch index, class + `BRANCH_STATISTIC_COUNT`) float64. A node with b branches has b + 2 branch
    indices: the last two are for unlisted levels and for missing values."""
    select_children: Callable[[Array, Array, Array], HistogramBuilder]
    """Maps (nodes, branch fractions, keep mask) to a builder with a slot for each child in the mask."""


class BranchAggregator(Protocol):
    @property
    def context(self) -> GrowthContext: ...

    def sum_by_branch(self, slots: Array, nodes: Array, split_values: Array) -> BranchSums:
        """Assign the samples to the branches of the splits of `nodes`, and sum them by branch."""


class HistogramBuilder(BranchAggregator, Protocol):
    """Aggregates the samples of some nodes, each identified by its *slot*. It exposes no per-row array.

    Residuals are relative to `node_means`, which has one element for each of `slots`.
    """

    def accumulate_histograms(self, slots: Array, node_means: Array, histograms: Array) -> None:
        """Add each node's sums to `histograms`, of shape (node, bin, statistic)."""

    def build_exact_histograms(
        self, slots: Array, node_means: Array, tasks: Array, bin_actions: Array
    ) -> ExactHistograms:
        """For each of `tasks`, the sums by exact key in the bins whose action is `BIN_NEEDS_REFINEMENT`."""


@dataclass(frozen=True, eq=False)
class SplitResult:
    nodes: Array
    branch_fractions: Array
    children: Array
    """A leaf for each branch of `nodes`, whose `class_offset` indexes `class_weights`."""
    class_weights: Array
    branch_sums: BranchSums

    def select_children(self, keep_mask: Array) -> HistogramBuilder:
        """A builder with a slot for each child in `keep_mask`."""
        return self.branch_sums.select_children(self.nodes, self.branch_fractions, keep_mask)


def apply_splits(
    builder: BranchAggregator, slots: Array, nodes: Array, split_values: Array, fractions: Array | None = None
) -> SplitResult:
    """Build the children of `nodes`, whose samples are in `slots`.

    Samples without a branch are distributed by the branch `fractions`, by default those of the other samples.
    """
    context, branch_count = builder.context, int(nodes["branch_count"].sum())
    if branch_count * context.class_count > MAX_BRANCH_CLASSES:
        raise LimitError(
            f"{context.dataset.operation}: {branch_count:,} branches times {context.class_count} classes exceed "
            f'{MAX_BRANCH_CLASSES:,}. Use nominal_split="subset", or exclude the high-cardinality columns.'
        )
    branch_sums, nodes = builder.sum_by_branch(slots, nodes, split_values), nodes.copy()
    computes_fractions, children = fractions is None, np.empty(branch_count, NODE_DTYPE)
    fractions = np.empty(branch_count) if fractions is None else fractions
    class_weights = np.empty(branch_count * context.class_count, CLASS_WEIGHT_DTYPE)
    size = build_children_for_nodes(
        branch_sums.sums, nodes, context.parameter_array, computes_fractions, fractions, children, class_weights
    )
    return SplitResult(nodes, fractions, children, class_weights[:size], branch_sums)


def build_root(builder: HistogramBuilder) -> tuple[Array, Array]:
    """The root node and its class weights, computed as the only child of a virtual parent."""
    parent = np.zeros(1, NODE_DTYPE)
    parent[["branch_count", "depth", "value"]] = (1, -1, builder.context.target.description.mean or 0.0)
    result = apply_splits(builder, ROOT, parent, np.empty(0, KEY_VALUE_DTYPE))
    return result.children, result.class_weights
