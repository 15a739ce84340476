"""Evaluating a fitted model in one streaming pass."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from polars_dm.core.columns import Columns, Schema, col, make_temporary_prefix, select_columns
from polars_dm.core.dtypes import SCALAR
from polars_dm.core.errors import DataError, OptionError
from polars_dm.core.lineage import Lineage
from polars_dm.core.parallel import choose_engine
from polars_dm.core.polars_compat import iter_batches
from polars_dm.core.schema import validate_and_cast_columns
from polars_dm.core.source import STREAMING_MIN_ROWS, Source
from polars_dm.core.typed_column import TypedColumn
from polars_dm.models.base import PredictOptions, Predictor, check_threshold
from polars_dm.models.encoding import check_magnitude
from polars_dm.models.features import check_target_mean
from polars_dm.models.weights import WeightColumns, read_weights
from polars_dm.workflow.evaluation.accumulators import (
    Accumulator,
    ClassificationAccumulator,
    MetricAccumulators,
    RegressionAccumulator,
    RowWeights,
    check_class_count,
    check_group_count,
    sample_points,
)
from polars_dm.workflow.evaluation.report import Evaluation
from polars_dm.workflow.inference import Inference
from polars_dm.workflow.leakage import check_evaluation

_MAX_BATCH_VALUES = 2**21
_MAX_STREAMED_CLASSES = 100
"""Polars sizes streaming batches by row count, so above this class count the input is batched explicitly."""
_ALL_ROWS = slice(None)


class Evaluator:
    """Predicts with a pipeline and accumulates metrics against the target that its steps produce."""

    def __init__(
        self,
        operation: str,
        predictor: Predictor,
        weights: WeightColumns,
        *,
        is_fold: bool,
        threshold: Mapping[Any, float] | None = None,
    ) -> None:
        """With `is_fold` the model predicts once, and weights are read after the steps, as its learner read them."""
        self.inference = Inference.from_predictor(operation, predictor)
        self.operation, self.model = operation, self.inference.model
        if self.model.output is None:
            raise OptionError(f"{operation}: model is a {type(self.model).__name__}, which has no target. Use predict.")
        weights.check_options(operation, self.model.target)
        self.target, self.weights, self.is_fold = self.model.output, weights, is_fold
        self.threshold = threshold
        if threshold is not None:
            check_threshold(operation, threshold, self.model.classes)

    def accumulate_source(self, source: Source, by: Sequence[pl.Expr]) -> MetricAccumulators:
        accumulate = partial(self.accumulate_metrics, by=by, max_row_count=source.known_row_count)
        return source.map_reduce(accumulate, MetricAccumulators.merge)

    def accumulate_metrics(
        self, frame: pl.LazyFrame, by: Sequence[pl.Expr], max_row_count: int | None
    ) -> MetricAccumulators:
        """If `max_row_count` is known and small, `frame` is collected without the overhead of streaming."""
        labeled, keys = self._prepare_rows(frame, by)
        batch_rows = _MAX_BATCH_VALUES // max(len(self.target.classes), 1)
        batches: Iterable[pl.DataFrame]
        if max_row_count is not None and max_row_count <= min(batch_rows, STREAMING_MIN_ROWS):
            batches = [self._predict_rows(labeled, keys).collect(engine="in-memory")]
        elif len(self.target.classes) <= _MAX_STREAMED_CLASSES:
            batches = iter_batches(self._predict_rows(labeled, keys), batch_rows)
        else:
            batches = (
                self._predict_rows(batch.lazy(), keys).collect(engine=choose_engine())
                for batch in iter_batches(labeled, batch_rows)
            )
        accumulators, first_index = MetricAccumulators(None, {}), 0
        for batch in batches:
            accumulators = accumulators.merge(self._accumulate_batch(batch, first_index))
            first_index += batch.height
        return accumulators

    def _prepare_rows(self, frame: pl.LazyFrame, by: Sequence[pl.Expr]) -> tuple[pl.LazyFrame, dict[str, str]]:
        """The labeled rows' features and target, and the columns that hold group keys and weights."""
        prefix = make_temporary_prefix(frame.collect_schema())
        keys = {f"key{index}": f"{prefix}key{index}" for index in range(len(by))}
        frame = frame.with_columns(**dict(zip(keys.values(), by, strict=True)))
        weights = {option: col(name).alias(prefix + option) for option, name in self.weights.by_option.items()}
        keys |= {option: prefix + option for option in weights}
        if self.is_fold:
            prepared = self.inference.prepare_rows(frame).with_columns(weights.values())
        else:
            prepared = self.inference.prepare_rows(frame.with_columns(weights.values()))
        [actual] = validate_and_cast_columns(self.operation, prepared, [self.target.field])
        self.model._read_features(self.operation, prepared)
        required_columns = map(col, (*self.model.features, actual.name, *keys.values()))
        return prepared.select(required_columns).filter(actual.nan_to_null().is_not_null()), keys

    def _predict_rows(self, labeled: pl.LazyFrame, keys: dict[str, str]) -> pl.LazyFrame:
        """The `actual` and `predicted` values, with their keys and class probabilities."""
        [actual] = validate_and_cast_columns(self.operation, labeled, [self.target.field])
        prefix = make_temporary_prefix(labeled.collect_schema())
        options = PredictOptions(prefix, proba=self.target.task == "classify", is_single_use=self.is_fold)
        features = self.model._read_features(self.operation, labeled)
        predictions = self.model._build_prediction(labeled, features, options, prefix)
        if not options.proba:
            return predictions.frame.select(
                actual=actual.to_float(), predicted=predictions.prediction.cast(pl.Float64), **keys
            )
        code, predicted = self.target.to_class_codes(actual), predictions.prediction
        if self.threshold is not None:
            predicted = self.model._apply_thresholds(predictions, self.threshold)
        return predictions.frame.select(
            *(column.cast(pl.Float64).alias(str(index)) for index, column in enumerate(predictions.probabilities)),
            actual=code.cast(pl.Int64),
            unseen=pl.when(code.is_null()).then(actual.to_levels()),
            predicted=predicted.cast(pl.Int64),
            **keys,
        )

    def _accumulate_batch(self, batch: pl.DataFrame, first_index: int) -> MetricAccumulators:
        """`first_index` is the number of rows in earlier batches."""
        batch, weighting = self._read_weights(batch)
        if not batch.height:
            return MetricAccumulators(None, {})
        if self.target.mean is None:
            accumulate_rows = self._bind_classification_batch(batch, weighting)
        else:
            accumulate_rows = self._bind_regression_batch(batch, weighting, first_index)
        keys = [name for name in batch.columns if name.startswith("key")]
        groups = {}
        if keys:
            members = batch.select(keys).with_row_index().group_by(keys).agg("index")
            check_group_count(members.height, len(self.target.classes))
            groups = {
                key: accumulate_rows(rows.to_numpy())
                for key, rows in zip(members[keys].iter_rows(), members["index"], strict=True)
            }
        return MetricAccumulators(accumulate_rows(_ALL_ROWS), groups).enforce_limits()

    def _read_weights(self, batch: pl.DataFrame) -> tuple[pl.DataFrame, RowWeights]:
        """The rows of positive weight, and their validated weights."""
        arrays = {
            option: read_weights(self.operation, option, name, batch[option])
            for option, name in self.weights.by_option.items()
        }
        if not arrays:
            return batch, RowWeights(None, None)
        weights = np.prod(list(arrays.values()), axis=0)
        is_counted = weights > 0
        weighting = RowWeights(arrays.get("frequency"), weights).select_rows(is_counted)
        return batch.filter(pl.Series(is_counted)), weighting

    def _bind_regression_batch(
        self, batch: pl.DataFrame, weighting: RowWeights, first_index: int
    ) -> Callable[[Any], Accumulator]:
        actual, predicted = batch["actual"].to_numpy(), batch["predicted"].to_numpy()
        max_magnitude = np.abs(actual).max()
        check_target_mean(self.operation, self.target.field, max_magnitude)
        check_magnitude(self.operation, self.target.field.name, max_magnitude)
        mean = self.target.mean or 0.0

        def accumulate_rows(rows: Any) -> Accumulator:
            accumulator = RegressionAccumulator.from_predictions(
                actual[rows], predicted[rows], mean, weighting.select_rows(rows)
            )
            if rows is not _ALL_ROWS:
                return accumulator
            return replace(accumulator, sample=sample_points(actual, predicted, weighting.frequencies, first_index))

        return accumulate_rows

    def _bind_classification_batch(self, batch: pl.DataFrame, weighting: RowWeights) -> Callable[[Any], Accumulator]:
        labels, codes = self.model.classes, batch["actual"]
        probabilities = np.array([column.to_numpy() for column in batch[:, : len(labels)]])
        if codes.has_nulls():
            unseen = batch["unseen"].drop_nulls().unique().sort()
            check_class_count(len(unseen))
            codes = codes.fill_null(batch["unseen"].rank("dense").cast(pl.Int64) + len(labels) - 1)
            labels += unseen.to_list()
        actual, predicted = codes.to_numpy(), batch["predicted"].to_numpy()
        majority_class = int(self.target.class_rows.argmax())
        return lambda rows: ClassificationAccumulator.from_predictions(
            labels, actual[rows], predicted[rows], probabilities[:, rows], majority_class, weighting.select_rows(rows)
        )

    def build_report(self, accumulators: MetricAccumulators, by: Schema) -> Evaluation:
        field, overall = self.target.field, accumulators.overall
        if overall is None:
            weighted = " and a positive weight" * bool(self.weights.names)
            raise DataError(
                f"{self.operation}: no row has a value for target {field.name!r}{weighted}, so there is "
                "nothing to evaluate. Use predict for rows without a target."
            )
        return Evaluation(field, overall, accumulators.groups, by, self.weights.weight is not None)


def evaluate_model(
    source: Source,
    lineage: Lineage,
    predictor: Predictor,
    by: Columns,
    weights: WeightColumns,
    threshold: Mapping[Any, float] | None = None,
) -> Evaluation:
    evaluator = Evaluator(source.operation, predictor, weights, is_fold=False, threshold=threshold)
    source = check_evaluation(evaluator.inference, source, lineage)
    schema = source.schema
    weights.check_schema(source.operation, schema)
    names = [] if by is None else select_columns(source.operation, schema, by, SCALAR)
    keys = [TypedColumn.from_schema(schema, name).nan_to_null() for name in names]
    return evaluator.build_report(evaluator.accumulate_source(source, keys), {name: schema[name] for name in names})
