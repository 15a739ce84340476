"""Searching exact histograms, in this process or on the worker that merges them."""

from typing import NamedTuple

import numpy as np

from polars_dm.core.parallel import parallel_map
from polars_dm.models.tree.kernels import dtypes
from polars_dm.models.tree.kernels.buffers import SplitBuffers
from polars_dm.models.tree.kernels.criterion import XLOGX_TABLE
from polars_dm.models.tree.kernels.dtypes import Array
from polars_dm.models.tree.kernels.gain_bounds import BOUND_BUFFER_ROWS, select_candidate_bins
from polars_dm.models.tree.kernels.split_tasks import run_split_tasks
from polars_dm.models.tree.kernels.sub_bins import build_sub_histograms, collapse_skipped_sub_bins
from polars_dm.models.tree.training.histogram import ExactHistograms
from polars_dm.models.tree.training.workload import balance_workload

MIN_SUBDIVIDED_ENTRIES_PER_CLASS = 256
"""With fewer entries in a task, sorting them is faster than a second round of binning."""
_ENTRIES_PER_SUB_BIN_AND_CLASS = 12
_MIN_SUB_BINS, _MAX_SUB_BINS = 16, 4096


class SplitSearch(NamedTuple):
    """The arguments of `run_split_tasks` that all tasks share, in its order. The last two are updated."""

    histograms: Array
    histogram_indices: Array
    bin_actions: Array
    bin_upper_bounds: Array
    nodes: Array
    features: Array
    parameter_array: Array
    split_infos: Array
    split_values: Array

    @property
    def class_count(self) -> int:
        return int(self.parameter_array["class_count"][0])

    def run_tasks(self, tasks: Array, exact: ExactHistograms) -> None:
        """Update the split of each of `tasks`, whose features have no buckets."""
        entry_counts, features, class_count = exact.entry_counts, self.features[tasks["feature"]], self.class_count
        is_large = (entry_counts >= MIN_SUBDIVIDED_ENTRIES_PER_CLASS * class_count) & (features["needs_full_scan"] == 0)

        def run_group(group: slice) -> None:
            for subdivides in np.unique(is_large[group]):
                indices = group.start + np.flatnonzero(is_large[group] == subdivides)
                selected = exact._replace(ranges=exact.ranges[indices])
                selected = self._subdivide_bins(tasks[indices], selected) if subdivides else selected
                buffers = SplitBuffers.allocate(selected.entry_counts.max(), class_count)
                run_split_tasks(tasks[indices], selected.ranges, selected.value_statistics, *self, buffers)

        parallel_map(run_group, balance_workload(8 * (entry_counts + features["bin_count"] * class_count)))

    def _subdivide_bins(self, tasks: Array, exact: ExactHistograms) -> ExactHistograms:
        """Equivalent exact histograms in which the sub-bins that cannot hold the best threshold have one key."""
        (entries, ranges), entry_count, class_count = exact, exact.entry_counts.sum(), self.class_count
        sub_bin_count = entry_count // (len(tasks) * class_count * _ENTRIES_PER_SUB_BIN_AND_CLASS)
        sub_bin_count, statistic_count = min(max(sub_bin_count, _MIN_SUB_BINS), _MAX_SUB_BINS), self.histograms.shape[2]
        shape = (len(tasks), sub_bin_count)
        histograms, actions = np.zeros((*shape, statistic_count)), np.zeros(shape, np.uint8)
        sub_bins = (np.empty(len(entries), np.uint16), histograms, np.full(shape, dtypes.MIN_KEY), actions)
        build_sub_histograms(tasks, ranges, entries, *self[:4], self.features, class_count, *sub_bins)

        feature = np.zeros(1, dtypes.FEATURE_DTYPE)
        feature["bin_count"] = sub_bin_count
        inputs = (np.arange(len(tasks)), self.nodes.take(tasks["node"]), feature, np.zeros(sub_bin_count, np.int64))
        outputs = (np.zeros((len(tasks), 1), dtypes.SPLIT_INFO_DTYPE), actions, np.empty((len(tasks), 1)))
        buffers = allocate_bound_buffers(sub_bin_count, statistic_count)
        select_candidate_bins(histograms, *inputs, self.parameter_array, *outputs, *buffers)

        collapsed = ExactHistograms(np.empty(entry_count, entries.dtype), np.empty((len(tasks), 1, 2), np.int64))
        collapse_skipped_sub_bins(ranges, entries, class_count, *sub_bins, *collapsed)
        return collapsed

    def extract_tasks(self, tasks: Array) -> tuple[SplitSearch, Array]:
        """A small copy for threshold `tasks` of one feature, with a node for each, and the tasks that index it."""
        nodes, feature, indices = tasks["node"], self.features[tasks["feature"][:1]], np.arange(len(tasks))
        bins = slice(feature["bin_offset"][0], feature["bin_offset"][0] + feature["bin_count"][0])
        split_infos, new_tasks = self.split_infos[nodes, tasks["feature"]], tasks.copy()
        thresholds = self.split_values[split_infos["split_offset"]]
        feature["bin_offset"] = new_tasks["feature"] = 0
        split_infos["split_offset"] = new_tasks["node"] = indices
        histograms = (self.histograms[self.histogram_indices[nodes], bins], indices, self.bin_actions[nodes, bins])
        constants = (self.bin_upper_bounds[bins], self.nodes[nodes], feature, self.parameter_array)
        return SplitSearch(*histograms, *constants, split_infos.reshape(-1, 1), thresholds), new_tasks

    def store_thresholds(self, tasks: Array, split_infos: Array, thresholds: Array) -> None:
        """Copy back the outputs of a search from `extract_tasks`."""
        position, split_infos = (tasks["node"], tasks["feature"]), split_infos[:, 0].copy()
        split_infos["split_offset"] = self.split_infos["split_offset"][position]
        self.split_infos[position], self.split_values[split_infos["split_offset"]] = split_infos, thresholds


def allocate_bound_buffers(bin_count: int, statistic_count: int) -> tuple[Array, Array, Array]:
    """The last arguments of `select_candidate_bins`."""
    return np.zeros((BOUND_BUFFER_ROWS, statistic_count)), np.empty(bin_count), XLOGX_TABLE


def run_extracted_searches(
    searches: list[tuple[SplitSearch, Array]], groups: list[Array], exact: ExactHistograms
) -> list[tuple[Array, Array]]:
    """Run results of `extract_tasks`, whose tasks are the `groups` of those of `exact`, and return their outputs."""
    for (search, tasks), group in zip(searches, groups, strict=True):
        search.run_tasks(tasks, exact._replace(ranges=exact.ranges[group]))
    return [(search.split_infos, search.split_values) for search, _ in searches]
