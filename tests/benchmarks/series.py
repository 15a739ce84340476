"""Change and deviation detection against skchange.

skchange does not install on Python 3.15. `POLARS_DM_SKCHANGE_PYTHON` names the interpreter of an environment that
has it and Numba; without it there is no baseline.
"""

import math
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from scipy.signal import lfilter

import polars_dm  # noqa: F401
from tests.benchmarks.harness import Case, Seconds, print_row

BASELINE_SCRIPT = """
import sys, time
import numpy as np
from skchange.detectors import FPOP

values, detector = np.load(sys.argv[1])[:, None], FPOP(penalty=float(sys.argv[2]))
detector.fit(values[:100]).predict(values[:100])
durations = []
while len(durations) < 20 and sum(durations) < 3:
    start = time.perf_counter()
    change_points = detector.fit(values).predict(values)
    durations.append(time.perf_counter() - start)
print(min(durations), *change_points)
"""


def make_steps(row_count, change_count, column_count=1):
    levels = np.arange(row_count) // (row_count // (change_count + 1)) % 2 * 2.0
    return levels[:, None] + np.random.default_rng(0).normal(size=(row_count, column_count))


def run_skchange(interpreter, values, penalty):
    """The shortest time of FPOP, without compilation, and its change points."""
    with tempfile.TemporaryDirectory() as directory:
        np.save(path := Path(directory, "values.npy"), values)
        # Isolated mode keeps this interpreter's PYTHONPATH out of the other environment.
        output = subprocess.check_output([interpreter, "-I", "-c", BASELINE_SCRIPT, path, str(penalty)], text=True)
    seconds, *change_points = output.split()
    return Seconds(seconds), list(map(int, change_points))


def make_mean_case(row_count, change_count):
    values, penalty = make_steps(row_count, change_count)[:, 0], 3 * math.log(row_count)
    frame, baselines = pl.DataFrame({"x": values}), {}
    options = {"penalty": penalty / values.var(), "min_size": 1}
    if interpreter := os.environ.get("POLARS_DM_SKCHANGE_PYTHON"):
        seconds, expected = run_skchange(interpreter, values, penalty)
        assert frame.dm.detect_changes("x", **options)["start"].to_list()[1:] == expected
        baselines = {"skchange FPOP": lambda: seconds}
    calls = {
        "DataFrame": lambda: frame.dm.detect_changes("x", **options),
        "LazyFrame": lambda: frame.lazy().dm.detect_changes("x", **options).collect(),
        "DataFrame, default penalty": lambda: frame.dm.detect_changes("x"),
    }
    name = f"detect_changes, {row_count:,} rows, {change_count:,} changes"
    return Case(name, calls, baselines, {"skchange FPOP": 2})


def bench_changes_in_mean():
    yield make_mean_case(100_000, 4)
    yield make_mean_case(10_000_000, 9_999)


def bench_other_searches():
    frame = pl.DataFrame(make_steps(1_000_000, 4, 3), schema=["x", "y", "z"]).with_columns(group=pl.row_index() // 200)
    calls = {
        "3 columns": lambda: frame.dm.detect_changes(["x", "y", "z"]),
        "mean_variance": lambda: frame.dm.detect_changes("x", cost="mean_variance"),
        "n_changes=4": lambda: frame.dm.detect_changes("x", n_changes=4),
        "5,000 groups": lambda: frame.dm.detect_changes("x", by="group"),
        "detect_deviations": lambda: frame.dm.detect_deviations("x"),
    }
    yield Case("1,000,000 rows, 4 changes", calls)


def bench_false_detections():
    for correlation in (0, 0.7, 0.9):
        for row_count in (50, 100, 1_000):
            values = lfilter([1], [1, -correlation], np.random.default_rng(7).normal(size=(500, row_count + 50)))
            frame = pl.DataFrame({"group": np.arange(500).repeat(row_count), "x": values[:, 50:].ravel()})
            results = {
                cost: frame.dm.detect_changes("x", by="group", cost=cost).filter(pl.col("start") > 0)
                for cost in ("mean", "mean_variance")
            } | {"deviations": frame.dm.detect_deviations("x", by="group")}
            rates = [f"{name} {1 - result['group'].n_unique() / 500:.1%}" for name, result in results.items()]
            print_row(
                f"No detection in AR(1) noise, {correlation}, {row_count:,} rows", "DataFrame", "; ".join(rates), ""
            )
