"""The learners of `boosting_fit` and `forest_fit`. Training is imported lazily, because it loads Numba."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, Self

from polars_dm.core.columns import check_columns_exist
from polars_dm.core.errors import DataError, OptionError
from polars_dm.core.rescaling import Rescaling
from polars_dm.core.schema import Field
from polars_dm.core.source import Source, as_source
from polars_dm.core.step import FittedStep
from polars_dm.core.validation import check_number, parse_bytes, raise_invalid_option
from polars_dm.models.ensemble.model import Boosting, Forest
from polars_dm.models.ensemble.options import EnsembleOptions
from polars_dm.models.features import resolve_task, select_target_field
from polars_dm.models.learners import WeightedLearner
lazy from polars_dm.models.ensemble.training.boosting import fit_boosting
lazy from polars_dm.models.ensemble.training.forest import fit_forest
lazy from polars_dm.models.ensemble.training.loader import EnsembleLoader, TrainingData
lazy from polars_dm.models.ensemble.training.objective import Objective
lazy from polars_dm.models.tree.training.ingestion import BatchEncoder


@dataclass(frozen=True, eq=False, kw_only=True)
class EnsembleLearner(WeightedLearner):
    options: EnsembleOptions
    monotonic: Mapping[str, int] | None = None
    memory_limit: int | str = "1GB"
    rescalings: Mapping[str, Rescaling] = field(default_factory=dict)
    """The features that earlier steps scaled. Their thresholds are rounded in the original units."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.options.check_values(self.operation, resolve_task(self.operation, self.task))
        parse_bytes(self.operation, "memory_limit", self.memory_limit)
        if self.monotonic is not None and not (
            isinstance(self.monotonic, Mapping)
            and all(
                isinstance(name, str) and isinstance(sign, Real) and sign in (-1, 0, 1)
                for name, sign in self.monotonic.items()
            )
        ):
            raise_invalid_option(self.operation, "monotonic", self.monotonic, "a mapping from a feature to 1, -1 or 0")

    def with_preceding_step(self, step: FittedStep) -> Self:
        return replace(self, rescalings={**self.rescalings, **step.get_rescalings()})

    def _create_loader(self, source: Source, reserved: Collection[str]) -> EnsembleLoader:
        operation, schema = self.operation, source.schema
        target, fields = (
            select_target_field(operation, schema, self.target, self.task),
            self.select_fields(source, reserved),
        )
        self._weight_columns.check_schema(operation, schema)
        check_columns_exist(operation, schema, self.monotonic or ())
        self._check_constrained_fields(fields)
        declared_nominal = self.get_declared_nominal(source, fields)
        encoder = BatchEncoder(operation, fields, declared_nominal, target, self._weight_columns, self.task)
        memory_limit_bytes = parse_bytes(operation, "memory_limit", self.memory_limit)
        return EnsembleLoader(encoder, self.class_weight, self.rescalings, memory_limit_bytes)

    def _check_constrained_fields(self, fields: Sequence[Field]) -> None:
        ordered = {field.name for field in fields if field.kind != "nominal"}
        for name, direction in (self.monotonic or {}).items():
            if direction and name not in ordered:
                raise OptionError(
                    f"{self.operation}: monotonic names {name!r}, which is not an ordered feature. "
                    "Include it in features, and cast it to a number or an Enum."
                )

    def _resolve_objective(self, data: TrainingData, has_validation: bool = False) -> tuple[Objective, EnsembleOptions]:
        directions = [int((self.monotonic or {}).get(feature.name, 0)) for feature in data.binning.features]
        class_count = len(data.target.classes)
        if any(directions) and class_count > 2:
            raise OptionError(
                f"{self.operation}: monotonic needs a regression or two classes, not {class_count}. Omit it."
            )
        options = self.options.resolve_defaults(
            data.dataset.row_count, len(data.binning.candidates), class_count, has_validation
        )
        return Objective.from_options(data, options, directions), options


@dataclass(frozen=True, eq=False, kw_only=True)
class BoostingLearner(EnsembleLearner):
    operation = "boosting_fit"

    validation: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.validation, Real):
            check_number(self.operation, "validation", self.validation, 0, 1, exclusive=True)
            if self.options.n_trees is not None:
                raise OptionError(
                    f"{self.operation}: n_trees={self.options.n_trees} trains on all rows, so validation cannot be a "
                    "fraction. Omit one of them, or pass a frame as validation."
                )
            object.__setattr__(self, "options", replace(self.options, validation_fraction=float(self.validation)))
        elif self.validation is not None and not isinstance(self.validation, Source):
            # An Arrow stream can be converted only once.
            object.__setattr__(self, "validation", as_source(self.operation, self.validation))

    def with_preceding_step(self, step: FittedStep) -> Self:
        validation = self.validation.pipe(step.transform) if isinstance(self.validation, Source) else self.validation
        return replace(super().with_preceding_step(step), validation=validation)

    def fit(self, source: Source, reserved: Collection[str]) -> Boosting:
        loader, is_poisson = self._create_loader(source, reserved), self.options.loss == "poisson"
        with loader.load_training_set(source, keeps_origin=is_poisson) as data:
            low, high = data.dataset.target_range
            if is_poisson and (low < 0 or not high):
                raise DataError(
                    f'{self.operation}: loss="poisson" needs a target that is at least 0 and not always 0, but '
                    f"{self.target!r} ranges from {low:g} to {high:g}."
                )
            objective, options = self._resolve_objective(data, self.validation is not None)
            has_frame = isinstance(self.validation, Source)
            with loader.load_validation_set(self.validation, data) if has_frame else nullcontext() as validation:
                return fit_boosting(data, objective, options, validation, loader.memory_limit_bytes)


@dataclass(frozen=True, eq=False, kw_only=True)
class ForestLearner(EnsembleLearner):
    operation = "forest_fit"

    def fit(self, source: Source, reserved: Collection[str]) -> Forest:
        loader = self._create_loader(source, reserved)
        with loader.load_training_set(source) as data:
            return fit_forest(data, *self._resolve_objective(data), loader.memory_limit_bytes)
