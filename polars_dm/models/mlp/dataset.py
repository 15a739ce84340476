"""The encoded training rows of an MLP, read in shuffled chunks of bounded size."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_dm.core.arrays import Ints
from polars_dm.core.storage import ArrayHandle, ArrayStore
from polars_dm.core.typed_column import TypedColumn
from polars_dm.models.encoding import Encoding, evaluate_matrix, get_training_columns
from polars_dm.models.learners import TrainingSet, cache_encoded_rows
from polars_dm.models.mlp.model import MAX_Z_SCORE
from polars_dm.models.mlp.network import Array

_VALUES_PER_CHUNK = 2**22
_ROWS_PER_RUN = 32
"""Consecutive rows are read together, so that spilled rows cost about one page each run."""


class EncodedRows(NamedTuple):
    values: Array
    """Float32 (rows, numeric features), standardized."""
    levels: Array
    """Int32 (rows, categorical features): indices in the concatenation of all levels, or -1."""
    outcomes: Array
    """Float64 (rows, 2): the class index or the centered target, and the weight of one repeat."""

    def select_rows(self, rows: Array | slice) -> EncodedRows:
        return EncodedRows(*(array[rows] if isinstance(rows, slice) else array.take(rows, axis=0) for array in self))

    def build_inputs(self, level_count: int) -> Array:
        """Float32 (rows, numeric features + `level_count`), with one-hot levels."""
        if not level_count:
            return self.values
        row_count, numeric_count = self.values.shape
        # An unknown level, -1, sets the extra last column.
        inputs = np.zeros((row_count, numeric_count + level_count + 1), np.float32)
        inputs[:, :numeric_count] = self.values
        inputs[:, numeric_count:][np.arange(row_count)[:, None], self.levels] = 1
        return inputs[:, :-1]


class _Partition(NamedTuple):
    arrays: list[ArrayHandle]
    cumulative_frequencies: ArrayHandle | None
    row_count: int


class Dataset:
    """Rows by index, where a row has `frequency` consecutive indices. No result depends on the partitioning."""

    def __init__(self, partitions: Sequence[_Partition], column_count: int) -> None:
        self._partitions = partitions
        self._offsets = np.cumsum([0, *(partition.row_count for partition in partitions)])
        self.row_count = int(self._offsets[-1])
        self.chunk_size = max(_VALUES_PER_CHUNK // column_count, 1_024)

    def read_rows(self, indices: Ints) -> EncodedRows:
        """The rows at the ascending `indices`."""
        parts, bounds = [], pairwise(np.searchsorted(indices, self._offsets))
        for partition, offset, (start, stop) in zip(self._partitions, self._offsets, bounds, strict=False):
            rows = indices[start:stop] - offset
            if partition.cumulative_frequencies is not None:
                rows = np.searchsorted(partition.cumulative_frequencies.open(), rows, "right")
            parts.append(EncodedRows(*(handle.open() for handle in partition.arrays)).select_rows(rows))
        return parts[0] if len(parts) == 1 else EncodedRows(*map(np.concatenate, zip(*parts, strict=True)))

    def iter_shuffled_chunks(self, excluded: Ints, rng: np.random.Generator) -> Iterator[EncodedRows]:
        """Each row that is not in `excluded`, once. Every chunk draws from the whole source, which may be sorted."""
        runs = rng.permutation(math.ceil(self.row_count / _ROWS_PER_RUN))
        for chunk_runs in np.array_split(runs, math.ceil(self.row_count / self.chunk_size)):
            indices = (np.sort(chunk_runs)[:, None] * _ROWS_PER_RUN + np.arange(_ROWS_PER_RUN)).ravel()
            indices = indices[indices < self.row_count]
            indices = indices[~np.isin(indices, excluded, assume_unique=True)]
            yield self.read_rows(indices).select_rows(rng.permutation(len(indices)))


@contextmanager
def open_dataset(training: TrainingSet, encoding: Encoding) -> Iterator[Dataset]:
    """Read the source once. A lazy source spills to disk."""
    source, target, frequency = training.source, training.target, training.frequency
    columns = get_training_columns(source.schema, training.features)
    label = TypedColumn.from_schema(source.schema, target.field.name)
    response = target.to_class_codes(label) if target.mean is None else label.to_float() - target.mean
    weight = pl.lit(1.0) if training.weight is None else training.weight
    outcomes = [response.cast(pl.Float64), weight if frequency is None else weight / frequency]

    def encode_rows(rows: pl.DataFrame, store: ArrayStore) -> _Partition:
        values, levels = encoding.encode_arrays(rows, columns)
        values = values.clip(-MAX_Z_SCORE, MAX_Z_SCORE, out=values).astype(np.float32)
        handles = list(map(store.store_array, (values, levels, evaluate_matrix(rows, outcomes, np.float64))))
        if frequency is None:
            return _Partition(handles, None, rows.height)
        counts = evaluate_matrix(rows, [frequency], np.int64).ravel()
        return _Partition(handles, store.store_array(counts.cumsum()), int(counts.sum()))

    with cache_encoded_rows(source, encode_rows, len(columns) + len(outcomes)) as partitions:
        yield Dataset(list(partitions.map(lambda partition: partition)), len(columns) + len(outcomes))
