from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import polars_dm as pdm
from tests.contract.case import make_standard_frame
from tests.support import PartitionedSource, track_reads

REPORTS = {
    "profile": lambda dm, key: dm.profile(),
    "suspects": lambda dm, key: dm.suspects(threshold=0.5),
    "suspects-cluster": lambda dm, key: dm.suspects(method="cluster", threshold=1),
    "suspects-regression": lambda dm, key: dm.suspects(method="regression", threshold=1),
    "conflicts": lambda dm, key: dm.conflicts(key),
    "redundancy": lambda dm, key: dm.redundancy().select("column", pl.col("strength").round(8)),
}


@pytest.mark.parametrize("row_count", [0, 1, 60])
@pytest.mark.parametrize("report", REPORTS.values(), ids=REPORTS)
def test_a_report_is_lazy_and_takes_any_names_and_types(report, row_count):
    frame = make_standard_frame().with_columns(
        nothing=None, nested=pl.concat_list("n"), span=pl.duration(days="n"), flag=pl.col("z") > 20
    )
    frame = frame.rename({"x": "*", "z": "", "n": "^n$", "text": "count", "day": "value", "y": "row"}).head(row_count)
    lazy, reads = track_reads(frame)
    query = report(lazy.dm, "^n$")
    assert not reads
    result = report(frame.dm, "^n$")
    assert_frame_equal(query.collect(), result)
    assert query.collect_schema() == result.schema
    assert result.height or row_count < 2


def test_profile_equals_numpy():
    x = np.random.default_rng(0).standard_t(2, 400).round(1)
    low, high = np.quantile(x, [0.25, 0.75])
    is_outlier = np.abs(x - (low + high) / 2) > 2 * (high - low) + 1e-9
    frame = pl.DataFrame({"x": [*x, np.nan, None], "text": ["b", "A", "a ", "a ", None, "c"] * 67})
    assert frame.dm.profile()[:, :7].drop("dtype").rows() == [
        ("x", "continuous", 2, len(np.unique(x)), is_outlier.sum(), None),
        ("text", "nominal", 67, 4, None, ["a ", "A"]),
    ]
    assert frame.dm.profile()["minimum", "mean", "maximum"].row(0) == pytest.approx((x.min(), x.mean(), x.max()))
    assert frame.dm.profile()["duplicated_rows"].to_list() == [frame.height - frame.fill_nan(None).n_unique()] * 2
    assert_frame_equal(pdm.dm(PartitionedSource(frame)).profile().collect(), frame.dm.profile())


def test_profile_gives_the_extremes_of_dates_as_text():
    frame = pl.DataFrame({"day": [19_000, 0, None], "empty": None}).cast(pl.Date).with_columns(items=[1])
    assert frame.dm.profile()["time_range"].to_list() == [["1970-01-01", "2022-01-08"], None, None]


def test_suspects_are_ranked_with_every_reason():
    x = np.linspace(0, 1, 400)
    x[[5, 9]] = 50, -np.inf
    text = ["a", "b"] * 200
    text[5], text[7] = "zz", "B"
    frame = pl.DataFrame({"x": x, "text": text, "id": [f"c{n}" for n in range(400)]})
    suspects = frame.dm.suspects()
    assert suspects["suspect_row"].to_list() == [9, 5, 7]
    assert suspects["suspect_reason"][1].startswith("x is 50.0, outside the usual range, -0.4")
    assert suspects["suspect_reason"][1].endswith("; text is 'zz', as in only 1 of 400 rows")
    assert suspects.select(frame.columns).equals(frame[[9, 5, 7]])


def test_suspects_show_values_in_their_own_type():
    frame = pl.DataFrame({"wait": [timedelta(days) for days in (1, 2, 3, 4, 90)]})
    assert frame.dm.suspects()["suspect_reason"].item() == "wait is 90d, outside the usual range, -1d to 7d"


@given(st.lists(st.tuples(*[st.none() | st.integers(0, 2)] * 3), max_size=10))
def test_conflicts_equal_brute_force(rows):
    expected = []
    for key in range(3):
        records = [row for row in rows if row[0] == key]
        differing = [name for index, name in enumerate("kab") if len({row[index] for row in records} - {None}) > 1]
        if len(records) > 1:
            expected += [(*row, "disagree" if differing else "duplicate", differing) for row in records]
    frame = pl.DataFrame(rows, dict.fromkeys("kab", pl.Int64), orient="row")
    assert frame.dm.conflicts("k").rows() == expected


def test_reports_do_not_overwrite_columns():
    frame = pl.DataFrame({"conflict": [1], "suspect_row": [1]})
    for call in (lambda: frame.dm.conflicts("conflict"), frame.dm.suspects):
        with pytest.raises(pdm.ColumnError, match="name="):
            call()


def test_rare_levels_cover_under_one_percent_of_the_rows_in_total():
    rare = [f"level {count} {index}" for count in (1, 2, 3) for index in range(18 // count) for _ in range(count)]
    suspects = pl.DataFrame({"x": ["common"] * 1946 + rare}).dm.suspects()
    assert sorted(suspects["x"]) == sorted(rare[:18])
