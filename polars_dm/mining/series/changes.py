"""`detect_changes`: the optimal segmentation of each group's series."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import polars as pl

from polars_dm.core.arrays import Floats, Ints
from polars_dm.core.columns import Schema
from polars_dm.core.deferred import defer_report
from polars_dm.core.errors import DataError, LimitError, OptionError
from polars_dm.core.validation import check_choice, check_integer, check_number
from polars_dm.mining.series.noise import compute_residuals, compute_segment_means, drop_missing, sum_products
from polars_dm.mining.series.ordered_series import MAX_ROWS, OrderedSeries, ReportProgress, SeriesQuery, track_search
lazy from polars_dm.mining.series.default_penalty import find_default_segments
lazy from polars_dm.mining.series.partitioning import build_problem, find_fixed_count_segments, find_penalized_segments

type ChangeCost = Literal["mean", "mean_variance"]

_OPERATION = "detect_changes"
_MAX_TABLE_CELLS = 250_000_000
"""Segments times rows: the traceback table of `n_changes` has 4 bytes for each."""
_VARIANCE_FLOOR = 1e-6


@dataclass(frozen=True)
class ChangeDetector:
    cost: ChangeCost
    penalty: float | None
    n_changes: int | None
    min_size: int

    def __post_init__(self) -> None:
        check_choice(_OPERATION, "cost", self.cost, ChangeCost)
        check_integer(_OPERATION, "min_size", self.min_size, 1 if self.cost == "mean" else 2, MAX_ROWS)
        if self.penalty is not None:
            check_number(_OPERATION, "penalty", self.penalty, 0)
        if self.n_changes is not None:
            check_integer(_OPERATION, "n_changes", self.n_changes, 0, MAX_ROWS)
            if self.penalty is not None:
                raise OptionError(f"{_OPERATION}: penalty and n_changes are both given. Pass one of them.")

    def detect_changes(self, query: SeriesQuery) -> Any:
        statistics = ["mean"] if self.cost == "mean" else ["mean", "std"]
        schema = query.build_schema([f"{name}_{statistic}" for statistic in statistics for name in query.columns])
        return defer_report(query.source, lambda: self._tabulate_segments(query.read_series(), schema), schema)

    def _tabulate_segments(self, series: OrderedSeries, schema: Schema) -> pl.DataFrame:
        if not (groups := series.list_groups()):
            return pl.DataFrame(schema=schema)
        columns, origins = zip(*map(series.extract_values, series.query.columns), strict=True)
        values = columns[0][:, None] if len(columns) == 1 else np.column_stack(columns)
        is_finite = np.isfinite(values)
        is_observed = is_finite[:, 0]
        if not is_finite.all():
            values, is_observed = np.where(is_finite, values, np.nan), is_finite.any(axis=1)
        for start, end in groups if self.n_changes else ():
            self._check_change_count(int(is_observed[start:end].sum()), series.describe_group(start))
        with track_search(_OPERATION, None if self.penalty is None else len(values)) as report_progress:
            starts = np.concatenate(
                [
                    start + self._find_starts(values[start:end], is_observed[start:end], report_progress)
                    for start, end in groups
                ]
            )
        segments = np.column_stack([starts, np.append(starts[1:], len(values))])
        statistics = list((compute_segment_means(values, segments) + origins).T)
        if self.cost == "mean_variance":
            statistics += list(np.sqrt(compute_segment_means(compute_residuals(values, segments) ** 2, segments)).T)
        return series.tabulate_intervals(segments, statistics, schema)

    def _check_change_count(self, row_count: int, group: str) -> None:
        segment_count, subject = int(self.n_changes or 0) + 1, f"group {group}" if group else "the series"
        if segment_count * self.min_size > row_count:
            raise DataError(
                f"{_OPERATION}: n_changes={self.n_changes} with min_size={self.min_size} needs "
                f"{segment_count * self.min_size:,} rows with a value, but {subject} has {row_count:,}. Lower either."
            )
        if segment_count * row_count > _MAX_TABLE_CELLS:
            raise LimitError(
                f"{_OPERATION}: (n_changes + 1) x rows is {segment_count * row_count:,} for {subject}, above the "
                f"limit of {_MAX_TABLE_CELLS:,}. Lower n_changes, or pass penalty instead."
            )

    def _find_starts(self, values: Floats, is_observed: np.ndarray, report_progress: ReportProgress) -> Ints:
        """The first row of each segment. A row without any value belongs to the segment before it."""
        if is_observed.all():
            return self._find_segments(values, report_progress)[:, 0]
        rows = np.flatnonzero(is_observed)
        return np.append(0, rows[self._find_segments(values[rows], report_progress)[1:, 0]])

    def _find_segments(self, values: Floats, report_progress: ReportProgress) -> Ints:
        whole_series = np.array([[0, len(values)]])
        if len(values) < 2 * self.min_size or self.n_changes == 0:
            return whole_series
        columns = [column for column in map(_standardize_column, values.T) if column is not None]
        if not columns and self.n_changes is None:
            return whole_series
        values = columns[0][:, None] if len(columns) == 1 else np.column_stack(columns or [np.zeros(len(values))])
        floors = None if self.cost == "mean" else np.array([self._choose_variance_floor(column) for column in values.T])
        problem = build_problem(values, int(self.min_size), floors)
        if self.n_changes is not None:
            return find_fixed_count_segments(problem, int(self.n_changes) + 1, report_progress)
        if self.penalty is not None:
            return find_penalized_segments(problem, self.penalty, report_progress)
        return find_default_segments(problem, values, report_progress)

    def _choose_variance_floor(self, values: Floats) -> float:
        """By default it includes the variance of rounding, so that a run of equal counts is not a segment."""
        if self.penalty is not None or self.n_changes is not None:
            return _VARIANCE_FLOOR
        return _VARIANCE_FLOOR + float(np.diff(np.unique(drop_missing(values))).min()) ** 2 / 12


def _standardize_column(values: Floats) -> Floats | None:
    """`values` with mean 0 and population variance 1; None if they are constant or all missing."""
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    if not low < high:
        return None
    # A power of 2 scales without rounding, and keeps the squares from overflowing.
    scaled = values * math.ldexp(1, -max(math.frexp(max(-low, high))[1], -1_000))
    scaled -= drop_missing(scaled).mean()
    observed = drop_missing(scaled)
    scaled *= math.sqrt(len(observed) / sum_products(observed, observed))
    return scaled
