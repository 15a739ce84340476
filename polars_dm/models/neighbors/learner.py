"""The options of `knn_fit`, its feature scaling and the selection of k."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import ClassVar

import numpy as np
import polars as pl

from polars_dm.core.arrays import TIE_TOLERANCE
from polars_dm.core.columns import col
from polars_dm.core.errors import LimitError, OptionError, translate_query_errors
from polars_dm.core.parallel import choose_engine
from polars_dm.core.source import Source, as_source
from polars_dm.core.typed_column import TypedColumn
from polars_dm.core.validation import check_choice
from polars_dm.models.encoding import (
    Encoding,
    NumericEncoder,
    ScalingMethod,
    evaluate_matrix,
    fit_categorical_encoders,
    fit_numeric_scaling,
    get_training_columns,
    make_numeric_encoders,
)
from polars_dm.models.learners import TargetLearner, TrainingSet, resolve_k_candidates
from polars_dm.models.neighbors.metrics import ANGULAR_METRICS, DistanceMetric, Metric
from polars_dm.models.neighbors.model import NearestNeighbors, VoteWeights
from polars_dm.stats.aggregation import name_expressions

MAX_K = 100_000
MAX_INDICATORS = 200_000_000


@dataclass(frozen=True, kw_only=True)
class KnnLearner(TargetLearner):
    operation: ClassVar[str] = "knn_fit"

    k: int | Sequence[int] = 5
    metric: Metric = "euclidean"
    weights: VoteWeights = "uniform"
    scale: ScalingMethod = "minmax"

    def __post_init__(self) -> None:
        super().__post_init__()
        resolve_k_candidates(self.operation, self.k, MAX_K)
        check_choice(self.operation, "metric", self.metric, Metric)
        check_choice(self.operation, "weights", self.weights, VoteWeights)
        check_choice(self.operation, "scale", self.scale, ScalingMethod)
        if self.metric == "gower" and self.scale != "minmax":
            raise OptionError('knn_fit: metric="gower" always scales by the range. Omit scale=.')

    def fit(self, source: Source, reserved: Collection[str]) -> NearestNeighbors:
        frame = self._collect_rows(source, reserved)
        training = self.build_training_set(as_source(self.operation, frame), reserved)
        columns = get_training_columns(frame.schema, training.features)
        encoding = self._fit_encoding(training, columns)
        target = TypedColumn.from_schema(frame.schema, self.target)
        rows = training.source.to_lazy_frame().collect(engine="in-memory")
        label = target.to_float() if self.task == "regress" else training.target.to_class_codes(target)
        k_values = sorted({min(k, training.row_count) for k in resolve_k_candidates(self.operation, self.k, MAX_K)})
        model = NearestNeighbors(
            **training.get_model_fields(),
            k=k_values[0],
            metric=self.metric,
            weights=self.weights,
            scale=self.scale,
            encoding=encoding,
            values=evaluate_matrix(rows, DistanceMetric(self.metric, encoding).encode_features(columns), np.float64),
            targets=evaluate_matrix(rows, [label], np.float64)[:, 0],
            row_numbers=np.flatnonzero(frame.select(target.nan_to_null().is_not_null()).to_series().to_numpy()),
        )
        return model if isinstance(self.k, Integral) or training.row_count == 1 else _select_best_k(model, k_values)

    def _collect_rows(self, source: Source, reserved: Collection[str]) -> pl.DataFrame:
        """Collect the source in one pass. Unused columns become nulls, since options may name them."""
        if source.materialized_frame is not None:
            return source.materialized_frame
        schema, needed = source.schema, {self.target, *(field.name for field in self.select_fields(source, reserved))}
        columns = (col(name) if name in needed else pl.lit(None, dtype).alias(name) for name, dtype in schema.items())
        with translate_query_errors(self.operation):
            return source.to_lazy_frame().select(columns).collect(engine=choose_engine())

    def _fit_encoding(self, training: TrainingSet, columns: Sequence[TypedColumn]) -> Encoding:
        encoders = make_numeric_encoders(self.operation, training.features, ordinal=True)
        categorical = fit_categorical_encoders(training.source, columns, encoders)
        encoding = Encoding(self._fit_scaling(training, columns, encoders), categorical)
        if self.metric in ANGULAR_METRICS and encoding.level_offsets[-1] * training.row_count > MAX_INDICATORS:
            largest = max(categorical, key=lambda encoder: len(encoder.levels))
            raise LimitError(
                f"knn_fit: metric={self.metric!r} needs a value for each row and level, over the limit of "
                f"{MAX_INDICATORS:,}. Exclude column {columns[largest.feature].name!r}, or change the metric."
            )
        return encoding

    def _fit_scaling(
        self, training: TrainingSet, columns: Sequence[TypedColumn], encoders: Sequence[NumericEncoder]
    ) -> tuple[NumericEncoder, ...]:
        if not encoders:
            return ()
        # Unlike a mean, the median is bitwise independent of row order, so distance ties are too.
        medians = [encoder.encode_finite(columns).median().fill_null(0.0) for encoder in encoders]
        query = training.source.to_lazy_frame().select(**name_expressions("median", medians))
        fills = query.collect(engine="in-memory").row(0)
        if self.scale == "zscore":
            encoders = fit_numeric_scaling(training.source, columns, encoders, "zscore")
        elif self.scale == "minmax":
            encoders = [encoder.with_scaling(encoder.high - encoder.low, encoder.low, 0) for encoder in encoders]
        else:
            encoders = [replace(encoder, center=-float(encoder.origin)) for encoder in encoders]
        return tuple(replace(encoder, fill=fill) for encoder, fill in zip(encoders, fills, strict=True))


def _select_best_k(model: NearestNeighbors, k_values: list[int]) -> NearestNeighbors:
    """Return `model` with the smallest k whose leave-one-out score ties with the best."""
    scores = model._predictor.score_leave_one_out(k_values)
    losses = -scores if model.classes else scores
    best_k = k_values[np.argmax(losses <= losses.min() + TIE_TOLERANCE * abs(losses.min()))]
    selected = replace(model, k=best_k, tried_k=tuple(k_values), tried_scores=tuple(scores.tolist()))
    vars(selected)["_predictor"] = model._predictor  # Reuse the cached index.
    return selected
