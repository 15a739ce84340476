"""Splitting rows into a training and a test set."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from polars_dm.core.arrays import concatenate_ranges
from polars_dm.core.columns import Columns, DtypeConstraint, Schema, check_columns_exist, select_columns
from polars_dm.core.dtypes import SCALAR
from polars_dm.core.errors import DataError, OptionError
from polars_dm.core.hashing import (
    HASHABLE,
    build_row_hash,
    check_seed,
    hash_array_with_seed,
    hash_rows,
    hash_with_seed,
    splitmix_array,
)
from polars_dm.core.source import FrameSource, Source
from polars_dm.core.validation import check_number, raise_invalid_option
from polars_dm.workflow.assignment import (
    BooleanMask,
    Hashes,
    RowGroups,
    Strata,
    encode_strata,
    rank_times,
    select_latest_rows,
    select_test_rows,
    sum_by_code,
)
from polars_dm.workflow.lazy_split import OPERATION, LazySplit

_CHUNK_ROWS = 2**16


@dataclass(frozen=True)
class TrainTestSplitter:
    """The options of `train_test_split`."""

    test: float
    stratify: Columns
    key: Columns
    order_by: str | None
    seed: int

    def __post_init__(self) -> None:
        check_number(OPERATION, "test", self.test, 0, 1, exclusive=True)
        check_seed(OPERATION, self.seed)
        if self.order_by is not None and (self.stratify is not None or self.key is not None):
            raise OptionError(f"{OPERATION}: order_by={self.order_by!r} cannot be combined with stratify or key.")

    @property
    def _hash_threshold(self) -> int:
        return int(self.test * 2**64)

    @property
    def separates_copies(self) -> bool:
        """Whether identical rows can be assigned to different sides."""
        return self.key is None and self.order_by is None

    def split_source(self, source: Source) -> tuple[Source, Source]:
        frame, schema = source.to_lazy_frame(), source.schema
        labels = resolve_columns(OPERATION, schema, "stratify", self.stratify, SCALAR)
        hashed = resolve_columns(OPERATION, schema, "key", self.key, HASHABLE)
        if self.order_by is not None:
            check_order_column(OPERATION, schema, self.order_by)
            labels = [self.order_by]
        if (rows := source.materialized_frame) is not None:
            is_test = pl.Series(self._assign_rows(*_summarize_rows(hashed, labels, False, rows), None))
            return FrameSource(rows.filter(~is_test)), FrameSource(rows.filter(is_test))
        if hashed and not labels:
            threshold = pl.lit(self._hash_threshold, pl.UInt64)
            is_test_key = hash_with_seed(build_row_hash(schema, hashed), self.seed) < threshold
            return FrameSource(frame.filter(~is_test_key)), FrameSource(frame.filter(is_test_key))
        if self.separates_copies:
            hashed = select_columns(OPERATION, schema, None, HASHABLE, labels)
        summarize = partial(_summarize_rows, hashed, labels, self.key is None)
        split = LazySplit(frame, list(dict.fromkeys([*hashed, *labels])), summarize, self._assign_rows)
        return FrameSource(split.scan_side(False)), FrameSource(split.scan_side(True))

    def _assign_rows(self, hashes: Hashes, labels: pl.DataFrame, exact_hashes: Hashes | None) -> BooleanMask:
        """The test mask. With `exact_hashes` of the rows, it does not depend on their order."""
        if not len(hashes):
            return np.zeros(0, bool)
        if self.order_by is not None:
            ranks = rank_times(OPERATION, labels.to_series().alias(self.order_by))
            _check_distinct_count("order_by", self.order_by, int(ranks.max()), len(hashes))
            return select_latest_rows(ranks, self.test)
        if self.key is not None:
            groups = RowGroups.from_hashes(hashes, encode_strata(labels, hashes), self.seed)
            _check_distinct_count("key", self.key, len(groups.strata), len(hashes))
            return groups.select_test_rows(self.test)
        if exact_hashes is not None and self.stratify is None:
            # Chunks keep the temporary hash arrays small.
            chunks = np.array_split(_disambiguate_duplicates(hashes, exact_hashes), len(hashes) // _CHUNK_ROWS + 1)
            return np.concatenate([hash_array_with_seed(chunk, self.seed) < self._hash_threshold for chunk in chunks])
        strata = encode_strata(labels)
        if exact_hashes is None:
            return select_test_rows(strata, self.test, self.seed)
        # Rows that differ only in their stratum must differ in their hash, whatever the label's spelling.
        hashes = hashes + sum_by_code(strata.codes, hash_array_with_seed(hashes, 0))[strata.codes]
        order = np.argsort(splitmix_array(_disambiguate_duplicates(hashes, exact_hashes)))
        is_test = np.empty(len(order), bool)
        is_test[order] = select_test_rows(Strata(*(codes[order] for codes in strata)), self.test, self.seed)
        return is_test


def _check_distinct_count(option: str, columns: Columns, distinct_count: int, row_count: int) -> None:
    if distinct_count < 2 <= row_count:
        raise DataError(
            f"{OPERATION}: {option}={columns!r} has fewer than 2 distinct values in {row_count:,} rows. Equal values "
            f"stay on one side, so the rows cannot be split. Name another column, or omit {option}."
        )


def _summarize_rows(
    hashed: Sequence[str], labels: Sequence[str], rounded: bool, rows: pl.DataFrame
) -> tuple[Hashes, pl.DataFrame]:
    """A hash of the `hashed` columns, and the `labels` columns."""
    columns = {str(index): rows.get_column(name) for index, name in enumerate(labels)}
    return hash_rows(rows, hashed, rounded=rounded), pl.DataFrame(columns or None, height=rows.height)


def _find_repeated_hashes(hashes: Hashes) -> Hashes:
    """Each hash once for every copy after the first. A quarter of them is sorted at a time, to save memory."""
    buckets, repeated = hashes.astype(np.uint8) & 3, []
    for bucket in range(4):
        ordered = hashes[buckets == bucket]
        ordered.sort()
        repeated.append(ordered[1:][ordered[1:] == ordered[:-1]])
    return np.concatenate(repeated)


def _disambiguate_duplicates(hashes: Hashes, exact_hashes: Hashes) -> Hashes:
    """`hashes` made distinct by each row's ordinal among the rows with its hash, in `exact_hashes` order."""
    repeated = _find_repeated_hashes(hashes)
    if not len(repeated):
        return hashes
    indices = pl.Series(hashes).is_in(pl.Series(repeated).unique().implode()).arg_true().to_numpy()
    copies = pl.DataFrame({"hash": hashes[indices], "exact": exact_hashes[indices], "index": indices})
    copies = copies.sort("hash", "exact", maintain_order=True)
    run_lengths = copies["hash"].rle().struct.field("len").cast(pl.Int64).to_numpy()
    ordinals = concatenate_ranges(np.zeros_like(run_lengths), run_lengths)
    unique_hashes = hashes.copy()
    unique_hashes[copies["index"].to_numpy()] += splitmix_array(ordinals)
    return unique_hashes


def resolve_columns(
    operation: str, schema: Schema, option: str, columns: Columns, constraint: DtypeConstraint
) -> list[str]:
    """The names that the optional `columns` select, which must be at least one if it is given."""
    if columns is None:
        return []
    names = select_columns(operation, schema, columns, constraint)
    if not names:
        raise_invalid_option(operation, option, columns, "at least one column")
    return names


def check_order_column(operation: str, schema: Schema, name: str) -> None:
    check_columns_exist(operation, schema, [name])
    SCALAR.check(operation, name, schema[name])
