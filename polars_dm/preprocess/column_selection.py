"""Selection of a step's input columns and levels, and placement of its output columns."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

import polars as pl

from polars_dm.core.columns import Columns, DtypeConstraint, Schema, check_not_reserved, col, select_columns
from polars_dm.core.conditions import Condition
from polars_dm.core.dtypes import is_string_like
from polars_dm.core.schema import Field
from polars_dm.core.source import Source
from polars_dm.core.typed_column import TypedColumn
from polars_dm.models.features import check_string_levels
from polars_dm.stats.aggregation import GroupedAggregation, name_expressions, run_aggregations


def select_input_fields(
    operation: str, schema: Schema, columns: Columns, constraint: DtypeConstraint, reserved: Collection[str]
) -> tuple[Field, ...]:
    names = select_columns(operation, schema, columns, constraint, reserved)
    check_not_reserved(operation, names, reserved)
    return tuple(Field.from_schema(schema, name) for name in names)


def list_explicit_names(columns: Columns) -> list[str]:
    """The columns that `columns` specifies by name rather than by a selector."""
    items = [columns] if columns is None or isinstance(columns, str | pl.Expr) else columns
    return [name for name in items if isinstance(name, str)]


def collect_distinct_levels(source: Source, columns: Sequence[TypedColumn], max_level_count: int) -> list[pl.Series]:
    """Each column's sorted distinct values. A result longer than `max_level_count` may be truncated."""

    # One extra entry is for null, and one shows that the limit is exceeded.
    def limit_levels(levels: pl.LazyFrame) -> pl.LazyFrame:
        return levels.unique().head(max_level_count + 2)

    if source.materialized_frame is not None:
        lists = [column.nan_to_null().unique().head(max_level_count + 2).implode() for column in columns]
        distinct = [series.explode() for series in source.materialized_frame.select(**name_expressions("level", lists))]
    else:
        aggregations = [GroupedAggregation({"level": column.nan_to_null()}, limit_levels) for column in columns]
        distinct = [table["level"] for table in run_aggregations(source, aggregations, limit_levels)]
    levels = [
        values.cast(pl.String) if is_string_like(values.dtype) or values.dtype == pl.Null else values
        for values in distinct
    ]
    return [values.drop_nulls().unique().sort().alias("") for values in levels]


def check_categories(source: Source, name: str, levels: pl.Series, declared: Collection[str]) -> None:
    """Raise if a string column contains numbers, unless it is `declared` as nominal."""
    if name not in declared:
        check_string_levels(source.operation, Field.from_schema(source.schema, name), levels.drop_nulls().sort())


def substitute_columns(names: Iterable[str], outputs: Mapping[str, Sequence[pl.Expr]]) -> list[pl.Expr]:
    """The columns `names`, with each key of `outputs` replaced by its expressions."""
    return [output for name in names for output in outputs.get(name, [col(name)])]


def annotate_condition(condition: Condition, note: str) -> Condition:
    """Append `note` to the field name, to distinguish a derived feature from the column that it replaced."""
    return replace(condition, field=replace(condition.field, name=f"{condition.field.name} ({note})"))
