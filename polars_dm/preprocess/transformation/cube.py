"""Aggregates for every grouping of some dimensions."""

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from itertools import combinations
from typing import Any, Literal, NamedTuple

import polars as pl

from polars_dm.core.columns import (
    Columns,
    Schema,
    check_columns_exist,
    check_names_available,
    make_temporary_prefix,
    select_columns,
)
from polars_dm.core.deferred import defer_map
from polars_dm.core.dtypes import NUMERIC, SCALAR, is_wide_integer
from polars_dm.core.errors import ColumnError, DataError, LimitError, translate_query_errors
from polars_dm.core.expressions import lookup, raise_where
from polars_dm.core.source import Source
from polars_dm.core.typed_column import TypedColumn
from polars_dm.core.validation import check_boolean, check_choice
from polars_dm.stats.centering import SUM_SCALE_FACTOR

type Aggregate = Literal["sum", "mean", "min", "max", "count"]
type Measures = Columns | Mapping[str, Aggregate | Sequence[Aggregate]]

MAX_DIMENSIONS = 12
MAX_ROLLUP_DIMENSIONS = 64
MAX_RESULT_ROWS = 50_000_000

_OPERATION = "cube"


class _Measure(NamedTuple):
    values: pl.Expr
    """The input, which is computed once for all `partials`."""
    partials: dict[str, pl.Expr]
    """Partial aggregates of `values`, by temporary column name."""
    merge: Callable[[pl.Expr], pl.Expr]
    """Merges a partial aggregate over finer cells."""
    result: pl.Expr


def compute_cube(source: Source, dimensions: Columns, measures: Measures, rollup: bool) -> pl.DataFrame | pl.LazyFrame:
    check_boolean(_OPERATION, "rollup", rollup)
    schema = source.schema
    names = select_columns(_OPERATION, schema, dimensions, SCALAR)
    _check_dimension_count(len(names), rollup)
    prefix = make_temporary_prefix(schema)
    pairs = _resolve_measures(schema, measures, names)
    outputs = [
        _build_measure(TypedColumn.from_schema(schema, name), aggregate, f"{prefix}{index}")
        for index, (name, aggregate) in enumerate(pairs)
    ]
    flags, output_names = [f"{name}_all" for name in names], [f"{name}_{aggregate}" for name, aggregate in pairs]
    check_names_available(_OPERATION, names, [*flags, "rows", *output_names], "Rename that dimension.")

    keys = [f"{prefix}key{index}" for index in range(len(names))]
    key_values = dict(zip(keys, (TypedColumn.from_schema(schema, name).nan_to_null() for name in names), strict=True))
    inputs = source.to_lazy_frame().with_columns(*(measure.values for measure in outputs), **key_values)
    partials = {name: expression for measure in outputs for name, expression in measure.partials.items()}
    cells = inputs.group_by(keys).agg(pl.len().cast(pl.Int64).alias(prefix), **partials)
    merged = [pl.col(prefix).sum(), *(measure.merge(pl.col(name)) for measure in outputs for name in measure.partials)]
    results = [
        *(pl.col(key).alias(name) for key, name in zip(keys, names, strict=True)),
        *(pl.col(f"{key}_all").alias(flag) for key, flag in zip(keys, flags, strict=True)),
        pl.col(prefix).alias("rows"),
        *(measure.result.alias(name) for measure, name in zip(outputs, output_names, strict=True)),
    ]

    def expand_groupings(finest: pl.DataFrame) -> pl.DataFrame:
        # Level indices group and sort faster than values. The index len(levels) marks a subtotal.
        levels = {key: finest[key].unique().sort(nulls_last=True) for key in keys}
        sizes = {key: len(key_levels) for key, key_levels in levels.items()}
        encoded = finest.with_columns(
            pl.col(key).replace_strict(key_levels, range(len(key_levels)), default=None, return_dtype=pl.UInt32)
            for key, key_levels in levels.items()
        )
        stacked = pl.concat(_build_grouping_sets(encoded, sizes, merged, rollup), how="diagonal")
        ordered = stacked.sort(keys).with_columns(
            *(lookup(key_levels, pl.col(key)).alias(key) for key, key_levels in levels.items()),
            *((pl.col(key) == size).alias(f"{key}_all") for key, size in sizes.items()),
        )
        try:
            return ordered.select(results).collect(engine="in-memory")
        except (pl.exceptions.InvalidOperationError, pl.exceptions.ComputeError) as error:
            summed = [name for name, aggregate in pairs if aggregate == "sum" and not schema[name].is_float()]
            raise DataError(
                f"{_OPERATION}: a sum of one of the columns {summed} is too large for its dtype. "
                "Cast it to a wider integer or to pl.Float64, or remove it from measures."
            ) from error

    output_template = cells.with_columns(pl.lit(False).alias(f"{key}_all") for key in keys).select(results)
    with translate_query_errors(_OPERATION):
        return defer_map(source, cells, expand_groupings, output_template.collect_schema)


def _check_dimension_count(dimension_count: int, rollup: bool) -> None:
    if not dimension_count:
        raise ColumnError(f"{_OPERATION}: dimensions selects no column. Name at least one.")
    limit = MAX_ROLLUP_DIMENSIONS if rollup else MAX_DIMENSIONS
    if dimension_count > limit:
        raise LimitError(
            f"{_OPERATION}: {dimension_count} dimensions exceed the limit of {limit}. Choose fewer"
            + ("." if rollup else ", or pass rollup=True.")
        )


def _resolve_measures(schema: Schema, measures: Measures, dimensions: Sequence[str]) -> list[tuple[str, Aggregate]]:
    if not isinstance(measures, Mapping):
        return [(name, "sum") for name in select_columns(_OPERATION, schema, measures, NUMERIC, dimensions)]
    check_columns_exist(_OPERATION, schema, measures)
    pairs: list[tuple[str, Any]] = []
    for name, aggregates in measures.items():
        for aggregate in aggregates if isinstance(aggregates, list | tuple) else [aggregates]:
            check_choice(_OPERATION, f"the measure of {name!r}", aggregate, Aggregate)
            (NUMERIC if aggregate in ("sum", "mean") else SCALAR).check(_OPERATION, name, schema[name])
            pairs.append((name, aggregate))
    return pairs


def _build_measure(column: TypedColumn, aggregate: Aggregate, name: str) -> _Measure:
    """The temporary column `name` holds the values before grouping, and their main partial aggregate after it."""
    values = (column.to_finite_float() if aggregate == "mean" else column.nan_to_null()).alias(name)
    cell, count, auxiliary = pl.col(name), pl.col(f"{name}_count"), pl.col(f"{name}_auxiliary")
    if aggregate in ("min", "max"):
        extreme = pl.Expr.min if aggregate == "min" else pl.Expr.max
        return _Measure(values, {name: extreme(cell)}, extreme, cell)
    partials = {f"{name}_count": cell.count().cast(pl.Int64)}
    if aggregate == "count":
        return _Measure(values, partials, pl.Expr.sum, count)
    sum_dtype, result_dtype = _get_sum_dtypes(pl.Float64() if aggregate == "mean" else column.dtype)
    partials[name] = cell.cast(sum_dtype).sum()
    result, is_valid = cell / count if aggregate == "mean" else cell.cast(result_dtype), count > 0
    if aggregate == "mean" and column.dtype == pl.Float64:
        # The scaled sum cannot overflow, but it loses the smallest values, so it is only the fallback.
        partials[f"{name}_auxiliary"] = (cell * SUM_SCALE_FACTOR).sum()
        fallback = (auxiliary / count / SUM_SCALE_FACTOR).clip(-sys.float_info.max, sys.float_info.max)
        result = pl.when(result.is_finite()).then(result).otherwise(fallback)
    elif aggregate == "sum" and column.dtype in (pl.Int128, pl.UInt128):
        # No wider dtype exists, so wraparound is detected against the Float64 sum.
        partials[f"{name}_auxiliary"] = cell.cast(pl.Float64).sum()
        is_valid &= raise_where((auxiliary - cell.cast(pl.Float64)).abs() > 2.0**126, pl.lit("overflow")).is_null()
    return _Measure(values, partials, pl.Expr.sum, pl.when(is_valid).then(result))


def _get_sum_dtypes(dtype: pl.DataType) -> tuple[pl.DataType, pl.DataType]:
    """The accumulator dtype, in which a sum cannot wrap around, and the result dtype."""
    if isinstance(dtype, pl.Decimal):
        return pl.Decimal(38, dtype.scale), pl.Decimal(38, dtype.scale)
    if is_wide_integer(dtype):
        return dtype if dtype == pl.UInt128 else pl.Int128(), dtype
    return (pl.Int64(), pl.Int64()) if dtype.is_integer() else (pl.Float64(), pl.Float64())


def _build_grouping_sets(
    finest: pl.DataFrame, sizes: dict[str, int], merged: list[pl.Expr], rollup: bool
) -> list[pl.LazyFrame]:
    """Each grouping set, aggregated from the `finest` cells so that the input is grouped only once."""
    keys = list(sizes)
    counts = range(len(keys), -1, -1)
    subsets = [list(subset) for count in counts for subset in ([keys[:count]] if rollup else combinations(keys, count))]
    _check_result_size(finest.height, sizes, subsets)
    groupings = []
    for subset in subsets:
        cells = finest.lazy()
        if subset != keys:
            cells = cells.group_by(subset).agg(merged) if subset else cells.select(merged)
        subtotal_keys = [pl.lit(sizes[key], pl.UInt32).alias(key) for key in keys if key not in subset]
        groupings.append(cells.with_columns(subtotal_keys))
    return groupings


def _check_result_size(cell_count: int, sizes: dict[str, int], subsets: Sequence[list[str]]) -> None:
    max_row_count = sum(min(cell_count, math.prod(sizes[key] for key in subset)) for subset in subsets)
    if max_row_count > MAX_RESULT_ROWS:
        raise LimitError(
            f"{_OPERATION}: the result could have {max_row_count:,} rows, and the limit is {MAX_RESULT_ROWS:,}. "
            "Choose fewer dimensions, or bin or generalize them."
        )
