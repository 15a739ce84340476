"""Merging of adjacent bins until the event rate is monotonic."""

import numpy as np
lazy from scipy.optimize import isotonic_regression

from polars_dm.core.arrays import Ints
from polars_dm.stats.impurity import compute_entropy


def find_monotonic_splits(counts: Ints, splits: Ints) -> Ints:
    """The `splits` of the rows of two-class `counts` that isotonic regression keeps, in its better direction."""
    if len(splits) < 2:
        return splits
    counts = np.add.reduceat(counts, np.append(0, splits))
    sizes = counts.sum(axis=1)

    def compute_total_entropy(starts: Ints) -> float:
        merged = np.add.reduceat(counts, starts).astype(np.float64)
        return float(compute_entropy(merged) @ merged.sum(axis=1))

    rates = counts[:, 1] / sizes
    candidates = [isotonic_regression(sign * rates, weights=sizes).blocks[:-1] for sign in (1, -1)]
    return splits[min(candidates, key=compute_total_entropy)[1:] - 1]
