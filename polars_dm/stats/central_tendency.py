"""The mean, median or mode of a column: as an aggregate expression, and merged over a source."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import polars as pl

from polars_dm.core.decimals import is_narrow_float
from polars_dm.core.dtypes import from_physical
from polars_dm.core.series import cast_to_exact_floats, drop_missing, get_range, map_columns
from polars_dm.core.source import STREAMING_MIN_ROWS, Source
from polars_dm.core.typed_column import TypedColumn
from polars_dm.stats.aggregation import name_expressions
from polars_dm.stats.centering import has_unit_scale
from polars_dm.stats.counts import count_by_keys
from polars_dm.stats.moments import build_mean_expression, compute_moments, compute_series_mean
from polars_dm.stats.quantiles import (
    OrderStatistics,
    build_median_expression,
    compute_group_medians,
    compute_order_statistics,
)

type CentralTendency = Literal["mean", "median", "mode"]

_VALUE = pl.col("value")
_MIN_ROWS_PER_GROUP = 2_000
_MAX_SMALL_GROUP_COUNT = 8


def get_center_dtype(statistic: CentralTendency, dtype: pl.DataType) -> pl.DataType:
    """Integers and Decimals average to Float64. Temporal dtypes are preserved, rounding down."""
    return pl.Float64() if statistic != "mode" and (dtype.is_integer() or dtype.is_decimal()) else dtype


def select_averageable_values(column: TypedColumn) -> pl.Expr:
    """The input of a mean or median: finite Float64 values, or physical values of a temporal column."""
    return column.to_physical() if column.dtype.is_temporal() else column.to_finite_float()


def build_center_expression(statistic: CentralTendency, column: TypedColumn, *, is_streaming: bool = False) -> pl.Expr:
    """An aggregate of dtype `get_center_dtype`. Tied modes resolve to the first in sort order."""
    if statistic == "mode":
        return column.nan_to_null().drop_nulls().mode().sort().first()
    numbers, is_float = select_averageable_values(column), not column.dtype.is_temporal()
    if statistic == "median":
        center = build_median_expression(numbers, is_float)
    elif is_float:
        center = build_mean_expression(numbers, is_streaming=is_streaming)
    else:
        center = numbers.cast(pl.Int128).sum() // numbers.count()
    return from_physical(center, get_center_dtype(statistic, column.dtype))


def compute_series_center(statistic: CentralTendency, values: pl.Series) -> pl.Series | None:
    """The `statistic` of a column in memory, as a Series of one value; None if it needs `compute_centers`."""
    if statistic == "mode":
        if len(values) > STREAMING_MIN_ROWS or values.dtype == pl.Null:
            return None
        mode = build_center_expression(statistic, TypedColumn("value", _VALUE, values.dtype))
        return values.to_frame("value").select(mode).to_series()
    center = _compute_series_average(statistic, values)
    return None if center is None else _build_center_series([center], values.dtype)


def _compute_series_average(statistic: CentralTendency, values: pl.Series) -> Any:
    """The mean or median of floats or integers; None if there is none, or the values are too large."""
    numbers = cast_to_exact_floats(values)
    if numbers is None:
        return None
    if statistic == "mean":
        return compute_series_mean(numbers)
    bounds = get_range(numbers)
    return drop_missing(numbers).median() if bounds and has_unit_scale(*bounds) else None


def _build_center_series(averages: Sequence[float], dtype: pl.DataType) -> pl.Series:
    series = pl.Series("value", np.array(averages, np.float64))
    return series.cast(dtype) if is_narrow_float(dtype) else series


def _compute_averages_by_partition(
    rows: pl.DataFrame, statistic: CentralTendency, columns: Sequence[TypedColumn], by: Sequence[pl.Expr]
) -> list[pl.DataFrame] | None:
    """`compute_centers` from a Series per group, which is faster for few groups; None if it is not possible."""
    keys = name_expressions("key", by)
    groups = rows.select(**keys).with_row_index("rows").group_by(list(keys)).agg("rows")
    if groups.height > max(rows.height // _MIN_ROWS_PER_GROUP, _MAX_SMALL_GROUP_COUNT):
        return None
    groups = groups.sort(list(keys), nulls_last=True)
    key_columns, group_rows = groups.get_columns()[:-1], list(groups["rows"])

    def compute_table(values: pl.Series) -> pl.DataFrame | None:
        values = values.rechunk()
        centers = [_compute_series_average(statistic, values[indices]) for indices in group_rows]
        return None if None in centers else pl.DataFrame([*key_columns, _build_center_series(centers, values.dtype)])

    inputs = rows.select(**name_expressions("value", [column.expr for column in columns]))
    tables = [table for table in map_columns(compute_table, inputs, rows.height) if table is not None]
    return tables if len(tables) == len(columns) else None


def compute_centers(
    source: Source, statistic: CentralTendency, columns: Sequence[TypedColumn], by: Sequence[pl.Expr] = ()
) -> list[pl.DataFrame]:
    """For each column, a table of the group keys `key0`, `key1`, ... and the `statistic` as `value`.

    A group or column without non-missing values may have no row.
    """
    if statistic == "mode":
        return _compute_modes(source, columns, by)
    rows = source.materialized_frame
    is_numeric = all(column.dtype.is_float() or column.dtype.is_integer() for column in columns)
    if (
        by
        and is_numeric
        and rows is not None
        and (tables := _compute_averages_by_partition(rows, statistic, columns, by))
    ):
        return tables
    tables = _compute_means(source, columns, by) if statistic == "mean" else _compute_medians(source, columns, by)
    dtypes = [get_center_dtype(statistic, column.dtype) for column in columns]
    return [
        table if table["value"].dtype == dtype else table.with_columns(from_physical(_VALUE, dtype))
        for table, dtype in zip(tables, dtypes, strict=True)
    ]


def _compute_means(source: Source, columns: Sequence[TypedColumn], by: Sequence[pl.Expr]) -> list[pl.DataFrame]:
    tables, values = {}, [select_averageable_values(column) for column in columns]
    if numeric := [index for index, column in enumerate(columns) if not column.dtype.is_temporal()]:
        moments = compute_moments(source, [values[index] for index in numeric], by, with_variance=False)
        for index, means in zip(numeric, moments.mean.T, strict=True):
            tables[index] = pl.DataFrame([*moments.keys, pl.Series("value", means, nan_to_null=True)])
    if temporal := [index for index, column in enumerate(columns) if column.dtype.is_temporal()]:
        totals = {f"sum{index}": values[index].cast(pl.Int128).sum() for index in temporal}
        totals |= {f"count{index}": values[index].count().cast(pl.Int64) for index in temporal}
        keys = name_expressions("key", by)
        sums = source.sum_by(keys, totals)
        for index in temporal:
            tables[index] = sums.select(*keys, value=pl.col(f"sum{index}") // pl.col(f"count{index}"))
    return [tables[index] for index in range(len(columns))]


def _compute_medians(source: Source, columns: Sequence[TypedColumn], by: Sequence[pl.Expr]) -> list[pl.DataFrame]:
    def compute_median(_: int, order: OrderStatistics) -> pl.DataFrame:
        stops = np.array([order.row_count] if order.row_count else [], np.int64)
        return order.compute_medians(0 * stops, stops).to_frame("value")

    values = [select_averageable_values(column) for column in columns]
    return compute_group_medians(source, values, by) if by else compute_order_statistics(source, values, compute_median)


def _compute_modes(source: Source, columns: Sequence[TypedColumn], by: Sequence[pl.Expr]) -> list[pl.DataFrame]:
    keys = name_expressions("key", by)
    mode = _VALUE.filter(pl.col("count") == pl.col("count").max()).sort().first()
    counts = count_by_keys(source, [{**keys, "value": column.nan_to_null()} for column in columns])
    non_null = (table.drop_nulls("value") for table in counts)
    return [table.group_by(list(keys)).agg(mode) if keys else table.select(mode) for table in non_null]
