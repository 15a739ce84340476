"""Timing polars_dm against baseline libraries."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass
class Case:
    """One workload. Inputs are converted before the calls are built, so conversion is not timed."""

    name: str
    calls: dict[str, Callable]
    """By interface, such as "DataFrame" or "Pipeline"."""
    baselines: dict[str, Callable] = field(default_factory=dict)
    target_speedups: dict[str, float] = field(default_factory=dict)
    """By baseline."""


class Seconds(float):
    """A duration that a call measured itself, and returns to replace the harness's measurement."""


def measure_min_seconds(call, time_budget=1.0, max_runs=20):
    """Repeat `call` until `time_budget` seconds or `max_runs` are reached, and return the shortest time."""
    durations = []
    while len(durations) < max_runs and sum(durations) < time_budget:
        start = time.perf_counter()
        result = call()
        durations.append(result if isinstance(result, Seconds) else time.perf_counter() - start)
    return min(durations)


def format_duration(seconds):
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"


def format_row(*cells):
    return f"| {' | '.join(cells)} |"


def print_row(*cells):
    print(format_row(*cells), flush=True)


def run_case(case):
    """Print a Markdown row for each interface."""
    baseline_seconds = {name: measure_min_seconds(call) for name, call in case.baselines.items()}
    for interface, call in case.calls.items():
        # The first call may compile or load kernels, which `bench_startup` measures.
        first_seconds = measure_min_seconds(call, max_runs=1)
        seconds = first_seconds if first_seconds > 30 else measure_min_seconds(call)
        comparisons = []
        for name, duration in baseline_seconds.items():
            speedup, target = duration / seconds, case.target_speedups.get(name)
            status = "" if target is None else f", target {target:g}x" + " MISSED" * (speedup < target)
            comparisons.append(f"{name} {format_duration(duration)} ({speedup:.1f}x{status})")
        print_row(case.name, interface, format_duration(seconds), "; ".join(comparisons))
