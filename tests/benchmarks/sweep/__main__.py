"""Time every public method by interface, size and data shape, and rank the cases slower than their baseline.

python -m tests.benchmarks.sweep [pattern ...] [--rows N ...] [--shapes NAME ...] [--time-budget S] [--csv FILE]

A pattern is matched against `module.function`, so `columns. frames.` selects preprocessing.
"""

import argparse
import sys
import warnings

import polars as pl

from tests.benchmarks.harness import measure_min_seconds
from tests.benchmarks.sweep import columns, features, frames, mining, models, summary, supervised
from tests.benchmarks.sweep.datasets import SHAPES, Dataset

MAX_BASELINE_SECONDS = 8.0
"""A baseline is skipped if its time, extrapolated from the previous size, exceeds this."""

_FIELDS = ("workload", "shape", "rows", "interface", "seconds", "baseline", "baseline_seconds")


def measure_workloads(workloads, shape, row_counts, time_budget):
    """Yield a timing for each interface and baseline."""
    seconds_per_row = {}
    for row_count in row_counts:
        dataset = Dataset(shape, row_count)
        for name, make_calls in workloads.items():
            calls, baselines = make_calls(dataset)
            baseline_seconds = dict.fromkeys(baselines or [None])
            for baseline, call in baselines.items():
                if seconds_per_row.get((name, baseline), 0) * dataset.row_count <= MAX_BASELINE_SECONDS:
                    seconds = baseline_seconds[baseline] = _measure_warm_seconds(call, time_budget)
                    seconds_per_row[name, baseline] = seconds / dataset.row_count if row_count >= 100_000 else 0
            for interface, call in calls.items():
                seconds = _measure_warm_seconds(call, time_budget)
                yield from ((name, shape, row_count, interface, seconds, *item) for item in baseline_seconds.items())


def _measure_warm_seconds(call, time_budget):
    """A first call may convert data or incur page faults, so only a long one is not repeated."""
    seconds = measure_min_seconds(call, max_runs=1)
    return seconds if seconds > 40 * time_budget else min(seconds, measure_min_seconds(call, time_budget, max_runs=10))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=[""])
    parser.add_argument("--rows", nargs="+", type=int, default=[1_000, 100_000, 5_000_000])
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=SHAPES)
    parser.add_argument("--time-budget", type=float, default=0.1, help="seconds of repetitions per timing")
    parser.add_argument("--csv", help="output file for all timings")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    workloads = {
        name.removeprefix("bench_"): make_calls
        for module in (columns, frames, models, features, supervised, mining)
        for name, make_calls in vars(module).items()
        if name.startswith("bench_") and any(pattern in f"{module.__name__}.{name}" for pattern in options.patterns)
    }
    # Warm up: `bench_startup` measures compilation and imports.
    list(measure_workloads(workloads, "plain", [3_000], 0))
    timings = []
    for shape in options.shapes:
        for timing in measure_workloads(workloads, shape, sorted(options.rows), options.time_budget):
            print(*timing, sep="\t", file=sys.stderr)
            timings.append(timing)
    results = pl.DataFrame(timings, _FIELDS, orient="row", infer_schema_length=None)
    if options.csv:
        results.write_csv(options.csv)
    print(
        summary.format_speedups(results),
        summary.format_slowdowns(results),
        summary.format_loss_rates(results),
        sep="\n\n",
    )


if __name__ == "__main__":
    main()
