from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.signal import lfilter

import polars_dm as pdm
from polars_dm.mining.series import partitioning


def make_steps(rng, row_count, column_count=1, segment_size=20, height=2.0):
    levels = rng.normal(size=(row_count // segment_size + 1, column_count)) * height
    return levels.repeat(segment_size, axis=0)[:row_count] + rng.normal(size=(row_count, column_count))


def detect_change_points(values, **options):
    return pl.DataFrame(values).dm.detect_changes(None, **options)["start"].to_list()[1:]


def compute_cost_matrix(values, cost, min_size):
    """`[start, end]` is the cost of that segment, by Welford's recurrence."""
    values = (values - np.nanmean(values, axis=0)) / np.nanstd(values, axis=0)
    matrix = np.full((len(values) + 1, len(values) + 1), np.inf)
    counts, means, squares = np.zeros((3, *values.shape))
    for end, row in enumerate(values, 1):
        counts[:end] += ~np.isnan(row)
        differences = np.nan_to_num(row - means[:end])
        means[:end] += differences / np.maximum(counts[:end], 1)
        squares[:end] += differences * np.nan_to_num(row - means[:end])
        costs = squares if cost == "mean" else counts * np.log(squares / np.maximum(counts, 1) + 1e-6)
        start_count = max(end - min_size + 1, 0)
        matrix[:start_count, end] = costs[:start_count].sum(axis=1)
    return matrix


def sum_costs(matrix, change_points):
    return sum(matrix[start, end] for start, end in pairwise([0, *change_points, len(matrix) - 1]))


@pytest.fixture(params=["default", "fast_paths", "envelope_overflow"])
def search_configuration(request, monkeypatch):
    if request.param != "default":
        monkeypatch.setattr(partitioning, "_MIN_BIDIRECTIONAL_ROWS", 0)
        monkeypatch.setattr(partitioning, "_MIN_PENALTY_PROBE_ROWS", 0)
        monkeypatch.setattr(partitioning, "_ROWS_PER_CALL", 17)
        monkeypatch.setattr(partitioning, "_COLUMN_VISITS_PER_CALL", 500)
    if request.param == "envelope_overflow":
        monkeypatch.setattr(partitioning, "_PIECE_CAPACITY", 25)


@pytest.mark.parametrize(
    ("cost", "column_count"), [("mean", 1), ("mean", 3), ("mean_variance", 1), ("mean_variance", 2)]
)
def test_objective_equals_unpruned_dynamic_programming(cost, column_count, search_configuration):
    for seed in range(24):
        rng = np.random.default_rng(seed)
        row_count, min_size = int(rng.integers(40, 200)), int(rng.integers(1 + (cost != "mean"), 8))
        values = make_steps(rng, row_count, column_count, int(rng.integers(3, 90)))
        values = [values, values.round(), values.cumsum(axis=0), np.sort(values, axis=0)][seed % 4]
        if seed % 3 == 0:
            values[rng.random(row_count) < 0.3, 1:] = np.nan
        matrix = compute_cost_matrix(values, cost, min_size)
        for penalty in (0, 0.3, 3, 20):
            costs = np.zeros(row_count + 1)
            for end in range(1, row_count + 1):
                costs[end] = (costs[:end] + matrix[:end, end]).min() + penalty
            points = detect_change_points(values, cost=cost, penalty=penalty, min_size=min_size)
            assert sum_costs(matrix, points) + penalty * (len(points) + 1) == pytest.approx(costs[-1], abs=1e-5)
        costs = matrix[0]
        for n_changes in range(5):
            points = detect_change_points(values, cost=cost, n_changes=n_changes, min_size=min_size)
            assert len(points) == n_changes
            assert sum_costs(matrix, points) == pytest.approx(costs[-1], abs=1e-5)
            costs = (costs[:, None] + matrix).min(axis=0)


@pytest.mark.parametrize("min_size", [1, 2, 50])
def test_envelope_and_tree_agree_on_a_long_series(min_size, monkeypatch):
    values = make_steps(np.random.default_rng(0), 30_001, segment_size=700, height=0.5)
    expected = detect_change_points(values, penalty=8, min_size=min_size)
    monkeypatch.setattr(partitioning, "_PIECE_CAPACITY", 1)
    assert detect_change_points(values, penalty=8, min_size=min_size) == expected
    assert len(expected) > 20


@pytest.mark.parametrize("cost", ["mean", "mean_variance"])
@pytest.mark.parametrize("row_count", [100, 1000])
@pytest.mark.parametrize(("correlation", "min_fraction"), [(0, 0.95), (0.7, 0.9)])
def test_default_penalty_finds_no_change_in_noise(cost, row_count, correlation, min_fraction):
    values = lfilter([1], [1, -correlation], np.random.default_rng(1).normal(size=(100, row_count)))
    frame = pl.DataFrame({"group": np.arange(100).repeat(row_count), "x": values.ravel()})
    assert frame.dm.detect_changes("x", by="group", cost=cost)["group"].is_unique().sum() >= 100 * min_fraction


@pytest.mark.parametrize("cost", ["mean", "mean_variance"])
@pytest.mark.parametrize("kind", ["binary", "counts", "equal_columns", "long_gap"])
def test_default_penalty_finds_no_change_in_non_gaussian_noise(kind, cost):
    rng = np.random.default_rng(2)
    values = {
        "binary": rng.random(2000) < 0.3,
        "counts": rng.poisson(1, 2000),
        "equal_columns": rng.normal(size=(2000, 1)).repeat(12, axis=1),
        "long_gap": np.concatenate([rng.normal(size=900), [2.5], np.full(200, np.nan), rng.normal(size=900)]),
    }[kind]
    assert detect_change_points(values, cost=cost) == []


@pytest.mark.parametrize("noise", [0, 0.1])
def test_default_penalty_finds_frequent_changes(noise):
    values = np.arange(1000) // 10 % 2 + noise * np.random.default_rng(0).normal(size=1000)
    assert detect_change_points(values) == list(range(10, 1000, 10))


def test_an_outlier_or_a_large_change_does_not_hide_a_small_change():
    values = np.random.default_rng(0).normal(size=900) * 0.2 + np.repeat([0, 2, 1000], 300)
    values[100] = 99_999
    assert {300, 600} <= set(points := detect_change_points(values))
    assert len(points) == 4


def test_columns_are_weighted_by_their_noise():
    values = np.random.default_rng(0).normal(size=(600, 3)) * [1e9, 1, 0]
    values[200:, 1] += 5
    values[400:, 1] += 500
    assert detect_change_points(values) == [200, 400]


def test_change_in_variance():
    values = np.random.default_rng(0).normal(size=600) * np.repeat([1, 8], 300)
    result = pl.DataFrame({"x": values}).dm.detect_changes("x", cost="mean_variance")
    assert result["start"].to_list() == pytest.approx([0, 300], abs=3)
    assert result["x_std"].to_list() == pytest.approx([part.std() for part in np.split(values, result["start"][1:])])


@pytest.mark.parametrize(("offset", "scale"), [(1e12, 1), (0, 1e-200), (0, 1e200), (2**62, 1)])
def test_offset_and_scale_do_not_move_changes(offset, scale):
    values = make_steps(np.random.default_rng(0), 200, height=9).round().astype(int)
    assert detect_change_points(values * scale + offset) == detect_change_points(values) != []


def test_missing_and_infinite_values_are_ignored():
    frame = pl.DataFrame({"x": [None, 1, 1, float("inf"), 1, None, 9, float("nan"), 9, 9]}, strict=False)
    assert frame.dm.detect_changes("x").rows() == [(0, 6, 1.0), (6, 10, 9.0)]


@pytest.mark.parametrize("cost", ["mean", "mean_variance"])
@pytest.mark.parametrize(("values", "mean"), [([3], 3), ([0.5] * 50, 0.5), ([None] * 9, None), ([1, 9, 2], 4)])
def test_degenerate_series_is_one_segment(values, mean, cost):
    result = pl.DataFrame({"x": values}).dm.detect_changes("x", cost=cost)
    assert result.select("start", "end", "x_mean").rows() == [(0, len(values), mean)]


def test_groups_equal_separate_calls_in_any_row_order():
    values = make_steps(np.random.default_rng(0), 300, 2, height=9)
    frame = pl.DataFrame(values, schema=["^a$", "*"]).with_columns(
        group=pl.Series(["a", "b", None]).gather(np.arange(300) // 100), day=pl.row_index().cast(pl.Date)
    )
    expected = pl.concat(part.dm.detect_changes(["^a$", "*"], "day") for part in frame.partition_by("group"))
    result = frame.sample(fraction=1, shuffle=True, seed=0).dm.detect_changes(["^a$", "*"], "day", by="group")
    assert_frame_equal(result.drop("group"), expected)
    assert result["group"].unique(maintain_order=True).to_list() == ["a", "b", None]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"penalty": -1}, pdm.OptionError, "penalty"),
        ({"penalty": 1, "n_changes": 1}, pdm.OptionError, "both"),
        ({"cost": "median"}, pdm.OptionError, "cost"),
        ({"cost": "mean_variance", "min_size": 1}, pdm.OptionError, "min_size"),
        ({"n_changes": 2, "by": "name"}, pdm.DataError, "group name='a' has 4"),
        ({"columns": "name"}, pdm.DtypeError, "name"),
        ({"order_by": "x"}, pdm.ColumnError, "no numeric column"),
        ({"order_by": "start"}, pdm.DataError, "1 missing"),
        ({"by": "start"}, pdm.ColumnError, "overwrite"),
    ],
)
def test_invalid_input_names_the_cause(options, error, message):
    frame = pl.DataFrame({"x": [1, 2, 3, 4], "name": "a", "start": [1, 2, float("nan"), 4]}, strict=False)
    with pytest.raises(error, match=message):
        frame.dm.detect_changes(**{"columns": "x"} | options)


def test_traceback_table_is_limited():
    with pytest.raises(pdm.LimitError, match="pass penalty"):
        detect_change_points(np.zeros(100_000), n_changes=10_000)
