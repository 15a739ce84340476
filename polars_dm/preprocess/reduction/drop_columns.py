"""Removal of columns by name or selector."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import polars as pl
import polars.selectors as cs

from polars_dm.core.columns import Columns, select_columns
from polars_dm.core.schema import Field
from polars_dm.core.source import Source
from polars_dm.core.step import FittedStep, Step, SummaryRow
from polars_dm.core.validation import raise_invalid_option

_OPERATION = "drop_columns"


@dataclass(frozen=True)
class FittedDropColumns(FittedStep, tag=_OPERATION):
    names: tuple[str, ...]

    def get_input_fields(self) -> Sequence[Field]:
        return ()

    def transform(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        return frame.drop(cs.by_name(*self.names, require_all=False)) if self.names else frame

    def list_summary_rows(self) -> Iterable[SummaryRow]:
        return [SummaryRow(name, "dropped", True) for name in self.names]


@dataclass(frozen=True)
class DropColumns(Step):
    operation = _OPERATION

    columns: Columns

    def __post_init__(self) -> None:
        if self.columns is None:
            raise_invalid_option(_OPERATION, "columns", None, "a name, a list of names or a selector")

    def fit(self, source: Source, reserved: Collection[str]) -> FittedStep:
        return FittedDropColumns(tuple(select_columns(_OPERATION, source.schema, self.columns, reserved=reserved)))
