"""The learners of `tree_fit` and `split_gains`. Training is imported lazily, because it loads Numba."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, Self

import polars as pl

from polars_dm.core.errors import OptionError
from polars_dm.core.rescaling import Rescaling
from polars_dm.core.source import Source, as_source
from polars_dm.core.step import FittedStep
from polars_dm.core.validation import check_boolean, check_choice, check_number, check_string, parse_bytes
from polars_dm.models.features import Task, resolve_task, select_target_field
from polars_dm.models.learners import FeatureLearner
from polars_dm.models.tree.model import Tree
from polars_dm.models.tree.options import Engine, NominalSplit, TreeOptions
from polars_dm.models.weights import ClassWeight, WeightColumns, check_class_weight
lazy from polars_dm.models.tree.training.fit import TreeTrainer
lazy from polars_dm.models.tree.training.ingestion import BatchEncoder
lazy from polars_dm.models.tree.training.lazy.loader import LazyLoader
lazy from polars_dm.models.tree.training.loader import DatasetLoader, Loader
lazy from polars_dm.models.tree.training.shared_growth import SharedGrower
lazy from polars_dm.models.tree.training.split_gains import compute_split_gains

DEFAULT_VALIDATION_FRACTION = 1 / 3


@dataclass(frozen=True, eq=False, kw_only=True)
class TreeLearner(FeatureLearner):
    operation = "tree_fit"

    target: str
    options: TreeOptions
    has_explicit_task: bool = True
    validation: Any = None
    weight: str | None = None
    frequency: str | None = None
    class_weight: ClassWeight = None
    engine: Engine = "auto"
    memory_limit: int | str = "1GB"
    rescalings: Mapping[str, Rescaling] = field(default_factory=dict)
    """The features that earlier steps scaled. Their thresholds are rounded in the original units."""

    def __post_init__(self) -> None:
        operation = self.operation
        check_string(operation, "target", self.target)
        check_choice(operation, "engine", self.engine, Engine)
        parse_bytes(operation, "memory_limit", self.memory_limit)
        self._weight_columns.check_options(operation, self.target)
        check_class_weight(operation, self.class_weight, self.options.task)
        if self.validation is not None and self.options.prune != "reduced_error":
            raise OptionError(f'{operation}: validation requires prune="reduced_error", not {self.options.prune!r}.')
        if isinstance(self.validation, Real):
            check_number(operation, "validation", self.validation, 0, 1, exclusive=True)
            object.__setattr__(self, "validation", float(self.validation))
        elif self.validation is not None and not isinstance(self.validation, Source):
            # An Arrow stream can be converted only once.
            object.__setattr__(self, "validation", as_source(operation, self.validation))

    @property
    def _weight_columns(self) -> WeightColumns:
        return WeightColumns(self.weight, self.frequency)

    def get_reserved_columns(self) -> Collection[str]:
        return (self.target, *self._weight_columns.names)

    def with_preceding_step(self, step: FittedStep) -> TreeLearner:
        validation = self.validation
        if isinstance(validation, Source):
            validation = validation.pipe(step.transform)
        return replace(self, validation=validation, rescalings={**self.rescalings, **step.get_rescalings()})

    def _create_loader(self, source: Source, reserved: Collection[str]) -> Loader[Any, Any]:
        operation, schema = source.operation, source.schema
        task = self.options.task if self.has_explicit_task else None
        target, fields = select_target_field(operation, schema, self.target, task), self.select_fields(source, reserved)
        self._weight_columns.check_schema(operation, schema)
        encoder = BatchEncoder(
            operation, fields, self.get_declared_nominal(source, fields), target, self._weight_columns, task
        )
        memory_limit_bytes = parse_bytes(operation, "memory_limit", self.memory_limit)
        loader_class = LazyLoader if self.engine == "lazy" else DatasetLoader
        return loader_class(encoder, self.class_weight, self.rescalings, memory_limit_bytes)

    def fit(self, source: Source, reserved: Collection[str]) -> Tree:
        return self.fit_variants([self], source, reserved)[0]

    @classmethod
    def fit_variants(cls, learners: Sequence[Self], source: Source, reserved: Collection[str]) -> list[Tree]:
        """Learners that differ only in how they grow and prune share one binned dataset."""
        # The learners follow the same steps, so their rescalings are equivalent.
        rescalings = learners[0].rescalings
        loaders = [replace(learner._create_loader(source, reserved), rescalings=rescalings) for learner in learners]
        trees: dict[int, Tree] = {}
        for first_index, loader in enumerate(loaders):
            if first_index in trees:
                continue
            with loader.load_training_set(source) as (dataset, samples):
                group = {index: learner for index, learner in enumerate(learners) if loaders[index] == loader}
                grower = SharedGrower(samples, [learner.options for learner in group.values()])
                for index, learner in group.items():
                    trainer = TreeTrainer(dataset, samples, learner.options, grower.grow_tree)
                    trees[index] = learner._fit_tree(trainer, loader)
        return [trees[index] for index in range(len(learners))]

    def _fit_tree(self, trainer: TreeTrainer, loader: Loader[Any, Any]) -> Tree:
        if self.options.prune != "reduced_error":
            return trainer.fit_tree()
        validation = DEFAULT_VALIDATION_FRACTION if self.validation is None else self.validation
        return trainer.fit_reduced_error_tree(validation, loader)


@dataclass(frozen=True, eq=False, kw_only=True)
class SplitGainsReport(TreeLearner):
    """The split search at the root of a tree, as a report."""

    operation = "split_gains"

    all_splits: bool

    @classmethod
    def from_options(
        cls, task: Task | None, nominal_split: NominalSplit, all_splits: bool, **columns: Any
    ) -> SplitGainsReport:
        check_choice(cls.operation, "nominal_split", nominal_split, NominalSplit)
        check_boolean(cls.operation, "all_splits", all_splits)
        options = TreeOptions.from_preset("id3", resolve_task(cls.operation, task), nominal_split=nominal_split)
        return cls(options=options, all_splits=all_splits, **columns)

    def compute_report(self, source: Source) -> pl.DataFrame:
        with self._create_loader(source, self.get_reserved_columns()).load_training_set(source) as (dataset, samples):
            return compute_split_gains(dataset, samples, self.options, all_splits=self.all_splits)
