"""Fitting naive Bayes: level counts, means and variances by class."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np
import polars as pl

from polars_dm.core.arrays import Floats
from polars_dm.core.errors import LimitError, OptionError
from polars_dm.core.source import Source
from polars_dm.core.typed_column import TypedColumn
from polars_dm.core.validation import check_boolean, check_number
from polars_dm.models.encoding import (
    CategoricalEncoder,
    Encoding,
    NumericEncoder,
    get_training_columns,
    make_numeric_encoders,
)
from polars_dm.models.learners import TrainingSet, WeightedLearner
from polars_dm.models.naive_bayes.intervals import IntervalCounts, find_low_cardinality, fit_intervals
from polars_dm.models.naive_bayes.model import NaiveBayes
from polars_dm.stats.counts import CountTable, count_by_class
from polars_dm.stats.moments import compute_weighted_moments, merge_moments

MAX_COUNTS = 20_000_000

_MIN_VARIANCE = 1e-9
"""Relative to the feature's variance over all classes."""


@dataclass(frozen=True, kw_only=True)
class BayesLearner(WeightedLearner):
    operation: ClassVar[str] = "bayes_fit"

    smoothing: float = 1.0
    intervals: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.task == "regress":
            raise OptionError('bayes_fit: naive Bayes only classifies. Pass task="regress" to tree_fit or linear_fit.')
        check_number(self.operation, "smoothing", self.smoothing, 1e-100, 1e100)
        check_boolean(self.operation, "intervals", self.intervals)

    def fit(self, source: Source, reserved: Collection[str]) -> NaiveBayes:
        training = self.build_training_set(source, reserved)
        columns = get_training_columns(source.schema, training.features)
        class_codes = training.target.to_class_codes(TypedColumn.from_schema(source.schema, self.target))
        categorical, level_counts = _count_levels(training, columns, class_codes)
        numeric, means, variances = _fit_gaussians(training, columns, class_codes)
        model = NaiveBayes(
            **training.get_model_fields(),
            smoothing=float(self.smoothing),
            encoding=Encoding(numeric, categorical),
            means=means,
            variances=variances,
            level_counts=level_counts,
            intervals=(),
            class_totals=training.class_totals,
        )
        if not self.intervals:
            return model
        return replace(model, intervals=tuple(_count_intervals(training, columns, class_codes, model)))


def _count_levels(
    training: TrainingSet, columns: Sequence[TypedColumn], class_codes: pl.Expr
) -> tuple[tuple[CategoricalEncoder, ...], Floats]:
    class_count = len(training.target.classes)
    level_counts = {
        index: len(feature.levels) for index, feature in enumerate(training.features) if feature.levels is not None
    }
    if sum(level_counts.values()) * class_count > MAX_COUNTS:
        largest = max(level_counts, key=lambda index: level_counts[index])
        raise LimitError(
            f"bayes_fit: {sum(level_counts.values()):,} levels in {class_count:,} classes need more than the limit of "
            f"{MAX_COUNTS:,} counts. Exclude column {columns[largest].name!r}, which has the most."
        )
    values = [columns[index].to_levels() for index in level_counts]
    tables = count_by_class(training.source, values, class_codes, class_count, training.weight)
    encoders, counts = [], [np.zeros((0, class_count))]
    for index, table in zip(level_counts, tables, strict=True):
        levels = table.values.drop_nulls()
        counts.append(table.counts[: len(levels)])
        encoders.append(CategoricalEncoder(index, levels, counts[-1].sum(axis=1)))
    return tuple(encoders), np.vstack(counts)


def _fit_gaussians(
    training: TrainingSet, columns: Sequence[TypedColumn], class_codes: pl.Expr
) -> tuple[tuple[NumericEncoder, ...], Floats, Floats]:
    encoders = make_numeric_encoders("bayes_fit", training.features, ordinal=False)
    if not encoders:
        empty = np.zeros((0, len(training.target.classes)))
        return (), empty, empty
    values = [encoder.encode_finite(columns) for encoder in encoders]
    moments = compute_weighted_moments(training.source, values, training.weight, class_codes)
    counts, means, sum_squares = moments.count, np.nan_to_num(moments.mean), np.nan_to_num(moments.sum_squares)
    _, mean, _, _, variance = merge_moments(counts, moments.mean, moments.low, moments.high, moments.compute_variance())
    center, std = np.nan_to_num(mean[0]), np.sqrt(np.nan_to_num(variance[0]))
    scaled = tuple(map(NumericEncoder.with_scaling, encoders, std, center, center, strict=True))
    weights = np.array([encoder.weight for encoder in scaled])
    # A class that is constant or all missing gets a pseudocount of one row with the overall variance.
    variances = np.where(sum_squares > 0, sum_squares * weights**2, 1) / np.where(sum_squares > 0, counts, counts + 1)
    variances = np.where(weights > 0, np.maximum(variances, _MIN_VARIANCE), 1)
    return scaled, np.where(counts > 0, (means - center) * weights, 0).T, variances.T


def _count_intervals(
    training: TrainingSet, columns: Sequence[TypedColumn], class_codes: pl.Expr, model: NaiveBayes
) -> Iterator[IntervalCounts]:
    encoders, means, variances = model.encoding.numbers, model.means, model.variances
    values = [encoder.encode_finite(columns) for encoder in encoders]
    candidates = find_low_cardinality(training.source, values, training.row_count)
    count_values = partial(
        count_by_class, training.source, [values[index] for index in candidates], class_codes, len(model.classes)
    )
    tables = count_values(training.frequency)
    weighted_tables = tables if training.weight is training.frequency else count_values(training.weight)
    for index, table, weighted in zip(candidates, tables, weighted_tables, strict=True):
        distinct = table.values.drop_nulls()
        scaled = (distinct.to_numpy()[:, None] - encoders[index].center) * encoders[index].weight
        log_densities = -((scaled - means[index]) ** 2 / variances[index] + np.log(variances[index])) / 2
        row_counts = CountTable(distinct, table.counts[: len(distinct)])
        if intervals := fit_intervals(index, row_counts, weighted.counts[: len(distinct)], log_densities):
            yield intervals
