"""Encoding of mixed features as a numeric matrix and level indices."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Literal

import numpy as np
import polars as pl

from polars_dm.core.arrays import Floats
from polars_dm.core.columns import Schema
from polars_dm.core.errors import DataError, LimitError
from polars_dm.core.parallel import choose_engine
from polars_dm.core.serialization import check_invariant
from polars_dm.core.source import Source
from polars_dm.core.typed_column import TypedColumn
from polars_dm.models.features import Feature
from polars_dm.models.invariants import check_array
from polars_dm.stats.aggregation import name_expressions
from polars_dm.stats.centering import choose_range_origin
from polars_dm.stats.counts import count_by_keys
from polars_dm.stats.moments import compute_weighted_moments

type ScalingMethod = Literal["minmax", "zscore", None]

HIGH_CARDINALITY = 250
"""A categorical feature with more levels than this is high-cardinality."""
MAX_MAGNITUDE = 1e140

_MIN_RECURRENCE = 0.05


def check_magnitude(operation: str, name: str, max_magnitude: float) -> None:
    if max_magnitude > MAX_MAGNITUDE:
        raise DataError(
            f"{operation}: column {name!r} holds values beyond {MAX_MAGNITUDE:g}, too large to square. "
            "Divide them by a constant, or make them null if they are placeholders."
        )


@dataclass(frozen=True, eq=False)
class NumericEncoder:
    """Encodes a continuous or ordinal feature as Float64, relative to `origin`."""

    feature: int
    """The feature's index in the model's inputs."""
    origin: int
    low: float
    high: float
    levels: pl.Series | None
    """The levels of an ordinal feature, which is encoded by level index."""
    fill: float = 0.0
    center: float = 0.0
    weight: float = 1.0
    """The scaled value is `(value - center) * weight`."""

    def __post_init__(self) -> None:
        is_finite = all(map(math.isfinite, (self.low, self.high, self.fill, self.center, self.weight)))
        check_invariant(is_finite and self.weight >= 0, f"feature {self.feature} has a non-finite or negative scaling")

    @classmethod
    def from_feature(cls, operation: str, index: int, feature: Feature) -> NumericEncoder:
        if feature.levels is not None:
            return cls(index, 0, 0.0, max(len(feature.levels) - 1.0, 0.0), feature.levels)
        low, high, dtype = feature.low or 0, feature.high or 0, feature.field.dtype
        if isinstance(dtype, pl.Decimal):
            low, high = low / 10**dtype.scale, high / 10**dtype.scale
        check_magnitude(operation, feature.name, max(-low, high))
        origin = choose_range_origin(low, high) if isinstance(low, int) else 0
        return cls(index, origin, float(low - origin), float(high - origin), None)

    def encode_finite(self, columns: Sequence[TypedColumn]) -> pl.Expr:
        """The unscaled values for statistics: missing and infinite values are null."""
        column = columns[self.feature]
        if self.levels is not None:
            return column.to_category_codes(self.levels).cast(pl.Float64)
        return column.to_finite_float(self.origin)

    def encode_unscaled(self, columns: Sequence[TypedColumn], *, filled: bool = True) -> pl.Expr:
        """The values with infinities clipped to the training range, and missing values as `fill` or null."""
        column = columns[self.feature]
        if not column.dtype.is_float():
            return self.encode_finite(columns).fill_null(self.fill) if filled else self.encode_finite(columns)
        value = column.expr.cast(pl.Float64)
        finite = pl.when(value.is_finite()).then(value - float(self.origin) if self.origin else value)
        clipped = finite.when(value == math.inf).then(self.high).when(value == -math.inf).then(self.low)
        return clipped.otherwise(self.fill if filled else None)

    def encode_scaled(self, columns: Sequence[TypedColumn], *, filled: bool = True) -> pl.Expr:
        return (self.encode_unscaled(columns, filled=filled) - self.center) * self.weight

    def with_scaling(self, scale: float, center: float, fill: float) -> NumericEncoder:
        """Return an encoder that divides by `scale`. A constant feature, of scale 0, gets weight 0."""
        weight = 1 / float(scale) if scale > 1 / MAX_MAGNITUDE else 0.0
        return replace(self, fill=float(fill), center=float(center), weight=weight)


@dataclass(frozen=True, eq=False)
class CategoricalEncoder:
    """Encodes a nominal or ordinal feature as a level index."""

    feature: int
    levels: pl.Series
    """Sorted. A trailing null makes missing values a level."""
    rows: Floats
    """The weighted training row count of each level."""

    def __post_init__(self) -> None:
        check_array("rows", self.rows, (len(self.levels),), "positive")
        check_invariant(not self.levels[:-1].has_nulls(), "levels has a null before its last position")

    @classmethod
    def from_counts(cls, feature: int, counts: pl.DataFrame) -> CategoricalEncoder:
        """Build an encoder from a table of each distinct `level` and its `count`."""
        # An all-null column carries no information, so it gets no null level.
        counts = counts.sort("level", nulls_last=True) if counts["level"].count() else counts.clear()
        return cls(feature, counts["level"].alias(""), counts["count"].cast(pl.Float64).to_numpy())

    @property
    def level_fractions(self) -> Floats:
        return self.rows / max(self.rows.sum(), 1)

    def encode_levels(self, columns: Sequence[TypedColumn]) -> pl.Expr:
        """Each value's index in `levels`; null for any other value."""
        column = columns[self.feature]
        codes = column.to_category_codes(self.levels.drop_nulls())
        if not self.levels.has_nulls():
            return codes
        missing_code = pl.lit(len(self.levels) - 1, pl.UInt32)
        return pl.when(column.nan_to_null().is_null()).then(missing_code).otherwise(codes)

    def drop_identifiers(self, row_counts: Floats) -> CategoricalEncoder:
        """Drop the levels whose unweighted `row_counts` are 1, if they are many and rarely recur.

        By the Good-Turing estimate, their probability in new data is that of the count-2 levels in training.
        """
        singleton_count, doubleton_rows = (row_counts == 1).sum(), 2 * (row_counts == 2).sum()
        is_identifier = singleton_count > max(HIGH_CARDINALITY, doubleton_rows / _MIN_RECURRENCE)
        keep_mask = row_counts > 1
        return replace(self, levels=self.levels.filter(keep_mask), rows=self.rows[keep_mask]) if is_identifier else self


@dataclass(frozen=True, eq=False)
class Encoding:
    """The encoder of each of a model's features. The encoded columns are the numeric ones, then the levels."""

    numbers: tuple[NumericEncoder, ...]
    categories: tuple[CategoricalEncoder, ...]

    @cached_property
    def level_offsets(self) -> list[int]:
        """Each categorical feature's offset in the concatenation of all levels, followed by the total."""
        return np.cumsum([0, *(len(encoder.levels) for encoder in self.categories)]).tolist()

    @property
    def width(self) -> int:
        """The number of encoded columns: numeric features plus levels."""
        return len(self.numbers) + self.level_offsets[-1]

    def get_level_slices(self, offset: int = 0) -> list[slice]:
        """Each categorical feature's slice of an array that has one entry per level, starting at `offset`."""
        return [slice(offset + start, offset + stop) for start, stop in pairwise(self.level_offsets)]

    def check_features(self, inputs: Sequence[Feature]) -> None:
        encoders: list[NumericEncoder | CategoricalEncoder] = [*self.numbers, *self.categories]
        indices = sorted(encoder.feature for encoder in encoders)
        check_invariant(indices == list(range(len(inputs))), "encoding needs exactly one encoder per feature")
        for encoder in encoders:
            feature = inputs[encoder.feature]
            message = f"{feature.name!r} has an encoder whose levels do not match its dtype"
            check_invariant((encoder.levels is None) == (feature.levels is None), message)
            if encoder.levels is not None and isinstance(feature.field.dtype, pl.Enum):
                check_invariant(set(encoder.levels) <= {None, *feature.field.dtype.categories}, message)

    def check_level_count(self, operation: str, inputs: Sequence[Feature], limit: int, reason: str) -> None:
        """Raise if the total level count exceeds `limit`. `reason` states what the limit depends on."""
        if self.level_offsets[-1] > limit:
            largest = max(self.categories, key=lambda encoder: len(encoder.levels))
            raise LimitError(
                f"{operation}: {self.level_offsets[-1]:,} levels are more than the limit of {limit:,} "
                f"{reason}. Exclude column {inputs[largest.feature].name!r}, which has the most, or merge "
                "its rare levels."
            )

    def encode_level_indices(self, columns: Sequence[TypedColumn]) -> list[pl.Expr]:
        """Each categorical feature's index in the concatenation of all levels; -1 for an unknown level."""
        return [
            (encoder.encode_levels(columns).cast(pl.Int32) + offset).fill_null(-1)
            for encoder, offset in zip(self.categories, self.level_offsets, strict=False)
        ]

    def encode_arrays(self, rows: pl.DataFrame, columns: Sequence[TypedColumn]) -> tuple[Floats, np.ndarray]:
        """The scaled values, float64 (rows, numeric), and the level indices, int32 (rows, categorical)."""
        scaled = [encoder.encode_scaled(columns) for encoder in self.numbers]
        levels = self.encode_level_indices(columns)
        return evaluate_matrix(rows, scaled, np.float64), evaluate_matrix(rows, levels, np.int32)


def evaluate_matrix(rows: pl.DataFrame, values: Sequence[pl.Expr], dtype: type) -> np.ndarray:
    """Evaluate `values` on `rows` as a writable, C-contiguous array of shape (rows, values)."""
    if not values or not rows.height:
        return np.zeros((rows.height, len(values)), dtype)
    table = rows.lazy().select(**name_expressions("value", values)).collect(engine=choose_engine())
    return np.ascontiguousarray(table.to_numpy(order="c", writable=True), dtype)


def get_training_columns(schema: Schema, features: Sequence[Feature]) -> list[TypedColumn]:
    return [TypedColumn.from_schema(schema, feature.name) for feature in features]


def make_numeric_encoders(operation: str, features: Sequence[Feature], *, ordinal: bool) -> list[NumericEncoder]:
    """Unscaled encoders for the continuous features and, if `ordinal`, for the ordinal ones."""
    kinds = ("continuous", "ordinal") if ordinal else ("continuous",)
    return [
        NumericEncoder.from_feature(operation, index, feature)
        for index, feature in enumerate(features)
        if feature.field.kind in kinds
    ]


def fit_numeric_scaling(
    source: Source,
    columns: Sequence[TypedColumn],
    encoders: Sequence[NumericEncoder],
    scale: ScalingMethod,
    weight: pl.Expr | None = None,
) -> tuple[NumericEncoder, ...]:
    """Return `encoders` scaled by the method `scale`, with the mean as both center and fill value."""
    if not encoders:
        return ()
    moments = compute_weighted_moments(source, [encoder.encode_finite(columns) for encoder in encoders], weight)
    ranges = np.array([encoder.high - encoder.low for encoder in encoders])
    scales = {"minmax": ranges, "zscore": np.sqrt(moments.compute_variance()[0]), None: np.ones(len(encoders))}[scale]
    means = np.nan_to_num(moments.mean[0])
    return tuple(map(NumericEncoder.with_scaling, encoders, scales, means, means, strict=True))


def fit_categorical_encoders(
    source: Source,
    columns: Sequence[TypedColumn],
    numeric_encoders: Sequence[NumericEncoder],
    frequency: pl.Expr | None = None,
    weight: pl.Expr | None = None,
) -> tuple[CategoricalEncoder, ...]:
    """Encoders for the features without a numeric encoder. Missing is a level; identifiers are dropped."""
    indices = sorted(set(range(len(columns))) - {encoder.feature for encoder in numeric_encoders})
    key_sets = [{"level": columns[index].to_levels()} for index in indices]

    def count_levels(row_weight: pl.Expr | None) -> list[CategoricalEncoder]:
        tables = count_by_keys(source, key_sets, row_weight)
        return list(map(CategoricalEncoder.from_counts, indices, tables, strict=True))

    unweighted = count_levels(frequency)
    weighted = unweighted if weight is frequency else count_levels(weight)
    return tuple(encoder.drop_identifiers(counts.rows) for encoder, counts in zip(weighted, unweighted, strict=True))


def fit_encoding(
    source: Source,
    features: Sequence[Feature],
    scale: ScalingMethod,
    frequency: pl.Expr | None = None,
    weight: pl.Expr | None = None,
    *,
    ordinal: bool,
) -> Encoding:
    """Fit an encoder to each feature. `frequency` and `weight` are those of `TrainingSet`."""
    columns = get_training_columns(source.schema, features)
    numeric = make_numeric_encoders(source.operation, features, ordinal=ordinal)
    categorical = fit_categorical_encoders(source, columns, numeric, frequency, weight)
    return Encoding(fit_numeric_scaling(source, columns, numeric, scale, weight), categorical)
