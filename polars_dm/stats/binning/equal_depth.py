"""The equal-depth (equal-frequency) binning rule. It has no dependencies, so that kernels can compile it."""

from typing import Any


def assign_equal_depth_bins(count_below: Any, tie_count: Any, total_count: Any, bin_count: int) -> Any:
    """The bin that contains the midpoint of a run of `tie_count` equal values after `count_below` rows.

    The counts may be weighted, and may be scalars, arrays, Series or expressions. Integers give exact
    results.
    """
    return bin_count * (2 * count_below + tie_count) // (2 * total_count)
