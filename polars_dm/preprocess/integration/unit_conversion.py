"""Estimation of the linear conversion between two measurements of the same entities."""

from typing import NamedTuple

import numpy as np

from polars_dm.core.arrays import Floats

# Inches to cm, mm and m; feet to m, cm and inches; miles to km; pounds to kg and g; ounces to g;
# US gallons to litres; times; and metric prefixes.
_FACTORS = [2.54, 25.4, 0.0254, 0.3048, 30.48, 12, 1.609344, 0.45359237, 453.59237, 28.349523125]
_FACTORS += [3.785411784, 7, 24, 60, 3600, 10, 100, 1000, 1e6]
_FORWARD_CONVERSIONS = [*((float(factor), 0.0) for factor in _FACTORS), (1.8, 32.0), (1.0, 273.15)]
_KNOWN_CONVERSIONS = [
    (1.0, 0.0),
    *_FORWARD_CONVERSIONS,
    *((1 / scale, -offset / scale + 0.0) for scale, offset in _FORWARD_CONVERSIONS),
]

_MAX_RELATIVE_RMSE = 0.1
_MIN_PAIRS_FOR_FREE_FIT = 5
_SLOPE_SAMPLE_SIZE = 64


class UnitConversion(NamedTuple):
    """`left = scale * right + offset`, within `tolerance`."""

    scale: float
    offset: float
    tolerance: float


@np.errstate(over="ignore", invalid="ignore")
def find_conversion(left: Floats, right: Floats) -> UnitConversion | None:
    """The robust linear fit of `left` on `right`, if it is close. A known conversion is preferred."""
    is_finite = np.isfinite(left) & np.isfinite(right)
    # Each distinct pair counts once, or repeated zeros would fit any slope.
    pairs = np.unique(right[is_finite] + 1j * left[is_finite])
    x, y = pairs.real, pairs.imag
    if len(x) < 2 or np.ptp(x) == 0 or np.ptp(y) == 0:
        return None
    if np.mean(x == y) > 0.5:
        return UnitConversion(1.0, 0.0, 0.0)
    rounding_error = 1e-9 * np.ptp(y) + 1e-14 * np.abs(y).max()
    is_inlier = _find_inliers(x, y, rounding_error)
    x, y = x[is_inlier], y[is_inlier]
    if not (0 < np.var(x) < np.inf and 0 < np.var(y) < np.inf):
        return None
    scale = np.dot(x - x.mean(), y - y.mean()) / np.var(x) / len(x)
    fitted = (float(scale), float(y.mean() - scale * x.mean()))

    def compute_rmse(coefficients: tuple[float, float]) -> float:
        return float(np.sqrt(np.mean((y - coefficients[0] * x - coefficients[1]) ** 2)))

    if compute_rmse(fitted) > _MAX_RELATIVE_RMSE * y.std():
        return None
    coefficients = min(_KNOWN_CONVERSIONS, key=compute_rmse)
    # The least-squares fit always has a lower error, especially on few points.
    max_rmse = compute_rmse(fitted) * (1.05 + 12 / len(x)) + rounding_error
    if len(x) < _MIN_PAIRS_FOR_FREE_FIT:
        max_rmse = max(max_rmse, _MAX_RELATIVE_RMSE * y.std() / 2)
    if compute_rmse(coefficients) > max_rmse:
        if len(x) < _MIN_PAIRS_FOR_FREE_FIT and (len(x) < 3 or compute_rmse(fitted) > rounding_error):
            return None
        coefficients = fitted
    return UnitConversion(*coefficients, float(4 * compute_rmse(coefficients) + rounding_error))


def _find_inliers(x: Floats, y: Floats, rounding_error: float) -> np.ndarray:
    """The mask of the pairs near the Theil-Sen line, which is robust to a minority of conflicts."""
    if len(x) < _MIN_PAIRS_FOR_FREE_FIT:
        return np.ones(len(x), bool)
    sample_indices = np.argsort(x, kind="stable")[
        np.linspace(0, len(x) - 1, min(len(x), _SLOPE_SAMPLE_SIZE)).astype(int)
    ]
    x_differences, y_differences = (
        np.subtract.outer(values[sample_indices], values[sample_indices]) for values in (x, y)
    )
    residuals = y - np.median(y_differences[x_differences > 0] / x_differences[x_differences > 0]) * x
    distances = np.abs(residuals - np.median(residuals))
    return distances <= 8 * np.median(distances) + rounding_error
