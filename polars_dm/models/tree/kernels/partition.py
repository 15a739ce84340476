"""Applying splits: assign samples to branches, build the child nodes, and partition the samples.

A split with b branches has b + 2 *branch indices*: its branches, b for a level that it does not list, and
b + 1 for a missing value. The last two are resolved to real branches once the branch weights are known.
The `*_for_nodes` kernels run one step for several nodes, whose samples are `starts[i]` to `stops[i]`.
"""

import math

import numpy as np

from polars_dm.core.arrays import TIE_TOLERANCE
from polars_dm.core.jit import as_int, jit_helper, jit_inline, jit_kernel
from polars_dm.models.tree.kernels import dtypes
from polars_dm.models.tree.kernels.criterion import MIN_SIZE_TOLERANCE
from polars_dm.models.tree.kernels.dtypes import (
    BRANCH_STATISTIC_COUNT,
    MAX_TARGET,
    NEGATED_MIN_TARGET,
    SAMPLE_COUNT,
    Array,
    Record,
)
from polars_dm.models.tree.kernels.histogram import get_sample_statistics

EVERY_BRANCH = -1
_DEPENDS_ON_KEY = -1


@jit_inline
def _find_branch(key: int, values: Array, branch_count: int, is_categorical: int) -> int:
    """Find the branch index of `key` by branchless binary search in one split's `values`."""
    if key == dtypes.MISSING_KEY:
        return branch_count + 1
    if not len(values):
        return 0
    index, length = 0, len(values)
    while length > 1:
        half = length >> 1
        index += half * (values[np.uint64(index + half - 1)].key < key)
        length -= half
    pair = values[np.uint64(index)]
    if is_categorical:
        return pair.value if pair.key == key else branch_count
    return index + (pair.key < key)


@jit_helper
def assign_branches(
    keys: Array, samples: Array, node: Record, is_categorical: int, split_values: Array, branch_indices: Array
) -> None:
    """Fill `branch_indices`, int32 (samples,), from the split feature's `keys`, int64 (rows,)."""
    values, branch_count = split_values[node.split_offset :][: node.split_size], node.branch_count
    for index in range(len(samples)):
        key = keys[np.uint64(samples[index].row_index)]
        branch_indices[index] = _find_branch(key, values, branch_count, is_categorical)


@jit_inline
def _sum_class_weights(branch_sums: Array, branch: int) -> float:
    weight = 0.0
    for label in range(branch_sums.shape[1] - BRANCH_STATISTIC_COUNT):
        weight += branch_sums[branch, label]
    return weight


@jit_inline
def _count_in_register(samples: Array, branch_indices: Array, class_count: int, branch_sums: Array) -> None:
    """Count up to 8 (branch, class) pairs in the bytes of one word, which avoids store-to-load dependencies."""
    for start in range(0, len(samples), 255):
        counts = as_int(0)
        for index in range(np.uint64(start), np.uint64(min(start + 255, len(samples)))):
            counts += as_int(1) << 8 * (branch_indices[index] * class_count + samples[index].label)
        for branch in range(len(branch_sums)):
            for label in range(class_count):
                branch_sums[branch, label] += counts & 255
                counts >>= 8


@jit_helper
def sum_by_branch(
    samples: Array, sample_statistics: Array, branch_indices: Array, node_mean: float, branch_sums: Array
) -> None:
    """Overwrite `branch_sums`, float64 (branches + 2, classes + 6), with the sums of one node's samples."""
    class_count = branch_sums.shape[1] - BRANCH_STATISTIC_COUNT
    for branch in range(len(branch_sums)):
        for column in range(branch_sums.shape[1]):
            branch_sums[branch, column] = 0.0 if column < class_count + NEGATED_MIN_TARGET else -math.inf
    if not sample_statistics.shape[1]:
        if len(branch_sums) * class_count <= 8:
            _count_in_register(samples, branch_indices, class_count, branch_sums)
        else:
            for index in range(len(samples)):
                branch_sums[np.uint64(branch_indices[index]), np.uint64(samples[index].label)] += 1.0
        for branch in range(len(branch_sums)):
            sums = branch_sums[branch, class_count:]
            sums[dtypes.ROW_COUNT] = sums[SAMPLE_COUNT] = _sum_class_weights(branch_sums, branch)
        return
    for index in range(len(samples)):
        sums, target = branch_sums[np.uint64(branch_indices[index])], sample_statistics[index, dtypes.SAMPLE_TARGET]
        weight, row_count, residual = get_sample_statistics(sample_statistics, index, node_mean)
        sums[np.uint64(samples[index].label)] += weight
        sums[class_count + dtypes.ROW_COUNT] += row_count
        sums[class_count + SAMPLE_COUNT] += 1.0
        sums[class_count + dtypes.RESIDUAL_SUM] += residual
        sums[class_count + dtypes.SUM_SQUARES] += residual * (target - node_mean)
        sums[class_count + NEGATED_MIN_TARGET] = max(sums[class_count + NEGATED_MIN_TARGET], -target)
        sums[class_count + MAX_TARGET] = max(sums[class_count + MAX_TARGET], target)


@jit_inline
def _initialize_leaf(
    sums: Array, parent: Record, parameters: Record, leaf: Record, class_weights: Array, size: int
) -> int:
    """Fill `leaf` from one row of `branch_sums`. Appends to `class_weights[:size]`, and returns the new size."""
    criterion, statistics = parameters.criterion, sums[parameters.class_count :]
    weight = majority_weight = impurity = 0.0
    leaf.class_offset, leaf.value = size, parent.value
    for label in range(parameters.class_count):
        weight += sums[label]
    for label in range(parameters.class_count if criterion != dtypes.VARIANCE else 0):
        if sums[label] > 0:
            class_weights[size].label, class_weights[size].weight = label, sums[label]
            size, fraction = size + 1, sums[label] / weight
            impurity += fraction * (-math.log2(fraction) if criterion == dtypes.ENTROPY else 1 - fraction)
            if sums[label] > majority_weight * (1 + TIE_TOLERANCE):
                majority_weight, leaf.value = sums[label], label
    leaf.class_count, leaf.errors = size - leaf.class_offset, max(weight - majority_weight, 0.0)
    is_impure = leaf.errors > MIN_SIZE_TOLERANCE if parameters.uses_fractional_instances else leaf.class_count > 1
    if criterion == dtypes.VARIANCE and weight > 0:
        # The target's range bounds the mean and the variance (Popoviciu), which removes rounding error.
        low, high = -statistics[NEGATED_MIN_TARGET], statistics[MAX_TARGET]
        shift, mean_square = statistics[dtypes.RESIDUAL_SUM] / weight, statistics[dtypes.SUM_SQUARES] / weight
        leaf.value = min(max(parent.value + shift, low), high)
        impurity = min(max(mean_square - shift * shift, 0.0), (high - low) ** 2 / 4)
        leaf.errors, is_impure = impurity * weight, low < high
    leaf.weight, leaf.row_count, leaf.impurity = weight, statistics[dtypes.ROW_COUNT], impurity
    leaf.sample_count, leaf.depth = statistics[SAMPLE_COUNT], parent.depth + 1
    leaf.feature = leaf.missing_branch = leaf.default_branch = -1
    leaf.branch_count = leaf.first_child = leaf.split_offset = leaf.split_size = 0
    leaf.gain = leaf.penalty = 0.0
    has_rows = leaf.row_count >= 2 * parameters.min_leaf - MIN_SIZE_TOLERANCE
    leaf.is_splittable = is_impure and has_rows and leaf.depth < parameters.max_depth
    return size


@jit_inline
def resolve_branch(node: Record, branch_index: int, uses_fractional_instances: int) -> int:
    """Return the branch that receives `branch_index`, or `EVERY_BRANCH`."""
    if branch_index < node.branch_count:
        return branch_index
    if branch_index > node.branch_count and node.missing_branch >= 0:
        return node.missing_branch
    return EVERY_BRANCH if uses_fractional_instances else node.default_branch


@jit_inline
def compute_branch_fractions(branch_sums: Array, node: Record, fractions: Array) -> None:
    """Fill `fractions`, float64 (branches,), by routed weight, and make the heaviest branch the default."""
    total_weight, node.default_branch = 0.0, 0
    for branch in range(node.branch_count):
        fractions[branch] = _sum_class_weights(branch_sums, branch)
        total_weight += fractions[branch]
        if fractions[branch] > fractions[node.default_branch] * (1 + TIE_TOLERANCE):
            node.default_branch = branch
    for branch in range(node.branch_count):
        fractions[branch] = fractions[branch] / total_weight if total_weight > 0 else 1 / node.branch_count


@jit_helper
def build_child_nodes(
    branch_sums: Array,
    node: Record,
    parameters: Record,
    fractions: Array,
    children: Array,
    class_weights: Array,
    size: int,
) -> int:
    """Add unlisted and missing values to `branch_sums`, and fill `children`, NODE_DTYPE (branches,).

    Appends to `class_weights[:size]`, and returns the new size.
    """
    count_column = parameters.class_count + SAMPLE_COUNT
    for branch in range(node.branch_count):
        sums = branch_sums[branch]
        for source in range(node.branch_count, node.branch_count + 2):
            destination = resolve_branch(node, source, parameters.uses_fractional_instances)
            fraction = fractions[branch] if destination == EVERY_BRANCH else 1.0 * (destination == branch)
            if fraction > 0 and branch_sums[source, count_column] > 0:
                for column in range(count_column):
                    sums[column] += fraction * branch_sums[source, column]
                sums[count_column] += branch_sums[source, count_column]
                for column in range(parameters.class_count + NEGATED_MIN_TARGET, len(sums)):
                    sums[column] = max(sums[column], branch_sums[source, column])
        size = _initialize_leaf(sums, node, parameters, children[branch], class_weights, size)
    return size


@jit_helper
def partition_samples(
    samples: Array,
    statistics: Array,
    branch_indices: Array,
    node: Record,
    uses_fractional_instances: int,
    fractions: Array,
    cursors: Array,
    new_samples: Array,
    new_statistics: Array,
) -> None:
    """Stable partition: copy each sample to its branch's position in `cursors`, int64 (branches,).

    A cursor of -1 drops the branch's samples. The last element of `new_samples` must be unused.
    """
    branch_count = node.branch_count
    if branch_count == 2 and not statistics.shape[1]:
        # Two cursors fit in registers. Bit i of `is_right_mask` is the branch of branch index i.
        left, right = cursors[0], cursors[1]
        is_right_mask = 2 | (node.default_branch & 1) << 2 | (resolve_branch(node, as_int(3), as_int(0)) & 1) << 3
        left_step, right_step = as_int(left >= 0), as_int(right >= 0)
        for index in range(len(samples)):
            is_right = is_right_mask >> branch_indices[index] & 1
            new_samples[left + ((right - left) & -is_right)] = samples[index]
            left, right = left + (left_step & ~is_right), right + (right_step & is_right)
        cursors[0], cursors[1] = left, right
        return
    for index in range(len(samples)):
        destination = as_int(branch_indices[index])
        if destination >= branch_count:
            destination = resolve_branch(node, destination, uses_fractional_instances)
        if not statistics.shape[1]:
            cursor = cursors[np.uint64(destination)]
            # A dropped sample is written to index -1, which avoids a mispredicted branch.
            new_samples[cursor] = samples[index]
            cursors[np.uint64(destination)] = cursor + (cursor >= 0)
            continue
        for branch in range(max(destination, 0), branch_count if destination == EVERY_BRANCH else destination + 1):
            cursor, fraction = cursors[branch], fractions[branch] if destination == EVERY_BRANCH else 1.0
            if cursor >= 0 and fraction > 0:
                new_samples[cursor], cursors[branch] = samples[index], cursor + 1
                source, copy = statistics[index], new_statistics[cursor]
                copy[dtypes.SAMPLE_WEIGHT] = source[dtypes.SAMPLE_WEIGHT] * fraction
                copy[dtypes.SAMPLE_ROW_COUNT] = source[dtypes.SAMPLE_ROW_COUNT] * fraction
                copy[dtypes.SAMPLE_TARGET] = source[dtypes.SAMPLE_TARGET]


@jit_kernel
def assign_branches_for_nodes(
    keys: Array,
    binned_columns: Array,
    samples: Array,
    starts: Array,
    stops: Array,
    nodes: Array,
    features: Array,
    bin_upper_bounds: Array,
    split_values: Array,
    branch_by_bin: Array,
    branch_indices: Array,
) -> None:
    """Assign branches through a table by bin, reading a sample's 8-byte key only if a threshold divides its bin.

    keys, binned_columns : int64 and uint8 (features, rows)
    samples, branch_indices : SAMPLE_DTYPE and int32 (samples,), the output
    starts, stops, nodes : int64, int64 and NODE_DTYPE (nodes,)
    features, bin_upper_bounds : FEATURE_DTYPE (features,) and int64 (bins,)
    split_values : KEY_VALUE_DTYPE (n,)
    branch_by_bin : int64 (MAX_BINS + 1,), scratch
    """
    for node_index in range(len(nodes)):
        node, feature = nodes[node_index], features[nodes[node_index].feature]
        values, edges = split_values[node.split_offset :][: node.split_size], bin_upper_bounds[feature.bin_offset :]
        branch_count, is_categorical = node.branch_count, feature.is_categorical
        for bin_index in range(feature.bin_count):
            branch = _find_branch(edges[bin_index], values, branch_count, is_categorical)
            if bin_index and not feature.one_value_per_bin:
                is_inner = 1 < bin_index < feature.bin_count - 1 and not is_categorical
                if not is_inner or branch != _find_branch(
                    edges[bin_index - 1] + 1, values, branch_count, is_categorical
                ):
                    branch = _DEPENDS_ON_KEY
            branch_by_bin[bin_index] = branch
        feature_keys, column = keys[node.feature], binned_columns[node.feature]
        for index in range(np.uint64(starts[node_index]), np.uint64(stops[node_index])):
            row = np.uint64(samples[index].row_index)
            branch = branch_by_bin[column[row]]
            if branch == _DEPENDS_ON_KEY:
                branch = _find_branch(feature_keys[row], values, branch_count, is_categorical)
            branch_indices[index] = branch


@jit_kernel
def sum_by_branch_for_nodes(
    samples: Array,
    statistics: Array,
    branch_indices: Array,
    starts: Array,
    stops: Array,
    nodes: Array,
    sum_offsets: Array,
    branch_sums: Array,
) -> None:
    """Run `sum_by_branch` for each node.

    samples, statistics, branch_indices : SAMPLE_DTYPE (samples,), float64 (samples, 3 or 0), int32 (samples,)
    starts, stops, nodes : int64, int64 and NODE_DTYPE (nodes,)
    sum_offsets : int64 (nodes,), each node's first row in `branch_sums`
    branch_sums : float64 (children + 2 * nodes, classes + 6), output
    """
    for index in range(len(nodes)):
        start, stop, node = starts[index], stops[index], nodes[index]
        sums = branch_sums[sum_offsets[index] : sum_offsets[index] + node.branch_count + 2]
        sum_by_branch(samples[start:stop], statistics[start:stop], branch_indices[start:stop], node.value, sums)


@jit_kernel
def build_children_for_nodes(
    branch_sums: Array,
    nodes: Array,
    parameter_array: Array,
    updates_fractions: bool,
    fractions: Array,
    children: Array,
    class_weights: Array,
) -> int:
    """Run `build_child_nodes` for each node, and return the number of `class_weights` written.

    branch_sums : float64 (children + 2 * nodes, classes + 6), modified
    nodes, parameter_array : NODE_DTYPE (nodes,) and GROWTH_PARAMETERS_DTYPE (1,)
    fractions : float64 (children,). If `updates_fractions`, an output, as is each node's `default_branch`.
    children, class_weights : NODE_DTYPE (children,) and CLASS_WEIGHT_DTYPE (children * classes,), output
    """
    size, child, parameters = as_int(0), 0, parameter_array[0]
    for index in range(len(nodes)):
        node, sums = nodes[index], branch_sums[child + 2 * index :]
        if updates_fractions:
            compute_branch_fractions(sums, node, fractions[child:])
        size = build_child_nodes(sums, node, parameters, fractions[child:], children[child:], class_weights, size)
        child += node.branch_count
    return size


@jit_kernel
def count_child_samples(
    branch_sizes: Array, nodes: Array, uses_fractional_instances: int, fractions: Array, child_sizes: Array
) -> None:
    """Count the samples that `partition_samples` gives to each child.

    branch_sizes : int64 (children + 2 * nodes,), the sample count of each branch index
    nodes : NODE_DTYPE (nodes,)
    fractions, child_sizes : float64 and int64 (children,), the output
    """
    child = 0
    for index in range(len(nodes)):
        node, sizes = nodes[index], branch_sizes[child + 2 * index :]
        for branch in range(node.branch_count):
            child_sizes[child] = sizes[branch]
            for source in range(node.branch_count, node.branch_count + 2):
                destination = resolve_branch(node, source, uses_fractional_instances)
                if destination == branch or (destination == EVERY_BRANCH and fractions[child] > 0):
                    child_sizes[child] += sizes[source]
            child += 1


@jit_kernel
def partition_samples_for_nodes(
    samples: Array,
    statistics: Array,
    branch_indices: Array,
    starts: Array,
    stops: Array,
    nodes: Array,
    first_children: Array,
    uses_fractional_instances: int,
    fractions: Array,
    cursors: Array,
    new_samples: Array,
    new_statistics: Array,
) -> None:
    """Run `partition_samples` for each node.

    samples, statistics, branch_indices : SAMPLE_DTYPE (samples,), float64 (samples, 3 or 0), int32 (samples,)
    starts, stops, nodes, first_children : int64, int64, NODE_DTYPE and int64 (nodes,)
    fractions, cursors : float64 and int64 (children,). The cursors are advanced.
    new_samples, new_statistics : the output, with one more row than the children have samples
    """
    for index in range(len(nodes)):
        start, stop, child = starts[index], stops[index], first_children[index]
        source = (samples[start:stop], statistics[start:stop], branch_indices[start:stop], nodes[index])
        partition_samples(
            *source, uses_fractional_instances, fractions[child:], cursors[child:], new_samples, new_statistics
        )
