"""The `histogram` report, with one or more nested levels."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import polars as pl

from polars_dm.core.columns import Schema, check_columns_exist
from polars_dm.core.deferred import defer_report
from polars_dm.core.dtypes import CONTINUOUS, from_physical
from polars_dm.core.errors import LimitError
from polars_dm.core.source import Source
from polars_dm.core.typed_column import TypedColumn
from polars_dm.core.validation import check_choice, check_integer
from polars_dm.preprocess.column_selection import collect_distinct_levels
from polars_dm.preprocess.discretization.base import aggregate_bins, build_bin_means
from polars_dm.preprocess.discretization.methods import BinEqualDepth, BinOptimal
from polars_dm.preprocess.events import read_target
from polars_dm.stats.binning.edges import (
    MAX_BINS,
    compute_equal_width_edges,
    has_float_edges,
    widen_physical_values,
)
from polars_dm.stats.centering import get_128_bit_dtype
from polars_dm.stats.quantiles import compute_finite_ranges

type HistogramMethod = Literal["width", "depth", "optimal"]

MAX_LEVELS = 10
MAX_PANELS = 20


@dataclass(frozen=True)
class Histogram:
    column: str
    bins: int
    method: HistogramMethod
    levels: int

    operation = "histogram"

    def __post_init__(self) -> None:
        check_integer(self.operation, "bins", self.bins, 1, MAX_BINS)
        check_choice(self.operation, "method", self.method, HistogramMethod)
        check_integer(self.operation, "levels", self.levels, 1, MAX_LEVELS)
        if int(self.bins) ** int(self.levels) > MAX_BINS:
            raise LimitError(
                f"{self.operation}: bins={self.bins} and levels={self.levels} give more than {MAX_BINS:,} "
                "bins. Reduce bins or levels."
            )

    def build_schema(self, schema: Schema) -> pl.Schema:
        check_columns_exist(self.operation, schema, [self.column])
        dtype = schema[self.column]
        CONTINUOUS.check(self.operation, self.column, dtype)
        value = dtype if dtype.is_temporal() else pl.Float64()
        indices = dict.fromkeys(("level", "bin", "parent"), pl.Int32())
        totals = {"count": pl.Int64(), "sum": pl.Float64(), "mean": value}
        return pl.Schema({**indices, "low": value, "high": value, **totals})

    def build_report(self, source: Source) -> Any:
        return defer_report(source, lambda: self.compute_table(source), self.build_schema(source.schema))

    def compute_table(self, source: Source, by: str | None = None) -> pl.DataFrame:
        """The report. With `by`, each of its values has the same bins, and its text in a column `class`."""
        schema = self.build_schema(source.schema)
        column = TypedColumn.from_schema(source.schema, self.column)
        parts = [(None, column)] if by is None else self._split_by_class(source, column, by)
        [value_range] = compute_finite_ranges(source, [column])
        if not len(value_range):
            return pl.DataFrame(schema=schema | ({} if by is None else {"class": pl.String()}))
        levels = self._compute_level_edges(source, column, value_range)
        totals = iter(aggregate_bins(source, [part for _, part in parts for _ in levels], levels * len(parts)))
        table = pl.concat(
            _build_level_table(column.dtype, value_range, levels[:level], next(totals))
            .cast(schema)
            .with_columns(pl.lit(label, pl.String).alias("class"))
            for label, _ in parts
            for level in range(1, self.levels + 1)
        )
        return table.drop("class") if by is None else table

    def _split_by_class(self, source: Source, column: TypedColumn, by: str) -> list[tuple[str | None, TypedColumn]]:
        """Each class of `by`, and `column` with null in the rows of other classes."""
        target = read_target(source, by)
        [classes] = collect_distinct_levels(source, [target], MAX_PANELS)
        if not 0 < len(classes) <= MAX_PANELS:
            raise LimitError(f"{self.operation}: by={by!r} must have from 1 to {MAX_PANELS} classes.")
        codes = target.to_category_codes(classes)
        return [
            (str(label), replace(column, expr=pl.when(codes == code).then(column.expr)))
            for code, label in enumerate(classes)
        ]

    def _compute_level_edges(self, source: Source, column: TypedColumn, value_range: pl.Series) -> list[pl.Series]:
        """Each level's distinct edges, which include those of its parent level."""
        if self.method == "width":
            finest = compute_equal_width_edges([value_range], self.bins**self.levels, [column.dtype])[0].edges
            strides = [self.bins**depth for depth in reversed(range(self.levels))]
            return [finest.gather_every(stride, stride - 1).unique().sort() for stride in strides]
        step = (BinEqualDepth if self.method == "depth" else BinOptimal)(bins=self.bins)
        levels: list[pl.Series] = []
        parents, is_float = [column], has_float_edges(column.dtype, *value_range)
        dtype = pl.Float64() if is_float else get_128_bit_dtype(column.dtype)
        for _ in range(self.levels):
            edge_sets = [*levels[-1:], *(binning.edges for binning in step.compute_edges(source, parents))]
            merged = pl.concat((edges if is_float else edges.floor()).cast(dtype) for edges in edge_sets)
            levels.append(merged.unique().sort())
            bin_indices, bins = column.count_edges_below(levels[-1]), range(len(levels[-1]) + 1)
            parents = [replace(column, expr=pl.when(bin_indices == index).then(column.expr)) for index in bins]
        return levels


def _build_level_table(
    dtype: pl.DataType, value_range: pl.Series, levels: list[pl.Series], totals: pl.DataFrame
) -> pl.DataFrame:
    """The report rows for the last of `levels`."""
    edges = levels[-1]
    extremes = widen_physical_values(value_range, dtype).cast(edges.dtype)
    clipped = edges.clip(pl.lit(extremes).first(), pl.lit(extremes).last())
    bounds = pl.lit(pl.concat([extremes[:1], clipped, extremes[1:]]))
    if dtype.is_temporal() or dtype.is_decimal():
        bounds = from_physical(bounds, dtype)
    parent = pl.lit(None)
    if len(levels) > 1:
        parent_edges = levels[-2].cast(edges.dtype)
        parent = pl.lit(pl.Series([*parent_edges.search_sorted(edges, "left"), len(parent_edges)]))
    return totals.select(
        level=len(levels),
        bin="bin",
        parent=parent,
        low=bounds.head(totals.height),
        high=bounds.tail(totals.height),
        count="count",
        sum=pl.lit(None) if dtype.is_temporal() else pl.col("sum"),
        mean=from_physical(build_bin_means(dtype), dtype) if dtype.is_temporal() else build_bin_means(dtype),
    )
