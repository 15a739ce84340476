"""`conflicts`: the records that share a key, and the columns on which they disagree."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
lazy import pyarrow as pa

from polars_dm.core.columns import Columns, Schema, check_names_available, select_columns
from polars_dm.core.deferred import defer_report
from polars_dm.core.dtypes import SCALAR
from polars_dm.core.errors import translate_query_errors
from polars_dm.core.parallel import choose_engine
from polars_dm.core.source import Source
from polars_dm.core.typed_column import TypedColumn
from polars_dm.core.validation import check_string, raise_invalid_option
from polars_dm.stats.aggregation import name_expressions


def select_key_columns(operation: str, option: str, schema: Schema, key: Columns) -> list[str]:
    names = [] if key is None else select_columns(operation, schema, key, SCALAR)
    if not names:
        raise_invalid_option(operation, option, key, "one or more columns that identify an entity")
    return names


def list_flagged_names(names: Sequence[str], flags: np.ndarray) -> pl.Series:
    """For each row of `flags` (Boolean, shape (rows, names)), the list of the `names` that are true."""
    # Building the lists in Polars takes ten times as long.
    offsets = np.concatenate([[0], np.cumsum(np.count_nonzero(flags, axis=1))])
    flagged_names = pl.Series(names, dtype=pl.String).gather(np.flatnonzero(flags) % max(len(names), 1))
    return pl.Series(pa.LargeListArray.from_arrays(offsets, flagged_names.to_arrow()))


def compute_flag_matrix(frame: pl.DataFrame, predicates: Sequence[pl.Expr]) -> np.ndarray:
    """A Boolean array of shape (rows, predicates). Null counts as false."""
    if not predicates:
        return np.zeros((frame.height, 0), bool)
    return frame.select(**name_expressions("flag", [predicate.fill_null(False) for predicate in predicates])).to_numpy()


def find_conflicts(source: Source, key: Columns, columns: Columns, name: str) -> Any:
    operation, schema = source.operation, source.schema
    check_string(operation, "name", name)
    keys = select_key_columns(operation, "key", schema, key)
    compared = [column for column in select_columns(operation, schema, columns) if column not in keys]
    added_schema = {name: pl.String(), f"{name}_columns": pl.List(pl.String)}
    check_names_available(operation, schema, list(added_schema), "Choose another name=.")
    frame, key_values = source.to_lazy_frame(), [TypedColumn.from_schema(schema, column).to_levels() for column in keys]

    def compute_report() -> pl.DataFrame:
        repeated = frame.filter(pl.len().over(key_values) > 1).filter(value.is_not_null() for value in key_values)
        with translate_query_errors(operation):
            records = repeated.collect(engine=choose_engine()).sort(key_values, maintain_order=True)
        key_struct = pl.struct(value.alias(str(index)) for index, value in enumerate(key_values))
        entity_ids = records.select(key_struct.rle_id()).to_series()
        changes = [_differs_from_previous(TypedColumn.from_schema(schema, column), entity_ids) for column in compared]
        differs = np.logical_or.reduceat(compute_flag_matrix(records, changes), entity_ids.arg_unique().to_numpy())
        conflict_columns = list_flagged_names(compared, differs).alias(f"{name}_columns")
        conflict_kinds = pl.Series(name, ["duplicate", "disagree"]).gather(conflict_columns.list.len().clip(0, 1))
        return records.with_columns(conflict_kinds.gather(entity_ids), conflict_columns.gather(entity_ids))

    return defer_report(source, compute_report, {**schema, **added_schema})


def _differs_from_previous(column: TypedColumn, entity_ids: pl.Series) -> pl.Expr:
    """Whether a value differs from the previous non-missing value of the same entity."""
    values, entity_id = column.nan_to_null(), pl.lit(entity_ids)
    previous_entity_id = pl.when(values.is_not_null()).then(entity_id).shift().forward_fill()
    return (entity_id == previous_entity_id) & (values != values.shift().forward_fill())
