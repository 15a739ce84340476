"""Frequent sequences of a long table."""

from typing import Any

import numpy as np
import polars as pl

from polars_dm.core.columns import Columns, check_columns_exist
from polars_dm.core.deferred import defer_report
from polars_dm.core.source import Source, as_source
from polars_dm.core.typed_column import TypedColumn
from polars_dm.core.validation import check_integer
from polars_dm.mining.patterns.options import MiningOptions, PatternQuery
from polars_dm.mining.patterns.results import build_pattern_schema, tabulate_patterns, widen_query
from polars_dm.mining.patterns.search import EncodedRows, search_patterns
from polars_dm.mining.patterns.transactions import ItemCounts, LongTable, join_ranks, select_required_columns
from polars_dm.mining.patterns.tree import PatternTree


def _encode_sequences(
    source: Source, form: LongTable, times: dict[str, pl.Expr], items: pl.Series, has_gap: bool
) -> EncodedRows:
    def number_events(entries: pl.LazyFrame) -> pl.LazyFrame:
        numbers = {"row": pl.struct(form.key_names).rle_id(), "event": pl.struct(*form.key_names, *times).rle_id()}
        return entries.sort(*form.key_names, *times).with_columns(**numbers).drop(*form.key_names, *times)

    def select_entries(partition: pl.LazyFrame) -> pl.LazyFrame:
        entries = form.select_entries(partition, **times).drop_nulls("item")
        # An event of infrequent items still counts toward a gap.
        return join_ranks(number_events(entries), items) if has_gap else number_events(join_ranks(entries, items))

    table = source.aggregate(select_entries).cast(pl.Int64)
    events, event_rows = table["event"].to_numpy(), np.zeros(table.select(pl.max("event") + 1).item() or 0, np.int64)
    event_rows[events] = table["row"].to_numpy()
    entries = np.sort(events << 31 | table["rank"].to_numpy())
    entries = entries[np.diff(entries, prepend=-1) != 0]
    events, ranks = entries >> 31, entries & 0x7FFFFFFF
    pairs = np.sort(ranks << 32 | event_rows[events])
    item_counts = np.bincount(pairs[np.diff(pairs, prepend=-1) != 0] >> 32, minlength=len(items))
    return EncodedRows(event_rows[events], ranks, item_counts, events)


def mine_sequences(
    source: Source, item: str, sequence: Columns, order_by: Columns, max_gap: int | None, options: MiningOptions
) -> Any:
    operation, schema = source.operation, source.schema
    source.require_local()
    if max_gap is not None:
        check_integer(operation, "max_gap", max_gap, 1)
    check_columns_exist(operation, schema, [item])
    form = LongTable(operation, schema, item, select_required_columns(operation, schema, "sequence", sequence))
    times = {
        f"time{index}": TypedColumn.from_schema(schema, name).nan_to_null()
        for index, name in enumerate(select_required_columns(operation, schema, "order_by", order_by))
    }
    has_gap = max_gap is not None

    def search(counts: ItemCounts, query: PatternQuery) -> PatternTree:
        data = _encode_sequences(source, form, times, counts.items, has_gap)
        counts.check_unchanged(operation, data.item_counts)
        if query.kind == "all":
            return search_patterns(data, query, max_gap=max_gap)
        tree = search_patterns(data, widen_query(query), max_gap=max_gap)
        return tree.keep_kind(query.kind, query.max_length, has_events=True, has_gap=has_gap)

    def compute_table() -> pl.DataFrame:
        has_time = pl.all_horizontal(time.is_not_null() for time in times.values())
        timed_source = as_source(operation, source.to_lazy_frame().filter(has_time))
        return tabulate_patterns(
            search, ItemCounts.compute([timed_source], form), options, form.item_dtype, has_events=True
        )

    return defer_report(source, compute_table, build_pattern_schema(form.item_dtype, has_events=True))
