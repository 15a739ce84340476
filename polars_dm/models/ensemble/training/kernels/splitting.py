"""Finding a node's best split in its gradient histogram. All arithmetic is in the histogram's integer units."""

import numpy as np

from polars_dm.core.jit import as_int, jit_helper, jit_inline
from polars_dm.models.ensemble.training.kernels.dtypes import ABSENT, GrowingTree, SearchBuffers
from polars_dm.models.ensemble.training.kernels.histogram import get_bit
from polars_dm.models.tree.kernels.dtypes import Array, Record

_MIN_RELATIVE_GAIN = 1e-12


@jit_inline
def get_count(lanes: Array, parameters: Record) -> int:
    return lanes[parameters.count_lane] & parameters.count_mask


@jit_inline
def get_hessian(lanes: Array, parameters: Record) -> float:
    return float(lanes[0] >> parameters.count_shift)


@jit_inline
def compute_step(gradient: float, penalized_hessian: float, node: Record) -> float:
    """The Newton step within the node's bounds."""
    return min(max(gradient / penalized_hessian, node.lower_bound), node.upper_bound)


@jit_inline
def _score_step(gradient: float, penalized_hessian: float, step: float) -> float:
    """Twice the decrease in loss. For an unbounded step it is gradient² / hessian."""
    return step * (2 * gradient - penalized_hessian * step)


@jit_helper
def _sort_levels(histogram: Array, totals: Array, size: int, parameters: Record, buffers: SearchBuffers) -> float:
    """Sort `buffers.bins[:size]` by the smoothed mean gradient of the output that varies most between them.

    Returns that output's mean in the node.
    """
    bins, keys, total_hessian = buffers.bins, buffers.keys, get_hessian(totals, parameters)
    best_lane, best_spread = parameters.count_lane + 1, 0.0
    for lane in range(best_lane, len(totals) if parameters.output_count > 1 else 0):
        mean, spread = totals[lane] / total_hessian, 0.0
        for index in range(size):
            hessian = get_hessian(histogram[bins[index]], parameters)
            spread += (histogram[bins[index], lane] - mean * hessian) ** 2 / hessian
        if spread > best_spread:
            best_lane, best_spread = lane, spread
    mean = totals[best_lane] / total_hessian
    for index in range(size):
        hessian = get_hessian(histogram[bins[index]], parameters)
        keys[index] = (histogram[bins[index], best_lane] - mean * hessian) / (hessian + parameters.level_smoothing)
    gap = size
    while gap > 1:  # Shellsort
        gap = max(gap * 4 // 11, 1)
        for index in range(gap, size):
            key, bin_index, position = keys[index], bins[index], index
            while position >= gap and keys[position - gap] > key:
                keys[position], bins[position] = keys[position - gap], bins[position - gap]
                position -= gap
            keys[position], bins[position] = key, bin_index
    return mean


@jit_helper
def _scan_bins(
    histogram: Array,
    totals: Array,
    size: int,
    node: Record,
    direction: int,
    penalty: float,
    best_score: float,
    parameters: Record,
    buffers: SearchBuffers,
) -> tuple[float, int, int]:
    """Move `buffers.bins[:size]` one by one to branch 0, which starts with `buffers.sums[0]`.

    `penalty` is the cost per nat of choosing a subset of levels. Returns the best score, the number of bins
    that achieve it (0 if none exceeds `best_score`, `ABSENT` if none satisfies `min_leaf`) and their row count.
    """
    bins, left, log_factorials = buffers.bins, buffers.sums[0], buffers.log_factorials
    count_lane, gradient_lane = np.uint64(parameters.count_lane), np.uint64(parameters.count_lane + 1)
    shift, mask, l2_penalty = parameters.count_shift, parameters.count_mask, parameters.l2_penalty
    min_count, max_count, is_scalar = (
        parameters.min_leaf,
        node.count - parameters.min_leaf,
        parameters.output_count == 1,
    )
    hessian_sum, count_sum, gradient_sum = left[0], left[count_lane], left[gradient_lane]
    total_hessian, total_gradient = get_hessian(totals, parameters), float(totals[gradient_lane])
    best_size, best_count = ABSENT, 0
    for index in range(size):
        bin_index = np.uint64(bins[index])
        hessian_sum += histogram[bin_index, 0]
        count_sum += histogram[bin_index, count_lane]
        gradient_sum += histogram[bin_index, gradient_lane]
        left_gradient = float(gradient_sum)
        right_gradient = total_gradient - left_gradient
        left_square, right_square = left_gradient * left_gradient, right_gradient * right_gradient
        if not is_scalar:
            for lane in range(np.uint64(3), np.uint64(len(totals))):
                left[lane] += histogram[bin_index, lane]
                left_square += float(left[lane]) ** 2
                right_square += float(totals[lane] - left[lane]) ** 2
        count = count_sum & mask
        if count < min_count:
            continue
        if count > max_count:
            break
        best_size, hessian = max(best_size, 0), float(hessian_sum >> shift)
        left_hessian, right_hessian = hessian + l2_penalty, total_hessian - hessian + l2_penalty
        numerator = left_square * right_hessian + right_square * left_hessian
        # Bounds and penalties only lower the score, so most bins are rejected without a division.
        if numerator <= best_score * left_hessian * right_hessian:
            continue
        if is_scalar:
            left_step = compute_step(left_gradient, left_hessian, node)
            right_step = compute_step(right_gradient, right_hessian, node)
            if direction * (right_step - left_step) < 0:
                continue
            score = _score_step(left_gradient, left_hessian, left_step)
            score += _score_step(right_gradient, right_hessian, right_step)
        else:
            score = numerator / (left_hessian * right_hessian)
        if penalty > 0:
            nats = log_factorials[size] - log_factorials[index + 1] - log_factorials[size - index - 1]
            score -= penalty * max(nats - parameters.free_subset_nats, 0.0)
        if score > best_score:
            best_score, best_size, best_count = score, index + 1, count
    return best_score, best_size, best_count


@jit_helper
def _write_branch_bits(node: Record, feature: Record, bins: Array, left_size: int, bits: Array) -> None:
    """Encode the split that sends `bins[:left_size]` to branch 0. The node has its default and missing branch."""
    for word in range((feature.bin_count + 63) >> 6):
        bits[word] = 0
    if feature.is_nominal:
        for bin_index in bins[:left_size] if node.default_branch else bins[left_size:]:
            bits[bin_index >> 6] |= 1 << (bin_index & 63)
        node.missing_branch = node.default_branch ^ (bits[0] & 1)
        return
    # The threshold is centered in the run of bins that are empty in this node.
    is_last = left_size == len(bins)
    node.threshold_bin = feature.bin_count - 1 if is_last else (bins[left_size - 1] + bins[left_size] - 1) >> 1
    for word in range((feature.bin_count + 63) >> 6):
        left_bits = max(node.threshold_bin + 1 - 64 * word, 0)
        bits[word] = (-1 << left_bits if left_bits < 64 else 0) ^ -as_int(node.default_branch)
    bits[0] = bits[0] & -2 | (node.missing_branch ^ node.default_branch)


@jit_helper
def find_split(
    tree: GrowingTree,
    node_index: int,
    histograms: Array,
    feature_indices: Array,
    features: Array,
    parameters: Record,
    buffers: SearchBuffers,
) -> bool:
    """Store the node's best split, if one has a gain. Returns whether any split satisfies `min_leaf`."""
    node, totals, bits = tree.nodes[node_index], tree.sums[node_index, 0], tree.branch_bits[node_index]
    bins, left, rest = buffers.bins, buffers.sums[0], buffers.sums[1]
    count_lane, mask, lane_count = np.uint64(parameters.count_lane), parameters.count_mask, len(totals)
    unit = parameters.gradient_scale / parameters.hessian_scale
    hessian, node_score = get_hessian(totals, parameters) + parameters.l2_penalty, 0.0
    for lane in range(parameters.count_lane + 1, lane_count):
        node_score += _score_step(float(totals[lane]), hessian, compute_step(float(totals[lane]), hessian, node))
    best_score, is_searchable = node_score + abs(node_score) * _MIN_RELATIVE_GAIN, False
    # The expected gain of a fixed split when the gradients are noise.
    noise_gain = tree.state[0].square_sum / parameters.loss_scale / get_hessian(tree.sums[0, 0], parameters)
    noise_gain *= parameters.gradient_scale**2
    for feature_index in feature_indices:
        feature, size, penalty = features[feature_index], as_int(0), 0.0
        histogram = histograms[feature.bin_offset : feature.bin_offset + feature.bin_count]
        min_count = parameters.min_level_rows if feature.is_nominal else 1
        for bin_index in range(np.uint64(1 - feature.is_nominal), np.uint64(feature.bin_count - feature.is_nominal)):
            bins[np.uint64(size)] = bin_index
            size += histogram[bin_index, count_lane] & mask >= min_count
        # The rest, which goes to either branch as a whole, is the missing values or the rare levels.
        for lane in range(lane_count):
            rest[lane] = totals[lane] if feature.is_nominal else histogram[0, lane]
        if feature.is_nominal:
            for index in range(size):
                for lane in range(lane_count):
                    rest[lane] -= histogram[bins[index], lane]
            fraction = _sort_levels(histogram, totals, size, parameters, buffers) / unit + parameters.baseline
            penalty = (
                parameters.subset_penalty * noise_gain * (fraction * (1 - fraction) if parameters.is_gini else 1.0)
            )
        has_rest = get_count(rest, parameters) > 0
        for rest_branch in range(1, -1 if has_rest else 0, -1):
            for lane in range(lane_count):
                left[lane] = 0 if rest_branch else rest[lane]
            best_score, left_size, left_count = _scan_bins(
                histogram, totals, size, node, feature.direction, penalty, best_score, parameters, buffers
            )
            is_searchable |= left_size != ABSENT
            if left_size > 0:
                larger_branch = as_int(2 * left_count < node.count)
                node.feature, node.missing_branch = feature_index, rest_branch if has_rest else larger_branch
                node.default_branch = node.missing_branch if feature.is_nominal else larger_branch
                _write_branch_bits(node, feature, bins[:size], left_size, bits)
    if node.feature != ABSENT:
        node.gain = (best_score - node_score) / (unit * parameters.gradient_scale)
        feature = features[node.feature]
        for lane in range(lane_count):
            total = 0
            for index in range(feature.bin_count):
                total += histograms[feature.bin_offset + index, lane] * (get_bit(bits, index) == node.default_branch)
            tree.sums[node_index, 1, lane] = total
    return is_searchable
