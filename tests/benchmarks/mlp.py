"""The multilayer perceptron against scikit-learn's, which is given scaled, one-hot inputs."""

import json
import os
import time
import warnings
from pathlib import Path

import numpy as np
import polars as pl
import polars.selectors as cs
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.neural_network import MLPClassifier

import polars_dm  # noqa: F401
from tests.benchmarks.harness import Case, Seconds, print_row


def bench_mlp_accuracy():
    if not (reference := os.environ.get("POLARS_DM_REFERENCE")):
        return
    directory, scores = Path(reference, "tabular"), []
    for name, description in json.loads((directory / "peers.json").read_text()).items():
        if description["task"] != "classify":
            continue
        frame = pl.read_parquet(directory / f"{name}.parquet")
        encoded = frame.drop("target", "fold").to_dummies(~cs.numeric()).cast(pl.Float64)
        inputs = encoded.select((pl.all() - pl.all().mean()) / pl.all().std()).fill_nan(0).fill_null(0).to_numpy()
        labels = frame["target"].rank("dense").to_numpy()
        for fold in range(3):
            is_test = (frame["fold"] == fold).to_numpy()
            model = frame.filter(~is_test).dm.mlp_fit("target", exclude="fold")
            with warnings.catch_warnings(action="ignore"):
                baseline = MLPClassifier(random_state=0).fit(inputs[~is_test], labels[~is_test])
            baseline_auc = roc_auc_score(labels[is_test], baseline.predict_proba(inputs[is_test])[:, 1])
            scores.append((frame.filter(is_test).dm.evaluate(model).roc_auc, baseline_auc))
    auc, baseline_auc = np.mean(scores, axis=0)
    print_row(
        f"{len(scores) // 3} tables, mean ROC AUC", "DataFrame", f"{auc:.4f}", f"scikit-learn: {baseline_auc:.4f}"
    )


def bench_mlp_speed():
    """The time to reach the lowest test loss of scikit-learn's first 20 epochs."""
    rng, row_count = np.random.default_rng(0), 200_000
    inputs = rng.normal(size=(row_count + 50_000, 20)).astype(np.float32)
    signal = inputs[:, 0] * inputs[:, 1] + np.sin(2 * inputs[:, 2]) + np.abs(inputs[:, 3]) - 0.8 + inputs[:, 4:].mean(1)
    labels = signal + rng.logistic(size=len(inputs)) / 2 > 0
    frame = pl.DataFrame(inputs).with_columns(y=labels)
    train, test = frame[:row_count], frame[row_count:]
    baseline, seconds, curve = MLPClassifier((64,), random_state=0), 0.0, []
    for _ in range(20):
        start = time.perf_counter()
        baseline.partial_fit(inputs[:row_count], labels[:row_count], classes=[False, True])
        seconds += time.perf_counter() - start
        curve.append((log_loss(labels[row_count:], baseline.predict_proba(inputs[row_count:])), seconds))
    baseline_loss, baseline_seconds = min(curve)
    for epoch_count in range(1, 21):
        model = train.dm.mlp_fit("y", max_epochs=epoch_count)
        if (loss := test.dm.evaluate(model).log_loss) <= baseline_loss:
            break
    yield Case(
        f"MLP, 200k x 20, to log loss {loss:.4f} (baseline {baseline_loss:.4f})",
        {"DataFrame": lambda: train.dm.mlp_fit("y", max_epochs=epoch_count)},
        {"scikit-learn": lambda: Seconds(baseline_seconds)},
        {"scikit-learn": 2},
    )
    yield Case(
        "MLP prediction, 200k x 20",
        {"DataFrame": lambda: train.dm.predict(model, proba=True)},
        {"scikit-learn": lambda: baseline.predict_proba(inputs[:row_count])},
    )
