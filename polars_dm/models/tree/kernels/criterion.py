"""Split criteria (Gini, entropy, variance), their incremental update, and split penalties.

Gains are totals over the node: impurity decrease times weight. `xlogx` is always `XLOGX_TABLE`, passed as an
argument because Numba would copy a global array into the compiled code.
"""

import math
from typing import NamedTuple

import numpy as np

from polars_dm.core.arrays import TIE_TOLERANCE
from polars_dm.core.jit import jit_inline
from polars_dm.models.tree.kernels.dtypes import ENTROPY, GINI, NO_PENALTY, VARIANCE, Array, Record

MIN_SIZE_TOLERANCE = 1e-6
"""How far a fractional row count may fall below a minimum size, as in Weka."""

_INTEGERS = np.arange(2**15, dtype=np.float64)
XLOGX_TABLE = _INTEGERS * np.log2(np.maximum(_INTEGERS, 1))
"""float64 (32768,): x log2 x for small integers."""

CLASS_SUMS_DTYPE = np.dtype([(name, "f8") for name in ("total", "left", "left_term", "right_term")], True)
"""One class's weight in the parent and in the left child, and its class term in each child."""


class ParentSums(NamedTuple):
    """Sums over the samples that a split routes."""

    weight: float
    row_count: float
    residual_sum: float
    proxy_score: float


class ChildSums(NamedTuple):
    """Running sums of a binary split. The right child's other sums are the parent's minus the left's."""

    left_terms: float
    right_terms: float
    left_weight: float
    left_row_count: float
    left_residual_sum: float


@jit_inline
def compute_xlogx(weight: float, xlogx: Array) -> float:
    integer = np.uint64(weight)
    if 0 <= weight < len(xlogx) and integer == weight:
        return xlogx[integer]
    return weight * math.log2(weight) if weight > 0 else 0.0


@jit_inline
def compute_class_term(weight: float, criterion: int, xlogx: Array) -> float:
    """One class's summand in the `terms` of `compute_proxy_score`."""
    return compute_xlogx(weight, xlogx) if criterion == ENTROPY else weight * weight


@jit_inline
def compute_proxy_score(terms: float, weight: float, residual_sum: float, criterion: int, xlogx: Array) -> float:
    """The negated weighted impurity of a group, up to a sum over its samples.

    That sum cancels in a gain, which is the children's proxy scores minus the parent's.
    """
    if weight <= 0:
        return 0.0
    if criterion == GINI:
        # The cap keeps rounding error from inflating the score of a group with almost no weight.
        return min(terms / weight, weight)
    if criterion == VARIANCE:
        return residual_sum * residual_sum / weight
    return terms - compute_xlogx(weight, xlogx)


@jit_inline
def compute_gain_tolerance(node: Record, criterion: int) -> float:
    """The difference below which two gains at `node` are tied."""
    rounding_error = 0.0 if criterion == VARIANCE else 1e-15 if criterion == GINI else 1e-13
    return node.weight * (TIE_TOLERANCE * node.impurity + rounding_error)


@jit_inline
def reset_child_sums(class_sums: Array, labels: Array, criterion: int, xlogx: Array) -> ChildSums:
    """Put every sample in the right child. `labels` (int64) lists the classes that occur."""
    right_terms = 0.0
    for index in range(len(labels)):
        sums = class_sums[np.uint64(labels[index])]
        sums.left = sums.left_term = 0.0
        sums.right_term = compute_class_term(sums.total, criterion, xlogx)
        right_terms += sums.right_term
    return ChildSums(0.0, right_terms, 0.0, 0.0, 0.0)


@jit_inline
def move_value(
    entry: Record, sign: float, children: ChildSums, class_sums: Array, criterion: int, xlogx: Array
) -> ChildSums:
    """Move an exact histogram's entry to the left child (`sign` 1) or back (-1), in constant time."""
    sums, weight = class_sums[np.uint64(entry.label)], sign * entry.weight
    left = sums.left + weight
    left_term = compute_class_term(left, criterion, xlogx)
    right_term = compute_class_term(sums.total - left, criterion, xlogx)
    children = ChildSums(
        children.left_terms + (left_term - sums.left_term),
        children.right_terms + (right_term - sums.right_term),
        children.left_weight + weight,
        children.left_row_count + sign * entry.row_count,
        children.left_residual_sum + sign * entry.residual_sum,
    )
    sums.left, sums.left_term, sums.right_term = left, left_term, right_term
    return children


@jit_inline
def compute_gain(children: ChildSums, parent: ParentSums, criterion: int, xlogx: Array) -> float:
    left_terms, right_terms, left_weight, _, left_residual_sum = children
    right_weight, right_residual_sum = parent.weight - left_weight, parent.residual_sum - left_residual_sum
    left_score = compute_proxy_score(left_terms, left_weight, left_residual_sum, criterion, xlogx)
    right_score = compute_proxy_score(right_terms, right_weight, right_residual_sum, criterion, xlogx)
    return left_score + right_score - parent.proxy_score


@jit_inline
def get_min_child_rows(children: ChildSums, parent: ParentSums) -> float:
    return min(children.left_row_count, parent.row_count - children.left_row_count)


@jit_inline
def compute_split_information(left_weight: float, parent: ParentSums, node: Record, xlogx: Array) -> float:
    """C4.5's split information of a binary split, times weight. Unrouted weight counts as a third branch."""
    terms = compute_xlogx(left_weight, xlogx) + compute_xlogx(parent.weight - left_weight, xlogx)
    return compute_xlogx(node.weight, xlogx) - (terms + compute_xlogx(node.weight - parent.weight, xlogx))


@jit_inline
def compute_penalty(bits: float, node: Record, parameters: Record) -> float:
    """Convert a split's description length to the unit of gain.

    Gini and variance convert through the chi-squared statistic, which all three criteria approximate.
    """
    if parameters.split_penalty == NO_PENALTY:
        return 0.0
    bits += parameters.base_penalty_bits
    return bits if parameters.criterion == ENTROPY else bits * 2 * math.log(2) * node.impurity


@jit_inline
def compute_threshold_penalty(threshold_count: float, node: Record, parameters: Record) -> float:
    """The penalty for selecting one of `threshold_count` thresholds."""
    return compute_penalty(math.log2(max(threshold_count, 1)), node, parameters)
