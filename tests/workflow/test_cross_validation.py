import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn import metrics
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict

import polars_dm as pdm
from polars_dm.core import storage
from tests.support import track_reads
from tests.workflow.evaluation.test_evaluator import CLASSIFIERS, TRAIN, assert_metrics_equal, compute_sklearn_metrics

FOLDED = TRAIN.with_columns(part=pl.int_range(pl.len()) % 4)


@pytest.mark.parametrize("recipe", CLASSIFIERS.values(), ids=CLASSIFIERS)
def test_report_pools_a_refit_for_each_fold(recipe):
    report = FOLDED.dm.cross_validate(recipe, "part")
    scored = [
        FOLDED.filter(part=part).dm.predict(recipe.fit(FOLDED.remove(part=part).drop("part")), proba=True)
        for part in range(4)
    ]
    mean_area = np.mean([compute_sklearn_metrics(fold, ["a", "b", "c"])["roc_auc"] for fold in scored])
    expected = compute_sklearn_metrics(pl.concat(scored), ["a", "b", "c"]) | {"roc_auc": mean_area}
    assert_metrics_equal(report.summary().row(0, named=True), expected)
    for part, fold_metrics in enumerate(report.by_group().iter_rows(named=True)):
        assert_metrics_equal(fold_metrics, compute_sklearn_metrics(scored[part], ["a", "b", "c"]) | {"part": part})


def test_regression_equals_scikit_learn():
    x, y = FOLDED["x", "z"].to_numpy(), FOLDED["amount"].to_numpy()
    predicted = cross_val_predict(LinearRegression(), x, y, cv=PredefinedSplit(FOLDED["part"]))
    recipe = pdm.Recipe().linear_fit("amount", task="regress")
    report = FOLDED["x", "z", "amount", "part"].dm.cross_validate(recipe, "part")
    assert report.r2 == pytest.approx(metrics.r2_score(y, predicted))


def test_class_mean_imputation_does_not_leak_the_label():
    rng = np.random.default_rng(0)
    x = np.where(rng.random(2000) < 0.5, np.nan, rng.normal(size=2000))
    frame = pl.DataFrame({"x": x, "y": rng.integers(0, 2, 2000)})
    recipe = pdm.Recipe().impute_class_mean("x", "y").tree_fit("y", algorithm="cart")
    assert frame.dm.cross_validate(recipe).accuracy == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize("folds", [3, "part"])
@pytest.mark.parametrize("memory", [10**9, 5000])
def test_lazy_query_runs_once_and_equals_eager(monkeypatch, tmp_path, folds, memory):
    monkeypatch.setattr(storage, "MEMORY_LIMIT_BYTES", memory)
    monkeypatch.setattr(storage, "_SNAPSHOT_BATCH_ROWS", 170)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    lazy, reads = track_reads(FOLDED)
    expected = FOLDED.dm.cross_validate(CLASSIFIERS["bayes"], folds)
    assert_frame_equal(lazy.dm.cross_validate(CLASSIFIERS["bayes"], folds).by_group(), expected.by_group())
    assert len(reads) == 1 and not list(tmp_path.iterdir())


def test_a_class_that_a_fold_never_trains_on_has_zero_probability():
    frame = pl.DataFrame({"x": list("uuvvuuvvw"), "y": list("aabbaabbc"), "f": [0, 1] * 4 + [0]})
    report = frame.dm.cross_validate(pdm.Recipe().bayes_fit("y"), "f")
    # Its one row ties at probability 0 with the other four of its fold.
    assert report.by_class().filter(pl.col("class") == "c")["recall", "roc_auc"].row(0) == (0, 0.5)


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Float64, pl.Date])
def test_fold_column_of_any_dtype_and_name(dtype):
    part = pl.col("part").cast(pl.String) if dtype == pl.Categorical else pl.col("part")
    frame = FOLDED.with_columns(part.cast(dtype)).rename({"part": "*"})
    expected = FOLDED.dm.cross_validate(CLASSIFIERS["bayes"], "part")
    assert_frame_equal(frame.dm.cross_validate(CLASSIFIERS["bayes"], "*").summary(), expected.summary())


def test_a_fold_without_labels_is_skipped():
    frame = FOLDED.with_columns(y=pl.when(pl.col("part") > 0).then("y"))
    assert frame.dm.cross_validate(CLASSIFIERS["bayes"], "part").by_group()["part"].to_list() == [1, 2, 3]


def test_errors():
    recipe = CLASSIFIERS["bayes"]
    for call, message in [
        (lambda: TRAIN.dm.cross_validate(recipe.fit(TRAIN)), "an unfitted Recipe"),
        (lambda: TRAIN.dm.cross_validate(pdm.Recipe()), "has no model"),
        (lambda: TRAIN.dm.cross_validate(pdm.Recipe().kmeans_fit("x", 2)), "no target"),
        (lambda: TRAIN.dm.cross_validate(recipe, 1), "folds must be"),
        (lambda: TRAIN.head(3).dm.cross_validate(recipe), "3 rows cannot fill 10 folds"),
        (lambda: TRAIN.dm.cross_validate(recipe, "y"), "is the target"),
        (lambda: TRAIN.dm.cross_validate(recipe, "region"), "no missing value"),
        (lambda: pl.concat([TRAIN] * 2).with_row_index().dm.cross_validate(recipe, "index"), "1,000 folds"),
    ]:
        with pytest.raises(pdm.DmError, match=f"cross_validate: .*{message}"):
            call()
