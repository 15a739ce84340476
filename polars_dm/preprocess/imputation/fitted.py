"""Fitted imputation: fill values, overall and by group."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any, Literal, cast

import polars as pl

from polars_dm.core.column_step import ColumnTransform, FittedColumns
from polars_dm.core.columns import col, make_temporary_prefix
from polars_dm.core.conditions import Condition
from polars_dm.core.decimals import is_narrow_float
from polars_dm.core.dtypes import is_string_like, is_wide_integer
from polars_dm.core.expressions import lookup, raise_where
from polars_dm.core.schema import Field, validate_and_cast_columns
from polars_dm.core.serialization import check_invariant
from polars_dm.core.series import cast_to_exact_floats, find_present, has_nans
from polars_dm.core.step import FittedStep, OutputColumn, SummaryRow
from polars_dm.core.typed_column import TypedColumn

type ImputationStrategy = Literal["mean", "median", "mode", "constant"]


def detect_precision_loss(column: TypedColumn) -> pl.Expr | None:
    """Whether a cast to Float64 changes each value; `None` if the cast is lossless for the dtype."""
    if is_wide_integer(column.dtype):
        converted = column.expr.cast(pl.Float64)
    elif isinstance(column.dtype, pl.Decimal) and column.dtype.precision > 15:
        # The shortest decimal string of the float nearest 0.1 is "0.1", which counts as lossless.
        converted = column.expr.cast(pl.Float64).cast(pl.String)
    else:
        return None
    return converted.cast(column.dtype, strict=False).ne_missing(column.expr)


def format_precision_error(operation: str, name: str) -> str:
    return (
        f"{operation}: column {name!r} holds numbers that Float64 would change. "
        'Use strategy="mode" or an integer constant, or cast the column to Float64 first.'
    )


def fill_missing(column: TypedColumn, fill: pl.Expr, fill_dtype: pl.DataType) -> pl.Expr:
    """The column with its missing values replaced by `fill`."""
    values = column.nan_to_null()
    if fill_dtype.is_float() and not column.dtype.is_float():
        values = column.to_float()
        if (is_lossy := detect_precision_loss(column)) is not None:
            values += raise_where(is_lossy, pl.lit(format_precision_error("impute", column.name))).fill_null(0)
    elif is_string_like(fill_dtype) and is_string_like(column.dtype):
        fill = fill.cast(column.dtype)
    elif column.training_dtype is not None:
        column = column.cast_to_common_dtype(fill_dtype)
        values, fill = column.nan_to_null(), fill.cast(column.dtype)
    if column.dtype.is_float():
        # One pass replaces both null and NaN, which Polars orders above infinity.
        return pl.when(column.expr <= math.inf).then(column.expr).otherwise(fill)
    return values.fill_null(fill)


def _fill_series(values: pl.Series, fills: pl.Series) -> pl.Series | None:
    """`fill_missing` for one fill value, or one per row. None if that would need more than an exact cast."""
    if values.dtype != fills.dtype:
        numbers = cast_to_exact_floats(values) if values.dtype.is_integer() and fills.dtype == pl.Float64 else None
        return None if numbers is None else _fill_series(numbers, fills)
    if not values.has_nulls() and not has_nans(values):
        return values
    return values.zip_with(find_present(values), fills)


def _widen_on_overflow(column: TypedColumn, fills: pl.Series) -> TypedColumn:
    """A narrow float column as Float64 if its dtype would turn one of `fills` into infinity."""
    if is_narrow_float(column.dtype) and fills.dtype != column.dtype:
        numbers = fills.cast(pl.Float64)
        if (numbers.cast(column.dtype).is_infinite() & numbers.is_finite()).any():
            return column.widen_narrow_float()
    return column


@dataclass(frozen=True, eq=False)
class Fill(ColumnTransform, tag="fill"):
    strategy: ImputationStrategy
    value: pl.Series
    """One value of the result dtype; null if the training column had only missing values."""

    def __post_init__(self) -> None:
        check_invariant(len(self.value) == 1, f"value must have length 1, got {len(self.value)}")

    def is_compatible(self, field: Field) -> bool:
        return field.accepts_dtype(self.value.dtype)

    def describe_output(self, field: Field) -> OutputColumn:
        return OutputColumn(field, "correct")

    def transform_column(self, column: TypedColumn) -> pl.Expr:
        if self.value.dtype == pl.Null:
            return column.nan_to_null()
        return fill_missing(_widen_on_overflow(column, self.value), pl.lit(self.value).first(), self.value.dtype)

    def transform_series(self, values: pl.Series) -> pl.Series | None:
        return _fill_series(values, self.value)

    def list_statistics(self) -> Iterable[tuple[str, Any]]:
        return [(self.strategy, self.value[0])]

    def invert_condition(self, condition: Condition, field: Field) -> Condition:
        inverted = replace(condition, missing=condition.match_values(self.value)[0])
        if field.dtype == pl.Null:
            return inverted
        if isinstance(field.dtype, pl.Decimal) and self.value.dtype.is_float():
            unit = 10**field.dtype.scale
            intervals = ((_to_units(low, unit), _to_units(high, unit)) for low, high in condition.intervals)
            inverted = replace(inverted, intervals=tuple(intervals))
        return replace(inverted, field=replace(field, kind=condition.field.kind))


def _to_units(number: float | None, unit: int) -> float | None:
    return number if number is None or math.isinf(number) else math.floor(Fraction(str(number)) * unit)


@dataclass(frozen=True, eq=False)
class GroupFills(FittedStep, tag="group_fills"):
    """A fill value per column and group. An unseen or all-missing group gets the overall fill value."""

    overall: FittedColumns
    keys: tuple[Field, ...]
    groups: tuple[pl.Series, ...]
    """For each key, its value in each group."""
    fills: tuple[pl.Series, ...]
    """For each column, its fill value in each group."""
    by_class: bool
    """Whether the key is the target, which only `transform_with_target` may read."""

    def __post_init__(self) -> None:
        check_invariant(all(isinstance(rule, Fill) for rule in self.overall.rules), "overall.rules needs tag 'fill'")
        check_invariant(self.keys and len(self.keys) == len(self.groups), "groups must have one series per key")
        lengths = {len(series) for series in (*self.groups, *self.fills)}
        check_invariant(len(lengths) == 1, f"groups and fills must have one length, got {lengths}")
        dtypes = [transform.value.dtype for transform in self._overall_fills]
        check_invariant([fills.dtype for fills in self.fills] == dtypes, f"fills must have the dtypes {dtypes}")
        for key, values in zip(self.keys, self.groups, strict=True):
            is_compatible = key.accepts_dtype(values.dtype) or key.dtype == pl.Null
            check_invariant(is_compatible, f"groups of {key.name!r} must be {key.dtype}, got {values.dtype}")

    @property
    def _overall_fills(self) -> Sequence[Fill]:
        return cast(Sequence[Fill], self.overall.rules)

    @property
    def operation(self) -> str:
        return self.overall.operation

    def get_input_fields(self) -> Sequence[Field]:
        return (*self.overall.fields, *(() if self.by_class else self.keys))

    def describe_outputs(self) -> Mapping[str, OutputColumn]:
        return self.overall.describe_outputs()

    def transform(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        return self.overall.transform(frame) if self.by_class else self.transform_with_target(frame)

    def transform_with_target(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        columns, keys = self.overall.read_inputs(frame), validate_and_cast_columns(self.operation, frame, self.keys)
        index_name = make_temporary_prefix(frame.collect_schema())
        outputs = []
        for column, overall, fills, table in zip(
            columns, self._overall_fills, self.fills, self._fill_tables, strict=True
        ):
            if fills.dtype == pl.Null or not len(fills):
                outputs.append(overall.transform_column(column))
            else:
                fill = lookup(table, col(index_name))
                outputs.append(fill_missing(_widen_on_overflow(column, fills), fill, fills.dtype))
        indexed = frame.with_columns(self._build_group_index(keys).alias(index_name))
        return self.overall.write_outputs(indexed, outputs).drop(index_name)

    def transform_eagerly(self, rows: pl.DataFrame, *, use_target: bool) -> pl.DataFrame | None:
        if self.by_class and not use_target:
            return self.overall.transform_eagerly(rows, use_target=False)
        if any(key.name not in rows or rows.get_column(key.name).dtype != key.dtype for key in self.keys):
            return None
        group_index = self._build_group_index([key.read_column(key.dtype) for key in self.keys])
        indices = rows.select(group_index).to_series().rechunk()

        def fill_column(index: int, values: pl.Series) -> pl.Series | None:
            return _fill_series(values, self._fill_tables[index][indices])

        outputs = [output for output in self.overall.map_series(rows, fill_column) if output is not None]
        return self.overall.write_series(rows, outputs) if len(outputs) == len(self.fills) else None

    @cached_property
    def _fill_tables(self) -> list[pl.Series]:
        """For each column, the fill values by group index."""
        pairs = zip(self.fills, self._overall_fills, strict=True)
        return [fills.clone().append(overall.value).rechunk() for fills, overall in pairs]

    def _build_group_index(self, keys: Sequence[TypedColumn]) -> pl.Expr:
        """Each row's group index; the group count for an unseen group."""
        group_count = len(self.groups[0])
        if len(keys) == 1 and not self.groups[0].has_nulls():
            return keys[0].to_category_codes(self.groups[0]).fill_null(group_count)
        row_codes, group_codes = pl.lit(0, pl.Int64), pl.zeros(group_count, pl.Int64, eager=True)
        for key, values in zip(keys, self.groups, strict=True):
            levels = values.drop_nulls().unique()
            key_codes = pl.select(_encode_key(TypedColumn("", pl.lit(values), values.dtype), levels)).to_series()
            group_codes = group_codes * (len(levels) + 1) + key_codes
            # Renumbering the combinations after each key prevents overflow.
            first = group_codes.arg_unique()
            row_codes = row_codes * (len(levels) + 1) + _encode_key(key, levels)
            row_codes = row_codes.replace_strict(group_codes[first], first, default=None, return_dtype=pl.Int64)
            group_codes = group_codes.replace_strict(group_codes[first], first, return_dtype=pl.Int64)
        return row_codes.fill_null(group_count)

    def list_summary_rows(self) -> Iterable[SummaryRow]:
        note = " (use_target=True only)" if self.by_class else ""
        names = [
            ", ".join(f"{key.name} = {value}" for key, value in zip(self.keys, group, strict=True))
            for group in zip(*self.groups, strict=True)
        ]
        for overall, fills in zip(self.overall.list_summary_rows(), self.fills, strict=True):
            yield overall
            for name, fill in zip(names, fills, strict=True):
                yield SummaryRow(overall.column, f"{overall.statistic} where {name}{note}", fill)

    def invert_condition(self, condition: Condition) -> Condition:
        inverted = self.overall.invert_condition(condition)
        for field, fills in zip(self.overall.fields, self.fills, strict=True):
            if not self.by_class and field.name + (self.overall.suffix or "") == condition.field.name:
                return replace(inverted, missing=inverted.missing or any(condition.match_values(fills)))
        return inverted


def _encode_key(key: TypedColumn, levels: pl.Series) -> pl.Expr:
    """The index in `levels`; `len(levels)` for a missing value, and null for an unseen one."""
    codes = key.to_category_codes(levels)
    return pl.when(key.nan_to_null().is_null()).then(len(levels)).otherwise(codes).cast(pl.Int64)
