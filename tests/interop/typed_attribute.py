"""Checked with the mypy plugin, never run."""

from typing import assert_type

import polars as pl

import polars_dm as pdm


def attribute(eager: pl.DataFrame, lazy: pl.LazyFrame) -> None:
    assert_type(eager.dm.impute("x", "mean").dm.normalize("x", "zscore"), pl.DataFrame)
    assert_type(lazy.dm.impute("x", "mean"), pl.LazyFrame)
    assert_type(lazy.dm.tree_fit("y"), pdm.Tree)
    assert_type(pl.col("x").dm.normalize("zscore"), pl.Expr)
    eager.dm.impute("x", "average")  # type: ignore[arg-type]
    eager.dm.no_such_method()  # type: ignore[attr-defined]
