"""Conversion of elementwise frame operations, such as `FittedStep.transform`, to one native expression.

The row is packed into a struct, as the only element of an array. Each operation becomes an `arr.eval`, within
which `pl.element()` is in scope at any depth, unlike `pl.field`.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, cast

import polars as pl

from polars_dm.core.columns import Schema, col
from polars_dm.core.polars_compat import concat_array, replace_columns

type _Stage = dict[str, pl.Expr]


def _iter_expressions(arguments: Iterable[Any], named: Mapping[str, pl.Expr]) -> Iterator[pl.Expr]:
    for argument in arguments:
        if isinstance(argument, str | pl.Expr):
            yield col(argument) if isinstance(argument, str) else argument
        else:
            yield from _iter_expressions(argument, {})
    yield from (value.alias(name) for name, value in named.items())


@dataclass(frozen=True, eq=False)
class TracedFrame:
    """A stand-in for a LazyFrame that records `with_columns`, `select` and `drop`."""

    empty: pl.DataFrame
    stages: tuple[tuple[list[str], _Stage], ...] = ()
    """For each operation, the input column names and the computed columns."""

    def apply(self, transform: Callable[[pl.LazyFrame], pl.LazyFrame]) -> TracedFrame:
        return cast(TracedFrame, transform(cast(pl.LazyFrame, self)))

    def collect_schema(self) -> pl.Schema:
        return self.empty.schema

    def add_inputs(self, schema: Schema) -> TracedFrame:
        """Declare further input columns, which no earlier operation reads."""
        return replace(self, empty=pl.DataFrame(schema={**self.empty.schema, **schema}))

    def with_columns(self, *values: Any, **named: pl.Expr) -> TracedFrame:
        expressions = list(_iter_expressions(values, named))
        return self._record(expressions, self.empty.lazy().with_columns(expressions))

    def select(self, *values: Any, **named: pl.Expr) -> TracedFrame:
        expressions = list(_iter_expressions(values, named))
        return self._record(expressions, self.empty.lazy().select(expressions))

    def drop(self, *columns: Any, **options: Any) -> TracedFrame:
        return replace(self, empty=self.empty.drop(*columns, **options))

    def _record(self, expressions: list[pl.Expr], result: pl.LazyFrame) -> TracedFrame:
        names = self.empty.lazy().select(expressions).collect_schema().names()
        stage = {name: value for name, value in zip(names, expressions, strict=True) if not value.meta.eq(col(name))}
        return TracedFrame(pl.DataFrame(schema=result.collect_schema()), (*self.stages, (self.empty.columns, stage)))

    def build_function(self, name: str) -> tuple[list[str], RowFunction]:
        """The input columns that the column `name` depends on, and the function of them that computes it."""
        fields: dict[str, str] = {}

        def get_field(column: str) -> pl.Expr:
            return pl.element().struct.field(fields.setdefault(column, f"field{len(fields)}"))

        required, structs = {name: None}, []
        result = get_field(name)
        for input_names, stage in reversed(self.stages):
            if stage.keys().isdisjoint(required):
                continue
            computed = [column for column in required if column in stage]
            values, read = replace_columns([stage[column] for column in computed], input_names, get_field)
            copied = [column for column in required if column not in stage]
            outputs = [value.alias(fields[column]) for column, value in zip(computed, values, strict=True)]
            structs.append(pl.element().struct.eval(*(pl.field(fields[column]) for column in copied), *outputs))
            required = dict.fromkeys([*copied, *read])
        return list(required), RowFunction([fields[column] for column in required], [*reversed(structs), result])


@dataclass(frozen=True, eq=False)
class RowFunction:
    field_names: list[str]
    stages: list[pl.Expr]

    def apply(self, columns: Iterable[pl.Expr]) -> pl.Expr:
        fields = list(map(pl.Expr.alias, columns, self.field_names, strict=True))
        row = concat_array([pl.struct(fields or pl.lit(0))])
        for stage in self.stages:
            row = row.arr.eval(stage)
        return row.arr.first()
