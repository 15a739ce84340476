"""Gradient boosting: rounds of trees, early stopping, and the average over inner folds."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from polars_dm.core.arrays import Floats
from polars_dm.core.errors import DataError
from polars_dm.core.hashing import hash_array_with_seed
from polars_dm.core.parallel import parallel_map
from polars_dm.core.progress import show_progress
from polars_dm.models.contributions import get_score_count
from polars_dm.models.ensemble.model import Boosting
from polars_dm.models.ensemble.options import EnsembleOptions
from polars_dm.models.ensemble.training.assembly import ModelAssembler
from polars_dm.models.ensemble.training.backends import Backend, PartitionedBackend, create_backend, score_partitions
from polars_dm.models.ensemble.training.block import RowBlock
from polars_dm.models.ensemble.training.dataset import Dataset
from polars_dm.models.ensemble.training.grower import GrownTree, TreeTask
from polars_dm.models.ensemble.training.loader import TrainingData
from polars_dm.models.ensemble.training.objective import Objective
from polars_dm.models.ensemble.training.quantiles import find_target_quantile
from polars_dm.models.ensemble.training.sampling import ALL_ROWS, NO_ROWS, Fold
from polars_dm.models.tree.kernels.dtypes import Array

MAX_ROUNDS = 2_000
STOPPING_ROUNDS = 15
"""Training stops once the validation loss has not improved in this many rounds."""
MIN_IMPROVEMENT, MIN_FOLD_IMPROVEMENT = 1e-4, 1e-3
"""As a fraction of the initial loss. A round costs more with inner folds, and their loss is noisier."""
FOLD_ROUND_FACTOR = 1.2
"""An average of models overfits later than each of them, so it keeps more rounds."""

_VALUES_PER_STEP = 2**22
_MAX_ROUNDS_PER_STEP = 10


@dataclass(eq=False)
class _Booster:
    """One sequence of rounds, trained on the rows outside one fold."""

    backend: Backend
    validation: PartitionedBackend | None
    train_row_count: int
    seed: int
    rounds: list[list[GrownTree]] = field(default_factory=list)
    losses: list[Floats] = field(default_factory=list)
    """The sums of the training and validation loss, before the first round and after each."""

    def _sum_rows(self, task: Callable[[RowBlock], Array]) -> Floats:
        backends = filter(None, (self.backend, self.validation))
        return sum((backend.sum_blocks(task) / backend.objective.loss_scale for backend in backends), np.zeros(2))

    def sum_weights(self) -> Floats:
        return self._sum_rows(RowBlock.sum_weights)

    def record_losses(self) -> None:
        """This also prepares the next round."""
        self.losses.append(self._sum_rows(RowBlock.update_predictions))

    def run_rounds(self, rounds: range, score_count: int, options: EnsembleOptions) -> None:
        seeds = hash_array_with_seed(np.arange(rounds.start * score_count, rounds.stop * score_count), self.seed)
        offsets = self.backend.objective.sampler.choose_offsets(seeds, self.train_row_count)
        samples = zip(seeds.tolist(), offsets.tolist(), strict=True)
        for max_leaves in map(options.get_max_leaves, rounds):
            tasks = [TreeTask(index, *next(samples), max_leaves) for index in range(score_count)]
            self.rounds.append(self.backend.grow_trees(tasks))
            if self.validation is not None:
                self.validation.add_trees(self.rounds[-1])
            self.record_losses()


def fit_boosting(
    data: TrainingData,
    objective: Objective,
    options: EnsembleOptions,
    validation: Dataset | None,
    memory_limit_bytes: int,
) -> Boosting:
    assert options.loss is not None
    base_scores, folds = _compute_base_scores(data, objective, options), _list_folds(options)
    boosters = []
    for fold, seed in zip(folds, hash_array_with_seed(np.arange(len(folds)), options.seed).tolist(), strict=True):
        partitions, row_count = score_partitions(data.dataset, fold, base_scores)
        if not row_count or (row_count == data.dataset.row_count and options.validation_fraction):
            raise DataError(
                f"boosting_fit: no row is left for {'validation' if row_count else 'training'}. "
                "Provide more rows with a target, change validation=, or set n_trees=."
            )
        backend = create_backend(data.dataset, partitions, objective, len(folds) * len(base_scores), memory_limit_bytes)
        validation_backend = None
        if validation is not None:
            partitions = score_partitions(validation, ALL_ROWS, base_scores)[0]
            validation_backend = PartitionedBackend(partitions, objective.with_dataset(validation), 0)
        del partitions
        boosters.append(_Booster(backend, validation_backend, row_count, seed))
    weights = np.sum([booster.sum_weights() for booster in boosters], axis=0)
    losses, best_round = _run_boosters(boosters, data, options)
    kept_count = len(losses) - 1 if options.n_trees else best_round
    if len(folds) > 1:
        kept_count = min(round(FOLD_ROUND_FACTOR * best_round), len(losses) - 1)
    assembler, normalizer = ModelAssembler(data), data.dataset.normalizer
    assembler.add_trees([tree for booster in boosters for trees in booster.rounds[:kept_count] for tree in trees])
    # Convert from normalized targets to the target's units.
    scale = normalizer.target_scale
    loss_scale = {"squared": scale**2, "absolute": 2 * scale}.get(options.loss, scale)
    is_poisson = options.loss == "poisson"
    curve: dict[str, Any] = {"round": np.arange(1, len(losses)), "train_loss": losses[1:, 0] * loss_scale / weights[0]}
    if weights[1]:
        curve["validation_loss"] = losses[1:, 1] * loss_scale / weights[1]
    return Boosting(
        **assembler.build_model_fields(0.0, 1.0 if is_poisson else scale),
        base_score=base_scores + np.log(scale) if is_poisson else normalizer.target_origin + scale * base_scores,
        leaf_scale=1 / len(folds),
        options=options.describe_options(),
        loss=options.loss,
        learning_curve=pl.DataFrame(curve),
        best_round=None if options.n_trees else best_round,
    )


def _compute_base_scores(data: TrainingData, objective: Objective, options: EnsembleOptions) -> Floats:
    """The constant scores that minimize the loss, in normalized units."""
    if options.loss == "log_loss":
        log_weights = np.log(data.class_weights)
        return (
            log_weights - log_weights.mean()
            if get_score_count(len(log_weights)) > 1
            else log_weights[-1:] - log_weights[0]
        )
    if objective.refits_leaves:
        return np.array([find_target_quantile(data.dataset, objective, data.target_mean)])
    return np.array([np.log(data.target_mean) if options.loss == "poisson" else data.target_mean])


def _list_folds(options: EnsembleOptions) -> list[Fold]:
    if count := options.fold_count:
        return [Fold(index / count, (index + 1) / count, options.seed) for index in range(count)]
    return [Fold(0, options.validation_fraction, options.seed) if options.validation_fraction else NO_ROWS]


def _run_boosters(boosters: list[_Booster], data: TrainingData, options: EnsembleOptions) -> tuple[Floats, int]:
    """Train in lockstep. Returns the total losses, from round 0, and the round with the best validation loss."""
    score_count, max_rounds = get_score_count(len(data.target.classes)), options.n_trees or MAX_ROUNDS
    round_values = data.dataset.row_count * len(data.binning.features) * score_count
    step = min(max(_VALUES_PER_STEP // round_values, 1), _MAX_ROUNDS_PER_STEP) if data.dataset.is_in_memory else 1
    map_boosters = partial(parallel_map, calls_polars=False) if data.dataset.is_in_memory else map

    def iter_losses() -> Iterator[Floats]:
        """A thread runs several rounds of a booster at once, unless they are slow enough to delay Ctrl-C."""
        for booster in boosters:
            booster.record_losses()
        for index in range(max_rounds + 1):
            if index > len(boosters[0].rounds):
                rounds = range(index - 1, min(index - 1 + step, max_rounds))
                list(
                    map_boosters(
                        partial(_Booster.run_rounds, rounds=rounds, score_count=score_count, options=options), boosters
                    )
                )
            yield sum((booster.losses[index] for booster in boosters), np.zeros(2))

    losses, improved_round, tolerance = [], 1, MIN_FOLD_IMPROVEMENT if options.fold_count else MIN_IMPROVEMENT
    with show_progress("boosting_fit", options.n_trees, " rounds") as report_progress:
        for index, sums in enumerate(iter_losses()):
            losses.append(sums)
            report_progress(index > 0)
            if options.n_trees or index <= 1:
                continue
            if sums[1] < losses[improved_round][1] - tolerance * losses[0][1]:
                improved_round = index
            if index - improved_round >= STOPPING_ROUNDS:
                break
    totals = np.array(losses)
    return totals, int(totals[1:, 1].argmin()) + 1
