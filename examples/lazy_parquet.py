"""A lazy query over Parquet files: preprocess, fit and score without loading the table."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import polars_dm as pdm


def write_loans(directory, file_count=4, row_count=25_000):
    """Write synthetic loans. A high debt ratio leads to default, at a lower threshold for renters."""
    rng = np.random.default_rng(0)
    for index in range(file_count):
        income, debt = rng.lognormal(10.8, 0.4, row_count), rng.lognormal(9.5, 0.7, row_count)
        home = rng.choice(["rents", "owns", "mortgage"], row_count)
        risk = debt / income + rng.normal(0, 0.08, row_count)
        loans = {
            "loan": np.arange(row_count) + index * row_count,
            "income": np.where(rng.random(row_count) < 0.05, np.nan, income.round()),
            "debt": debt.round(),
            "home": home,
            "default": risk > np.where(home == "rents", 0.35, 0.6),
        }
        pl.DataFrame(loans).write_parquet(directory / f"loans-{index}.parquet")


with tempfile.TemporaryDirectory() as temporary:
    directory = Path(temporary)
    write_loans(directory)
    loans = pl.scan_parquet(directory / "loans-*.parquet")

    # These calls only extend the query plan. Nothing is read until it is collected.
    by_debt = (
        loans.dm.bin_equal_depth("debt", 4, output="interval")
        .group_by("debt")
        .agg(pl.len(), pl.col("default").mean())
        .sort("default")
    )
    print(by_debt.collect())

    # A Recipe fits in streaming passes, so this also works on files that are larger than memory.
    train, test = loans.dm.train_test_split(0.2, key="loan")
    recipe = pdm.Recipe().impute("income", "median").derive(debt_ratio="debt / income")
    pipeline = recipe.tree_fit("default", exclude="loan", max_leaves=6).fit(train)
    print(pipeline.model)
    print(f"Held-out accuracy: {test.dm.evaluate(pipeline).accuracy:.1%}")

    # Scoring is a plain Polars query, which streams from Parquet to Parquet.
    test.filter(pl.col("home") == "rents").dm.predict(pipeline).sink_parquet(directory / "scored.parquet")
    print(pl.scan_parquet(directory / "scored.parquet").head(5).collect())
