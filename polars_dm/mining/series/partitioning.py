"""Exact optimal partitioning of a series by dynamic programming."""

from typing import NamedTuple

import numpy as np

from polars_dm.core.arrays import Floats, Ints, compute_offsets
from polars_dm.core.parallel import parallel_map
from polars_dm.mining.series.kernels.branch_and_bound import LEVEL_BITS, CandidateTree, advance_tree, sum_segment_costs
from polars_dm.mining.series.kernels.functional_pruning import PIECE_FIELD_COUNT, START_FIELD, advance_envelope
from polars_dm.mining.series.kernels.series import accumulate_columns, trace_segments
from polars_dm.mining.series.noise import drop_missing, sum_products
from polars_dm.mining.series.ordered_series import ReportProgress

_PIECE_CAPACITY = 600
"""A smooth trend keeps most candidates on FPOP's envelope. Branch and bound is then faster."""
_ROWS_PER_CALL = 2**18
_MIN_BIDIRECTIONAL_ROWS = 10_000
_MIN_PENALTY_PROBE_ROWS = 2_000
_MAX_PENALTY_PROBES = 25
_COLUMN_VISITS_PER_CALL = 2**23
_RELATIVE_TOLERANCE = 1e-15
_MIN_PENALTY_IN_TOLERANCES = 30
_EMPTY_MATRIX, _EMPTY_VECTOR = np.empty((0, 0)), np.empty(0)


class Problem(NamedTuple):
    """The recurrence `costs[end] = min(previous_costs[start] + penalty + cost(start, end))` over starts."""

    sums: Floats
    """Shape (rows + 1, columns): prefix sums of the values."""
    squares: Floats
    """Prefix sums of the squared values; empty unless the variance may change."""
    counts: Floats
    """Prefix counts of the values that are not missing; empty if none is missing."""
    variance_floors: Floats
    """Shape (columns,): added to each segment's variance."""
    min_size: int
    tolerance: float
    """The rounding error of a cost."""
    penalty: float = 0.0
    size_penalties: Floats = _EMPTY_VECTOR
    """If not empty: a further, nondecreasing penalty for each allowed size, and rows may be in no segment."""
    previous_costs: Floats = _EMPTY_VECTOR
    costs: Floats = _EMPTY_VECTOR
    """Shape (rows + 1,), as for `previous_costs` and `last_starts`."""
    last_starts: np.ndarray = np.empty(0, np.int32)
    """The optimal start for each end; -1 if the row before the end is in no segment."""


def build_problem(values: Floats, min_size: int, variance_floors: Floats | None = None) -> Problem:
    """The problem for centered `values` (rows, columns). With `variance_floors`, the variance may change too."""
    observed = drop_missing(values.ravel())
    counts = _EMPTY_MATRIX if len(observed) == values.size else _compute_prefix_sums(1.0 - np.isnan(values))
    tolerance = _RELATIVE_TOLERANCE * sum_products(observed, observed)
    if variance_floors is None:
        return Problem(_compute_prefix_sums(values), _EMPTY_MATRIX, counts, _EMPTY_VECTOR, min_size, tolerance)
    sums, squares = _compute_prefix_sums(values), _compute_prefix_sums(values * values)
    return Problem(sums, squares, counts, variance_floors, min_size, tolerance / min(variance_floors.min(), 0.1))


def find_penalized_segments(problem: Problem, penalty: float, report_progress: ReportProgress) -> Ints:
    """The (start, end) of the segments that minimize their costs plus `penalty` for each."""
    # A smaller penalty would let rounding errors split constant runs.
    problem = problem._replace(penalty=max(float(penalty), _MIN_PENALTY_IN_TOLERANCES * problem.tolerance))
    is_long = len(problem.sums) >= max(_MIN_BIDIRECTIONAL_ROWS, problem.min_size**2, 2 * problem.min_size + 1)
    if is_long and _supports_envelope(problem):
        segments = _search_bidirectionally(problem, report_progress)
        if segments is not None:
            return segments
    problem = _allocate_tables(problem)
    _solve(problem, report_progress)
    return _trace_segments(problem, len(problem.sums) - 1)


def find_fixed_count_segments(problem: Problem, segment_count: int, report_progress: ReportProgress) -> Ints:
    """The (start, end) of the `segment_count` segments that minimize their costs."""
    row_count = len(problem.sums) - 1
    passes_are_cheap = segment_count <= (_MAX_PENALTY_PROBES if _supports_envelope(problem) else 2)
    if row_count >= _MIN_PENALTY_PROBE_ROWS and not passes_are_cheap:
        segments = _probe_penalties(problem, segment_count, report_progress)
        if segments is not None:
            return segments
    costs, last_starts = np.full(row_count + 1, np.inf), np.zeros((segment_count, row_count + 1), np.int32)
    costs[0] = 0
    for index, starts in enumerate(last_starts):
        previous_costs, costs = costs, np.full(row_count + 1, np.inf)
        layer = problem._replace(previous_costs=previous_costs, costs=costs, last_starts=starts)
        if index < segment_count - 1:
            _solve(layer, report_progress)
        else:
            _solve_with_tree(layer, row_count, report_progress)
    boundaries = [row_count]
    for starts in last_starts[::-1]:
        boundaries.append(starts[boundaries[-1]])
    return np.column_stack([boundaries[:0:-1], boundaries[-2::-1]])


def _probe_penalties(problem: Problem, segment_count: int, report_progress: ReportProgress) -> Ints | None:
    """A penalized optimum with `segment_count` segments, which is also optimal for that count, if one is found.

    Each probe is the penalty at which the nearest known optima with fewer and more segments tie.
    """
    fewer, more = np.array([[0, len(problem.sums) - 1]]), find_penalized_segments(problem, 0, report_progress)
    for _ in range(_MAX_PENALTY_PROBES if len(more) > segment_count else 0):
        cost_difference = sum_segment_costs(problem, fewer) - sum_segment_costs(problem, more)
        segments = find_penalized_segments(problem, cost_difference / (len(more) - len(fewer)), report_progress)
        if len(segments) == segment_count:
            return segments
        if not len(fewer) < len(segments) < len(more):
            break
        fewer, more = (segments, more) if len(segments) < segment_count else (fewer, segments)
    return None


def _compute_prefix_sums(values: Floats) -> Floats:
    sums = np.empty((len(values) + 1, values.shape[1]))
    accumulate_columns(np.ascontiguousarray(values), sums)
    return sums


def _allocate_tables(problem: Problem) -> Problem:
    costs, last_starts = np.empty(len(problem.sums)), np.empty(len(problem.sums), np.int32)
    costs[: problem.min_size], last_starts[: problem.min_size] = 0 if len(problem.size_penalties) else np.inf, -1
    costs[0] = 0
    return problem._replace(previous_costs=costs, costs=costs, last_starts=last_starts)


def _trace_segments(problem: Problem, end: int) -> Ints:
    segments = np.empty((end // problem.min_size, 2), np.int64)
    return segments[: trace_segments(problem.last_starts[: end + 1], segments)][::-1].copy()


def _supports_envelope(problem: Problem) -> bool:
    return problem.sums.shape[1] == 1 and not any(map(len, (problem.squares, problem.counts, problem.size_penalties)))


class _EnvelopeSearch:
    """FPOP, in kernel calls that are short enough for Ctrl-C."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.next_end, self.has_overflowed = problem, problem.min_size, False
        self._buffers, self._state = np.empty((2, _PIECE_CAPACITY, PIECE_FIELD_COUNT)), np.zeros(2, np.int64)

    def can_advance(self) -> bool:
        return self.next_end < len(self.problem.costs) and not self.has_overflowed

    def advance_chunk(self) -> int:
        """Solve some more ends, and return their count."""
        first_end, stop_end = self.next_end, min(self.next_end + _ROWS_PER_CALL, len(self.problem.costs))
        self.next_end = advance_envelope(self.problem, self._buffers, self._state, first_end, stop_end)
        self.has_overflowed = self.next_end < stop_end
        return self.next_end - first_end

    def list_candidates(self) -> Ints:
        """The starts that may be optimal for a segment that extends past the last row."""
        active, count = self._state
        recent_starts = np.arange(self.next_end - self.problem.min_size, self.next_end)
        return np.concatenate([self._buffers[active, :count, START_FIELD].astype(np.int64), recent_starts])


def _search_bidirectionally(problem: Problem, report_progress: ReportProgress) -> Ints | None:
    """Run FPOP from both ends in parallel, and join the envelopes in the middle. None if one overflows."""
    row_count, sums = len(problem.sums) - 1, problem.sums
    halves = sums[: row_count // 2 + 1], sums[row_count // 2 :][::-1].copy()
    forward, backward = searches = [_EnvelopeSearch(_allocate_tables(problem._replace(sums=half))) for half in halves]
    while forward.can_advance() or backward.can_advance():
        report_progress(sum(parallel_map(_EnvelopeSearch.advance_chunk, searches, calls_polars=False)))
        if forward.has_overflowed or backward.has_overflowed:
            return None
    starts, ends = forward.list_candidates()[:, None], row_count - backward.list_candidates()
    costs = forward.problem.costs[starts] + backward.problem.costs[row_count - ends]
    costs -= (sums[ends, 0] - sums[starts, 0]) ** 2 / np.maximum(ends - starts, 1)
    start_index, end_index = divmod(np.where(ends - starts < problem.min_size, np.inf, costs).argmin(), len(ends))
    start, end = starts[start_index, 0], ends[end_index]
    reversed_segments = _trace_segments(backward.problem, row_count - end)
    return np.vstack([_trace_segments(forward.problem, start), [start, end], row_count - reversed_segments[::-1, ::-1]])


def _solve(problem: Problem, report_progress: ReportProgress) -> None:
    """Fill `problem.costs` and `problem.last_starts`."""
    search = _EnvelopeSearch(problem)
    while _supports_envelope(problem) and search.can_advance():
        report_progress(search.advance_chunk())
    if search.next_end < len(problem.costs):
        _solve_with_tree(problem, search.next_end, report_progress)


def _solve_with_tree(problem: Problem, end: int, report_progress: ReportProgress) -> None:
    """Solve the ends from `end` by branch and bound."""
    start_count = len(problem.costs)
    shifts = range(LEVEL_BITS, start_count.bit_length() + 1, LEVEL_BITS)
    offsets = compute_offsets(np.array([0, *((start_count >> shift) + 1 for shift in shifts)]))
    bounds, checkpoints = np.full(offsets[-1], -np.inf), np.zeros(offsets[-1], np.int32)
    tree = CandidateTree(offsets[:-1], bounds, checkpoints, np.empty(len(offsets)), np.zeros(1, np.int64))
    while end < start_count:
        next_end = advance_tree(problem, tree, end, _COLUMN_VISITS_PER_CALL // problem.sums.shape[1] + 1)
        report_progress(next_end - end)
        end = next_end
