"""A fitted tree as flat arrays, which are saved and used for prediction and export."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_dm.core.arrays import TIE_TOLERANCE, Floats, Ints, compute_offsets, concatenate_ranges
from polars_dm.core.errors import ModelFileError
from polars_dm.core.serialization import check_invariant

NONE = -1
LAPLACE_PSEUDOCOUNT = 2.0
"""Spread evenly over the classes; with two classes it is Laplace's correction."""


class ClassDistribution(NamedTuple):
    """A sparse (CSR) matrix of shape (node_count, `width`)."""

    width: int
    offsets: Ints
    class_indices: Ints
    values: Floats


def check_elements(name: str, values: NDArray[Any], is_valid: NDArray[np.bool_], expected: str) -> None:
    """Raise `ModelFileError` for the first element of the table's array `name` that is not valid."""
    if not is_valid.all():
        index = is_valid.argmin()
        raise ModelFileError(f"table.{name}[{index}] is {values[index]}, but must be {expected}")


@dataclass(frozen=True, eq=False)
class NodeTable:
    """The nodes in breadth-first order, so that a node's children are adjacent and follow it.

    A node's split is a range of `test_size` items in `test_key` and `test_branch`, with ascending keys.

    - If the feature has `cuts` (thresholds), a key is an index into them. A value's branch is the number
      of the split's thresholds that it exceeds. A split without a threshold sends every non-missing value
      to branch 0.
    - Otherwise a key is an index into the feature's levels, and that level takes its `test_branch`.

    A missing value takes `missing_branch`. If that is `NONE`, it is routed like a level that the split does
    not list: to `default_branch`, or with fractional instances to all branches in proportion to `weight`.
    """

    feature: Ints
    """An index into the model's inputs; `NONE` at a leaf."""
    branches: Ints
    """The number of children."""
    missing_branch: Ints
    default_branch: Ints
    """The branch with the largest weight of non-missing values; `NONE` at a leaf."""
    test_size: Ints
    test_key: Ints
    test_branch: Ints
    cuts: tuple[pl.Series | None, ...]
    """Each feature's ascending thresholds: Float64 or integer physical values, or level indices for an
    ordinal feature. `None` for a feature with categorical splits."""
    rows: Floats
    """The unweighted training row count, fractional where C4.5 divided rows. It is 0 for an empty branch."""
    weight: Floats
    impurity: Floats
    """Per unit of weight: Gini, entropy in bits, or variance."""
    value: Floats
    """The index of the predicted class, or the predicted value. An empty branch has its parent's."""
    class_size: Ints
    """The length of the node's range in `class_index` and `class_weight`, which omit absent classes."""
    class_index: Ints
    class_weight: Floats
    shrinkage: Floats | None = None
    """The weight of the parent's probabilities in each node's, or at the root of a uniform distribution.
    With `None`, each node is smoothed by `LAPLACE_PSEUDOCOUNT` instead."""

    def __post_init__(self) -> None:
        self._check_shapes()
        self._check_topology()
        for name in ("rows", "weight", "impurity", "class_weight"):
            values = getattr(self, name)
            check_elements(name, values, np.isfinite(values) & (values >= 0), "finite and non-negative")
        check_elements("value", self.value, np.isfinite(self.value), "finite")
        check_elements("weight", self.weight, (self.weight > 0) | self.is_leaf, "positive at a split")
        if self.shrinkage is not None:
            self.check_range("shrinkage", 0, 1)

    def check_range(self, name: str, low: int, high: int | Ints) -> None:
        """Raise `ModelFileError` unless the array `name` lies within the inclusive bounds."""
        values = getattr(self, name)
        is_valid = (values >= low) & (values <= high)
        if not is_valid.all():
            high = np.broadcast_to(high, values.shape)[is_valid.argmin()]
            check_elements(name, values, is_valid, f"from {low} to {high}")

    def _check_lengths(self, length: int, *names: str) -> None:
        for name in names:
            shape = getattr(getattr(self, name), "shape", (length,))
            check_invariant(shape == (length,), f"table.{name} has shape {shape}, but must have ({length},)")

    def _check_shapes(self) -> None:
        check_invariant(len(self), "table.feature is empty, but a tree must have a node")
        self._check_lengths(len(self), "feature", "branches", "missing_branch", "default_branch", "test_size")
        self._check_lengths(len(self), "rows", "weight", "impurity", "value", "class_size", "shrinkage")
        self.check_range("test_size", 0, self.test_key.size)
        self.check_range("class_size", 0, self.class_index.size)
        self._check_lengths(int(self.test_size.sum()), "test_key", "test_branch")
        self._check_lengths(int(self.class_size.sum()), "class_index", "class_weight")

    def _check_topology(self) -> None:
        branches, is_leaf, edge_count = self.branches, self.is_leaf, len(self) - 1
        self.check_range("branches", 0, edge_count)
        check_elements("branches", branches, branches != 1, "0 or at least 2")
        total = branches.sum()
        check_invariant(total == edge_count, f"table.branches sums to {total}, but must sum to {edge_count}")
        is_acyclic = is_leaf | (self.first_child > np.arange(len(self)))
        check_elements("branches", branches, is_acyclic, "0, since its children would form a cycle")
        for name, limit in (("feature", len(self.cuts)), ("default_branch", branches)):
            self.check_range(name, NONE, limit - 1)
            values = getattr(self, name)
            check_elements(name, values, (values == NONE) == is_leaf, "-1 exactly at a leaf")
        self.check_range("missing_branch", NONE, branches - 1)
        self.check_range("test_branch", 0, branches[self.split_node] - 1)
        is_valid = (self.test_key >= 0) & is_ascending(self.test_key, self.split_node)
        check_elements("test_key", self.test_key, is_valid, "non-negative and ascending within its split")

    def __len__(self) -> int:
        return len(self.feature)

    @cached_property
    def is_leaf(self) -> NDArray[np.bool_]:
        return self.branches == 0

    @cached_property
    def used_features(self) -> list[int]:
        """The ascending indices of the features that a split uses."""
        return np.unique(self.feature[self.feature >= 0]).tolist()

    @cached_property
    def first_child(self) -> Ints:
        return 1 + compute_offsets(self.branches)[:-1]

    @cached_property
    def parent(self) -> Ints:
        return np.concatenate([[NONE], np.repeat(np.arange(len(self)), self.branches)])

    @cached_property
    def split_offset(self) -> Ints:
        return compute_offsets(self.test_size)

    @cached_property
    def split_node(self) -> Ints:
        """The node of each item of `test_key`."""
        return np.repeat(np.arange(len(self)), self.test_size)

    @cached_property
    def class_offset(self) -> Ints:
        return compute_offsets(self.class_size)

    @cached_property
    def class_node(self) -> Ints:
        """The node of each item of `class_index`."""
        return np.repeat(np.arange(len(self)), self.class_size)

    @cached_property
    def depth_offset(self) -> Ints:
        """The first node at each depth, followed by the node count."""
        offsets = [0, 1]
        while offsets[-1] < len(self):
            offsets.append(int(self.first_child[offsets[-1]]))
        return np.array(offsets, np.int64)

    @cached_property
    def depth(self) -> Ints:
        node_counts = np.diff(self.depth_offset)
        return np.repeat(np.arange(len(node_counts)), node_counts)

    @cached_property
    def subtree_size(self) -> Ints:
        """The node count of each node's subtree, itself included."""
        sizes = np.ones(len(self), np.int64)
        for stop, start in pairwise(self.depth_offset[:0:-1]):
            np.add.at(sizes, self.parent[start:stop], sizes[start:stop])
        return sizes

    @cached_property
    def branch_fraction(self) -> Floats:
        """Each node's fraction of the total weight of its parent's children."""
        return np.concatenate([[1.0], self.weight[1:] / self.sum_children(self.weight)[self.parent[1:]]])

    @cached_property
    def fallback_node(self) -> Ints:
        """The node whose class counts each node uses: itself, or the parent of an empty branch."""
        return np.where(self.weight > 0, np.arange(len(self)), self.parent)

    def sum_children(self, values: Floats) -> Floats:
        """For each node, the sum of its children's `values`."""
        return np.bincount(self.parent[1:], values[1:], len(self)).astype(np.float64, copy=False)

    def compute_distribution(self, class_count: int) -> ClassDistribution:
        """Each node's unsmoothed class fractions. For regression, one column that holds the mean."""
        if not class_count:
            return ClassDistribution(1, np.arange(len(self) + 1), np.zeros(len(self), np.int64), self.value)
        sizes = self.class_size[self.fallback_node]
        items = concatenate_ranges(self.class_offset[self.fallback_node], sizes)
        offsets, class_indices, weights = compute_offsets(sizes), self.class_index[items], self.class_weight[items]
        # Rounding may have put the predicted class just below one that it ties with.
        is_predicted = class_indices == np.repeat(self.value, sizes)
        weights[is_predicted] = np.repeat(np.maximum.reduceat(weights, offsets[:-1]), sizes)[is_predicted]
        weights /= np.repeat(np.add.reduceat(weights, offsets[:-1]), sizes)
        return ClassDistribution(class_count, offsets, class_indices, weights)

    def estimate_probabilities(self, class_count: int) -> Floats:
        """The probabilities of a table with `shrinkage`, of shape (node_count, class_count)."""
        assert self.shrinkage is not None
        probabilities = np.zeros((len(self), class_count))
        probabilities[self.class_node, self.class_index] = self.class_weight
        probabilities = probabilities[self.fallback_node]
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        probabilities[0] += self.shrinkage[0] * (1 / class_count - probabilities[0])
        self.shrink_to_parents(probabilities, self.shrinkage[:, None])
        # Classes that differ only by the order of summation tie exactly, so that the first is predicted.
        maxima = probabilities.max(axis=1, keepdims=True)
        return np.where(probabilities >= maxima * (1 - TIE_TOLERANCE), maxima, probabilities)

    def shrink_to_parents(self, estimates: Floats, shrinkage: Floats) -> None:
        """From the root down, move each node's `estimates` toward its parent's by `shrinkage`, in place."""
        for start, stop in pairwise(self.depth_offset[1:]):
            nodes = slice(start, stop)
            estimates[nodes] += shrinkage[nodes] * (estimates[self.parent[nodes]] - estimates[nodes])


def is_ascending(values: Ints, nodes: Ints) -> NDArray[np.bool_]:
    """Whether each of `values` is the first of its node or exceeds the previous one."""
    return (np.diff(values, prepend=0) > 0) | (np.diff(nodes, prepend=NONE) > 0)
