"""Bins that do not depend on the order, partitioning or repetition of the rows, with a threshold between each two."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from polars_dm.core.arrays import compute_offsets
from polars_dm.core.expressions import lookup
from polars_dm.core.parallel import parallel_map
from polars_dm.core.rescaling import Rescaling
from polars_dm.core.typed_column import TypedColumn
from polars_dm.models.ensemble.training.kernels.dtypes import ABSENT, BYTE_BINS, FEATURE_DTYPE
from polars_dm.models.ensemble.training.kernels.growth import hash_key_rows
from polars_dm.models.features import Feature
from polars_dm.models.tree.kernels.dtypes import MISSING_KEY, Array
from polars_dm.models.tree.training.binning import BinMapper, fit_bin_mapper
from polars_dm.models.tree.training.ingestion import SAMPLE_ROWS, DatasetStatistics, EncodedBatch
from polars_dm.models.tree.training.sort_keys import compute_thresholds, find_level_indices, to_threshold_series

MAX_LEVEL_BINS = BYTE_BINS**2 - 2
MIN_LEVEL_ROWS = 5
"""A level with fewer rows in a node takes the branch of the unseen levels."""


@dataclass(frozen=True)
class BinningStatistics:
    """Mergeable statistics, whose `sampled_keys` are the distinct rows with the smallest hashes."""

    dataset: DatasetStatistics
    sample_hashes: Array
    level_counts: dict[int, Array]
    """For each nominal feature, the row count of each level in its dictionary."""

    @classmethod
    def from_batch(cls, batch: EncodedBatch, nominal_indices: list[int]) -> BinningStatistics:
        statistics, keys, frequencies = batch.load_statistics(), batch.keys.open(), batch.frequencies.open()
        # Dictionary keys differ between batches.
        hashed = [index for index, feature in enumerate(statistics.features) if feature.dictionary is None]
        hashes, level_counts = np.zeros(keys.shape[1], np.uint64), {}
        hash_key_rows(keys, np.array(hashed, np.int64), hashes)
        for index in nominal_indices:
            size = len(_get_dictionary(statistics, index))
            counts = np.bincount(np.minimum(keys[index], size), frequencies if len(frequencies) else None, size)
            level_counts[index] = counts[:size]
        return cls(replace(statistics, sampled_keys=keys), hashes, level_counts)._reduce_sample()

    def merge(self, other: BinningStatistics) -> BinningStatistics:
        dataset, level_counts = self.dataset.merge(other.dataset), {}
        for index in self.level_counts:
            levels = _get_dictionary(dataset, index)
            level_counts[index] = counts = np.zeros(len(levels))
            for side in (self, other):
                indices = find_level_indices(levels, _get_dictionary(side.dataset, index)).to_numpy()
                counts[indices] += side.level_counts[index]
        dataset = replace(dataset, sampled_keys=np.hstack([self.dataset.sampled_keys, other.dataset.sampled_keys]))
        return BinningStatistics(
            dataset, np.append(self.sample_hashes, other.sample_hashes), level_counts
        )._reduce_sample()

    def _reduce_sample(self) -> BinningStatistics:
        hashes, candidate_count = self.sample_hashes, 2 * SAMPLE_ROWS
        while True:
            cutoff = np.partition(hashes, candidate_count)[candidate_count] if candidate_count < len(hashes) else None
            candidates = np.arange(len(hashes)) if cutoff is None else np.flatnonzero(hashes <= cutoff)
            rows = candidates[np.unique(hashes[candidates], return_index=True)[1][:SAMPLE_ROWS]]
            if cutoff is None or len(rows) == SAMPLE_ROWS:
                break
            candidate_count *= 16
        dataset = replace(self.dataset, sampled_keys=self.dataset.sampled_keys.take(rows, axis=1))
        return replace(self, dataset=dataset, sample_hashes=hashes[rows])


def _get_dictionary(statistics: DatasetStatistics, index: int) -> pl.Series:
    dictionary = statistics.features[index].dictionary
    assert dictionary is not None
    return dictionary


@dataclass(frozen=True, eq=False)
class EnsembleBinning:
    """Maps rows to a byte per feature, and a second byte for each feature with over `BYTE_BINS` bins."""

    bin_mapper: BinMapper
    """Bins the ordered features."""
    records: Array
    """`FEATURE_DTYPE` (features,)."""
    cuts: tuple[pl.Series | None, ...]
    level_bins: dict[int, Array]
    """For each nominal feature, the bin of each level."""

    @classmethod
    def from_statistics(
        cls,
        features: list[Feature],
        statistics: BinningStatistics,
        lane_count: int,
        rescalings: Mapping[str, Rescaling],
    ) -> EnsembleBinning:
        mapper = fit_bin_mapper(features, statistics.dataset, lane_count)
        level_bins = {index: _assign_level_bins(counts) for index, counts in statistics.level_counts.items()}

        def place_thresholds(index: int) -> tuple[Array, pl.Series | None]:
            """Move each bin's bound to a short threshold between the known keys on its two sides."""
            if index in level_bins:
                return np.empty(0, np.int64), None
            feature, summary = features[index], statistics.dataset.features[index]
            if summary.dictionary is not None:
                known = np.arange(len(summary.dictionary))
            elif summary.distinct_keys is not None:
                known = summary.distinct_keys
            else:
                known = np.sort(np.append(statistics.dataset.sampled_keys[index], [summary.min_key, summary.max_key]))
                known = known[known != MISSING_KEY]
            start, size = mapper.feature_records[["bin_offset", "bin_count"]][index]
            ranks = np.unique(np.searchsorted(known, mapper.bin_upper_bounds[start + 1 : start + size], "right"))
            ranks = ranks[(ranks > 0) & (ranks < len(known))]
            keys, thresholds = compute_thresholds(
                known[ranks - 1], known[ranks], feature, summary.dictionary, rescalings.get(feature.name), shorten=True
            )
            return keys, to_threshold_series(thresholds)

        keys, cuts = zip(*parallel_map(place_thresholds, range(len(features))), strict=True)
        mapper_records, records = mapper.feature_records.copy(), np.zeros(len(features), FEATURE_DTYPE)
        records["bin_count"] = mapper_records["bin_count"] = [len(inner) + 2 for inner in keys]
        mapper_records["bin_offset"] = compute_offsets(records["bin_count"])[:-1]
        for index, bins in level_bins.items():
            records["is_nominal"][index], records["bin_count"][index] = True, bins[-1] + 1
        records["bin_offset"], is_wide = compute_offsets(records["bin_count"])[:-1], records["bin_count"] > BYTE_BINS
        records["high_byte_column"] = np.where(is_wide, len(features) + np.cumsum(is_wide) - 1, ABSENT)
        mapper = replace(
            mapper,
            feature_records=mapper_records,
            bin_upper_bounds=np.concatenate(
                [part for inner in keys for part in ([MISSING_KEY], inner, [MISSING_KEY - 1])]
            ),
            dictionaries=[None if index in level_bins else values for index, values in enumerate(mapper.dictionaries)],
        )
        return cls(mapper, records, cuts, level_bins)

    @property
    def features(self) -> list[Feature]:
        return self.bin_mapper.features

    @property
    def candidates(self) -> Array:
        """The features with values in several bins, so that constant ones dilute no sample. Never empty."""
        bin_counts = self.records["bin_count"] - [feature.missing_rate == 0 for feature in self.features]
        for index, bins in self.level_bins.items():
            bin_counts[index] -= bins[-1] not in bins[:-1]
        is_candidate = (bin_counts > 1) & np.array([feature.missing_rate < 1 for feature in self.features])
        return np.flatnonzero(is_candidate) if is_candidate.any() else np.zeros(1, np.int64)

    @property
    def column_count(self) -> int:
        return max(len(self.records), int(self.records["high_byte_column"].max()) + 1)

    def bin_batch(self, batch: EncodedBatch) -> Array:
        """The uint8 (rows, columns) bins of training rows. This overwrites the batch's keys."""
        keys, statistics = batch.keys.open(), batch.load_statistics()
        self.bin_mapper.remap_dictionary_keys(keys, statistics)
        binned_rows, nominal_bins = self.bin_mapper.compute_bin_indices(keys)[0], {}
        for index, bins in self.level_bins.items():
            levels, batch_levels = self.features[index].levels, _get_dictionary(statistics, index)
            assert levels is not None
            if not levels.equals(batch_levels):
                bins = bins[find_level_indices(levels, batch_levels).fill_null(len(levels)).to_numpy()]
            nominal_bins[index] = np.append(bins[: len(batch_levels)], np.uint16(0)).take(keys[index], mode="clip")
        return self.write_bins(binned_rows, nominal_bins)

    def build_bin_expression(self, index: int, column: TypedColumn) -> pl.Expr:
        """The bins of new data, whose dtype may differ from that of the training rows. Null if missing."""
        levels, cuts = self.features[index].levels, self.cuts[index]
        if self.features[index].missing_rate == 1:
            return pl.lit(None)
        if levels is None:
            assert cuts is not None
            return column.count_edges_below(cuts) + 1
        codes = column.to_category_codes(levels)
        if cuts is not None:
            return lookup(pl.Series(np.searchsorted(cuts.to_numpy(), np.arange(len(levels))) + 1), codes)
        bins = lookup(pl.Series(self.level_bins[index]), codes.fill_null(len(levels)))
        return pl.when(column.nan_to_null().is_not_null()).then(bins)

    def write_bins(self, binned_rows: Array, bins_by_feature: Mapping[int, Array]) -> Array:
        """`binned_rows`, uint8 (rows, features), with these features' bins and the high-byte columns."""
        if extra_count := self.column_count - len(self.records):
            binned_rows = np.pad(binned_rows, ((0, 0), (0, extra_count)))
        for index, bins in bins_by_feature.items():
            binned_rows[:, index] = bins & BYTE_BINS - 1
            if (column := self.records["high_byte_column"][index]) != ABSENT:
                binned_rows[:, column] = bins // BYTE_BINS
        return binned_rows


def _assign_level_bins(counts: Array) -> Array:
    """The bin of each level, followed by the bin that rare and unseen levels share."""
    has_bin = np.ones(len(counts), bool)
    if len(counts) > BYTE_BINS - 2:
        has_bin = counts >= MIN_LEVEL_ROWS
        has_bin[np.argsort(-counts, kind="stable")[MAX_LEVEL_BINS:]] = False
    return np.where(np.append(has_bin, False), np.cumsum(np.append(has_bin, False)), has_bin.sum() + 1).astype(
        np.uint16
    )
