"""`detect_deviations`: point and collective anomalies by CAPA (Fisch, Eckley and Fearnhead, 2022)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from polars_dm.core.arrays import Floats, Ints, compute_offsets, concatenate_ranges
from polars_dm.core.columns import Schema
from polars_dm.core.deferred import defer_report
from polars_dm.core.validation import check_integer, check_number, raise_invalid_option
from polars_dm.mining.series.noise import compute_deviation_penalties, compute_robust_scale
from polars_dm.mining.series.ordered_series import MAX_ROWS, OrderedSeries, ReportProgress, SeriesQuery, track_search
lazy from polars_dm.mining.series.partitioning import build_problem, find_penalized_segments

_OPERATION = "detect_deviations"
_END_OFFSET: Ints = np.array([0, 1])
"""From the first and last row of an interval to its start and exclusive end."""
_MAX_STANDARD_SCORE = 1e5
"""The search clips to this, so that the rounding error of an extreme value does not hide other deviations."""


@dataclass(frozen=True)
class DeviationDetector:
    penalty: float | None
    min_size: int
    max_size: int

    def __post_init__(self) -> None:
        check_integer(_OPERATION, "min_size", self.min_size, 1, MAX_ROWS)
        check_integer(_OPERATION, "max_size", self.max_size, self.min_size)
        if self.penalty is not None:
            check_number(_OPERATION, "penalty", self.penalty, 0)

    def detect_deviations(self, query: SeriesQuery) -> Any:
        if len(query.columns) > 1:
            raise_invalid_option(_OPERATION, "column", query.columns, "one column")
        schema = query.build_schema(["mean", "score"])
        return defer_report(query.source, lambda: self._tabulate_deviations(query.read_series(), schema), schema)

    def _tabulate_deviations(self, series: OrderedSeries, schema: Schema) -> pl.DataFrame:
        values, origin = series.extract_values(series.query.columns[0])
        results = []
        with track_search(_OPERATION, len(values)) as report_progress, np.errstate(over="ignore", invalid="ignore"):
            for start, end in series.list_groups():
                rows = start + np.flatnonzero(~np.isnan(values[start:end]))
                scores = _compute_standard_scores(observed := values[rows])
                if len(intervals := self._find_intervals(scores, report_progress)):
                    sizes = intervals[:, 1] - intervals[:, 0]
                    members, offsets = concatenate_ranges(intervals[:, 0], sizes), compute_offsets(sizes)[:-1]
                    means = np.add.reduceat(observed[members], offsets) / sizes + origin
                    savings = np.add.reduceat(scores[members], offsets) ** 2 / sizes
                    results.append((rows[intervals - _END_OFFSET] + _END_OFFSET, means, savings))
        if not results:
            return pl.DataFrame(schema=schema)
        intervals, *statistics = map(np.concatenate, zip(*results, strict=True))
        return series.tabulate_intervals(intervals, statistics, schema)

    def _find_intervals(self, scores: Floats, report_progress: ReportProgress) -> Ints:
        if len(scores) < self.min_size:
            return np.empty((0, 2), np.int64)
        scores, max_size = scores.clip(-_MAX_STANDARD_SCORE, _MAX_STANDARD_SCORE), min(self.max_size, len(scores))
        penalties = compute_deviation_penalties(scores, max_size) if self.penalty is None else np.zeros(max_size + 1)
        problem = build_problem(scores[:, None], int(self.min_size))._replace(size_penalties=penalties)
        return find_penalized_segments(problem, self.penalty or 0, report_progress)


def _compute_standard_scores(values: Floats) -> Floats:
    """The distances from the median in robust standard deviations. An infinite value has an infinite score."""
    is_finite = np.isfinite(values)
    if not is_finite.any():
        return np.zeros(len(values))
    deviations = values - np.median(values[is_finite])
    return deviations / (compute_robust_scale(deviations[is_finite]) or 1.0)
