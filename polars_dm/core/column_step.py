"""Steps that map each selected column to one output column."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, cast

import polars as pl

from polars_dm.core.columns import (
    Columns,
    DtypeConstraint,
    Schema,
    check_columns_exist,
    check_names_available,
    select_columns,
)
from polars_dm.core.conditions import Condition
from polars_dm.core.deferred import defer_fit_transform
from polars_dm.core.errors import ColumnError
from polars_dm.core.lineage import Derivation
from polars_dm.core.polars_compat import pipe_with_dtype
from polars_dm.core.rescaling import Rescaling
from polars_dm.core.schema import Field, validate_and_cast_columns
from polars_dm.core.serialization import Serializable, check_invariant
from polars_dm.core.series import get_unnamed_column, map_columns, replace_columns
from polars_dm.core.source import Source, as_source
from polars_dm.core.step import FittedStep, OutputColumn, Step, SummaryRow
from polars_dm.core.typed_column import TypedColumn
from polars_dm.core.validation import check_string

MAX_INLINE_COLUMNS = 200
"""Polars plans statistics in quadratic time and memory, so a lazy step on more columns is fitted instead."""


class ColumnTransform(Serializable, ABC):
    """The fitted state of a `ColumnStep` for one column: a frozen dataclass, declared with a `tag`."""

    @abstractmethod
    def transform_column(self, column: TypedColumn) -> pl.Expr:
        """The output for a column of new data."""

    def transform_series(self, values: pl.Series) -> pl.Series | None:
        """An optional fast path that equals `transform_column`, bit for bit, for `values` of the training dtype."""
        return None

    @abstractmethod
    def list_statistics(self) -> Iterable[tuple[str, Any]]:
        """Pairs of a statistic's name and its value."""

    def describe_output(self, field: Field) -> OutputColumn:
        """The effect on `field`, in case that is a recipe's target."""
        return OutputColumn(field, "define")

    def get_rescaling(self, field: Field) -> Rescaling | None:
        """The transform as a linear map, if it is one."""
        return None

    def is_compatible(self, field: Field) -> bool:
        """Whether this transform can have been fitted on `field`."""
        return True

    def invert_condition(self, condition: Condition, field: Field) -> Condition:
        """Map a condition on the output to one on the input `field`, where possible."""
        return condition


@dataclass(frozen=True, kw_only=True)
class ColumnStep(Step):
    """A step that maps each selected column to one column, and so also has an expression form."""

    columns: Columns = None
    suffix: str | None = None

    has_statistics: ClassVar[bool] = False
    """Whether the inline expression aggregates. Its dtype must then depend only on the input dtype."""

    def __post_init__(self) -> None:
        if self.suffix is not None:
            check_string(self.operation, "suffix", self.suffix)

    @abstractmethod
    def get_dtype_constraint(self) -> DtypeConstraint: ...

    @abstractmethod
    def build_inline_expression(self, column: TypedColumn, schema: Schema) -> pl.Expr:
        """The output, with the statistics as aggregates of the column itself.

        `schema` is the frame's, and is empty in the expression form.
        """

    @abstractmethod
    def fit_columns(self, source: Source, columns: Sequence[TypedColumn]) -> Sequence[ColumnTransform]:
        """Fit a transform for each of `columns`, in as few passes as possible."""

    def fit_series(self, values: pl.Series) -> ColumnTransform | None:
        """An optional fast path for a column in memory. None leaves the column to `fit_columns`."""
        return None

    def select_inputs(self, schema: Schema, reserved: Collection[str]) -> list[TypedColumn]:
        check_columns_exist(self.operation, schema, self.get_reserved_columns())
        names = select_columns(self.operation, schema, self.columns, self.get_dtype_constraint(), reserved)
        for name in set(self.get_reserved_columns()).intersection(names):
            raise ColumnError(f"{self.operation}: column {name!r} is the target. Remove it from columns.")
        resolve_output_names(self.operation, schema, names, self.suffix)
        return [TypedColumn.from_schema(schema, name) for name in names]

    def changes_units(self) -> bool:
        """Whether the output is scaled or binned, so that raw values cannot replace it."""
        return False

    def list_group_keys(self, schema: Schema, reserved: Collection[str]) -> Sequence[str]:
        """The columns that a fitted transform reads besides its input column."""
        return ()

    def trace_columns(self, before: Schema, after: Schema, reserved: Collection[str]) -> dict[str, Derivation]:
        keys, supervisors = self.list_group_keys(before, reserved), tuple(self.get_reserved_columns())
        return {
            column.name + (self.suffix or ""): Derivation((column.name, *keys), supervisors, self.changes_units())
            for column in self.select_inputs(before, reserved)
        }

    def apply_to_expression(self, expr: pl.Expr) -> pl.Expr:
        """The result of `expr.dm.<operation>(...)`."""

        def build_output(column: pl.Expr, dtype: pl.DataType) -> pl.Expr:
            name = column.meta.output_name(raise_if_undetermined=False) or ""
            self.get_dtype_constraint().check(self.operation, name, dtype)
            return self.build_inline_expression(TypedColumn(name, column, dtype), {}).alias(name)

        return pipe_with_dtype(expr, build_output)

    def apply_inline(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        schema = as_source(self.operation, frame).schema
        columns = self.select_inputs(schema, self.get_reserved_columns())
        outputs = {column.name + (self.suffix or ""): column for column in columns}
        if not self.has_statistics or len(columns) <= MAX_INLINE_COLUMNS:
            return frame.with_columns(
                self.build_inline_expression(column, schema).alias(name) for name, column in outputs.items()
            )
        dtypes = {
            dtype: frame.select(self.build_inline_expression(example, schema)).collect_schema().dtypes()[0]
            for dtype, example in {column.dtype: column for column in columns}.items()
        }
        output_schema = {name: dtypes[column.dtype] for name, column in outputs.items()}
        return defer_fit_transform(self, frame, {**schema, **output_schema})

    def fit(self, source: Source, reserved: Collection[str]) -> FittedStep:
        columns = self.select_inputs(source.schema, reserved)
        fields = tuple(Field.from_schema(source.schema, column.name) for column in columns)
        fitted: list[ColumnTransform | None] = [None] * len(columns)
        if (rows := source.materialized_frame) is not None:
            fitted = map_columns(
                self.fit_series, (get_unnamed_column(rows, field.name) for field in fields), rows.height
            )
        remaining = [column for column, transform in zip(columns, fitted, strict=True) if transform is None]
        others = iter(self.fit_columns(source, remaining) if remaining else ())
        return FittedColumns(self.operation, fields, tuple(item or next(others) for item in fitted), self.suffix)


def resolve_output_names(
    operation: str, schema: Collection[str], names: Iterable[str], suffix: str | None
) -> list[str]:
    """The output column for each of `names`. With a `suffix`, none may exist in `schema`."""
    if suffix is not None:
        check_string(operation, "suffix", suffix)
    outputs = [name + (suffix or "") for name in names]
    if suffix:
        check_names_available(operation, schema, outputs, "Choose another suffix.")
    return outputs


@dataclass(frozen=True, eq=False)
class FittedColumns(FittedStep, tag="columns"):
    name: str
    fields: tuple[Field, ...]
    rules: tuple[ColumnTransform, ...]
    suffix: str | None

    def __post_init__(self) -> None:
        check_invariant(len(self.fields) == len(self.rules), f"{self.name} needs one entry of rules per field")
        for field, transform in zip(self.fields, self.rules, strict=True):
            check_invariant(
                field.dtype == pl.Null or transform.is_compatible(field),
                f"the transform of {field.name!r} does not match {field.dtype}",
            )

    @property
    def operation(self) -> str:
        return self.name

    def get_input_fields(self) -> Sequence[Field]:
        return self.fields

    def transform(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        columns = self.read_inputs(frame)
        return self.write_outputs(
            frame, [transform.transform_column(column) for transform, column in zip(self.rules, columns, strict=True)]
        )

    def transform_eagerly(self, rows: pl.DataFrame, *, use_target: bool) -> pl.DataFrame | None:
        outputs = self.map_series(rows, lambda index, values: self.rules[index].transform_series(values))
        if not any(output is not None for output in outputs):
            return None
        remaining = [index for index, output in enumerate(outputs) if output is None]
        if remaining:
            fields, rules = (tuple(items[index] for index in remaining) for items in (self.fields, self.rules))
            subset = FittedColumns(self.name, fields, rules, self.suffix)  # type: ignore[arg-type]
            result = as_source(self.name, rows).pipe(subset.transform).get_frame()
            for index in remaining:
                outputs[index] = result.get_column(self.fields[index].name + (self.suffix or ""))
        return self.write_series(rows, cast(list[pl.Series], outputs))

    def map_series(
        self, rows: pl.DataFrame, transform: Callable[[int, pl.Series], pl.Series | None]
    ) -> list[pl.Series | None]:
        """`transform` of each field's index and values; None for a column that is absent or has another dtype."""

        def transform_field(index: int) -> pl.Series | None:
            field = self.fields[index]
            values = rows.get_column(field.name, default=None)
            return transform(index, values.alias("")) if values is not None and values.dtype == field.dtype else None

        return map_columns(transform_field, range(len(self.fields)), rows.height)

    def write_series(self, rows: pl.DataFrame, outputs: Sequence[pl.Series]) -> pl.DataFrame:
        """`write_outputs` for Series."""
        names = resolve_output_names(self.name, rows.columns, [field.name for field in self.fields], self.suffix)
        return replace_columns(rows, map(pl.Series.alias, outputs, names, strict=True))

    def read_inputs(self, frame: pl.LazyFrame) -> list[TypedColumn]:
        """The columns of new data. One with the Null dtype in training keeps its new dtype."""
        columns = validate_and_cast_columns(self.name, frame, self.fields)
        schema = frame.collect_schema()
        return [
            TypedColumn.from_schema(schema, column.name) if column.dtype == pl.Null else column for column in columns
        ]

    def write_outputs(self, frame: pl.LazyFrame, outputs: Sequence[pl.Expr]) -> pl.LazyFrame:
        """Write each of `outputs` to the output column of its field."""
        names = [field.name for field in self.fields]
        names = resolve_output_names(self.name, frame.collect_schema(), names, self.suffix)
        return frame.with_columns(output.alias(name) for name, output in zip(names, outputs, strict=True))

    def list_summary_rows(self) -> Iterable[SummaryRow]:
        for field, transform in zip(self.fields, self.rules, strict=True):
            for statistic, value in transform.list_statistics():
                yield SummaryRow(field.name, statistic, value)

    def describe_outputs(self) -> Mapping[str, OutputColumn]:
        return {
            field.name + (self.suffix or ""): transform.describe_output(field)
            for field, transform in zip(self.fields, self.rules, strict=True)
        }

    def get_rescalings(self) -> Mapping[str, Rescaling]:
        return {
            field.name + (self.suffix or ""): rescaling
            for field, transform in zip(self.fields, self.rules, strict=True)
            if (rescaling := transform.get_rescaling(field))
        }

    def invert_condition(self, condition: Condition) -> Condition:
        for field, transform in zip(self.fields, self.rules, strict=True):
            if field.name + (self.suffix or "") == condition.field.name:
                return transform.invert_condition(condition, field)
        return condition
