"""Entropy, Gini impurity and gain, of class count arrays and as aggregate expressions.

An array's last axis is the class, a table's second-to-last axis the branch, and leading axes are preserved.
The impurity of zero rows is 0.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_dm.core.arrays import Floats
from polars_dm.core.expressions import aggregate_once, divide
from polars_dm.core.polars_compat import pipe_with_dtype
from polars_dm.core.typed_column import TypedColumn, defer_nan_to_null
from polars_dm.core.validation import check_target

type Counts = NDArray[Any]


def compute_n_log_n(counts: Counts) -> Floats:
    """`counts * log2(counts)`, which is 0 at 0."""
    return counts * np.log2(np.where(counts > 0, counts, 1.0))


def compute_entropy(counts: Counts) -> Floats:
    """In bits."""
    return 0.0 - compute_n_log_n(_normalize_counts(counts)).sum(axis=-1)


def compute_gini(counts: Counts) -> Floats:
    fractions = _normalize_counts(counts)
    return (fractions * (1 - fractions)).sum(axis=-1)


def compute_information_gain(table: Counts) -> Floats:
    return _compute_decrease(compute_entropy(table.sum(axis=-2)), compute_entropy(table), table)


def compute_gini_decrease(table: Counts) -> Floats:
    return _compute_decrease(compute_gini(table.sum(axis=-2)), compute_gini(table), table)


def compute_variance_decrease(table: Floats) -> Floats:
    """The variance of the branch means. The last axis of `table` is a branch's weight and its sum of targets."""
    weights, sums = table[..., 0], table[..., 1]
    fractions, means = _normalize_counts(weights), sums / np.where(weights > 0, weights, 1)
    return (fractions * (means - (fractions * means).sum(axis=-1, keepdims=True)) ** 2).sum(axis=-1)


def compute_split_information(table: Counts) -> Floats:
    return compute_entropy(table.sum(axis=-1))


def compute_gain_ratio(table: Counts) -> Floats:
    """Information gain over split information; 0 for a table with one branch."""
    split_information = compute_split_information(table)
    return compute_information_gain(table) / np.where(split_information > 0, split_information, np.inf)


def _normalize_counts(counts: Counts) -> Floats:
    total = counts.sum(axis=-1, keepdims=True)
    return counts / np.where(total > 0, total, 1)


def _compute_decrease(parent: Floats, branches: Floats, table: Counts) -> Floats:
    return np.maximum(parent - (_normalize_counts(table.sum(axis=-1)) * branches).sum(axis=-1), 0.0)


def build_entropy_expression(classes: pl.Expr) -> pl.Expr:
    return _aggregate_column(classes, lambda values: _aggregate_entropy(values.drop_nulls()))


def build_gini_expression(classes: pl.Expr) -> pl.Expr:
    return _aggregate_column(classes, lambda values: _sum_terms(values.drop_nulls(), lambda p: p * (1 - p)))


def build_gain_expression(feature: pl.Expr, target: str | pl.Expr) -> pl.Expr:
    """The mutual information H(feature) + H(target) - H(feature, target), over the rows that have a class."""
    check_target("information_gain", target)
    classes = defer_nan_to_null(target)

    def aggregate_gain(values: pl.Expr) -> pl.Expr:
        variables = values, classes, pl.struct(value=values, label=classes)
        first, second, joint = (_aggregate_entropy(variable.filter(classes.is_not_null())) for variable in variables)
        return (first + second - joint).clip(lower_bound=0)

    return _aggregate_column(feature, aggregate_gain)


def _sum_terms(values: pl.Expr, term: Callable[[pl.Expr], pl.Expr]) -> pl.Expr:
    """The absolute sum of `term` over the relative frequency of each distinct value."""
    counts = values.alias("value").value_counts(name="count").struct.field("count").cast(pl.Float64)
    return aggregate_once(counts, term(divide(pl.element(), pl.element().sum())).sum().abs()).explode().first()


def _aggregate_entropy(values: pl.Expr) -> pl.Expr:
    return _sum_terms(values, lambda p: p * p.log(2))


def _aggregate_column(expr: pl.Expr, aggregate: Callable[[pl.Expr], pl.Expr]) -> pl.Expr:
    """Apply `aggregate` to `expr` with NaN as null, preserving the column name."""

    def build_expression(column: pl.Expr, dtype: pl.DataType) -> pl.Expr:
        name = column.meta.output_name(raise_if_undetermined=False) or ""
        return aggregate(TypedColumn(name, column, dtype).nan_to_null()).alias(name)

    return pipe_with_dtype(expr, build_expression)
