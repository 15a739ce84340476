"""Helpers that many tests share."""

import json
import os
from functools import cache
from itertools import pairwise
from pathlib import Path

import polars as pl
import pytest
from polars.io.plugins import register_io_source

import polars_dm as pdm
from polars_dm.core.errors import OptionError
from polars_dm.core.source import FrameSource

_REFERENCE_DIRECTORY = os.environ.get("POLARS_DM_REFERENCE")

needs_reference = pytest.mark.skipif(not _REFERENCE_DIRECTORY, reason="POLARS_DM_REFERENCE is not set")


def read_reference_frame(name):
    """A reference data set: its features, then `class`, then `fold`."""
    return pl.read_parquet(Path(_REFERENCE_DIRECTORY, "data", f"{name}.parquet"))


@cache
def read_weka_results():
    """Weka's results by data set; empty without the reference directory."""
    return json.loads(Path(_REFERENCE_DIRECTORY, "weka.json").read_text())["datasets"] if _REFERENCE_DIRECTORY else {}


def save_and_load(fitted, directory):
    fitted.save(directory / "saved.json")
    return pdm.load(directory / "saved.json")


def track_reads(frame):
    """A LazyFrame of `frame`, and a list that records the projected columns of each scan."""
    reads = []

    def read(columns, predicate, rows, batch_size):
        reads.append(columns)
        result = frame if predicate is None else frame.filter(predicate)
        result = result if columns is None else result[columns]
        yield result if rows is None else result.head(rows)

    return register_io_source(read, schema=frame.schema), reads


def list_plan_violations(query):
    """The reasons why `query` is not a native streaming plan."""
    graph = query.show_graph(engine="streaming", plan_stage="physical", raw_output=True)
    text = query.explain()
    violations = {
        "in-memory fallback": 'fillcolor="0.0 0.3 1.0"' in graph,
        "buffering": "multiplexer" in graph,
        "python": any(marker in text for marker in ("python_udf", "OPAQUE_PYTHON", "PYTHON SCAN", ".fold(")),
    }
    return [violation for violation, is_present in violations.items() if is_present]


class PartitionedSource(FrameSource):
    """A frame in several partitions that rejects `to_lazy_frame`, like a cluster source."""

    def __init__(self, frame):
        super().__init__(frame.lazy())

    def map(self, task):
        rows = self.frame.collect()
        bounds = [0, rows.height // 5, rows.height // 5, rows.height // 2, rows.height]
        return [task(rows[start:stop].lazy()) for start, stop in pairwise(bounds)]

    def to_lazy_frame(self):
        raise OptionError(f"{self.operation}: cannot run on partitions")


needs_procfs = pytest.mark.skipif(not Path("/proc/self/fd").is_dir(), reason="/proc is not mounted")


def list_open_files(directory):
    """The descriptors of this process for files under `directory`, unlinked ones included."""
    return [path for path in Path("/proc/self/fd").iterdir() if path.resolve().is_relative_to(directory)]
