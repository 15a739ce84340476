"""Detection of columns whose repeated values distort a scale estimate: zero-inflated and ordinal ones."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl

from polars_dm.core.polars_compat import iter_batches
from polars_dm.core.series import drop_missing
from polars_dm.core.source import Source
from polars_dm.core.typed_column import TypedColumn
from polars_dm.preprocess.column_selection import collect_distinct_levels
from polars_dm.stats.aggregation import name_expressions, sum_counts

MIN_POPULATION_ROWS = 10
"""This many values outside a point mass are a distribution of their own rather than outliers."""

_MAX_ORDINAL_LEVELS = 11
_SAMPLE_SIZE = 2_048
_MIN_SAMPLED_VALUES = 512
_CANDIDATE_FRACTION = 1 / 6
"""A point mass has a smaller fraction of `_MIN_SAMPLED_VALUES` sampled values with a probability below 1e-12."""
_VALUES_PER_BATCH = 2**23


def is_point_mass(count: pl.Expr, value_count: pl.Expr) -> pl.Expr:
    """Whether a value that occurs `count` times among `value_count` distorts the scale."""
    return (count >= 3) & (count > value_count // 3)


def may_have_point_mass(values: pl.Expr) -> pl.Expr:
    """False where a sample of the list `values` rules out a point mass. A short list is not worth sampling."""
    # `list.sample` fails within groups.
    sample = pl.element().sample(_MIN_SAMPLED_VALUES, with_replacement=True, seed=0)
    max_count = pl.when(values.list.len() > 4 * _SAMPLE_SIZE).then(values).list.agg(sample.unique_counts().max())
    return (max_count > _MIN_SAMPLED_VALUES * _CANDIDATE_FRACTION).fill_null(True)


def find_point_masses(source: Source, columns: Sequence[TypedColumn], values: Sequence[pl.Expr]) -> dict[int, float]:
    """By index, the point mass of each of `values` that has one. A tie takes the smaller value.

    `values` are elementwise Float64 expressions of `columns`. A sample gives the candidates, which are counted exactly.
    """
    inputs, batch_size = [column.expr for column in columns], max(_VALUES_PER_BATCH // max(len(values), 8), 2**14)
    if source.materialized_frame is not None:
        estimates = [_estimate_counts(values, [source.materialized_frame.select(inputs)])]
    else:
        estimates = source.map(lambda part: _estimate_counts(values, iter_batches(part.select(inputs), batch_size)))
    candidates = []
    for index, partition_counts in enumerate(zip(*estimates, strict=True)):
        counts = sum(partition_counts, Counter[float | None]())
        value_count = counts.pop(None, 0)
        candidates += [(index, value) for value, count in counts.items() if count > value_count * _CANDIDATE_FRACTION]
    if not candidates:
        return {}
    sums = [total for index, value in candidates for total in ((values[index] == value).sum(), values[index].count())]
    totals = sum_counts(source, sums)
    exact = pl.DataFrame(candidates, ["index", "value"], orient="row").with_columns(
        count=pl.Series(totals[::2]), value_count=pl.Series(totals[1::2])
    )
    masses = exact.filter(is_point_mass(pl.col("count"), pl.col("value_count")))
    return dict(masses.sort("count", "value", descending=[False, True]).select("index", "value").iter_rows())


def _estimate_counts(values: Sequence[pl.Expr], batches: Iterable[pl.DataFrame]) -> list[Counter[float | None]]:
    """The estimated counts of the frequent `values`, and under None their non-null count."""
    estimates = [Counter[float | None]() for _ in values]
    for seed, batch in enumerate(batches):
        if not batch.height:
            continue
        # Rows are sampled first, so that `values` are evaluated on the whole batch only where mostly null.
        sampled_rows = batch.sample(_SAMPLE_SIZE, seed=seed) if len(batch) > _SAMPLE_SIZE else batch
        samples = sampled_rows.select(**name_expressions("value", values))
        for counts, expression, sample in zip(estimates, values, samples, strict=True):
            if len(sample) < len(batch) and sample.count() < _MIN_SAMPLED_VALUES:
                sample = batch.select(value=expression).to_series()
            weight = len(batch) / len(sample)
            distinct, frequencies = np.unique(drop_missing(sample).to_numpy(), return_counts=True)
            is_frequent = frequencies > sample.count() / 32
            counts.update(dict(zip(distinct[is_frequent].tolist(), frequencies[is_frequent] * weight, strict=True)))
            counts[None] += round(sample.count() * weight)
    return estimates


def exclude_value(values: pl.Expr, excluded: float) -> pl.Expr:
    return pl.when(values != excluded).then(values)


def find_ordinal_columns(source: Source, columns: Sequence[TypedColumn]) -> list[str]:
    """The indicators, ratings and codes: columns of two finite values, or of a few consecutive integers."""
    physical = [TypedColumn(column.name, column.to_finite_physical(), pl.Int128()) for column in columns]
    if not physical:
        return []
    # The first rows rule out most columns without a full pass.
    distinct = name_expressions("count", [column.expr.drop_nulls().n_unique() for column in physical])
    counts = source.aggregate(lambda part: part.head(_SAMPLE_SIZE).select(**distinct)).max().row(0)
    candidates = [column for column, count in zip(physical, counts, strict=True) if count <= _MAX_ORDINAL_LEVELS]
    level_sets = collect_distinct_levels(source, candidates, _MAX_ORDINAL_LEVELS) if candidates else []
    return [column.name for column, levels in zip(candidates, level_sets, strict=True) if _is_ordinal(levels.to_list())]


def _is_ordinal(levels: list[float]) -> bool:
    is_consecutive = all(level == levels[0] + index for index, level in enumerate(levels))
    return len(levels) == 2 or (2 < len(levels) <= _MAX_ORDINAL_LEVELS and is_consecutive)
