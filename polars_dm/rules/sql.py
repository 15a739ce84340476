"""SQL literals, identifiers and predicates that have the same meaning in DuckDB and SQLite."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import partial
from itertools import batched
from typing import Any

import numpy as np
import polars as pl

from polars_dm.core.conditions import Condition, Interval
from polars_dm.core.decimals import is_narrow_float, round_to_dtype, shorten_decimals
from polars_dm.core.dtypes import UNITS_PER_SECOND
from polars_dm.core.errors import ColumnError
from polars_dm.rules.formatting import format_exact_value

type _Formatter = Callable[[Any], str]

MAX_CHARACTERS = 200_000_000

# Overflows a double, so it is parsed as infinity. Only NaN compares greater.
_INFINITY = "9e999"
# Both engines limit the depth of an expression, and SQLite also that of its parentheses.
_MAX_CHAIN_LENGTH = 30
_MICROSECOND = timedelta(microseconds=1)
# DuckDB converts a DECIMAL of up to 15 digits to the nearest double.
_MAX_DECIMAL_LENGTH = 16


def join_terms(operator: str, terms: Sequence[str]) -> str:
    """`terms` joined by `operator`, parenthesized in groups to bound the depth of the expression."""
    while len(terms) > _MAX_CHAIN_LENGTH:
        chains = batched(terms, _MAX_CHAIN_LENGTH, strict=False)
        terms = [f"({f' {operator} '.join(chain)})" for chain in chains]
    return f" {operator} ".join(terms)


def quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def check_identifiers(names: Sequence[str], all_names: Sequence[str]) -> None:
    """Raise if SQL cannot identify one of the column `names` among `all_names`."""
    # Both engines ignore the case of ASCII letters only, as `bytes.lower` does.
    counts = Counter(name.encode().lower() for name in all_names)
    for name in names:
        if not name or "\0" in name:
            raise ColumnError(f"to_sql: SQL cannot name the column {name!r}. Rename it and fit again.")
        if counts[key := name.encode().lower()] > 1:
            colliding = [other for other in all_names if other.encode().lower() == key]
            raise ColumnError(
                f"to_sql: columns {colliding} differ only in case, which SQL ignores. Rename one and fit again."
            )


def build_column_check(names: Sequence[str]) -> str:
    """A `WHEN` line that never matches, and makes SQLite raise if one of the columns `names` is absent.

    SQLite reads an unknown name in double quotes as a string, but not one in backticks. DuckDB has no
    backticks, but it nests comments and SQLite does not, so it reads the whole line as a comment.
    """
    items = ", ".join("`" + name.replace("`", "``") + "`" for name in names)
    # String literals balance the comment delimiters in the names, so that none ends the comment in DuckDB.
    delimiters = re.findall(r"/\*|\*/", items)
    items = "'/*', " * delimiters.count("*/") + items + ", '*/'" * delimiters.count("/*")
    return f"  /* SQLite only /* */ WHEN NULL IN ({items}) THEN NULL -- */"


def format_literal(value: Any) -> str:
    if isinstance(value, bool | int):
        return str(value).upper()
    if isinstance(value, float):
        return format_double(value)
    if isinstance(value, Decimal):
        return f"{value:f}"
    if isinstance(value, timedelta):
        return _format_duration(value // _MICROSECOND)
    if isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(UTC)
    return "'" + str(value).replace("'", "''") + "'"


def format_double(value: float) -> str:
    if math.isinf(value):
        return "-" * (value < 0) + _INFINITY
    text = repr(value)
    # SQLite rounds twice, so it can misread digits that lie almost midway between two doubles.
    if abs(Decimal(text) - Decimal(value)) > 0.49 * math.ulp(value):
        text = f"{value:.18e}"
    # Without an exponent DuckDB reads a DECIMAL.
    return text if "e" in text else f"{text}e0"


def _format_duration(microseconds: int) -> str:
    """An INTERVAL. SQLite has no such type, and reads the leading integer."""
    return f"CAST('{microseconds} microseconds' AS INTERVAL)"


def _format_float_operand(value: float, dtype: pl.DataType) -> str:
    """A threshold or level of a feature of `dtype`."""
    if is_narrow_float(dtype) or not math.isfinite(value):
        return format_double(value)
    text = repr(value)
    is_short = "e" not in text and len(text) <= _MAX_DECIMAL_LENGTH and format_double(value) == f"{text}e0"
    # Without an exponent DuckDB reads a decimal, and rounds it to the type of a FLOAT column.
    return text if is_short and round_to_dtype(value, pl.Float32()) != value else format_double(value)


def _format_float_threshold(threshold: float, dtype: pl.DataType) -> str:
    rounded = float(round_to_dtype(threshold, dtype))
    if rounded <= threshold:
        return _format_float_operand(threshold, dtype)
    # SQLite holds narrow floats as doubles. Any number below the next Float32 separates the same values.
    margin = abs(float(np.spacing(np.float32(rounded)))) / 4
    return format_double(float(shorten_decimals([rounded + margin], margin * 0.99)[0]))


def _format_threshold(physical: Any, dtype: pl.DataType) -> str:
    if isinstance(physical, float):
        return _format_float_threshold(physical, dtype)
    if dtype.is_decimal():
        return format_exact_value(physical, dtype)
    if not dtype.is_temporal():
        return format_literal(physical)
    text = format_exact_value(physical, dtype)
    if isinstance(dtype, pl.Datetime):
        # SQLite compares text, so the threshold must have as many digits as any value.
        text += "000" * (dtype.time_unit == "ms") + "+00:00" * bool(dtype.time_zone)
    return format_literal(text)


def _format_level(level: Any, dtype: pl.DataType) -> str:
    return _format_float_operand(level, dtype) if isinstance(level, float) else format_literal(level)


def build_predicate(condition: Condition, *, masks_nan: bool = False) -> str:
    """SQL that is true for the rows that satisfy `condition`, and false or null for the others.

    DuckDB folds comparisons by Parquet statistics, which omit NaN. `masks_nan` prevents that for a float column.
    """
    dtype, name = condition.field.dtype, quote_identifier(condition.field.name)
    if not isinstance(dtype, pl.Duration):
        formatters = partial(_format_threshold, dtype=dtype), partial(_format_level, dtype=dtype)
        if masks_nan and dtype.is_float():
            operand = f"CASE WHEN {name} % 1 < 1 OR ABS({name}) = {_INFINITY} THEN {name} END"
            return _build_predicate(condition, operand, *formatters)
        # An integer column with missing values is often stored as floats.
        return _build_predicate(condition, name, *formatters, may_be_nan=dtype.is_float() or dtype.is_integer())
    # DuckDB reads a Duration from Arrow as an INTERVAL, but from Polars' Parquet as a BIGINT of time units.
    per_second = UNITS_PER_SECOND[dtype.time_unit]
    bigint_predicate = _build_predicate(
        condition, f"CAST({name} AS BIGINT)", str, lambda level: str(level // _MICROSECOND * per_second // 10**6)
    )
    interval_predicate = _build_predicate(
        condition,
        f"CAST({name} AS INTERVAL)",
        lambda physical: _format_duration(physical * 10**6 // per_second),
        format_literal,
    )
    return f"CASE typeof({name}) WHEN 'BIGINT' THEN {bigint_predicate} ELSE {interval_predicate} END"


def _build_predicate(
    condition: Condition,
    operand: str,
    format_threshold: _Formatter,
    format_level: _Formatter,
    *,
    may_be_nan: bool = False,
) -> str:
    terms = [
        _build_interval_predicate(operand, interval, may_be_nan, format_threshold) for interval in condition.intervals
    ]
    levels = ", ".join(map(format_level, condition.levels))
    if condition.negated:
        exclusion = f"{operand} NOT IN ({levels})" if levels else f"{operand} IS NOT NULL"
        terms.append(exclusion + f" AND {operand} <= {_INFINITY}" * may_be_nan)
    elif levels:
        terms.append(f"{operand} IN ({levels})" if len(condition.levels) > 1 else f"{operand} = {levels}")
    if condition.missing:
        terms += [f"{operand} IS NULL"] + [f"{operand} > {_INFINITY}"] * may_be_nan
    return f"({' OR '.join(terms)})" if len(terms) > 1 else terms[0] if terms else "1 = 0"


def _build_interval_predicate(operand: str, interval: Interval, may_be_nan: bool, format_threshold: _Formatter) -> str:
    low, high = interval
    terms = []
    if low is not None:
        terms.append(f"{operand} > {format_threshold(low)}")
    if high is not None:
        terms.append(f"{operand} <= {format_threshold(high)}")
    elif may_be_nan:
        terms.append(f"{operand} <= {_INFINITY}")
    return " AND ".join(terms) or f"{operand} IS NOT NULL"
