from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_dm as pdm
from polars_dm.models.rule_list.covering import ClassRuleSet
from polars_dm.models.rule_list.dataset import BinnedRows
from tests.sql.databases import DIALECTS, assert_sql_agrees
from tests.support import save_and_load

ALGORITHMS = ["ripper", "genetic"]


def make_frame(row_count=1_500, seed=0, noise_rate=0.05):
    rng = np.random.default_rng(seed)
    frame = pl.DataFrame(
        {
            "x": rng.integers(0, 100, row_count) / 10,
            "color": rng.choice(["red", "it's", "blue", "green"], row_count),
            "grade": pl.Series(rng.choice(["low", "mid", "high"], row_count), dtype=pl.Enum(["low", "mid", "high"])),
            "day": [date(2024, 1, 1) + timedelta(int(days)) for days in rng.integers(0, 60, row_count)],
        }
    ).select(pl.when(pl.Series(rng.random(row_count) > 0.08)).then(name) for name in ("x", "color", "grade", "day"))
    label = (
        pl.when(pl.col("x").is_null())
        .then(pl.lit("a"))
        .when(pl.col("x") > 7, pl.col("color") != "it's")
        .then(pl.lit("b"))
        .when(pl.col("day") < date(2024, 2, 1), pl.col("grade") > "low")
        .then(pl.lit("c"))
        .otherwise(pl.lit("d"))
    )
    noise = pl.Series(rng.choice(list("abcd"), row_count))
    return frame.with_columns(y=pl.when(pl.Series(rng.random(row_count) < noise_rate)).then(noise).otherwise(label))


FRAME = make_frame()
NEW = make_frame(300, 1, 0).with_columns(pl.col("color").replace("green", "unseen"))


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_planted_rules_are_recovered_from_noisy_labels(algorithm):
    model = FRAME.dm.rules_fit("y", algorithm=algorithm)
    assert NEW.dm.evaluate(model).accuracy > 0.99
    assert model.rules()["rule"][0] == "x is missing" and model.rules()["prediction"].to_list() == list("abcd")


@pytest.mark.parametrize("seed", range(5))
def test_rules_table_and_explanations_equal_sequential_filtering(seed, tmp_path):
    frame = make_frame(600, seed, 0.2)
    model = save_and_load(frame.dm.rules_fit("y", seed=seed), tmp_path)
    remaining = frame.dm.predict(model, explain=True, proba=True).with_row_index()
    for rule in model.rules().iter_rows(named=True):
        matched = remaining.sql("SELECT * FROM self WHERE " + " AND ".join(rule["conditions"]))
        remaining = remaining.join(matched, "index", how="anti")
        assert (matched.height, (matched["y"] != rule["prediction"]).sum()) == (rule["support"], rule["errors"])
        outputs = matched.select("prediction_rule_index", "prediction_reason", "prediction", "prediction_proba_a")
        expected = rule["rule_index"], rule["rule"], rule["prediction"], rule["probabilities"]["a"]
        assert outputs.unique().rows() == [expected]
    assert remaining.is_empty()


@pytest.mark.parametrize("seed", range(20))
def test_first_condition_has_the_largest_gain_by_brute_force(seed):
    rng, last_bins, is_ordered = np.random.default_rng(seed), np.array([9, 5, 2]), np.array([True, False, False])
    bins, weights = rng.integers(0, last_bins + 1, (60, 3)).astype(np.uint16), rng.integers(1, 4, 60).astype(float)
    rows = BinnedRows(bins, np.arange(60) // 30, np.ones(60, np.int64), weights, last_bins, is_ordered)
    rule_set = ClassRuleSet(rows, 30, 25, FRAME.head(1).dm.rules_fit("y").options, rng)

    def compute_gain(mask):
        positive, baseline = weights[:30] @ mask[:30], (weights[:30].sum() + 1) / (weights.sum() + 1)
        return positive * np.log2((positive + 1) / (weights @ mask + 1) / baseline) * (positive >= 2)

    masks = [*(column == level for column in bins.T[1:] for level in range(6)), bins[:, 0] == 0]
    masks += [(bins[:, 1] != level) & (bins[:, 1] > 0) for level in range(1, 6)]
    masks += [(side == (bins[:, 0] > cut)) & (bins[:, 0] > 0) for cut in range(9) for side in (False, True)]
    actual = compute_gain(rows.match_rule(rule_set._grow_rule(weights)[:1]))
    assert actual == pytest.approx(max(map(compute_gain, masks)))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("is_exhaustive", [False, True])
def test_genetic_search_recovers_three_way_parity(seed, is_exhaustive):
    rng = np.random.default_rng(seed)
    bits = np.arange(1024)[:, None] >> np.arange(10) & 1 if is_exhaustive else rng.integers(0, 2, (1_000, 10))
    frame = pl.DataFrame(bits == 1).with_columns(y=bits[:, rng.choice(10, 3, replace=False)].sum(axis=1) % 2)
    rules = frame.dm.rules_fit("y", algorithm="genetic", seed=seed).rules()
    assert rules["errors"].sum() == 0 and rules["conditions"].list.len().to_list() == [3, 3, 3, 3, 1]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_random_labels_give_only_the_default_rule(algorithm):
    frame = FRAME.with_columns(y=np.random.default_rng(0).random(FRAME.height) < 0.3, id=pl.row_index().cast(pl.String))
    model = frame.dm.rules_fit("y", algorithm=algorithm, nominal="id")
    assert model.n_rules == 1
    assert frame.select(model.expr())["prediction"].to_list() == [False] * frame.height


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("limit", [1, 2])
def test_limits_hold_after_optimization(algorithm, limit):
    options = {"algorithm": algorithm, "optimization_passes": 3, "population_size": 20}
    assert FRAME.dm.rules_fit("y", max_conditions=limit, **options).rules()["conditions"].list.len().max() == limit
    # The smallest class, whose rule is learned first, contributes the least accuracy.
    labels = FRAME.dm.rules_fit("y", max_rules=limit, **options).rules()["prediction"].to_list()
    assert len(labels) == limit + 1 and "a" not in labels


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_frequencies_equal_repeated_rows_and_weights_are_relative(algorithm):
    rng = np.random.default_rng(0)
    frame = make_frame(700, 0, 0.3).with_columns(z=rng.normal(size=700), n=rng.integers(0, 4, 700), w=rng.random(700))
    options = {"algorithm": algorithm, "weight": "w", "class_weight": "balanced", "population_size": 10}
    repeated = frame[np.repeat(np.arange(700), frame["n"])].drop("n").with_columns(pl.col("w") * 1e-7)
    expected = repeated.reverse().dm.rules_fit("y", **options).rules()
    assert_frame_equal(frame.dm.rules_fit("y", frequency="n", **options).rules(), expected)


def test_class_weight_gives_rules_to_a_class_that_is_nowhere_the_majority():
    rng = np.random.default_rng(0)
    x = rng.integers(0, 10, 5_000)
    frame = pl.DataFrame({"x": x, "y": rng.random(5_000) < np.where(x > 7, 0.2, 0.005)})
    assert frame.dm.rules_fit("y", class_weight="balanced").rules()["rule"].to_list() == ["x > 7.5", "otherwise"]


def test_rare_class_in_a_tail_gets_a_rule():
    frame = pl.select(x=pl.int_range(50_000)).with_columns(y=pl.col("x") >= 49_980)
    rules = frame.dm.rules_fit("y").rules()
    assert rules.height == 2 and rules["errors"].sum() <= 2


def test_one_of_70000_levels_gets_a_rule():
    index = pl.int_range(70_000)
    frame = pl.select(code=pl.format("z{}", index.clip(20) + 9_999_979).str.reverse(), y=index <= 20)
    assert frame.dm.rules_fit("y").rules()["rule"].to_list() == ["code = 9999999z", "otherwise"]


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("proba", [False, True])
def test_sql_equals_predict(dialect, proba):
    for train in (FRAME, FRAME.head(1)):
        assert_sql_agrees(dialect, train.dm.rules_fit("y"), NEW.drop("y"), proba=proba)


def test_pipeline_rules_are_in_raw_units_and_equal_its_predictions():
    pipeline = pdm.Recipe().normalize("x", "zscore").balance_classes("y").rules_fit("y").fit(FRAME)
    rules, predicted = pipeline.rules(), NEW.dm.predict(pipeline, explain=True, proba=True)
    assert rules["rule"].str.contains("x > 7.05", literal=True).any()
    matched = rules[predicted["prediction_rule_index"]]
    assert matched.select("rule", "prediction").rows() == predicted.select("prediction_reason", "prediction").rows()
    np.testing.assert_allclose(matched["probabilities"].struct.field("b"), predicted["prediction_proba_b"])


@pytest.mark.parametrize(
    "option",
    [{"algorithm": "cn2"}, {"max_rules": 0}, {"max_conditions": 1.5}, {"task": "regress"}, {"population_size": 1}],
    ids=str,
)
def test_invalid_option_is_named(option):
    with pytest.raises(pdm.OptionError, match=next(iter(option))):
        pdm.Recipe().rules_fit("y", **option)
