"""The predictor's methods, called directly and compared with a naive predictor."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import polars_dm as pdm
from polars_dm.core.expressions import apply_to_frame
from polars_dm.models.tree.node_table import NONE
from polars_dm.models.tree.prediction import predictor as predictor_module
from polars_dm.models.tree.prediction.conditional import build_conditional_expression
from polars_dm.models.tree.prediction.feature_encoding import (
    FIRST_CATEGORY_CODE,
    MISSING_CODE,
    UNSEEN_CODE,
    EncodedSplits,
)
from polars_dm.models.tree.prediction.predictor import TreePredictor
from tests.models.tree.random_trees import (
    make_boundary_rows,
    make_float_features,
    make_nominal_feature,
    make_ordinal_feature,
    make_random_tree,
    predict_naively,
)

COLUMNS = [
    *make_float_features(1),
    make_nominal_feature("k", list("abcd")),
    make_ordinal_feature("size", has_thresholds=True),
]
ROWS = make_boundary_rows(0, COLUMNS, 200)
RESULT = pl.col("result")


def encode_splits(tree):
    return EncodedSplits(tree.table, tree.inputs, tree.options.uses_fractional_instances)


def run_stages(tree, stages):
    features = encode_splits(tree).encode_features(tree._read_features("predict", ROWS.lazy()))
    return apply_to_frame(ROWS.lazy(), "result", features, stages).collect()


@pytest.fixture(name="method", params=["conditional", "traversal", "both"])
def select_method(request, monkeypatch):
    if request.param != "conditional":
        monkeypatch.setattr(predictor_module, "_MAX_COMPARISONS", 0)
        monkeypatch.setattr(predictor_module, "_COMPARISONS_PER_DEPTH", 0)
        monkeypatch.setattr(predictor_module, "_MAX_COMPARISONS_BEFORE_TRAVERSAL", 8 * (request.param == "both"))
    return request.param


def test_features_are_encoded_as_floats_and_category_codes():
    encoded = run_stages(make_random_tree(0, COLUMNS, 20), [])["result"].struct.unnest()
    np.testing.assert_array_equal(encoded["x0"], ROWS["x0"].fill_null(np.nan))
    codes = {None: MISSING_CODE, "new": UNSEEN_CODE} | dict(zip("abcd", range(FIRST_CATEGORY_CODE, 6), strict=True))
    assert encoded["x1"].to_list() == [codes[level] for level in ROWS["k"]]


@pytest.mark.parametrize("classes", [(0, 1, 2), ()])
@pytest.mark.parametrize("is_fractional", [False, True])
def test_stages_find_the_value_and_the_leaf(method, is_fractional, classes):
    tree = make_random_tree(1, COLUMNS, 20, classes=classes, is_fractional=is_fractional)
    predictor, (leaves, expected, _) = TreePredictor(encode_splits(tree), len(classes)), predict_naively(tree, ROWS)
    for stages in (predictor.prediction_stages, predictor.leaf_index_stages):
        result = run_stages(tree, stages)["result"].struct.unnest()
        assert result["value"].to_list() == pytest.approx(expected)
    assert ("state" in result.columns) == (method != "conditional")
    assert [node if tree.table.is_leaf[node] else None for node in result["node"]] == leaves


def test_a_conditional_expression_stops_at_its_depth():
    tree = make_random_tree(2, COLUMNS, 20)
    table, nodes, expected = tree.table, np.arange(tree.n_nodes), np.array(predict_naively(tree, ROWS)[0])
    for depth in range(tree.depth, 0, -1):
        expected = np.where(table.depth[expected] > depth, table.parent[expected], expected)
        node = build_conditional_expression(encode_splits(tree), depth, nodes, ~nodes).alias("node")
        assert run_stages(tree, [node])["result"].struct.field("node").to_list() == expected.tolist()


@pytest.mark.parametrize("shrinkage", [None, 0.25])
def test_probabilities_are_smoothed_class_fractions(shrinkage):
    tree = make_random_tree(3, COLUMNS, 10, multiway=False)
    if shrinkage:
        tree = replace(tree, table=replace(tree.table, shrinkage=np.full(tree.n_nodes, shrinkage)))
    table, predictor = tree.table, TreePredictor(encode_splits(tree), 3)
    counts = np.zeros((tree.n_nodes, 3))
    counts[np.repeat(np.arange(tree.n_nodes), table.class_size), table.class_index] = table.class_weight

    def estimate_probabilities(node):
        if node == NONE:
            return 1 / 3
        if shrinkage is None:
            return (counts[node] + 2 / 3) / (counts[node].sum() + 2)
        fractions = counts[node] / counts[node].sum()
        return (1 - shrinkage) * fractions + shrinkage * estimate_probabilities(table.parent[node])

    actual = run_stages(tree, predictor.leaf_index_stages).select(pl.concat_arr(predictor.build_probabilities(RESULT)))
    expected = [estimate_probabilities(leaf) for leaf in predict_naively(tree, ROWS)[0]]
    np.testing.assert_allclose(actual.to_series().to_numpy(), expected)


@pytest.mark.parametrize("missing_rate", [0.0, 0.1])
def test_the_unseen_mask_marks_values_absent_from_training(missing_rate):
    columns = [(replace(feature, missing_rate=missing_rate), thresholds) for feature, thresholds in COLUMNS[:2]]
    tree, expected = make_random_tree(0, columns, 10), pl.col("k").eq_missing("new")
    if not missing_rate:
        expected |= pl.col("k").is_null() | pl.col("x0").fill_nan(None).is_null()
    mask = TreePredictor(encode_splits(tree), 3).build_unseen_mask(RESULT)
    assert run_stages(tree, []).select(mask).to_series().equals(ROWS.select(expected).to_series())


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("rows", -1, r"table.rows\[0\] is -1.0"),
        ("value", np.nan, r"table.value\[0\] is nan"),
        ("missing_branch", 99, r"table.missing_branch\[0\] is 99, but must be from -1 to 1"),
        ("feature", NONE, r"table.feature\[0\] is -1"),
    ],
)
def test_an_invalid_node_table_names_the_field_and_value(name, value, message):
    table = make_random_tree(0, COLUMNS, 3, multiway=False).table
    values = getattr(table, name).copy()
    values[0] = value
    with pytest.raises(pdm.ModelFileError, match=message):
        replace(table, **{name: values})
