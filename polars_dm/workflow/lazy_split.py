"""The two sides of a split of a LazyFrame, whose row order may change from scan to scan.

The first side to be collected assigns every row. Each scan then recognizes the rows by their hashes, so the
sides partition the rows or raise `SourceError`.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from polars_dm.core.columns import col
from polars_dm.core.errors import SourceError, translate_query_errors
from polars_dm.core.hashing import has_floats
from polars_dm.core.polars_compat import iter_batches, scan_batches
from polars_dm.core.storage import take_snapshot
from polars_dm.workflow.assignment import BooleanMask, Hashes

OPERATION = "train_test_split"

_MAX_BATCH_VALUES = 2**22
_MIN_BATCH_ROWS = 10_000

# Query plans that may give other rows, or other last digits of floats, each time that they run.
_VARYING_ROWS = re.compile(
    r"PYTHON\[sample\]|UNIQUE\[|\.(shuffle|sample\w*)\(|(SLICE|ROW INDEX)(?s:.*)(JOIN|AGGREGATE)"
)
_VARYING_FLOATS = re.compile(
    r"AGGREGATE|PYTHON SCAN|OPAQUE_PYTHON|python_udf"
    r"|\b(sum|mean|std|var|product|skew|kurtosis|\w*corr\w*|cov\w*)\("
)


class _Assignment(NamedTuple):
    frame: pl.LazyFrame
    hashes: Hashes
    is_test: BooleanMask


class LazySplit:
    """Splits `frame` by a mask that `assign` computes from the `summarize` results and the rows' exact hashes.

    `columns` are those that `summarize` reads. Rows that are equal in all of them are interchangeable.
    """

    def __init__(
        self,
        frame: pl.LazyFrame,
        columns: Sequence[str],
        summarize: Callable[[pl.DataFrame], tuple[Hashes, pl.DataFrame]],
        assign: Callable[[Hashes, pl.DataFrame, Hashes], BooleanMask],
    ) -> None:
        self._frame, self._columns, self._summarize, self._assign = frame, list(columns), summarize, assign
        self._schema = frame.collect_schema()
        self._cache: dict[None, _Assignment] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        # The cached snapshot and Polars' hashes are valid in this process only.
        return LazySplit, (self._frame, self._columns, self._summarize, self._assign)

    def scan_side(self, is_test: bool) -> pl.LazyFrame:
        return scan_batches(partial(self._read_side, is_test), self._schema, OPERATION)

    def _read_side(self, is_test: bool, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        with translate_query_errors(OPERATION):
            # A lock could deadlock Polars' workers. If both sides assign at once, the first result counts.
            assignment = self._cache.get(None) or self._cache.setdefault(None, self._assign_rows())
            matcher = _RowMatcher(assignment.hashes, assignment.is_test)
            for batch in self._read_batches(assignment.frame, [*columns, *self._columns]):
                is_selected = matcher.match_batch(self._hash_batch(batch)) == is_test
                yield _select_columns(batch, columns).filter(pl.Series(is_selected))
            matcher.check_exhausted()

    def _assign_rows(self) -> _Assignment:
        frame = take_snapshot(OPERATION, self._frame).lazy() if self._may_vary() else self._frame
        # A bytearray grows in place, whereas concatenating batches would need twice the memory.
        labels, stable_hashes, exact_hashes = [], bytearray(), bytearray()
        for batch in self._read_batches(frame, self._columns):
            batch_hashes, batch_labels = self._summarize(batch)
            labels.append(batch_labels)
            stable_hashes += batch_hashes.data
            exact_hashes += self._hash_batch(batch).data
        if not labels:
            return _Assignment(frame, np.zeros(0, np.uint64), np.zeros(0, bool))
        stable, exact = (np.frombuffer(hashes, np.uint64) for hashes in (stable_hashes, exact_hashes))
        return _Assignment(frame, exact, self._assign(stable, pl.concat(labels), exact))

    def _may_vary(self) -> bool:
        plan = self._frame.explain(optimized=False)
        reads_floats = any(has_floats(self._schema[name]) for name in self._columns)
        return bool(_VARYING_ROWS.search(plan) or (reads_floats and _VARYING_FLOATS.search(plan)))

    def _read_batches(self, frame: pl.LazyFrame, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        names = dict.fromkeys(columns)
        if 0 < len(names) < len(self._schema):
            frame = frame.select(map(col, names))
        row_count = max(_MAX_BATCH_VALUES // max(len(names), 16), _MIN_BATCH_ROWS)
        return (batch for batch in iter_batches(frame, row_count) if batch.height)

    def _hash_batch(self, batch: pl.DataFrame) -> Hashes:
        if not self._columns:
            return np.zeros(batch.height, np.uint64)
        return _select_columns(batch, self._columns).hash_rows().to_numpy()


def _select_columns(batch: pl.DataFrame, columns: Sequence[str]) -> pl.DataFrame:
    return pl.DataFrame({name: batch.get_column(name) for name in columns}, height=batch.height)


class _RowMatcher:
    """Finds each scanned row's entry in `is_test`: by position until the row order differs, then by hash."""

    def __init__(self, hashes: Hashes, is_test: BooleanMask) -> None:
        self._hashes, self._is_test = hashes, is_test
        self._remaining_count = len(hashes)
        self._copy_counts: np.ndarray | None = None

    def match_batch(self, hashes: Hashes) -> BooleanMask:
        row_count = len(hashes)
        self._remaining_count -= row_count
        if self._copy_counts is None:
            if np.array_equal(hashes, self._hashes[:row_count]):
                is_test = self._is_test[:row_count]
                self._hashes, self._is_test = self._hashes[row_count:], self._is_test[row_count:]
                return is_test
            order = np.argsort(self._hashes)
            self._hashes, self._is_test = self._hashes[order], self._is_test[order]
            self._copy_counts = np.zeros(len(order) + 1, np.uint32)
        order = np.argsort(hashes)
        hashes = hashes[order]
        starts = np.searchsorted(self._hashes, hashes)
        indices = starts + self._copy_counts[starts] + np.arange(row_count) - np.searchsorted(hashes, hashes)
        _check_unchanged(indices.max() < len(self._hashes) and np.array_equal(self._hashes[indices], hashes))
        np.add.at(self._copy_counts, starts, np.uint32(1))
        is_test = np.empty(row_count, bool)
        is_test[order] = self._is_test[indices]
        return is_test

    def check_exhausted(self) -> None:
        _check_unchanged(not self._remaining_count)


def _check_unchanged(is_unchanged: bool) -> None:
    if not is_unchanged:
        raise SourceError(
            f"{OPERATION}: the input changed after the rows were assigned, so the two sides could overlap. "
            "Split it again if its files changed. If the query is not deterministic, collect it first."
        )
