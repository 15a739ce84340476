"""The options of outlier detection, and fitting an `OutlierModel` with them."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from polars_dm.core.arrays import Floats
from polars_dm.core.columns import Columns, Schema, col, select_columns
from polars_dm.core.dtypes import CONTINUOUS
from polars_dm.core.errors import OptionError
from polars_dm.core.source import Source
from polars_dm.core.typed_column import TypedColumn
from polars_dm.core.validation import check_choice, check_integer, check_number
from polars_dm.models.kmeans.learner import KMeansLearner
from polars_dm.preprocess.column_models import fit_linear_model, predict_linear, select_regression_columns
from polars_dm.preprocess.outliers.intervals import DEFAULT_THRESHOLDS, OutlierMethod, fit_intervals
from polars_dm.preprocess.outliers.models import (
    ClusterOutlierModel,
    OutlierModel,
    RegressionOutlierModel,
    UnivariateOutlierModel,
)
from polars_dm.preprocess.outliers.point_masses import (
    MIN_POPULATION_ROWS,
    exclude_value,
    find_ordinal_columns,
    find_point_masses,
)
from polars_dm.stats.aggregation import sum_counts
from polars_dm.stats.centering import compute_origins
from polars_dm.stats.moments import compute_moments

MAX_CLUSTERS = 50

_MIN_ROWS_PER_CLUSTER = 10
_MIN_CLUSTER_SIZE = 3
_MIN_FRACTION_OF_MEAN_SIZE = 0.1


@dataclass(frozen=True)
class OutlierDetector:
    """The options that `outliers` and `suspects` share."""

    operation: str
    columns: Columns
    method: OutlierMethod
    threshold: float | None
    on: Columns
    k: int

    def __post_init__(self) -> None:
        check_choice(self.operation, "method", self.method, OutlierMethod)
        check_integer(self.operation, "k", self.k, 1, MAX_CLUSTERS)
        if self.threshold is not None:
            check_number(self.operation, "threshold", self.threshold, 0, exclusive=True)
        if self.on is not None and self.method != "regression":
            raise OptionError(f'{self.operation}: on= requires method="regression", got method={self.method!r}.')

    @property
    def effective_threshold(self) -> float:
        return float(self.threshold or DEFAULT_THRESHOLDS[self.method])

    @property
    def is_multivariate(self) -> bool:
        return self.method in ("cluster", "regression")

    def select_predictors(self, schema: Schema, reserved: Collection[str]) -> dict[str, list[str]]:
        """Map each column to test to the other columns that its interval depends on."""
        if self.method == "regression":
            return select_regression_columns(self.operation, schema, self.columns, self.on, CONTINUOUS, reserved)
        names = select_columns(self.operation, schema, self.columns, CONTINUOUS, reserved)
        clustered = names if self.method == "cluster" else []
        return {name: [other for other in clustered if other != name] for name in names}

    def find_skipped_columns(self, source: Source, names: Iterable[str]) -> tuple[str, ...]:
        """The columns of a default selection in which no finite value is an outlier."""
        if self.columns is not None:
            return ()
        return tuple(find_ordinal_columns(source, [TypedColumn.from_schema(source.schema, name) for name in names]))

    def fit_model(self, source: Source, predictors: dict[str, list[str]]) -> OutlierModel:
        columns = [TypedColumn.from_schema(source.schema, name) for name in predictors]
        if not columns:
            return UnivariateOutlierModel(())
        if not self.is_multivariate:
            return UnivariateOutlierModel(tuple(fit_intervals(source, columns, self.method)))
        if self.method == "regression" and self.on is None:
            predictors = _drop_sparse_predictors(source, predictors)
        origins = tuple(compute_origins(source, columns))
        values = [column.to_finite_float(origin) for column, origin in zip(columns, origins, strict=True)]
        model = (
            _fit_cluster_model(source, origins, dict(zip(predictors, values, strict=True)), self.k)
            if self.method == "cluster"
            else _fit_regression_model(source, origins, values, predictors)
        )
        return model.with_min_scales(_compute_remainder_scales(source, model, columns, values))


def _drop_sparse_predictors(source: Source, predictors: dict[str, list[str]]) -> dict[str, list[str]]:
    """Drop the mostly missing predictors, if others remain: each would leave most rows untested."""
    names = list({name for others in predictors.values() for name in others})
    counts = [TypedColumn.from_schema(source.schema, name).to_finite_float().count() for name in names]
    row_count, *value_counts = sum_counts(source, [pl.len(), *counts])
    dense = {name for name, count in zip(names, value_counts, strict=True) if 2 * count >= row_count}
    return {name: [other for other in others if other in dense] or others for name, others in predictors.items()}


def _compute_remainder_scales(
    source: Source, model: OutlierModel, columns: Sequence[TypedColumn], values: Sequence[pl.Expr]
) -> Floats:
    """Each column's RMS residual outside its point mass; 0 with fewer than `MIN_POPULATION_ROWS` there."""
    scales = np.zeros(len(columns))
    if masses := find_point_masses(source, columns, values):
        _, intervals = model.build_intervals(source.operation, pl.LazyFrame(schema=source.schema), columns)
        prepared = source.pipe(lambda partition: model.build_intervals(source.operation, partition, columns)[0])
        residuals = [exclude_value(values[index], mass) - intervals[index].low for index, mass in masses.items()]
        residual_moments = compute_moments(prepared, residuals)
        root_mean_squares = np.hypot(residual_moments.mean, np.sqrt(residual_moments.compute_variance()))
        is_population = (residual_moments.count >= MIN_POPULATION_ROWS) & np.isfinite(root_mean_squares)
        scales[list(masses)] = np.where(is_population, root_mean_squares, 0)[0]
    return scales


def _fit_regression_model(
    source: Source, origins: tuple[int, ...], values: Sequence[pl.Expr], predictors: dict[str, list[str]]
) -> RegressionOutlierModel:
    models = tuple(
        fit_linear_model(source, name, value, on) for value, (name, on) in zip(values, predictors.items(), strict=True)
    )
    empty_frame = pl.LazyFrame(schema=source.schema)
    residuals = [
        value - predict_linear(source.operation, empty_frame, model)
        for value, model in zip(values, models, strict=True)
    ]
    statistics = compute_moments(source, [*residuals, *values])
    residual_stds, stds = np.split(np.sqrt(statistics.compute_variance()[0]), 2)
    # The residuals of an exact fit are rounding errors, which must not be flagged.
    rounding_error = 1e-9 * stds + 1e-14 * np.abs(statistics.mean[0, len(values) :])
    scales = np.nan_to_num(np.maximum(residual_stds, rounding_error))
    return RegressionOutlierModel(origins, models, tuple(scales.tolist()))


def _fit_cluster_model(
    source: Source, origins: tuple[int, ...], values: dict[str, pl.Expr], k: int
) -> ClusterOutlierModel:
    """Run k-means and discard the small clusters, which outliers tend to form."""
    aliased = [value.alias(name) for name, value in values.items()]
    projected = source.pipe(lambda partition: partition.select(aliased))
    columns = [col(name) for name in values]
    overall = compute_moments(projected, columns)
    stds = np.sqrt(overall.compute_variance())
    scales = 1 / np.where(stds[0] > 0, stds[0], np.inf)
    if not (overall.low < overall.high).any():
        return ClusterOutlierModel(origins, scales, overall.mean, stds)
    k = min(k, max(int(overall.count.max()) // _MIN_ROWS_PER_CLUSTER, 2))
    model = KMeansLearner(k=k, scale="zscore", restarts=1).fit(projected, ())
    by_cluster = compute_moments(projected, columns, by=[model.expr()])
    sizes = by_cluster.count.max(axis=1)
    is_large = sizes >= min(max(_MIN_CLUSTER_SIZE, _MIN_FRACTION_OF_MEAN_SIZE * sizes.mean()), sizes.max())
    counts = by_cluster.count[is_large]
    pooled_stds = np.sqrt(np.nansum(by_cluster.sum_squares[is_large], axis=0) / np.maximum(counts.sum(axis=0), 1))
    centers = np.where(counts > 0, by_cluster.mean[is_large], overall.mean)
    cluster_stds = np.where(counts > 0, np.maximum(np.sqrt(by_cluster.compute_variance()[is_large]), pooled_stds), stds)
    return ClusterOutlierModel(origins, scales, centers, cluster_stds)
