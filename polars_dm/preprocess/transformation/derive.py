"""New columns from SQL expressions."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from polars_dm.core.columns import Schema, check_columns_exist, col, make_temporary_prefix
from polars_dm.core.conditions import Condition
from polars_dm.core.dtypes import SCALAR, get_physical_dtype
from polars_dm.core.errors import DtypeError, OptionError
from polars_dm.core.lineage import Derivation
from polars_dm.core.schema import Field, validate_and_cast_columns
from polars_dm.core.serialization import check_invariant
from polars_dm.core.source import Source
from polars_dm.core.step import FittedStep, OutputColumn, Step, SummaryRow
from polars_dm.core.typed_column import TypedColumn
from polars_dm.core.validation import raise_invalid_option
from polars_dm.preprocess.column_selection import annotate_condition
from polars_dm.preprocess.transformation.overflow import check_overflow
from polars_dm.preprocess.transformation.sql_formula import compares_order, parse_formula


def _list_input_columns(expressions: Mapping[str, pl.Expr]) -> list[str]:
    """The input columns that `expressions` read, excluding the results of earlier expressions."""
    input_names: dict[str, None] = {}
    output_names = set()
    for name, expression in expressions.items():
        input_names |= dict.fromkeys(root for root in expression.meta.root_names() if root not in output_names)
        output_names.add(name)
    return list(input_names)


@dataclass(frozen=True)
class Derive(Step):
    operation = "derive"

    formulas: Mapping[str, str]

    def __post_init__(self) -> None:
        if not self.formulas:
            raise OptionError('derive: formulas is empty. Pass at least one, as in derive(area="width * height").')
        for name, formula in self.formulas.items():
            if not isinstance(formula, str):
                raise_invalid_option(self.operation, name, formula, 'SQL text such as "width * height"')
            parse_formula(name, formula)

    def fit(self, source: Source, reserved: Collection[str]) -> FittedStep:
        schema = source.schema
        input_names = _list_input_columns({name: parse_formula(name, text) for name, text in self.formulas.items()})
        check_columns_exist(self.operation, schema, input_names)
        for name in input_names:
            SCALAR.check(self.operation, name, schema[name])
        replaced = tuple(name for name in self.formulas if name in schema)
        fields = tuple(Field.from_schema(schema, name) for name in input_names)
        fitted = FittedDerive(
            fields, tuple(self.formulas.items()), replaced, widens_decimals=True, widens_literals=True
        )
        fitted.check_dtypes()
        return fitted

    def trace_columns(self, before: Schema, after: Schema, reserved: Collection[str]) -> dict[str, Derivation]:
        inputs: dict[str, list[str]] = {}
        for name, formula in self.formulas.items():
            roots = parse_formula(name, formula).meta.root_names()
            inputs[name] = list(dict.fromkeys(column for root in roots for column in inputs.get(root, [root])))
        return {name: Derivation(tuple(columns)) for name, columns in inputs.items()}


@dataclass(frozen=True, eq=False)
class FittedDerive(FittedStep, tag="derive"):
    fields: tuple[Field, ...]
    formulas: tuple[tuple[str, str], ...]
    """(output name, SQL expression) pairs in evaluation order."""
    replaced: tuple[str, ...]
    """The outputs that overwrite an input column."""
    widens_decimals: bool = False
    """Whether Float32 0.1 reads as Float64 0.1, to equal that literal. False in format version 1."""
    widens_literals: bool = False
    """Whether integer literals are Int64 rather than Int32. False in format version 1."""

    def __post_init__(self) -> None:
        check_invariant(len(self._expressions) == len(self.formulas), "derive: formulas has a duplicate output name")
        names = [field.name for field in self.fields]
        check_invariant(
            names == _list_input_columns(self._expressions), f"derive: fields {names} do not match the formulas"
        )

    @cached_property
    def _expressions(self) -> dict[str, pl.Expr]:
        return {name: parse_formula(name, formula) for name, formula in self.formulas}

    def _widen_column(self, column: TypedColumn, training_dtype: pl.DataType) -> pl.Expr:
        """The values in at least 64 bits, and with NaN as null."""
        values = column.to_levels() if column.dtype != pl.Null else column.expr
        if isinstance(training_dtype, pl.Enum):
            # The cast turns an unseen level into null, so it is made only where it is lossless or needed.
            if column.dtype == training_dtype or any(compares_order(formula) for _, formula in self.formulas):
                values = column.expr.cast(training_dtype, strict=False)
        elif training_dtype.is_float() or column.dtype.is_float():
            column = replace(column, training_dtype=training_dtype) if self.widens_decimals else column
            values = column.widen_narrow_float().nan_to_null().cast(pl.Float64)
        elif training_dtype.is_temporal() or training_dtype.is_decimal():
            values = column.cast_to_common_dtype(training_dtype).nan_to_null()
        elif column.dtype.is_integer():
            values = values.cast(get_physical_dtype(column.dtype))
        return values.alias(column.name)

    def get_input_fields(self) -> Sequence[Field]:
        return self.fields

    def check_dtypes(self) -> None:
        """Evaluate each formula on an all-null row, since Polars reports some dtype errors only at run time."""
        null_columns = [TypedColumn(field.name, pl.lit(None, field.dtype), field.dtype) for field in self.fields]
        rows = pl.select(self._widen_column(column, column.dtype) for column in null_columns)
        for name, expression in self._expressions.items():
            try:
                rows = rows.with_columns(expression.alias(name))
            except pl.exceptions.PolarsError as error:
                dtypes = {root: rows.schema[root] for root in expression.meta.root_names()}
                raise DtypeError(
                    f"derive: the formula for {name!r} is invalid for the dtypes {dtypes}: "
                    f"{str(error).splitlines()[0]}. Use CAST, or write a date as DATE '2024-01-31'."
                ) from error

    def transform(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        columns = validate_and_cast_columns(self._tag, frame, self.fields)
        input_names = frame.collect_schema().names()
        prefix = make_temporary_prefix([*input_names, *self._expressions])
        # Widened columns take the input names, and the originals are kept under temporary names.
        preserved = [column.name for column in columns if column.name not in self._expressions]
        backups = {name: f"{prefix}{index}" for index, name in enumerate(preserved)}
        frame = frame.with_columns(
            *(col(name).alias(copy) for name, copy in backups.items()),
            *(self._widen_column(column, field.dtype) for column, field in zip(columns, self.fields, strict=True)),
        )
        referenced_names = {root for expression in self._expressions.values() for root in expression.meta.root_names()}
        # Polars casts UInt128 and Int64 to Int128, which turns large values into null.
        widens_literals = self.widens_literals and all(column.dtype != pl.UInt128 for column in columns)
        for name, formula in self.formulas:
            expression = parse_formula(name, formula, widens_literals=widens_literals)
            message = f"derive: integer overflow in the formula for {name!r}. CAST an operand AS DOUBLE."
            frame = frame.with_columns(check_overflow(expression, frame.collect_schema(), message).alias(name))
            if name in referenced_names:
                output = TypedColumn.from_schema(frame.collect_schema(), name)
                frame = frame.with_columns(output.nan_to_null().alias(name))
        names = dict.fromkeys([*input_names, *self._expressions])
        return frame.select(col(backups.get(name, name)).alias(name) for name in names)

    def describe_outputs(self) -> Mapping[str, OutputColumn]:
        return {name: OutputColumn(Field(name, pl.Null(), "nominal"), "define") for name in self.replaced}

    def invert_condition(self, condition: Condition) -> Condition:
        return annotate_condition(condition, "derived") if condition.field.name in self.replaced else condition

    def list_summary_rows(self) -> Iterable[SummaryRow]:
        return [SummaryRow(name, "formula", formula) for name, formula in self.formulas]
