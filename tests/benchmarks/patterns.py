"""Pattern mining from a long frame to a materialized result, against pyfim and rusket.

The data sets are those of the directory `POLARS_DM_REFERENCE`. Every call includes the conversion of the frame.
"""

import os
from functools import partial
from pathlib import Path

import polars as pl

import polars_dm as pdm
from tests.benchmarks.harness import Case


def _iter_frames(prefix, min_counts):
    if directory := os.environ.get("POLARS_DM_REFERENCE"):
        for name, min_count in min_counts.items():
            yield name, pl.read_parquet(Path(directory, "mining", "data", f"{prefix}_{name}.parquet")), min_count


def _list_baskets(frame):
    return frame.group_by("transaction").agg("item")["item"].to_list()


def _run_pyfim(search, frame, min_count):
    return search(_list_baskets(frame), supp=-min_count)


def _mine_rusket_rules(frame, min_count):
    import rusket

    table = rusket.from_transactions(frame.to_pandas(), "transaction", "item")
    itemsets = rusket.mine(table, min_support=(min_count - 0.5) / len(table), method="eclat")
    return rusket.association_rules(itemsets, len(table), min_threshold=0.5, return_metrics=_RULE_MEASURES)


def _mine_rusket_sequences(frame, min_count):
    import rusket

    sequences = frame.sort("time").group_by("sequence").agg("item")["item"].to_list()
    return rusket.prefixspan(sequences, min_count)


_RULE_MEASURES = ["support", "confidence", "lift", "leverage", "conviction"]


def bench_itemsets():
    import fim

    for name, frame, min_count in _iter_frames("baskets", {"retail": 4, "chess": 1_598}):
        searches = {"pyfim eclat": fim.eclat, "pyfim fpgrowth": fim.fpgrowth}
        yield Case(
            f"itemsets, {name}, count {min_count:,}",
            {"DataFrame": partial(pdm.dm(frame).mine_itemsets, "item", "transaction", min_count=min_count)},
            {label: partial(_run_pyfim, search, frame, min_count) for label, search in searches.items()},
            dict.fromkeys(searches, 2),
        )


def bench_association_rules():
    for name, frame, min_count in _iter_frames("baskets", {"groceries": 3}):
        yield Case(
            f"rules, {name}, count {min_count}, confidence 0.5",
            {"DataFrame": partial(pdm.dm(frame).mine_association_rules, "item", "transaction", min_count=min_count)},
            {"rusket": partial(_mine_rusket_rules, frame, min_count)},
            {"rusket": 10},
        )


def bench_sequences():
    for name, frame, min_count in _iter_frames("sequences", {"sign": 37, "fifa": 2_529, "journey": 213}):
        # rusket has no events of several items.
        baselines = {} if name == "journey" else {"rusket": partial(_mine_rusket_sequences, frame, min_count)}
        yield Case(
            f"sequences, {name}, count {min_count:,}",
            {"DataFrame": partial(pdm.dm(frame).mine_sequences, "item", "sequence", "time", min_count=min_count)},
            baselines,
            dict.fromkeys(baselines, 2),
        )
