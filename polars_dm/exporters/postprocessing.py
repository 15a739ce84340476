"""Calibration and other transforms of probabilities, and the inverse scaling of a target."""

from collections.abc import Sequence
from functools import singledispatch

import numpy as np
import polars as pl

from polars_dm.core.arrays import TIE_TOLERANCE
from polars_dm.core.errors import ExportError
from polars_dm.models.probabilities import (
    MIN_PROBABILITY,
    Calibration,
    Calibrator,
    IsotonicCalibrator,
    PostprocessedModel,
    ProbabilityTransform,
    SigmoidCalibrator,
)
from polars_dm.sql.query import Query, SqlColumn
from polars_dm.sql.registry import SqlPrediction, export_model
from polars_dm.sql.values import map_intervals
from polars_dm.workflow.labels import UnscaledModel


@singledispatch
def export_probability_transform(
    transform: ProbabilityTransform, query: Query, probabilities: Sequence[str]
) -> list[str]:
    """The transformed `probabilities`, which are bound DOUBLE values."""
    raise ExportError(f"{type(transform).__name__} has no SQL form")


def normalize_probabilities(query: Query, scores: Sequence[str]) -> list[str]:
    """Non-negative `scores` divided by their sum, or the uniform distribution where that is 0."""
    scores = list(map(query.bind, scores))
    total, uniform = query.bind(query.build_sum(scores)), query.format_literal(1 / len(scores))
    return [query.build_case([(f"{total} > 0", f"{score} / {total}")], uniform) for score in scores]


def _calibrate_probability(query: Query, calibrator: Calibrator, probability: str) -> str:
    literal = query.format_literal
    if isinstance(calibrator, SigmoidCalibrator):
        clipped = query.bind(query.clip_value(probability, MIN_PROBABILITY, 1 - MIN_PROBABILITY))
        log_odds = query.dialect.call("LN({0})", f"{clipped} / (1 - {clipped})")
        return query.build_sigmoid(f"{log_odds} * {literal(calibrator.slope)} + {literal(calibrator.intercept)}")
    if not isinstance(calibrator, IsotonicCalibrator):
        raise ExportError(f"{type(calibrator).__name__} has no SQL form")
    knots, values = np.r_[-1.0, calibrator.knots, 2.0], np.pad(calibrator.values, 1, "edge")
    segments = [
        literal(base) + f" + {literal(rise)} * (({probability} - {literal(start)}) / {literal(width)})" * bool(rise)
        for start, width, base, rise in zip(knots, np.diff(knots), values, np.diff(values), strict=False)
    ]
    value = map_intervals(query, SqlColumn(probability, pl.Float64()), calibrator.knots, segments)
    return query.clip_value(query.dialect.cast_to_double(value), 0.0, 1.0)


@export_probability_transform.register(Calibration)
def export_calibration(calibration: Calibration, query: Query, probabilities: Sequence[str]) -> list[str]:
    pairs = zip(calibration.calibrators, probabilities[-len(calibration.calibrators) :], strict=True)
    calibrated = [query.bind(_calibrate_probability(query, *pair)) for pair in pairs]
    return (
        normalize_probabilities(query, calibrated) if len(probabilities) > 2 else [f"1 - {calibrated[0]}", *calibrated]
    )


@export_model.register
def export_postprocessed_model(model: PostprocessedModel, query: Query, proba: bool) -> SqlPrediction:
    probabilities = export_model(model.model, query, True).probabilities
    for transform in model.transforms:
        bound = [query.bind(query.dialect.cast_to_double(value)) for value in probabilities]
        probabilities = export_probability_transform(transform, query, bound)
    probabilities = list(map(query.bind, probabilities))
    return SqlPrediction(query.build_argmax(probabilities, absolute=TIE_TOLERANCE), probabilities)


@export_model.register
def export_unscaled_model(model: UnscaledModel, query: Query, proba: bool) -> SqlPrediction:
    outputs = export_model(model.model, query, proba)
    if model.classes:
        return outputs
    # The inverse is linear. Its slope is measured over a wide range, where the offset's rounding is negligible.
    probes = pl.Series([0.0, 2.0**60, 1.0])
    offset, far, near = pl.select(model.invert_scaling(pl.lit(probes))).to_series()
    slope = (far - offset) / probes[1] if np.isfinite(far) else near - offset
    return SqlPrediction(f"({outputs.prediction}) * {query.format_literal(slope)} + {query.format_literal(offset)}")
