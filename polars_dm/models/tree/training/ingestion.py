"""The single pass over the source: each batch of rows becomes sort keys and mergeable statistics."""

import pickle
import zlib
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from polars_dm.core.errors import DataError, LimitError
from polars_dm.core.parallel import parallel_map
from polars_dm.core.schema import Field
from polars_dm.core.storage import ArrayHandle, ArrayStore
from polars_dm.models.features import Task, check_classes, check_target_mean
from polars_dm.models.tree.kernels.binning import HASH_TABLE_SIZE, compute_key_statistics
from polars_dm.models.tree.kernels.dtypes import MAX_BINS, MIN_KEY, MISSING_KEY, Array
from polars_dm.models.tree.training.sort_keys import get_finite_key_range, write_sort_keys
from polars_dm.models.weights import WeightColumns, read_weights

MAX_BATCH_ROWS = 2**31 - 1
SAMPLE_ROWS = 16_384
MAX_TARGET_MAGNITUDE = 1e140
"""Sums of squared targets must stay finite."""

_MIN_PARALLEL_ROWS = 20_000


@dataclass(frozen=True)
class KeyStatistics:
    """Mergeable statistics of one feature's sort keys."""

    missing_count: int
    min_key: int
    max_key: int
    distinct_keys: Array | None
    """`None` if there are more than `MAX_BINS`."""
    dictionary: pl.Series | None

    def merge(self, other: KeyStatistics) -> KeyStatistics:
        distinct_keys, dictionary = None, self.dictionary
        if self.distinct_keys is not None and other.distinct_keys is not None:
            distinct_keys = np.union1d(self.distinct_keys, other.distinct_keys)
        if dictionary is not None and other.dictionary is not None and not dictionary.equals(other.dictionary):
            dictionary = pl.concat([dictionary, other.dictionary]).unique().sort()
        return KeyStatistics(
            self.missing_count + other.missing_count,
            min(self.min_key, other.min_key),
            max(self.max_key, other.max_key),
            distinct_keys if distinct_keys is not None and len(distinct_keys) <= MAX_BINS else None,
            dictionary,
        )


@dataclass(frozen=True)
class DatasetStatistics:
    """Mergeable statistics of consecutive batches."""

    row_counts: tuple[int, ...]
    """One per batch, like `digests`. A row count is a sum of frequencies."""
    digests: tuple[int, ...]
    features: list[KeyStatistics]
    sampled_keys: Array
    """(feature, row): the keys of a random sample of rows, in random order."""
    classes: pl.DataFrame
    """Each `class` with its `rows`, its `weight`, and its `weight_norm`: the L2 norm of its rows' weights
    divided by `weight`. A regression has one class."""
    target_sum: float

    @property
    def row_count(self) -> int:
        return sum(self.row_counts)

    def merge(self, other: DatasetStatistics) -> DatasetStatistics:
        total = max(self.row_count + other.row_count, 1)
        samples = [side.sampled_keys[:, : -(-SAMPLE_ROWS * side.row_count // total)] for side in (self, other)]
        sampled_keys = np.concatenate(samples, axis=1)
        return DatasetStatistics(
            self.row_counts + other.row_counts,
            self.digests + other.digests,
            [left.merge(right) for left, right in zip(self.features, other.features, strict=True)],
            sampled_keys[:, np.random.default_rng(total).permutation(sampled_keys.shape[1])],
            _merge_classes(pl.concat([self.classes, other.classes])),
            self.target_sum + other.target_sum,
        )


def _merge_classes(classes: pl.DataFrame) -> pl.DataFrame:
    norm = pl.col("weight_norm") * pl.col("weight") / pl.col("weight").sum().over("class")
    sums = classes.with_columns(norm.fill_nan(0) ** 2).group_by("class").sum()
    return sums.with_columns(pl.col("weight_norm").sqrt()).sort("class")


def _count_classes(classes: pl.Series, labels: Array, weights: Array, frequencies: Array) -> pl.DataFrame:
    """`DatasetStatistics.classes` for one batch."""
    rows = np.bincount(labels, frequencies if len(frequencies) else None, len(classes)).astype(np.float64)
    weight, squares = rows, 1 / np.maximum(rows, 1)
    if len(weights):
        repeats = frequencies if len(frequencies) else 1.0
        weight = np.bincount(labels, weights * repeats, len(classes))
        # Dividing first prevents underflow and overflow in the squares.
        squares = np.bincount(labels, (weights / weight[labels]) ** 2 * repeats, len(classes))
    return pl.DataFrame({"class": classes, "rows": rows, "weight": weight, "weight_norm": np.sqrt(squares)})


@dataclass(frozen=True)
class EncodedBatch:
    """Class labels and the keys of dictionary-encoded features index this batch's own dictionaries."""

    statistics: DatasetStatistics | ArrayHandle
    """Pickled to disk with the arrays, because the dictionaries of all batches may not fit in memory."""
    keys: ArrayHandle
    """(feature, row) int64."""
    targets: ArrayHandle
    weights: ArrayHandle
    """Empty without `weight=`, as `frequencies` is without `frequency=`."""
    frequencies: ArrayHandle

    def load_statistics(self) -> DatasetStatistics:
        stored = self.statistics
        return stored if isinstance(stored, DatasetStatistics) else pickle.loads(stored.open().data)


@dataclass(frozen=True)
class BatchEncoder:
    operation: str
    features: list[Field]
    declared_nominal: list[str]
    target: Field
    weight_columns: WeightColumns
    task: Task | None
    """As the user passed it: `None` classifies, if `check_classes` accepts the target."""
    computes_digest: bool = False
    """A cluster rereads a file after a worker failure, and the digest detects changed rows."""

    @property
    def column_names(self) -> list[str]:
        return [*(field.name for field in (*self.features, self.target)), *self.weight_columns.names]

    def encode_batch(self, frame: pl.DataFrame, store: ArrayStore) -> EncodedBatch:
        frame, weights, frequencies = self._select_training_rows(frame)
        row_count, feature_indices = frame.height, range(len(self.features))
        if row_count > MAX_BATCH_ROWS:
            raise LimitError(
                f"{self.operation}: a batch of {row_count:,} rows exceeds the limit of {MAX_BATCH_ROWS:,}. "
                "Pass a LazyFrame and a lower memory_limit."
            )
        classes, targets = self.encode_target(_get_series(frame, self.target.name))
        labels, target_sum = targets, 0.0
        if self.task == "regress":
            labels = np.zeros(row_count, np.int64)
            target_sum = float((targets * frequencies if len(frequencies) else targets).sum())
        class_counts = _count_classes(classes, labels, weights, frequencies)

        keys = np.empty((len(self.features), row_count), np.int64)
        columns = [_get_series(frame, field.name) for field in self.features]
        encode = partial(self._encode_feature, columns, frequencies, keys)
        features = list((parallel_map if row_count > _MIN_PARALLEL_ROWS else map)(encode, feature_indices))
        arrays = [keys, targets, weights, frequencies]
        dictionaries = [classes, *(feature.dictionary for feature in features)]
        sample_size = min(row_count, SAMPLE_ROWS, row_count // 16 + MAX_BINS)
        statistics = DatasetStatistics(
            (int(class_counts["rows"].sum()),),
            (_compute_digest(arrays, dictionaries) if self.computes_digest else 0,),
            features,
            keys.take(np.random.default_rng(row_count).integers(max(row_count, 1), size=sample_size), axis=1),
            class_counts,
            target_sum,
        )
        stored: DatasetStatistics | ArrayHandle = statistics
        if store.writes_to_disk:
            stored = store.store_array(np.frombuffer(pickle.dumps(statistics), np.uint8))
        return EncodedBatch(stored, *map(store.store_array, arrays))

    def _select_training_rows(self, frame: pl.DataFrame) -> tuple[pl.DataFrame, Array, Array]:
        """The rows that have a target and a positive weight, with their weights and frequencies."""
        target = _get_series(frame, self.target.name)
        if target.has_nulls() or (target.dtype.is_float() and target.is_nan().any()):
            frame = frame.filter((target.fill_nan(None) if target.dtype.is_float() else target).is_not_null())
        columns = {
            option: read_weights(self.operation, option, name, _get_series(frame, name))
            for option, name in self.weight_columns.by_option.items()
        }
        if not all(values.all() for values in columns.values()):
            is_positive = np.logical_and.reduce([values > 0 for values in columns.values()])
            frame = frame.filter(is_positive)
            columns = {option: values[is_positive] for option, values in columns.items()}
        return frame, columns.get("weight", np.empty(0)), columns.get("frequency", np.empty(0))

    def encode_target(self, target: pl.Series) -> tuple[pl.Series, Array]:
        """The batch's classes and each row's class index; for a regression, one class and the values."""
        if self.task == "regress":
            targets = target.cast(pl.Float64).to_numpy(writable=True)
            magnitude = np.abs(targets).max(initial=0)
            check_target_mean(self.operation, self.target, magnitude)
            if magnitude > MAX_TARGET_MAGNITUDE:
                raise DataError(
                    f"{self.operation}: target {self.target.name!r} has a magnitude of {magnitude:g}, which "
                    f"exceeds {MAX_TARGET_MAGNITUDE:g}. Rescale it."
                )
            return pl.Series([0]), targets
        labels = np.empty(len(target), np.int64)
        classes = write_sort_keys(self.operation, target, replace(self.target, kind="nominal"), labels)
        assert classes is not None
        check_classes(self.operation, self.target, classes, self.task)
        return classes, labels

    def _encode_feature(
        self, columns: list[pl.Series], frequencies: Array, all_keys: Array, index: int
    ) -> KeyStatistics:
        field, column, keys = self.features[index], columns[index], all_keys[index]
        dictionary = write_sort_keys(self.operation, column, field, keys)
        min_key, max_key, distinct_keys = MISSING_KEY, MIN_KEY, None
        if dictionary is None:
            hash_table = np.full(HASH_TABLE_SIZE, MISSING_KEY)
            missing_count, min_key, max_key, distinct_count = compute_key_statistics(
                keys, *get_finite_key_range(field), hash_table
            )
            if distinct_count <= MAX_BINS:
                distinct_keys = np.sort(hash_table[hash_table != MISSING_KEY])
        else:
            missing_count = column.null_count() + int(column.is_nan().sum() if field.dtype.is_float() else 0)
        if missing_count and len(frequencies):
            missing_count = int(frequencies[keys == MISSING_KEY].sum())
        return KeyStatistics(missing_count, min_key, max_key, distinct_keys, dictionary)


def _get_series(frame: pl.DataFrame, name: str) -> pl.Series:
    """The column without its name, because Series methods would parse a name such as "^a$" as a regex."""
    return frame.get_column(name).alias("")


def _compute_digest(arrays: list[Array], dictionaries: list[pl.Series | None]) -> int:
    digest = 0
    for array in [*arrays, *(values.hash().to_numpy() for values in dictionaries if values is not None)]:
        digest = zlib.crc32(array.reshape(-1).data, digest)
    return digest
