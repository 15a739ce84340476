import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import (
    check_estimator,
    check_transformer_get_feature_names_out,
    check_transformer_get_feature_names_out_pandas,
)

import polars_dm as pdm
from polars_dm.interop.sklearn import (
    BoostingClassifier,
    BoostingRegressor,
    ForestClassifier,
    ForestRegressor,
    KnnClassifier,
    KnnRegressor,
    RecipeTransformer,
    TreeClassifier,
    TreeRegressor,
)
from tests.workflow.evaluation.test_evaluator import TRAIN

X = TRAIN["x", "z", "region"]


@pytest.mark.parametrize(
    "estimator",
    [
        TreeClassifier(),
        TreeRegressor(),
        BoostingClassifier(n_trees=8, learning_rate=0.5, row_fraction=1.0),
        BoostingRegressor(n_trees=8, learning_rate=0.5, row_fraction=1.0),
        ForestClassifier(n_trees=5),
        ForestRegressor(n_trees=5),
        KnnClassifier(),
        KnnRegressor(),
        RecipeTransformer(pdm.Recipe().impute(None, "mean").normalize(None, "zscore")),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_check_estimator(estimator):
    is_forest = isinstance(estimator, ForestClassifier | ForestRegressor)
    expected = {
        "check_sample_weight_equivalence_on_dense_data": "It shuffles the rows, which changes the bootstrap.",
        "check_class_weight_classifiers": "A pure leaf ignores class weights; it needs min_weight_fraction_leaf.",
    }
    results = check_estimator(
        estimator, expected_failed_checks=expected if is_forest else None, on_skip=None, on_fail=None
    )
    assert not {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"}


@pytest.mark.parametrize("convert", [pl.DataFrame, pl.DataFrame.to_pandas])
def test_grid_search_on_mixed_columns_equals_tree_fit(convert):
    search = GridSearchCV(TreeClassifier(algorithm="cart"), {"max_depth": [0, 3]}, cv=3, scoring="neg_log_loss")
    search.fit(convert(X), TRAIN["y"].to_numpy())
    tree = TRAIN.dm.tree_fit("y", X.columns, algorithm="cart", max_depth=3)
    assert search.predict(convert(X)).tolist() == TRAIN.dm.predict(tree)["prediction"].to_list()
    assert search.best_estimator_.feature_importances_.argmax() == 0


def test_knn_equals_scikit_learn():
    x, y = X["x", "z"].to_numpy(), TRAIN["amount"].to_numpy() > 0
    adapter, reference = KnnClassifier(scale=None).fit(x, y), KNeighborsClassifier().fit(x, y)
    assert np.array_equal(adapter.predict(x + 0.1), reference.predict(x + 0.1))


def test_grid_search_over_recipes_in_a_pipeline():
    start = pdm.Recipe().impute("region", "mode").one_hot("region")
    recipes = [start.bin_equal_width("x", 1), start.entropy_split("x", "target")]
    model = make_pipeline(RecipeTransformer(start), LogisticRegression())
    search = GridSearchCV(model, {"recipetransformer__recipe": recipes}, cv=3).fit(X, TRAIN["y"])
    assert search.best_index_ == 1 and search.best_score_ > 0.7


def test_transformer_keeps_the_container_and_never_uses_the_label():
    frame, y = pl.DataFrame({"x": [10, None, 30, None]}), list("aabb")
    transformer = RecipeTransformer(pdm.Recipe().impute_class_mean("x", "target"))
    assert_frame_equal(transformer.fit_transform(frame, y), pl.DataFrame({"x": [10.0, 20, 30, 20]}))
    assert transformer.get_feature_names_out().tolist() == ["x"]
    indexed = frame.to_pandas().set_axis(list("pqrs"))
    assert transformer.transform(indexed)["x"].to_dict() == {"p": 10, "q": 20, "r": 30, "s": 20}


def test_transformer_rejects_a_model():
    with pytest.raises(pdm.OptionError, match="without a model"):
        RecipeTransformer(pdm.Recipe().bayes_fit("target")).fit(X, TRAIN["y"])


@pytest.mark.parametrize("estimator", [TreeClassifier(), KnnClassifier()], ids=["tree", "knn"])
def test_arrow_table_gives_the_result_of_the_polars_frame(estimator):
    expected = estimator.fit(X, TRAIN["y"]).predict_proba(X)
    actual = estimator.fit(X.to_arrow(), TRAIN["y"]).predict_proba(X.to_arrow())
    np.testing.assert_array_equal(actual, expected)
    assert estimator.feature_names_in_.tolist() == X.columns


def test_pandas_categoricals_are_nominal_and_the_index_is_no_feature():
    data = pd.DataFrame({"code": pd.Categorical([1, 2, 3] * 4)}).rename_axis("id")
    (feature,) = KnnClassifier().fit(data, [0, 1, 0] * 4).model_.inputs
    assert (feature.name, feature.field.kind) == ("code", "nominal")


def test_transformer_returns_an_arrow_table_for_one():
    transformer = RecipeTransformer(pdm.Recipe().normalize("x"))
    assert transformer.fit_transform(X.to_arrow()).equals(transformer.fit_transform(X).to_arrow())


def test_input_features_are_checked_and_name_the_output():
    transformer = RecipeTransformer(pdm.Recipe().normalize(None, "zscore"))
    check_transformer_get_feature_names_out("RecipeTransformer", transformer)
    check_transformer_get_feature_names_out_pandas("RecipeTransformer", transformer)
    transformer = RecipeTransformer(pdm.Recipe().one_hot("x1")).fit([[5, 1], [6, 2]])
    assert transformer.get_feature_names_out(["age", "code"]).tolist() == ["age", "code_1", "code_2"]


def test_sample_weight_repeats_rows_if_integer_and_is_relative_otherwise():
    y, counts = TRAIN["y"].to_numpy(), np.arange(X.height) % 4
    repeated = np.arange(X.height).repeat(counts)
    expected = TreeClassifier().fit(X[repeated], y[repeated]).predict_proba(X)
    np.testing.assert_allclose(TreeClassifier().fit(X, y, counts).predict_proba(X), expected)
    expected = TreeClassifier(weight="w").fit(X.with_columns(w=counts), y).predict_proba(X.with_columns(w=1))
    np.testing.assert_allclose(TreeClassifier().fit(X, y, counts / counts.sum()).predict_proba(X), expected)


@pytest.mark.parametrize("estimator", [TreeClassifier(), KnnClassifier()], ids=["tree", "knn"])
def test_classifiers_accept_many_integer_classes(estimator):
    y = np.arange(60).repeat(5)
    assert estimator.fit(y[:, None], y).predict_proba([[0]]).shape == (1, 60)
