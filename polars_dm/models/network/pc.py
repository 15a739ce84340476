"""The PC-stable algorithm with the G² test, followed by the extension of its result to an acyclic graph."""

import math
from itertools import combinations

import numpy as np
from scipy.special import chdtrc

from polars_dm.core.errors import LimitError
from polars_dm.models.network.counts import FamilyCounter
from polars_dm.models.network.graph import Adjacency, Constraints

MAX_CONDITIONING_SETS = 200_000

type Separators = dict[tuple[int, int], tuple[int, ...]]


def learn_pc(counter: FamilyCounter, constraints: Constraints, alpha: float) -> Adjacency:
    skeleton, separators = _find_skeleton(counter, constraints, alpha)
    arcs = constraints.required.copy()
    for parent, child in np.argwhere(skeleton & ~constraints.allowed.T).tolist():
        constraints.add_arc(arcs, parent, child)
    # Where colliders conflict, the first in column order takes precedence.
    for (first, second), separator in sorted(separators.items()):
        for child in np.flatnonzero(skeleton[first] & skeleton[second]).tolist():
            if child not in separator and not arcs[child, [first, second]].any():
                constraints.add_arc(arcs, first, child)
                constraints.add_arc(arcs, second, child)
    _direct_remaining_edges(arcs, skeleton, constraints)
    return arcs


def _find_skeleton(counter: FamilyCounter, constraints: Constraints, alpha: float) -> tuple[Adjacency, Separators]:
    """The symmetric adjacency matrix, and the conditioning set that separated each removed pair."""
    sizes, is_required = constraints.sizes, constraints.required | constraints.required.T
    is_small = np.outer(sizes, sizes) <= constraints.max_cells
    skeleton = (constraints.allowed | constraints.allowed.T) & is_small | is_required
    separators: Separators = {}
    for order in range(constraints.max_parents + 1):
        # Fixing the neighbors for a whole order makes the skeleton independent of the column order.
        neighbors = [np.flatnonzero(row).tolist() for row in skeleton]
        set_count = sum(math.comb(len(adjacent), order) for adjacent in neighbors if len(adjacent) > order)
        if not set_count or 2 ** (order + 2) > constraints.max_cells:
            break
        if set_count > MAX_CONDITIONING_SETS:
            raise LimitError(
                f'bayes_network_fit: structure="pc" needs {set_count:,} conditioning sets of size {order}, above the '
                f'limit of {MAX_CONDITIONING_SETS:,}. Pass max_parents={order - 1}, or structure="search".'
            )
        for variable, adjacent in enumerate(neighbors):
            for given in combinations(adjacent, order):
                cell_count = counter.count_cells([variable, *given])
                is_testable = (
                    skeleton[variable] & ~is_required[variable] & (sizes <= constraints.max_cells // cell_count)
                )
                is_testable[list(given)] = False
                if not len(candidates := np.flatnonzero(is_testable)):
                    continue
                statistics = 2 * counter.compute_gains(variable, given, candidates, is_conditional=True).clip(0)
                dofs = counter.count_cells(given) * (sizes[variable] - 1) * (sizes[candidates] - 1)
                for other in candidates[chdtrc(dofs, statistics) > alpha].tolist():
                    skeleton[variable, other] = skeleton[other, variable] = False
                    separators[min(variable, other), max(variable, other)] = given
    return skeleton, separators


def _direct_remaining_edges(arcs: Adjacency, skeleton: Adjacency, constraints: Constraints) -> None:
    """Dor and Tarsi's extension: repeatedly remove the sink whose undirected edges create the fewest colliders."""
    remaining = np.ones(len(arcs), np.bool_)

    def list_undirected(variable: int) -> list[int]:
        return np.flatnonzero(skeleton[variable] & remaining & ~arcs[:, variable]).tolist()

    def count_new_colliders(variable: int) -> int:
        undirected = list_undirected(variable)
        return int((~skeleton[undirected] & skeleton[variable] & remaining).sum()) - len(undirected)

    while remaining.any():
        sinks = np.flatnonzero(remaining & ~arcs[:, remaining].any(axis=1)).tolist()
        sink = min(reversed(sinks), key=count_new_colliders)
        for parent in list_undirected(sink):
            constraints.add_edge(arcs, parent, sink)
        remaining[sink] = False
