"""Weighted sums, argmax and softmax as Polars expressions."""

import operator
from collections.abc import Sequence
from functools import reduce

import numpy as np
import polars as pl

from polars_dm.core.arrays import TIE_TOLERANCE, Floats
from polars_dm.core.expressions import ExpressionBuilder, lookup
from polars_dm.core.polars_compat import concat_array
from polars_dm.models.staged import StagedPrediction

# Beyond these counts, planning each product takes longer than packing the rows into arrays.
MAX_UNROLLED_PRODUCTS = 2_000
_MAX_CHAINED_ADDITIONS = 24


def build_weighted_terms(
    builder: ExpressionBuilder, values: Sequence[pl.Expr], weights: Floats, *, as_array: bool | None = None
) -> list[list[pl.Expr]]:
    """For each column of `weights`, of shape (values, scores), the terms of its dot product with `values`."""
    if weights.size > MAX_UNROLLED_PRODUCTS if as_array is None else as_array:
        (row,) = builder.bind([concat_array(values)])
        return [[row.arr.dot(np.ascontiguousarray(column))] for column in weights.T]
    if weights.shape[1] > 1:
        values = builder.bind(values)
    return [list(map(operator.mul, values, column, strict=True)) for column in weights.T.tolist()]


def build_dot_products(builder: ExpressionBuilder, values: Sequence[pl.Expr], weights: Floats) -> list[pl.Expr]:
    """`weights @ values`, for `weights` of shape (outputs, values). A null value gives null or NaN."""
    if as_array := len(values) > _MAX_CHAINED_ADDITIONS:
        values = [value.fill_null(np.nan) for value in values]
    products = build_weighted_terms(builder, values, weights.T, as_array=as_array)
    return [reduce(operator.add, terms) for terms in products]


def sum_scores(
    builder: ExpressionBuilder,
    terms: Sequence[Sequence[pl.Expr]],
    codes: Sequence[pl.Expr],
    effects: Sequence[Floats],
    offsets: Floats,
) -> list[pl.Expr]:
    """Sum each score's `terms`, its offset, and the effect of each of `codes`. Nulls count as 0.

    `effects` has one table of shape (levels, scores) for each of `codes`.
    """
    tables = list(zip(builder.bind(codes), effects, strict=True))
    return builder.bind(
        pl.sum_horizontal(*terms[index], *(lookup(pl.Series(table[:, index]), code) for code, table in tables)) + offset
        for index, offset in enumerate(offsets.tolist())
    )


def build_argmax(builder: ExpressionBuilder, scores: Sequence[pl.Expr], lower_bound: pl.Expr) -> pl.Expr:
    """The index of the first score that reaches `lower_bound`. This is ten times faster than `arg_max`."""
    (lower_bound,) = builder.bind([lower_bound])
    ranks = ((score < lower_bound).cast(pl.UInt32) * len(scores) + index for index, score in enumerate(scores))
    return pl.min_horizontal(ranks) % len(scores)


def build_classification(
    builder: ExpressionBuilder, scores: Sequence[pl.Expr], class_count: int, proba: bool
) -> StagedPrediction:
    """The argmax and, if `proba`, the softmax of `scores`. Two classes have one score, the log odds."""
    if class_count == 2:
        (log_odds,) = scores
        probabilities = [1 / (1 + log_odds.exp()), 1 / (1 + (-log_odds).exp())]
        return StagedPrediction((log_odds > TIE_TOLERANCE).cast(pl.UInt32), _clip_probabilities(probabilities))
    (max_score,) = builder.bind([pl.max_horizontal(scores)])
    prediction = build_argmax(builder, scores, max_score - (max_score.abs() + 1) * TIE_TOLERANCE)
    if not proba:
        return StagedPrediction(prediction)
    exponentials = builder.bind((score - max_score).exp() for score in scores)
    (total,) = builder.bind([pl.sum_horizontal(exponentials)])
    return StagedPrediction(prediction, _clip_probabilities([value / total for value in exponentials]))


def _clip_probabilities(probabilities: list[pl.Expr]) -> list[pl.Expr]:
    """Keep probabilities from rounding to 0 or 1, unless there is only one class."""
    return probabilities if len(probabilities) == 1 else [value.clip(1e-300, 1 - 2**-53) for value in probabilities]
