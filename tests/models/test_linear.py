import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.preprocessing import StandardScaler

import polars_dm as pdm
from polars_dm.models import learners


def fit_least_squares(frame, **options):
    return frame.dm.linear_fit("y", task="regress", **options)


def predict_values(model, frame):
    return frame.dm.predict(model)["prediction"].to_numpy()


@pytest.mark.parametrize("offset", [0, 1e12])
def test_least_squares_equals_scikit_learn_at_any_offset(offset):
    rng = np.random.default_rng(0)
    values = np.round(rng.normal(size=(200_000, 4)) @ rng.normal(size=(4, 4)) * 64) / 64
    amounts = values @ [1, -2, 3, 0] + rng.normal(size=len(values))
    frame, reference = (
        pl.DataFrame(values + offset).with_columns(y=amounts),
        LinearRegression().fit(values, amounts),
    )
    model = fit_least_squares(frame)
    expected = [reference.intercept_ - offset * reference.coef_.sum(), *reference.coef_]
    np.testing.assert_allclose(model.coefficients()["coefficient"], expected, rtol=1e-8)
    np.testing.assert_allclose(predict_values(model, frame), reference.predict(values), atol=1e-9)


def test_penalty_equals_ridge():
    rng = np.random.default_rng(1)
    values, amounts = rng.normal(size=(30, 4)) * [1, 10, 100, 1000], rng.normal(size=30)
    frame, scaled = pl.DataFrame(values).with_columns(y=amounts), StandardScaler().fit_transform(values)
    expected = Ridge(7).fit(scaled, amounts).predict(scaled)
    np.testing.assert_allclose(predict_values(fit_least_squares(frame, penalty=7), frame), expected)


def test_collinear_columns_share_their_effect():
    x = np.random.default_rng(2).normal(size=100)
    frame = pl.DataFrame({"a": x, "b": x, "c": 1e6 + x / 10, "same": 0.1, "y": 3 * x + 5})
    np.testing.assert_allclose(fit_least_squares(frame).coefficients()["coefficient"][1:], [1, 1, 10, 0], atol=1e-6)


def test_more_columns_than_rows_give_the_minimum_norm_solution():
    rng = np.random.default_rng(3)
    values, amounts = StandardScaler().fit_transform(rng.normal(size=(10, 30))), rng.normal(size=10)
    actual = fit_least_squares(pl.DataFrame(values).with_columns(y=amounts)).coefficients()["coefficient"]
    np.testing.assert_allclose(actual[1:], LinearRegression().fit(values, amounts).coef_, atol=1e-10)


@pytest.mark.parametrize("level_count", [3, 60])
def test_categories_equal_indicator_columns(level_count):
    rng = np.random.default_rng(4)
    x, codes = rng.normal(size=900), rng.integers(0, level_count, (2, 900))
    amounts = x + codes.sum(axis=0) % 4 + rng.normal(size=900)
    frame = pl.DataFrame({"x": x, "a": codes[0], "b": codes[1], "y": amounts}).with_columns(
        pl.col("a").replace(0, None)
    )
    model = fit_least_squares(frame, nominal=["a", "b"])
    design = np.column_stack([np.ones(900), x, *np.eye(level_count)[codes]])
    np.testing.assert_allclose(predict_values(model, frame), design @ np.linalg.lstsq(design, amounts)[0], atol=1e-9)
    average = pl.DataFrame({"x": [None], "a": -1, "b": None})
    np.testing.assert_allclose(predict_values(model, average), amounts.mean())


@pytest.mark.parametrize("row_count", [200, 2000])
def test_identifier_does_not_absorb_a_numeric_effect(row_count):
    rng = np.random.default_rng(5)
    x = rng.normal(size=row_count)
    frame = pl.DataFrame(
        {"x": x, "id": [f"id{index}" for index in range(row_count)], "y": 3 * x + rng.normal(size=row_count)}
    )
    assert fit_least_squares(frame).coefficients()["coefficient"][1] == pytest.approx(3, abs=0.2)


@pytest.mark.parametrize("class_count", [2, 4])
@pytest.mark.parametrize("spilled", [False, True])
def test_logistic_equals_scikit_learn(class_count, spilled, monkeypatch):
    if spilled:
        monkeypatch.setattr("polars_dm.core.storage.MEMORY_LIMIT_BYTES", 800)
        monkeypatch.setattr(learners, "_VALUES_PER_BATCH", 1000)
    rng = np.random.default_rng(6)
    values, codes = rng.normal(size=(600, 3)) @ rng.normal(size=(3, 3)) * 50, rng.integers(0, 3, 600)
    labels = (values[:, 0] / 50 + codes + rng.normal(size=600)).argsort().argsort() * class_count // 600
    frame = pl.DataFrame(values).with_columns(code=codes, y=labels)
    model = frame.lazy().dm.linear_fit("y", nominal="code")
    design = np.column_stack([StandardScaler().fit_transform(values), np.eye(3)[codes]])
    reference = LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(design, labels)
    np.testing.assert_allclose(
        frame.dm.predict(model, proba=True)[:, -class_count:], reference.predict_proba(design), atol=1e-6
    )
    slopes = model.coefficients().filter(feature="column_0")["coefficient"]
    np.testing.assert_allclose(slopes, reference.coef_[:, 0] / values[:, 0].std(), atol=1e-6)


def test_unpenalized_logistic_equals_statsmodels():
    from statsmodels.discrete.discrete_model import Logit

    rng = np.random.default_rng(7)
    values = rng.normal(5, 2, (400, 2))
    labels = values @ [1, -1] + rng.logistic(size=400) > 0
    actual = pl.DataFrame(values).with_columns(y=labels).dm.linear_fit("y", penalty=0).coefficients()
    expected = Logit(labels, np.column_stack([np.ones(400), values])).fit(disp=0).params
    np.testing.assert_allclose(actual["coefficient"], expected, atol=1e-5)
    assert actual["class"].all()


@pytest.mark.parametrize("penalty", [None, 0])
def test_separable_classes_stay_finite(penalty):
    frame = pl.DataFrame({"x": [1, 2, 3, 4], "y": list("aabb")})
    assert predict_values(frame.dm.linear_fit("y", penalty=penalty), frame).tolist() == list("aabb")


def test_invalid_input_raises():
    with pytest.raises(pdm.DataError, match="regress"):
        pl.DataFrame({"x": [1, 2], "y": [0.5, 1.5]}).dm.linear_fit("y")
    for huge in "xy":
        with pytest.raises(pdm.DataError, match=f"'{huge}' holds values beyond"):
            fit_least_squares(pl.DataFrame({"x": [1.0, 2], "y": [1.0, 2]} | {huge: [1e200, -1e200]}))
    with pytest.raises(pdm.LimitError, match="5,000"):
        fit_least_squares(pl.DataFrame(np.zeros((1, 5001))).with_columns(y=1))
