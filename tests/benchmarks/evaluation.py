"""Cross-validation, tuning, calibration and threshold tables."""

import os
from functools import partial

import numpy as np
import polars as pl

import polars_dm as pdm
from tests.benchmarks.harness import Case
from tests.support import read_reference_frame


def read_adult():
    """The frame, and its features and labels encoded for scikit-learn."""
    frame = read_reference_frame("adult").drop("fold")
    encoded = frame.with_columns(pl.selectors.exclude(pl.selectors.numeric()).rank("dense"))
    return frame, encoded.drop("class").to_numpy().astype(np.float32), encoded["class"].to_numpy()


def bench_cross_validate():
    from sklearn.model_selection import cross_validate
    from sklearn.tree import DecisionTreeClassifier

    if not os.environ.get("POLARS_DM_REFERENCE"):
        return
    frame, x, y = read_adult()
    cart, auto = (pdm.Recipe().tree_fit("class", algorithm=name) for name in ("cart", "auto"))
    yield Case(
        "10-fold `cross_validate` of a tree on `adult`",
        {
            '"cart"': lambda: frame.dm.cross_validate(cart).accuracy,
            '"auto"': lambda: frame.dm.cross_validate(auto).accuracy,
        },
        {"scikit-learn": lambda: cross_validate(DecisionTreeClassifier(), x, y, cv=10)},
        {"scikit-learn": 3},
    )


def bench_tune_recipe():
    from sklearn.model_selection import GridSearchCV
    from sklearn.tree import DecisionTreeClassifier

    if not os.environ.get("POLARS_DM_REFERENCE"):
        return
    frame, x, y = read_adult()
    grids = {
        "4 depths x 3 leaf sizes": ([4, 8, 12, None], [1, 10, 50]),
        "12 leaf sizes": ([None], [1, 2, 3, 5, 8, 12, 20, 30, 50, 80, 120, 200]),
    }

    def tune_tree(algorithm, depths, leaf_sizes):
        grid = {"tree_fit.max_depth": depths, "tree_fit.min_leaf": leaf_sizes}
        return frame.dm.tune_recipe(pdm.Recipe().tree_fit("class", algorithm=algorithm), grid, metric="roc_auc")

    for name, (depths, leaf_sizes) in grids.items():
        grid = {"max_depth": depths, "min_samples_leaf": leaf_sizes}
        search = GridSearchCV(DecisionTreeClassifier(), grid, scoring="roc_auc", cv=5)
        parallel_search = GridSearchCV(DecisionTreeClassifier(), grid, scoring="roc_auc", cv=5, n_jobs=-1)
        yield Case(
            f"5-fold `tune_recipe` of {name} on `adult`",
            {f'"{algorithm}"': partial(tune_tree, algorithm, depths, leaf_sizes) for algorithm in ("cart", "auto")},
            {"GridSearchCV": partial(search.fit, x, y), "n_jobs=-1": partial(fit_on_threads, parallel_search, x, y)},
            {"GridSearchCV": 5},
        )


def fit_on_threads(estimator, x, y):
    """Trees release the GIL, and threads have no start-up cost."""
    from joblib import parallel_config

    with parallel_config(backend="threading"):
        estimator.fit(x, y)


def bench_decisions():
    from sklearn.calibration import CalibratedClassifierCV
    from sklearn.frozen import FrozenEstimator
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import precision_recall_curve

    rng = np.random.default_rng(0)
    x = rng.normal(size=(1_000_000, 10))
    y = x[:, :3].sum(axis=1) + rng.logistic(size=len(x)) > 2
    frame = pl.DataFrame(x).with_columns(y=y)
    model, baseline = frame.head(10_000).dm.linear_fit("y"), LogisticRegression().fit(x[:10_000], y[:10_000])
    forms = {"DataFrame": frame, "LazyFrame": frame.lazy()}
    for method in ("isotonic", "sigmoid"):
        # One split, since the default would predict each of five folds separately.
        splits = [(np.arange(len(y)),) * 2]
        calibrator = CalibratedClassifierCV(FrozenEstimator(baseline), method=method, cv=splits)
        yield Case(
            f'`calibrate_model(method="{method}")`, 1M x 10',
            {name: partial(rows.dm.calibrate_model, model, method) for name, rows in forms.items()},
            {"scikit-learn": partial(calibrator.fit, x, y)},
            {"scikit-learn": 2},
        )
    yield Case(
        "`evaluate` and `tabulate_thresholds`, 1M x 10",
        {name: lambda rows=rows: rows.dm.evaluate(model).tabulate_thresholds(True) for name, rows in forms.items()},
        {"scikit-learn": lambda: precision_recall_curve(y, baseline.predict_proba(x)[:, 1])},
        {"scikit-learn": 2},
    )
