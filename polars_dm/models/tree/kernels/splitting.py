"""Exact greedy split search: the best split of an exact histogram, and the best feature of a node."""

import math

import numpy as np

from polars_dm.core.arrays import TIE_TOLERANCE
from polars_dm.core.jit import jit_helper, jit_inline
from polars_dm.models.tree.kernels.buffers import SplitBuffers
from polars_dm.models.tree.kernels.categorical_splits import find_categorical_split
from polars_dm.models.tree.kernels.criterion import (
    MIN_SIZE_TOLERANCE,
    ParentSums,
    compute_gain,
    compute_gain_tolerance,
    compute_proxy_score,
    compute_split_information,
    compute_threshold_penalty,
    get_min_child_rows,
    move_value,
    reset_child_sums,
)
from polars_dm.models.tree.kernels.dtypes import C45_PENALTY, MDL_PENALTY, MISSING_KEY, Array, Record

C45_MAX_MIN_CHILD_ROWS = 25.0
"""C4.5 requires a tenth of the rows per class in each child of a threshold, up to this row count."""
C45_AVERAGE_GAIN_TOLERANCE = 1e-3
C45_MIN_GAIN_RATIO = 1e-6


@jit_inline
def _find_threshold_split(
    buffers: SplitBuffers,
    known_size: int,
    size: int,
    labels: Array,
    parent: ParentSums,
    key_range: tuple[int, int],
    node: Record,
    parameters: Record,
    split: Record,
    threshold: Record,
) -> None:
    """Scan the thresholds in ascending order, with missing values on the right and then on the left.

    Entries `known_size` to `size` are missing values. `split` and its `threshold` may hold the result for
    another `key_range`, which only a higher gain replaces, or an equal gain at a lower threshold.
    """
    histogram, class_sums, xlogx = buffers.histogram, buffers.class_sums, buffers.xlogx
    criterion, tolerance = parameters.criterion, compute_gain_tolerance(node, parameters.criterion)
    (min_key, max_key), min_rows, has_missing = key_range, parameters.min_leaf, known_size < size
    if parameters.split_penalty == C45_PENALTY:
        min_rows = max(min_rows, min(0.1 * parent.row_count / parameters.class_count, C45_MAX_MIN_CHILD_ROWS))
    min_rows -= MIN_SIZE_TOLERANCE
    best_gain, best_key = (split.gain, threshold.key) if split.branch_count else (-math.inf, MISSING_KEY)
    for missing_left in range(1 + has_missing):
        children = reset_child_sums(class_sums, labels, criterion, xlogx)
        best_index, left_weight, threshold_count = -1, 0.0, 0
        # Negative indices move the missing values left first. If they stay right, they may be a child alone.
        stop = known_size if has_missing and not missing_left else known_size - 1
        for index in range((known_size - size) * missing_left, stop):
            entry = histogram[np.uint64(index if index >= 0 else index + size)]
            children, key = move_value(entry, 1.0, children, class_sums, criterion, xlogx), entry.key
            if index < 0 or key == histogram[np.uint64(index + 1)].key or not min_key <= key <= max_key:
                continue
            if get_min_child_rows(children, parent) < min_rows:
                continue
            threshold_count += 1
            gain = compute_gain(children, parent, criterion, xlogx)
            if gain >= best_gain - tolerance and (gain > best_gain + tolerance or key < best_key):
                best_gain, best_key, best_index, left_weight = gain, key, index, children.left_weight
        if not missing_left:
            split.threshold_count += threshold_count
        if best_index >= 0:
            threshold.key, threshold.value = best_key, histogram[best_index + 1].key
            split.gain, split.branch_count, split.split_size = best_gain, 2, threshold.value != MISSING_KEY
            split.missing_branch = 1 - missing_left if has_missing else -1
            if parameters.uses_gain_ratio:
                split.split_information = compute_split_information(left_weight, parent, node, xlogx)


@jit_helper
def find_feature_split(
    buffers: SplitBuffers,
    size: int,
    key_range: tuple[int, int],
    feature: Record,
    node: Record,
    parameters: Record,
    split: Record,
    split_values: Array,
) -> None:
    """Find the best split of the exact histogram `buffers.histogram[:size]`.

    key_range : only thresholds that follow a key in this closed range are evaluated
    split : a SPLIT_INFO_DTYPE record, updated
    split_values : KEY_VALUE_DTYPE (n,). Receives the threshold or the levels at `split.split_offset`.
    """
    histogram, class_sums, criterion = buffers.histogram, buffers.class_sums, parameters.criterion
    known_size = size
    while known_size and histogram[known_size - 1].key == MISSING_KEY:
        known_size -= 1
    if parameters.uses_fractional_instances:
        size = known_size
    if not known_size or histogram[0].key == histogram[size - 1].key:
        return
    weight, row_count, residual_sum, label_count = 0.0, 0.0, 0.0, 0
    for index in range(np.uint64(size)):
        entry = histogram[index]
        sums = class_sums[np.uint64(entry.label)]
        if sums.total == 0:
            buffers.labels[label_count] = entry.label
            label_count += 1
        sums.total += entry.weight
        weight, row_count = weight + entry.weight, row_count + entry.row_count
        residual_sum += entry.residual_sum
    labels, values = buffers.labels[:label_count], split_values[split.split_offset :]
    terms = reset_child_sums(class_sums, labels, criterion, buffers.xlogx).right_terms
    proxy_score = compute_proxy_score(terms, weight, residual_sum, criterion, buffers.xlogx)
    parent = ParentSums(weight, row_count, residual_sum, proxy_score)
    if feature.is_categorical:
        find_categorical_split(buffers, size, labels, parent, node, parameters, split, values)
    else:
        _find_threshold_split(buffers, known_size, size, labels, parent, key_range, node, parameters, split, values[0])
        threshold_count = split.threshold_count if feature.penalizes_threshold_count else node.row_count - 1
        split.score = split.gain - compute_threshold_penalty(threshold_count, node, parameters)
    for position in range(label_count):
        class_sums[labels[position]].total = 0.0


@jit_inline
def _is_admissible(split: Record, feature: Record, parameters: Record, tolerance: float) -> bool:
    """Whether a feature has a split whose gain exceeds its penalty. C4.5 penalizes only thresholds."""
    penalty = parameters.split_penalty
    is_penalized = penalty == MDL_PENALTY or (penalty == C45_PENALTY and not feature.is_categorical)
    return split.branch_count > 0 and (not is_penalized or split.score > tolerance)


@jit_helper
def select_node_split(split_infos: Array, features: Array, node: Record, parameters: Record) -> None:
    """Copy the best admissible split to `node`, if there is one. Ties go to the first feature.

    With the gain ratio, only splits of at least average gain compete, as in C4.5.

    split_infos, features : SPLIT_INFO_DTYPE and FEATURE_DTYPE (features,)
    """
    tolerance, is_c45 = compute_gain_tolerance(node, parameters.criterion), parameters.split_penalty == C45_PENALTY
    # C4.5 requires a positive gain. CART splits at zero gain, which lets it learn XOR.
    best_merit, merit_tolerance, min_score = tolerance if is_c45 else -math.inf, tolerance, -math.inf
    if parameters.uses_gain_ratio:
        score_sum, split_count = 0.0, 0
        for index in range(len(features)):
            split, feature = split_infos[index], features[index]
            if _is_admissible(split, feature, parameters, tolerance) and not feature.is_high_cardinality:
                score_sum, split_count = score_sum + split.score, split_count + 1
        if not split_count:
            return
        min_score = score_sum / split_count - C45_AVERAGE_GAIN_TOLERANCE * node.weight
        best_merit, merit_tolerance = C45_MIN_GAIN_RATIO if is_c45 else -math.inf, TIE_TOLERANCE
    best_index = -1
    for index in range(len(features)):
        split = split_infos[index]
        if _is_admissible(split, features[index], parameters, tolerance) and split.score >= min_score:
            merit = split.score / (max(split.split_information, 1e-300) if parameters.uses_gain_ratio else 1.0)
            if merit > best_merit + merit_tolerance:
                best_merit, best_index = merit, index
    if best_index < 0 or split_infos[best_index].score < parameters.min_gain * node.weight - tolerance:
        return
    split = split_infos[best_index]
    node.feature, node.branch_count, node.missing_branch = best_index, split.branch_count, split.missing_branch
    node.split_offset, node.split_size = split.split_offset, split.split_size
    node.gain, node.penalty = split.gain, split.gain - split.score
