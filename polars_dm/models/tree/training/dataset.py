"""The binned feature matrix. It has no target and no growth parameters, so many trees can share it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from polars_dm.core.rescaling import Rescaling
from polars_dm.core.storage import ArrayHandle, ArrayStore, PartitionSet
from polars_dm.models.tree.kernels.dtypes import MIN_KEY, Array
from polars_dm.models.tree.training.binning import BinMapper


class BinnedPartition(NamedTuple):
    """The immutable features of one partition's rows."""

    keys: ArrayHandle
    """(feature, row) int64 sort keys."""
    binned_rows: ArrayHandle
    """(row, feature) uint8 bin indices, for building the histograms of all features at once."""
    binned_columns: ArrayHandle
    """(feature, row) uint8: the transpose, for scanning one feature."""

    def take_rows(self, row_indices: Array, store: ArrayStore) -> BinnedPartition:
        arrays = (handle.open().take(row_indices, axis) for handle, axis in zip(self, _ROW_AXES, strict=True))
        return BinnedPartition(*map(store.store_array, arrays))

    @staticmethod
    def concatenate(partitions: Sequence[BinnedPartition]) -> BinnedPartition:
        arrays = (
            np.concatenate([partition[index].open() for partition in partitions], axis)
            for index, axis in enumerate(_ROW_AXES)
        )
        return BinnedPartition(*map(ArrayHandle, arrays))


_ROW_AXES = (1, 0, 1)


@dataclass(frozen=True, eq=False)
class BinnedDataset:
    operation: str
    partitions: PartitionSet[BinnedPartition]
    bin_mapper: BinMapper
    rescalings: Mapping[str, Rescaling]
    """The features that earlier steps scaled. Their thresholds are rounded in the original units."""
    memory_limit_bytes: int
    max_in_memory_rows: int

    def find_floor_keys(self, query_keys: dict[int, Array]) -> dict[int, Array]:
        """For each feature's `query_keys`, the largest keys in the dataset that do not exceed them."""
        return self.partitions.map_reduce(
            partial(_find_floor_keys, query_keys),
            lambda left, right: {feature: np.maximum(left[feature], right[feature]) for feature in left},
        )


def _find_floor_keys(query_keys: dict[int, Array], partition: BinnedPartition) -> dict[int, Array]:
    floor_keys = {}
    for feature, queries in query_keys.items():
        keys = np.append(MIN_KEY, np.sort(partition.keys.open()[feature]))
        floor_keys[feature] = keys[np.searchsorted(keys, queries, "right") - 1]
    return floor_keys
