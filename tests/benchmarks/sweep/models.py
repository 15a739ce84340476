"""Models and their evaluation. Each `bench_*` returns (calls by interface, baselines)."""

import lightgbm
import numpy as np
import polars as pl
from sklearn import metrics, model_selection
from sklearn.cluster import KMeans
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

import polars_dm as pdm
from tests.benchmarks.interfaces import make_model_calls, make_report_calls

_QUERY_COUNT = 10_000
_SAMPLE_SIZE = 20_000


def _make_tree_baseline(dataset, depth):
    """LightGBM builds a tree for each of several classes, so scikit-learn is the baseline there."""
    x = np.hstack([dataset.x, dataset.codes]).astype(np.float32, order="C")
    if dataset.y.max() > 1:
        return {"scikit-learn": lambda: DecisionTreeClassifier(max_depth=depth).fit(x, dataset.y)}
    options = {"objective": "binary", "max_depth": depth, "num_leaves": 2**depth, "min_data_in_leaf": 1}
    options |= {"verbosity": -1, "num_threads": pl.thread_pool_size()}
    categorical = list(range(len(dataset.float_columns), x.shape[1]))
    return {
        "LightGBM": lambda: lightgbm.train(options, lightgbm.Dataset(x, dataset.y, categorical_feature=categorical), 1)
    }


def bench_tree_fit(dataset):
    options = {"algorithm": "cart", "max_depth": 10}
    recipe = pdm.Recipe().tree_fit("y", **options)
    calls = make_report_calls(dataset.frame, "tree_fit", "y", **options)
    calls["Pipeline"] = lambda: recipe.fit(dataset.frame)
    return calls, _make_tree_baseline(dataset, 10)


def bench_split_gains(dataset):
    return make_report_calls(dataset.frame, "split_gains", "y"), _make_tree_baseline(dataset, 1)


def _fit_small_trees(dataset):
    """Return a pipeline and a scikit-learn tree of 127 nodes each, and the latter's feature matrix."""
    x = np.hstack([dataset.x, dataset.codes]).astype(np.float32, order="C")
    stride = dataset.row_count // _SAMPLE_SIZE + 1
    pipeline = pdm.Recipe().tree_fit("y", algorithm="cart", max_leaves=64).fit(dataset.frame.gather_every(stride))
    return pipeline, DecisionTreeClassifier(max_leaf_nodes=64).fit(x[::stride], dataset.y[::stride]), x


def bench_predict(dataset):
    pipeline, baseline, x = _fit_small_trees(dataset)
    frame, expression = dataset.frame, pipeline.model.expr()
    calls = make_report_calls(frame, "predict", pipeline.model)
    calls |= {"expression": lambda: frame.select(expression), "Pipeline": lambda: frame.dm.predict(pipeline)}
    return calls, {"scikit-learn": lambda: baseline.predict(x)}


def bench_evaluate(dataset):
    pipeline, tree, x = _fit_small_trees(dataset)

    def run_baseline():
        probabilities = tree.predict_proba(x)
        predicted = probabilities.argmax(axis=1)
        metrics.confusion_matrix(dataset.y, predicted), metrics.log_loss(dataset.y, probabilities)
        return [
            metrics.roc_auc_score(dataset.y == label, probabilities[:, label])
            for label in range(1, probabilities.shape[1])
        ]

    return make_report_calls(dataset.frame, "evaluate", pipeline.model), {"scikit-learn": run_baseline}


def bench_drift(dataset):
    fitted, data = dataset.frame.head(_SAMPLE_SIZE).dm.bayes_fit("y"), dataset.pandas
    numeric_data, training_data = data[dataset.float_columns], data.head(_SAMPLE_SIZE)
    low, high = training_data[dataset.float_columns].min(), training_data[dataset.float_columns].max()
    levels = {name: training_data[name].unique() for name in dataset.string_columns}

    def run_baseline():
        unseen = [(~data[name].isin(training_levels)).mean() for name, training_levels in levels.items()]
        return data.isna().mean(), ((numeric_data < low) | (numeric_data > high)).mean(), unseen

    return make_report_calls(dataset.frame, "drift", fitted), {"pandas": run_baseline}


def bench_train_test_split(dataset):
    data = dataset.pandas
    baselines = {"scikit-learn": lambda: model_selection.train_test_split(data, test_size=0.2, stratify=dataset.y)}
    return make_report_calls(dataset.frame, "train_test_split", stratify="y"), baselines


def bench_cross_validate(dataset):
    def run_baseline():
        return model_selection.cross_validate(GaussianNB(), dataset.fill_missing(dataset.x), dataset.y, cv=3)

    calls = make_report_calls(
        dataset.frame.drop(dataset.string_columns), "cross_validate", pdm.Recipe().bayes_fit("y"), 3
    )
    return calls, {"scikit-learn": run_baseline}


def _make_estimator_baseline(dataset, estimator, x, y):
    def run_baseline():
        filled = dataset.fill_missing(x)
        return estimator.fit(filled, y).predict(filled)

    return {"scikit-learn": run_baseline}


def bench_knn_fit(dataset):
    x = dataset.x[:, :8]
    stride = max(dataset.row_count // _QUERY_COUNT, 10)

    def run_baseline():
        filled = dataset.fill_missing(x)
        return KNeighborsClassifier(n_jobs=-1).fit(filled, dataset.y).predict(filled[::stride])

    calls = make_model_calls(
        dataset.frame, dataset.frame.gather_every(stride), "knn_fit", "y", dataset.float_columns[:8]
    )
    return calls, {"scikit-learn": run_baseline}


def bench_bayes_fit(dataset):
    calls = make_model_calls(dataset.frame, dataset.frame, "bayes_fit", "y", dataset.float_columns)
    return calls, _make_estimator_baseline(dataset, GaussianNB(), dataset.x, dataset.y)


def bench_least_squares(dataset):
    frame = dataset.frame.cast({"y": pl.Float64})
    calls = make_model_calls(frame, frame, "linear_fit", "y", dataset.float_columns, task="regress")
    return calls, _make_estimator_baseline(dataset, LinearRegression(), dataset.x, dataset.y.astype(float))


def bench_logistic_regression(dataset):
    calls = make_model_calls(dataset.frame, dataset.frame, "linear_fit", "y", dataset.float_columns)
    return calls, _make_estimator_baseline(dataset, LogisticRegression(), dataset.x, dataset.y)


def bench_kmeans_fit(dataset):
    baseline = KMeans(5, random_state=0)
    calls = make_model_calls(dataset.frame, dataset.frame, "kmeans_fit", dataset.float_columns, 5, scale=None)
    return calls, {"scikit-learn": lambda: baseline.fit_predict(dataset.fill_missing(dataset.x))}


def bench_loglinear_fit(dataset):
    """The baseline only counts the cells."""
    columns, data = ["t0", "t1", "y"], dataset.pandas
    calls = make_report_calls(dataset.frame, "loglinear_fit", columns, [["t0", "y"], ["t1", "y"]])
    return calls, {"pandas": lambda: data.value_counts(columns, dropna=False)}
