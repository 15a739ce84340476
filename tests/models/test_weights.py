import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.naive_bayes import CategoricalNB, GaussianNB
from sklearn.preprocessing import StandardScaler

import polars_dm as pdm
from polars_dm.core.source import as_source
from polars_dm.models.weights import WeightColumns
from tests.support import PartitionedSource


@pytest.mark.parametrize("option", ["weight", "frequency"])
@pytest.mark.parametrize("value", [-1.0, None, float("nan"), float("inf")])
def test_invalid_values_are_named(option, value):
    columns = WeightColumns(**{option: "^w$"})
    columns.check_values(as_source("fit", pl.LazyFrame({"^w$": [1.0, 0.0]})))
    with pytest.raises(pdm.DataError, match=f"{option} column .* holds {value}"):
        columns.check_values(as_source("fit", pl.LazyFrame({"^w$": [1.0, value]})))


def make_frame(row_count=400):
    rng = np.random.default_rng(0)
    x, rating, code = rng.normal(size=row_count), rng.integers(0, 6, row_count), rng.integers(0, 4, row_count)
    amount = x + 2 * (rating % 2) + code + rng.normal(size=row_count)
    return pl.DataFrame(
        {
            "x": x,
            "rating": rating,
            "code": pl.Series(list("abcd")).gather(code),
            "sparse": pl.Series(np.where(rng.random(row_count) < 0.3, np.nan, 1e9 + amount)),
            "constant": 0.1,
            "amount": amount,
            "binary": amount > 3.5,
            "label": np.digitize(amount, [1, 4]),
            "count": rng.integers(0, 5, row_count),
            "w": rng.lognormal(size=row_count),
        }
    )


FRAME = make_frame()
FEATURES = ["x", "rating", "code", "sparse", "constant"]
CLASSIFIERS = [("bayes_fit", "binary", None), ("bayes_fit", "label", None), ("linear_fit", "label", None)]
MODELS = [*CLASSIFIERS, ("linear_fit", "binary", None), ("linear_fit", "amount", "regress")]


def fit_model(frame, method, target, task, features=FEATURES, **options):
    return getattr(pdm.dm(frame), method)(target, features, task=task, **options)


def predict_scores(model):
    scored = FRAME.dm.predict(model, proba=bool(model.classes))
    return scored[:, -(len(model.classes) or 1) :].to_numpy()


@pytest.mark.parametrize("case", MODELS)
@pytest.mark.parametrize("options", [{}, {"weight": "w"}])
def test_frequency_equals_repeated_rows(case, options, tmp_path):
    repeated = FRAME[np.arange(FRAME.height).repeat(FRAME["count"])]
    expected = fit_model(repeated, *case, **options)
    fit_model(PartitionedSource(FRAME), *case, frequency="count", **options).save(tmp_path / "model.json")
    actual = pdm.load(tmp_path / "model.json")
    np.testing.assert_allclose(predict_scores(actual), predict_scores(expected), atol=1e-5)
    assert actual.n_rows == repeated.height
    assert actual.output.class_rows.tolist() == expected.output.class_rows.tolist()
    assert [each.missing_rate for each in actual.inputs] == [each.missing_rate for each in expected.inputs]


@pytest.mark.parametrize("case", MODELS)
def test_weight_is_scale_invariant(case):
    expected = predict_scores(fit_model(FRAME, *case, weight="count"))
    for factor in (1e-30, 1000):
        scaled = FRAME.with_columns(pl.col("count") * factor)
        actual = predict_scores(fit_model(scaled.lazy(), *case, weight="count"))
        np.testing.assert_allclose(actual, expected, atol=1e-5)
    uniform = fit_model(FRAME.with_columns(w=0.3), *case, weight="w")
    np.testing.assert_allclose(predict_scores(uniform), predict_scores(fit_model(FRAME, *case)), atol=1e-5)


@pytest.mark.parametrize("case", CLASSIFIERS)
def test_balanced_class_weight_equals_inverse_class_counts(case):
    expected = fit_model(FRAME.with_columns(w=1 / pl.len().over(case[1])), *case, weight="w")
    actual = fit_model(FRAME, *case, class_weight="balanced")
    np.testing.assert_allclose(predict_scores(actual), predict_scores(expected), atol=1e-5)


def test_linear_models_equal_scikit_learn():
    weights, values = (FRAME["w"] / FRAME["w"].mean()).to_numpy(), FRAME["x", "rating"].to_numpy()
    scaled = StandardScaler().fit(values, sample_weight=weights).transform(values)
    design, features = np.hstack([scaled, FRAME["code"].to_dummies().to_numpy()]), FEATURES[:3]
    ridge = Ridge(5).fit(design, FRAME["amount"], weights)
    model = fit_model(FRAME, "linear_fit", "amount", "regress", features, weight="w", penalty=5)
    np.testing.assert_allclose(predict_scores(model)[:, 0], ridge.predict(design), atol=1e-9)
    logistic = LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(design, FRAME["label"], weights)
    model = fit_model(FRAME, "linear_fit", "label", None, features, weight="w")
    np.testing.assert_allclose(predict_scores(model), logistic.predict_proba(design), atol=1e-6)


@pytest.mark.parametrize(("feature", "nominal"), [("x", None), ("rating", "rating")])
def test_naive_bayes_equals_scikit_learn(feature, nominal):
    weights = FRAME["w"].to_numpy() * np.where(FRAME["label"] == 2, 3, 1)
    weights /= weights.mean()
    prior = (np.bincount(FRAME["label"], weights) + 1) / (FRAME.height + 3)
    peer = CategoricalNB(class_prior=prior) if nominal else GaussianNB(priors=prior, var_smoothing=0)
    values = FRAME.select(feature).to_numpy()
    options = {"weight": "w", "class_weight": {2: 3}, "nominal": nominal}
    model = fit_model(FRAME, "bayes_fit", "label", None, feature, **options)
    expected = peer.fit(values, FRAME["label"], weights).predict_proba(values)
    np.testing.assert_allclose(predict_scores(model), expected, atol=1e-9)


@pytest.mark.parametrize("method", ["bayes_fit", "linear_fit"])
def test_weight_columns_are_validated_and_are_no_features(method):
    frame = FRAME.select("x", "binary", "w", "count")
    assert fit_model(frame, method, "binary", None, None, weight="w", frequency="count").features == ["x"]
    for error, message, options in [
        (pdm.DataError, "must be an integer", {"frequency": "w"}),
        (pdm.DataError, "nonzero weight", {"weight": "zero"}),
        (pdm.DataError, "holds None", {"weight": "null"}),
        (pdm.ColumnError, "no column 'absent'", {"weight": "absent"}),
        (pdm.DtypeError, "numbers are needed", {"weight": "code"}),
        (pdm.OptionError, "other than the target", {"frequency": "binary"}),
        (pdm.OptionError, "names 'yes'", {"class_weight": {"yes": 2}}),
    ]:
        with pytest.raises(error, match=message):
            fit_model(FRAME.with_columns(zero=0, null=None), method, "binary", None, "x", **options)
