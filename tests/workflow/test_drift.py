import pickle
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_dm as pdm
from polars_dm.core.serialization import serialize
from tests.support import PartitionedSource, save_and_load, track_reads

TRAIN = pl.DataFrame(
    {
        "x": [1, 2, 3, None],
        "big": [2**60, 2**60 + 1, 2**60 + 2, 2**60],
        "day": [date(2020, 1, day) for day in (1, 2, 3, 4)],
        "*": ["a", "b", "a", "b"],
        "y": [0, 1, 0, 1],
    }
)
NEW = pl.DataFrame(
    {
        "x": [np.nan, None, np.inf, 2.5],
        "big": [2**60, 2**60 + 3, 2**60 - 1, 2**60 + 2],
        "day": [datetime(2020, 1, day) for day in (1, 2, 3, 5)],
        "*": pl.Series(["a", "new", None, "newer"], dtype=pl.Categorical),
    }
)
EXPECTED = [
    ("x", 0.25, 0.5, None, 0.25),
    ("big", 0, 0, None, 0.5),
    ("day", 0, 0, None, 0),
    ("*", 0, 0.25, 0.5, None),
]


def list_fractions(report):
    return report.filter(pl.col("feature") != "prediction").drop("psi").rows()


def test_fractions_are_compared_with_training():
    assert list_fractions(NEW.dm.drift(TRAIN.dm.bayes_fit("y"))) == EXPECTED


def test_steps_do_not_hide_drift(tmp_path):
    pipeline = pdm.Recipe().impute(None, "mode").bin_equal_width("x", 2).bayes_fit("y").fit(TRAIN)
    assert list_fractions(NEW.dm.drift(save_and_load(pipeline, tmp_path))) == EXPECTED


def test_derived_features_are_listed_too():
    pipeline = pdm.Recipe().derive(double="x * 2").bayes_fit("y", "double").fit(TRAIN)
    assert list_fractions(NEW.dm.drift(pipeline)) == [EXPECTED[0], ("double", *EXPECTED[0][1:])]


def test_lazy_stays_lazy():
    lazy, reads = track_reads(NEW)
    model = TRAIN.dm.bayes_fit("y")
    report = lazy.dm.drift(model)
    assert not reads
    assert_frame_equal(report.collect(), NEW.dm.drift(model))


def test_no_rows_give_null_fractions():
    assert NEW.clear().dm.drift(TRAIN.dm.bayes_fit("y"))["missing"].to_list() == [None] * 5


def test_absent_feature_is_named():
    with pytest.raises(pdm.ColumnError, match="drift: there is no column 'x'"):
        NEW.drop("x").dm.drift(pdm.Recipe().impute("x", "mean").bayes_fit("y").fit(TRAIN))


def test_a_feature_with_too_many_levels_to_record_has_no_unseen_fraction():
    rows = pl.DataFrame({"x": range(12_000)}).with_columns(id=pl.format("user {}", "x"), y=pl.col("x") > 50)
    pipeline = pdm.Recipe().impute("id", "mode").tree_fit("y").fit(rows)
    assert rows.dm.drift(pipeline)["feature", "unseen"].rows() == [("id", None), ("x", None), ("prediction", None)]
    assert rows.dm.drift(pipeline.model)["missing"].to_list() == [0, 0, None]


@pytest.mark.parametrize(
    ("trained", "new", "expected"),
    [
        (pl.Series([0.1, 0.3]), pl.Series([0.1, 0.3], dtype=pl.Float32), 0),
        (pl.Series([0.1, 0.3], dtype=pl.Float32), pl.Series([0.1, 0.3]), 0),
        (pl.Series([Decimal(0), Decimal(1)]), pl.Series([1.0, 1.49]), 0.5),
        (
            pl.Series([datetime(2020, 1, 1), datetime(2021, 1, 1)], dtype=pl.Datetime("ns")),
            pl.Series([datetime(2020, 5, 5), datetime(9999, 12, 31)]),
            0.5,
        ),
    ],
)
def test_new_dtypes_are_compared_without_loss(trained, new, expected):
    model = pl.DataFrame({"x": trained, "y": [0, 1]}).dm.bayes_fit("y")
    assert pl.DataFrame({"x": new}).dm.drift(model)["out_of_range"][0] == expected


def test_values_in_a_feature_that_was_always_missing_are_not_missing():
    model = TRAIN.with_columns(x=pl.lit(None, pl.Float64)).dm.bayes_fit("y", ["x", "*"])
    assert NEW.dm.drift(model)["training_missing", "missing"].row(0) == (1, 0.5)


def make_calls(seed, row_count, first_day=19_000):
    generator = np.random.default_rng(seed)
    frame = pl.DataFrame(
        {
            "seconds": generator.lognormal(5, 1, row_count),
            "fee": generator.integers(1, 90, row_count) * (generator.random(row_count) < 0.1),
            "plan": generator.choice(["a", "b", "c"], row_count, p=[0.6, 0.3, 0.1]),
            "agent": [f"agent {code}" for code in generator.integers(0, 900, row_count)],
            "day": pl.Series(first_day + generator.integers(0, 20, row_count)).cast(pl.Date),
        }
    )
    return frame.with_columns(y=pl.col("seconds").log() + generator.normal(0, 0.5, row_count) > 5.5)


HISTORY, LATER = make_calls(0, 12_000), make_calls(1, 3_000, first_day=19_400)
MONITORED = pdm.Recipe().impute("seconds").extract_date_parts().drop_columns("day").group_rare_levels()
REFERENCES = {
    "frame": lambda: HISTORY,
    "linear": lambda: HISTORY.dm.linear_fit("y", exclude="day"),
    "tree": lambda: HISTORY.dm.tree_fit("y"),
    "pipeline": lambda: MONITORED.linear_fit("y").fit(HISTORY),
}


def compute_psi(frame, reference):
    return dict(frame.dm.drift(reference)["feature", "psi"].rows())


@pytest.mark.parametrize("name", REFERENCES)
def test_psi_separates_faults_from_later_rows(name):
    reference = REFERENCES[name]()
    report = LATER.dm.drift(reference)
    assert report["psi"].max() < 0.1 and report["out_of_range"].max() < 0.01 and not report["psi"].has_nulls()
    faults = {"seconds": pl.col("seconds") / 60, "fee": 0, "plan": pl.lit("a"), "agent": pl.lit("agent 1")}
    psi = compute_psi(LATER.with_columns(**faults, day=pl.date(1970, 1, 1)), reference)
    assert min(psi[feature] for feature in faults) > 0.25 and psi.get("day", 1) > 0.25
    assert name == "frame" or psi["prediction"] > 0.25


def test_predictions_that_memorize_training_rows_are_no_alarm():
    model = (
        HISTORY.head(2_000)
        .with_columns(pl.col("y").cast(pl.Int8) + pl.col("seconds").sin())
        .dm.knn_fit("y", ["seconds", "fee"], k=3, task="regress", weights="distance")
    )
    assert compute_psi(LATER, model)["prediction"] < 0.1


def test_psi_equals_its_definition():
    reference, new = pl.DataFrame({"x": np.arange(1000.0)}), np.random.default_rng(0).beta(2, 1.5, 4000) * 1000
    fractions = np.bincount(np.searchsorted(np.arange(99, 900, 100), new)) / len(new)
    expected = ((fractions - 0.1) * np.log(fractions / 0.1)).sum()
    assert compute_psi(pl.DataFrame({"x": new}), reference)["x"] == pytest.approx(expected)


def test_groups_and_partitions_equal_separate_reports():
    model, rows = HISTORY.dm.bayes_fit("y"), LATER.with_columns(batch=pl.when("y").then(pl.lit("late")))
    report = rows.dm.drift(model, by="batch")
    assert_frame_equal(pdm.dm(PartitionedSource(rows)).drift(model, by="batch").collect(), report)
    for (batch,), group in rows.group_by("batch"):
        actual = report.filter(pl.col("batch").eq_missing(batch))
        assert actual["rows"].unique().item() == group.height
        assert_frame_equal(actual.drop("batch", "rows"), group.dm.drift(model))
    assert rows.clear().dm.drift(model, by="batch").schema == report.schema


def test_new_rows_are_read_once():
    lazy, reads = track_reads(LATER)
    lazy.dm.drift(REFERENCES["pipeline"](), by="plan").collect()
    assert len(reads) == 1


def test_histograms_do_not_depend_on_partitioning(tmp_path):
    model = HISTORY.dm.bayes_fit("y")
    sources = HISTORY.lazy(), pl.concat(HISTORY.iter_slices(700), rechunk=False).lazy(), PartitionedSource(HISTORY)
    copies = [save_and_load(model, tmp_path), pickle.loads(pickle.dumps(model))]
    for other in (*copies, *(pdm.dm(source).bayes_fit("y") for source in sources)):
        assert serialize(other.histograms) == serialize(model.histograms)


def test_a_tree_samples_the_rows_of_its_single_scan():
    lazy, reads = track_reads(HISTORY)
    tree = lazy.dm.tree_fit("y", memory_limit="300KB")
    assert serialize(tree.histograms) == serialize(HISTORY.dm.tree_fit("y").histograms)
    assert len(reads) == 1


def test_histograms_count_frequencies():
    counted = pl.DataFrame({"x": [1, 2, 3], "y": [0, 1, 1], "n": [900, 100, 0]})
    repeated = pl.DataFrame({"x": [1] * 900 + [2] * 100})
    assert compute_psi(repeated, counted.dm.bayes_fit("y", frequency="n")) == {"x": 0, "prediction": 0}


def test_a_file_of_format_version_1_has_no_psi():
    directory = Path(__file__).parents[1] / "data" / "format_v1"
    report = pl.read_parquet(directory / "input.parquet").dm.drift(pdm.load(directory / "bayes.json"))
    assert report["psi"].is_null().all() and report["missing"].count() == report.height - 1


@pytest.mark.parametrize("reference", [pdm.Recipe(), "model.json", pl.DataFrame({"other": [1]})])
def test_an_invalid_reference_is_named(reference):
    with pytest.raises(pdm.DmError, match="drift: reference"):
        NEW.dm.drift(reference)
