"""Base classes of learners: feature selection, the target, row weights and the first passes over the data."""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Self

import numpy as np
import polars as pl

from polars_dm.core.arrays import Floats
from polars_dm.core.columns import Columns, select_optional_columns
from polars_dm.core.errors import DataError
from polars_dm.core.expressions import lookup
from polars_dm.core.schema import Field
from polars_dm.core.source import Source
from polars_dm.core.storage import ArrayStore, PartitionSet, get_memory_row_limit
from polars_dm.core.typed_column import TypedColumn
from polars_dm.core.validation import check_integer, check_string, raise_invalid_option
from polars_dm.models.base import Learner, Model
from polars_dm.models.encoding import check_magnitude
from polars_dm.models.features import (
    Feature,
    Target,
    Task,
    describe_features,
    describe_target,
    resolve_task,
    select_feature_fields,
    select_labeled_rows,
    select_target_field,
)
from polars_dm.models.weights import (
    ClassWeight,
    WeightColumns,
    check_class_weight,
    normalize_class_weights,
    resolve_class_weights,
)

MAX_CANDIDATES = 1_000

_VALUES_PER_BATCH = 2**22


@dataclass(frozen=True, kw_only=True)
class FeatureLearner(Learner):
    features: Columns = None
    nominal: Columns = None
    exclude: Columns = None

    @classmethod
    def fit_variants(cls, learners: Sequence[Self], source: Source, reserved: Collection[str]) -> Iterable[Model]:
        """The model of each of `learners`, which follow the same steps. Override this to share work between them."""
        return (learner.fit(source, reserved) for learner in learners)

    def select_fields(self, source: Source, reserved: Collection[str]) -> list[Field]:
        arguments = self.operation, source.schema, self.features, self.get_reserved_columns()
        return select_feature_fields(*arguments, exclude=self.exclude, nominal=self.nominal, reserved=reserved)

    def get_declared_nominal(self, source: Source, fields: Sequence[Field]) -> list[str]:
        """The names of those `fields` that the `nominal` option lists."""
        declared = select_optional_columns(self.operation, source.schema, self.nominal)
        return [field.name for field in fields if field.name in declared]


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """The labeled rows of a supervised fit, with their feature and target statistics."""

    source: Source
    row_count: int
    features: tuple[Feature, ...]
    target: Target
    frequency: pl.Expr | None = None
    """Each row's repeat count. It sums to `row_count`."""
    weight: pl.Expr | None = None
    """The product of each row's frequency, weight and class weight, normalized to sum to `row_count`."""
    class_totals: Floats | None = None
    """The sum of `weight` in each class, where it differs from the target's `class_rows`."""

    def compute_prior_scores(self) -> Floats:
        """The scores of a constant classifier: the log odds of two classes, else the centered log totals."""
        log_totals = np.log(self.target.class_rows if self.class_totals is None else self.class_totals)
        return np.diff(log_totals) if len(log_totals) == 2 else log_totals - log_totals.mean()

    def get_model_fields(self) -> dict[str, Any]:
        return {"inputs": self.features, "output": self.target, "n_rows": self.row_count}


@dataclass(frozen=True, kw_only=True)
class TargetLearner(FeatureLearner):
    target: str
    task: Task | None = None

    def __post_init__(self) -> None:
        check_string(self.operation, "target", self.target)
        resolve_task(self.operation, self.task)

    def get_reserved_columns(self) -> Collection[str]:
        return (self.target,)

    def build_training_set(self, source: Source, reserved: Collection[str]) -> TrainingSet:
        target_field = select_target_field(self.operation, source.schema, self.target, self.task)
        fields = self.select_fields(source, reserved)
        labeled, frequency = self._select_rows(source, target_field, [field.name for field in fields])
        target = describe_target(labeled, target_field, self.task, frequency)
        if self.task == "regress":
            magnitude = TypedColumn.from_schema(source.schema, self.target).to_float().abs().max().fill_null(0)
            magnitudes = labeled.aggregate(lambda partition: partition.select(magnitude=magnitude))
            check_magnitude(self.operation, self.target, max(magnitudes["magnitude"]))
        row_count, features = describe_features(labeled, fields, self.get_declared_nominal(source, fields), frequency)
        return TrainingSet(labeled, row_count, tuple(features), target, frequency, frequency)

    def _select_rows(self, source: Source, target: Field, names: list[str]) -> tuple[Source, pl.Expr | None]:
        """Select the training rows and the columns `names`. Return them with their frequency expression."""
        return select_labeled_rows(source, target, names), None


@dataclass(frozen=True, kw_only=True)
class WeightedLearner(TargetLearner):
    weight: str | None = None
    frequency: str | None = None
    class_weight: ClassWeight = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._weight_columns.check_options(self.operation, self.target)
        check_class_weight(self.operation, self.class_weight, self.task)

    @property
    def _weight_columns(self) -> WeightColumns:
        return WeightColumns(self.weight, self.frequency)

    def get_reserved_columns(self) -> Collection[str]:
        return (self.target, *self._weight_columns.names)

    def _select_rows(self, source: Source, target: Field, names: list[str]) -> tuple[Source, pl.Expr | None]:
        columns = self._weight_columns
        labeled = select_labeled_rows(source, target, [*names, *columns.names])
        if not columns.names:
            return labeled, None
        columns.check_values(labeled)
        is_positive = columns.build_weight() > 0
        has_weight = labeled.aggregate(lambda partition: partition.select(is_positive.any())).to_series().any()
        if not has_weight:
            raise DataError(
                f"{self.operation}: no row has both a value for target {self.target!r} and a nonzero "
                f"{' and '.join(columns.by_option)}, so there is nothing to learn from."
            )
        positive = labeled.pipe(lambda partition: partition.filter(is_positive))
        return positive, None if self.frequency is None else columns.build_frequency()

    def build_training_set(self, source: Source, reserved: Collection[str]) -> TrainingSet:
        training = super().build_training_set(source, reserved)
        if self.weight is None and self.class_weight is None:
            return training
        target, weight = training.target, self._weight_columns.build_weight()
        if self.task == "regress":
            total = training.source.sum_by({}, {"total": weight.sum()}).item()
            return replace(training, weight=weight * (training.row_count / total))
        codes, totals = target.to_class_codes(TypedColumn.from_schema(source.schema, self.target)), target.class_rows
        if self.weight is not None:
            sums = training.source.sum_by({"class": codes}, {"total": weight.sum()})
            totals = sums.sort("class")["total"].to_numpy()
        class_weights = resolve_class_weights(self.operation, self.class_weight, target.classes, totals)
        factors = normalize_class_weights(class_weights, totals, training.row_count)
        return replace(training, weight=lookup(pl.Series(factors), codes) * weight, class_totals=factors * totals)


def cache_encoded_rows[T](
    source: Source, encode: Callable[[pl.DataFrame, ArrayStore], T], column_count: int
) -> AbstractContextManager[PartitionSet[T]]:
    """Cache the encoded rows for multiple passes. A lazy source spills to disk beyond about 270 MB."""
    batch_rows = max(_VALUES_PER_BATCH // column_count, 1)
    return source.cache_partitions(encode, get_memory_row_limit(8 * column_count), batch_rows)


def resolve_k_candidates(operation: str, k: Any, max_k: int) -> list[int]:
    """Validate `k`, an integer or a collection of integers, and return its distinct values, ascending."""
    values = [k] if isinstance(k, Integral | str) or not isinstance(k, Collection) else k
    if not 0 < len(values) <= MAX_CANDIDATES:
        raise_invalid_option(operation, "k", k, f"an integer, or a list or range of up to {MAX_CANDIDATES:,}")
    for value in values:
        check_integer(operation, "k", value, 1, max_k)
    return sorted(set(map(int, values)))
