"""The options of `tree_fit`, and the defaults and policies that each `algorithm` selects."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

from polars_dm.core.errors import OptionError
from polars_dm.core.validation import check_boolean, check_choice, check_integer, check_number
from polars_dm.models.features import Task, resolve_task

type Algorithm = Literal["auto", "cart", "c45", "id3"]
type Criterion = Literal["gini", "entropy", "gain_ratio", "variance"]
type NominalSplit = Literal["subset", "multiway", "one_vs_rest"]
type ContinuousSplit = Literal["binary", "width", "depth", "cluster"]
type Prune = Literal["log_loss", "pessimistic", "reduced_error", "cost_complexity", None]
type Engine = Literal["auto", "lazy"]
type SplitPenalty = Literal["mdl", "c45", None]
type MissingPolicy = Literal["best_branch", "fractional"]
type ThresholdPlacement = Literal["midpoint", "training_value"]

MAX_BUCKETS = 100

_OPERATION = "tree_fit"


@dataclass(frozen=True, kw_only=True)
class AlgorithmPolicies:
    """The behavior that `algorithm` selects and that `tree_fit` has no parameter for."""

    split_penalty: SplitPenalty = None
    """Subtracted from a split's gain: its description length, or C4.5's correction for thresholds."""
    missing_policy: MissingPolicy = "best_branch"
    """With "fractional", a missing or unseen value follows every branch with a fraction of its weight."""
    threshold_placement: ThresholdPlacement = "midpoint"
    collapses_subtrees: bool = False
    """Whether subtrees that do not reduce the training errors become leaves before pruning."""
    leaf_penalty_fraction: float = 0.0
    """After pessimistic pruning, each leaf must save this fraction of the tree's training errors."""


_POLICIES = {
    "auto": AlgorithmPolicies(split_penalty="mdl", leaf_penalty_fraction=1 / 5000),
    "cart": AlgorithmPolicies(),
    "c45": AlgorithmPolicies(
        split_penalty="c45", missing_policy="fractional", threshold_placement="training_value", collapses_subtrees=True
    ),
    "id3": AlgorithmPolicies(),
}
_DEFAULTS = {"continuous_split": "binary", "bins": 4, "min_leaf": 1, "min_gain": 0.0, "seed": 0}
_PRUNING_DEFAULTS = {"confidence": 0.25, "subtree_raising": False, "alpha": None, "max_depth": None, "max_leaves": None}
_PRESETS: dict[str, dict[str, Any]] = {
    "auto": {"criterion": "entropy", "nominal_split": "subset", "prune": "log_loss"},
    "cart": {"criterion": "gini", "nominal_split": "subset", "prune": None},
    "c45": {
        "criterion": "gain_ratio",
        "nominal_split": "multiway",
        "prune": "pessimistic",
        "min_leaf": 2,
        "subtree_raising": True,
    },
    "id3": {"criterion": "entropy", "nominal_split": "multiway", "prune": None},
}


@dataclass(frozen=True, kw_only=True)
class TreeOptions:
    """The options of `tree_fit` with the defaults of its `algorithm` resolved."""

    algorithm: Algorithm
    task: Task
    criterion: Criterion
    nominal_split: NominalSplit
    continuous_split: ContinuousSplit
    bins: int
    prune: Prune
    confidence: float
    subtree_raising: bool
    alpha: float | None
    max_depth: int | None
    max_leaves: int | None
    min_leaf: float
    min_gain: float
    seed: int

    def __post_init__(self) -> None:
        check_choice(_OPERATION, "task", self.task, Task)
        check_choice(_OPERATION, "criterion", self.criterion, Criterion)
        check_choice(_OPERATION, "nominal_split", self.nominal_split, NominalSplit)
        check_choice(_OPERATION, "continuous_split", self.continuous_split, ContinuousSplit)
        check_choice(_OPERATION, "prune", self.prune, Prune)
        check_integer(_OPERATION, "bins", self.bins, 2, MAX_BUCKETS)
        check_number(_OPERATION, "confidence", self.confidence, 0, 1, exclusive=True)
        check_boolean(_OPERATION, "subtree_raising", self.subtree_raising)
        check_number(_OPERATION, "min_leaf", self.min_leaf, 1)
        check_number(_OPERATION, "min_gain", self.min_gain, 0)
        check_integer(_OPERATION, "seed", self.seed, 0, 2**64 - 1)
        if self.alpha is not None:
            check_number(_OPERATION, "alpha", self.alpha, 0)
        if self.max_depth is not None:
            check_integer(_OPERATION, "max_depth", self.max_depth, 0)
        if self.max_leaves is not None:
            check_integer(_OPERATION, "max_leaves", self.max_leaves, 1)
        if self.alpha is not None and self.prune != "cost_complexity":
            raise OptionError(f'{_OPERATION}: alpha={self.alpha} requires prune="cost_complexity", not {self.prune!r}.')
        if (self.criterion == "variance") != (self.task == "regress"):
            raise OptionError(
                f"{_OPERATION}: criterion={self.criterion!r} is invalid for task={self.task!r}. "
                'Regression uses "variance", and classification any other criterion.'
            )

    @classmethod
    def from_preset(cls, algorithm: Algorithm, task: Task | None, **overrides: Any) -> TreeOptions:
        """Take each option that is absent from `overrides`, or is `...`, from the preset of `algorithm`."""
        check_choice(_OPERATION, "algorithm", algorithm, Algorithm)
        overrides = {name: value for name, value in overrides.items() if value is not ...}
        defaults: dict[str, Any] = _DEFAULTS | _PRUNING_DEFAULTS | _PRESETS[algorithm]
        if task == "regress":
            defaults["criterion"] = "variance"
        if "confidence" in overrides or (defaults["prune"] and overrides.get("subtree_raising") is True):
            defaults["prune"] = "pessimistic"
        if overrides.get("alpha") is not None:
            defaults["prune"] = "cost_complexity"
        return cls(algorithm=algorithm, task=resolve_task(_OPERATION, task), **defaults | overrides)

    @cached_property
    def policies(self) -> AlgorithmPolicies:
        """The policies of `algorithm`, adapted to the other options. Training reads these, never `algorithm`."""
        policies = _POLICIES[self.algorithm]
        return replace(
            policies,
            split_penalty="mdl" if self.prune == "log_loss" else policies.split_penalty,
            threshold_placement=policies.threshold_placement if self.continuous_split == "binary" else "midpoint",
            collapses_subtrees=policies.collapses_subtrees and self.task == "classify",
        )

    @property
    def uses_fractional_instances(self) -> bool:
        return self.policies.missing_policy == "fractional"

    @property
    def depth_limit(self) -> float:
        """The maximum depth that `max_depth` and `max_leaves` allow."""
        leaf_bound = math.inf if self.max_leaves is None else self.max_leaves - 1
        return min(leaf_bound, math.inf if self.max_depth is None else self.max_depth)
