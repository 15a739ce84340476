"""The fitted transform of every binning method: edges, and each bin's output."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import compress, pairwise
from typing import Any, Literal

import numpy as np
import polars as pl

from polars_dm.core.column_step import ColumnTransform
from polars_dm.core.conditions import Condition, Interval
from polars_dm.core.decimals import is_narrow_float
from polars_dm.core.expressions import lookup
from polars_dm.core.schema import Field
from polars_dm.core.serialization import check_invariant
from polars_dm.core.series import cast_to_exact_floats
from polars_dm.core.step import OutputColumn
from polars_dm.core.typed_column import TypedColumn, to_physical_series
from polars_dm.stats.binning.edges import convert_integer_edges, floor_edges, widen_physical_values
from polars_dm.stats.centering import needs_origin

type BinOutput = Literal["index", "interval", "mean", "median", "boundary"]

SMOOTHING_OUTPUTS = ("mean", "median", "boundary")

_MAX_SEARCHED_ROWS = 2_048
"""Above this row count, Polars finds the bins faster than NumPy."""


@dataclass(frozen=True, eq=False)
class Bins(ColumnTransform, tag="bins"):
    """Right-closed intervals, of which the outer two are unbounded."""

    dtype: pl.DataType
    """The column's dtype in training."""
    edges: pl.Series
    """Ascending physical values. A repeated edge defines an empty bin."""
    first: int
    """The index of the lowest bin."""
    output: BinOutput | Literal["label"]
    values: pl.Series | None = None
    """Each bin's label, interval string, mean, median or lower boundary."""
    highs: pl.Series | None = None
    """Each bin's upper boundary."""

    def __post_init__(self) -> None:
        edges, output = self.edges, self.output
        check_invariant(edges.dtype.is_numeric(), f"edges must be numeric, got {edges.dtype}")
        is_finite = not edges.has_nulls() and all(map(math.isfinite, edges.to_list()))
        check_invariant(is_finite and edges.is_sorted(), "edges must be non-null, finite and ascending")
        check_invariant(0 <= self.first < 2**30, f"first must be in [0, 2**30), got {self.first}")
        check_invariant((self.values is None) == (output == "index"), f"values does not match {output=}")
        check_invariant((self.highs is not None) == (output == "boundary"), f"highs does not match {output=}")
        for table in self._tables:
            check_invariant(len(table) == len(edges) + 1, f"values and highs need {len(edges) + 1} entries")
            check_invariant(output in SMOOTHING_OUTPUTS or not table.has_nulls(), "values has a null label")

    @property
    def _tables(self) -> list[pl.Series]:
        return [table for table in (self.values, self.highs) if table is not None]

    def is_compatible(self, field: Field) -> bool:
        tables = self._tables if self.output in SMOOTHING_OUTPUTS else []
        return field.kind == "continuous" and all(field.accepts_dtype(table.dtype) for table in tables)

    def describe_output(self, field: Field) -> OutputColumn:
        return OutputColumn(field, "smooth" if self.output in SMOOTHING_OUTPUTS else "define")

    def transform_column(self, column: TypedColumn) -> pl.Expr:
        edges, outputs = self._lookup_table
        index = column.count_edges_below(edges)
        if outputs is None:
            return index.cast(pl.Int32) + self.first if self.first else index.cast(pl.Int32)
        result = lookup(outputs, index)
        if not outputs.has_nulls():
            return result
        # Values in a bin without a finite training value stay unchanged.
        column = column.cast_to_common_dtype(outputs.dtype)
        dtype = outputs.dtype if column.dtype == pl.Null else column.dtype
        return result.cast(dtype).fill_null(column.nan_to_null().cast(dtype))

    def transform_series(self, values: pl.Series) -> pl.Series | None:
        edges, outputs = self._lookup_table
        if len(values) > _MAX_SEARCHED_ROWS or edges.dtype != pl.Float64 or is_narrow_float(values.dtype):
            return None
        if (numbers := cast_to_exact_floats(values)) is None or (outputs is not None and outputs.has_nulls()):
            return None
        array = numbers.to_numpy()
        index = edges.to_numpy().searchsorted(array) + (self.first if outputs is None else 0)
        indices = pl.Series(np.where(np.isnan(array), np.nan, index), nan_to_null=True)
        return indices.cast(pl.Int32) if outputs is None else outputs.gather(indices.cast(pl.UInt32))

    @cached_property
    def _lookup_table(self) -> tuple[pl.Series, pl.Series | None]:
        """The edges at which the output changes, and the outputs between them.

        Boundary smoothing splits each bin at the decimal midpoint of its boundaries; a tie takes the lower.
        """
        if self.values is None or self.highs is None:
            return self.edges, self.values
        lows, highs = (widen_physical_values(to_physical_series(table), table.dtype) for table in self._tables)
        bounds = [None, *(Fraction(str(edge)) for edge in self.edges), None]
        exact_edges: list[Fraction] = []
        for low, high, (start, end) in zip(lows, highs, pairwise(bounds), strict=True):
            midpoint = Fraction(0) if None in (low, high) else (Fraction(str(low)) + Fraction(str(high))) / 2
            if isinstance(low, float) and low < high <= float(midpoint):
                midpoint = Fraction(str(low))
            # Rounding can move an empty bin's value outside the bin.
            midpoint = midpoint if start is None else max(midpoint, start)
            exact_edges += [midpoint] if end is None else [min(midpoint, end), end]
        if lows.dtype.is_float() or not needs_origin(*exact_edges):
            edges = pl.Series([float(edge) for edge in exact_edges])
        else:
            edges = floor_edges(exact_edges, self.dtype)
        interleaved = np.arange(2 * len(lows)).reshape(2, -1).T.ravel()
        return edges, pl.concat([self.values, self.highs]).gather(interleaved)

    def list_statistics(self) -> Iterable[tuple[str, Any]]:
        edges = self.edges.unique(maintain_order=True)
        yield "bins", len(edges) + 1
        if not edges.dtype.is_float():
            edges = pl.select(convert_integer_edges(pl.lit(edges), self.dtype)).to_series()
        yield from (("edge", edge) for edge in edges)
        if self.values is not None and self.output in SMOOTHING_OUTPUTS:
            tables = {self.output: self.values} if self.highs is None else {"min": self.values, "max": self.highs}
            for index in [*self.edges.arg_unique(), len(self.edges)]:
                yield from ((f"{name} of bin {self.first + index}", table[index]) for name, table in tables.items())

    def invert_condition(self, condition: Condition, field: Field) -> Condition:
        if field.kind != "continuous" or (self.values is not None and self.values.has_nulls()):
            return condition
        intervals: list[Interval] = []
        for lower, upper in self._find_matching_intervals(condition.match_values):
            if lower is not None and upper is not None and lower >= upper:
                continue
            if intervals and intervals[-1][1] == lower:
                lower = intervals.pop()[0]
            intervals.append((lower, upper))
        return Condition(field, tuple(intervals), missing=condition.missing)

    def _find_matching_intervals(self, predicate: Callable[[pl.Series], list[bool]]) -> list[Interval]:
        """The input intervals whose output satisfies `predicate`."""
        edges, outputs = self._lookup_table
        if outputs is None:
            outputs = pl.int_range(len(edges) + 1, eager=True) + self.first
        if self.highs is not None and not (self.dtype.is_float() or self.dtype.is_integer()):
            # A condition on a Decimal or temporal column has integer bounds.
            edges = edges.floor().cast(pl.Int128)
        return list(compress(pairwise([None, *edges, None]), predicate(outputs)))
