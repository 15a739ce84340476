"""Measures of association between two columns, computed from counts and sums."""

import math
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.special import betainc, chdtrc

from polars_dm.core.arrays import Floats, Ints


class ChiSquared(NamedTuple):
    """Pearson's test of independence, without a continuity correction."""

    statistic: float
    total: float
    shape: tuple[int, int]
    """The number of nonempty rows and columns of the contingency table."""

    @property
    def degrees_of_freedom(self) -> int:
        return max(self.shape[0] - 1, 0) * max(self.shape[1] - 1, 0)

    @property
    def cramers_v(self) -> float:
        if not self.degrees_of_freedom:
            return 0.0
        return min(math.sqrt(self.statistic / (self.total * (min(self.shape) - 1))), 1.0)

    @property
    def p_value(self) -> float:
        return float(chdtrc(self.degrees_of_freedom, self.statistic)) if self.degrees_of_freedom else 1.0


def compute_chi_squared(table: Any) -> ChiSquared:
    """Test a contingency table (a NumPy or SciPy CSR array), ignoring empty rows and columns."""
    rows, columns = table.nonzero()
    if not len(rows):
        return ChiSquared(0.0, 0.0, (0, 0))
    observed = np.asarray(table[rows, columns], dtype=np.float64)
    row_sums, column_sums = np.bincount(rows, observed), np.bincount(columns, observed)
    total = float(observed.sum())
    shape = int(np.count_nonzero(row_sums)), int(np.count_nonzero(column_sums))
    expected = row_sums[rows] * column_sums[columns] / total
    # An empty cell contributes its expected count, and the expected counts sum to the total.
    empty_cells = total - expected.sum() if len(observed) < math.prod(shape) else 0.0
    return ChiSquared(float(((observed - expected) ** 2 / expected).sum() + empty_cells), total, shape)


def compute_goodman_kruskal_tau(table: Any) -> float:
    """The fraction of the Gini impurity of a contingency table's columns that its rows explain.

    Unlike Cramér's V, it weights each level by its count.
    """
    rows, columns = table.nonzero()
    if not len(rows):
        return 0.0
    fractions = np.asarray(table[rows, columns], dtype=np.float64) / table.sum()
    purity = (np.bincount(columns, fractions) ** 2).sum()
    conditional_purity = (fractions**2 / np.bincount(rows, fractions)[rows]).sum()
    return float((conditional_purity - purity) / (1 - purity)) if purity < 1 else 0.0


def compute_correlation_ratio(counts: Floats, sums: Floats, sum_squares: float) -> float:
    """Eta, from each group's count and sum and the total `sum_squares`, all of centered values."""
    nonempty = counts > 0
    if nonempty.sum() < 2:
        return 0.0
    mean = sums.sum() / counts.sum()
    between_groups = (counts[nonempty] * (sums[nonempty] / counts[nonempty] - mean) ** 2).sum()
    total = sum_squares - counts.sum() * mean**2
    return min(math.sqrt(between_groups / total), 1.0) if total > 1e-12 * sum_squares else 0.0


def compute_f_test_p_value(r_squared: float, term_count: float, row_count: float) -> float:
    """The p-value of the F test for a linear fit with `term_count` terms besides the intercept."""
    residual_dof = row_count - term_count - 1
    is_defined = residual_dof > 0 and term_count > 0
    return float(betainc(residual_dof / 2, term_count / 2, max(1 - r_squared, 0.0))) if is_defined else 1.0


class ConditionalChiSquared(NamedTuple):
    """A test of conditional independence. Under the null hypothesis the mean of `statistic` is `dof`."""

    statistic: float
    dof: float
    row_count: float
    """The effective sample size, by which an effect size is normalized."""

    @property
    def z_score(self) -> float:
        """The standardized statistic, by Fisher's approximation; rounded so that equal tests tie."""
        return round(math.sqrt(2 * max(self.statistic, 0)) - math.sqrt(2 * self.dof), 6)


def compute_conditional_chi_squared(first: Ints, second: Ints, groups: Ints, counts: Ints) -> ConditionalChiSquared:
    """Chi-squared of two codes, summed over `groups`, from the `counts` of distinct combinations."""
    _, statistics, dofs = compute_chi_squared_by_group(first, second, groups, counts)
    return ConditionalChiSquared(float(statistics.sum()), float(dofs.sum()), float(counts.sum()))


def compute_chi_squared_by_group(
    first: Ints, second: Ints, groups: Ints, counts: Ints
) -> tuple[Floats, Floats, Floats]:
    """Each group's row count, chi-squared statistic and degrees of freedom."""
    sizes = np.bincount(groups, counts).astype(np.float64)
    ratios: Floats = counts.astype(np.float64) ** 2
    dofs = (sizes > 0).astype(np.float64)
    for codes in (first, second):
        width = int(codes.max()) + 1
        margins, inverse = np.unique(groups * width + codes, return_inverse=True)
        ratios /= np.bincount(inverse, counts)[inverse]
        dofs *= np.bincount(margins // width) - 1
    # With n - 1 for a group's n, the permutation mean is exactly the degrees of freedom.
    statistics = (sizes - 1) * (np.bincount(groups, ratios) - 1)
    return sizes, np.where(dofs > 0, statistics.clip(0), 0), dofs
