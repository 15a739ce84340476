"""Checked, never run. A line that ends in an ignore comment must be an error for both checkers."""

# pyright: reportUnnecessaryTypeIgnoreComment=true
from typing import assert_type

import polars as pl

import polars_dm as pdm


def accessor(eager: pl.DataFrame, lazy: pl.LazyFrame, shards: pdm.Shards) -> None:
    assert_type(pdm.dm(eager).impute("x", "mean"), pl.DataFrame)
    assert_type(pdm.dm(lazy).bin_equal_depth("x", 3), pl.LazyFrame)
    assert_type(pdm.dm(shards).normalize("x", "zscore"), pdm.Shards)
    assert_type(pdm.dm(pl.col("x")).normalize("zscore"), pl.Expr)
    assert_type(pdm.dm(lazy).train_test_split(), tuple[pl.LazyFrame, pl.LazyFrame])
    assert_type(pdm.dm(lazy).tree_fit("y"), pdm.Tree)
    pipeline = pdm.Recipe().impute("x", "mean").tree_fit("y").fit(lazy)
    assert_type(pipeline.transform(eager), pl.DataFrame)
    assert_type(pdm.dm(lazy).predict(pipeline), pl.LazyFrame)
    assert_type(pdm.dm(lazy).evaluate(pipeline), pdm.Evaluation)
    pdm.dm(eager).impute("x", "average")  # type: ignore[arg-type]
    pdm.dm(eager).tree_fit("y", depth=3)  # type: ignore[call-arg]
    pdm.dm(eager).predict(pdm.Recipe())  # type: ignore[arg-type]
