"""`smooth_regression`: replace a column by its least-squares fit to other columns."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from polars_dm.core.column_step import resolve_output_names
from polars_dm.core.columns import Columns, Schema, col
from polars_dm.core.dtypes import NUMERIC
from polars_dm.core.schema import Field, validate_and_cast_columns
from polars_dm.core.serialization import check_invariant
from polars_dm.core.source import Source
from polars_dm.core.step import FittedStep, OutputColumn, SummaryRow
from polars_dm.core.typed_column import TypedColumn
from polars_dm.models.linear.model import LinearModel
from polars_dm.preprocess.column_models import (
    ColumnModelStep,
    check_linear_model,
    describe_corrections,
    fit_linear_model,
    get_model_fields,
    predict_linear,
    select_regression_columns,
    summarize_coefficients,
)


@dataclass(frozen=True, eq=False)
class FittedSmoother(FittedStep, tag="smooth_regression"):
    fields: tuple[Field, ...]
    lines: tuple[LinearModel | None, ...]
    suffix: str | None

    def __post_init__(self) -> None:
        check_invariant(len(self.fields) == len(self.lines), "fields and lines differ in length")
        for model in self.lines:
            check_linear_model(model)

    def get_input_fields(self) -> Sequence[Field]:
        return [*self.fields, *get_model_fields(self.lines)]

    def transform(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        columns = validate_and_cast_columns(self._tag, frame, self.fields)
        input_names = [column.name for column in columns]
        names = resolve_output_names(self._tag, frame.collect_schema(), input_names, self.suffix)

        def smooth_column(column: TypedColumn, model: LinearModel | None) -> pl.Expr:
            if model is None:
                return col(column.name).cast(pl.Float64, strict=False)
            smoothed = pl.coalesce(predict_linear(self._tag, frame, model), column.to_float())
            return pl.when(column.nan_to_null().is_not_null()).then(smoothed)

        outputs = map(smooth_column, columns, self.lines, strict=True)
        return frame.with_columns(map(pl.Expr.alias, outputs, names, strict=True))

    def describe_outputs(self) -> Mapping[str, OutputColumn]:
        return describe_corrections(self.fields, self.suffix)

    def list_summary_rows(self) -> Iterable[SummaryRow]:
        for field, model in zip(self.fields, self.lines, strict=True):
            yield from (SummaryRow(field.name, *term) for term in summarize_coefficients(model))


@dataclass(frozen=True, kw_only=True)
class SmoothRegression(ColumnModelStep):
    operation = "smooth_regression"

    columns: Columns
    on: Columns
    suffix: str | None

    def select_predictors(self, schema: Schema, reserved: Collection[str]) -> dict[str, list[str]]:
        return select_regression_columns(self.operation, schema, self.columns, self.on, NUMERIC, reserved)

    def get_output_dtype(self, dtype: pl.DataType) -> pl.DataType:
        return pl.Float64()

    def fit(self, source: Source, reserved: Collection[str]) -> FittedStep:
        predictors = self.resolve_predictors(source.schema, reserved)
        fields = tuple(Field.from_schema(source.schema, name) for name in predictors)
        models = [
            fit_linear_model(source, name, TypedColumn.from_schema(source.schema, name).to_finite_float(), on)
            for name, on in predictors.items()
        ]
        return FittedSmoother(fields, tuple(models), self.suffix)
