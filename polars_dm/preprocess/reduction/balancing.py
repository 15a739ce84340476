"""Resampling of training rows by class, and the correction of a model's probabilities for it."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import polars as pl

from polars_dm.core.arrays import Floats, Ints
from polars_dm.core.deferred import defer_fit_transform
from polars_dm.core.errors import LimitError
from polars_dm.core.expressions import ExpressionBuilder
from polars_dm.core.hashing import check_seed
from polars_dm.core.schema import Field
from polars_dm.core.serialization import check_invariant
from polars_dm.core.source import Source, as_source
from polars_dm.core.step import FittedStep, Step, SummaryRow
from polars_dm.core.typed_column import TypedColumn
from polars_dm.core.validation import check_choice, check_number, check_string
from polars_dm.models.features import check_classes
from polars_dm.models.invariants import check_array
from polars_dm.models.probabilities import ProbabilityTransform, normalize_probabilities
from polars_dm.preprocess.events import read_target
from polars_dm.preprocess.reduction.sample import MAX_DRAWS, FittedSample, Sample, SamplingOptions
from polars_dm.stats.counts import count_by_keys

type BalancingMethod = Literal["undersample", "oversample"]

_OPERATION = "balance_classes"


@dataclass(frozen=True, eq=False)
class PriorCorrection(ProbabilityTransform, tag="prior_correction"):
    """Bayes' rule for a model that was fitted on other class proportions."""

    factors: Floats
    """Each class's row count before resampling, divided by the count after."""

    def check_class_count(self, class_count: int) -> None:
        check_array("factors", self.factors, (class_count,), "positive")

    def transform_probabilities(self, builder: ExpressionBuilder, probabilities: Sequence[pl.Expr]) -> list[pl.Expr]:
        pairs = zip(probabilities, self.factors.tolist(), strict=True)
        return normalize_probabilities(builder, [probability * factor for probability, factor in pairs])


@dataclass(frozen=True)
class _BalancedSampling(SamplingOptions):
    """Sampling whose strata are classes. It oversamples if `with_replacement`."""

    ratio: float

    def compute_counts(self, sizes: Ints) -> Ints:
        if not sizes.size:
            return sizes
        if self.with_replacement:
            return np.maximum(sizes, int(np.ceil(sizes.max() / self.ratio)))
        return np.minimum(sizes, int(min(sizes.min() * self.ratio, sizes.max())))

    def draw_indices(self, sizes: Ints, are_classes: bool = True) -> Ints:
        counts = self.compute_counts(sizes)
        if not self.with_replacement:
            return self.draw_counts(sizes, counts)
        if counts.sum() > MAX_DRAWS:
            raise LimitError(f"{_OPERATION}: oversampling exceeds {MAX_DRAWS:,} rows. Increase ratio, or undersample.")
        return np.sort(np.concatenate([np.arange(sizes.sum()), self.draw_counts(sizes, counts - sizes)]))


@dataclass(frozen=True, eq=False)
class FittedBalancing(FittedStep, tag=_OPERATION):
    target: str
    classes: pl.Series
    class_rows: Ints
    """Before resampling."""
    method: BalancingMethod
    ratio: float
    seed: int

    def __post_init__(self) -> None:
        check_array("class_rows", self.class_rows, (len(self.classes),), "positive")
        check_invariant(1 <= self.ratio < np.inf, f"ratio must be at least 1, not {self.ratio}")

    @property
    def _sampling(self) -> _BalancedSampling:
        return _BalancedSampling(None, 1.0, self.method == "oversample", self.seed, self.ratio)

    def get_input_fields(self) -> Sequence[Field]:
        return ()

    def transform(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        return frame

    def transform_training(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        sample = FittedSample(self._sampling, (self.target,), ())
        return sample.transform_training(_drop_unlabeled(frame, self.target))

    def build_prior_correction(self, classes: Sequence[Any]) -> PriorCorrection:
        """The correction for a model of the `classes` of `target`."""
        ratios = self.class_rows / self._sampling.compute_counts(self.class_rows)
        factors = dict(zip(self.classes, ratios, strict=True))
        return PriorCorrection(np.array([factors[label] for label in classes]))

    def list_summary_rows(self) -> Iterable[SummaryRow]:
        counts = self._sampling.compute_counts(self.class_rows).tolist()
        for label, before, after in zip(self.classes, self.class_rows.tolist(), counts, strict=True):
            yield SummaryRow(self.target, f"rows of {label}", before)
            yield SummaryRow(self.target, f"balanced rows of {label}", after)


def _drop_unlabeled(frame: pl.LazyFrame, target: str) -> pl.LazyFrame:
    return frame.filter(TypedColumn.from_schema(frame.collect_schema(), target).nan_to_null().is_not_null())


@dataclass(frozen=True, kw_only=True)
class BalanceClasses(Step):
    operation = _OPERATION

    target: str
    method: BalancingMethod
    ratio: float
    seed: int

    def __post_init__(self) -> None:
        check_string(_OPERATION, "target", self.target)
        check_choice(_OPERATION, "method", self.method, BalancingMethod)
        check_number(_OPERATION, "ratio", self.ratio, 1)
        check_seed(_OPERATION, self.seed)

    def get_reserved_columns(self) -> Collection[str]:
        return [self.target]

    def duplicates_rows(self) -> bool:
        return self.method == "oversample"

    def fit(self, source: Source, reserved: Collection[str]) -> FittedBalancing:
        source.require_local()  # Partitions cannot be sampled independently.
        [table] = count_by_keys(source, [{"class": read_target(source, self.target).to_levels()}])
        table = table.drop_nulls().sort("class")
        check_classes(_OPERATION, Field.from_schema(source.schema, self.target), table["class"])
        classes, counts = table["class"].alias(""), table["count"].to_numpy()
        return FittedBalancing(self.target, classes, counts, self.method, float(self.ratio), int(self.seed))

    def fit_transform(self, source: Source) -> Source:
        fitted = self.fit(source, ())
        if fitted.class_rows.sum() != source.known_row_count:
            source = source.pipe(lambda rows: _drop_unlabeled(rows, self.target))
        return Sample(draw=fitted._sampling, stratify=self.target, cluster=None).fit_transform(source)

    def apply_inline(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        read_target(as_source(_OPERATION, frame), self.target)
        return defer_fit_transform(self, frame, frame.collect_schema())
