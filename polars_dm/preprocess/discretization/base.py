"""Base classes of the binning steps. A subclass computes only the edges."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from polars_dm.core.column_step import ColumnStep
from polars_dm.core.columns import DtypeConstraint, Schema
from polars_dm.core.dtypes import CONTINUOUS, from_physical
from polars_dm.core.errors import OptionError
from polars_dm.core.expressions import lookup
from polars_dm.core.source import Source, as_source
from polars_dm.core.step import Effect
from polars_dm.core.typed_column import TypedColumn
from polars_dm.core.validation import check_choice, check_integer, raise_invalid_option
from polars_dm.preprocess.discretization.fitted import SMOOTHING_OUTPUTS, BinOutput, Bins
from polars_dm.stats.aggregation import GroupedAggregation, NestedSource, run_aggregations
from polars_dm.stats.binning.edges import (
    MAX_BINS,
    BinEdges,
    build_interval_enum,
    find_long_edges,
    shorten_edges,
)
from polars_dm.stats.centering import SUM_SCALE_FACTOR
from polars_dm.stats.central_tendency import get_center_dtype, select_averageable_values
from polars_dm.stats.quantiles import OrderStatistics, compute_midpoints, compute_order_statistics

_VALUE = pl.col("value")


def aggregate_bins(source: Source, columns: Sequence[TypedColumn], edges: Sequence[pl.Series]) -> list[pl.DataFrame]:
    """Each bin's `count`, and the `finite` count, `sum`, `low` and `high` of its finite values.

    `scaled_sum` is the sum times `SUM_SCALE_FACTOR`, which cannot overflow.
    """

    def build_inputs(column: TypedColumn, edges: pl.Series) -> dict[str, pl.Expr]:
        numbers = select_averageable_values(column).cast(pl.Int128 if column.dtype.is_temporal() else pl.Float64)
        return {"bin": column.count_edges_below(edges), "value": numbers, "physical": column.to_finite_physical()}

    def build_query(rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows.group_by("bin").agg(
            count=pl.len().cast(pl.Int64),
            finite=_VALUE.count().cast(pl.Int64),
            sum=_VALUE.sum(),
            scaled_sum=(_VALUE * SUM_SCALE_FACTOR).sum(),
            low=pl.col("physical").min(),
            high=pl.col("physical").max(),
        )

    merge = pl.col("count", "finite", "sum", "scaled_sum").sum(), pl.col("low").min(), pl.col("high").max()
    aggregations = [GroupedAggregation(build_inputs(*pair), build_query) for pair in zip(columns, edges, strict=True)]
    tables = run_aggregations(source, aggregations, lambda table: table.group_by("bin").agg(merge))
    return [
        pl.select(bin=pl.int_range(len(column_edges) + 1, dtype=pl.UInt32))
        .join(table.group_by("bin").agg(merge), on="bin", how="left", maintain_order="left")
        .with_columns(pl.col("count", "finite", "sum").fill_null(0))
        for table, column_edges in zip(tables, edges, strict=True)
    ]


def build_bin_means(dtype: pl.DataType) -> pl.Expr:
    """The bin means of an `aggregate_bins` table, as physical values for a temporal `dtype`."""
    total, count = pl.col("sum"), pl.col("finite")
    if dtype.is_temporal():
        return pl.when(count > 0).then(total // count)
    mean = pl.when(total.is_finite()).then(total / count).otherwise(pl.col("scaled_sum") / count / SUM_SCALE_FACTOR)
    return pl.when(count > 0).then(mean)


@dataclass(frozen=True, kw_only=True)
class BinStep(ColumnStep):
    """A binning method. Unless it has a closed form, it is fitted when the query is collected."""

    has_statistics = True

    output: BinOutput = "index"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice(self.operation, "output", self.output, BinOutput)

    @abstractmethod
    def compute_edges(self, source: Source, columns: Sequence[TypedColumn]) -> Sequence[BinEdges]: ...

    def changes_units(self) -> bool:
        return self.output not in SMOOTHING_OUTPUTS

    def get_effect(self) -> Effect:
        return "smooth" if self.output in SMOOTHING_OUTPUTS else "define"

    def get_dtype_constraint(self) -> DtypeConstraint:
        return CONTINUOUS

    def get_labels(self) -> pl.Series | None:
        """The Enum values that replace the bin indices, if any."""
        return None

    def get_result_dtype(self, dtype: pl.DataType) -> pl.DataType:
        if self.output == "index":
            labels = self.get_labels()
            return pl.Int32() if labels is None else labels.dtype
        if self.output == "interval":
            # An expression's dtype is fixed before its edges are known.
            return pl.String()
        if dtype == pl.Null:
            return pl.Float64()
        return dtype if self.output == "boundary" else get_center_dtype(self.output, dtype)

    def apply_inline(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        if self.output == "interval":
            # The edges are part of the result's Enum dtype, so they are fitted eagerly.
            return self.fit_transform(as_source(self.operation, frame)).to_lazy_frame()
        return super().apply_inline(frame)

    def build_inline_expression(self, column: TypedColumn, schema: Schema) -> pl.Expr:
        return self._build_fitting_expression(column, {})

    def _build_fitting_expression(self, column: TypedColumn, extra_inputs: dict[str, pl.Expr]) -> pl.Expr:
        dtype, value_column = self.get_result_dtype(column.dtype), TypedColumn(column.name, _VALUE, column.dtype)

        def fit_and_transform(inputs: pl.Series) -> pl.Series:
            rows = inputs.struct.unnest()
            [transform] = self.fit_columns(NestedSource(rows).with_operation(self.operation), [value_column])
            return rows.select(transform.transform_column(value_column).cast(dtype)).to_series()

        inputs = pl.struct(*(expression.alias(name) for name, expression in extra_inputs.items()), value=column.expr)
        return inputs.map_batches(fit_and_transform, dtype)

    def fit_columns(self, source: Source, columns: Sequence[TypedColumn]) -> Sequence[Bins]:
        binnings = self.compute_edges(source, columns)
        if self.output == "interval":
            binnings = _shorten_bin_edges(source, columns, binnings)
        if self.output not in SMOOTHING_OUTPUTS:
            return list(map(self._build_labeled_bins, (column.dtype for column in columns), binnings, strict=True))
        totals = aggregate_bins(source, columns, [binning.edges for binning in binnings])
        if self.output == "median":
            values = [select_averageable_values(column) for column in columns]
            totals = compute_order_statistics(source, values, lambda index, order: _add_medians(totals[index], order))
        return list(map(self._build_smoothing_bins, columns, binnings, totals, strict=True))

    def _build_labeled_bins(self, dtype: pl.DataType, binning: BinEdges) -> Bins:
        edges, first_index = binning.edges, binning.first_index
        if self.output == "interval":
            return Bins(dtype, edges, first_index, "interval", build_interval_enum(edges, dtype))
        if (labels := self.get_labels()) is not None:
            return Bins(dtype, edges, first_index, "label", labels.slice(first_index, len(edges) + 1))
        return Bins(dtype, edges, first_index, "index")

    def _build_smoothing_bins(self, column: TypedColumn, binning: BinEdges, totals: pl.DataFrame) -> Bins:
        dtype = self.get_result_dtype(column.dtype)
        if self.output == "boundary":
            statistics = [pl.col("low"), pl.col("high")]
        elif self.output == "median":
            statistics = [pl.col("median")]
        elif column.dtype.is_float():
            # Clipping removes the rounding error from the mean of equal values.
            statistics = [build_bin_means(dtype).clip(pl.col("low"), pl.col("high"))]
        else:
            statistics = [build_bin_means(dtype)]
        midpoints = _build_bin_midpoints(binning, column.dtype, dtype)
        tables = [totals.select(from_physical(value, dtype).fill_null(midpoints)).to_series() for value in statistics]
        return Bins(column.dtype, binning.edges, binning.first_index, self.output, *tables)


def _shorten_bin_edges(source: Source, columns: Sequence[TypedColumn], binnings: Sequence[BinEdges]) -> list[BinEdges]:
    """`shorten_edges` for each column. It takes one pass, or none if every edge is short."""
    shortened = list(binnings)
    long_edges = {index: binning.edges for index, binning in enumerate(binnings) if find_long_edges(binning.edges)}
    totals = aggregate_bins(source, [columns[index] for index in long_edges], list(long_edges.values()))
    for index, table in zip(long_edges, totals, strict=True):
        edges = shorten_edges(long_edges[index], table["low"], table["high"], columns[index].dtype)
        shortened[index] = replace(binnings[index], edges=edges)
    return shortened


def _add_medians(totals: pl.DataFrame, order: OrderStatistics) -> pl.DataFrame:
    nonempty = totals.filter(pl.col("finite") > 0)
    stops = np.cumsum(nonempty["finite"].to_numpy())
    medians = nonempty.select("bin", median=order.compute_medians(stops - nonempty["finite"].to_numpy(), stops))
    return totals.join(medians, on="bin", how="left", maintain_order="left")


def _build_bin_midpoints(binning: BinEdges, dtype: pl.DataType, result_dtype: pl.DataType) -> pl.Expr:
    """The smoothed value of each bin if it is empty."""
    if binning.outer_bounds is None:
        return pl.lit(None, result_dtype)
    bounds = pl.concat([binning.outer_bounds[:1], binning.edges, binning.outer_bounds[1:]])
    midpoints = pl.lit(compute_midpoints(bounds[:-1], bounds[1:]))
    if isinstance(dtype, pl.Decimal):
        return from_physical(midpoints, pl.Decimal(38, dtype.scale)).cast(result_dtype, strict=False)
    if dtype.is_temporal():
        return from_physical(midpoints, dtype)
    return (midpoints.floor() if result_dtype.is_integer() else midpoints).cast(result_dtype, strict=False)


@dataclass(frozen=True, kw_only=True)
class FixedCountBinStep(BinStep):
    """A method with a given number of `bins`, which can therefore have `labels`."""

    bins: int
    labels: Sequence[str] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_integer(self.operation, "bins", self.bins, 1, MAX_BINS)
        labels = self.labels
        if labels is None:
            return
        is_list = isinstance(labels, list | tuple) and all(isinstance(label, str) for label in labels)
        if not is_list or not len(labels) == len(set(labels)) == self.bins:
            expected = f"a list of {self.bins} distinct strings, one per bin"
            raise_invalid_option(self.operation, "labels", labels, expected)
        if self.output != "index":
            raise OptionError(f"{self.operation}: labels requires output='index', got output={self.output!r}.")

    def get_labels(self) -> pl.Series | None:
        return None if self.labels is None else pl.Series(self.labels, dtype=pl.Enum(self.labels))


@dataclass(frozen=True, kw_only=True)
class ClosedFormBinStep(FixedCountBinStep):
    """A method whose edges are a Polars expression, so that bin indices and labels need no Python."""

    @abstractmethod
    def build_edge_expression(self, column: TypedColumn) -> pl.Expr:
        """The `bins - 1` edges as physical values. Leading nulls denote empty bins."""

    def build_inline_expression(self, column: TypedColumn, schema: Schema) -> pl.Expr:
        # Polars cannot nest a window over the bins inside the user's own, so the other outputs are fitted.
        if self.output != "index":
            return super().build_inline_expression(column, schema)
        values, labels = column.to_physical(), self.get_labels()
        edges = self.build_edge_expression(column)
        index = pl.when(values.is_not_null()).then(edges.search_sorted(values, "left").cast(pl.Int32))
        return index if labels is None else lookup(labels, index)
