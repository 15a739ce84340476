"""Row counts by key and by class, as lazy queries and merged over a source's partitions."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from operator import methodcaller
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_dm.core.arrays import Floats
from polars_dm.core.dtypes import sort_physical
from polars_dm.core.parallel import split_range
from polars_dm.core.source import MAX_QUERIES_PER_PASS, Source
from polars_dm.stats.aggregation import GroupedAggregation, run_aggregations


class CountTable(NamedTuple):
    """The row count, or total weight, of each value and class."""

    values: pl.Series
    """Distinct and ascending, with null last."""
    counts: Floats
    """Shape (values, classes)."""


def build_count_query(frame: pl.LazyFrame, keys: Mapping[str, pl.Expr]) -> pl.LazyFrame:
    """The Int64 `count` of rows for each combination of `keys`, unordered. Null is a valid key."""
    return frame.select(**keys).group_by(list(keys)).agg(count=pl.len().cast(pl.Int64))


def count_by_keys(
    source: Source, key_sets: Sequence[Mapping[str, pl.Expr]], weight: pl.Expr | None = None
) -> list[pl.DataFrame]:
    """For each of `key_sets`, the row count or the sum of `weight` by key, in the column `count`."""
    tables = _count_partitions(source, key_sets, weight)
    return [_sum_counts(counts.lazy()).collect(engine="in-memory") for counts in tables]


def _count_partitions(
    source: Source, key_sets: Sequence[Mapping[str, pl.Expr]], weight: pl.Expr | None
) -> list[pl.DataFrame]:
    """`count_by_keys` before the final merge, so that a key may occur in several rows."""
    aggregations = [
        GroupedAggregation(keys, partial(build_count_query, keys={name: pl.col(name) for name in keys}))
        if weight is None
        else GroupedAggregation({**keys, "count": weight}, _sum_counts)
        for keys in key_sets
    ]
    return run_aggregations(source, aggregations, _sum_counts)


def _sum_counts(counts: pl.LazyFrame) -> pl.LazyFrame:
    return counts.group_by(pl.exclude("count")).agg(pl.col("count").sum())


def count_distinct_values(source: Source, values: Sequence[pl.Expr]) -> Iterator[tuple[pl.Series, pl.Series]]:
    """For each of the physical `values`, its distinct values in ascending order and their counts."""
    if source.materialized_frame is not None:
        # Sorting is faster than hashing when most values are distinct.
        for value in values:
            runs = sort_physical(source.aggregate(methodcaller("select", value)).to_series()).rle()
            yield runs.struct.field("value"), runs.struct.field("len")
        return
    for start, stop in split_range(len(values), MAX_QUERIES_PER_PASS):
        for counts in count_by_keys(source, [{"value": value} for value in values[start:stop]]):
            counts = counts.drop_nulls().sort("value")
            yield counts["value"], counts["count"]


def count_by_class(
    source: Source, values: Sequence[pl.Expr], class_codes: pl.Expr, class_count: int, weight: pl.Expr | None = None
) -> list[CountTable]:
    """A table for each of `values`. `class_codes` is zero-based, and rows where it is null are ignored."""
    tables = _count_partitions(source, [{"value": value, "class": class_codes} for value in values], weight)
    return [build_count_table(counts.drop_nulls("class"), class_count) for counts in tables]


def build_count_table(counts: pl.DataFrame, class_count: int) -> CountTable:
    """Pivot and sum the columns `value`, `class` (a code) and `count`."""
    counts = counts.sort("value", nulls_last=True)
    is_first = counts["value"].ne_missing(counts["value"].shift()).to_numpy(writable=True)
    is_first[:1] = True
    values = counts["value"].filter(is_first).alias("")
    flat_indices = (np.cumsum(is_first) - 1) * class_count + counts["class"].cast(pl.Int64).to_numpy()
    table = np.bincount(flat_indices, counts["count"].to_numpy(), len(values) * class_count)
    return CountTable(values, table.astype(np.float64, copy=False).reshape(len(values), class_count))
