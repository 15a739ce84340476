"""`plot_series`: the tables of a series' chart."""

import numpy as np
import polars as pl

from polars_dm.core.arrays import Floats, Ints
from polars_dm.core.columns import check_columns_exist
from polars_dm.core.dtypes import is_continuous
from polars_dm.core.errors import DataError, LimitError
from polars_dm.core.parallel import choose_engine
from polars_dm.core.source import as_source
from polars_dm.mining.series.ordered_series import OrderedSeries, SeriesQuery
from polars_dm.plot.series import SeriesPanel

_OPERATION = "plot_series"
_MAX_PANELS = 24
_MAX_INTERVALS = 10_000
_BUCKET_COUNT = 1_000

type Intervals = pl.DataFrame | pl.LazyFrame | None


def build_series_panels(query: SeriesQuery, changes: Intervals, deviations: Intervals) -> list[SeriesPanel]:
    """A panel for each group and column."""
    series = query.read_series()
    groups = series.list_groups()
    if not groups:
        raise DataError(f"{_OPERATION}: the frame has no rows to draw.")
    if (panel_count := len(groups) * len(query.columns)) > _MAX_PANELS:
        raise LimitError(
            f"{_OPERATION}: groups x columns is {panel_count:,}, above the limit of {_MAX_PANELS} panels. "
            "Filter the frame, or select fewer columns."
        )
    tables = [_collect_intervals(query, "changes", changes), _collect_intervals(query, "deviations", deviations)]
    columns = {name: np.add(*series.extract_values(name)) for name in query.columns}
    panels = []
    for start, end in groups:
        x = pl.int_range(end - start, eager=True).alias("row")
        if query.order_by is not None and is_continuous(series.columns[query.order_by].dtype):
            x = series.columns[query.order_by][start:end].alias(query.order_by)
        segments, anomalies = (_select_group_intervals(series, table, start, end) for table in tables)
        for name, column in columns.items():
            values = np.where(np.isfinite(column[start:end]), column[start:end], np.nan)
            group = series.describe_group(start)
            panels.append(SeriesPanel(group, name, x, values, _select_extreme_rows(values), segments, anomalies))
    return panels


def _collect_intervals(query: SeriesQuery, parameter: str, intervals: Intervals) -> pl.DataFrame | None:
    if intervals is None:
        return None
    source = as_source(_OPERATION, intervals)
    check_columns_exist(f"{_OPERATION}({parameter}=)", source.schema, [*query.by, "start", "end"])
    table = source.to_lazy_frame().collect(engine=choose_engine())
    if table.height > _MAX_INTERVALS:
        raise LimitError(
            f"{_OPERATION}: {parameter} has {table.height:,} rows, above the limit of {_MAX_INTERVALS:,}. Filter it."
        )
    return table


def _select_group_intervals(series: OrderedSeries, table: pl.DataFrame | None, start: int, end: int) -> Ints:
    """The (start, end) in `table` of the group that spans the rows from `start` to `end`."""
    if table is None:
        return np.empty((0, 2), np.int64)
    for name in series.query.by:
        table = table.filter(table[name].alias("").eq_missing(series.columns[name][start : start + 1]))
    intervals = table.select("start", "end").cast(pl.Int64).fill_null(-1).to_numpy()
    if ((intervals[:, 0] < 0) | (intervals[:, 0] >= intervals[:, 1]) | (intervals[:, 1] > end - start)).any():
        raise DataError(
            f"{_OPERATION}: an interval is outside the {end - start:,} rows of its series. Pass the frame, "
            "order_by and by that the detection used."
        )
    return intervals


def _select_extreme_rows(values: Floats) -> Ints:
    """The rows of the minimum and maximum in each bucket, so that downsampling keeps every spike."""
    rows = np.flatnonzero(~np.isnan(values))
    if len(rows) <= 2 * _BUCKET_COUNT:
        return rows
    buckets = np.array_split(rows, _BUCKET_COUNT)
    return np.unique([bucket[find(values[bucket])] for bucket in buckets for find in (np.argmin, np.argmax)])
