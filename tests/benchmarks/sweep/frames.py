"""Reports, integration, transformation and reduction. Each `bench_*` returns (calls by interface, baselines)."""

from itertools import combinations

import duckdb
import numpy as np
import pandas as pd
import polars as pl
from feature_engine.selection import DropCorrelatedFeatures
from scipy.stats import chi2_contingency, entropy
from sklearn.decomposition import PCA
from sklearn.feature_selection import SequentialFeatureSelector
from sklearn.metrics import mutual_info_score
from sklearn.naive_bayes import GaussianNB

from tests.benchmarks.interfaces import HANDWRITTEN, make_report_calls, make_step_calls


def bench_profile(dataset):
    data = dataset.pandas

    def run_baseline():
        values = data.select_dtypes("number")
        low, high = values.quantile([0.25, 0.75]).to_numpy()
        is_outlier = (values < low - 1.5 * (high - low)) | (values > high + 1.5 * (high - low))
        return data.isna().sum(), data.nunique(), is_outlier.sum()

    return make_report_calls(dataset.frame, "profile"), {"pandas": run_baseline}


def bench_suspects(dataset):
    return make_report_calls(dataset.frame, "suspects"), {}


def bench_conflicts(dataset):
    keys = np.random.default_rng(2).integers(0, 10 * dataset.row_count, dataset.row_count)
    data = dataset.pandas.assign(id=keys)

    def run_baseline():
        repeated = data[data.duplicated("id", keep=False)].sort_values("id")
        return repeated.groupby("id").transform("nunique") > 1

    return make_report_calls(dataset.frame.with_columns(id=keys), "conflicts", "id"), {"pandas": run_baseline}


def _make_overlapping_frames(dataset):
    """Two tables that share half of their entities, and disagree on one column."""
    frame, row_count = dataset.frame.with_row_index("id"), dataset.row_count * 2 // 3
    other = frame.tail(row_count).with_columns(pl.col("x0") * 2.54).sample(row_count, shuffle=True, seed=0)
    return frame.head(row_count), other


def bench_match_schema(dataset):
    left, right = _make_overlapping_frames(dataset)
    return make_report_calls(left, "match_schema", right, key="id"), {}


def bench_integrate(dataset):
    left, right = _make_overlapping_frames(dataset)
    left_pandas, right_pandas = left.to_pandas(), right.to_pandas()

    def run_baseline():
        first, second = left_pandas.groupby("id").first().align(right_pandas.groupby("id").first())
        return first.fillna(second), (first != second) & first.notna() & second.notna()

    return make_report_calls(left, "integrate", right, "id"), {"pandas": run_baseline}


def bench_redundancy(dataset):
    data, numeric_columns = dataset.pandas, dataset.float_columns

    def run_baseline():
        contingency_tables = (
            data.value_counts(list(pair)).unstack(fill_value=0) for pair in combinations(dataset.string_columns, 2)
        )
        groups = [data.groupby(name)[numeric_columns].agg(["count", "mean"]) for name in dataset.string_columns]
        return data[numeric_columns].corr(), list(map(chi2_contingency, contingency_tables)), groups

    return make_report_calls(dataset.frame.drop("y"), "redundancy"), {"pandas and SciPy": run_baseline}


def bench_drop_redundant(dataset):
    frame = dataset.frame.select(dataset.float_columns, copy=pl.col("x0") + 0.1 * pl.col("x1"))
    data, baseline = frame.to_pandas(), DropCorrelatedFeatures(threshold=0.95)
    return make_step_calls(frame, "drop_redundant"), {"feature-engine": lambda: baseline.fit_transform(data)}


def bench_one_hot(dataset):
    data = dataset.pandas[dataset.string_columns]
    baselines = {
        "pandas": lambda: pd.get_dummies(data),
        HANDWRITTEN: lambda: dataset.frame.to_dummies(dataset.string_columns),
    }
    return make_step_calls(dataset.frame, "one_hot", dataset.string_columns), baselines


def bench_derive(dataset):
    data, formulas = dataset.pandas, {"a": "x0 * x1 + x0", "b": "sqrt(abs(x0)) / (1 + x1 * x1)"}
    program = "\n".join(f"{name} = {formula}" for name, formula in formulas.items())
    expressions = {name: pl.sql_expr(formula) for name, formula in formulas.items()}
    baselines = {"pandas": lambda: data.eval(program), HANDWRITTEN: lambda: dataset.frame.with_columns(**expressions)}
    return make_step_calls(dataset.frame, "derive", **formulas), baselines


def bench_generalize(dataset):
    towns = dataset.frame.select(pl.col("t3").drop_nulls().unique())
    hierarchy = towns.with_columns(county=pl.col("t3").str.tail(1)).dm.hierarchy(["t3", "county"])
    data, parents = dataset.pandas, dict(hierarchy.paths.select("t3", "county").iter_rows())
    baselines = {"pandas": lambda: data.assign(t3=data["t3"].map(parents))}
    baselines[HANDWRITTEN] = lambda: dataset.frame.with_columns(pl.col("t3").replace_strict(parents, default=None))
    return make_step_calls(dataset.frame, "generalize", "t3", hierarchy), baselines


def bench_hierarchy(dataset):
    frame = dataset.frame.select("t3", county=pl.col("t3").str.tail(1))
    return make_report_calls(frame, "hierarchy"), {"pandas": frame.to_pandas().value_counts}


def bench_cube(dataset):
    dimensions, database = dataset.string_columns[:4], duckdb.connect()
    database.from_arrow(dataset.frame.select(*dimensions, "x0").to_arrow()).create("t")
    column_list = ", ".join(dimensions)
    query = f"SELECT {column_list}, count(*), sum(x0) FROM t GROUP BY CUBE ({column_list})"
    return make_report_calls(dataset.frame, "cube", dimensions, "x0"), {"DuckDB": lambda: database.sql(query).pl()}


def bench_sample(dataset):
    data = dataset.pandas
    baselines = {"pandas": lambda: data.sample(frac=0.1), HANDWRITTEN: lambda: dataset.frame.sample(fraction=0.1)}
    return make_report_calls(dataset.frame, "sample", fraction=0.1), baselines


def bench_sample_by_class(dataset):
    data = dataset.pandas
    baselines = {"pandas": lambda: data.groupby("y").sample(frac=0.1)}
    return make_report_calls(dataset.frame, "sample", fraction=0.1, stratify="y"), baselines


def bench_pca(dataset):
    components = len(dataset.float_columns) // 2 if len(dataset.float_columns) < 8 else 4
    baselines = {"scikit-learn": lambda: PCA(components).fit_transform(dataset.fill_missing(dataset.x))}
    return make_step_calls(dataset.frame, "pca", dataset.float_columns, components=components), baselines


def bench_compact(dataset):
    data = dataset.pandas

    def run_baseline():
        downcast = {name: pd.to_numeric(data[name], downcast="float") for name in dataset.float_columns}
        compacted = data.astype(dict.fromkeys(dataset.string_columns, "category"))
        return compacted.assign(y=pd.to_numeric(data["y"], downcast="integer"), **downcast)

    return make_step_calls(dataset.frame, "compact"), {"pandas": run_baseline}


def bench_rank_features(dataset):
    """The baseline is given the strings as codes, and bins the numbers by deciles."""

    def run_baseline():
        binned = (np.digitize(x, np.nanquantile(x, np.arange(1, 10) / 10)) for x in dataset.x.T)
        return [mutual_info_score(codes, dataset.y) for codes in (*dataset.codes.T, *binned)]

    return make_report_calls(dataset.frame, "rank_features", "y"), {"scikit-learn": run_baseline}


def bench_select_features(dataset):
    feature_count = min(3, len(dataset.float_columns) - 1)
    selector = SequentialFeatureSelector(GaussianNB(), n_features_to_select=feature_count, cv=2)
    calls = make_step_calls(
        dataset.frame.drop(dataset.string_columns), "select_features", "y", method="forward", k=feature_count
    )
    return calls, {"scikit-learn": lambda: selector.fit_transform(dataset.fill_missing(dataset.x), dataset.y)}


def bench_class_counts(dataset):
    data = dataset.pandas
    baselines = {"pandas": lambda: [data.value_counts([name, "y"], dropna=False) for name in dataset.string_columns]}
    return make_report_calls(dataset.frame, "class_counts", "y", dataset.string_columns), baselines


def _make_expression_call(dataset, expression):
    return {"expression": lambda: dataset.frame.select(expression)}


def bench_entropy(dataset):
    data = dataset.pandas
    baselines = {"pandas and SciPy": lambda: [entropy(data[name].value_counts()) for name in dataset.string_columns]}
    return _make_expression_call(dataset, pl.col(dataset.string_columns).dm.entropy()), baselines


def bench_gini(dataset):
    data = dataset.pandas
    baselines = {"pandas": lambda: [1 - (data[name].value_counts(True) ** 2).sum() for name in dataset.string_columns]}
    return _make_expression_call(dataset, pl.col(dataset.string_columns).dm.gini()), baselines


def bench_information_gain(dataset):
    baselines = {"scikit-learn": lambda: [mutual_info_score(codes, dataset.y) for codes in dataset.codes.T]}
    return _make_expression_call(dataset, pl.col(dataset.string_columns).dm.information_gain("y")), baselines
