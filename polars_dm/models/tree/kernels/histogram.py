"""Building histograms (statistics per bin) and exact histograms (statistics per key and class)."""

import numpy as np

from polars_dm.core.jit import as_int, jit_inline, jit_kernel, prefetch
from polars_dm.models.tree.kernels import dtypes
from polars_dm.models.tree.kernels.dtypes import RESIDUAL_SUM, ROW_COUNT, SAMPLE_TARGET, SUM_SQUARES, Array
from polars_dm.models.tree.kernels.sorting import SortBuffers, sort_pairs

_PREFETCH_DISTANCE = 16


@jit_inline
def get_sample_statistics(statistics: Array, index: int, node_mean: float) -> tuple[float, float, float]:
    """Return a sample's weight, row count and weighted residual."""
    if not statistics.shape[1]:
        return 1.0, 1.0, 0.0
    weight, target = statistics[index, dtypes.SAMPLE_WEIGHT], statistics[index, SAMPLE_TARGET]
    return weight, statistics[index, dtypes.SAMPLE_ROW_COUNT], weight * (target - node_mean)


@jit_inline
def add_value_statistics(
    histogram: Array, size: int, last_indices: Array, key: int, label: int, sums: tuple[float, float, float]
) -> int:
    """Add (weight, row count, residual sum) to an exact histogram, and return its new size.

    Equal keys merge if they are consecutive. `last_indices`, int64 (classes,), caches the index of each class's
    last entry. It needs no reset, because the cached entry is verified.
    """
    weight, row_count, residual_sum = sums
    index = last_indices[np.uint64(label)]
    if index < size:
        entry = histogram[np.uint64(index)]
        if entry.key == key and entry.label == label:
            entry.weight += weight
            entry.row_count += row_count
            entry.residual_sum += residual_sum
            return size
    last_indices[np.uint64(label)] = size
    entry = histogram[np.uint64(size)]
    entry.key, entry.label = key, label
    entry.weight, entry.row_count, entry.residual_sum = sums
    return size + 1


@jit_kernel
def build_histograms(
    binned_rows: Array,
    samples: Array,
    sample_statistics: Array,
    starts: Array,
    stops: Array,
    node_means: Array,
    bin_offsets: Array,
    class_count: int,
    counts: Array,
    histograms: Array,
) -> None:
    """Add each range of samples to its histogram, row-wise, with software prefetching.

    binned_rows : uint8 (rows, features)
    samples, sample_statistics : SAMPLE_DTYPE (samples,) and float64 (samples, 3 or 0)
    starts, stops, node_means : int64, int64 and float64 (ranges,)
    bin_offsets : uint64 (features,)
    counts : uint32 (classes, bins), zeroed scratch for unit weights. It is half the size, to fit the L1 cache.
    histograms : float64 (ranges, bins, statistics), accumulated into
    """
    row_size, statistic_count = binned_rows.shape[1], np.uint64(histograms.shape[2])
    count_column, residual_column = np.uint64(class_count + ROW_COUNT), np.uint64(class_count + RESIDUAL_SUM)
    for node in range(len(starts)):
        histogram, node_mean, last_index = histograms[node], node_means[node], stops[node] - 1
        for index in range(starts[node], stops[node]):
            offset = samples[np.uint64(min(index + _PREFETCH_DISTANCE, last_index))].row_index * row_size
            prefetch(binned_rows, offset)
            prefetch(binned_rows, offset + row_size - 1)
            row, label = binned_rows[np.uint64(samples[index].row_index)], np.uint64(samples[index].label)
            if not sample_statistics.shape[1]:
                class_counts = counts[label]
                for feature in range(np.uint64(row_size)):
                    class_counts[bin_offsets[feature] + row[feature]] += 1
                continue
            weight, row_count, residual = get_sample_statistics(sample_statistics, index, node_mean)
            square = residual * (sample_statistics[index, SAMPLE_TARGET] - node_mean)
            for feature in range(np.uint64(row_size)):
                bin_index = bin_offsets[feature] + row[feature]
                histogram[bin_index, label] += weight
                histogram[bin_index, count_column] += row_count
                if statistic_count > residual_column:
                    histogram[bin_index, residual_column] += residual
                    histogram[bin_index, np.uint64(class_count + SUM_SQUARES)] += square
        for bin_index in range(np.uint64(0 if sample_statistics.shape[1] else len(histogram))):
            for column in range(np.uint64(class_count)):
                histogram[bin_index, column] += counts[column, bin_index]
                counts[column, bin_index] = 0


@jit_kernel
def subtract_histograms(
    parent_histograms: Array, parents: Array, sibling_histograms: Array, siblings: Array, histograms: Array
) -> None:
    """Histogram subtraction: compute each node's histogram as its parent's minus its sibling's.

    parent_histograms, sibling_histograms : float64 (any, bins, statistics)
    parents, siblings : int64 (nodes,), indices into those
    histograms : float64 (nodes, bins, statistics), output
    """
    for node in range(len(histograms)):
        parent, sibling = parent_histograms[parents[node]].flat, sibling_histograms[siblings[node]].flat
        histogram = histograms[node].flat
        for index in range(np.uint64(histograms[node].size)):
            histogram[index] = parent[index] - sibling[index]


@jit_kernel
def build_exact_histograms(
    keys: Array,
    binned_columns: Array,
    samples: Array,
    sample_statistics: Array,
    tasks: Array,
    starts: Array,
    stops: Array,
    node_means: Array,
    bin_actions: Array,
    features: Array,
    buffers: SortBuffers,
    last_indices: Array,
    entries: Array,
    sizes: Array,
    sorts_all: bool,
) -> None:
    """For each task, select the samples in `BIN_NEEDS_REFINEMENT` bins, sort them by key and aggregate them.

    keys, binned_columns : int64 and uint8 (features, rows)
    samples, sample_statistics : SAMPLE_DTYPE (samples,) and float64 (samples, 3 or 0)
    tasks : SPLIT_TASK_DTYPE (tasks,)
    starts, stops, node_means : int64, int64 and float64 (nodes,)
    bin_actions : uint8 (nodes, bins)
    features : FEATURE_DTYPE (features,)
    buffers : needs a capacity of one more than the samples that any task selects
    last_indices : int64 (classes,), scratch, not negative
    entries, sizes : VALUE_STATS_DTYPE (n,) and int64 (tasks,). Receive the concatenated exact histograms.
    sorts_all : if false, features with gain bounds stay unsorted, since sub-bins will discard most of their values
    """
    pairs, entry_count = buffers.pairs, 0
    for task in range(len(tasks)):
        node, feature = tasks[task].node, tasks[task].feature
        actions, column = bin_actions[node, features[feature].bin_offset :], binned_columns[feature]
        selected_count = as_int(0)
        for index in range(np.uint64(starts[node]), np.uint64(stops[node] if tasks[task].row_count else 0)):
            # Branchless selection: the next sample overwrites one that is not selected.
            pair, row = pairs[np.uint64(selected_count)], samples[index].row_index
            pair.key, pair.value = row, index
            selected_count += actions[column[np.uint64(row)]] == dtypes.BIN_NEEDS_REFINEMENT
        for index in range(np.uint64(selected_count)):
            pairs[index].key = keys[feature, np.uint64(pairs[index].key)]
        if sorts_all or features[feature].needs_full_scan:
            sort_pairs(buffers, selected_count)
        histogram, size = entries[entry_count:], as_int(0)
        for rank in range(selected_count):
            sample, key = pairs[rank].value, pairs[rank].key
            sums = get_sample_statistics(sample_statistics, sample, node_means[node])
            size = add_value_statistics(histogram, size, last_indices, key, as_int(samples[sample].label), sums)
        sizes[task] = size
        entry_count += size
