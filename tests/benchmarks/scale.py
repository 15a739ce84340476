"""Out-of-core training and prediction. Requires Linux, and 35 GB of temporary disk space at the full size."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import polars_dm as pdm
from tests.benchmarks.harness import print_row
from tests.benchmarks.tree_data import make_mixed_frame

MILLIONS_OF_ROWS = [int(file_count) for file_count in os.environ.get("BENCH_MILLIONS", "10,100").split(",")]

SCRIPT_PREFIX = "import sys, polars as pl, polars_dm as pdm; rows = pl.scan_parquet(sys.argv[1:]); "
WORKLOADS = {
    "cart, depth 10, 1GB limit": "rows.dm.tree_fit('y', algorithm='cart', max_depth=10).save('tree.json')",
    "scoring to Parquet": "rows.dm.predict(pdm.load('tree.json')).sink_parquet('scored.parquet')",
}


def measure_script(script, files, directory):
    """Return seconds and peak megabytes of anonymous memory (without mapped files), sampled every 20 ms."""
    start, peak = time.perf_counter(), 0
    process = subprocess.Popen([sys.executable, "-c", SCRIPT_PREFIX + script, *files], cwd=directory)
    while process.poll() is None:
        status = Path(f"/proc/{process.pid}/status").read_text().partition("RssAnon:")[2].split()
        peak = max(peak, int(status[0]) if status else 0)
        time.sleep(0.02)
    assert process.returncode == 0
    return time.perf_counter() - start, peak * 1024 / 1e6


def bench_beyond_memory():
    pdm.dm(make_mixed_frame(100_000)).tree_fit("y", algorithm="cart", max_depth=10)
    with tempfile.TemporaryDirectory() as directory:
        files = [Path(directory, f"{index}.parquet") for index in range(max(MILLIONS_OF_ROWS))]
        for index, file in enumerate(files):
            make_mixed_frame(1_000_000, seed=index).write_parquet(file)
        os.sync()
        for name, script in WORKLOADS.items():
            for file_count in MILLIONS_OF_ROWS:
                seconds, peak = measure_script(script, files[:file_count], directory)
                print_row(f"{name}, {file_count}M x 20", "LazyFrame", f"{seconds:.1f} s", f"peak {peak:.0f} MB")
