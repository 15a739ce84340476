"""The fitted outlier detectors."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from polars_dm.core.arrays import Floats
from polars_dm.core.columns import make_temporary_prefix
from polars_dm.core.expressions import lookup
from polars_dm.core.polars_compat import concat_array
from polars_dm.core.schema import Field
from polars_dm.core.serialization import Serializable, check_invariant
from polars_dm.core.typed_column import TypedColumn
from polars_dm.models.linear.model import LinearModel
from polars_dm.preprocess.column_models import (
    check_linear_model,
    get_model_fields,
    predict_linear,
    summarize_coefficients,
)
from polars_dm.preprocess.outliers.intervals import FixedInterval, InlierInterval
from polars_dm.stats.aggregation import name_expressions

type FrameIntervals = tuple[pl.LazyFrame, list[InlierInterval]]


class OutlierModel(Serializable, ABC):
    """A fitted detector, which gives an inlier interval for each column and row."""

    @abstractmethod
    def __len__(self) -> int:
        """The number of columns."""

    @abstractmethod
    def build_intervals(self, operation: str, frame: pl.LazyFrame, columns: Sequence[TypedColumn]) -> FrameIntervals:
        """Return `frame` with any temporary columns, and the inlier interval of each of `columns`."""

    @abstractmethod
    def summarize_column(self, column_index: int, threshold: float) -> Iterable[tuple[str, Any]]:
        """The name and value of each statistic that `Pipeline.summary` shows for one column."""

    def get_predictor_fields(self) -> list[Field]:
        """The columns that the model reads besides those that it tests."""
        return []


@dataclass(frozen=True, eq=False)
class UnivariateOutlierModel(OutlierModel, tag="outlier_fences"):
    """One interval per column, for the methods "iqr", "zscore" and "mad"."""

    bands: tuple[FixedInterval, ...]

    def __len__(self) -> int:
        return len(self.bands)

    def build_intervals(self, operation: str, frame: pl.LazyFrame, columns: Sequence[TypedColumn]) -> FrameIntervals:
        return frame, [interval.to_expressions() for interval in self.bands]

    def summarize_column(self, column_index: int, threshold: float) -> Iterable[tuple[str, Any]]:
        interval = self.bands[column_index]
        if not math.isnan(interval.spread):
            yield "lower fence", interval.origin + interval.low - threshold * interval.spread
            yield "upper fence", interval.origin + interval.high + threshold * interval.spread


@dataclass(frozen=True, eq=False)
class RegressionOutlierModel(OutlierModel, tag="outlier_residuals"):
    """Intervals centered on a linear model's prediction. `spreads` are the residual standard deviations."""

    origins: tuple[int, ...]
    lines: tuple[LinearModel | None, ...]
    spreads: tuple[float, ...]

    def __post_init__(self) -> None:
        lengths = {len(self.origins), len(self.lines), len(self.spreads)}
        check_invariant(len(lengths) == 1, "origins, lines and spreads differ in length")
        check_invariant(all(0 <= scale < math.inf for scale in self.spreads), "spreads is negative or not finite")
        for model in self.lines:
            check_linear_model(model)

    def __len__(self) -> int:
        return len(self.lines)

    def with_min_scales(self, min_scales: Floats) -> OutlierModel:
        return replace(self, spreads=tuple(np.maximum(self.spreads, min_scales).tolist()))

    def get_predictor_fields(self) -> list[Field]:
        return get_model_fields(self.lines)

    def build_intervals(self, operation: str, frame: pl.LazyFrame, columns: Sequence[TypedColumn]) -> FrameIntervals:
        prefix = make_temporary_prefix(frame.collect_schema())
        predictions = name_expressions(prefix, [predict_linear(operation, frame, model) for model in self.lines])
        return frame.with_columns(**predictions), [
            InlierInterval(origin, pl.col(name), pl.col(name), pl.lit(scale))
            for origin, name, scale in zip(self.origins, predictions, self.spreads, strict=True)
        ]

    def summarize_column(self, column_index: int, threshold: float) -> Iterable[tuple[str, Any]]:
        yield from summarize_coefficients(self.lines[column_index])
        yield "largest residual", threshold * self.spreads[column_index]


@dataclass(frozen=True, eq=False)
class ClusterOutlierModel(OutlierModel, tag="outlier_clusters"):
    """Intervals centered on each row's nearest k-means center."""

    origins: tuple[int, ...]
    scales: Floats
    """Shape (columns,): the factors that standardize the columns for distances."""
    centres: Floats
    """Shape (clusters, columns); NaN for a column that had no finite value."""
    spreads: Floats
    """Shape (clusters, columns): the standard deviations."""

    def __post_init__(self) -> None:
        shape = self.centres.shape
        check_invariant(len(shape) == 2 and shape[0], f"centres must be a non-empty matrix, got shape {shape}")
        check_invariant(self.spreads.shape == shape, "centres and spreads differ in shape")
        check_invariant(self.scales.shape == shape[1:] == (len(self),), "origins, scales and centres differ in width")
        check_invariant(np.isfinite(self.scales).all(), "scales has a non-finite value")
        check_invariant(not (self.spreads < 0).any(), "spreads has a negative value")

    def __len__(self) -> int:
        return len(self.origins)

    def with_min_scales(self, min_scales: Floats) -> OutlierModel:
        return replace(self, spreads=np.maximum(self.spreads, min_scales))

    def build_intervals(self, operation: str, frame: pl.LazyFrame, columns: Sequence[TypedColumn]) -> FrameIntervals:
        values = [column.to_finite_float(origin) for column, origin in zip(columns, self.origins, strict=True)]
        distances = [
            pl.sum_horizontal(
                ((value - coordinate) * scale) ** 2
                for value, coordinate, scale in zip(values, center, self.scales, strict=True)
            )
            for center in np.nan_to_num(self.centres)
        ]
        nearest_name = make_temporary_prefix(frame.collect_schema()) + "nearest"

        def lookup_nearest(table: Floats) -> pl.Expr:
            return lookup(pl.Series(table, nan_to_null=True), pl.col(nearest_name))

        return frame.with_columns(concat_array(distances).arr.arg_min().alias(nearest_name)), [
            InlierInterval(origin, lookup_nearest(centers), lookup_nearest(centers), lookup_nearest(stds))
            for origin, centers, stds in zip(self.origins, self.centres.T, self.spreads.T, strict=True)
        ]

    def summarize_column(self, column_index: int, threshold: float) -> Iterable[tuple[str, Any]]:
        for cluster, center in enumerate(self.centres[:, column_index]):
            yield f"centre of cluster {cluster}", self.origins[column_index] + center
            yield f"reach of cluster {cluster}", threshold * self.spreads[cluster, column_index]
