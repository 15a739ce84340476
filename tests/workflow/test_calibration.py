"""`calibrate_model` against scikit-learn, and the pipeline that it returns."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator

import polars_dm as pdm
from tests.support import PartitionedSource, list_plan_violations, save_and_load
from tests.workflow.decision_data import FEATURES, HELD_OUT, NEW, TRAIN, predict_probabilities

METHODS = ["isotonic", "sigmoid"]
BAYES = TRAIN.dm.bayes_fit("default", FEATURES)


class IdentityClassifier(ClassifierMixin, BaseEstimator):
    """Its features are its probabilities."""

    def fit(self, x, y):
        self.classes_ = np.unique(y)
        return self

    def predict_proba(self, x):
        return x

    def predict(self, x):
        return self.classes_[x.argmax(axis=1)]


def calibrate_with_sklearn(probabilities, labels, method, weights=None):
    frozen = FrozenEstimator(IdentityClassifier().fit(probabilities, labels))
    return CalibratedClassifierCV(frozen, method=method).fit(probabilities, labels, sample_weight=weights)


@pytest.mark.filterwarnings("ignore:.*sample_weight")
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("target", ["default", "grade"])
@pytest.mark.parametrize(("learner", "weight"), [("tree_fit", None), ("bayes_fit", "w"), ("knn_fit", None)])
def test_calibration_equals_scikit_learn(method, target, learner, weight):
    model = getattr(pdm.Recipe().impute("x", "mean"), learner)(target, FEATURES).fit(TRAIN)
    calibrated = pdm.dm(PartitionedSource(HELD_OUT)).calibrate_model(model, method, weight=weight)
    weights = weight and (HELD_OUT["w"] / HELD_OUT["w"].mean()).to_numpy()
    reference = calibrate_with_sklearn(predict_probabilities(HELD_OUT, model), HELD_OUT[target], method, weights)
    expected, actual = (
        reference.predict_proba(predict_probabilities(NEW, model)),
        predict_probabilities(NEW, calibrated),
    )
    assert np.allclose(actual, expected, rtol=0, atol=1e-12 if method == "isotonic" else 1e-4)
    assert NEW.dm.predict(calibrated)["prediction"].to_list() == reference.classes_[actual.argmax(axis=1)].tolist()


@pytest.mark.parametrize("method", METHODS)
def test_a_recipe_is_calibrated_on_out_of_fold_probabilities(method):
    recipe = pdm.Recipe().bayes_fit("grade", FEATURES)
    rows = TRAIN.dm.cross_validate(recipe, 5, keep_predictions=True).predictions()
    reference = calibrate_with_sklearn(rows.select("^prediction_proba_.*$").to_numpy(), rows["grade"], method)
    expected = reference.predict_proba(predict_probabilities(NEW, recipe.fit(TRAIN)))
    assert np.allclose(predict_probabilities(NEW, TRAIN.dm.calibrate_model(recipe, method)), expected, atol=1e-4)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("target", ["default", "grade"])
def test_the_pipeline_is_saved_and_streams_natively(method, target, tmp_path):
    calibrated = HELD_OUT.dm.calibrate_model(TRAIN.dm.tree_fit(target, FEATURES), method)
    query = NEW.lazy().dm.predict(save_and_load(calibrated, tmp_path), proba=True, explain=True)
    assert not list_plan_violations(query)
    assert_frame_equal(query.collect(), NEW.dm.predict(calibrated, proba=True, explain=True))
    assert NEW.dm.evaluate(calibrated).accuracy == (query.collect()["prediction"] == NEW[target]).mean()


@pytest.mark.parametrize("method", METHODS)
def test_frequencies_equal_repeated_rows_and_recalibration_replaces(method):
    repeated = HELD_OUT[np.repeat(np.arange(HELD_OUT.height), HELD_OUT["n"])]
    recalibrated = HELD_OUT.dm.calibrate_model(NEW.dm.calibrate_model(BAYES), method, frequency="n")
    expected = predict_probabilities(NEW, repeated.dm.calibrate_model(BAYES, method))
    assert np.allclose(predict_probabilities(NEW, recalibrated), expected)


@pytest.mark.parametrize("method", METHODS)
def test_a_constant_model_is_calibrated_to_the_prevalence(method):
    calibrated = HELD_OUT.dm.calibrate_model(TRAIN.dm.tree_fit("default", FEATURES, max_depth=0), method)
    assert np.allclose(predict_probabilities(NEW, calibrated)[:, 1], HELD_OUT["default"].mean(), atol=2e-3)


def test_separable_classes_give_platts_targets():
    frame = pl.DataFrame({"x": [0] * 8 + [9] * 3, "y": [False] * 8 + [True] * 3})
    calibrated = frame.dm.calibrate_model(frame.dm.knn_fit("y", k=1), "sigmoid")
    assert predict_probabilities(frame, calibrated)[[0, -1], 1] == pytest.approx([1 / 10, 4 / 5])


@pytest.mark.parametrize(
    ("frame", "model", "options", "message"),
    [
        (HELD_OUT, BAYES, {"method": "platt"}, "method must be"),
        (HELD_OUT, BAYES, {"folds": 3}, "need an unfitted Recipe"),
        (HELD_OUT, "model.json", {}, "must be a fitted model"),
        (HELD_OUT, pdm.Recipe().bayes_fit("default"), {"weight": "w"}, "to the recipe's model"),
        (HELD_OUT, pdm.Recipe().linear_fit("amount", ["z"], task="regress"), {}, "must be a classifier"),
        (HELD_OUT.filter("default"), BAYES, {}, "no held-out row has the class False"),
    ],
)
def test_invalid_arguments_raise(frame, model, options, message):
    with pytest.raises(pdm.DmError, match=f"calibrate_model: .*{message}"):
        frame.dm.calibrate_model(model, **options)
