"""Training speed, accuracy and memory of boosting and forests, against LightGBM, XGBoost and scikit-learn."""

import json
import os
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import log_loss, r2_score, roc_auc_score
lazy import lightgbm
lazy import xgboost

from tests.benchmarks.harness import format_duration, print_row
from tests.benchmarks.scale import measure_script
from tests.benchmarks.tree_data import make_mixed_frame, to_matrix
from tests.support import read_reference_frame

TEST_ROWS = 50_000
MATCHED_OPTIONS = {"n_trees": 100, "max_leaves": 31, "min_leaf": 20, "learning_rate": 0.1, "l2_penalty": 0}
MATCHED_OPTIONS |= {"row_fraction": 1, "feature_fraction": 1}
XGBOOST_OPTIONS = {"max_leaves": 31, "max_depth": 0, "grow_policy": "lossguide", "eta": 0.1, "lambda": 0}


def time_call(call):
    start = time.perf_counter()
    return call(), time.perf_counter() - start


def score_predictions(targets, predictions, class_count):
    """R², ROC AUC or log loss."""
    if class_count is None:
        return r2_score(targets, predictions)
    return roc_auc_score(targets, predictions) if class_count == 2 else log_loss(targets, predictions)


def predict_scores(model, frame):
    predicted = frame.dm.predict(model, proba=bool(model.classes))
    return predicted[:, -len(model.classes) :].to_numpy() if len(model.classes) > 2 else predicted[:, -1].to_numpy()


def train_lightgbm(features, targets, class_count, nominal_indices):
    objective = {None: "l2", 2: "binary"}.get(class_count, "multiclass")
    options = {"objective": objective, "num_class": class_count if objective == "multiclass" else 1, "verbose": -1}
    return lightgbm.train(options, lightgbm.Dataset(features, targets, categorical_feature=nominal_indices)).predict


def train_xgboost(features, targets, class_count, nominal_indices):
    objective = {None: "reg:squarederror", 2: "binary:logistic"}.get(class_count, "multi:softprob")
    options = XGBOOST_OPTIONS | {"objective": objective} | ({"num_class": class_count} if "multi" in objective else {})
    types = ["c" if index in nominal_indices else "q" for index in range(features.shape[1])]
    matrix = xgboost.QuantileDMatrix(features, targets, feature_types=types, enable_categorical=True)
    return xgboost.train(options, matrix, 100).inplace_predict


def train_random_forest(min_leaf, tree_count, features, targets, *_):
    forest = RandomForestClassifier(tree_count, min_samples_leaf=min_leaf, n_jobs=-1).fit(features, targets)
    return lambda rows: forest.predict_proba(rows)[:, 1]


def list_nominal_indices(frame, target):
    return [index for index, dtype in enumerate(frame.drop(target).dtypes) if dtype == pl.String]


def compare_training(name, fit, baselines, row_count, class_count=2, column_count=20):
    frame = make_mixed_frame(row_count + TEST_ROWS, class_count, column_count=column_count)
    (features, targets), task = to_matrix(frame, "y"), "classify" if class_count else "regress"
    fit(frame[:1000].dm, "y", task=task, n_trees=2)
    model, seconds = time_call(lambda: fit(frame[:row_count].dm, "y", task=task))
    score, comparisons = partial(score_predictions, targets[row_count:], class_count=class_count), []
    for baseline, train in baselines.items():
        arguments = (features[:row_count], targets[:row_count], class_count, list_nominal_indices(frame, "y"))
        predict, duration = time_call(partial(train, *arguments))
        result = f"{duration / seconds:.1f}x, {score(predict(features[row_count:])):.4f}"
        comparisons.append(f"{baseline} {format_duration(duration)} ({result})")
    result = f"{format_duration(seconds)} ({score(predict_scores(model, frame[row_count:])):.4f})"
    print_row(f"{name}, {row_count:,} x {column_count}", "DataFrame", result, "; ".join(comparisons))


def compare_boosting(name, *shape):
    def fit(namespace, *arguments, **options):
        return namespace.boosting_fit(*arguments, **MATCHED_OPTIONS | options)

    compare_training(f"boosting, {name}", fit, {"LightGBM": train_lightgbm, "XGBoost": train_xgboost}, *shape)


def bench_binary_boosting():
    compare_boosting("2 classes", 100_000)
    compare_boosting("2 classes", 1_000_000)


def bench_other_boosting():
    compare_boosting("regression", 300_000, None)
    compare_boosting("10 classes", 50_000, 10)
    compare_boosting("2 classes", 50_000, 2, 200)


def bench_forest():
    """With each side's default `min_leaf`, and then with scikit-learn's on both. Time is linear in the trees."""
    tree_count = int(os.environ.get("BENCH_FOREST_TREES", "100"))

    def fit(namespace, *arguments, **options):
        return namespace.forest_fit(*arguments, **{"n_trees": tree_count} | options)

    baselines = {"scikit-learn": partial(train_random_forest, 1, tree_count)}
    compare_training(f"forest of {tree_count}", fit, baselines, 200_000)
    compare_training(f"forest of {tree_count}, min_leaf=1", partial(fit, min_leaf=1), {}, 200_000)


def cross_validate_defaults(frame, target, task):
    """The mean score and seconds over 3 folds of boosting, the forest and LightGBM."""
    frame, fold = frame.drop("fold"), frame["fold"].to_numpy() % 3
    plain = frame.with_columns(pl.col(pl.Categorical, pl.Enum).cast(pl.String), pl.col(pl.Boolean).cast(pl.Int8))
    (features, targets), class_count, results = to_matrix(plain, target), 2 if task == "classify" else None, []
    targets = (targets == targets.max()).astype(int) if class_count else targets
    for is_test in (fold == index for index in range(3)):
        namespace, score = (
            frame.filter(~is_test).dm,
            partial(score_predictions, targets[is_test], class_count=class_count),
        )
        for fit in (namespace.boosting_fit, namespace.forest_fit):
            model, seconds = time_call(partial(fit, target, task=task))
            results.append((score(predict_scores(model, frame.filter(is_test))), seconds))
        arguments = (features[~is_test], targets[~is_test], class_count, list_nominal_indices(plain, target))
        predict, seconds = time_call(partial(train_lightgbm, *arguments))
        results.append((score(predict(features[is_test])), seconds))
    return np.reshape(results, (3, 3, 2)).mean(axis=0)


def print_accuracy(name, results):
    boosting, forest, baseline = (f"{score:.4f}, {format_duration(seconds)}" for score, seconds in results)
    print_row(name, "defaults", f"boosting {boosting}; forest {forest}", f"LightGBM {baseline}")


def bench_default_accuracy():
    directory, results = Path(os.environ["POLARS_DM_REFERENCE"], "tabular"), {"classify": [], "regress": []}
    cross_validate_defaults(make_mixed_frame(300).with_columns(fold=pl.int_range(300)), "y", "classify")
    for name, baselines in json.loads((directory / "peers.json").read_text()).items():
        result = cross_validate_defaults(pl.read_parquet(directory / f"{name}.parquet"), "target", baselines["task"])
        results[baselines["task"]].append(result)
        print_accuracy(name, result)
    print_accuracy("mean AUC", np.mean(results["classify"], axis=0))
    print_accuracy("mean R²", np.mean(results["regress"], axis=0))
    for name in ("adult", "bank-marketing"):
        print_accuracy(name, cross_validate_defaults(read_reference_frame(name), "class", "classify"))


def bench_boosting_beyond_memory():
    file_count, tree_count = (int(value) for value in os.environ.get("BENCH_BOOSTING", "50,100").split(","))
    with tempfile.TemporaryDirectory() as directory:
        # Repeating one file keeps the disk space small, and does not change the memory or the time.
        make_mixed_frame(1_000_000).write_parquet(file := Path(directory, "rows.parquet"))
        seconds, peak = measure_script(
            f"rows.dm.boosting_fit('y', n_trees={tree_count})", [file] * file_count, directory
        )
        print_row(
            f"boosting, {tree_count} trees, {file_count}M x 20", "LazyFrame", f"{seconds:.1f} s", f"peak {peak:.0f} MB"
        )
