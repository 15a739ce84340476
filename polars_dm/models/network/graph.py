"""A directed acyclic graph under construction, with the constraints on its arcs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter

import numpy as np
from numpy.typing import NDArray

from polars_dm.core.arrays import Ints

type Adjacency = NDArray[np.bool_]
"""Element [parent, child] is true for each arc."""


def sort_topologically(parents: Iterable[Iterable[int]]) -> list[int]:
    """The variable indices, parents first. Raises `graphlib.CycleError`."""
    return list(TopologicalSorter(dict(enumerate(parents))).static_order())


def list_parents(arcs: Adjacency, child: int) -> tuple[int, ...]:
    return tuple(arcs[:, child].nonzero()[0].tolist())


def find_ancestors(parents: Sequence[Iterable[int]], variables: Iterable[int]) -> set[int]:
    """`variables` and all their ancestors."""
    reached = set(variables)
    pending = list(reached)
    while pending:
        added = set(parents[pending.pop()]) - reached
        reached |= added
        pending += added
    return reached


def compute_reachability(arcs: Adjacency) -> NDArray[np.float32]:
    """Element [i, j] is 1 if a directed path of at least one arc leads from i to j, and otherwise 0."""
    paths = arcs.astype(np.float32)
    while True:
        longer = np.minimum(paths + paths @ paths, 1)
        if np.array_equal(longer, paths):
            return paths
        paths = longer


@dataclass(frozen=True, eq=False)
class Constraints:
    sizes: Ints
    required: Adjacency
    allowed: Adjacency
    max_parents: int
    max_cells: int
    """The largest table that a learned arc may create."""

    def find_candidates(self, child: int, parents: Sequence[int]) -> NDArray[np.bool_]:
        """The mask of the variables that may join `parents`, ignoring cycles."""
        cell_count = self.sizes[[child, *parents]].prod(dtype=np.float64)
        mask = self.allowed[:, child] & (self.sizes * cell_count <= self.max_cells) & (len(parents) < self.max_parents)
        mask[list(parents)] = False
        return mask

    def add_arc(self, arcs: Adjacency, parent: int, child: int) -> bool:
        """Add the arc to `arcs` if that violates no constraint and creates no cycle. Return whether it is there."""
        if self.find_candidates(child, list_parents(arcs, child))[parent]:
            ancestors = frontier = arcs[:, parent]
            while frontier.any():
                frontier = arcs[:, frontier].any(axis=1) & ~ancestors
                ancestors = ancestors | frontier
            arcs[parent, child] = not ancestors[child]
        return bool(arcs[parent, child])

    def add_edge(self, arcs: Adjacency, parent: int, child: int) -> None:
        """`add_arc`, in the opposite direction if necessary."""
        if not self.add_arc(arcs, parent, child):
            self.add_arc(arcs, child, parent)
