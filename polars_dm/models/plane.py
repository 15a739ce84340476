"""A model's predictions in the plane of two columns, for charts."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import polars as pl

from polars_dm.core.columns import check_columns_exist, col, make_temporary_prefix
from polars_dm.core.dtypes import NUMERIC, SCALAR, is_continuous
from polars_dm.core.errors import DataError, OptionError
from polars_dm.core.expressions import cast_to_string
from polars_dm.core.parallel import choose_engine
from polars_dm.core.row_sample import sample_evenly
from polars_dm.core.source import as_source
from polars_dm.core.typed_column import TypedColumn
from polars_dm.models.features import Target
from polars_dm.plot.scatter import build_boundary_chart

type Predict = Callable[[pl.LazyFrame, str], pl.LazyFrame]
"""Applies any steps, and appends the prediction under the given name, followed by its probabilities."""

_MAX_POINTS = 1_500
_CELLS_PER_AXIS = 80
_MARGIN = 0.04


def sample_points(operation: str, frame: Any, x: str, y: str) -> tuple[pl.DataFrame, pl.DataFrame]:
    """A sample of the rows of `frame` whose `x` and `y` are finite, and those coordinates as Float64."""
    source = as_source(operation, frame)
    schema = source.schema
    check_columns_exist(operation, schema, [x, y])
    if x == y:
        raise OptionError(f"{operation}: x and y must be different columns, but both are {x!r}.")
    for name in (x, y):
        NUMERIC.check(operation, name, schema[name])
    xs, ys = (TypedColumn.from_schema(schema, name).to_finite_float() for name in (x, y))
    rows = sample_evenly(
        source, [name for name, dtype in schema.items() if SCALAR.predicate(dtype) or dtype == pl.Null]
    )
    rows = rows.filter(xs.is_not_null() & ys.is_not_null())
    if rows.is_empty():
        raise DataError(f"{operation}: no sampled row has finite values in both {x!r} and {y!r}.")
    rows = rows[np.linspace(0, rows.height - 1, min(rows.height, _MAX_POINTS)).astype(np.int64)]
    return rows, rows.select(x=xs, y=ys)


def _find_typical_value(column: TypedColumn) -> pl.Expr:
    values = column.nan_to_null().drop_nulls()
    typical = values.sort().slice(values.len() // 2, 1) if is_continuous(column.dtype) else values.mode().sort()
    return typical.first().alias(column.name)


def _divide_axis(values: pl.Series, is_integer: bool, name: str) -> pl.DataFrame:
    """The bounds `<name>` and `<name>2` of each cell, and the `<name>_value` at which it is predicted."""
    low, high = values.to_numpy().min(), values.to_numpy().max()
    if is_integer and high - low < _CELLS_PER_AXIS:
        edges = np.linspace(low - 0.5, high + 0.5, int(high - low) + 2)
    else:
        margin = _MARGIN * (high - low) or 0.5
        edges = np.linspace(low - margin, high + margin, _CELLS_PER_AXIS + 1)
    centers = (edges[:-1] + edges[1:]) / 2
    return pl.DataFrame(
        {name: edges[:-1], f"{name}2": edges[1:], f"{name}_value": centers.round() if is_integer else centers}
    )


def plot_decision_regions(frame: Any, x: str, y: str, target: Target | None, predict: Predict) -> Any:
    """The chart of `plot_boundary`."""
    if target is None or target.task != "classify":
        raise OptionError("plot_boundary: the model must be a classifier.")
    rows, points = sample_points("plot_boundary", frame, x, y)
    x_cells, y_cells = (
        _divide_axis(points[axis], rows.schema[name].is_integer(), axis) for axis, name in (("x", x), ("y", y))
    )
    cells = x_cells.join(y_cells, how="cross", maintain_order="left_right")
    typical = rows.select(_find_typical_value(TypedColumn.from_schema(rows.schema, name)) for name in rows.columns)
    grid = typical[np.zeros(cells.height, np.int64)].with_columns(cells["x_value"].alias(x), cells["y_value"].alias(y))
    name, class_count = make_temporary_prefix(rows.columns) + "prediction", len(target.classes)

    def format_labels(table: pl.DataFrame, column: str) -> pl.Series:
        return table.select(cast_to_string(col(column), table.schema[column])).to_series()

    predicted, actual = (predict(table.lazy(), name).collect(engine=choose_engine()) for table in (grid, rows))
    cells = cells.drop("x_value", "y_value").with_columns(
        label=format_labels(predicted, name), probability=predicted[:, -class_count:].max_horizontal()
    )
    has_labels = target.field.name in actual
    points = points.with_columns(label=format_labels(actual, target.field.name if has_labels else name)).drop_nulls()
    classes: Sequence[str] = format_labels(target.classes.to_frame("class"), "class").to_list()
    note = f"Points show the {'actual' if has_labels else 'predicted'} class"
    note += "; other columns are at their median or mode" * (rows.width > 2 + has_labels)
    return build_boundary_chart(
        cells, points.filter(pl.col("label").is_in(classes)), (x, y), target.field.name, classes, note
    )
