"""Runs a search kernel on threads, in short rounds so that progress, limits and Ctrl-C are handled promptly."""

import time
from collections import Counter, deque
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from polars_dm.core.arrays import Ints, compute_offsets
from polars_dm.core.errors import LimitError
from polars_dm.core.parallel import check_interrupt, get_available_thread_count, parallel_map
from polars_dm.core.progress import show_progress
from polars_dm.mining.patterns.options import PatternQuery
from polars_dm.mining.patterns.tree import PatternTree
lazy from polars_dm.mining.patterns.kernels import workspace as layout
lazy from polars_dm.mining.patterns.kernels.itemsets import search_itemsets
lazy from polars_dm.mining.patterns.kernels.sequences import search_sequences

_ROUND_SECONDS = 0.2
_MAX_TASKS = 128
_OUTPUT_NODES = 2**15
_MAX_ARRAY_SIZE = 2**32 - 1


@dataclass(frozen=True, eq=False)
class EncodedRows:
    """Transactions or sequences as item ranks. The entries are distinct, and sorted by row, event and rank."""

    rows: Ints
    """The row index of each entry."""
    ranks: Ints
    item_counts: Ints
    """The number of rows that contain each item."""
    events: Ints | None = None
    """For sequences, the index of each entry's event."""


def _check_array_size(operation: str, size: int) -> None:
    if size > _MAX_ARRAY_SIZE:
        raise LimitError(
            f"{operation}: the occurrences of frequent items need an array of more than {_MAX_ARRAY_SIZE:,} "
            "elements. Raise min_support or min_count, or mine a sample."
        )


class _Database:
    """The root frame of a search: the rows' tokens, a candidate for each item, and its occurrences."""

    def __init__(self, data: EncodedRows, query: PatternQuery, max_gap: int | None) -> None:
        entry_count, self.item_count = len(data.ranks), len(data.item_counts)
        _check_array_size(query.operation, 3 * entry_count + layout.CANDIDATE_WIDTH * self.item_count)
        row_offsets = compute_offsets(np.bincount(data.rows))
        self.max_row_length = int(np.diff(row_offsets).max())
        positions = np.sort(data.ranks << 32 | np.arange(entry_count)) & 0xFFFFFFFF
        rows, tokens, root_tokens = data.rows[positions], data.ranks, np.arange(self.item_count)
        needs_all_occurrences, self.events = False, None
        if data.events is None:
            ranges = row_offsets[rows], positions if query.kind == "all" else row_offsets[rows + 1]
            sizes = data.item_counts
        else:
            starts_event = np.append(True, (np.diff(data.rows) != 0) | (np.diff(data.events) != 0))
            tokens, root_tokens, self.events = 2 * tokens + starts_event, 2 * root_tokens + 1, data.events
            needs_all_occurrences = max_gap is not None or not starts_event.all()
            if not needs_all_occurrences:
                is_first = np.append(True, (np.diff(rows) != 0) | (np.diff(data.ranks[positions]) != 0))
                positions, rows = positions[is_first], rows[is_first]
            ranges = positions + 1, row_offsets[rows + 1]
            sizes = np.bincount(data.ranks[positions], minlength=self.item_count)
        self.first_candidate = entry_count + 2 * len(positions)
        candidates = root_tokens, data.item_counts, entry_count + 2 * compute_offsets(sizes)[:-1], sizes
        parts = [tokens, np.column_stack(ranges).ravel(), np.column_stack(candidates).ravel()]
        self.array = np.concatenate(parts, dtype=np.uint32, casting="unsafe")
        self.parameters = layout.SearchParameters(
            max_length=int(min(query.max_length or self.max_row_length, self.max_row_length)),
            is_top_k=query.top_k is not None,
            is_closed=query.kind != "all",
            is_maximal=query.kind == "maximal",
            max_gap=int(min(max_gap or 0, 2**32)),
            needs_all_occurrences=needs_all_occurrences,
        )


class _Worker:
    """One thread's search of the ranges of first items that it takes from `tasks`."""

    def __init__(self, operation: str, database: _Database, heap: Ints, tasks: deque[tuple[int, int]]) -> None:
        self._operation, self._database, self._tasks = operation, database, tasks
        path_size, token_count = database.max_row_length + 2, 2 * database.item_count + 1
        self._arena: NDArray[np.uint32] = np.empty(2**16, np.uint32)
        self._space = layout.Workspace(
            state=np.zeros(layout.STATE_WIDTH, np.int64),
            frames=np.zeros((path_size, layout.FRAME_WIDTH), np.int64),
            path=np.zeros(path_size, np.int64),
            **{name: np.zeros(token_count, np.int64) for name in ("token_counts", "slots", "marks", "touched")},
            heap=heap,
            output=np.empty((3, _OUTPUT_NODES + path_size), np.int64),
        )
        self._space.state[layout.DEPTH] = -1
        self._first_item = 0
        self.blocks: list[tuple[int, PatternTree]] = []
        """The output, each block with the first item of its task."""
        self.pattern_count = 0

    @property
    def is_done(self) -> bool:
        return self._space.state[layout.DEPTH] < 0 and not self._tasks

    def count_subpatterns(self) -> int:
        """The number of distinct, non-empty subsequences of the items of the last pattern emitted."""
        tokens = self._space.path[: self._space.state[layout.EMITTED_LENGTH]]
        count, counts_by_last_item = 0, Counter[int]()
        for item in (tokens if self._database.events is None else tokens >> 1).tolist():
            count, counts_by_last_item[item] = 2 * count + 1 - counts_by_last_item[item], count + 1
        return count

    def run_round(self, deadline: float, max_patterns: int) -> None:
        state, stop_count = self._space.state, self.pattern_count + max_patterns
        while state[layout.DEPTH] >= 0 or self._start_task():
            self._call_kernel()
            if node_count := state[layout.NODE_COUNT]:
                lengths, tokens, counts = self._space.output[:, :node_count]
                block = PatternTree(lengths.astype(np.int32), tokens.astype(np.int32), counts.copy())
                self.blocks.append((self._first_item, block))
                self.pattern_count += int(np.count_nonzero(counts))
                state[layout.NODE_COUNT] = 0
            if time.monotonic() > deadline or self.pattern_count > stop_count:
                return

    def _start_task(self) -> bool:
        try:
            self._first_item, stop_item = self._tasks.popleft()
        except IndexError:
            return False
        root, first = self._space.frames[0], self._database.first_candidate
        root[layout.FIRST], root[layout.STOP] = first, len(self._database.array)
        root[layout.CURSOR] = first + layout.CANDIDATE_WIDTH * self._first_item
        root[layout.BRANCH_STOP] = first + layout.CANDIDATE_WIDTH * stop_item
        # Offset 0 means that a token has no candidate.
        root[layout.END] = 2
        self._space.state[layout.DEPTH] = 0
        return True

    def _call_kernel(self) -> None:
        database, space = self._database, self._space
        if (size := int(space.state[layout.REQUIRED_ARENA_SIZE])) > len(self._arena):
            _check_array_size(self._operation, size + 1)
            arena = np.empty(min(2 * size, _MAX_ARRAY_SIZE - 1), np.uint32)
            used_size = space.frames[space.state[layout.DEPTH], layout.END]
            arena[:used_size] = self._arena[:used_size]
            self._arena = arena
        if database.events is None:
            search_itemsets(database.array, self._arena, self._arena.view(np.int64), space, database.parameters)
        else:
            search_sequences(database.array, self._arena, database.events, space, database.parameters)


def _build_heap(query: PatternQuery, root_counts: Ints) -> Ints:
    """The initial `Workspace.heap`, which has accepted the patterns of one item."""
    floor = (query.min_count - 1) << layout.LENGTH_BITS
    if query.top_k is None:
        return np.array([floor])
    size = min(query.top_k, query.max_patterns + 1)
    priorities = np.maximum((root_counts << layout.LENGTH_BITS) - 1, floor)
    return np.sort(np.append(np.full(size, floor), priorities))[-size:]


def search_patterns(
    data: EncodedRows, query: PatternQuery, *, first_item: int = 0, max_gap: int | None = None
) -> PatternTree:
    """The patterns of `query` whose first token has a rank of at least `first_item`.

    `query.top_k` needs the kind "all", and so do sequences.
    """
    if not len(data.ranks):
        return PatternTree.concatenate([])
    database = _Database(data, query, max_gap)
    bounds = np.unique(np.linspace(first_item, database.item_count, _MAX_TASKS + 1).astype(np.int64))
    tasks, heap = deque(pairwise(bounds.tolist())), _build_heap(query, data.item_counts[first_item:])
    # The heap of `top_k` resolves ties by the order of the search, which must therefore be serial.
    thread_count = 1 if query.top_k else get_available_thread_count(calls_polars=False)
    workers = [_Worker(query.operation, database, heap, tasks) for _ in range(thread_count)]
    has_all_subpatterns = query.kind == "all" and max_gap is None and query.top_k is None
    pattern_count = 0
    with show_progress(query.operation, None, " patterns") as advance_progress:
        while not all(worker.is_done for worker in workers):
            deadline, share = time.monotonic() + _ROUND_SECONDS, query.max_patterns // thread_count
            parallel_map(lambda worker: worker.run_round(deadline, share), workers, calls_polars=False)  # noqa: B023
            previous_count, pattern_count = pattern_count, sum(worker.pattern_count for worker in workers)
            advance_progress(pattern_count - previous_count)
            check_interrupt()
            query.check_pattern_count(pattern_count)
            if has_all_subpatterns:
                query.check_pattern_count(max(worker.count_subpatterns() for worker in workers))
    blocks = sorted((block for worker in workers for block in worker.blocks), key=lambda block: block[0])
    return PatternTree.concatenate([tree for _, tree in blocks]).keep_top(query.top_k)
