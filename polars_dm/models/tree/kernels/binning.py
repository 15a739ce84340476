"""Encoding columns as sort keys, and mapping keys to bins."""

import numpy as np

from polars_dm.core.jit import as_int, jit_inline, jit_kernel
from polars_dm.models.tree.kernels.dtypes import MAX_BINS, MIN_KEY, MISSING_KEY, Array

INFINITY_KEY = 0x7FF0000000000000
"""The key of +inf. A float's key is its bit pattern without the sign bit, negated if the sign bit is set."""
HASH_TABLE_SIZE = 2**12
BINNING_CHUNK_SIZE = 512


@jit_kernel
def encode_float_keys(keys: Array) -> None:
    """Replace the Float64 bit patterns in `keys`, int64 (rows,), by sort keys. NaN is missing; -0.0 is 0."""
    for index in range(len(keys)):
        magnitude = keys[index] & MISSING_KEY
        keys[index] = MISSING_KEY if magnitude > INFINITY_KEY else -magnitude if keys[index] < 0 else magnitude


@jit_kernel
def compute_key_statistics(keys: Array, lower: int, upper: int, hash_table: Array) -> tuple[int, int, int, int]:
    """Return the missing count, the minimum and maximum key within [lower, upper], and the distinct count.

    Distinct keys are collected by Fibonacci hashing with linear probing, until there are over `MAX_BINS`.

    keys : int64 (rows,)
    hash_table : int64 (HASH_TABLE_SIZE,), filled with `MISSING_KEY`. Receives the distinct keys.
    """
    missing_count, min_key, max_key, distinct_count = 0, MISSING_KEY, MIN_KEY, 0
    for index in range(len(keys)):
        key = keys[index]
        missing_count += key == MISSING_KEY
        is_in_range = (key >= lower) & (key <= upper)
        min_key = min(min_key, key if is_in_range else MISSING_KEY)
        max_key = max(max_key, key if is_in_range else MIN_KEY)
    for index in range(len(keys)):
        key = keys[index]
        slot = np.uint64(key) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(52)
        while hash_table[slot] != key and key != MISSING_KEY:
            if hash_table[slot] == MISSING_KEY:
                hash_table[slot] = key
                distinct_count += 1
                if distinct_count > MAX_BINS:
                    return missing_count, min_key, max_key, distinct_count
            else:
                slot = (slot + np.uint64(1)) & np.uint64(HASH_TABLE_SIZE - 1)
    return missing_count, min_key, max_key, distinct_count


@jit_inline
def _build_lookup_table(edges: Array, lookup_table: Array) -> tuple[int, int]:
    """Divide the range of `edges` into slots of equal width, and store each slot's first bin.

    Returns the shift that maps a key offset to its slot, and the maximum number of bins that a slot spans.
    """
    inner_count, shift = len(edges) - 1, 0
    while np.uint64(edges[inner_count - 1] + 1 - edges[0]) >> np.uint64(shift) >= len(lookup_table):
        shift += 1
    filled_count, run_length, max_run_length = 0, 0, 0
    for bin_index in range(inner_count):
        last_slot = as_int(np.uint64(edges[bin_index] - edges[0]) >> np.uint64(shift))
        run_length = 1 if last_slot >= filled_count else run_length + 1
        max_run_length = max(max_run_length, run_length)
        for slot in range(filled_count, last_slot + 1):
            lookup_table[slot] = bin_index
        filled_count = last_slot + 1
    for slot in range(filled_count, len(lookup_table)):
        lookup_table[slot] = inner_count
    return shift, max_run_length + 1 if shift else 1


@jit_kernel
def map_to_bins(
    keys: Array,
    start: int,
    stop: int,
    features: Array,
    bin_upper_bounds: Array,
    lookup_table: Array,
    positions: Array,
    binned_rows: Array,
    binned_columns: Array,
) -> None:
    """Bin rows `start` to `stop` by branchless binary search, narrowed by a lookup table.

    The searches of a chunk advance in lockstep, so that their memory loads overlap.

    keys : int64 (features, rows)
    features : FEATURE_DTYPE (features,)
    bin_upper_bounds : int64 (bins,). A key above its feature's last bound goes to the last bin.
    lookup_table : uint8 (2 or more,), scratch
    positions : uint64 (BINNING_CHUNK_SIZE,), scratch
    binned_rows, binned_columns : uint8 (rows, features) and (features, rows), output
    """
    for feature in range(len(features)):
        bin_offset = features[feature].bin_offset
        edges = bin_upper_bounds[bin_offset + 1 : bin_offset + features[feature].bin_count]
        low, high, shift, window = edges[0], edges[0], 0, 1
        lookup_table[0] = 0
        if len(edges) > 1:
            high = edges[-2] + 1
            shift, window = _build_lookup_table(edges, lookup_table)
        for chunk_start in range(start, stop, BINNING_CHUNK_SIZE):
            chunk, size = keys[feature, chunk_start:], np.uint64(min(BINNING_CHUNK_SIZE, stop - chunk_start))
            for index in range(size):
                slot = np.uint64(min(max(chunk[index], low), high) - low) >> np.uint64(shift)
                positions[index] = min(lookup_table[slot], len(edges) - window)
            length = window
            while length > 1:
                half = np.uint64(length >> 1)
                for index in range(size):
                    is_above = edges[positions[index] + half - np.uint64(1)] < chunk[index]
                    positions[index] += half * np.uint64(is_above)
                length -= length >> 1
            for index in range(size):
                # A product, because a branch on missing values would be mispredicted.
                bin_index = (positions[index] + np.uint64(1)) * np.uint64(chunk[index] != MISSING_KEY)
                binned_columns[feature, np.uint64(chunk_start) + index] = bin_index
    # A separate transposition writes each cache line of `binned_rows` once, instead of once per feature.
    for chunk_start in range(start, stop, BINNING_CHUNK_SIZE):
        for feature in range(np.uint64(len(features))):
            for row in range(np.uint64(chunk_start), np.uint64(min(chunk_start + BINNING_CHUNK_SIZE, stop))):
                binned_rows[row, feature] = binned_columns[feature, row]
