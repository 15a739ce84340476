"""Cluster centers and distances for mixed features.

A center has the scaled numeric values, followed by the fraction of its rows at each level. Indicators have
weight 1/2 in squared distances, so that different levels are at distance 1, as a min-max range is.
"""

import numpy as np

from polars_dm.core.arrays import Floats
from polars_dm.models.encoding import Encoding


def to_euclidean(encoding: Encoding, centers: Floats) -> Floats:
    """Rescale `centers` so that the distance between them is Euclidean."""
    return centers * np.where(np.arange(encoding.width) < len(encoding.numbers), 1, np.sqrt(0.5))


def compute_level_distances(encoding: Encoding, centers: Floats) -> Floats:
    """Each level's contribution to a row's squared distance from each center: shape (centers, levels)."""
    distances = centers[:, len(encoding.numbers) :].copy()
    for levels in encoding.get_level_slices():
        fractions = distances[:, levels]
        distances[:, levels] = (np.square(fractions).sum(axis=1, keepdims=True) + 1) / 2 - fractions
    return np.maximum(distances, 0)


def compute_centers(encoding: Encoding, sums: Floats) -> Floats:
    """Compute centers from `sums` of shape (clusters, width + 1), whose last column is the total weight."""
    centers = sums[:, :-1] / sums[:, -1:]
    for encoder, levels in zip(encoding.categories, encoding.get_level_slices(len(encoding.numbers)), strict=True):
        totals = sums[:, levels].sum(axis=1, keepdims=True)
        centers[:, levels] = np.where(
            totals > 1e-6, sums[:, levels] / np.maximum(totals, 1e-6), encoder.level_fractions
        )
    return centers


def compute_global_center(encoding: Encoding) -> Floats:
    """The center of all training rows, with shape (1, width)."""
    fractions = [encoder.level_fractions for encoder in encoding.categories]
    return np.concatenate([np.zeros(len(encoding.numbers)), *fractions])[None]
