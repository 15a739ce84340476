"""The pruning methods on a grown tree, against enumeration of its subtrees."""

from dataclasses import replace
from itertools import product

import numpy as np
import polars as pl
import pytest

from polars_dm.models.tree.kernels.dtypes import NODE_DTYPE
from polars_dm.models.tree.training import pruning
from polars_dm.models.tree.training.backends import create_histogram_builder
from polars_dm.models.tree.training.grower import grow_tree
from polars_dm.models.tree.training.routing import compute_validation_errors
from tests.models.tree.random_tables import make_random_table
from tests.models.tree.training.stages import GINI, load_training_set

SHALLOW = replace(GINI, max_depth=4)


def enumerate_leaf_sets(tree, node=0):
    """The leaves of every pruned subtree of `node`. The last set is the unpruned subtree's."""
    child_sets = [enumerate_leaf_sets(tree, child) for child in tree.get_children([node])]
    return [[node], *(np.concatenate(sets).tolist() for sets in product(*child_sets) if sets)]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("max_leaves", [None, 1, 3, 7])
def test_pruning_keeps_the_smallest_subtree_of_minimum_cost(seed, max_leaves):
    tree = grow_tree(*load_training_set(make_random_table(seed, 200)), SHALLOW)
    costs = tree.nodes["errors"] + np.random.default_rng(seed).integers(0, 3, len(tree.nodes))
    allowed = [leaves for leaves in enumerate_leaf_sets(tree) if len(leaves) <= (max_leaves or np.inf)]
    if max_leaves is None:
        pruning.prune_by_cost(tree, costs)
    else:
        pruning.prune_to_max_leaves(tree, costs, max_leaves)
    actual = (pruning.sum_over_leaves(tree, costs)[0], len(enumerate_leaf_sets(tree)[-1]))
    assert actual == min((costs[leaves].sum(), len(leaves)) for leaves in allowed)


def test_collapsing_removes_a_split_that_changes_no_prediction():
    frame = pl.DataFrame({"x": [0] * 4 + [1] * 4 + [2] * 6, "y": [0, 0, 0, 0, 0, 0, 0, 1] + [1] * 6})
    tree = grow_tree(*load_training_set(frame), GINI)
    assert len(tree.to_node_table()) == 5
    pruning.collapse_subtrees(tree)
    assert tree.to_node_table().rows.tolist() == [14, 8, 6]


def test_validation_errors_on_the_training_rows_are_the_training_errors():
    inputs = (*load_training_set(make_random_table(0, 300)), SHALLOW)
    tree = grow_tree(*inputs)
    errors, root = compute_validation_errors(tree, create_histogram_builder(*inputs))
    assert root["row_count"] == 300
    np.testing.assert_allclose(errors, tree.nodes["errors"])


def test_pessimistic_estimates_match_weka():
    nodes = np.zeros(6, NODE_DTYPE)
    nodes["weight"], nodes["errors"] = [168, 123, 3, 4, 2, 0], [1, 11, 0, 1, 0, 0]
    expected = [2.5738, 13.8658, 1.1101, 2.1720, 1.0, 0.0]
    assert pruning.estimate_errors(nodes, 0.25, is_regression=False) == pytest.approx(expected, abs=1e-4)
