"""Grouping of rare levels, and the inversion of any mapping of levels."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from polars_dm.core.column_step import ColumnStep, ColumnTransform
from polars_dm.core.columns import DtypeConstraint, Schema
from polars_dm.core.conditions import Condition
from polars_dm.core.dtypes import STRING_LIKE, is_string_like
from polars_dm.core.schema import Field
from polars_dm.core.serialization import check_invariant
from polars_dm.core.source import Source
from polars_dm.core.typed_column import TypedColumn
from polars_dm.core.validation import check_integer, check_string
from polars_dm.preprocess.column_selection import check_categories, list_explicit_names
from polars_dm.stats.counts import count_by_keys


def invert_level_mapping(condition: Condition, field: Field, levels: pl.Series, outputs: pl.Series) -> Condition:
    """`condition` on the input `field`. `outputs` has the output of each level, an unseen and a missing value."""
    *matches, matches_unseen, matches_missing = condition.match_values(outputs)
    listed = tuple(level for level, is_match in zip(levels, matches, strict=True) if is_match != matches_unseen)
    nominal = replace(field, kind="nominal") if field.kind == "continuous" else field
    return Condition(nominal, levels=listed, negated=matches_unseen, missing=matches_missing)


@dataclass(frozen=True, eq=False)
class FrequentLevels(ColumnTransform, tag="frequent_levels"):
    """Keeps `levels`, and replaces every other non-null value by `other`."""

    levels: pl.Series
    other: str

    def __post_init__(self) -> None:
        check_invariant(self.levels.dtype == pl.String and not self.levels.has_nulls(), "levels must be strings")

    def is_compatible(self, field: Field) -> bool:
        return is_string_like(field.dtype)

    def transform_column(self, column: TypedColumn) -> pl.Expr:
        strings = column.expr.cast(pl.String)
        return pl.when(~strings.is_in(pl.lit(self.levels).implode())).then(pl.lit(self.other)).otherwise(strings)

    def list_statistics(self) -> Iterable[tuple[str, Any]]:
        return [("level", level) for level in self.levels]

    def invert_condition(self, condition: Condition, field: Field) -> Condition:
        outputs = pl.concat([self.levels, pl.Series([self.other, None])])
        return invert_level_mapping(condition, field, self.levels, outputs)


@dataclass(frozen=True, kw_only=True)
class GroupRareLevels(ColumnStep):
    operation = "group_rare_levels"
    has_statistics = True

    min_count: int
    other: str

    def __post_init__(self) -> None:
        super().__post_init__()
        check_integer(self.operation, "min_count", self.min_count, 1, 2**32 - 1)
        check_string(self.operation, "other", self.other)

    def get_dtype_constraint(self) -> DtypeConstraint:
        return STRING_LIKE

    def select_inputs(self, schema: Schema, reserved: Collection[str]) -> list[TypedColumn]:
        columns = super().select_inputs(schema, reserved)
        # The String output would lose an Enum's order.
        return [column for column in columns if self.columns is not None or not isinstance(column.dtype, pl.Enum)]

    def build_inline_expression(self, column: TypedColumn, schema: Schema) -> pl.Expr:
        strings = column.expr.cast(pl.String)
        is_rare = strings.is_not_null() & (pl.len().over(strings) < self.min_count)
        return pl.when(is_rare).then(pl.lit(self.other)).otherwise(strings)

    def fit_columns(self, source: Source, columns: Sequence[TypedColumn]) -> Sequence[FrequentLevels]:
        transforms = []
        tables = count_by_keys(source, [{"level": column.expr} for column in columns])
        for column, table in zip(columns, tables, strict=True):
            table = table.drop_nulls().cast({"level": pl.String})
            check_categories(source, column.name, table["level"], list_explicit_names(self.columns))
            levels = table.filter(pl.col("count") >= self.min_count)["level"]
            transforms.append(FrequentLevels(levels.sort().alias(""), self.other))
        return transforms
