"""Lazy results, interruption and the chart of `detect_changes` and `detect_deviations`."""

import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_dm as pdm

INTERRUPT_SCRIPT = """
import signal, time
import numpy as np, polars as pl, polars_dm
from polars_dm.mining.series import partitioning

calls = []

def advance_tree(problem, tree, end, visit_budget):
    calls.append(end)
    if len(calls) == 1:
        signal.raise_signal(signal.SIGINT)
    time.sleep(0.02)
    return end + 1

partitioning.advance_tree = advance_tree
frame = pl.DataFrame(np.random.default_rng(0).normal(size=(500, 2)))
try:
    try:
        %s
    finally:
        time.sleep(0.01)  # Polars raises a second KeyboardInterrupt after an interrupted query.
except KeyboardInterrupt:
    time.sleep(0.3)
    call_count = len(calls)
    time.sleep(0.2)
    print(len(calls) == call_count < 400)
"""


def make_frame(row_count=200):
    values = np.random.default_rng(0).normal(size=row_count) + 9 * (np.arange(row_count) >= row_count * 0.8)
    return pl.DataFrame({"x": values}).with_columns(time=pl.row_index().cast(pl.Date), group=pl.row_index() % 2)


@pytest.mark.parametrize("method", ["detect_changes", "detect_deviations"])
@pytest.mark.parametrize("row_count", [0, 200])
@pytest.mark.parametrize("by", [None, "group"])
def test_lazy_result_reads_no_rows_until_it_is_collected(method, row_count, by):
    frame, batches = make_frame(row_count), []
    query = frame.lazy().map_batches(lambda batch: batches.append(batch) or batch, schema=frame.schema)
    result, expected = (getattr(data.dm, method)("x", "time", by=by) for data in (query, frame))
    assert result.collect_schema() == expected.schema
    assert not batches
    assert_frame_equal(result.collect(), expected)
    assert expected.is_empty() == (row_count == 0)


@pytest.mark.parametrize("call", ["frame.dm.detect_changes(None)", "frame.lazy().dm.detect_changes(None).collect()"])
def test_sigint_stops_the_search(call):
    process = subprocess.run([sys.executable, "-c", INTERRUPT_SCRIPT % call], capture_output=True, text=True)
    assert process.stdout == "True\n", process.stderr


def test_chart_keeps_a_spike_and_draws_segment_means():
    frame = make_frame(50_000).with_columns(pl.when(pl.row_index() == 777).then(99).otherwise("x").alias("x"))
    changes = frame.dm.detect_changes("x", n_changes=1)
    chart = frame.dm.plot_series("x", changes=changes.lazy(), deviations=pl.DataFrame({"start": [777], "end": [778]}))
    rows = pl.DataFrame(
        [row for rows in chart.to_dict()["datasets"].values() for row in rows], infer_schema_length=None
    )
    line = rows.filter(layer="value")
    assert line.height <= 2_000
    assert line.filter(x=777)["y"].item() == rows.filter(layer="deviation")["y"].item() == 99
    assert rows.filter(layer="segment mean")["y"].drop_nulls().to_list() == pytest.approx(changes["x_mean"].to_list())


@pytest.mark.parametrize("name", ["constructor", "a.b['\"]<i>", "^a$"])
def test_chart_renders_any_column_name_and_group(name):
    vl_convert = pytest.importorskip("vl_convert")
    frame = make_frame().with_columns(group=pl.when(pl.col("group") == 0).then(pl.lit(name))).rename({"x": name})
    changes = frame.dm.detect_changes(name, "time", by="group")
    svg = vl_convert.vegalite_to_svg(frame.dm.plot_series(name, "time", by="group", changes=changes).to_dict())
    assert svg.count("mark-line role-mark") == 2


def test_chart_refuses_too_many_panels_and_intervals_of_other_rows():
    frame = make_frame()
    with pytest.raises(pdm.LimitError, match="24 panels"):
        frame.dm.plot_series("x", by="time")
    with pytest.raises(pdm.DataError, match="outside the 50 rows"):
        frame.head(50).dm.plot_series("x", changes=frame.dm.detect_changes("x"))
