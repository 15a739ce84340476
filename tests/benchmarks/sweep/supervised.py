"""Ensembles, further classifiers and model selection. Each `bench_*` returns (calls by interface, baselines)."""

import lightgbm
import numpy as np
import polars as pl
import xgboost
from sklearn.calibration import CalibratedClassifierCV, calibration_curve
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_curve
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier
from sklearn.tree import DecisionTreeClassifier
lazy import pyagrum

import polars_dm as pdm
from tests.benchmarks.interfaces import make_report_calls

_SAMPLE_SIZE = 5_000
_BOOSTING_OPTIONS = {"n_trees": 30, "max_leaves": 31, "min_leaf": 20, "row_fraction": 1.0, "feature_fraction": 1.0}
_FOREST_OPTIONS = {"n_trees": 4, "min_leaf": 5}


def _make_matrix(dataset):
    return np.hstack([dataset.x, dataset.codes]).astype(np.float32, order="C")


def _select_sample(dataset):
    return slice(None, None, dataset.row_count // _SAMPLE_SIZE + 1)


def _make_fit_calls(frame, method, **options):
    recipe = getattr(pdm.Recipe(), method)("y", **options)
    return make_report_calls(frame, method, "y", **options) | {"Pipeline": lambda: recipe.fit(frame)}


def _make_predict_calls(dataset, method, **options):
    frame = dataset.frame
    pipeline = getattr(pdm.Recipe(), method)("y", **options).fit(frame[_select_sample(dataset)])
    calls, expression = make_report_calls(frame, "predict", pipeline.model), pipeline.expr()
    return calls | {"expression": lambda: frame.select(expression), "Pipeline": lambda: frame.dm.predict(pipeline)}


def _fit_lightgbm(dataset, x, y):
    class_count = int(dataset.y.max()) + 1
    options = {"objective": "binary"} if class_count == 2 else {"objective": "multiclass", "num_class": class_count}
    options |= {"verbosity": -1, "num_threads": pl.thread_pool_size()}
    categorical = list(range(len(dataset.float_columns), x.shape[1]))
    return lightgbm.train(
        options, lightgbm.Dataset(x, y, categorical_feature=categorical), _BOOSTING_OPTIONS["n_trees"]
    )


def bench_boosting_fit(dataset):
    x = _make_matrix(dataset)
    calls = _make_fit_calls(dataset.frame, "boosting_fit", **_BOOSTING_OPTIONS)
    return calls, {"LightGBM": lambda: _fit_lightgbm(dataset, x, dataset.y)}


def bench_boosting_predict(dataset):
    x, sample = _make_matrix(dataset), _select_sample(dataset)
    options = {"grow_policy": "lossguide", "max_leaves": 31, "max_depth": 0, "min_child_weight": 0}
    baseline = xgboost.XGBClassifier(n_estimators=_BOOSTING_OPTIONS["n_trees"], **options)
    baseline.fit(x[sample], np.unique(dataset.y[sample], return_inverse=True)[1])
    return _make_predict_calls(dataset, "boosting_fit", **_BOOSTING_OPTIONS), {"XGBoost": lambda: baseline.predict(x)}


def bench_contributions(dataset):
    """SHAP values of a fiftieth of the rows."""
    x, sample = _make_matrix(dataset), _select_sample(dataset)
    model = dataset.frame[sample].dm.boosting_fit("y", **_BOOSTING_OPTIONS)
    baseline = _fit_lightgbm(dataset, x[sample], dataset.y[sample])
    calls = make_report_calls(dataset.frame[::50], "predict", model, contributions=True)
    return calls, {"LightGBM": lambda: baseline.predict(x[::50], pred_contrib=True)}


def _make_forest_baseline():
    return RandomForestClassifier(_FOREST_OPTIONS["n_trees"], min_samples_leaf=_FOREST_OPTIONS["min_leaf"], n_jobs=-1)


def bench_forest_fit(dataset):
    x = _make_matrix(dataset)
    calls = _make_fit_calls(dataset.frame, "forest_fit", **_FOREST_OPTIONS)
    return calls, {"scikit-learn": lambda: _make_forest_baseline().fit(x, dataset.y)}


def bench_forest_predict(dataset):
    x, sample = _make_matrix(dataset), _select_sample(dataset)
    baseline = _make_forest_baseline().fit(x[sample], dataset.y[sample])
    return _make_predict_calls(dataset, "forest_fit", **_FOREST_OPTIONS), {"scikit-learn": lambda: baseline.predict(x)}


def _encode_one_hot(dataset):
    indicators = dataset.frame.select(dataset.string_columns).to_dummies().to_numpy()
    return np.hstack([dataset.x, indicators], dtype=np.float32)


def bench_mlp_fit(dataset):
    """Two epochs. The baseline's one-hot encoding is not timed."""
    x = _encode_one_hot(dataset)
    calls = _make_fit_calls(dataset.frame, "mlp_fit", max_epochs=2, validation=None)
    return calls, {"scikit-learn": lambda: MLPClassifier((64,), max_iter=2).fit(dataset.fill_missing(x), dataset.y)}


def bench_mlp_predict(dataset):
    x, sample = _encode_one_hot(dataset), _select_sample(dataset)
    baseline = MLPClassifier((64,), max_iter=1).fit(dataset.fill_missing(x)[sample], dataset.y[sample])
    calls = _make_predict_calls(dataset, "mlp_fit", max_epochs=1)
    return calls, {"scikit-learn": lambda: baseline.predict(dataset.fill_missing(x))}


def bench_rules_fit(dataset):
    """No installed library learns rule lists, so the baseline is a tree of 32 leaves."""
    x = _make_matrix(dataset)
    baselines = {"scikit-learn tree": lambda: DecisionTreeClassifier(max_leaf_nodes=32).fit(x, dataset.y)}
    return _make_fit_calls(dataset.frame, "rules_fit"), baselines


def bench_rules_predict(dataset):
    x, sample = _make_matrix(dataset), _select_sample(dataset)
    baseline = DecisionTreeClassifier(max_leaf_nodes=32).fit(x[sample], dataset.y[sample])
    return _make_predict_calls(dataset, "rules_fit"), {"scikit-learn tree": lambda: baseline.predict(x)}


def bench_bayes_network_fit(dataset):
    """Hill climbing on the strings, the class and the signs of eight numbers. Missing values are a level."""
    columns = pl.col(*dataset.string_columns, "y"), pl.col(dataset.float_columns[:8]) > 0
    frame = dataset.frame.select(columns).cast(pl.String).fill_null("missing")
    data = frame.to_pandas()
    # On a small network, pyAgrum is faster with one thread.
    pyagrum.setNumberOfThreads(1)

    def run_baseline():
        # The chained calls do not keep the learner alive.
        learner = pyagrum.BNLearner(data)
        return learner.useGreedyHillClimbing().useScoreBIC().useSmoothingPrior().learnBN()

    calls = _make_fit_calls(frame, "bayes_network_fit", structure="search", tabu=0, restarts=0)
    return calls, {"pyAgrum": run_baseline}


def bench_bayes_network_predict(dataset):
    """The baseline is naive Bayes on the numeric features."""
    sample = _select_sample(dataset)
    baseline = GaussianNB().fit(dataset.fill_missing(dataset.x)[sample], dataset.y[sample])
    baselines = {"scikit-learn naive Bayes": lambda: baseline.predict(dataset.fill_missing(dataset.x))}
    return _make_predict_calls(dataset, "bayes_network_fit"), baselines


def bench_all_splits(dataset):
    """One column. The baseline counts the classes on each side of every threshold, but formats no condition."""
    data = dataset.pandas

    def run_baseline():
        first = data.value_counts(["x0", "y"]).unstack(fill_value=0).sort_index().cumsum()
        return [
            (counts * np.log2(counts.div(counts.sum(axis=1), axis=0))).sum(axis=1)
            for counts in (first, first.max() - first)
        ]

    return make_report_calls(dataset.frame, "split_gains", "y", "x0", all_splits=True), {"pandas": run_baseline}


def bench_tune_recipe(dataset):
    x, depths = _make_matrix(dataset), [2, 4]
    search = GridSearchCV(DecisionTreeClassifier(), {"max_depth": depths}, cv=2)
    recipe, grid = pdm.Recipe().tree_fit("y", algorithm="cart"), {"tree_fit.max_depth": depths}
    calls = make_report_calls(dataset.frame, "tune_recipe", recipe, grid, metric="accuracy", folds=2)
    return calls, {"scikit-learn": lambda: search.fit(x, dataset.y)}


def _fit_linear_models(dataset):
    sample = _select_sample(dataset)
    baseline = LogisticRegression().fit(dataset.fill_missing(dataset.x)[sample], dataset.y[sample])
    return dataset.frame[sample].dm.linear_fit("y", dataset.float_columns), baseline


def bench_calibrate_model(dataset):
    model, baseline = _fit_linear_models(dataset)
    splits = [(np.arange(dataset.row_count),) * 2]
    calibrator = CalibratedClassifierCV(FrozenEstimator(baseline), method="isotonic", cv=splits)
    calls = make_report_calls(dataset.frame, "calibrate_model", model)
    return calls, {"scikit-learn": lambda: calibrator.fit(dataset.fill_missing(dataset.x), dataset.y)}


def bench_threshold_tables(dataset):
    model, baseline = _fit_linear_models(dataset)

    def tabulate_report(frame):
        report = frame.dm.evaluate(model)
        return report.tabulate_thresholds(1), report.choose_threshold(1), report.tabulate_reliability(1)

    def run_baseline():
        is_positive, probabilities = dataset.y == 1, baseline.predict_proba(dataset.fill_missing(dataset.x))[:, 1]
        return roc_curve(is_positive, probabilities), calibration_curve(is_positive, probabilities, strategy="quantile")

    frames = {"DataFrame": dataset.frame, "LazyFrame": dataset.frame.lazy()}
    calls = {name: lambda frame=frame: tabulate_report(frame) for name, frame in frames.items()}
    return calls, {"scikit-learn": run_baseline}
