"""Routing samples through existing subtrees, for validation errors and subtree raising."""

from collections.abc import Iterator

import numpy as np

from polars_dm.models.tree.kernels.dtypes import Array, Record
from polars_dm.models.tree.training.histogram import ROOT, HistogramBuilder, SplitResult, apply_splits, build_root
from polars_dm.models.tree.training.tree_builder import TreeBuilder


def route_samples(
    tree: TreeBuilder, builder: HistogramBuilder, slots: Array, node_ids: Array, *, as_trained: bool
) -> Iterator[tuple[Array, Array, SplitResult]]:
    """Route the samples in `slots` through the subtrees of the internal nodes `node_ids`.

    For each depth, yields the children's IDs, the index in `node_ids` of each one's subtree, and the result.
    Samples without a branch follow the training samples if `as_trained`, and otherwise the routed samples.
    """
    origins = np.arange(len(node_ids))
    while True:
        tree.add_empty_branches(node_ids)
        nodes, child_ids, fractions = tree.nodes.take(node_ids), tree.get_children(node_ids), None
        if as_trained:
            fractions = tree.nodes["weight"][child_ids] / np.repeat(nodes["weight"], nodes["branch_count"])
        result = apply_splits(builder, slots, nodes, tree.split_values, fractions)
        origins = np.repeat(origins, nodes["branch_count"])
        yield child_ids, origins, result
        is_active = (tree.nodes["branch_count"][child_ids] > 0) & (result.children["weight"] > 0)
        if not is_active.any():
            return
        builder, node_ids, origins = result.select_children(is_active), child_ids[is_active], origins[is_active]
        slots = np.arange(len(node_ids))


def compute_validation_errors(tree: TreeBuilder, builder: HistogramBuilder) -> tuple[Array, Record]:
    """Each node's errors as a leaf on the samples of `builder`, and the root node of those samples."""
    tree.add_all_empty_branches()
    errors = np.zeros(len(tree.nodes))

    def record_errors(node_ids: Array, nodes: Array, class_weights: Array) -> None:
        predicted = tree.nodes["value"][node_ids]
        if tree.context.target.is_regression:
            errors[node_ids] = nodes["errors"] + nodes["weight"] * (nodes["value"] - predicted) ** 2
        else:
            node_indices = np.repeat(np.arange(len(nodes)), nodes["class_count"])
            is_error = class_weights["label"] != predicted[node_indices]
            errors[node_ids] = np.bincount(node_indices, class_weights["weight"] * is_error, len(nodes))

    root, class_weights = build_root(builder)
    record_errors(ROOT, root, class_weights)
    if tree.nodes["branch_count"][0] and root["weight"][0]:
        for child_ids, _, result in route_samples(tree, builder, ROOT, ROOT, as_trained=True):
            record_errors(child_ids, result.children, result.class_weights)
    return errors, root[0]
