"""Fayyad and Irani's recursive entropy discretization (MDLP), exact on an adaptive histogram.

Entropies and gains in bits are totals over an interval's rows, not means.
"""

import math
from dataclasses import dataclass

import numpy as np

from polars_dm.core.arrays import TIE_TOLERANCE, Floats, Ints, compute_offsets, concatenate_ranges
from polars_dm.stats.adaptive_histogram import AdaptiveHistogram
from polars_dm.stats.impurity import compute_entropy, compute_n_log_n


@dataclass(frozen=True)
class StoppingCriterion:
    """The gain that a split needs in order to be accepted."""

    uses_mdl: bool
    min_gain: float

    def compute_required_bits(self, parent: Floats, *children: Floats) -> Floats:
        """The required gain, from class counts of shape (intervals, classes).

        Without `children`, it is a lower bound for every split of `parent`.
        """
        row_count, class_count = parent.sum(axis=1), np.count_nonzero(parent, axis=1)
        min_bits = self.min_gain * row_count * (1 - TIE_TOLERANCE)
        if not self.uses_mdl:
            return min_bits
        child_bits = sum(np.count_nonzero(child, axis=1) * compute_entropy(child) for child in children)
        # log2(3^class_count - 2), rearranged to avoid overflow.
        code_bits = class_count * math.log2(3) + np.log2(1 - 2 * 3.0 ** -np.minimum(class_count, 64))
        mdl_bits = np.log2(row_count - 1) + code_bits + child_bits - class_count * compute_entropy(parent)
        return np.maximum(min_bits, mdl_bits)


def find_entropy_splits(histogram: AdaptiveHistogram, criterion: StoppingCriterion, max_split_count: int) -> Ints:
    """The histogram bins that start an interval. The search stops once it exceeds `max_split_count`.

    Bins that may contain a better split are marked for refinement.
    """
    cumulative = np.zeros((len(histogram.counts) + 1, histogram.counts.shape[1]), order="F")
    np.cumsum(histogram.counts, axis=0, out=cumulative[1:])
    splits = np.zeros(0, np.int64)
    starts, ends = np.array([0]), np.array([len(histogram.counts)])
    while len(splits) <= max_split_count:
        is_impure = np.count_nonzero(cumulative[ends] - cumulative[starts], axis=1) > 1
        if not is_impure.any():
            break
        starts, ends = starts[is_impure], ends[is_impure]
        best = _find_best_splits(histogram, cumulative, starts, ends, criterion)
        is_accepted = best > starts
        starts, best, ends = starts[is_accepted], best[is_accepted], ends[is_accepted]
        splits, starts, ends = np.append(splits, best), np.append(starts, best), np.append(best, ends)
    return np.sort(splits)


def _find_best_splits(
    histogram: AdaptiveHistogram, cumulative: Floats, starts: Ints, ends: Ints, criterion: StoppingCriterion
) -> Ints:
    """The bin before which each interval is split, or its first bin if no split is accepted."""
    # The interval's ends are candidates too, so that each bin has a candidate on both sides.
    sizes = ends - starts + 1
    candidates, offsets = concatenate_ranges(starts, sizes), compute_offsets(sizes)[:-1]
    interval = np.arange(len(sizes)).repeat(sizes)
    prefix = _take_rows(cumulative, candidates)
    left, right = prefix - _take_rows(cumulative, starts[interval]), _take_rows(cumulative, ends[interval]) - prefix
    left_rows, right_rows = left.sum(axis=1), right.sum(axis=1)
    terms = compute_n_log_n(left) + compute_n_log_n(right)
    bits = compute_n_log_n(left_rows) + compute_n_log_n(right_rows) - terms.sum(axis=1)
    parent, parent_bits, min_bits = right[offsets], bits[offsets], np.minimum.reduceat(bits, offsets)
    tolerance = TIE_TOLERANCE * min_bits + 1e-14 * compute_n_log_n(parent.sum(axis=1))

    upper_bound = np.minimum(min_bits, parent_bits - criterion.compute_required_bits(parent)) + 2 * tolerance
    may_improve = _compute_entropy_lower_bound(left, left_rows, right_rows, terms) <= upper_bound[interval[:-1]]
    histogram.mark_for_refinement(candidates[:-1][may_improve & (interval[:-1] == interval[1:])])

    tied = np.flatnonzero(bits <= (min_bits + tolerance)[interval])
    best = tied[np.searchsorted(tied, offsets)]
    required_bits = criterion.compute_required_bits(parent, left[best], right[best])
    return np.where(parent_bits - bits[best] > required_bits, candidates[best], starts)


def _take_rows(counts: Floats, indices: Ints) -> Floats:
    """`counts[indices]` in column-major order, which speeds up sums over a few classes."""
    return counts.T.take(indices, axis=1).T


def _compute_entropy_lower_bound(left: Floats, left_rows: Floats, right_rows: Floats, terms: Floats) -> Floats:
    """A lower bound on the entropy after any split between two consecutive candidates.

    The entropy is a convex function of the number of the bin's rows that go left, bounded by its tangent,
    plus a concave function of each class count, which is minimal when the whole class goes to one side.
    """
    bin_counts, half_size = left[1:] - left[:-1], np.diff(left_rows) / 2
    left_rows, right_rows = left_rows[:-1] + half_size, right_rows[1:] + half_size
    with np.errstate(all="ignore"):
        slope = np.log2(left_rows / right_rows)
        concave_minimum = np.minimum(slope[:, None] * bin_counts - terms[1:], -terms[:-1]).sum(axis=1)
        return compute_n_log_n(left_rows) + compute_n_log_n(right_rows) - slope * half_size + concave_minimum
