"""Rule lists on the reference tables. Weka's JRip has the same folds, in `mining/mining.json`."""

import json
import os
from pathlib import Path

import numpy as np
import polars as pl

import polars_dm  # noqa: F401
from tests.benchmarks.harness import Case, print_row
from tests.support import read_reference_frame


def read_jrip_results():
    reference = os.environ.get("POLARS_DM_REFERENCE")
    return json.loads(Path(reference, "mining", "mining.json").read_text())["jrip"] if reference else {}


def cross_validate_rules(name, algorithm):
    """The accuracy and the mean rule count on the folds of the table `name`."""
    frame, correct_count, rule_counts = read_reference_frame(name), 0, []
    for fold in frame["fold"].unique():
        model = frame.filter(pl.col("fold") != fold).dm.rules_fit("class", exclude="fold", algorithm=algorithm)
        correct_count += frame.filter(pl.col("fold") == fold, model.expr() == pl.col("class")).height
        rule_counts.append(model.n_rules)
    return correct_count / frame.height, np.mean(rule_counts)


def print_accuracy(algorithm):
    results = {
        name: (*cross_validate_rules(name, algorithm), jrip["cv"]["accuracy"], jrip["cv"]["mean_rule_count"])
        for name, jrip in read_jrip_results().items()
    }
    if results:
        results["mean"] = np.mean(list(results.values()), axis=0)
    for name, scores in results.items():
        print_row(
            name, algorithm, "{:.2%}, {:.1f} rules".format(*scores), "JRip: {2:.2%}, {3:.1f} rules".format(*scores)
        )


def bench_ripper_accuracy():
    print_accuracy("ripper")


def bench_genetic_accuracy():
    print_accuracy("genetic")


def bench_ripper_speed():
    for name in sorted(read_jrip_results().keys() & {"adult", "letter"}):
        frame = read_reference_frame(name).drop("fold")
        yield Case(f"RIPPER, {name}", {"DataFrame": lambda frame=frame: frame.dm.rules_fit("class")}, {})
