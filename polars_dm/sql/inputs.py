"""Conversion of a table's columns to the representation of `SqlColumn`."""

import math

import polars as pl

from polars_dm.core.dtypes import UNITS_PER_SECOND, is_string_like
from polars_dm.core.errors import ExportError
from polars_dm.core.schema import Field
from polars_dm.sql.dialect import Dialect

_POSTGRES_MICROSECONDS = "CAST(EXTRACT(EPOCH FROM {0}) * 1000000 AS BIGINT)"


def normalize_input(dialect: Dialect, column: str, field: Field) -> str:
    dtype = field.dtype
    if is_string_like(dtype):
        return dialect.call("CAST({0} AS TEXT)", column)
    if dtype.is_temporal():
        return _convert_temporal(dialect, column, field)
    if dtype.is_float():
        return replace_nan(dialect, column, _convert_float(dialect, column, dtype))
    # An integer column with missing values is often stored as floats.
    return replace_nan(dialect, column, column) if dtype.is_integer() else column


def replace_nan(dialect: Dialect, column: str, value: str) -> str:
    """`value`, or null where `column` is NaN, which SQLite lacks."""
    if dialect.name == "sqlite":
        return value
    if dialect.name == "duckdb":
        # Its optimizer folds comparisons and `isnan` by Parquet statistics, which omit NaN.
        return f"CASE WHEN isfinite({column}) OR CAST({column} AS TEXT) LIKE '%inf' THEN {value} END"
    return f"CASE WHEN {column} <= {dialect.format_literal(math.inf)} THEN {value} END"


def _convert_float(dialect: Dialect, column: str, dtype: pl.DataType) -> str:
    """As in `predict`, single precision in place of Float64 stands for its decimal, such as 0.1."""
    exact = dialect.cast_to_double(column)
    is_single = {"duckdb": "typeof({0}) = 'FLOAT'", "postgres": "pg_typeof({0}) = 'real'::regtype"}.get(dialect.name)
    if is_single is None or dtype != pl.Float64:
        return exact
    decimal = dialect.cast_to_double(dialect.call("CAST({0} AS TEXT)", column))
    return f"CASE WHEN {is_single.format(column)} THEN {decimal} ELSE {exact} END"


def _convert_temporal(dialect: Dialect, column: str, field: Field) -> str:
    dtype = field.dtype
    if dtype == pl.Date:
        return dialect.call(
            "DATE_DIFF('day', DATE '1970-01-01', {0})",
            column,
            sqlite="(strftime('%s', {0}) / 86400)",
            postgres="(CAST({0} AS DATE) - DATE '1970-01-01')",
        )
    if not isinstance(dtype, pl.Datetime) and dialect.name not in ("duckdb", "sqlite", "postgres"):
        raise ExportError(f"column {field.name!r} is {dtype}, which is not supported in the {dialect.name} dialect")
    per_second = UNITS_PER_SECOND[getattr(dtype, "time_unit", "ns")]
    rescaling = {10**3: " / 1000", 10**6: "", 10**9: " * 1000"}[per_second]
    if isinstance(dtype, pl.Duration):
        # DuckDB reads a Duration from Arrow as an INTERVAL, but from Polars' Parquet as a BIGINT of time units.
        interval = f"epoch_us(CAST({column} AS INTERVAL)){rescaling}"
        return {
            "duckdb": f"CASE typeof({column}) WHEN 'BIGINT' THEN CAST({column} AS BIGINT) ELSE {interval} END",
            "sqlite": column + rescaling,
            "postgres": _POSTGRES_MICROSECONDS.format(column) + rescaling,
        }[dialect.name]
    if dialect.name == "sqlite":
        # SQLite's date functions round to milliseconds, so the fraction is read separately.
        text = f"'1970-01-01 ' || {column}" if dtype == pl.Time else column
        fraction = f"CAST(ROUND(CAST('0' || substr({text}, 20) AS REAL) * {per_second}) AS INTEGER)"
        return f"strftime('%s', substr({text}, 1, 19)) * {per_second} + {fraction}"
    if dialect.name == "duckdb" and per_second == 10**9:
        return f"epoch_ns({column})"
    microseconds = dialect.call(
        "EPOCH_US({0})",
        column,
        postgres=_POSTGRES_MICROSECONDS,
        spark="UNIX_MICROS(CAST({0} AS TIMESTAMP))",
        bigquery="UNIX_MICROS(CAST({0} AS TIMESTAMP))",
        snowflake="DATE_PART(EPOCH_MICROSECOND, {0})",
    )
    return microseconds + rescaling
