"""Whole processes with an empty kernel cache, as in a new container."""

import re
import tempfile
from contextlib import chdir
from functools import partial
from pathlib import Path

from tests.benchmarks.harness import Case
from tests.benchmarks.trees import measure_process
from tests.support import read_reference_frame


def measure_cold_process(script):
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        return measure_process(script, NUMBA_CACHE_DIR=directory)


def bench_readme():
    snippet = re.search(r"```python\n(.*?)```", (Path(__file__).parents[2] / "README.md").read_text(), re.DOTALL)[1]
    script = "print = str\n" + snippet
    yield Case("the README's first snippet (target: 3 s)", {"process": partial(measure_cold_process, script)})


def bench_adult():
    with tempfile.TemporaryDirectory() as directory:
        read_reference_frame("adult").drop("fold").write_parquet(path := f"{directory}/adult.parquet")
        script = f"import polars as pl, polars_dm; pl.read_parquet({path!r}).dm.tree_fit('class')"
        yield Case("first fit of adult (target: 10 s)", {"process": partial(measure_cold_process, script)})
