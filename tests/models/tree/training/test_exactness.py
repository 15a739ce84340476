"""The tree is the brute-force tree, for every engine, memory limit and row order."""

import numpy as np
import polars as pl
import pytest
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from polars_dm.models.tree.training import binning, grower
from tests.models.tree.random_tables import assert_same_tree, make_random_table
from tests.models.tree.training.brute_force import assert_splits_are_optimal

UNPRUNED_OPTIONS = [
    {"algorithm": "cart"},
    {"algorithm": "id3"},
    {"algorithm": "cart", "criterion": "entropy", "min_leaf": 4},
    {"algorithm": "cart", "nominal_split": "one_vs_rest", "min_leaf": 2},
    {"algorithm": "cart", "nominal_split": "multiway", "max_depth": 3},
    {"algorithm": "cart", "task": "regress"},
    {"algorithm": "id3", "task": "regress", "min_leaf": 3},
]
OTHER_OPTIONS = [
    {},
    {"task": "regress"},
    {"algorithm": "c45"},
    {"algorithm": "c45", "task": "regress", "max_depth": 4},
    {"algorithm": "c45", "nominal_split": "subset", "class_weight": "balanced"},
    {"algorithm": "cart", "criterion": "gain_ratio", "prune": "pessimistic", "subtree_raising": True},
    {"algorithm": "c45", "validation": 0.3},
    {"algorithm": "cart", "prune": "cost_complexity", "max_depth": 3},
    {"algorithm": "id3", "continuous_split": "depth", "max_depth": 3},
]


def make_table_for(options, seed, row_count):
    return make_random_table(seed, row_count, None if options.get("task") == "regress" else 2 + seed % 3)


@pytest.mark.parametrize("options", UNPRUNED_OPTIONS, ids=str)
@pytest.mark.parametrize("seed", range(6))
def test_both_engines_give_the_brute_force_tree(options, seed):
    frame = make_table_for(options, seed, 8 + 9 * seed)
    tree = frame.dm.tree_fit("y", **options)
    assert_splits_are_optimal(tree, frame)
    assert_same_tree(tree, frame.lazy().dm.tree_fit("y", engine="lazy", **options))


@pytest.mark.parametrize("options", UNPRUNED_OPTIONS, ids=str)
@pytest.mark.parametrize("seed", range(3))
def test_gain_bounds_never_exclude_the_best_split(options, seed):
    frame, options = make_table_for(options, seed, 330), options | {"max_depth": 2}
    assert_splits_are_optimal(frame.dm.tree_fit("y", engine="lazy", **options), frame)


@pytest.mark.parametrize("options", [UNPRUNED_OPTIONS[0], UNPRUNED_OPTIONS[1], UNPRUNED_OPTIONS[5]], ids=str)
@pytest.mark.parametrize("seed", range(4))
def test_weighted_rows_give_the_brute_force_tree(options, seed):
    frame = make_table_for(options, seed, 40).with_columns(w=np.random.default_rng(seed).exponential(size=40))
    tree = frame.dm.tree_fit("y", weight="w", **options)
    assert_splits_are_optimal(tree, frame, "w")
    assert_same_tree(tree, frame.dm.tree_fit("y", weight="w", engine="lazy", **options))


@pytest.mark.parametrize("options", UNPRUNED_OPTIONS + OTHER_OPTIONS, ids=str)
def test_sorting_binning_and_spilling_give_one_tree(options, monkeypatch):
    seed = len(str(options))
    frame, options = make_table_for(options, seed, 3000), {"max_depth": 6} | options
    tree = frame.dm.tree_fit("y", **options)
    assert_same_tree(tree, frame.dm.tree_fit("y", engine="lazy", **options))
    assert_same_tree(tree, frame.lazy().dm.tree_fit("y", memory_limit="400KB", **options))
    monkeypatch.setattr(grower, "PRESORT_LEVEL_MAX_VALUES", 0)
    assert_same_tree(tree, frame.dm.tree_fit("y", **options))
    monkeypatch.setattr(binning, "MAX_HISTOGRAM_BYTES", 1500)
    assert_same_tree(tree, frame.dm.tree_fit("y", **options))


@pytest.mark.parametrize("criterion", ["gini", "entropy"])
@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize("classes", [7, 40])
def test_bins_of_many_classes_give_the_tree_that_sorting_does(criterion, weight, classes, monkeypatch):
    frame = make_random_table(classes, 30_000, None).with_columns(
        pl.col("y").rank("ordinal") * classes // 30_001, w=np.random.default_rng(0).exponential(size=30_000)
    )
    options = {"algorithm": "cart", "criterion": criterion, "weight": weight, "max_depth": 4}
    monkeypatch.setattr(grower, "PRESORT_LEVEL_MAX_VALUES", 10**9)
    by_sorting = frame.dm.tree_fit("y", **options)
    monkeypatch.setattr(grower, "PRESORT_LEVEL_MAX_VALUES", 0)
    assert_same_tree(by_sorting, frame.dm.tree_fit("y", **options))
    assert_same_tree(by_sorting, frame.dm.tree_fit("y", engine="lazy", **options))


@pytest.mark.parametrize("options", [{}, *UNPRUNED_OPTIONS[::2], OTHER_OPTIONS[2]], ids=str)
def test_row_order_and_chunks_do_not_matter(options):
    frame = make_table_for(options, 1, 30_000)
    shuffled = pl.concat(frame.sample(fraction=1, shuffle=True, seed=1).iter_slices(777), rechunk=False)
    options = {"max_depth": 7} | options
    assert_same_tree(frame.dm.tree_fit("y", **options), shuffled.dm.tree_fit("y", **options))


def compute_leaf_impurity(impurity, weight, is_leaf):
    return impurity[is_leaf] @ weight[is_leaf] / weight[0]


@pytest.mark.parametrize(("criterion", "classes"), [("gini", 2), ("gini", 7), ("entropy", 3), ("variance", None)])
@pytest.mark.parametrize("limit", [{"max_depth": 4}, {"max_leaves": 12}, {"max_depth": 5, "alpha": 0.002}], ids=str)
def test_cart_reaches_the_impurity_of_scikit_learn(criterion, classes, limit):
    rng = np.random.default_rng(3)
    x = rng.normal(size=(20_000, 5)).astype(np.float32)
    y = x[:, 0] + x[:, 1] * x[:, 2] + rng.normal(size=len(x))
    y = y if classes is None else np.digitize(y, np.linspace(-2, 2, classes + 1)[1:-1])
    names = {"max_leaves": "max_leaf_nodes", "alpha": "ccp_alpha"}
    baseline_options = {names.get(name, name): value for name, value in limit.items()}
    baseline = (
        DecisionTreeClassifier(criterion=criterion, **baseline_options)
        if classes
        else DecisionTreeRegressor(**baseline_options)
    )
    expected = baseline.fit(x, y).tree_
    frame, task = pl.DataFrame(x).with_columns(y=y), "classify" if classes else "regress"
    actual = frame.dm.tree_fit("y", algorithm="cart", criterion=criterion, task=task, **limit).table
    assert len(actual) == expected.node_count
    assert compute_leaf_impurity(actual.impurity, actual.weight, actual.branches == 0) == pytest.approx(
        compute_leaf_impurity(expected.impurity, expected.weighted_n_node_samples, expected.children_left < 0), rel=1e-9
    )
