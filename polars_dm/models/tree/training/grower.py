"""`grow_tree`, the entry point of the tree engine, and histogram-based growth of large nodes."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from polars_dm.core.arrays import compute_offsets
from polars_dm.core.parallel import parallel_map
from polars_dm.models.tree.kernels.dtypes import Array
from polars_dm.models.tree.kernels.histogram import subtract_histograms
from polars_dm.models.tree.node_table import NONE
from polars_dm.models.tree.training.backends import create_histogram_builder, create_splitter
from polars_dm.models.tree.training.dataset import BinnedDataset
from polars_dm.models.tree.training.histogram import ROOT, HistogramBuilder, SplitResult, apply_splits, build_root
from polars_dm.models.tree.training.histogram_numba import NumbaHistogramBuilder
from polars_dm.models.tree.training.parameters import Dataset, GrowthParameters, Samples
from polars_dm.models.tree.training.partition import RowPartition
from polars_dm.models.tree.training.pruning import select_best_first_splits
from polars_dm.models.tree.training.subtree_grower import grow_small_subtrees
from polars_dm.models.tree.training.thresholds import place_thresholds
from polars_dm.models.tree.training.tree_builder import TreeBuilder
from polars_dm.models.tree.training.workload import balance_workload

CACHE_BYTES = 24 * 2**20
"""In memory, nodes are processed in groups whose histograms fit the CPU cache."""
PRESORT_LEVEL_MAX_VALUES = 300_000
"""For a frontier with fewer values (samples times features), Python overhead exceeds the cost of sorting."""
PRESORT_NODE_MAX_VALUES = 2**21
BEST_FIRST_MIN_LEAF_SAMPLES = 128
"""With fewer samples per permitted leaf, growing the full tree from presorted rows is faster."""


def grow_tree(
    dataset: Dataset,
    samples: Samples,
    parameters: GrowthParameters,
    report_progress: Callable[[float], object] = lambda _: None,
) -> TreeBuilder:
    """Grow an unpruned tree. `dataset` and `samples` are not modified, so further trees can reuse them.

    `report_progress` receives increments that sum to at most the number of rows in `samples`.
    """
    builder = create_histogram_builder(dataset, samples, parameters)
    tree, max_leaves = TreeBuilder(builder.context, *build_root(builder)), parameters.max_leaves
    if tree.nodes["is_splittable"][0]:
        grower, root = TreeGrower(tree, report_progress), _Frontier.from_nodes(builder, ROOT, ROOT)
        if max_leaves is not None and tree.nodes["sample_count"][0] >= BEST_FIRST_MIN_LEAF_SAMPLES * max_leaves:
            grower.grow_best_first(root, max_leaves)
        else:
            grower.grow_level_wise(root)
    if max_leaves is not None:
        tree.make_leaves(~select_best_first_splits(tree, max_leaves))
    place_thresholds(tree)
    return tree


@dataclass(frozen=True, eq=False)
class _Frontier:
    """Splittable nodes whose split is not yet known, with their `slots` in `builder`."""

    builder: HistogramBuilder
    node_ids: Array
    slots: Array
    sibling_slots: Array
    """Where not `NONE`, the node's histograms are its parent's minus this sibling's."""
    parent_indices: Array
    parent_histograms: Array

    @classmethod
    def from_nodes(cls, builder: HistogramBuilder, node_ids: Array, slots: Array) -> _Frontier:
        """A frontier without histogram subtraction."""
        absent = np.full(len(node_ids), NONE)
        return cls(builder, node_ids, slots, absent, absent, np.empty((0, 0, 0)))

    def select_nodes(self, selection: Array) -> _Frontier:
        names = ("node_ids", "slots", "sibling_slots", "parent_indices")
        return replace(self, **{name: getattr(self, name)[selection] for name in names})

    def drop_parent_histograms(self) -> _Frontier:
        return self.from_nodes(self.builder, self.node_ids, self.slots)


class TreeGrower:
    def __init__(self, tree: TreeBuilder, report_progress: Callable[[float], object]) -> None:
        self.tree, self.context, self.report_progress = tree, tree.context, report_progress
        self.dataset, self.feature_count = tree.context.dataset, len(tree.context.features)
        self.histogram_bytes = 8 * math.prod(tree.context.histogram_shape)

    def grow_level_wise(self, root: _Frontier) -> None:
        """Grow the full subtrees of `root`, one depth at a time for each group of nodes."""
        pending = [root]
        while pending:
            frontier = pending.pop()
            if isinstance(builder := frontier.builder, NumbaHistogramBuilder):
                if (partition := builder.local_partition) is None:
                    frontier = self._grow_in_memory(frontier, builder)
                else:
                    frontier = self._grow_presorted(frontier, partition)
            groups = self._group_nodes(frontier)
            if len(groups) > 1:
                pending += groups
            elif groups:
                pending += self._split_frontier(frontier)

    def grow_best_first(self, root: _Frontier, max_leaves: int) -> None:
        """Evaluate nodes until the priority queue of `select_best_first_splits` reaches no unevaluated node.

        Each round evaluates all the nodes that the queue reaches, so the number of passes over the samples is
        about the tree's depth and not its leaf count.
        """
        parameters, pending = self.context.parameters, [root]
        while True:
            is_reached = np.zeros(len(self.tree.nodes), bool)
            is_selected = select_best_first_splits(self.tree, max_leaves)
            is_reached[0] = is_reached[self.tree.get_children(is_selected)] = True
            groups, deferred = [], []
            for frontier in pending:
                mask = is_reached[frontier.node_ids]
                groups += self._group_nodes(frontier.select_nodes(mask))
                # A displaced binary split never returns, but a displaced multiway split can free leaves.
                if (parameters.is_multiway or parameters.has_buckets) and not mask.all():
                    deferred.append(frontier.select_nodes(~mask).drop_parent_histograms())
            if not groups:
                return
            pending = deferred
            for group in groups:
                # The memory limit covers the histograms of one group.
                for children in self._split_frontier(group):
                    pending.append(children if len(groups) == 1 else children.drop_parent_histograms())

    def _advance_progress(self, nodes: Array, is_finished: Array | bool) -> None:
        """Report one depth's fraction of the rows of `nodes`, or all that remains of a finished node."""
        depth = max(min(self.context.parameters.max_depth, math.log2(self.dataset.bin_mapper.row_count)), 1)
        remaining = np.maximum(depth - nodes["depth"], 0)
        self.report_progress(nodes["row_count"] @ np.where(is_finished, remaining, np.minimum(remaining, 1)) / depth)

    def _group_nodes(self, frontier: _Frontier) -> list[_Frontier]:
        """Divide `frontier` so that each group's histograms and split values fit in memory."""
        max_bytes, builder = self.dataset.memory_limit_bytes // 8, frontier.builder
        if isinstance(builder, NumbaHistogramBuilder) and builder.local_partition is not None:
            max_bytes = min(max_bytes, CACHE_BYTES)
        value_counts = self.tree.nodes["sample_count"][frontier.node_ids] * self.feature_count
        split_sizes = np.minimum(self.context.features["max_split_size"].sum(), value_counts)
        return list(map(frontier.select_nodes, _group_by_size(self.histogram_bytes + 16 * split_sizes, max_bytes)))

    def _grow_presorted(self, frontier: _Frontier, partition: RowPartition) -> _Frontier:
        """Grow the full subtrees of the small nodes, and return the other nodes."""
        sample_counts, max_samples = self.tree.nodes["sample_count"][frontier.node_ids], PRESORT_LEVEL_MAX_VALUES
        if sample_counts.sum() * self.feature_count > PRESORT_LEVEL_MAX_VALUES:
            # Sorting is faster once a node has about as few samples as a feature's histogram has sums.
            max_samples = max(min(self.histogram_bytes // 6, PRESORT_NODE_MAX_VALUES) // self.feature_count, 64)
        is_small = sample_counts <= max_samples
        if self.context.parameters.has_buckets or not is_small.any():
            return frontier
        grow_small_subtrees(self.tree, partition, frontier.slots[is_small], frontier.node_ids[is_small])
        self._advance_progress(self.tree.nodes.take(frontier.node_ids[is_small]), is_finished=True)
        return frontier.select_nodes(~is_small)

    def _grow_in_memory(self, frontier: _Frontier, builder: NumbaHistogramBuilder) -> _Frontier:
        """Load and finish nodes once they all fit in memory or need several passes. Return the others."""
        assert isinstance(self.dataset, BinnedDataset)
        sample_counts, max_rows = self.tree.nodes["sample_count"][frontier.node_ids], self.dataset.max_in_memory_rows
        fits_memory, max_total = sample_counts <= max_rows, max_rows
        if not builder.partitions.is_local:
            max_total = min(max_rows, self.dataset.bin_mapper.row_count // 100)
        if not fits_memory.any() or (sample_counts.sum() > max_total and len(self._group_nodes(frontier)) == 1):
            return frontier
        groups = _group_by_size(sample_counts[fits_memory], max_rows)
        node_ids, slots = frontier.node_ids[fits_memory], frontier.slots[fits_memory]
        if len(groups) > 1:
            builder, slots = builder.compact_nodes(slots), np.arange(len(slots))
        for group in groups:
            self.grow_level_wise(
                _Frontier.from_nodes(builder.load_nodes(slots[group]), node_ids[group], np.arange(len(group)))
            )
        return frontier.select_nodes(~fits_memory)

    def _build_histograms(self, frontier: _Frontier, node_means: Array) -> tuple[Array, Array]:
        """The (histogram, bin, statistic) array, and each node's index in it."""
        is_derived = frontier.sibling_slots != NONE
        slots, indices = np.unique(np.where(is_derived, frontier.sibling_slots, frontier.slots), return_inverse=True)
        histograms = np.zeros((len(slots) + is_derived.sum(), *self.context.histogram_shape))
        slot_means, derived = np.zeros(len(slots)), histograms[len(slots) :]
        slot_means[indices] = node_means
        frontier.builder.accumulate_histograms(slots, slot_means, histograms[: len(slots)])
        parents, siblings = frontier.parent_indices[is_derived], indices[is_derived]
        indices[is_derived] = np.arange(len(slots), len(histograms))

        def subtract_group(group: slice) -> None:
            subtract_histograms(frontier.parent_histograms, parents[group], histograms, siblings[group], derived[group])

        parallel_map(subtract_group, balance_workload(np.full(len(derived), histograms[0].size)))
        return histograms, indices

    def _split_frontier(self, frontier: _Frontier) -> list[_Frontier]:
        """Find and apply each node's best split. Return the frontier of the children, if any is splittable."""
        nodes = self.tree.nodes.take(frontier.node_ids)
        histograms, indices = self._build_histograms(frontier, nodes["value"])
        splitter = create_splitter(frontier.builder, frontier.slots, nodes, histograms, indices)
        splitter.find_node_splits()
        has_split = nodes["branch_count"] > 0
        self._advance_progress(nodes, is_finished=~has_split)
        if not has_split.any():
            return []
        result = apply_splits(splitter, frontier.slots[has_split], nodes[has_split], splitter.split_values)
        child_ids = self.tree.add_splits(frontier.node_ids[has_split], result, splitter.split_values)
        is_splittable = result.children["is_splittable"] > 0
        self._advance_progress(result.children[~is_splittable], is_finished=True)
        if not is_splittable.any():
            return []
        parent_indices = np.repeat(indices[has_split], result.nodes["branch_count"])
        siblings = self._find_subtracted_siblings(result)
        keep_mask = is_splittable.copy()
        keep_mask[siblings[is_splittable & (siblings != NONE)]] = True
        builder, slots = result.select_children(keep_mask), np.cumsum(keep_mask) - 1
        sibling_slots = np.where(siblings == NONE, NONE, slots[siblings])
        children = _Frontier(builder, child_ids, slots, sibling_slots, parent_indices, histograms)
        return [children.select_nodes(is_splittable)]

    def _find_subtracted_siblings(self, result: SplitResult) -> Array:
        """For the larger child of each binary split with unit weights, the smaller child; otherwise `NONE`."""
        branch_counts, sample_counts = result.nodes["branch_count"], result.children["sample_count"]
        siblings = np.full(len(sample_counts), NONE)
        if self.context.target.has_unit_weights:
            left = compute_offsets(branch_counts)[:-1][branch_counts == 2]
            is_right_larger = sample_counts[left + 1] > sample_counts[left]
            siblings[left + is_right_larger] = left + ~is_right_larger
        return siblings


def _group_by_size(sizes: Array, capacity: int) -> list[Array]:
    """Consecutive groups of indices whose `sizes` sum to at most `capacity`. A larger item is its own group."""
    offsets, groups, start = compute_offsets(sizes), [], 0
    while start < len(sizes):
        stop = max(int(np.searchsorted(offsets, offsets[start] + capacity, "right")) - 1, start + 1)
        groups.append(np.arange(start, stop))
        start = stop
    return groups
