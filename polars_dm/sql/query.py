"""A query under construction: the current value of each column, and intermediate values that are evaluated once.

Expressions are SQL text in which `REFERENCE` marks a bound value. The syntax that all dialects share (`CASE`,
`COALESCE`, `IN`, operators) is written directly, and everything else comes from `Dialect`.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import batched
from typing import Any, NamedTuple

import polars as pl

from polars_dm.core.schema import Field
from polars_dm.rules.sql import join_terms
from polars_dm.sql.dialect import Dialect, DialectName
from polars_dm.sql.inputs import normalize_input

REFERENCE = re.compile("\0(\\d+)\0")
"""The index of a binding between NULs, which no literal or identifier contains."""

_MAX_ARGUMENTS = 100
# PostgreSQL raises if EXP underflows or overflows.
_MAX_EXPONENT = 690.0


class SqlColumn(NamedTuple):
    """A column with its training dtype. NaN is null, a category is text, and a temporal value is physical."""

    sql: str
    dtype: pl.DataType

    @property
    def may_be_infinite(self) -> bool:
        """True for integers too, since the table may hold floats in their place."""
        return self.dtype.is_float() or self.dtype.is_integer()


@dataclass(frozen=True)
class TableColumn:
    name: str


class Query:
    def __init__(self, dialect: DialectName) -> None:
        self.dialect = Dialect(dialect)
        self.bindings: list[str | TableColumn] = []
        self._references: dict[str | TableColumn, str] = {}
        self._columns: dict[str, str] = {}

    def bind(self, value: str | TableColumn) -> str:
        """A short reference to `value`, which is evaluated once, and omitted if no output depends on it."""
        if isinstance(value, str) and (value == "NULL" or REFERENCE.fullmatch(value)):
            return value
        if value not in self._references:
            self._references[value] = f"\0{len(self.bindings)}\0"
            self.bindings.append(value)
        return self._references[value]

    def read_column(self, field: Field) -> SqlColumn:
        """The column as the preceding steps left it."""
        if field.dtype == pl.Null:
            return SqlColumn("NULL", field.dtype)
        if field.name not in self._columns:
            self.write_column(field.name, normalize_input(self.dialect, self.bind(TableColumn(field.name)), field))
        return SqlColumn(self._columns[field.name], field.dtype)

    def write_column(self, name: str, value: str) -> None:
        """Set the column `name` for later steps. `value` must follow the conventions of `SqlColumn`."""
        self._columns[name] = self.bind(value)

    def format_literal(self, value: Any) -> str:
        return self.dialect.format_literal(value)

    def build_case(self, cases: Iterable[tuple[str, str]], default: str = "NULL") -> str:
        """The result of the first of the (predicate, result) `cases` that is true, or else `default`."""
        clauses = " ".join(f"WHEN {predicate} THEN {result}" for predicate, result in cases)
        if not clauses:
            return default
        return f"CASE {clauses} END" if default == "NULL" else f"CASE {clauses} ELSE {default} END"

    def build_sum(self, terms: Sequence[str]) -> str:
        return f"({join_terms('+', terms)})" if terms else self.format_literal(0.0)

    def build_dot_product(self, values: Sequence[str], weights: Iterable[float]) -> str:
        """`values` must be DOUBLE. A null one gives null."""
        pairs = zip(values, weights, strict=True)
        return self.build_sum([f"{value} * {self.format_literal(weight)}" for value, weight in pairs])

    def build_maximum(self, values: Sequence[str]) -> str:
        """The largest of the non-null `values`."""
        if len(values) > _MAX_ARGUMENTS:
            return self.build_maximum(list(map(self.build_maximum, batched(values, _MAX_ARGUMENTS, strict=False))))
        if len(values) == 1:
            return values[0]
        return f"{'MAX' if self.dialect.name == 'sqlite' else 'GREATEST'}({', '.join(values)})"

    def build_argmax(self, scores: Sequence[str], *, absolute: float = 0.0, relative: float = 0.0) -> str:
        """The index of the first of `scores` within the `absolute` plus `relative` tolerance of their maximum."""
        scores = list(map(self.bind, scores))
        maximum = self.bind(self.build_maximum(scores))
        tolerance = f"ABS({maximum}) * {self.format_literal(relative)} + {self.format_literal(absolute)}"
        bound = self.bind(f"{maximum} - ({tolerance})")
        cases = ((f"{score} >= {bound}", str(index)) for index, score in enumerate(scores[:-1]))
        return self.build_case(cases, str(len(scores) - 1))

    def clip_value(self, value: str, low: float, high: float) -> str:
        """`value` limited to the inclusive range. Null stays null."""
        value, start, end = self.bind(value), self.format_literal(low), self.format_literal(high)
        return self.build_case([(f"{value} < {start}", start), (f"{value} > {end}", end)], value)

    def build_exponential(self, value: str) -> str:
        """e to the power of `value`, within about 1e-300 to 1e300."""
        return f"EXP({self.clip_value(value, -_MAX_EXPONENT, _MAX_EXPONENT)})"

    def build_common_logarithm(self, value: str) -> str:
        return self.dialect.call("LOG(10, {0})", value, postgres="LOG({0})", sqlite="LOG10({0})")

    def build_sigmoid(self, value: str) -> str:
        return f"(1 / (1 + {self.build_exponential(f'-({value})')}))"

    def round_half_even(self, value: str) -> str:
        """A DOUBLE `value` rounded as Polars does. The databases' ROUND functions disagree on ties."""
        value, half = self.bind(value), self.format_literal(0.5)
        tie = f"{value} - FLOOR({value}) = {half}", f"2 * FLOOR({value} / 2 + {half})"
        return self.build_case([tie], f"FLOOR({value} + {half})")
