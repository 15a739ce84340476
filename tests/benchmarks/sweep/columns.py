"""Imputation, cleaning, scaling and binning. Each `bench_*` returns (calls by interface, baselines)."""

import numpy as np
import pandas as pd
import polars as pl
from feature_engine.outliers import Winsorizer
from sklearn.cluster import KMeans
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.preprocessing import KBinsDiscretizer, MinMaxScaler, StandardScaler, scale
from sklearn.tree import DecisionTreeRegressor
lazy from ckmeans import ckmeans
lazy from optbinning import MDLP

from tests.benchmarks.interfaces import (
    HANDWRITTEN,
    build_handwritten_expression,
    make_column_step_calls,
    make_report_calls,
    make_step_calls,
)


def _add_missing_values(dataset, names):
    """The frame with every tenth value of these columns missing."""
    is_present = pl.Series(np.arange(dataset.row_count) % 10 > 0)
    frame = dataset.frame.with_columns(pl.when(is_present).then(name).alias(name) for name in names)
    return frame if dataset.shape == "chunks" else frame.rechunk()


def _compare_step(frame, method, columns, option, baselines, **options):
    """The calls of a step, and `baselines` with its hand-written expression."""
    expression = build_handwritten_expression(columns, method, option)
    calls = make_column_step_calls(frame, method, columns, option, **options)
    return calls, baselines | {HANDWRITTEN: lambda: frame.with_columns(expression)}


def _make_impute_calls(dataset, strategy):
    frame = _add_missing_values(dataset, dataset.float_columns)
    x = frame.select(dataset.float_columns).to_numpy()
    baselines = {"scikit-learn": lambda: SimpleImputer(strategy=strategy).fit_transform(x)}
    return _compare_step(frame, "impute", dataset.float_columns, strategy, baselines)


def bench_impute_mean(dataset):
    return _make_impute_calls(dataset, "mean")


def bench_impute_median(dataset):
    return _make_impute_calls(dataset, "median")


def bench_impute_mode(dataset):
    frame = _add_missing_values(dataset, dataset.string_columns)
    strings = frame.select(dataset.string_columns).to_pandas()
    baselines = {"pandas": lambda: strings.fillna({name: strings[name].value_counts().idxmax() for name in strings})}
    return _compare_step(frame, "impute", dataset.string_columns, "mode", baselines)


def bench_impute_class_mean(dataset):
    frame = _add_missing_values(dataset, dataset.float_columns)
    data = frame.select(*dataset.float_columns, "y").to_pandas()
    baselines = {"pandas": lambda: data.fillna(data.groupby("y").transform("mean"))}
    return _compare_step(frame, "impute_class_mean", dataset.float_columns, "y", baselines)


def _make_impute_model_calls(dataset, model, estimator):
    frame = _add_missing_values(dataset, ["x0"]).select(dataset.float_columns[:5])
    x, y = frame.drop("x0").to_numpy(), frame["x0"].to_numpy()

    def run_baseline():
        is_missing, filled = np.isnan(y), dataset.fill_missing(x)
        return estimator.fit(filled[~is_missing], y[~is_missing]).predict(filled[is_missing])

    return make_step_calls(frame, "impute_model", "x0", model), {"scikit-learn": run_baseline}


def bench_impute_model_tree(dataset):
    return _make_impute_model_calls(dataset, "tree", DecisionTreeRegressor(max_depth=10))


def bench_impute_model_knn(dataset):
    return _make_impute_model_calls(dataset, "knn", KNeighborsRegressor(n_jobs=-1))


def bench_clean_values(dataset):
    is_uppercase = pl.Series(np.arange(dataset.row_count) % 7 == 0)
    frame = dataset.frame.with_columns(
        pl.when(is_uppercase).then(" " + pl.col(name).str.to_uppercase()).otherwise(name).alias(name)
        for name in dataset.string_columns
    )
    strings = frame.select(dataset.string_columns).to_pandas()

    def clean_column(column):
        counts = column.value_counts()
        normalized = counts.index.to_series().str.strip().str.replace(r"\s+", " ", regex=True).replace("?", None)
        return column.map(normalized.groupby(normalized.str.lower()).transform("first"))

    calls = make_column_step_calls(frame, "clean_values", dataset.string_columns, missing="?")
    return calls, {"pandas": lambda: strings.apply(clean_column)}


def _make_clip_calls(dataset, method, capping):
    data, baseline = dataset.pandas[dataset.float_columns], Winsorizer(capping, tail="both", missing_values="ignore")
    baselines = {"feature-engine": lambda: baseline.fit_transform(data)}
    return _compare_step(dataset.frame, "outliers", dataset.float_columns, method, baselines, action="clip")


def bench_outliers_iqr(dataset):
    return _make_clip_calls(dataset, "iqr", "iqr")


def bench_outliers_zscore(dataset):
    return _make_clip_calls(dataset, "zscore", "gaussian")


def bench_outliers_mad(dataset):
    return _make_clip_calls(dataset, "mad", "mad")


def bench_outliers_cluster(dataset):
    x = dataset.x[:, :4]

    def run_baseline():
        distances = KMeans(5, random_state=0).fit_transform(scale(dataset.fill_missing(x))).min(axis=1)
        return distances > 3 * distances.std()

    calls = make_step_calls(dataset.frame.select(dataset.float_columns[:4]), "outliers", None, "cluster")
    return calls, {"scikit-learn": run_baseline}


def _predict_first_column(dataset):
    x, y = dataset.fill_missing(dataset.x[:, 1:]), dataset.x[:, 0]
    is_present = ~np.isnan(y) if dataset.shape == "half missing" else slice(None)
    return LinearRegression().fit(x[is_present], y[is_present]).predict(x)


def bench_outliers_regression(dataset):
    def run_baseline():
        residuals = dataset.x[:, 0] - _predict_first_column(dataset)
        return abs(residuals) > 3 * np.nanstd(residuals)

    calls = make_step_calls(dataset.frame.select(dataset.float_columns), "outliers", "x0", "regression")
    return calls, {"scikit-learn": run_baseline}


def bench_smooth_regression(dataset):
    calls = make_step_calls(dataset.frame, "smooth_regression", "x0", dataset.float_columns[1:])
    return calls, {"scikit-learn": lambda: _predict_first_column(dataset)}


def bench_normalize_zscore(dataset):
    baselines = {"scikit-learn": lambda: StandardScaler().fit_transform(dataset.x)}
    return _compare_step(dataset.frame, "normalize", dataset.float_columns, "zscore", baselines)


def bench_normalize_minmax(dataset):
    baselines = {"scikit-learn": lambda: MinMaxScaler().fit_transform(dataset.x)}
    return _compare_step(dataset.frame, "normalize", dataset.float_columns, "minmax", baselines)


def _make_binning_calls(dataset, method, strategy):
    baseline = KBinsDiscretizer(10, encode="ordinal", strategy=strategy)
    baselines = {"scikit-learn": lambda: baseline.fit_transform(dataset.fill_missing(dataset.x))}
    return _compare_step(dataset.frame, method, dataset.float_columns, 10, baselines)


def bench_bin_equal_width(dataset):
    return _make_binning_calls(dataset, "bin_equal_width", "uniform")


def bench_bin_equal_depth(dataset):
    return _make_binning_calls(dataset, "bin_equal_depth", "quantile")


def bench_bin_optimal(dataset):
    x = dataset.frame["x0"].drop_nulls().to_numpy()
    return make_column_step_calls(dataset.frame, "bin_optimal", "x0", 5), {"ckmeans": lambda: ckmeans(x, 5)}


def bench_bin_natural(dataset):
    """The baseline only finds the percentiles and bins by them."""

    def run_baseline():
        return [np.digitize(x, np.linspace(*np.nanpercentile(x, [5, 95]), 5)) for x in dataset.x.T]

    return make_column_step_calls(dataset.frame, "bin_natural", dataset.float_columns), {"NumPy": run_baseline}


def bench_entropy_split(dataset):
    x, y = (column.to_numpy() for column in dataset.frame.select("x0", "y").drop_nulls())
    # optbinning's MDLP takes two classes only.
    baselines = {"optbinning": lambda: MDLP().fit(x, y)} if y.max() == 1 else {}
    return make_column_step_calls(dataset.frame, "entropy_split", "x0", "y"), baselines


def bench_histogram(dataset):
    x = dataset.pandas["x0"]
    baselines = {"pandas": lambda: x.groupby(pd.cut(x, 10), observed=False).agg(["count", "sum", "mean"])}
    return make_report_calls(dataset.frame, "histogram", "x0", 10), baselines
