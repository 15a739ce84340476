"""The `class_counts` report."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import polars as pl

from polars_dm.core.columns import Columns, check_columns_exist, make_temporary_prefix, select_columns
from polars_dm.core.dtypes import SCALAR
from polars_dm.core.errors import ColumnError
from polars_dm.core.expressions import cast_to_string
from polars_dm.core.source import Source
from polars_dm.core.typed_column import TypedColumn
from polars_dm.core.validation import raise_invalid_option
from polars_dm.models.base import read_features
from polars_dm.models.tree.model import Tree
from polars_dm.models.tree.prediction.feature_encoding import EncodedSplits
from polars_dm.models.tree.prediction.leaves import route_to_leaves
from polars_dm.stats.counts import build_count_query


def tabulate_class_counts(source: Source, target: str, features: Columns, tree: Tree | None) -> Any:
    operation, schema = source.operation, source.schema
    check_columns_exist(operation, schema, [target])
    SCALAR.check(operation, target, schema[target])
    names = select_columns(operation, schema, features, SCALAR, [target])
    columns = [TypedColumn.from_schema(schema, name) for name in names]
    if not columns:
        raise ColumnError(f"{operation}: features={features!r} selects no column other than the target.")
    label = TypedColumn.from_schema(schema, target).nan_to_null()
    count_rows = build_count_query
    if tree is not None:
        if not isinstance(tree, Tree):
            raise_invalid_option(operation, "tree", tree, "a Tree, such as the model of a Pipeline")
        if tree.preparation is not None:
            source = tree.preparation.check_source(source, schema)
        count_rows = partial(_count_by_leaf, operation, tree)
    queries = [partial(count_rows, keys={"value": column.nan_to_null(), "class": label}) for column in columns]
    return source.build_report(queries, lambda tables: pl.concat(map(_format_counts, tables, columns, strict=True)))


def _count_by_leaf(operation: str, tree: Tree, frame: pl.LazyFrame, keys: Mapping[str, pl.Expr]) -> pl.LazyFrame:
    """`build_count_query` with the first key `leaf`. Fractional instances count by their fractions."""
    columns = read_features(operation, frame, tree.inputs)
    splits = EncodedSplits(tree.table, tree.inputs, tree.options.uses_fractional_instances).adapt_to_columns(columns)
    prefix = make_temporary_prefix(frame.collect_schema().names())
    frame = route_to_leaves(frame, splits, columns, f"{prefix}leaf", f"{prefix}fraction")
    keys = {"leaf": pl.col(f"{prefix}leaf"), **keys}
    if not splits.uses_fractional_instances:
        return build_count_query(frame, keys)
    return frame.select(**keys, count=f"{prefix}fraction").group_by(list(keys)).sum()


def _format_counts(counts: pl.LazyFrame, column: TypedColumn) -> pl.LazyFrame:
    *leaf, _, _, _ = counts.collect_schema()
    keys = [*leaf, "value", "class"]
    merged = counts.drop_nulls("class").group_by(keys).sum().sort(keys, nulls_last=True)
    value = cast_to_string(pl.col("value"), column.dtype)
    return merged.select(*leaf, pl.lit(column.name).alias("feature"), value, "class", "count")
