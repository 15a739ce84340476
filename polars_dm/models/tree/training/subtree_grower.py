"""Depth-first growth of the subtrees of small nodes, from presorted rows in memory."""

import numpy as np

from polars_dm.core.parallel import parallel_map
from polars_dm.models.tree.kernels import dtypes
from polars_dm.models.tree.kernels.buffers import SplitBuffers
from polars_dm.models.tree.kernels.dtypes import Array
from polars_dm.models.tree.kernels.subtree import NodeStack, PresortedRows, SubtreeBuffers, grow_subtrees
from polars_dm.models.tree.training.parameters import GrowthContext
from polars_dm.models.tree.training.partition import RowPartition
from polars_dm.models.tree.training.splitting import allocate_split_infos
from polars_dm.models.tree.training.tree_builder import TreeBuilder
from polars_dm.models.tree.training.workload import balance_workload

_WORK_PER_VALUE = 100


def grow_small_subtrees(tree: TreeBuilder, partition: RowPartition, slots: Array, node_ids: Array) -> None:
    roots, starts = tree.nodes.take(node_ids), partition.node_offsets[slots]
    groups = balance_workload(roots["sample_count"] * len(tree.context.features) * _WORK_PER_VALUE)
    results = parallel_map(lambda group: _grow_group(tree.context, partition, starts[group], roots[group]), groups)
    for group, (nodes, split_values, class_weights) in zip(groups, results, strict=True):
        root_count = len(node_ids[group])
        nodes["first_child"] += len(tree.nodes) - root_count
        nodes["split_offset"] += tree.add_split_values(split_values)
        tree.add_nodes(nodes[root_count:], class_weights)
        tree.set_splits(node_ids[group], nodes[:root_count])


def _grow_group(context: GrowthContext, partition: RowPartition, starts: Array, roots: Array) -> list[Array]:
    """The nodes (`roots` first), and the split values and class weights that they index."""
    keys, samples, statistics = partition.binned.keys.open(), partition.samples.open(), partition.statistics.open()
    features, class_count, max_samples = context.features, context.class_count, int(roots["sample_count"].max())
    split_infos, split_values = allocate_split_infos(features, np.array([max_samples]))
    inputs = (keys, samples, statistics, starts, features, context.parameter_array, split_infos[0], split_values)
    max_branches = min(max_samples, features["max_split_size"].max()) if context.parameters.is_multiway else 2
    presorted = PresortedRows(
        np.empty((len(keys), max_samples), np.int64),
        np.empty((len(keys), max_samples), np.int32),
        np.empty((len(keys), max_samples), np.int32),
        np.zeros(max_samples // 64 + 1, np.int64),
        np.empty(max_samples, dtypes.VALUE_STATS_DTYPE),
    )
    # These capacities nearly always suffice, and pages that are never written use no memory.
    node_capacity, stack_capacity = 2 * int(roots["sample_count"].sum()) + 2, 2 * max_samples + 2
    while True:
        stack = NodeStack(
            np.empty((stack_capacity, 2), np.int64),
            np.empty(stack_capacity, dtypes.SAMPLE_DTYPE),
            np.empty((stack_capacity, statistics.shape[1])),
            np.empty(max_samples, np.int32),
            np.empty((max_branches + 2, class_count + dtypes.BRANCH_STATISTIC_COUNT)),
            np.empty(max_branches),
            np.empty(max_branches, np.int64),
        )
        output = SubtreeBuffers(
            np.empty(node_capacity, dtypes.NODE_DTYPE),
            np.empty(2 * node_capacity, dtypes.KEY_VALUE_DTYPE),
            np.empty(node_capacity * min(class_count, 16), dtypes.CLASS_WEIGHT_DTYPE),
            np.array([len(roots), 0, 0]),
        )
        output.nodes[: len(roots)] = roots
        if grow_subtrees(*inputs, presorted, stack, SplitBuffers.allocate(max_samples, class_count), output):
            return [array[:size] for array, size in zip(output[:3], output.sizes, strict=True)]
        node_capacity, stack_capacity = 4 * node_capacity, 4 * stack_capacity
