"""Steps that predict a column from other columns: `impute_model` and `smooth_regression`."""

from polars_dm.exporters.column_steps import write_outputs
from polars_dm.exporters.encoding import read_features
from polars_dm.models.linear.model import LinearModel
from polars_dm.preprocess.cleaning.smoothing import FittedSmoother
from polars_dm.preprocess.imputation.model_based import ColumnImputer, FittedModelImputer
from polars_dm.rules.sql import join_terms
from polars_dm.sql.query import Query
from polars_dm.sql.registry import export_model, export_step
from polars_dm.sql.values import from_float, is_finite, lookup_values, to_float


def predict_linear(query: Query, model: LinearModel | None) -> str:
    """The prediction of `model`; null for a row with a missing or infinite predictor."""
    if model is None:
        return query.dialect.cast_to_double("NULL")
    checks = [
        is_finite(query, column.sql) if column.may_be_infinite else f"{column.sql} IS NOT NULL"
        for column in read_features(query, model.inputs)
    ]
    return query.build_case([(join_terms("AND", checks), export_model(model, query, False).prediction)])


@export_step.register
def export_smoother(step: FittedSmoother, query: Query) -> None:
    outputs = []
    for column, model in zip(map(query.read_column, step.fields), step.lines, strict=True):
        smoothed = f"COALESCE({predict_linear(query, model)}, {to_float(query, column)})"
        outputs.append(query.build_case([(f"{column.sql} IS NOT NULL", smoothed)]))
    write_outputs(query, step.fields, step.suffix, outputs)


def _impute_column(query: Query, imputer: ColumnImputer) -> str:
    column, model = query.read_column(imputer.field), imputer.model
    if model is None:
        return column.sql
    prediction = export_model(model, query, False).prediction
    if model.classes:
        assert model.output is not None
        labels = model.output.classes
        values = labels if imputer.bin_means is None else imputer.bin_means.gather(labels)
        prediction = lookup_values(query, prediction, values)
    if imputer.field.kind == "continuous":
        prediction = from_float(query, prediction, imputer.origin, column.dtype)
    return f"COALESCE({column.sql}, {prediction})"


@export_step.register
def export_model_imputer(step: FittedModelImputer, query: Query) -> None:
    outputs = [_impute_column(query, imputer) for imputer in step.fillers]
    write_outputs(query, [imputer.field for imputer in step.fillers], step.suffix, outputs)
