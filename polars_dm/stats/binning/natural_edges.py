"""The 3-4-5 rule for bin edges at round numbers, in exact rational arithmetic."""

import math
from fractions import Fraction
from itertools import accumulate, pairwise

import numpy as np
import polars as pl

from polars_dm.stats.binning.edges import widen_physical_values
from polars_dm.stats.quantiles import OrderStatistics

MAX_LEVELS = 6

_RELATIVE_WIDTHS: dict[int, tuple[int, ...]] = {7: (2, 3, 2)}
_RELATIVE_WIDTHS |= dict.fromkeys((3, 6, 9), (1,) * 3) | dict.fromkeys((2, 4, 8), (1,) * 4)
_RELATIVE_WIDTHS |= dict.fromkeys((1, 5, 10), (1,) * 5)


def compute_percentiles(order: OrderStatistics, dtype: pl.DataType) -> list[Fraction]:
    """The 0th, 5th, 95th and 100th percentiles; empty if there are no rows."""
    if not order.row_count:
        return []
    exact_ranks = [Fraction(percent * (order.row_count - 1), 100) for percent in (0, 5, 95, 100)]
    ranks = np.array([rounded(rank) for rank in exact_ranks for rounded in (math.floor, math.ceil)])
    # Parsing the string converts the float 0.3 to exactly 3/10.
    values = [Fraction(str(value)) for value in widen_physical_values(order.get_values(ranks), dtype)]
    return [
        low + (high - low) * (rank % 1) for low, high, rank in zip(values[::2], values[1::2], exact_ranks, strict=True)
    ]


def compute_natural_edges(percentiles: list[Fraction], level_count: int) -> list[Fraction]:
    """All edges, including the outer two, for the result of `compute_percentiles`."""
    if not percentiles:
        return []
    minimum, low, high, maximum = percentiles
    if low == high:
        low, high = minimum, maximum
    if low == high:
        return [low, high]
    unit = _floor_to_power_of_ten(high - low)
    if math.ceil(high / unit) - math.floor(low / unit) > 10:
        unit *= 10
    edges = _subdivide_interval(math.floor(low / unit) * unit, math.ceil(high / unit) * unit)
    edges = _extend_to_maximum(edges, maximum)
    edges = _negate_edges(_extend_to_maximum(_negate_edges(edges), -minimum))
    for _ in range(level_count - 1):
        edges = [edges[0], *(edge for start, stop in pairwise(edges) for edge in _subdivide_interval(start, stop)[1:])]
    return edges


def _floor_to_power_of_ten(size: Fraction) -> Fraction:
    """The largest power of ten that is at most `size`."""
    unit = Fraction(10) ** (len(str(size.numerator)) - len(str(size.denominator)))
    return unit if unit <= size else unit / 10


def _subdivide_interval(start: Fraction, stop: Fraction) -> list[Fraction]:
    widths = _RELATIVE_WIDTHS[int((stop - start) / _floor_to_power_of_ten(stop - start))]
    return [start + (stop - start) * offset / sum(widths) for offset in accumulate(widths, initial=0)]


def _extend_to_maximum(edges: list[Fraction], maximum: Fraction) -> list[Fraction]:
    """Shrink the last interval to the rounded `maximum`, or append an interval for it."""
    below = [edge for edge in edges if edge < maximum]
    unit = _floor_to_power_of_ten(maximum - below[-1])
    return [*below, below[-1] + math.ceil((maximum - below[-1]) / unit) * unit]


def _negate_edges(edges: list[Fraction]) -> list[Fraction]:
    return [-edge for edge in reversed(edges)]
