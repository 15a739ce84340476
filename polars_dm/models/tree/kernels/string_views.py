"""Deduplicating the 16-byte views of an Arrow string array, without reading the strings that they point to."""

import numpy as np

from polars_dm.core.jit import jit_kernel
from polars_dm.models.tree.kernels.dtypes import Array

MAX_DISTINCT_VIEWS = 2**12
VIEW_TABLE_SIZE = 2**15


@jit_kernel
def encode_views(views: Array, is_null: Array, hash_table: Array, first_rows: Array, codes: Array) -> int:
    """Number the distinct views, and return their count, or -1 if there are over `MAX_DISTINCT_VIEWS`.

    Equal views are equal strings. The converse holds for strings of up to 12 bytes, which a view contains, and
    for longer ones that were gathered from a dictionary, as by a Parquet reader or a join.

    views, is_null : uint64 (rows, 2) and bool (rows,), or (0,) without nulls
    hash_table : int16 (VIEW_TABLE_SIZE,), filled with -1
    first_rows, codes : uint32 (MAX_DISTINCT_VIEWS,) and int64 (rows,), output
    """
    count, has_nulls = 0, len(is_null) > 0
    for row in range(np.uint64(len(views))):
        low, high = views[row, 0], views[row, 1]
        mixed = (low ^ high * np.uint64(0xBF58476D1CE4E5B9)) * np.uint64(0x9E3779B97F4A7C15)
        slot = mixed >> np.uint64(49)
        while hash_table[slot] >= 0:
            first = first_rows[np.uint64(hash_table[slot])]
            if (
                views[first, 0] == low
                and views[first, 1] == high
                and not (has_nulls and is_null[first] != is_null[row])
            ):
                break
            slot = (slot + np.uint64(1)) & np.uint64(VIEW_TABLE_SIZE - 1)
        if hash_table[slot] < 0:
            if count == MAX_DISTINCT_VIEWS:
                return -1
            hash_table[slot], first_rows[count] = count, row
            count += 1
        codes[row] = hash_table[slot]
    return count


@jit_kernel
def remap_codes(codes: Array, new_codes: Array) -> None:
    """Replace each of `codes` by its element of `new_codes`. Both are int64."""
    for row in range(np.uint64(len(codes))):
        codes[row] = new_codes[np.uint64(codes[row])]
