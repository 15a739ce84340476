"""Scaling, binning, simple imputation, generalization, one-hot encoding, PCA, and steps that change no value."""

from collections.abc import Sequence

import polars as pl

from polars_dm.core.column_step import FittedColumns
from polars_dm.core.schema import Field
from polars_dm.preprocess.discretization.fitted import Bins
from polars_dm.preprocess.imputation.fitted import Fill, GroupFills
from polars_dm.preprocess.integration.redundancy import FittedDropRedundant
from polars_dm.preprocess.reduction.compact import FittedCompact
from polars_dm.preprocess.reduction.pca import Projection
from polars_dm.preprocess.reduction.sample import FittedSample
from polars_dm.preprocess.reduction.selection import FittedSelection
from polars_dm.preprocess.transformation.generalize import ParentMapping
from polars_dm.preprocess.transformation.one_hot import FittedOneHot
from polars_dm.preprocess.transformation.scaling import Scale
from polars_dm.sql.query import Query, SqlColumn
from polars_dm.sql.registry import export_step, export_transform
from polars_dm.sql.values import (
    cast_like,
    format_first_value,
    format_values,
    lookup_values,
    map_intervals,
    map_levels,
    match_levels,
    to_finite_float,
    to_float,
)


def write_outputs(query: Query, fields: Sequence[Field], suffix: str | None, outputs: Sequence[str]) -> None:
    for field, output in zip(fields, outputs, strict=True):
        query.write_column(field.name + (suffix or ""), output)


@export_step.register
def export_row_or_column_subset(step: FittedSample | FittedSelection | FittedDropRedundant, query: Query) -> None:
    """Sampling acts in training only, and no later step reads a dropped column."""


@export_step.register
def export_compact(step: FittedCompact, query: Query) -> None:
    # The table has the dtypes from before the step.
    for field in step.fields:
        query.read_column(field)


@export_step.register
def export_columns(step: FittedColumns, query: Query) -> None:
    pairs = zip(step.rules, step.fields, strict=True)
    outputs = [export_transform(transform, query, query.read_column(field)) for transform, field in pairs]
    write_outputs(query, step.fields, step.suffix, outputs)


@export_transform.register
def export_scale(scale: Scale, query: Query, column: SqlColumn) -> str:
    """The operations of `transform_column` in their order, so that a value on a later threshold stays on it."""
    number, literal = to_float(query, column, scale.origin), query.format_literal
    offset = f"({number if scale.zoom == 1 else f'{number} * {literal(scale.zoom)}'} - {literal(scale.centre)})"
    # Polars divides by a scalar by multiplying with its reciprocal.
    is_product = scale.method == "zscore"
    scaled = f"{offset} * {literal(1 / scale.spread)}" if is_product else f"{offset} / {literal(scale.spread)}"
    if scale.bounds == (0, 1):
        return scaled
    scaled, (low, high) = query.bind(scaled), scale.bounds
    return query.build_case([(f"{scaled} = 1", literal(high))], f"{literal(low)} + {scaled} * {literal(high - low)}")


def _convert_column(query: Query, column: SqlColumn, dtype: pl.DataType) -> str:
    """The values of `column`, for use beside those of `dtype`."""
    return to_float(query, column) if dtype.is_float() else column.sql


@export_transform.register
def export_bins(bins: Bins, query: Query, column: SqlColumn) -> str:
    edges, outputs = bins._lookup_table
    if outputs is None:
        outputs = pl.int_range(len(edges) + 1, eager=True) + bins.first
    # Values in a bin without a finite training value stay unchanged.
    unchanged = _convert_column(query, column, outputs.dtype)
    results = [unchanged if text == "NULL" else text for text in format_values(query, outputs)]
    return cast_like(query, map_intervals(query, column, edges, results), outputs.dtype)


@export_transform.register
def export_fill(fill: Fill, query: Query, column: SqlColumn) -> str:
    if fill.value[0] is None:
        return _convert_column(query, column, fill.value.dtype)
    return f"COALESCE({_convert_column(query, column, fill.value.dtype)}, {format_first_value(query, fill.value)})"


@export_step.register
def export_group_fills(step: GroupFills, query: Query) -> None:
    if not step.by_class:
        index, outputs = query.bind(_find_group(query, step)), []
        for field, fills, overall in zip(step.overall.fields, step.fills, step._overall_fills, strict=True):
            column = query.read_column(field)
            fill = lookup_values(query, index, pl.concat([fills, overall.value]))
            outputs.append(f"COALESCE({_convert_column(query, column, fills.dtype)}, {fill})")
        write_outputs(query, step.overall.fields, step.overall.suffix, outputs)
    else:
        export_step(step.overall, query)


def _find_group(query: Query, step: GroupFills) -> str:
    """Each row's group index; the group count for an unseen group."""
    groups = pl.DataFrame({str(index): values for index, values in enumerate(step.groups)}).with_row_index()
    keys, unseen = list(map(query.read_column, step.keys)), str(groups.height)

    def map_key(rows: pl.DataFrame, depth: int) -> str:
        if depth == len(keys) - 1:
            return map_levels(query, keys[depth], rows[str(depth)], map(str, rows["index"]), unseen)
        results = [map_key(part, depth + 1) for part in rows.partition_by(str(depth))]
        return map_levels(query, keys[depth], rows[str(depth)].unique(maintain_order=True), results, unseen)

    return map_key(groups, 0)


@export_transform.register
def export_parent_mapping(mapping: ParentMapping, query: Query, column: SqlColumn) -> str:
    parents = format_values(query, mapping.parents)
    parent = map_levels(query, column, mapping.values, parents, query.format_literal(mapping.other))
    return query.build_case([(f"{column.sql} IS NOT NULL", parent)])


@export_step.register
def export_one_hot(step: FittedOneHot, query: Query) -> None:
    columns = list(map(query.read_column, step.fields))
    for column, levels, names in zip(columns, step.levels, step._indicator_names, strict=True):
        for index, name in enumerate(names):
            cases = [(match_levels(query, column, levels.slice(index, 1)), "1"), (f"{column.sql} IS NOT NULL", "0")]
            query.write_column(name, query.build_case(cases))


@export_step.register
def export_projection(step: Projection, query: Query) -> None:
    centered = [
        query.bind(f"{to_finite_float(query, query.read_column(field), origin)} - {query.format_literal(mean)}")
        for field, origin, mean in zip(step.fields, step.origins, step.means, strict=True)
    ]
    for name, weights in zip(step._names, step.axes / step.scales, strict=True):
        query.write_column(name, query.build_dot_product(centered, weights))
