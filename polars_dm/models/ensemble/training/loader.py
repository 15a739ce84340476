"""Reading a source into a `Dataset`. A lazy source is read twice, so that only its bins need to be stored."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np
import polars as pl

from polars_dm.core.columns import col
from polars_dm.core.errors import DataError, SourceError
from polars_dm.core.polars_compat import iter_batches
from polars_dm.core.progress import show_progress
from polars_dm.core.rescaling import Rescaling
from polars_dm.core.schema import Field, validate_and_cast_columns
from polars_dm.core.source import Source
from polars_dm.core.storage import ArrayHandle, ArrayStore, LocalPartitionSet, PartitionSet
from polars_dm.models.base import read_features
from polars_dm.models.ensemble.training.binning import BinningStatistics, EnsembleBinning
from polars_dm.models.ensemble.training.dataset import Dataset, StoredRows
from polars_dm.models.features import Target, build_target
from polars_dm.models.tree.kernels.dtypes import Array
from polars_dm.models.tree.training.ingestion import BatchEncoder, EncodedBatch
from polars_dm.models.tree.training.loader import MIN_BATCH_ROWS, describe_feature
from polars_dm.models.tree.training.sort_keys import find_level_indices
from polars_dm.models.weights import ClassWeight, WeightColumns, resolve_class_weights


@dataclass(frozen=True, eq=False)
class TrainingData:
    dataset: Dataset
    binning: EnsembleBinning
    target: Target
    class_weights: Array
    """The sum of the normalized weights in each class. A regression has one class."""
    target_mean: float
    """The weighted mean of the normalized targets; with two classes, the second's fraction."""


@dataclass(frozen=True)
class EnsembleLoader:
    encoder: BatchEncoder
    class_weight: ClassWeight
    rescalings: Mapping[str, Rescaling]
    memory_limit_bytes: int

    @contextmanager
    def load_training_set(self, source: Source, *, keeps_origin: bool = False) -> Iterator[TrainingData]:
        """Exiting the context deletes any temporary files. With `keeps_origin`, targets are scaled but not shifted."""
        encoder, operation = self.encoder, self.encoder.operation
        source = source.select_columns(encoder.column_names)
        statistics, batch = self._compute_statistics(source)
        summary, classes = statistics.dataset, statistics.dataset.classes
        if not summary.row_count:
            source.check_not_consumed()
        if isinstance(encoder.target.dtype, pl.Enum):
            classes = classes.sort(pl.col("class").cast(encoder.target.dtype))
        labels = classes["class"]
        target = build_target(operation, encoder.target, encoder.task, labels, classes["rows"].to_numpy())
        features = [
            describe_feature(encoder, field, key_statistics, summary.row_count)
            for field, key_statistics in zip(encoder.features, summary.features, strict=True)
        ]
        binning = EnsembleBinning.from_statistics(features, statistics, len(labels) + 2, self.rescalings)

        def bin_batch(batch: EncodedBatch, store: ArrayStore) -> StoredRows:
            return _store_rows(binning.bin_batch(batch), batch, None if target.task == "regress" else labels, store)

        with self._cache_rows(source, encoder, bin_batch, len(labels), batch) as dataset:
            del batch
            if not np.array_equal(dataset.class_counts.sum(axis=0), classes["rows"].to_numpy()):
                raise SourceError(
                    f"{operation}: two scans of the source yielded different rows. Collect it, or sink it to a file."
                )
            yield self._describe_dataset(dataset, binning, target, keeps_origin)

    @contextmanager
    def load_validation_set(self, source: Source, data: TrainingData) -> Iterator[Dataset]:
        """Weight columns are optional, and rows of an unseen class are dropped."""
        encoder, binning, target = self.encoder, data.binning, data.target
        names = {key: name for key, name in encoder.weight_columns.by_option.items() if name in source.schema}
        weight_columns, operation = WeightColumns(**names), encoder.operation
        weight_columns.check_schema(operation, source.schema)

        def select_bins(frame: pl.LazyFrame) -> pl.LazyFrame:
            [label] = validate_and_cast_columns(operation, frame, [encoder.target])
            bins = (
                binning.build_bin_expression(index, column).cast(pl.Int64).fill_null(0).alias(column.name)
                for index, column in enumerate(read_features(operation, frame, binning.features))
            )
            value = label.nan_to_null() if target.task == "regress" else target.to_class_codes(label)
            return frame.select(value.alias(label.name), *map(col, weight_columns.names), *bins)

        def store_batch(batch: EncodedBatch, store: ArrayStore) -> StoredRows:
            keys = batch.keys.open()
            bins = binning.write_bins(np.empty(keys.shape[::-1], np.uint8), dict(enumerate(keys)))
            if target.task == "classify":
                batch = replace(batch, targets=ArrayHandle(batch.targets.open().astype(np.uint16)))
            return _store_rows(bins, batch, None, store)

        fields = [Field(field.name, pl.Int64(), "continuous") for field in encoder.features]
        bin_encoder = replace(encoder, features=fields, weight_columns=weight_columns, task="regress")
        with self._cache_rows(source.pipe(select_bins), bin_encoder, store_batch, len(data.class_weights)) as dataset:
            if not dataset.row_count:
                raise DataError(f"{operation}: no row of validation has a target that the training rows have.")
            normalizer = replace(data.dataset.normalizer, max_weight=dataset.normalizer.max_weight)
            has_weights = dataset.has_weights or normalizer.class_factors is not None
            yield replace(dataset, normalizer=normalizer, has_weights=has_weights)

    def _get_batch_rows(self, class_count: int) -> int:
        """Per row: the decoded values, their keys and bins, and the scores and gradients."""
        row_bytes = 21 * len(self.encoder.features) + 32 * class_count + 120
        return max(self.memory_limit_bytes // (4 * row_bytes), MIN_BATCH_ROWS)

    def _compute_statistics(self, source: Source) -> tuple[BinningStatistics, EncodedBatch | None]:
        """The statistics and, if the rows are in memory, their keys."""
        encoder, batch_rows = self.encoder, self._get_batch_rows(1)
        nominal_indices = [index for index, field in enumerate(encoder.features) if field.kind == "nominal"]
        if source.materialized_frame is not None:
            batch = encoder.encode_batch(source.materialized_frame, ArrayStore())
            return BinningStatistics.from_batch(batch, nominal_indices), batch

        def summarize_partition(
            report_progress: Callable[[float], object], partition: pl.LazyFrame
        ) -> BinningStatistics:
            def summarize_batch(frame: pl.DataFrame) -> BinningStatistics:
                report_progress(frame.height)
                return BinningStatistics.from_batch(encoder.encode_batch(frame, ArrayStore()), nominal_indices)

            initial = summarize_batch(pl.DataFrame(schema=partition.collect_schema()))
            return reduce(BinningStatistics.merge, map(summarize_batch, iter_batches(partition, batch_rows)), initial)

        with self._show_reading_progress(source, "scanning") as report_progress:
            return source.map_reduce(partial(summarize_partition, report_progress), BinningStatistics.merge), None

    @contextmanager
    def _show_reading_progress(self, source: Source, stage: str) -> Iterator[Callable[[float], object]]:
        with show_progress(f"{self.encoder.operation}: {stage}", None, " rows") as report_progress:
            yield report_progress if source.is_local else lambda _: None

    @contextmanager
    def _cache_rows(
        self,
        source: Source,
        encoder: BatchEncoder,
        store_batch: Callable[[EncodedBatch, ArrayStore], StoredRows],
        class_count: int,
        batch: EncodedBatch | None = None,
    ) -> Iterator[Dataset]:
        """Store the rows of `source`, or those of `batch` if they are already encoded."""
        operation, batch_rows = encoder.operation, self._get_batch_rows(class_count)
        with ExitStack() as stack:
            if batch is not None:
                partitions: PartitionSet[StoredRows] = LocalPartitionSet(
                    [store_batch(batch, ArrayStore())], ArrayStore()
                )
                del batch
            else:
                with self._show_reading_progress(source, "binning") as report_progress:

                    def encode_frame(frame: pl.DataFrame, store: ArrayStore) -> StoredRows:
                        report_progress(frame.height)
                        return store_batch(encoder.encode_batch(frame, ArrayStore()), store)

                    partitions = stack.enter_context(source.cache_partitions(encode_frame, batch_rows, batch_rows))
                partitions = self._load_into_memory(partitions, class_count)
            yield Dataset.from_partitions(operation, partitions, class_count)

    def _load_into_memory(self, partitions: PartitionSet[StoredRows], class_count: int) -> PartitionSet[StoredRows]:
        """Concatenate spilled partitions if their bins, which are far smaller than their values, fit in memory."""
        if not partitions.is_local or partitions.get_single_partition() is not None:
            return partitions
        shapes = list(partitions.map(lambda rows: rows.bins.open().shape))
        if sum(rows * (3 * columns + 16 * class_count + 96) for rows, columns in shapes) > self.memory_limit_bytes:
            return partitions
        fields = zip(*partitions.map(tuple), strict=True)
        arrays = (np.concatenate([handle.open() for handle in handles]) for handles in fields)
        return LocalPartitionSet([StoredRows(*map(ArrayHandle, arrays))], ArrayStore())

    def _describe_dataset(
        self, dataset: Dataset, binning: EnsembleBinning, target: Target, keeps_origin: bool
    ) -> TrainingData:
        if target.task == "classify":
            factors = resolve_class_weights(
                self.encoder.operation, self.class_weight, target.classes, dataset.sum_class_weights()
            )
            dataset = dataset.weight_classes(factors)
            weights = dataset.sum_class_weights()
            return TrainingData(dataset, binning, target, weights, float(weights[1:].sum() / weights.sum()))
        dataset = dataset.scale_targets(0.0 if keeps_origin else dataset.target_range[0])
        normalizer, weights = dataset.normalizer, dataset.sum_class_weights()
        mean = dataset.sum_targets(weighted=False) / dataset.row_count
        target = replace(target, mean=normalizer.target_origin + normalizer.target_scale * mean)
        weighted_mean = dataset.sum_targets(weighted=True) / float(weights[0]) if dataset.has_weights else mean
        return TrainingData(dataset, binning, target, weights, weighted_mean)


def _store_rows(bins: Array, batch: EncodedBatch, classes: pl.Series | None, store: ArrayStore) -> StoredRows:
    """With `classes`, the batch's targets are converted to indices in them."""
    targets = batch.targets.open()
    if classes is not None:
        # A class that the first scan lacked is counted as the first, which fails the comparison of the scans.
        indices = find_level_indices(classes, batch.load_statistics().classes["class"]).fill_null(0)
        targets = indices.to_numpy().astype(np.uint16)[targets]
    return StoredRows(*map(store.store_array, (bins, targets, batch.weights.open(), batch.frequencies.open())))
