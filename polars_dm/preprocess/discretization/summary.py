"""`summarize_bins`: the event rate, weight of evidence and information value of each feature's bins."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from polars_dm.core.columns import Columns, check_not_reserved, select_columns
from polars_dm.core.deferred import defer_report
from polars_dm.core.dtypes import SCALAR, is_continuous
from polars_dm.core.expressions import cast_to_string
from polars_dm.core.row_sample import sample_evenly
from polars_dm.core.source import Source, as_source
from polars_dm.core.typed_column import TypedColumn
from polars_dm.core.validation import check_integer, check_string
from polars_dm.preprocess.column_selection import collect_distinct_levels
from polars_dm.preprocess.discretization.methods import BinEqualDepth
from polars_dm.preprocess.events import build_event_indicator, read_target
from polars_dm.stats.binning.edges import MAX_BINS
from polars_dm.stats.counts import CountTable, count_by_class

_EMPTY_CLASS_COUNT = 0.5
"""Added to both counts of a bin that lacks a class, which keeps its weight of evidence finite."""
_SCHEMA = pl.Schema(
    dict.fromkeys(["feature", "bin"], pl.String())
    | dict.fromkeys(["rows", "events"], pl.Int64())
    | dict.fromkeys(["event_rate", "woe", "information_value"], pl.Float64())
)


@dataclass(frozen=True)
class BinSummary:
    target: str
    features: Columns
    positive: Any
    bins: int

    operation = "summarize_bins"

    def __post_init__(self) -> None:
        check_string(self.operation, "target", self.target)
        check_integer(self.operation, "bins", self.bins, 1, MAX_BINS)

    def _select_columns(self, source: Source) -> list[TypedColumn]:
        read_target(source, self.target)
        names = select_columns(self.operation, source.schema, self.features, SCALAR, [self.target])
        check_not_reserved(self.operation, names, [self.target])
        return [TypedColumn.from_schema(source.schema, name) for name in names]

    def build_report(self, source: Source) -> Any:
        self._select_columns(source)
        return defer_report(source, lambda: self.compute_table(source), _SCHEMA)

    def compute_table(self, source: Source) -> pl.DataFrame:
        columns = self._select_columns(source)
        events = build_event_indicator(source, read_target(source, self.target), self.positive)
        tables = count_by_class(source, self._build_bins(source, columns), events, 2)
        summaries = [_summarize_counts(column.name, table) for column, table in zip(columns, tables, strict=True)]
        return pl.concat([pl.DataFrame(schema=_SCHEMA), *summaries])

    def _build_bins(self, source: Source, columns: Sequence[TypedColumn]) -> list[pl.Expr]:
        """Each row's level or interval. Integers with few values, such as bin indices, are not binned again."""
        integers = [column for column in columns if column.dtype.is_integer()]
        levels = collect_distinct_levels(source, integers, self.bins)
        codes = {column.name for column, values in zip(integers, levels, strict=True) if len(values) <= self.bins}
        continuous = [column for column in columns if is_continuous(column.dtype) and column.name not in codes]
        sample = sample_evenly(source, [column.name for column in continuous]) if continuous else pl.DataFrame()
        step = BinEqualDepth(bins=self.bins, output="interval")
        binnings = step.fit_columns(as_source(self.operation, sample), continuous)
        pairs = zip(continuous, binnings, strict=True)
        intervals = {column.name: bins.transform_column(column) for column, bins in pairs}
        return [intervals.get(column.name, column.expr) for column in columns]


def _summarize_counts(name: str, table: CountTable) -> pl.DataFrame:
    counts, rows = table.counts, table.counts.sum(axis=1)
    adjusted = counts + _EMPTY_CLASS_COUNT * (counts.min(axis=1, keepdims=True) == 0)
    other_fractions, event_fractions = (adjusted / counts.sum(axis=0)).T
    woe = np.log(event_fractions / other_fractions)
    labels = pl.select(cast_to_string(pl.lit(table.values), table.values.dtype)).to_series()
    values = [name] * len(rows), labels, rows, counts[:, 1], counts[:, 1] / rows, woe
    columns = zip(_SCHEMA, (*values, (event_fractions - other_fractions) * woe), strict=True)
    return pl.DataFrame(dict(columns)).cast(_SCHEMA)
