"""The search for frequent sequences: PrefixSpan with occurrence delivery on reduced rows.

A token is twice an item's rank, plus 1 if the item starts an event. An occurrence is the range from the end of a
match to the end of its sequence, so the occurrences of one sequence have equal stops.
"""

from typing import Any

import numpy as np

from polars_dm.core.arrays import Ints
from polars_dm.core.jit import as_int, jit_helper, jit_inline, jit_kernel
from polars_dm.mining.patterns.kernels.workspace import (
    BRANCH_STOP,
    CANDIDATE_WIDTH,
    COUNT,
    CURSOR,
    DATA,
    DEPTH,
    EMITTED_LENGTH,
    END,
    NODE_COUNT,
    REQUIRED_ARENA_SIZE,
    SIZE,
    TOKEN,
    WORK_PER_CALL,
    SearchParameters,
    Workspace,
    accept_pattern,
    compute_priority,
    emit_path,
    push_frame,
    sort_prefix,
)

# A token count holds the number of occurrences above the number of sequences.
_OCCURRENCE_SHIFT = 32
_COUNT_MASK = (1 << _OCCURRENCE_SHIFT) - 1


@jit_inline
def _find_extensions(
    rows: Any, events: Any, start: int, stop: int, scanned_stop: int, parameters: SearchParameters
) -> tuple[int, int, int]:
    """The end of an occurrence's event, and the range of later entries in reach from `scanned_stop` on."""
    if not parameters.needs_all_occurrences:
        return start, start, stop
    event_stop = start
    while event_stop < stop and not rows[event_stop] & 1:
        event_stop += 1
    later_start = later_stop = max(event_stop, scanned_stop)
    if not parameters.max_gap:
        return event_stop, later_start, stop
    while later_stop < stop and events[later_stop] <= events[start - 1] + parameters.max_gap:
        later_stop += 1
    return event_stop, later_start, later_stop


@jit_inline
def _count_range(rows: Any, start: int, stop: int, flag: int, mark: int, space: Workspace, touched_count: int) -> int:
    token_counts, marks = space.token_counts, space.marks
    for position in range(np.uint64(start), np.uint64(stop)):
        token = np.uint64(rows[position] | flag)
        if not token_counts[token]:
            space.touched[touched_count], marks[token] = token, 0
            touched_count += 1
        token_counts[token] += (1 << _OCCURRENCE_SHIFT) + (marks[token] != mark)
        marks[token] = mark
    return touched_count


@jit_helper
def _count_extensions(rows: Any, events: Any, occurrences: Any, space: Workspace, parameters: SearchParameters) -> int:
    """Count the tokens that extend `occurrences`, and return the number of distinct ones."""
    touched_count, scanned_stop = as_int(0), as_int(0)
    for index in range(len(occurrences) >> 1):
        start, stop = as_int(occurrences[2 * index]), as_int(occurrences[2 * index + 1])
        event_stop, later_start, scanned_stop = _find_extensions(rows, events, start, stop, scanned_stop, parameters)
        touched_count = _count_range(rows, start, event_stop, as_int(0), stop, space, touched_count)
        touched_count = _count_range(rows, later_start, scanned_stop, as_int(1), stop, space, touched_count)
    return touched_count


@jit_helper
def _reduce_rows(rows: Any, occurrences: Any, is_kept: Ints, arena: Any, result: Any, offset: int) -> int:
    """Copy the suffixes' entries whose token `is_kept` to `arena[offset:]`, and return the end of the copy.

    `result` receives the occurrences in the copy.
    """
    index, sequence_index, pending_flag = 0, 0, 0
    while index < len(occurrences):
        start, stop = occurrences[index], occurrences[index + 1]
        result[index] = offset
        index += 2
        is_last = index == len(occurrences) or occurrences[index + 1] != stop
        for position in range(np.uint64(start), np.uint64(stop if is_last else occurrences[index])):
            token = rows[position] | pending_flag
            keep = is_kept[np.uint64(token | 1)]
            arena[np.uint64(offset)] = token
            offset += keep
            pending_flag = token & 1 & ~keep
        if is_last:
            while sequence_index < index:
                result[sequence_index + 1] = offset
                sequence_index += 2
            pending_flag = 0
    return offset


@jit_inline
def _deliver_range(
    rows: Any, start: int, stop: int, flag: int, end: int, arena: Any, slots: Ints, needs_all: bool
) -> None:
    for position in range(np.uint64(start), np.uint64(stop)):
        token = np.uint64(rows[position] | flag)
        offset = np.uint64(slots[token])
        # The element before an offset is the stop of the token's previous occurrence.
        if offset and (needs_all or arena[offset - np.uint64(1)] != end):
            arena[offset], arena[offset + np.uint64(1)] = position + np.uint64(1), end
            slots[token] += 2


@jit_helper
def _deliver_occurrences(
    rows: Any, events: Any, occurrences: Any, arena: Any, slots: Ints, parameters: SearchParameters
) -> None:
    """Append the occurrences of each token at its offset in `slots`."""
    scanned_stop, needs_all = as_int(0), parameters.needs_all_occurrences
    for index in range(len(occurrences) >> 1):
        start, stop = as_int(occurrences[2 * index]), as_int(occurrences[2 * index + 1])
        event_stop, later_start, scanned_stop = _find_extensions(rows, events, start, stop, scanned_stop, parameters)
        _deliver_range(rows, start, event_stop, as_int(0), stop, arena, slots, needs_all)
        _deliver_range(rows, later_start, scanned_stop, as_int(1), stop, arena, slots, needs_all)


@jit_inline
def _count_suffix_entries(occurrences: Any) -> int:
    """The number of entries after the first match in each sequence."""
    total, previous_stop = 0, 0
    for index in range(len(occurrences) >> 1):
        stop = occurrences[2 * index + 1]
        total += (stop - occurrences[2 * index]) * (stop != previous_stop)
        previous_stop = stop
    return total


@jit_kernel
def search_sequences(database: Any, arena: Any, events: Any, space: Workspace, parameters: SearchParameters) -> None:
    """Advance the search until it ends, fills the output, needs a larger arena or has done `WORK_PER_CALL`.

    `events` has the event index of each entry of `database`. With `max_gap`, rows are not reduced: an item
    that is too distant from one match may be near a later one.
    """
    state, frames, path, heap, output = space.state, space.frames, space.path, space.heap, space.output
    token_counts, touched, slots = space.token_counts, space.touched, space.slots
    depth, work = state[DEPTH], 0
    while depth >= 0 and work < WORK_PER_CALL and state[NODE_COUNT] + len(path) <= output.shape[1]:
        cursor = frames[depth, CURSOR]
        if cursor == frames[depth, BRANCH_STOP]:
            depth -= 1
            continue
        source = arena if depth else database
        rows = database if parameters.max_gap else source
        count, data, length = as_int(source[cursor + COUNT]), source[cursor + DATA], depth + 1
        if compute_priority(count, length) < heap[0]:
            frames[depth, CURSOR] += CANDIDATE_WIDTH
            continue
        first, touched_count = frames[depth, END], 0
        occurrences = source[data : data + 2 * source[cursor + SIZE]]
        if length < parameters.max_length:
            entry_count = _count_suffix_entries(occurrences)
            # An entry is copied once, and extends an event or starts one: two candidates and two occurrences.
            size = len(occurrences) + (2 * CANDIDATE_WIDTH + 7) * entry_count + 2
            if first + size > len(arena):
                state[REQUIRED_ARENA_SIZE] = first + size
                break
            work += entry_count + 16
            touched_count = _count_extensions(rows, events, occurrences, space, parameters)
        frames[depth, CURSOR] += CANDIDATE_WIDTH
        path[depth], state[EMITTED_LENGTH] = source[cursor + TOKEN], depth
        emit_path(state, path, output, length, count)
        frequent_count = as_int(0)
        for index in range(touched_count):
            token = touched[index]
            is_frequent = compute_priority(token_counts[token] & _COUNT_MASK, length + 1) > heap[0]
            touched[frequent_count] = token
            frequent_count += is_frequent
            token_counts[token] *= is_frequent
        sort_prefix(touched, frequent_count)
        stop = first
        for index in range(frequent_count):
            token = touched[index]
            count, size = token_counts[token] & _COUNT_MASK, token_counts[token] >> _OCCURRENCE_SHIFT
            token_counts[token] = 0
            if accept_pattern(heap, compute_priority(count, length + 1), parameters.is_top_k):
                arena[stop + TOKEN], arena[stop + COUNT] = token, count
                arena[stop + SIZE] = size if parameters.needs_all_occurrences else count
                stop += CANDIDATE_WIDTH
        if stop == first:
            continue
        depth += 1
        push_frame(frames, depth, first, stop, stop, length)
        if length + 1 == parameters.max_length:
            continue
        end = stop
        if not parameters.max_gap:
            # A later match must keep its last item, which marks the event that it can extend.
            slots[path[length - 1] | 1] = parameters.needs_all_occurrences
            for candidate in range(first, stop, CANDIDATE_WIDTH):
                slots[arena[candidate + TOKEN] | 1] = 1
            reduced_occurrences = arena[stop : stop + len(occurrences)]
            end = _reduce_rows(rows, occurrences, slots, arena, reduced_occurrences, stop + len(occurrences))
            rows, occurrences = arena, reduced_occurrences
            slots[path[length - 1] | 1] = 0
            for candidate in range(first, stop, CANDIDATE_WIDTH):
                slots[arena[candidate + TOKEN] | 1] = 0
        for candidate in range(first, stop, CANDIDATE_WIDTH):
            arena[end] = 0
            arena[candidate + DATA] = slots[arena[candidate + TOKEN]] = end + 1
            end += 1 + 2 * arena[candidate + SIZE]
        _deliver_occurrences(rows, events, occurrences, arena, slots, parameters)
        for candidate in range(first, stop, CANDIDATE_WIDTH):
            slots[arena[candidate + TOKEN]] = 0
        frames[depth, END] = end
    state[DEPTH] = depth
