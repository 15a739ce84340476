"""The algorithms against Weka's J48 and textbook trees, and the pruning options of `tree_fit`."""

from datetime import datetime

import numpy as np
import polars as pl
import pytest

import polars_dm as pdm
from tests.models.tree.random_tables import assert_same_tree, make_random_table
from tests.support import needs_reference, read_reference_frame, read_weka_results

TENNIS = pl.DataFrame(
    {
        "Outlook": [{"S": "Sunny", "O": "Overcast", "R": "Rain"}[day] for day in "SSORRROSSRSOOR"],
        "Temperature": [{"H": "Hot", "M": "Mild", "C": "Cool"}[day] for day in "HHHMCCCMCMMMHM"],
        "Humidity": [{"H": "High", "N": "Normal"}[day] for day in "HHHHNNNHNNNHNH"],
        "Wind": [{"W": "Weak", "S": "Strong"}[day] for day in "WSWWWSSWWWSSWS"],
        "Play": [{"Y": "Yes", "N": "No"}[day] for day in "NNYYYNYNYYYYYN"],
    }
)


def count_errors(tree, frame):
    return (frame.dm.predict(tree)["prediction"] != frame[tree.target]).sum()


def make_noisy_table(row_count, seed):
    """Two columns decide the class, and a fifth of the labels are flipped."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, 6))
    return pl.DataFrame(x).with_columns(y=((x[:, 0] > 0) & (x[:, 1] > -0.5)) ^ (rng.random(row_count) < 0.2))


@pytest.mark.parametrize("algorithm", ["id3", "c45"])
@pytest.mark.parametrize("engine", ["auto", "lazy"])
def test_play_tennis_gives_the_textbook_tree(algorithm, engine):
    tree = TENNIS.dm.tree_fit("Play", algorithm=algorithm, engine=engine)
    assert [tree.features[index] for index in tree.table.feature if index >= 0] == ["Outlook", "Wind", "Humidity"]
    assert (tree.n_nodes, count_errors(tree, TENNIS)) == (8, 0)


def test_split_gains_gives_the_textbook_values():
    gains = TENNIS.dm.split_gains("Play")
    assert gains["column"].to_list() == ["Outlook", "Humidity", "Wind", "Temperature"]
    assert gains["gain"].to_list() == pytest.approx([0.24675, 0.15184, 0.04813, 0.02922], abs=1e-5)
    assert gains["gain_ratio"].to_list() == pytest.approx([0.15643, 0.15184, 0.04885, 0.01877], abs=1e-5)
    assert gains["gini_decrease"].to_list() == pytest.approx([0.11633, 0.09184, 0.03061, 0.01871], abs=1e-5)


def test_tied_gains_go_to_the_first_column():
    tax = pl.DataFrame(
        {
            "marital": [{"S": "Single", "M": "Married", "D": "Divorced"}[code] for code in "SMSMDMDSMS"],
            "income": [125, 100, 70, 120, 95, 60, 220, 85, 75, 90],
            "same": [1] * 10,
            "cheat": list("NNNNYNNYNY"),
        }
    )
    gains = tax.lazy().dm.split_gains("cheat")
    assert gains["test"].to_list() == ["marital by level", "income <= 97.5", None]
    assert gains["gain"].to_list() == pytest.approx([0.28129, 0.28129, 0], abs=1e-5)
    for features in (["marital", "income"], ["income", "marital"]):
        assert tax.dm.tree_fit("cheat", features, algorithm="id3").table.feature[0] == 0


@needs_reference
@pytest.mark.parametrize("name", read_weka_results())
def test_c45_is_j48(name):
    frame, weka = read_reference_frame(name).drop("fold"), read_weka_results()[name]
    for result, options in (
        ("j48", {}),
        ("j48_unpruned", {"prune": None}),
        ("j48_no_raising", {"subtree_raising": False}),
    ):
        tree = frame.dm.tree_fit("class", algorithm="c45", **options)
        assert (tree.n_nodes, tree.n_leaves) == (weka[result]["size"], weka[result]["leaves"])
        if result == "j48":
            assert frame.height - count_errors(tree, frame) == weka[result]["train_correct"]


@needs_reference
def test_the_classic_pruning_example():
    frame = read_reference_frame("vote_c45_train").drop("fold")
    grown, pruned = (frame.dm.tree_fit("class", algorithm="c45", prune=prune) for prune in (None, "pessimistic"))
    assert (grown.n_nodes, count_errors(grown, frame), pruned.n_nodes, count_errors(pruned, frame)) == (25, 8, 7, 13)
    assert pruned.estimated_error == pytest.approx(0.06907, abs=1e-5)


@needs_reference
def test_auto_is_as_accurate_as_j48_with_fewer_nodes():
    accuracy, size = [], []
    for name, weka in read_weka_results().items():
        if weka["rows"] >= 400:
            folds = [
                read_reference_frame(name).filter((pl.col("fold") == index) == test)
                for index in range(10)
                for test in (False, True)
            ]
            trees = [train.dm.tree_fit("class", exclude="fold") for train in folds[::2]]
            accuracy.append(
                1 - sum(map(count_errors, trees, folds[1::2], strict=True)) / weka["rows"] - weka["j48_cv"]["accuracy"]
            )
            size.append(np.mean([tree.n_nodes for tree in trees]) / weka["j48_cv"]["mean_size"])
    assert np.mean(accuracy) >= 0
    assert np.exp(np.mean(np.log(size))) <= 1


@pytest.mark.parametrize("task", ["classify", "regress"])
def test_auto_ignores_ids_and_noise_with_many_levels(task):
    frame = make_noisy_table(20_000, 0).with_columns(
        pl.col("y").cast(pl.Int8),
        id=pl.format("id{}", pl.int_range(pl.len())),
        noise=pl.format("n{}", pl.Series(np.random.default_rng(1).integers(0, 3000, 20_000))),
    )
    tree = frame.dm.tree_fit("y", task=task)
    assert not {"id", "noise"} & {tree.features[index] for index in tree.table.feature if index >= 0}
    assert 5 <= tree.n_nodes < 60
    assert frame.dm.tree_fit("y", ["id", "noise"], task=task).n_nodes == 1


def test_auto_finds_a_rare_class_among_noisy_ones():
    rare = (pl.col("column_4") > 1.28) & (pl.col("column_5") < -1.28)
    train, test = (
        make_noisy_table(30_000, seed).with_columns(y=pl.when(rare).then(2).otherwise("y")) for seed in (0, 1)
    )
    assert count_errors(train.dm.tree_fit("y"), test.filter(rare)) <= 0.05 * test.filter(rare).height


def test_auto_finds_informative_missing_values_among_many_levels():
    frame = make_noisy_table(20_000, 0).with_columns(tail=pl.format("n{}", pl.int_range(pl.len()) % 5000))
    is_missing = pl.int_range(pl.len()) % 101 == 0
    frame = frame.with_columns(tail=pl.when(~is_missing).then("tail"), y=pl.when(is_missing).then(2).otherwise("y"))
    assert count_errors(frame.dm.tree_fit("y"), frame.filter(is_missing)) == 0


@pytest.mark.parametrize("algorithm", ["cart", "c45", "id3"])
def test_reduced_error_pruning_reports_its_error(algorithm):
    train, held_out = (
        make_random_table(0, 600, missing_rate=0),
        make_random_table(1, 400, missing_rate=0 if algorithm == "c45" else 0.1),
    )
    held_out = held_out.with_columns(y=pl.when(pl.int_range(400) < 5).then(99).otherwise("y"))
    held_out = held_out.with_columns(pl.col("level").replace("v0", "v0" if algorithm == "c45" else "new"))
    grown = train.dm.tree_fit("y", algorithm=algorithm, prune=None)
    tree = train.dm.tree_fit("y", algorithm=algorithm, validation=held_out.lazy())
    assert tree.validation_error == pytest.approx(count_errors(tree, held_out) / 400)
    assert tree.n_nodes < grown.n_nodes
    assert count_errors(tree, held_out) <= count_errors(grown, held_out)


@pytest.mark.parametrize("options", [{"validation": 0.25}, {"prune": "cost_complexity"}, {"max_leaves": 3}], ids=str)
def test_pruning_recovers_the_rule_behind_noise(options):
    tree = make_noisy_table(4000, 0).dm.tree_fit("y", algorithm="cart", min_leaf=5, **options)
    assert count_errors(tree, make_noisy_table(4000, 1)) / 4000 < 0.24
    assert tree.table.rows[0] == pytest.approx(3000 if "validation" in options else 4000, abs=3)


@pytest.mark.parametrize("algorithm", ["auto", "cart", "c45", "id3"])
def test_max_leaves_counts_empty_branches_too(algorithm):
    frame = make_random_table(3, 2000, class_count=None).with_columns(pl.col("y").round().clip(-1, 2))
    sizes = [frame.dm.tree_fit("y", algorithm=algorithm, max_leaves=max_leaves).n_leaves for max_leaves in (1, 5, 20)]
    assert sizes[0] == 1 and sizes[1] <= 5 < sizes[2] <= 20


@pytest.mark.parametrize("options", [{}, {"validation": 0.4}], ids=str)
def test_c45_divides_levels_that_pruning_routes_to_a_split_without_them(options):
    frame = make_random_table(0, 600, missing_rate=0).with_columns(rare=pl.format("r{}", pl.int_range(600) % 150))
    options = options | {"algorithm": "c45", "nominal_split": "subset"}
    weighted = frame.with_columns(w=1).dm.tree_fit("y", weight="w", **options)
    assert_same_tree(frame.dm.tree_fit("y", **options), weighted)


def enumerate_subtrees(table, node=0):
    """The (leaf count, error count) of every pruned subtree of `node`."""
    class_weights = table.class_weight[table.class_offset[node] : table.class_offset[node + 1]]
    as_leaf, as_subtree = {(1, class_weights.sum() - class_weights.max(initial=0))}, {(0, 0)}
    for child in range(table.first_child[node], table.first_child[node] + table.branches[node]):
        as_subtree = {(a + c, b + d) for a, b in as_subtree for c, d in enumerate_subtrees(table, child)}
    return as_leaf | as_subtree - {(0, 0)}


@pytest.mark.parametrize("algorithm", ["cart", "id3"])
@pytest.mark.parametrize("seed", range(3))
def test_max_leaves_keeps_the_best_subtree_of_a_pruned_tree(algorithm, seed):
    frame, options = make_random_table(seed, 150), {"algorithm": algorithm, "prune": "pessimistic", "max_depth": 4}
    possible = enumerate_subtrees(frame.dm.tree_fit("y", **options).table)
    for max_leaves in (5, 6, 9):
        tree = frame.dm.tree_fit("y", max_leaves=max_leaves, **options)
        assert (count_errors(tree, frame), tree.n_leaves) == min(
            (error_count, size) for size, error_count in possible if size <= max_leaves
        )


@pytest.mark.parametrize(
    ("train_x", "validation_x"),
    [
        (pl.Series([1, 2], dtype=pl.Int8), pl.Series([1.49, 1.51])),
        (pl.Series([1, 2], dtype=pl.Int8), pl.Series([-300, 300])),
        (pl.Series([0.1, 0.2]), pl.Series([0.15, 0.16], dtype=pl.Float32)),
        (pl.Series([0, 10**9]).cast(pl.Datetime("ns")), pl.Series([datetime(1, 1, 1), datetime(9999, 1, 1)])),
    ],
)
def test_validation_rows_are_not_cast_to_the_training_dtype(train_x, validation_x):
    train, validation = (pl.DataFrame({"x": x, "y": ["a", "b"]}) for x in (train_x, validation_x))
    tree = train.dm.tree_fit("y", algorithm="cart", validation=validation)
    assert (tree.n_leaves, tree.validation_error) == (2, 0)


def test_a_recipe_prepares_the_validation_rows_too():
    train, held_out = make_noisy_table(2000, 0), make_noisy_table(1000, 1)
    recipe = pdm.Recipe().normalize(method="minmax").tree_fit("y", algorithm="cart", validation=held_out)
    assert recipe.fit(train).model.validation_error == pytest.approx(
        1 - held_out.dm.evaluate(recipe.fit(train)).accuracy
    )
