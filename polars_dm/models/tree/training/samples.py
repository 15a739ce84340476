"""The per-row statistics that a tree is grown from: row indices with their labels, weights and targets."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from polars_dm.core.arrays import Floats
from polars_dm.core.hashing import hash_array_with_seed
from polars_dm.core.storage import ArrayStore, PartitionSet
from polars_dm.models.features import Target
from polars_dm.models.tree.kernels.dtypes import (
    SAMPLE_DTYPE,
    SAMPLE_ROW_COUNT,
    SAMPLE_TARGET,
    SAMPLE_WEIGHT,
    SUM_SQUARES,
    Array,
)
from polars_dm.models.tree.training.holdout import count_selected_rows, select_rows
from polars_dm.models.tree.training.ingestion import EncodedBatch
from polars_dm.models.tree.training.partition import RowPartition
from polars_dm.models.tree.training.sort_keys import find_level_indices

UNSEEN_INDEX = -1
"""The index of a class or a level that the training rows lack."""


@dataclass(frozen=True, eq=False)
class TargetInfo:
    """The target and its class weights. A regression has one class."""

    description: Target
    classes: pl.Series
    """In the dtype of the batches' dictionaries."""
    class_weights: Floats
    weight_scales: Floats
    """For each class, the factor of its rows' weights."""
    effective_row_weights: Floats
    """For each class, its scaled weight divided by Kish's effective sample size."""
    has_unit_weights: bool
    """Whether this is a classification in which each sample is one row of weight 1. The samples then need no
    statistics, and histograms hold exact counts that can be subtracted."""

    @property
    def is_regression(self) -> bool:
        return self.description.task == "regress"

    @property
    def statistic_count(self) -> int:
        """The number of sums in a histogram bin: the class weights, then the row count and the moments."""
        return len(self.classes) + (SUM_SQUARES + 1 if self.is_regression else not self.has_unit_weights)

    def build_samples(self, batch: EncodedBatch, batch_classes: pl.Series) -> tuple[Array, Array]:
        """A sample and its statistics for each row of `batch`, except the rows of an unseen class."""
        targets, weights, frequencies = batch.targets.open(), batch.weights.open(), batch.frequencies.open()
        samples = np.zeros(len(targets), SAMPLE_DTYPE)
        samples["row_index"] = np.arange(len(targets), dtype=np.int32)
        if not self.is_regression:
            if not batch_classes.equals(self.classes):
                mapping = find_level_indices(self.classes, batch_classes).cast(pl.Int64)
                targets = mapping.fill_null(UNSEEN_INDEX).to_numpy()[targets]
            samples["label"] = targets
        statistics = np.zeros((len(samples), 0 if self.has_unit_weights else 3))
        if not self.has_unit_weights:
            statistics[:, SAMPLE_ROW_COUNT] = frequencies if len(frequencies) else 1.0
            scaled_weights = self.weight_scales[samples["label"]] * (weights if len(weights) else 1.0)
            statistics[:, SAMPLE_WEIGHT] = statistics[:, SAMPLE_ROW_COUNT] * scaled_weights
            statistics[:, SAMPLE_TARGET] = targets if self.is_regression else 0.0
        if samples["label"].min(initial=0) == UNSEEN_INDEX:
            is_seen = samples["label"] != UNSEEN_INDEX
            return samples[is_seen], statistics[is_seen]
        return samples, statistics


@dataclass(frozen=True, eq=False)
class SampleStatistics:
    """Samples of a `BinnedDataset`, all in the root's slot.

    Each partition refers to the `BinnedPartition` that it indexes, so a cluster keeps both on one worker.
    """

    partitions: PartitionSet[RowPartition]
    target: TargetInfo
    row_offsets: Array
    """The number of source rows before each partition, and then the total, counting frequencies."""
    has_frequencies: bool

    def select_fold(self, low: float, high: float, seed: int, *, invert: bool = False) -> SampleStatistics:
        """The rows that `select_rows` selects for [`low`, `high`) or, with `invert`, all other rows."""
        row_offsets, has_frequencies = self.row_offsets.tolist(), self.has_frequencies
        selection = (hash_array_with_seed(np.zeros(1), seed), low, high)

        def select_samples(partition: RowPartition, index: int, store: ArrayStore) -> RowPartition:
            samples, statistics = partition.samples.open(), partition.statistics.open()
            if has_frequencies:
                frequencies, statistics = statistics[:, SAMPLE_ROW_COUNT], statistics.copy()
                counts = count_selected_rows(row_offsets[index], frequencies, *selection)
                counts = frequencies - counts if invert else counts
                statistics[:, SAMPLE_WEIGHT] = statistics[:, SAMPLE_WEIGHT] / frequencies * counts
                statistics[:, SAMPLE_ROW_COUNT], keep_mask = counts, counts > 0
            else:
                keep_mask = select_rows(row_offsets[index], len(samples), *selection) != invert
            return RowPartition.from_samples(partition.binned, samples[keep_mask], statistics[keep_mask], store)

        return replace(self, partitions=self.partitions.map_partitions(select_samples))

    def expand_unit_weights(self) -> SampleStatistics:
        """Unit-weight samples with explicit statistics, which a split can divide into fractions."""

        def add_statistics(partition: RowPartition, _: int, store: ArrayStore) -> RowPartition:
            statistics = np.zeros((partition.node_offsets[-1], 3))
            statistics[:, [SAMPLE_WEIGHT, SAMPLE_ROW_COUNT]] = 1.0
            return replace(partition, statistics=store.store_array(statistics))

        target = replace(self.target, has_unit_weights=False)
        return replace(self, partitions=self.partitions.map_partitions(add_statistics), target=target)
