"""ROC curves that merge across batches in bounded memory."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from polars_dm.core.arrays import Floats, Ints

MAX_ROC_POINTS = 2**20

_MAX_AVERAGED_RATES = 10_000
_ONE_HALF_BITS = int(np.float64(0.5).view(np.int64))


class RocRates(NamedTuple):
    """False and true positive rates by descending threshold."""

    fpr: Floats
    tpr: Floats


class RocCurve(NamedTuple):
    """For each distinct probability of a class, ascending: the weight of its negative and positive rows."""

    ranks: Ints
    """Order-preserving integer keys of the probabilities, with equal resolution near 0 and near 1."""
    negative_weights: Floats
    positive_weights: Floats
    dropped_bits: int = 0

    @classmethod
    def from_probabilities(
        cls, probabilities: Floats, is_positive: NDArray[np.bool_], weights: Floats | None
    ) -> RocCurve:
        distance_bits = np.abs(np.minimum(probabilities, 1 - probabilities)).view(np.int64)
        ranks = np.where(probabilities <= 0.5, distance_bits, 2 * _ONE_HALF_BITS - distance_bits)
        if weights is not None:
            order = np.argsort(ranks)
            weights, is_positive = weights[order], is_positive[order]
            return _sum_by_rank(ranks[order], weights * ~is_positive, weights * is_positive, 0)
        # With the label in the lowest bit, a sort replaces a much slower argsort.
        packed = np.sort(ranks.view(np.uint64) << 1 | is_positive)
        positives = (packed & 1).astype(np.float64)
        return _sum_by_rank((packed >> 1).view(np.int64), 1 - positives, positives, 0)

    def merge(self, other: RocCurve) -> RocCurve:
        ranks = np.concatenate([self.ranks, other.ranks])
        order = np.argsort(ranks, kind="stable")
        negatives = np.concatenate([self.negative_weights, other.negative_weights])[order]
        positives = np.concatenate([self.positive_weights, other.positive_weights])[order]
        return _sum_by_rank(ranks[order], negatives, positives, max(self.dropped_bits, other.dropped_bits))

    def drop_low_bits(self, dropped_bits: int) -> RocCurve:
        if dropped_bits <= self.dropped_bits:
            return self
        return _sum_by_rank(self.ranks, self.negative_weights, self.positive_weights, dropped_bits)

    def decode_probabilities(self) -> Floats:
        """The probability of each rank. After `drop_low_bits`, it is the lower bound of the tied probabilities."""
        distances = np.minimum(self.ranks, 2 * _ONE_HALF_BITS - self.ranks).view(np.float64)
        return np.where(self.ranks <= _ONE_HALF_BITS, distances, 1 - distances)

    def scale_weights(self, factor: float) -> RocCurve:
        return self._replace(
            negative_weights=self.negative_weights * factor, positive_weights=self.positive_weights * factor
        )

    def compute_average_precision(self) -> float | None:
        """The precision at each threshold, weighted by its increase in recall. None without positive rows."""
        increments = self.positive_weights[::-1]
        positives, negatives = increments.cumsum(), self.negative_weights[::-1].cumsum()
        if not increments.any():
            return None
        return float((increments * (positives / (positives + negatives))).sum() / positives[-1])

    def compute_rates(self) -> RocRates | None:
        """None if there are no positive or no negative rows."""
        negatives = np.append(0, self.negative_weights[::-1].cumsum())
        positives = np.append(0, self.positive_weights[::-1].cumsum())
        if not (negatives[-1] and positives[-1]):
            return None
        return RocRates(negatives / negatives[-1], positives / positives[-1])

    def compute_area(self) -> float | None:
        rates = self.compute_rates()
        return None if rates is None else float(np.trapezoid(rates.tpr, rates.fpr))


EMPTY_CURVE = RocCurve(np.zeros(0, np.int64), np.zeros(0), np.zeros(0))


def _sum_by_rank(ranks: Ints, negatives: Floats, positives: Floats, dropped_bits: int) -> RocCurve:
    if dropped_bits:
        ranks = ranks >> dropped_bits << dropped_bits
    changes = ranks[1:] != ranks[:-1]
    if changes.all():
        return RocCurve(ranks, negatives, positives, dropped_bits)
    starts = np.flatnonzero(np.append(True, changes))
    negatives, positives = (np.add.reduceat(weights, starts) for weights in (negatives, positives))
    return RocCurve(ranks[starts], negatives, positives, dropped_bits)


def average_rates(curves: Sequence[RocRates]) -> RocRates:
    """Vertical averaging: the mean true positive rate of `curves` at each false positive rate.

    Its area is the mean of their areas, up to the downsampling of a very long curve.
    """
    if len(curves) < 2:
        return curves[0] if curves else RocRates(np.zeros(0), np.zeros(0))
    grid = np.unique(np.concatenate([curve.fpr for curve in curves]))
    grid = np.append(grid[: -1 : len(grid) // _MAX_AVERAGED_RATES + 1], 1.0)
    # At a vertical segment `interp` gives the last point, so the mirrored curve gives the first.
    lower = sum(np.interp(-grid, -fpr[::-1], tpr[::-1]) for fpr, tpr in curves)
    upper = sum(np.interp(grid, fpr, tpr) for fpr, tpr in curves)
    true_rates = np.column_stack([lower, upper]).ravel() / len(curves)
    is_distinct = np.column_stack([np.ones(len(grid), bool), lower != upper]).ravel()
    return RocRates(grid.repeat(2)[is_distinct], true_rates[is_distinct])


def count_bits_to_drop(curves: Sequence[RocCurve]) -> int:
    """The minimum number of low bits to clear in the ranks, for about `MAX_ROC_POINTS` points in total.

    It depends only on the set of rows, so the merge order does not change a result.
    """
    dropped_bits = max((curve.dropped_bits for curve in curves), default=0)
    if sum(len(curve.ranks) for curve in curves) - len(curves) <= MAX_ROC_POINTS:
        return dropped_bits
    # Adjacent ranks stay distinct as long as the highest bit in which they differ is kept.
    differing_bits = np.concatenate([curve.ranks[1:] ^ curve.ranks[:-1] for curve in curves])
    differing_bits.partition(-MAX_ROC_POINTS - 1)
    return max(dropped_bits, int(differing_bits[-MAX_ROC_POINTS - 1]).bit_length())
