"""Exact statistics of sorted values in bounded memory, by iterative histogram refinement.

A column is summarized as disjoint bins, each with its minimum, maximum and class counts. A callback
computes its result from the bins and marks those that are too coarse for an exact result. The next pass
subdivides only the marked bins, until the callback marks none.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from operator import call, methodcaller

import numpy as np
import polars as pl

from polars_dm.core.arrays import Ints
from polars_dm.core.dtypes import search_sorted, sort_physical
from polars_dm.core.errors import SourceError
from polars_dm.core.expressions import lookup
from polars_dm.core.parallel import parallel_map, split_range
from polars_dm.core.polars_compat import find_interval_index
from polars_dm.core.source import MAX_QUERIES_PER_PASS, Query, Source
from polars_dm.stats.aggregation import GroupedAggregation, name_expressions, run_aggregations

MAX_SORTED_ROWS = 2**21
MAX_SORTED_VALUES = 2**24
COUNTS_PER_PASS = 2**17
"""The approximate number of counts that one pass adds to a column's histogram."""
MIN_SUB_BINS, MAX_SUB_BINS = 8, 4096

_VALUE, _LOW, _HIGH = pl.col("value"), pl.col("low"), pl.col("high")


@dataclass(eq=False)
class AdaptiveHistogram:
    """One column's bins, sorted by group and then by value."""

    ranges: pl.DataFrame
    """The group keys, then `low` and `high`."""
    counts: Ints
    """Shape (bins, classes)."""
    bins_to_refine: list[Ints] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.has_multiple_values = (self.ranges["low"] != self.ranges["high"]).to_numpy()

    def mark_for_refinement(self, indices: Ints) -> None:
        """Request the subdivision of the bins at `indices`, except those with one distinct value."""
        if len(divisible := indices[self.has_multiple_values[indices]]):
            self.bins_to_refine.append(divisible)


def refine_histograms[T](
    source: Source,
    values: Sequence[pl.Expr],
    compute: Callable[[int, AdaptiveHistogram], T],
    *,
    by: Sequence[pl.Expr] = (),
    class_codes: pl.Expr | None = None,
    class_count: int = 1,
) -> list[T]:
    """For each of the physical `values`, the first result of `compute(index, histogram)` that marks no bin.

    Rows with a null value or class are ignored. With `by`, `compute` should mark few bins per group.
    """
    keys = name_expressions("key", by)
    grouping = keys if class_codes is None else keys | {"class": class_codes}

    def build_histograms(subdivisions: dict[int, Query]) -> dict[int, AdaptiveHistogram]:
        aggregations = [
            GroupedAggregation(grouping | {"value": values[index]}, partial(_count_sub_bins, list(grouping), subdivide))
            for index, subdivide in subdivisions.items()
        ]
        tables = run_aggregations(source, aggregations, partial(_merge_sub_bins, list(grouping)))
        histograms = (_build_histogram(table, list(keys), class_count) for table in tables)
        return dict(zip(subdivisions, histograms, strict=True))

    results: dict[int, T] = {}
    for start, stop in split_range(len(values), MAX_QUERIES_PER_PASS):
        pending = build_histograms(dict.fromkeys(range(start, stop), _separate_infinities))
        while pending:
            marked, subdivisions = {}, dict[int, Query]()
            for index, histogram in pending.items():
                results[index] = compute(index, histogram)
                if histogram.bins_to_refine:
                    marked[index] = np.unique(np.concatenate(histogram.bins_to_refine))
                    subdivisions[index] = partial(_subdivide_ranges, histogram.ranges[marked[index]], class_count)
            refined = build_histograms(subdivisions)
            pending = {index: _replace_bins(source, pending[index], marked[index], refined[index]) for index in marked}
    return [results[index] for index in range(len(values))]


def refine_class_histograms[T](
    source: Source,
    values: Sequence[pl.Expr],
    class_codes: pl.Expr,
    class_count: int,
    compute: Callable[[int, AdaptiveHistogram], T],
) -> list[T]:
    """`refine_histograms` with classes, by sorting if the columns fit in memory."""
    column_batches = collect_for_sorting(source, values, class_codes)
    if column_batches is None:
        return refine_histograms(source, values, compute, class_codes=class_codes, class_count=class_count)
    results: list[T] = []
    for *columns, codes in column_batches:
        tasks = [
            partial(_refine_by_sorting, column, codes, class_count, partial(compute, index))
            for index, column in enumerate(columns, len(results))
        ]
        results += parallel_map(call, tasks)
    return results


def collect_for_sorting(
    source: Source, values: Sequence[pl.Expr], *extra_columns: pl.Expr
) -> Iterator[pl.DataFrame] | None:
    """Collect `values` in column batches, each followed by `extra_columns`; None if too large for memory."""
    row_count = source.count_rows()
    if row_count > MAX_SORTED_ROWS and source.materialized_frame is None:
        return None
    return (
        source.aggregate(methodcaller("select", **name_expressions("value", [*values[start:stop], *extra_columns])))
        for start, stop in split_range(len(values), max(MAX_SORTED_VALUES // max(row_count, 1), 1))
    )


def _refine_by_sorting[T](
    values: pl.Series, codes: pl.Series, class_count: int, compute: Callable[[AdaptiveHistogram], T]
) -> T:
    """Refine by binary search in each class's sorted values, instead of by passes over the source."""
    rows = pl.DataFrame({"value": values, "class": codes}).drop_nulls()
    class_frames = rows.partition_by("class")
    sorted_values, *sorted_by_class = parallel_map(sort_physical, [frame["value"] for frame in (rows, *class_frames)])
    bin_count = min(rows.height, max(COUNTS_PER_PASS // 16 // class_count, 256))
    last_ranks = np.linspace(0, rows.height - 1, bin_count).astype(np.int64)
    bounds, cumulative = np.zeros(1, np.int64), np.zeros((1, class_count), np.int64)
    while True:
        highs = sorted_values.gather(last_ranks)
        added = np.zeros((len(last_ranks), class_count), np.int64)
        for frame, class_values in zip(class_frames, sorted_by_class, strict=True):
            added[:, frame["class"][0]] = search_sorted(class_values, highs, "right")
        bounds, distinct = np.unique(np.append(bounds, added.sum(axis=1)), return_index=True)
        cumulative = np.concatenate([cumulative, added])[distinct]
        ranges = pl.DataFrame({"low": sorted_values.gather(bounds[:-1]), "high": sorted_values.gather(bounds[1:] - 1)})
        histogram = AdaptiveHistogram(ranges, np.diff(cumulative, axis=0))
        result = compute(histogram)
        if not histogram.bins_to_refine:
            return result
        marked = np.concatenate(histogram.bins_to_refine)
        ranks = np.linspace(bounds[marked], bounds[marked + 1] - 1, MIN_SUB_BINS, axis=1)
        last_ranks = ranks.astype(np.int64).ravel()


def _count_sub_bins(keys: list[str], subdivide: Query, partition: pl.LazyFrame) -> pl.LazyFrame:
    """The value range and row count of each `sub_bin` that `subdivide` assigns."""
    rows = partition.drop_nulls(["value", "class"] if "class" in keys else "value")
    sub_bins = subdivide(rows).group_by(*keys, "sub_bin")
    return sub_bins.agg(low=_VALUE.min(), high=_VALUE.max(), count=pl.len().cast(pl.Int64))


def _merge_sub_bins(keys: list[str], counts: pl.LazyFrame) -> pl.LazyFrame:
    return counts.group_by(*keys, "sub_bin").agg(_LOW.min(), _HIGH.max(), pl.col("count").sum())


def _separate_infinities(rows: pl.LazyFrame) -> pl.LazyFrame:
    """Assign one sub-bin to the finite values and one to each infinity."""
    number = _VALUE.cast(pl.Float64)
    return rows.with_columns(sub_bin=(number == np.inf).cast(pl.Int8) - (number == -np.inf).cast(pl.Int8))


def _subdivide_ranges(ranges: pl.DataFrame, class_count: int, rows: pl.LazyFrame) -> pl.LazyFrame:
    """Divide each of `ranges` into equal-width sub-bins. Its minimum and maximum are always separated."""
    sub_bin_count = min(max(COUNTS_PER_PASS // (ranges.height * class_count), MIN_SUB_BINS), MAX_SUB_BINS)
    keys = ranges.columns[:-2]
    if keys:
        rows = rows.join(ranges.lazy().with_row_index("bin"), on=keys, nulls_equal=True)
    elif ranges.height == 1:
        low, high = (pl.lit(ranges[end][0], ranges[end].dtype) for end in ("low", "high"))
        rows = rows.with_columns(bin=0, low=low, high=high)
    else:
        rows = rows.with_columns(bin=find_interval_index(_VALUE, ranges["high"][:-1]))
        rows = rows.with_columns(lookup(ranges[end], pl.col("bin")).alias(end) for end in ("low", "high"))
    is_float = ranges["low"].dtype.is_float()
    fraction = _subtract_low(_VALUE, is_float) / _subtract_low(_HIGH, is_float)
    # A subnormal width has an infinite reciprocal, so `fraction` is NaN at `low` and infinite elsewhere.
    sub_bin = (fraction * sub_bin_count).clip(0, sub_bin_count).cast(pl.Int64, strict=False).fill_null(0)
    sub_bin += pl.col("bin").cast(pl.Int64) * (sub_bin_count + 1)
    return rows.filter(_VALUE.is_between(_LOW, _HIGH)).with_columns(sub_bin=sub_bin)


def _subtract_low(value: pl.Expr, is_float: bool) -> pl.Expr:
    if is_float:
        return (value - _LOW).clip(upper_bound=sys.float_info.max)
    # Halve first: the difference of two 128-bit integers can overflow.
    remainder = (value % 2).cast(pl.Int8) - (_LOW % 2).cast(pl.Int8)
    return (value // 2 - _LOW // 2).cast(pl.Float64) * 2 + remainder


def _build_histogram(table: pl.DataFrame, keys: list[str], class_count: int) -> AdaptiveHistogram:
    """Merge the sub-bin counts of all partitions and classes."""
    table = table.sort([*keys, "sub_bin"], nulls_last=True)
    table = table.with_columns(bin=(pl.struct(*keys, "sub_bin") if keys else pl.col("sub_bin")).rle_id())
    ranges = table.group_by("bin", maintain_order=True).agg(pl.col(keys).first(), _LOW.min(), _HIGH.max())
    counts = np.zeros((ranges.height, class_count), np.int64)
    classes = table["class"].to_numpy() if "class" in table else np.zeros(table.height, np.int64)
    np.add.at(counts, (table["bin"].to_numpy(), classes), table["count"].to_numpy())
    return AdaptiveHistogram(ranges.drop("bin"), counts)


def _replace_bins(
    source: Source, histogram: AdaptiveHistogram, indices: Ints, refined: AdaptiveHistogram
) -> AdaptiveHistogram:
    if (histogram.counts[indices].sum(axis=0) != refined.counts.sum(axis=0)).any():
        raise SourceError(
            f"{source.operation}: the input changed between two passes over it. "
            "Collect or sink a nondeterministic query first, and do not modify its files during the fit."
        )
    unchanged = np.delete(np.arange(len(histogram.counts)), indices)
    ranges = pl.concat([histogram.ranges[unchanged], refined.ranges])
    order = ranges.select(pl.arg_sort_by(ranges.columns[:-1], nulls_last=True)).to_series().to_numpy()
    return AdaptiveHistogram(ranges[order], np.concatenate([histogram.counts[unchanged], refined.counts])[order])
