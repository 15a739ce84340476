"""One indicator column for each category."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from polars_dm.core.columns import Columns, DtypeConstraint, Schema, check_names_available, col, make_temporary_prefix
from polars_dm.core.conditions import Condition
from polars_dm.core.dtypes import DISCRETE, is_discrete
from polars_dm.core.errors import LimitError
from polars_dm.core.lineage import Derivation
from polars_dm.core.schema import Field, validate_and_cast_columns
from polars_dm.core.serialization import check_invariant
from polars_dm.core.source import Source
from polars_dm.core.step import FittedStep, Step, SummaryRow
from polars_dm.core.typed_column import TypedColumn
from polars_dm.core.validation import check_boolean
from polars_dm.preprocess.column_selection import (
    check_categories,
    collect_distinct_levels,
    list_explicit_names,
    select_input_fields,
    substitute_columns,
)

MAX_LEVELS = 1_000

_ENCODABLE = DtypeConstraint(
    lambda dtype: is_discrete(dtype) or dtype.is_integer(), "categories, booleans or integer codes"
)


@dataclass(frozen=True, kw_only=True)
class OneHot(Step):
    operation = "one_hot"

    columns: Columns
    drop_first: bool

    def __post_init__(self) -> None:
        check_boolean(self.operation, "drop_first", self.drop_first)

    def fit(self, source: Source, reserved: Collection[str]) -> FittedStep:
        constraint = DISCRETE if self.columns is None else _ENCODABLE
        fields = select_input_fields(self.operation, source.schema, self.columns, constraint, reserved)
        levels = {field.name: field.dtype.categories.alias("") for field in fields if isinstance(field.dtype, pl.Enum)}
        undeclared = [
            TypedColumn.from_schema(source.schema, field.name) for field in fields if field.name not in levels
        ]
        for column, column_levels in zip(
            undeclared, collect_distinct_levels(source, undeclared, MAX_LEVELS), strict=True
        ):
            check_categories(source, column.name, column_levels, list_explicit_names(self.columns))
            levels[column.name] = column_levels
        for name, column_levels in levels.items():
            if len(column_levels) > MAX_LEVELS:
                raise LimitError(
                    f"{self.operation}: column {name!r} has more than {MAX_LEVELS:,} distinct values. "
                    "Remove it from columns, or merge them with generalize."
                )
        encoded_levels = tuple(levels[field.name][int(self.drop_first) :] for field in fields)
        return FittedOneHot(fields, encoded_levels)

    def trace_columns(self, before: Schema, after: Schema, reserved: Collection[str]) -> dict[str, Derivation]:
        # "a_b_c" is an indicator of the encoded column "a_b" rather than of "a".
        encoded = sorted((name for name in before if name not in after), key=len, reverse=True)
        return {
            name: Derivation((next(column for column in encoded if name.startswith(f"{column}_")),))
            for name in after
            if name not in before
        }


@dataclass(frozen=True, eq=False)
class FittedOneHot(FittedStep, tag="one_hot"):
    fields: tuple[Field, ...]
    levels: tuple[pl.Series, ...]
    """For each field, the values that have a column."""

    def __post_init__(self) -> None:
        check_invariant(len(self.fields) == len(self.levels), "one_hot: fields and levels differ in length")
        for field, levels in zip(self.fields, self.levels, strict=True):
            check_invariant(levels.drop_nulls().n_unique() == len(levels), f"{field.name!r} has a duplicate level")
            check_invariant(
                field.accepts_dtype(levels.dtype) or not len(levels),
                f"{field.name!r} cannot have {levels.dtype} levels",
            )

    @cached_property
    def _indicator_names(self) -> list[list[str]]:
        return [
            [f"{field.name}_{level}" for level in levels.cast(pl.String)]
            for field, levels in zip(self.fields, self.levels, strict=True)
        ]

    def get_input_fields(self) -> Sequence[Field]:
        return self.fields

    def transform(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        columns = validate_and_cast_columns(self._tag, frame, self.fields)
        input_names = frame.collect_schema().names()
        added = [name for names in self._indicator_names for name in names]
        check_names_available(self._tag, set(input_names), added, "Rename that column, or the one that is encoded.")
        prefix = make_temporary_prefix([*input_names, *added])
        codes, outputs = [], {}
        for column_index, (column, levels, names) in enumerate(
            zip(columns, self.levels, self._indicator_names, strict=True)
        ):
            code_dtype, max_code = (pl.UInt8, 2**8 - 1) if len(levels) < 2**8 else (pl.UInt16, 2**16 - 1)
            code = column.to_category_codes(levels).fill_null(len(levels)).cast(code_dtype)
            codes.append(pl.when(column.nan_to_null().is_not_null()).then(code).alias(f"{prefix}{column_index}"))
            code_column = col(f"{prefix}{column_index}")
            # The sum wraps, so only the code `index` gives `max_code`. A cast comparison is far slower.
            outputs[column.name] = [
                ((code_column + (max_code - index)) // max_code).cast(pl.UInt8).alias(name)
                for index, name in enumerate(names)
            ]
        return frame.with_columns(codes).select(substitute_columns(input_names, outputs))

    def list_summary_rows(self) -> Iterable[SummaryRow]:
        for field, levels in zip(self.fields, self.levels, strict=True):
            for level in levels:
                yield SummaryRow(field.name, "level", level)

    def invert_condition(self, condition: Condition) -> Condition:
        for field, levels, names in zip(self.fields, self.levels, self._indicator_names, strict=True):
            if condition.field.name in names:
                level = levels[names.index(condition.field.name)]
                absent, present = condition.match_values(pl.Series([0, 1]))
                return Condition(
                    replace(field, kind="nominal") if field.kind == "continuous" else field,
                    levels=(level,) if absent != present else (),
                    negated=absent,
                    missing=condition.missing,
                )
        return condition
