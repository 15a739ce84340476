"""`profile`: a row of data quality metrics for each column."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from polars_dm.core.columns import Columns, select_columns
from polars_dm.core.deferred import defer_report
from polars_dm.core.dtypes import SCALAR, get_column_kind, is_continuous, is_discrete, is_string_like
from polars_dm.core.expressions import cast_to_string
from polars_dm.core.parallel import parallel_map
from polars_dm.core.source import Source
from polars_dm.core.typed_column import TypedColumn
from polars_dm.models.features import DATE_STRING_PATTERN, NUMERIC_STRING_PATTERN
from polars_dm.preprocess.cleaning.text import build_spelling_key
from polars_dm.preprocess.outliers.intervals import DEFAULT_THRESHOLDS, UNBOUNDED_INTERVAL, fit_intervals
from polars_dm.preprocess.outliers.point_masses import find_ordinal_columns
from polars_dm.stats.aggregation import GroupedAggregation, name_expressions, run_aggregations, sum_counts
from polars_dm.stats.counts import count_by_keys

_MAX_UNPARSED = 10
_VALUE, _COUNT = pl.col("value"), pl.col("count")
_SCHEMA = pl.Schema(
    dict.fromkeys(["column", "dtype", "kind"], pl.String())
    | dict.fromkeys(["missing", "distinct", "outliers"], pl.Int64())
    | {"spellings": pl.List(pl.String), "parses_as": pl.String(), "unparsed": pl.List(pl.String)}
    | dict.fromkeys(["minimum", "mean", "maximum"], pl.Float64())
    | {"time_range": pl.List(pl.String), "duplicated_rows": pl.Int64()}
)


def profile_columns(source: Source, columns: Columns) -> Any:
    names = select_columns(source.operation, source.schema, columns)
    selected_columns = [TypedColumn.from_schema(source.schema, name) for name in names]
    return defer_report(source, lambda: _compute_profile(source, selected_columns), _SCHEMA)


def _compute_profile(source: Source, columns: Sequence[TypedColumn]) -> pl.DataFrame:
    rows: dict[str, dict[str, Any]] = {
        column.name: {
            "column": column.name,
            "dtype": str(column.dtype.base_type()),
            "kind": get_column_kind(column.dtype) if SCALAR.predicate(column.dtype) else None,
        }
        for column in columns
    }
    discrete = [column for column in columns if is_discrete(column.dtype)]
    continuous = [column for column in columns if is_continuous(column.dtype)]
    non_scalar = [column for column in columns if not SCALAR.predicate(column.dtype)]
    for group, profile_group in (
        (discrete, _profile_discrete),
        (continuous, _profile_continuous),
        (non_scalar, _count_missing_and_distinct),
    ):
        for column, metrics in zip(group, profile_group(source, group) if group else [], strict=True):
            rows[column.name] |= metrics
    table = pl.DataFrame(list(rows.values()), _SCHEMA)
    return table.with_columns(duplicated_rows=pl.lit(_count_duplicated_rows(source, columns, table), pl.Int64))


def _count_duplicated_rows(source: Source, columns: Sequence[TypedColumn], table: pl.DataFrame) -> int | None:
    """The number of rows that equal an earlier one, by a 64-bit hash. `table` is the profile of `columns`."""
    if not columns or table["distinct"].has_nulls():
        return None
    row_count = source.count_rows()
    if table["distinct"].max() == row_count:
        return 0
    hashes = pl.struct(column.to_levels().alias(str(index)) for index, column in enumerate(columns)).hash()
    [distinct] = run_aggregations(
        source, [GroupedAggregation({"hash": hashes}, pl.LazyFrame.unique)], pl.LazyFrame.unique
    )
    return row_count - distinct.to_series().n_unique()


def _profile_discrete(source: Source, columns: Sequence[TypedColumn]) -> list[dict[str, Any]]:
    results = []
    tables = count_by_keys(source, [{"value": column.to_levels()} for column in columns])
    for column, counts in zip(columns, tables, strict=True):
        levels = counts.drop_nulls("value")
        metrics: dict[str, Any] = {
            "missing": int(counts["count"].sum()) - int(levels["count"].sum()),
            "distinct": len(levels),
        }
        if is_string_like(column.dtype):
            metrics |= {"spellings": _find_spelling_variants(levels), **_find_unparsed(levels)}
        results.append(metrics)
    return results


def _find_spelling_variants(levels: pl.DataFrame) -> list[str]:
    """The values that have another spelling, grouped by value, the most frequent first."""
    variants = levels.with_columns(key=build_spelling_key(_VALUE, _COUNT)).filter(pl.col("key").is_duplicated())
    return variants.sort("key", "count", "value", descending=[False, True, False])["value"].to_list()


def _find_unparsed(levels: pl.DataFrame) -> dict[str, Any]:
    """Whether the strings are mostly dates or numbers, and the most frequent ones that fail to parse."""
    for kind, pattern in (("date", DATE_STRING_PATTERN), ("number", NUMERIC_STRING_PATTERN)):
        marked = levels.with_columns(matches=_VALUE.str.contains(pattern))
        match_count = int(marked["matches"].sum())
        token_count = len(levels) - match_count
        # A rating or an indicator has few levels, of which one token is a large fraction.
        if match_count and (match_count >= 0.7 * len(levels) or token_count <= min(match_count, 3)):
            is_unparsed = _VALUE.cast(pl.Float64, strict=False).is_null() if kind == "number" else ~pl.col("matches")
            unparsed = marked.filter(is_unparsed).sort("matches", _COUNT, _VALUE, descending=[False, True, False])
            return {"parses_as": kind, "unparsed": unparsed["value"].head(_MAX_UNPARSED).to_list()}
    return {}


def _profile_continuous(source: Source, columns: Sequence[TypedColumn]) -> list[dict[str, Any]]:
    skipped = find_ordinal_columns(source, columns)
    flags = []
    for column, fitted in zip(columns, fit_intervals(source, columns, "iqr"), strict=True):
        interval = UNBOUNDED_INTERVAL if column.name in skipped else fitted
        flags.append(interval.to_expressions().flag_outliers(column, DEFAULT_THRESHOLDS["iqr"]))
    outlier_counts = sum_counts(source, [flag.sum() for flag in flags])
    results = _count_missing_and_distinct(source, columns)
    rows = zip(results, outlier_counts, _describe_ranges(source, columns), strict=True)
    return [metrics | {"outliers": count} | extremes for metrics, count, extremes in rows]


def _describe_ranges(source: Source, columns: Sequence[TypedColumn]) -> list[dict[str, Any]]:
    """The extremes of each column and, unless it is temporal, the mean of its finite values."""
    aggregates: dict[str, pl.Expr] = {}
    for index, column in enumerate(columns):
        aggregates |= {f"low{index}": column.expr.min(), f"high{index}": column.expr.max()}
        if column.dtype.is_numeric():
            finite = column.to_finite_float()
            aggregates |= {f"count{index}": finite.count().cast(pl.Int64), f"mean{index}": finite.mean()}
    partials, results = source.aggregate(lambda partition: partition.select(**aggregates)), list[dict[str, Any]]()
    for index, column in enumerate(columns):
        extremes = pl.col(f"low{index}").min().append(pl.col(f"high{index}").max())
        if column.dtype.is_temporal():
            bounds = partials.select(cast_to_string(extremes, column.dtype)).to_series().drop_nulls().to_list()
            results.append({"time_range": bounds or None})
            continue
        low, high = partials.select(extremes.cast(pl.Float64).fill_nan(None)).to_series()
        counts = partials[f"count{index}"]
        mean = (partials[f"mean{index}"] * (counts / counts.sum())).sum() if counts.sum() else None
        results.append({"minimum": low, "mean": mean, "maximum": high})
    return results


def _count_missing_and_distinct(source: Source, columns: Sequence[TypedColumn]) -> list[dict[str, Any]]:
    missing = sum_counts(source, [column.nan_to_null().null_count() for column in columns])
    # Python objects cannot be compared.
    values = {column.name: column.nan_to_null() for column in columns if column.dtype != pl.Object}
    if (frame := source.materialized_frame) is not None:
        value_series = frame.select(**name_expressions("value", list(values.values()))).get_columns()
    else:
        aggregations = [GroupedAggregation({"value": value}, pl.LazyFrame.unique) for value in values.values()]
        value_series = [table.to_series() for table in run_aggregations(source, aggregations, pl.LazyFrame.unique)]
    distinct = dict(zip(values, parallel_map(_count_distinct, value_series), strict=True))
    return [
        {"missing": count, "distinct": distinct.get(column.name)}
        for column, count in zip(columns, missing, strict=True)
    ]


def _count_distinct(values: pl.Series) -> int:
    values = values.drop_nulls()
    if values.is_empty() or values.dtype not in (pl.Float32, pl.Float64, pl.Int32, pl.Int64):
        return values.n_unique()
    # NumPy sorts these faster than Polars hashes them.
    ordered = np.sort(values.to_numpy())
    return 1 + int(np.count_nonzero(ordered[1:] != ordered[:-1]))
