"""The learner of `mlp_fit`, and its limits."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar

from polars_dm.core.errors import LimitError
from polars_dm.core.source import Source
from polars_dm.models.encoding import fit_encoding
from polars_dm.models.learners import WeightedLearner
from polars_dm.models.mlp.model import MLP, MlpOptions
lazy from polars_dm.models.mlp.training import fit_mlp

MAX_INPUTS = 5_000
MAX_WEIGHTS = 2_000_000
MAX_ROWS = 10**9


@dataclass(frozen=True, kw_only=True)
class MlpLearner(WeightedLearner):
    operation: ClassVar[str] = "mlp_fit"

    options: MlpOptions

    def fit(self, source: Source, reserved: Collection[str]) -> MLP:
        source.require_local()
        training = self.build_training_set(source.cache_query(), reserved)
        if training.row_count > MAX_ROWS:
            raise LimitError(
                f"{self.operation}: {training.row_count:,} rows, counting frequency=, exceed the limit of "
                f"{MAX_ROWS:,}. Sample the rows, or pass the counts as weight=."
            )
        encoding = fit_encoding(
            training.source, training.features, "zscore", training.frequency, training.weight, ordinal=False
        )
        level_limit = max(MAX_INPUTS - len(encoding.numbers), 0)
        encoding.check_level_count(self.operation, training.features, level_limit, f"that {MAX_INPUTS:,} inputs allow")
        sizes = [encoding.width, *self.options.hidden_sizes, len(training.target.classes)]
        if (weight_count := sum(left * right for left, right in pairwise(sizes))) > MAX_WEIGHTS:
            raise LimitError(
                f"{self.operation}: {encoding.width:,} inputs and hidden_sizes={self.options.hidden_sizes} need "
                f"{weight_count:,} weights, more than the limit of {MAX_WEIGHTS:,}. Use smaller layers."
            )
        return fit_mlp(training, encoding, self.options)
