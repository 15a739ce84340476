from itertools import permutations

import numpy as np
import polars as pl
import pytest
from scipy.stats import chi2_contingency

import polars_dm as pdm
from polars_dm.stats.association import compute_conditional_chi_squared
from tests.support import needs_reference, read_reference_frame

STEPWISE = ["forward", "backward", "combined"]


def make_frame(rows=3000, seed=0):
    """The class depends on a, b and kind. The rest are identifiers, copies and noise."""
    rng = np.random.default_rng(seed)
    a, b, noise = rng.normal(size=(3, rows))
    kind = rng.integers(0, 3, rows)
    return pl.DataFrame(
        {
            "id": [f"row {index}" for index in range(rows)],
            "number": rng.permutation(rows),
            "shop": [f"shop {index}" for index in rng.integers(0, rows // 4, rows)],
            "a": a,
            "a_again": 2.54 * a + 1,
            "noise": noise,
            "b": b,
            "kind": kind.astype(str),
            "kind_again": np.array(list("zyx"))[kind],
            "constant": 1,
            "y": 1.5 * a + b + (kind == 1) + rng.normal(0, 0.5, rows) > 0,
        }
    )


@pytest.mark.parametrize("method", STEPWISE)
@pytest.mark.parametrize("seed", range(3))
def test_stepwise_searches_drop_copies_identifiers_and_noise(method, seed):
    frame = make_frame(seed=seed)
    for rows in (frame, frame.reverse().lazy()):
        assert rows.dm.select_features("y", method=method).collect_schema().names() == ["a", "b", "kind", "y"]
    assert frame.dm.select_features("y", method=method, k=2).columns == ["a", "b", "y"]
    assert frame.dm.select_features("y", method=method, k=5).width == 6
    assert frame.dm.select_features("y", method=method, k=50).width == frame.width


@pytest.mark.parametrize("method", STEPWISE)
def test_features_redundant_given_the_selected_combination_are_dropped(method):
    rng = np.random.default_rng(0)
    classes = rng.integers(0, 6, 4000)
    readings = rng.normal(0, 2.5, (6, 24))[classes] + rng.normal(size=(4000, 24))
    assert 3 <= pl.DataFrame(readings).with_columns(y=classes).dm.select_features("y", method=method).width <= 12


@pytest.mark.parametrize("method", STEPWISE)
def test_many_weak_features_all_stay(method):
    values = np.random.default_rng(0).normal(size=(6000, 12))
    frame = pl.DataFrame(values).with_columns(y=values[:, :7].sum(axis=1) > 0)
    assert frame.dm.select_features("y", method=method).columns == [*frame.columns[:7], "y"]


@needs_reference
@pytest.mark.parametrize("method", STEPWISE)
@pytest.mark.parametrize("name", ["segment", "mushroom"])
def test_half_of_a_redundant_table_predicts_as_well(name, method):
    frame = read_reference_frame(name).drop("fold")
    train, test = frame.dm.train_test_split(0.3)
    reduced = train.dm.select_features("class", method=method)
    assert reduced.width <= frame.width * 0.55
    reduced_accuracy, full_accuracy = (
        test.dm.evaluate(rows.dm.knn_fit("class", k=1)).accuracy for rows in (reduced, train)
    )
    assert reduced_accuracy >= full_accuracy - 0.02


@pytest.mark.parametrize("method", [*STEPWISE, "rank", "tree"])
@pytest.mark.parametrize("dtype", [pl.Int32, pl.UInt64, pl.String])
def test_the_serial_number_of_a_table_sorted_by_class_is_no_feature(method, dtype):
    frame = make_frame(1000).select("a", "y").sort("y").with_row_index("id", 5000).cast({"id": dtype})
    with_skips_and_duplicates = pl.concat([frame.dm.sample(fraction=0.5), frame.head(3)])
    for rows in (frame, with_skips_and_duplicates.lazy()):
        assert rows.dm.select_features("y", method=method).collect_schema().names() == ["a", "y"]


def test_integer_measurements_stay_and_a_serial_number_stays_as_the_only_signal():
    frame = make_frame().select("b", "y", a=(pl.col("a") * 1000).cast(pl.Int64))
    assert frame.dm.select_features("y").columns == frame.columns
    days = make_frame(300).select("noise", day=pl.row_index(), y=pl.row_index() >= 150)
    assert days.dm.select_features("y").columns == ["day", "y"]


def test_ranking_keeps_copies_but_not_identifiers():
    assert make_frame().dm.select_features("y", method="rank", k=3).columns == ["a", "a_again", "b", "y"]
    kept = make_frame().dm.select_features("y", method="rank").columns
    assert kept == ["a", "a_again", "b", "kind", "kind_again", "y"]


def test_the_tree_method_keeps_the_split_features():
    frame = make_frame().drop("number")
    used = frame.dm.tree_fit("y").importances().filter(pl.col("importance") > 0)["feature"].to_list()
    assert set(frame.dm.select_features("y", method="tree").columns) == {*used, "y"}
    assert frame.dm.select_features("y", method="tree", k=1).columns == ["a", "y"]


def test_backward_search_keeps_features_that_help_only_together():
    bits = np.random.default_rng(0).integers(0, 2, (1000, 20))
    frame = pl.DataFrame(bits).with_columns(y=bits[:, 3] ^ bits[:, 17])
    assert frame.dm.select_features("y", method="backward").columns == ["column_3", "column_17", "y"]


def test_combined_search_drops_an_early_choice_that_later_ones_explain():
    rng = np.random.default_rng(0)
    a, b = rng.integers(0, 2, (2, 4000))
    y = 2 * a + b
    frame = pl.DataFrame(
        {"hint": np.where(rng.random(4000) < 0.15, rng.integers(0, 4, 4000), y), "a": a, "b": b, "y": y}
    )
    assert frame.dm.select_features("y", method="forward").columns == ["hint", "a", "b", "y"]
    assert frame.dm.select_features("y", method="combined").columns == ["a", "b", "y"]


def test_the_test_is_pearsons_with_an_exact_permutation_mean():
    def run_test(x, y):
        cells, counts = np.unique(np.array([x, y]), axis=1, return_counts=True)
        return compute_conditional_chi_squared(*cells, np.zeros_like(counts), counts)

    x, y = [0, 0, 1, 1, 1, 2], [0, 0, 1, 1, 0, 1]
    pearson = chi2_contingency([[2, 0], [1, 2], [0, 1]], correction=False)
    assert run_test(x, y)[:2] == pytest.approx((pearson.statistic * 5 / 6, pearson.dof))
    assert np.mean([run_test(x, shuffled).statistic for shuffled in permutations(y)]) == pytest.approx(2)


def test_other_columns_stay_and_new_data_needs_neither_target_nor_dropped_ones():
    frame = make_frame()
    pipeline = pdm.Recipe().select_features("y", exclude="id").fit(frame)
    assert pipeline.transform(frame).columns == ["id", "a", "b", "kind", "y"]
    assert pipeline.transform(frame.select("kind", "a", "b", "noise")).columns == ["kind", "a", "b"]


def test_regression_and_missing_as_a_value():
    frame = make_frame().with_columns(gap=pl.when("y").then(pl.col("noise")))
    assert frame.dm.select_features("y", k=1).columns == ["y", "gap"]
    assert frame.dm.select_features("a", ["id", "a_again", "b"], task="regress", k=1).width == frame.width - 2


def test_backward_search_raises_beyond_the_feature_limit():
    with pytest.raises(pdm.LimitError, match="200"):
        pl.DataFrame(np.zeros((2, 202))).dm.select_features("column_0", method="backward")
