"""C4.5's pessimistic pruning with subtree raising: a node's largest child may replace it."""

from collections.abc import Callable, Generator
from dataclasses import dataclass

import numpy as np

from polars_dm.core.arrays import TIE_TOLERANCE, compute_offsets
from polars_dm.models.tree.kernels.dtypes import Array
from polars_dm.models.tree.training.histogram import ROOT, HistogramBuilder, apply_splits
from polars_dm.models.tree.training.routing import route_samples
from polars_dm.models.tree.training.tree_builder import TreeBuilder

type _RecursiveCall = Generator[_RecursiveCall]


@dataclass(frozen=True)
class SubtreeRaisingPruner:
    tree: TreeBuilder
    estimate_errors: Callable[[Array], Array]
    error_margin: float

    def prune_tree(self, builder: HistogramBuilder) -> None:
        # A trampoline, because a deep tree would exceed the recursion limit.
        stack = [self._prune_nodes(builder, ROOT, ROOT, False)] if self.tree.nodes["branch_count"][0] else []
        while stack:
            if (call := next(stack[-1], None)) is None:
                stack.pop()
            else:
                stack.append(call)

    def _prune_nodes(
        self, builder: HistogramBuilder, slots: Array, node_ids: Array, has_new_samples: bool
    ) -> _RecursiveCall:
        """Prune the subtrees of the internal nodes `node_ids`, and set their `estimated_errors`."""
        tree = self.tree
        while len(node_ids):
            if has_new_samples:
                tree.add_empty_branches(node_ids)
            child_ids = tree.get_children(node_ids)
            is_internal = tree.nodes["branch_count"][child_ids] > 0
            if has_new_samples or is_internal.any():
                result = apply_splits(builder, slots, tree.nodes.take(node_ids), tree.split_values)
                tree.nodes["default_branch"][node_ids] = result.nodes["default_branch"]
                if has_new_samples:
                    tree.set_statistics(child_ids, result.children, result.class_weights)
            tree.nodes["estimated_errors"][child_ids] = self.estimate_errors(tree.nodes.take(child_ids))
            if is_internal.any():
                child_slots, child_ids = np.arange(is_internal.sum()), child_ids[is_internal]
                yield self._prune_nodes(result.select_children(is_internal), child_slots, child_ids, has_new_samples)
            is_raised = self._replace_nodes(builder, slots, node_ids)
            slots, node_ids, has_new_samples = slots[is_raised], node_ids[is_raised], True

    def _replace_nodes(self, builder: HistogramBuilder, slots: Array, node_ids: Array) -> Array:
        """Keep each node, or replace it by a leaf or by its largest child. Return the mask of the last case."""
        tree, largest_ids = self.tree, self._find_largest_children(node_ids)
        leaf_errors = self.estimate_errors(tree.nodes.take(node_ids))
        subtree_errors = tree.sum_over_children(node_ids, tree.nodes["estimated_errors"])
        has_split = tree.nodes["branch_count"][largest_ids] > 0
        raised_errors = np.where(has_split, 0.0, leaf_errors)
        if has_split.any():
            depths = route_samples(tree, builder, slots[has_split], largest_ids[has_split], as_trained=False)
            for child_ids, origins, result in depths:
                errors = self.estimate_errors(result.children) * (tree.nodes["branch_count"][child_ids] == 0)
                raised_errors[has_split] += np.bincount(origins, errors, has_split.sum())
        is_leaf = leaf_errors <= np.minimum(subtree_errors, raised_errors) + self.error_margin
        is_raised = ~is_leaf & (raised_errors <= subtree_errors + self.error_margin)
        tree.make_leaves(node_ids[is_leaf])
        tree.set_splits(node_ids[is_raised], tree.nodes.take(largest_ids[is_raised]))
        tree.nodes["estimated_errors"][node_ids] = np.where(is_leaf, leaf_errors, subtree_errors)
        return is_raised

    def _find_largest_children(self, node_ids: Array) -> Array:
        """Each node's child with the largest weight. Ties go to the last, as in Weka."""
        child_ids, branch_counts = self.tree.get_children(node_ids), self.tree.nodes["branch_count"][node_ids]
        weights, starts = self.tree.nodes["weight"][child_ids], compute_offsets(branch_counts)[:-1]
        max_weights = np.repeat(np.maximum.reduceat(weights, starts), branch_counts)
        return np.maximum.reduceat(np.where(weights >= max_weights * (1 - TIE_TOLERANCE), child_ids, -1), starts)
