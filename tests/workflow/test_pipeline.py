import re
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_dm as pdm
from tests.support import list_plan_violations, save_and_load, track_reads
from tests.workflow.evaluation.test_evaluator import CLASSIFIERS, TEST, TRAIN

RECIPE = pdm.Recipe().impute("region", "mode").normalize("x", "minmax").one_hot("region")


def test_a_recipe_is_not_changed_by_appending_or_fitting():
    RECIPE.bayes_fit("y").fit(TRAIN)
    assert repr(RECIPE) == "Recipe(impute -> normalize -> one_hot)"


def test_the_model_comes_last():
    with pytest.raises(pdm.OptionError, match="Put the model last"):
        pdm.Recipe().bayes_fit("y").impute("x", "mean")


def test_selectors_skip_the_target_of_a_later_model():
    pipeline = pdm.Recipe().normalize(None, "zscore").linear_fit("amount", task="regress").fit(TRAIN)
    assert set(pipeline.summary()["column"]) == {"x", "z"}


def test_predict_equals_the_steps_then_the_model_and_keeps_the_frame(tmp_path):
    pipeline = RECIPE.tree_fit("y", exclude="amount").fit(TRAIN)
    scored = TEST.dm.predict(save_and_load(pipeline, tmp_path), proba=True)
    assert_frame_equal(scored[TEST.columns], TEST)
    assert_frame_equal(scored[:, -4:], pipeline.transform(TEST).dm.predict(pipeline.model, proba=True)[:, -4:])


def test_lazy_predict_reads_nothing_and_streams():
    pipeline = RECIPE.tree_fit("y", exclude="amount").fit(TRAIN)
    lazy, reads = track_reads(TEST)
    lazy.dm.predict(pipeline)
    assert not reads
    assert not list_plan_violations(TEST.lazy().dm.predict(pipeline))


def test_only_columns_that_reach_the_model_are_needed():
    pipeline = pdm.Recipe().impute(["x", "z"], "mean").derive(w="z * 2").bayes_fit("y", "w").fit(TRAIN)
    assert TEST[["z"]].dm.predict(pipeline)["prediction"].equals(TEST.dm.predict(pipeline)["prediction"])
    with pytest.raises(pdm.ColumnError, match="predict: there is no column 'z'"):
        TEST.drop("z").dm.predict(pipeline)


@pytest.mark.parametrize("recipe", CLASSIFIERS.values(), ids=CLASSIFIERS)
@pytest.mark.parametrize("threshold", [0, 0.2, 0.8, 1])
def test_threshold_decides_one_class_and_leaves_the_rest_to_probability(recipe, threshold):
    scored = TEST.dm.predict(recipe.fit(TRAIN), "p", proba=True, threshold={"b": threshold})
    other = pl.when(pl.col("p_proba_a") >= pl.col("p_proba_c")).then(pl.lit("a")).otherwise(pl.lit("c"))
    expected = pl.when(pl.col("p_proba_b") >= threshold).then(pl.lit("b")).otherwise(other)
    assert scored["p"].equals(scored.select(expected).to_series())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "x"}, "overwrite column 'x'"),
        ({"threshold": 0.5}, "a mapping from a class"),
        ({"threshold": {"a": 50}}, "at most 1"),
        ({"threshold": {"q": 0.5}}, "threshold names 'q'"),
        ({"explain": True}, "needs a tree"),
    ],
)
def test_bad_options_fail_at_the_call(options, message):
    with pytest.raises(pdm.DmError, match=f"predict: .*{message}"):
        TEST.lazy().dm.predict(CLASSIFIERS["bayes"].fit(TRAIN), **options)


def test_threads_fit_and_score_as_one_thread_does():
    shared = CLASSIFIERS["tree"].fit(TRAIN)
    recipes = [*CLASSIFIERS.values(), RECIPE.tree_fit("y", algorithm="c45"), RECIPE.linear_fit("y")]

    def fit_and_predict(index):
        rows = TRAIN[10 * index :]
        pipeline = recipes[index % len(recipes)].fit(rows.lazy() if index % 2 else rows)
        return TEST.dm.predict(pipeline, proba=True).dm.predict(shared, "shared", explain=True)

    with ThreadPoolExecutor(5) as pool:
        results = list(pool.map(fit_and_predict, range(15)))
    for index, scored in enumerate(results):
        assert_frame_equal(scored, fit_and_predict(index))


@pytest.mark.parametrize("absent", ["x", "z"])
def test_an_absent_column_error_lists_no_temporary_columns(absent):
    frame = pl.DataFrame({"x": [1.0, 2.0], "z": [3, 4], "y": ["a", "b"]})
    pipeline = pdm.Recipe().impute("x").bayes_fit("y").fit(frame)
    with pytest.raises(pdm.ColumnError, match=f"no column '{absent}'") as caught:
        frame.drop(absent).dm.predict(pipeline)
    assert "__dm" not in str(caught.value)


@pytest.mark.parametrize("target", ["price", "price_bin"])
def test_a_copy_of_the_target_cannot_stay_among_the_features(target):
    frame = pl.DataFrame({"x": [1, 2, 3, 4], "price": [10, 20, 30, 40]})
    with pytest.raises(pdm.ColumnError, match="leak"):
        pdm.Recipe().bin_equal_depth("price", 2, suffix="_bin").tree_fit(target).fit(frame)


def test_public_classes_expose_only_documented_members():
    pipeline = CLASSIFIERS["bayes"].fit(TRAIN)
    for instance in (RECIPE, pipeline, TEST.dm.evaluate(pipeline), TRAIN.dm.hierarchy()):
        owner = type(instance)
        for name in (name for name in dir(instance) if not name.startswith("_")):
            has_example = ">>>" in (getattr(owner, name, None).__doc__ or "")
            assert has_example or re.search(rf"\b{name}\b", owner.__doc__) or name == "levels", name
