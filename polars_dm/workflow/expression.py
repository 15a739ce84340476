"""`Pipeline.expr`: the steps and the model as one native expression."""

from collections.abc import Sequence
from functools import partial

import polars as pl

from polars_dm.core.columns import Schema, col, make_temporary_prefix
from polars_dm.core.errors import ExportError
from polars_dm.core.frame_tracing import RowFunction, TracedFrame
from polars_dm.core.polars_compat import calls_python, pipe_with_dtype
from polars_dm.core.schema import Field, check_dtype
from polars_dm.core.step import FittedStep
from polars_dm.models.base import Model


def _trace_pipeline(steps: Sequence[FittedStep], model: Model, dtypes: Schema) -> tuple[list[Field], RowFunction]:
    """The input columns and the prediction from them. They have their training dtypes, unless in `dtypes`."""
    frame, inputs = TracedFrame(pl.DataFrame()), dict[str, Field]()

    def add_inputs(frame: TracedFrame, fields: Sequence[Field]) -> TracedFrame:
        schema = frame.collect_schema()
        added = {field.name: field for field in fields if field.name not in schema}
        inputs.update(added)
        return frame.add_inputs({name: dtypes.get(name, field.dtype) for name, field in added.items()})

    def check_native(frame: TracedFrame, start: int, description: str) -> None:
        if any(calls_python(value) for _, stage in frame.stages[start:] for value in stage.values()):
            raise ExportError(f"expr: cannot export {description}, which is not a native expression. Use predict.")

    for index, step in enumerate(steps):
        frame, start = add_inputs(frame, step.get_input_fields()), len(frame.stages)
        if step.changes_values:
            frame = frame.apply(step.transform)
            check_native(frame, start, f"step {index} ({step.operation})")
    frame, start = add_inputs(frame, [feature.field for feature in model.inputs]), len(frame.stages)
    name = make_temporary_prefix(frame.collect_schema())
    frame = frame.with_columns(model.expr().alias(name))
    check_native(frame, start, f"the model ({model._get_tag()})")
    names, function = frame.build_function(name)
    return [inputs[name] for name in names], function


def _build_for_dtypes(
    steps: Sequence[FittedStep], model: Model, fields: Sequence[Field], row: pl.Expr, dtype: pl.DataType
) -> pl.Expr:
    assert isinstance(dtype, pl.Struct)
    dtypes = {field.name: actual for field, actual in zip(fields, pl.Schema(dtype.to_schema()).dtypes(), strict=True)}
    for field in fields:
        check_dtype("expr", field, dtypes[field.name])
    fields, function = _trace_pipeline(steps, model, dtypes)
    return function.apply(col(field.name) for field in fields)


def build_pipeline_expression(steps: Sequence[FittedStep], model: Model) -> pl.Expr:
    """The prediction from raw columns. As in `predict`, it adapts to their dtypes, once the query is planned."""
    fields, function = _trace_pipeline(steps, model, {})
    if not fields:
        return function.apply([]).alias("prediction")
    row = pl.struct(col(field.name) for field in fields)
    return pipe_with_dtype(row, partial(_build_for_dtypes, steps, model, fields)).alias("prediction")
