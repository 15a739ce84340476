"""Feature engineering steps, bin summaries and drift on 1M rows."""

from functools import partial

import numpy as np
import polars as pl

import polars_dm as pdm
from tests.benchmarks.harness import Case

ROW_COUNT = 1_000_000
NUMBERS, LEVELS = [f"x{index}" for index in range(5)], ["shop", "city"]


def make_frame(seed):
    generator = np.random.default_rng(seed)
    numbers = generator.normal(size=(len(NUMBERS), ROW_COUNT))
    frame = pl.DataFrame(dict(zip(NUMBERS, numbers, strict=True))).with_columns(
        shop=pl.Series(generator.zipf(1.5, ROW_COUNT) % 10_000).cast(pl.String) + " shop",
        city=pl.Series(generator.integers(0, 50, ROW_COUNT)).cast(pl.String) + " city",
        instant=pl.Series(generator.integers(15 * 10**14, 17 * 10**14, ROW_COUNT)).cast(pl.Datetime("us")),
        y=(numbers[0] + generator.normal(size=ROW_COUNT) > 1.8).astype(np.int8),
    )
    return frame.with_columns(pl.when(pl.col("x0").abs() > 0.1).then(pl.col(NUMBERS[1:])))


def build_step_case(name, frame, call, baselines, expression=None):
    calls = {"DataFrame": lambda: call(frame.dm), "LazyFrame": lambda: call(frame.lazy().dm).collect()}
    if expression is not None:
        calls["expression"] = lambda: frame.with_columns(expression)
    return Case(name, calls, baselines, dict.fromkeys(baselines, 2))


def bench_feature_steps():
    from sklearn.impute import SimpleImputer
    from sklearn.preprocessing import TargetEncoder

    frame = make_frame(0)
    table = frame.to_pandas()
    parts = ["year", "month", "day", "weekday", "hour"]

    def group_rare_levels():
        return [table[name].where(table[name].map(table[name].value_counts()) >= 10, "other") for name in LEVELS]

    def undersample():
        return table.groupby("y").sample(table["y"].value_counts().min(), random_state=0)

    yield build_step_case(
        "extract_date_parts, 5 parts",
        frame,
        lambda dm: dm.extract_date_parts("instant", parts),
        {"pandas": lambda: [getattr(table["instant"].dt, part) for part in parts]},
    )
    yield build_step_case(
        "group_rare_levels, 2 columns",
        frame,
        lambda dm: dm.group_rare_levels(LEVELS),
        {"pandas": group_rare_levels},
        pl.col(LEVELS).dm.group_rare_levels(),
    )
    yield build_step_case(
        "encode_target, 2 columns",
        frame,
        lambda dm: dm.encode_target(LEVELS, "y"),
        {"scikit-learn": lambda: TargetEncoder().fit_transform(table[LEVELS], table["y"])},
        pl.col(LEVELS).dm.encode_target("y"),
    )
    yield build_step_case("balance_classes", frame, lambda dm: dm.balance_classes("y"), {"pandas": undersample})
    yield build_step_case(
        "impute with indicators, 5 columns",
        frame,
        lambda dm: dm.impute(NUMBERS, indicator=True),
        {"scikit-learn": lambda: SimpleImputer(add_indicator=True).fit_transform(table[NUMBERS])},
    )


def bench_feature_reports():
    import pandas as pd

    reference, frame = (make_frame(seed).drop("instant", "shop") for seed in (0, 1))
    table, reference_table = frame.to_pandas(), reference.to_pandas()

    def summarize_bins():
        keys = [*(pd.qcut(table[name], 10) for name in NUMBERS), table["city"]]
        return [table["y"].groupby(key, dropna=False).agg(["size", "sum"]) for key in keys]

    def count_bins(rows, edges):
        counts = [np.histogram(rows[name], edges[name])[0] for name in NUMBERS]
        return counts, rows["city"].value_counts(dropna=False), rows.isna().sum()

    def compare_frames():
        edges = {name: np.nanquantile(reference_table[name], np.linspace(0, 1, 11)) for name in NUMBERS}
        return count_bins(reference_table, edges), count_bins(table, edges)

    yield build_step_case(
        "summarize_bins, 6 features", frame, lambda dm: dm.summarize_bins("y"), {"pandas": summarize_bins}
    )
    yield build_step_case(
        "drift against a frame, 7 columns", frame, lambda dm: dm.drift(reference), {"NumPy and pandas": compare_frames}
    )
    calls = {"DataFrame": partial(frame.dm.drift, reference.dm.linear_fit("y"))}
    yield Case("drift against a linear model, prediction included", calls)


def bench_reference_sample():
    """What recording the reference of `drift` adds to a fit."""
    from polars_dm.core.row_sample import sample_evenly
    from polars_dm.core.source import as_source

    frame = make_frame(0).drop("instant", "shop")
    calls = {
        type(rows).__name__: partial(sample_evenly, as_source("fit", rows), frame.columns)
        for rows in (frame, frame.lazy())
    }
    yield Case("the sample of a fit", calls, {"the whole bayes_fit": partial(pdm.dm(frame).bayes_fit, "y")})
