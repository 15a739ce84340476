"""Every binary split of one feature at the root, from the exact sums of each of its values."""

from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_dm.core.arrays import TIE_TOLERANCE, Floats
from polars_dm.core.conditions import Condition
from polars_dm.core.errors import LimitError
from polars_dm.models.tree.kernels.dtypes import MISSING_KEY, SAMPLE_TARGET, SAMPLE_WEIGHT, Array
from polars_dm.models.tree.training.dataset import BinnedDataset
from polars_dm.models.tree.training.partition import RowPartition
from polars_dm.models.tree.training.samples import SampleStatistics, TargetInfo
from polars_dm.models.tree.training.sort_keys import compute_thresholds
from polars_dm.rules.formatting import format_condition, format_upper_bounds
from polars_dm.stats import impurity

MAX_VALUE_SUMS = 20_000_000
"""The limit on one feature's distinct values times classes."""


class Splits(NamedTuple):
    tests: pl.Series
    """The condition of each split's first branch, as text."""
    thresholds: pl.Series
    """Float64, and null unless the feature is numeric."""
    sums: Floats
    """(split, branch, statistic): the class weights or, in a regression, the weight and the sum of residuals."""


class _ValueSums(NamedTuple):
    keys: Array
    """Ascending, so `MISSING_KEY` is last."""
    sums: Floats
    """(key, statistic)."""


def compute_gains(target: TargetInfo, sums: Floats) -> Floats:
    return (impurity.compute_variance_decrease if target.is_regression else impurity.compute_information_gain)(sums)


def list_candidate_splits(
    dataset: BinnedDataset, samples: SampleStatistics, feature_index: int, *, is_categorical: bool
) -> Splits:
    """The thresholds in ascending order, or each level against the rest; then missing against known values."""
    feature, target = dataset.bin_mapper.features[feature_index], samples.target
    field, subject = feature.field, f"{dataset.operation}: column {feature.name!r}"
    keys, sums = samples.partitions.map_reduce(
        partial(_sum_partition, subject, target, feature_index), partial(_merge_value_sums, subject)
    )
    is_known = keys != MISSING_KEY
    keys, known_sums, missing_sums = keys[is_known], sums[is_known], sums[~is_known].sum(axis=0)
    has_missing, levels = not is_known.all(), [] if feature.levels is None else feature.levels.to_list()
    if is_categorical:
        # The second of two levels repeats the split of the first.
        split_count = len(keys) if len(keys) > 2 else len(keys) - 1
        first_sums, other_sums = known_sums[:split_count], (known_sums.sum(axis=0) - known_sums)[:split_count]
    else:
        first_sums, other_sums = known_sums.cumsum(axis=0)[:-1], known_sums[::-1].cumsum(axis=0)[-2::-1]
    # In Fortran order, NumPy sums the short axes many times faster.
    split_sums = np.asfortranarray(np.stack([first_sums, other_sums + missing_sums], axis=1))
    includes_missing = np.zeros(len(split_sums), bool)
    if has_missing:
        alternative_sums = np.asfortranarray(np.stack([first_sums + missing_sums, other_sums], axis=1))
        gains = compute_gains(target, split_sums)
        tolerance = TIE_TOLERANCE * (gains if target.is_regression else 1.0)
        includes_missing = compute_gains(target, alternative_sums) > gains + tolerance
        np.copyto(split_sums, alternative_sums, where=includes_missing[:, None, None])
    thresholds = pl.repeat(None, len(split_sums), dtype=pl.Float64, eager=True)
    if field.kind == "continuous":
        dictionary = dataset.bin_mapper.dictionaries[feature_index]
        _, bounds = compute_thresholds(keys[:-1], keys[1:], feature, dictionary, None, shorten=True)
        tests = format_upper_bounds(field, bounds, includes_missing)
        if field.dtype.is_numeric():
            thresholds = pl.Series(bounds.astype(np.float64) / 10.0 ** getattr(field.dtype, "scale", 0))
    else:
        starts, stops = (keys, keys + 1) if is_categorical else (0 * keys, (keys[:-1] + keys[1:]) // 2 + 1)
        conditions = (
            Condition(field, levels=tuple(levels[start:stop]), missing=missing)
            for start, stop, missing in zip(starts.tolist(), stops.tolist(), includes_missing.tolist(), strict=False)
        )
        tests = pl.Series(map(format_condition, conditions), dtype=pl.String)
    if has_missing:
        tests = tests.extend_constant(format_condition(Condition(field, negated=True)), 1)
        thresholds = thresholds.extend_constant(None, 1)
        split_sums = np.asfortranarray(np.concatenate([split_sums, [[known_sums.sum(axis=0), missing_sums]]]))
    return Splits(tests, thresholds, split_sums)


def _sum_partition(subject: str, target: TargetInfo, feature_index: int, partition: RowPartition) -> _ValueSums:
    samples, statistics = partition.samples.open(), partition.statistics.open()
    keys, indices = np.unique(partition.binned.keys.open()[feature_index][samples["row_index"]], return_inverse=True)
    weights = np.ones(len(samples)) if target.has_unit_weights else statistics[:, SAMPLE_WEIGHT]
    if target.is_regression:
        residuals = weights * (statistics[:, SAMPLE_TARGET] - target.description.mean)
        return _ValueSums(keys, np.stack([np.bincount(indices, values) for values in (weights, residuals)], axis=1))
    sums = _allocate_sums(subject, len(keys), len(target.classes))
    np.add.at(sums, (indices, samples["label"]), weights)
    return _ValueSums(keys, sums)


def _merge_value_sums(subject: str, left: _ValueSums, right: _ValueSums) -> _ValueSums:
    keys = np.union1d(left.keys, right.keys)
    sums = _allocate_sums(subject, len(keys), left.sums.shape[1])
    for part in (left, right):
        sums[np.searchsorted(keys, part.keys)] += part.sums
    return _ValueSums(keys, sums)


def _allocate_sums(subject: str, key_count: int, statistic_count: int) -> Floats:
    if key_count * statistic_count > MAX_VALUE_SUMS:
        raise LimitError(
            f"{subject} has more than {MAX_VALUE_SUMS // statistic_count:,} distinct values, the limit of "
            "all_splits=True for this target. Round or bin the column, or exclude it."
        )
    return np.zeros((key_count, statistic_count))
