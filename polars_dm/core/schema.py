"""The training schema of a fitted object, and the validation of new data against it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from operator import methodcaller

import polars as pl

from polars_dm.core.columns import Schema, check_columns_exist, col
from polars_dm.core.dtypes import SCALAR, ColumnKind, get_column_kind, is_continuous, is_string_like
from polars_dm.core.errors import DtypeError, translate_query_errors
from polars_dm.core.parallel import choose_engine
from polars_dm.core.polars_compat import pipe_with_dtype
from polars_dm.core.serialization import check_invariant
from polars_dm.core.typed_column import TypedColumn


@dataclass(frozen=True)
class Field:
    """The name, dtype and kind of a training column."""

    name: str
    dtype: pl.DataType
    kind: ColumnKind

    def __post_init__(self) -> None:
        check_invariant(
            SCALAR.predicate(self.dtype) or self.dtype == pl.Null,
            f"{self.name!r} has the unsupported dtype {self.dtype}",
        )
        check_invariant(self.kind in (get_column_kind(self.dtype), "nominal"), f"{self.name!r} cannot be {self.kind}")

    @classmethod
    def from_schema(cls, schema: Schema, name: str, *, nominal: bool = False) -> Field:
        return cls(name, schema[name], "nominal" if nominal else get_column_kind(schema[name]))

    def accepts_dtype(self, dtype: pl.DataType) -> bool:
        """Whether new data of `dtype` is compatible with the training dtype."""
        return _get_dtype_family(dtype) == _get_dtype_family(self.dtype)

    def read_column(
        self, dtype: pl.DataType | None = None, *, exceeds_float_precision: bool = False, values: pl.Expr | None = None
    ) -> TypedColumn:
        """The column (or `values`) in new data. It keeps its `dtype`; its physical values are in training units.

        Without `dtype`, the result accepts any compatible dtype, and numeric columns are cast to Float64
        unless `exceeds_float_precision`. An incompatible `dtype` is read as all null, which
        `validate_and_cast_columns` has verified.
        """
        column, trained = col(self.name) if values is None else values, self.dtype
        if dtype == trained:
            return TypedColumn(self.name, column, trained)
        if trained == pl.Null or (dtype is not None and not self.accepts_dtype(dtype)):
            nulls = pl.when(column.is_null()).then(pl.lit(None, trained)).alias(self.name)
            return TypedColumn(self.name, nulls, trained)
        if isinstance(trained, pl.Categorical) and isinstance(dtype, pl.Categorical):
            return TypedColumn(self.name, column, dtype)
        if is_string_like(trained):
            return TypedColumn(self.name, column.cast(pl.String), pl.String())
        if trained in (pl.Boolean, pl.Time):
            return TypedColumn(self.name, column.cast(trained), trained)
        if dtype is None:
            if trained.is_numeric() and not exceeds_float_precision:
                return UnresolvedColumn(self.name, column.cast(pl.Float64), pl.Float64(), trained)
            return UnresolvedColumn(self.name, column, trained, trained)
        if isinstance(dtype, pl.Datetime) and (zone := _get_time_zone(trained)):
            column, dtype = column.dt.convert_time_zone(zone), pl.Datetime(dtype.time_unit, zone)
        return TypedColumn(self.name, column, dtype, trained)


class UnresolvedColumn(TypedColumn):
    """New data whose dtype is known only at query planning, when its expressions are built."""

    def nan_to_null(self) -> pl.Expr:
        return super().nan_to_null() if self.dtype.is_float() else self._defer(methodcaller("nan_to_null"))

    def to_float(self, origin: int = 0) -> pl.Expr:
        if self.dtype.is_float():
            return self.nan_to_null() - float(origin) if origin else self.nan_to_null()
        return self._defer(methodcaller("to_float", origin))

    def to_finite_float(self, origin: int = 0) -> pl.Expr:
        if self.dtype.is_float():
            return super().to_finite_float(origin)
        return self._defer(methodcaller("to_finite_float", origin))

    def to_physical(self) -> pl.Expr:
        return self._defer(methodcaller("to_physical"))

    def count_edges_below(self, edges: pl.Series) -> pl.Expr:
        return self._defer(methodcaller("count_edges_below", edges))

    def is_outside(self, low: float, high: float) -> pl.Expr:
        return self._defer(methodcaller("is_outside", low, high))

    def to_category_codes(self, levels: pl.Series) -> pl.Expr:
        return self._defer(methodcaller("to_category_codes", levels))

    def _defer(self, build: Callable[[TypedColumn], pl.Expr]) -> pl.Expr:
        assert self.training_dtype is not None
        return pipe_with_dtype(
            col(self.name), partial(_resolve_column, Field(self.name, self.training_dtype, "nominal"), build)
        )


def _resolve_column(
    field: Field, build: Callable[[TypedColumn], pl.Expr], values: pl.Expr, dtype: pl.DataType
) -> pl.Expr:
    if field.accepts_dtype(dtype):
        # `Pipeline.expr` substitutes another expression for the column.
        return build(field.read_column(dtype, values=values))
    if _is_instant(dtype) and _is_instant(field.dtype):
        raise _build_dtype_error("expr", field, dtype, "")
    # Valid if the column is all null, which cannot be checked here.
    return build(TypedColumn(field.name, values.cast(field.dtype), field.dtype))


def _is_instant(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.Date | pl.Datetime)


def _get_time_zone(dtype: pl.DataType) -> str | None:
    return dtype.time_zone if isinstance(dtype, pl.Datetime) else None


def _get_dtype_family(dtype: pl.DataType) -> object:
    if is_string_like(dtype):
        return "string"
    if dtype.is_numeric():
        return "numeric"
    if _is_instant(dtype):
        return "zoned" if _get_time_zone(dtype) else "naive"
    return dtype.base_type()


def _build_dtype_error(operation: str, field: Field, dtype: pl.DataType, example: str) -> DtypeError:
    if not (_is_instant(dtype) and _is_instant(field.dtype)):
        verb = "Parse" if is_string_like(dtype) and is_continuous(field.dtype) else "Cast"
        remedy = f"{verb} it to {field.dtype} first."
    elif zone := _get_time_zone(field.dtype):
        remedy = f"Set the time zone of its values first, such as with dt.replace_time_zone({zone!r})."
    else:
        remedy = "Convert it to the time zone of the training data, then call dt.replace_time_zone(None)."
    return DtypeError(
        f"{operation}: column {field.name!r} was {field.dtype} in training but is {dtype} here{example}. " + remedy
    )


def check_dtype(operation: str, field: Field, dtype: pl.DataType) -> None:
    """Raise unless new data of `dtype` is compatible with `field`, where its values cannot be read."""
    if not field.accepts_dtype(dtype) and pl.Null not in (dtype, field.dtype):
        raise _build_dtype_error(operation, field, dtype, "")


def validate_and_cast_columns(operation: str, frame: pl.LazyFrame, fields: Sequence[Field]) -> list[TypedColumn]:
    """Read `fields` from new data. Raise if a column is absent or has an incompatible dtype.

    Only the schema is read, unless a dtype is incompatible: such a column is accepted if it is all null.
    """
    with translate_query_errors(operation):
        schema = frame.collect_schema()
        check_columns_exist(operation, schema, [field.name for field in fields])
        for field in fields:
            dtype = schema[field.name]
            if field.accepts_dtype(dtype) or pl.Null in (dtype, field.dtype):
                continue
            example = (
                frame.select(TypedColumn.from_schema(schema, field.name).nan_to_null())
                .drop_nulls()
                .head(1)
                .collect(engine=choose_engine())
            )
            if example.height:
                raise _build_dtype_error(operation, field, dtype, f", with values such as {example.item()!r}")
    return [field.read_column(schema[field.name]) for field in fields]


def make_null_frame(fields: Sequence[Field]) -> pl.LazyFrame:
    """One row of nulls with the columns `fields`."""
    return pl.LazyFrame({field.name: pl.Series([None], dtype=field.dtype) for field in fields})
