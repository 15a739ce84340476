"""The default tree: log-loss pruning and shrinkage."""

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from tests.benchmarks.accuracy import score_tabular_sets
from tests.models.tree.random_tables import make_random_table
from tests.support import needs_reference, save_and_load


def predict_probabilities(tree, frame):
    return frame.dm.predict(tree, proba=True).select("^prediction_proba_.*$").to_numpy()


def test_a_split_that_changes_only_probabilities_survives():
    rng = np.random.default_rng(0)
    x = rng.random(10_000)
    frame = pl.DataFrame({"x": x, "y": rng.random(10_000) < np.where(x > 0.8, 0.3, 0.01)})
    tree = frame.dm.tree_fit("y")
    assert tree.rules()["prediction"].to_list() == [False, False]
    assert roc_auc_score(frame["y"], predict_probabilities(tree, frame)[:, 1]) > 0.85
    assert frame.dm.tree_fit("y", confidence=0.25).n_leaves == 1


@pytest.mark.parametrize("dtype", [pl.Int64, pl.Float64])
def test_a_small_noise_free_segment_is_learned(dtype):
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"rating": rng.integers(1, 11, 200_000), "age": rng.integers(18, 80, 200_000)})
    segment = (pl.col("rating") == 10) & (pl.col("age") == 40)
    frame = frame.cast(dtype).with_columns(y=segment | (rng.random(200_000) < 0.2))
    assert frame.filter(segment).dm.predict(frame.dm.tree_fit("y"))["prediction"].all()


@pytest.mark.parametrize("row_count", [200, 5000])
@pytest.mark.parametrize("class_count", [2, 3, 10, None])
def test_pure_noise_gives_one_leaf(row_count, class_count):
    rng, leaf_counts = np.random.default_rng(100), []
    for seed in range(10):
        y = rng.normal(size=row_count) if class_count is None else rng.integers(0, class_count, row_count)
        frame = make_random_table(seed, row_count).with_columns(y=y)
        leaf_counts.append(frame.dm.tree_fit("y", task="classify" if class_count else "regress").n_leaves)
    assert leaf_counts.count(1) >= 9


@pytest.mark.parametrize("y", ["ab", "aaabbb", "aabbcc", "a" * 20 + "b", "a" * 10 + "b" * 10 + "a" * 10])
def test_a_small_noise_free_table_is_fitted_exactly(y):
    frame = pl.DataFrame({"x": range(len(y)), "constant": 1, "y": list(y)})
    assert "".join(frame.dm.predict(frame.dm.tree_fit("y"))["prediction"]) == y


def test_a_noise_free_regression_is_not_shrunk():
    frame = pl.DataFrame({"x": range(12), "y": [1.5] * 6 + [9.0] * 6})
    assert frame.dm.predict(frame.dm.tree_fit("y", task="regress"))["prediction"].equals(frame["y"])


@pytest.mark.parametrize("class_count", [2, 5, 50, 200, None])
def test_a_column_of_many_levels_determines_the_target(class_count):
    rng = np.random.default_rng(0)
    levels = np.repeat(np.arange(1000), 5)
    y = (rng.normal(size=1000) if class_count is None else rng.integers(0, class_count, 1000))[levels]
    frame = pl.DataFrame({"level": [f"v{level}" for level in levels], "noise": rng.normal(size=len(y)), "y": y})
    tree = frame.dm.tree_fit("y", task="classify" if class_count else "regress")
    predicted = frame.dm.predict(tree)["prediction"].to_numpy()
    assert ((predicted == y).mean() if class_count else 1 - (predicted - y).var() / y.var()) > 0.98


@pytest.mark.parametrize("options", [{}, {"class_weight": "balanced"}, {"nominal_split": "multiway"}], ids=str)
def test_every_output_predicts_the_most_probable_class(options, tmp_path):
    frame, new = (
        make_random_table(seed, 3000, None).with_columns(pl.col("y").clip(0, 2).cast(pl.Int8)) for seed in (0, 1)
    )
    tree = save_and_load(frame.dm.tree_fit("y", **options), tmp_path)
    probabilities, scored = predict_probabilities(tree, new), new.dm.predict(tree, explain=True)
    assert tree.n_leaves > 5 and (probabilities > 0).all()
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    expected = probabilities.argmax(axis=1).tolist()
    assert scored["prediction"].to_list() == expected == new.select(tree.expr()).to_series().to_list()
    assert tree.nodes()["prediction"].gather(scored["prediction_leaf"]).to_list() == expected


def test_probabilities_lie_between_the_leaf_and_its_parent():
    frame = pl.DataFrame({"x": [0] * 300 + [1] * 30, "y": [0, 0, 0, 0, 1] * 60 + [1, 1, 0] * 10})
    probabilities = predict_probabilities(frame.dm.tree_fit("y"), frame)[:, 1]
    assert 0.2 < probabilities[0] < 80 / 330 < probabilities[-1] < 2 / 3


def test_max_leaves_keeps_the_split_that_ranks_best():
    rng = np.random.default_rng(0)
    x = rng.random(20_000)
    frame = pl.DataFrame({"x": x, "y": rng.random(20_000) < 0.3 * x})
    assert frame.dm.tree_fit("y", max_leaves=3).n_leaves == 3


@needs_reference
def test_the_tabular_reference_sets_are_ranked_well():
    scores = score_tabular_sets()
    assert scores.filter(task="classify")["score"].mean() >= 0.765
    assert scores.filter(task="regress")["score"].mean() >= 0.565
    assert scores["min_leaf_count"].min() > 1
