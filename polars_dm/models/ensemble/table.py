"""The trees of an ensemble as one set of flat arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_dm.core.arrays import Floats, Ints, compute_offsets
from polars_dm.core.serialization import check_invariant
from polars_dm.models.features import Feature
from polars_dm.models.invariants import check_array
from polars_dm.models.tree.node_table import NONE, NodeTable, check_elements, is_ascending
from polars_dm.models.tree.schema_checks import check_split_feature

_MIN_WEIGHT = 1e-300


@dataclass(frozen=True, eq=False)
class EnsembleTable:
    """Concatenated binary trees. Each is in breadth-first order: its split `k` has the children `2k + 1` and `2k + 2`.

    Unlike `NodeTable`, an array has items only for the nodes that need it, and all trees share `cuts`.
    """

    tree_size: Ints
    """Each tree's node count."""
    feature: Ints
    """For each node, an index into the model's inputs; `NONE` at a leaf."""
    missing_branch: Ints
    """For each split."""
    default_branch: Ints
    """For each split, the branch of unseen levels, and of the levels that a subset does not list."""
    threshold: Ints
    """For each split on a feature with `cuts`, the index of the largest value of branch 0. With the number of
    cuts as its index, every non-missing value takes branch 0."""
    subset_size: Ints
    """For each other split, the length of its range in `subset_level`."""
    subset_level: Ints
    """The ascending indices of the levels that do not take `default_branch`."""
    cuts: tuple[pl.Series | None, ...]
    """As in `NodeTable`."""
    value: Floats
    """Shape (leaves, width). With width 1, successive trees add to successive scores."""
    weight: Floats
    """Each leaf's training weight."""

    def __post_init__(self) -> None:
        check_invariant(self.tree_size.size, "table.tree_size is empty, but an ensemble must have a tree")
        self._check_integers("tree_size", self.tree_size.size, 1, self.feature.size)
        self._check_integers("feature", self.tree_size.sum(), NONE, len(self.cuts) - 1)
        split_counts = np.add.reduceat(self.feature != NONE, self.tree_offset[:-1], dtype=np.int64)
        check_elements("tree_size", self.tree_size, self.tree_size == 2 * split_counts + 1, "2 * splits + 1")
        is_acyclic = self.first_child > self.split_node
        check_elements("first child of split", self.first_child, is_acyclic, "after the split")
        split_count, subset_count = len(self.split_node), int(self.is_subset.sum())
        self._check_integers("missing_branch", split_count, 0, 1)
        self._check_integers("default_branch", split_count, 0, 1)
        self._check_integers("threshold", split_count - subset_count, 0, self._cut_counts[self.threshold_feature])
        self._check_integers("subset_size", subset_count, 0, self.subset_level.size)
        self._check_integers("subset_level", self.subset_size.sum(), 0, np.iinfo(np.int32).max)
        is_sorted = is_ascending(self.subset_level, self.level_split)
        check_elements("subset_level", self.subset_level, is_sorted, "ascending within its split")
        leaf_count = len(self.feature) - split_count
        check_array("table.value", self.value, (leaf_count, max(self.value.size // leaf_count, 1)))
        check_array("table.weight", self.weight, (leaf_count,), "non-negative")
        totals = np.add.reduceat(self.weight, self.leaf_offset[:-1])
        check_elements("weight of tree", totals, np.isfinite(totals) & (totals > 0), "positive and finite")

    def _check_integers(self, name: str, length: int | np.integer, low: int, high: int | Ints) -> None:
        values = getattr(self, name)
        check_array(f"table.{name}", values, (int(length),))
        check_elements(
            name, values, (values >= low) & (values <= high), f"from {low} to at most {np.max(high, initial=low)}"
        )

    def check_features(self, inputs: Sequence[Feature]) -> None:
        """Raise `ModelFileError` unless the splits are valid for `inputs`."""
        message = f"table.cuts has {len(self.cuts)} items, but must have one for each of {len(inputs)} inputs"
        check_invariant(inputs and len(self.cuts) == len(inputs), message)
        key_counts = np.zeros(len(inputs), np.int64)
        for index in self.used_features:
            key_counts[index] = check_split_feature(inputs[index], self.cuts[index])
        level_counts = key_counts[self.split_feature[self.level_split]]
        self._check_integers("subset_level", len(level_counts), 0, level_counts - 1)

    @classmethod
    def from_node_tables(
        cls, tables: Sequence[NodeTable], values: Sequence[Floats], weights: Sequence[Floats] | None = None
    ) -> EnsembleTable:
        """Concatenate binary trees. `values` and `weights`, by default `rows`, have an item for each node."""

        def concatenate(name: str) -> Ints:
            return np.concatenate([getattr(table, name) for table in tables])

        feature, sizes, keys = concatenate("feature"), concatenate("test_size"), concatenate("test_key")
        default, missing, is_split = concatenate("default_branch"), concatenate("missing_branch"), feature != NONE
        tree_size, item_node = np.array([len(table) for table in tables]), np.repeat(np.arange(len(sizes)), sizes)
        item_tree, item_feature = np.repeat(np.arange(len(tables)), tree_size)[item_node], feature[item_node]
        cuts, threshold = list(tables[0].cuts), np.full(len(feature), NONE)
        for index in (index for index, first_cuts in enumerate(cuts) if first_cuts is not None):
            parts = [part for table in tables if (part := table.cuts[index]) is not None]
            # Empty cuts may have another dtype.
            all_cuts, items = pl.concat([part for part in parts if len(part)] or parts[:1]), item_feature == index
            cuts[index] = merged = all_cuts.unique().sort()
            positions = compute_offsets(np.array([len(part) for part in parts]))[item_tree[items]] + keys[items]
            threshold[feature == index] = len(merged)
            threshold[item_node[items]] = merged.search_sorted(all_cuts).to_numpy()[positions]
        is_subset = is_split & (threshold == NONE)
        is_listed = is_subset[item_node] & (concatenate("test_branch") != default[item_node])
        return cls(
            tree_size=tree_size,
            feature=feature,
            missing_branch=np.where(missing == NONE, default, missing)[is_split],
            default_branch=default[is_split],
            threshold=threshold[threshold != NONE],
            subset_size=np.bincount(item_node[is_listed], minlength=len(feature))[is_subset],
            subset_level=keys[is_listed],
            cuts=tuple(cuts),
            value=np.concatenate(values).reshape(len(feature), -1)[~is_split],
            weight=(concatenate("rows") if weights is None else np.concatenate(weights))[~is_split].astype(np.float64),
        )

    def drop_unused_cuts(self) -> EnsembleTable:
        """The same trees with only the cuts that a split uses."""
        # Each feature has one more index than cuts, for splits without a threshold.
        offsets = compute_offsets(self._cut_counts + 1)
        starts, is_used = offsets[self.threshold_feature], np.zeros(offsets[-1], bool)
        is_used[starts + self.threshold] = True
        ranks = compute_offsets(is_used.astype(np.int64))
        cuts = tuple(
            None if cuts is None else cuts.filter(is_used[start : start + len(cuts)])
            for cuts, start in zip(self.cuts, offsets, strict=False)
        )
        return replace(self, cuts=cuts, threshold=ranks[starts + self.threshold] - ranks[starts])

    def to_node_tables(self) -> list[NodeTable]:
        """Each tree as a regression tree with the shared `cuts`. Its `value` is the first column of this table's."""
        node_count, splits, is_leaf = len(self.feature), self.split_node, self.feature == NONE

        def scatter(nodes: NDArray[Any], values: NDArray[Any], default: float) -> Any:
            result = np.full(node_count, default, values.dtype)
            result[nodes] = values
            return result

        has_threshold = self.threshold < self._cut_counts[self.threshold_feature]
        item_split = np.concatenate([np.flatnonzero(~self.is_subset)[has_threshold], self.level_split])
        order = np.argsort(item_split, kind="stable")
        test_key = np.concatenate([self.threshold[has_threshold], self.subset_level])[order]
        test_branch = (self.is_subset * (1 - self.default_branch))[item_split[order]]
        test_size = np.bincount(splits[item_split], minlength=node_count)
        # A node table needs a positive weight at every split.
        weight = self._sum_subtrees(scatter(is_leaf, np.maximum(self.weight, _MIN_WEIGHT), 0))
        columns = {
            "feature": self.feature,
            "branches": np.where(is_leaf, 0, 2),
            "missing_branch": scatter(splits, self.missing_branch, NONE),
            "default_branch": scatter(splits, self.default_branch, NONE),
            "test_size": test_size,
            "rows": weight,
            "weight": weight,
            "impurity": np.zeros(node_count),
            "value": scatter(is_leaf, self.value[:, 0], 0),
            "class_size": np.zeros(node_count, np.int64),
        }
        item_offsets = compute_offsets(test_size)
        return [
            NodeTable(
                **{name: values[start:stop] for name, values in columns.items()},
                test_key=test_key[item_offsets[start] : item_offsets[stop]],
                test_branch=test_branch[item_offsets[start] : item_offsets[stop]],
                cuts=self.cuts,
                class_index=np.zeros(0, np.int64),
                class_weight=np.zeros(0),
            )
            for start, stop in pairwise(self.tree_offset)
        ]

    def _sum_subtrees(self, values: Floats) -> Floats:
        """Set each split's item of `values`, which has one per node, to the sum over its leaves."""
        first_child = np.zeros(len(values), np.int64)
        first_child[self.split_node] = self.first_child
        splits_by_depth, nodes = [], self.tree_offset[:-1]
        while len(nodes := nodes[self.feature[nodes] != NONE]):
            splits_by_depth.append(nodes)
            nodes = (first_child[nodes, None] + (0, 1)).ravel()
        for nodes in reversed(splits_by_depth):
            values[nodes] = values[first_child[nodes]] + values[first_child[nodes] + 1]
        return values

    def get_node_values(self, tree: int) -> Floats:
        """The values of `tree`, of shape (width, nodes), with 0 at a split."""
        is_leaf = self.feature[slice(*self.tree_offset[tree : tree + 2])] == NONE
        values = np.zeros((self.width, len(is_leaf)))
        values[:, is_leaf] = self.value[slice(*self.leaf_offset[tree : tree + 2])].T
        return values

    @property
    def width(self) -> int:
        return self.value.shape[1]

    @property
    def _cut_counts(self) -> Ints:
        return np.array([0 if cuts is None else len(cuts) for cuts in self.cuts], np.int64)

    @property
    def tree_count(self) -> int:
        return len(self.tree_size)

    @cached_property
    def tree_offset(self) -> Ints:
        return compute_offsets(self.tree_size)

    @cached_property
    def split_offset(self) -> Ints:
        """Each tree's first split, followed by the split count."""
        return compute_offsets(self.tree_size // 2)

    @cached_property
    def leaf_offset(self) -> Ints:
        return self.tree_offset - self.split_offset

    @cached_property
    def split_node(self) -> Ints:
        return np.flatnonzero(self.feature != NONE)

    @cached_property
    def split_feature(self) -> Ints:
        return self.feature[self.split_node]

    @cached_property
    def first_child(self) -> Ints:
        """For each split, the node of branch 0. Each earlier tree has one root in addition to its children."""
        return 2 * np.arange(len(self.split_node)) + 1 + np.repeat(np.arange(self.tree_count), self.tree_size // 2)

    @cached_property
    def is_subset(self) -> NDArray[np.bool_]:
        """For each split, whether it lists levels."""
        return np.array([cuts is None for cuts in self.cuts], bool)[self.split_feature]

    @property
    def threshold_feature(self) -> Ints:
        """The feature of each item of `threshold`."""
        return self.split_feature[~self.is_subset]

    @cached_property
    def level_split(self) -> Ints:
        """The split of each item of `subset_level`."""
        return np.repeat(np.flatnonzero(self.is_subset), self.subset_size)

    @cached_property
    def used_features(self) -> list[int]:
        """The ascending indices of the features that a split uses."""
        return np.flatnonzero(np.bincount(self.split_feature)).tolist()
