"""`Pipeline.expr` and `Pipeline.rules`."""

import pickle

import numpy as np
import polars as pl
import pytest

import polars_dm as pdm

GENERATOR = np.random.default_rng(0)
ROWS = pl.DataFrame({"x": GENERATOR.integers(0, 100, 300), "k": GENERATOR.choice(list("uvw"), 300)}).with_columns(
    value=pl.col("x") * 3 + (pl.col("k") == "u") * 90 + GENERATOR.normal(1_000, 50, 300)
)
LABELED = ROWS.select("x", "k", y=pl.col("value") > 1_250)
RECIPE = pdm.Recipe().impute("x").normalize("x", "zscore").one_hot("k")
PIPELINE = RECIPE.tree_fit("y", algorithm="cart", max_depth=3).fit(LABELED)


def test_the_expression_works_in_every_context():
    scored, expression = LABELED.dm.predict(PIPELINE), pickle.loads(pickle.dumps(PIPELINE.expr()))
    assert LABELED.with_columns(expression).equals(scored)
    assert LABELED.lazy().filter(expression).collect().equals(LABELED.filter(scored["prediction"]))
    assert LABELED.clear().with_columns(expression).schema == scored.schema
    grouped = LABELED.group_by("k").agg(expression.sum()).sort("k")
    assert grouped.equals(scored.group_by("k").agg(pl.col("prediction").sum()).sort("k"))


def test_the_expression_adapts_to_compatible_dtypes_and_rejects_others():
    rows = LABELED.with_columns(pl.col("x") + 0.75, pl.col("k").cast(pl.Categorical))
    assert rows.with_columns(PIPELINE.expr()).equals(rows.dm.predict(PIPELINE))
    with pytest.raises(pdm.DtypeError, match="'x' was Int64"):
        LABELED.cast({"x": pl.String}).select(PIPELINE.expr())


def test_a_constant_prediction_has_a_value_for_each_row():
    pipeline = RECIPE.tree_fit("y").fit(LABELED.with_columns(y=True))
    assert LABELED.select(pipeline.expr())["prediction"].to_list() == [True] * LABELED.height


def explain_rows(rows, pipeline, **options):
    scored = rows.dm.predict(pipeline, explain=True, **options)
    return scored.join(pipeline.rules(), left_on="prediction_leaf", right_on="leaf", validate="m:1")


def test_rules_are_in_raw_units():
    raw = LABELED.dm.tree_fit("y", "x", algorithm="cart", max_depth=2).rules()
    scaled = pdm.Recipe().normalize("x", "zscore").tree_fit("y", "x", algorithm="cart", max_depth=2).fit(LABELED)
    assert scaled.rules().equals(raw.drop("conditions"))
    explained = explain_rows(LABELED, PIPELINE)
    assert explained["rule"].equals(explained["prediction_reason"])


def test_rules_have_the_target_in_its_original_units():
    options = {"task": "regress", "algorithm": "cart", "max_depth": 2}
    actual = pdm.Recipe().normalize("value").tree_fit("value", **options).fit(ROWS).rules()
    expected = ROWS.dm.tree_fit("value", **options).rules()
    np.testing.assert_allclose(actual.select("prediction", "std"), expected.select("prediction", "std"))


def test_rules_have_the_calibrated_class_and_probability():
    pipeline = LABELED.with_columns(pl.col("y") | (pl.col("x") % 4 > 0)).dm.calibrate_model(PIPELINE)
    assert not pipeline.rules()["prediction"].equals(PIPELINE.rules()["prediction"])
    explained = explain_rows(LABELED, pipeline, proba=True)
    assert explained["prediction"].equals(explained["prediction_right"])
    np.testing.assert_allclose(explained["probabilities"].struct["True"], explained["prediction_proba_True"])
    accuracy = explained.select((pl.col("y") == pl.col("prediction")).mean().over("prediction_leaf")).to_series()
    np.testing.assert_allclose(accuracy, explained["confidence"])


def test_a_model_without_rules_raises():
    with pytest.raises(pdm.ExportError, match=r"the model \(bayes\) has no rules"):
        RECIPE.bayes_fit("y").fit(LABELED).rules()
