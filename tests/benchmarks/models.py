"""Fit plus predict. Unset OPENBLAS_CORETYPE, so that BLAS selects its fastest kernel."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from tests.benchmarks.harness import Case, print_row
from tests.benchmarks.interfaces import make_model_calls


def make_matrix(row_count, column_count, seed=0):
    return np.random.default_rng(seed).normal(size=(row_count, column_count))


def make_target(values):
    return values[:, :3].sum(axis=1) + np.random.default_rng(9).normal(size=len(values))


def make_knn_case(row_count, column_count, make_baselines, target_speedups):
    from sklearn.neighbors import KNeighborsClassifier

    points, queries = make_matrix(row_count, column_count), make_matrix(row_count // 10, column_count, 1)
    labels = np.digitize(make_target(points), [-1, 1])
    calls = make_model_calls(pl.DataFrame(points).with_columns(y=labels), pl.DataFrame(queries), "knn_fit", "y")
    baselines = {"scikit-learn": lambda: KNeighborsClassifier(n_jobs=-1).fit(points, labels).predict(queries)}
    name = f"kNN, {row_count:,} rows, {len(queries):,} queries, {column_count} columns"
    return Case(name, calls, baselines | make_baselines(points, queries), target_speedups)


def bench_knn_many_columns():
    import faiss

    def make_faiss_baseline(points, queries):
        points, queries = points.astype(np.float32), queries.astype(np.float32)

        def search_index():
            index = faiss.IndexFlatL2(points.shape[1])
            index.add(points)
            index.search(queries, 5)

        return {"faiss flat": search_index}

    for column_count in (32, 40):
        yield make_knn_case(100_000, column_count, make_faiss_baseline, {"scikit-learn": 2, "faiss flat": 2.5})


def bench_knn_few_columns():
    from pykdtree.kdtree import KDTree

    def make_pykdtree_baseline(points, queries):
        return {"pykdtree, search only": lambda: KDTree(points).query(queries, k=5)}

    yield make_knn_case(100_000, 4, make_pykdtree_baseline, {"scikit-learn": 2})


def make_bayes_case(row_count, target_speedups):
    from sklearn.naive_bayes import GaussianNB

    values = make_matrix(row_count, 20)
    labels = np.digitize(make_target(values), [-1, 1])
    frame = pl.DataFrame(values).with_columns(y=labels)
    baselines = {"scikit-learn": lambda: GaussianNB().fit(values, labels).predict(values)}
    return Case(
        f"Naive Bayes, {row_count:,} x 20", make_model_calls(frame, frame, "bayes_fit", "y"), baselines, target_speedups
    )


def make_least_squares_case(row_count, target_speedups):
    from sklearn.linear_model import LinearRegression

    values = make_matrix(row_count, 20)
    y = make_target(values)
    frame = pl.DataFrame(values).with_columns(y=y)
    calls = make_model_calls(frame, frame, "linear_fit", "y", task="regress")
    baselines = {"scikit-learn": lambda: LinearRegression().fit(values, y).predict(values)}
    return Case(f"Least squares, {row_count:,} x 20", calls, baselines, target_speedups)


def make_kmeans_case(row_count, separation, target_speedups):
    from sklearn.cluster import KMeans

    centers = separation * make_matrix(10, 16, 1)[np.random.default_rng(2).integers(0, 10, row_count)]
    values = make_matrix(row_count, 16) + centers
    frame = pl.DataFrame(values)
    baseline = KMeans(10, random_state=0)
    ratio = frame.dm.kmeans_fit(k=10, scale=None).inertia / baseline.fit(values).inertia_
    name = f"k-means, {row_count:,} x 16, k=10, blobs {separation:g} apart, inertia {ratio:.4f} of the baseline's"
    calls = make_model_calls(frame, frame, "kmeans_fit", k=10, scale=None)
    return Case(name, calls, {"scikit-learn": lambda: baseline.fit_predict(values)}, target_speedups)


def bench_bayes():
    yield make_bayes_case(5_000_000, {"scikit-learn": 2})


def bench_least_squares():
    yield make_least_squares_case(5_000_000, {"scikit-learn": 2})


def bench_kmeans_distinct():
    yield make_kmeans_case(1_000_000, 3, {"scikit-learn": 1})


def bench_kmeans_overlapping():
    yield make_kmeans_case(1_000_000, 0.4, {"scikit-learn": 1})


SCORING_SCRIPT = """
import sys, polars as pl, polars_dm as pdm
pl.scan_parquet("new.parquet").dm.predict(pdm.load("model.json")).sink_parquet("scored.parquet")
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def bench_knn_scoring_memory():
    """Print the peak resident memory of a process that only predicts. Requires Linux."""
    with tempfile.TemporaryDirectory() as directory:
        points = make_matrix(100_000, 4)
        pl.DataFrame(points).with_columns(y=make_target(points) > 0).dm.knn_fit("y").save(Path(directory, "model.json"))
        pl.DataFrame(make_matrix(10_000_000, 4, 1)).write_parquet(Path(directory, "new.parquet"))
        output = subprocess.check_output([sys.executable, "-c", SCORING_SCRIPT], cwd=directory)
    peak_megabytes = int(output) * 1024 / 1e6
    status = "target under 1,000 MB" + " MISSED" * (peak_megabytes >= 1000)
    print_row("kNN scoring, 10M rows, Parquet to Parquet", "LazyFrame", f"{peak_megabytes:.0f} MB", status)
