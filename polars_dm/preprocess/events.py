"""A target as a number per row: its own value, or the indicator of one class, the *event*."""

from typing import Any

import polars as pl

from polars_dm.core.columns import check_columns_exist
from polars_dm.core.dtypes import MAX_CLASSES, SCALAR
from polars_dm.core.errors import DataError, LimitError, OptionError
from polars_dm.core.source import Source
from polars_dm.core.typed_column import TypedColumn
from polars_dm.preprocess.column_selection import collect_distinct_levels


def read_target(source: Source, target: str) -> TypedColumn:
    check_columns_exist(source.operation, source.schema, [target])
    SCALAR.check(source.operation, target, source.schema[target])
    return TypedColumn.from_schema(source.schema, target)


def collect_classes(source: Source, target: TypedColumn) -> pl.Series:
    """The sorted classes of `target`. Raises beyond `MAX_CLASSES`."""
    [classes] = collect_distinct_levels(source, [target], MAX_CLASSES)
    if len(classes) > MAX_CLASSES:
        raise LimitError(
            f"{source.operation}: target has more than {MAX_CLASSES:,} classes. Bin it first, or merge rare classes."
        )
    return classes


def build_event_indicator(source: Source, target: TypedColumn, positive: Any) -> pl.Expr:
    """1 for the class `positive`, by default the second of two; 0 for another class; null for a missing one."""
    operation, classes = source.operation, collect_classes(source, target)
    if isinstance(target.dtype, pl.Enum):
        classes = classes.cast(target.dtype).sort().cast(pl.String)
    labels = classes.to_list()
    if len(labels) < 2:
        raise DataError(f"{operation}: target {target.name!r} needs at least two classes, but has {labels}.")
    if positive not in labels and (positive is not None or len(labels) > 2):
        raise OptionError(
            f"{operation}: positive must be one of the {len(labels)} classes of target {target.name!r}, "
            f"such as {labels[-1]!r}, not {positive!r}."
        )
    event = classes.slice(1 if positive is None else labels.index(positive), 1)
    values = target.nan_to_null()
    return (values == (event[0] if event.dtype == pl.String else pl.lit(event).first())).cast(pl.UInt8)
