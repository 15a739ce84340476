"""Pruning by penalized log loss, and shrinkage of each node's estimate toward its parent's.

Both use a node's *evidence*: the bits saved by coding its rows with its own distribution instead of its
parent's. A regression is coded as Gaussian. Weighted rows count by their effective sample size.
"""

import math
from dataclasses import replace

import numpy as np

from polars_dm.core.arrays import Floats
from polars_dm.models.tree.kernels.dtypes import ENTROPY, Array
from polars_dm.models.tree.node_table import LAPLACE_PSEUDOCOUNT, NodeTable
from polars_dm.models.tree.training.histogram import ROOT
from polars_dm.models.tree.training.parameters import GrowthContext
from polars_dm.models.tree.training.tree_builder import TreeBuilder

MIN_LOSS_FRACTION = 1 / 50_000
"""Each split must save this fraction of the tree's loss, which bounds the tree's size on large data."""
SHRINKAGE_BITS = 24.0
"""In a tree that explains nothing, a node with this much evidence is shrunk halfway to its parent."""
SMALL_TABLE_ROWS = 100
"""Below this row count, the significance penalty and the shrinkage decrease in proportion to it."""

_BITS_PER_CHI_SQUARE = 1 / (2 * math.log(2))


def prune_by_log_loss(tree: TreeBuilder) -> None:
    """Keep the subtrees whose evidence exceeds their penalties, or one leaf if none is significant."""
    ids_by_depth, nodes, context = tree.list_internal_nodes(), tree.nodes, tree.context
    if not ids_by_depth:
        return
    node_ids, losses = np.concatenate(ids_by_depth), compute_losses(tree)
    savings = losses[node_ids] - tree.sum_over_children(node_ids, losses)
    min_saving = MIN_LOSS_FRACTION * (losses[0] - savings.sum())
    # `penalty` is in the unit of the criterion, and a regression's loss is a squared error.
    bits_per_gain = _BITS_PER_CHI_SQUARE / np.maximum(nodes["impurity"][node_ids], 1e-300)
    is_entropy = context.parameter_array["criterion"][0] == ENTROPY
    penalty_bits = nodes["penalty"][node_ids] * (1 if is_entropy else bits_per_gain)
    bits_per_loss = bits_per_gain if context.target.is_regression else 1.0
    evidence = savings * bits_per_loss

    # Significance uses a complete code: each split also encodes its feature and its branches' classes.
    parameter_counts = np.maximum(nodes["class_count"], nodes["weight"] > 0)
    added_counts = tree.sum_over_children(node_ids, parameter_counts) - parameter_counts[node_ids]
    model_bits = 1 + math.log2(len(context.features)) + added_counts * math.log2(max(context.class_count, 2))
    strict_bits = penalty_bits - context.base_penalty_bits + _compute_size_factor(context) * model_bits
    if _sum_surplus(tree, ids_by_depth, evidence - strict_bits)[0] <= 0:
        tree.make_leaves(ROOT)
        return
    net_bits = evidence - np.maximum(penalty_bits, min_saving * bits_per_loss)
    tree.make_leaves(node_ids[_sum_surplus(tree, ids_by_depth, net_bits)[node_ids] <= 0])


def compute_losses(tree: TreeBuilder) -> Floats:
    """Each node's loss as a leaf, on effective rows: log loss in bits, or squared error."""
    nodes, target = tree.nodes, tree.context.target
    if target.is_regression:
        return nodes["errors"] / target.effective_row_weights[0]
    class_weights, node_ids = tree.get_class_weights(nodes), np.repeat(np.arange(len(nodes)), nodes["class_count"])
    counts = class_weights["weight"] / target.effective_row_weights[class_weights["label"]]
    return np.bincount(node_ids, counts * np.log2(np.bincount(node_ids, counts)[node_ids] / counts), len(nodes))


def _sum_surplus(tree: TreeBuilder, ids_by_depth: list[Array], net_bits: Floats) -> Floats:
    """For each node, the largest sum of `net_bits`, given for the splits in `ids_by_depth`, over a subtree."""
    surplus = np.zeros(len(tree.nodes))
    surplus[np.concatenate(ids_by_depth)] = net_bits
    for node_ids in reversed(ids_by_depth):
        surplus[node_ids] = np.maximum(surplus[node_ids] + tree.sum_over_children(node_ids, surplus), 0)
    return surplus


def _compute_size_factor(context: GrowthContext) -> float:
    """No pattern in a few rows is significant, yet a small noise-free table must be fitted exactly."""
    return min(context.dataset.bin_mapper.row_count / SMALL_TABLE_ROWS, 1.0)


def shrink_estimates(table: NodeTable, context: GrowthContext) -> NodeTable:
    """Shrink each node toward its parent: more for weak evidence, and more in a tree with noisy leaves."""
    losses = table.weight * table.impurity
    noise_fraction = losses[table.is_leaf].sum() / losses[0] if losses[0] else 0.0
    prior_bits = max(SHRINKAGE_BITS * noise_fraction * _compute_size_factor(context), 1e-300)
    shrinkage = prior_bits / (prior_bits + _compute_evidence(table, context))
    if context.target.is_regression:
        means = table.value.copy()
        table.shrink_to_parents(means, shrinkage)
        return replace(table, value=means)
    # A pseudocount of one row keeps every probability above zero.
    shrinkage = np.maximum(shrinkage, 1 / (table.rows + 1))
    shrinkage[0] = LAPLACE_PSEUDOCOUNT / (table.rows[0] + LAPLACE_PSEUDOCOUNT)
    table = replace(table, shrinkage=shrinkage)
    probabilities = table.estimate_probabilities(context.class_count)
    return replace(table, value=probabilities.argmax(axis=1).astype(np.float64))


def _compute_evidence(table: NodeTable, context: GrowthContext) -> Floats:
    """Each node's effective rows times the KL divergence of its distribution from its parent's, in bits."""
    parent, row_weights = np.maximum(table.parent, 0), context.target.effective_row_weights
    if context.target.is_regression:
        squared_shift = (table.value - table.value[parent]) ** 2 / np.maximum(table.impurity[parent], 1e-300)
        return table.weight / row_weights[0] * squared_shift * _BITS_PER_CHI_SQUARE
    node_ids = table.class_node
    counts = table.class_weight / row_weights[table.class_index]
    fractions = counts / np.bincount(node_ids, counts)[node_ids]
    # A node's classes are a subset of its parent's, and the keys ascend.
    keys, parent_keys = (ids * context.class_count + table.class_index for ids in (node_ids, parent[node_ids]))
    parent_fractions = fractions[np.searchsorted(keys, parent_keys)]
    return np.maximum(np.bincount(node_ids, counts * np.log2(fractions / parent_fractions), len(table)), 0)
