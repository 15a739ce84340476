"""Discretization of the numeric features that a Gaussian describes poorly."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
import polars as pl

from polars_dm.core.arrays import Floats
from polars_dm.core.serialization import check_invariant
from polars_dm.core.source import Source
from polars_dm.models.invariants import check_array
from polars_dm.stats.aggregation import name_expressions
from polars_dm.stats.binning.edges import compute_edges_between
from polars_dm.stats.binning.equal_depth import assign_equal_depth_bins
from polars_dm.stats.counts import CountTable

MAX_DISTINCT_VALUES = 4_096
MAX_INTERVALS = 64

_MIN_LOG_LIKELIHOOD_RATIO = 5.0
"""Intervals replace the Gaussians at a likelihood ratio of about 150."""


@dataclass(frozen=True, eq=False)
class IntervalCounts:
    """The class counts of a numeric feature in right-closed intervals of about equal depth."""

    number: int
    """The index in `Encoding.numbers`."""
    edges: Floats
    counts: Floats
    """Shape (intervals, classes)."""

    def __post_init__(self) -> None:
        check_array("edges", self.edges, (self.edges.size,))
        check_invariant((self.edges[1:] > self.edges[:-1]).all(), "edges must be strictly ascending")


def find_low_cardinality(source: Source, values: Sequence[pl.Expr], row_count: int) -> list[int]:
    """The indices of the `values` that may have few distinct values, by an approximate distinct count."""
    max_distinct, candidates = min(MAX_DISTINCT_VALUES, row_count // 2), list(range(len(values)))
    # The first rows exclude most continuous measurements without a full pass.
    for height in (2 * max_distinct, None) if row_count > 20 * max_distinct else (None,):
        if candidates:
            distinct_counts = name_expressions("size", [values[index].approx_n_unique() for index in candidates])
            estimates = source.aggregate(lambda partition: partition.slice(0, height).select(**distinct_counts))  # noqa: B023
            candidates = list(compress(candidates, (size <= 1.2 * max_distinct + 2 for size in estimates.max().row(0))))
    return candidates


def fit_intervals(
    encoder_index: int, table: CountTable, weights: Floats, log_densities: Floats
) -> IntervalCounts | None:
    """Return intervals if their leave-one-out class likelihood exceeds that of the Gaussians.

    `table` has the row counts, which set the edges. `weights` and the Gaussian `log_densities` have its
    shape, (distinct values, classes).
    """
    counts, class_totals = table.counts, weights.sum(axis=0)
    value_counts, row_count = counts.sum(axis=1), counts.sum()
    if not 1 < len(counts) <= min(MAX_DISTINCT_VALUES, row_count / 2):
        return None
    bin_count = min(math.ceil(2 * row_count ** (1 / 3)), MAX_INTERVALS)
    bins = assign_equal_depth_bins(value_counts.cumsum() - value_counts, value_counts, row_count, bin_count)
    starts = np.flatnonzero(np.diff(bins, prepend=-1)) if len(counts) > bin_count else np.arange(len(counts))
    interval_weights = np.add.reduceat(weights, starts)

    log_joint = log_densities + np.log(class_totals + 1)
    log_joint -= log_joint.max(axis=1, keepdims=True)
    gaussian_likelihood = np.sum(weights * log_joint) - weights.sum(axis=1) @ np.log(np.exp(log_joint).sum(axis=1))
    mean_weights = interval_weights / np.maximum(np.add.reduceat(counts, starts), 1)
    interval_likelihood = _compute_leave_one_out_likelihood(interval_weights, class_totals, mean_weights)
    if interval_likelihood < gaussian_likelihood + _MIN_LOG_LIKELIHOOD_RATIO:
        return None
    edges = compute_edges_between(table.values[starts[1:] - 1], table.values[starts[1:]], pl.Float64())
    return IntervalCounts(encoder_index, edges.to_numpy(writable=True), interval_weights)


def _compute_leave_one_out_likelihood(counts: Floats, class_totals: Floats, mean_weights: Floats) -> float:
    """The log likelihood of each row's class under the Laplace-smoothed `counts` of all other rows."""
    joint = (counts + 1) / (class_totals + len(counts)) * (class_totals + 1)
    remaining = class_totals - mean_weights
    held_out_joint = (counts - mean_weights + 1) / (remaining + len(counts)) * (remaining + 1)
    return float(np.sum(counts * np.log(held_out_joint / (joint.sum(axis=1, keepdims=True) - joint + held_out_joint))))
