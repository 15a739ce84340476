"""Count, mean, variance and range of many columns, merged over a source's partitions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import cast

import numpy as np
import polars as pl

from polars_dm.core.arrays import Floats, Ints
from polars_dm.core.expressions import aggregate_list, bind_expressions, lookup
from polars_dm.core.series import drop_missing, get_range
from polars_dm.core.source import Source
from polars_dm.stats.aggregation import find_group_starts, name_expressions
from polars_dm.stats.centering import SUM_SCALE_FACTOR

_SINGLE_RUN = np.zeros(1, np.int64)
_PROBED_ROW_COUNT = 1_024


@dataclass(frozen=True, eq=False)
class Moments:
    """Arrays of shape (groups, values). Where `count` is 0, the other arrays are NaN."""

    keys: pl.DataFrame
    """The groups, sorted with null last, in columns `key0`, `key1`, ... Without `by` there is one group."""
    count: Floats
    mean: Floats
    sum_squares: Floats
    """The sum of squared deviations from the mean; exactly 0 for a constant column."""
    low: Floats
    high: Floats

    def compute_variance(self, ddof: int = 0) -> Floats:
        return self.sum_squares / np.where(self.count > ddof, self.count - ddof, np.nan)


def compute_moments(
    source: Source, values: Sequence[pl.Expr], by: Sequence[pl.Expr] = (), *, with_variance: bool = True
) -> Moments:
    """The moments of finite Float64 `values`, ignoring nulls (see `TypedColumn.to_finite_float`).

    It takes one pass, and a second if a sum overflows. `sum_squares` is undefined if `with_variance` is false.
    """
    moments = _aggregate_moments(source, values, by, with_variance)
    overflowed = (moments.count > 0) & ~np.isfinite(moments.mean)
    if not overflowed.any():
        return moments
    scaled = _aggregate_moments(source, [value * SUM_SCALE_FACTOR for value in values], by, False)
    mean = np.clip(scaled.mean / SUM_SCALE_FACTOR, moments.low, moments.high)
    return replace(moments, mean=np.where(overflowed, mean, moments.mean))


def compute_weighted_moments(
    source: Source, values: Sequence[pl.Expr], weight: pl.Expr | None, class_codes: pl.Expr | None = None
) -> Moments:
    """The moments under optional row weights, by class if `class_codes` is given. Every class must have a row."""
    by = [] if class_codes is None else [class_codes]
    unweighted = compute_moments(source, values, by)
    if weight is None:
        return unweighted

    def sum_terms(terms: Sequence[pl.Expr]) -> Floats:
        keys = name_expressions("key", by)
        sums = source.sum_by(keys, name_expressions("sum", [(term * weight).sum() for term in terms]))
        return (sums.sort("key0").drop("key0") if keys else sums).to_numpy()

    def subtract_centers(centers: Floats) -> list[pl.Expr]:
        return [
            value - (center[0] if class_codes is None else lookup(pl.Series(center), class_codes))
            for value, center in zip(values, centers.T, strict=True)
        ]

    # Summing deviations preserves precision at large offsets, and gives exactly 0 for a constant column.
    indicators = [value.is_not_null().cast(pl.Float64) for value in values]
    count, deviation = np.hsplit(sum_terms([*indicators, *subtract_centers(unweighted.mean)]), 2)
    mean = unweighted.mean + deviation / np.where(count > 0, count, np.nan)
    sum_squares = sum_terms([difference**2 for difference in subtract_centers(mean)])
    return replace(unweighted, count=count, mean=mean, sum_squares=np.where(count > 0, sum_squares, np.nan))


def _aggregate_moments(
    source: Source, values: Sequence[pl.Expr], by: Sequence[pl.Expr], with_variance: bool
) -> Moments:
    keys, columns = name_expressions("key", by), name_expressions("value", values)
    value = pl.col("^value.*$")
    statistics = [value.count(), value.mean(), value.min(), value.max(), *([value.var(0)] if with_variance else [])]
    aggregates = [statistic.cast(pl.Float64).name.prefix(f"{index}_") for index, statistic in enumerate(statistics)]

    def build_query(partition: pl.LazyFrame) -> pl.LazyFrame:
        rows = partition.select(**keys, **columns)
        return rows.group_by(list(keys)).agg(aggregates) if keys else rows.select(aggregates)

    table = source.aggregate(build_query)
    groups, starts = pl.DataFrame(), _SINGLE_RUN
    if keys:
        table = table.sort(list(keys), nulls_last=True)
        groups, starts = find_group_starts(table.select(list(keys)))
    array = table.drop(list(keys)).to_numpy() if values else np.zeros((table.height, 0))
    count, mean, low, high, *variances = np.split(array, len(aggregates), axis=1)
    count, mean, low, high, variance = merge_moments(count, mean, low, high, variances[0] if variances else 0.0, starts)
    with np.errstate(over="ignore"):
        return Moments(groups, count, mean, variance * count, low, high)


@np.errstate(all="ignore")
def merge_moments(
    count: Floats, mean: Floats, low: Floats, high: Floats, variance: Floats | float, starts: Ints = _SINGLE_RUN
) -> tuple[Floats, Floats, Floats, Floats, Floats]:
    """Pool samples along axis 0 by the law of total variance, ignoring those whose `count` is 0.

    Returns the same five statistics for each run of samples that begins at one of `starts`. `count` may be a
    weight, and `variance` is the population variance.
    """
    runs, is_nonempty = starts.searchsorted(np.arange(len(count)), "right") - 1, count > 0
    total, minimum, maximum = (
        np.add.reduceat(count, starts),
        np.fmin.reduceat(low, starts),
        np.fmax.reduceat(high, starts),
    )
    fractions = count / total[runs]

    def average_runs(terms: Floats) -> Floats:
        return np.add.reduceat(np.where(is_nonempty, fractions * terms, 0.0), starts)

    center = average_runs(mean)
    center = np.where(np.isinf(center), center, center.clip(minimum, maximum))
    pooled = np.where(minimum == maximum, 0.0, average_runs(variance + (mean - center[runs]) ** 2))
    return total, center, minimum, maximum, np.where(total > 0, pooled, np.nan)


def build_mean_expression(values: pl.Expr, *, is_streaming: bool = False) -> pl.Expr:
    """The mean of finite Float64 `values` as an aggregate, even if their sum overflows.

    The streaming engine is faster with separate aggregates, and otherwise `values` is evaluated only once.
    """
    if not is_streaming:
        return aggregate_list(values, _build_list_mean())
    statistics = {"mean": values.mean(), "low": values.min(), "high": values.max()}
    statistics["scaled_mean"] = (values * SUM_SCALE_FACTOR).mean()
    return bind_expressions(statistics, result=_choose_mean(*map(pl.field, statistics))).first()


@cache
def _build_list_mean() -> pl.Expr:
    items, mean = pl.field("items"), pl.field("mean")
    # The scaled list is null, and so costs nothing, unless the sum overflows.
    scaled_mean = (pl.when(~mean.is_finite()).then(items) * SUM_SCALE_FACTOR).list.mean()
    result = _choose_mean(mean, items.list.min(), items.list.max(), scaled_mean)
    return bind_expressions({"items": pl.element(), "mean": pl.element().list.mean()}, result=result)


def _choose_mean(mean: pl.Expr, low: pl.Expr, high: pl.Expr, scaled_mean: pl.Expr) -> pl.Expr:
    # Clipping removes the rounding error from the mean of equal values, which a later z-score would amplify.
    return pl.when(mean.is_finite()).then(mean).otherwise(scaled_mean / SUM_SCALE_FACTOR).clip(low, high)


def compute_series_mean(values: pl.Series) -> float | None:
    """`build_mean_expression` of Float64 `values`, ignoring NaN; None if there is none or it is not finite."""
    mean = cast(float | None, values.mean())
    if mean is not None and math.isnan(mean):
        values = drop_missing(values)
        mean = cast(float | None, values.mean())
    if mean is None or not math.isfinite(mean):
        return None
    # Values on both sides of the mean prove that it needs no clipping, and the first rows usually have them.
    low, high = get_range(values.slice(0, _PROBED_ROW_COUNT)) or (math.inf, math.inf)
    if not low <= mean <= high:
        low, high = cast(tuple[float, float], get_range(values))
    return min(max(mean, low), high)
