"""`grow_tree`: reuse of its inputs, limits and best-first growth."""

from dataclasses import replace
from itertools import product

import numpy as np
import polars as pl
import pytest

from polars_dm.models.tree.training import grower
from polars_dm.models.tree.training.grower import grow_tree
from tests.models.tree.random_tables import assert_same_table, make_random_table
from tests.models.tree.training.stages import GINI, load_training_set, open_training_set


def test_one_dataset_serves_trees_with_different_samples_and_parameters():
    frame = make_random_table(0, 600)
    dataset, samples = load_training_set(frame)
    for options, overrides in (
        ({"algorithm": "id3"}, {"criterion": "entropy", "nominal_split": "multiway"}),
        ({"algorithm": "cart", "min_leaf": 5, "max_depth": 3}, {"min_leaf": 5, "max_depth": 3}),
    ):
        table = grow_tree(dataset, samples, replace(GINI, **overrides)).to_node_table()
        assert_same_table(table, frame.dm.tree_fit("y", **options).table)
    fold = samples.select_fold(0, 0.5, 0)
    expected = frame[fold.partitions.get_single_partition().samples.open()["row_index"].copy()]
    table = grow_tree(dataset, fold, GINI).to_node_table()
    np.testing.assert_array_equal(table.rows, expected.dm.tree_fit("y", algorithm="cart").table.rows)


@pytest.mark.parametrize(
    "overrides",
    [{}, {"criterion": "variance"}, {"nominal_split": "multiway"}, {"continuous_split": "depth", "max_depth": 4}],
    ids=str,
)
@pytest.mark.parametrize("max_leaves", [1, 2, 6, 11, 30])
def test_best_first_growth_equals_selection_from_the_full_tree(overrides, max_leaves, monkeypatch):
    task = "regress" if overrides.get("criterion") == "variance" else "classify"
    frame = make_random_table(max_leaves, 1000, None if task == "regress" else 3)
    inputs, parameters = load_training_set(frame, task=task), replace(GINI, max_leaves=max_leaves, **overrides)
    monkeypatch.setattr(grower, "BEST_FIRST_MIN_LEAF_SAMPLES", 10**9)
    expected = grow_tree(*inputs, parameters).to_node_table()
    monkeypatch.setattr(grower, "BEST_FIRST_MIN_LEAF_SAMPLES", 0)
    assert_same_table(grow_tree(*inputs, parameters).to_node_table(), expected)
    with open_training_set(frame.lazy(), task, memory_limit_bytes=250_000) as spilled_inputs:
        assert_same_table(grow_tree(*spilled_inputs, parameters).to_node_table(), expected)


def test_a_displaced_multiway_split_frees_leaves_for_a_deferred_subtree():
    """The 4-way split of group q fits until the second split of p is found. Then r gets two splits instead."""
    rows = [
        (group, level, a, b, {"p": a * (100 + 80 * b), "q": 1000 + 10 * int(level), "r": 2000 + a * (4 + 2 * b)}[group])
        for group, level, a, b in product("pqr", "0123", (0, 1), (0, 1))
    ]
    frame = pl.DataFrame(rows * 25, schema=["group", "level", "a", "b", "y"], orient="row")
    parameters = replace(GINI, criterion="variance", nominal_split="multiway", max_leaves=7)
    table = grow_tree(*load_training_set(frame, task="regress"), parameters).to_node_table()
    assert sorted(table.value[table.is_leaf]) == pytest.approx([0, 100, 180, 1015, 2000, 2004, 2006])


def test_best_first_growth_builds_few_nodes():
    tree = grow_tree(*load_training_set(make_random_table(0, 20_000)), replace(GINI, max_leaves=31))
    assert len(tree.to_node_table()) == 61
    assert len(tree.nodes) < 300


def test_progress_sums_to_the_row_count():
    increments = []
    grow_tree(*load_training_set(make_random_table(0, 500)), GINI, increments.append)
    assert sum(increments) == pytest.approx(500)
