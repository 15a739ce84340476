"""A fitted multilayer perceptron, and its options."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from polars_dm.core.arrays import Floats
from polars_dm.core.expressions import ExpressionBuilder
from polars_dm.core.hashing import check_seed
from polars_dm.core.serialization import check_invariant
from polars_dm.core.typed_column import TypedColumn
from polars_dm.core.validation import check_integer, check_number, raise_invalid_option
from polars_dm.models.base import PredictionExpressions, PredictOptions
from polars_dm.models.batches import map_feature_batches
from polars_dm.models.contributions import get_score_count
from polars_dm.models.invariants import check_array
from polars_dm.models.linear_scores import build_classification, build_weighted_terms, sum_scores
from polars_dm.models.staged import StagedModel, StagedPrediction
from polars_dm.plot.ensembles import build_learning_curve_chart
lazy from polars_dm.models.mlp.prediction import compute_scores

MAX_Z_SCORE = 1e6
"""Standardized inputs are clipped to this, so that no activation overflows."""

_MAX_LAYERS, _MAX_UNITS = 8, 1_024
_MAX_UNROLLED_INPUTS = 4


@dataclass(frozen=True)
class MlpOptions:
    hidden_sizes: tuple[int, ...]
    max_epochs: int
    learning_rate: float
    penalty: float
    validation: float | None
    seed: int

    def __post_init__(self) -> None:
        operation = "mlp_fit"
        if not isinstance(self.hidden_sizes, tuple | list) or not 0 < len(self.hidden_sizes) <= _MAX_LAYERS:
            expected = f"a tuple of 1 to {_MAX_LAYERS} unit counts, such as (64,)"
            raise_invalid_option(operation, "hidden_sizes", self.hidden_sizes, expected)
        for size in self.hidden_sizes:
            check_integer(operation, "each of hidden_sizes", size, 1, _MAX_UNITS)
        object.__setattr__(self, "hidden_sizes", tuple(map(int, self.hidden_sizes)))
        check_integer(operation, "max_epochs", self.max_epochs, 1)
        check_number(operation, "learning_rate", self.learning_rate, 0, exclusive=True)
        check_number(operation, "penalty", self.penalty, 0, 1e12)
        if self.validation is not None:
            check_number(operation, "validation", self.validation, 0, 1, exclusive=True)
        check_seed(operation, self.seed)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MLP(StagedModel, tag="mlp"):
    """A multilayer perceptron with ReLU units, as `mlp_fit` returns it.

    Attributes
    ----------
    best_epoch
        The epoch whose weights the model has.
    """

    options: MlpOptions
    layers: tuple[Floats, ...]
    """Each of shape (1 + inputs, outputs), with the biases in row 0. The first inputs are the encoded columns."""
    losses: Floats
    """Shape (epochs, 1 or 2): the training loss and, if rows were held out, the validation loss."""
    best_epoch: int

    def __post_init__(self) -> None:
        super().__post_init__()
        check_invariant(self.output is not None, "an MLP needs a target")
        sizes = [self.encoding.width, *self.options.hidden_sizes, get_score_count(len(self.classes))]
        check_invariant(len(self.layers) == len(sizes) - 1, f"layers has {len(self.layers)} entries for {sizes} units")
        for layer, (input_size, output_size) in zip(self.layers, pairwise(sizes), strict=True):
            check_array("layers", layer, (1 + input_size, output_size))
        check_invariant(self.losses.shape[1:] in ((1,), (2,)), f"losses has shape {self.losses.shape}")
        check_invariant(1 <= self.best_epoch <= len(self.losses), f"best_epoch {self.best_epoch} was not run")

    def __repr__(self) -> str:
        kind = f"{len(self.classes)} classes" if self.classes else "regression"
        return f"MLP({self.target!r}: {kind}, {len(self.inputs)} features, hidden layers {self.options.hidden_sizes})"

    def scores(self) -> pl.DataFrame:
        """The learning curve: each epoch's log loss, or its mean squared error for a regression.

        `validation_loss` is null if no rows were held out.

        Examples
        --------
        >>> frame = pl.DataFrame({"x": [1, 2, 8, 9], "y": ["a", "a", "b", "b"]})
        >>> frame.dm.mlp_fit("y", max_epochs=3).scores().columns
        ['epoch', 'training_loss', 'validation_loss']
        """
        validation = self.losses[:, 1] if self.losses.shape[1] == 2 else None
        columns = {"training_loss": self.losses[:, 0], "validation_loss": validation}
        return pl.DataFrame({"epoch": np.arange(1, len(self.losses) + 1), **columns}).cast(
            {"validation_loss": pl.Float64}
        )

    def plot_learning_curve(self) -> Any:
        """An Altair chart of `scores`. It needs the `plot` extra.

        Examples
        --------
        >>> frame = pl.DataFrame({"x": [1, 2, 8, 9], "y": ["a", "a", "b", "b"]})
        >>> frame.dm.mlp_fit("y").plot_learning_curve().save("curve.html")
        """
        best_epoch = self.best_epoch if self.losses.shape[1] == 2 else None
        loss = "log_loss" if self.classes else "squared"
        return build_learning_curve_chart(str(self.target), self.scores(), loss, best_epoch)

    def _build_prediction(
        self, frame: pl.LazyFrame, columns: Sequence[TypedColumn], options: PredictOptions, temporary_prefix: str
    ) -> PredictionExpressions:
        if options.native:
            return super()._build_prediction(frame, columns, options, temporary_prefix)
        values, levels = self._encode_numbers(columns), self.encoding.encode_level_indices(columns)
        features = pl.struct(value.alias(f"x{index}") for index, value in enumerate([*values, *levels]))
        score_batch, score_count = partial(compute_scores, self.layers, len(values)), self.layers[-1].shape[1]
        frame, scores = map_feature_batches(frame, f"{temporary_prefix}scores", features, score_batch, score_count)
        builder = ExpressionBuilder(temporary_prefix)
        outputs = self._build_outputs(builder, scores, options.needs_probabilities)
        return PredictionExpressions(builder.build_frame(frame), *outputs)

    def _encode_numbers(self, columns: Sequence[TypedColumn]) -> list[pl.Expr]:
        return [encoder.encode_scaled(columns).clip(-MAX_Z_SCORE, MAX_Z_SCORE) for encoder in self.encoding.numbers]

    def _build_stages(
        self, builder: ExpressionBuilder, columns: Sequence[TypedColumn], proba: bool
    ) -> StagedPrediction:
        values = self._encode_numbers(columns)
        codes = [encoder.encode_levels(columns) for encoder in self.encoding.categories]
        effects = [self.layers[0][levels] for levels in self.encoding.get_level_slices(1 + len(values))]
        for layer in self.layers:
            as_array = len(values) > _MAX_UNROLLED_INPUTS
            terms = build_weighted_terms(builder, values, layer[1 : 1 + len(values)], as_array=as_array)
            scores = sum_scores(builder, terms, codes, effects, layer[0])
            values, codes, effects = [score.clip(lower_bound=0.0) for score in scores], [], []
        return self._build_outputs(builder, scores, proba)

    def _build_outputs(self, builder: ExpressionBuilder, scores: Sequence[pl.Expr], proba: bool) -> StagedPrediction:
        if self.classes:
            return build_classification(builder, scores, len(self.classes), proba)
        return StagedPrediction(scores[0])
