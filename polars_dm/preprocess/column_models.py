"""Predicting one column from others: shared by smoothing, outlier detection and imputation."""

from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence

import polars as pl

from polars_dm.core.column_step import resolve_output_names
from polars_dm.core.columns import Columns, DtypeConstraint, Schema, col, select_columns
from polars_dm.core.deferred import defer_fit_transform
from polars_dm.core.dtypes import CONTINUOUS, SCALAR
from polars_dm.core.errors import ColumnError
from polars_dm.core.lineage import Derivation
from polars_dm.core.schema import Field
from polars_dm.core.serialization import check_invariant
from polars_dm.core.source import Source, as_source
from polars_dm.core.step import Effect, OutputColumn, Step
from polars_dm.core.typed_column import TypedColumn
from polars_dm.models.base import Model
from polars_dm.models.linear.learner import LinearLearner
from polars_dm.models.linear.model import LinearModel


class ColumnModelStep(Step):
    """A step that fits a model for each selected column, and writes one output column for each."""

    suffix: str | None

    @abstractmethod
    def select_predictors(self, schema: Schema, reserved: Collection[str]) -> dict[str, list[str]]:
        """Map each selected column to the other columns that its model reads."""

    def get_output_dtype(self, dtype: pl.DataType) -> pl.DataType:
        return dtype

    def get_effect(self) -> Effect:
        return "correct"

    def resolve_predictors(self, schema: Schema, reserved: Collection[str]) -> dict[str, list[str]]:
        """`select_predictors`, after checking that the output names are available."""
        predictors = self.select_predictors(schema, reserved)
        resolve_output_names(self.operation, schema, predictors, self.suffix)
        return predictors

    def trace_columns(self, before: Schema, after: Schema, reserved: Collection[str]) -> dict[str, Derivation]:
        predictors = self.resolve_predictors(before, reserved)
        return {name + (self.suffix or ""): Derivation((name, *others)) for name, others in predictors.items()}

    def apply_inline(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        schema = as_source(self.operation, frame).schema
        names = self.resolve_predictors(schema, self.get_reserved_columns())
        outputs = {name + (self.suffix or ""): self.get_output_dtype(schema[name]) for name in names}
        return defer_fit_transform(self, frame, {**schema, **outputs})


def get_predictors(operation: str, name: str, candidates: Sequence[str]) -> list[str]:
    """The `candidates` other than `name`."""
    predictors = [other for other in candidates if other != name]
    if not predictors:
        raise ColumnError(f"{operation}: there is no other column to predict {name!r} from. Select a predictor.")
    return predictors


def select_regression_columns(
    operation: str,
    schema: Schema,
    columns: Columns,
    on: Columns,
    constraint: DtypeConstraint,
    reserved: Collection[str],
) -> dict[str, list[str]]:
    """Map each selected column to its predictors. A selector skips the columns in `on`."""
    candidates = select_columns(operation, schema, on, CONTINUOUS if on is None else SCALAR, reserved)
    names = select_columns(operation, schema, columns, constraint, reserved if on is None else {*reserved, *candidates})
    return {name: get_predictors(operation, name, candidates) for name in names}


def describe_corrections(fields: Iterable[Field], suffix: str | None) -> dict[str, OutputColumn]:
    """The outputs of a step that replaces values of `fields` by estimates."""
    return {field.name + (suffix or ""): OutputColumn(field, "correct") for field in fields}


def _is_complete_row(columns: Iterable[TypedColumn]) -> pl.Expr:
    return pl.all_horizontal(
        column.expr.is_finite() if column.dtype.is_float() else column.expr.is_not_null() for column in columns
    )


def fit_linear_model(source: Source, target: str, values: pl.Expr, predictors: Sequence[str]) -> LinearModel | None:
    """Least squares on the rows that have `values` and every predictor; None if there is no such row."""
    is_complete = _is_complete_row(TypedColumn.from_schema(source.schema, name) for name in predictors)
    columns, is_known = [*map(col, predictors), values.alias(target)], col(target).is_not_null()
    complete_rows = source.pipe(lambda partition: partition.select(columns).filter(is_complete, is_known))
    if not complete_rows.count_rows():
        return None
    return LinearLearner(target=target, task="regress").fit(complete_rows, [target])


def check_linear_model(model: LinearModel | None) -> None:
    check_invariant(model is None or not model.classes, "lines holds a classifier instead of a regression model")


def get_model_fields(models: Iterable[Model | None]) -> list[Field]:
    return [feature.field for model in models if model is not None for feature in model.inputs]


def predict_linear(operation: str, frame: pl.LazyFrame, model: LinearModel | None) -> pl.Expr:
    """The prediction of `model`; null for a row with a missing or infinite predictor."""
    if model is None:
        return pl.lit(None, pl.Float64)
    return pl.when(_is_complete_row(model._read_features(operation, frame))).then(model.expr())


def summarize_coefficients(model: LinearModel | None) -> Iterator[tuple[str, float]]:
    for feature, level, value in [] if model is None else model.coefficients().rows():
        term = f"slope on {feature}" if level is None else f"effect of {feature} {level!r}"
        yield "intercept" if feature is None else term, value
