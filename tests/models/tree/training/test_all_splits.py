"""`split_gains(all_splits=True)` against brute force and the textbook's tax records."""

import json
import os
from datetime import date
from decimal import Decimal
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_dm as pdm
from polars_dm.core.conditions import Condition
from polars_dm.core.schema import Field
from polars_dm.core.source import as_source
from polars_dm.models.tree.learner import SplitGainsReport
from polars_dm.models.tree.training import candidate_splits
from polars_dm.rules.formatting import format_condition, format_upper_bounds


def make_frame(seed, task, row_count=60):
    rng = np.random.default_rng(seed)
    values = rng.integers(0, 12, row_count)
    signal = values / 4 + rng.normal(size=row_count)
    return pl.DataFrame(
        {
            "x": pl.Series(values).scatter(rng.choice(row_count, seed % 2 * 9), None),
            "y": signal + 1e6 if task == "regress" else np.digitize(signal, [1, 2]),
            "weight": rng.uniform(0.1, 3, row_count),
            "count": rng.integers(1, 4, row_count),
        }
    )


def compute_gain(frame, mask, task):
    targets, weights = frame["y"].to_numpy(), (frame["weight"] * frame["count"]).to_numpy()

    def compute_impurity(rows):
        if task == "regress":
            return np.cov(targets[rows], aweights=weights[rows], ddof=0) * weights[rows].sum()
        sums = np.bincount(targets[rows], weights[rows])
        return -(sums[sums > 0] * np.log2(sums[sums > 0] / sums.sum())).sum()

    return (compute_impurity(mask | ~mask) - compute_impurity(mask) - compute_impurity(~mask)) / weights.sum()


@pytest.mark.parametrize("task", ["classify", "regress"])
@pytest.mark.parametrize("nominal", [None, "x"])
@pytest.mark.parametrize("seed", range(4))
def test_gains_equal_brute_force(seed, nominal, task):
    frame = make_frame(seed, task)
    values, is_missing = frame["x"].to_numpy(), frame["x"].is_null().to_numpy()
    distinct = np.unique(values[~is_missing])
    masks = [values == value for value in distinct] if nominal else [values <= value for value in distinct[:-1]]
    expected = [max(compute_gain(frame, mask, task), compute_gain(frame, mask | is_missing, task)) for mask in masks]
    expected += [compute_gain(frame, is_missing, task)] if is_missing.any() else []
    options = {"task": task, "weight": "weight", "frequency": "count", "nominal": nominal}
    report = frame.dm.split_gains("y", all_splits=True, nominal_split="one_vs_rest", **options)
    assert report["gain"].to_list() == pytest.approx(expected, abs=1e-8)
    best = frame.dm.split_gains("y", nominal_split="one_vs_rest", **options)
    assert best["gain"].item() == pytest.approx(max(expected), abs=1e-8)
    if not nominal:
        assert report["threshold"].drop_nulls().to_list() == list((distinct[:-1] + distinct[1:]) / 2)
        assert_frame_equal(report[report["gain"].arg_max()].drop("threshold"), best)


@pytest.mark.parametrize("task", ["classify", "regress"])
def test_partitions_merge(task):
    frame = make_frame(1, task, 2_000).with_columns(pl.col("x") + pl.col("weight").round(2))
    report = SplitGainsReport.from_options(task, "multiway", True, target="y", memory_limit=2**14)
    expected = frame.dm.split_gains("y", task=task, all_splits=True)
    assert_frame_equal(report.compute_report(as_source("split_gains", frame.lazy())), expected)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([date(2024, 1, day) for day in (1, 5, 9, 9)], [("x <= 2024-01-03", None), ("x <= 2024-01-07", None)]),
        ([Decimal(text) for text in ("1.10", "1.20", "1.20", "1.20")], [("x <= 1.15", 1.15)]),
        (pl.Series([0.1, 0.2, 0.3, 0.3], dtype=pl.Float32), [("x <= 0.15", 0.15), ("x <= 0.25", 0.25)]),
        ([1.0, float("nan"), 3.0, 3.0], [("x <= 2 or missing", 2.0), ("x is not missing", None)]),
        ([1, 1, None, None], [("x is not missing", None)]),
        (pl.Series(list("smll"), dtype=pl.Enum(list("sml"))), [("x = s", None), ("x in {s, m}", None)]),
        (list("abab"), [("x = a", None)]),
        ([7, 7, 7, 7], [(None, None)]),
        (pl.Series([None] * 4, dtype=pl.Float64), [(None, None)]),
    ],
)
def test_conditions_of_each_dtype(values, expected):
    report = pl.DataFrame({"x": values, "y": [0, 0, 1, 1]}).dm.split_gains("y", all_splits=True, nominal_split="subset")
    assert report.select("test", "threshold").rows() == expected


@pytest.mark.parametrize("dtype", [pl.Float64, pl.Float32])
def test_bulk_formatting_equals_format_condition(dtype):
    rng, field = np.random.default_rng(0), Field("unit price", dtype(), "continuous")
    bounds = rng.normal(size=300) * 10.0 ** rng.integers(-8, 20, 300)
    bounds = np.concatenate([bounds, bounds.round(), bounds.astype(np.float32), [1e-4, -np.inf]])
    includes_missing = rng.random(len(bounds)) < 0.5
    expected = [
        format_condition(Condition(field, ((None, bound),), missing=missing))
        for bound, missing in zip(bounds.tolist(), includes_missing.tolist(), strict=True)
    ]
    assert format_upper_bounds(field, bounds, includes_missing).to_list() == expected


def test_tax_records_have_the_reference_metrics():
    if not (directory := os.environ.get("POLARS_DM_REFERENCE")):
        pytest.skip("POLARS_DM_REFERENCE is not set")
    tax = json.loads(Path(directory, "textbook.json").read_text())["tax"]
    report = pl.DataFrame(tax["data"]).dm.split_gains("cheat", all_splits=True, nominal_split="one_vs_rest")
    assert report["column"].unique(maintain_order=True).to_list() == ["marital", "income_k", "refund"]
    assert report.height == 3 + 9 + 1
    for row in report.iter_rows(named=True):
        names = {"income_k": f"Income <= {row['threshold']}", "marital": f"Marital {row['test'].split()[-1]} vs rest"}
        expected = tax["root"][names.get(row["column"], "Refund")]
        for metric in ("gain", "split_info", "gain_ratio", "gini_decrease"):
            assert row[metric] == pytest.approx(expected[metric], abs=1e-12)


def test_invalid_options_and_too_many_values_raise(monkeypatch):
    frame = pl.DataFrame({"x": range(6), "y": [0, 1] * 3})
    with pytest.raises(pdm.OptionError, match="split_gains: all_splits"):
        frame.dm.split_gains("y", all_splits="yes")
    monkeypatch.setattr(candidate_splits, "MAX_VALUE_SUMS", 10)
    with pytest.raises(pdm.LimitError, match="'x' has more than 5 distinct values"):
        frame.dm.split_gains("y", all_splits=True)
