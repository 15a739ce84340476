"""`integrate`: merge two tables into one row per entity."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import polars as pl

from polars_dm.core.chronology import check_chronological
from polars_dm.core.columns import Columns, Schema, check_columns_exist, check_names_available
from polars_dm.core.deferred import defer_report
from polars_dm.core.dtypes import NUMERIC, SCALAR, is_string_like
from polars_dm.core.errors import ColumnError, DataError, DtypeError, OptionError, translate_query_errors
from polars_dm.core.expressions import cast_to_string
from polars_dm.core.parallel import choose_engine
from polars_dm.core.schema import Field
from polars_dm.core.source import Source, as_frame
from polars_dm.core.typed_column import TypedColumn
from polars_dm.core.validation import check_choice, check_number, check_string, raise_invalid_option
from polars_dm.preprocess.cleaning.conflicts import compute_flag_matrix, list_flagged_names, select_key_columns
from polars_dm.preprocess.integration.merging import Attribute, Resolution, merge_records
from polars_dm.preprocess.integration.unit_conversion import UnitConversion

type SchemaMatch = pl.DataFrame | pl.LazyFrame | Mapping[str, str] | None

_OPERATION = "integrate"
_AUDIT_SCHEMA = pl.Schema({"left": pl.get_index_type(), "right": pl.get_index_type(), "conflicts": pl.List(pl.String)})


@dataclass(frozen=True)
class _ColumnMatch:
    """One row of `match`."""

    column: str
    other_column: str
    scale: float = 1.0
    offset: float = 0.0
    tolerance: float = 0.0

    def __post_init__(self) -> None:
        for name in ("scale", "offset"):
            check_number(_OPERATION, f"the {name} of {self.column!r}", getattr(self, name))
        check_number(_OPERATION, f"the tolerance of {self.column!r}", self.tolerance, 0)

    def convert_units(self, column: TypedColumn) -> pl.Expr:
        if (self.scale, self.offset) == (1, 0):
            return column.expr
        NUMERIC.check(_OPERATION, column.name, column.dtype)
        return _widen_narrow_float(column).to_float() * self.scale + self.offset


def _widen_narrow_float(column: TypedColumn) -> TypedColumn:
    """Float32 0.1 as Float64 0.1, so that it equals the other table's."""
    return replace(column, training_dtype=pl.Float64()).widen_narrow_float() if column.dtype.is_float() else column


def _parse_match(match: SchemaMatch, left_schema: Schema, right_schema: Schema) -> list[_ColumnMatch]:
    if isinstance(match, pl.DataFrame | pl.LazyFrame):
        table = match.lazy().collect(engine=choose_engine())
        check_columns_exist(f"{_OPERATION}: match", table.schema, ["column", "other_column"])
        matches = []
        for row in table.iter_rows(named=True):
            conversion = {name: row[name] for name in UnitConversion._fields if row.get(name) is not None}
            matches.append(_ColumnMatch(row["column"], row["other_column"], **conversion))
    elif isinstance(match, Mapping | None):
        matches = [_ColumnMatch(*names) for names in (match or {}).items()]
    else:
        raise_invalid_option(_OPERATION, "match", match, "a result of match_schema or a mapping of names")
    check_columns_exist(_OPERATION, left_schema, [pair.column for pair in matches])
    other_names = Counter(pair.other_column for pair in matches)
    check_columns_exist(f"{_OPERATION}: other", right_schema, other_names)
    if repeated := [name for name, count in other_names.items() if count > 1]:
        raise ColumnError(f"{_OPERATION}: match has several rows for column {repeated[0]!r} of other. Keep one.")
    return matches


def _apply_matches(other: pl.LazyFrame, matches: Sequence[_ColumnMatch]) -> pl.LazyFrame:
    """Rename the columns of `other` and convert their units."""
    schema = other.collect_schema()
    by_other_name = {pair.other_column: pair for pair in matches}
    all_matches = [by_other_name.get(name) or _ColumnMatch(name, name) for name in schema]
    names = [pair.column for pair in all_matches]
    check_names_available(_OPERATION, (), names, "Rename it in other, or correct match.")
    converted = [pair.convert_units(TypedColumn.from_schema(schema, pair.other_column)) for pair in all_matches]
    return other.select(map(pl.Expr.alias, converted, names, strict=True))


def _get_common_dtype(name: str, left: pl.DataType, right: pl.DataType, is_key: bool) -> pl.DataType:
    if right in (left, pl.Null()):
        return left
    if left == pl.Null:
        return right
    if is_string_like(left) and is_string_like(right):
        return pl.String()
    if isinstance(left, pl.Datetime) and isinstance(right, pl.Datetime):
        # A naive datetime cannot be compared with a zoned one.
        if (left.time_zone is None) == (right.time_zone is None):
            return pl.Datetime(max(left.time_unit, right.time_unit, key="ms us ns".index), left.time_zone)
    elif isinstance(left, pl.Duration) and isinstance(right, pl.Duration):
        return pl.Duration(max(left.time_unit, right.time_unit, key="ms us ns".index))
    elif SCALAR.predicate(left) and Field(name, left, "nominal").accepts_dtype(right):
        empty_frames = [pl.DataFrame(schema={"value": dtype}) for dtype in (left, right)]
        # As floats, two large keys could become one.
        if not is_key or left.is_float() == right.is_float():
            return pl.concat(empty_frames, how="vertical_relaxed").dtypes[0]
    raise DtypeError(f"{_OPERATION}: column {name!r} is {left} in this frame but {right} in other. Cast one of them.")


def _select_resolutions(
    resolve: Any, schema: Schema, names: Sequence[str], order_by: str | None
) -> dict[str, Resolution]:
    if isinstance(resolve, Mapping):
        check_columns_exist(_OPERATION, schema, resolve)
        resolutions = {name: resolve.get(name, "left") for name in names}
    else:
        check_choice(_OPERATION, "resolve", resolve, Resolution)
        resolutions = dict.fromkeys(names, resolve)
        resolutions |= {name: "left" for name in names if resolve == "mean" and not schema[name].is_numeric()}
    for name, resolution in resolutions.items():
        check_choice(_OPERATION, f"resolve[{name!r}]", resolution, Resolution)
        if resolution == "mean":
            NUMERIC.check(_OPERATION, name, schema[name])
    if order_by is not None:
        check_columns_exist(_OPERATION, schema, [order_by])
        SCALAR.check(_OPERATION, order_by, schema[order_by])
    if ("latest" in resolutions.values()) != (order_by is not None) and resolutions:
        raise OptionError(f'{_OPERATION}: resolve="latest" and order_by= must be passed together.')
    return resolutions


def integrate_tables(
    source: Source, other: Any, on: Columns, match: SchemaMatch, resolve: Any, order_by: str | None, name: str | None
) -> tuple[Any, dict[str, str]]:
    """The merged frame, and the name in it of each column of `other` that `match` pairs."""
    left, right = source.to_lazy_frame(), as_frame(_OPERATION, other).lazy()
    with translate_query_errors(_OPERATION):
        matches = _parse_match(match, source.schema, right.collect_schema())
    right = _apply_matches(right, matches)
    left_schema, right_schema = source.schema, right.collect_schema()
    keys = select_key_columns(_OPERATION, "on", left_schema, on)
    for key in keys:
        if key not in right_schema:
            raise ColumnError(f"{_OPERATION}: other has no column {key!r}. Pair it with one in match=.")
    schema = {
        column: _get_common_dtype(
            column, left_schema.get(column, pl.Null()), right_schema.get(column, pl.Null()), column in keys
        )
        for column in [*left_schema, *right_schema]
    }
    resolutions = _select_resolutions(resolve, schema, [column for column in schema if column not in keys], order_by)
    dtypes = {column: pl.Float64() if resolutions.get(column) == "mean" else dtype for column, dtype in schema.items()}
    audit_schema = {}
    if name is not None:
        check_string(_OPERATION, "name", name)
        audit_schema = {f"{name}_{suffix}": dtype for suffix, dtype in _AUDIT_SCHEMA.items()}
        check_names_available(_OPERATION, schema, list(audit_schema), "Choose another name=.")
    internal_names = {column: str(index) for index, column in enumerate(schema)}
    tolerances = {pair.column: pair.tolerance for pair in matches if schema[pair.column].is_numeric()}
    attributes = [
        Attribute(internal_names[column], resolution, tolerances.get(column, 0))
        for column, resolution in resolutions.items()
    ]

    def compute_report() -> pl.DataFrame:
        left_records = _collect_records(left, schema, internal_names).with_columns(is_left=True)
        right_records = _collect_records(right, schema, internal_names).with_columns(is_left=False)
        records = pl.concat([left_records, right_records], how="diagonal")
        if order_by is not None:
            check_chronological(_OPERATION, order_by, records[internal_names[order_by]])
        encoded, dictionaries = _encode_nested_columns(records)
        key_names = [internal_names[key] for key in keys]
        merged = merge_records(encoded, key_names, attributes, None if order_by is None else internal_names[order_by])
        merged = merged.with_columns(values.gather(merged[values.name]) for values in dictionaries)
        conflict_flags = {column: pl.col(f"conflict {internal_names[column]}") for column in resolutions}
        for column in (column for column, resolution in resolutions.items() if resolution == "error"):
            _check_no_conflicts(column, keys, merged.filter(conflict_flags[column])[key_names])
        columns = {column: merged[internal_names[column]] for column in schema}
        if audit_schema:
            flags = compute_flag_matrix(merged, list(conflict_flags.values()))
            conflict_columns = list_flagged_names(list(conflict_flags), flags)
            columns |= zip(audit_schema, [merged["left"], merged["right"], conflict_columns], strict=True)
        return pl.DataFrame(columns)

    renames = {pair.other_column: pair.column for pair in matches}
    return defer_report(source, compute_report, dtypes | audit_schema), renames


def _collect_records(frame: pl.LazyFrame, schema: Schema, internal_names: Mapping[str, str]) -> pl.DataFrame:
    with translate_query_errors(_OPERATION):
        records = frame.collect(engine=choose_engine())
        columns = map(partial(TypedColumn.from_schema, records.schema), records.columns)
        return records.select(
            _cast_exactly(records, column, schema[column.name]).alias(internal_names[column.name]) for column in columns
        )


def _cast_exactly(records: pl.DataFrame, column: TypedColumn, dtype: pl.DataType) -> pl.Expr:
    """Cast `column` to the common `dtype`. Raise `DataError` if an integer or temporal value would change."""
    if column.dtype == dtype:
        return column.nan_to_null()
    if column.dtype.is_integer() or column.dtype.is_temporal():
        restored = column.expr.cast(dtype, strict=False).cast(column.dtype, strict=False)
        changed = records.select(cast_to_string(column.expr, column.dtype).filter(restored.ne_missing(column.expr)))
        if changed.height:
            raise DataError(
                f"{_OPERATION}: column {column.name!r} holds {changed[0, 0]}, which {dtype} cannot hold. "
                "Cast the column to the same dtype in both tables."
            )
    return _widen_narrow_float(column).nan_to_null().cast(dtype)


def _encode_nested_columns(records: pl.DataFrame) -> tuple[pl.DataFrame, list[pl.Series]]:
    """Dictionary-encode the nested columns, which `min` does not support. Also return the dictionaries."""
    dictionaries = [column.drop_nulls().unique().sort() for column in records if not SCALAR.predicate(column.dtype)]
    for values in dictionaries:
        positions = values.to_frame().with_row_index("position")
        joined = records.select(values.name).join(positions, values.name, "left", maintain_order="left")
        records = records.with_columns(joined["position"].alias(values.name))
    return records, dictionaries


def _check_no_conflicts(column: str, keys: Sequence[str], entities: pl.DataFrame) -> None:
    if entities.height:
        example = dict(zip(keys, entities.row(0), strict=True))
        raise DataError(
            f"{_OPERATION}: records disagree on column {column!r} for {entities.height:,} of the entities, "
            f"such as {example}. Correct them, or pass another rule as resolve=."
        )
