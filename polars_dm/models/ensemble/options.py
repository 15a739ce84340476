"""The options of `boosting_fit` and `forest_fit`, and the rules for their defaults."""

import math
from dataclasses import dataclass, fields, replace
from typing import Any

from polars_dm.core.errors import OptionError
from polars_dm.core.hashing import check_seed
from polars_dm.core.validation import check_choice, check_integer, check_number, raise_invalid_option
from polars_dm.models.ensemble.model import Loss
from polars_dm.models.features import Task

MAX_LEAVES = 2**18
MAX_TREES = 1_000_000
FOLD_COUNT = 5
MIN_FOLD_ROWS = 20
MAX_FOLD_ROWS = 100_000
VALIDATION_FRACTION = 0.1
MAX_VALIDATION_ROWS = 200_000
FALLBACK_ROUNDS = 100
ROUNDS_PER_LEAF_STEP = 50
MAX_LEAF_STEPS = 4


@dataclass(frozen=True, kw_only=True)
class EnsembleOptions:
    """An option is `...` until `resolve_defaults` sets it, and `None` if it does not apply."""

    n_trees: int | None
    max_leaves: Any
    max_depth: int | None
    min_leaf: Any
    feature_fraction: Any
    seed: int
    loss: Loss | None = None
    """`None` for a forest."""
    quantile: float | None = None
    learning_rate: Any = None
    l2_penalty: Any = None
    row_fraction: Any = None
    validation_fraction: float | None = None
    fold_count: int | None = None
    initial_leaves: int | None = None
    """If set, the leaf limit starts here and rises to `max_leaves`."""

    @property
    def is_forest(self) -> bool:
        return self.loss is None

    def check_values(self, operation: str, task: Task) -> None:
        check_seed(operation, self.seed)
        is_boosting = operation == "boosting_fit"
        limits = {
            "n_trees": (1, MAX_TREES),
            "max_leaves": (2, MAX_LEAVES),
            "max_depth": (1, None),
            "min_leaf": (1, None),
        }
        optional = ("max_depth", "n_trees" if is_boosting else "max_leaves")
        for name, (low, high) in limits.items():
            if (value := getattr(self, name)) is not ... and not (value is None and name in optional):
                check_integer(operation, name, value, low, high)
        for name in ("feature_fraction", *(("row_fraction", "learning_rate") if is_boosting else ())):
            if (value := getattr(self, name)) is not ...:
                check_number(operation, name, value, 0, 1)
                if not value:
                    raise_invalid_option(operation, name, value, "above 0 and at most 1")
        if not is_boosting:
            return
        if self.l2_penalty is not ...:
            check_number(operation, "l2_penalty", self.l2_penalty, 0, 1e30)
        check_choice(operation, "loss", self.loss, Loss)
        if (self.loss == "log_loss") != (task == "classify"):
            raise OptionError(f"{operation}: loss={self.loss!r} does not apply to task={task!r}. Change one of them.")
        if self.loss == "quantile":
            check_number(operation, "quantile", self.quantile, 0, 1, exclusive=True)
        elif self.quantile is not None:
            raise OptionError(f'{operation}: quantile requires loss="quantile", not {self.loss!r}.')

    def resolve_defaults(
        self, row_count: int, feature_count: int, class_count: int, has_validation: bool
    ) -> EnsembleOptions:
        """Apply the rules that docs/ensembles.md states. `row_count` is the sum of the frequencies."""
        if self.is_forest:
            options = replace(self, max_leaves=self.max_leaves or MAX_LEAVES)
            defaults = _get_forest_defaults(row_count, feature_count, class_count)
        else:
            options = self if self.n_trees or has_validation else self._choose_validation(row_count)
            defaults = _get_boosting_defaults(row_count, feature_count)
            if self.max_leaves is ...:
                options = replace(options, initial_leaves=defaults["max_leaves"] // MAX_LEAF_STEPS)
        return replace(options, **{name: value for name, value in defaults.items() if getattr(self, name) is ...})

    def _choose_validation(self, row_count: int) -> EnsembleOptions:
        if row_count < MIN_FOLD_ROWS:
            return replace(self, n_trees=FALLBACK_ROUNDS)
        if row_count <= MAX_FOLD_ROWS:
            return replace(self, fold_count=FOLD_COUNT)
        return replace(self, validation_fraction=min(VALIDATION_FRACTION, MAX_VALIDATION_ROWS / row_count))

    def get_max_leaves(self, round_index: int) -> int:
        """Noisy data stops early, with small trees. Data that keeps improving converges faster with larger ones."""
        if self.initial_leaves is None:
            return self.max_leaves
        return self.initial_leaves * min(1 + round_index // ROUNDS_PER_LEAF_STEP, MAX_LEAF_STEPS)

    def describe_options(self) -> dict[str, Any]:
        """The options that apply, as Python scalars."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {
            name: getattr(value, "item", lambda value=value: value)()
            for name, value in values.items()
            if value is not None
        }


def _get_boosting_defaults(row_count: int, feature_count: int) -> dict[str, Any]:
    return {
        "learning_rate": 0.1,
        "max_leaves": MAX_LEAF_STEPS * min(max(round(math.sqrt(row_count) / 8), 6), 63),
        "min_leaf": min(max(row_count // 50, 1), 20),
        "l2_penalty": 3.0,
        "row_fraction": 0.8,
        # A tree can learn only the interactions of its own features.
        "feature_fraction": max(0.5, min(5 / feature_count, 1.0)),
    }


def _get_forest_defaults(row_count: int, feature_count: int, class_count: int) -> dict[str, Any]:
    return {
        "min_leaf": max(round(math.sqrt(row_count) / (8 * max(class_count, 2))), row_count // 20_000, 1),
        "feature_fraction": max(1 / math.sqrt(feature_count), 0 if class_count else 1 / 3),
    }
