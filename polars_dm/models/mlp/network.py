"""Backpropagation through ReLU layers, and the Adam optimizer."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polars_dm.models.losses import Loss

type Array = NDArray[Any]

_GRADIENT_DECAY, _SQUARE_DECAY, _EPSILON = 0.9, 0.999, 1e-8


class Network:
    """Layers of `sizes` units, inputs first. One flat vector holds all parameters, so an update is one operation."""

    def __init__(self, sizes: Sequence[int], dtype: type = np.float32) -> None:
        shapes = [(1 + input_size, output_size) for input_size, output_size in pairwise(sizes)]
        lengths = [row_count * column_count for row_count, column_count in shapes]
        self.parameters: Array = np.zeros(sum(lengths), dtype)
        parts = np.split(self.parameters, np.cumsum(lengths)[:-1])
        self.layers = [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]
        """Views of `parameters`, each of shape (1 + inputs, outputs), with the biases in row 0."""

    def compute_activations(self, inputs: Array) -> list[Array]:
        """`inputs`, each hidden layer's activations and the scores, each of shape (rows, units)."""
        activations = [inputs]
        for layer in self.layers:
            outputs = activations[-1] @ layer[1:]
            outputs += layer[0]
            activations.append(outputs if layer is self.layers[-1] else np.maximum(outputs, 0, out=outputs))
        return activations

    def compute_loss(self, loss: Loss, inputs: Array, response: Array, weights: Array) -> float:
        """The weighted sum of `loss`."""
        losses, _ = loss(self.compute_activations(inputs)[-1].T, response)
        return float(losses.ravel() @ weights)

    def backpropagate(self, loss: Loss, inputs: Array, response: Array, weights: Array, gradient: Network) -> float:
        """Return `compute_loss`, and write its gradient to the parameters of `gradient`."""
        *activations, scores = self.compute_activations(inputs)
        losses, score_gradients = loss(scores.T, response)
        deltas = (score_gradients * weights).T
        ones = np.ones(len(weights), deltas.dtype)
        for index in reversed(range(len(self.layers))):
            np.matmul(ones, deltas, out=gradient.layers[index][0])
            np.matmul(activations[index].T, deltas, out=gradient.layers[index][1:])
            if index:
                deltas = np.dot(deltas, self.layers[index][1:].T)
                deltas *= activations[index] > 0
        return float(losses.ravel() @ weights)


class Adam:
    """Adam (Kingma and Ba, 2015), updating `parameters` in place."""

    def __init__(self, parameters: Array, learning_rate: float) -> None:
        self.learning_rate, self.step_count = learning_rate, 0
        self._parameters, self._mean, self._square = parameters, np.zeros_like(parameters), np.zeros_like(parameters)

    def apply_gradient(self, gradient: Array) -> None:
        self.step_count += 1
        # The offsets keep the moments of an inactive unit from decaying to subnormal floats, which are slow.
        self._mean += (1 - _GRADIENT_DECAY) * (gradient - self._mean + 1e-20)
        self._square += (1 - _SQUARE_DECAY) * (gradient * gradient - self._square + 1e-20)
        correction = (1 - _SQUARE_DECAY**self.step_count) ** 0.5 / (1 - _GRADIENT_DECAY**self.step_count)
        self._parameters -= (self.learning_rate * correction) * self._mean / (np.sqrt(self._square) + _EPSILON)
