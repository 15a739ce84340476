"""Every way to predict with an ensemble agrees with a walk of its trees in Python."""

from dataclasses import replace

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from polars.testing import assert_frame_equal
from scipy.special import expit, softmax

import polars_dm as pdm
from polars_dm.exporters import ensembles
from polars_dm.models.ensemble.prediction import predictor
from polars_dm.models.ensemble.table import EnsembleTable
from tests.models.ensemble.random_ensembles import RandomEnsemble
from tests.models.tree.random_trees import (
    make_boundary_rows,
    make_continuous_feature,
    make_mixed_features,
    make_nominal_feature,
)
from tests.sql.databases import DIALECTS, assert_sql_agrees
from tests.support import list_plan_violations, save_and_load

COLUMNS = [
    *make_mixed_features(),
    make_continuous_feature("dense", pl.Float64, np.linspace(-1, 1, 300).tolist()),
    make_nominal_feature("city", [f"city {index:03}" for index in range(150)]),
]
ROWS = make_boundary_rows(0, COLUMNS, 300)
CASES = {
    "32-bit masks": {"round_count": 40, "split_count": 31},
    "64-bit masks": {"round_count": 7, "split_count": 63, "classes": ("a", "b", "c")},
    "traversal": {"round_count": 3, "split_count": 64, "classes": ("a", "b", "c")},
    "binary": {"round_count": 5, "split_count": 8, "classes": ("a", "b")},
    "poisson": {"round_count": 3, "split_count": 5, "kind": "poisson"},
    "single leaves": {"round_count": 2, "split_count": 0},
    "shallow forest": {"round_count": 4, "split_count": 9, "classes": ("a", "b", "c"), "kind": "forest"},
    "deep forest": {"round_count": 3, "split_count": 400, "classes": ("a", "b", "c"), "kind": "forest"},
    "binary forest": {"round_count": 3, "split_count": 70, "classes": ("a", "b"), "kind": "forest"},
}


@pytest.fixture(scope="module", params=CASES)
def ensemble(request):
    return RandomEnsemble(COLUMNS, **CASES[request.param])


def predict_columns(frame, model):
    return frame.dm.predict(model, proba=bool(model.classes)).select(cs.starts_with("prediction"))


def test_predict_equals_a_walk_of_each_tree(ensemble):
    model, scores = ensemble.model, ensemble.compute_scores(ROWS)
    predicted = predict_columns(ROWS, model)
    if not model.classes:
        expected = np.exp(scores) if model.loss == "poisson" else scores
        np.testing.assert_allclose(predicted.to_numpy(), expected, atol=1e-12)
        return
    if isinstance(model, pdm.Boosting):
        scores = expit(scores) if len(model.classes) == 2 else softmax(scores, axis=1)
    probabilities = np.hstack([1 - scores, scores]) if len(model.classes) == 2 else scores
    np.testing.assert_allclose(predicted.drop("prediction").to_numpy(), probabilities, atol=1e-12)
    assert predicted["prediction"].to_list() == [model.classes[index] for index in probabilities.argmax(axis=1)]


def test_expression_and_reloaded_model_are_identical_to_predict(ensemble, tmp_path):
    model, expected = ensemble.model, predict_columns(ROWS, ensemble.model)
    assert_frame_equal(predict_columns(ROWS, save_and_load(model, tmp_path)), expected, check_exact=True)
    assert_frame_equal(ROWS.select(model.expr()), expected.select("prediction"), check_exact=True)
    assert_frame_equal(predict_columns(ROWS.clear(), model), expected.clear())
    assert list_plan_violations(ROWS.lazy().dm.predict(model)) == ["python"]


@pytest.mark.parametrize("dialect", DIALECTS)
def test_sql_equals_predict(ensemble, dialect):
    # The databases store times in microseconds.
    rows = ROWS.head(100).with_columns(pl.col("exact").dt.truncate("1us"), clock=pl.lit(None, pl.Time))
    assert_sql_agrees(dialect, ensemble.model, rows, proba=bool(ensemble.model.classes))


def test_sql_of_a_huge_model_is_refused(monkeypatch):
    monkeypatch.setattr(ensembles, "MAX_LEAF_VALUES", 3)
    with pytest.raises(pdm.LimitError, match="4 leaf values"):
        make_stump_model().to_sql()


def test_calibrated_expression_is_native():
    model = RandomEnsemble(COLUMNS, 4, 6, classes=("a", "b")).model
    labels = np.where(ROWS.dm.predict(model, proba=True)["prediction_proba_b"].rank() > 150, "b", "a")
    pipeline = ROWS.with_columns(y=labels).dm.calibrate_model(model)
    query = ROWS.lazy().select(pipeline.expr())
    assert not list_plan_violations(query)
    assert_frame_equal(query.collect(), ROWS.dm.predict(pipeline).select("prediction"))


def test_traversal_and_batching_do_not_change_a_bit(monkeypatch):
    model = RandomEnsemble(COLUMNS, 35, 20).model
    expected = pl.concat([predict_columns(ROWS, model)] * 9)
    monkeypatch.setattr(predictor, "_CODES_PER_TASK", 1)
    for max_mask_bytes in (2**30, -1):
        monkeypatch.setattr(predictor, "_MAX_MASK_BYTES", max_mask_bytes)
        for rechunk in (True, False):
            rows = pl.concat([ROWS] * 9, rechunk=rechunk)
            assert_frame_equal(predict_columns(rows, replace(model)), expected, check_exact=True)


def test_float32_rows_are_compared_with_rounded_thresholds():
    columns = [make_continuous_feature("x", pl.Float64, [0.1, 0.2, 0.3, 0.7])]
    model, rows = RandomEnsemble(columns, 6, 4).model, pl.DataFrame({"x": [0.1, 0.2, 0.3, 0.7, 0.8]})
    narrow, expected = rows.cast(pl.Float32), rows.dm.predict(model, contributions=True).drop("x")
    assert expected["prediction"].n_unique() == 5
    assert_frame_equal(narrow.dm.predict(model, contributions=True).drop("x"), expected)
    assert_frame_equal(narrow.select(model.expr()), expected.select("prediction"))


def make_stump_table(**changes):
    """Two stumps: "is x missing", and "is the level b"."""
    arrays = {
        "tree_size": [3, 3],
        "feature": [0, -1, -1, 1, -1, -1],
        "missing_branch": [1, 0],
        "default_branch": [0, 0],
        "threshold": [1],
        "subset_size": [1],
        "subset_level": [1],
        "value": [[0.0], [1.0], [0.0], [10.0]],
        "weight": [1.0, 1.0, 1.0, 0.0],
    }
    arrays = {name: np.array(values) for name, values in (arrays | changes).items()}
    return EnsembleTable(**arrays, cuts=(pl.Series([0.5]), None))


def make_stump_model(**changes):
    columns = [make_continuous_feature("x", pl.Float64, [0.5]), make_nominal_feature("level", ["a", "b"])]
    model = RandomEnsemble(columns, 2, 1).model
    return replace(model, table=make_stump_table(**changes).drop_unused_cuts(), base_score=np.zeros(1), leaf_scale=1.0)


def test_split_without_a_threshold_separates_missing_values():
    rows = pl.DataFrame({"x": [np.inf, None, np.nan, -np.inf], "level": ["a", "b", "new", None]})
    model = make_stump_model()
    assert rows.dm.predict(model)["prediction"].to_list() == rows.select(model.expr())["prediction"].to_list()
    assert rows.dm.predict(model)["prediction"].to_list() == [0, 11, 1, 0]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("tree_size", [1, 5]),
        ("tree_size", [3, 4]),
        ("feature", [-1, 0, -1, 1, -1, -1]),
        ("feature", [2, -1, -1, 1, -1, -1]),
        ("missing_branch", [2, 0]),
        ("default_branch", [0, -1]),
        ("threshold", [2]),
        ("threshold", [-1]),
        ("subset_size", [2]),
        ("subset_level", [2]),
        ("subset_level", [-1]),
        ("value", [[0.0], [1.0], [0.0]]),
        ("value", [[0.0, 0.0]] * 4),
        ("value", [[0.0], [np.nan], [0.0], [1.0]]),
        ("weight", [0.0, 0.0, 1.0, 1.0]),
    ],
)
def test_invalid_table_is_rejected(name, values):
    with pytest.raises(pdm.ModelFileError, match="table"):
        make_stump_model(**{name: values})
