"""The search for frequent itemsets: occurrence delivery on reduced rows (LCM), and bitsets (Eclat) once dense.

A token is an item's rank, and rows are ascending. An itemset is extended only by lower ranks. The search for
closed itemsets also counts the higher ranks: one that occurs in every row shows that the node is a duplicate.
"""

from typing import Any

import numpy as np

from polars_dm.core.arrays import Ints
from polars_dm.core.jit import as_int, jit_helper, jit_inline, jit_kernel
from polars_dm.mining.patterns.kernels.bitsets import count_set_bits
from polars_dm.mining.patterns.kernels.workspace import (
    BRANCH_STOP,
    CANDIDATE_WIDTH,
    COUNT,
    CURSOR,
    DATA,
    DEPTH,
    EMITTED_LENGTH,
    END,
    FIRST,
    LENGTH,
    LENGTH_BITS,
    NODE_COUNT,
    REQUIRED_ARENA_SIZE,
    STOP,
    TOKEN,
    WORDS,
    WORK_PER_CALL,
    SearchParameters,
    Workspace,
    accept_pattern,
    compute_priority,
    emit_path,
    find_sorted,
    push_frame,
    sort_prefix,
)

_MAX_BITSET_SPARSITY = 12
_MIN_LONG_ROW_LENGTH = 256
_BINARY_SEARCH_COST = 12


@jit_inline
def _sum_range_lengths(source: Any, start: int, size: int) -> int:
    """The total length of the `size` occurrences at `source[start:]`."""
    total = 0
    for occurrence in range(start, start + 2 * size, 2):
        total += source[occurrence + 1] - source[occurrence]
    return total


@jit_inline
def _count_row(source: Any, start: int, stop: int, token_counts: Ints, touched: Ints, touched_count: int) -> int:
    for position in range(np.uint64(start), np.uint64(stop)):
        item = source[position]
        touched[np.uint64(touched_count)] = item
        touched_count += token_counts[item] == 0
        token_counts[item] += 1
    return touched_count


@jit_helper
def _count_in_rows(source: Any, data: int, count: int, length: int, arena: Any, first: int, space: Workspace) -> int:
    """Write the frequent items of `count` occurrences as candidates at `arena[first:]`, and return their stop."""
    token_counts, touched, long_rows, threshold = space.token_counts, space.touched, space.marks, space.heap[0]
    touched_count, long_row_count = as_int(0), 0
    for occurrence in range(data, data + 2 * count, 2):
        start, stop = as_int(source[occurrence]), as_int(source[occurrence + 1])
        # Fewer rows than the minimum count cannot make an item frequent, so they are searched for the others' items.
        if stop - start >= _MIN_LONG_ROW_LENGTH and long_row_count < min(threshold >> LENGTH_BITS, len(long_rows)):
            long_rows[long_row_count] = occurrence
            long_row_count += 1
        else:
            touched_count = _count_row(source, start, stop, token_counts, touched, touched_count)
    for row in range(long_row_count):
        start, stop = as_int(source[long_rows[row]]), as_int(source[long_rows[row] + 1])
        if stop - start < _BINARY_SEARCH_COST * touched_count:
            touched_count = _count_row(source, start, stop, token_counts, touched, touched_count)
        else:
            for index in range(touched_count):
                token_counts[touched[index]] += find_sorted(source, start, stop, touched[index]) >= 0
    frequent_count = as_int(0)
    for index in range(touched_count):
        item = touched[index]
        is_frequent = compute_priority(token_counts[item], length) > threshold
        touched[frequent_count] = item
        frequent_count += is_frequent
        token_counts[item] *= is_frequent
    sort_prefix(touched, frequent_count)
    for index in range(frequent_count):
        item, candidate = touched[index], first + CANDIDATE_WIDTH * index
        arena[candidate + TOKEN], arena[candidate + COUNT] = item, token_counts[item]
        token_counts[item] = 0
    return first + CANDIDATE_WIDTH * frequent_count


@jit_inline
def _intersect_bitsets(bitsets: Any, left: int, right: int, result: int, words: int) -> int:
    left_words, right_words, result_words = bitsets[left:], bitsets[right:], bitsets[result:]
    count = 0
    for index in range(words):
        word = left_words[index] & right_words[index]
        result_words[index] = word
        count += count_set_bits(word)
    return count


@jit_helper
def _project_rows(
    source: Any, data: int, count: int, arena: Any, bitsets: Any, frame: Ints, space: Workspace, is_closed: bool
) -> None:
    """Give the candidates of `frame` their bitsets or, if those would be sparse, their occurrences."""
    first, stop, slots, row_candidates = frame[FIRST], frame[STOP], space.slots, space.touched
    candidate_count, total = (stop - first) // CANDIDATE_WIDTH, 0
    for candidate in range(first, stop, CANDIDATE_WIDTH):
        slots[arena[candidate + TOKEN]] = candidate
        total += arena[candidate + COUNT]
    words = (count + 63) >> 6 if total * _MAX_BITSET_SPARSITY >= candidate_count * count else 0
    offset = (stop + 1) >> 1 if words else stop + total
    for candidate in range(first, stop, CANDIDATE_WIDTH):
        arena[candidate + DATA] = offset
        for index in range(offset, offset + words):
            bitsets[index] = 0
        offset += words if words else 2 * arena[candidate + COUNT]
    frame[WORDS], frame[END] = words, 2 * offset if words else offset
    row_start = stop
    for row in range(count):
        start, end, row_length = as_int(source[data + 2 * row]), as_int(source[data + 2 * row + 1]), 0
        if end - start > _BINARY_SEARCH_COST * candidate_count:
            for candidate in range(first, stop, CANDIDATE_WIDTH):
                row_candidates[row_length] = candidate
                row_length += find_sorted(source, start, end, as_int(arena[candidate + TOKEN])) >= 0
        else:
            for position in range(np.uint64(start), np.uint64(end)):
                candidate = slots[source[position]]
                row_candidates[np.uint64(row_length)] = candidate
                row_length += candidate != 0
        for index in range(row_length):
            candidate = row_candidates[index]
            offset = as_int(arena[candidate + DATA])
            if words:
                bitsets[offset + (row >> 6)] |= 1 << (row & 63)
            else:
                arena[row_start + index] = arena[candidate + TOKEN]
                arena[offset], arena[offset + 1] = row_start, row_start + (row_length if is_closed else index)
                arena[candidate + DATA] = offset + 2
        row_start += row_length
    for candidate in range(first, stop, CANDIDATE_WIDTH):
        slots[arena[candidate + TOKEN]] = 0
        if not words:
            arena[candidate + DATA] -= 2 * arena[candidate + COUNT]


@jit_kernel
def search_itemsets(database: Any, arena: Any, bitsets: Ints, space: Workspace, parameters: SearchParameters) -> None:
    """Advance the search until it ends, fills the output, needs a larger arena or has done `WORK_PER_CALL`.

    `bitsets` is the int64 view of `arena`.
    """
    state, frames, path, heap, output = space.state, space.frames, space.path, space.heap, space.output
    depth, work, is_closed = state[DEPTH], 0, parameters.is_closed
    while depth >= 0 and work < WORK_PER_CALL and state[NODE_COUNT] + len(path) <= output.shape[1]:
        cursor = frames[depth, CURSOR]
        if cursor == frames[depth, BRANCH_STOP]:
            depth -= 1
            continue
        source = arena if depth else database
        item, count, data = source[cursor + TOKEN], as_int(source[cursor + COUNT]), as_int(source[cursor + DATA])
        words, first, length = frames[depth, WORDS], frames[depth, END], frames[depth, LENGTH] + 1
        sibling_first, sibling_stop = frames[depth, FIRST], frames[depth, STOP] if is_closed else cursor
        if compute_priority(count, length) < heap[0]:
            frames[depth, CURSOR] += CANDIDATE_WIDTH
            continue
        stop = first
        if sibling_stop > sibling_first and (is_closed or length < parameters.max_length):
            if words:
                size = (sibling_stop - sibling_first) // CANDIDATE_WIDTH * (CANDIDATE_WIDTH + 2 * words)
            else:
                size = (CANDIDATE_WIDTH + 3) * _sum_range_lengths(source, data, count)
            if first + size + 4 > len(arena):
                state[REQUIRED_ARENA_SIZE] = first + size + 4
                break
            work += size >> 2
            if words:
                result = (first + sibling_stop - sibling_first + 1) >> 1
                for sibling in range(sibling_first, sibling_stop, CANDIDATE_WIDTH):
                    shared_count = _intersect_bitsets(bitsets, data, as_int(arena[sibling + DATA]), result, words)
                    if compute_priority(shared_count, length + 1) > heap[0]:
                        arena[stop + TOKEN], arena[stop + COUNT] = arena[sibling + TOKEN], shared_count
                        arena[stop + DATA] = result
                        stop += CANDIDATE_WIDTH
                        result += words
                frames[depth + 1, WORDS], frames[depth + 1, END] = words, 2 * result
            else:
                stop = _count_in_rows(source, data, count, length + 1, arena, first, space)
        frames[depth, CURSOR] += CANDIDATE_WIDTH
        path[length - 1] = item
        state[EMITTED_LENGTH] = min(state[EMITTED_LENGTH], length - 1)
        branch_stop, is_duplicate = stop, False
        if is_closed or parameters.is_top_k:
            # Move the items that occur in every row to the path, and drop those that miss the top k.
            counted_stop, stop, branch_stop = stop, first, first
            for candidate in range(first, counted_stop, CANDIDATE_WIDTH):
                other_item, other_count = arena[candidate + TOKEN], as_int(arena[candidate + COUNT])
                if is_closed and other_count == count:
                    is_duplicate |= other_item > item
                    path[length] = other_item
                    length += other_item != item
                elif accept_pattern(heap, compute_priority(other_count, length + 1), parameters.is_top_k):
                    for field in range(CANDIDATE_WIDTH):
                        arena[stop + field] = arena[candidate + field]
                    stop += CANDIDATE_WIDTH
                    branch_stop = stop if other_item < item else branch_stop
            if is_duplicate or length > parameters.max_length:
                continue
        if not parameters.is_maximal or stop == first:
            emit_path(state, path, output, length, count)
        if branch_stop > first:
            depth += 1
            push_frame(frames, depth, first, branch_stop, stop, length)
            if not words and (is_closed or (length + 1 < parameters.max_length and stop > first + CANDIDATE_WIDTH)):
                _project_rows(source, data, count, arena, bitsets, frames[depth], space, is_closed)
    state[DEPTH] = depth
