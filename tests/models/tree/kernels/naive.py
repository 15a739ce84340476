"""Random kernel inputs, and naive NumPy versions of what the kernels compute from them."""

import numpy as np

from polars_dm.models.tree.kernels import dtypes
from polars_dm.models.tree.kernels.buffers import SplitBuffers
from polars_dm.models.tree.kernels.dtypes import ENTROPY, GINI, MISSING_KEY, VARIANCE
from polars_dm.models.tree.kernels.split_tasks import run_split_tasks

TASKS = [(GINI, 2, False), (GINI, 7, True), (ENTROPY, 3, False), (ENTROPY, 7, True), (VARIANCE, 1, True)]
"""(criterion, class_count, is_weighted)."""


def make_record_array(dtype, **fields):
    array = np.zeros(1, dtype)
    for name, value in fields.items():
        array[name] = value
    return array


class RandomNode:
    """A node with one feature, whose keys in [0, key_count) predict the target, and bins of `bin_width` keys."""

    def __init__(self, seed, criterion, class_count, is_weighted, key_count=80, bin_width=5, missing_rate=0.1):
        rng, row_count = np.random.default_rng(seed), 300
        self.criterion, self.class_count, self.is_weighted = criterion, class_count, is_weighted
        keys = rng.integers(0, key_count, row_count)
        self.targets = np.sin(keys / 9 + seed) + 0.3 * rng.normal(size=row_count)
        self.labels = self.targets.argsort().argsort() * class_count // row_count
        self.keys = np.where(rng.random(row_count) < missing_rate, MISSING_KEY, keys)
        self.weights = rng.uniform(0.1, 3, row_count) if is_weighted else np.ones(row_count)
        self.mean = np.average(self.targets, weights=self.weights)
        self.residuals = self.targets - self.mean
        self.bin_upper_bounds = np.append(MISSING_KEY, np.arange(bin_width - 1, key_count, bin_width))
        self.bins = np.where(self.keys == MISSING_KEY, 0, keys // bin_width + 1).astype(np.uint8)
        self.samples = np.zeros(row_count, dtypes.SAMPLE_DTYPE)
        self.samples["row_index"], self.samples["label"] = np.arange(row_count), self.labels
        statistics = np.column_stack([self.weights, np.ones(row_count), self.targets])
        self.sample_statistics = statistics if is_weighted else np.empty((row_count, 0))
        self.statistic_count = 4 if criterion == VARIANCE else class_count + is_weighted
        weight = self.weights.sum()
        impurity = self.compute_loss(np.ones(row_count, bool)) / weight
        self.nodes = make_record_array(
            dtypes.NODE_DTYPE, row_count=row_count, weight=weight, impurity=impurity, value=self.mean
        )
        self.features = make_record_array(dtypes.FEATURE_DTYPE, bin_count=len(self.bin_upper_bounds))
        self.parameters = make_record_array(
            dtypes.GROWTH_PARAMETERS_DTYPE, criterion=criterion, class_count=class_count, min_leaf=1, max_depth=9
        )

    def compute_loss(self, mask):
        """The impurity of the rows in `mask`, times their weight."""
        weights = self.weights[mask]
        if self.criterion == VARIANCE:
            return weights @ (self.targets[mask] - np.average(self.targets[mask], weights=weights)) ** 2
        fractions = np.bincount(self.labels[mask], weights) / weights.sum()
        fractions = fractions[fractions > 0]
        return weights.sum() * (fractions @ (1 - fractions if self.criterion == GINI else -np.log2(fractions)))

    def compute_gain(self, branches):
        losses = [self.compute_loss(branches == branch) for branch in np.unique(branches)]
        return self.compute_loss(np.ones(len(branches), bool)) - sum(losses)

    def compute_max_gain(self, left_masks):
        min_leaf = self.parameters["min_leaf"][0]
        return max(self.compute_gain(mask) for mask in left_masks if min(mask.sum(), (~mask).sum()) >= min_leaf)

    def list_threshold_masks(self):
        """The left child of every threshold, with the missing values on either side."""
        masks = [self.keys <= key for key in np.unique(self.keys)]
        return masks + [mask | (self.keys == MISSING_KEY) for mask in masks]

    def sum_statistics(self, mask):
        """The class weights, row count, residual sum and sum of squares of the rows in `mask`."""
        weights, residuals = self.weights[mask], self.residuals[mask]
        class_weights = np.bincount(self.labels[mask], weights, self.class_count)
        return [*class_weights, mask.sum(), weights @ residuals, weights @ residuals**2]

    def build_histograms(self):
        rows = [self.sum_statistics(self.bins == index) for index in range(len(self.bin_upper_bounds))]
        return np.array([[row[: self.statistic_count] for row in rows]], float)

    def build_exact_histogram(self, mask):
        entries = []
        for key, label in sorted(set(zip(self.keys[mask], self.labels[mask], strict=True))):
            *class_weights, row_count, residual_sum, _ = self.sum_statistics(
                (self.keys == key) & (self.labels == label)
            )
            entries.append((key, label, class_weights[label], row_count, residual_sum * self.is_weighted))
        return np.array(entries, dtypes.VALUE_STATS_DTYPE)

    def run_split_kernel(self, bin_actions=None, key_ranges=((dtypes.MIN_KEY, MISSING_KEY),)):
        """Return the split info and split values that `run_split_tasks` finds from naive histograms."""
        if bin_actions is None:
            bin_actions = np.full((1, len(self.bin_upper_bounds)), dtypes.BIN_NEEDS_REFINEMENT, np.uint8)
        is_refined = (bin_actions[0, self.bins] == dtypes.BIN_NEEDS_REFINEMENT) & (self.bins > 0)
        entries = self.build_exact_histogram(is_refined)
        tasks = np.array([(0, 0, len(self.keys), *bounds) for bounds in key_ranges], dtypes.SPLIT_TASK_DTYPE)
        split_infos, values = np.zeros((1, 1), dtypes.SPLIT_INFO_DTYPE), np.zeros(300, dtypes.KEY_VALUE_DTYPE)
        ranges = np.tile([0, len(entries)], (len(tasks), 1, 1))
        histograms = (self.build_histograms(), np.zeros(1, np.int64), bin_actions, self.bin_upper_bounds)
        records = (self.nodes, self.features, self.parameters, split_infos, values)
        run_split_tasks(tasks, ranges, entries, *histograms, *records, SplitBuffers.allocate(300, self.class_count))
        return split_infos[0, 0], values[: split_infos["split_size"][0, 0]]
