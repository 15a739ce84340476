"""Mapping sort keys to one-byte bin indices. Bin 0 of each feature holds its missing values."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from polars_dm.core.arrays import compute_offsets
from polars_dm.core.parallel import parallel_map, split_range
from polars_dm.models.features import Feature
from polars_dm.models.tree.kernels.binning import BINNING_CHUNK_SIZE, map_to_bins
from polars_dm.models.tree.kernels.dtypes import FEATURE_DTYPE, MAX_BINS, MIN_KEY, MISSING_KEY, Array
from polars_dm.models.tree.training.ingestion import DatasetStatistics
from polars_dm.models.tree.training.sort_keys import find_level_indices, is_float
from polars_dm.stats.binning.equal_depth import assign_equal_depth_bins

MAX_HISTOGRAM_BYTES = 32 * 2**20
"""The limit on one node's histograms. Wide tables with many classes get fewer bins."""

_VALUES_PER_TASK = 2**19
_MAX_LOOKUP_TABLE_SIZE = 2**15
_DICTIONARY_SAMPLE_SIZE = 1024


@dataclass(frozen=True, eq=False)
class BinMapper:
    """The dictionaries and bins that all partitions share."""

    features: list[Feature]
    row_count: int
    """The sum of the frequencies of the rows that the bins were fitted on."""
    dictionaries: list[pl.Series | None]
    feature_records: Array
    """(feature,) `FEATURE_DTYPE`, in which only the bin layout and `is_float` are set."""
    is_low_cardinality: Array
    """(feature,) bool: whether there are at most `MAX_BINS` distinct values."""
    bin_upper_bounds: Array
    """(bin,) int64: the largest key of each bin, for all features in order."""

    def remap_dictionary_keys(self, keys: Array, batch_statistics: DatasetStatistics) -> None:
        """Convert `keys` in place from indices in a batch's dictionaries to indices in the shared ones."""
        for index, shared in enumerate(self.dictionaries):
            local = batch_statistics.features[index].dictionary
            if shared is not None and local is not None and not shared.equals(local):
                is_continuous = self.features[index].field.kind == "continuous"
                mapping = shared.search_sorted(local) if is_continuous else find_level_indices(shared, local)
                keys[index] = np.append(mapping.cast(pl.Int64), MISSING_KEY).take(keys[index], mode="clip")

    def compute_bin_indices(self, keys: Array) -> tuple[Array, Array]:
        """The uint8 bin indices of (feature, row) `keys`, as (row, feature) and as (feature, row)."""
        by_row, by_feature = np.empty(keys.shape[::-1], np.uint8), np.empty(keys.shape, np.uint8)

        def bin_row_range(row_range: tuple[int, int]) -> None:
            start, stop = row_range
            lookup_table = np.empty(min(max(stop - start, 2), _MAX_LOOKUP_TABLE_SIZE), np.uint8)
            buffers = (lookup_table, np.empty(BINNING_CHUNK_SIZE, np.uint64), by_row, by_feature)
            map_to_bins(keys, start, stop, self.feature_records, self.bin_upper_bounds, *buffers)

        rows_per_task = max(_VALUES_PER_TASK // len(keys), 4 * BINNING_CHUNK_SIZE)
        parallel_map(bin_row_range, split_range(keys.shape[1], rows_per_task))
        return by_row, by_feature


def fit_bin_mapper(features: list[Feature], statistics: DatasetStatistics, statistic_count: int) -> BinMapper:
    """Choose bins such that a node's histograms, of `statistic_count` sums per bin, fit their limit."""
    max_bin_count = min(max(MAX_HISTOGRAM_BYTES // (8 * statistic_count * len(features)) - 1, 1), MAX_BINS)
    records, is_low_cardinality = np.zeros(len(features), FEATURE_DTYPE), np.zeros(len(features), bool)
    upper_bounds = []
    for index, key_statistics in enumerate(statistics.features):
        distinct_keys, sampled_keys = key_statistics.distinct_keys, statistics.sampled_keys[index]
        if key_statistics.dictionary is not None:
            size = len(key_statistics.dictionary)
            distinct_keys = np.arange(size) if size <= MAX_BINS else None
            sampled_keys = np.arange(0, size, size // _DICTIONARY_SAMPLE_SIZE + 1)
        is_low_cardinality[index] = distinct_keys is not None
        if distinct_keys is not None and len(distinct_keys) <= max_bin_count:
            bounds, records["one_value_per_bin"][index] = distinct_keys, True
        else:
            bounds = _compute_upper_bounds(sampled_keys, max_bin_count)
        upper_bounds.append(np.append(MISSING_KEY, bounds if len(bounds) else 0))
    records["bin_count"] = [len(bounds) for bounds in upper_bounds]
    records["bin_offset"] = compute_offsets(records["bin_count"])[:-1]
    records["is_float"] = [is_float(feature.field) for feature in features]
    dictionaries = [key_statistics.dictionary for key_statistics in statistics.features]
    return BinMapper(
        features, statistics.row_count, dictionaries, records, is_low_cardinality, np.concatenate(upper_bounds)
    )


def _compute_upper_bounds(sampled_keys: Array, bin_count: int) -> Array:
    """Equal-depth bins. A frequent key gets a bin of its own, which never needs refinement."""
    keys = np.sort(sampled_keys[sampled_keys != MISSING_KEY])
    bins = np.arange(1, bin_count if len(keys) else 1)
    quantiles = keys[bins * len(keys) // bin_count]
    starts, stops = np.searchsorted(keys, quantiles), np.searchsorted(keys, quantiles, "right")
    is_above = assign_equal_depth_bins(starts, stops - starts, len(keys), bin_count) >= bins
    bounds = np.append(quantiles - (is_above & (quantiles > MIN_KEY)), MISSING_KEY - 1)
    return bounds[np.append(True, bounds[1:] != bounds[:-1])]
