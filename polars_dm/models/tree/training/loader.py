"""Reading a source once into a `BinnedDataset` and its `SampleStatistics`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from polars_dm.core.arrays import compute_offsets
from polars_dm.core.columns import col
from polars_dm.core.dtypes import MAX_EXACT_FLOAT_INTEGER
from polars_dm.core.errors import LimitError, SourceError
from polars_dm.core.progress import show_progress
from polars_dm.core.rescaling import Rescaling
from polars_dm.core.schema import Field, validate_and_cast_columns
from polars_dm.core.source import Source
from polars_dm.core.storage import ArrayStore
from polars_dm.models.features import Feature, build_feature, build_target
from polars_dm.models.tree.training.binning import BinMapper, fit_bin_mapper
from polars_dm.models.tree.training.dataset import BinnedDataset, BinnedPartition
from polars_dm.models.tree.training.ingestion import BatchEncoder, DatasetStatistics, EncodedBatch, KeyStatistics
from polars_dm.models.tree.training.partition import RowPartition
from polars_dm.models.tree.training.samples import UNSEEN_INDEX, SampleStatistics, TargetInfo
from polars_dm.models.tree.training.sort_keys import decode_key
from polars_dm.models.weights import ClassWeight, WeightColumns, normalize_class_weights, resolve_class_weights

MIN_BATCH_ROWS = 256


@dataclass(frozen=True)
class Loader[Dataset, Samples](ABC):
    """The encoding of features and target, which both engines share."""

    encoder: BatchEncoder
    class_weight: ClassWeight
    rescalings: Mapping[str, Rescaling]
    memory_limit_bytes: int

    def load_training_set(self, source: Source) -> AbstractContextManager[tuple[Dataset, Samples]]:
        return self._load_source(source, self._fit_encoding)

    def load_validation_set(
        self, source: Source, bin_mapper: BinMapper, target: TargetInfo, thresholds: dict[int, pl.Series]
    ) -> AbstractContextManager[tuple[Dataset, Samples]]:
        """Load rows keyed by the `thresholds` of `rekey_splits_by_rank`. Weight columns are optional."""
        encoder = self.encoder
        names = {key: name for key, name in encoder.weight_columns.by_option.items() if name in source.schema}
        weight_columns = WeightColumns(**names)
        weight_columns.check_schema(encoder.operation, source.schema)

        def encode_keys(frame: pl.LazyFrame) -> pl.LazyFrame:
            fields, keys = [*encoder.features, encoder.target], {}
            *columns, target_column = validate_and_cast_columns(encoder.operation, frame, fields)
            for index, (column, feature) in enumerate(zip(columns, bin_mapper.features, strict=True)):
                if feature.levels is not None:
                    key = column.to_category_codes(feature.levels).cast(pl.Int64).fill_null(UNSEEN_INDEX)
                else:
                    key = column.count_edges_below(thresholds[index]) if index in thresholds else pl.lit(0)
                keys[feature.name] = pl.when(column.nan_to_null().is_not_null()).then(key.cast(pl.Int64))
            label = target_column.nan_to_null()
            if encoder.task != "regress":
                label = label.cast(encoder.target.dtype, strict=False)
            return frame.select(label.alias(target_column.name), *map(col, weight_columns.names), **keys)

        # Unlike the training rows, these may have weights, and other keys within a single-value bin.
        records = bin_mapper.feature_records.copy()
        records["one_value_per_bin"] = False
        encoding = replace(bin_mapper, feature_records=records), replace(target, has_unit_weights=False)
        key_fields = [Field(field.name, pl.Int64(), "continuous") for field in encoder.features]
        task = target.description.task
        key_encoder = replace(encoder, features=key_fields, weight_columns=weight_columns, task=task)
        return replace(self, encoder=key_encoder)._load_source(source.pipe(encode_keys), lambda _: encoding)

    @abstractmethod
    def _load_source(
        self, source: Source, get_encoding: Callable[[DatasetStatistics], tuple[BinMapper, TargetInfo]]
    ) -> AbstractContextManager[tuple[Dataset, Samples]]: ...

    def _fit_encoding(self, statistics: DatasetStatistics) -> tuple[BinMapper, TargetInfo]:
        encoder, row_count = self.encoder, statistics.row_count
        if row_count > MAX_EXACT_FLOAT_INTEGER:
            raise LimitError(
                f"{encoder.operation}: the frequencies sum to over 2**53 ({row_count:.3g}). "
                "Use weight= for relative weights."
            )
        target = self._describe_target(statistics)
        features = [
            describe_feature(encoder, field, key_statistics, row_count)
            for field, key_statistics in zip(encoder.features, statistics.features, strict=True)
        ]
        return fit_bin_mapper(features, statistics, target.statistic_count), target

    def _describe_target(self, statistics: DatasetStatistics) -> TargetInfo:
        encoder, field, classes = self.encoder, self.encoder.target, statistics.classes
        if isinstance(field.dtype, pl.Enum):
            classes = classes.sort(pl.col("class").cast(field.dtype))
        row_counts = classes["rows"].to_numpy()
        target = build_target(
            encoder.operation, field, encoder.task, classes["class"], row_counts, statistics.target_sum
        )
        totals = classes["weight"].to_numpy()
        weights = resolve_class_weights(encoder.operation, self.class_weight, target.classes, totals)
        scales = normalize_class_weights(weights if len(weights) else np.ones(1), totals, statistics.row_count)
        effective_row_weights = scales * totals * classes["weight_norm"].to_numpy() ** 2
        needs_statistics = encoder.task == "regress" or encoder.weight_columns.names or (weights != 1).any()
        return TargetInfo(target, classes["class"], weights, scales, effective_row_weights, not needs_statistics)


def describe_feature(encoder: BatchEncoder, field: Field, statistics: KeyStatistics, row_count: int) -> Feature:
    dictionary = statistics.dictionary
    low, high = (statistics.min_key, statistics.max_key) if dictionary is None else (0, len(dictionary) - 1)
    has_bounds = field.kind == "continuous" and low <= high
    minimum, maximum = (decode_key(key, field, dictionary) if has_bounds else None for key in (low, high))
    missing_rate, bounds = statistics.missing_count / row_count, (minimum, maximum)
    return build_feature(encoder.operation, field, missing_rate, encoder.declared_nominal, dictionary, bounds)


class DatasetLoader(Loader[BinnedDataset, SampleStatistics]):
    """The loader of the compiled engine. Exiting its context deletes any temporary files."""

    @contextmanager
    def _load_source(
        self, source: Source, get_encoding: Callable[[DatasetStatistics], tuple[BinMapper, TargetInfo]]
    ) -> Iterator[tuple[BinnedDataset, SampleStatistics]]:
        encoder, operation, is_local = self.encoder, self.encoder.operation, source.is_local
        source = source.select_columns(encoder.column_names)
        # Per row: the decoded values, the keys and bin indices, and the samples of two tree levels.
        max_rows = max(self.memory_limit_bytes // (21 * len(encoder.features) + 120), MIN_BATCH_ROWS)
        with ExitStack() as stack:
            with show_progress(f"{operation}: reading", None, " rows") as report_progress:

                def encode_locally(frame: pl.DataFrame, store: ArrayStore) -> EncodedBatch:
                    report_progress(frame.height)
                    return encoder.encode_batch(frame, store)

                encode = encode_locally if is_local else replace(encoder, computes_digest=True).encode_batch
                batch_rows = max(max_rows // 4, MIN_BATCH_ROWS)
                batches = stack.enter_context(source.cache_partitions(encode, max_rows, batch_rows))
                statistics = batches.map_reduce(EncodedBatch.load_statistics, DatasetStatistics.merge)
                bin_mapper, target = get_encoding(statistics)
                partitions = batches.map_partitions(
                    partial(_bin_batch, operation, bin_mapper, target, statistics.digests, is_local)
                )
            binned = partitions.map_partitions(lambda partition, *_: partition.binned)
            dataset = BinnedDataset(operation, binned, bin_mapper, self.rescalings, self.memory_limit_bytes, max_rows)
            row_offsets, frequency = compute_offsets(np.array(statistics.row_counts)), encoder.weight_columns.frequency
            yield dataset, SampleStatistics(partitions, target, row_offsets, frequency is not None)


def _bin_batch(
    operation: str,
    bin_mapper: BinMapper,
    target: TargetInfo,
    digests: tuple[int, ...],
    in_place: bool,
    batch: EncodedBatch,
    batch_index: int,
    store: ArrayStore,
) -> RowPartition:
    """Bin a batch. A cluster may run this twice on one batch, so only local sources modify its keys `in_place`."""
    statistics = batch.load_statistics()
    if statistics.digests[0] != digests[batch_index]:
        raise SourceError(f"{operation}: the source changed while it was being read. Fit on immutable files.")
    handle = batch.keys if in_place else store.store_array(batch.keys.open().copy())
    keys = handle.open()
    bin_mapper.remap_dictionary_keys(keys, statistics)
    binned = BinnedPartition(handle, *map(store.store_array, bin_mapper.compute_bin_indices(keys)))
    return RowPartition.from_samples(binned, *target.build_samples(batch, statistics.classes["class"]), store)
