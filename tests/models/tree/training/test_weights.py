"""`weight=` is relative, and `frequency=` gives the tree of the repeated rows."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_dm as pdm
from polars_dm.models.tree.training import grower
from polars_dm.models.tree.training.holdout import count_selected_rows, select_rows
from tests.models.tree.random_tables import assert_same_tree, make_random_table

OPTIONS = [
    {},
    {"task": "regress"},
    {"class_weight": "balanced"},
    {"max_leaves": 4},
    {"confidence": 0.1},
    {"algorithm": "cart", "min_leaf": 7},
    {"algorithm": "cart", "validation": 0.3, "seed": 5},
    {"algorithm": "cart", "prune": "cost_complexity", "max_depth": 4},
    {"algorithm": "cart", "prune": "log_loss"},
    {"algorithm": "c45"},
    {"algorithm": "c45", "validation": 0.5},
    {"algorithm": "id3"},
    *({"algorithm": "id3", "continuous_split": method, "max_depth": 2} for method in ("width", "depth", "cluster")),
]


def make_weighted_table(options, row_count=400):
    rng = np.random.default_rng(0)
    frame = make_random_table(5, row_count, None if options.get("task") == "regress" else 3)
    return frame.with_columns(n=rng.integers(0, 6, row_count), w=rng.integers(1, 9, row_count))


def repeat_rows(frame):
    return frame[np.repeat(np.arange(frame.height), frame["n"])].drop("n")


def assert_same_model(actual, expected, frame):
    assert_same_tree(actual, expected)
    assert_frame_equal(actual.nodes(), expected.nodes())
    assert actual.n_rows == expected.n_rows
    assert actual.validation_error == pytest.approx(expected.validation_error)
    assert [feature.missing_rate for feature in actual.inputs] == [feature.missing_rate for feature in expected.inputs]
    proba = bool(actual.classes)
    assert_frame_equal(frame.dm.predict(actual, proba=proba), frame.dm.predict(expected, proba=proba))


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("weights", [{"exclude": "w"}, {"weight": "w"}], ids=str)
def test_frequency_gives_the_model_of_the_repeated_rows(options, weights):
    frame = make_weighted_table(options)
    expected = repeat_rows(frame).dm.tree_fit("y", **options, **weights)
    assert_same_model(frame.dm.tree_fit("y", frequency="n", **options, **weights), expected, frame)


@pytest.mark.parametrize("options", [OPTIONS[0], OPTIONS[1], OPTIONS[6], OPTIONS[9]], ids=str)
def test_frequency_gives_one_tree_in_bins_batches_and_queries(options, monkeypatch):
    frame, options = make_weighted_table(options, 2000), options | {"weight": "w", "max_depth": 4}
    expected = repeat_rows(frame).dm.tree_fit("y", **options)
    monkeypatch.setattr(grower, "PRESORT_LEVEL_MAX_VALUES", 0)
    for execution in ({}, {"engine": "lazy"}, {"memory_limit": "200KB"}):
        assert_same_model(frame.lazy().dm.tree_fit("y", frequency="n", **options, **execution), expected, frame)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_scaling_weights_changes_nothing(options):
    frame = make_weighted_table(options).drop("n")
    expected = frame.dm.tree_fit("y", weight="w", **options)
    for factor in (1000, 1e-200):
        scaled = frame.with_columns(pl.col("w") * factor)
        assert_same_model(scaled.dm.tree_fit("y", weight="w", **options), expected, frame)


def test_frequency_counts_toward_probabilities_and_support():
    counts = pl.DataFrame({"x": [0, 0, 1, 1], "y": [0, 1, 0, 1], "n": [90, 10, 10, 90]})
    tree = counts.dm.tree_fit("y", algorithm="cart", frequency="n")
    assert tree.rules()["support"].to_list() == [100, 100]
    assert counts.dm.predict(tree, proba=True)["prediction_proba_1"][-1] == pytest.approx(91 / 102)


def test_very_large_frequencies_are_not_expanded():
    frame = make_random_table(0, 1000).with_columns(n=10**12)
    tree = frame.lazy().dm.tree_fit("y", frequency="n", validation=0.25, max_depth=3, memory_limit="200KB")
    assert tree.table.rows[0] == pytest.approx(0.75e15)
    with pytest.raises(pdm.LimitError, match="frequencies sum to over"):
        frame.with_columns(n=2**53).dm.tree_fit("y", frequency="n")


@pytest.mark.parametrize(("low", "high"), [(0, 0.3), (0.4, 0.6), (0.8, 1.0)])
def test_held_out_counts_match_the_expanded_rows(low, high):
    frequencies, offset = np.random.default_rng(0).integers(1, 3000, 100), np.array([2**63 + 5], np.uint64)
    selected = select_rows(7, frequencies.sum(), offset, low, high)
    expected = np.bincount(np.repeat(np.arange(100), frequencies), selected)
    np.testing.assert_array_equal(count_selected_rows(7, frequencies, offset, low, high), expected)


def test_large_integer_weights_add_no_evidence():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 3))
    frame = pl.DataFrame(x).with_columns(y=(x[:, 0] > 0) ^ (rng.random(3000) < 0.2), w=rng.integers(500, 3000, 3000))
    assert frame.dm.tree_fit("y", weight="w").n_leaves == 2


@pytest.mark.parametrize("weights", [{"weight": "w"}, {"class_weight": "balanced", "exclude": "w"}], ids=str)
def test_skewed_weights_do_not_make_noise_significant(weights):
    rng = np.random.default_rng(0)
    frame = pl.DataFrame(rng.normal(size=(5000, 5)))
    frame = frame.with_columns(y=rng.random(5000) < 0.03, w=rng.lognormal(0, 1.5, 5000))
    assert frame.dm.tree_fit("y", **weights).n_leaves == 1


def test_split_gains_takes_frequency_and_weight():
    frame = make_weighted_table({})
    expected = repeat_rows(frame).dm.split_gains("y", weight="w")
    assert_frame_equal(frame.dm.split_gains("y", weight="w", frequency="n"), expected)


def test_a_fractional_frequency_is_an_error():
    with pytest.raises(pdm.DataError, match=r"frequency column 'n' holds 0\.5"):
        pl.DataFrame({"x": [1, 2], "y": [0, 1], "n": [1.0, 0.5]}).dm.tree_fit("y", frequency="n")
