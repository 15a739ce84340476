import numpy as np
import polars as pl
import pytest
from scipy.stats import chi2_contingency

import polars_dm as pdm

RNG = np.random.default_rng(0)
SHARED = RNG.integers(0, 2, 3000)
FRAME = pl.DataFrame({name: (SHARED + RNG.integers(0, size, 3000)).astype(str) for name, size in (("a", 2), ("b", 3))})
FRAME = FRAME.with_columns(c=RNG.random(3000) < 0.3 + SHARED / 3)


@pytest.mark.parametrize(
    ("margins", "formula"),
    [
        (0, "1"),
        (1, "a + b + c"),
        ([["a", "b"], "c"], "a * b + c"),
        (2, "(a + b + c) ** 2"),
        ([["b", "c"]], "b * c"),
    ],
)
def test_equals_a_poisson_regression(margins, formula):
    from statsmodels.formula.api import glm
    from statsmodels.genmod.families import Poisson

    frame = pl.concat([FRAME, FRAME.select("a").unique().join(FRAME.select("b", "c").unique(), how="cross")])
    model = frame.dm.loglinear_fit(margins=margins)
    cells = model.cells()
    assert cells.drop("expected", "probability").rows() == sorted(frame.group_by("a", "b", "c").len().rows())
    reference = glm(f"observed ~ {formula}", cells.to_pandas(), family=Poisson()).fit(tol=1e-12)
    np.testing.assert_allclose(cells["expected"], reference.mu, rtol=1e-7)
    assert (model.g_squared, model.chi_squared) == pytest.approx((reference.deviance, reference.pearson_chi2))
    assert model.dof == reference.df_resid and model.converged
    np.testing.assert_allclose(cells.dm.predict(model)["prediction"], cells["probability"])


def test_independence_equals_the_g_test():
    model = FRAME.head(40).dm.loglinear_fit(["a", "c"])
    table = model.cells()["observed"].to_numpy().reshape(3, 2)
    reference = chi2_contingency(table, correction=False, lambda_="log-likelihood")
    assert (model.g_squared, model.p_value, model.dof) == pytest.approx(
        (reference.statistic, reference.pvalue, reference.dof)
    )


def test_missing_is_a_level_and_an_unseen_value_is_marginalized():
    model = pl.DataFrame({"a": ["x", "x", None, "y"], "b": [1, 2, 2, 2]}).dm.loglinear_fit(["a", "b"], 2)
    assert (model.g_squared, model.dof, model.p_value) == (pytest.approx(0), 0, 1)
    new = pl.DataFrame({"a": [None, "new", "x", "y"], "b": [2, 2, None, 1]})
    assert new.dm.predict(model)["prediction"].to_list() == pytest.approx([0.25, 0.75, 0.5, 0])


def test_invalid_input_raises():
    with pytest.raises(pdm.ColumnError, match="'z'"):
        FRAME.dm.loglinear_fit(margins=[["a", "z"]])
    with pytest.raises(pdm.OptionError, match="margins"):
        pdm.Recipe().loglinear_fit(margins="ab")
    with pytest.raises(pdm.ColumnError, match="Bin the numeric columns"):
        pl.DataFrame({"x": [0.5]}).dm.loglinear_fit()
    with pytest.raises(pdm.LimitError, match="cells"):
        pl.DataFrame({"x": range(5000), "z": range(5000)}).dm.loglinear_fit(["x", "z"])
