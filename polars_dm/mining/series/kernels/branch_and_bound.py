"""Optimal partitioning for any cost, by branch and bound over a tree of candidate starts.

Splitting a segment never raises its cost. So if every candidate of a node costs at least `bound` at the row
`checkpoint`, it costs at least `bound + cost(checkpoint, end)` at `end`. PELT uses this inequality to discard
candidates after a change. Here it also skips them between changes, where PELT is quadratic.

Node `index` of `level` covers the starts from `index * 4**level`. Level 0 is the candidates themselves.
"""

from typing import Any, NamedTuple

import numpy as np

from polars_dm.core.arrays import Floats, Ints
from polars_dm.core.jit import jit_inline, jit_kernel

LEVEL_BITS = 2
_CHILD_MASK = 2**LEVEL_BITS - 1
_MIN_VARIANCE_CHECKPOINT_AGE = 8
"""The variance of a few rows can be near 0, so a bound is weak just after its checkpoint moves."""


class CandidateTree(NamedTuple):
    level_offsets: Ints
    """Shape (levels,): the index in `bounds` and `checkpoints` of each level's first node."""
    bounds: Floats
    """Shape (nodes,); -inf if unknown. It excludes the incumbent, which is the last optimal start."""
    checkpoints: np.ndarray
    minima: Floats
    """Shape (levels,): scratch for the lowest bound among the visited children."""
    incumbent: Ints
    """Shape (1,)."""


@jit_inline
def _compute_cost(problem: Any, start: int, end: int) -> float:
    """The cost of the rows from `start` to `end`, up to terms that every partition shares."""
    cost, first, last = 0.0, np.uint64(start), np.uint64(end)
    for column in range(np.uint64(problem.sums.shape[1])):
        size = problem.counts[last, column] - problem.counts[first, column] if len(problem.counts) else end - start
        total = problem.sums[last, column] - problem.sums[first, column]
        explained = total * total / max(size, 1)
        if len(problem.squares):
            residual = max(problem.squares[last, column] - problem.squares[first, column] - explained, 0.0)
            cost += size * np.log(residual / max(size, 1) + problem.variance_floors[column])
        else:
            cost -= explained
    return cost


@jit_kernel
def sum_segment_costs(problem: Any, segments: Any) -> float:
    total = 0.0
    for index in range(len(segments)):
        total += _compute_cost(problem, segments[index, 0], segments[index, 1])
    return total


@jit_inline
def _get_size_penalty(problem: Any, size: int) -> float:
    if not len(problem.size_penalties):
        return 0.0
    return float(problem.size_penalties[size]) if size < len(problem.size_penalties) else np.inf


@jit_inline
def _compute_candidate_cost(problem: Any, start: int, end: int) -> float:
    return float(problem.previous_costs[start] + problem.penalty + _compute_cost(problem, start, end))


@jit_kernel
def advance_tree(problem: Any, tree: CandidateTree, first_end: int, visit_budget: int) -> int:
    """Solve the `Problem` for ends from `first_end`, until `visit_budget` is spent. Return the next end."""
    min_age = _MIN_VARIANCE_CHECKPOINT_AGE if len(problem.squares) else 1
    incumbent, end = tree.incumbent[0], first_end
    while end < len(problem.costs) and visit_budget > 0:
        best_start = incumbent
        best_cost = _compute_candidate_cost(problem, incumbent, end) + _get_size_penalty(problem, end - incumbent)
        if len(problem.size_penalties) and problem.costs[end - 1] <= best_cost:
            best_start, best_cost = -1, problem.costs[end - 1]
        # The roots are the largest nodes that tile the eligible starts. They are visited from the newest.
        root, root_level = end - problem.min_size, 0
        while root >= 0:
            while root & _CHILD_MASK == _CHILD_MASK:
                root, root_level = root >> LEVEL_BITS, root_level + 1
            index, level = root, root_level
            while True:
                visit_budget -= 1
                size_penalty = _get_size_penalty(problem, end - ((index + 1) << LEVEL_BITS * level) + 1)
                if size_penalty == np.inf or (level == 0 and index == incumbent):
                    bound = np.inf
                elif level == 0:
                    bound = _compute_candidate_cost(problem, index, end)
                else:
                    node = tree.level_offsets[level] + index
                    bound = tree.bounds[node] + _compute_cost(problem, tree.checkpoints[node], end)
                if bound + size_penalty < best_cost - problem.tolerance:
                    if level:
                        index, level = index << LEVEL_BITS | _CHILD_MASK, level - 1
                        tree.minima[level] = np.inf
                        continue
                    best_start, best_cost = index, bound + size_penalty
                while level < root_level and index & _CHILD_MASK == 0:
                    bound = min(bound, tree.minima[level])
                    index, level = index >> LEVEL_BITS, level + 1
                    node = tree.level_offsets[level] + index
                    if end - tree.checkpoints[node] >= min_age:
                        tree.bounds[node], tree.checkpoints[node] = bound, end
                if level == root_level:
                    break
                tree.minima[level] = min(bound, tree.minima[level])
                index -= 1
            root -= 1
        if best_start not in (incumbent, -1):
            for level in range(1, len(tree.level_offsets)):
                node = tree.level_offsets[level] + (incumbent >> LEVEL_BITS * level)
                tree.bounds[node], tree.checkpoints[node] = -np.inf, 0
            incumbent = best_start
        problem.costs[end], problem.last_starts[end] = best_cost, best_start
        end += 1
    tree.incumbent[0] = incumbent
    return end
