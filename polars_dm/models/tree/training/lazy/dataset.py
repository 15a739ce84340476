"""The counterparts of `BinnedDataset` and `SampleStatistics` that hold queries instead of rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import NoReturn

import numpy as np
import polars as pl

from polars_dm.core.errors import SourceError
from polars_dm.core.expressions import lookup
from polars_dm.core.polars_compat import find_interval_index
from polars_dm.core.rescaling import Rescaling
from polars_dm.core.source import Source
from polars_dm.models.tree.kernels.dtypes import MIN_KEY, Array
from polars_dm.models.tree.training.binning import BinMapper
from polars_dm.models.tree.training.holdout import Fold
from polars_dm.models.tree.training.lazy.keys import KeyColumn
from polars_dm.models.tree.training.samples import TargetInfo

LABEL, TARGET, WEIGHT, ROWS = map(pl.col, ("label", "target", "weight", "rows"))


def raise_source_changed(source: Source) -> NoReturn:
    source.check_not_consumed()
    raise SourceError(
        f'{source.operation}: the source changed between passes. engine="lazy" scans it many times, so it must '
        "yield the same values each time, and in the same order if pruning holds rows out. Fit on immutable "
        'files, or use engine="auto", which reads the source once.'
    )


@dataclass(frozen=True, eq=False)
class LazyDataset:
    operation: str
    source: Source
    """The training rows: `columns`, the class index `label`, `target`, `weight` and the frequency `rows`."""
    columns: list[KeyColumn]
    bin_mapper: BinMapper
    rescalings: Mapping[str, Rescaling]
    memory_limit_bytes: int

    def find_floor_keys(self, query_keys: dict[int, Array]) -> dict[int, Array]:
        """For each feature's `query_keys`, the largest keys in the dataset that do not exceed them."""
        floor_keys = {}
        for feature, keys in query_keys.items():
            edges, indices = np.unique(keys, return_inverse=True)
            maxima = self.source.aggregate(partial(_find_interval_maxima, self.columns[feature], edges))
            floors = np.full(len(edges) + 1, MIN_KEY)
            np.maximum.at(floors, maxima["interval"].to_numpy(), maxima["key"].to_numpy())
            floor_keys[feature] = np.maximum.accumulate(floors)[indices]
        return floor_keys


def _find_interval_maxima(column: KeyColumn, edges: Array, frame: pl.LazyFrame) -> pl.LazyFrame:
    keys = frame.select(key=column.build_key()).drop_nulls()
    return keys.group_by(interval=find_interval_index(pl.col("key"), pl.Series(edges))).agg(pl.col("key").max())


@dataclass(frozen=True, eq=False)
class LazySamples:
    """A selection of the rows of a `LazyDataset`, with their weights. It is sent to workers."""

    target: TargetInfo
    row_offsets: Array
    """The number of source rows before each partition, and then the total, counting frequencies."""
    max_frequency: int
    class_totals: Array | None
    """The weight of each class, where an earlier pass has measured it."""
    fold: Fold | None = None

    def select_fold(self, low: float, high: float, seed: int, *, invert: bool = False) -> LazySamples:
        """The same rows as `SampleStatistics.select_fold`."""
        return replace(self, fold=Fold(low, high, seed, invert), class_totals=None)

    def expand_unit_weights(self) -> LazySamples:
        return replace(self, target=replace(self.target, has_unit_weights=False))

    def select_samples(self, frame: pl.LazyFrame, partition_index: int) -> pl.LazyFrame:
        """The samples among a partition's rows. `weight` becomes the scaled weight of all their `rows`."""
        if self.fold is not None:
            frame = self.fold.select_query_rows(frame, "rows", self.row_offsets[partition_index], self.max_frequency)
        scaled_weight = lookup(pl.Series(self.target.weight_scales), LABEL) * WEIGHT
        frame = frame.with_columns(weight=ROWS * scaled_weight)
        # A validation row of an unseen class has no label.
        return frame.filter(LABEL.is_not_null()) if self.class_totals is None else frame
