"""The accuracy and size of the default tree, against J48, scikit-learn and depth-limited CART."""

import json
import os
from itertools import product
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import polars as pl
from sklearn.metrics import r2_score, roc_auc_score

import polars_dm as pdm
from tests.benchmarks.harness import print_row
from tests.benchmarks.tree_data import make_mixed_frame
from tests.support import read_reference_frame, read_weka_results


def format_result(accuracy, node_count):
    return f"{accuracy:.2%}, {node_count:.0f} nodes"


def compare_with_best_depth(name, train, test, target):
    trees = [train.dm.tree_fit(target, algorithm="cart", max_depth=depth) for depth in range(14)]
    accuracies, tree = [test.dm.evaluate(tree).accuracy for tree in trees], train.dm.tree_fit(target)
    baseline = f"cart at depth {np.argmax(accuracies)}: {max(accuracies):.2%}"
    print_row(name, "auto", format_result(test.dm.evaluate(tree).accuracy, tree.n_nodes), baseline)


def bench_noisy_rows():
    for class_count, noise in ((2, 1.0), (2, 3.0), (3, 0.5)):
        train, test = make_mixed_frame(1_200_000, class_count, noise=noise).iter_slices(1_000_000)
        compare_with_best_depth(f"1M rows, {class_count} classes, noise {noise:g}", train, test, "y")


def score_tabular_sets():
    """For each table, the default tree's mean ROC AUC or R² over 3 folds, and that of scikit-learn's tree."""
    directory, results = Path(os.environ["POLARS_DM_REFERENCE"], "tabular"), []
    for name, baselines in json.loads((directory / "peers.json").read_text()).items():
        frame, task = pl.read_parquet(directory / f"{name}.parquet"), baselines["task"]
        scores, leaf_counts = [], []
        for fold in range(3):
            tree = frame.remove(fold=fold).dm.tree_fit("target", task=task, exclude="fold")
            test = frame.filter(fold=fold).dm.predict(tree, proba=task == "classify")
            if task == "classify":
                scores.append(roc_auc_score(test["target"] == tree.classes[-1], test.to_series(-1)))
            else:
                scores.append(r2_score(test["target"], test["prediction"]))
            leaf_counts.append(tree.n_leaves)
        results.append((name, task, np.mean(scores), baselines["single_tree"], min(leaf_counts)))
    return pl.DataFrame(results, ["name", "task", "score", "baseline_score", "min_leaf_count"], orient="row")


def bench_tabular_sets():
    if not os.environ.get("POLARS_DM_REFERENCE"):
        return
    for (task,), scores in score_tabular_sets().group_by("task", maintain_order=True):
        name = f"{scores.height} tables, mean {'ROC AUC' if task == 'classify' else 'R²'}"
        print_row(name, "auto", f"{scores['score'].mean():.4f}", f"scikit-learn: {scores['baseline_score'].mean():.4f}")


def bench_pure_noise():
    rng, leaf_counts = np.random.default_rng(0), []
    for row_count, column_count, class_count, _ in product((100, 1000, 5000), (1, 5, 20), (2, 3, 8, 0), range(8)):
        columns = [rng.normal(size=row_count), *rng.integers(0, [[2], [20]], (2, row_count))]
        frame = pl.DataFrame({f"x{index}": rng.permutation(columns[index % 3]) for index in range(column_count)})
        y = rng.integers(0, class_count, row_count) if class_count else rng.normal(size=row_count)
        tree = frame.with_columns(y=y).dm.tree_fit("y", task="classify" if class_count else "regress")
        leaf_counts.append(tree.n_leaves)
    print_row(f"{len(leaf_counts)} noise tables", "auto", f"one leaf in {leaf_counts.count(1)}", "")


def bench_reference_sets():
    j48_results = {name: weka["j48_cv"] for name, weka in read_weka_results().items() if weka["rows"] >= 400}
    if not j48_results:
        return
    accuracies, node_counts = [], []
    for name in j48_results:
        frame = read_reference_frame(name)
        accuracies.append(frame.dm.cross_validate(pdm.Recipe().tree_fit("class"), folds="fold").accuracy)
        trees = [frame.remove(fold=fold).dm.tree_fit("class", exclude="fold") for fold in range(10)]
        node_counts.append(np.mean([tree.n_nodes for tree in trees]))
    j48_accuracies, j48_sizes = ([j48[key] for j48 in j48_results.values()] for key in ("accuracy", "mean_size"))
    result = format_result(np.mean(accuracies), geometric_mean(node_counts))
    baseline = format_result(np.mean(j48_accuracies), geometric_mean(j48_sizes))
    print_row(f"{len(j48_results)} reference sets", "auto", result, f"J48: {baseline}")

    flights, is_early = read_reference_frame("flights").drop("fold", "dep_time", "dep_delay"), pl.col("month") <= 9
    compare_with_best_depth("flights, October to December", flights.filter(is_early), flights.remove(is_early), "class")
    compare_with_best_depth("flights, a random fifth", *flights.dm.train_test_split(), "class")
