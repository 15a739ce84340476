"""The steps that have a target speedup, on a million rows. Each time covers fit and transform."""

import numpy as np
import polars as pl

from tests.benchmarks.harness import Case
from tests.benchmarks.interfaces import make_column_step_calls

ROW_COUNT = 1_000_000


def make_data(column_count=16, missing_rate=0.0):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(column_count, ROW_COUNT)).T
    values[rng.random(values.shape) < missing_rate] = np.nan
    return values, pl.DataFrame(values, nan_to_null=True)


def make_case(baseline, target_speedup, method, option, missing_rate=0.0):
    name, (values, frame) = type(baseline).__name__, make_data(missing_rate=missing_rate)
    calls = make_column_step_calls(frame, method, frame.columns, option)
    return Case(
        f"{method} {option}, 1M x 16", calls, {name: lambda: baseline.fit_transform(values)}, {name: target_speedup}
    )


def bench_steps():
    from sklearn.impute import SimpleImputer
    from sklearn.preprocessing import KBinsDiscretizer, StandardScaler

    yield make_case(SimpleImputer(), 2, "impute", "mean", missing_rate=0.1)
    yield make_case(StandardScaler(), 2, "normalize", "zscore")
    yield make_case(KBinsDiscretizer(10, encode="ordinal", strategy="quantile"), 5, "bin_equal_depth", 10)


def bench_searches():
    from ckmeans import ckmeans
    from optbinning import MDLP

    x = make_data(1)[0][:, 0]
    y = (x + np.random.default_rng(1).normal(size=ROW_COUNT) > 0).astype(int)
    frame = pl.DataFrame({"x": x, "y": y})
    calls = make_column_step_calls(frame, "entropy_split", "x", "y")
    baselines = {"optbinning": lambda: MDLP().fit(x, y)}
    yield Case("entropy_split, 1M distinct values", calls, baselines, {"optbinning": 3})
    calls, baselines = make_column_step_calls(frame, "bin_optimal", "x", 10), {"ckmeans": lambda: ckmeans(x, 10)}
    yield Case("bin_optimal 10, 1M values", calls, baselines, {"ckmeans": 1})
