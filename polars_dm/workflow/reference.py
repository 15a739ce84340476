"""Recording the reference histograms of a fit, from a sample of its rows."""

import copy
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import polars as pl

from polars_dm.core.arrays import Floats
from polars_dm.core.columns import col, make_temporary_prefix
from polars_dm.core.dtypes import get_physical_dtype, get_physical_unit
from polars_dm.core.parallel import choose_engine
from polars_dm.core.row_sample import sample_evenly
from polars_dm.core.schema import Field
from polars_dm.core.source import Source
from polars_dm.core.typed_column import TypedColumn
from polars_dm.models.base import Learner, Model, PredictOptions
from polars_dm.models.ensemble.model import Forest
from polars_dm.models.features import Feature
from polars_dm.models.neighbors.model import NearestNeighbors
from polars_dm.models.reference import ReferenceHistogram, ReferenceHistograms
from polars_dm.preprocess.transformation.date_parts import CLOCK_PARTS, FittedDateParts
from polars_dm.workflow.inference import Inference
from polars_dm.workflow.pipeline import Pipeline

_BIN_COUNT = 10
_MIN_LEVEL_ROWS, _MIN_LEVEL_FRACTION = 5, 0.005
_BUCKET_COUNT = 8
"""The number of bins for the other levels, if those have over `1 / _BIN_COUNT` of the rows."""
_HORIZON_SECONDS = 100 * 365 * 86_400


def get_expected_range(feature: Feature) -> tuple[float, float] | None:
    """The training range in physical values. That of a date extends 100 years, since later dates are no drift."""
    if feature.low is None or feature.high is None:
        return None
    if not isinstance(feature.field.dtype, pl.Date | pl.Datetime):
        return feature.low, feature.high
    return feature.low, min(feature.high + int(_HORIZON_SECONDS / get_physical_unit(feature.field.dtype)), 2**63 - 1)


def list_derived_features(pipeline: Pipeline, raw_names: Collection[str]) -> list[Feature]:
    """The model's other features. Calendar parts lose their range, because they change as time passes."""
    assert pipeline.model is not None
    calendar_names = {
        name
        for step in pipeline.steps
        if isinstance(step, FittedDateParts)
        for name, _, part in step.list_outputs()
        if part not in CLOCK_PARTS
    }
    return [
        Feature(feature.field, feature.missing_rate) if feature.name in calendar_names else feature
        for feature in pipeline.model.inputs
        if feature.name not in raw_names
    ]


def _memorizes_rows(model: Model) -> bool:
    """Whether `model` spreads its outputs far more on training rows, so that only coarse bins are comparable."""
    return isinstance(model, Forest | NearestNeighbors)


def build_monitored_prediction(model: Model, frame: pl.LazyFrame) -> tuple[pl.LazyFrame, Field, TypedColumn]:
    """The frame that computes the monitored output of `model`, and that output's field and values.

    The output is the second of two classes' probability, and otherwise the prediction.
    """
    uses_probability = len(model.classes) == 2 and not _memorizes_rows(model)
    prefix, columns = make_temporary_prefix(frame.collect_schema()), model._read_features("drift", frame)
    outputs = model._build_prediction(frame, columns, PredictOptions(proba=uses_probability), prefix)
    values = outputs.probabilities[1] if uses_probability else outputs.prediction
    is_index = not uses_probability and (model.output is None or bool(model.classes))
    # Rounding keeps a value that many rows share in one bin, whichever engine computes it.
    values = values.cast(pl.Float32).cast(pl.Float64).alias(f"{prefix}monitored")
    field = Field("prediction", pl.Float64(), "nominal" if is_index else "continuous")
    return outputs.frame.with_columns(values), field, TypedColumn(field.name, col(f"{prefix}monitored"), field.dtype)


def _choose_bins(field: Field, values: pl.Series, weights: Floats, quantile_count: int) -> tuple[pl.Series, int]:
    """The `cuts` for a sample of physical values or levels, and the number of bins."""
    table = pl.DataFrame({"value": values, "weight": weights}).drop_nulls().group_by("value").sum().sort("value")
    distinct, totals = table["value"].alias(""), table["weight"].to_numpy()
    if field.kind != "continuous":
        frequent = np.argsort(-totals, kind="stable")[:_BIN_COUNT]
        frequent = np.sort(frequent[totals[frequent] >= max(_MIN_LEVEL_ROWS, _MIN_LEVEL_FRACTION * totals.sum())])
        has_long_tail = totals.sum() - totals[frequent].sum() > totals.sum() / _BIN_COUNT
        return distinct.gather(frequent), len(frequent) + (_BUCKET_COUNT if has_long_tail else 1) + 1
    if len(distinct) < 2:
        return distinct.clear(), 2
    # The boundary nearest each quantile, so that a value with most of the rows is still separated from the rest.
    fractions, quantiles = np.cumsum(totals)[:-1] / totals.sum(), np.arange(1, quantile_count) / quantile_count
    indices = np.unique(np.abs(fractions - quantiles[:, None]).argmin(axis=1))
    return distinct.gather(indices), len(indices) + 2


def _get_fixed_cuts(feature: Feature) -> pl.Series | None:
    """The edges of a feature whose quantiles change as time passes: its expected range, if it has one."""
    dtype, bounds = feature.field.dtype, get_expected_range(feature)
    if feature.field.kind != "continuous" or (bounds and not isinstance(dtype, pl.Date | pl.Datetime)):
        return None
    return pl.Series([max(bounds[0] - 1, -(2**63)), bounds[1]] if bounds else [], dtype=get_physical_dtype(dtype))


def _build_histogram(
    field: Field, values: pl.Series, weights: Floats, fixed_cuts: pl.Series | None, quantile_count: int = _BIN_COUNT
) -> ReferenceHistogram:
    rows, column = values.to_frame("value"), TypedColumn(field.name, pl.col("value"), values.dtype)
    if fixed_cuts is None:
        keys = column.to_finite_physical() if field.kind == "continuous" else column.to_levels()
        cuts, bin_count = _choose_bins(field, rows.select(keys).to_series(), weights, quantile_count)
    else:
        cuts, bin_count = fixed_cuts, len(fixed_cuts) + 2
    histogram = ReferenceHistogram(field, cuts, np.ones(bin_count))
    indices = rows.select(histogram.build_bin_index(column).fill_null(bin_count - 1)).to_series()
    return replace(histogram, counts=np.bincount(indices, weights, bin_count))


def build_histograms(rows: pl.DataFrame, features: Sequence[Feature], weights: Floats) -> list[ReferenceHistogram]:
    """The histogram of each of `features` in a sample of `rows`, which occur `weights` times."""
    return [
        _build_histogram(feature.field, rows.get_column(feature.name), weights, _get_fixed_cuts(feature))
        for feature in features
    ]


def _describe_sample(pipeline: Pipeline, rows: pl.DataFrame, frequency: str | None) -> ReferenceHistograms:
    assert pipeline.model is not None
    weights = np.ones(rows.height) if frequency is None else rows.get_column(frequency).cast(pl.Float64).to_numpy()
    inference = Inference.from_predictor("drift", pipeline)
    prepared = inference.prepare_features(rows.lazy()).collect(engine=choose_engine())
    derived = list_derived_features(pipeline, {feature.name for feature in pipeline.inputs})
    features = *build_histograms(rows, pipeline.inputs, weights), *build_histograms(prepared, derived, weights)
    frame, field, column = build_monitored_prediction(pipeline.model, prepared.lazy())
    predictions = frame.select(column.expr).collect(engine=choose_engine()).to_series()
    quantile_count = 2 if _memorizes_rows(pipeline.model) else _BIN_COUNT
    return ReferenceHistograms(features, _build_histogram(field, predictions, weights, None, quantile_count))


class _DeferredHistograms(ReferenceHistograms):
    """Computed when `drift`, `save` or pickling first reads them, so that a fit pays only for its sample."""

    def __init__(self, compute: Callable[[], ReferenceHistograms]) -> None:
        self._compute = compute

    @cached_property
    def _result(self) -> ReferenceHistograms:
        return self._compute()

    @property
    def features(self) -> tuple[ReferenceHistogram, ...]:
        return self._result.features

    @property
    def prediction(self) -> ReferenceHistogram | None:
        return self._result.prediction

    def __reduce__(self) -> tuple[Any, ...]:
        return ReferenceHistograms, (self.features, self.prediction)


def record_histograms[Fitted: Model | Pipeline](fitted: Fitted, source: Source, learner: Learner) -> Fitted:
    """`fitted` with the histograms of `source`, the rows on which `learner` and any steps were fitted."""
    pipeline = fitted if isinstance(fitted, Pipeline) else Pipeline((), fitted)
    assert pipeline.model is not None
    schema, names = source.schema, [feature.name for feature in (*pipeline.inputs, *pipeline.model.inputs)]
    frequency = next((name for name in schema if name == getattr(learner, "frequency", None)), None)
    names += [] if frequency is None else [frequency]
    rows = sample_evenly(source, [name for name in dict.fromkeys(names) if name in schema])
    if frequency is not None:
        rows = rows.filter(TypedColumn.from_schema(schema, frequency).to_finite_float() > 0)
    if rows.is_empty():  # A stream that the fit consumed.
        return fitted
    # A copy skips the validation of `replace`, and avoids a reference cycle.
    result = copy.copy(fitted)
    object.__setattr__(result, "histograms", _DeferredHistograms(partial(_describe_sample, pipeline, rows, frequency)))
    return result
