"""Selecting patterns by kind and `top_k`, and tabulating them."""

from collections.abc import Callable
from dataclasses import replace

import polars as pl

from polars_dm.mining.patterns.options import MiningOptions, PatternQuery
from polars_dm.mining.patterns.transactions import ItemCounts
from polars_dm.mining.patterns.tree import PatternTree, decode_labels

type Search = Callable[[ItemCounts, PatternQuery], PatternTree]
"""Takes the frequent items and a query, which has `top_k` only if its kind is "all"."""


def build_pattern_schema(item_dtype: pl.DataType, *, has_events: bool) -> pl.Schema:
    pattern = {"pattern": pl.List(pl.List(item_dtype))} if has_events else {"items": pl.List(item_dtype)}
    return pl.Schema({**pattern, "count": pl.Int64(), "support": pl.Float64()})


def widen_query(query: PatternQuery) -> PatternQuery:
    """The query whose result `PatternTree.keep_kind` needs."""
    return replace(query, kind="all", max_length=query.max_length and query.max_length + 1)


def _search_by_kind(search: Search, counts: ItemCounts, query: PatternQuery, has_threshold: bool) -> PatternTree:
    def search_frequent(query: PatternQuery) -> PatternTree:
        return search(counts.keep_frequent(query.min_count, query.top_k), query)

    if query.kind == "all" or query.top_k is None:
        return search_frequent(query)
    if query.kind == "maximal" and has_threshold:
        return search_frequent(replace(query, top_k=None))
    top_counts = search_frequent(replace(query, kind="all")).counts
    min_count, step = int(top_counts.min()) if len(top_counts) else query.min_count, 1
    while True:
        tree = search_frequent(replace(query, min_count=min_count, top_k=None))
        if query.kind == "maximal" or min_count == query.min_count or (tree.counts > 0).sum() >= query.top_k:
            return tree
        # The number of patterns can grow exponentially as the threshold falls, so the steps start small.
        step = max(min(max(2 * step, min_count // 50), min_count // 4), 1)
        min_count = max(min_count - step, query.min_count)


def tabulate_patterns(
    search: Search, counts: ItemCounts, options: MiningOptions, item_dtype: pl.DataType, *, has_events: bool
) -> pl.DataFrame:
    """The patterns that `options` select, the most frequent first."""
    query = options.resolve_query(counts.row_count)
    tree = _search_by_kind(search, counts, query, options.has_threshold)
    items = counts.items[: (int(tree.tokens.max(initial=0)) >> has_events) + 1].cast(item_dtype)
    name = "pattern" if has_events else "items"
    # The order of the search for closed itemsets is not that of a cluster's, so ties are sorted by value.
    sorts_by_value = query.kind != "all"
    nodes = tree.sort_nodes()[: None if sorts_by_value else query.top_k]
    labels, pattern_counts = tree.write_labels(nodes, items, has_events=has_events), tree.counts[nodes]
    table = pl.DataFrame({name: labels, "count": pattern_counts, "support": pattern_counts / counts.row_count})
    if sorts_by_value:
        keys = [-pl.col("count"), pl.lit(pl.Series(tree.lengths[nodes])), pl.col(name)]
        table = table.sort(keys)[: query.top_k]
    return table.with_columns(decode_labels(pl.col(name), items, has_events=has_events))
