"""Weighted metrics, ranking metrics over folds, and the sample of the regression plot."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn import metrics

import polars_dm as pdm
from polars_dm.workflow.evaluation import evaluator
from tests.support import PartitionedSource
from tests.workflow.evaluation.test_evaluator import CLASSIFIERS, TEST, TRAIN, assert_metrics_equal

RNG = np.random.default_rng(0)
WEIGHTED = TEST.with_columns(w=RNG.exponential(size=500), n=RNG.integers(0, 5, 500))
REGRESSION = pdm.Recipe().linear_fit("amount", ["x", "z"], task="regress")
CLASS_TABLES = ("summary", "by_group", "by_class", "confusion", "roc")


def repeat_rows(frame):
    return frame[np.repeat(np.arange(frame.height), frame["n"])]


def get_plotted_points(report):
    return pl.DataFrame(report.plot().layer[0].data.values)


@pytest.mark.parametrize("convert", [pl.DataFrame.clone, PartitionedSource])
@pytest.mark.parametrize("scale", [1, 1e-200, 1e130])
def test_weighted_classification_equals_scikit_learn(convert, scale):
    pipeline = CLASSIFIERS["bayes"].fit(TRAIN)
    report = pdm.dm(convert(WEIGHTED.with_columns(pl.col("w") * scale))).evaluate(pipeline, weight="w")
    scored = WEIGHTED.dm.predict(pipeline, proba=True)
    y, predicted = scored["y"].to_numpy(), scored["prediction"].to_numpy()
    probabilities = scored.select("^prediction_proba_.*$").to_numpy()
    options = {"sample_weight": (scored["w"] / scored["w"].mean()).to_numpy()}
    expected = {
        "rows": 500,
        "accuracy": metrics.accuracy_score(y, predicted, **options),
        "baseline": metrics.accuracy_score(y, [TRAIN["y"].mode()[0]] * 500, **options),
        "kappa": metrics.cohen_kappa_score(y, predicted, **options),
        "roc_auc": metrics.roc_auc_score(y, probabilities, multi_class="ovr", **options),
        "log_loss": metrics.log_loss(y, probabilities, **options),
    }
    assert_metrics_equal(report.summary().row(0, named=True), expected)
    assert np.allclose(report.confusion().drop("actual"), metrics.confusion_matrix(y, predicted, **options))
    counts = report.by_class()["true_negatives", "false_positives", "false_negatives", "true_positives"]
    assert np.allclose(counts, metrics.multilabel_confusion_matrix(y, predicted, **options).reshape(3, 4))
    rates = metrics.precision_recall_fscore_support(y, predicted, average=None, **options)[:3]
    assert np.allclose(report.by_class()["precision", "recall", "f1"].to_numpy().T, rates)
    curve = metrics.roc_curve(y == "b", probabilities[:, 1], drop_intermediate=False, **options)
    assert np.allclose(report.roc().filter(pl.col("class") == "b").drop("class").to_numpy().T, curve)


@pytest.mark.parametrize("convert", [pl.DataFrame.clone, PartitionedSource])
def test_weighted_regression_equals_scikit_learn(convert):
    pipeline = REGRESSION.fit(TRAIN)
    report = pdm.dm(convert(WEIGHTED)).evaluate(pipeline, weight="w")
    y, predicted = WEIGHTED["amount"], WEIGHTED.dm.predict(pipeline)["prediction"]
    options = {"sample_weight": WEIGHTED["w"]}
    expected = {
        "mae": metrics.mean_absolute_error(y, predicted, **options),
        "rmse": metrics.root_mean_squared_error(y, predicted, **options),
        "baseline": metrics.root_mean_squared_error(y, [TRAIN["amount"].mean()] * 500, **options),
        "r2": metrics.r2_score(y, predicted, **options),
    }
    assert_metrics_equal(report.summary().row(0, named=True), expected)


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize(("recipe", "tables"), [(CLASSIFIERS["bayes"], CLASS_TABLES), (REGRESSION, CLASS_TABLES[:2])])
def test_frequencies_equal_repeated_rows(recipe, tables, weight):
    pipeline = recipe.fit(TRAIN)
    report = WEIGHTED.lazy().dm.evaluate(pipeline, "region", weight=weight, frequency="n")
    expected = repeat_rows(WEIGHTED).dm.evaluate(pipeline, "region", weight=weight)
    for table in tables:
        assert_frame_equal(getattr(report, table)(), getattr(expected, table)())


@pytest.mark.parametrize(
    ("value", "options", "message"),
    [
        (-1, {"weight": "w"}, "weight column 'w' holds -1"),
        (None, {"weight": "w"}, "holds None"),
        (0.5, {"frequency": "w"}, "must be an integer"),
        (0, {"weight": "w"}, "positive weight"),
        ("1", {"weight": "w"}, "column 'w' is String"),
        (1, {"weight": "amount"}, "other than the target"),
        (1, {"frequency": "absent"}, "no column 'absent'"),
    ],
)
def test_invalid_weights(value, options, message):
    with pytest.raises(pdm.DmError, match=f"evaluate: .*{message}"):
        TEST.with_columns(w=pl.lit(value)).dm.evaluate(REGRESSION.fit(TRAIN), **options)


def test_cross_validate_uses_the_weight_of_the_recipe_but_not_its_class_weight():
    frame = WEIGHTED.with_columns(fold=pl.int_range(500) % 2)
    recipe = pdm.Recipe().tree_fit("y", ["x", "z"], weight="w", class_weight="balanced")
    expected = [
        frame.filter(fold=fold).dm.evaluate(recipe.fit(frame.remove(fold=fold)), weight="w").summary()
        for fold in (0, 1)
    ]
    assert_frame_equal(frame.dm.cross_validate(recipe, "fold").by_group().drop("fold"), pl.concat(expected))


def test_ranking_metrics_of_a_constant_model():
    frame = pl.DataFrame({"x": "u", "y": [0] * 23 + [1] * 7})
    recipe = pdm.Recipe().bayes_fit("y")
    report = frame.dm.cross_validate(recipe)
    assert [report.roc_auc, *report.by_class()["roc_auc"]] == [0.5] * 3
    assert report.roc()["false_positive_rate"].equals(report.roc()["true_positive_rate"])
    leave_one_out = frame.dm.cross_validate(recipe, 30)
    assert [leave_one_out.roc_auc, *leave_one_out.by_class()["roc_auc"]] == [None] * 3
    assert leave_one_out.roc().is_empty() and leave_one_out.plot().to_dict()


def test_the_mean_curve_has_the_mean_area():
    report = TRAIN.dm.cross_validate(CLASSIFIERS["knn"], 4)
    for label, area in report.by_class()["class", "roc_auc"].rows():
        _, false_rates, true_rates, _ = report.roc().filter(pl.col("class") == label)
        assert np.trapezoid(true_rates, false_rates) == pytest.approx(area)
    assert report.roc_auc == pytest.approx(report.by_group()["roc_auc"].mean())


def test_the_regression_plot_is_a_uniform_sample_of_rows(monkeypatch):
    counts = pl.DataFrame({"x": 1, "y": range(3001), "n": [12_000] + [1] * 3000})
    rows = repeat_rows(counts)
    model = rows.dm.linear_fit("y", "x", task="regress")
    expected = get_plotted_points(rows.dm.evaluate(model))
    for points in (expected, get_plotted_points(counts.dm.evaluate(model, frequency="n"))):
        assert points.height == 2000 and (points["actual"] == 0).mean() == pytest.approx(0.8, abs=0.03)
    monkeypatch.setattr(evaluator, "_MAX_BATCH_VALUES", 4000)
    assert_frame_equal(get_plotted_points(rows.lazy().dm.evaluate(model)), expected)


def test_cross_validate_spreads_the_copies_of_a_row_over_the_folds():
    counts = pl.DataFrame({"x": list("uuvv"), "y": [0, 1, 0, 1], "n": [800, 200, 200, 800]})
    report = counts.dm.cross_validate(pdm.Recipe().bayes_fit("y", frequency="n"))
    assert (report.rows, report.accuracy) == (2000, 0.8)
    assert report.by_group()["rows"].is_between(150, 250).all()


def test_frequencies_of_noise_score_at_chance():
    positives = np.random.default_rng(0).binomial(20, 0.5, 300)
    counts = pl.DataFrame({"x": [*range(300)] * 2, "y": [0] * 300 + [1] * 300, "n": [*positives, *20 - positives]})
    report = counts.dm.cross_validate(pdm.Recipe().bayes_fit("y", nominal="x", frequency="n"))
    assert report.accuracy == pytest.approx(0.5, abs=0.04)
