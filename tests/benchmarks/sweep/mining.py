"""Patterns, changes and deviations. Each `bench_*` returns (calls by interface, baselines)."""

import polars as pl
lazy import fim

from tests.benchmarks.interfaces import make_report_calls

_MIN_SUPPORT = 0.002


def _make_baskets(dataset):
    """A basket per row: its levels, its class, and the signs of up to eight numbers."""
    items = [pl.col(dataset.string_columns).rank("dense"), pl.col("y"), pl.col(dataset.float_columns[:8]) > 0]
    columns = dataset.frame.select(items).cast(pl.Int64)
    basket = pl.concat_list(pl.col(name) + 10_000 * index for index, name in enumerate(columns.columns))
    return columns.select(basket=basket.list.drop_nulls())


def bench_mine_itemsets(dataset):
    frame = _make_baskets(dataset)
    baskets = frame["basket"].to_list()
    calls = make_report_calls(frame, "mine_itemsets", "basket", min_support=_MIN_SUPPORT)
    return calls, {"pyfim": lambda: fim.fpgrowth(baskets, supp=100 * _MIN_SUPPORT)}


def bench_mine_association_rules(dataset):
    """pyfim lists only the rules with one consequent, so both are limited to pairs."""
    frame = _make_baskets(dataset)
    baskets = frame["basket"].to_list()
    calls = make_report_calls(frame, "mine_association_rules", "basket", min_support=_MIN_SUPPORT, max_length=2)
    return calls, {"pyfim": lambda: fim.arules(baskets, supp=100 * _MIN_SUPPORT, conf=50, zmax=2, mode="o")}


def bench_mine_sequences(dataset):
    frame = dataset.frame.select("t1", time=pl.row_index(), sequence=pl.row_index() // 10)
    return make_report_calls(frame, "mine_sequences", "t1", "sequence", "time", min_support=0.01), {}


def bench_detect_changes(dataset):
    return make_report_calls(dataset.frame, "detect_changes", "x0"), {}


def bench_detect_deviations(dataset):
    return make_report_calls(dataset.frame, "detect_deviations", "x0"), {}
