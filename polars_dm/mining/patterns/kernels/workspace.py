"""The state of a resumable depth-first search, and the helpers that both searches share.

The *arena* is a uint32 stack with a frame for each node on the search path. A frame holds the node's
candidate extensions, its projected rows, and each candidate's occurrences: (start, stop) ranges of those rows.
The *database* is the root's frame, which all threads share.
"""

from typing import Any, NamedTuple

from polars_dm.core.arrays import Ints
from polars_dm.core.jit import jit_helper, jit_inline

# The fields of a candidate. DATA is the offset of its occurrences or bitset, and SIZE is its occurrence count.
TOKEN, COUNT, DATA, SIZE, CANDIDATE_WIDTH = range(5)
# The columns of `Workspace.frames`. FIRST, CURSOR, BRANCH_STOP and STOP are offsets of candidates. Those from
# BRANCH_STOP are counted but not visited. WORDS is the size of a bitset, or 0. END is the frame's end.
FIRST, CURSOR, BRANCH_STOP, STOP, WORDS, END, LENGTH, FRAME_WIDTH = range(8)
# The elements of `Workspace.state`. EMITTED_LENGTH is the prefix of the path that the output already has.
DEPTH, NODE_COUNT, EMITTED_LENGTH, REQUIRED_ARENA_SIZE, STATE_WIDTH = range(5)

LENGTH_BITS = 24
WORK_PER_CALL = 2_000_000
"""A kernel returns after about this many inner iterations, a few milliseconds."""


class Workspace(NamedTuple):
    """The arrays of one thread's search."""

    state: Ints
    frames: Ints
    path: Ints
    """The tokens of the current pattern."""
    token_counts: Ints
    """By token. Zero between nodes."""
    slots: Ints
    """By token, an offset in the arena. Zero between nodes."""
    marks: Ints
    """Scratch space."""
    touched: Ints
    """The tokens with a non-zero count."""
    heap: Ints
    """A min-heap of the best priorities. A pattern must exceed the first, which without `top_k` is constant."""
    output: Ints
    """Shape (3, capacity): the lengths, tokens and counts of the emitted nodes of a `PatternTree`."""


class SearchParameters(NamedTuple):
    max_length: int
    is_top_k: bool
    is_closed: bool
    """Also true for maximal itemsets."""
    is_maximal: bool
    max_gap: int
    """0 for no limit."""
    needs_all_occurrences: bool
    """Whether a sequence's first match is insufficient, because of `max_gap` or events of several items."""


@jit_inline
def compute_priority(count: Any, length: Any) -> Any:
    """Greater for a more frequent pattern, then for a shorter one."""
    return (count << LENGTH_BITS) - length


@jit_helper
def accept_pattern(heap: Ints, priority: int, is_top_k: bool) -> bool:
    """Whether `priority` exceeds the threshold. With `is_top_k`, it then replaces the heap's minimum."""
    if priority <= heap[0]:
        return False
    if is_top_k:
        index, child = 0, 1
        while child < len(heap):
            if child + 1 < len(heap) and heap[child + 1] < heap[child]:
                child += 1
            if heap[child] >= priority:
                break
            heap[index] = heap[child]
            index, child = child, 2 * child + 1
        heap[index] = priority
    return True


@jit_helper
def sort_prefix(values: Ints, size: int) -> None:
    """Shellsort `values[:size]`."""
    gap = 1
    while gap < size // 4:
        gap = 3 * gap + 1
    while gap:
        for index in range(gap, size):
            value, hole = values[index], index
            while hole >= gap and values[hole - gap] > value:
                values[hole] = values[hole - gap]
                hole -= gap
            values[hole] = value
        gap //= 3


@jit_inline
def emit_path(state: Ints, path: Ints, output: Ints, length: int, count: int) -> None:
    """Append the pattern `path[:length]`, after those of its prefixes that the output lacks."""
    node = state[NODE_COUNT]
    for index in range(state[EMITTED_LENGTH], length):
        output[0, node], output[1, node], output[2, node] = index + 1, path[index], 0
        node += 1
    output[2, node - 1] = count
    state[NODE_COUNT], state[EMITTED_LENGTH] = node, length


@jit_inline
def push_frame(frames: Ints, depth: int, first: int, branch_stop: int, stop: int, length: int) -> None:
    frames[depth, FIRST], frames[depth, CURSOR], frames[depth, LENGTH] = first, first, length
    frames[depth, BRANCH_STOP], frames[depth, STOP] = branch_stop, stop


@jit_inline
def find_sorted(values: Any, start: int, stop: int, value: int) -> int:
    """The index of `value` in the ascending `values[start:stop]`, or -1."""
    size = stop - start
    if size <= 0:
        return -1
    while size > 1:
        half = size >> 1
        start += half * (values[start + half] <= value)
        size -= half
    return start if values[start] == value else -1
