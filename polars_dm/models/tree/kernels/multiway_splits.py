"""Multiway splits of numeric features: each node discretizes the values into buckets, which act as levels."""

import math
from typing import NamedTuple

import numpy as np

from polars_dm.core.jit import as_int, jit_inline, jit_kernel
from polars_dm.models.tree.kernels import dtypes
from polars_dm.models.tree.kernels.binning import INFINITY_KEY
from polars_dm.models.tree.kernels.buffers import SplitBuffers
from polars_dm.models.tree.kernels.dtypes import KEY_VALUE_DTYPE, MISSING_KEY, Array, Record
from polars_dm.models.tree.kernels.histogram import add_value_statistics
from polars_dm.models.tree.kernels.split_tasks import assemble_exact_histogram
from polars_dm.models.tree.kernels.splitting import find_feature_split
from polars_dm.stats.binning.equal_depth import assign_equal_depth_bins
from polars_dm.stats.binning.kmeans_1d import fill_cluster_bounds

_assign_equal_depth_bin = jit_inline(assign_equal_depth_bins)


class BucketBuffers(NamedTuple):
    """The distinct finite values of an exact histogram, and the buffers that discretize them."""

    keys: Array
    values: Array
    weights: Array
    thresholds: Array
    bucket_starts: Array
    kmeans_sums: Array
    kmeans_choices: Array

    @classmethod
    def allocate(cls, capacity: int, bucket_count: int) -> BucketBuffers:
        width = capacity + bucket_count + 1
        distinct = (np.empty(capacity, np.int64), np.empty(capacity), np.empty(capacity))
        buckets = (np.empty(bucket_count, KEY_VALUE_DTYPE), np.empty(bucket_count + 1, np.int64))
        return cls(*distinct, *buckets, np.empty((3, width)), np.empty(width, np.int64))


@jit_inline
def _list_distinct_values(histogram: Array, feature: Record, dictionary: Array, buffers: BucketBuffers) -> int:
    """Fill `keys`, `values` and `weights`, and return their length.

    Integers are offsets from the minimum, so that large ones stay distinct in Float64.
    """
    keys, values, count = buffers.keys, buffers.values, 0
    for index in range(len(histogram)):
        key = histogram[index].key
        if key == MISSING_KEY or (feature.is_float and abs(key) == INFINITY_KEY):
            continue
        if not count or key != keys[count - 1]:
            keys[count], buffers.weights[count] = key, 0.0
            if feature.is_float:
                values[count] = math.copysign(np.int64(abs(key)).view(np.float64), key)
            else:
                values[count] = dictionary[key] if len(dictionary) else float(np.uint64(key - keys[0]))
            count += 1
        buffers.weights[count - 1] += histogram[index].weight
    return count


@jit_inline
def _find_equal_width_thresholds(
    buffers: BucketBuffers, value_count: int, bucket_count: int, feature: Record, has_dictionary: bool
) -> int:
    keys, values, thresholds = buffers.keys, buffers.values, buffers.thresholds
    low, high, count = values[0], values[value_count - 1], 0
    for step in range(1, bucket_count):
        edge = low + (high - low) * step / bucket_count
        if not math.isfinite(edge):
            edge = low / bucket_count * (bucket_count - step) + high / bucket_count * step
        if feature.is_float and 1e-10 < high - low < 1e12:
            # Rounding to 12 digits of the range removes the rounding error from a decimal edge.
            scale = 10.0 ** (11 - math.floor(math.log10(high - low)))
            edge = np.rint(edge * scale) / scale if abs(edge) * scale < 2.0**50 else edge
        if has_dictionary:
            # Only dictionary values have keys, so the threshold lies between the two around the edge.
            index = 0
            while index < value_count - 2 and values[index + 1] <= edge:
                index += 1
            key, next_key = keys[index], keys[index + 1]
        elif feature.is_float:
            key = next_key = np.float64(abs(edge)).view(np.int64) * (1 if edge > 0 else -1)
        else:
            key = next_key = keys[0] + as_int(np.uint64(edge))
        if key < keys[value_count - 1] and (not count or key > thresholds[count - 1].key):
            thresholds[count].key, thresholds[count].value = key, next_key
            count += 1
    return count


@jit_inline
def _find_equal_depth_starts(weights: Array, max_bucket_count: int, starts: Array) -> int:
    """Assign each value to the bucket of its mid-rank, as `bin_equal_depth` does. Returns the bucket count."""
    total_weight, weight_below, last_bucket, bucket_count = 0.0, 0.0, -1, 0
    for index in range(len(weights)):
        total_weight += weights[index]
    total_weight *= 1 - 1e-12  # A mid-rank on a bucket edge must not round down.
    for index in range(len(weights)):
        bucket = int(_assign_equal_depth_bin(weight_below, weights[index], total_weight, max_bucket_count))
        if last_bucket < bucket < max_bucket_count:
            starts[bucket_count], last_bucket = index, bucket
            bucket_count += 1
        weight_below += weights[index]
    return bucket_count


@jit_inline
def _find_thresholds(
    histogram: Array, feature: Record, dictionary: Array, parameters: Record, buffers: BucketBuffers
) -> int:
    """Discretize an exact histogram into `buffers.thresholds`, and return their count."""
    value_count, bucket_count = _list_distinct_values(histogram, feature, dictionary, buffers), parameters.bucket_count
    if value_count < 2:
        return 0
    if parameters.bucket_method == dtypes.EQUAL_WIDTH:
        return _find_equal_width_thresholds(buffers, value_count, bucket_count, feature, len(dictionary) > 0)
    values, weights, starts = buffers.values[:value_count], buffers.weights[:value_count], buffers.bucket_starts
    if parameters.bucket_method == dtypes.EQUAL_DEPTH:
        bucket_count = _find_equal_depth_starts(weights, bucket_count, starts)
    else:
        bucket_count = min(bucket_count, value_count)
        fill_cluster_bounds(values, weights, bucket_count, starts, buffers.kmeans_sums, buffers.kmeans_choices)
    for bucket in range(1, bucket_count):
        threshold = buffers.thresholds[bucket - 1]
        threshold.key, threshold.value = buffers.keys[starts[bucket] - 1], buffers.keys[starts[bucket]]
    return bucket_count - 1


@jit_kernel
def run_bucket_split_tasks(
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
    categorical_features: Array,
    dictionary: Array,
    bucket_buffers: BucketBuffers,
) -> None:
    """Run one feature's tasks: discretize by equal width, equal depth or 1-D k-means, then split multiway.

    The arrays are those of `run_split_tasks`, with `nominal_split` set to `MULTIWAY`, and:

    categorical_features : FEATURE_DTYPE (1,), the feature's record with `is_categorical` set
    dictionary : float64 (levels,), the value of each key, or empty if the feature is not dictionary-encoded
    """
    parameters, exact_histogram, thresholds = parameter_array[0], buffers.histogram, bucket_buffers.thresholds
    for task_index in range(len(tasks)):
        task, ranges = tasks[task_index], entry_ranges[task_index]
        feature, split = features[task.feature], split_infos[task.node, task.feature]
        histogram, actions = histograms[histogram_indices[task.node]], bin_actions[task.node]
        entry_count = assemble_exact_histogram(
            buffers, feature, histogram, actions, bin_upper_bounds, entries, ranges, parameters.class_count
        )
        count = _find_thresholds(exact_histogram[:entry_count], feature, dictionary, parameters, bucket_buffers)
        # Aggregating by bucket in place is safe, because the output never overtakes the input.
        bucket, size = as_int(0), as_int(0)
        for index in range(entry_count):
            entry = exact_histogram[index]
            while bucket < count and entry.key > thresholds[bucket].key:
                bucket += 1
            key = MISSING_KEY if entry.key == MISSING_KEY else bucket
            sums = (entry.weight, entry.row_count, entry.residual_sum)
            size = add_value_statistics(exact_histogram, size, buffers.last_indices, key, entry.label, sums)
        key_range, node = (task.min_key, task.max_key), nodes[task.node]
        find_feature_split(buffers, size, key_range, categorical_features[0], node, parameters, split, split_values)
        if split.branch_count:
            has_missing = split.missing_branch >= 0
            split.branch_count, split.split_size = count + 1 + has_missing, count
            split.missing_branch = count + 1 if has_missing else -1
            for index in range(count):
                split_values[split.split_offset + index] = thresholds[index]
