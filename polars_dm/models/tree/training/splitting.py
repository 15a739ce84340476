"""Exact split search from histograms: only the bins that may contain the best split are refined."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl

from polars_dm.core.arrays import compute_offsets
from polars_dm.core.parallel import parallel_map
from polars_dm.models.tree.kernels import dtypes
from polars_dm.models.tree.kernels.buffers import SplitBuffers
from polars_dm.models.tree.kernels.dtypes import MIN_KEY, MISSING_KEY, SPLIT_TASK_DTYPE, Array
from polars_dm.models.tree.kernels.gain_bounds import select_candidate_bins
from polars_dm.models.tree.kernels.split_tasks import select_node_splits
from polars_dm.models.tree.training.histogram import BranchSums, ExactHistograms, HistogramBuilder
from polars_dm.models.tree.training.histogram_numba import NumbaHistogramBuilder
from polars_dm.models.tree.training.split_search import SplitSearch, allocate_bound_buffers, run_extracted_searches
from polars_dm.models.tree.training.workload import balance_workload, estimate_refinement_work

# Only fits that use buckets compile this kernel.
lazy from polars_dm.models.tree.kernels.multiway_splits import BucketBuffers, run_bucket_split_tasks

_REFINED_ROW_BYTES = 160
_MAX_CACHED_TASK_WORK = 2**24
_MAX_REQUEST_BYTES = 2**22
"""The histograms in one request to a cluster. Dask warns about a task graph of over 10 MB."""


def allocate_split_infos(features: Array, sample_counts: Array) -> tuple[Array, Array]:
    """A (node, feature) array of `SPLIT_INFO_DTYPE`, and the buffer that its `split_offset` indexes."""
    max_sizes = features["max_split_size"]
    capacities = np.minimum(max_sizes, sample_counts[:, None] + features["has_buckets"] * max_sizes)
    offsets, split_infos = compute_offsets(capacities.ravel()), np.zeros(capacities.shape, dtypes.SPLIT_INFO_DTYPE)
    split_infos["split_offset"] = offsets[:-1].reshape(split_infos.shape)
    return split_infos, np.empty(offsets[-1], dtypes.KEY_VALUE_DTYPE)


class Splitter:
    """The split search for `nodes`. Node i has slot `slots[i]` and `histograms[histogram_indices[i]]`."""

    def __init__(
        self, builder: HistogramBuilder, slots: Array, nodes: Array, histograms: Array, histogram_indices: Array
    ) -> None:
        self.builder, self.slots, self.nodes = builder, slots, nodes
        self.histograms, self.histogram_indices = histograms, histogram_indices
        self.context = context = builder.context
        self.features, self.upper_bounds = context.features, context.dataset.bin_mapper.bin_upper_bounds
        self.max_refined_rows = max(context.dataset.memory_limit_bytes // (2 * _REFINED_ROW_BYTES), 1)
        self.split_infos, self.split_values = allocate_split_infos(self.features, nodes["sample_count"])
        self.bin_actions = np.zeros((len(nodes), len(self.upper_bounds)), np.uint8)

    def find_node_splits(self) -> None:
        """Write each node's best split to `nodes`. Its `split_offset` indexes `split_values`."""
        self.find_feature_splits([slice(None)])
        select_node_splits(self.split_infos, self.features, self.nodes, self.context.parameter_array)

    def find_feature_splits(self, feature_slices: list[slice]) -> None:
        """Fill `split_infos`. Within each of `feature_slices`, only the best split is certain to be exact."""
        features, max_rows = self.features, self.max_refined_rows
        row_counts = np.tile(features["one_value_per_bin"] - 1.0, (len(self.nodes), 1))
        self._run_tasks(self._build_tasks(row_counts), self.bin_actions)
        if features["one_value_per_bin"].all():
            return
        row_counts[:] = -1
        for feature_slice in feature_slices:
            self._select_candidate_bins(feature_slice, row_counts)
        tasks = self._build_tasks(row_counts)
        is_divisible = (features["is_categorical"] | features["has_buckets"]) == 0
        is_oversized = (tasks["row_count"] > max_rows) & is_divisible[tasks["feature"]]
        for task in tasks[is_oversized]:
            for subtask, bin_actions in self._divide_task(task):
                self._run_tasks(subtask, bin_actions)
        tasks = tasks[~is_oversized]
        pass_indices = compute_offsets(tasks["row_count"])[:-1] // max_rows
        for pass_tasks in np.split(tasks, np.flatnonzero(np.diff(pass_indices)) + 1):
            parallel_map(partial(self._run_tasks, bin_actions=self.bin_actions), self._group_tasks(pass_tasks))

    def sum_by_branch(self, slots: Array, nodes: Array, split_values: Array) -> BranchSums:
        """The sums of the builder, for the `nodes` to which `find_node_splits` gave a split."""
        return self.builder.sum_by_branch(slots, nodes, split_values)

    def _build_tasks(self, row_counts: Array) -> Array:
        """A task for each (node, feature) whose count of rows to refine is not negative."""
        nodes, features = np.nonzero(row_counts >= 0)
        tasks = np.empty(len(nodes), SPLIT_TASK_DTYPE)
        tasks["node"], tasks["feature"], tasks["min_key"], tasks["max_key"] = nodes, features, MIN_KEY, MISSING_KEY
        sample_counts, counts = self.nodes["sample_count"][nodes], np.ceil(row_counts[nodes, features])
        # Frequencies make a row count exceed the sample count, and fractional instances make it smaller.
        is_fractional = self.context.parameters.uses_fractional_instances
        tasks["row_count"] = sample_counts * (counts > 0) if is_fractional else np.minimum(counts, sample_counts)
        return tasks

    def _group_tasks(self, tasks: Array) -> list[Array]:
        """In memory, small groups keep their exact histograms in the CPU cache until they are searched."""
        if not isinstance(self.builder, NumbaHistogramBuilder):
            return [tasks]
        if self.builder.local_partition is None:
            histogram_bytes = (dtypes.MAX_BINS + 1) * self.histograms[0, 0].nbytes
            request_bytes = 0 if self.builder.partitions.is_local else len(tasks) * histogram_bytes
            return np.array_split(tasks, request_bytes // _MAX_REQUEST_BYTES + 1)
        work = estimate_refinement_work(self.nodes["sample_count"][tasks["node"]], tasks["row_count"])
        return [tasks[group] for group in balance_workload(work, _MAX_CACHED_TASK_WORK)]

    def _select_candidate_bins(self, feature_slice: slice, row_counts: Array) -> None:
        """Branch and bound: set `bin_actions`, and in `row_counts` the number of rows to refine."""
        constants = (self.features[feature_slice], self.upper_bounds, self.context.parameter_array)

        def select_bins(group: slice) -> None:
            inputs = (self.histograms, self.histogram_indices[group], self.nodes[group], *constants)
            outputs = (
                self.split_infos[group, feature_slice],
                self.bin_actions[group],
                row_counts[group, feature_slice],
            )
            select_candidate_bins(*inputs, *outputs, *allocate_bound_buffers(*self.context.histogram_shape))

        parallel_map(select_bins, balance_workload(np.full(len(self.nodes), 4 * self.histograms[0].size)))

    def _divide_task(self, task: Array) -> Iterator[tuple[Array, Array]]:
        """Divide `task` by ranges of bins. Each range also reads the next bin, for its last threshold."""
        context, node = self.context, task["node"]
        offset, bin_count = self.features[["bin_offset", "bin_count"]][task["feature"]]
        histogram = self.histograms[self.histogram_indices[node]]
        is_unweighted, count_index = context.target.has_unit_weights, context.class_count + dtypes.ROW_COUNT
        row_counts = histogram.sum(axis=1) if is_unweighted else histogram[:, count_index]
        bins = offset + np.flatnonzero(self.bin_actions[node, offset : offset + bin_count] != dtypes.BIN_SKIPPED)
        pass_indices = np.cumsum(row_counts[bins]) // self.max_refined_rows
        for indices in np.split(np.arange(len(bins)), np.flatnonzero(np.diff(pass_indices)) + 1):
            read_bins = bins[indices[0] : indices[-1] + 2]
            bin_actions, subtask = np.zeros_like(self.bin_actions), np.array([task], SPLIT_TASK_DTYPE)
            bin_actions[node, read_bins] = actions = self.bin_actions[node, read_bins]
            subtask["min_key"] = MIN_KEY if read_bins[0] == offset + 1 else self.upper_bounds[read_bins[0] - 1] + 1
            subtask["max_key"] = self.upper_bounds[bins[indices[-1]]]
            if not context.parameters.uses_fractional_instances:
                subtask["row_count"] = row_counts[read_bins] @ (actions == dtypes.BIN_NEEDS_REFINEMENT)
            yield subtask, bin_actions

    def _build_exact_histograms(self, tasks: Array, bin_actions: Array) -> ExactHistograms:
        return self.builder.build_exact_histograms(self.slots, self.nodes["value"].copy(), tasks, bin_actions)

    def _run_tasks(self, tasks: Array, bin_actions: Array) -> None:
        inputs = (self.histograms, self.histogram_indices, bin_actions, self.upper_bounds, self.nodes, self.features)
        search = SplitSearch(*inputs, self.context.parameter_array, self.split_infos, self.split_values)
        has_buckets, builder = self.context.parameters.has_buckets, self.builder
        if isinstance(builder, NumbaHistogramBuilder) and not builder.partitions.is_local and not has_buckets:
            is_remote = (tasks["row_count"] > 0) & (self.features["is_categorical"][tasks["feature"]] == 0)
            if is_remote.any():
                self._search_on_worker(builder, search, tasks[is_remote])
            tasks = tasks[~is_remote]
        exact = ExactHistograms(np.empty(0, dtypes.VALUE_STATS_DTYPE), np.zeros((len(tasks), 0, 2), np.int64))
        if tasks["row_count"].any():
            exact = self._build_exact_histograms(tasks, bin_actions)
        if has_buckets:
            parallel_map(partial(self._search_with_buckets, search, tasks, exact), _group_by_feature(tasks))
        else:
            search.run_tasks(tasks, exact)

    def _search_on_worker(self, builder: NumbaHistogramBuilder, search: SplitSearch, tasks: Array) -> None:
        """Send the search to the exact values, whose size grows with the rows, and receive only its thresholds."""
        groups = _group_by_feature(tasks)
        run_searches = partial(run_extracted_searches, [search.extract_tasks(tasks[group]) for group in groups], groups)
        request = (self.slots, self.nodes["value"].copy(), tasks, search.bin_actions)
        for group, outputs in zip(groups, builder.reduce_exact_histograms(*request, run_searches), strict=True):
            search.store_thresholds(tasks[group], *outputs)

    def _search_with_buckets(self, search: SplitSearch, tasks: Array, exact: ExactHistograms, group: Array) -> None:
        """Run one feature's `group` of `tasks`. Its buckets, if any, are the levels of a multiway split."""
        context, feature, exact = self.context, tasks["feature"][group[0]], exact._replace(ranges=exact.ranges[group])
        if not self.features["has_buckets"][feature]:
            search.run_tasks(tasks[group], exact)
            return
        parameters, records = context.parameter_array.copy(), self.features[[feature]]
        parameters["nominal_split"], records["is_categorical"] = dtypes.MULTIWAY, True
        dictionary, values = context.dataset.bin_mapper.dictionaries[feature], np.empty(0)
        if dictionary is not None:
            values = (dictionary - dictionary.head(1)).cast(pl.Float64).to_numpy(writable=True)
        buffers = SplitBuffers.allocate(exact.entry_counts.max(), context.class_count)
        bucket_buffers = BucketBuffers.allocate(len(buffers.histogram), context.parameters.bucket_count)
        inputs = (tasks[group], exact.ranges, exact.value_statistics, *search._replace(parameter_array=parameters))
        run_bucket_split_tasks(*inputs, buffers, records, values, bucket_buffers)


def _group_by_feature(tasks: Array) -> list[Array]:
    return [np.flatnonzero(tasks["feature"] == feature) for feature in np.unique(tasks["feature"])]
