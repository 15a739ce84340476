"""The learner of `rules_fit`."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

from polars_dm.core.rescaling import Rescaling
from polars_dm.core.source import Source
from polars_dm.core.step import FittedStep
from polars_dm.core.validation import raise_invalid_option
from polars_dm.models.learners import WeightedLearner
from polars_dm.models.rule_list.model import RuleList
from polars_dm.models.rule_list.options import RuleOptions
lazy from polars_dm.models.rule_list.training import fit_rule_list


@dataclass(frozen=True, kw_only=True)
class RuleLearner(WeightedLearner):
    operation: ClassVar[str] = "rules_fit"

    options: RuleOptions
    rescalings: Mapping[str, Rescaling] = field(default_factory=dict)
    """The features that earlier steps scaled. Their thresholds are rounded in the original units."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.task == "regress":
            expected = '"classify": bin a numeric target, or use tree_fit for regression rules'
            raise_invalid_option(self.operation, "task", self.task, expected)

    def with_preceding_step(self, step: FittedStep) -> Self:
        return replace(self, rescalings={**self.rescalings, **step.get_rescalings()})

    def fit(self, source: Source, reserved: Collection[str]) -> RuleList:
        source.require_local()
        return fit_rule_list(self.build_training_set(source.cache_query(), reserved), self.options, self.rescalings)
