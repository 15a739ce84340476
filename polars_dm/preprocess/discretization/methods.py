"""The five binning methods."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache, partial
from typing import Literal, cast

import numpy as np
import polars as pl

from polars_dm.core.columns import DtypeConstraint, Schema
from polars_dm.core.dtypes import NUMERIC, SCALAR, get_physical_dtype
from polars_dm.core.errors import DataError, LimitError
from polars_dm.core.expressions import aggregate_once
from polars_dm.core.series import drop_missing, get_range
from polars_dm.core.source import Source
from polars_dm.core.typed_column import TypedColumn, defer_nan_to_null
from polars_dm.core.validation import check_boolean, check_choice, check_integer, check_number, check_target
from polars_dm.preprocess.discretization.base import BinStep, ClosedFormBinStep, FixedCountBinStep
from polars_dm.preprocess.discretization.fitted import Bins
from polars_dm.preprocess.events import collect_classes
from polars_dm.stats.adaptive_histogram import AdaptiveHistogram, refine_class_histograms
from polars_dm.stats.binning import edges
from polars_dm.stats.binning.edges import MAX_BINS, BinEdges
from polars_dm.stats.binning.mdlp import StoppingCriterion, find_entropy_splits
from polars_dm.stats.binning.monotonic import find_monotonic_splits
from polars_dm.stats.binning.natural_edges import MAX_LEVELS, compute_natural_edges, compute_percentiles
from polars_dm.stats.centering import has_unit_scale, rescale_sorted_values
from polars_dm.stats.counts import count_distinct_values
from polars_dm.stats.quantiles import SortedOrderStatistics, compute_finite_ranges, compute_order_statistics
lazy from polars_dm.stats.binning.kmeans_1d import find_cluster_starts

type StopRule = Literal["mdl", "min_gain"]

MAX_OPTIMAL_WORK = 2 * 10**9
"""The limit on the number of distinct values times `bins`."""


@dataclass(frozen=True, kw_only=True)
class BinEqualWidth(ClosedFormBinStep):
    operation = "bin_equal_width"

    def compute_edges(self, source: Source, columns: Sequence[TypedColumn]) -> Sequence[BinEdges]:
        ranges = compute_finite_ranges(source, columns)
        return edges.compute_equal_width_edges(ranges, self.bins, [column.dtype for column in columns])

    def fit_series(self, values: pl.Series) -> Bins | None:
        if self.output != "index" or values.dtype != pl.Float64 or (bounds := get_range(values)) is None:
            return None
        if not has_unit_scale(*bounds):
            return None
        return self._build_labeled_bins(values.dtype, edges.compute_float_equal_width_edges(*bounds, self.bins))

    def build_edge_expression(self, column: TypedColumn) -> pl.Expr:
        bounds = aggregate_once(column.to_finite_physical(), pl.element().min().append(pl.element().max()))
        return bounds.list.eval(_build_inner_edges(self.bins, column.dtype)).explode()


@cache
def _build_inner_edges(bin_count: int, dtype: pl.DataType) -> pl.Expr:
    """The equal-width edges of a list of the minimum and the maximum."""
    low, high = pl.element().first(), pl.element().last()
    inner_edges = edges.build_equal_width_expression(low, high, pl.int_range(1, bin_count), bin_count, dtype)
    if not get_physical_dtype(dtype).is_float():
        return inner_edges
    # A constant column has one bin, which includes its infinities.
    return pl.when(low < high).then(edges.round_edge_expression(inner_edges, dtype)).otherwise(np.inf)


@dataclass(frozen=True, kw_only=True)
class BinEqualDepth(ClosedFormBinStep):
    operation = "bin_equal_depth"

    def compute_edges(self, source: Source, columns: Sequence[TypedColumn]) -> Sequence[BinEdges]:
        values = [column.to_physical() for column in columns]
        return compute_order_statistics(
            source, values, lambda index, order: edges.compute_equal_depth_edges(order, self.bins, columns[index].dtype)
        )

    def fit_series(self, values: pl.Series) -> Bins | None:
        dtype = values.dtype
        if self.output != "index" or not (dtype.is_float() or dtype.is_integer()):
            return None
        order = SortedOrderStatistics(drop_missing(values).cast(get_physical_dtype(dtype)))
        return self._build_labeled_bins(dtype, edges.compute_equal_depth_edges(order, self.bins, dtype))

    def build_edge_expression(self, column: TypedColumn) -> pl.Expr:
        return edges.build_equal_depth_expression(column, self.bins)


@dataclass(frozen=True, kw_only=True)
class BinOptimal(FixedCountBinStep):
    operation = "bin_optimal"

    def compute_edges(self, source: Source, columns: Sequence[TypedColumn]) -> Sequence[BinEdges]:
        value_counts = count_distinct_values(source, [column.to_finite_physical() for column in columns])
        cluster = partial(self._cluster_values, source.operation)
        return [cluster(column, *table) for column, table in zip(columns, value_counts, strict=True)]

    def _cluster_values(self, operation: str, column: TypedColumn, values: pl.Series, counts: pl.Series) -> BinEdges:
        if len(values) * self.bins > MAX_OPTIMAL_WORK:
            raise LimitError(
                f"{operation}: column {column.name!r} has {len(values):,} distinct values, which times "
                f"bins={self.bins} exceeds {MAX_OPTIMAL_WORK:,}. Round the values, or reduce bins."
            )
        starts = np.arange(1, len(values))
        if len(values) > self.bins:
            weights = counts.cast(pl.Float64).to_numpy(writable=True)
            starts = find_cluster_starts(rescale_sorted_values(values), weights, self.bins)
        return BinEdges(edges.compute_edges_between(values[starts - 1], values[starts], column.dtype))


@dataclass(frozen=True, kw_only=True)
class BinNatural(BinStep):
    operation = "bin_natural"

    levels: int

    def __post_init__(self) -> None:
        super().__post_init__()
        check_integer(self.operation, "levels", self.levels, 1, MAX_LEVELS)

    def get_dtype_constraint(self) -> DtypeConstraint:
        return NUMERIC

    def compute_edges(self, source: Source, columns: Sequence[TypedColumn]) -> Sequence[BinEdges]:
        values, dtypes = [column.to_finite_physical() for column in columns], [column.dtype for column in columns]
        percentiles = compute_order_statistics(
            source, values, lambda index, order: compute_percentiles(order, dtypes[index])
        )
        return list(map(self._build_edges, percentiles, dtypes, strict=True))

    def _build_edges(self, percentiles: list[Fraction], dtype: pl.DataType) -> BinEdges:
        bounds = edges.convert_fraction_edges(compute_natural_edges(percentiles, self.levels), dtype)
        return BinEdges(bounds[1:-1], outer_bounds=bounds[[0, -1]]) if percentiles else BinEdges(bounds)


@dataclass(frozen=True, kw_only=True)
class EntropySplit(BinStep):
    operation = "entropy_split"

    target: str | pl.Expr | None
    stop: StopRule | None
    min_gain: float | None
    monotonic: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_target(self.operation, self.target)
        check_boolean(self.operation, "monotonic", self.monotonic)
        if self.stop is not None:
            check_choice(self.operation, "stop", self.stop, StopRule)
        if self.stop == "min_gain" or self.min_gain is not None:
            check_number(self.operation, "min_gain", self.min_gain, 0)

    def get_reserved_columns(self) -> Collection[str]:
        return [cast(str, self.target)]

    def select_inputs(self, schema: Schema, reserved: Collection[str]) -> list[TypedColumn]:
        columns = super().select_inputs(schema, reserved)
        for name in self.get_reserved_columns():
            SCALAR.check(self.operation, name, schema[name])
        return columns

    def build_inline_expression(self, column: TypedColumn, schema: Schema) -> pl.Expr:
        target = cast(str | pl.Expr, self.target)
        return replace(self, target="target")._build_fitting_expression(column, {"target": defer_nan_to_null(target)})

    def compute_edges(self, source: Source, columns: Sequence[TypedColumn]) -> Sequence[BinEdges]:
        target = TypedColumn.from_schema(source.schema, cast(str, self.target))
        classes = collect_classes(source, target)
        if self.monotonic and len(classes) > 2:
            raise DataError(f"{self.operation}: monotonic=True needs two classes, but target has {len(classes)}.")
        criterion = StoppingCriterion(self.stop == "mdl" or self.min_gain is None, self.min_gain or 0.0)

        def find_edges(index: int, histogram: AdaptiveHistogram) -> BinEdges:
            starts = find_entropy_splits(histogram, criterion, MAX_BINS)
            if len(starts) >= MAX_BINS:
                raise LimitError(
                    f"{self.operation}: column {columns[index].name!r} would get more than {MAX_BINS:,} bins. "
                    f"Increase min_gain (got {self.min_gain})."
                )
            if self.monotonic:
                starts = find_monotonic_splits(histogram.counts, starts)
            lower, upper = histogram.ranges["high"][starts - 1], histogram.ranges["low"][starts]
            return BinEdges(edges.compute_edges_between(lower, upper, columns[index].dtype))

        values, codes = [column.to_physical() for column in columns], target.to_category_codes(classes)
        return refine_class_histograms(source, values, codes, max(len(classes), 1), find_edges)
