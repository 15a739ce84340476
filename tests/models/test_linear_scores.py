import polars as pl
import pytest

import polars_dm as pdm


@pytest.mark.parametrize("method", ["knn_fit", "bayes_fit", "linear_fit"])
@pytest.mark.parametrize("class_count", [2, 3])
def test_probabilities_are_strictly_between_0_and_1(method, class_count):
    train = pl.DataFrame({"x": range(10 * class_count)}).with_columns(y=pl.col("x") // 10)
    predicted = pl.DataFrame({"x": [0, 10**6]}).dm.predict(getattr(pdm.dm(train), method)("y"), proba=True)
    probabilities = predicted[:, 2:].to_numpy()
    assert 0 < probabilities.min() <= probabilities.max() < 1
    assert probabilities.sum(axis=1) == pytest.approx(1)
