"""The scratch arrays of the split search."""

from typing import NamedTuple

import numpy as np

from polars_dm.models.tree.kernels.criterion import CLASS_SUMS_DTYPE, XLOGX_TABLE
from polars_dm.models.tree.kernels.dtypes import MAX_BINS, VALUE_STATS_DTYPE, Array
from polars_dm.models.tree.kernels.sorting import SortBuffers


class SplitBuffers(NamedTuple):
    """One thread's buffers for searching exact histograms."""

    histogram: Array
    """VALUE_STATS_DTYPE (capacity,): the exact histogram being searched."""
    class_sums: Array
    """CLASS_SUMS_DTYPE (classes,). Every `total` is zero between searches."""
    labels: Array
    """int64 (classes,): starts with the classes that occur in `histogram`."""
    last_indices: Array
    """int64 (classes,): see `add_value_statistics`."""
    level_offsets: Array
    """int64 (capacity + 1,): where each level's entries start in `histogram`."""
    xlogx: Array
    sorting: SortBuffers

    @classmethod
    def allocate(cls, entry_count: int, class_count: int) -> SplitBuffers:
        """Allocate for `entry_count` entries from exact values, plus one per bin and class."""
        capacity = entry_count + (MAX_BINS + 1) * class_count
        return cls(
            np.empty(capacity, VALUE_STATS_DTYPE),
            np.zeros(class_count, CLASS_SUMS_DTYPE),
            np.zeros(class_count, np.int64),
            np.zeros(class_count, np.int64),
            np.empty(capacity + 1, np.int64),
            XLOGX_TABLE,
            SortBuffers.allocate(4 * capacity),  # The one-vs-rest search lists up to four moves per level.
        )
