"""Calendar and clock fields of dates and times."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import polars as pl

from polars_dm.core.columns import Columns, DtypeConstraint, Schema, check_names_available, col, make_temporary_prefix
from polars_dm.core.dtypes import get_physical_unit
from polars_dm.core.errors import DtypeError
from polars_dm.core.expressions import ExpressionBuilder
from polars_dm.core.lineage import Derivation
from polars_dm.core.schema import Field, validate_and_cast_columns
from polars_dm.core.serialization import check_invariant
from polars_dm.core.source import Source
from polars_dm.core.step import FittedStep, Step, SummaryRow
from polars_dm.core.typed_column import TypedColumn
from polars_dm.core.validation import check_choice, raise_invalid_option
from polars_dm.preprocess.column_selection import select_input_fields

type DatePart = Literal["year", "quarter", "month", "week", "day", "weekday", "ordinal_day", "hour", "minute", "second"]

CLOCK_PARTS = ("hour", "minute", "second")

_OPERATION = "extract_date_parts"
_DEFAULT_PARTS: tuple[DatePart, ...] = ("year", "month", "day", "weekday", "hour")


def _has_part(dtype: pl.DataType, part: str) -> bool:
    return isinstance(dtype, pl.Datetime) or dtype == (pl.Time if part in CLOCK_PARTS else pl.Date)


def _is_time_zone(name: object) -> bool:
    try:
        pl.Series([0], dtype=pl.Datetime("us", "UTC")).dt.convert_time_zone(name)  # type: ignore[arg-type]
    except pl.exceptions.PolarsError, TypeError, ValueError:
        return False
    return bool(name) and name != "*"


def _build_parts(builder: ExpressionBuilder, column: TypedColumn, time_zone: str | None) -> dict[str, pl.Expr]:
    """Every part of `column`. Shared integer arithmetic is several times faster than a Polars method per part."""
    values = column.expr if time_zone is None else column.expr.dt.convert_time_zone(time_zone)
    if getattr(column.dtype, "time_zone", None):
        [values] = builder.bind([values.dt.replace_time_zone(None)])
    ticks, unit = values.to_physical().cast(pl.Int64), get_physical_unit(column.dtype)
    [seconds] = builder.bind([ticks * unit.numerator if unit >= 1 else ticks // unit.denominator])
    [days] = builder.bind([(seconds // 86_400).cast(pl.Int32)])
    # Years start on 1 March here. Each quotient counts quarter days: centuries of 36,524.25 days, then years.
    [quarters] = builder.bind([(days + 719_468) * 4 + 3])
    [century_quarters] = builder.bind([quarters % 146_097 | 3])
    [year_day] = builder.bind([century_quarters % 1_461 // 4])
    [months] = builder.bind([(year_day * 5 + 2) // 153])
    month = (months + 2) % 12
    return {
        "year": quarters // 146_097 * 100 + century_quarters // 1_461 + months // 10,
        "quarter": month // 3 + 1,
        "month": month + 1,
        "week": days.cast(pl.Date).dt.week(),
        "day": year_day - (months * 153 + 2) // 5 + 1,
        "weekday": (days + 3) % 7 + 1,
        "ordinal_day": days.cast(pl.Date).dt.ordinal_day(),
        "hour": seconds // 3_600 % 24,
        "minute": seconds // 60 % 60,
        "second": seconds % 60,
    }


@dataclass(frozen=True, eq=False)
class FittedDateParts(FittedStep, tag=_OPERATION):
    fields: tuple[Field, ...]
    parts: tuple[DatePart, ...]
    time_zone: str | None

    def __post_init__(self) -> None:
        check_invariant(self.time_zone is None or _is_time_zone(self.time_zone), "time_zone is not a time zone")

    def list_outputs(self) -> list[tuple[str, Field, DatePart]]:
        """The name, input and part of each new column."""
        return [
            (f"{field.name}_{part}", field, part)
            for field in self.fields
            for part in self.parts
            if _has_part(field.dtype, part)
        ]

    def get_time_zone(self, field: Field) -> str | None:
        """The zone to which `field` is converted, if any."""
        return self.time_zone if isinstance(field.dtype, pl.Datetime) else None

    def get_input_fields(self) -> Sequence[Field]:
        return self.fields

    def transform(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        schema, outputs = frame.collect_schema(), self.list_outputs()
        names = [name for name, _, _ in outputs]
        check_names_available(_OPERATION, schema, names, "Rename or drop that column.")
        builder = ExpressionBuilder(make_temporary_prefix([*schema, *names]))
        parts = {
            field: _build_parts(builder, column, self.get_time_zone(field))
            for field, column in zip(
                self.fields, validate_and_cast_columns(_OPERATION, frame, self.fields), strict=True
            )
        }
        values = (parts[field][part].cast(pl.Int32).alias(name) for name, field, part in outputs)
        return builder.build_frame(frame).select(*map(col, schema), *values)

    def list_summary_rows(self) -> Iterable[SummaryRow]:
        return [SummaryRow(field.name, "part", part) for _, field, part in self.list_outputs()]


@dataclass(frozen=True, kw_only=True)
class ExtractDateParts(Step):
    operation = _OPERATION

    columns: Columns
    parts: DatePart | Sequence[DatePart] | None
    time_zone: str | None

    def __post_init__(self) -> None:
        if self.parts is not None and not (isinstance(self.parts, str | list | tuple) and self.parts):
            raise_invalid_option(_OPERATION, "parts", self.parts, f"one or more of {get_args(DatePart.__value__)}")
        for part in self._list_parts():
            check_choice(_OPERATION, "parts", part, DatePart)
        if self.time_zone is not None and not _is_time_zone(self.time_zone):
            raise_invalid_option(_OPERATION, "time_zone", self.time_zone, "an IANA name such as 'Europe/Oslo'")

    def _list_parts(self) -> tuple[DatePart, ...]:
        return (self.parts,) if isinstance(self.parts, str) else tuple(self.parts or _DEFAULT_PARTS)

    def _resolve_fields(self, schema: Schema, reserved: Collection[str]) -> FittedDateParts:
        parts = tuple(dict.fromkeys(self._list_parts()))
        constraint = DtypeConstraint(
            lambda dtype: any(_has_part(dtype, part) for part in parts), f"dates or times with a {' or '.join(parts)}"
        )
        fields = select_input_fields(_OPERATION, schema, self.columns, constraint, reserved)
        for field in fields:
            if self.time_zone and isinstance(field.dtype, pl.Datetime) and field.dtype.time_zone is None:
                raise DtypeError(
                    f"{_OPERATION}: column {field.name!r} has no time zone to convert to "
                    f"time_zone={self.time_zone!r}. Set one first, such as with dt.replace_time_zone('UTC')."
                )
        return FittedDateParts(fields, parts, self.time_zone)

    def fit(self, source: Source, reserved: Collection[str]) -> FittedStep:
        return self._resolve_fields(source.schema, reserved)

    def trace_columns(self, before: Schema, after: Schema, reserved: Collection[str]) -> dict[str, Derivation]:
        outputs = self._resolve_fields(before, reserved).list_outputs()
        return {name: Derivation((field.name,)) for name, field, _ in outputs}
