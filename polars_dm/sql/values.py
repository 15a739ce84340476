"""Lookups, comparisons and conversions of a `SqlColumn`, with the results of `TypedColumn`."""

import math
from collections.abc import Iterable, Sequence
from itertools import batched
from typing import Any

import polars as pl

from polars_dm.core.conditions import Condition
from polars_dm.core.decimals import is_narrow_float, widen_decimals, widen_thresholds
from polars_dm.core.dtypes import get_integer_range
from polars_dm.rules.formatting import format_exact_value
from polars_dm.rules.sql import join_terms
from polars_dm.sql.query import REFERENCE, Query, SqlColumn

_MAX_FLAT_CASES = 64


def format_values(query: Query, values: pl.Series) -> list[str]:
    """A literal for each of `values`, in the representation of `SqlColumn`."""
    return list(map(query.format_literal, values.to_physical() if values.dtype.is_temporal() else values))


def format_first_value(query: Query, values: pl.Series) -> str:
    return cast_like(query, format_values(query, values)[0], values.dtype)


def _format_levels(query: Query, column: SqlColumn, levels: pl.Series) -> list[list[str]]:
    """For each of the non-null `levels`, the literals that stand for it."""
    if is_narrow_float(column.dtype):
        exact = levels.cast(column.dtype).cast(pl.Float64).to_numpy()
        pairs = zip(exact, widen_decimals(exact, column.dtype), strict=True)
        return [list(map(query.format_literal, dict.fromkeys(pair))) for pair in pairs]
    return [
        [text] for text in format_values(query, levels.cast(column.dtype) if column.dtype.is_temporal() else levels)
    ]


def _build_membership(value: str, literals: Sequence[str]) -> str:
    return f"{value} = {literals[0]}" if len(literals) == 1 else f"{value} IN ({', '.join(literals)})"


def match_levels(query: Query, column: SqlColumn, levels: pl.Series) -> str:
    """Whether `column` is one of the non-null `levels`; null or false if it is missing."""
    literals = [*texts for texts in _format_levels(query, column, levels)]
    return _build_membership(column.sql, literals) if literals else "1 = 0"


def _map_in_order(query: Query, column: SqlColumn, levels: pl.Series, results: Sequence[str], default: str) -> str:
    literals_by_result: dict[str, list[str]] = {}
    for literals, result in zip(_format_levels(query, column, levels), results, strict=True):
        literals_by_result.setdefault(result, []).extend(literals)
    literals_by_result.pop(default, None)
    cases = ((_build_membership(column.sql, literals), result) for result, literals in literals_by_result.items())
    return query.build_case(cases, default)


def _partition_levels(query: Query, column: SqlColumn, levels: pl.Series) -> dict[str, list[int]]:
    """Cheap predicates, each with the indices of the `levels` for which it is the first to hold."""
    if column.dtype.is_integer():
        buckets = batched(levels.arg_sort(), math.isqrt(len(levels)), strict=False)
        return {f"{column.sql} <= {query.format_literal(levels[bucket[-1]])}": list(bucket) for bucket in buckets}
    # The order of strings depends on the collation, so they are grouped by their last two characters.
    suffix = query.bind(query.dialect.call("SUBSTRING({0}, LENGTH({0}) - 1)", column.sql))
    groups: dict[str, list[int]] = {}
    for index, level in enumerate(levels):
        groups.setdefault(level[-2:], []).append(index)
    return {f"{suffix} = {query.format_literal(text)}": indices for text, indices in groups.items()}


def map_levels(
    query: Query, column: SqlColumn, levels: pl.Series, results: Iterable[str], default: str = "NULL"
) -> str:
    """The result of the one of `levels` that `column` equals, or else `default`. A null level matches null.

    A database tests the branches of a `CASE` in order, so a long one is nested.
    """
    texts, is_null = pl.Series(list(results), dtype=pl.String), levels.is_null()
    missing = [(f"{column.sql} IS NULL", result) for result in texts.filter(is_null)]
    levels, texts = levels.filter(~is_null), texts.filter(~is_null)
    # SQLite's LENGTH stops at a NUL.
    is_text = levels.dtype == pl.String and not levels.str.contains("\0").any()
    if texts.n_unique() <= _MAX_FLAT_CASES or not (
        is_text or (column.dtype.is_integer() and levels.dtype.is_integer())
    ):
        return query.build_case(missing, _map_in_order(query, column, levels, texts.to_list(), default))
    default = query.bind(default) if REFERENCE.search(default) else default
    cases = [
        (predicate, _map_in_order(query, column, levels.gather(indices), texts.gather(indices).to_list(), default))
        for predicate, indices in _partition_levels(query, column, levels).items()
    ]
    return query.build_case([*missing, *cases], default)


def lookup_values(query: Query, index: str, values: Iterable[Any]) -> str:
    """`values[index]`, of a Series or of strings or numbers; null for a null `index`."""
    series = values if isinstance(values, pl.Series) else pl.Series(values)
    column, indices = SqlColumn(query.bind(index), pl.Int64()), pl.int_range(len(series), eager=True)
    return cast_like(query, map_levels(query, column, indices, format_values(query, series)), series.dtype)


def cast_like(query: Query, value: str, dtype: pl.DataType) -> str:
    """A choice among literals of `dtype`. PostgreSQL reads float literals as NUMERIC, which rounds differently."""
    return query.dialect.cast_to_double(value) if dtype.is_float() and query.dialect.name == "postgres" else value


def format_threshold(query: Query, physical: float, dtype: pl.DataType) -> str:
    """The literal `t` for which `column <= t` holds for the physical values up to `physical`."""
    if is_narrow_float(dtype):
        return query.format_literal(widen_thresholds([physical], dtype)[0])
    if dtype.is_float() or not math.isfinite(physical):
        return query.format_literal(float(physical))
    if dtype.is_decimal():
        return f"({format_exact_value(math.floor(physical), dtype)})"
    return query.format_literal(physical if abs(physical) < 2**52 else math.floor(physical))


def map_intervals(query: Query, column: SqlColumn, edges: Iterable[float], results: Sequence[str]) -> str:
    """The result of the right-closed interval between the ascending physical `edges`; null if missing."""
    predicates = [f"{column.sql} <= {format_threshold(query, edge, column.dtype)}" for edge in edges]
    return query.build_case(zip([*predicates, f"{column.sql} IS NOT NULL"], results, strict=True))


def match_condition(query: Query, condition: Condition) -> str:
    """True for the rows that satisfy `condition`, and false or null for the others."""
    column, terms = query.read_column(condition.field), []
    for interval in condition.intervals:
        bounds = [
            f"{column.sql} {operator} {format_threshold(query, bound, column.dtype)}"
            for operator, bound in zip((">", "<="), interval, strict=True)
            if bound is not None
        ]
        terms.append(" AND ".join(bounds) or f"{column.sql} IS NOT NULL")
    if condition.levels:
        levels = pl.Series(condition.levels, dtype=column.dtype if column.dtype.is_numeric() else None)
        terms.append(("NOT ({})" if condition.negated else "{}").format(match_levels(query, column, levels)))
    elif condition.negated:
        terms.append(f"{column.sql} IS NOT NULL")
    terms += [f"{column.sql} IS NULL"] * condition.missing
    return f"({join_terms('OR', terms)})" if len(terms) > 1 else terms[0] if terms else "1 = 0"


def _format_wide_integer(query: Query, value: int) -> str:
    """An integer whose sum with any other does not overflow."""
    return query.dialect.call("CAST({0} AS DECIMAL(38, 0))", query.format_literal(value), sqlite="{0}")


def to_float(query: Query, column: SqlColumn, origin: int = 0) -> str:
    """DOUBLE for arithmetic. `origin` is subtracted first, which keeps large integers distinct."""
    if column.dtype.is_float() and not origin:
        return query.dialect.cast_to_double(column.sql) if column.sql == "NULL" else column.sql
    if column.dtype == pl.Boolean:
        return query.dialect.cast_to_double(query.dialect.call("CAST({0} AS INT)", column.sql))
    return query.dialect.cast_to_double(
        f"{column.sql} - {_format_wide_integer(query, origin)}" if origin else column.sql
    )


def is_finite(query: Query, value: str) -> str:
    return f"ABS({value}) < {query.format_literal(math.inf)}"


def to_finite_float(query: Query, column: SqlColumn, origin: int = 0) -> str:
    """`to_float` with infinities as null."""
    value = query.bind(to_float(query, column, origin))
    return query.build_case([(is_finite(query, value), value)]) if column.may_be_infinite else value


def _round_to_narrow_float(query: Query, value: str, dtype: pl.DataType) -> str:
    """Veltkamp's splitting rounds to fewer bits, also where the database has no such type."""
    value, discarded_bits = query.bind(value), 29 if dtype == pl.Float32 else 42
    product = query.bind(f"{value} * {query.format_literal(2.0**discarded_bits + 1)}")
    return f"({product} - ({product} - {value}))"


def widen_narrow_float(query: Query, column: SqlColumn) -> str:
    """A Float32 or Float16 `column` as the DOUBLE of its decimal, if that is short."""
    value, digit_count = column.sql, 7 if column.dtype == pl.Float32 else 3
    is_ordinary = f"{value} <> 0 AND {is_finite(query, value)}"
    magnitude = query.bind(query.build_case([(is_ordinary, f"ABS({value})")]))
    exponent = f"{digit_count - 1} - FLOOR({query.build_common_logarithm(magnitude)})"
    factor = query.bind(f"POWER({query.dialect.cast_to_double('10')}, {exponent})")
    decimal = query.bind(f"{query.round_half_even(f'{value} * {factor}')} / {factor}")
    return query.build_case([(f"{_round_to_narrow_float(query, decimal, column.dtype)} = {value}", decimal)], value)


def from_float(query: Query, offset: str, origin: int, dtype: pl.DataType, rounding: str | None = None) -> str:
    """The value of `dtype` nearest `origin + offset`. `rounding` is a template such as `"FLOOR({0})"`."""
    if is_narrow_float(dtype):
        return _round_to_narrow_float(query, offset, dtype)
    if dtype.is_float():
        return offset
    scale = getattr(dtype, "scale", 0)
    units = query.bind(f"({offset}) * {query.format_literal(10.0**scale)}" if scale else offset)
    units = rounding.format(units) if rounding else query.round_half_even(units)
    if isinstance(dtype, pl.Decimal):
        maximum = float(10**dtype.precision - 1)
        value = f"{query.clip_value(units, -maximum, maximum)} / {query.format_literal(10.0**scale)}"
        return query.dialect.call(f"CAST({{0}} AS DECIMAL(38, {scale}))", value)
    physical_dtype = pl.Series(dtype=dtype).to_physical().dtype
    low, high = (0, 86_400 * 10**9 - 1) if dtype == pl.Time else get_integer_range(physical_dtype)
    units = query.clip_value(units, float(max(low - origin, -(2**62))), float(min(high - origin, 2**62)))
    integer = query.dialect.call("CAST({0} AS BIGINT)", units)
    return f"({integer} + {_format_wide_integer(query, origin)})" if origin else integer
