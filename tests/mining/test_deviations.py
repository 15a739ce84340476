import numpy as np
import polars as pl
import pytest
from scipy.signal import lfilter

import polars_dm as pdm
from polars_dm.mining.series.noise import compute_deviation_penalties


def detect_intervals(values, **options):
    return pl.DataFrame({"x": values}).dm.detect_deviations("x", **options).select("start", "end").rows()


@pytest.mark.parametrize("penalty", [None, 0, 2, 15])
def test_objective_equals_unpruned_dynamic_programming(penalty):
    for seed in range(25):
        rng = np.random.default_rng(seed)
        values = rng.normal(size=300) + (rng.normal(size=20) * 5 * (rng.random(20) < 0.3)).repeat(15)
        min_size = int(rng.integers(1, 6))
        max_size = min_size + int(rng.choice([0, 3, 20, 200]))
        scores = (values - np.median(values)) / (1.4826 * np.median(abs(values - np.median(values))))
        penalties = compute_deviation_penalties(scores, max_size) if penalty is None else np.full(max_size + 1, penalty)
        sums, savings = np.append(0, scores.cumsum()), np.zeros(301)
        for end in range(1, 301):
            sizes = np.arange(min_size, min(max_size, end) + 1)
            candidates = savings[end - sizes] + (sums[end] - sums[end - sizes]) ** 2 / sizes - penalties[sizes]
            savings[end] = candidates.max(initial=savings[end - 1])
        frame = pl.DataFrame({"x": values})
        result = frame.dm.detect_deviations("x", penalty=penalty, min_size=min_size, max_size=max_size)
        assert result["score"].sum() - penalties[result["end"] - result["start"]].sum() == pytest.approx(savings[-1])
        assert result["mean"].to_list() == pytest.approx([values[start:end].mean() for start, end, *_ in result.rows()])


@pytest.mark.parametrize("correlation", [0, 0.7])
def test_default_penalty_finds_no_deviation_in_noise(correlation):
    values = lfilter([1], [1, -correlation], np.random.default_rng(0).normal(size=(100, 1000)))
    frame = pl.DataFrame({"group": np.arange(100).repeat(1000), "x": values.ravel()})
    assert frame.dm.detect_deviations("x", by="group")["group"].n_unique() <= 5


def test_point_and_collective_deviations_in_autocorrelated_noise():
    values = lfilter([0.6], [1, -0.8], np.random.default_rng(0).normal(size=3000))
    values[500] = 8
    values[2000:2100] -= 5
    np.testing.assert_allclose(detect_intervals(values), [(500, 501), (2000, 2100)], atol=3)


@pytest.mark.parametrize("extreme", [1e15, -1e300, np.inf])
def test_an_extreme_value_does_not_hide_other_deviations(extreme):
    values = np.random.default_rng(0).normal(size=500)
    values[[10, 400]] = extreme, 7
    assert detect_intervals(values) == [(10, 11), (400, 401)]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([None] * 5, []),
        ([0.1] * 50, []),
        ([3], []),
        ([0] * 50 + [1] + [0] * 50, [(50, 51)]),
        ([None, *[0, 1] * 30, None, 30, None, 30, None, 0], [(62, 65)]),
    ],
)
def test_degenerate_and_missing_values(values, expected):
    assert detect_intervals(values) == expected


def test_each_group_has_its_own_baseline_and_indices():
    values = np.random.default_rng(0).normal(size=400) + np.repeat([0, 100], 200)
    values[[50, 270]] = 100, 0
    frame = pl.DataFrame({"group": np.repeat(["a", "b"], 200), "time": np.arange(400), "x": values}).reverse()
    result = frame.dm.detect_deviations("x", "time", by="group").drop("score")
    assert result.rows() == [("a", 50, 51, 50, 50, 100.0), ("b", 70, 71, 270, 270, 0.0)]


@pytest.mark.parametrize("options", [{"min_size": 0}, {"min_size": 5, "max_size": 4}, {"penalty": "bic"}])
def test_options_are_validated(options):
    with pytest.raises(pdm.OptionError, match=list(options)[-1]):
        detect_intervals([1.0], **options)
