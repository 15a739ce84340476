"""Converting the pairs of adjacent keys in a grown tree's splits to thresholds."""

import numpy as np
import polars as pl

from polars_dm.models.tree.kernels.dtypes import Array
from polars_dm.models.tree.training.sort_keys import compute_thresholds, to_threshold_series
from polars_dm.models.tree.training.tree_builder import TreeBuilder, get_split_value_indices, group_split_values


def place_thresholds(tree: TreeBuilder) -> None:
    """Place each threshold near its midpoint or, as C4.5 does, at the largest training value not above it."""
    dataset, split_values = tree.context.dataset, tree.split_values
    uses_midpoints = tree.context.parameters.threshold_placement == "midpoint"
    tree.thresholds = [
        None if feature["is_categorical"] else np.empty(0, np.float64 if feature["is_float"] else np.int64)
        for feature in tree.context.features
    ]

    def convert_keys(index: int, lower_keys: Array, upper_keys: Array, shorten: bool) -> tuple[Array, Array]:
        feature, dictionary = dataset.bin_mapper.features[index], dataset.bin_mapper.dictionaries[index]
        rescaling = dataset.rescalings.get(feature.name)
        return compute_thresholds(lower_keys, upper_keys, feature, dictionary, rescaling, shorten=shorten)

    indices_by_feature = _find_threshold_indices(tree)
    results = {
        feature: convert_keys(feature, split_values["key"][indices], split_values["value"][indices], uses_midpoints)
        for feature, indices in indices_by_feature.items()
    }
    if results and not uses_midpoints:
        floor_keys = dataset.find_floor_keys({feature: keys for feature, (keys, _) in results.items()})
        results = {feature: convert_keys(feature, keys, keys, True) for feature, keys in floor_keys.items()}
    for feature, indices in indices_by_feature.items():
        split_values["key"][indices], thresholds = results[feature]
        tree.thresholds[feature], split_values["value"][indices] = np.unique(thresholds, return_inverse=True)


def rekey_splits_by_rank(tree: TreeBuilder) -> dict[int, pl.Series]:
    """Replace the keys in continuous features' splits by their thresholds' ranks, and return the thresholds.

    A value of any dtype can then be routed exactly, with the number of thresholds below it as its key.
    """
    features, thresholds = tree.context.dataset.bin_mapper.features, {}
    for feature, indices in _find_threshold_indices(tree).items():
        if features[feature].levels is None and (values := tree.thresholds[feature]) is not None:
            tree.split_values["key"][indices] = tree.split_values["value"][indices]
            thresholds[feature] = to_threshold_series(values)
    return thresholds


def _find_threshold_indices(tree: TreeBuilder) -> dict[int, Array]:
    """For each feature with thresholds, their indices in `tree.split_values`."""
    nodes = tree.nodes.take(np.flatnonzero(tree.nodes["branch_count"]))
    indices, is_categorical = get_split_value_indices(nodes), tree.context.features["is_categorical"]
    groups = group_split_values(nodes)
    return {feature: indices[group] for feature, group in groups.items() if not is_categorical[feature]}
