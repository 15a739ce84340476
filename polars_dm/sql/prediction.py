"""`to_sql`: the SQL for a sequence of fitted steps and a model."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from functools import partial
from typing import Any

from polars_dm.core.errors import ExportError, OptionError
from polars_dm.core.step import FittedStep
from polars_dm.core.validation import check_boolean, check_choice, check_number, check_string, raise_invalid_option
from polars_dm.rules.sql import format_literal
from polars_dm.sql.dialect import DialectName
from polars_dm.sql.query import Query
from polars_dm.sql.registry import export_model, export_step
from polars_dm.sql.statement import render_expression, render_select

_NAME = "prediction"
_TEMPORAL_TYPES = {date: "DATE", datetime: "TIMESTAMP", time: "TIME"}


@contextmanager
def _name_stage(description: str) -> Iterator[None]:
    try:
        yield
    except ExportError as error:
        raise ExportError(f"to_sql: cannot export {description}: {error}. Replace it, or use predict.") from None


def build_prediction_sql(
    steps: Sequence[FittedStep],
    model: Any,
    table: str | None,
    dialect: DialectName,
    proba: bool,
    threshold: Mapping[Any, float] | None,
) -> str:
    """A `SELECT` from `table`, or without one the expression for the prediction of the `Model`."""
    check_choice("to_sql", "dialect", dialect, DialectName)
    _check_outputs(model.classes, table, proba, threshold)
    query = Query(dialect)
    for index, step in enumerate(steps):
        with _name_stage(f"step {index} ({step.operation})"):
            export_step(step, query)
    with _name_stage(f"the model ({model._get_tag()})"):
        prediction, probabilities = export_model(model, query, proba or threshold is not None)
    probabilities = [query.bind(query.dialect.cast_to_double(value)) for value in probabilities]
    if threshold is not None:
        prediction = _apply_thresholds(query, probabilities, [threshold.get(label) for label in model.classes])
    decode = partial(_decode_class, query, model.classes)
    if table is None:
        return render_expression(query, decode(prediction))
    outputs = dict(zip(model._get_probability_names(_NAME), probabilities, strict=True)) if proba else {}
    return render_select(query, table, {_NAME: prediction, **outputs}, decode)


def _check_outputs(classes: list[Any], table: str | None, proba: bool, threshold: Mapping[Any, float] | None) -> None:
    check_boolean("to_sql", "proba", proba)
    if table is not None:
        check_string("to_sql", "table", table)
    elif proba:
        raise OptionError("to_sql: proba=True adds columns, which one expression cannot. Pass table=.")
    if (proba or threshold is not None) and not classes:
        raise OptionError("to_sql: proba= and threshold= need a classifier. Omit them.")
    if threshold is not None and not (isinstance(threshold, Mapping) and threshold):
        raise_invalid_option("to_sql", "threshold", threshold, "a mapping from a class to a probability")
    for label, minimum in (threshold or {}).items():
        check_number("to_sql", "threshold", minimum, 0, 1)
        if label not in classes:
            raise OptionError(f"to_sql: threshold names {label!r}, but the classes are {classes}.")


def _apply_thresholds(query: Query, probabilities: Sequence[str], minimums: Sequence[float | None]) -> str:
    """Rank classes that reach their threshold first, those without one next, and the rest last."""
    ranks = [
        value
        if minimum is None
        else f"{value} + {query.build_case([(f'{value} >= {query.format_literal(float(minimum))}', '2')], '-2')}"
        for value, minimum in zip(probabilities, minimums, strict=True)
    ]
    return query.build_argmax(ranks)


def _decode_class(query: Query, classes: Sequence[Any], index: str) -> str:
    if not classes:
        return index
    clauses = " ".join(f"WHEN {number} THEN {_format_class(query, label)}" for number, label in enumerate(classes))
    return f"CASE {index} {clauses} END"


def _format_class(query: Query, label: Any) -> str:
    if isinstance(label, float):
        return query.dialect.cast_to_double(query.format_literal(label))
    if isinstance(label, timedelta):
        return format_literal(label)
    if (type_name := _TEMPORAL_TYPES.get(type(label))) is None:
        return query.format_literal(label)
    type_name += "TZ" * bool(getattr(label, "tzinfo", None))
    return query.dialect.call(f"CAST({{0}} AS {type_name})", format_literal(label), sqlite="{0}")
