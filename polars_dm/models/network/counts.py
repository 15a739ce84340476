"""Contingency tables and scores of variable families, merged over cached partitions."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import polars as pl

from polars_dm.core.arrays import Floats, Ints, compute_offsets
from polars_dm.core.parallel import split_range
from polars_dm.core.storage import ArrayHandle, ArrayStore, PartitionSet
from polars_dm.models.network.kernels import count_extensions, score_extensions
from polars_dm.stats.impurity import compute_n_log_n

_CELLS_PER_PASS = 2**23


@dataclass(frozen=True)
class CodedPartition:
    codes: ArrayHandle
    """Shape (variables, rows). A missing value has the variable's state count as its code."""
    minority_rows: ArrayHandle
    """For each variable, the indices of the rows whose code is not its mode."""
    minority_offsets: Ints
    modes: Ints

    @classmethod
    def from_rows(cls, encoders: Sequence[pl.Expr], sizes: Ints, rows: pl.DataFrame, store: ArrayStore) -> Self:
        columns = rows.with_columns(encoders)
        codes = np.empty((len(encoders), rows.height), np.uint8 if sizes.max() < 256 else np.uint32)
        for column, encoder in zip(codes, encoders, strict=True):
            column[:] = columns[encoder.meta.output_name()].to_numpy()
        modes = np.array([np.bincount(column, minlength=1).argmax() for column in codes])
        indices = [np.flatnonzero(column != mode).astype(np.uint32) for column, mode in zip(codes, modes, strict=True)]
        offsets = compute_offsets(np.array(list(map(len, indices))))
        return cls(store.store_array(codes), store.store_array(np.concatenate(indices)), offsets, modes)


def _count_partition(
    sizes: Ints, base: Ints, cell_count: int, candidates: Ints, offsets: Ints, partition: CodedPartition
) -> Ints:
    codes, tables = partition.codes.open(), np.zeros(offsets[-1], np.int64)
    index = partition.minority_rows.open(), partition.minority_offsets, partition.modes
    scratch = np.zeros(codes.shape[1], np.uint32), np.zeros(cell_count + 1, np.int64)
    count_extensions(codes, *index, sizes, base, cell_count, candidates, offsets, *scratch, tables)
    return tables


@dataclass(frozen=True, eq=False)
class FamilyCounter:
    """Counts a family, a child with its parents, on the rows where none of its variables is missing."""

    partitions: PartitionSet[CodedPartition]
    sizes: Ints
    row_count: int

    def count_cells(self, variables: Sequence[int]) -> int:
        return math.prod(int(self.sizes[variable]) for variable in variables)

    def _count_extensions(self, base: Sequence[int], candidates: Ints) -> tuple[Ints, Ints]:
        cell_count = self.count_cells(base)
        offsets = compute_offsets((self.sizes[candidates] + 1) * (cell_count + 1))
        task = partial(_count_partition, self.sizes, np.array(base, np.int64), cell_count, candidates, offsets)
        return self.partitions.map_reduce(task, operator.add), offsets

    def count_family(self, child: int, parents: Sequence[int]) -> Floats:
        """Shape (parent combinations, child states)."""
        tables, _ = self._count_extensions(parents, np.array([child]))
        return np.ascontiguousarray(tables.reshape(self.sizes[child] + 1, -1)[:-1, :-1].T, np.float64)

    def compute_gains(
        self, child: int, parents: Sequence[int], candidates: Ints, prior: float = 0.0, *, is_conditional: bool
    ) -> Floats:
        """The increase in log likelihood from the `parents` and each of `candidates`, in nats.

        It is relative to the `parents` alone if `is_conditional`, and otherwise to no parents. Both terms use the
        same rows, so missing values favor no parent. A positive `prior` selects the BDeu marginal likelihood.
        """
        base, gains = [*parents, child], np.empty(len(candidates))
        cell_count, child_size = self.count_cells(base), int(self.sizes[child])
        margin, max_cells = np.empty(cell_count, np.int64), (cell_count + 1) * self.sizes[candidates].max(initial=1)
        for start, stop in split_range(len(candidates), max(_CELLS_PER_PASS // int(max_cells), 1)):
            tables, offsets = self._count_extensions(base, candidates[start:stop])
            score_extensions(tables, offsets, cell_count, child_size, prior, is_conditional, margin, gains[start:stop])
        return gains

    def compute_bic(self, child: int, counts: Floats) -> float:
        """The BIC term of the family whose table is `counts`: the child's marginal likelihood plus the gain."""
        gain = _compute_log_likelihood(counts) - _compute_log_likelihood(counts.sum(axis=0))
        penalty = math.log(self.row_count) / 2 * (counts.size - len(counts))
        return _compute_log_likelihood(self.count_family(child, ())) + gain - penalty


def _compute_log_likelihood(counts: Floats) -> float:
    return float(compute_n_log_n(counts).sum() - compute_n_log_n(counts.sum(axis=-1)).sum()) * math.log(2)
