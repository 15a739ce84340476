"""A second round of binning, over the unsorted exact values of a task's candidate bins.

The range of those values is divided into *sub-bins* of equal width, which form the histogram of a virtual
feature: its missing values, the bins below the range, the sub-bins, and the bins above. `select_candidate_bins`
bounds them like any bins. Each skipped sub-bin then collapses to one key, so few values remain to be sorted.
"""

import math

import numpy as np

from polars_dm.core.jit import as_int, jit_inline, jit_kernel
from polars_dm.models.tree.kernels import dtypes
from polars_dm.models.tree.kernels.dtypes import BIN_NEEDS_REFINEMENT, RESIDUAL_SUM, ROW_COUNT, SUM_SQUARES, Array

_BELOW, _FIRST_SUB_BIN = 1, 2


@jit_inline
def _to_coordinate(key: int, is_float: int) -> float:
    """A non-decreasing function of `key` that is linear in its value, and finite."""
    if is_float:
        return math.copysign(min(np.int64(abs(key)).view(np.float64), 1e300), float(key))
    return float(key)


@jit_kernel
def build_sub_histograms(
    tasks: Array,
    entry_ranges: Array,
    entries: Array,
    histograms: Array,
    histogram_indices: Array,
    bin_actions: Array,
    bin_upper_bounds: Array,
    features: Array,
    class_count: int,
    entry_sub_bins: Array,
    sub_histograms: Array,
    max_keys: Array,
    sub_bin_actions: Array,
) -> None:
    """Add each task's entries and unrefined bins to its sub-histogram. The inputs are those of `run_split_tasks`.

    entry_sub_bins : uint16 (entries,), output
    sub_histograms : float64 (tasks, sub-bins, statistics), zeroed
    max_keys : int64 (tasks, sub-bins), filled with `MIN_KEY`. Receives the largest key of each sub-bin's entries.
    sub_bin_actions : uint8 (tasks, sub-bins). Marks those that hold an unrefined bin, which must not collapse.
    """
    above, statistic_count = sub_histograms.shape[1] - 1, sub_histograms.shape[2]
    for task in range(len(tasks)):
        node, feature, ranges = tasks[task].node, features[tasks[task].feature], entry_ranges[task]
        is_float, min_key, max_key = feature.is_float, as_int(dtypes.MISSING_KEY), as_int(dtypes.MIN_KEY)
        for partition in range(len(ranges)):
            for index in range(np.uint64(ranges[partition, 0]), np.uint64(ranges[partition, 1])):
                min_key, max_key = min(min_key, entries[index].key), max(max_key, entries[index].key)
        low = _to_coordinate(min_key, is_float)
        scale = (above - _FIRST_SUB_BIN - 0.5) / max(_to_coordinate(max_key, is_float) - low, 1e-300)
        for partition in range(len(ranges)):
            for index in range(np.uint64(ranges[partition, 0]), np.uint64(ranges[partition, 1])):
                entry = entries[index]
                sub_bin = np.uint64(_FIRST_SUB_BIN + int((_to_coordinate(entry.key, is_float) - low) * scale))
                entry_sub_bins[index], max_keys[task, sub_bin] = sub_bin, max(max_keys[task, sub_bin], entry.key)
                sub_histograms[task, sub_bin, np.uint64(entry.label)] += entry.weight
                if statistic_count > class_count:
                    sub_histograms[task, sub_bin, class_count + ROW_COUNT] += entry.row_count
                if statistic_count > class_count + RESIDUAL_SUM and entry.weight > 0:
                    # No threshold divides an entry, so its variance does not matter to the bounds.
                    square = entry.residual_sum * (entry.residual_sum / entry.weight)
                    sub_histograms[task, sub_bin, class_count + RESIDUAL_SUM] += entry.residual_sum
                    sub_histograms[task, sub_bin, class_count + SUM_SQUARES] += square
        histogram = histograms[histogram_indices[node]]
        for bin_index in range(feature.bin_offset, feature.bin_offset + feature.bin_count):
            if bin_actions[node, bin_index] == BIN_NEEDS_REFINEMENT:
                continue
            key = bin_upper_bounds[bin_index]
            position = 0 if bin_index == feature.bin_offset else _BELOW if key < min_key else above
            if min_key <= key <= max_key:
                position = _FIRST_SUB_BIN + int((_to_coordinate(key, is_float) - low) * scale)
            sub_bin_actions[task, position] = BIN_NEEDS_REFINEMENT
            for column in range(statistic_count):
                sub_histograms[task, position, column] += histogram[bin_index, column]


@jit_kernel
def collapse_skipped_sub_bins(
    entry_ranges: Array,
    entries: Array,
    class_count: int,
    entry_sub_bins: Array,
    sub_histograms: Array,
    max_keys: Array,
    sub_bin_actions: Array,
    new_entries: Array,
    new_ranges: Array,
) -> None:
    """Copy the entries of the selected sub-bins, and write one entry per class for each of the others.

    new_entries, new_ranges : VALUE_STATS_DTYPE (entries,) and int64 (tasks, 1, 2), output
    """
    size, statistic_count = 0, sub_histograms.shape[2]
    for task in range(len(entry_ranges)):
        ranges, actions, new_ranges[task, 0, 0] = entry_ranges[task], sub_bin_actions[task], size
        for partition in range(len(ranges)):
            for index in range(np.uint64(ranges[partition, 0]), np.uint64(ranges[partition, 1])):
                if actions[entry_sub_bins[index]] != dtypes.BIN_SKIPPED:
                    new_entries[np.uint64(size)] = entries[index]
                    size += 1
        for sub_bin in range(_FIRST_SUB_BIN, len(actions) - 1):
            sums, is_first = sub_histograms[task, sub_bin], True
            for label in range(class_count if actions[sub_bin] == dtypes.BIN_SKIPPED else 0):
                if sums[label] > 0:
                    entry, size = new_entries[size], size + 1
                    entry.key, entry.label, entry.weight = max_keys[task, sub_bin], label, sums[label]
                    entry.row_count, entry.residual_sum = sums[label], 0.0
                    if statistic_count > class_count:
                        entry.row_count, is_first = sums[class_count + ROW_COUNT] * is_first, False
                    if statistic_count > class_count + RESIDUAL_SUM:
                        entry.residual_sum = sums[class_count + RESIDUAL_SUM]
        new_ranges[task, 0, 1] = size
