"""Probability metrics, operating points, reliability and out-of-fold predictions."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn import metrics
from sklearn.calibration import calibration_curve

import polars_dm as pdm
from polars_dm.workflow.evaluation import roc
from tests.support import PartitionedSource
from tests.workflow.decision_data import FEATURES, NEW, TRAIN, predict_probabilities

RECIPE = pdm.Recipe().bayes_fit("default", FEATURES)
MODELS = {"bayes": RECIPE.fit(TRAIN), "tree": TRAIN.dm.tree_fit("default", FEATURES)}
REPORT = NEW.dm.evaluate(MODELS["bayes"])
OUTCOMES = ["true_positive", "false_positive", "false_negative", "true_negative"]


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize("target", ["default", "grade"])
def test_average_precision_and_brier_equal_scikit_learn(target, weight):
    model, weights = TRAIN.dm.tree_fit(target, FEATURES), weight and NEW[weight]
    report = pdm.dm(PartitionedSource(NEW)).evaluate(model, weight=weight)
    probabilities, labels = predict_probabilities(NEW, model), NEW[target].to_numpy()
    scores = probabilities[:, 1] if target == "default" else probabilities
    assert report.brier == pytest.approx(metrics.brier_score_loss(labels, scores, sample_weight=weights))
    expected = metrics.average_precision_score(labels, scores, sample_weight=weights)
    assert report.average_precision == pytest.approx(expected)
    curve = metrics.precision_recall_curve(labels == model.classes[0], probabilities[:, 0], sample_weight=weights)
    table = report.tabulate_thresholds(model.classes[0]).reverse()
    assert np.allclose(table["precision", "recall", "threshold"].to_numpy().T, [curve[0][:-1], curve[1][:-1], curve[2]])


@pytest.mark.parametrize("weights", [{}, {"weight": "w", "frequency": "n"}])
def test_each_threshold_reproduces_its_row(weights):
    model, names = MODELS["tree"], [*(f"{outcome}s" for outcome in OUTCOMES), "precision", "recall", "f1"]
    table = NEW.dm.evaluate(model, **weights).tabulate_thresholds(True)
    for row in table.iter_slices(1):
        report = NEW.dm.evaluate(model, threshold={True: row["threshold"].item()}, **weights)
        assert_frame_equal(report.by_class()[1, names], row[names])
    assert np.allclose(table["lift"], table["recall"] / table["selected"])


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("positive", [False, True])
def test_the_chosen_threshold_is_the_cheapest(name, positive):
    model, rng, actual = MODELS[name], np.random.default_rng(0), (NEW["default"] == positive).to_numpy()
    report, probabilities = NEW.dm.evaluate(model), predict_probabilities(NEW, model)[:, int(positive)]

    def compute_cost(selected, values):
        return np.select([selected & actual, selected, actual], values[:3], values[3]).sum()

    for scale in (1e-4, 0.2, 1, 7, 1e4):
        values = [-scale * rng.random(), 1.0, scale, -rng.random()]
        costs = dict(zip(OUTCOMES, values, strict=True))
        predicted = NEW.dm.predict(model, threshold=report.choose_threshold(positive, costs=costs))["prediction"]
        totals = [compute_cost(probabilities >= value, values) for value in [*np.unique(probabilities), 1]]
        assert compute_cost((predicted == positive).to_numpy(), values) == pytest.approx(min(totals))
        assert np.allclose(report.tabulate_thresholds(positive, costs=costs)["cost"].reverse(), totals[:-1])


def test_thresholds_of_a_coarsened_curve_are_exact(monkeypatch):
    monkeypatch.setattr(roc, "MAX_ROC_POINTS", 40)
    report, probabilities = NEW.dm.evaluate(MODELS["bayes"]), predict_probabilities(NEW, MODELS["bayes"])[:, 1]
    table = report.tabulate_thresholds(True)
    assert table.height < 40
    assert np.allclose(table["selected"], [(probabilities >= value).mean() for value in table["threshold"]])
    errors = ((probabilities >= report.choose_threshold(True)[True]) != NEW["default"].to_numpy()).sum()
    assert errors == (table["false_positives"] + table["false_negatives"]).min()


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("bins", [1, 7, 10])
def test_reliability_equals_scikit_learn(name, bins):
    table = NEW.dm.evaluate(MODELS[name], frequency="n").tabulate_reliability(True, bins)
    repeated = NEW[np.repeat(np.arange(NEW.height), NEW["n"])]
    probabilities = predict_probabilities(repeated, MODELS[name])[:, 1]
    expected = calibration_curve(repeated["default"], probabilities, n_bins=bins, strategy="quantile")
    assert np.allclose(table["observed", "predicted"].to_numpy().T, expected)
    assert table["rows"].sum() == repeated.height


@pytest.mark.parametrize("options", [{}, {"order_by": "z"}, {"threshold": {True: 0.1}}], ids=str)
def test_out_of_fold_predictions_come_from_each_folds_model(options):
    report = TRAIN.dm.cross_validate(RECIPE, 3, keep_predictions=True, **options)
    rows, precisions, fold = report.predictions("p"), [], pl.col("p_fold")
    assert_frame_equal(rows[TRAIN.columns], TRAIN)
    for index in range(3):
        model = RECIPE.fit(rows.filter(fold.fill_null(-1) < index if "order_by" in options else fold != index))
        held_out = rows.filter(fold == index).drop("p_fold")
        expected = held_out[TRAIN.columns].dm.predict(model, "p", proba=True, threshold=options.get("threshold"))
        assert_frame_equal(held_out, expected)
        precisions.append(metrics.average_precision_score(held_out["default"], held_out["p_proba_True"]))
    assert report.average_precision == pytest.approx(np.mean(precisions))
    assert report.accuracy == (rows["p"] == rows["default"]).mean()
    assert report.tabulate_thresholds(True)["true_positives"][-1] == rows.drop_nulls("p")["default"].sum()
    assert report.roc()["threshold"].is_null().all()


def test_a_class_absent_from_a_folds_training_rows_has_probability_zero():
    frame = pl.LazyFrame({"x": range(9), "y": list("aaaabbbbc"), "part": list("uvuvuvuvu")})
    rows = frame.dm.cross_validate(pdm.Recipe().bayes_fit("y"), "part", keep_predictions=True).predictions().collect()
    assert rows["prediction_fold"].to_list() == list("uvuvuvuvu")
    assert rows["prediction_proba_c"][-1] == 0
    assert np.allclose(rows.select("^prediction_proba_.*$").sum_horizontal(), 1)


@pytest.mark.parametrize("method", ["plot_precision_recall", "plot_lift", "plot_reliability"])
def test_plots_render(method):
    vl_convert = pytest.importorskip("vl_convert")
    assert "of default = True" in vl_convert.vegalite_to_svg(getattr(REPORT, method)(True).to_json())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: REPORT.tabulate_thresholds("yes"), r"positive must be .*\[False, True\]"),
        (lambda: REPORT.choose_threshold(True, costs={"fp": 1}), "each key of costs"),
        (lambda: REPORT.choose_threshold(True, costs=(1, 5)), "costs must be a mapping"),
        (lambda: REPORT.choose_threshold(True, costs={"false_negative": 5}), "'false_positive'] must exceed"),
        (lambda: REPORT.choose_threshold(True, costs={"false_negative": np.nan}), "finite number"),
        (lambda: REPORT.tabulate_reliability(True, 0), "bins must be"),
        (REPORT.predictions, "keep_predictions=True"),
        (lambda: NEW.dm.evaluate(MODELS["tree"], threshold=0.2), "evaluate: threshold must be a mapping"),
        (lambda: NEW.dm.evaluate(MODELS["tree"], threshold={"yes": 0.2}), "evaluate: threshold names 'yes'"),
    ],
)
def test_invalid_arguments_raise(call, message):
    with pytest.raises(pdm.OptionError, match=message):
        call()
