"""The states of a network's variables, and the discretization of numeric columns."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from polars_dm.core.dtypes import is_string_like
from polars_dm.core.serialization import check_invariant
from polars_dm.core.source import Source
from polars_dm.core.typed_column import TypedColumn
from polars_dm.models.features import Feature, Target
from polars_dm.stats.adaptive_histogram import AdaptiveHistogram, refine_class_histograms
from polars_dm.stats.aggregation import name_expressions
from polars_dm.stats.binning.edges import compute_edges_between, compute_equal_depth_edges, format_intervals
from polars_dm.stats.binning.mdlp import StoppingCriterion, find_entropy_splits
from polars_dm.stats.counts import count_distinct_values
from polars_dm.stats.quantiles import compute_order_statistics

DEFAULT_BINS = 5
_MAX_ENTROPY_SPLITS = 63


@dataclass(frozen=True, eq=False)
class States:
    """The levels of a variable or, if `is_binned`, the physical edges of its right-closed intervals."""

    values: pl.Series
    is_binned: bool = False

    def __post_init__(self) -> None:
        values = self.values
        check_invariant(not values.has_nulls() and values.is_unique().all(), "states has a null or duplicate value")
        if self.is_binned:
            is_finite = values.dtype.is_integer() or (values.dtype.is_float() and values.is_finite().all())
            check_invariant(is_finite and values.is_sorted(), "states must have finite, ascending edges")

    @property
    def size(self) -> int:
        return max(len(self.values) + self.is_binned, 1)

    def encode_column(self, column: TypedColumn) -> pl.Expr:
        """The UInt32 state index, which is `size` for a missing or unseen value. A single state is always observed."""
        if self.size == 1:
            return column.expr.is_null().cast(pl.UInt32) * 0
        codes = column.count_edges_below(self.values) if self.is_binned else column.to_category_codes(self.values)
        return codes.cast(pl.UInt32).fill_null(self.size)

    def get_labels(self, dtype: pl.DataType) -> pl.Series:
        if self.is_binned:
            return format_intervals(self.values, dtype)
        return self.values if len(self.values) else self.values.clear(1)


def get_target_states(target: Target) -> States:
    return States(target.classes.cast(pl.String) if is_string_like(target.classes.dtype) else target.classes)


def fit_states(source: Source, features: Sequence[Feature], target: Target | None, bins: int | None) -> list[States]:
    """The states of each of `features`. With a `target` and without `bins`, MDLP sets the edges."""
    columns = {
        index: TypedColumn.from_schema(source.schema, feature.name)
        for index, feature in enumerate(features)
        if feature.levels is None and feature.low != feature.high
    }
    edges = _separate_distinct_values(source, columns, bins or DEFAULT_BINS)
    if target is not None and bins is None:
        edges |= _find_entropy_edges(source, {i: column for i, column in columns.items() if i not in edges}, target)
        # A feature that is uninformative alone keeps two states, so that it can interact with another.
        bins = 2
    if pending := [index for index in columns if index not in edges]:
        results = compute_order_statistics(
            source,
            [columns[index].to_finite_physical() for index in pending],
            lambda index, order: compute_equal_depth_edges(order, bins or DEFAULT_BINS, columns[pending[index]].dtype),
        )
        edges |= {index: result.edges for index, result in zip(pending, results, strict=True)}
    no_edges = pl.Series(dtype=pl.Float64)
    return [
        States(edges.get(index, no_edges).unique(maintain_order=True).alias(""), is_binned=True)
        if feature.levels is None
        else States(feature.levels)
        for index, feature in enumerate(features)
    ]


def _separate_distinct_values(source: Source, columns: dict[int, TypedColumn], bins: int) -> dict[int, pl.Series]:
    """Edges between all values, for each column with at most `bins` distinct values."""
    if not columns:
        return {}
    values = {index: column.to_finite_physical() for index, column in columns.items()}
    estimators = name_expressions("size", [value.approx_n_unique() for value in values.values()])
    estimates = source.aggregate(lambda partition: partition.select(**estimators)).max().row(0)
    indices = [index for index, estimate in zip(values, estimates, strict=True) if estimate <= 2 * bins + 2]
    tables = count_distinct_values(source, [values[index] for index in indices])
    return {
        index: compute_edges_between(distinct[:-1], distinct[1:], columns[index].dtype)
        for index, (distinct, _) in zip(indices, tables, strict=True)
        if len(distinct) <= bins
    }


def _find_entropy_edges(source: Source, columns: dict[int, TypedColumn], target: Target) -> dict[int, pl.Series]:
    """The MDLP edges of each column that has any."""
    if not columns:
        return {}
    dtypes = [column.dtype for column in columns.values()]

    def find_edges(index: int, histogram: AdaptiveHistogram) -> pl.Series:
        splits = find_entropy_splits(histogram, StoppingCriterion(uses_mdl=True, min_gain=0.0), _MAX_ENTROPY_SPLITS)
        lower, upper = histogram.ranges["high"][splits - 1], histogram.ranges["low"][splits]
        return compute_edges_between(lower, upper, dtypes[index])

    class_codes = target.to_class_codes(TypedColumn.from_schema(source.schema, target.field.name))
    values = [column.to_finite_physical() for column in columns.values()]
    results = refine_class_histograms(source, values, class_codes, len(target.classes), find_edges)
    return {index: edges for index, edges in zip(columns, results, strict=True) if len(edges)}
