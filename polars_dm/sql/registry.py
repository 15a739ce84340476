"""The SQL form of each fitted class. The modules of `polars_dm.exporters` register the implementations."""

from collections.abc import Sequence
from functools import singledispatch
from typing import Any, NamedTuple, NoReturn

from polars_dm.core.errors import ExportError
from polars_dm.sql.query import Query, SqlColumn


class SqlPrediction(NamedTuple):
    prediction: str
    """The class index, or the predicted value for a model without classes."""
    probabilities: Sequence[str] = ()


def _raise_unregistered(fitted: Any) -> NoReturn:
    raise ExportError(f"{type(fitted).__name__} has no SQL form")


@singledispatch
def export_step(step: Any, query: Query) -> None:
    """Apply a `FittedStep` by `query.read_column` and `query.write_column`, reading all inputs first."""
    _raise_unregistered(step)


@singledispatch
def export_transform(transform: Any, query: Query, column: SqlColumn) -> str:
    """The output of a `ColumnTransform` for `column`."""
    _raise_unregistered(transform)


@singledispatch
def export_model(model: Any, query: Query, proba: bool) -> SqlPrediction:
    """The outputs of a `Model`. The probabilities may be omitted unless `proba`."""
    _raise_unregistered(model)
