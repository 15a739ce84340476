"""Segmentation with a penalty that is estimated together with the segments."""

import math

import numpy as np

from polars_dm.core.arrays import Floats, Ints
from polars_dm.mining.series import noise
from polars_dm.mining.series.ordered_series import ReportProgress
from polars_dm.mining.series.partitioning import Problem, find_penalized_segments

_MAX_PASSES = 20
_CONVERGENCE_TOLERANCE = 0.05
_MIN_VARIANCE_RATIO = 1e-6
"""Limits the weight of a column without noise, so that the other columns stay above the rounding error."""


def find_default_segments(problem: Problem, values: Floats, report_progress: ReportProgress) -> Ints:
    """Alternate between segmenting the standardized `values` and estimating each column's penalty from residuals."""
    row_count, column_count = values.shape
    if len(problem.squares):
        penalties = np.full(1, (2 * column_count + 2) * math.log(row_count))
    else:
        variances = np.array([noise.estimate_initial_variance(column) for column in values.T])
        penalties = (column_count + 2) * math.log(row_count) * variances
    for _ in range(_MAX_PASSES):
        segments = _find_weighted_segments(problem, penalties, report_progress)
        previous_penalties, penalties = penalties, _estimate_penalties(problem, values, segments)
        if (np.abs(penalties - previous_penalties) <= _CONVERGENCE_TOLERANCE * previous_penalties).all():
            break
    return segments


def _find_weighted_segments(problem: Problem, penalties: Floats, report_progress: ReportProgress) -> Ints:
    """Weight each column's cost by the inverse of its entry in `penalties`."""
    penalties = penalties.clip(penalties.max() * _MIN_VARIANCE_RATIO)
    if len(penalties) > 1:
        problem = problem._replace(sums=problem.sums * np.sqrt(penalties.min() / penalties))
    return find_penalized_segments(problem, penalties.min(), report_progress)


def _estimate_penalties(problem: Problem, values: Floats, segments: Ints) -> Floats:
    """One penalty per column, or one for all if the variance may change."""
    sizes = segments[:, 1] - segments[:, 0]
    residuals = noise.compute_residuals(values, segments)
    if len(problem.squares):
        variances = noise.compute_segment_means(residuals**2, segments) + problem.variance_floors
        residuals /= np.sqrt(variances).repeat(sizes, axis=0)
        # The second block is the noise of the variance estimate. Heavy tails increase it.
        squares = residuals**2
        residuals = np.hstack([residuals, (squares - np.nanmean(squares, axis=0)) / math.sqrt(2)])
    # A segment of the minimum size usually isolates an outlier, which would inflate the variance.
    is_retained = sizes > problem.min_size
    if 0 < is_retained.sum() < len(sizes):
        residuals, sizes = residuals[is_retained.repeat(sizes)], sizes[is_retained]
    variances = np.array([noise.estimate_long_run_variance(column, len(sizes)) for column in residuals.T])
    factor = (residuals.shape[1] + 2 * noise.compute_largest_eigenvalue(residuals)) * math.log(len(values))
    return factor * (np.full(1, max(variances.max(), 1.0)) if len(problem.squares) else variances)
