"""Many small aggregations over a source, sharing their scans."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import polars as pl

from polars_dm.core.arrays import Ints
from polars_dm.core.parallel import choose_engine, split_range
from polars_dm.core.polars_compat import iter_batches
from polars_dm.core.source import MAX_QUERIES_PER_PASS, FrameSource, Query, Source, collect_queries

VALUES_PER_BATCH = 2**22
MIN_BATCH_ROWS = 2**18


class NestedSource(FrameSource):
    """A DataFrame inside a running query. It aggregates in memory, since the streaming engine is in use."""

    def aggregate(self, query: Query) -> pl.DataFrame:
        return query(self.to_lazy_frame()).collect(engine="in-memory")

    def aggregate_all(self, queries: Iterable[Query]) -> list[pl.DataFrame]:
        return [self.aggregate(query) for query in queries]


class GroupedAggregation(NamedTuple):
    """The input `columns` of an aggregation, and the `query` over them."""

    columns: Mapping[str, pl.Expr]
    query: Query

    def build_query(self, partition: pl.LazyFrame) -> pl.LazyFrame:
        return self.query(partition.select(**self.columns))


def run_aggregations(source: Source, aggregations: Sequence[GroupedAggregation], merge: Query) -> list[pl.DataFrame]:
    """Like `source.aggregate_all`, with memory proportional to the number of groups instead of rows.

    Polars retains per-row state in a `group_by` with thousands of groups, and can buffer a query with several
    consumers. So rows are aggregated in batches, and `merge` reduces the concatenated results.
    """
    if source.materialized_frame is not None:
        return source.aggregate_all(aggregation.build_query for aggregation in aggregations)
    tables = []
    for start, stop in split_range(len(aggregations), MAX_QUERIES_PER_PASS):
        partition_results = source.map(partial(_aggregate_batches, aggregations[start:stop], merge))
        tables += [pl.concat(results) for results in zip(*partition_results, strict=True)]
    return tables


def _aggregate_batches(
    aggregations: Sequence[GroupedAggregation], merge: Query, partition: pl.LazyFrame
) -> list[pl.DataFrame]:
    # A column that the aggregations share, such as the class, is computed once.
    shared = {str(id(column)): column for aggregation in aggregations for column in aggregation.columns.values()}
    queries = [
        GroupedAggregation({name: pl.col(str(id(column))) for name, column in columns.items()}, query).build_query
        for columns, query in aggregations
    ]
    rows = partition.select(**shared)
    partial_results: list[list[pl.DataFrame]] = [[] for _ in queries]
    for batch in iter_batches(rows, max(VALUES_PER_BATCH // len(shared), MIN_BATCH_ROWS)):
        for results, result in zip(partial_results, collect_queries(queries, batch.lazy()), strict=True):
            results.append(result)
            # Merging only when the size has doubled keeps the total cost linear.
            if sum(map(len, results)) > 2 * len(results[0]):
                results[:] = [merge(pl.concat(results).lazy()).collect(engine=choose_engine())]
    return list(map(pl.concat, partial_results)) if partial_results[0] else collect_queries(queries, rows.clear())


def sum_counts(source: Source, counts: Sequence[pl.Expr]) -> tuple[int, ...]:
    """Each of the integer aggregates `counts`, summed over the partitions."""
    sums = name_expressions("count", [count.cast(pl.Int64) for count in counts])
    return source.sum_by({}, sums).row(0) if counts else ()


def find_group_starts(keys: pl.DataFrame) -> tuple[pl.DataFrame, Ints]:
    """The distinct rows of the sorted `keys`, and the index of each one's first occurrence."""
    starts = keys.select(pl.struct(pl.all()).is_first_distinct().arg_true()).to_series().cast(pl.Int64).to_numpy()
    return keys[starts], starts


def name_expressions(prefix: str, expressions: Sequence[pl.Expr]) -> dict[str, pl.Expr]:
    """Map the temporary names `<prefix>0`, `<prefix>1`, ... to `expressions`."""
    return {f"{prefix}{index}": expression for index, expression in enumerate(expressions)}
