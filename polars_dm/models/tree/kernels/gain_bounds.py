"""Branch and bound over bins: use a node's histogram to skip the bins that cannot hold its best threshold.

The best split between bins is a lower bound on the node's best score. Gain is convex in the left child's
sums, so within a bin it is highest at a vertex of the box of sums that the bin could send left. A bin's upper
bound covers the thresholds at both of its edges, so the bins on both sides of the best threshold are kept.

In the helpers, `histogram` is one feature's, float64 (bins, statistics), and bounds are on proxy scores.
"""

import math

import numpy as np

from polars_dm.core.jit import as_int, jit_inline, jit_kernel
from polars_dm.models.tree.kernels import dtypes
from polars_dm.models.tree.kernels.criterion import (
    MIN_SIZE_TOLERANCE,
    compute_class_term,
    compute_gain_tolerance,
    compute_proxy_score,
    compute_threshold_penalty,
)
from polars_dm.models.tree.kernels.dtypes import GINI, RESIDUAL_SUM, SUM_SQUARES, VARIANCE, Array, Record

MAX_VERTEX_BOUND_CLASSES = 5
NEGLIGIBLE_FRACTION = 1e-12
"""A child with less than this fraction of the weight may consist of rounding error."""

BOUND_BUFFER_ROWS = 3
_TOTAL, _LEFT, _VERTEX = map(as_int, range(BOUND_BUFFER_ROWS))
"""The rows of `sums`: the statistics of the node, of the bins to the left, and of a vertex."""
_MISSING_BIN = as_int(0)
_LN2 = math.log(2)


@jit_inline
def _score_children(sums: Array, left: int, parameters: Record, xlogx: Array) -> tuple[float, float, float, float]:
    """Return the proxy scores of `sums[left]` and of its complement, then the weights of both."""
    criterion = parameters.criterion
    left_terms = right_terms = left_weight = right_weight = left_residual = right_residual = 0.0
    for label in range(np.uint64(parameters.class_count)):
        left_class_weight, right_class_weight = sums[left, label], sums[_TOTAL, label] - sums[left, label]
        left_terms += compute_class_term(left_class_weight, criterion, xlogx)
        right_terms += compute_class_term(right_class_weight, criterion, xlogx)
        left_weight, right_weight = left_weight + left_class_weight, right_weight + right_class_weight
    if criterion == VARIANCE:
        left_residual = sums[left, 1 + RESIDUAL_SUM]
        right_residual = sums[_TOTAL, 1 + RESIDUAL_SUM] - left_residual
        if min(left_weight, right_weight) <= NEGLIGIBLE_FRACTION * (left_weight + right_weight):
            # A child with a residual sum but no weight is unbounded. The caller detects an empty child.
            left_weight, right_weight = max(left_weight, 1e-300), max(right_weight, 1e-300)
    left_score = compute_proxy_score(left_terms, left_weight, left_residual, criterion, xlogx)
    right_score = compute_proxy_score(right_terms, right_weight, right_residual, criterion, xlogx)
    return left_score, right_score, left_weight, right_weight


@jit_inline
def _count_rows(histogram: Array, bin_index: int, class_count: int) -> float:
    if histogram.shape[1] > class_count:
        return histogram[bin_index, class_count + dtypes.ROW_COUNT]
    row_count = 0.0
    for label in range(np.uint64(class_count)):
        row_count += histogram[bin_index, label]
    return row_count


@jit_inline
def _reset_sums(sums: Array, row: int, histogram: Array, with_missing: int) -> None:
    for column in range(histogram.shape[1]):
        sums[row, column] = histogram[_MISSING_BIN, column] * with_missing


@jit_inline
def _add_bin(sums: Array, row: int, histogram: Array, bin_index: int) -> None:
    for column in range(np.uint64(histogram.shape[1])):
        sums[row, column] += histogram[np.uint64(bin_index), column]


@jit_inline
def _scan_bin_edges(
    histogram: Array, sums: Array, upper_bounds: Array, node: Record, parameters: Record, xlogx: Array
) -> float:
    """Return the best proxy score of a split between bins.

    Also fills `upper_bounds` with a loose bound per bin: the score if its samples were predicted perfectly.
    """
    best_score, missing_rows = -math.inf, _count_rows(histogram, _MISSING_BIN, parameters.class_count)
    for bin_index in range(len(histogram)):
        upper_bounds[bin_index] = -math.inf
    for missing_left in range(2 if missing_rows > 0 else 1):
        _reset_sums(sums, _LEFT, histogram, missing_left)
        left_rows = missing_rows * missing_left
        previous_score, _, previous_weight, _ = _score_children(sums, _LEFT, parameters, xlogx)
        for bin_index in range(1, len(histogram)):
            row_count = _count_rows(histogram, bin_index, parameters.class_count)
            if row_count == 0:
                continue
            _add_bin(sums, _LEFT, histogram, bin_index)
            left_rows += row_count
            left_score, right_score, left_weight, right_weight = _score_children(sums, _LEFT, parameters, xlogx)
            if left_rows >= node.row_count:
                right_score = 0.0
            has_rows = min(left_rows, node.row_count - left_rows) >= parameters.min_leaf - MIN_SIZE_TOLERANCE
            if has_rows and min(left_weight, right_weight) > NEGLIGIBLE_FRACTION * node.weight:
                best_score = max(best_score, left_score + right_score)
            bin_score = left_weight - previous_weight if parameters.criterion == GINI else 0.0
            if parameters.criterion == VARIANCE:
                bin_score = histogram[bin_index, 1 + SUM_SQUARES]
            upper_bounds[bin_index] = max(upper_bounds[bin_index], previous_score + bin_score + right_score)
            previous_score, previous_weight = left_score, left_weight
    return best_score


@jit_inline
def _compute_chi_squared_bound(histogram: Array, bin_index: int, sums: Array, parameters: Record) -> float:
    """Bound the gain within a bin, in linear time, by each class's largest deviation from independence.

    Gini gain is proportional to the sum of squared deviations, and chi-squared bounds information gain.
    """
    total = below = inside = sum_squares = 0.0
    for label in range(np.uint64(parameters.class_count)):
        total, below = total + sums[_TOTAL, label], below + sums[_LEFT, label]
        inside += histogram[bin_index, label]
    above = total - below - inside
    if min(below, above) <= math.sqrt(NEGLIGIBLE_FRACTION) * total:
        return math.inf
    for label in range(np.uint64(parameters.class_count)):
        fraction, weight = sums[_TOTAL, label] / total, histogram[bin_index, label]
        excess = sums[_LEFT, label] - fraction * below
        deviation = max(excess + weight * (1 - fraction), fraction * (inside - weight) - excess)
        divisor = 1.0 if parameters.criterion == GINI else max(fraction, 1e-300) * _LN2
        sum_squares += deviation * deviation / divisor
    return sum_squares * total / min(below * (above + inside), (below + inside) * above)


@jit_inline
def _compute_vertex_bound(
    histogram: Array, bin_index: int, sums: Array, parent_score: float, parameters: Record, xlogx: Array
) -> float:
    """Bound the proxy score within a bin by sending each of its classes entirely left or right."""
    present_count, upper_bound, is_regression = 0, -math.inf, parameters.criterion == VARIANCE
    for label in range(parameters.class_count):
        present_count += histogram[bin_index, label] > 0
    if present_count > MAX_VERTEX_BOUND_CLASSES:
        return parent_score + _compute_chi_squared_bound(histogram, bin_index, sums, parameters)
    for vertex in range(4 if is_regression else 1 << present_count):
        bit = 0
        for label in range(parameters.class_count):
            sums[_VERTEX, label] = sums[_LEFT, label] + histogram[bin_index, label] * (vertex >> bit & 1)
            bit += histogram[bin_index, label] > 0
        if is_regression:
            # By Cauchy-Schwarz, a subset's residual sum is within sqrt(weight * SSE) / 2 of proportional.
            weight, residual_sum = histogram[bin_index, 0], histogram[bin_index, 1 + RESIDUAL_SUM]
            weighted_squares = weight * histogram[bin_index, 1 + SUM_SQUARES] * (1 + 1e-12)
            deviation = math.sqrt(max(weighted_squares - residual_sum * residual_sum, 0.0)) / 2
            moved_sum = residual_sum * (vertex & 1) + (deviation if vertex & 2 else -deviation)
            sums[_VERTEX, 1 + RESIDUAL_SUM] = sums[_LEFT, 1 + RESIDUAL_SUM] + moved_sum
        left_score, right_score, _, _ = _score_children(sums, _VERTEX, parameters, xlogx)
        upper_bound = max(upper_bound, left_score + right_score)
    return upper_bound


@jit_kernel
def select_candidate_bins(
    histograms: Array,
    histogram_indices: Array,
    nodes: Array,
    features: Array,
    bin_upper_bounds: Array,
    parameter_array: Array,
    split_infos: Array,
    bin_actions: Array,
    refinement_rows: Array,
    sums: Array,
    score_bounds: Array,
    xlogx: Array,
) -> None:
    """Select the bins that may hold each node's best threshold, in features with several values per bin.

    histograms, histogram_indices : float64 (any, bins, statistics) and each node's index in it, int64 (nodes,)
    nodes, features : NODE_DTYPE (nodes,) and FEATURE_DTYPE (features,), the features that compete
    bin_upper_bounds, parameter_array : int64 (bins,) and GROWTH_PARAMETERS_DTYPE (1,)
    split_infos : SPLIT_INFO_DTYPE (nodes, features), with the splits of the `one_value_per_bin` features
    bin_actions : uint8 (nodes, bins), filled with `BIN_SKIPPED`. Receives the selected bins' actions.
    refinement_rows : float64 (nodes, features). Receives the rows to read; unchanged if no bin is selected.
    sums, score_bounds : float64 (BOUND_BUFFER_ROWS, statistics) and (bins,), scratch
    """
    parameters = parameter_array[0]
    needs_gain = parameters.split_penalty == dtypes.MDL_PENALTY or parameters.min_gain > 0
    for node_index in range(len(nodes)):
        node, node_histogram = nodes[node_index], histograms[histogram_indices[node_index]]
        lower_bound = parameters.min_gain * node.weight if needs_gain else -math.inf
        parent_score = score_offset = math.nan  # A split's score is its proxy score minus `score_offset`.
        for index in range(len(features)):
            start, stop = features[index].bin_offset, features[index].bin_offset + features[index].bin_count
            if split_infos[node_index, index].branch_count:
                lower_bound = max(lower_bound, split_infos[node_index, index].score)
            if features[index].needs_full_scan:
                continue
            histogram = node_histogram[start:stop]
            if math.isnan(score_offset):
                _reset_sums(sums, _TOTAL, histogram, as_int(0))
                for bin_index in range(len(histogram)):
                    _add_bin(sums, _TOTAL, histogram, bin_index)
                parent_score, _, _, _ = _score_children(sums, _TOTAL, parameters, xlogx)
                score_offset = parent_score + compute_threshold_penalty(node.row_count - 1, node, parameters)
            best_score = _scan_bin_edges(histogram, sums, score_bounds[start:stop], node, parameters, xlogx)
            lower_bound = max(lower_bound, best_score - score_offset)
        lower_bound += score_offset - 3 * compute_gain_tolerance(node, parameters.criterion)
        for index in range(len(features)):
            feature, start = features[index], features[index].bin_offset
            histogram, actions = node_histogram[start : start + feature.bin_count], bin_actions[node_index, start:]
            last_bin = 0 if feature.one_value_per_bin else feature.bin_count - 1
            while last_bin and not feature.needs_full_scan and score_bounds[start + last_bin] < lower_bound:
                last_bin -= 1
            has_missing = last_bin > 0 and _count_rows(histogram, _MISSING_BIN, parameters.class_count) > 0
            selected_rows = 0.0
            for missing_left in range(1 + has_missing):
                _reset_sums(sums, _LEFT, histogram, missing_left)
                for bin_index in range(1, last_bin + 1):
                    row_count, position = _count_rows(histogram, bin_index, parameters.class_count), start + bin_index
                    is_selected = row_count > 0 and actions[bin_index] == dtypes.BIN_SKIPPED
                    if is_selected and not feature.needs_full_scan:
                        is_selected = score_bounds[position] >= lower_bound and lower_bound <= (
                            _compute_vertex_bound(histogram, bin_index, sums, parent_score, parameters, xlogx)
                        )
                    if is_selected:
                        if bin_index > 1 and bin_upper_bounds[position] == bin_upper_bounds[position - 1] + 1:
                            actions[bin_index] = dtypes.BIN_SINGLE_VALUE
                        else:
                            actions[bin_index] = dtypes.BIN_NEEDS_REFINEMENT
                            selected_rows += row_count
                        refinement_rows[node_index, index] = selected_rows
                    _add_bin(sums, _LEFT, histogram, bin_index)
