"""Prediction by a table-driven state machine, one depth per step, so that cost grows with depth and not size.

A row's state is active (at a split) or terminal (stopped at a node). Each split has a block of entries in its
depth's transition table, one per outcome, that hold the change of state. An active state is the block's offset
times `TraversalTables.width`, plus the slot of the split's feature. A terminal state is negative, and reads a
block of zeros at offset 0.

Each depth has separate tables because Polars scans a literal every time that a query refers to it.
"""

from functools import reduce
from itertools import batched, pairwise
from typing import Any

import numpy as np
import polars as pl

from polars_dm.core.arrays import Floats, Ints, compute_offsets, concatenate_ranges
from polars_dm.core.polars_compat import concat_array
from polars_dm.models.tree.node_table import NONE
from polars_dm.models.tree.prediction.feature_encoding import (
    FIRST_CATEGORY_CODE,
    MISSING_CODE,
    UNSEEN_CODE,
    EncodedSplits,
    gather_values,
    get_feature_field,
)

# A depth's blocks are sorted by kind, so a comparison of a block's offset identifies its kind.
_TERMINAL, _CONTINUOUS, _ORDINAL, _DENSE, _SPARSE = _KINDS = range(5)
_TERMINAL_BLOCK_SIZE = FIRST_CATEGORY_CODE + 1
_MAX_DENSE_ENTRIES = 1 << 21
_DEPTHS_PER_STAGE = 2
_MAX_ACTIVE_FRACTION = 0.15
_COMPACTION_COST = 2.5
"""In units of one step of all rows."""

STATE, FEATURES = pl.field("state"), pl.field("features")
ITEM_STATE = pl.element().struct.field("state")
_VALUE, _OFFSET, _ACTIVE_ROWS = pl.field("value"), pl.field("offset"), pl.field("active_rows")
_BELOW, _ABOVE = pl.lit(FIRST_CATEGORY_CODE, pl.UInt8), pl.lit(FIRST_CATEGORY_CODE + 1, pl.UInt8)


class TraversalTables:
    """A tree as state transition tables."""

    def __init__(self, splits: EncodedSplits) -> None:
        table = self.table = splits.table
        self._splits, self.width = splits, 1 << (len(table.used_features) - 1).bit_length()
        self._kinds, sizes = _plan_blocks(splits)
        groups = table.depth * len(_KINDS) + self._kinds
        group_sizes = np.bincount(groups, sizes, (table.depth[-1] + 1) * len(_KINDS)).astype(np.int64)
        group_sizes[_TERMINAL :: len(_KINDS)] = _TERMINAL_BLOCK_SIZE
        # The offsets of each (depth, kind) group and of each node, in the concatenated tables of all depths.
        self._group_offsets = compute_offsets(group_sizes)
        order = np.argsort(groups, kind="stable")
        self._offsets = (table.depth + 1) * _TERMINAL_BLOCK_SIZE
        self._offsets[order] += compute_offsets(sizes[order])[:-1]
        self._local_offsets = self._offsets - self._group_offsets[table.depth * len(_KINDS)]
        self.terminal_states = -(np.arange(len(table)) + 1) * self.width
        active_states = self._local_offsets * self.width + np.searchsorted(table.used_features, table.feature)
        self.entry_states = np.where(table.is_leaf, self.terminal_states, active_states)
        self._fill_category_transitions(sizes)
        self._fill_threshold_transitions()
        self._state_fields = (
            FEATURES.arr.get(STATE & (self.width - 1)).alias("value"),
            (STATE // self.width).clip(lower_bound=0).alias("offset"),
        )

    def _compute_deltas(self, nodes: Ints, branches: Ints) -> Ints:
        """The change of state for each branch. With branch `NONE` the row is unroutable and stops there."""
        is_unroutable = branches == NONE
        children = np.where(is_unroutable, 0, self.table.first_child[nodes] + branches)
        states = np.where(is_unroutable, self.terminal_states[nodes], self.entry_states[children])
        return states - self.entry_states[nodes]

    def _fill_category_transitions(self, sizes: Ints) -> None:
        splits, table, nodes = self._splits, self.table, np.flatnonzero(self.table.branches)
        self._deltas = np.zeros(self._group_offsets[-1], np.int64)
        offsets, unseen = self._offsets[nodes], self._compute_deltas(nodes, splits.unseen_branch[nodes])
        self._deltas[concatenate_ranges(offsets, sizes[nodes])] = np.repeat(unseen, sizes[nodes])
        self._deltas[offsets + MISSING_CODE] = self._compute_deltas(nodes, splits.missing_branch[nodes])
        is_dense = self._kinds[table.split_node] == _DENSE
        entries = self._offsets[table.split_node[is_dense]] + splits.split_values[is_dense].astype(np.int64)
        self._deltas[entries] = self._compute_deltas(table.split_node[is_dense], table.test_branch[is_dense])

    def _fill_threshold_transitions(self) -> None:
        nodes = np.flatnonzero((self._kinds == _CONTINUOUS) | (self._kinds == _ORDINAL))
        offsets, counts = self._offsets[nodes], self.table.test_size[nodes]
        branches = concatenate_ranges(np.zeros_like(counts), counts + 1)
        entries = np.repeat(offsets + FIRST_CATEGORY_CODE, counts + 1) + branches
        self._deltas[entries] = self._compute_deltas(np.repeat(nodes, counts + 1), branches)
        items = concatenate_ranges(self.table.split_offset[nodes], counts)
        self._thresholds = np.full(len(self._deltas) + counts.max(initial=0), np.inf)
        self._thresholds[concatenate_ranges(offsets, counts)] = self._splits.split_values[items]
        self._threshold_counts = np.zeros(len(self._deltas), np.int64)
        self._threshold_counts[offsets] = counts

    def pack_features(self) -> pl.Expr:
        """The stage that sets `FEATURES`: each row's encoded features as an array, indexed by slot."""
        values = [get_feature_field(feature).cast(pl.Float64) for feature in self.table.used_features]
        return concat_array(values).alias("features")

    def decode_node(self, state: pl.Expr) -> pl.Expr:
        """The node of a terminal state, and a negative number for an active one."""
        return -1 - state // self.width

    def build_stages(self, start_depth: int) -> list[pl.Expr]:
        """The stages that advance `STATE` from `start_depth` to a terminal state.

        Once most training rows have stopped, the active rows are compacted into lists of one item. An empty
        list costs almost nothing, whereas `when` would still evaluate a struct field for every row.
        """
        rows = pl.struct(FEATURES, STATE)
        write_back = _ACTIVE_ROWS.list.eval(ITEM_STATE).list.first().fill_null(STATE).alias("state")
        full_depths, *compacted = (range(*ends) for ends in pairwise(self._plan_compactions(start_depth)))
        stages = [self.advance_state(rows, depth).struct.field("state") for depth in full_depths]
        active_rows = rows.repeat_by((STATE >= 0).cast(pl.UInt32))
        for depths in compacted:
            stages.append(active_rows.alias("active_rows"))
            for batch in batched(depths, _DEPTHS_PER_STAGE, strict=False):
                advanced = reduce(self.advance_state, batch, pl.element())
                stages.append(_ACTIVE_ROWS.list.eval(advanced).alias("active_rows"))
            stages.append(write_back)
            active_rows = _ACTIVE_ROWS.list.filter(ITEM_STATE >= 0)
        return stages

    def _plan_compactions(self, start_depth: int) -> list[int]:
        """`start_depth`, the depths at which compaction saves work, and the tree's depth."""
        table = self.table
        active_fractions = np.bincount(table.depth, table.rows * ~table.is_leaf) / table.rows[0]
        depths, retained, max_depth = [start_depth], 1.0, len(active_fractions) - 1
        for depth in range(start_depth, max_depth):
            saving = (retained - active_fractions[depth]) * (max_depth - depth)
            if active_fractions[depth] < _MAX_ACTIVE_FRACTION * retained and saving > _COMPACTION_COST:
                depths.append(depth)
                retained = active_fractions[depth]
        return [*depths, max_depth]

    def advance_state(self, rows: pl.Expr, depth: int) -> pl.Expr:
        """Apply the splits at `depth` to a struct of `FEATURES` and `STATE`."""
        bounds = self._group_offsets[depth * len(_KINDS) : (depth + 1) * len(_KINDS) + 1]
        entries, has_kind = slice(bounds[0], bounds[-1]), np.diff(bounds) > 0
        reaches_kind = [_OFFSET.ge(offset) for offset in (bounds - bounds[0]).tolist()]
        outcome = self._build_threshold_outcome(entries)
        if has_kind[_ORDINAL]:
            is_missing_or_unseen = reaches_kind[_ORDINAL] & _VALUE.lt(FIRST_CATEGORY_CODE)
            outcome = pl.when(is_missing_or_unseen).then(_VALUE).otherwise(outcome)
        if has_kind[_DENSE]:
            outcome = pl.when(reaches_kind[_DENSE]).then(_VALUE).otherwise(outcome)
        if has_kind[_SPARSE]:
            outcome = pl.when(reaches_kind[_SPARSE]).then(_VALUE.clip(upper_bound=UNSEEN_CODE)).otherwise(outcome)
        delta = gather_values(self._deltas[entries], _OFFSET + outcome.cast(pl.Int64))
        if has_kind[_SPARSE]:
            delta = pl.when(reaches_kind[_SPARSE]).then(self._build_sparse_delta(depth)).fill_null(delta)
        return rows.struct.with_fields(*self._state_fields).struct.with_fields(STATE + delta)

    def find_final_nodes(self, features: Floats) -> Ints | None:
        """`advance_state` in NumPy, for `features` of shape (slots, rows). None if a split is sparse."""
        if (self._kinds == _SPARSE).any():
            return None
        row_count = features.shape[1]
        row_indices, states = np.arange(row_count), np.full(row_count, self.entry_states[0])
        for bounds in self._group_offsets[:-1].reshape(-1, len(_KINDS)).tolist():
            if states.max(initial=-1) < 0:
                break
            values = features.take((states & (self.width - 1)) * row_count + row_indices)
            offsets = np.maximum(states >> (self.width.bit_length() - 1), 0) + bounds[_TERMINAL]
            outcomes = (self._thresholds.take(offsets) < values) + FIRST_CATEGORY_CODE
            for index in range(1, self._threshold_counts[bounds[_CONTINUOUS] : bounds[_DENSE]].max(initial=0)):
                outcomes += (self._threshold_counts[offsets] > index) & (self._thresholds[offsets + index] < values)
            outcomes[np.isnan(values)] = MISSING_CODE
            if bounds[_ORDINAL] < bounds[_SPARSE]:
                is_code = offsets >= np.where(values < FIRST_CATEGORY_CODE, bounds[_ORDINAL], bounds[_DENSE])
                outcomes[is_code] = values[is_code]
            states += self._deltas.take(offsets + outcomes)
        return -1 - states // self.width

    def _build_threshold_outcome(self, entries: slice) -> pl.Expr:
        max_count = int(self._threshold_counts[entries].max())
        thresholds = self._thresholds[entries.start : entries.stop + max_count]
        outcome = _BELOW
        if max_count:
            outcome = pl.when(gather_values(thresholds, _OFFSET) < _VALUE).then(_ABOVE).otherwise(_BELOW)
        if max_count > 1:
            count = gather_values(self._threshold_counts[entries], _OFFSET)
            outcome += pl.sum_horizontal(
                (count > i) & (gather_values(thresholds, _OFFSET + i) < _VALUE) for i in range(1, max_count)
            )
        return pl.when(_VALUE.is_nan()).then(pl.lit(MISSING_CODE, pl.UInt8)).otherwise(outcome)

    def _build_sparse_delta(self, depth: int) -> pl.Expr:
        """The change of state at a sparse split, from a hash table; null for a level that it does not list."""
        table = self.table
        items = np.arange(*table.split_offset[table.depth_offset[depth : depth + 2]])
        items = items[self._kinds[table.split_node[items]] == _SPARSE]
        nodes, stride = table.split_node[items], 1 << 32
        keys = self._local_offsets[nodes] * stride + self._splits.split_values[items].astype(np.int64)
        deltas = self._compute_deltas(nodes, table.test_branch[items])
        key = _OFFSET * stride + _VALUE.cast(pl.Int64, strict=False)
        return key.replace_strict(pl.Series(keys), pl.Series(deltas), default=None, return_dtype=pl.Int64)


def _plan_blocks(splits: EncodedSplits) -> tuple[Ints, Ints]:
    """The kind and the size of each node's block."""
    table = splits.table
    feature_kinds = [
        _DENSE if thresholds is None else _CONTINUOUS if feature.levels is None else _ORDINAL
        for feature, thresholds in zip(splits.inputs, table.cuts, strict=True)
    ]
    kinds = np.where(table.is_leaf, _TERMINAL, np.array(feature_kinds)[table.feature])
    level_counts = np.array([0 if feature.levels is None else len(feature.levels) for feature in splits.inputs])
    dense_sizes, min_sizes = level_counts[table.feature] + FIRST_CATEGORY_CODE, table.test_size + FIRST_CATEGORY_CODE
    # An entry for every level at every split could exhaust memory.
    excess = np.where(kinds == _DENSE, np.maximum(dense_sizes - 8 * min_sizes, 0), 0)
    kinds[(excess > 0) & (np.cumsum(excess) > _MAX_DENSE_ENTRIES)] = _SPARSE
    sizes_by_kind: list[Any] = [0, min_sizes + 1, min_sizes + 1, dense_sizes, FIRST_CATEGORY_CODE]
    return kinds, np.choose(kinds, sizes_by_kind)
