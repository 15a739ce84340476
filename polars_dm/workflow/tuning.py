"""Grid search over the options of a recipe, by cross-validation."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import groupby
from numbers import Real
from typing import Any, Literal, NamedTuple

import polars as pl

from polars_dm.core.errors import DataError, OptionError
from polars_dm.core.lineage import Lineage
from polars_dm.core.source import Source
from polars_dm.core.validation import check_choice
from polars_dm.workflow.cross_validation import Folds, FoldSplitter
from polars_dm.workflow.evaluation.accumulators import (
    RANKING_METRICS,
    Accumulator,
    ClassificationAccumulator,
    MetricAccumulators,
    average_defined,
)
from polars_dm.workflow.pipeline import Pipeline
from polars_dm.workflow.plan import Plan, StepResult

type Metric = Literal[
    "log_loss", "brier", "roc_auc", "average_precision", "accuracy", "kappa", "f1", "rmse", "mae", "r2", None
]

_OPERATION = "tune_recipe"
_LOSSES = ("log_loss", "brier", "rmse", "mae")
_REGRESSION_METRICS = ("rmse", "mae", "r2")
_CLASS_METRICS = ("f1", *RANKING_METRICS)


class Candidate(NamedTuple):
    options: Mapping[str, Any]
    """The values that replace the recipe's, by grid key."""
    plan: Plan


@dataclass(frozen=True)
class Scorer:
    """A metric of an evaluation: the overall one, or that of the class `positive`."""

    metric: Metric
    positive: Any

    def __post_init__(self) -> None:
        check_choice(_OPERATION, "metric", self.metric, Metric)
        if self.positive is not None and self.metric not in _CLASS_METRICS:
            raise OptionError(f"{_OPERATION}: positive= needs a metric in {_CLASS_METRICS}, not {self.metric!r}.")
        if self.positive is None and self.metric == "f1":
            raise OptionError(f'{_OPERATION}: metric="f1" needs positive=, the class to detect.')

    def resolve_metric(self, accumulator: Accumulator) -> str:
        is_regression = not isinstance(accumulator, ClassificationAccumulator)
        if self.metric is None:
            return "rmse" if is_regression else "log_loss"
        if (self.metric in _REGRESSION_METRICS) != is_regression:
            task = "regression" if is_regression else "classification"
            raise OptionError(f"{_OPERATION}: metric={self.metric!r} is not defined for {task}.")
        return self.metric

    def compute_score(self, accumulator: Accumulator | None) -> float | None:
        if accumulator is None:
            return None
        metric = self.resolve_metric(accumulator)
        if self.positive is not None and isinstance(accumulator, ClassificationAccumulator):
            return accumulator.class_metrics.get(self.positive, {}).get(metric)
        return accumulator.compute_metrics()[metric]


class _FoldResult(NamedTuple):
    """Without curves, so that its size does not depend on the row count."""

    totals: MetricAccumulators
    score: float | None


def search_grid(
    source: Source, lineage: Lineage, candidates: Sequence[Candidate], scorer: Scorer, splitter: FoldSplitter
) -> tuple[pl.DataFrame, int, Pipeline]:
    """The table of scores, the index of the best candidate, and its pipeline fitted on all rows."""
    plans = [candidate.plan for candidate in candidates]
    if len({tuple(tuple(stage.get_reserved_columns()) for stage in plan.stages) for plan in plans}) > 1:
        raise OptionError(f"{_OPERATION}: grid changes a target or weight column, so its scores are not comparable.")
    source = source.materialize()
    folds = Folds.from_source(source, lineage, plans[0], splitter)

    def score_fold(index: int) -> list[_FoldResult]:
        training, held_out = folds.split_fold(index)
        results = []
        for pipeline in _fit_plans(plans, training, lineage):
            _, accumulators = folds.evaluate_pipeline(pipeline, index, held_out)
            score = scorer.compute_score(next(iter(accumulators.groups.values()), None))
            results.append(_FoldResult(replace(accumulators, groups={}), score))
        return results

    by_candidate = list(zip(*folds.map_folds(score_fold), strict=True))
    table = _tabulate_scores(candidates, by_candidate, scorer)
    best_index = table["rank"].arg_min() or 0
    pipeline = plans[best_index].fit_pipeline(splitter.drop_fold_column(source), lineage)
    return table.sort("rank", nulls_last=True, maintain_order=True), best_index, pipeline


def _fit_plans(plans: Sequence[Plan], source: Source, lineage: Lineage) -> Iterator[Pipeline]:
    """The pipeline of each plan. Consecutive plans share the fits of their common leading `Step` objects."""
    cache: list[StepResult] = []
    for _, group in groupby(plans, key=lambda plan: [*map(id, plan.steps)]):
        variants = list(group)
        learners = [plan.learner for plan in variants if plan.learner is not None]
        yield from variants[0].fit_variants(source, lineage, learners, cache)


def _tabulate_scores(
    candidates: Sequence[Candidate], results: Sequence[Sequence[_FoldResult]], scorer: Scorer
) -> pl.DataFrame:
    merged = (reduce(MetricAccumulators.merge, (fold.totals for fold in folds)).overall for folds in results)
    totals = [accumulator for accumulator in merged if accumulator is not None]
    if len(totals) < len(candidates):
        raise DataError(f"{_OPERATION}: no held-out row has a target value and a positive weight.")
    _check_labels(totals, scorer.positive)
    metric = scorer.resolve_metric(totals[0])
    fold_scores = [[fold.score for fold in folds] for folds in results]
    scores = map(average_defined, fold_scores) if metric in RANKING_METRICS else map(scorer.compute_score, totals)
    column = pl.Series(metric, list(scores), pl.Float64).fill_nan(None)
    if column.null_count() == len(column):
        raise DataError(f"{_OPERATION}: metric={metric!r} is undefined on these folds. Reduce folds, or change metric.")
    keys = dict.fromkeys(key for candidate in candidates for key in candidate.options)
    return pl.DataFrame(
        [
            *(_build_option_column(key, [candidate.options.get(key) for candidate in candidates]) for key in keys),
            column,
            pl.Series("std", fold_scores, pl.List(pl.Float64)).list.std(),
            column.rank("min", descending=metric not in _LOSSES).cast(pl.Int64).alias("rank"),
        ]
    )


def _check_labels(totals: Sequence[Accumulator], positive: Any) -> None:
    counts = [total.class_counts if isinstance(total, ClassificationAccumulator) else None for total in totals]
    if any(count != counts[0] for count in counts):
        raise OptionError(f"{_OPERATION}: grid changes the target's classes or task, so its scores are not comparable.")
    if positive is not None and positive not in (classes := list(counts[0] or ())):
        raise OptionError(f"{_OPERATION}: positive={positive!r} is not one of the classes {classes}.")


def _build_option_column(key: str, values: list[Any]) -> pl.Series:
    """Numbers, Booleans or strings in their own dtype, and any other mixture as text."""
    present = [value for value in values if value is not None]
    are_numbers = all(isinstance(value, Real) and not isinstance(value, bool) for value in present)
    if are_numbers or all(isinstance(value, bool) for value in present):
        return pl.Series(key, values, strict=False)
    return pl.Series(key, [None if value is None else str(value) for value in values])
