"""Reading a frame as one ordered series per group, and labelling intervals of its rows."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
import polars as pl

from polars_dm.core.arrays import Floats, Ints, compute_offsets
from polars_dm.core.columns import (
    Columns,
    DtypeConstraint,
    Schema,
    check_names_available,
    col,
    select_columns,
)
from polars_dm.core.dtypes import MAX_EXACT_FLOAT_INTEGER, SCALAR, is_wide_integer
from polars_dm.core.errors import ColumnError, DataError, LimitError, translate_query_errors
from polars_dm.core.parallel import check_interrupt, choose_engine
from polars_dm.core.progress import show_progress
from polars_dm.core.source import Source
from polars_dm.core.typed_column import TypedColumn
from polars_dm.core.validation import check_string

type ReportProgress = Callable[[float], object]
"""Called with the number of rows searched since the last call."""

MAX_ROWS = 2**31 - 2
_INTERRUPT_INTERVAL_SECONDS = 0.1
_MEASUREMENT = DtypeConstraint(lambda dtype: dtype.is_numeric() or dtype == pl.Boolean, "numbers or booleans")


@dataclass(frozen=True)
class SeriesQuery:
    """The validated columns of a source that hold the values, their order and the groups."""

    source: Source
    columns: list[str]
    order_by: str | None
    by: list[str]

    @classmethod
    def resolve(cls, source: Source, columns: Columns, order_by: str | None, by: Columns) -> Self:
        source.require_local()
        operation, schema = source.operation, source.schema
        if order_by is not None:
            check_string(operation, "order_by", order_by)
            select_columns(operation, schema, order_by, SCALAR)
        group_names = [] if by is None else select_columns(operation, schema, by, SCALAR)
        selected_names = select_columns(operation, schema, columns, _MEASUREMENT)
        names = [name for name in selected_names if name != order_by and name not in group_names]
        if not names:
            raise ColumnError(f"{operation}: no numeric column is selected besides order_by and by. Select one.")
        return cls(source, names, order_by, group_names)

    def build_schema(self, statistic_names: Sequence[str]) -> Schema:
        """The schema of `OrderedSeries.tabulate_intervals`."""
        schema = self.source.schema
        fields = [(name, schema[name]) for name in self.by] + [("start", pl.Int64()), ("end", pl.Int64())]
        if self.order_by is not None:
            fields += [(f"{self.order_by}_{bound}", schema[self.order_by]) for bound in ("min", "max")]
        fields += [(name, pl.Float64()) for name in statistic_names]
        check_names_available(self.source.operation, (), [name for name, _ in fields], "Rename the by column.")
        return dict(fields)

    def read_series(self) -> OrderedSeries:
        operation = self.source.operation
        key_names = list(dict.fromkeys(self.by + ([] if self.order_by is None else [self.order_by])))
        # Positional names keep patterns such as "^a$" out of the Polars calls below.
        aliases = {name: str(index) for index, name in enumerate(key_names + self.columns)}
        query = self.source.to_lazy_frame().select(
            (TypedColumn.from_schema(self.source.schema, name).nan_to_null() if name in key_names else col(name)).alias(
                alias
            )
            for name, alias in aliases.items()
        )
        with translate_query_errors(operation):
            frame = query.collect(engine=choose_engine("in-memory"))
        if frame.height > MAX_ROWS:
            raise LimitError(f"{operation}: the input has more than {MAX_ROWS:,} rows. Aggregate or filter it first.")
        if self.order_by is not None and (missing_count := frame[aliases[self.order_by]].null_count()):
            raise DataError(
                f"{operation}: order_by column {self.order_by!r} has {missing_count:,} missing values, so the order "
                "of their rows is undefined. Fill them, or drop the rows."
            )
        if self.by or (key_names and not frame["0"].is_sorted()):
            frame = frame.sort([aliases[name] for name in key_names], maintain_order=True, nulls_last=True)
        sizes = np.full(min(frame.height, 1), frame.height)
        if self.by:
            runs = frame.select(pl.struct(aliases[name] for name in self.by).rle().struct.field("len"))
            sizes = runs.to_series().to_numpy()
        return OrderedSeries(self, {name: frame[alias] for name, alias in aliases.items()}, compute_offsets(sizes))


@dataclass(frozen=True)
class OrderedSeries:
    """The rows of a `SeriesQuery`, sorted by group and then by order."""

    query: SeriesQuery
    columns: Mapping[str, pl.Series]
    group_offsets: Ints

    def list_groups(self) -> list[tuple[int, int]]:
        """The (start, end) rows of each group."""
        return list(pairwise(self.group_offsets.tolist()))

    def describe_group(self, row: int) -> str:
        return ", ".join(f"{name}={self.columns[name][row]!r}" for name in self.query.by)

    def extract_values(self, name: str) -> tuple[Floats, float]:
        """The column minus an origin that keeps large integers distinct, and that origin. Missing values are NaN."""
        series, origin = self.columns[name], 0
        if is_wide_integer(series.dtype):
            median = int(series.cast(pl.Float64).median() or 0)  # type: ignore[arg-type]
            origin = series.min() if abs(median) >= MAX_EXACT_FLOAT_INTEGER else 0  # type: ignore[assignment]
        if origin:
            values = TypedColumn(name, pl.first(), series.dtype).to_float(origin)
            series = series.to_frame().select(values).to_series()
        return series.cast(pl.Float64).to_numpy(), float(origin)

    def tabulate_intervals(self, intervals: Ints, statistics: Sequence[Floats], schema: Schema) -> pl.DataFrame:
        """A row per (start, end) of `intervals`: its group, indices in the group, order range and `statistics`."""
        starts, ends = intervals.T
        group_starts = self.group_offsets[np.searchsorted(self.group_offsets, starts, "right") - 1]
        columns = [self.columns[name].gather(starts) for name in self.query.by]
        columns += [pl.Series(starts - group_starts), pl.Series(ends - group_starts)]
        if self.query.order_by is not None:
            columns += [self.columns[self.query.order_by].gather(rows) for rows in (starts, ends - 1)]
        columns += [pl.Series(values, nan_to_null=True) for values in statistics]
        return pl.DataFrame(dict(zip(schema, columns, strict=True)))


@contextmanager
def track_search(operation: str, total_rows: int | None) -> Iterator[ReportProgress]:
    """Yield a function that advances the progress bar, and raises a pending `KeyboardInterrupt`."""
    last_check = time.monotonic()
    with show_progress(operation, total_rows, "rows") as advance_bar:

        def report_progress(row_count: float) -> None:
            nonlocal last_check
            advance_bar(row_count)
            if time.monotonic() - last_check > _INTERRUPT_INTERVAL_SECONDS:
                check_interrupt()
                last_check = time.monotonic()

        yield report_progress
