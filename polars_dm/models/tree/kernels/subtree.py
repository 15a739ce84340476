"""Depth-first growth of a small node's whole subtree, from rows presorted once per feature."""

from typing import NamedTuple

import numpy as np

from polars_dm.core.jit import as_int, count_trailing_zeros, jit_inline, jit_kernel
from polars_dm.models.tree.kernels import partition
from polars_dm.models.tree.kernels.buffers import SplitBuffers
from polars_dm.models.tree.kernels.criterion import compute_gain_tolerance
from polars_dm.models.tree.kernels.dtypes import MIN_KEY, MISSING_KEY, NO_PENALTY, Array, Record
from polars_dm.models.tree.kernels.histogram import add_value_statistics, get_sample_statistics
from polars_dm.models.tree.kernels.sorting import SortBuffers, sort_pairs
from polars_dm.models.tree.kernels.splitting import find_feature_split, select_node_split

_NODES, _SPLIT_VALUES, _CLASS_WEIGHTS = range(3)
_NODE_INDEX, _SAMPLE_OFFSET = range(2)


class PresortedRows(NamedTuple):
    """The rows of a subtree's root, renumbered from zero, and their order under each feature."""

    keys: Array
    """int64 (features, rows)."""
    ranks: Array
    """int32 (features, rows)."""
    sorted_rows: Array
    """int32 (features, rows): the inverse permutation of `ranks`."""
    bitset: Array
    """int64 (rows // 64 + 1,), all zero between uses."""
    entries: Array
    """VALUE_STATS_DTYPE (rows,): each row's class and statistics in the current node."""


class NodeStack(NamedTuple):
    """The nodes that await a split, their samples in the same order, and the buffers that partition them."""

    pending_nodes: Array
    """int64 (capacity, 2): each node's index and the offset of its samples."""
    samples: Array
    """SAMPLE_DTYPE (capacity,)."""
    sample_statistics: Array
    """float64 (capacity, 3 or 0)."""
    branch_indices: Array
    """int32 (rows,)."""
    branch_sums: Array
    """float64 (branches + 2, classes + 6)."""
    branch_fractions: Array
    """float64 (branches,)."""
    cursors: Array
    """int64 (branches,)."""


class SubtreeBuffers(NamedTuple):
    """The output: arrays of NODE_DTYPE, KEY_VALUE_DTYPE and CLASS_WEIGHT_DTYPE."""

    nodes: Array
    split_values: Array
    class_weights: Array
    sizes: Array
    """int64 (3,): the used length of each of them."""


@jit_inline
def _presort_rows(keys: Array, samples: Array, presorted: PresortedRows, buffers: SortBuffers) -> None:
    pairs = buffers.pairs
    for feature in range(len(keys)):
        for row in range(len(samples)):
            presorted.keys[feature, row] = pairs[row].key = keys[feature, np.uint64(samples[row].row_index)]
            pairs[row].value = row
        sort_pairs(buffers, len(samples))
        for rank in range(len(samples)):
            presorted.ranks[feature, np.uint64(pairs[rank].value)] = rank
            presorted.sorted_rows[feature, rank] = pairs[rank].value


@jit_inline
def _build_exact_histogram(samples: Array, feature: int, presorted: PresortedRows, buffers: SplitBuffers) -> int:
    """Order a node's samples by bitmap sort of their ranks, and aggregate them. Returns the entry count."""
    ranks, sorted_rows, keys = presorted.ranks[feature], presorted.sorted_rows[feature], presorted.keys[feature]
    bitset, first_word, last_word, size = presorted.bitset, len(presorted.bitset), 0, as_int(0)
    for index in range(len(samples)):
        rank = as_int(ranks[np.uint64(samples[index].row_index)])
        bitset[np.uint64(rank >> 6)] |= 1 << (rank & 63)
        first_word, last_word = min(first_word, rank >> 6), max(last_word, rank >> 6)
    for index in range(first_word, last_word + 1):
        word, bitset[np.uint64(index)] = bitset[np.uint64(index)], 0
        while word:
            row = np.uint64(sorted_rows[np.uint64(index * 64 + count_trailing_zeros(word))])
            word &= word - 1
            entry = presorted.entries[row]
            sums = (entry.weight, entry.row_count, entry.residual_sum)
            size = add_value_statistics(buffers.histogram, size, buffers.last_indices, keys[row], entry.label, sums)
    return size


@jit_inline
def _find_node_split(
    node: Record,
    start: int,
    features: Array,
    parameters: Record,
    presorted: PresortedRows,
    stack: NodeStack,
    buffers: SplitBuffers,
    split_infos: Array,
    split_values: Array,
) -> None:
    """Search every feature of the node whose samples start at `start`, and store its best split in it."""
    samples = stack.samples[start : start + node.sample_count]
    for index in range(len(samples)):
        entry = presorted.entries[samples[index].row_index]
        sums = get_sample_statistics(stack.sample_statistics, start + index, node.value)
        entry.label, (entry.weight, entry.row_count, entry.residual_sum) = samples[index].label, sums
    # Once an unpenalized split leaves no impurity, a later feature can only tie with it.
    perfect_gain = node.impurity * node.weight - compute_gain_tolerance(node, parameters.criterion) / 2
    can_stop = parameters.split_penalty == NO_PENALTY and not parameters.uses_gain_ratio and node.class_count > 0
    is_done, key_range = False, (as_int(MIN_KEY), as_int(MISSING_KEY))
    for index in range(len(features)):
        split = split_infos[index]
        split.branch_count = split.threshold_count = 0
        if not is_done:
            size = _build_exact_histogram(samples, index, presorted, buffers)
            find_feature_split(buffers, size, key_range, features[index], node, parameters, split, split_values)
            is_done = can_stop and split.branch_count > 0 and split.gain >= perfect_gain
    select_node_split(split_infos, features, node, parameters)


@jit_inline
def _copy_samples(samples: Array, statistics: Array, start: int, count: int, stack: NodeStack, offset: int) -> None:
    for index in range(count):
        stack.samples[offset + index] = samples[start + index]
        for column in range(statistics.shape[1]):
            stack.sample_statistics[offset + index, column] = statistics[start + index, column]


@jit_inline
def _apply_split(
    node: Record,
    start: int,
    pending_count: int,
    is_categorical: int,
    parameters: Record,
    keys: Array,
    stack: NodeStack,
    output: SubtreeBuffers,
) -> int:
    """Append a node's children to `output`, and push the splittable ones, whose samples replace the node's.

    Returns the new number of pending nodes, or -1 if the stack is full.
    """
    pending_nodes, all_samples, all_statistics, branch_indices, branch_sums, fractions, cursors = stack
    stop, sizes, sums = start + node.sample_count, output.sizes, branch_sums[: node.branch_count + 2]
    samples, statistics = all_samples[start:stop], all_statistics[start:stop]
    partition.assign_branches(keys, samples, node, is_categorical, output.split_values, branch_indices)
    partition.sum_by_branch(samples, statistics, branch_indices, node.value, sums)
    partition.compute_branch_fractions(sums, node, fractions)
    node.first_child, children = sizes[_NODES], output.nodes[sizes[_NODES] :]
    sizes[_NODES] += node.branch_count
    sizes[_CLASS_WEIGHTS] = partition.build_child_nodes(
        sums, node, parameters, fractions, children, output.class_weights, sizes[_CLASS_WEIGHTS]
    )
    sample_count = as_int(0)
    for branch in range(node.branch_count):
        cursors[branch] = stop + sample_count if children[branch].is_splittable else -1
        if children[branch].is_splittable:
            pending_nodes[pending_count, _NODE_INDEX] = node.first_child + branch
            pending_nodes[pending_count, _SAMPLE_OFFSET] = start + sample_count
            pending_count, sample_count = pending_count + 1, sample_count + children[branch].sample_count
            if stop + sample_count >= len(all_samples):
                return -1
    if sample_count:
        source = (samples, statistics, branch_indices, node, parameters.uses_fractional_instances)
        partition.partition_samples(*source, fractions, cursors, all_samples, all_statistics)
        _copy_samples(all_samples, all_statistics, stop, sample_count, stack, start)
    return pending_count


@jit_kernel
def grow_subtrees(
    keys: Array,
    samples: Array,
    sample_statistics: Array,
    starts: Array,
    features: Array,
    parameter_array: Array,
    split_infos: Array,
    split_values: Array,
    presorted: PresortedRows,
    stack: NodeStack,
    buffers: SplitBuffers,
    output: SubtreeBuffers,
) -> bool:
    """Grow the first `len(starts)` nodes of `output` by exact greedy search, depth-first.

    Returns False if `stack` or `output` is too small.

    keys : int64 (features, rows)
    samples, sample_statistics : SAMPLE_DTYPE (samples,) and float64 (samples, 3 or 0)
    starts : int64 (roots,), the offset of each root's samples
    features, parameter_array : FEATURE_DTYPE (features,) and GROWTH_PARAMETERS_DTYPE (1,)
    split_infos, split_values : SPLIT_INFO_DTYPE (features,) with `split_offset` set, and KEY_VALUE_DTYPE (n,)
    """
    parameters, sizes, pending_nodes = parameter_array[0], output.sizes, stack.pending_nodes
    for root in range(len(starts)):
        row_count = output.nodes[root].sample_count
        _presort_rows(keys, samples[starts[root] : starts[root] + row_count], presorted, buffers.sorting)
        _copy_samples(samples, sample_statistics, starts[root], row_count, stack, as_int(0))
        for row in range(row_count):
            stack.samples[row].row_index = row
        pending_nodes[0, _NODE_INDEX], pending_nodes[0, _SAMPLE_OFFSET], pending_count = root, 0, as_int(1)
        while pending_count:
            pending_count -= 1
            node = output.nodes[pending_nodes[pending_count, _NODE_INDEX]]
            start = pending_nodes[pending_count, _SAMPLE_OFFSET]
            _find_node_split(node, start, features, parameters, presorted, stack, buffers, split_infos, split_values)
            if not node.branch_count:
                continue
            if (
                sizes[_NODES] + node.branch_count > len(output.nodes)
                or sizes[_SPLIT_VALUES] + node.split_size > len(output.split_values)
                or sizes[_CLASS_WEIGHTS] + node.branch_count * node.class_count > len(output.class_weights)
            ):
                return False
            for index in range(node.split_size):
                output.split_values[sizes[_SPLIT_VALUES] + index] = split_values[node.split_offset + index]
            node.split_offset = sizes[_SPLIT_VALUES]
            sizes[_SPLIT_VALUES] += node.split_size
            is_categorical, feature_keys = features[node.feature].is_categorical, presorted.keys[node.feature]
            pending_count = _apply_split(
                node, start, pending_count, is_categorical, parameters, feature_keys, stack, output
            )
            if pending_count < 0:
                return False
    return True
