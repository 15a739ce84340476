"""Feature engineering steps. Each `bench_*` returns (calls by interface, baselines)."""

import numpy as np
import pandas as pd
import polars as pl
from feature_engine.encoding import RareLabelEncoder
from sklearn.preprocessing import TargetEncoder

from tests.benchmarks.interfaces import HANDWRITTEN, make_column_step_calls, make_report_calls, make_step_calls


def bench_encode_target(dataset):
    """The event is class 1."""
    frame, data = dataset.frame.with_columns(pl.col("y") == 1), dataset.pandas[dataset.string_columns]
    calls = make_column_step_calls(frame, "encode_target", dataset.string_columns, "y")
    return calls, {"scikit-learn": lambda: TargetEncoder().fit_transform(data, dataset.y == 1)}


def bench_group_rare_levels(dataset):
    frame, columns, data, min_count = dataset.frame, dataset.string_columns, dataset.pandas, dataset.row_count // 50
    encoder = RareLabelEncoder(tol=1 / 50, n_categories=1, variables=columns, missing_values="ignore")
    expressions = [
        pl.when(pl.len().over(name) >= min_count).then(name).otherwise(pl.lit("other")).alias(name) for name in columns
    ]
    baselines = {
        "feature-engine": lambda: encoder.fit_transform(data),
        HANDWRITTEN: lambda: frame.with_columns(expressions),
    }
    return make_column_step_calls(frame, "group_rare_levels", columns, min_count=min_count), baselines


def bench_extract_date_parts(dataset):
    seconds = np.random.default_rng(3).integers(0, 2 * 10**9, dataset.row_count)
    frame = dataset.frame.with_columns(time=pl.Series(seconds * 1_000).cast(pl.Datetime("ms")))
    times, parts = frame["time"].to_pandas(), ["year", "month", "day", "weekday", "hour"]
    calls = make_step_calls(frame, "extract_date_parts", "time", parts)
    return calls, {"pandas": lambda: [getattr(times.dt, part) for part in parts]}


def bench_balance_classes(dataset):
    data = dataset.pandas
    calls = make_report_calls(dataset.frame, "balance_classes", "y")
    return calls, {"pandas": lambda: data.groupby("y").sample(data["y"].value_counts().min())}


def bench_drop_columns(dataset):
    data = dataset.pandas
    return make_step_calls(dataset.frame, "drop_columns", "x0"), {"pandas": lambda: data.drop(columns="x0")}


def bench_summarize_bins(dataset):
    data = dataset.pandas

    def run_baseline():
        bins = [pd.qcut(data[name], 10, duplicates="drop") for name in dataset.float_columns]
        bins += [data[name] for name in dataset.string_columns]
        return [(data["y"] == 1).groupby(keys, dropna=False).agg(["size", "sum"]) for keys in bins]

    return make_report_calls(dataset.frame, "summarize_bins", "y", positive=1), {"pandas": run_baseline}
