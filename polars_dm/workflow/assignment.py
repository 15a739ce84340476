"""Assigning rows to the test set or to folds, given their strata, groups or times as arrays."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_dm.core.arrays import Ints
from polars_dm.core.chronology import check_chronological
from polars_dm.core.dtypes import MAX_CLASSES
from polars_dm.core.hashing import hash_array_with_seed
from polars_dm.core.typed_column import TypedColumn
from polars_dm.models.features import MAX_INFERRED_CLASSES
from polars_dm.models.strata import needs_quantiles
from polars_dm.stats.binning.equal_depth import assign_equal_depth_bins

type BooleanMask = NDArray[np.bool_]
type Hashes = NDArray[np.uint64]

_MAX_QUANTILE_BINS = 20
_MIN_BIN_SIZE = 10
_MIN_TEST_GROUPS_FOR_ROW_QUOTA = 3


class Strata(NamedTuple):
    """A code for each row. Only equality of codes has meaning, so the spelling of labels has no effect."""

    codes: Ints
    """Combinations of classes and quantile bins."""
    class_codes: Ints
    """Combinations of classes alone, each of which keeps a row in training."""


def encode_strata(labels: pl.DataFrame, group_hashes: Hashes | None = None, *, are_classes: bool = False) -> Strata:
    """Encode the `stratify` columns. A continuous one is binned by quantile, of group means if grouped.

    `are_classes` declares that integers are classes, even beyond the count that a model infers.
    """
    row_count = labels.height
    classes: list[pl.Series] = []
    bins: list[pl.Series] = []
    for index in range(labels.width):
        values = _normalize_values(labels.to_series(index))
        if needs_quantiles(values, MAX_CLASSES if are_classes else MAX_INFERRED_CLASSES):
            bins.append(_bin_by_quantile(values, group_hashes))
        else:
            classes.append(values)
    class_codes = _encode_combinations(classes, row_count)
    codes = _encode_combinations([pl.Series(class_codes), *bins], row_count) if bins else class_codes
    return Strata(codes, class_codes)


def _normalize_values(values: pl.Series) -> pl.Series:
    """`values` with NaN as null and Categorical as String."""
    values = values.alias("")
    column = TypedColumn("", pl.lit(values), values.dtype)
    return pl.select(column.nan_to_null() if values.dtype == pl.Enum else column.to_levels()).to_series()


def _bin_by_quantile(values: pl.Series, group_hashes: Hashes | None) -> pl.Series:
    ranks, unit_count = values.rank(), len(values)
    if group_hashes is not None:
        rows = pl.DataFrame({"rank": ranks, "group": group_hashes})
        ranks = rows.select(pl.col("rank").mean().over("group").rank()).to_series()
        unit_count = rows["group"].n_unique()
    bin_count = min(max(unit_count // _MIN_BIN_SIZE, 2), _MAX_QUANTILE_BINS)
    return assign_equal_depth_bins(ranks - 1, 1, max(ranks.count(), 1), bin_count)


def _encode_combinations(columns: Sequence[pl.Series], row_count: int) -> Ints:
    """Dense codes for the combinations of values, in which null is a value."""
    codes = np.zeros(row_count, np.int64)
    for values in columns:
        distinct = values.unique().sort()
        codes = codes * len(distinct) + distinct.search_sorted(values).cast(pl.Int64).to_numpy()
        if codes.max(initial=0) >= len(distinct):
            codes = np.unique(codes, return_inverse=True)[1]
    return codes


def _shuffle_by_stratum(codes: Ints, seed: int) -> Ints:
    """Row indices in a seeded order that keeps each stratum together."""
    indices = np.arange(len(codes))
    hashes = hash_array_with_seed(indices, seed)
    order = np.argsort(hashes)
    if not codes.any():
        return order
    first_rows = np.full(codes.max() + 1, len(codes) - 1)
    np.minimum.at(first_rows, codes, indices)
    ranks = hashes[first_rows].argsort().argsort()
    return order[np.argsort(ranks.astype(np.min_scalar_type(len(ranks)))[codes[order]], kind="stable")]


def _get_evenly_spaced_indices(count: int, total: int) -> Ints:
    """`count` evenly spaced indices below `total`."""
    return (2 * np.arange(count) + 1) * total // max(2 * count, 1)


def select_test_rows(strata: Strata, fraction: float, seed: int) -> BooleanMask:
    """Hold out `fraction` of each stratum to within a row, but never all rows of a class."""
    row_count = len(strata.codes)
    is_test = np.zeros(row_count, bool)
    if row_count < 2:
        return is_test
    test_count = min(max(int(fraction * row_count + 0.5), 1), row_count - 1)
    order = _shuffle_by_stratum(strata.codes, seed)
    is_test[order[_get_evenly_spaced_indices(test_count, row_count)]] = True
    classes = strata.class_codes
    if np.bincount(classes[~is_test], minlength=classes.max() + 1).all():
        return is_test
    # Each class reserves one row for training, and other rows replace the reserved ones in the test set.
    training_first = order[np.argsort(is_test[order], kind="stable")]
    is_reserved = np.zeros(row_count, bool)
    is_reserved[training_first[np.unique(classes[training_first], return_index=True)[1]]] = True
    is_test &= ~is_reserved
    candidates = order[~(is_test | is_reserved)[order]]
    shortfall = min(test_count - int(is_test.sum()), len(candidates))
    is_test[candidates[_get_evenly_spaced_indices(shortfall, len(candidates))]] = True
    return is_test


def assign_folds(strata: Strata, fold_count: int, seed: int) -> Ints:
    """Each row's fold. Folds differ by at most one row, in all and within each stratum."""
    folds = np.empty(len(strata.codes), np.int64)
    folds[_shuffle_by_stratum(strata.codes, seed)] = np.arange(len(folds)) % fold_count
    return folds


@dataclass(frozen=True, eq=False)
class RowGroups:
    """Rows grouped by key, in seeded order. A group counts toward the rarest stratum among its rows."""

    row_groups: Ints
    row_strata: Ints
    """Numbered from the rarest stratum to the most frequent."""
    class_codes: Ints
    strata: Ints
    stratum_sizes: Ints
    """For each group, its rows in the stratum that it counts toward."""

    @classmethod
    def from_hashes(cls, hashes: Hashes, strata: Strata, seed: int) -> Self:
        """Group at least one row by `hashes`. The result does not depend on row order."""
        seeded_hashes = hash_array_with_seed(hashes, seed)
        distinct, row_groups = np.unique(seeded_hashes, return_inverse=True)
        row_counts = np.bincount(strata.codes)
        ranks = np.lexsort([sum_by_code(strata.codes, seeded_hashes), row_counts]).argsort()
        row_strata = ranks[strata.codes]
        group_strata = np.full(len(distinct), len(ranks))
        np.minimum.at(group_strata, row_groups, row_strata)
        sizes = np.bincount(row_groups[row_strata == group_strata[row_groups]])
        return cls(row_groups, row_strata, strata.class_codes, group_strata, sizes)

    def select_test_rows(self, fraction: float) -> BooleanMask:
        """Hold out whole groups with `fraction` of each stratum, but never all rows of a class."""
        order = np.argsort(self.strata, kind="stable")
        group_counts = np.unique(self.strata, return_counts=True)[1]
        starts = np.cumsum(group_counts) - group_counts
        sizes = self.stratum_sizes[order]
        preceding = np.cumsum(sizes) - sizes
        midpoints = preceding - preceding[starts].repeat(group_counts) + sizes / 2
        row_quotas = _round_cumulatively(np.add.reduceat(sizes, starts) * fraction)
        quotas = np.add.reduceat(midpoints <= row_quotas.repeat(group_counts), starts)
        if len(starts) > 1:
            # A quota of rows could leave a stratum of a few unequal groups out of the test set.
            expected = group_counts * fraction
            is_small = expected < _MIN_TEST_GROUPS_FOR_ROW_QUOTA
            quotas = np.maximum(np.where(is_small, _round_cumulatively(expected), quotas), expected >= 0.5)
        if not quotas.any():
            quotas[group_counts.argmax()] = 1
        quotas = np.minimum(quotas, group_counts - 1)
        is_test = np.empty(len(order), bool)
        is_test[order] = np.arange(len(order)) < (starts + quotas).repeat(group_counts)
        last_groups = np.zeros(self.class_codes.max() + 1, np.int64)
        np.maximum.at(last_groups, self.class_codes, self.row_groups)
        training_counts = np.bincount(self.class_codes[~is_test[self.row_groups]], minlength=len(last_groups))
        is_test[last_groups[training_counts == 0]] = False
        return is_test[self.row_groups]

    def assign_folds(self, fold_count: int) -> Ints:
        """Each row's fold. From the rarest stratum on, a group joins the fold with the fewest of its rows."""
        # Large groups go first. Sizes within a factor of 2 count as equal, so that the seed has an effect.
        order = np.lexsort([-np.frexp(self.stratum_sizes)[1], self.strata])
        row_counts = np.bincount(self.row_groups)
        groups_by_stratum = np.split(
            self.row_groups[np.argsort(self.row_strata)], np.bincount(self.row_strata).cumsum()
        )
        folds, totals = np.full(len(order), fold_count), [0] * fold_count
        for groups in np.split(order, np.flatnonzero(np.diff(self.strata[order])) + 1):
            loads = np.bincount(folds[groups_by_stratum[self.strata[groups[0]]]], minlength=fold_count)
            heap = sorted(zip(loads[:fold_count].tolist(), totals, range(fold_count), strict=True))
            assigned = []
            sizes = zip(self.stratum_sizes[groups].tolist(), row_counts[groups].tolist(), strict=True)
            for stratum_size, row_count in sizes:
                load, _, fold = heap[0]
                totals[fold] += row_count
                heapq.heapreplace(heap, (load + stratum_size, totals[fold], fold))
                assigned.append(fold)
            folds[groups] = assigned
        return folds[self.row_groups]


def sum_by_code(codes: Ints, hashes: Hashes) -> Hashes:
    """For each code, the wrapping sum of its rows' `hashes`, which identifies it without its label."""
    sums = np.zeros(codes.max(initial=0) + 1, np.uint64)
    np.add.at(sums, codes, hashes)
    return sums


def _round_cumulatively(values: NDArray[np.floating]) -> Ints:
    """Integers near `values` whose running total is the rounded running total of `values`."""
    return np.diff(np.floor(np.cumsum(values).round(6) + 0.5), prepend=0).astype(np.int64)


def rank_times(operation: str, times: pl.Series) -> Ints:
    """Each row's dense rank from 1 in the `order_by` column `times`, and 0 for a missing value."""
    values = _normalize_values(times)
    check_chronological(operation, times.name, values)
    return values.rank("dense").fill_null(0).cast(pl.Int64).to_numpy()


def select_latest_rows(ranks: Ints, fraction: float) -> BooleanMask:
    """Hold out the highest `ranks`, to the nearest whole rank. The lowest rank always trains."""
    row_counts = np.bincount(ranks)[:0:-1]
    rank_count = int(np.count_nonzero(np.cumsum(row_counts) - row_counts / 2 <= fraction * len(ranks)))
    return ranks > max(len(row_counts) - max(rank_count, 1), int(ranks.min()))


def assign_periods(ranks: Ints, period_count: int) -> Ints:
    """Each row's period: consecutive `ranks` of about equal row counts, none empty. Rank 0 is in period 0."""
    row_counts = np.bincount(ranks)[1:]
    boundaries = np.arange(1, period_count)
    midpoints = np.cumsum(row_counts) - row_counts / 2
    ends = np.searchsorted(midpoints, boundaries * row_counts.sum() / period_count, "right")
    extra_rank_counts = np.clip(np.maximum.accumulate(ends - boundaries), 0, len(row_counts) - period_count)
    return np.searchsorted(extra_rank_counts + boundaries, ranks)
