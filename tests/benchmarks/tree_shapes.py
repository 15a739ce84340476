"""An exact tree beside one LightGBM tree, by the shape of the table."""

import polars as pl

from tests.benchmarks.harness import Case
from tests.benchmarks.tree_data import make_mixed_frame
from tests.benchmarks.trees import MILLION, make_lightgbm_call


def bench_tables():
    mixed = make_mixed_frame(MILLION)
    names = [f"x{index}" for index in (2, 5, 6, 7, 10, 11)]
    binned = (pl.format("bin {}", pl.col(name).mul(4).floor()).alias(name) for name in names)
    strings = mixed.with_columns(binned).select("x0", "x1", pl.col(pl.String), "y")
    narrow = mixed.select("x0", "x1", "x2", "x5", "x9", "y")
    for name, frame, target_speedup in ("mixed", mixed, 4), ("narrow", narrow, 2), ("mostly strings", strings, 2):
        calls = {"DataFrame": lambda frame=frame: frame.dm.tree_fit("y", algorithm="cart", max_depth=10)}
        baselines = {"LightGBM": make_lightgbm_call(frame, 10)}
        yield Case(f"cart, depth 10, 1M x {frame.width - 1}, {name}", calls, baselines, {"LightGBM": target_speedup})
