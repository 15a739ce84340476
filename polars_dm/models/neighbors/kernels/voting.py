"""The Numba kernel that turns nearest neighbors into weighted votes."""

from typing import Any, NamedTuple

import numpy as np

from polars_dm.core.arrays import TIE_TOLERANCE, Floats, Ints
from polars_dm.core.jit import jit_kernel


class PointTargets(NamedTuple):
    """The targets of each point's training rows, as a CSR matrix of points by classes."""

    row_counts: Ints
    """Shape (points,)."""
    offsets: Ints
    """Shape (points + 1,): each point's range in `classes` and `totals`."""
    classes: Ints
    totals: Floats
    """The row count of the class or, for regression, the sum of the targets."""


class HeldOutRows(NamedTuple):
    """For each query, the training row that is excluded from its vote. Each array has shape (queries,)."""

    points: Ints
    """-1 if no row is excluded."""
    classes: Ints
    amounts: Floats
    """The row's contribution to `PointTargets.totals`."""


@jit_kernel
def count_votes(
    targets: PointTargets,
    neighbors: Any,
    distances: Any,
    k: int,
    power: int,
    held_out: HeldOutRows,
    votes: Any,
    winners: Any,
) -> None:
    """Count the votes of the `k` nearest rows, with inverse-distance weights of exponent `power`.

    `neighbors` and `distances` are int64 and float64 (queries, candidates), by ascending distance. Rows tied
    with the k-th divide the remaining votes equally. `votes`, float64 (queries, classes) and initially zero,
    receives each class's fraction or the mean target. `winners`, float64 (queries,), receives the class.
    """
    for query in range(len(neighbors)):
        points, distance = neighbors[query], distances[query]
        held_out_point, held_out_class = held_out.points[query], held_out.classes[query]
        first = 1 if points[0] == held_out_point and targets.row_counts[held_out_point] == 1 else 0
        start, remaining, total = first, k, 0.0
        while remaining > 0 and start < len(points):
            stop, tied_count = start, 0
            while stop < len(points) and distance[stop] <= distance[start] * (1 + TIE_TOLERANCE):
                tied_count += targets.row_counts[points[stop]] - (points[stop] == held_out_point)
                stop += 1
            for rank in range(start, stop):
                point, weight = points[rank], min(remaining / tied_count, 1.0) if tied_count else 0.0
                for _ in range(power if distance[rank] else 0):
                    weight *= distance[first] / distance[rank]
                total += weight * (targets.row_counts[point] - (point == held_out_point))
                for entry in range(targets.offsets[point], targets.offsets[point + 1]):
                    votes[query, targets.classes[entry]] += weight * targets.totals[entry]
                if point == held_out_point:
                    votes[query, held_out_class] -= weight * held_out.amounts[query]
            start, remaining = stop, remaining - tied_count
        max_vote = -np.inf
        for label in range(votes.shape[1]):
            votes[query, label] /= total
            max_vote = max(max_vote, votes[query, label])
        # A tied vote goes to the class with the nearest neighbor, then to the lowest class index.
        winner, radius = votes.shape[1], np.inf
        for rank in range(first, start):
            if distance[rank] > radius:
                break
            point = points[rank]
            for entry in range(targets.offsets[point], targets.offsets[point + 1]):
                label = targets.classes[entry]
                is_empty = point == held_out_point and label == held_out_class and targets.totals[entry] == 1
                if votes[query, label] >= max_vote * (1 - TIE_TOLERANCE) and label < winner and not is_empty:
                    winner, radius = label, min(radius, distance[rank] * (1 + TIE_TOLERANCE))
        winners[query] = winner
