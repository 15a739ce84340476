"""Tree training. LightGBM gets a binary target, so that it builds one tree."""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial

import polars as pl

import polars_dm as pdm
from tests.benchmarks.harness import Case, Seconds
from tests.benchmarks.tree_data import make_mixed_frame, to_matrix
from tests.benchmarks.weka import measure_j48_seconds
from tests.support import read_reference_frame

MILLION = 1_000_000


def make_lightgbm_call(frame, depth, class_count=2):
    import lightgbm

    x, y = to_matrix(frame, "y")
    categorical = [index for index, dtype in enumerate(frame.drop("y").dtypes) if dtype == pl.String]
    options = {"objective": "binary" if class_count else "regression", "max_depth": depth, "num_leaves": 2**depth}
    options |= {"min_data_in_leaf": 1, "verbosity": -1, "num_threads": pl.thread_pool_size()}
    return lambda: lightgbm.train(options, lightgbm.Dataset(x, y, categorical_feature=categorical), 1)


def make_sklearn_call(frame, regress=False, **options):
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

    return partial(
        (DecisionTreeRegressor if regress else DecisionTreeClassifier)(**options).fit, *to_matrix(frame, "y")
    )


def make_fit_calls(frame, **options):
    return {
        "DataFrame": lambda: frame.dm.tree_fit("y", **options),
        "LazyFrame": lambda: frame.lazy().dm.tree_fit("y", **options),
        "Pipeline": lambda: pdm.Recipe().tree_fit("y", **options).fit(frame),
    }


def bench_depth_10():
    frame, options = make_mixed_frame(MILLION), {"algorithm": "cart", "max_depth": 10}
    baselines = {"LightGBM": make_lightgbm_call(frame, 10), "scikit-learn": make_sklearn_call(frame, max_depth=10)}
    target_speedups = {"LightGBM": 2, "scikit-learn": 35}
    yield Case("cart, depth 10, 1M x 20", make_fit_calls(frame, **options), baselines, target_speedups)


def bench_ten_million():
    frame = make_mixed_frame(10 * MILLION)
    calls = {"DataFrame": lambda: frame.dm.tree_fit("y", algorithm="cart", max_depth=10)}
    yield Case("cart, depth 10, 10M x 20", calls, {"LightGBM": make_lightgbm_call(frame, 10)}, {"LightGBM": 2})


def bench_unlimited_depth():
    from sklearnex.ensemble import RandomForestClassifier

    frame = make_mixed_frame(MILLION)
    forest = RandomForestClassifier(n_estimators=1, bootstrap=False, max_features=None)
    baselines = {"oneDAL": partial(forest.fit, *to_matrix(frame, "y")), "scikit-learn": make_sklearn_call(frame)}
    calls = {"DataFrame": lambda: frame.dm.tree_fit("y", algorithm="cart")}
    yield Case("cart, unlimited depth, 1M x 20", calls, baselines, {"oneDAL": 2, "scikit-learn": 10})
    yield Case("auto, 1M x 20", {"DataFrame": lambda: frame.dm.tree_fit("y")})


def bench_small():
    frame = make_mixed_frame(1000)
    baselines = {"scikit-learn": make_sklearn_call(frame)}
    yield Case("cart, 1,000 x 20", make_fit_calls(frame, algorithm="cart"), baselines, {"scikit-learn": 1})


def bench_regression():
    frame = make_mixed_frame(MILLION, class_count=None)
    calls = {"DataFrame": lambda: frame.dm.tree_fit("y", algorithm="cart", task="regress", max_depth=10)}
    baselines = {
        "LightGBM": make_lightgbm_call(frame, 10, None),
        "scikit-learn": make_sklearn_call(frame, True, max_depth=10),
    }
    yield Case("regression, depth 10, 1M x 20", calls, baselines, {"scikit-learn": 20})


def bench_c45():
    if not os.environ.get("POLARS_DM_REFERENCE"):
        return
    for name in ("adult", "letter", "flights"):
        frame = read_reference_frame(name).drop("fold")
        calls = {"DataFrame": partial(frame.dm.tree_fit, "class", algorithm="c45")}
        yield Case(f"c45, {name}", calls, {"J48": partial(measure_j48_seconds, frame)}, {"J48": 5})


def measure_process(script, **environment):
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", script], check=True, env=os.environ | environment)
    return Seconds(time.perf_counter() - start)


def bench_startup():
    setup = "import numpy as np; x = np.random.default_rng(0).normal(size=(10_000, 10)); y = x[:, 0] > x[:, 1]; "
    script = setup + "import polars as pl, polars_dm; pl.DataFrame(x).with_columns(y=y).dm.tree_fit('y')"
    baseline_script = setup + "from sklearn.tree import DecisionTreeClassifier as Tree; Tree().fit(x, y)"

    def measure_cold_start():
        with tempfile.TemporaryDirectory() as cache_directory:
            return measure_process(script, NUMBA_CACHE_DIR=cache_directory)

    yield Case("first fit, with compilation (target: 15 s)", {"process": measure_cold_start})
    baselines = {"scikit-learn": partial(measure_process, baseline_script)}
    yield Case(
        "import and first fit in a later process",
        {"process": partial(measure_process, script)},
        baselines,
        {"scikit-learn": 1},
    )
