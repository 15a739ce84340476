"""Leaf values for the absolute and quantile losses, from mergeable histograms of residuals."""

import numpy as np

from polars_dm.core.arrays import Floats
from polars_dm.models.ensemble.training.dataset import Dataset, StoredRows
from polars_dm.models.ensemble.training.grower import GrownTree
from polars_dm.models.ensemble.training.objective import Objective
from polars_dm.models.tree.kernels.dtypes import Array

_DROPPED_BITS = 50
"""A bucket is a float's sign, exponent and first two mantissa bits."""
_FIRST_BUCKET, _LAST_BUCKET = (np.array([2.0**-50, 2.0]).view(np.int64) >> _DROPPED_BITS).tolist()
_MAGNITUDES = (np.arange(_FIRST_BUCKET + 1, _LAST_BUCKET + 1) << _DROPPED_BITS).view(np.float64)
_BUCKET_VALUES = np.concatenate([-_MAGNITUDES[::-1], [0.0], _MAGNITUDES])
"""The value of each bucket that is nearest to 0, so that a step never overshoots."""
_BASE_ITERATIONS = 16


def count_residuals(groups: Array, group_count: int, residuals: Floats, weights: Array) -> Floats:
    """The (group, bucket) sums of the integer `weights`."""
    ranks = np.clip((np.abs(residuals).view(np.int64) >> _DROPPED_BITS) - _FIRST_BUCKET, 0, len(_MAGNITUDES))
    buckets = groups.astype(np.int64) * len(_BUCKET_VALUES) + len(_MAGNITUDES) + np.where(residuals < 0, -ranks, ranks)
    return np.bincount(buckets, weights, group_count * len(_BUCKET_VALUES)).reshape(group_count, -1)


def _find_quantiles(counts: Floats, quantile: float) -> Floats:
    cumulative = counts.cumsum(axis=1)
    return _BUCKET_VALUES[(cumulative >= quantile * cumulative[:, -1:]).argmax(axis=1)]


def find_target_quantile(dataset: Dataset, objective: Objective, estimate: float) -> float:
    """Refine `estimate` by at least two bits per pass."""
    normalizer, scale = dataset.normalizer, objective.get_parameter("hessian_scale")

    def count_rows(rows: StoredRows) -> Floats:
        weights, residuals = normalizer.read_weights(rows), normalizer.read_targets(rows) - estimate
        counts = rows.read_counts() * (np.ceil(weights * scale) if len(weights) else 1.0)
        return count_residuals(np.zeros(len(residuals)), 1, residuals, counts)

    for _ in range(_BASE_ITERATIONS):
        estimate += _find_quantiles(
            dataset.partitions.map_reduce(count_rows, np.add), objective.get_parameter("quantile")
        )[0]
    return float(estimate)


def refit_leaves(tree: GrownTree, counts: Floats, objective: Objective) -> None:
    """Set each leaf's value to the quantile of its residuals, given their `counts` by node."""
    values, weights = tree.values[:, 0], counts.sum(axis=1)
    is_leaf = weights > 0
    values[is_leaf] = _find_quantiles(counts[is_leaf], objective.get_parameter("quantile")) * objective.get_parameter(
        "learning_rate"
    )
    if objective.features["direction"].any():
        _enforce_constraints(tree.nodes, values, weights, objective.features["direction"])


def _enforce_constraints(nodes: Array, values: Floats, weights: Floats, directions: Array) -> None:
    """Clip `values` so that each constrained split separates the leaves of its two subtrees."""
    splits = [(index, nodes["first_child"][index]) for index in np.flatnonzero(nodes["is_committed"])]
    for node, child in reversed(splits):
        children = slice(child, child + 2)
        weights[node], values[node] = weights[children].sum(), np.average(values[children], weights=weights[children])
    lower, upper = np.full(len(nodes), -np.inf), np.full(len(nodes), np.inf)
    for node, child in splits:
        children = slice(child, child + 2)
        lower[children], upper[children] = lower[node], upper[node]
        if direction := directions[nodes["feature"][node]]:
            midpoint = np.clip(values[children].mean(), lower[node], upper[node])
            upper[child + (direction < 0)] = lower[child + (direction > 0)] = midpoint
    np.clip(values, lower, upper, out=values)
