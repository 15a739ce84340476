"""Random forests: independent trees on bootstrap samples, and their out-of-bag score."""

from itertools import batched

import numpy as np

from polars_dm.core.hashing import hash_array_with_seed
from polars_dm.core.parallel import get_thread_count
from polars_dm.core.progress import show_progress
from polars_dm.models.ensemble.model import Forest
from polars_dm.models.ensemble.options import EnsembleOptions
from polars_dm.models.ensemble.training.assembly import ModelAssembler
from polars_dm.models.ensemble.training.backends import Backend, create_backend, score_partitions
from polars_dm.models.ensemble.training.block import RowBlock
from polars_dm.models.ensemble.training.grower import TreeTask
from polars_dm.models.ensemble.training.loader import TrainingData
from polars_dm.models.ensemble.training.objective import Objective
from polars_dm.models.ensemble.training.sampling import NO_ROWS
from polars_dm.models.tree.kernels.dtypes import Array

PRIOR_WEIGHT = 0.1
"""The class priors count as this many trees, which keeps probabilities from being exactly 0 or 1."""

_TREES_PER_THREAD = 5


def fit_forest(data: TrainingData, objective: Objective, options: EnsembleOptions, memory_limit_bytes: int) -> Forest:
    assert options.n_trees is not None
    dataset, output_count, assembler = data.dataset, objective.get_parameter("output_count"), ModelAssembler(data)
    partitions, row_count = score_partitions(dataset, NO_ROWS, np.zeros(output_count + 1))
    backend = create_backend(dataset, partitions, objective, options.n_trees, memory_limit_bytes)
    del partitions
    seeds = hash_array_with_seed(np.arange(options.n_trees), options.seed)
    offsets = objective.sampler.choose_offsets(seeds, row_count).tolist()
    tasks = (
        TreeTask(0, seed, offset, options.max_leaves) for seed, offset in zip(seeds.tolist(), offsets, strict=True)
    )
    with show_progress("forest_fit", options.n_trees, " trees") as report_progress:
        for group in batched(tasks, _TREES_PER_THREAD * get_thread_count(), strict=False):
            assembler.add_trees(backend.grow_trees(group))
            report_progress(len(group))
    origin, scale, is_regression = (
        dataset.normalizer.target_origin,
        dataset.normalizer.target_scale,
        not len(data.target.classes),
    )
    prior_weight = 0.0 if is_regression else PRIOR_WEIGHT
    priors = data.class_weights / data.class_weights.sum() if output_count > 1 else np.array([data.target_mean])
    return Forest(
        **assembler.build_model_fields(origin + scale * objective.get_parameter("baseline"), scale),
        base_score=priors * prior_weight / (options.n_trees + prior_weight),
        leaf_scale=1 / (options.n_trees + prior_weight),
        options=options.describe_options(),
        oob_score=_compute_oob_score(backend, is_regression),
    )


def _compute_oob_score(backend: Backend, is_regression: bool) -> float | None:
    """The weighted accuracy or R² of the rows that a tree left out; `None` if it is undefined."""
    baseline, scale = backend.objective.get_parameter("baseline"), backend.objective.loss_scale

    def sum_errors(block: RowBlock) -> Array:
        """The scaled errors of the forest and of the reference: the mean, or a model that is always wrong."""
        rows = np.flatnonzero(block.scores[-1])
        predictions, targets = baseline + block.scores[:-1, rows] / block.scores[-1, rows], block.targets[rows]
        if is_regression:
            errors = np.array([targets - predictions[0], targets - baseline]) ** 2
        else:
            labels = predictions.argmax(axis=0) if len(predictions) > 1 else predictions[0] > 0.5
            errors = np.array([labels != targets, np.ones(len(rows))])
        weights = block.weights[rows] * scale if len(block.weights) else scale
        return np.rint(errors * weights).astype(np.int64) @ block.train_counts[rows].astype(np.int64)

    error, reference = backend.sum_blocks(sum_errors)
    return float(1 - error / reference) if reference else None
