"""`tune_recipe`, and the work that its candidates share."""

from itertools import product
from unittest import mock

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_dm as pdm
from polars_dm.core.serialization import serialize
from polars_dm.core.source import as_source
from polars_dm.models.base import PredictOptions
from polars_dm.models.tree.learner import TreeLearner
from polars_dm.models.tree.training.loader import DatasetLoader
from polars_dm.workflow import plan
from tests.workflow.decision_data import FEATURES, NEW, TRAIN

TREE = pdm.Recipe().tree_fit("default", FEATURES)
DEPTHS = {"tree_fit.max_depth": [1, 3]}
TREE_OPTIONS = [
    {"target": "default"},
    {"target": "grade", "algorithm": "cart", "weight": "w"},
    {"target": "grade", "algorithm": "c45"},
    {"target": "grade", "algorithm": "id3", "continuous_split": "depth"},
    {"target": "amount", "task": "regress", "frequency": "n"},
]


def serialize_tree(tree):
    """Without the dtypes of the thresholds, which are arbitrary for an unused feature."""
    content = serialize(tree)
    content["table"]["cuts"] = [cuts and cuts["values"] for cuts in content["table"]["cuts"]]
    return content


@pytest.mark.parametrize("options", TREE_OPTIONS, ids=str)
def test_shared_growth_gives_the_trees_of_separate_fits(options):
    changes = [{}, {"prune": None}, {"max_leaves": 6, "prune": None}, {"confidence": 0.1}, {"prune": "reduced_error"}]
    learners = [
        pdm.Recipe().tree_fit(features=FEATURES, max_depth=depth, **options, **change)._plan.learner
        for depth, change in product([2, None, 0, 4], changes)
    ]
    source = as_source("tree_fit", TRAIN)
    for learner, tree in zip(learners, TreeLearner.fit_variants(learners, source, ()), strict=True):
        assert serialize_tree(tree) == serialize_tree(learner.fit(source, ())), learner.options


@pytest.mark.parametrize("options", TREE_OPTIONS, ids=str)
def test_kernel_prediction_equals_native_prediction(options):
    tree = TRAIN.dm.tree_fit(features=FEATURES, prune=None, **options)
    rows = pl.concat([TRAIN, NEW]).with_columns(pl.col("z").cast(pl.Float32), pl.col("size").cast(pl.String))
    rows = rows.with_columns(size=pl.when(pl.col("n") == 0).then(pl.lit("xl")).otherwise("size"))
    actual = tree._add_predictions(rows.lazy(), PredictOptions(proba=bool(tree.classes), is_single_use=True))
    assert_frame_equal(actual.collect(), rows.dm.predict(tree, proba=bool(tree.classes)), check_exact=True)


@pytest.mark.parametrize(
    ("method", "options", "name", "values", "metric", "folds"),
    [
        ("tree_fit", {"target": "default", "weight": "w"}, "min_leaf", [1, 80], "average_precision", {"key": "count"}),
        ("tree_fit", {"target": "default"}, "class_weight", [None, "balanced"], "brier", {"order_by": "z"}),
        ("knn_fit", {"target": "grade"}, "k", [1, 15], "accuracy", {}),
        ("linear_fit", {"target": "amount", "task": "regress"}, "exclude", [["x"], ["z"]], "rmse", {}),
    ],
)
def test_scores_equal_cross_validation(method, options, name, values, metric, folds):
    def build_recipe(**changes):
        return getattr(pdm.Recipe().impute("x", "mean"), method)(features=FEATURES, **options, **changes)

    tuning = TRAIN.lazy().dm.tune_recipe(build_recipe(), {f"{method}.{name}": values}, metric=metric, folds=3, **folds)
    reports = [TRAIN.dm.cross_validate(build_recipe(**{name: value}), 3, **folds) for value in values]
    order = np.argsort([getattr(report, metric) * (1 if metric in ("brier", "rmse") else -1) for report in reports])
    expected = [(getattr(reports[index], metric), reports[index].by_group()[metric].std()) for index in order]
    assert np.allclose(tuning.scores()[metric, "std"], expected)
    assert tuning.best_options == {f"{method}.{name}": values[order[0]]}
    for pipeline in (build_recipe(**{name: values[order[0]]}).fit(TRAIN), tuning.best_recipe.fit(TRAIN)):
        assert_frame_equal(NEW.dm.predict(tuning.pipeline), NEW.dm.predict(pipeline))


def test_unchanged_work_is_done_once_per_fold():
    recipe = pdm.Recipe().impute("x", "mean").bin_equal_depth("z", 2).tree_fit("default", FEATURES)
    grid = {"tree_fit.max_depth": [1, 2, 3], "bin_equal_depth.bins": [3, 5], "tree_fit.min_leaf": [1, 9]}
    load = DatasetLoader.load_training_set
    with (
        mock.patch.object(plan, "_fit_step", wraps=plan._fit_step) as fit_step,
        mock.patch.object(DatasetLoader, "load_training_set", autospec=True, side_effect=load) as load_dataset,
    ):
        assert TRAIN.dm.tune_recipe(recipe, grid, folds=2).scores().height == 12
    operations = [call.args[0].operation for call in fit_step.call_args_list]
    # Two folds, and the refit.
    assert (operations.count("impute"), operations.count("bin_equal_depth")) == (2 + 1, 2 * 2 + 1)
    assert load_dataset.call_count == 2 * 2 + 1


def test_a_changed_step_refits_the_steps_after_it():
    def build_recipe(bins):
        return pdm.Recipe().bin_equal_depth("z", 2).bin_equal_depth("x", bins).impute("x", "mode").bayes_fit("default")

    frame = TRAIN.select(*FEATURES, "default")
    scores = frame.dm.tune_recipe(build_recipe(2), [{"bin_equal_depth[1].bins": [2, 8]}, {}], folds=3).scores()
    for bins, score in scores["bin_equal_depth[1].bins", "log_loss"].rows():
        assert score == pytest.approx(frame.dm.cross_validate(build_recipe(bins or 2), 3).log_loss)


def test_a_class_metric_uses_the_positive_class():
    tuning = TRAIN.dm.tune_recipe(TREE, DEPTHS, metric="f1", positive=False)
    assert tuning.scores()["f1"][0] == TRAIN.dm.cross_validate(tuning.best_recipe, 5).by_class()["f1"][0]


def test_the_fold_column_is_no_feature_of_the_refit():
    frame = TRAIN.select("x", "n", "default")
    assert frame.dm.tune_recipe(pdm.Recipe().tree_fit("default"), DEPTHS, folds="n").pipeline.model.features == ["x"]


@pytest.mark.parametrize(
    ("recipe", "grid", "options", "message"),
    [
        (TREE, {"min_leaf": [1]}, {}, "a method and its option"),
        (TREE, {"knn_fit.k": [1]}, {}, "names no stage"),
        (TREE, {"tree_fit.depth": [1]}, {}, "names no option.*max_depth"),
        (TREE, {"tree_fit.algorithm": "cart"}, {}, "non-empty list"),
        (TREE, {"tree_fit.min_leaf": [0]}, {}, "min_leaf must be"),
        (TREE, {"tree_fit.seed": [1], "tree_fit[0].seed": [2]}, {}, "same option"),
        (TREE, {"tree_fit.seed": range(10**9)}, {}, "10,000 combinations"),
        (TREE, {"tree_fit.target": ["default", "grade"]}, {}, "not comparable"),
        (TREE, DEPTHS, {"metric": "rmse"}, "not defined for classification"),
        (TREE, DEPTHS, {"metric": "f1"}, "needs positive="),
        (TREE, DEPTHS, {"metric": "f1", "positive": "yes"}, "not one of the classes"),
        (TREE, DEPTHS, {"folds": 1}, "tune_recipe: folds"),
        (pdm.Recipe().impute("x"), {}, {}, "no model"),
        (pdm.Recipe().impute("x").impute("z").tree_fit("default"), {"impute.columns": ["x"]}, {}, "ambiguous"),
        (
            pdm.Recipe().bin_equal_depth("amount", 2).tree_fit("amount", FEATURES),
            {"bin_equal_depth.bins": [2, 3]},
            {},
            "not comparable",
        ),
    ],
)
def test_invalid_arguments_raise(recipe, grid, options, message):
    with pytest.raises(pdm.DmError, match=message):
        TRAIN.dm.tune_recipe(recipe, grid, **options)


def test_an_inline_leak_in_any_candidate_raises():
    grid = {"tree_fit.features": [["z"], ["x"]]}
    with pytest.raises(pdm.ColumnError, match=r"tune_recipe.*leak"):
        TRAIN.dm.impute_class_mean("x", "default").dm.tune_recipe(TREE, grid)
