"""Fitting a `Calibration` to the held-out probabilities that an evaluation accumulated."""

from dataclasses import replace
from typing import Literal

import numpy as np
lazy from scipy.optimize import isotonic_regression

from polars_dm.core.arrays import Floats
from polars_dm.core.errors import DataError, OptionError
from polars_dm.core.lineage import Lineage
from polars_dm.core.source import Source
from polars_dm.models.base import Predictor
from polars_dm.models.probabilities import (
    MIN_PROBABILITY,
    Calibration,
    Calibrator,
    IsotonicCalibrator,
    SigmoidCalibrator,
)
from polars_dm.models.weights import WeightColumns
from polars_dm.workflow.cross_validation import FoldSplitter, cross_validate
from polars_dm.workflow.evaluation.evaluator import evaluate_model
from polars_dm.workflow.evaluation.report import Evaluation
from polars_dm.workflow.evaluation.roc import RocCurve
from polars_dm.workflow.inference import Inference
from polars_dm.workflow.pipeline import Pipeline
from polars_dm.workflow.plan import Plan

type CalibrationMethod = Literal["isotonic", "sigmoid"]

_OPERATION = "calibrate_model"
_MAX_NEWTON_ITERATIONS = 100
_MIN_STEP_SIZE = 1e-10
_LOSS_TOLERANCE = 1e-14


def calibrate_predictor(
    source: Source, lineage: Lineage, predictor: Predictor, method: CalibrationMethod, weights: WeightColumns
) -> Pipeline:
    """`predictor`, calibrated on the rows of `source`. An earlier calibration is replaced."""
    pipeline = Inference.from_predictor(_OPERATION, predictor).pipeline
    transforms = tuple(item for item in pipeline.probability_transforms if not isinstance(item, Calibration))
    pipeline = replace(pipeline, probability_transforms=transforms)
    _check_classifier(pipeline)
    return _append_calibration(pipeline, evaluate_model(source, lineage, pipeline, None, weights), method)


def calibrate_plan(
    source: Source, lineage: Lineage, plan: Plan, method: CalibrationMethod, splitter: FoldSplitter
) -> Pipeline:
    """`plan`, fitted on all rows of `source` and calibrated on its out-of-fold probabilities."""
    source = source.materialize()
    report = cross_validate(source, lineage, plan, splitter)
    pipeline = plan.fit_pipeline(splitter.drop_fold_column(source), lineage)
    _check_classifier(pipeline)
    return _append_calibration(pipeline, report, method)


def _check_classifier(pipeline: Pipeline) -> None:
    if pipeline.model is None or len(pipeline.model.classes) < 2:
        raise OptionError(f"{_OPERATION}: model must be a classifier with at least two classes.")


def _append_calibration(pipeline: Pipeline, report: Evaluation, method: CalibrationMethod) -> Pipeline:
    classes = Inference.from_predictor(_OPERATION, pipeline).model.classes
    accumulator = report._get_classification(_OPERATION)
    if absent := [label for label in classes if label not in accumulator.class_counts]:
        raise DataError(
            f"{_OPERATION}: no held-out row has the class {absent[0]!r}, so its probability would always be 0. "
            "Calibrate on rows of every class, as train_test_split(stratify=) gives."
        )
    fit_calibrator = _fit_isotonic if method == "isotonic" else _fit_sigmoid
    labels = classes[1:] if len(classes) == 2 else classes
    calibration = Calibration(tuple(fit_calibrator(accumulator.pool_curves(label)) for label in labels))
    return replace(pipeline, probability_transforms=(*pipeline.probability_transforms, calibration))


def _fit_isotonic(curve: RocCurve) -> Calibrator:
    weights = curve.positive_weights + curve.negative_weights
    result = isotonic_regression(curve.positive_weights / weights, weights=weights)
    # The function is constant within a block, so its first and last points define it.
    indices = np.union1d(result.blocks[:-1], result.blocks[1:] - 1)
    knots, distinct = np.unique(curve.decode_probabilities()[indices], return_index=True)
    return IsotonicCalibrator(knots, result.x[indices[distinct]].clip(0, 1))


def _fit_sigmoid(curve: RocCurve) -> Calibrator:
    """Logistic regression on the log odds, by Newton's method with backtracking."""
    probabilities = curve.decode_probabilities().clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY)
    log_odds = np.log(probabilities / (1 - probabilities))
    positives, negatives = curve.positive_weights, curve.negative_weights
    positive_total, negative_total = positives.sum(), negatives.sum()
    # Platt's smoothed targets keep the optimum finite when the classes are separable.
    targets = positives * ((positive_total + 1) / (positive_total + 2)) + negatives / (negative_total + 2)
    weights, targets = (values / (positive_total + negative_total) for values in (positives + negatives, targets))
    # Centering makes the slope 0, and not arbitrary, when all probabilities are equal.
    center = weights @ log_odds if log_odds[0] < log_odds[-1] else log_odds[0]
    design = np.stack([log_odds - center, np.ones(len(log_odds))])

    def compute_loss(parameters: Floats) -> tuple[float, Floats]:
        """The mean log loss, and the calibrated probabilities."""
        scores = parameters @ design
        softplus = np.maximum(scores, 0) + np.log1p(np.exp(-np.abs(scores)))
        return weights @ softplus - targets @ scores, np.exp(scores - softplus)

    parameters = np.array([0.0, np.log((positive_total + 1) / (negative_total + 1))])
    loss, fitted = compute_loss(parameters)
    for _ in range(_MAX_NEWTON_ITERATIONS):
        gradient = design @ (weights * fitted - targets)
        step = np.linalg.lstsq(design * (weights * fitted * (1 - fitted)) @ design.T, gradient)[0]
        if gradient @ step < _LOSS_TOLERANCE:
            break
        step_size = 1.0
        while (trial := compute_loss(parameters - step_size * step))[0] > loss and step_size > _MIN_STEP_SIZE:
            step_size /= 2
        parameters, (loss, fitted) = parameters - step_size * step, trial
    slope, intercept = parameters.tolist()
    return SigmoidCalibrator(slope, float(intercept - slope * center))
