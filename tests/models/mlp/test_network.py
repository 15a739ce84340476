import numpy as np
import pytest

from polars_dm.models.losses import compute_logistic_loss, compute_softmax_loss, compute_squared_loss
from polars_dm.models.mlp.network import Adam, Network


@pytest.mark.parametrize("hidden_sizes", [(5,), (4, 3)])
@pytest.mark.parametrize(
    ("loss", "score_count", "class_count"),
    [(compute_squared_loss, 1, 7), (compute_logistic_loss, 1, 2), (compute_softmax_loss, 3, 3)],
)
def test_gradients_equal_finite_differences(hidden_sizes, loss, score_count, class_count):
    rng, sizes = np.random.default_rng(0), [3, *hidden_sizes, score_count]
    network, gradient = Network(sizes, np.float64), Network(sizes, np.float64)
    network.parameters[:] = rng.normal(size=len(network.parameters))
    batch = loss, rng.normal(size=(20, 3)), rng.integers(0, class_count, 20).astype(float), rng.random(20)
    assert network.backpropagate(*batch, gradient) == pytest.approx(network.compute_loss(*batch))
    expected = []
    for index, value in enumerate(network.parameters.copy()):
        losses = []
        for step in (1e-6, -1e-6, 0):
            network.parameters[index] = value + step
            losses.append(network.compute_loss(*batch))
        expected.append((losses[0] - losses[1]) / 2e-6)
    np.testing.assert_allclose(gradient.parameters, expected, rtol=1e-5, atol=1e-6)


def test_adam_starts_with_a_step_of_the_learning_rate_and_converges():
    parameters, minimum = np.zeros(3, np.float32), np.array([1, -2, 0.5], np.float32)
    optimizer = Adam(parameters, 0.05)
    optimizer.apply_gradient(parameters - minimum)
    np.testing.assert_allclose(parameters, 0.05 * np.sign(minimum), rtol=1e-4)
    for _ in range(500):
        optimizer.apply_gradient(parameters - minimum)
    np.testing.assert_allclose(parameters, minimum, atol=1e-3)
