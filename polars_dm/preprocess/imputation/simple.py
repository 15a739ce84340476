"""Imputation with a statistic or a constant."""

import contextlib
from abc import abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any, ClassVar, cast

import numpy as np
import polars as pl

from polars_dm.core.column_step import ColumnStep, FittedColumns
from polars_dm.core.columns import Columns, DtypeConstraint, Schema, select_columns
from polars_dm.core.dtypes import CONTINUOUS, SCALAR, is_continuous
from polars_dm.core.errors import DataError, OptionError
from polars_dm.core.schema import Field
from polars_dm.core.source import Source
from polars_dm.core.step import Effect, FittedStep
from polars_dm.core.typed_column import TypedColumn, defer_nan_to_null
from polars_dm.core.validation import check_choice, check_target, raise_invalid_option
from polars_dm.preprocess.imputation.fitted import (
    Fill,
    GroupFills,
    ImputationStrategy,
    detect_precision_loss,
    fill_missing,
    format_precision_error,
)
from polars_dm.stats.aggregation import name_expressions, sum_counts
from polars_dm.stats.central_tendency import (
    CentralTendency,
    build_center_expression,
    compute_centers,
    compute_series_center,
    get_center_dtype,
)


@dataclass(frozen=True, kw_only=True)
class _ImputeCenter(ColumnStep):
    """Imputes a column's mean, median or mode, overall or by group."""

    has_statistics = True
    fills_missing = True
    by_class: ClassVar[bool] = False

    @abstractmethod
    def get_statistic(self, dtype: pl.DataType) -> CentralTendency: ...

    @abstractmethod
    def get_group_columns(self) -> Columns: ...

    def get_effect(self) -> Effect:
        return "correct"

    def _select_key_names(self, schema: Schema, reserved: Collection[str] = ()) -> list[str]:
        by = self.get_group_columns()
        return [] if by is None else select_columns(self.operation, schema, by, SCALAR, reserved)

    def list_group_keys(self, schema: Schema, reserved: Collection[str]) -> Sequence[str]:
        return [] if self.by_class else self._select_key_names(schema, reserved)

    def _build_keys(self, schema: Schema) -> list[pl.Expr]:
        by = self.get_group_columns()
        if schema or by is None:
            return [TypedColumn.from_schema(schema, name).nan_to_null() for name in self._select_key_names(schema)]
        return [defer_nan_to_null(key) for key in ([by] if isinstance(by, str | pl.Expr) else by)]

    def select_inputs(self, schema: Schema, reserved: Collection[str]) -> list[TypedColumn]:
        return super().select_inputs(schema, {*reserved, *self._select_key_names(schema, reserved)})

    def build_inline_expression(self, column: TypedColumn, schema: Schema) -> pl.Expr:
        if column.dtype == pl.Null:
            return column.expr
        statistic = self.get_statistic(column.dtype)
        fill = build_center_expression(statistic, column, is_streaming=bool(schema))
        if keys := self._build_keys(schema):
            group_fill = build_center_expression(statistic, column).over(keys)
            fill = (pl.when(keys[0].is_not_null()).then(group_fill) if self.by_class else group_fill).fill_null(fill)
        return fill_missing(column, fill, get_center_dtype(statistic, column.dtype))

    def _compute_fill_tables(
        self, source: Source, columns: Sequence[TypedColumn], by: Sequence[pl.Expr]
    ) -> dict[str, pl.DataFrame]:
        """`compute_centers` by column name, skipping columns of dtype Null."""
        tables: dict[str, pl.DataFrame] = {}
        typed = [column for column in columns if column.dtype != pl.Null]
        for statistic in dict.fromkeys(self.get_statistic(column.dtype) for column in typed):
            selected = {column.name: column for column in typed if self.get_statistic(column.dtype) == statistic}
            tables |= zip(selected, compute_centers(source, statistic, list(selected.values()), by), strict=True)
        return tables

    def fit_series(self, values: pl.Series) -> Fill | None:
        statistic = self.get_statistic(values.dtype)
        center = compute_series_center(statistic, values)
        return None if center is None else Fill(statistic, center)

    def fit_columns(self, source: Source, columns: Sequence[TypedColumn]) -> Sequence[Fill]:
        tables = self._compute_fill_tables(source, columns, ())
        values = [tables[column.name]["value"] if column.name in tables else pl.Series() for column in columns]
        fills = [
            Fill(self.get_statistic(column.dtype), value if len(value) else value.clear(1))
            for column, value in zip(columns, values, strict=True)
        ]
        return _check_precision(source, columns, fills)

    def fit(self, source: Source, reserved: Collection[str]) -> FittedStep:
        schema = source.schema
        names = self._select_key_names(schema, reserved)
        overall = cast(FittedColumns, super().fit(source, reserved))
        by = [TypedColumn.from_schema(schema, name).to_levels() for name in names]
        columns = [TypedColumn.from_schema(schema, field.name) for field in overall.fields]
        tables = self._compute_fill_tables(source, columns, by) if by else {}
        if not tables:
            return overall
        keys = list(name_expressions("key", by))
        groups = (
            pl.concat(pl.DataFrame(table.get_columns()[:-1]) for table in tables.values())
            .unique()
            .sort(keys, nulls_last=True)
        )
        groups = groups.drop_nulls() if self.by_class else groups
        fills = tuple(
            _align_to_groups(groups, tables.get(column.name), cast(Fill, transform).value)
            for column, transform in zip(columns, overall.rules, strict=True)
        )
        fields = tuple(Field.from_schema(schema, name) for name in names)
        return GroupFills(overall, fields, tuple(groups), fills, self.by_class)

    def fit_transform(self, source: Source) -> Source:
        return self.fit(source, self.get_reserved_columns()).transform_source(source, use_target=True)


def _align_to_groups(groups: pl.DataFrame, table: pl.DataFrame | None, overall: pl.Series) -> pl.Series:
    if table is None:
        return overall.clear(groups.height)
    if not all(key.equals(table[key.name]) for key in groups):
        table = groups.join(table, on=groups.columns, how="left", nulls_equal=True, maintain_order="left")
    fills = table["value"]
    return fills.fill_null(pl.lit(overall).first()) if fills.has_nulls() else fills


def _check_precision(source: Source, columns: Sequence[TypedColumn], fills: Sequence[Fill]) -> Sequence[Fill]:
    """Return `fills`, or raise `DataError` if one needs a cast to Float64 that changes a value."""
    checks = {
        column.name: is_lossy.any()
        for column, fill in zip(columns, fills, strict=True)
        if fill.value.dtype.is_float() and (is_lossy := detect_precision_loss(column)) is not None
    }
    for name, is_changed in zip(checks, sum_counts(source, list(checks.values())), strict=True):
        if is_changed:
            raise DataError(format_precision_error(source.operation, name))
    return fills


@dataclass(frozen=True, kw_only=True)
class _Impute(_ImputeCenter):
    operation = "impute"

    strategy: CentralTendency
    by: Columns

    def get_dtype_constraint(self) -> DtypeConstraint:
        if self.strategy == "mode":
            return SCALAR
        return DtypeConstraint(is_continuous, f'{CONTINUOUS.description} (or else strategy="mode")')

    def get_statistic(self, dtype: pl.DataType) -> CentralTendency:
        return self.strategy

    def get_group_columns(self) -> Columns:
        return self.by


@dataclass(frozen=True, kw_only=True)
class ImputeClassMean(_ImputeCenter):
    operation = "impute_class_mean"
    by_class = True

    target: str | pl.Expr | None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_target(self.operation, self.target)

    def get_reserved_columns(self) -> Collection[str]:
        return [cast(str, self.target)]

    def get_dtype_constraint(self) -> DtypeConstraint:
        return SCALAR

    def get_statistic(self, dtype: pl.DataType) -> CentralTendency:
        return "mean" if is_continuous(dtype) else "mode"

    def get_group_columns(self) -> Columns:
        return self.target


@dataclass(frozen=True, kw_only=True)
class _ImputeConstant(ColumnStep):
    operation = "impute"

    value: Any

    def get_dtype_constraint(self) -> DtypeConstraint:
        field = Field.from_schema({"": pl.Series([self.value]).dtype}, "")
        return DtypeConstraint(field.accepts_dtype, f"values of the same kind as {self.value!r}")

    def _build_fill(self, column: TypedColumn) -> Fill:
        constant, dtype = pl.Series([self.value]), column.dtype
        if dtype == pl.Null:
            return Fill("constant", constant)
        if dtype.is_integer() and self.value % 1:
            return Fill("constant", constant.cast(pl.Float64))
        with contextlib.suppress(pl.exceptions.PolarsError):
            fill = constant.cast(dtype)
            if dtype.is_float():
                is_lossless = fill.is_finite()[0] == constant.cast(pl.Float64).is_finite()[0]
            else:
                zones_match = _has_time_zone(dtype) == _has_time_zone(constant.dtype)
                is_lossless = zones_match and fill.cast(constant.dtype).equals(constant)
            if is_lossless:
                return Fill("constant", fill)
        raise OptionError(
            f"{self.operation}: column {column.name!r} is {dtype}, which cannot represent value={self.value!r}. "
            "Cast the column, or choose another value."
        )

    def build_inline_expression(self, column: TypedColumn, schema: Schema) -> pl.Expr:
        return self._build_fill(column).transform_column(column)

    def fit_columns(self, source: Source, columns: Sequence[TypedColumn]) -> Sequence[Fill]:
        return _check_precision(source, columns, [self._build_fill(column) for column in columns])


def _has_time_zone(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.Datetime) and dtype.time_zone is not None


def build_impute_step(
    columns: Columns, strategy: ImputationStrategy, value: Any, by: Columns, suffix: str | None
) -> ColumnStep:
    check_choice("impute", "strategy", strategy, ImputationStrategy)
    if strategy != "constant":
        if value is not None:
            raise OptionError(f"impute: value={value!r} requires strategy='constant', got {strategy!r}.")
        return _Impute(columns=columns, suffix=suffix, strategy=strategy, by=by)
    if by is not None:
        raise OptionError(f"impute: strategy='constant' requires by=None, got {by!r}.")
    value = value.item() if isinstance(value, np.generic) else value
    if not isinstance(value, str | int | float | Decimal | date | time | timedelta) or value != value:
        raise_invalid_option("impute", "value", value, "a number, string, boolean, date, time or duration")
    return _ImputeConstant(columns=columns, suffix=suffix, value=value)
