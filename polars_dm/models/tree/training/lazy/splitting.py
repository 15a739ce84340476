"""The split search of `engine="lazy"`, which checks each refinement and reuses it to save a pass."""

import numpy as np

from polars_dm.core.arrays import compute_offsets
from polars_dm.models.tree.kernels.dtypes import (
    BIN_NEEDS_REFINEMENT,
    MISSING_KEY,
    ROW_COUNT,
    SAMPLE_COUNT,
    VALUE_STATS_DTYPE,
    Array,
    Record,
)
from polars_dm.models.tree.training.histogram import BranchSums, ExactHistograms
from polars_dm.models.tree.training.lazy.histogram import LazyHistogramBuilder
from polars_dm.models.tree.training.lazy.routing import SplitLevel
from polars_dm.models.tree.training.splitting import Splitter


class LazySplitter(Splitter):
    builder: LazyHistogramBuilder

    def __init__(
        self, builder: LazyHistogramBuilder, slots: Array, nodes: Array, histograms: Array, histogram_indices: Array
    ) -> None:
        super().__init__(builder, slots, nodes, histograms, histogram_indices)
        self._pass_count = 0
        self._exact_histograms: dict[tuple[int, int], Array] = {}
        """Those of the last pass, by node and feature."""

    def _get_class_weights(self, node: int, feature: int, bin_actions: Array) -> tuple[slice, Array, Array]:
        """A feature's range of bins, a node's class weights in them, and the mask of the refined ones."""
        offset, bin_count = self.features[["bin_offset", "bin_count"]][feature]
        bins = slice(offset, offset + bin_count)
        weights = self.histograms[self.histogram_indices[node], bins, : self.context.class_count]
        return bins, weights, bin_actions[node, bins] == BIN_NEEDS_REFINEMENT

    def _build_exact_histograms(self, tasks: Array, bin_actions: Array) -> ExactHistograms:
        self._pass_count, self._exact_histograms = self._pass_count + 1, {}
        result, class_count = super()._build_exact_histograms(tasks, bin_actions), self.context.class_count
        actual, expected = np.zeros((2, len(tasks), class_count))
        for index, (node, feature) in enumerate(tasks[["node", "feature"]].tolist()):
            values = self._exact_histograms[node, feature] = result.value_statistics[slice(*result.ranges[index, 0])]
            _, weights, is_refined = self._get_class_weights(node, feature, bin_actions)
            actual[index] = np.bincount(values["label"], values["weight"], class_count)
            expected[index] = is_refined @ weights
        self.builder.check_weights(actual, expected)
        return result

    def sum_by_branch(self, slots: Array, nodes: Array, split_values: Array) -> BranchSums:
        """With unit weights, the class counts that the search has read determine the sums."""
        if not self.context.target.has_unit_weights or self._pass_count > 1:
            return super().sum_by_branch(slots, nodes, split_values)
        level, class_count = SplitLevel.from_branch_indices(slots, nodes, split_values), self.context.class_count
        offsets = compute_offsets(level.nodes["branch_count"])
        sums = self.builder.allocate_sums(offsets[-1])
        for index, offset in zip(np.flatnonzero(self.nodes["branch_count"]).tolist(), offsets, strict=False):
            node = self.nodes[index]
            bins, weights, is_refined = self._get_class_weights(index, node["feature"], self.bin_actions)
            values = self._exact_histograms.get((index, node["feature"]), np.empty(0, VALUE_STATS_DTYPE))
            # No threshold divides a bin that was not refined, so its upper bound stands for its keys.
            keys = np.append(values["key"], self.upper_bounds[bins][~is_refined])
            branches = _assign_keys(keys, node, self.features["is_categorical"][node["feature"]], split_values) + offset
            np.add.at(sums, (branches[: len(values)], values["label"]), values["weight"])
            np.add.at(sums[:, :class_count], branches[len(values) :], weights[~is_refined])
        sums[:, class_count + ROW_COUNT] = sums[:, class_count + SAMPLE_COUNT] = sums[:, :class_count].sum(axis=1)
        return self.builder.bind_branch_sums(level, sums)


def _assign_keys(keys: Array, node: Record, is_categorical: bool, split_values: Array) -> Array:
    """The branch index of each of the aggregated `keys`. A node's own split lists all its levels."""
    values = split_values[node["split_offset"] :][: node["split_size"]]
    branches = np.searchsorted(values["key"], keys)
    if is_categorical:
        branches = values["value"].take(branches, mode="clip")
    return np.where(keys == MISSING_KEY, node["branch_count"] + 1, branches)
