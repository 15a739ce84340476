"""Row samples and validation folds, as functions of a row's position among the repeated rows of all partitions."""

from dataclasses import dataclass
from functools import lru_cache
from math import exp, factorial

import numpy as np

from polars_dm.core.arrays import compute_offsets
from polars_dm.core.hashing import hash_array_with_seed
from polars_dm.models.ensemble.training.dataset import StoredRows
from polars_dm.models.tree.kernels.dtypes import Array
from polars_dm.models.tree.training.holdout import count_selected_rows, select_rows

DRAW_PERIOD = 65_521
"""A prime, so that it shares no factor with a period in the data."""

_POISSON_CDF = np.cumsum([exp(-1) / factorial(count) for count in range(12)])


@lru_cache(maxsize=4)
def _build_cumulative_draws(fraction: float | None) -> Array:
    if fraction == 1:
        return np.empty(0, np.int64)
    variates = hash_array_with_seed(np.arange(DRAW_PERIOD), 0) / 2.0**64
    draws = np.searchsorted(_POISSON_CDF, variates) if fraction is None else (variates < fraction).astype(np.int64)
    draws[0] = 1
    return compute_offsets(draws)


@dataclass(frozen=True)
class RowSampler:
    """A periodic sequence of draw counts, which each tree reads from a random offset.

    Its prefix sums give the draws of a row with any frequency in constant time.
    """

    fraction: float | None
    """The probability of a Bernoulli sample, or `None` for a Poisson bootstrap."""

    @property
    def cumulative_draws(self) -> Array:
        """Empty if every row is taken."""
        return _build_cumulative_draws(self.fraction)

    def choose_offsets(self, seeds: Array, row_count: int) -> Array:
        """For each of `seeds`, an offset at which a sample of `row_count` rows is not empty."""
        offsets, draws = (seeds % np.uint64(DRAW_PERIOD)).astype(np.int64), self.cumulative_draws
        if not len(draws):
            return offsets
        stops = offsets + row_count
        return np.where((stops > DRAW_PERIOD) | (draws.take(stops, mode="clip") > draws[offsets]), offsets, 0)

    def find_out_of_bag_rows(self, counts: Array, first_position: int) -> Array:
        """The indices of the rows whose first repeat is not drawn."""
        positions = (np.cumsum(counts, dtype=np.int64) - counts + first_position) % DRAW_PERIOD
        return np.flatnonzero((np.diff(self.cumulative_draws) == 0)[positions])


@dataclass(frozen=True)
class Fold:
    """The validation rows: those of each class whose variate in [0, 1) is at least `low` and below `high`."""

    low: float
    high: float
    seed: int = 0

    def count_validation_rows(self, rows: StoredRows, class_offsets: Array) -> Array:
        """How many repeats of each row are in the fold, given each class's row count in earlier partitions."""
        counts, labels = rows.read_counts(), rows.read_labels()
        if self.high - self.low in (0, 1):
            return counts * (self.high > self.low)
        order, bounds = np.argsort(labels, kind="stable"), compute_offsets(np.bincount(labels))
        variate_offsets = hash_array_with_seed(np.arange(len(class_offsets)), self.seed)
        for label in np.flatnonzero(np.diff(bounds)):
            members, selection = (
                order[bounds[label] : bounds[label + 1]],
                (variate_offsets[[label]], self.low, self.high),
            )
            if len(rows.frequencies.open()):
                counts[members] = count_selected_rows(int(class_offsets[label]), counts[members], *selection)
            else:
                counts[members] = select_rows(int(class_offsets[label]), len(members), *selection)
        return counts


NO_ROWS, ALL_ROWS = Fold(0, 0), Fold(0, 1)
