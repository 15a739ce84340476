"""Losses, row sampling and quantized gradients.

`exp` and `log` are polynomials, which vectorize and give the same bits on every machine of a cluster.
"""

import math

import numpy as np

from polars_dm.core.jit import as_int, jit_helper, jit_inline, jit_kernel
from polars_dm.models.ensemble.training.kernels.dtypes import (
    CHUNK_ROWS,
    LOG_LOSS,
    MAX_LOSS,
    MAX_RESIDUAL,
    POISSON,
    QUANTILE,
    SQUARED,
    Workspace,
)
from polars_dm.models.tree.kernels.dtypes import Array, Record

_LOG_2 = math.log(2)
_ROUNDING_OFFSET = 1.5 * 2**52
"""Adding it rounds a float to an integer, which is then in the low bits of the sum."""
_ROUNDING_OFFSET_BITS = 0x4338000000000000
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD


@jit_inline
def _round_to_integer(value: float) -> int:
    """For magnitudes below 2**51. Unlike a cast, this vectorizes without AVX-512."""
    return as_int(np.float64(value + _ROUNDING_OFFSET).view(np.int64)) - _ROUNDING_OFFSET_BITS


@jit_inline
def _compute_exp(value: float) -> float:
    """The exponential to a relative error of 1e-8, for `value` clipped to [-700, 700]."""
    value = min(max(value, -700.0), 700.0)
    shifted = value * (1 / _LOG_2) + _ROUNDING_OFFSET
    x = value - (shifted - _ROUNDING_OFFSET) * _LOG_2
    series = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x * (1 / 720 + x * (1 / 5040)))))))
    return series * np.int64(np.float64(shifted).view(np.int64) + 1023 << 52).view(np.float64)


@jit_inline
def _compute_log(value: float) -> float:
    """The logarithm of a positive normal float, to an absolute error of 1e-9."""
    bits = np.float64(value).view(np.int64)
    biased_exponent = np.int64(np.uint64(bits - _SQRT_HALF_BITS + (1023 << 52)) >> np.uint64(52))
    mantissa = np.int64(bits - (biased_exponent - 1023 << 52)).view(np.float64)
    exponent = np.int64(biased_exponent - 1023 + _ROUNDING_OFFSET_BITS).view(np.float64) - _ROUNDING_OFFSET
    ratio = (mantissa - 1) / (mantissa + 1)
    x = ratio * ratio
    return exponent * _LOG_2 + ratio * (2 + x * (2 / 3 + x * (2 / 5 + x * (2 / 7 + x * (2 / 9)))))


@jit_kernel
def compute_predictions(
    scores: Array,
    targets: Array,
    weights: Array,
    train_counts: Array,
    validation_counts: Array,
    parameter_array: Array,
    predictions: Array,
    buffers: Array,
) -> tuple[int, int]:
    """Apply the inverse link to `scores`, and return the training and validation loss sums times `loss_scale`.

    scores, predictions : float64 (scores, rows)
    targets, weights : float64 (rows,). `weights` may be empty.
    buffers : float64 (2, CHUNK_ROWS), scratch
    """
    parameters, losses, totals = parameter_array[0], buffers[0], buffers[1]
    loss, quantile, loss_scale, train_sum, validation_sum = (
        parameters.loss,
        parameters.quantile,
        parameters.loss_scale,
        0,
        0,
    )
    for start in range(0, len(targets), CHUNK_ROWS):
        size = min(CHUNK_ROWS, len(targets) - start)
        score, target, prediction = scores[0, start:], targets[start:], predictions[0, start:]
        if len(scores) > 1:
            for index in range(size):
                losses[index], totals[index] = score[index], 0.0
            for label in range(1, len(scores)):
                score = scores[label, start:]
                for index in range(size):
                    losses[index] = max(losses[index], score[index])
            for label in range(len(scores)):
                score, prediction = scores[label, start:], predictions[label, start:]
                for index in range(size):
                    prediction[index] = _compute_exp(score[index] - losses[index])
                for index in range(size):
                    totals[index] += prediction[index]
            for label in range(len(scores)):
                prediction = predictions[label, start:]
                for index in range(size):
                    prediction[index] /= totals[index]
            for index in range(size):
                losses[index] += _compute_log(totals[index]) - scores[as_int(target[index]), start + index]
        elif loss == LOG_LOSS:
            for index in range(size):
                totals[index] = 1 + _compute_exp(-score[index])
            for index in range(size):
                prediction[index] = 1 / totals[index]
            for index in range(size):
                losses[index] = _compute_log(totals[index]) + (1 - target[index]) * score[index]
        elif loss == POISSON:
            for index in range(size):
                prediction[index] = _compute_exp(score[index])
                log_ratio = _compute_log(max(target[index], 1e-300)) - score[index]
                losses[index] = target[index] * (log_ratio - 1) + prediction[index]
        else:
            for index in range(size):
                prediction[index], residual = score[index], target[index] - score[index]
                losses[index] = residual**2 if loss == SQUARED else max(quantile * residual, (quantile - 1) * residual)
        weight, train_count, validation_count = weights[start:], train_counts[start:], validation_counts[start:]
        for index in range(size):
            factor = weight[index] * loss_scale if len(weights) else loss_scale
            quantized = _round_to_integer(min(losses[index], MAX_LOSS) * factor)
            train_sum += quantized * train_count[index]
            validation_sum += quantized * validation_count[index]
    return train_sum, validation_sum


@jit_helper
def _compute_derivatives(
    predictions: Array, targets: Array, weights: Array, label: int, parameters: Record, chunk: Array
) -> None:
    """Write each row's scaled hessian and its gradient to `chunk`, in loops that vectorize."""
    hessians, gradients, size = chunk[0], chunk[1], len(targets)
    loss, quantile, baseline, scale = (
        parameters.loss,
        parameters.quantile,
        parameters.baseline,
        parameters.hessian_scale,
    )
    if loss == LOG_LOSS:
        for index in range(size):
            hessians[index] = predictions[index] * (1 - predictions[index])
            gradients[index] = (1.0 if targets[index] == float(label) else 0.0) - predictions[index]
    elif parameters.is_forest:
        for index in range(size):
            hessians[index], gradients[index] = 1.0, targets[index] - baseline if parameters.output_count == 1 else 1.0
    else:
        for index in range(size):
            hessians[index] = min(predictions[index], MAX_RESIDUAL) if loss == POISSON else 1.0
            gradients[index] = min(max(targets[index] - predictions[index], -MAX_RESIDUAL), MAX_RESIDUAL)
    for index in range(size if loss == QUANTILE else 0):
        gradients[index] = quantile * (gradients[index] > 0) + (quantile - 1) * (gradients[index] < 0)
    for index in range(len(weights)):
        # The same rounded weight in both sums keeps a leaf's mean within the range of its targets.
        weight = max(np.rint(weights[index] * scale), 1.0) / scale if loss == SQUARED else weights[index]
        hessians[index], gradients[index] = hessians[index] * weight, gradients[index] * weight
    for index in range(size):
        hessians[index] = max(hessians[index] * scale, 1.0)


@jit_kernel
def sample_gradients(
    workspace: Workspace,
    predictions: Array,
    targets: Array,
    weights: Array,
    train_counts: Array,
    cumulative_draws: Array,
    position: int,
    label: int,
    parameter_array: Array,
) -> int:
    """Sample the rows of one tree, and quantize their gradients. Returns the scaled sum of squared gradients.

    predictions : float64 (rows,), or empty for the constant `baseline`
    cumulative_draws : int64 (period + 1,), or empty to take every row. The first row is at `position` in it.
    label : the class that is the positive one for log loss
    """
    parameters, lanes, rows, others = parameter_array[0], workspace.gradients, workspace.row_indices, workspace.scratch
    hessians, gradients, counts = workspace.chunk[0], workspace.chunk[1], workspace.chunk_counts
    gradient_scale, loss_scale, row_unit = parameters.gradient_scale, parameters.loss_scale, 1 << parameters.count_shift
    # For Gini impurity, the split search scales the sum of squared weights by each node's own variance.
    magnitudes, magnitude_scale = gradients, loss_scale
    if parameters.is_gini:
        magnitudes, magnitude_scale = hessians, loss_scale / parameters.hessian_scale**2
    period, sample_count, square_sum = len(cumulative_draws) - 1, 0, 0
    for start in range(0, len(targets), CHUNK_ROWS):
        stop = min(start + CHUNK_ROWS, len(targets))
        size, chunk_lanes, chunk_targets, repeats = (
            stop - start,
            lanes[start:],
            targets[start:stop],
            train_counts[start:],
        )
        _compute_derivatives(
            predictions[start:stop], chunk_targets, weights[start:stop], label, parameters, workspace.chunk
        )
        for index in range(size):
            counts[index] = repeats[index]
        for index in range(size if period > 0 else 0):
            position, count = position + counts[index], -cumulative_draws[np.uint64(position)]
            if position >= period:
                count += position // period * cumulative_draws[period]
                position %= period
            counts[index] = count + cumulative_draws[np.uint64(position)]
        for index in range(size):
            rows[np.uint64(sample_count)] = others[np.uint64(start + index - sample_count)] = start + index
            sample_count += counts[index] > 0
        for index in range(size):
            square_sum += _round_to_integer(magnitudes[index] ** 2 * magnitude_scale) * counts[index]
        if not parameters.count_lane:
            packed = chunk_lanes.flat
            for index in range(size):
                packed[2 * index] = (_round_to_integer(hessians[index]) * row_unit + 1) * counts[index]
                packed[2 * index + 1] = _round_to_integer(gradients[index] * gradient_scale) * counts[index]
            continue
        for index in range(size):
            chunk_lanes[index, 0], chunk_lanes[index, 1] = (
                _round_to_integer(hessians[index]) * counts[index],
                counts[index],
            )
            chunk_lanes[index, 2] = _round_to_integer(gradients[index] * gradient_scale) * counts[index]
            chunk_lanes[index, 3] = as_int(chunk_targets[index]) if parameters.output_count > 1 else 0
    for index in range(len(targets) - sample_count):
        rows[np.uint64(sample_count + index)] = others[index]
    workspace.ranges[0, 0], workspace.ranges[0, 1], workspace.ranges[-1, 0] = 0, sample_count, 1
    return square_sum


@jit_kernel
def add_leaf_values(values: Array, leaves: Array, scores: Array) -> None:
    """Add `values`, float64 (nodes, 1), at each row's leaf to `scores`, float64 (rows,)."""
    for row in range(len(scores)):
        scores[row] += values[leaves[row], 0]
