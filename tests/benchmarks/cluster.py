"""The bytes that the driver receives at each tree depth, from a cluster of two workers on loopback."""

import os
import tempfile
from collections import Counter, defaultdict
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import polars_dm as pdm
from polars_dm.models.tree.training.grower import TreeGrower
from polars_dm.models.tree.training.histogram_numba import NumbaHistogramBuilder
from tests.benchmarks.harness import print_row
from tests.benchmarks.tree_data import make_mixed_frame

FILE_COUNT = 4
ROW_COUNTS = [int(millions) * 1_000_000 for millions in os.environ.get("BENCH_MILLIONS", "2,4").split(",")]
REQUEST_LABELS = {
    "accumulate_histograms": "histograms",
    "reduce_exact_histograms": "thresholds",
    "sum_by_branch": "branch sums",
    "load_nodes": "rows",
}


def measure_bytes_by_depth(shards):
    """Fit a tree, and return the bytes received by depth and request. Depth -1 precedes the root's split."""
    byte_counts, depth, grow_in_memory = defaultdict(Counter), -1, TreeGrower._grow_in_memory

    def record_depth(grower, frontier, builder):
        nonlocal depth
        depth = int(grower.tree.nodes["depth"][frontier.node_ids[0]])
        return grow_in_memory(grower, frontier, builder)

    def patch_request(name):
        request = getattr(NumbaHistogramBuilder, name)

        def count_bytes(*arguments):
            previous_count, response = shards.bytes_received, request(*arguments)
            byte_counts[depth] += {REQUEST_LABELS[name]: shards.bytes_received - previous_count}
            return response

        return patch.object(NumbaHistogramBuilder, name, count_bytes)

    with patch.object(TreeGrower, "_grow_in_memory", record_depth), ExitStack() as patches:
        for name in REQUEST_LABELS:
            patches.enter_context(patch_request(name))
        pdm.dm(shards).tree_fit("y", algorithm="cart", max_depth=10)
    return byte_counts


def print_traffic(row_count, shards):
    stages = {f"depth {depth}": sizes for depth, sizes in sorted(measure_bytes_by_depth(shards).items()) if depth >= 0}
    stages["all depths"] = sum(stages.values(), Counter())
    stages["before the root"] = Counter(statistics=shards.bytes_received - stages["all depths"].total())
    print_row(f"cart on {row_count:,} rows", "Shards", f"{shards.bytes_received / row_count:.1f} B per row", "")
    for stage, sizes in stages.items():
        total = f"{sizes.total():,} B, {sizes.total() // FILE_COUNT:,} per file"
        details = ", ".join(f"{label} {size:,}" for label, size in sizes.items())
        print_row(f"cart on {row_count:,} rows in {FILE_COUNT} files, {stage}", "Shards", total, details)


def bench_driver_traffic():
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        tempfile.TemporaryDirectory() as directory,
        LocalCluster(n_workers=2, threads_per_worker=1, local_directory=directory, **options) as cluster,
        Client(cluster) as client,
    ):
        for row_count in ROW_COUNTS:
            files = [Path(directory, f"{row_count}-{index}.parquet") for index in range(FILE_COUNT)]
            for index, file in enumerate(files):
                make_mixed_frame(row_count // FILE_COUNT, seed=index).write_parquet(file)
            print_traffic(row_count, pdm.Shards(files, client))
