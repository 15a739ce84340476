"""The `outliers` step, with each of its detectors."""

from collections.abc import Sequence
from functools import singledispatch
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_dm.core.arrays import TIE_TOLERANCE
from polars_dm.core.dtypes import get_physical_dtype
from polars_dm.core.errors import ExportError
from polars_dm.exporters.column_steps import write_outputs
from polars_dm.exporters.model_steps import predict_linear
from polars_dm.preprocess.outliers.intervals import _ROUNDING_TOLERANCE, UNBOUNDED_INTERVAL, FixedInterval
from polars_dm.preprocess.outliers.models import (
    ClusterOutlierModel,
    OutlierModel,
    RegressionOutlierModel,
    UnivariateOutlierModel,
)
from polars_dm.preprocess.outliers.step import FittedOutliers
from polars_dm.sql.query import Query, SqlColumn
from polars_dm.sql.registry import export_step
from polars_dm.sql.values import format_first_value, from_float, is_finite, lookup_values, to_finite_float, to_float


class _RowInterval(NamedTuple):
    """An interval of zero width that depends on the row."""

    origin: int
    center: str
    scale: str


type _Interval = FixedInterval | _RowInterval


@singledispatch
def _build_intervals(model: OutlierModel, query: Query, columns: Sequence[SqlColumn]) -> Sequence[_Interval]:
    raise ExportError(f"{type(model).__name__} has no SQL form")


@_build_intervals.register(UnivariateOutlierModel)
def _get_fixed_intervals(
    model: UnivariateOutlierModel, query: Query, columns: Sequence[SqlColumn]
) -> Sequence[_Interval]:
    return model.bands


@_build_intervals.register(RegressionOutlierModel)
def _predict_intervals(
    model: RegressionOutlierModel, query: Query, columns: Sequence[SqlColumn]
) -> Sequence[_Interval]:
    return [
        _RowInterval(origin, query.bind(predict_linear(query, line)), query.format_literal(spread))
        for origin, line, spread in zip(model.origins, model.lines, model.spreads, strict=True)
    ]


@_build_intervals.register(ClusterOutlierModel)
def _find_cluster_intervals(
    model: ClusterOutlierModel, query: Query, columns: Sequence[SqlColumn]
) -> Sequence[_Interval]:
    pairs = zip(columns, model.origins, strict=True)
    values, scores = [query.bind(to_finite_float(query, column, origin)) for column, origin in pairs], []
    for center in np.nan_to_num(model.centres):
        offsets = [
            f"(({value} - {query.format_literal(coordinate)}) * {query.format_literal(scale)})"
            for value, coordinate, scale in zip(values, center, model.scales, strict=True)
        ]
        scores.append("-" + query.build_sum([f"COALESCE({offset} * {offset}, 0)" for offset in offsets]))
    nearest = query.build_argmax(scores)
    return [
        _RowInterval(origin, *(query.bind(lookup_values(query, nearest, table)) for table in tables))
        for origin, *tables in zip(model.origins, model.centres.T, model.spreads.T, strict=True)
    ]


def _build_fences(query: Query, interval: _Interval, threshold: float) -> list[str]:
    if isinstance(interval, FixedInterval):
        margin = interval.spread * threshold
        return [query.format_literal(interval.low - margin), query.format_literal(interval.high + margin)]
    return [f"({interval.center} {sign} {interval.scale} * {query.format_literal(threshold)})" for sign in "-+"]


def _build_clip_bounds(query: Query, interval: _Interval, threshold: float, dtype: pl.DataType) -> list[str]:
    """The extreme values of `dtype` within the fences. The table's integers may be wider than in training."""
    dtype = get_physical_dtype(dtype) if dtype.is_integer() else dtype
    if isinstance(interval, FixedInterval):
        bounds = interval.to_expressions().build_clip_bounds(threshold, dtype)
        return [format_first_value(query, pl.select(bound).to_series()) for bound in bounds]
    tolerance = query.format_literal(_ROUNDING_TOLERANCE)
    roundings = f"CEIL({{0}} - {tolerance})", f"FLOOR({{0}} + {tolerance})"
    pairs = zip(_build_fences(query, interval, threshold), roundings, strict=True)
    return [from_float(query, fence, interval.origin, dtype, rounding) for fence, rounding in pairs]


def _apply_action(query: Query, step: FittedOutliers, column: SqlColumn, interval: _Interval) -> str:
    value = query.bind(to_float(query, column, interval.origin))
    lower, upper = _build_fences(query, interval, step.threshold * (1 + TIE_TOLERANCE))
    predicates = [f"{value} < {lower}", f"{value} > {upper}"]
    if step.action == "clip" and column.dtype != pl.Null:
        bounds = _build_clip_bounds(query, interval, step.threshold, column.dtype)
        return query.build_case(zip(predicates, bounds, strict=True), column.sql)
    flag = f"COALESCE({' OR '.join(predicates)}, NOT {is_finite(query, value)})"
    return flag if step.action == "flag" else query.build_case([(f"NOT {flag}", column.sql)])


@export_step.register
def export_outliers(step: FittedOutliers, query: Query) -> None:
    if step.action == "drop":
        return
    columns = list(map(query.read_column, step.fields))
    outputs = [
        _apply_action(query, step, column, UNBOUNDED_INTERVAL if field.name in step.skipped else interval)
        for field, column, interval in zip(
            step.fields, columns, _build_intervals(step.norm, query, columns), strict=True
        )
    ]
    write_outputs(query, step.fields, step.suffix, outputs)
