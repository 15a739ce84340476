"""Every model's accuracy and fit time with default options, on the tables in `POLARS_DM_REFERENCE`."""

import json
import os
import time
from pathlib import Path

import polars as pl

import polars_dm  # noqa: F401
from tests.benchmarks.harness import format_duration, print_row

_CLASSIFIERS = ("bayes_fit", "bayes_network_fit", "rules_fit")
_METHODS = ("boosting_fit", "forest_fit", "mlp_fit", "linear_fit", "tree_fit", "knn_fit", *_CLASSIFIERS)
_FIELDS = ("table", "task", "score", "accuracy", "seconds")


def read_tables(directory):
    """Each table's name, task and frame."""
    descriptions = json.loads((directory / "peers.json").read_text())
    return [
        (name, entry["task"], pl.read_parquet(directory / f"{name}.parquet")) for name, entry in descriptions.items()
    ]


def measure_folds(method, name, task, frame):
    """Yield the `_FIELDS` of each fold. The score is the ROC AUC or R²."""
    options = {"exclude": "fold"} | ({"task": task} if task == "regress" else {})
    for fold in range(3):
        train, start = frame.remove(fold=fold), time.perf_counter()
        model = getattr(train.dm, method)("target", **options)
        seconds, report = time.perf_counter() - start, frame.filter(fold=fold).dm.evaluate(model)
        yield name, task, *((report.r2, None) if task == "regress" else (report.roc_auc, report.accuracy)), seconds


def measure_method(method, tables):
    """The means over the folds of each table that `method` supports."""
    tables = [table for table in tables if table[1] == "classify" or method not in _CLASSIFIERS]
    # Warm up: `bench_startup` measures imports and kernel loading.
    next(measure_folds(method, *tables[0]))
    results = pl.DataFrame([row for table in tables for row in measure_folds(method, *table)], _FIELDS, orient="row")
    return results.group_by("table", "task", maintain_order=True).mean()


def bench_default_models():
    if not (reference := os.environ.get("POLARS_DM_REFERENCE")):
        return
    tables = read_tables(Path(reference, "tabular"))
    for method in _METHODS:
        for (task,), results in measure_method(method, tables).group_by("task", maintain_order=True):
            means = results.drop("table", "task").mean().row(0, named=True)
            summary = f"R² {means['score']:.3f}"
            if task == "classify":
                summary = f"ROC AUC {means['score']:.3f}, accuracy {means['accuracy']:.1%}"
            details = ", ".join(f"{name} {score:.3f}" for name, score in results.select("table", "score").rows())
            print_row(
                f"`{method}`, {task}", "DataFrame", f"{summary}, fit {format_duration(means['seconds'])}", details
            )
