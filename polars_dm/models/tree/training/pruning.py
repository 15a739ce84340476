"""Pruning methods that need only the nodes' statistics, not their samples."""

import heapq
from statistics import NormalDist

import numpy as np

from polars_dm.core.arrays import TIE_TOLERANCE
from polars_dm.models.tree.kernels.dtypes import Array
from polars_dm.models.tree.training.tree_builder import TreeBuilder

COLLAPSE_ERROR_MARGIN = 1e-3
PRUNING_ERROR_MARGIN = 0.1
"""C4.5 prefers the smaller tree unless its estimated errors are higher by more than this."""


def prune_by_cost(tree: TreeBuilder, costs: Array, margin: float | None = None) -> None:
    """Bottom-up, make a node a leaf if its cost exceeds its pruned subtree's by at most `margin`.

    The default `margin` only absorbs rounding, which gives the smallest subtree of minimum cost.
    """
    min_costs = costs.copy()
    for node_ids in reversed(tree.list_internal_nodes()):
        leaf_costs, subtree_costs = costs[node_ids], tree.sum_over_children(node_ids, min_costs)
        is_pruned = leaf_costs <= subtree_costs + (TIE_TOLERANCE * leaf_costs if margin is None else margin)
        min_costs[node_ids] = np.where(is_pruned, leaf_costs, subtree_costs)
        tree.make_leaves(node_ids[is_pruned])


def sum_over_leaves(tree: TreeBuilder, values: Array) -> Array:
    """For each node, the sum of `values` over the leaves of its subtree."""
    sums = values.copy()
    for node_ids in reversed(tree.list_internal_nodes()):
        sums[node_ids] = tree.sum_over_children(node_ids, sums)
    return sums


def collapse_subtrees(tree: TreeBuilder) -> None:
    """C4.5's collapsing: replace each subtree that does not reduce the training errors by a leaf."""
    errors = tree.nodes["errors"]
    tree.make_leaves(sum_over_leaves(tree, errors) >= errors - COLLAPSE_ERROR_MARGIN)


def estimate_errors(nodes: Array, confidence: float, is_regression: bool) -> Array:
    """The upper confidence limit of each node's errors as a leaf."""
    weight, errors = np.maximum(nodes["weight"], 1e-100), nodes["errors"]
    z = NormalDist().inv_cdf(1 - confidence)
    if is_regression:
        # The expected squared error on new rows, plus `z` standard errors.
        degrees_of_freedom = np.maximum(weight - 1, 0.5)
        return errors * (weight + 1) / degrees_of_freedom * (1 + max(z, 0) * np.sqrt(2 / degrees_of_freedom))
    # The Wilson limit with continuity correction, interpolated to the exact binomial limit at zero errors.
    corrected = np.maximum(errors, 1) + 0.5
    deviation = np.sqrt(np.maximum(corrected * (1 - corrected / weight), 0) + z * z / 4)
    wilson_limit = weight * (corrected + z * z / 2 + z * deviation) / (weight + z * z)
    limit = np.where(corrected >= weight, np.maximum(weight, corrected - 0.5), wilson_limit)
    zero_error_limit = weight * (1 - confidence ** (1 / weight))
    return np.where(errors < 1, zero_error_limit + errors * (limit - zero_error_limit), limit)


def prune_by_cost_complexity(tree: TreeBuilder, alpha: float) -> None:
    """CART's pruning: minimize the weighted impurity plus `alpha` for each non-empty leaf."""
    weights = tree.nodes["weight"]
    prune_by_cost(tree, tree.nodes["impurity"] * weights / weights[0] + alpha * (weights > 0))


def select_best_first_splits(tree: TreeBuilder, max_leaves: int) -> Array:
    """A mask of the splits that a priority queue by gain accepts without exceeding `max_leaves`."""
    nodes, branch_counts = tree.nodes, tree.count_all_branches()
    is_selected, leaf_count = np.zeros(len(nodes), bool), 1
    # Gains are rounded, so that ties are ordered by path whatever the order of summation was.
    resolution = TIE_TOLERANCE * nodes["impurity"][0] * nodes["weight"][0] or 1.0
    priorities = -np.rint(nodes["gain"] / resolution)
    first_children, child_counts = nodes["first_child"], nodes["branch_count"]
    queue: list[tuple[float, tuple[int, ...], int]] = [(0.0, (), 0)]
    while queue and leaf_count < max_leaves:
        _, path, node = heapq.heappop(queue)
        if child_counts[node] and leaf_count + branch_counts[node] - 1 <= max_leaves:
            is_selected[node], leaf_count = True, leaf_count + branch_counts[node] - 1
            for branch in range(child_counts[node]):
                child = first_children[node] + branch
                heapq.heappush(queue, (priorities.item(child), (*path, branch), child))
    return is_selected


def prune_to_max_leaves(tree: TreeBuilder, costs: Array, max_leaves: int) -> None:
    """Keep the smallest minimum-cost subtree with at most `max_leaves`, by tree-knapsack dynamic programming."""
    branch_counts = tree.count_all_branches().copy()
    tree.make_leaves(branch_counts > max_leaves)
    internal_ids = [node for node_ids in reversed(tree.list_internal_nodes()) for node in node_ids.tolist()]
    # By node and number of additional leaves: the minimum cost, and each child's part of those leaves.
    min_costs: dict[int, Array] = {}
    allocations: dict[int, list[tuple[int, Array]]] = {}
    for node in internal_ids:
        subtree_costs, max_size = np.zeros(1), max_leaves - branch_counts[node] + 1
        allocations[node] = []
        for child in tree.get_children(np.array([node])).tolist():
            child_costs = min_costs.pop(child, costs[child : child + 1])
            subtree_costs, allocation = _convolve_min_plus(subtree_costs, child_costs, max_size)
            allocations[node].append((child, allocation))
        min_costs[node] = np.concatenate([[costs[node]], np.full(branch_counts[node] - 2, np.inf), subtree_costs])
    is_kept, root_costs = np.zeros(len(costs), bool), min_costs.get(0, costs[:1])
    pending = [(0, int(np.argmax(root_costs <= root_costs.min() * (1 + TIE_TOLERANCE))))]
    while pending:
        node, leaf_budget = pending.pop()
        if leaf_budget:
            is_kept[node], leaf_budget = True, leaf_budget - (branch_counts[node] - 1)
            for child, allocation in reversed(allocations[node]):
                pending.append((child, allocation[leaf_budget]))
                leaf_budget -= allocation[leaf_budget]
    tree.make_leaves(~is_kept)


def _convolve_min_plus(left: Array, right: Array, max_size: int) -> tuple[Array, Array]:
    """For each i + j below `max_size`, the minimum of `left[i] + right[j]`, and its j."""
    size = min(len(left) + len(right) - 1, max_size)
    minima, argmins = np.full(size, np.inf), np.zeros(size, np.int64)
    for j in range(min(len(right), size)):
        sums = left[: size - j] + right[j]
        improved = j + np.flatnonzero(sums < minima[j : j + len(sums)] * (1 - TIE_TOLERANCE))
        minima[improved], argmins[improved] = sums[improved - j], j
    return minima, argmins
