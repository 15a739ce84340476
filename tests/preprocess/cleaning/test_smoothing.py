import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LinearRegression

import polars_dm as pdm


def test_smoothing_equals_scikit_learn():
    table = np.random.default_rng(0).normal(size=(100, 3))
    smoothed = pl.DataFrame(table, ["a", "b", "c"]).dm.smooth_regression("a", ["b", "c"], suffix="_fit")
    expected = LinearRegression().fit(table[:, 1:], table[:, 0]).predict(table[:, 1:])
    np.testing.assert_allclose(smoothed["a_fit"], expected)


def test_missing_values_are_neither_imputed_nor_introduced():
    frame = pl.DataFrame({"x": [1.0, 2, 3, 4, None, np.inf], "y": [2, 4, 6, None, 77, 88]})
    assert frame.dm.smooth_regression("y", "x")["y"].round(9).to_list() == [2, 4, 6, None, 77, 88]


def test_the_summary_shows_the_coefficients():
    pipeline = pdm.Recipe().smooth_regression("y", "x").fit(pl.DataFrame({"x": [1, 2, 3], "y": [3, 5, 7]}))
    assert sorted(pipeline.summary()["number"]) == pytest.approx([1, 2])


def test_a_column_cannot_predict_itself():
    with pytest.raises(pdm.ColumnError, match="no other column"):
        pl.LazyFrame({"x": [1]}).dm.smooth_regression("x", "x")
