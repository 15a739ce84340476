"""Identifiers, literals and functions in one SQL dialect, as sqlglot generates them."""

import math
import re
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from typing import Any, Literal

import numpy as np
lazy import sqlglot

from polars_dm.core.errors import OptionError
from polars_dm.rules.sql import format_double

type DialectName = Literal["duckdb", "sqlite", "postgres", "spark", "bigquery", "snowflake"]

_ARGUMENT = re.compile(r"dm_argument_(\d+)")


def generate_sql(node: Any, dialect: str | None = None) -> str:
    """The text of a sqlglot expression."""
    return sqlglot.Dialect.get_or_raise(dialect).generate(node, comments=False)


@lru_cache(maxsize=1024)
def _transpile_template(template: str, argument_count: int, dialect: str) -> str:
    text = template.format(*(f"dm_argument_{index}" for index in range(argument_count)))
    [text] = sqlglot.transpile(text, "duckdb", dialect, unsupported_level=sqlglot.ErrorLevel.RAISE)
    return _ARGUMENT.sub(r"{\1}", text)


@dataclass(frozen=True)
class Dialect:
    name: DialectName

    def call(self, template: str, *arguments: str, **overrides: str) -> str:
        """Fill the DuckDB `template`, such as `"LN({0})"`, after sqlglot has translated it to this dialect.

        `overrides` has a verbatim template, by dialect name, wherever that translation has another meaning.
        """
        translated = overrides.get(self.name) or _transpile_template(template, len(arguments), self.name)
        return translated.format(*arguments)

    def quote_identifier(self, name: str) -> str:
        # SQLite reads an unknown name in double quotes as a string, but raises for one in MySQL's backticks.
        return generate_sql(
            sqlglot.exp.to_identifier(name, quoted=True), "mysql" if self.name == "sqlite" else self.name
        )

    def format_table(self, table: str) -> str:
        """The possibly qualified name `table`, which is written as in this dialect."""
        try:
            parsed = sqlglot.parse_one(table, dialect=self.name, into=sqlglot.exp.Table)
        except sqlglot.errors.SqlglotError:
            parsed = None
        if not isinstance(parsed, sqlglot.exp.Table) or "\0" in table or not _is_plain_name(parsed):
            raise OptionError(
                f"to_sql: table={table!r} is not a table name in the {self.name} dialect. "
                "Pass a name such as 'loans' or 'risk.loans', and quote any part with special characters."
            )
        return generate_sql(parsed, self.name)

    def format_literal(self, value: Any) -> str:
        """A string, Boolean, number or `None`. NaN is null, and a negative number is parenthesized."""
        value = value.item() if isinstance(value, np.generic) else value
        if value is None or value != value:
            return "NULL"
        if isinstance(value, str):
            return self._format_string(value)
        if isinstance(value, float):
            text = self._format_infinity(value) if math.isinf(value) else format_double(value)
        else:
            text = f"{value:f}" if isinstance(value, Decimal) else str(value).upper()
        return f"({text})" if text.startswith("-") else text

    def _format_infinity(self, value: float) -> str:
        return "-" * (value < 0) + self.call("CAST('inf' AS DOUBLE)", duckdb="9e999", sqlite="9e999")

    def _format_string(self, value: str) -> str:
        if "\0" not in value:
            return generate_sql(sqlglot.exp.Literal.string(value), self.name)
        # PostgreSQL's text cannot hold NUL, so a noncharacter that matches no value replaces it.
        separator = self.call("CHR(0)", postgres="'\uffff'")
        return f"({f' || {separator} || '.join(map(self._format_string, value.split('\0')))})"

    def cast_to_double(self, value: str) -> str:
        return self.call("CAST({0} AS DOUBLE)", value)


def _is_plain_name(table: Any) -> bool:
    """Whether a parsed `table` has only identifiers: no function call, alias or join."""
    clauses = {key for key, value in table.args.items() if value}
    return clauses <= {"this", "db", "catalog"} and all(type(part) is sqlglot.exp.Identifier for part in table.parts)
