"""Multi-pass solvers: logistic regression, and least squares with high-cardinality features."""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np
from scipy import linalg, optimize
from scipy.sparse.linalg import LinearOperator, cg

from polars_dm.core.arrays import Floats
from polars_dm.core.parallel import limit_blas_threads, parallel_map, split_range
from polars_dm.core.progress import show_progress
from polars_dm.core.storage import ArrayHandle
from polars_dm.models.contributions import get_score_count
from polars_dm.models.encoding import CategoricalEncoder
from polars_dm.models.learners import TrainingSet, cache_encoded_rows
from polars_dm.models.linear.least_squares import DesignMatrix, build_normal_equations, solve_normal_equations
from polars_dm.models.losses import Loss, compute_logistic_loss, compute_softmax_loss, compute_squared_loss
from polars_dm.stats.counts import count_by_keys
from polars_dm.stats.covariance import get_block_size

type Objective = Callable[[Loss, Floats], tuple[float, Floats]]
"""Maps the centered terms' weights to the total loss and its gradient in the uncentered weights."""

_MAX_ITERATIONS = 1_000
_GRADIENT_TOLERANCE = 1e-8
_SCORES_PER_BLOCK = 2**17
_RESIDUAL_TOLERANCE = 1e-9
_MAX_SHRINKAGE_ROUNDS = 10
_SHRINKAGE_TOLERANCE = 1e-3
_MAX_VARIANCE_RATIO = 1e12


class _Preconditioner:
    """The Cholesky factor of a block-diagonal Hessian: dense, then diagonal for high-cardinality levels."""

    def __init__(self, gram: Floats, design: DesignMatrix, curvature: float, penalties: Floats, row_count: int) -> None:
        self._dense_count = len(gram)
        hessian = gram * curvature
        hessian[np.diag_indices_from(hessian)] += penalties[: self._dense_count] + 1e-8 * row_count
        self._factor = linalg.cholesky(hessian / row_count, overwrite_a=True)
        level_totals = design.level_totals[self._dense_count - design.level_offset :]
        self._diagonal = np.sqrt((level_totals * curvature + penalties[self._dense_count :]) / row_count)[:, None]

    def multiply_factor(self, values: Floats) -> Floats:
        return np.vstack([self._factor @ values[: self._dense_count], values[self._dense_count :] * self._diagonal])

    def solve_factor(self, values: Floats, *, transpose: bool = False) -> Floats:
        dense = linalg.solve_triangular(self._factor, values[: self._dense_count], int(transpose), check_finite=False)
        return np.vstack([dense, values[self._dense_count :] / self._diagonal])


@contextmanager
def _open_objective(training: TrainingSet, design: DesignMatrix) -> Iterator[Objective]:
    """Cache the encoded rows, so that each call of the objective is one pass over them."""
    with (
        cache_encoded_rows(training.source, design.encode_rows, len(design.columns)) as partitions,
        show_progress("linear_fit", None, "passes") as advance,
        limit_blas_threads(),
    ):

        def evaluate_loss(loss: Loss, weights: Floats) -> tuple[float, Floats]:
            evaluate = partial(_compute_loss_and_gradient, design, loss, design.uncenter_weights(weights))
            total = partitions.map_reduce(evaluate, operator.add)
            advance(1)
            return total[0], total[1:].reshape(weights.shape)

        yield evaluate_loss


def _build_penalties(design: DesignMatrix, penalty: float) -> Floats:
    """The penalty of each term. The intercept has none."""
    return np.append(0, np.full(design.encoding.width, penalty))


def fit_logistic(training: TrainingSet, design: DesignMatrix, penalty: float) -> Floats:
    """Minimize the penalized log loss by L-BFGS, preconditioned so that the dense terms are uncorrelated."""
    class_count, row_count = len(training.target.classes), training.row_count
    shape = (1 + design.encoding.width, get_score_count(class_count))
    if class_count == 1:
        return np.zeros(shape)
    penalties = _build_penalties(design, penalty)
    gram, _ = build_normal_equations(training, design.drop_high_cardinality())
    preconditioner = _Preconditioner(gram, design, 1 / max(class_count, 4), penalties, row_count)
    start = np.zeros(shape)
    start[0] = training.compute_prior_scores()
    log_loss = compute_logistic_loss if class_count == 2 else compute_softmax_loss

    with _open_objective(training, design) as objective:

        def evaluate_position(position: Floats) -> tuple[float, Floats]:
            weights = preconditioner.solve_factor(position.reshape(shape))
            loss, uncentered_gradient = objective(log_loss, weights)
            penalty_gradient = penalties[:, None] * weights
            gradient = design.center_sums(uncentered_gradient) + penalty_gradient
            loss += (penalty_gradient * weights).sum() / 2
            return loss / row_count, preconditioner.solve_factor(gradient, transpose=True).ravel() / row_count

        options = {"maxiter": _MAX_ITERATIONS, "gtol": _GRADIENT_TOLERANCE, "ftol": 0, "maxcor": 20}
        position = preconditioner.multiply_factor(start).ravel()
        result = optimize.minimize(evaluate_position, position, jac=True, method="L-BFGS-B", options=options)
    return design.uncenter_weights(preconditioner.solve_factor(result.x.reshape(shape)))


def fit_sparse_least_squares(training: TrainingSet, design: DesignMatrix, penalty: float, *, shrink: bool) -> Floats:
    """Least squares by conjugate gradients. With `shrink`, high-cardinality levels are random effects."""
    dense, row_count = design.drop_high_cardinality(), training.row_count
    gram, response_products = build_normal_equations(training, dense)
    penalties, weights = _build_penalties(design, penalty), np.zeros((1 + design.encoding.width, 1))
    sparse_encoders = design.encoding.categories[len(dense.encoding.categories) :]
    level_slices = design.encoding.get_level_slices(design.level_offset)[len(dense.encoding.categories) :]
    totals = np.append(np.zeros(design.level_offset), design.level_totals)
    noise_scales = _compute_noise_scales(training, design, sparse_encoders) if shrink else []

    with _open_objective(training, design) as objective:
        response_std = np.sqrt(2 * objective(compute_squared_loss, weights)[0] / row_count)
        tolerance = _RESIDUAL_TOLERANCE * response_std
        # Starting from the dense fit attributes to the dense terms any effect collinear with the levels.
        weights[: len(gram), 0] = solve_normal_equations(training, dense, gram, response_products, penalty)
        previous_factors = np.full(len(totals) - len(gram), np.inf)
        for _ in range(_MAX_SHRINKAGE_ROUNDS if shrink else 1):
            loss, gradient = objective(compute_squared_loss, weights)
            if shrink:
                effects = design.uncenter_weights(weights)
                for levels, scales in zip(level_slices, noise_scales, strict=True):
                    penalties[levels] = scales * _estimate_variance_ratio(
                        totals[levels], scales, effects[levels, 0], gradient[levels, 0], 2 * loss, row_count
                    )
                factors = totals[len(gram) :] / (totals[len(gram) :] + penalties[len(gram) :])
                if np.abs(factors - previous_factors).max() < _SHRINKAGE_TOLERANCE:
                    break
                previous_factors = factors
            gradient = design.center_sums(gradient) + penalties[:, None] * weights
            preconditioner = _Preconditioner(gram, design, 1.0, penalties, row_count)
            weights -= _solve_hessian(objective, design, penalties, preconditioner, gradient, row_count, tolerance)
    weights[0] += training.target.mean
    return design.uncenter_weights(weights)


def _compute_noise_scales(
    training: TrainingSet, design: DesignMatrix, encoders: Sequence[CategoricalEncoder]
) -> list[Floats]:
    """Each level's total weight divided by its Kish effective sample size; 1 without relative weights."""
    weight, frequency = training.weight, training.frequency
    if weight is None or weight is frequency:
        return [np.ones(len(encoder.rows)) for encoder in encoders]
    key_sets = [{"code": encoder.encode_levels(design.columns)} for encoder in encoders]
    tables = count_by_keys(training.source, key_sets, weight**2 if frequency is None else weight**2 / frequency)
    return [
        table.drop_nulls("code").sort("code")["count"].to_numpy() / encoder.rows
        for table, encoder in zip(tables, encoders, strict=True)
    ]


def _estimate_variance_ratio(
    totals: Floats, noise_scales: Floats, effects: Floats, gradient: Floats, residual_squares: float, row_count: int
) -> float:
    """The ratio of noise variance to effect variance for one feature, which is its optimal ridge penalty.

    It is estimated by one-way ANOVA of the residuals with the feature's current `effects` added back.
    """
    noise = max(residual_squares - (gradient**2 / totals).sum(), 0) / max(row_count - noise_scales.sum(), 1)
    signal = (totals @ (effects - gradient / totals) ** 2 - noise_scales.sum() * noise) / totals.sum()
    return float(noise / signal) if signal > noise / _MAX_VARIANCE_RATIO else _MAX_VARIANCE_RATIO


def _solve_hessian(
    objective: Objective,
    design: DesignMatrix,
    penalties: Floats,
    preconditioner: _Preconditioner,
    gradient: Floats,
    row_count: int,
    tolerance: float,
) -> Floats:
    """Solve `H @ step = gradient` for the penalized squared loss by preconditioned conjugate gradients."""

    def multiply_hessian(position: Floats) -> Floats:
        direction = preconditioner.solve_factor(position.reshape(-1, 1))
        # Against a response of 0, the gradient is the Gram matrix times the weights.
        _, product = objective(lambda scores, response: compute_squared_loss(scores, 0 * response), direction)
        product = design.center_sums(product) + penalties[:, None] * direction
        return preconditioner.solve_factor(product, transpose=True).ravel() / row_count

    hessian = LinearOperator((len(gradient),) * 2, multiply_hessian, dtype=np.float64)
    right_side = preconditioner.solve_factor(gradient, transpose=True).ravel() / row_count
    step, _ = cg(hessian, right_side, rtol=0, atol=tolerance, maxiter=_MAX_ITERATIONS)
    return preconditioner.solve_factor(step[:, None])


def _compute_loss_and_gradient(design: DesignMatrix, loss: Loss, weights: Floats, handles: list[ArrayHandle]) -> Floats:
    """The total `loss` of a partition, followed by its gradient in the uncentered weights."""
    arrays = [handle.open() for handle in handles]
    level_offset, score_count = design.level_offset, weights.shape[1]

    def evaluate_block(span: tuple[int, int]) -> Floats:
        values, levels, outcomes = (array[slice(*span)] for array in arrays)
        scores = weights[1:level_offset].T @ values.T
        scores += weights[0][:, None]
        indicators = design.build_indicators(levels) if len(weights) > level_offset else None
        if indicators is not None:
            scores += (indicators @ weights[level_offset:]).T
        losses, gradients = loss(scores, outcomes[:, 0])
        if design.weight is not None:
            losses *= outcomes[:, 1]
            gradients *= outcomes[:, 1]
        by_level = [] if indicators is None else (indicators.T @ gradients.T).ravel()
        return np.concatenate([[losses.sum()], gradients.sum(axis=1), (gradients @ values).T.ravel(), by_level])

    # A block's scores should fit the CPU cache, but be larger than its copy of the gradient.
    block_size = max(min(get_block_size(len(design.columns) + 4), _SCORES_PER_BLOCK // score_count), len(weights))
    blocks = split_range(len(arrays[0]), block_size)
    total = np.zeros(1 + weights.size)
    for start, stop in split_range(len(blocks), 64):
        total += sum(parallel_map(evaluate_block, blocks[start:stop], calls_polars=False))
    return total
