"""The probabilities that a tree predicts at each node, as an array."""

import numpy as np

from polars_dm.core.arrays import Floats
from polars_dm.models.tree.node_table import LAPLACE_PSEUDOCOUNT, NodeTable


def compute_data_weights(table: NodeTable) -> Floats:
    """Without shrinkage, the weight of each node's class fractions against a uniform distribution."""
    row_counts = table.rows[table.fallback_node]
    return row_counts / (row_counts + LAPLACE_PSEUDOCOUNT)


def compute_node_probabilities(table: NodeTable, class_count: int) -> Floats:
    """Of shape (node_count, class_count)."""
    if table.shrinkage is not None:
        return table.estimate_probabilities(class_count)
    distribution, weights = table.compute_distribution(class_count), compute_data_weights(table)[:, None]
    fractions = np.zeros((len(table), class_count))
    nodes = np.repeat(np.arange(len(table)), np.diff(distribution.offsets))
    fractions[nodes, distribution.class_indices] = distribution.values
    return (1 - weights) / class_count + weights * fractions
