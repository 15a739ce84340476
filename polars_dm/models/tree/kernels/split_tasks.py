"""The split search of large nodes, on exact histograms that combine bin statistics with refined bins."""

from polars_dm.core.jit import as_int, jit_inline, jit_kernel
from polars_dm.models.tree.kernels import dtypes
from polars_dm.models.tree.kernels.buffers import SplitBuffers
from polars_dm.models.tree.kernels.dtypes import BIN_NEEDS_REFINEMENT, BIN_SKIPPED, ROW_COUNT, Array, Record
from polars_dm.models.tree.kernels.histogram import add_value_statistics
from polars_dm.models.tree.kernels.sorting import sort_pairs
from polars_dm.models.tree.kernels.splitting import find_feature_split, select_node_split


@jit_inline
def _add_bin(buffers: SplitBuffers, size: int, statistics: Array, key: int, class_count: int) -> int:
    """Add one bin's `statistics`, float64 (statistics,), as one key. Returns the exact histogram's size."""
    has_row_count, residual_column = len(statistics) > class_count, class_count + dtypes.RESIDUAL_SUM
    row_count = statistics[class_count + ROW_COUNT] if has_row_count else 0.0
    residual_sum = statistics[residual_column] if len(statistics) > residual_column else 0.0
    for label in range(class_count):
        weight = statistics[label]
        if weight > 0:
            sums = (weight, row_count if has_row_count else weight, residual_sum)
            size = add_value_statistics(buffers.histogram, size, buffers.last_indices, key, label, sums)
            row_count = 0.0  # A bin has one row count for all classes, so its first entry gets it.
    return size


@jit_inline
def assemble_exact_histogram(
    buffers: SplitBuffers,
    feature: Record,
    histogram: Array,
    bin_actions: Array,
    bin_upper_bounds: Array,
    entries: Array,
    entry_ranges: Array,
    class_count: int,
) -> int:
    """Merge one node's `histogram` and a task's refined `entries` into `buffers.histogram`. Returns its size.

    Consecutive skipped bins become one key. The thresholds on both sides of it are valid but not optimal.
    """
    pairs, entry_count = buffers.sorting.pairs, as_int(0)
    for partition in range(len(entry_ranges)):
        for index in range(entry_ranges[partition, 0], entry_ranges[partition, 1]):
            pairs[entry_count].key, pairs[entry_count].value = entries[index].key, index
            entry_count += 1
    sort_pairs(buffers.sorting, entry_count)
    size, rank, key = as_int(0), 0, dtypes.MISSING_KEY
    for step in range(1, feature.bin_count + 1):
        bin_index = feature.bin_offset + (step if step < feature.bin_count else 0)  # Missing values go last.
        upper_bound, action = bin_upper_bounds[bin_index], bin_actions[bin_index]
        is_range = step < feature.bin_count and not feature.one_value_per_bin
        if is_range and action == BIN_NEEDS_REFINEMENT:
            while rank < entry_count and pairs[rank].key <= upper_bound:
                entry = entries[pairs[rank].value]
                sums = (entry.weight, entry.row_count, entry.residual_sum)
                size = add_value_statistics(buffers.histogram, size, buffers.last_indices, entry.key, entry.label, sums)
                rank += 1
            continue
        if not (is_range and step > 1 and action == bin_actions[bin_index - 1] == BIN_SKIPPED):
            key = upper_bound
        size = _add_bin(buffers, size, histogram[bin_index], key, class_count)
    return size


@jit_kernel
def run_split_tasks(
    tasks: Array,
    entry_ranges: Array,
    entries: Array,
    histograms: Array,
    histogram_indices: Array,
    bin_actions: Array,
    bin_upper_bounds: Array,
    nodes: Array,
    features: Array,
    parameter_array: Array,
    split_infos: Array,
    split_values: Array,
    buffers: SplitBuffers,
) -> None:
    """Assemble each task's exact histogram, and update its split info by exact greedy search.

    tasks : SPLIT_TASK_DTYPE (tasks,)
    entry_ranges : int64 (tasks, partitions, 2), the (start, stop) in `entries` from each data partition
    entries : VALUE_STATS_DTYPE (n,), from `build_exact_histograms`
    histograms, histogram_indices : float64 (any, bins, statistics) and each node's index in it, int64 (nodes,)
    bin_actions, bin_upper_bounds : uint8 (nodes, bins) and int64 (bins,)
    nodes, features, parameter_array : NODE_DTYPE (nodes,), FEATURE_DTYPE (features,), GROWTH_PARAMETERS_DTYPE (1,)
    split_infos, split_values : SPLIT_INFO_DTYPE (nodes, features) and KEY_VALUE_DTYPE (n,), updated
    """
    parameters = parameter_array[0]
    for index in range(len(tasks)):
        task, ranges = tasks[index], entry_ranges[index]
        feature, split = features[task.feature], split_infos[task.node, task.feature]
        histogram, actions = histograms[histogram_indices[task.node]], bin_actions[task.node]
        size = assemble_exact_histogram(
            buffers, feature, histogram, actions, bin_upper_bounds, entries, ranges, parameters.class_count
        )
        key_range = (task.min_key, task.max_key)
        find_feature_split(buffers, size, key_range, feature, nodes[task.node], parameters, split, split_values)


@jit_kernel
def select_node_splits(split_infos: Array, features: Array, nodes: Array, parameter_array: Array) -> None:
    """Run `select_node_split` on each of `nodes`. The arrays are those of `run_split_tasks`."""
    for index in range(len(nodes)):
        select_node_split(split_infos[index], features, nodes[index], parameter_array[0])
