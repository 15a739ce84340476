import numpy as np
import polars as pl
import pytest
from scipy.special import softmax
from sklearn.naive_bayes import CategoricalNB, GaussianNB

import polars_dm as pdm
from polars_dm.models.naive_bayes import learner
from tests.support import PartitionedSource


def predict_probabilities(model, frame):
    return frame.dm.predict(model, proba=True)[:, -len(model.classes) :].to_numpy()


@pytest.mark.parametrize(("class_count", "width"), [(2, 3), (4, 3), (120, 7), (3, 120)])
def test_mixed_columns_equal_scikit_learn(class_count, width):
    rng = np.random.default_rng(class_count)
    labels = rng.integers(0, class_count, 2000)
    numbers = (rng.normal(size=(2000, width)) + labels[:, None] / class_count) * 10.0 ** rng.integers(-9, 9, width)
    codes = (labels + rng.integers(0, 3, 2000))[:, None] % 5
    frame = pl.DataFrame(numbers).with_columns(code=codes[:, 0], y=labels)
    model = frame.dm.bayes_fit("y", task="classify", nominal="code", smoothing=0.5)
    prior = (np.bincount(labels) + 0.5) / (2000 + 0.5 * class_count)
    gaussian = GaussianNB(priors=prior, var_smoothing=0).fit(numbers, labels)
    categorical = CategoricalNB(alpha=0.5, class_prior=prior).fit(codes, labels)
    log_joint = gaussian.predict_joint_log_proba(numbers) + categorical.predict_joint_log_proba(codes) - np.log(prior)
    np.testing.assert_allclose(predict_probabilities(model, frame), softmax(log_joint, axis=1), atol=1e-10)
    np.testing.assert_array_equal(frame.select(model.expr()).to_series(), log_joint.argmax(axis=1))
    summary = model.summary().drop_nulls("mean")
    np.testing.assert_allclose(summary["mean"], gaussian.theta_.T.ravel())
    np.testing.assert_allclose(summary["std"], np.sqrt(gaussian.var_.T.ravel()))


def test_unseen_and_missing_values_give_the_smoothed_prior():
    model = pl.DataFrame({"x": ["r", "r", "g"], "z": [1.0, 2, 9], "y": ["u", "u", "v"]}).dm.bayes_fit("y")
    np.testing.assert_allclose(
        predict_probabilities(model, pl.DataFrame({"x": ["b", None], "z": [None, np.nan]})), [[0.6, 0.4]] * 2
    )


def test_constant_or_all_missing_class_has_nonzero_probability():
    frame = pl.DataFrame({"x": [0, 0, 0, 5, 9, None], "y": list("aaabbc")})
    actual = predict_probabilities(frame.dm.bayes_fit("y"), pl.DataFrame({"x": [0.01, 7]}))
    assert actual.argmax(axis=1).tolist() == [0, 1] and actual.min() > 0


def test_tied_classes_go_to_the_first():
    for classes in ("ba", "cba"):
        frame = pl.DataFrame({"x": 0.1, "y": list(classes)})
        assert set(frame.dm.predict(frame.dm.bayes_fit("y"))["prediction"]) == {"a"}


def make_multimodal_frame(row_count):
    """The class is the parity of `digit`, which no Gaussian describes, with 10% label noise."""
    rng = np.random.default_rng(0)
    digit = rng.integers(0, 10, row_count)
    labels = (digit + (rng.random(row_count) < 0.1)) % 2
    return pl.DataFrame({"digit": digit, "gaussian": (rng.normal(size=row_count) + labels).round(1), "y": labels})


def test_only_non_gaussian_features_are_discretized(tmp_path):
    frame = make_multimodal_frame(3000)
    model = frame.dm.bayes_fit("y")
    prior = (np.bincount(frame["y"]) + 1) / 3002
    log_joint = (
        GaussianNB(priors=prior, var_smoothing=0)
        .fit(frame[["gaussian"]], frame["y"])
        .predict_joint_log_proba(frame[["gaussian"]])
    )
    categorical = CategoricalNB(class_prior=prior).fit(frame[["digit"]], frame["y"])
    log_joint += categorical.predict_joint_log_proba(frame[["digit"]]) - np.log(prior)
    np.testing.assert_allclose(predict_probabilities(model, frame), softmax(log_joint, axis=1), atol=1e-10)
    assert model.summary().filter(feature="digit")["level"].unique(maintain_order=True)[:2].to_list() == [
        "(-inf, 0.5]",
        "(0.5, 1.5]",
    ]
    model.save(tmp_path / "model.json")
    out_of_range = pl.DataFrame({"digit": [-np.inf, -3, 0, None], "gaussian": None})
    actual = predict_probabilities(pdm.load(tmp_path / "model.json"), out_of_range)
    np.testing.assert_allclose(actual, [actual[2], actual[2], actual[2], prior])
    assert frame.dm.evaluate(frame.dm.bayes_fit("y", intervals=False)).accuracy < 0.75


def test_high_cardinality_features_stay_gaussian():
    frame = make_multimodal_frame(3000).with_columns(pl.col("digit") + pl.int_range(3000) / 1e6)
    assert not frame.dm.bayes_fit("y").intervals


def test_intervals_do_not_depend_on_row_order_or_partitions():
    frame = make_multimodal_frame(100_000).with_columns(pl.col("digit") * 100 + pl.int_range(100_000) % 97)
    (expected,) = frame.dm.bayes_fit("y").intervals
    assert len(expected.counts) == 64
    for other in (frame.sort("digit").lazy(), PartitionedSource(frame)):
        (actual,) = pdm.dm(other).bayes_fit("y").intervals
        np.testing.assert_array_equal(actual.edges, expected.edges)
        np.testing.assert_array_equal(actual.counts, expected.counts)


def test_invalid_input_raises(monkeypatch):
    frame = pl.DataFrame({"id": list("abcdef"), "y": [1, 2, 3] * 2})
    with pytest.raises(pdm.OptionError, match="smoothing"):
        frame.dm.bayes_fit("y", smoothing=0)
    with pytest.raises(pdm.DataError, match="fractions"):
        frame.with_columns(y=0.5).dm.bayes_fit("y")
    monkeypatch.setattr(learner, "MAX_COUNTS", 10)
    with pytest.raises(pdm.LimitError, match="'id'"):
        frame.dm.bayes_fit("y")
