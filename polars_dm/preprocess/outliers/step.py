"""`outliers`: flag, null, clip or drop the values outside their inlier interval."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import polars as pl

from polars_dm.core.column_step import resolve_output_names
from polars_dm.core.columns import Schema, col
from polars_dm.core.dtypes import CONTINUOUS
from polars_dm.core.errors import OptionError
from polars_dm.core.lineage import Derivation
from polars_dm.core.polars_compat import pipe_with_dtype
from polars_dm.core.schema import Field, validate_and_cast_columns
from polars_dm.core.serialization import check_invariant
from polars_dm.core.source import Source, as_source
from polars_dm.core.step import Effect, FittedStep, OutputColumn, SummaryRow
from polars_dm.core.typed_column import TypedColumn
from polars_dm.core.validation import check_choice, raise_invalid_option
from polars_dm.preprocess.column_models import ColumnModelStep, describe_corrections
from polars_dm.preprocess.outliers.detectors import OutlierDetector
from polars_dm.preprocess.outliers.inline_intervals import apply_inline_interval
from polars_dm.preprocess.outliers.intervals import UNBOUNDED_INTERVAL, InlierInterval
from polars_dm.preprocess.outliers.models import OutlierModel

type OutlierAction = Literal["flag", "null", "clip", "drop"]

_OPERATION = "outliers"


def _apply_action(
    action: OutlierAction, threshold: float, training_dtype: pl.DataType, column: TypedColumn, interval: InlierInterval
) -> pl.Expr:
    """The output for `column`. For "drop" it is the mask of the rows to keep."""
    if training_dtype == pl.Null and action in ("null", "clip"):
        return column.expr
    if action == "clip":
        return interval.clip_outliers(column, threshold, training_dtype)
    flags = interval.flag_outliers(column, threshold)
    if action == "null":
        return pl.when(flags.not_()).then(column.expr)
    return flags if action == "flag" else flags.not_().fill_null(True)


@dataclass(frozen=True, eq=False)
class FittedOutliers(FittedStep, tag=_OPERATION):
    fields: tuple[Field, ...]
    norm: OutlierModel
    threshold: float
    action: OutlierAction
    suffix: str | None
    skipped: tuple[str, ...] = ()
    """Untested columns. They stay in `fields`, so that the output schema does not depend on the data."""

    def __post_init__(self) -> None:
        check_invariant(len(self.fields) == len(self.norm), "fields and norm differ in column count")
        check_invariant(0 < self.threshold < math.inf, f"threshold must be positive and finite, got {self.threshold}")
        check_invariant(
            all(field.kind == "continuous" or field.dtype == pl.Null for field in self.fields),
            "fields has a column that is not continuous",
        )

    def get_input_fields(self) -> Sequence[Field]:
        return [] if self.action == "drop" else [*self.fields, *self.norm.get_predictor_fields()]

    def transform(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        return frame if self.action == "drop" else self.transform_training(frame)

    def transform_training(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        columns, schema = validate_and_cast_columns(_OPERATION, frame, self.fields), frame.collect_schema()
        names = resolve_output_names(_OPERATION, schema, [field.name for field in self.fields], self.suffix)
        prepared, intervals = self.norm.build_intervals(_OPERATION, frame, columns)
        intervals = [
            UNBOUNDED_INTERVAL.to_expressions() if field.name in self.skipped else interval
            for field, interval in zip(self.fields, intervals, strict=True)
        ]
        # A column of dtype Null in training has no interval, and its new values must not be lost.
        keeps_values = self.action in ("null", "clip")
        outputs = [
            col(field.name)
            if field.dtype == pl.Null and keeps_values
            else _apply_action(self.action, self.threshold, field.dtype, column, interval)
            for column, interval, field in zip(columns, intervals, self.fields, strict=True)
        ]
        if self.action == "drop":
            result = prepared.filter(outputs) if outputs else prepared
        else:
            result = prepared.with_columns(map(pl.Expr.alias, outputs, names, strict=True))
        return result if prepared is frame else result.select(map(col, dict.fromkeys([*schema, *names])))

    def describe_outputs(self) -> Mapping[str, OutputColumn]:
        return describe_corrections(self.fields, self.suffix) if self.action in ("null", "clip") else {}

    def list_summary_rows(self) -> Iterable[SummaryRow]:
        for index, field in enumerate(self.fields):
            if field.name in self.skipped:
                yield SummaryRow(field.name, "skipped", "two values, or a few consecutive integers")
            else:
                yield from (SummaryRow(field.name, *row) for row in self.norm.summarize_column(index, self.threshold))


@dataclass(frozen=True)
class Outliers(ColumnModelStep):
    operation = _OPERATION

    detector: OutlierDetector
    action: OutlierAction
    suffix: str | None = None

    def __post_init__(self) -> None:
        check_choice(_OPERATION, "action", self.action, OutlierAction)
        if self.action == "drop" and self.suffix is not None:
            raise OptionError(f'{_OPERATION}: action="drop" writes no column, got suffix={self.suffix!r}.')
        if self.action == "flag" and self.suffix is None:
            # By default, flags must not overwrite the values.
            object.__setattr__(self, "suffix", "_outlier")

    def select_predictors(self, schema: Schema, reserved: Collection[str]) -> dict[str, list[str]]:
        return self.detector.select_predictors(schema, reserved)

    def get_output_dtype(self, dtype: pl.DataType) -> pl.DataType:
        return pl.Boolean() if self.action == "flag" else dtype

    def get_effect(self) -> Effect:
        return "correct" if self.action in ("null", "clip") else "define"

    def fit(self, source: Source, reserved: Collection[str]) -> FittedStep:
        predictors = self.resolve_predictors(source.schema, reserved)
        fields = tuple(Field.from_schema(source.schema, name) for name in predictors)
        model = self.detector.fit_model(source, predictors)
        skipped = self.detector.find_skipped_columns(source, predictors)
        return FittedOutliers(fields, model, self.detector.effective_threshold, self.action, self.suffix, skipped)

    def trace_columns(self, before: Schema, after: Schema, reserved: Collection[str]) -> dict[str, Derivation]:
        return {} if self.action == "drop" else super().trace_columns(before, after, reserved)

    def apply_to_expression(self, expr: pl.Expr) -> pl.Expr:
        """The result of `expr.dm.outliers(...)`."""
        if self.detector.method == "regression" and self.detector.on is None:
            raise_invalid_option(_OPERATION, "on", None, "the columns to predict from")

        def build_output(values: pl.Expr, dtype: pl.DataType) -> pl.Expr:
            column = TypedColumn(values.meta.output_name(raise_if_undetermined=False) or "", values, dtype)
            CONTINUOUS.check(_OPERATION, column.name, dtype)
            if self.detector.is_multivariate:
                output = self._build_multivariate_expression(column)
            else:
                apply_action = partial(_apply_action, self.action, self.detector.effective_threshold, dtype)
                output = apply_inline_interval(column, self.detector.method, apply_action)
            return (values.filter(output) if self.action == "drop" else output).alias(column.name)

        return pipe_with_dtype(expr, build_output)

    def _build_multivariate_expression(self, column: TypedColumn) -> pl.Expr:
        """The output of "cluster" or "regression", whose model is fitted when the query is collected."""
        on = self.detector.on
        selections = [] if on is None else [on] if isinstance(on, str | pl.Expr) else on
        predictor_columns = [
            (col(selection) if isinstance(selection, str) else selection).name.prefix(f"{index}: ")
            for index, selection in enumerate(selections)
        ]
        detector = replace(self.detector, columns="value", on=pl.exclude("value") if predictor_columns else None)
        step = Outliers(detector, "flag" if self.action == "drop" else self.action, suffix="")

        def refit_batch(batch: pl.Series) -> pl.Series:
            return step.fit_transform(as_source(_OPERATION, batch.struct.unnest())).get_frame()["value"]

        inputs = pl.struct(column.expr.alias("value"), *predictor_columns)
        output = inputs.map_batches(refit_batch, step.get_output_dtype(column.dtype))
        return output.not_().fill_null(True) if self.action == "drop" else output
