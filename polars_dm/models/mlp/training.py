"""Minibatch training with weight averaging, a decaying learning rate and early stopping."""

import math
from dataclasses import dataclass, replace

import numpy as np

from polars_dm.core.arrays import Floats, Ints
from polars_dm.core.errors import DataError
from polars_dm.core.parallel import check_interrupt, limit_blas_threads, split_range
from polars_dm.core.progress import show_progress
from polars_dm.models.contributions import get_score_count
from polars_dm.models.encoding import Encoding
from polars_dm.models.learners import TrainingSet
from polars_dm.models.losses import Loss, compute_logistic_loss, compute_softmax_loss, compute_squared_loss
from polars_dm.models.mlp.dataset import Dataset, EncodedRows, open_dataset
from polars_dm.models.mlp.model import MLP, MlpOptions
from polars_dm.models.mlp.network import Adam, Array, Network

_MIN_VALIDATION_ROWS = 10
_MAX_VALIDATION_ROWS = 50_000
_MIN_BATCH_SIZE, _MAX_BATCH_SIZE, _BATCHES_PER_EPOCH = 32, 512, 32
_AVERAGED_STEPS = 100
_MIN_RELATIVE_IMPROVEMENT = 1e-4
_EPOCHS_BEFORE_DECAY, _EPOCHS_BEFORE_STOP = 2, 8
"""Counts of consecutive epochs without improvement."""


@dataclass(frozen=True)
class _Objective:
    loss: Loss
    level_count: int
    response_scale: float

    def build_batch(self, rows: EncodedRows, start: int, stop: int) -> tuple[Loss, Array, Array, Array]:
        """The arguments of `Network.compute_loss`."""
        batch = rows.select_rows(slice(start, stop))
        response, weights = (batch.outcomes / (self.response_scale, 1)).T.astype(np.float32, order="C")
        return self.loss, batch.build_inputs(self.level_count), response, weights

    def compute_mean_loss(self, network: Network, rows: EncodedRows) -> float:
        spans = split_range(len(rows.outcomes), _MAX_BATCH_SIZE)
        return sum(network.compute_loss(*self.build_batch(rows, *span)) for span in spans) / rows.outcomes[:, 1].sum()


def fit_mlp(training: TrainingSet, encoding: Encoding, options: MlpOptions) -> MLP:
    # Constant features are left out, so that they do not change the initial weights.
    is_varying = [encoder.weight > 0 and encoder.low < encoder.high for encoder in encoding.numbers]
    varying = replace(encoding, numbers=tuple(e for e, keep in zip(encoding.numbers, is_varying, strict=True) if keep))
    target, rng = training.target, np.random.default_rng(options.seed)
    class_count = len(target.classes)
    sizes = [varying.width, *options.hidden_sizes, get_score_count(class_count)]
    network = _initialize_network(
        sizes, len(varying.numbers) + sum(len(e.levels) > 0 for e in encoding.categories), rng
    )
    if class_count:
        network.layers[-1][0] = training.compute_prior_scores()
    loss = {0: compute_squared_loss, 2: compute_logistic_loss}.get(class_count, compute_softmax_loss)
    with open_dataset(training, varying) as dataset, limit_blas_threads():
        sample = np.sort(rng.choice(dataset.row_count, min(dataset.row_count, dataset.chunk_size), replace=False))
        response = dataset.read_rows(sample).outcomes[:, 0]
        scale = 1.0 if class_count else math.sqrt(response @ response / len(response))
        held_out = _select_validation_rows(sample, response, dataset.row_count, options.validation, rng)
        objective = _Objective(loss, encoding.level_offsets[-1], scale or 1.0)
        losses, best_epoch = _run_epochs(network, sizes, dataset, held_out, objective, options, rng)

    layers = [layer.astype(np.float64) for layer in network.layers]
    first_layer = np.zeros((1 + encoding.width, sizes[1]))
    first_layer[np.array([True, *is_varying, *[True] * encoding.level_offsets[-1]])] = layers[0]
    if target.mean is not None:
        layers[-1] *= scale
        layers[-1][0] += target.mean
        losses *= 2 * scale**2
    return MLP(
        **training.get_model_fields(),
        encoding=encoding,
        options=options,
        layers=(first_layer, *layers[1:]),
        losses=losses,
        best_epoch=best_epoch,
    )


def _initialize_network(sizes: list[int], feature_count: int, rng: np.random.Generator) -> Network:
    """Normal weights of variance 1 / fan-in. The output layer is 0, so training starts from a constant model."""
    network = Network(sizes)
    for layer, fan_in in zip(network.layers[:-1], [feature_count, *sizes[1:]], strict=False):
        layer[1:] = rng.normal(0, max(fan_in, 1) ** -0.5, layer[1:].shape)
    return network


def _select_validation_rows(
    sample: Ints, response: Floats, row_count: int, fraction: float | None, rng: np.random.Generator
) -> Ints:
    """A systematic selection from `sample` in the order of `response`, so that it is stratified."""
    count = min(int((fraction or 0) * row_count), _MAX_VALIDATION_ROWS, len(sample) - 1)
    if count < _MIN_VALIDATION_ROWS:
        return sample[:0]
    order = np.lexsort((rng.random(len(sample)), response))
    return np.sort(sample[order[(2 * np.arange(count) + 1) * len(sample) // (2 * count)]])


def _run_epochs(
    network: Network,
    sizes: list[int],
    dataset: Dataset,
    held_out: Ints,
    objective: _Objective,
    options: MlpOptions,
    rng: np.random.Generator,
) -> tuple[Floats, int]:
    """Leave the best averaged parameters in `network`. Return `MLP.losses` and the epoch of those parameters."""
    row_count, validation = dataset.row_count - len(held_out), dataset.read_rows(held_out)
    batch_size = min(max(row_count // _BATCHES_PER_EPOCH, _MIN_BATCH_SIZE), _MAX_BATCH_SIZE)
    gradient, average, penalties = Network(sizes), Network(sizes), Network(sizes)
    for layer in penalties.layers:
        layer[1:] = options.penalty / row_count
    optimizer, best_parameters = Adam(network.parameters, options.learning_rate), network.parameters.copy()
    losses, best_loss, best_epoch, stalled_epoch_count = [], math.inf, 0, 0
    with show_progress("mlp_fit", None, "epochs") as advance, np.errstate(all="ignore"):
        for epoch in range(1, options.max_epochs + 1):
            total_loss = total_weight = 0.0
            for rows in dataset.iter_shuffled_chunks(held_out, rng):
                total_weight += rows.outcomes[:, 1].sum()
                for span in split_range(len(rows.outcomes), batch_size):
                    total_loss += network.backpropagate(*objective.build_batch(rows, *span), gradient)
                    optimizer.apply_gradient(
                        gradient.parameters / batch_size + penalties.parameters * network.parameters
                    )
                    # A moving average of the last steps removes most of the minibatch noise.
                    rate = max(10 / (optimizer.step_count + 9), 1 / _AVERAGED_STEPS)
                    average.parameters += rate * (network.parameters - average.parameters)
            if not (math.isfinite(total_loss) and np.isfinite(average.parameters).all()):
                raise DataError(f"mlp_fit: training diverged with learning_rate={options.learning_rate}. Lower it.")
            advance(1)
            check_interrupt()
            losses.append([total_loss / total_weight])
            if len(held_out):
                losses[-1].append(objective.compute_mean_loss(average, validation))
            loss = losses[-1][-1]
            stalled_epoch_count = 0 if loss < best_loss * (1 - _MIN_RELATIVE_IMPROVEMENT) else stalled_epoch_count + 1
            if loss < best_loss or not len(held_out):
                best_loss, best_epoch, best_parameters = min(loss, best_loss), epoch, average.parameters.copy()
            if options.validation is not None and stalled_epoch_count == _EPOCHS_BEFORE_STOP:
                break
            if len(held_out) and stalled_epoch_count and not stalled_epoch_count % _EPOCHS_BEFORE_DECAY:
                optimizer.learning_rate /= 2
    network.parameters[:] = best_parameters
    return np.array(losses), best_epoch
