"""Independence tests for rare classes.

Pearson's statistic is unreliable there: one row of a rare class in a rare level exceeds any critical value,
and a strong effect is small relative to the row count. The deviance with its exact moments avoids both.
"""

import numpy as np

from polars_dm.core.arrays import Floats, Ints

_RARE_FRACTION_OF_MEAN = 0.1
_MAX_RARE_GROUPS = 8
_ASYMPTOTIC_COUNT = 30


def group_rare_classes(class_counts: Floats) -> Ints:
    """Each rare class's index among those that are tested, or -1. The smallest of many share one index."""
    rare = np.flatnonzero(class_counts < _RARE_FRACTION_OF_MEAN * class_counts.mean())
    groups = np.full(len(class_counts), -1)
    by_size = rare[np.argsort(-class_counts[rare], kind="stable")]
    groups[by_size] = np.minimum(np.arange(len(rare)), _MAX_RARE_GROUPS - 1)
    return groups


def _compute_deviances(observed: Floats, expected: Floats) -> Floats:
    return 2 * (observed * np.log(np.maximum(observed, 1) / expected) - observed + expected)


def _compute_null_moments(expected: Floats) -> tuple[Floats, Floats]:
    """The mean and variance of the deviance of a Poisson count with each `expected` value."""
    distinct, inverse = np.unique(expected.clip(max=_ASYMPTOTIC_COUNT), return_inverse=True)
    probabilities, means, second_moments = np.exp(-distinct), np.zeros_like(distinct), np.zeros_like(distinct)
    for count in range(int(3 * distinct.max()) + 10):
        deviances = _compute_deviances(np.array(float(count)), distinct)
        means += probabilities * deviances
        second_moments += probabilities * deviances**2
        probabilities *= distinct / (count + 1)
    return means[inverse], (second_moments - means**2)[inverse]


def _sum_deviances(observed: Floats, expected: Floats, variances: Floats) -> tuple[float, float]:
    """A statistic and the degrees of freedom of the chi-squared distribution that has its moments.

    Fixed margins make the cells' `variances` smaller than those of Poisson counts.
    """
    is_free = variances > 0
    if not is_free.any():
        return 0.0, 0.0
    observed, expected, variances = observed[is_free], expected[is_free], variances[is_free]
    means, deviance_variances = _compute_null_moments(expected)
    mean = (means * variances / expected).sum()
    scale = max((deviance_variances * variances / expected).sum() / (2 * mean), 1)
    return float(_compute_deviances(observed, expected).sum() / scale), float(mean / scale)


def measure_rare_dependence(
    levels: Ints, rare_groups: Ints, groups: Ints, counts: Ints
) -> tuple[tuple[float, float], tuple[float, float]]:
    """Two tests of a feature's `levels` within `groups`, each as a statistic and degrees of freedom.

    The first pools the groups, as Mantel and Haenszel do, and keeps its power however many there are. The
    second does not, and so detects interactions. `rare_groups` is `group_rare_classes` of each count's class.
    """
    level_count = int(levels.max()) + 1
    cells, cell_indices = np.unique(groups * level_count + levels, return_inverse=True)
    cell_groups, cell_levels = np.divmod(cells, level_count)
    cell_sizes, group_sizes = np.bincount(cell_indices, counts), np.bincount(groups, counts)[cell_groups]
    by_class = []
    for rare_group in range(int(rare_groups.max()) + 1):
        observed = np.bincount(cell_indices, counts * (rare_groups == rare_group))
        fractions = np.bincount(cell_groups, observed)[cell_groups] / group_sizes
        expected = fractions * cell_sizes
        variances = expected * (1 - fractions) * (group_sizes - cell_sizes) / np.maximum(group_sizes - 1, 1)
        by_class.append(np.stack([observed, expected, variances]) * (variances > 0))
    pooled = [[np.bincount(cell_levels, values) for values in table] for table in by_class]
    return _sum_deviances(*np.hstack(pooled)), _sum_deviances(*np.hstack(by_class))
