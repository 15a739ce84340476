"""Kernels that read a `PatternTree`. Its `lengths`, `tokens` and `counts` are in preorder."""

from typing import Any, NamedTuple

from polars_dm.core.arrays import Ints
from polars_dm.core.jit import as_int, jit_inline, jit_kernel, prefetch
from polars_dm.mining.patterns.kernels.workspace import find_sorted

_PREFETCH_DISTANCE = 8


class ChildIndex(NamedTuple):
    """The children of each node, by ascending token. The root is node -1, so a node's range is at `node + 1`."""

    offsets: Ints
    tokens: Any
    nodes: Any


@jit_inline
def find_child(children: ChildIndex, node: int, token: int) -> int:
    """The child of `node` with `token`, which must exist."""
    return as_int(
        children.nodes[find_sorted(children.tokens, children.offsets[node + 1], children.offsets[node + 2], token)]
    )


@jit_kernel
def index_children(lengths: Any, tokens: Any, ancestors: Ints, children: ChildIndex) -> None:
    """Fill `children`, whose offsets are initially zero and have three more elements than there are nodes."""
    ancestors[0] = -1
    for node in range(len(lengths)):
        ancestors[lengths[node]] = node
        children.offsets[ancestors[lengths[node] - 1] + 3] += 1
    for index in range(1, len(children.offsets)):
        children.offsets[index] += children.offsets[index - 1]
    for node in range(len(lengths)):
        ancestors[lengths[node]] = node
        cursor = ancestors[lengths[node] - 1] + 2
        children.tokens[children.offsets[cursor]], children.nodes[children.offsets[cursor]] = tokens[node], node
        children.offsets[cursor] += 1


@jit_kernel
def assign_offsets(lengths: Any, nodes: Ints, offsets: Ints, node_offsets: Ints) -> None:
    """Write the list offsets of the patterns of `nodes`, in their order and by node."""
    offsets[0] = 0
    for row in range(len(nodes)):
        node_offsets[nodes[row]] = offsets[row]
        offsets[row + 1] = offsets[row] + lengths[nodes[row]]


@jit_kernel
def write_patterns(
    lengths: Any, tokens: Any, offsets: Ints, labels: Any, stack: Ints, values: Any, event_starts: Any
) -> None:
    """Write the `labels` of each node's tokens at its offset in `values`, ascending within each event.

    A negative offset skips the node. `event_starts` receives the tokens' flags, and is empty for itemsets.
    `stack` is scratch space of shape (3, longest pattern).
    """
    sorted_labels, insertion_indices, flags = stack[0], stack[1], stack[2]
    has_events, length = len(event_starts) > 0, 0
    for node in range(len(lengths)):
        prefetch(values, offsets[min(node + _PREFETCH_DISTANCE, len(offsets) - 1)])
        while length >= lengths[node]:
            length -= 1
            for index in range(insertion_indices[length], length):
                sorted_labels[index] = sorted_labels[index + 1]
        label, index = labels[tokens[node]], length
        flags[length] = tokens[node] & 1 if has_events and length else length == 0
        while not flags[index] and sorted_labels[index - 1] > label:
            sorted_labels[index] = sorted_labels[index - 1]
            index -= 1
        sorted_labels[index], insertion_indices[length] = label, index
        length += 1
        if offsets[node] >= 0:
            destination = values[offsets[node] :]
            for index in range(length):
                destination[index] = sorted_labels[index]
            for index in range(length if has_events else 0):
                event_starts[offsets[node] + index] = flags[index]


@jit_kernel
def find_superpattern_counts(
    lengths: Any,
    tokens: Any,
    counts: Ints,
    children: ChildIndex,
    start: int,
    stop: int,
    event_flag: int,
    has_gap: bool,
    ancestors: Ints,
    result: Ints,
) -> None:
    """Raise `result`, for each pattern with one item less than a node from `start` to `stop`, to that node's count.

    `event_flag` is 1 for sequences and 0 for itemsets. With `has_gap`, an inner event is never removed whole.
    `ancestors` keeps the path between the calls, which must cover the nodes in order.
    """
    ancestors[0] = -1
    for node in range(start, stop):
        length = lengths[node]
        ancestors[length] = node
        for removed in range(1, length + 1 if length > 1 else 0):
            flag, subpattern = tokens[ancestors[removed]] & event_flag, ancestors[removed - 1]
            if has_gap and 1 < removed < length and flag & tokens[ancestors[removed + 1]]:
                continue
            for index in range(removed + 1, length + 1):
                subpattern = find_child(children, subpattern, tokens[ancestors[index]] | flag)
                flag = 0
            result[subpattern] = max(result[subpattern], counts[node])
