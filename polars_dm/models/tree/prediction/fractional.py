"""C4.5's fractional instances: a row that a split cannot route takes all branches, by their training weight.

Such a row becomes a list of weighted instances that traverse the tree together. An instance that stops at a
split accounts for that split's leaf children, pooled, and creates an instance at each of its other children.
"""

import numpy as np
import polars as pl

from polars_dm.core.arrays import compute_offsets, concatenate_ranges
from polars_dm.core.polars_compat import concat_array
from polars_dm.models.tree.node_table import ClassDistribution, NodeTable
from polars_dm.models.tree.prediction.feature_encoding import gather_values
from polars_dm.models.tree.prediction.traversal import FEATURES, ITEM_STATE, TraversalTables

TIE_DECIMALS = 12

# Terminal instances are summed and dropped periodically, which bounds the lists in a deep tree.
_DEPTHS_PER_ACCUMULATION = 24
_INSTANCES, _TOTALS = pl.field("instances"), pl.field("totals")
_get_item_field = pl.element().struct.field


def build_fractional_stages(
    traversal: TraversalTables, distribution: ClassDistribution, is_unroutable: pl.Expr
) -> list[pl.Expr]:
    """Stages that set the array `totals`: the blended `distribution` if a row `is_unroutable`, else zeros."""
    table, root = traversal.table, pl.lit(traversal.entry_states[0], pl.Int64)
    instance = pl.struct(FEATURES, state=root, weight=pl.lit(1.0))
    stages = [instance.repeat_by(is_unroutable.cast(pl.UInt32)).alias("instances")]
    pooled = _pool_leaves(table, distribution)
    sums = concat_array(
        pl.field("terms").list.eval(_get_item_field("value") * (_get_item_field("class") == index)).list.sum()
        for index in range(distribution.width)
    )
    for start in range(0, table.depth[-1], _DEPTHS_PER_ACCUMULATION):
        stop = min(start + _DEPTHS_PER_ACCUMULATION, table.depth[-1])
        if start:
            stages.append(_INSTANCES.list.filter(ITEM_STATE >= 0).alias("instances"))
        stages += [advance_instances(traversal, depth).alias("instances") for depth in range(start, stop)]
        terms = _build_terms(traversal, pooled, *table.depth_offset[[start, stop + 1]].tolist())
        stages += [terms.alias("terms"), (_TOTALS + sums if start else sums).alias("totals")]
    return stages


def _build_terms(traversal: TraversalTables, pooled: ClassDistribution, start: int, stop: int) -> pl.Expr:
    """A list of the `class` and weighted `value` of the terminal instances, at nodes `start` to `stop`."""
    offsets, node = pooled.offsets[start : stop + 1], traversal.decode_node(ITEM_STATE) - start
    first, size = gather_values(offsets - offsets[0], node), gather_values(np.diff(offsets), node)
    items, item = slice(offsets[0], offsets[-1]), pl.int_ranges(first, first + size).explode()
    value = gather_values(pooled.values[items], item) * _get_item_field("weight").repeat_by(size).explode()
    terms = pl.struct(gather_values(pooled.class_indices[items], item).alias("class"), value=value)
    return _INSTANCES.list.filter(ITEM_STATE < 0).list.eval(terms)


def advance_instances(traversal: TraversalTables, depth: int) -> pl.Expr:
    """The instances after the splits at `depth`. One that stops is copied to each child that is a split."""
    table, advanced = traversal.table, _INSTANCES.list.eval(traversal.advance_state(pl.element(), depth))
    start, stop, child_stop = table.depth_offset[depth : depth + 3].tolist()
    children = stop + np.flatnonzero(table.branches[stop:child_stop])
    if not len(children):
        return advanced
    # A block of entries for each node at this depth, and one at each end for all other instances.
    sizes = 1 + np.bincount(table.parent[children] - (start - 1), minlength=stop - start + 2)
    offsets = compute_offsets(sizes)
    deltas, fractions = np.zeros(offsets[-1], np.int64), np.ones(offsets[-1])
    entries = concatenate_ranges(offsets[:-1] + 1, sizes - 1)
    deltas[entries] = traversal.entry_states[children] - traversal.terminal_states[table.parent[children]]
    fractions[entries] = table.branch_fraction[children]
    block = (traversal.decode_node(ITEM_STATE) - (start - 1)).clip(0, len(sizes) - 1)
    copies = pl.struct(
        instance=pl.element().repeat_by(gather_values(sizes, block)).explode(),
        entry=pl.int_ranges(gather_values(offsets, block), gather_values(offsets[1:], block)).explode(),
    )
    instance, entry = _get_item_field("instance"), _get_item_field("entry")
    moved = pl.struct(
        instance.struct.field("features"),
        instance.struct.field("state") + gather_values(deltas, entry),
        instance.struct.field("weight") * gather_values(fractions, entry),
    )
    return advanced.list.eval(copies).list.eval(moved)


def _pool_leaves(table: NodeTable, distribution: ClassDistribution) -> ClassDistribution:
    """A leaf's own distribution, and for a split the sum over its leaf children by `branch_fraction`."""
    width, leaves = distribution.width, np.flatnonzero(table.is_leaf)
    sizes = np.diff(distribution.offsets)[leaves]
    items, nodes = concatenate_ranges(distribution.offsets[leaves], sizes), np.repeat(leaves, sizes)
    keys = np.concatenate([nodes, table.parent[nodes]]) * width + np.tile(distribution.class_indices[items], 2)
    keys, groups = np.unique(keys, return_inverse=True)
    values = distribution.values[items]
    totals = np.bincount(groups, np.concatenate([values, values * table.branch_fraction[nodes]]))
    offsets = compute_offsets(np.bincount(keys // width, minlength=len(table)))
    return ClassDistribution(width, offsets, keys % width, totals.astype(np.float64))
