"""Change points and deviations of public series, against ruptures, skchange and the series' annotators."""

import json
import os
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from tests.mining.change_scores import compute_cover, compute_f1
from tests.support import needs_reference

pytestmark = needs_reference

DIRECTORY = Path(os.environ.get("POLARS_DM_REFERENCE", ""), "mining")


@cache
def read_results():
    return json.loads((DIRECTORY / "mining.json").read_text("utf-8"))


def iter_annotated_series():
    frame = pl.read_parquet(DIRECTORY / "data" / "series_tcpd.parquet")
    for name, expected in read_results()["change_points"].items():
        yield frame.filter(series=name).pivot("variable", index="index", values="value"), expected


def detect_change_points(frame, **options):
    return frame.dm.detect_changes(None, "index", **options)["start"].to_list()[1:]


def test_change_points_equal_the_reference():
    for frame, expected in iter_annotated_series():
        frame = frame.fill_null(strategy="forward")
        for case in filter(None, map(expected.get, ["l2_bic", "l2_penalty_1", "normal"])):
            cost = "mean" if case["cost"] == "l2" else "mean_variance"
            points = detect_change_points(frame, cost=cost, penalty=case["penalty"], min_size=case["min_size"])
            assert points == case["change_points"]
            annotations = expected["annotations"].values()
            assert compute_f1(annotations, points) == pytest.approx(case["f1"])
            assert compute_cover(annotations, points, frame.height) == pytest.approx(case["cover"])
        for n_changes, points in expected["l2_fixed_count"].items():
            assert detect_change_points(frame, n_changes=int(n_changes)) == points


def test_default_penalty_scores_at_least_as_well_as_bic():
    scores = []
    for frame, expected in iter_annotated_series():
        points, annotations = detect_change_points(frame), expected["annotations"].values()
        scores.append((compute_f1(annotations, points), compute_cover(annotations, points, frame.height)))
    baseline = read_results()["change_point_means"]["l2_bic"]
    assert (np.mean(scores, axis=0) >= [baseline["f1"], baseline["cover"]]).all()


@pytest.mark.parametrize("name", ["machine_temperature", "nyc_taxi"])
@pytest.mark.parametrize("case", ["capa", "capa_penalty_200"])
def test_deviations_equal_the_reference(name, case):
    frame = pl.read_parquet(DIRECTORY / "data" / "series_nab.parquet").filter(series=name)
    expected = read_results()["deviations"][name][case]
    options = {option: expected[option] for option in ("penalty", "min_size", "max_size")}
    result = frame.dm.detect_deviations("value", "index", **options)
    assert result.select("start", "end").to_numpy().tolist() == expected["segments"]
    assert (result["score"] - expected["penalty"]).sum() == pytest.approx(expected["objective"])
