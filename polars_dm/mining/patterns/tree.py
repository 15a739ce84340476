"""Mined patterns as a prefix tree, and their conversion to List columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import polars as pl
from numpy.typing import NDArray
lazy import pyarrow as pa

from polars_dm.core.arrays import Ints
from polars_dm.core.expressions import lookup
from polars_dm.core.parallel import check_interrupt, parallel_map, split_range
from polars_dm.mining.patterns.options import PatternKind
lazy from polars_dm.mining.patterns.kernels import tree as kernels

type Int32s = NDArray[np.int32]

_NODES_PER_TASK = 2**16


@dataclass(frozen=True, eq=False)
class PatternTree:
    """Nodes in preorder. A node's pattern is its parent's followed by its token; siblings ascend by token."""

    lengths: Int32s
    tokens: Int32s
    counts: Ints
    """0 for a node that is only a prefix of results."""

    @classmethod
    def concatenate(cls, trees: Sequence[PatternTree]) -> PatternTree:
        return cls(
            np.concatenate([np.empty(0, np.int32), *(tree.lengths for tree in trees)]),
            np.concatenate([np.empty(0, np.int32), *(tree.tokens for tree in trees)]),
            np.concatenate([np.empty(0, np.int64), *(tree.counts for tree in trees)]),
        )

    @classmethod
    def from_matrix(cls, patterns: Int32s, counts: Ints) -> PatternTree:
        """The tree of the rows of `patterns`, which are padded with -1 and include all their prefixes."""
        order = np.lexsort(patterns.T[::-1])
        lengths = (patterns >= 0).sum(axis=1, dtype=np.int32)[order]
        return cls(lengths, patterns[order, lengths - 1], counts[order])

    def to_matrix(self) -> Int32s:
        """Each node's tokens as a row, padded with -1."""
        columns = []
        for length in range(1, max(self.max_length, 1) + 1):
            ancestors = np.maximum.accumulate(np.where(self.lengths == length, np.arange(len(self)), 0))
            columns.append(np.where(self.lengths >= length, self.tokens[ancestors], -1))
        return np.column_stack(columns)

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def max_length(self) -> int:
        return int(self.lengths.max(initial=0))

    def allocate_path(self) -> Ints:
        """Scratch space for a kernel, with an element for the root and for each length."""
        return np.empty(self.max_length + 1, np.int64)

    @cached_property
    def children(self) -> kernels.ChildIndex:
        children = kernels.ChildIndex(
            np.zeros(len(self) + 3, np.int64), np.empty_like(self.tokens), np.empty_like(self.tokens)
        )
        kernels.index_children(self.lengths, self.tokens, self.allocate_path(), children)
        return children

    def sort_nodes(self) -> Ints:
        """The results by descending count, then ascending length, then preorder."""
        keys = self.counts.max(initial=0) - self.counts
        keys *= self.max_length + 1
        keys += self.lengths
        return argsort_in_place(keys)[: np.count_nonzero(self.counts)]

    def keep_top(self, top_k: int | None) -> PatternTree:
        """The first `top_k` of `sort_nodes`, in a tree whose nodes are all results."""
        if top_k is None or top_k >= len(self):
            return self
        nodes = np.sort(self.sort_nodes()[:top_k])
        return PatternTree(self.lengths[nodes], self.tokens[nodes], self.counts[nodes])

    def keep_kind(self, kind: PatternKind, max_length: int | None, *, has_events: bool, has_gap: bool) -> PatternTree:
        """The closed or maximal patterns, given all frequent patterns of up to `max_length + 1` items."""
        larger_counts, path = np.zeros_like(self.counts), self.allocate_path()
        for start, stop in split_range(len(self), _NODES_PER_TASK):
            arguments = (self.children, start, stop, int(has_events), has_gap, path, larger_counts)
            kernels.find_superpattern_counts(self.lengths, self.tokens, self.counts, *arguments)
            check_interrupt()
        is_result = larger_counts < (self.counts if kind == "closed" else 1)
        is_result &= self.lengths <= min(max_length or self.max_length, self.max_length)
        return PatternTree(self.lengths, self.tokens, self.counts * is_result)

    def write_labels(self, nodes: Ints, items: pl.Series, *, has_events: bool = False) -> pl.Series:
        """The patterns of the distinct `nodes` as lists of labels or, with `has_events`, lists of such lists.

        `items` has the item of each rank. `decode_labels` converts the result to items.
        """
        labels = (items if _are_usable_as_labels(items) else items.rank("ordinal") - 1).cast(pl.Int32).to_numpy()
        offsets, node_offsets = np.empty(len(nodes) + 1, np.int64), np.full(len(self), -1)
        kernels.assign_offsets(self.lengths, nodes, offsets, node_offsets)
        values, event_starts = np.empty(offsets[-1], np.int32), np.empty(offsets[-1] * has_events, np.bool_)
        token_labels = np.repeat(labels, 1 + has_events)
        # A task starts at a node of length 1, whose pattern needs no earlier node.
        roots = np.flatnonzero(self.lengths == 1)
        starts = roots[np.unique(roots // _NODES_PER_TASK, return_index=True)[1]].tolist()

        def write_range(bounds: tuple[int, int]) -> None:
            part, stack = slice(*bounds), np.empty((3, self.max_length), np.int64)
            arguments = (node_offsets[part], token_labels, stack, values, event_starts)
            kernels.write_patterns(self.lengths[part], self.tokens[part], *arguments)

        parallel_map(write_range, pairwise([*starts, len(self)]), calls_polars=False)
        if not has_events:
            return pl.Series(pa.LargeListArray.from_arrays(offsets, values))
        event_offsets = np.append(np.flatnonzero(event_starts), len(values))
        events = pa.LargeListArray.from_arrays(event_offsets, values)
        return pl.Series(pa.LargeListArray.from_arrays(np.searchsorted(event_offsets, offsets), events))


def argsort_in_place(keys: Ints) -> Ints:
    """The stable argsort of the non-negative `keys`, which are overwritten."""
    index_bits = len(keys).bit_length()
    if int(keys.max(initial=0)).bit_length() + index_bits > 63:
        return np.argsort(keys, kind="stable")
    # Sorting values is vectorized, and several times faster than a stable argsort.
    keys <<= index_bits
    keys |= np.arange(len(keys), dtype=np.uint32)
    keys.sort()
    keys &= (1 << index_bits) - 1
    return keys


def _are_usable_as_labels(items: pl.Series) -> bool:
    """Whether `items` are integers that fit in Int32, so that lists of labels need no lookup."""
    return items.dtype.is_integer() and not items.cast(pl.Int32, strict=False).has_nulls()


def decode_labels(labels: pl.Expr, items: pl.Series, *, has_events: bool = False) -> pl.Expr:
    """Convert the result of `PatternTree.write_labels` to lists of `items`."""
    if _are_usable_as_labels(items):
        return labels.cast(pl.List(pl.List(items.dtype) if has_events else items.dtype))
    item = lookup(items.sort(), pl.element())
    return labels.list.eval(pl.element().list.eval(item) if has_events else item)
