"""Exact order statistics of many columns, in bounded memory and independent of row order.

Inputs are physical values (see `core.dtypes`), and nulls are ignored. Small or in-memory columns are
sorted; others use an adaptive histogram, which takes about five passes.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import polars as pl

from polars_dm.core.arrays import Floats, Ints, compute_offsets
from polars_dm.core.columns import col
from polars_dm.core.dtypes import get_physical_dtype, search_sorted, sort_physical
from polars_dm.core.series import get_range, map_columns
from polars_dm.core.source import Source
from polars_dm.core.typed_column import TypedColumn
from polars_dm.stats.adaptive_histogram import AdaptiveHistogram, collect_for_sorting, refine_histograms
from polars_dm.stats.aggregation import find_group_starts, name_expressions


class OrderStatistics(ABC):
    """Access to a column's values by zero-based rank."""

    row_count: int

    @abstractmethod
    def get_values(self, ranks: Ints) -> pl.Series: ...

    @abstractmethod
    def find_tie_ranges(self, ranks: Ints) -> tuple[Ints, Ints]:
        """The start and exclusive stop of the ranks that are tied with each of `ranks`."""

    def compute_medians(self, starts: Ints, stops: Ints) -> pl.Series:
        """The median of each nonempty rank range. Integers round down."""
        return compute_midpoints(self.get_values((starts + stops - 1) // 2), self.get_values((starts + stops) // 2))

    def compute_quantiles(self, fractions: Sequence[float]) -> Floats:
        """Linearly interpolated quantiles; NaN if there are no rows."""
        if not self.row_count:
            return np.full(len(fractions), np.nan)
        ranks = np.asarray(fractions, np.float64) * (self.row_count - 1)
        below = self.get_values(np.floor(ranks).astype(np.int64)).cast(pl.Float64).to_numpy()
        above = self.get_values(np.ceil(ranks).astype(np.int64)).cast(pl.Float64).to_numpy()
        weight = ranks % 1
        return np.clip(below * (1 - weight) + above * weight, below, above)


def compute_midpoints(lower: pl.Series, upper: pl.Series) -> pl.Series:
    """The midpoints of physical values, without overflow. Integers round down."""
    if lower.dtype.is_float():
        low, high = lower.to_numpy(), upper.to_numpy()
        with np.errstate(all="ignore"):
            return pl.Series(np.clip(low * 0.5 + high * 0.5, low, high), nan_to_null=True)
    left, right = pl.lit(lower), pl.lit(upper)
    return pl.select(left // 2 + right // 2 + (left % 2 + right % 2) // 2).to_series()


class SortedOrderStatistics(OrderStatistics):
    def __init__(self, values: pl.Series) -> None:
        self.values = sort_physical(values)
        self.row_count = len(self.values)

    def get_values(self, ranks: Ints) -> pl.Series:
        return self.values[pl.Series(ranks.astype(np.uint64)).cast(pl.get_index_type())]

    def find_tie_ranges(self, ranks: Ints) -> tuple[Ints, Ints]:
        values = self.get_values(ranks)
        return search_sorted(self.values, values, "left"), search_sorted(self.values, values, "right")


class _HistogramOrderStatistics(OrderStatistics):
    """Approximates from a histogram, and marks each bin that makes a result inexact for refinement."""

    def __init__(self, histogram: AdaptiveHistogram) -> None:
        self.histogram = histogram
        self.starts = compute_offsets(histogram.counts.ravel())
        self.row_count = int(self.starts[-1])

    def _find_bins(self, ranks: Ints) -> Ints:
        return np.searchsorted(self.starts, ranks, "right") - 1

    def get_values(self, ranks: Ints) -> pl.Series:
        bin_index = self._find_bins(ranks)
        is_first, is_last = ranks == self.starts[bin_index], ranks == self.starts[bin_index + 1] - 1
        self.histogram.mark_for_refinement(bin_index[~(is_first | is_last)])
        ranges = self.histogram.ranges[bin_index]
        return ranges["high"].zip_with(pl.Series(is_last), ranges["low"])

    def find_tie_ranges(self, ranks: Ints) -> tuple[Ints, Ints]:
        bin_index = self._find_bins(ranks)
        self.histogram.mark_for_refinement(bin_index)
        return self.starts[bin_index], self.starts[bin_index + 1]


def compute_order_statistics[T](
    source: Source, values: Sequence[pl.Expr], compute: Callable[[int, OrderStatistics], T]
) -> list[T]:
    """The result of `compute(index, order_statistics)` for each of `values`.

    `compute` may first be called with approximate statistics, so it must have no side effects.
    """
    column_batches = collect_for_sorting(source, values)
    if column_batches is None:
        return refine_histograms(
            source, values, lambda index, histogram: compute(index, _HistogramOrderStatistics(histogram))
        )
    results: list[T] = []
    for columns in column_batches:
        orders = map_columns(SortedOrderStatistics, columns, columns.height)
        results += [compute(index, order) for index, order in enumerate(orders, len(results))]
    return results


def compute_quantiles(source: Source, values: Sequence[pl.Expr], fractions: Sequence[float]) -> Floats:
    """Shape (values, fractions), interpolated linearly as in `numpy.quantile`."""
    quantiles = compute_order_statistics(source, values, lambda _, order: order.compute_quantiles(fractions))
    return np.reshape(quantiles, (len(values), len(fractions)))


def build_median_expression(values: pl.Expr, is_float: bool) -> pl.Expr:
    """The median as an aggregate. Integers round down, as in `OrderStatistics.compute_medians`."""
    if is_float:
        # The difference of the two middle values can overflow.
        return (values * 0.5).median() * 2
    sorted_values, row_count = values.sort(nulls_last=True).cast(pl.Int128), values.count().cast(pl.Int64)
    lower, upper = (sorted_values.get(rank // 2, null_on_oob=True) for rank in (row_count - 1, row_count))
    return (lower + upper) // 2


def compute_group_medians(source: Source, values: Sequence[pl.Expr], by: Sequence[pl.Expr]) -> list[pl.DataFrame]:
    """For each of `values`, the keys `key0`, `key1`, ... and median `value` of each nonempty group."""
    keys = name_expressions("key", by)

    def build_query(value: pl.Expr, partition: pl.LazyFrame) -> pl.LazyFrame:
        rows = partition.select(value=value, **keys).drop_nulls("value")
        dtype = rows.collect_schema()["value"]
        return rows.group_by(list(keys)).agg(build_median_expression(pl.col("value"), dtype.is_float()).cast(dtype))

    def compute_medians(_: int, histogram: AdaptiveHistogram) -> pl.DataFrame:
        order = _HistogramOrderStatistics(histogram)
        groups, first_bins = find_group_starts(histogram.ranges.select(list(keys)))
        bounds = np.append(order.starts[first_bins], order.row_count)
        return groups.with_columns(value=order.compute_medians(bounds[:-1], bounds[1:]))

    if source.materialized_frame is not None:
        return source.aggregate_all(partial(build_query, value) for value in values)
    return refine_histograms(source, values, compute_medians, by=by)


def compute_finite_ranges(source: Source, columns: Sequence[TypedColumn]) -> list[pl.Series]:
    """Each column's minimum and maximum finite physical value; empty if it has none."""
    if (ranges := _compute_ranges_in_memory(source, columns)) is not None:
        return ranges
    values = name_expressions("value", [column.to_finite_physical() for column in columns])
    extremes = pl.all().min().name.prefix("low "), pl.all().max().name.prefix("high ")
    table = source.aggregate(lambda partition: partition.select(**values).select(extremes))
    extremes_by_column = ([table[f"low {name}"].min(), table[f"high {name}"].max()] for name in values)
    dtypes = (get_physical_dtype(column.dtype) for column in columns)
    return [
        pl.Series(bounds, dtype=dtype).drop_nulls() for bounds, dtype in zip(extremes_by_column, dtypes, strict=True)
    ]


def _compute_ranges_in_memory(source: Source, columns: Sequence[TypedColumn]) -> list[pl.Series] | None:
    """`compute_finite_ranges` without a query, if each column is a stored integer or finite float column."""
    rows = source.materialized_frame
    if rows is None or not all(_is_stored_number(column) for column in columns):
        return None
    ranges = map_columns(get_range, (rows.get_column(column.name) for column in columns), rows.height)
    if not all(math.isfinite(bound) for bounds in ranges for bound in bounds or ()):
        return None
    return [
        pl.Series(bounds, dtype=get_physical_dtype(column.dtype))
        for bounds, column in zip(ranges, columns, strict=True)
    ]


def _is_stored_number(column: TypedColumn) -> bool:
    is_number = column.dtype.is_float() or column.dtype.is_integer()
    return is_number and column.training_dtype is None and column.expr.meta.eq(col(column.name))
