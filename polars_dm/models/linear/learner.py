"""The options of `linear_fit`, and its choice of solver."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import ClassVar

from polars_dm.core.errors import LimitError
from polars_dm.core.source import Source
from polars_dm.core.validation import check_number
from polars_dm.models.contributions import get_score_count
from polars_dm.models.encoding import HIGH_CARDINALITY, fit_encoding
from polars_dm.models.learners import WeightedLearner
from polars_dm.models.linear.model import LinearModel
lazy from polars_dm.models.linear.iterative import fit_logistic, fit_sparse_least_squares
lazy from polars_dm.models.linear.least_squares import DesignMatrix, fit_least_squares

MAX_TERMS = 5_000
"""The size of the dense Gram matrix, which excludes the levels of high-cardinality features."""
MAX_COEFFICIENTS = 1_000_000


@dataclass(frozen=True, kw_only=True)
class LinearLearner(WeightedLearner):
    operation: ClassVar[str] = "linear_fit"

    penalty: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.penalty is not None:
            check_number(self.operation, "penalty", self.penalty, 0, 1e100)

    def fit(self, source: Source, reserved: Collection[str]) -> LinearModel:
        self._check_size(len(self.select_fields(source, reserved)), 1)
        training = self.build_training_set(source, reserved)
        frequency, weight = training.frequency, training.weight
        encoding = fit_encoding(training.source, training.features, "zscore", frequency, weight, ordinal=False)
        categorical = sorted(encoding.categories, key=lambda encoder: len(encoder.levels) > HIGH_CARDINALITY)
        encoding = replace(encoding, categories=tuple(categorical))
        design = DesignMatrix.from_training_set(training, encoding)
        score_count = get_score_count(len(training.target.classes))
        dense_width = design.drop_high_cardinality().encoding.width
        self._check_size(dense_width, score_count)
        level_limit = MAX_COEFFICIENTS // score_count - len(encoding.numbers)
        reason = f"that {MAX_COEFFICIENTS:,} coefficients allow"
        encoding.check_level_count(self.operation, training.features, level_limit, reason)
        default_penalty = 0.0 if self.task == "regress" else 1.0
        penalty = default_penalty if self.penalty is None else float(self.penalty)
        if self.task != "regress":
            weights = fit_logistic(training, design, penalty)
        elif dense_width < encoding.width:
            weights = fit_sparse_least_squares(training, design, penalty, shrink=self.penalty is None)
        else:
            weights = fit_least_squares(training, design, penalty)
        return LinearModel(**training.get_model_fields(), penalty=penalty, encoding=encoding, weights=weights)

    def _check_size(self, term_count: int, score_count: int) -> None:
        max_terms = min(MAX_TERMS, MAX_COEFFICIENTS // score_count)
        if term_count > max_terms:
            raise LimitError(
                f"{self.operation}: {term_count:,} numeric features and levels exceed the limit of {max_terms:,}. "
                "Choose fewer features, or reduce them with select_features."
            )
