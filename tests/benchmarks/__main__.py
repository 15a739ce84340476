"""Run every benchmark, or those whose `module.function` name contains one of the given patterns.

    python -m tests.benchmarks [pattern ...]

A benchmark is a `bench_*` function in this package. It yields `Case` objects, or prints its own rows.
"""

import importlib
import pkgutil
import sys
from pathlib import Path

from tests.benchmarks.harness import run_case


def main(patterns):
    print("| Workload | Interface | polars_dm | Baselines (speedup) |\n|---|---|---|---|")
    for _, module_name, _ in pkgutil.iter_modules([str(Path(__file__).parent)]):
        if module_name.startswith("_"):
            continue
        for name, benchmark in list(vars(importlib.import_module(f"tests.benchmarks.{module_name}")).items()):
            if name.startswith("bench_") and any(pattern in f"{module_name}.{name}" for pattern in patterns):
                for case in benchmark() or ():
                    run_case(case)


if __name__ == "__main__":
    main(sys.argv[1:] or [""])
