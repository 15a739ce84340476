"""`engine="lazy"` on Parquet files. `BENCH_MILLIONS` selects the sizes of the memory benchmark."""

import os
import tempfile
from pathlib import Path

import polars as pl

import polars_dm as pdm
from tests.benchmarks.harness import Case, print_row
from tests.benchmarks.scale import measure_script
from tests.benchmarks.tree_data import make_mixed_frame
from tests.benchmarks.trees import MILLION, make_sklearn_call

OPTIONS = {"algorithm": "cart", "max_depth": 10, "engine": "lazy"}


def bench_speed():
    frame = make_mixed_frame(MILLION)
    with tempfile.TemporaryDirectory() as directory:
        frame.write_parquet(path := Path(directory, "rows.parquet"))
        calls = {
            f'Parquet, engine="{engine}"': lambda engine=engine: pdm.dm(pl.scan_parquet(path)).tree_fit(
                "y", **OPTIONS | {"engine": engine}
            )
            for engine in ("lazy", "auto")
        }
        baselines = {"scikit-learn": make_sklearn_call(frame, max_depth=10)}
        yield Case("cart, depth 10, 1M x 20", calls, baselines, {"scikit-learn": 5})


def bench_memory():
    file_counts = [int(count) for count in os.environ.get("BENCH_MILLIONS", "1,10").split(",")]
    with tempfile.TemporaryDirectory() as directory:
        files = [Path(directory, f"{index}.parquet") for index in range(max(file_counts))]
        for index, file in enumerate(files):
            make_mixed_frame(MILLION, seed=index).write_parquet(file)
        for count in file_counts:
            seconds, peak = measure_script(f"rows.dm.tree_fit('y', **{OPTIONS})", files[:count], directory)
            print_row(f"cart, depth 10, {count}M x 20", 'engine="lazy"', f"{seconds:.1f} s", f"peak {peak:.0f} MB")
