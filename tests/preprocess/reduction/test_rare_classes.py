import numpy as np
import polars as pl
import pytest

ROW_COUNT = 200_000


def make_imbalanced_frame(seed, informative_count=1):
    """About 283 positives. Each `risk` column triples the risk in 30% of the rows."""
    rng = np.random.default_rng(seed)
    risks = rng.random((informative_count, ROW_COUNT))
    odds = np.where(risks > 0.7, 3.0, 1.0).prod(axis=0)
    return pl.DataFrame(
        {
            "noise": rng.normal(size=ROW_COUNT),
            "rare_levels": pl.Series(rng.zipf(1.8, ROW_COUNT)).cast(pl.String).cast(pl.Categorical),
            **{f"risk{index}": values for index, values in enumerate(risks)},
            "y": rng.random(ROW_COUNT) < odds * 283 / odds.sum(),
        }
    )


@pytest.mark.parametrize("method", ["combined", "forward", "backward", "rank", "tree"])
def test_features_that_triple_a_rare_risk_stay_and_noise_is_dropped(method):
    kept = make_imbalanced_frame(0, 3).dm.select_features("y", method=method).columns
    assert kept == ["risk0", "risk1", "risk2", "y"]


def test_a_copy_adds_nothing_for_a_rare_class():
    frame = make_imbalanced_frame(1).with_columns(copy=2 * pl.col("risk0"))
    assert frame.dm.select_features("y").columns == ["risk0", "y"]


def test_a_weak_effect_that_mdl_does_not_split_has_a_gain():
    rng = np.random.default_rng(0)
    x, noise = rng.random((2, 4000))
    frame = pl.DataFrame({"noise": noise, "x": x, "y": rng.random(4000) < 0.45 + 0.1 * (x * 8 % 2 > 1)})
    assert frame.dm.entropy_split("x", target="y", stop="mdl")["x"].n_unique() == 1
    ranked = frame.dm.rank_features("y")
    assert ranked["feature"].to_list() == ["x", "noise"]
    assert ranked["gain"][0] > 0.005 and ranked["gain"][1] == 0


def test_p_values_of_noise_are_valid_for_a_rare_class():
    rng = np.random.default_rng(0)
    noise = {f"x{index}": rng.zipf(1.5 + index / 50, 10_000) for index in range(100)}
    frame = pl.DataFrame(noise | {"y": np.arange(10_000) < 30})
    p_values = frame.dm.rank_features("y", nominal=list(noise))["p_value"]
    assert (p_values < 0.01).sum() <= 3 and 0.3 < p_values.median() < 0.7
