"""Post-processing of a classifier's probabilities, as native expressions."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from polars_dm.core.arrays import TIE_TOLERANCE, Floats
from polars_dm.core.columns import col, make_temporary_prefix
from polars_dm.core.expressions import ExpressionBuilder, lookup
from polars_dm.core.frame_tracing import TracedFrame
from polars_dm.core.polars_compat import find_interval_index
from polars_dm.core.serialization import Serializable, check_invariant
from polars_dm.core.typed_column import TypedColumn
from polars_dm.models.base import Model, PredictionExpressions, PredictOptions
from polars_dm.models.invariants import check_array
from polars_dm.models.linear_scores import build_argmax

MIN_PROBABILITY = float(np.finfo(np.float64).eps)
"""Probabilities are clipped to this distance from 0 and 1 before a logarithm."""

_MAX_EXPONENT = 700.0
"""SQL engines raise an error when `exp` overflows or underflows."""


class ProbabilityTransform(Serializable, ABC):
    """A saved, elementwise map from class probabilities to class probabilities."""

    @abstractmethod
    def check_class_count(self, class_count: int) -> None:
        """Raise `ModelFileError` unless the transform applies to `class_count` classes."""

    @abstractmethod
    def transform_probabilities(self, builder: ExpressionBuilder, probabilities: Sequence[pl.Expr]) -> list[pl.Expr]:
        """Map `probabilities`, which are references in `builder`, in the order of the model's classes."""


def normalize_probabilities(builder: ExpressionBuilder, scores: Sequence[pl.Expr]) -> list[pl.Expr]:
    """Non-negative `scores` divided by their sum, or the uniform distribution where that is 0."""
    scores = builder.bind(scores)
    [total] = builder.bind([pl.sum_horizontal(scores)])
    return [pl.when(total > 0).then(score / total).otherwise(1 / len(scores)) for score in scores]


class Calibrator(Serializable, ABC):
    """A function from one class's probability to its calibrated probability."""

    @abstractmethod
    def calibrate_probability(self, builder: ExpressionBuilder, probability: pl.Expr) -> pl.Expr: ...


@dataclass(frozen=True, eq=False)
class IsotonicCalibrator(Calibrator, tag="isotonic_calibrator"):
    """Linear interpolation of `values` between ascending `knots`, constant outside them."""

    knots: Floats
    values: Floats

    def __post_init__(self) -> None:
        for name, array in (("knots", self.knots), ("values", self.values)):
            check_array(name, array, (max(self.knots.size, 1),), "non-negative")
            check_invariant(array.max() <= 1, f"{name} must be at most 1")
        check_invariant((np.diff(self.knots) > 0).all(), "knots must be strictly ascending")

    def calibrate_probability(self, builder: ExpressionBuilder, probability: pl.Expr) -> pl.Expr:
        [index] = builder.bind([find_interval_index(probability, pl.Series(self.knots))])
        # Interval i ends at knot i. The first and the last interval are unbounded, with a slope of 0.
        knots, values = np.r_[-1.0, self.knots, 2.0], np.pad(self.values, 1, "edge")
        start, width, base, rise = (
            lookup(pl.Series(table), index) for table in (knots[:-1], np.diff(knots), values[:-1], np.diff(values))
        )
        return (base + rise * ((probability - start) / width)).clip(0.0, 1.0)


@dataclass(frozen=True, eq=False)
class SigmoidCalibrator(Calibrator, tag="sigmoid_calibrator"):
    """Platt scaling: a linear function of the log odds."""

    slope: float
    intercept: float

    def __post_init__(self) -> None:
        check_array("slope and intercept", np.array([self.slope, self.intercept]), (2,))

    def calibrate_probability(self, builder: ExpressionBuilder, probability: pl.Expr) -> pl.Expr:
        [clipped] = builder.bind([probability.clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY)])
        exponent = (clipped / (1.0 - clipped)).log() * -self.slope - self.intercept
        return 1.0 / (1.0 + exponent.clip(-_MAX_EXPONENT, _MAX_EXPONENT).exp())


@dataclass(frozen=True, eq=False)
class Calibration(ProbabilityTransform, tag="calibration"):
    """One-vs-rest calibration: a calibrator for each class or, with two classes, for the second."""

    calibrators: tuple[Calibrator, ...]

    def check_class_count(self, class_count: int) -> None:
        expected = 1 if class_count == 2 else class_count
        check_invariant(
            class_count > 1 and len(self.calibrators) == expected,
            f"calibrators has length {len(self.calibrators)}, but the model has {class_count} classes",
        )

    def transform_probabilities(self, builder: ExpressionBuilder, probabilities: Sequence[pl.Expr]) -> list[pl.Expr]:
        pairs = zip(self.calibrators, probabilities[-len(self.calibrators) :], strict=True)
        calibrated = [calibrator.calibrate_probability(builder, probability) for calibrator, probability in pairs]
        if len(probabilities) > 2:
            return normalize_probabilities(builder, calibrated)
        [positive] = builder.bind(calibrated)
        return [1.0 - positive, positive]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PostprocessedModel(Model):
    """A classifier whose probabilities pass through `transforms`. It predicts the most probable class of the result."""

    model: Model
    transforms: tuple[ProbabilityTransform, ...]

    @property
    def _supports_explain(self) -> bool:  # type: ignore[override]
        return self.model._supports_explain

    def transform_probabilities(self, builder: ExpressionBuilder, probabilities: Sequence[pl.Expr]) -> list[pl.Expr]:
        """The `probabilities` of `model` after all transforms, as references in `builder`."""
        result = builder.bind(probability.cast(pl.Float64) for probability in probabilities)
        for transform in self.transforms:
            result = builder.bind(transform.transform_probabilities(builder, result))
        return result

    def _build_prediction(
        self, frame: pl.LazyFrame, columns: Sequence[TypedColumn], options: PredictOptions, temporary_prefix: str
    ) -> PredictionExpressions:
        raw = self.model._build_prediction(frame, columns, replace(options, proba=True), temporary_prefix)
        builder = ExpressionBuilder(f"{temporary_prefix}postprocessed")
        probabilities = self.transform_probabilities(builder, raw.probabilities)
        # Isotonic values often tie, and rounding in the model must not decide between them.
        prediction = build_argmax(builder, probabilities, pl.max_horizontal(probabilities) - TIE_TOLERANCE)
        return replace(raw, frame=builder.build_frame(raw.frame), prediction=prediction, probabilities=probabilities)

    def _validate_loaded(self) -> None:
        self.model._validate_loaded()
        super()._validate_loaded()

    def expr(self) -> pl.Expr:
        prefix = make_temporary_prefix(self.features)
        schema = {feature.name: feature.field.dtype for feature in self.inputs}

        def add_prediction(frame: pl.LazyFrame) -> pl.LazyFrame:
            outputs = self._build_prediction(
                frame, self._read_features_without_schema(), PredictOptions(native=True), prefix
            )
            return outputs.frame.with_columns(self._decode_prediction(outputs.prediction).alias(prefix))

        names, function = TracedFrame(pl.DataFrame(schema=schema)).apply(add_prediction).build_function(prefix)
        return function.apply(map(col, names)).alias("prediction")


def postprocess_model(model: Model, transforms: tuple[ProbabilityTransform, ...]) -> Model:
    """`model` with `transforms` applied to its probabilities, in order."""
    if not transforms:
        return model
    for transform in transforms:
        transform.check_class_count(len(model.classes))
    return PostprocessedModel(
        inputs=model.inputs, output=model.output, n_rows=model.n_rows, model=model, transforms=transforms
    )
