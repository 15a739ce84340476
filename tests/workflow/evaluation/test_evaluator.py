import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn import metrics

import polars_dm as pdm
from polars_dm.workflow.evaluation import accumulators, evaluator, roc
from tests.support import PartitionedSource, track_reads


def make_frame(row_count=600, seed=0):
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=(2, row_count))
    amount = 2 * x - z + rng.normal(size=row_count)
    return pl.DataFrame(
        {
            "x": x,
            "z": z,
            "region": rng.choice(np.array(["north", "south", None]), row_count).tolist(),
            "amount": amount,
            "y": np.array(["a", "b", "c"])[np.digitize(amount, [-1, 2])],
        }
    )


TRAIN, TEST = make_frame(), make_frame(500, seed=1)
CLASSIFIERS = {
    "tree": pdm.Recipe().tree_fit("y", exclude="amount", max_depth=4),
    "bayes": pdm.Recipe().normalize(["x", "z"], "zscore").bayes_fit("y", exclude="amount"),
    "knn": pdm.Recipe().knn_fit("y", ["x", "z"]),
}


def compute_sklearn_metrics(scored, classes):
    y, predicted = scored["y"].to_numpy(), scored["prediction"].to_numpy()
    probabilities = scored.select(f"prediction_proba_{label}" for label in classes).to_numpy()
    areas = [metrics.roc_auc_score(y == label, probabilities[:, index]) for index, label in enumerate(classes)]
    return {
        "rows": len(y),
        "accuracy": metrics.accuracy_score(y, predicted),
        "kappa": metrics.cohen_kappa_score(y, predicted),
        "roc_auc": np.mean(areas),
        "log_loss": metrics.log_loss(y, probabilities, labels=classes),
    }


def assert_metrics_equal(actual, expected):
    assert {name: actual[name] for name in expected} == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("recipe", CLASSIFIERS.values(), ids=CLASSIFIERS)
def test_classification_equals_scikit_learn(recipe):
    pipeline = recipe.fit(TRAIN)
    report, scored = TEST.dm.evaluate(pipeline, by="region"), TEST.dm.predict(pipeline, proba=True)
    classes, y, predicted = ["a", "b", "c"], scored["y"], scored["prediction"]
    assert_metrics_equal(report.summary().row(0, named=True), compute_sklearn_metrics(scored, classes))
    assert report.baseline == (y == TRAIN["y"].mode()[0]).mean()
    assert np.array_equal(report.confusion().drop("actual"), metrics.confusion_matrix(y, predicted))
    by_class = report.by_class()
    counts = by_class["true_negatives", "false_positives", "false_negatives", "true_positives"]
    assert np.array_equal(counts, metrics.multilabel_confusion_matrix(y, predicted).reshape(3, 4))
    expected = metrics.precision_recall_fscore_support(y, predicted, average=None)
    assert np.allclose(by_class["precision", "recall", "f1", "rows"].to_numpy().T, expected)
    assert report.by_group()["region"].to_list() == ["north", "south", None]
    for group in report.by_group().iter_rows(named=True):
        rows = scored.filter(pl.col("region").eq_missing(group["region"]))
        assert_metrics_equal(group, compute_sklearn_metrics(rows, classes))
    curve = metrics.roc_curve(y == "b", scored["prediction_proba_b"], drop_intermediate=False)
    assert np.allclose(report.roc().filter(pl.col("class") == "b").drop("class").to_numpy().T, curve)


@pytest.mark.parametrize("offset", [0, 1e9])
def test_regression_equals_scikit_learn(offset):
    train, test = (frame.with_columns(pl.col("amount") + offset) for frame in (TRAIN, TEST))
    model = train.dm.linear_fit("amount", ["x", "z"], task="regress")
    y, predicted = test["amount"], test.dm.predict(model)["prediction"]
    for source in (test, PartitionedSource(test)):
        report = pdm.dm(source).evaluate(model, by="region")
        assert report.mae == pytest.approx(metrics.mean_absolute_error(y, predicted))
        assert report.rmse == pytest.approx(metrics.root_mean_squared_error(y, predicted))
        assert report.r2 == pytest.approx(metrics.r2_score(y, predicted))
        assert report.baseline == pytest.approx(np.sqrt(((y - train["amount"].mean()) ** 2).mean()))
        assert report.by_group()["rows"].sum() == report.rows == test.height


def test_batches_and_partitions_merge_in_one_pass(monkeypatch):
    pipeline = CLASSIFIERS["bayes"].fit(TRAIN)
    expected = TEST.dm.evaluate(pipeline, by=["region", "y"])
    monkeypatch.setattr(evaluator, "_MAX_BATCH_VALUES", 200)
    lazy, reads = track_reads(TEST)
    for source in (lazy, PartitionedSource(TEST), TEST.reverse()):
        report = pdm.dm(source).evaluate(pipeline, by=["region", "y"])
        for result in ("summary", "by_group", "by_class", "confusion", "roc"):
            assert_frame_equal(getattr(report, result)(), getattr(expected, result)())
    assert len(reads) == 1


def test_curves_stay_bounded_and_do_not_depend_on_batches(monkeypatch):
    pipeline = CLASSIFIERS["bayes"].fit(TRAIN)
    exact = TEST.dm.evaluate(pipeline)
    monkeypatch.setattr(roc, "MAX_ROC_POINTS", 300)
    single_batch = TEST.dm.evaluate(pipeline)
    monkeypatch.setattr(evaluator, "_MAX_BATCH_VALUES", 200)
    assert single_batch.roc().height <= 300 + 6 < exact.roc().height
    assert single_batch.roc_auc == pytest.approx(exact.roc_auc, abs=2e-3)
    assert_frame_equal(TEST.reverse().lazy().dm.evaluate(pipeline).roc(), single_batch.roc())


def test_missing_targets_are_skipped_and_unseen_classes_are_errors():
    model = pl.DataFrame({"x": ["u", "v"] * 5, "y": [1, 2] * 5}).dm.bayes_fit("y")
    report = pl.DataFrame({"x": ["u", "v", "u", "u", "u"], "y": [1.0, 2, 1.5, np.nan, None]}).dm.evaluate(model)
    assert (report.rows, report.accuracy) == (3, pytest.approx(2 / 3))
    assert report.by_class()["class", "precision", "recall"].rows() == [
        (1, 0.5, 1),
        (1.5, None, 0),
        (2, 1, 1),
    ]
    assert np.isfinite(report.log_loss)


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum(["c", "b", "a", "unused"])])
def test_string_targets_of_any_dtype_agree(dtype):
    recipe = pdm.Recipe().bayes_fit("y", ["x", "z"])
    expected = TEST.dm.evaluate(recipe.fit(TRAIN))
    report = TEST.cast({"y": pl.Categorical}).dm.evaluate(recipe.fit(TRAIN.cast({"y": dtype})))
    assert_frame_equal(report.summary(), expected.summary())
    assert "".join(report.confusion()["actual"]) == ("cba" if dtype == pl.Enum else "abc")


@pytest.mark.parametrize("name", ["", "*", "^a$", "rows", "group", "actual"])
def test_any_column_name(name):
    frame = pl.DataFrame({"a": ["u", "v"] * 4, name: [True, False] * 4})
    report = frame.dm.evaluate(frame.dm.bayes_fit(name), by=name)
    assert report.accuracy == 1
    assert report.by_group().to_series().to_list() == [False, True]
    assert report.by_group()["roc_auc"].to_list() == [None, None]


def test_a_target_that_a_step_changes_is_evaluated_and_not_needed_to_predict():
    pipeline = pdm.Recipe().bin_equal_depth("amount", 2).bayes_fit("amount", ["x", "z"]).fit(TRAIN)
    actual = pipeline.transform(TEST)[pipeline.model.target]
    predicted = TEST.drop("amount").dm.predict(pipeline)["prediction"]
    assert TEST.dm.evaluate(pipeline).accuracy == (actual == predicted).mean() > 0.8


def test_undefined_metrics_are_none():
    model = TRAIN.dm.linear_fit("amount", "x", task="regress")
    assert TEST.with_columns(amount=0.1).dm.evaluate(model).r2 is None


def test_text_shows_every_table():
    text = str(TEST.dm.evaluate(CLASSIFIERS["bayes"].fit(TRAIN), by="region"))
    assert text.startswith("Predicting 'y' on 500 rows")
    assert all(word in text for word in ("accuracy", "baseline", "precision", "predicted_b", "north"))


def test_plots_render_and_keep_text_as_text():
    import vl_convert

    frame = TRAIN.with_columns(pl.col("y").replace("a", "<b>'a.b\"</b>"))
    for model in (frame.dm.bayes_fit("y", "x"), frame.dm.linear_fit("amount", "x", task="regress")):
        svg = vl_convert.vegalite_to_svg(frame.dm.evaluate(model).plot().to_json())
        assert f"Predicting {model.target} on 600 rows" in svg and "<b>" not in svg


def test_errors(monkeypatch):
    model = TRAIN.dm.bayes_fit("y", "x")
    regressor = TRAIN.dm.linear_fit("amount", "x", task="regress")
    monkeypatch.setattr(accumulators, "MAX_GROUPS", 50)
    for call, message in [
        (lambda: TEST.drop("y").dm.evaluate(model), "no column 'y'"),
        (lambda: TEST.with_columns(y=1).dm.evaluate(model), "'y' was String"),
        (lambda: TEST.with_columns(y=None).dm.evaluate(model), "no row has a value"),
        (lambda: TEST.clear().lazy().dm.evaluate(regressor), "no row has a value"),
        (lambda: TEST.with_columns(amount=np.inf).dm.evaluate(regressor), "infinite"),
        (lambda: TEST.dm.evaluate(model, by="x"), "more than 50 groups"),
        (lambda: TEST.dm.evaluate(CLASSIFIERS["tree"]), "not Recipe"),
        (lambda: TEST.dm.evaluate(pdm.Recipe().fit(TRAIN)), "has no model"),
        (lambda: TEST.dm.evaluate(TRAIN.dm.kmeans_fit("x", 2)), "no target"),
        (lambda: TEST.dm.evaluate(model).rmse, "Its metrics are: rows, accuracy"),
        (lambda: TEST.dm.evaluate(regressor).confusion(), "Its metrics are: rows, mae"),
        (lambda: TEST.dm.evaluate(model).by_group(), "Pass by="),
    ]:
        with pytest.raises(pdm.DmError, match=message):
            call()


def test_many_classes_are_predicted_in_batches(monkeypatch):
    frame = make_frame(600)
    model = frame.dm.bayes_fit("y", exclude="amount")
    single_batch = frame.dm.evaluate(model, by="y")
    monkeypatch.setattr("polars_dm.workflow.evaluation.evaluator._MAX_STREAMED_CLASSES", 1)
    monkeypatch.setattr("polars_dm.workflow.evaluation.evaluator._MAX_BATCH_VALUES", 500)
    batched = frame.lazy().dm.evaluate(model, by="y")
    assert batched.summary().row(0) == pytest.approx(single_batch.summary().row(0))
    assert batched.by_group()["accuracy"].equals(single_batch.by_group()["accuracy"])


def test_a_target_too_large_to_square_raises():
    frame = pl.DataFrame({"x": [1, 2], "y": [1.0, 2.0]})
    with pytest.raises(pdm.DataError, match="evaluate: column 'y' holds values beyond"):
        frame.with_columns(y=1e200).dm.evaluate(frame.dm.linear_fit("y", task="regress"))
