"""Chow-Liu trees and tree-augmented naive Bayes (TAN)."""

import sys
from dataclasses import replace

import numpy as np

from polars_dm.models.network.counts import FamilyCounter
from polars_dm.models.network.graph import Adjacency, Constraints


def learn_tree(counter: FamilyCounter, constraints: Constraints, target: int | None) -> Adjacency:
    """The maximum spanning forest by mutual information. A `target` conditions it and is a parent of all others."""
    arcs, sizes = constraints.required.copy(), constraints.sizes
    given = [] if target is None else [target]
    members = [variable for variable in range(len(sizes)) if variable != target]
    weights = np.full(arcs.shape, -np.inf)
    for child in members:
        if target is not None:
            replace(constraints, max_cells=sys.maxsize).add_arc(arcs, target, child)
        is_small = sizes * counter.count_cells([child, *given]) <= constraints.max_cells
        # The target is the last variable, so it is never a candidate.
        candidates = np.flatnonzero((is_small & (constraints.allowed[child] | constraints.allowed[:, child]))[:child])
        if len(candidates):
            weights[child, candidates] = counter.compute_gains(child, given, candidates, is_conditional=True)
    weights = np.where(constraints.required | constraints.required.T, np.inf, np.maximum(weights, weights.T).round(6))

    # Prim's algorithm. The root has the fewest missing values, since a parent's reduce the rows of its children.
    pending = sorted(members, key=lambda variable: -counter.count_family(variable, ()).sum())
    best_weights, best_parents = np.full(len(sizes), -np.inf), np.zeros(len(sizes), np.int64)
    while pending:
        variable = pending.pop(int(best_weights[pending].argmax()))
        if best_weights[variable] > -np.inf:
            constraints.add_edge(arcs, int(best_parents[variable]), variable)
        is_better = weights[variable] > best_weights
        best_weights[is_better], best_parents[is_better] = weights[variable, is_better], variable
    return arcs
