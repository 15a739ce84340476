"""Running exported SQL in DuckDB, SQLite and PostgreSQL, and comparing it with `predict`."""

import os
import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import duckdb
import numpy as np
import polars as pl
import psycopg
import pytest

from polars_dm.core.schema import Field
from polars_dm.sql.query import Query
from polars_dm.sql.registry import export_step
from polars_dm.sql.statement import render_select

DUCKDB = duckdb.connect(config={"threads": 1})
POSTGRES_URL = os.environ.get("POLARS_DM_POSTGRES")
AVAILABLE_DIALECTS = ["duckdb", "sqlite", *["postgres"] * bool(POSTGRES_URL)]
DIALECTS = [
    "duckdb",
    "sqlite",
    pytest.param("postgres", marks=pytest.mark.skipif(not POSTGRES_URL, reason="POLARS_DM_POSTGRES is not set")),
]
POSTGRES_TYPES = {
    pl.Float64: "double precision",
    pl.Float32: "real",
    pl.Boolean: "boolean",
    pl.Date: "date",
    pl.Time: "time",
    pl.Duration: "interval",
    pl.Decimal: "numeric",
    pl.Int8: "smallint",
    pl.Int32: "integer",
    pl.UInt64: "numeric",
}


def quote_name(name):
    return '"' + name.replace('"', '""') + '"'


def get_postgres_type(dtype):
    if isinstance(dtype, pl.Datetime):
        return "timestamptz" if dtype.time_zone else "timestamp"
    return POSTGRES_TYPES.get(dtype.base_type(), "bigint" if dtype.is_integer() else "text")


def to_sqlite_value(value):
    if isinstance(value, timedelta):
        return value // timedelta(microseconds=1)
    if isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(UTC)
    return str(value) if isinstance(value, date | time) else float(value) if isinstance(value, Decimal) else value


def run_query(dialect, frame, query):
    """The column names and rows of `query`, where `frame` is the table `loans`."""
    if dialect == "duckdb":
        with DUCKDB.cursor() as database:
            database.register("loans", frame.to_arrow())
            result = database.sql(query).to_arrow_table()
            return result.column_names, list(zip(*result.to_pydict().values(), strict=True))
    if dialect == "sqlite":
        with closing(sqlite3.connect(":memory:")) as database:
            database.execute(f"CREATE TABLE loans ({', '.join(map(quote_name, frame.columns))})")
            rows = [list(map(to_sqlite_value, row)) for row in frame.rows()]
            database.executemany(f"INSERT INTO loans VALUES ({', '.join('?' * frame.width)})", rows)
            cursor = database.execute(query)
            return [column[0] for column in cursor.description], cursor.fetchall()
    with psycopg.connect(POSTGRES_URL, options="-c jit=off") as database:
        columns = [f"{quote_name(name)} {get_postgres_type(dtype)}" for name, dtype in frame.schema.items()]
        database.execute(f"CREATE TEMPORARY TABLE loans ({', '.join(columns)})")
        with database.cursor().copy("COPY loans FROM STDIN") as copy:
            for row in frame.rows():
                copy.write_row(row)
        cursor = database.execute(query)
        return [column.name for column in cursor.description], cursor.fetchall()


def assert_equal_values(actual, expected, context=""):
    if expected.dtype.is_float():
        assert all(isinstance(value, float | None) for value in actual), context
        actual = np.array(actual, np.float64)
        np.testing.assert_allclose(actual, expected.to_numpy(), rtol=1e-9, atol=1e-11, err_msg=context)
    else:
        assert list(actual) == expected.to_list(), context


def assert_sql_agrees(dialect, predictor, frame, **options):
    """The query has the columns and, on every row, the outputs of `predict`."""
    frame = frame.with_row_index("row number")
    expected = frame.dm.predict(predictor, **options)
    names, rows = run_query(dialect, frame, predictor.to_sql("loans", dialect=dialect, **options))
    assert names == expected.columns
    for name, actual in list(zip(names, zip(*sorted(rows, key=lambda row: row[0]), strict=True), strict=True))[
        frame.width :
    ]:
        assert_equal_values(actual, expected[name], f"{name} in {dialect} for {predictor!r}")


def assert_step_agrees(dialect, pipeline, frame):
    """The SQL for each column that the steps output equals `transform`."""
    expected, query = pipeline.transform(frame), Query(dialect)
    for step in pipeline.steps:
        export_step(step, query)
    outputs = {
        f"output {name}": query.read_column(Field.from_schema(expected.schema, name)) for name in expected.columns
    }
    text = render_select(query, "loans", {name: column.sql for name, column in outputs.items()}, str)
    actual = list(zip(*run_query(dialect, frame, text)[1], strict=True))[frame.width :]
    for values, column in zip(actual, expected, strict=True):
        if column.dtype.is_float() or column.dtype.is_decimal():
            values, column = [None if value is None else float(value) for value in values], column.cast(pl.Float64)
        column = column.to_physical() if column.dtype.is_temporal() else column
        assert_equal_values(values, column, f"{column.name} in {dialect}")
