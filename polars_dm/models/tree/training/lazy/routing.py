"""A partial tree as a `NodeTable`, so that the prediction expressions route the rows of a query."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from polars_dm.core.arrays import compute_offsets, concatenate_ranges
from polars_dm.core.dtypes import MAX_EXACT_FLOAT_INTEGER
from polars_dm.core.expressions import lookup
from polars_dm.core.schema import Field
from polars_dm.core.typed_column import TypedColumn
from polars_dm.models.features import Feature
from polars_dm.models.tree.kernels.dtypes import KEY_VALUE_DTYPE, NODE_DTYPE, Array
from polars_dm.models.tree.node_table import NONE, NodeTable
from polars_dm.models.tree.prediction.feature_encoding import EncodedSplits
from polars_dm.models.tree.prediction.leaves import route_to_leaves
from polars_dm.models.tree.training.lazy.dataset import ROWS, WEIGHT
from polars_dm.models.tree.training.lazy.keys import KeyColumn
from polars_dm.models.tree.training.tree_builder import get_split_value_indices, group_split_values

NODE = pl.col("node")

_EMPTY_SPLIT_WEIGHT = 1e-300
"""A `NodeTable` requires a positive weight at a split, even if no sample reaches it."""


@dataclass(frozen=True, eq=False)
class SplitLevel:
    """The splits that map the slots of one builder to the slots of the next."""

    slots: Array
    nodes: Array
    split_values: Array
    """Concatenated in the order of `nodes`."""
    fractions: Array
    keep_mask: Array
    """Like `fractions`, one element per child: whether it has a slot."""
    has_fractional_instances: bool = False

    @classmethod
    def from_branch_indices(cls, slots: Array, nodes: Array, split_values: Array) -> SplitLevel:
        """A level with a slot for each branch index of `BranchSums`."""
        nodes, split_values = nodes.copy(), split_values.take(get_split_value_indices(nodes))
        nodes["split_offset"] = compute_offsets(nodes["split_size"])[:-1]
        nodes["default_branch"], nodes["missing_branch"] = nodes["branch_count"], nodes["branch_count"] + 1
        nodes["branch_count"] += 2
        stops = np.cumsum(nodes["branch_count"])
        # With fractional instances, an unlisted level follows the fractions and not `default_branch`.
        fractions = np.bincount(stops - 2, minlength=stops[-1]).astype(np.float64)
        return cls(slots, nodes, split_values, fractions, np.ones(stops[-1], bool))

    def resolve_branches(self, nodes: Array, fractions: Array, keep_mask: Array, is_fractional: bool) -> SplitLevel:
        """The level of `from_branch_indices` with the real branches, once `apply_splits` has completed `nodes`."""
        nodes = nodes.copy()
        nodes["split_offset"] = self.nodes["split_offset"]
        return replace(
            self, nodes=nodes, fractions=fractions, keep_mask=keep_mask.copy(), has_fractional_instances=is_fractional
        )


class _CodeColumn(TypedColumn):
    """Level indices, negative for an unseen level."""

    def to_category_codes(self, levels: pl.Series) -> pl.Expr:
        return self.expr.cast(pl.UInt32, strict=False)


class NodeRouter:
    """Selects the samples in `slots` below `levels`. It is sent to workers.

    `level_counts` has the number of levels of each categorical feature, and `None` for any other.
    """

    def __init__(
        self,
        levels: Sequence[SplitLevel],
        slots: Array,
        columns: Sequence[KeyColumn],
        level_counts: Sequence[int | None],
    ) -> None:
        nodes, split_values, last_slots = _assemble_nodes(levels, slots)
        self._positions = np.append(np.full(len(nodes) - len(last_slots), NONE), _find_indices(slots, last_slots))
        table = _build_node_table(nodes, split_values, columns, level_counts)
        inputs, self._columns = [], []
        for feature, (column, level_count) in enumerate(zip(columns, level_counts, strict=True)):
            dtype = pl.Float64() if column.is_float else pl.Int64()
            if level_count is None or feature not in table.used_features:
                inputs.append(Feature(Field(column.name, dtype, "continuous"), 0.0))
                self._columns.append(TypedColumn(column.name, column.values, dtype))
            else:
                codes = pl.int_range(level_count, eager=True)
                inputs.append(Feature(Field(column.name, dtype, "nominal"), 0.0, levels=codes))
                self._columns.append(_CodeColumn(column.name, column.values, dtype))
        self._splits = EncodedSplits(table, inputs, any(level.has_fractional_instances for level in levels))

    def route_samples(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        """Keep the samples in `slots`, with the slot's index as `node`, and divide fractional instances."""
        if len(self._positions) == 1:
            return frame.with_columns(node=pl.lit(0, pl.Int64))
        frame = route_to_leaves(frame, self._splits, self._columns, "node", "fraction")
        frame = frame.with_columns(node=lookup(pl.Series(self._positions), NODE)).filter(NODE != NONE)
        if not self._splits.uses_fractional_instances:
            return frame
        fraction = pl.col("fraction")
        return frame.filter(fraction > 2 * _EMPTY_SPLIT_WEIGHT).with_columns(WEIGHT * fraction, ROWS * fraction)


def _find_indices(values: Array, queries: Array) -> Array:
    """The index of each of `queries` in the distinct `values`, or `NONE`. A query may be `NONE`."""
    indices = np.full(max(values.max(), queries.max()) + 2, NONE)
    indices[values] = np.arange(len(values))
    return indices[queries]


def _assemble_nodes(levels: Sequence[SplitLevel], slots: Array) -> tuple[Array, Array, Array]:
    """The nodes in breadth-first order, their split values, and the slots of the nodes at the last depth.

    Only the ancestors of `slots` have splits, and a node's `weight` is its branch fraction.
    """
    ancestors_by_level = []
    for level in reversed(levels):
        parents = np.repeat(np.arange(len(level.nodes)), level.nodes["branch_count"])
        ancestors_by_level.append(np.unique(parents[level.keep_mask][slots]))
        slots = level.slots[ancestors_by_level[-1]]
    depths, split_values, slots = [np.zeros(1, NODE_DTYPE)], [], np.zeros(1, np.int64)
    for level, ancestors in zip(levels, reversed(ancestors_by_level), strict=True):
        indices, nodes = _find_indices(level.slots[ancestors], slots), depths[-1]
        has_split = indices != NONE
        indices, weights = ancestors[indices[has_split]], np.maximum(nodes["weight"][has_split], _EMPTY_SPLIT_WEIGHT)
        nodes[has_split] = splits = level.nodes.take(indices)
        nodes["weight"][has_split] = weights
        split_values.append(level.split_values.take(get_split_value_indices(splits)))
        children = concatenate_ranges(compute_offsets(level.nodes["branch_count"])[indices], splits["branch_count"])
        slots = np.where(level.keep_mask, np.cumsum(level.keep_mask) - 1, NONE)[children]
        depths.append(np.zeros(len(children), NODE_DTYPE))
        depths[-1]["weight"] = level.fractions[children]
    return np.concatenate(depths), np.concatenate([np.empty(0, KEY_VALUE_DTYPE), *split_values]), slots


def _build_node_table(
    nodes: Array, split_values: Array, columns: Sequence[KeyColumn], level_counts: Sequence[int | None]
) -> NodeTable:
    """A table for routing only, whose thresholds are the keys in `split_values`."""
    keys, branches = split_values["key"].copy(), split_values["value"].copy()
    zeros = np.zeros(len(nodes), np.int64)
    indices_in_split = concatenate_ranges(zeros, nodes["split_size"])
    cuts = [pl.Series(dtype=pl.Float64) if count is None else None for count in level_counts]
    for feature, indices in group_split_values(nodes).items():
        if level_counts[feature] is None:
            distinct_keys, keys[indices] = np.unique(keys[indices], return_inverse=True)
            thresholds, branches[indices] = columns[feature].decode_keys(distinct_keys), indices_in_split[indices]
            # Float thresholds route faster than integer ones.
            is_exact = np.abs(thresholds.astype(np.float64)).max() < MAX_EXACT_FLOAT_INTEGER
            cuts[feature] = pl.Series(thresholds.astype(np.float64) if is_exact else thresholds)
    branch_fields = ("feature", "missing_branch", "default_branch")
    return NodeTable(
        **{name: np.where(nodes["branch_count"], nodes[name], NONE) for name in branch_fields},
        branches=nodes["branch_count"].copy(),
        test_size=nodes["split_size"].copy(),
        test_key=keys,
        test_branch=branches,
        cuts=tuple(cuts),
        rows=np.maximum(nodes["row_count"], 1),
        weight=nodes["weight"].copy(),
        impurity=np.zeros(len(nodes)),
        value=np.zeros(len(nodes)),
        class_size=zeros,
        class_index=zeros[:0],
        class_weight=np.empty(0),
    )
