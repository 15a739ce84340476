"""The best split of a categorical feature: subset, one-vs-rest or multiway.

Binary candidates are enumerated as *moves* in `buffers.sorting.pairs`: a `value` of `level` moves that level
to the left child, and `~level` moves it back. Levels are numbered in exact histogram order.
"""

import math

import numpy as np

from polars_dm.core.arrays import TIE_TOLERANCE
from polars_dm.core.jit import as_int, count_trailing_zeros, jit_helper, jit_inline
from polars_dm.models.tree.kernels import dtypes
from polars_dm.models.tree.kernels.buffers import SplitBuffers
from polars_dm.models.tree.kernels.criterion import (
    MIN_SIZE_TOLERANCE,
    ParentSums,
    compute_class_term,
    compute_gain,
    compute_gain_tolerance,
    compute_penalty,
    compute_proxy_score,
    compute_split_information,
    compute_xlogx,
    get_min_child_rows,
    move_value,
    reset_child_sums,
)
from polars_dm.models.tree.kernels.dtypes import MDL_PENALTY, MISSING_KEY, VARIANCE, Array, Record
from polars_dm.models.tree.kernels.sorting import sort_pairs

MAX_EXHAUSTIVE_LEVELS = 10
MAX_CLASS_ORDERINGS = 8


@jit_inline
def _sum_level(
    buffers: SplitBuffers, level: int, label: int, criterion: int
) -> tuple[float, float, float, float, float]:
    """Return a level's class terms, weight, row count, residual sum, and weight of class `label`."""
    terms = weight = row_count = residual_sum = class_weight = 0.0
    for index in range(buffers.level_offsets[level], buffers.level_offsets[level + 1]):
        entry = buffers.histogram[index]
        terms += compute_class_term(entry.weight, criterion, buffers.xlogx)
        weight, row_count = weight + entry.weight, row_count + entry.row_count
        residual_sum += entry.residual_sum
        class_weight += entry.weight * (entry.label == label)
    return terms, weight, row_count, residual_sum, class_weight


@jit_inline
def _is_heavier(weight: float, label: int, best_weight: float, best_label: int) -> bool:
    """Compare two classes by weight. Ties go to the lower label."""
    is_tied = weight >= best_weight * (1 - TIE_TOLERANCE)
    return weight > best_weight * (1 + TIE_TOLERANCE) or (is_tied and label < best_label)


@jit_helper
def _order_levels(buffers: SplitBuffers, level_count: int, label: int, criterion: int) -> None:
    """List moves by ascending fraction of class `label`, or by ascending mean target."""
    pairs, is_regression = buffers.sorting.pairs, criterion == VARIANCE
    scale = 1e-300 if is_regression else 1.0
    # Regression takes two passes: the first finds the scale of the means.
    for pass_index in range(0 if is_regression else 1, 2):
        for level in range(level_count):
            _, weight, _, residual_sum, class_weight = _sum_level(buffers, level, label, as_int(VARIANCE))
            mean = (residual_sum if is_regression else class_weight) / weight
            if pass_index == 0:
                scale = max(scale, abs(mean))
            # Rounding keeps levels with equal means in level order, whatever the order of summation.
            pairs[level].key, pairs[level].value = math.floor(mean / scale * 2.0**40 + 0.5), level
    sort_pairs(buffers.sorting, level_count)


@jit_inline
def _order_levels_by_majority(buffers: SplitBuffers, level_count: int) -> None:
    """List moves by ascending majority class."""
    for level in range(level_count):
        weight, label = 0.0, as_int(0)
        for index in range(buffers.level_offsets[level], buffers.level_offsets[level + 1]):
            entry = buffers.histogram[index]
            if _is_heavier(entry.weight, entry.label, weight, label):
                weight, label = entry.weight, entry.label
        buffers.sorting.pairs[level].key, buffers.sorting.pairs[level].value = label, level
    sort_pairs(buffers.sorting, level_count)


@jit_inline
def _list_subset_moves(moves: Array, level_count: int) -> int:
    """List moves that visit each subset without the last level, in Gray code order. Returns their count."""
    move_count = (1 << (level_count - 1)) - 1
    for step in range(1, move_count + 1):
        level = count_trailing_zeros(step)
        moves[step - 1].value = level if (step ^ step >> 1) >> level & 1 else ~level
    return move_count


@jit_inline
def _list_one_vs_rest_moves(moves: Array, level_count: int, has_missing: bool) -> int:
    """List moves that put each level on the left: alone, then with the missing values. Returns their count."""
    move_count = 0
    for with_missing in range(1 + has_missing):
        for level in range(level_count - with_missing):
            moves[move_count].value, moves[move_count + 1].value = level, ~level
            # The last level, which holds any missing values, stays on the left for the second round.
            move_count += 1 + (level < level_count - 1)
    return move_count


@jit_helper
def _scan_moves(
    buffers: SplitBuffers,
    move_count: int,
    labels: Array,
    parent: ParentSums,
    node: Record,
    parameters: Record,
    best_gain: float,
) -> tuple[int, float, float, float]:
    """Apply the listed moves, and find the one after which the gain is highest and above `best_gain`.

    Returns its index (-1 if none), its gain, its left weight, and the highest gain that `min_leaf` rejected.
    """
    histogram, class_sums, xlogx = buffers.histogram, buffers.class_sums, buffers.xlogx
    criterion, tolerance = parameters.criterion, compute_gain_tolerance(node, parameters.criterion)
    children = reset_child_sums(class_sums, labels, criterion, xlogx)
    best_step, left_weight, rejected_gain = -1, 0.0, -math.inf
    for step in range(move_count):
        move = buffers.sorting.pairs[step].value
        level, sign = (move, 1.0) if move >= 0 else (~move, -1.0)
        for index in range(buffers.level_offsets[level], buffers.level_offsets[level + 1]):
            children = move_value(histogram[np.uint64(index)], sign, children, class_sums, criterion, xlogx)
        gain = compute_gain(children, parent, criterion, xlogx)
        if gain > best_gain + tolerance:
            if get_min_child_rows(children, parent) >= parameters.min_leaf - MIN_SIZE_TOLERANCE:
                best_gain, best_step, left_weight = gain, step, children.left_weight
            else:
                rejected_gain = max(rejected_gain, gain)
    return best_step, best_gain, left_weight, rejected_gain


@jit_inline
def _select_heaviest_class(class_sums: Array, labels: Array, start: int) -> int:
    """One step of selection sort: swap the heaviest class of `labels[start:]` to `start`, and return it."""
    for index in range(start + 1, len(labels)):
        label, best_label = labels[index], labels[start]
        if _is_heavier(class_sums[label].total, label, class_sums[best_label].total, best_label):
            labels[start], labels[index] = label, best_label
    return labels[start]


@jit_inline
def _find_binary_split(
    buffers: SplitBuffers,
    level_count: int,
    labels: Array,
    parent: ParentSums,
    node: Record,
    parameters: Record,
    split: Record,
    levels: Array,
) -> None:
    """Find the best partition of the levels in two, and store each level's branch in `levels`.

    For two classes or regression, the best subset is a prefix of the levels ordered by mean (Breiman), unless
    `min_leaf` rejects it. Otherwise few levels are searched exhaustively, and many by one ordering per class.
    All strategies share one loop, so that the scan and the update are compiled once.
    """
    moves, class_count, is_small = buffers.sorting.pairs, len(labels), level_count <= MAX_EXHAUSTIVE_LEVELS
    is_one_vs_rest = parameters.nominal_split == dtypes.ONE_VS_REST
    is_penalized = parameters.split_penalty == MDL_PENALTY
    order_count = 1 if class_count <= 2 else 0 if is_small else min(class_count, MAX_CLASS_ORDERINGS)
    best_score = rejected_gain = -math.inf
    for strategy in range(order_count + 1 if is_one_vs_rest else 0, order_count + 2):
        bits, move_count = level_count - 1 + math.log2(1 - 0.5 ** float(level_count - 1)), level_count - 1
        if strategy < order_count:
            label = _select_heaviest_class(buffers.class_sums, labels, strategy)
            _order_levels(buffers, level_count, label, parameters.criterion)
        elif strategy == order_count and is_small and (not order_count or rejected_gain > best_score):
            move_count = _list_subset_moves(moves, level_count)
        elif strategy == order_count and not is_small and is_penalized and class_count > MAX_CLASS_ORDERINGS:
            # Separating one of many classes gains less than the penalty of a subset of many levels.
            _order_levels_by_majority(buffers, level_count)
        elif strategy > order_count and (is_one_vs_rest or (is_penalized and level_count > 3)):
            # One level has a much shorter description than a subset, so it can win with a lower gain.
            bits = min(bits, math.log2(level_count))
            move_count = _list_one_vs_rest_moves(moves, level_count, levels[level_count - 1].key == MISSING_KEY)
        else:
            continue
        penalty = compute_penalty(bits, node, parameters) if is_penalized else 0.0
        best_step, gain, left_weight, rejected_gain = _scan_moves(
            buffers, move_count, labels, parent, node, parameters, best_score + penalty
        )
        if best_step >= 0:
            best_score = gain - penalty
            split.gain, split.score, split.branch_count = gain, best_score, 2
            if parameters.uses_gain_ratio:
                split.split_information = compute_split_information(left_weight, parent, node, buffers.xlogx)
            for level in range(level_count):
                levels[level].value = 1
            for step in range(best_step + 1):
                move = moves[step].value
                levels[max(move, ~move)].value = move < 0
    if split.branch_count and levels[0].value and not is_one_vs_rest:  # The first level goes left.
        for level in range(level_count):
            levels[level].value ^= 1


@jit_inline
def find_categorical_split(
    buffers: SplitBuffers,
    size: int,
    labels: Array,
    parent: ParentSums,
    node: Record,
    parameters: Record,
    split: Record,
    levels: Array,
) -> None:
    """Find the best split of `buffers.histogram[:size]` by level. Missing values count as a level.

    labels : int64 (n,), the classes that occur. May be reordered.
    levels : KEY_VALUE_DTYPE (level count or more,). Receives each level's key and branch.
    """
    histogram, xlogx, criterion, level_count = buffers.histogram, buffers.xlogx, parameters.criterion, as_int(0)
    for index in range(size):
        if index == 0 or histogram[index].key != histogram[index - 1].key:
            buffers.level_offsets[level_count], levels[level_count].key = index, histogram[index].key
            level_count += 1
    buffers.level_offsets[level_count] = size
    if parameters.nominal_split == dtypes.MULTIWAY:
        gain, large_branch_count = -parent.proxy_score, 0
        information = compute_xlogx(node.weight, xlogx) - compute_xlogx(node.weight - parent.weight, xlogx)
        for level in range(level_count):
            terms, weight, row_count, residual_sum, _ = _sum_level(buffers, level, as_int(0), criterion)
            gain += compute_proxy_score(terms, weight, residual_sum, criterion, xlogx)
            information -= compute_xlogx(weight, xlogx)
            large_branch_count += row_count >= parameters.min_leaf - MIN_SIZE_TOLERANCE
            levels[level].value = level
        if large_branch_count >= 2:  # As in C4.5, only two branches must reach `min_leaf`.
            split.gain, split.split_information, split.branch_count = gain, information, level_count
        split.score = split.gain
        if parameters.split_penalty == MDL_PENALTY:
            bits = 1.5 * (level_count - 1) * max(len(labels) - 1, 1) - 1.5
            split.score -= compute_penalty(bits, node, parameters)
    else:
        _find_binary_split(buffers, level_count, labels, parent, node, parameters, split, levels)
    has_missing = levels[level_count - 1].key == MISSING_KEY
    split.split_size = level_count - has_missing
    split.missing_branch = levels[level_count - 1].value if has_missing else -1
