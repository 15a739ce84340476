"""The forward pass for prediction. Unlike BLAS, it sums in an order that does not depend on a row's batch."""

import numpy as np

from polars_dm.core.arrays import Floats, Ints
from polars_dm.core.jit import jit_kernel


@jit_kernel
def apply_hidden_layer(inputs: Floats, levels: Ints, layer: Floats, outputs: Floats) -> None:
    """Write the ReLU activations of each row. The inner loops run over units, so they are vectorized.

    inputs, levels, outputs : (rows, inputs), (rows, categorical features) and (rows, units)
    layer : (1 + inputs + levels, units). `levels` indexes its rows after those of the inputs, or is -1.
    """
    input_count, unit_count = inputs.shape[1], np.uint64(layer.shape[1])
    unrolled_count = input_count - input_count % 4
    for row in range(len(inputs)):
        values, sums = inputs[row], outputs[row]
        for unit in range(unit_count):
            sums[unit] = layer[0, unit]
        for index in range(0, unrolled_count, 4):
            x0, x1, x2, x3 = values[index], values[index + 1], values[index + 2], values[index + 3]
            w0, w1, w2, w3 = layer[index + 1], layer[index + 2], layer[index + 3], layer[index + 4]
            for unit in range(unit_count):
                sums[unit] += (x0 * w0[unit] + x1 * w1[unit]) + (x2 * w2[unit] + x3 * w3[unit])
        for index in range(unrolled_count, input_count):
            value, weights = values[index], layer[index + 1]
            for unit in range(unit_count):
                sums[unit] += value * weights[unit]
        for index in range(levels.shape[1]):
            if levels[row, index] >= 0:
                weights = layer[1 + input_count + levels[row, index]]
                for unit in range(unit_count):
                    sums[unit] += weights[unit]
        for unit in range(unit_count):
            sums[unit] = max(sums[unit], 0.0)


@jit_kernel
def apply_output_layer(inputs: Floats, weights: Floats, start: int, scores: Floats) -> None:
    """Add the dot products of `inputs`, (rows, units), and `weights`, (scores, units), to `scores[:, start:]`."""
    unit_count = inputs.shape[1]
    unrolled_count = unit_count - unit_count % 4
    for row in range(len(inputs)):
        for index in range(len(weights)):
            values, factors = inputs[row], weights[index]
            sum0 = sum1 = sum2 = sum3 = 0.0
            for unit in range(0, unrolled_count, 4):
                sum0 += values[np.uint64(unit)] * factors[np.uint64(unit)]
                sum1 += values[np.uint64(unit + 1)] * factors[np.uint64(unit + 1)]
                sum2 += values[np.uint64(unit + 2)] * factors[np.uint64(unit + 2)]
                sum3 += values[np.uint64(unit + 3)] * factors[np.uint64(unit + 3)]
            for unit in range(unrolled_count, unit_count):
                sum0 += values[unit] * factors[unit]
            scores[index, start + row] += (sum0 + sum1) + (sum2 + sum3)
