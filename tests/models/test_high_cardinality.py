import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import r2_score
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import polars_dm as pdm
from polars_dm.models.kmeans import learner as kmeans_learner
from polars_dm.models.linear import learner as linear_learner


def make_frame(level_count, row_count, seed=0):
    """`effect` is determined by `code`; `other` has as many levels, and no relation to anything."""
    effects, rng = np.random.default_rng(99).normal(size=level_count), np.random.default_rng(seed)
    codes, others = rng.integers(0, level_count, (2, row_count))
    x, noise = rng.normal(size=(2, row_count))
    frame = pl.DataFrame({"code": codes, "other": others, "x": x, "noise": noise, "effect": effects[codes]})
    return frame.with_columns(pl.format("level{}", pl.col(name)).alias(name) for name in ("code", "other"))


def predict_values(model, frame):
    return frame.dm.predict(model)["prediction"].to_numpy()


@pytest.mark.parametrize("level_count", [1_000, 20_000])
@pytest.mark.parametrize("features", [["code"], ["code", "x", "other"]])
def test_least_squares_fits_a_target_that_levels_determine(level_count, features):
    frame = make_frame(level_count, 3 * level_count)
    model = frame.lazy().dm.linear_fit("effect", features, task="regress")
    assert r2_score(frame["effect"], predict_values(model, frame)) > 0.9999


@pytest.mark.parametrize(("method", "options"), [("linear_fit", {}), ("bayes_fit", {}), ("knn_fit", {"k": 1})])
def test_classifiers_fit_a_class_that_levels_determine(method, options):
    frame = make_frame(2_000, 4_000).select("code", y=pl.col("effect") > 0)
    model = getattr(frame.dm, method)("y", **options)
    np.testing.assert_array_equal(predict_values(model, frame), frame["y"].to_numpy())


@pytest.mark.parametrize("signal", [0, 0.5, 2])
def test_shrinkage_predicts_as_well_as_the_true_variance_ratio(signal):
    train, test = (
        make_frame(1_000, 4_000, seed).with_columns(y=pl.col("x") + signal * pl.col("effect") + pl.col("noise"))
        for seed in (1, 2)
    )
    model = train.dm.linear_fit("y", ["x", "code", "other"], task="regress")
    oracle = train.dm.linear_fit("y", ["x", "code"] if signal else "x", task="regress", penalty=(signal or 1) ** -2)
    actual, expected = (np.mean((predict_values(each, test) - test["y"].to_numpy()) ** 2) for each in (model, oracle))
    assert actual < 1.02 * expected


def test_uneven_weights_do_not_turn_noise_into_level_effects():
    frame = make_frame(1_000, 10_000).with_columns(w=pl.col("x").exp())
    model = frame.dm.linear_fit("noise", "code", task="regress", weight="w")
    assert predict_values(model, frame).std() < 0.1
    model = frame.dm.linear_fit("effect", "code", task="regress", weight="w")
    assert r2_score(frame["effect"], predict_values(model, frame)) > 0.9999


def test_a_number_that_is_constant_within_levels_keeps_its_effect():
    frame = make_frame(1_000, 5_000).with_columns(y=3 * pl.col("effect"))
    model = frame.dm.linear_fit("y", ["code", "effect"], task="regress")
    assert predict_values(model, pl.DataFrame({"code": "unseen", "effect": [2.0]})) == pytest.approx(6)


def test_explicit_penalty_equals_scikit_learn():
    frame = make_frame(300, 3_000).with_columns(y=pl.col("x") + pl.col("effect") + pl.col("noise"))
    frame = frame.with_columns(label=pl.col("y") > 0, small=pl.col("code").str.tail(1))
    features = ["code", "small", "other", "x"]
    indicators = OneHotEncoder(sparse_output=False).fit_transform(frame[features[:3]])
    design = np.hstack([indicators, StandardScaler().fit_transform(frame[["x"]])])
    model = frame.dm.linear_fit("y", features, task="regress", penalty=2)
    expected = Ridge(2).fit(design, frame["y"]).predict(design)
    np.testing.assert_allclose(predict_values(model, frame), expected, atol=1e-6)
    model = frame.dm.linear_fit("y", features, task="regress", penalty=0)
    np.testing.assert_allclose(design.T @ (predict_values(model, frame) - frame["y"].to_numpy()), 0, atol=1e-5)
    actual = frame.dm.predict(frame.dm.linear_fit("label", features), proba=True)[:, -2:]
    peer = LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(design, frame["label"])
    np.testing.assert_allclose(actual, peer.predict_proba(design), atol=1e-5)


def test_frequency_equals_repeated_rows():
    frame = make_frame(400, 1_500).with_columns(y=pl.col("effect") + pl.col("noise"), count=pl.int_range(pl.len()) % 3)
    repeated = frame[np.arange(frame.height).repeat(frame["count"])]
    actual = frame.dm.linear_fit("y", ["x", "code"], task="regress", frequency="count")
    expected = repeated.dm.linear_fit("y", ["x", "code"], task="regress")
    np.testing.assert_allclose(predict_values(actual, frame), predict_values(expected, frame), atol=1e-6)


def test_kmeans_separates_groups_of_levels():
    codes = np.arange(600).repeat(3)
    frame = pl.DataFrame({"code": codes, "group": codes % 2})
    model = frame.dm.kmeans_fit(k=2, nominal=["code", "group"])
    assert predict_values(model, pl.DataFrame({"code": [0, 1, 2, 3], "group": -1})).tolist() in (
        [0, 1, 0, 1],
        [1, 0, 1, 0],
    )


def test_levels_past_the_limit_are_an_error_and_identifiers_are_not(monkeypatch):
    monkeypatch.setattr(linear_learner, "MAX_COEFFICIENTS", 500)
    monkeypatch.setattr(kmeans_learner, "MAX_LEVEL_FRACTIONS", 1_000)
    frame = make_frame(600, 3_000).with_row_index("id")
    with pytest.raises(pdm.LimitError, match="Exclude column 'code'"):
        frame.dm.linear_fit("effect", ["x", "code"], task="regress")
    with pytest.raises(pdm.LimitError, match=r"limit of 500 for k=2\. Exclude column 'code'"):
        frame.dm.kmeans_fit(["x", "code"], 2)
    model = frame.dm.linear_fit("effect", ["x", "id"], task="regress", nominal="id")
    assert model.coefficients()["feature"].to_list() == [None, "x"]
