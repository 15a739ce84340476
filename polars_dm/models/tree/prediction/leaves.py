"""Routing a query's rows to their leaves, for aggregation by leaf."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from polars_dm.core.arrays import compute_offsets
from polars_dm.core.expressions import apply_to_frame
from polars_dm.core.typed_column import TypedColumn
from polars_dm.models.tree.node_table import NodeTable
from polars_dm.models.tree.prediction.feature_encoding import EncodedSplits, gather_values
from polars_dm.models.tree.prediction.fractional import advance_instances
from polars_dm.models.tree.prediction.predictor import TreePredictor
from polars_dm.models.tree.prediction.traversal import FEATURES, ITEM_STATE


def route_to_leaves(
    frame: pl.LazyFrame, splits: EncodedSplits, columns: Sequence[TypedColumn], leaf_name: str, fraction_name: str
) -> pl.LazyFrame:
    """Add each row's leaf as the column `leaf_name`.

    With fractional instances, a row is repeated for each leaf that it reaches, with its `fraction_name`.
    """
    table, predictor, result = splits.table, TreePredictor(splits, 0), pl.col(leaf_name)
    stages, features = predictor.build_node_stages(), splits.encode_features(columns)
    if not splits.uses_fractional_instances or len(table) == 1:
        frame = apply_to_frame(frame, leaf_name, features, stages).with_columns(
            result.struct.field("node").alias(leaf_name)
        )
        return frame.with_columns(pl.lit(1.0).alias(fraction_name)) if splits.uses_fractional_instances else frame
    traversal, is_unroutable = predictor.traversal, gather_values(table.branches, pl.field("node")) > 0
    root = pl.struct(FEATURES, state=pl.lit(traversal.entry_states[0], pl.Int64), weight=pl.lit(1.0))
    stages += [traversal.pack_features(), root.repeat_by(is_unroutable.cast(pl.UInt32)).alias("instances")]
    stages += [advance_instances(traversal, depth).alias("instances") for depth in range(table.depth[-1])]
    terminal = pl.struct(node=traversal.decode_node(ITEM_STATE), weight=pl.element().struct.field("weight"))
    frame = apply_to_frame(frame, leaf_name, features, stages).with_columns(
        result.struct.field("node").alias(leaf_name),
        result.struct.field("instances").list.eval(terminal).alias(fraction_name),
    )
    instance = pl.col(fraction_name).struct
    frame = frame.explode(fraction_name, empty_as_null=True).with_columns(
        instance.field("node").fill_null(result).alias(leaf_name),
        instance.field("weight").fill_null(1.0).alias(fraction_name),
    )
    return _expand_pooled_leaves(frame, table, leaf_name, fraction_name)


def _expand_pooled_leaves(frame: pl.LazyFrame, table: NodeTable, leaf_name: str, fraction_name: str) -> pl.LazyFrame:
    """Replace each instance that stopped at a split by one for each of that split's non-empty leaf children."""
    leaves = np.flatnonzero(table.is_leaf)
    pooled = leaves[table.weight[leaves] > 0]
    owners, targets = np.append(leaves, table.parent[pooled]), np.append(leaves, pooled)
    fractions, order = np.append(np.ones(len(leaves)), table.branch_fraction[pooled]), np.argsort(owners)
    offsets, index = compute_offsets(np.bincount(owners, minlength=len(table))), pl.col(leaf_name)
    entries = pl.int_ranges(gather_values(offsets, index), gather_values(offsets[1:], index))
    frame = frame.with_columns(entries.alias(leaf_name)).explode(leaf_name)
    return frame.with_columns(
        gather_values(targets[order], index).alias(leaf_name),
        pl.col(fraction_name) * gather_values(fractions[order], index),
    )
