"""Validation of a node table against the model's features and classes."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from polars_dm.core.arrays import Floats
from polars_dm.core.errors import ModelFileError
from polars_dm.core.serialization import check_invariant
from polars_dm.models.features import Feature, Target
from polars_dm.models.tree.node_table import NodeTable, check_elements, is_ascending


def check_splits(table: NodeTable, inputs: Sequence[Feature]) -> None:
    message = f"table.cuts has {len(table.cuts)} items, but must have one for each of {len(inputs)} inputs"
    check_invariant(inputs and len(table.cuts) == len(inputs), message)
    key_counts = np.zeros(len(inputs), np.int64)
    for index in table.used_features:
        key_counts[index] = check_split_feature(inputs[index], table.cuts[index])
    has_thresholds = np.array([thresholds is not None for thresholds in table.cuts])[table.feature]
    max_sizes = np.where(has_thresholds, table.branches - 1, len(table.test_key))
    table.check_range("test_size", 0, np.where(table.is_leaf, 0, max_sizes))
    table.check_range("test_key", 0, key_counts[table.feature[table.split_node]] - 1)
    totals = table.sum_children(table.weight)
    is_valid = np.where(table.is_leaf, table.weight[0] > 0, np.isfinite(totals) & (totals > 0))
    check_elements("weight", table.weight, is_valid, "positive, with a positive, finite sum over any children")


def check_split_feature(feature: Feature, thresholds: pl.Series | None) -> int:
    """Validate a feature that a split uses, and return its number of thresholds, or else of levels."""
    dtype, kind, levels = feature.field.dtype, feature.field.kind, feature.levels
    subject, level_count = f"the {kind} split feature {feature.name!r}", 0 if levels is None else len(levels)
    has_values = feature.missing_rate < 1 and dtype != pl.Null
    check_invariant(has_values, f"{subject} has no values: {dtype=}, missing_rate={feature.missing_rate}")
    check_invariant(level_count or kind == "continuous", f"{subject} has no levels")
    if thresholds is None:
        check_invariant(levels is not None, f"{subject} has neither levels nor table.cuts")
        return level_count
    subject = f"table.cuts of {subject}"
    is_integral = levels is not None or dtype.is_temporal() or dtype.is_decimal()
    allowed = [pl.Int64, pl.Int128, pl.UInt128] * (not dtype.is_float()) + [pl.Float64] * (not is_integral)
    check_invariant(kind != "nominal" and thresholds.dtype in allowed, f"{subject} cannot be {thresholds.dtype}")
    check_invariant(not thresholds.has_nulls(), f"{subject} contains null")
    # Each Series operation would be a separate query. NumPy has no 128-bit integers.
    is_128_bit = thresholds.dtype in (pl.Int128, pl.UInt128)
    values = np.array(thresholds.to_list(), object) if is_128_bit else thresholds.to_numpy()
    is_valid = values == values
    is_valid[1:] &= values[1:] > values[:-1]
    check_elements(f"cuts[{feature.name!r}]", values, is_valid, "ascending and not NaN")
    if levels is not None or dtype.is_temporal():
        low, high = (-(2**63) + 1, 2**63 - 1) if levels is None else (0, level_count - 1)
        is_valid = (values >= low) & (values <= high)
        check_elements(f"cuts[{feature.name!r}]", values, is_valid, f"from {low} to {high}")
    return len(thresholds)


def check_classes(table: NodeTable, target: Target, class_weights: Floats) -> None:
    class_count = len(target.classes)
    is_valid = class_weights.shape == (class_count,) and (np.isfinite(class_weights) & (class_weights >= 0)).all()
    if not is_valid:
        raise ModelFileError(f"class_weights is {class_weights}, but must be {class_count} finite values >= 0")
    table.check_range("class_index", 0, class_count - 1)
    if not class_count:
        check_invariant(table.shrinkage is None, "table.shrinkage is set, but must be null for regression")
        return
    is_sorted = is_ascending(table.class_index, table.class_node)
    check_elements("class_index", table.class_index, is_sorted, "ascending within its node")
    totals = np.bincount(table.class_node, table.class_weight, len(table))
    is_positive = np.isfinite(totals) & (totals[table.fallback_node] > 0)
    check_elements("class_weight total of node", totals, is_positive, "positive and finite")
    table.check_range("value", 0, class_count - 1)
    check_elements("value", table.value, table.value % 1 == 0, "a class index")
