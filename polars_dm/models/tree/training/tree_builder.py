"""The mutable tree that growth appends to and pruning modifies in place."""

import numpy as np

from polars_dm.core.arrays import compute_offsets, concatenate_ranges
from polars_dm.core.errors import LimitError
from polars_dm.models.tree.kernels.dtypes import CLASS_WEIGHT_DTYPE, KEY_VALUE_DTYPE, NODE_DTYPE, Array
from polars_dm.models.tree.node_table import NONE, NodeTable
from polars_dm.models.tree.training.histogram import ROOT, SplitResult
from polars_dm.models.tree.training.parameters import GrowthContext
from polars_dm.models.tree.training.sort_keys import to_threshold_series

MAX_NODES = 20_000_000

SPLIT_INFO_FIELDS = ("branch_count", "missing_branch", "split_offset", "split_size", "gain")
"""The fields that a node copies from the `SPLIT_INFO_DTYPE` record of its best split."""
_SPLIT_FIELDS = (*SPLIT_INFO_FIELDS, "feature", "first_child", "default_branch", "penalty")
_COPIED_FIELDS = ("weight", "impurity", "value")
_STATISTIC_FIELDS = (*_COPIED_FIELDS, "class_offset", "class_count", "sample_count", "row_count", "errors")


class _GrowableArray:
    def __init__(self, dtype: np.dtype[np.void]) -> None:
        self._buffer = np.empty(256, dtype)
        self.records = self._buffer[:0]

    def append(self, records: Array) -> int:
        """Return the offset of the appended `records`. Copying through int64 views avoids per-field loops."""
        start, stop = len(self.records), len(self.records) + len(records)
        if stop > len(self._buffer):
            self._buffer = np.empty(2 * stop, self._buffer.dtype)
            self._buffer[:start].view(np.int64)[:] = self.records.view(np.int64)
        self._buffer[start:stop].view(np.int64)[:] = records.view(np.int64)
        self.records = self._buffer[:stop]
        return start


class TreeBuilder:
    """Node 0 is the root. Pruned nodes remain in the arrays, unreachable.

    A threshold's split value is first the pair of keys on either side of it. After `place_thresholds` it is
    the largest key of its branch and an index in the feature's `thresholds`.
    """

    def __init__(self, context: GrowthContext, root: Array, class_weights: Array) -> None:
        self.context = context
        self.thresholds: list[Array | None] = []
        self._nodes, self._split_values = _GrowableArray(NODE_DTYPE), _GrowableArray(KEY_VALUE_DTYPE)
        self._class_weights = _GrowableArray(CLASS_WEIGHT_DTYPE)
        self.add_nodes(root, class_weights)

    def copy(self) -> TreeBuilder:
        tree = TreeBuilder(self.context, self.nodes, self._class_weights.records)
        tree.add_split_values(self.split_values)
        tree.thresholds = list(self.thresholds)
        return tree

    @property
    def nodes(self) -> Array:
        return self._nodes.records

    @property
    def split_values(self) -> Array:
        return self._split_values.records

    def get_class_weights(self, nodes: Array) -> Array:
        return self._class_weights.records.take(concatenate_ranges(nodes["class_offset"], nodes["class_count"]))

    def add_nodes(self, nodes: Array, class_weights: Array) -> int:
        """Append `nodes`, whose `class_offset` indexes `class_weights`, and return the first one's ID."""
        self._check_node_limit(len(nodes))
        first_id = self._nodes.append(nodes)
        self.nodes["class_offset"][first_id:] += self._class_weights.append(class_weights)
        return first_id

    def _check_node_limit(self, added_count: int) -> None:
        if len(self.nodes) + added_count > MAX_NODES:
            raise LimitError(
                f"{self.context.dataset.operation}: the tree exceeds {MAX_NODES:,} nodes. Set max_depth or "
                "min_leaf, or exclude the high-cardinality columns."
            )

    def add_split_values(self, split_values: Array) -> int:
        return self._split_values.append(split_values)

    def add_splits(self, node_ids: Array, result: SplitResult, split_values: Array) -> Array:
        """Give the nodes the splits and the children in `result`, and return the children's IDs."""
        nodes, first_id = result.nodes.copy(), self.add_nodes(result.children, result.class_weights)
        offset = self.add_split_values(split_values.take(get_split_value_indices(nodes)))
        nodes["split_offset"] = offset + compute_offsets(nodes["split_size"])[:-1]
        nodes["first_child"] = first_id + compute_offsets(nodes["branch_count"])[:-1]
        self.set_splits(node_ids, nodes)
        return np.arange(first_id, len(self.nodes))

    def set_statistics(self, node_ids: Array, nodes: Array, class_weights: Array) -> None:
        for name in _STATISTIC_FIELDS:
            self.nodes[name][node_ids] = nodes[name]
        self.nodes["class_offset"][node_ids] += self._class_weights.append(class_weights)

    def set_splits(self, node_ids: Array, nodes: Array) -> None:
        for name in _SPLIT_FIELDS:
            self.nodes[name][node_ids] = nodes[name]

    def make_leaves(self, selection: Array) -> None:
        """`selection` is an array of node IDs or a mask over all nodes."""
        self.nodes["branch_count"][selection] = self.nodes["split_size"][selection] = 0

    def get_children(self, selection: Array) -> Array:
        return concatenate_ranges(self.nodes["first_child"][selection], self.nodes["branch_count"][selection])

    def sum_over_children(self, node_ids: Array, values: Array) -> Array:
        """For each of the internal nodes `node_ids`, the sum of `values` over its children."""
        offsets = compute_offsets(self.nodes["branch_count"][node_ids])
        return np.add.reduceat(values[self.get_children(node_ids)], offsets[:-1])

    def list_internal_nodes(self) -> list[Array]:
        """The IDs of the reachable internal nodes, as one array for each depth."""
        ids_by_depth, node_ids, branch_counts = [], ROOT, self.nodes["branch_count"]
        while len(node_ids := node_ids[branch_counts[node_ids] > 0]):
            ids_by_depth.append(node_ids)
            node_ids = self.get_children(node_ids)
        return ids_by_depth

    def count_all_branches(self, node_ids: Array | slice = slice(None)) -> Array:
        """The branch counts of `node_ids` after `add_empty_branches`."""
        nodes, features = self.nodes, self.context.features
        branch_counts, feature_indices = nodes["branch_count"][node_ids], nodes["feature"][node_ids]
        if not self.context.parameters.is_multiway:
            return branch_counts
        full_counts = features["max_split_size"][feature_indices] - (nodes["missing_branch"][node_ids] < 0)
        return np.where(branch_counts * features["is_categorical"][feature_indices], full_counts, branch_counts)

    def add_empty_branches(self, node_ids: Array) -> None:
        """Give multiway splits a branch for every level. Growth omits the levels that no sample has."""
        branch_counts = self.count_all_branches(node_ids)
        is_incomplete = branch_counts > self.nodes["branch_count"][node_ids]
        if not is_incomplete.any():
            return
        node_ids, branch_counts = node_ids[is_incomplete], branch_counts[is_incomplete]
        nodes, child_offsets = self.nodes.take(node_ids), compute_offsets(branch_counts)
        self._check_node_limit(child_offsets[-1])
        has_missing_branch, old_offsets = nodes["missing_branch"] >= 0, compute_offsets(nodes["branch_count"])[:-1]
        level_counts = branch_counts - has_missing_branch
        # An existing branch moves to the index of its level, and the missing-value branch comes last.
        new_branches = np.repeat(level_counts, nodes["branch_count"])
        levels = self.split_values["key"][get_split_value_indices(nodes)]
        new_branches[concatenate_ranges(old_offsets, nodes["split_size"])] = levels
        children = np.zeros(child_offsets[-1], NODE_DTYPE)
        children["value"] = np.repeat(nodes["value"], branch_counts)
        new_indices = np.repeat(child_offsets[:-1], nodes["branch_count"]) + new_branches
        children[new_indices] = self.nodes.take(self.get_children(node_ids))
        split_values = np.empty(level_counts.sum(), KEY_VALUE_DTYPE)
        split_values["key"] = split_values["value"] = concatenate_ranges(np.zeros_like(node_ids), level_counts)
        nodes["default_branch"] = new_branches[old_offsets + nodes["default_branch"]]
        nodes["missing_branch"] = np.where(has_missing_branch, level_counts, NONE)
        nodes["first_child"] = self._nodes.append(children) + child_offsets[:-1]
        nodes["split_offset"] = self.add_split_values(split_values) + compute_offsets(level_counts)[:-1]
        nodes["branch_count"], nodes["split_size"] = branch_counts, level_counts
        self.set_splits(node_ids, nodes)

    def add_all_empty_branches(self) -> None:
        if self.context.parameters.is_multiway:
            for node_ids in reversed(self.list_internal_nodes()):
                self.add_empty_branches(node_ids)

    def to_node_table(self) -> NodeTable:
        """The reachable nodes in breadth-first order, with only the thresholds that they use."""
        self.add_all_empty_branches()
        internal_ids = np.concatenate([ROOT[:0], *self.list_internal_nodes()])
        nodes = self.nodes.take(np.append(0, self.get_children(internal_ids)))
        branch_fields = ("feature", "missing_branch", "default_branch")
        columns = {name: np.where(nodes["branch_count"], nodes[name], NONE) for name in branch_fields}
        columns |= {name: nodes[name].copy() for name in _COPIED_FIELDS}
        empty_ids = np.flatnonzero(nodes["weight"] == 0)
        columns["value"][empty_ids] = np.repeat(nodes["value"], nodes["branch_count"])[empty_ids - 1]
        split_values, class_weights = (
            self.split_values.take(get_split_value_indices(nodes)),
            self.get_class_weights(nodes),
        )
        keys, branches = split_values["key"].copy(), split_values["value"].copy()
        indices_in_split = concatenate_ranges(np.zeros(len(nodes), np.int64), nodes["split_size"])
        used_thresholds = [None if values is None else values[:0] for values in self.thresholds]
        for feature, indices in group_split_values(nodes).items():
            if (thresholds := self.thresholds[feature]) is not None:
                used_indices, keys[indices] = np.unique(branches[indices], return_inverse=True)
                used_thresholds[feature], branches[indices] = thresholds[used_indices], indices_in_split[indices]
        return NodeTable(
            **columns,
            branches=nodes["branch_count"].copy(),
            rows=nodes["row_count"].copy(),
            test_size=nodes["split_size"].copy(),
            test_key=keys,
            test_branch=branches,
            cuts=tuple(None if values is None else to_threshold_series(values) for values in used_thresholds),
            class_size=nodes["class_count"].copy(),
            class_index=class_weights["label"].copy(),
            class_weight=class_weights["weight"].copy(),
        )


def get_split_value_indices(nodes: Array) -> Array:
    return concatenate_ranges(nodes["split_offset"], nodes["split_size"])


def group_split_values(nodes: Array) -> dict[int, Array]:
    """For each feature that `nodes` split on, the indices of its values in their concatenated split values."""
    features = np.repeat(nodes["feature"], nodes["split_size"])
    order = np.argsort(features, kind="stable")
    starts = np.flatnonzero(np.diff(features[order], prepend=-1))
    return {int(features[indices[0]]): indices for indices in np.split(order, starts)[1:]}
