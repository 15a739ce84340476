"""Frequent itemsets of a frame or a cluster."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import polars as pl

from polars_dm.core.columns import Columns
from polars_dm.core.deferred import defer_report
from polars_dm.core.source import Source
from polars_dm.core.storage import ArrayStore, LocalPartitionSet
from polars_dm.mining.patterns.counting import Partitions, search_level_wise, sum_partitions
from polars_dm.mining.patterns.options import MiningOptions, PatternQuery
from polars_dm.mining.patterns.results import build_pattern_schema, tabulate_patterns, widen_query
from polars_dm.mining.patterns.search import EncodedRows, search_patterns
from polars_dm.mining.patterns.transactions import ItemCounts, Transactions, flatten_baskets, resolve_transactions
from polars_dm.mining.patterns.tree import PatternTree

_TRANSACTIONS_PER_PARTITION = 2**20


@contextmanager
def cache_transactions(sources: Sequence[Source], form: Transactions, counts: ItemCounts) -> Iterator[Partitions]:
    """Read the transactions, keeping only the items of `counts`."""
    items = counts.items

    def select_baskets(partition: pl.LazyFrame) -> pl.LazyFrame:
        return form.encode_baskets(partition, items)

    def encode_batch(baskets: pl.DataFrame, store: ArrayStore) -> EncodedRows:
        return flatten_baskets(baskets.to_series(), len(items))

    with ExitStack() as stack:
        partitions = [
            LocalPartitionSet([encode_batch(source.aggregate(select_baskets), ArrayStore())], ArrayStore())
            if source.is_local
            else stack.enter_context(
                source.pipe(select_baskets).cache_partitions(encode_batch, 0, _TRANSACTIONS_PER_PARTITION)
            )
            for source in sources
        ]
        counts.check_unchanged(sources[0].operation, sum_partitions(partitions, lambda data: data.item_counts))
        yield partitions


def search_partitions(
    partitions: Partitions, counts: ItemCounts, query: PatternQuery, first_item: int = 0
) -> PatternTree:
    """The itemsets of `query` that have an item with a rank of at least `first_item`."""
    if (data := partitions[0].get_single_partition()) is not None:
        return search_patterns(data, query, first_item=first_item)
    if query.kind == "all":
        return search_level_wise(partitions, counts.counts, query, first_item)
    tree = search_level_wise(partitions, counts.counts, widen_query(query), first_item)
    return tree.keep_kind(query.kind, query.max_length, has_events=False, has_gap=False)


def mine_itemsets(source: Source, item: Columns, transaction: Columns, options: MiningOptions) -> Any:
    form = resolve_transactions(source.operation, source.schema, item, transaction)

    def compute_table() -> pl.DataFrame:
        sources = form.split_source(source)

        def search(counts: ItemCounts, query: PatternQuery) -> PatternTree:
            with cache_transactions(sources, form, counts) as partitions:
                return search_partitions(partitions, counts, query)

        return tabulate_patterns(search, ItemCounts.compute(sources, form), options, form.item_dtype, has_events=False)

    return defer_report(source, compute_table, build_pattern_schema(form.item_dtype, has_events=False))
