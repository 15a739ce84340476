"""Encoding of levels by the mean of the target, or by their weight of evidence.

A training row is encoded from the other folds, so its own label never reaches its feature.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, cast

import numpy as np
import polars as pl

from polars_dm.core.arrays import Floats
from polars_dm.core.column_step import ColumnStep, ColumnTransform, FittedColumns
from polars_dm.core.columns import DtypeConstraint, Schema, col, make_temporary_prefix
from polars_dm.core.conditions import Condition
from polars_dm.core.deferred import defer_fit_transform
from polars_dm.core.dtypes import STRING_LIKE, is_discrete, is_string_like
from polars_dm.core.expressions import lookup
from polars_dm.core.hashing import check_seed, hash_with_seed
from polars_dm.core.polars_compat import build_row_index
from polars_dm.core.schema import Field
from polars_dm.core.serialization import check_invariant
from polars_dm.core.source import Source, as_source
from polars_dm.core.step import FittedStep
from polars_dm.core.typed_column import TypedColumn, defer_nan_to_null
from polars_dm.core.validation import check_choice, check_integer, check_number, check_target
from polars_dm.models.encoding import check_magnitude
from polars_dm.models.features import check_has_rows, check_target_mean
from polars_dm.models.invariants import check_array
from polars_dm.preprocess.column_selection import check_categories, list_explicit_names
from polars_dm.preprocess.events import build_event_indicator, read_target
from polars_dm.preprocess.transformation.levels import invert_level_mapping
from polars_dm.stats.aggregation import GroupedAggregation, NestedSource, run_aggregations

type EncodingMethod = Literal["mean", "woe"]

MAX_FOLDS = 100

_SMOOTHING_RANGE = 1.0, 1_000.0
_ENCODABLE = DtypeConstraint(
    lambda dtype: is_discrete(dtype) or dtype.is_integer(), "categories, booleans or integer codes"
)


def _build_table_index(column: TypedColumn, levels: pl.Series) -> pl.Expr:
    """The index of each value in `levels`; the next two indices stand for an unseen and a missing value."""
    if levels.is_empty():
        return column.nan_to_null().is_null().cast(pl.UInt32)
    return column.to_category_codes(levels).fill_null(column.nan_to_null().is_null().cast(pl.UInt32) + len(levels))


@dataclass(frozen=True, eq=False)
class LevelEncoding(ColumnTransform, tag="level_encoding"):
    levels: pl.Series
    values: Floats
    """The output for each level, then for an unseen and for a missing value."""
    smoothing: float

    def __post_init__(self) -> None:
        check_array("values", self.values, (len(self.levels) + 2,))
        check_invariant(self.levels.drop_nulls().n_unique() == len(self.levels), "levels has a null or a duplicate")

    def is_compatible(self, field: Field) -> bool:
        return self.levels.dtype == (pl.String if is_string_like(field.dtype) else field.dtype)

    def transform_column(self, column: TypedColumn) -> pl.Expr:
        return lookup(pl.Series(self.values), _build_table_index(column, self.levels))

    def list_statistics(self) -> Iterable[tuple[str, Any]]:
        names = [*(f"level {level}" for level in self.levels), "unseen", "missing"]
        return [("smoothing", self.smoothing), *zip(names, self.values.tolist(), strict=True)]

    def invert_condition(self, condition: Condition, field: Field) -> Condition:
        return invert_level_mapping(condition, field, self.levels, pl.Series(self.values))


class _CrossFittedColumns(FittedColumns):
    """Also holds the out-of-fold values of the training rows. It is saved as its base class, without them."""

    def __init__(self, fitted: FittedColumns, fold: pl.Expr, fold_values: Sequence[Floats]) -> None:
        super().__init__(fitted.name, fitted.fields, fitted.rules, fitted.suffix)
        self._fold, self._fold_values = fold, fold_values

    def transform_training(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        fold, outputs = make_temporary_prefix(self.transform(frame).collect_schema()), []
        encodings = cast(Sequence[LevelEncoding], self.rules)
        for column, encoding, values in zip(self.read_inputs(frame), encodings, self._fold_values, strict=True):
            index = _build_table_index(column, encoding.levels).cast(pl.Int64) * values.shape[1] + col(fold)
            outputs.append(lookup(pl.Series(values.ravel()), index))
        return self.write_outputs(frame.with_columns(self._fold.alias(fold)), outputs).drop(fold)


def _sum_by_level(rows: pl.LazyFrame) -> pl.LazyFrame:
    return rows.group_by("level", "fold").agg(count=pl.col("value").count().cast(pl.Int64), total=pl.sum("value"))


def _merge_sums(sums: pl.LazyFrame) -> pl.LazyFrame:
    return sums.group_by("level", "fold").sum()


def _estimate_smoothing(counts: Floats, totals: Floats, variance: float) -> float:
    """The ratio of the variances within and between levels (one-way ANOVA), from centered `totals`."""
    counts, totals = counts[counts > 0], totals[counts > 0]
    row_count, level_count, between_squares = counts.sum(), len(counts), (totals**2 / counts).sum()
    if not 1 < level_count < row_count:
        return _SMOOTHING_RANGE[1]
    within = (variance * row_count - between_squares) / (row_count - level_count)
    between = (between_squares - (level_count - 1) * within) / (row_count - (counts**2).sum() / row_count)
    return float(np.clip(within / between, *_SMOOTHING_RANGE)) if between > 0 else _SMOOTHING_RANGE[1]


@dataclass(frozen=True, kw_only=True)
class EncodeTarget(ColumnStep):
    operation = "encode_target"

    target: str | pl.Expr | None
    method: EncodingMethod
    positive: Any
    smoothing: float | None
    folds: int
    seed: int

    def __post_init__(self) -> None:
        super().__post_init__()
        check_target(self.operation, self.target)
        check_choice(self.operation, "method", self.method, EncodingMethod)
        check_integer(self.operation, "folds", self.folds, 2, MAX_FOLDS)
        check_seed(self.operation, self.seed)
        if self.smoothing is not None:
            check_number(self.operation, "smoothing", self.smoothing, 1e-3, 1e15)

    def get_reserved_columns(self) -> Collection[str]:
        return [cast(str, self.target)]

    def get_dtype_constraint(self) -> DtypeConstraint:
        return _ENCODABLE

    def select_inputs(self, schema: Schema, reserved: Collection[str]) -> list[TypedColumn]:
        columns = super().select_inputs(schema, reserved)
        is_default = self.columns is None
        return [column for column in columns if not is_default or STRING_LIKE.predicate(column.dtype)]

    def changes_units(self) -> bool:
        return True

    def build_inline_expression(self, column: TypedColumn, schema: Schema) -> pl.Expr:
        step = replace(self, columns="level", target="target", suffix=None)

        def fit_and_transform(inputs: pl.Series) -> pl.Series:
            source = NestedSource(inputs.struct.unnest()).with_operation(self.operation)
            return step.fit_transform(source).get_frame()["level"]

        inputs = pl.struct(level=column.expr, target=defer_nan_to_null(cast(str | pl.Expr, self.target)))
        return inputs.map_batches(fit_and_transform, pl.Float64)

    def apply_inline(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        schema = as_source(self.operation, frame).schema
        columns = self.select_inputs(schema, self.get_reserved_columns())
        outputs = {column.name + (self.suffix or ""): pl.Float64() for column in columns}
        return defer_fit_transform(self, frame, {**schema, **outputs})

    def fit_columns(self, source: Source, columns: Sequence[TypedColumn]) -> Sequence[LevelEncoding]:
        return [encoding for encoding, _ in self._fit_encodings(source, columns)]

    def fit(self, source: Source, reserved: Collection[str]) -> FittedStep:
        columns = self.select_inputs(source.schema, reserved)
        fields = tuple(Field.from_schema(source.schema, column.name) for column in columns)
        results = self._fit_encodings(source, columns)
        fitted = FittedColumns(self.operation, fields, tuple(encoding for encoding, _ in results), self.suffix)
        return _CrossFittedColumns(fitted, self._build_fold(), [values for _, values in results])

    def _build_fold(self) -> pl.Expr:
        # A hash of the values would put equal rows in one fold, and so make the fold depend on the label.
        return (hash_with_seed(build_row_index(), int(self.seed)) % int(self.folds)).cast(pl.UInt8)

    def _describe_target(self, source: Source) -> tuple[pl.Expr, float, float]:
        """The values that are averaged, with their mean and variance."""
        target = read_target(source, cast(str, self.target))
        field = Field.from_schema(source.schema, target.name)
        is_numeric = target.dtype.is_numeric() or target.dtype == pl.Boolean
        if is_numeric and self.method == "mean" and self.positive is None:
            values = target.to_float()
        else:
            values = build_event_indicator(source, target, self.positive).cast(pl.Float64)
        moments = source.aggregate(
            lambda rows: rows.select(value=values).select(
                count=pl.count("value"), mean=pl.mean("value"), variance=pl.var("value", ddof=0)
            )
        ).drop_nulls()
        counts, means, variances = moments.cast(pl.Float64).to_numpy().T
        check_has_rows(self.operation, counts.sum(), field)
        mean = float(np.average(means, weights=counts))
        check_target_mean(self.operation, field, mean)
        check_magnitude(self.operation, target.name, max(abs(mean), np.sqrt(variances.max())))
        return values, mean, float(np.average(variances + (means - mean) ** 2, weights=counts))

    def _fit_encodings(self, source: Source, columns: Sequence[TypedColumn]) -> list[tuple[LevelEncoding, Floats]]:
        """For each column, its encoding and the out-of-fold values, with shape (levels + 2, folds)."""
        values, mean, variance = self._describe_target(source)
        prefix, fold = make_temporary_prefix(source.schema), self._build_fold()
        inputs = {f"{prefix}fold": fold, f"{prefix}value": values - mean}
        shared = {name: pl.col(prefix + name) for name in ("fold", "value")}
        aggregations = [GroupedAggregation({"level": column.expr, **shared}, _sum_by_level) for column in columns]
        tables = run_aggregations(source.pipe(lambda rows: rows.with_columns(**inputs)), aggregations, _merge_sums)
        results = []
        for column, table in zip(columns, tables, strict=True):
            key = TypedColumn.from_schema(table.schema, "level")
            levels = table.select(key.to_levels().drop_nulls().unique().sort()).to_series().alias("")
            check_categories(source, column.name, levels, list_explicit_names(self.columns))
            indices = table.select(_build_table_index(key, levels).cast(pl.Int64) * self.folds + pl.col("fold"))
            counts, totals = (
                np.bincount(indices.to_series(), table[name], (len(levels) + 2) * self.folds).reshape(-1, self.folds)
                for name in ("count", "total")
            )
            level_counts, level_totals = counts.sum(axis=1), totals.sum(axis=1)
            smoothing = float(self.smoothing or _estimate_smoothing(level_counts, level_totals, variance))
            overall = self._encode_means(level_totals / (level_counts + smoothing), mean)
            deviations = (level_totals[:, None] - totals) / (level_counts[:, None] - counts + smoothing)
            results.append((LevelEncoding(levels, overall, smoothing), self._encode_means(deviations, mean)))
        return results

    def _encode_means(self, deviations: Floats, mean: float) -> Floats:
        """The output for levels whose smoothed means differ from the overall `mean` by `deviations`."""
        if self.method == "mean":
            return mean + deviations
        min_ratio = np.finfo(np.float64).eps - 1
        return np.log1p(np.maximum(deviations / mean, min_ratio)) - np.log1p(
            np.maximum(-deviations / (1 - mean), min_ratio)
        )
