import numpy as np
import polars as pl
import pytest
from sklearn.preprocessing import minmax_scale, scale

from tests.preprocess.forms import apply_all_forms


@pytest.mark.parametrize(
    ("values", "method", "expected"),
    [
        ([0.1] * 3, "zscore", [0, 0, 0]),
        ([1e-20, 2e-20], "zscore", [-1, 1]),
        ([1e-200, 2e-200], "zscore", [-1, 1]),
        ([2**60, 2**60 + 2], "zscore", [-1, 1]),
        ([-1e308, 0.0, 1e308], "minmax", [0, 0.5, 1]),
        (pl.Series([-100, 0, 100], dtype=pl.Int8), "minmax", [0, 0.5, 1]),
        ([0.0, np.inf, np.nan, 49.0], "minmax", [0, np.inf, None, 1]),
        ([-986, 917], "decimal", [-0.986, 0.917]),
        ([1000], "decimal", [0.1]),
        ([None], "zscore", [None]),
    ],
)
def test_edge_cases(values, method, expected):
    assert apply_all_forms({"x": values}, "normalize", method) == (
        pytest.approx(expected) if method == "zscore" else expected
    )


def test_equals_scikit_learn():
    x = np.random.default_rng(0).lognormal(size=200)
    assert apply_all_forms({"x": x}, "normalize", "zscore") == pytest.approx(scale(x))
    assert apply_all_forms({"x": x}, "normalize", range=(-3, 5)) == pytest.approx(minmax_scale(x, (-3, 5)))
