"""A stable, allocation-free radix sort of (key, value) pairs."""

from typing import NamedTuple

import numpy as np

from polars_dm.core.jit import as_int, jit_helper
from polars_dm.models.tree.kernels.dtypes import KEY_VALUE_DTYPE, Array

_INSERTION_SORT_MAX_SIZE = 20
_RADIX = 2**11


class SortBuffers(NamedTuple):
    pairs: Array
    """KEY_VALUE_DTYPE (capacity,): the input and the result."""
    scratch: Array
    """KEY_VALUE_DTYPE (capacity,)."""
    counts: Array
    """int64: a counter per digit, followed by a stack of unsorted (start, stop) ranges."""

    @classmethod
    def allocate(cls, capacity: int) -> SortBuffers:
        counts = np.empty(_RADIX + 4 + 2 * capacity // _INSERTION_SORT_MAX_SIZE, np.int64)
        return cls(np.empty(capacity, KEY_VALUE_DTYPE), np.empty(capacity, KEY_VALUE_DTYPE), counts)


@jit_helper
def sort_pairs(buffers: SortBuffers, size: int) -> None:
    """Sort `buffers.pairs[:size]` by key: MSD radix sort down to short ranges, then one insertion sort."""
    pairs, scratch, counts = buffers
    stack_bottom = stack_top = _RADIX + 1
    if size > _INSERTION_SORT_MAX_SIZE:
        counts[stack_top], counts[stack_top + 1] = 0, size
        stack_top += 2
    while stack_top > stack_bottom:
        stack_top -= 2
        start, stop = np.uint64(counts[stack_top]), np.uint64(counts[stack_top + 1])
        min_key = max_key = pairs[start].key
        is_sorted = True
        for index in range(start, stop):
            key = pairs[index].key
            is_sorted &= key >= max_key
            min_key, max_key = min(min_key, key), max(max_key, key)
        if is_sorted:
            continue
        key_range, shift = np.uint64(max_key - min_key), np.uint64(0)
        while key_range >> shift >= min(np.uint64(_RADIX), np.uint64(2) * (stop - start)):
            shift += np.uint64(1)
        digit_count = as_int(key_range >> shift) + 1
        for digit in range(digit_count):
            counts[digit] = 0
        for index in range(start, stop):
            counts[np.uint64(pairs[index].key - min_key) >> shift] += 1
            scratch[index] = pairs[index]
        offset = as_int(start)
        for digit in range(digit_count):
            count, counts[digit] = counts[digit], offset
            if count > _INSERTION_SORT_MAX_SIZE and shift:
                counts[stack_top], counts[stack_top + 1] = offset, offset + count
                stack_top += 2
            offset += count
        for index in range(start, stop):
            key_digit = np.uint64(scratch[index].key - min_key) >> shift
            pairs[np.uint64(counts[key_digit])] = scratch[index]
            counts[key_digit] += 1
    for sorted_count in range(1, size):
        key, value, position = pairs[sorted_count].key, pairs[sorted_count].value, sorted_count
        while position > 0 and pairs[position - 1].key > key:
            pairs[position] = pairs[position - 1]
            position -= 1
        pairs[position].key, pairs[position].value = key, value
