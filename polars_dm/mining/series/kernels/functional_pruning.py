"""FPOP (Maidstone, Hocking, Rigaill and Fearnhead, 2017) for changes in the mean of one column.

The cost of the rows so far, as a function of the last segment's mean, is the lower envelope of one parabola per
candidate start. A candidate that leaves the envelope is never optimal again. It joins only `min_size` rows after
its start, which keeps the pruning exact for any `min_size`.
"""

from typing import Any

import numpy as np

from polars_dm.core.jit import jit_inline, jit_kernel

PIECE_FIELD_COUNT = 4
_LEFT_FIELD, START_FIELD, _SUM_FIELD, _COST_FIELD = range(PIECE_FIELD_COUNT)
_MAX_MEAN = 1e100


@jit_inline
def _write_piece(pieces: Any, index: Any, left: float, start: float, prefix_sum: float, cost: float) -> Any:
    pieces[index, _LEFT_FIELD], pieces[index, START_FIELD] = left, start
    pieces[index, _SUM_FIELD], pieces[index, _COST_FIELD] = prefix_sum, cost
    return index + np.uint64(1)


@jit_inline
def _insert_candidate(pieces: Any, count: Any, start: float, prefix_sum: float, cost: float, output: Any) -> Any:
    """Write the envelope of `pieces` and a new candidate to `output`, and return its piece count."""
    output_count, ends_with_new = np.uint64(0), False
    for index in range(count):
        left, right = pieces[index, _LEFT_FIELD], pieces[index + np.uint64(1), _LEFT_FIELD]
        old_start, old_sum, old_cost = pieces[index, START_FIELD], pieces[index, _SUM_FIELD], pieces[index, _COST_FIELD]
        # The old parabola minus the new one is size * mean**2 - 2 * total * mean + offset.
        size, total, offset = start - old_start, prefix_sum - old_sum, old_cost - cost
        if max((size * left - 2 * total) * left, (size * right - 2 * total) * right) + offset < 0:
            output_count, ends_with_new = _write_piece(output, output_count, left, old_start, old_sum, old_cost), False
            continue
        radius = np.sqrt(max(total * total - size * offset, 0.0))
        low, high = max(left, (total - radius) / size), min(right, (total + radius) / size)
        if (low > left or low >= high) and not ends_with_new:
            output_count, ends_with_new = _write_piece(output, output_count, left, start, prefix_sum, cost), True
        if low < high:
            output_count, ends_with_new = _write_piece(output, output_count, low, old_start, old_sum, old_cost), False
            if high < right:
                output_count, ends_with_new = _write_piece(output, output_count, high, start, prefix_sum, cost), True
    if count == 0:
        output_count = _write_piece(output, output_count, -_MAX_MEAN, start, prefix_sum, cost)
    output[output_count, _LEFT_FIELD] = _MAX_MEAN
    return output_count


@jit_kernel
def advance_envelope(problem: Any, buffers: Any, state: Any, first_end: int, stop_end: int) -> int:
    """Solve the `Problem` for ends from `first_end` to `stop_end`. Return the next end, early if `buffers` is full.

    `buffers`, float64 (2, capacity, PIECE_FIELD_COUNT), holds the envelope and scratch for the next one. `state`,
    int64 (2,) and initially zero, holds the envelope's buffer index and piece count.
    """
    sums, active, count = problem.sums, state[0], np.uint64(state[1])
    for end in range(first_end, stop_end):
        start = end - problem.min_size
        cost = problem.previous_costs[start] + problem.penalty
        if cost < np.inf:
            if 3 * count + 2 > buffers.shape[1]:
                stop_end = end
                break
            count = _insert_candidate(buffers[active], count, float(start), sums[start, 0], cost, buffers[1 - active])
            active = 1 - active
        pieces, end_sum, best_cost, best_start = buffers[active], sums[end, 0], np.inf, 0.0
        for index in range(count):
            total = end_sum - pieces[index, _SUM_FIELD]
            cost = pieces[index, _COST_FIELD] - total * total / (end - pieces[index, START_FIELD])
            if cost < best_cost:
                best_cost, best_start = cost, pieces[index, START_FIELD]
        problem.costs[end], problem.last_starts[end] = best_cost, best_start
    state[0], state[1] = active, count
    return stop_end
