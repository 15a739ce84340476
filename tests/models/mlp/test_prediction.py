"""The prediction kernels against the native expression."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal, assert_series_equal

import polars_dm  # noqa: F401


@pytest.mark.parametrize(
    ("target", "features", "hidden_sizes"),
    [("number", "^x.*$", (7,)), ("number", "level", (8, 3)), ("label", ["^x.*$", "level"], (70, 5))],
)
def test_predict_equals_the_expression_for_any_batch_size(target, features, hidden_sizes):
    rng = np.random.default_rng(0)
    frame = pl.DataFrame(rng.normal(size=(1_100, 6)), [f"x{index}" for index in range(6)]).with_columns(
        level=rng.choice(list("abc"), 1_100), number=pl.col("x0") * pl.col("x1"), label=pl.col("x2").round().clip(-1, 1)
    )
    task = "regress" if target == "number" else "classify"
    features = pl.selectors.matches(features if isinstance(features, str) else "|".join(features))
    model = frame.dm.mlp_fit(target, features, task=task, hidden_sizes=hidden_sizes, max_epochs=3)
    frame[0, "x0"], frame[1, "x1"], frame[2, "level"], frame[3, "level"] = None, float("inf"), "unseen", None
    predicted = frame.dm.predict(model, proba=task == "classify")
    assert_series_equal(predicted["prediction"], frame.select(model.expr()).to_series(), rel_tol=1e-9, abs_tol=1e-12)
    for length in (0, 1, 37):
        rows = frame.slice(3, length).dm.predict(model, proba=task == "classify")
        assert_frame_equal(rows, predicted.slice(3, length), check_exact=True)
