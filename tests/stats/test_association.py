import numpy as np
import pytest
from scipy import sparse, stats

from polars_dm.stats.association import compute_chi_squared, compute_correlation_ratio, compute_f_test_p_value


@pytest.mark.parametrize("to_array", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("seed", range(5))
def test_chi_squared_equals_scipy(to_array, seed):
    table = np.random.default_rng(seed).integers(0, 6, (4, 5))
    result = compute_chi_squared(to_array(np.pad(table, 1)))
    expected = stats.chi2_contingency(table, correction=False)
    assert (result.statistic, result.p_value, result.degrees_of_freedom) == pytest.approx(expected[:3])
    assert result.cramers_v == pytest.approx(stats.contingency.association(table))


@pytest.mark.parametrize("table", [np.zeros((0, 2)), np.zeros((2, 2)), np.array([[3, 4]])])
def test_a_table_without_two_rows_shows_no_association(table):
    result = compute_chi_squared(table)
    assert (result.statistic, result.cramers_v, result.p_value) == (0, 0, 1)


def test_correlation_ratio_gives_the_p_value_of_anova():
    groups = np.random.default_rng(0).normal([[0], [0.5], [1]], 1, (3, 20))
    eta = compute_correlation_ratio(np.full(3, 20.0), groups.sum(axis=1), (groups**2).sum())
    assert compute_f_test_p_value(eta**2, 2, 60) == pytest.approx(stats.f_oneway(*groups).pvalue)
