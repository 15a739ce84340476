"""Lossless downcasting to the smallest dtypes."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import polars as pl

from polars_dm.core.columns import Columns, DtypeConstraint, select_columns
from polars_dm.core.dtypes import get_integer_range
from polars_dm.core.errors import DtypeError
from polars_dm.core.expressions import raise_where
from polars_dm.core.parallel import choose_engine
from polars_dm.core.schema import Field, validate_and_cast_columns
from polars_dm.core.serialization import check_invariant
from polars_dm.core.source import Source
from polars_dm.core.step import FittedStep, Step, SummaryRow
from polars_dm.core.typed_column import TypedColumn
from polars_dm.preprocess.column_selection import check_categories, collect_distinct_levels, list_explicit_names

MAX_CATEGORIES = 65_536

_COMPACTABLE = DtypeConstraint(
    lambda dtype: dtype.is_integer() or dtype.is_float() or dtype == pl.String, "integers, floats or strings"
)
_INTEGER_DTYPES = (pl.Int8(), pl.UInt8(), pl.Int16(), pl.UInt16(), pl.Int32(), pl.UInt32(), pl.Int64(), pl.UInt64())
_BITS: dict[pl.DataType, int] = {dtype: 8 << index // 2 for index, dtype in enumerate(_INTEGER_DTYPES)}
_BITS |= {pl.Float16(): 16, pl.Float32(): 32, pl.Float64(): 64}
_PROBE_ROW_COUNT = 256


@dataclass(frozen=True)
class Compact(Step):
    operation = "compact"

    columns: Columns

    def fit(self, source: Source, reserved: Collection[str]) -> FittedStep:
        names = select_columns(self.operation, source.schema, self.columns, _COMPACTABLE, reserved)
        columns = [TypedColumn.from_schema(source.schema, name) for name in names]
        row_count, dtypes = _select_numeric_dtypes(source, [column for column in columns if column.dtype.is_numeric()])
        string_columns = [column for column in columns if column.dtype == pl.String]
        max_level_count = min(row_count // 2, MAX_CATEGORIES)
        all_levels = collect_distinct_levels(source, string_columns, max_level_count)
        for column, levels in zip(string_columns, all_levels, strict=True):
            # As Categorical, numeric strings would bypass the models' check for them.
            with suppress(DtypeError):
                check_categories(source, column.name, levels, list_explicit_names(self.columns))
                if row_count and len(levels) <= max_level_count:
                    dtypes[column.name] = pl.Categorical()
        changed = [name for name in names if name in dtypes]
        fields = tuple(Field.from_schema(source.schema, name) for name in changed)
        return FittedCompact(fields, tuple(dtypes[name] for name in changed))


def _is_lossless_cast(values: pl.Expr, dtype: pl.DataType, narrow_dtype: pl.DataType) -> pl.Expr:
    """Whether each value is unchanged by a round trip through `narrow_dtype`."""
    return values.cast(narrow_dtype, strict=False).cast(dtype, strict=False).eq_missing(values)


def _holds_range(dtype: pl.DataType, low: float, high: float) -> bool:
    minimum, maximum = get_integer_range(dtype)
    return minimum <= low and high <= maximum


def _select_numeric_dtypes(source: Source, columns: Sequence[TypedColumn]) -> tuple[int, dict[str, pl.DataType]]:
    """The row count, and the new dtype of each column that has a smaller one."""
    checks = {}
    for i, column in enumerate(columns):
        if column.dtype.is_float():
            checks[f"integer{i}"] = (column.expr.is_finite() & (column.expr.floor() == column.expr)).all()
            checks[f"float32_{i}"] = _is_lossless_cast(column.expr, column.dtype, pl.Float32()).all()
    if checks and (frame := source.materialized_frame) is not None:
        # Most measurements fail both checks in their first rows, and then need no full scan.
        probe = frame.lazy().head(_PROBE_ROW_COUNT).select(**checks).collect(engine=choose_engine())
        checks = {name: check for name, check in checks.items() if probe[name][0]}
    ranges: dict[str, pl.Expr] = {}
    for i, column in enumerate(columns):
        if column.dtype.is_integer() or {f"integer{i}", f"float32_{i}"} & checks.keys():
            ranges |= {f"low{i}": column.expr.nan_min(), f"high{i}": column.expr.nan_max()}
    totals = source.aggregate(lambda partition: partition.select(rows=pl.len().cast(pl.Int64), **checks, **ranges))
    passed = {name for name in checks if totals[name].all()}
    dtypes = {}
    for i, column in enumerate(columns):
        if f"low{i}" not in ranges or totals[f"low{i}"].null_count() == totals.height:
            continue
        options: list[pl.DataType] = [pl.Float32()] if f"float32_{i}" in passed else []
        if column.dtype.is_integer() or f"integer{i}" in passed:
            low, high = min(totals[f"low{i}"].drop_nulls()), max(totals[f"high{i}"].drop_nulls())
            options = [dtype for dtype in _INTEGER_DTYPES if _holds_range(dtype, low, high)] + options
        best = min(options, key=_BITS.__getitem__, default=None)
        if best is not None and _BITS[best] < _BITS.get(column.dtype, 128):
            dtypes[column.name] = best
    return int(totals["rows"].sum()), dtypes


@dataclass(frozen=True, eq=False)
class FittedCompact(FittedStep, tag="compact"):
    fields: tuple[Field, ...]
    dtypes: tuple[pl.DataType, ...]

    changes_values = False

    def __post_init__(self) -> None:
        count = len(self.fields)
        check_invariant(len(self.dtypes) == count, f"compact has {len(self.dtypes)} dtypes for {count} fields")
        for field, dtype in zip(self.fields, self.dtypes, strict=True):
            is_valid = (dtype in _BITS or dtype == pl.Categorical) and field.accepts_dtype(dtype)
            check_invariant(is_valid, f"compact cannot cast {field.name!r} to {dtype}")

    def get_input_fields(self) -> Sequence[Field]:
        return self.fields

    def transform(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        columns = validate_and_cast_columns(self._tag, frame, self.fields)
        return frame.with_columns(map(_cast_or_raise, columns, self.dtypes, strict=True))

    def transform_training(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        return frame.with_columns(
            field.read_column(field.dtype).expr.cast(dtype).alias(field.name)
            for field, dtype in zip(self.fields, self.dtypes, strict=True)
        )

    def list_summary_rows(self) -> Iterable[SummaryRow]:
        return [SummaryRow(field.name, "dtype", dtype) for field, dtype in zip(self.fields, self.dtypes, strict=True)]


def _cast_or_raise(column: TypedColumn, dtype: pl.DataType) -> pl.Expr:
    """A cast that fails the query if it would change a value."""
    if dtype == pl.Categorical or column.dtype == dtype:
        return column.expr.cast(dtype).alias(column.name)
    values = column.expr if dtype.is_float() else column.nan_to_null()
    message = pl.concat_str(
        pl.lit(f"compact: column {column.name!r} has the value "),
        values.cast(pl.String),
        pl.lit(f", which {dtype} cannot hold. Leave the column out of compact, or fit on data with its range."),
    )
    failure = raise_where(_is_lossless_cast(values, column.dtype, dtype).not_(), message)
    return pl.coalesce(failure.cast(dtype), values.cast(dtype, strict=False)).alias(column.name)
