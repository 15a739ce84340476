"""`impute_model`: replace each missing value by the prediction of a model of the other columns."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from polars_dm.core.column_step import resolve_output_names
from polars_dm.core.columns import (
    Columns,
    Schema,
    check_columns_exist,
    col,
    make_temporary_prefix,
    select_columns,
    select_optional_columns,
)
from polars_dm.core.dtypes import MAX_CLASSES, SCALAR, is_string_like
from polars_dm.core.errors import ColumnError, LimitError
from polars_dm.core.expressions import lookup
from polars_dm.core.polars_compat import find_interval_index
from polars_dm.core.schema import Field, validate_and_cast_columns
from polars_dm.core.serialization import check_invariant
from polars_dm.core.source import Source
from polars_dm.core.step import FittedStep, OutputColumn, SummaryRow
from polars_dm.core.typed_column import TypedColumn
from polars_dm.core.validation import check_choice
from polars_dm.models.base import Learner, Model
from polars_dm.models.features import Task
from polars_dm.models.naive_bayes.learner import BayesLearner
from polars_dm.models.neighbors.learner import KnnLearner
from polars_dm.models.neighbors.model import NearestNeighbors
from polars_dm.models.tree.learner import TreeLearner
from polars_dm.models.tree.options import TreeOptions
from polars_dm.preprocess.column_models import ColumnModelStep, describe_corrections, get_model_fields, get_predictors
from polars_dm.preprocess.column_selection import check_categories, collect_distinct_levels, list_explicit_names
from polars_dm.stats.aggregation import sum_counts
from polars_dm.stats.centering import compute_origins, restore_from_offset
from polars_dm.stats.moments import compute_moments
from polars_dm.stats.quantiles import compute_quantiles

type ImputationModelKind = Literal["tree", "bayes", "knn"]

_OPERATION = "impute_model"
_DECILES = [index / 10 for index in range(1, 10)]


@dataclass(frozen=True, eq=False)
class ColumnImputer:
    """One column's model, which is None if the column had no values or too many classes."""

    field: Field
    model: Model | None = None
    origin: int = 0
    bin_means: pl.Series | None = None
    """Naive Bayes only classifies, so it predicts a continuous column's bin."""

    def __post_init__(self) -> None:
        if self.model is not None:
            check_invariant(self.model.output is not None, f"the model of {self.field.name!r} has no target")
            is_classifier = self.field.kind != "continuous" or self.bin_means is not None
            check_invariant(
                bool(self.model.classes) == is_classifier,
                f"the model of {self.field.name!r} does not match its kind, {self.field.kind!r}",
            )

    def impute_column(self, frame: pl.LazyFrame) -> pl.Expr:
        if self.model is None:
            check_columns_exist(_OPERATION, frame.collect_schema(), [self.field.name])
            return col(self.field.name)
        (column,) = validate_and_cast_columns(_OPERATION, frame, [self.field])
        self.model._read_features(_OPERATION, frame)
        is_missing, prediction = column.nan_to_null().is_null(), self.model.expr()
        if isinstance(self.model, NearestNeighbors):
            (dtype,) = frame.select(prediction).collect_schema().dtypes()
            prediction = _predict_masked_rows(is_missing, prediction, self.model.features, dtype)
        if self.bin_means is not None:
            prediction = lookup(self.bin_means, prediction)
        if self.field.kind == "continuous":
            column = column.cast_to_common_dtype(self.field.dtype)
            prediction = restore_from_offset(prediction, self.origin, self.field.dtype).cast(column.dtype)
        elif is_string_like(column.dtype):
            prediction = prediction.cast(column.dtype)
        return pl.when(is_missing).then(prediction).otherwise(column.expr)


def _predict_masked_rows(mask: pl.Expr, prediction: pl.Expr, features: Sequence[str], dtype: pl.DataType) -> pl.Expr:
    """Evaluate `prediction` only where `mask` is true. `when/then` does not mask a Python function."""
    mask_name = make_temporary_prefix(features)

    def predict_batch(batch: pl.Series) -> pl.Series:
        rows = batch.struct.unnest()
        predictions = rows.filter(rows[mask_name]).select(prediction).to_series().alias("")
        return predictions.gather(rows.select(pl.when(mask_name).then(pl.col(mask_name).cum_sum() - 1)).to_series())

    return pl.struct(mask.alias(mask_name), *map(col, features)).map_batches(predict_batch, dtype, is_elementwise=True)


@dataclass(frozen=True, eq=False)
class FittedModelImputer(FittedStep, tag=_OPERATION):
    fillers: tuple[ColumnImputer, ...]
    suffix: str | None

    def get_input_fields(self) -> Sequence[Field]:
        feature_fields = get_model_fields(imputer.model for imputer in self.fillers)
        return [imputer.field for imputer in self.fillers] + feature_fields

    def transform(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        input_names = [imputer.field.name for imputer in self.fillers]
        names = resolve_output_names(_OPERATION, frame.collect_schema(), input_names, self.suffix)
        outputs = [imputer.impute_column(frame) for imputer in self.fillers]
        return frame.with_columns(map(pl.Expr.alias, outputs, names, strict=True))

    def describe_outputs(self) -> Mapping[str, OutputColumn]:
        return describe_corrections((imputer.field for imputer in self.fillers), self.suffix)

    def list_summary_rows(self) -> Iterable[SummaryRow]:
        for imputer in self.fillers:
            yield SummaryRow(imputer.field.name, "model", None if imputer.model is None else imputer.model._tag)
            if imputer.model is not None:
                yield SummaryRow(imputer.field.name, "features", ", ".join(imputer.model.features))


@dataclass(frozen=True, kw_only=True)
class ImputeModel(ColumnModelStep):
    operation = _OPERATION
    fills_missing = True

    columns: Columns
    model: ImputationModelKind
    target: str | None
    features: Columns
    exclude: Columns
    nominal: Columns
    suffix: str | None

    def __post_init__(self) -> None:
        check_choice(_OPERATION, "model", self.model, ImputationModelKind)

    def get_reserved_columns(self) -> Collection[str]:
        return () if self.target is None else (self.target,)

    def fit(self, source: Source, reserved: Collection[str]) -> FittedStep:
        predictors = self.resolve_predictors(source.schema, reserved)
        return FittedModelImputer(tuple(self._fit_imputer(source, *item) for item in predictors.items()), self.suffix)

    def fit_transform(self, source: Source) -> Source:
        """Without new data to transform, only the columns with missing values need a model."""
        schema, predictors = source.schema, self.resolve_predictors(source.schema, self.get_reserved_columns())
        null_counts = [TypedColumn.from_schema(schema, name).nan_to_null().null_count() for name in predictors]
        imputers = [
            self._fit_imputer(source, name, features) if count else ColumnImputer(Field.from_schema(schema, name))
            for (name, features), count in zip(predictors.items(), sum_counts(source, null_counts), strict=True)
        ]
        return source.pipe(FittedModelImputer(tuple(imputers), self.suffix).transform)

    def select_predictors(self, schema: Schema, reserved: Collection[str]) -> dict[str, list[str]]:
        check_columns_exist(_OPERATION, schema, self.get_reserved_columns())
        excluded = select_optional_columns(_OPERATION, schema, self.exclude)
        select_optional_columns(_OPERATION, schema, self.nominal)
        names = select_columns(_OPERATION, schema, self.columns, SCALAR, {*reserved, *excluded})
        for name in set(self.get_reserved_columns()).intersection(names):
            raise ColumnError(f"{_OPERATION}: column {name!r} is the target. Remove it from columns.")
        candidates = select_columns(_OPERATION, schema, self.features, SCALAR, reserved)
        features = [name for name in candidates if name not in excluded]
        return {name: get_predictors(_OPERATION, name, features) for name in names}

    def _fit_imputer(self, source: Source, name: str, features: Sequence[str]) -> ColumnImputer:
        nominal = select_optional_columns(_OPERATION, source.schema, self.nominal)
        field = Field.from_schema(source.schema, name, nominal=name in nominal)
        column = TypedColumn.from_schema(source.schema, name)

        def fit_model(target: pl.Expr, task: Task) -> Model:
            learner = _make_learner(self.model, name, task, [feature for feature in features if feature in nominal])
            columns = [*map(col, features), target.alias(name)]
            return learner.fit(source.pipe(lambda partition: partition.select(columns)), [name])

        if field.kind != "continuous":
            (levels,) = collect_distinct_levels(source, [column], MAX_CLASSES)
            check_categories(source, name, levels, nominal)
            if 0 < len(levels) <= MAX_CLASSES:
                return ColumnImputer(field, fit_model(column.to_levels(), "classify"))
            if len(levels) and name in list_explicit_names(self.columns):
                raise LimitError(
                    f"{_OPERATION}: column {name!r} has more than {MAX_CLASSES:,} levels to predict. "
                    "Merge the rare ones, or use impute."
                )
            return ColumnImputer(field)
        (origin,) = compute_origins(source, [column])
        values = column.to_finite_float(origin)
        if not sum_counts(source, [values.count()])[0]:
            return ColumnImputer(field)
        if self.model != "bayes":
            return ColumnImputer(field, fit_model(values, "regress"), origin)
        edges = np.unique(compute_quantiles(source, [values], _DECILES))
        bins = find_interval_index(values, pl.Series(edges))
        by_bin = compute_moments(source, [values], by=[bins.fill_null(len(edges))])
        bin_means = pl.Series([None] * (len(edges) + 1), dtype=pl.Float64)
        bin_means.scatter(by_bin.keys.to_series(), by_bin.mean[:, 0])
        return ColumnImputer(field, fit_model(bins, "classify"), origin, bin_means)


def _make_learner(kind: ImputationModelKind, target: str, task: Task, nominal: Sequence[str]) -> Learner:
    if kind == "tree":
        return TreeLearner(target=target, options=TreeOptions.from_preset("auto", task), nominal=nominal)
    learner = BayesLearner if kind == "bayes" else KnnLearner
    return learner(target=target, task=task, nominal=nominal)
