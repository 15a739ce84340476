"""Selecting held-out rows. A Weyl sequence maps each row index to a uniform variate in [0, 1)."""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl

from polars_dm.core.hashing import GOLDEN_GAMMA, hash_array_with_seed
from polars_dm.core.polars_compat import find_interval_index
from polars_dm.models.tree.kernels.dtypes import Array

_EXACT_FREQUENCY_BITS = 20
_GOLDEN_STEP = np.uint64(GOLDEN_GAMMA)


def select_rows(first_index: int, row_count: int, offset: Array, low: float, high: float) -> Array:
    """Whether each of `row_count` consecutive rows has a variate in [`low`, `high`)."""
    variates = np.arange(first_index, first_index + row_count, dtype=np.uint64) * _GOLDEN_STEP + offset
    start, last_distance = _encode_range(low, high)
    return variates - start <= last_distance


def count_selected_rows(first_index: int, frequencies: Array, offset: Array, low: float, high: float) -> Array:
    """How many repeats of each row `select_rows` selects, without expanding them.

    Multiples of 2^20 repeats are divided in proportion.
    """
    repeats, (start, last_distance) = frequencies.astype(np.uint64), _encode_range(low, high)
    indices = np.uint64(first_index % 2**64) + np.cumsum(repeats) - repeats
    selected = np.rint((repeats >> _EXACT_FREQUENCY_BITS << _EXACT_FREQUENCY_BITS) * (high - low))
    # The variates of any 2^bit consecutive rows are one sorted table of steps, rotated by the first variate.
    for bit in range(min(int(repeats.max(initial=0)).bit_length(), _EXACT_FREQUENCY_BITS)):
        rows = np.flatnonzero(repeats >> bit & 1)
        steps = _sort_steps(bit)
        first_step = start - (indices[rows] * _GOLDEN_STEP + offset)
        last_step = first_step + last_distance
        inside = np.searchsorted(steps, last_step, "right") - np.searchsorted(steps, first_step)
        selected[rows] += inside + len(steps) * (last_step < first_step)
        indices[rows] += len(steps)
    return selected


@dataclass(frozen=True)
class Fold:
    """The selection of `select_rows` and `count_selected_rows` or, with `invert`, its complement, as a query."""

    low: float
    high: float
    seed: int
    invert: bool

    def select_query_rows(self, frame: pl.LazyFrame, name: str, first_index: int, max_frequency: int) -> pl.LazyFrame:
        """Keep the rows with selected repeats, and set their Float64 frequency column `name` to that count."""
        start, last_distance = map(int, _encode_range(self.low, self.high))
        offset = int(hash_array_with_seed(np.zeros(1), self.seed)[0])
        index, frequency = pl.col("row_index").cast(pl.UInt64), pl.col(name)
        # A row is selected if its distance from the start of the range is at most `last_distance`.
        distance = index * _to_uint64(_GOLDEN_STEP) + _to_uint64(int(first_index) * int(_GOLDEN_STEP) + offset - start)
        if max_frequency == 1:
            return frame.with_row_index("row_index").filter((distance <= _to_uint64(last_distance)) != self.invert)
        repeats = frequency.cast(pl.UInt64)
        frame = frame.with_columns(row_index=repeats.cum_sum() - repeats)
        counts = [((repeats - repeats % 2**_EXACT_FREQUENCY_BITS) * (self.high - self.low)).round()]
        for bit in range(min(max_frequency.bit_length(), _EXACT_FREQUENCY_BITS)):
            first_step = _to_uint64(0) - distance - repeats % 2**bit * _to_uint64(_GOLDEN_STEP)
            stop_step = first_step + _to_uint64(last_distance + 1)
            edges = pl.Series(_sort_steps(bit)).cast(pl.Int128)
            first, stop = (
                find_interval_index(step.cast(pl.Int128), edges).cast(pl.Int64) for step in (first_step, stop_step)
            )
            counts.append((stop - first + len(edges) * (stop_step <= first_step)) * (repeats // 2**bit % 2 == 1))
        selected = pl.sum_horizontal(counts)
        return frame.with_columns((frequency - selected if self.invert else selected).alias(name)).filter(frequency > 0)


def _to_uint64(value: int | np.uint64) -> pl.Expr:
    return pl.lit(int(value) % 2**64, pl.UInt64)


def _sort_steps(bit: int) -> Array:
    return np.sort(np.arange(2**bit, dtype=np.uint64) * _GOLDEN_STEP)


def _encode_range(low: float, high: float) -> tuple[np.uint64, np.uint64]:
    """The first 64-bit variate whose top 53 bits are in the range, and the distance to the last one."""
    start, stop = (math.ceil(bound * 2**53) << 11 for bound in (low, high))
    return np.uint64(start), np.uint64(stop - start - 1)
