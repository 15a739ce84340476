"""Default penalties, from the long-run variance of a series' noise.

The long-run variance is n times the variance of the mean of n rows, for large n. It is the variance itself for
white noise, and (1 + r) / (1 - r) times that for AR(1) noise with lag-1 correlation r.
"""

import math

import numpy as np

from polars_dm.core.arrays import Floats, Ints

_MAD_TO_STANDARD_DEVIATION = 1.4826
_MAD_EFFICIENCY = 0.37
"""The precision of the median absolute deviation, relative to that of the standard deviation."""
_MIN_VARIANCE = 1e-30
_DEVIATION_CLIP = 3.0


def drop_missing(values: Floats) -> Floats:
    is_missing = np.isnan(values)
    return values[~is_missing] if is_missing.any() else values


def sum_products(left: Floats, right: Floats) -> float:
    """The dot product, without BLAS, whose rounding depends on its thread count."""
    return float(np.einsum("i,i", left, right))


def compute_robust_scale(deviations: Floats) -> float:
    """The standard deviation by the median absolute deviation or, if most `deviations` are 0, the root mean square."""
    magnitudes = np.abs(deviations)
    if median := float(np.median(magnitudes)):
        return _MAD_TO_STANDARD_DEVIATION * median
    largest = float(magnitudes.max())
    return largest and largest * math.sqrt(np.mean((magnitudes / largest) ** 2))


def _estimate_correlation(residuals: Floats, parameter_count: int) -> float:
    """The lag-1 correlation, at least 0. Each fitted parameter biases it by about -(1 + 3r) / n."""
    correlation = sum_products(residuals[1:], residuals[:-1]) / (sum_products(residuals, residuals) or 1.0)
    row_count = max(len(residuals), 1)
    correlation += parameter_count * (1 + 3 * correlation) / row_count
    # The long-run variance diverges at 1, which n rows cannot distinguish from values this close to it.
    return min(max(correlation, 0.0), 1 - 1 / math.sqrt(row_count))


def estimate_long_run_variance(residuals: Floats, segment_count: int) -> float:
    # Each segment has a mean, and each change a location.
    residuals, parameter_count = drop_missing(residuals), 2 * segment_count - 1
    variance = sum_products(residuals, residuals) / max(len(residuals) - segment_count, 1)
    correlation = _estimate_correlation(residuals, parameter_count)
    return max(variance * (1 + correlation) / (1 - correlation), _MIN_VARIANCE)


def estimate_initial_variance(values: Floats) -> float:
    """The variance of white noise, from successive differences, which few changes and outliers affect."""
    return max(compute_robust_scale(np.diff(drop_missing(values))) ** 2 / 2, _MIN_VARIANCE)


def compute_segment_means(values: Floats, segments: Ints) -> Floats:
    """Shape (segments, columns), for `segments` that tile `values`. It is NaN where every value is missing."""
    is_observed = ~np.isnan(values)
    if is_observed.all():
        return np.add.reduceat(values, segments[:, 0]) / np.diff(segments)
    counts = np.add.reduceat(is_observed, segments[:, 0], dtype=np.int64)
    return np.add.reduceat(np.nan_to_num(values), segments[:, 0]) / np.where(counts, counts, np.nan)


def compute_residuals(values: Floats, segments: Ints) -> Floats:
    return values - compute_segment_means(values, segments).repeat(segments[:, 1] - segments[:, 0], axis=0)


def compute_largest_eigenvalue(residuals: Floats) -> float:
    """That of the columns' correlation matrix: from 1 if they are independent to their count if they are equal."""
    if residuals.shape[1] == 1:
        return 1.0
    residuals = np.nan_to_num(residuals)
    covariances = residuals.T @ residuals
    scales = np.sqrt(np.maximum(covariances.diagonal(), _MIN_VARIANCE))
    return max(float(np.linalg.eigvalsh(covariances / np.outer(scales, scales))[-1]), 1.0)


def compute_deviation_penalties(scores: Floats, max_size: int) -> Floats:
    """For each size up to `max_size`, about 3 ln n times the variance of sum / sqrt(size) under AR(1) noise."""
    # Clipping limits the influence of the deviations themselves.
    clipped = scores.clip(-_DEVIATION_CLIP, _DEVIATION_CLIP)
    correlation, sizes = _estimate_correlation(clipped - clipped.mean(), 1), np.arange(max_size + 1).clip(1)
    shortfall = 2 * correlation * (1 - correlation**sizes) / (sizes * (1 - correlation) ** 2)
    inflation = np.maximum.accumulate((1 + correlation) / (1 - correlation) - shortfall)
    # The scale is an estimate, so the threshold is that of Student's t. It tends to 3 ln n.
    degrees_of_freedom = _MAD_EFFICIENCY * len(scores)
    return degrees_of_freedom * math.expm1(3 * math.log(len(scores)) / degrees_of_freedom) * inflation
