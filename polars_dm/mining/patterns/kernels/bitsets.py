"""Counting given itemsets with bitsets."""

from typing import Any

from numba import types
from numba.extending import intrinsic

from polars_dm.core.arrays import Ints
from polars_dm.core.jit import jit_kernel


@intrinsic
def count_set_bits(typing_context: Any, word: Any) -> Any:
    """The number of ones in the int64 `word`."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.int64(types.int64), emit_code


@jit_kernel
def count_candidates(candidates: Any, bitsets: Ints, words: Ints, indices: Ints, sizes: Ints, counts: Ints) -> None:
    """Add to `counts` the number of rows that contain each row of `candidates`, which is padded with -1.

    `bitsets` has shape (items, words). For each prefix of a candidate, `words` and `indices` hold the `sizes`
    non-zero words of its bitset, which the next candidate reuses. Their first row is the empty prefix.
    """
    width = candidates.shape[1]
    for row in range(len(candidates)):
        level, count = 0, 0
        while row and level < width - 1 and candidates[row, level] == candidates[row - 1, level]:
            level += 1
        while level < width and candidates[row, level] >= 0:
            bitset, size, count = bitsets[candidates[row, level]], 0, 0
            for position in range(sizes[level]):
                index = indices[level, position]
                word = words[level, position] & bitset[index]
                words[level + 1, size], indices[level + 1, size] = word, index
                size += word != 0
                count += count_set_bits(word)
            level += 1
            sizes[level] = size
        counts[row] += count
