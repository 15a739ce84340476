"""Counting candidate itemsets in partitions, and the level-wise search (Apriori) that a cluster runs with it."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_dm.core.arrays import Ints, compute_offsets, concatenate_ranges
from polars_dm.core.parallel import check_interrupt, split_range
from polars_dm.core.progress import show_progress
from polars_dm.core.storage import PartitionSet
from polars_dm.mining.patterns.options import PatternQuery
from polars_dm.mining.patterns.search import EncodedRows, search_patterns
from polars_dm.mining.patterns.tree import Int32s, PatternTree
lazy from polars_dm.mining.patterns.kernels import bitsets as kernels

type Partitions = Sequence[PartitionSet[EncodedRows]]
type Level = tuple[Int32s, Ints]
"""The itemsets of one length as rows of descending ranks, in lexicographic order, and their counts."""

_MAX_BITSET_WORDS = 2**22
_WORDS_PER_CALL = 2**27
_CANDIDATES_PER_PASS = 2**20
_MIN_LONG_ROW_LENGTH = 256
_MAX_PAIRS = 50_000_000


def _count_in_partition(candidates: Int32s, data: EncodedRows) -> Ints:
    counts, item_count = np.zeros(len(candidates), np.int64), len(data.item_counts)
    row_count = int(data.rows.max(initial=-1)) + 1
    for start, stop in split_range(row_count, 64 * max(_MAX_BITSET_WORDS // max(item_count, 1), 1)):
        entries, word_count = slice(*np.searchsorted(data.rows, [start, stop])), (stop - start + 63) // 64
        rows, bitsets = data.rows[entries] - start, np.zeros((item_count, word_count), np.int64)
        np.add.at(bitsets.ravel(), data.ranks[entries] * word_count + (rows >> 6), 1 << (rows & 63))
        level_count = candidates.shape[1] + 1
        words, indices = np.full((level_count, word_count), -1), np.tile(np.arange(word_count), (level_count, 1))
        sizes = np.full(level_count, word_count)
        for bounds in split_range(len(candidates), max(_WORDS_PER_CALL // word_count, 1)):
            part = slice(*bounds)
            kernels.count_candidates(candidates[part], bitsets, words, indices, sizes, counts[part])
            check_interrupt()
    return counts


def sum_partitions(partitions: Partitions, task: Callable[[EncodedRows], Ints]) -> Ints:
    return reduce(operator.add, (partition_set.map_reduce(task, operator.add) for partition_set in partitions))


def count_itemsets(partitions: Partitions, candidates: Int32s) -> Ints:
    """The count of each row of `candidates`, which are distinct, in lexicographic order and padded with -1."""
    return sum_partitions(partitions, partial(_count_in_partition, np.ascontiguousarray(candidates)))


def _is_in_long_row(data: EncodedRows) -> NDArray[np.bool_]:
    return np.bincount(data.rows)[data.rows] >= _MIN_LONG_ROW_LENGTH


def _count_long_rows(data: EncodedRows) -> Ints:
    return np.array([len(np.unique(data.rows[_is_in_long_row(data)]))])


def _count_pairs(query: PatternQuery, first_item: int, skips_long_rows: bool, data: EncodedRows) -> pl.DataFrame:
    if skips_long_rows:
        is_kept = ~_is_in_long_row(data)
        ranks = data.ranks[is_kept]
        data = EncodedRows(data.rows[is_kept], ranks, np.bincount(ranks, minlength=len(data.item_counts)))
    tree = search_patterns(data, query, first_item=first_item)
    is_pair = tree.lengths == 2
    pairs = tree.to_matrix()[is_pair].reshape(-1, 2)
    return pl.DataFrame({"first": pairs[:, 0], "second": pairs[:, 1], "count": tree.counts[is_pair]})


def _find_frequent_pairs(partitions: Partitions, query: PatternQuery, first_item: int) -> Level:
    """Count the pairs that occur, which are far fewer than the pairs of frequent items in sparse data."""

    def merge_counts(*tables: pl.DataFrame) -> pl.DataFrame:
        return pl.concat(tables).group_by("first", "second").sum()

    # Long rows have a quadratic number of pairs. While too few to make one frequent, they need not list theirs.
    long_row_count = int(sum_partitions(partitions, _count_long_rows)[0])
    skipped_count = long_row_count if long_row_count < query.min_count else 0
    pair_query = replace(query, min_count=1, max_length=2, top_k=None, max_patterns=max(query.max_patterns, _MAX_PAIRS))
    task = partial(_count_pairs, pair_query, first_item, skipped_count > 0)
    table = merge_counts(*(partition_set.map_reduce(task, merge_counts) for partition_set in partitions))
    table = table.filter(pl.col("count") >= query.min_count - skipped_count).sort("first", "second")
    pairs = table.drop("count").to_numpy()
    return pairs, count_itemsets(partitions, pairs) if skipped_count else table["count"].to_numpy()


def _iter_candidate_counts(partitions: Partitions, itemsets: Int32s) -> Iterator[Level]:
    """Count the unions of two `itemsets` that differ only in their last item, in batches."""
    indices = np.arange(len(itemsets))
    starts_group = np.append(True, (itemsets[1:, :-1] != itemsets[:-1, :-1]).any(axis=1))
    group_starts = np.maximum.accumulate(indices * starts_group)
    sizes = indices - group_starts
    batch_indices = compute_offsets(sizes)[:-1] // _CANDIDATES_PER_PASS
    for batch in np.split(indices, np.flatnonzero(np.diff(batch_indices)) + 1):
        last_items = itemsets[concatenate_ranges(group_starts[batch], sizes[batch]), -1]
        candidates = np.column_stack([np.repeat(itemsets[batch], sizes[batch], axis=0), last_items])
        yield candidates, count_itemsets(partitions, candidates)


def search_level_wise(partitions: Partitions, item_counts: Ints, query: PatternQuery, first_item: int) -> PatternTree:
    """The result of `search_patterns` for the kind "all", with a pass over `partitions` for each length."""
    levels: list[Level] = []
    all_counts, min_count = np.empty(0, np.int64), query.min_count
    roots = np.arange(first_item, len(item_counts), dtype=np.int32)
    batches: Iterable[Level] = [(roots[:, None], item_counts[first_item:])]
    with show_progress(query.operation, None, " patterns") as advance_progress:
        while True:
            frequent = []
            for candidates, counts in batches:
                is_frequent = counts >= min_count
                frequent.append((candidates[is_frequent], counts[is_frequent]))
                all_counts = np.append(all_counts, counts[is_frequent])
                advance_progress(int(is_frequent.sum()))
                query.check_pattern_count(len(all_counts))
            itemsets, counts = map(np.concatenate, zip(*frequent, strict=True))
            levels.append((itemsets, counts))
            if query.top_k is not None and len(all_counts) >= query.top_k:
                # A longer itemset loses a tie with the k-th.
                min_count = int(np.sort(all_counts)[-query.top_k]) + 1
            itemsets = itemsets[counts >= min_count]
            if not len(itemsets) or len(levels) == query.max_length:
                break
            if len(levels) == 1:
                batches = [_find_frequent_pairs(partitions, replace(query, min_count=min_count), first_item)]
            else:
                batches = _iter_candidate_counts(partitions, itemsets)
    padded = [np.pad(rows, [(0, 0), (0, len(levels) - rows.shape[1])], constant_values=-1) for rows, _ in levels]
    return PatternTree.from_matrix(np.concatenate(padded), all_counts).keep_top(query.top_k)
