"""Cross-validation: refitting a plan without each fold, and evaluating it on that fold."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl
import polars.selectors as cs

from polars_dm.core.arrays import Ints
from polars_dm.core.columns import (
    Columns,
    Schema,
    check_columns_exist,
    check_names_available,
    col,
    make_temporary_prefix,
)
from polars_dm.core.dtypes import SCALAR
from polars_dm.core.errors import ColumnError, DataError, LimitError, OptionError
from polars_dm.core.hashing import HASHABLE, check_seed, hash_rows
from polars_dm.core.lineage import Lineage, format_recipe
from polars_dm.core.parallel import choose_engine, get_thread_count, parallel_map, split_range
from polars_dm.core.progress import show_progress
from polars_dm.core.source import Source, as_source
from polars_dm.core.typed_column import TypedColumn
from polars_dm.core.validation import check_boolean, check_integer
from polars_dm.models.base import Learner, PredictOptions
from polars_dm.models.weights import WeightColumns, read_weights
from polars_dm.workflow.assignment import RowGroups, assign_folds, assign_periods, encode_strata, rank_times
from polars_dm.workflow.evaluation.accumulators import MetricAccumulators
from polars_dm.workflow.evaluation.evaluator import Evaluator
from polars_dm.workflow.evaluation.report import Evaluation
from polars_dm.workflow.inference import Inference
from polars_dm.workflow.leakage import raise_duplicated_rows
from polars_dm.workflow.pipeline import Pipeline
from polars_dm.workflow.plan import Plan
from polars_dm.workflow.train_test_split import check_order_column, resolve_columns

MAX_FOLDS = 1_000

_MAX_PARALLEL_FOLD_VALUES = 2 * 10**6
"""Larger fits already use every thread, and must run on the main thread to be interruptible."""


@dataclass(frozen=True)
class FoldSplitter:
    """The options of `operation` that assign rows to folds."""

    operation: str
    folds: int | str
    key: Columns
    order_by: str | None
    seed: int

    def __post_init__(self) -> None:
        check_seed(self.operation, self.seed)
        if not isinstance(self.folds, str):
            check_integer(self.operation, "folds", self.folds, 2, MAX_FOLDS)
        if isinstance(self.folds, str) + (self.key is not None) + (self.order_by is not None) > 1:
            raise OptionError(
                f"{self.operation}: key, order_by and a column name in folds are mutually exclusive. Pass one."
            )

    @property
    def separates_copies(self) -> bool:
        """Whether identical rows can be assigned to different folds."""
        return not isinstance(self.folds, str) and self.key is None and self.order_by is None

    def check_columns(self, schema: Schema, learner: Learner) -> None:
        resolve_columns(self.operation, schema, "key", self.key, HASHABLE)
        if self.order_by is not None:
            check_order_column(self.operation, schema, self.order_by)
        if isinstance(self.folds, str):
            check_columns_exist(self.operation, schema, [self.folds])
            SCALAR.check(self.operation, self.folds, schema[self.folds])
            if self.folds in learner.get_reserved_columns():
                raise ColumnError(
                    f"{self.operation}: folds={self.folds!r} is the target or a weight column. Name another column."
                )

    def add_fold_column(self, source: Source, learner: Learner, fold_column: str) -> Source:
        """`source`, whose row order is fixed, with each row's fold in the column `fold_column`."""
        folds, schema = self.folds, source.schema
        if isinstance(folds, str):
            values = TypedColumn.from_schema(schema, folds).nan_to_null()
            return source.pipe(lambda rows: rows.with_columns(values.alias(fold_column)).drop(cs.by_name(folds)))
        assigned = self._assign_folds(source, learner, folds)
        frequency = _get_weight_columns(learner).frequency
        if frequency is not None and frequency in schema and self.separates_copies:
            return self._distribute_copies(source, frequency, assigned, folds, fold_column)
        self._check_unit_count(len(assigned), "rows", folds)
        column = pl.LazyFrame({fold_column: assigned.astype(np.int32)})
        return source.pipe(lambda rows: pl.concat([rows, column], how="horizontal"))

    def drop_fold_column(self, source: Source) -> Source:
        """`source` without the column that `folds` names, so that a refit has the features of the folds' models."""
        return source.select_columns(name for name in source.schema if name != self.folds)

    def _assign_folds(self, source: Source, learner: Learner, fold_count: int) -> Ints:
        """Each row's fold. With `order_by`, fold -1 holds the earliest rows, which only train."""
        if self.order_by is not None:
            ranks = rank_times(self.operation, _read_columns(source, [self.order_by]).to_series())
            self._check_unit_count(int(ranks.max(initial=0)), "distinct values of order_by", fold_count, 1)
            return assign_periods(ranks, fold_count + 1) - 1
        schema = source.schema
        targets = [name for name in list(learner.get_reserved_columns())[:1] if name in schema]
        labels = _read_columns(source, [name for name in targets if SCALAR.predicate(schema[name])])
        are_classes = getattr(learner, "task", None) == "classify"
        if self.key is None:
            return assign_folds(encode_strata(labels, are_classes=are_classes), fold_count, self.seed)
        keys = _read_columns(source, resolve_columns(self.operation, schema, "key", self.key, HASHABLE))
        hashes = hash_rows(keys, keys.columns)
        self._check_unit_count(pl.Series(hashes).n_unique(), "distinct values of key", fold_count)
        strata = encode_strata(labels, hashes, are_classes=are_classes)
        return RowGroups.from_hashes(hashes, strata, self.seed).assign_folds(fold_count)

    def _distribute_copies(
        self, source: Source, frequency: str, first_folds: Ints, fold_count: int, fold_column: str
    ) -> Source:
        """Spread each row's copies over the folds at random, as if they were separate rows."""
        counts = _read_columns(source, [frequency]).to_series()
        counts_array = read_weights(self.operation, "frequency", frequency, counts).astype(np.int64)
        self._check_unit_count(int(counts_array.sum(dtype=np.float64)), "rows", fold_count)
        has_copies, remaining = counts_array > 0, np.maximum(counts_array - 1, 0)
        # Unlike `Generator`, `RandomState` gives the same variates in every version of NumPy.
        random = np.random.RandomState(divmod(int(self.seed), 2**32))
        index, copies, tables = f"{fold_column}index", f"{fold_column}copies", []
        for fold in range(fold_count):
            drawn = random.binomial(remaining, 1 / (fold_count - fold))
            remaining -= drawn
            drawn += has_copies & (first_folds == fold)
            indices = np.flatnonzero(drawn)
            table = pl.LazyFrame({index: indices, copies: drawn[indices]})
            tables.append(table.with_columns(pl.lit(fold, pl.Int32).alias(fold_column)))
        return source.pipe(
            lambda rows: (
                rows.with_row_index(index)
                .cast({index: pl.Int64})
                .join(pl.concat(tables), on=index, maintain_order="left_right")
                .with_columns(pl.col(copies).alias(frequency))
                .drop(index, copies)
            )
        )

    def _check_unit_count(self, count: int, units: str, fold_count: int, training_count: int = 0) -> None:
        if count < fold_count + training_count:
            training = " after a first training period" * training_count
            raise DataError(
                f"{self.operation}: {count} {units} cannot fill {fold_count} folds{training}. Reduce folds."
            )


@dataclass(frozen=True, eq=False)
class Folds:
    """The rows of a source, assigned to folds."""

    source: Source
    """Materialized, with each row's fold in `column`."""
    column: str
    values: pl.Series
    """The folds to evaluate, under the name that a report gives them."""
    is_forward: bool
    weights: WeightColumns

    @classmethod
    def from_source(cls, source: Source, lineage: Lineage, plan: Plan, splitter: FoldSplitter) -> Folds:
        operation = splitter.operation
        if plan.learner is None:
            raise OptionError(f"{operation}: the recipe has no model. End it with one, such as tree_fit.")
        splitter.check_columns(source.schema, plan.learner)
        if lineage.has_duplicated_rows and splitter.separates_copies:
            raise_duplicated_rows(operation, format_recipe([*lineage.calls, *plan.calls]))
        column = make_temporary_prefix(source.schema)
        source = splitter.add_fold_column(source.materialize(), plan.learner, column)
        name = splitter.folds if isinstance(splitter.folds, str) else "fold"
        is_forward = splitter.order_by is not None
        values = _list_fold_values(source, column, name, is_forward).alias(name)
        return cls(source, column, values, is_forward, _get_weight_columns(plan.learner))

    def build_held_out_mask(self, index: int) -> pl.Expr:
        return pl.col(self.column).is_in(self.values[index : index + 1].implode())

    def split_fold(self, index: int) -> tuple[Source, Source]:
        """The training rows and the held-out rows of the fold at `index`."""
        is_held_out = self.build_held_out_mask(index)
        is_training = pl.col(self.column) < self.values[index] if self.is_forward else ~is_held_out
        return (
            self.source.pipe(lambda rows: rows.filter(is_training).drop(self.column)),
            self.source.pipe(lambda rows: rows.filter(is_held_out).drop(self.column)),
        )

    def evaluate_pipeline(
        self, pipeline: Pipeline, index: int, held_out: Source, threshold: Mapping[Any, float] | None = None
    ) -> tuple[Evaluator, MetricAccumulators]:
        operation = self.source.operation
        evaluator = Evaluator(operation, pipeline, self.weights, is_fold=True, threshold=threshold)
        accumulators = evaluator.accumulate_source(held_out, [])
        return evaluator, MetricAccumulators.from_fold(self.values[index], accumulators.overall)

    def map_folds[T](self, task: Callable[[int], T]) -> Iterator[T]:
        """The results of `task` on each fold's index, in order."""
        row_count, fold_count = self.source.known_row_count, len(self.values)
        is_parallel = row_count is not None and row_count * len(self.source.schema) <= _MAX_PARALLEL_FOLD_VALUES
        with show_progress(self.source.operation, fold_count, " folds") as advance:
            for start, stop in split_range(fold_count, 8 * get_thread_count() if is_parallel else 1):
                yield from parallel_map(task, range(start, stop))
                advance(stop - start)


def cross_validate(
    source: Source,
    lineage: Lineage,
    plan: Plan,
    splitter: FoldSplitter,
    threshold: Mapping[Any, float] | None = None,
    keep_predictions: bool = False,
) -> Evaluation:
    check_boolean(splitter.operation, "keep_predictions", keep_predictions)
    folds = Folds.from_source(source, lineage, plan, splitter)

    def evaluate_fold(index: int) -> tuple[Evaluator, MetricAccumulators]:
        training, held_out = folds.split_fold(index)
        return folds.evaluate_pipeline(plan.fit_stages(training, lineage), index, held_out, threshold)

    pooled, inferences = MetricAccumulators(None, {}), []
    for evaluator, accumulators in folds.map_folds(evaluate_fold):
        pooled = pooled.merge(accumulators)
        if keep_predictions:
            inferences.append(evaluator.inference)
    report = evaluator.build_report(pooled.average_over_folds(), {folds.values.name: folds.values.dtype})
    if keep_predictions:
        is_eager = source.materialized_frame is not None
        report._predict_out_of_fold = partial(_predict_out_of_fold, folds, inferences, threshold, is_eager)
    return report


def _predict_out_of_fold(
    folds: Folds, inferences: list[Inference], threshold: Mapping[Any, float] | None, is_eager: bool, name: str
) -> pl.DataFrame | pl.LazyFrame:
    """The rows of `folds`, with the predictions of the pipeline in `inferences` that was fitted without them."""
    options = PredictOptions(name, proba=bool(inferences[0].model.classes), threshold=threshold)
    check_names_available("predictions", folds.source.schema, [f"{name}_fold"], "Choose another name=.")
    row_index, parts = f"{folds.column}index", []
    rows = folds.source.to_lazy_frame().with_row_index(row_index)
    probability_names = {column for item in inferences for column in item.model._get_probability_names(name)}
    for index, inference in enumerate(inferences):
        held_out = as_source("predictions", rows.filter(folds.build_held_out_mask(index)))
        # A class that is absent from a fold's training rows has probability 0.
        absent = sorted(probability_names.difference(inference.model._get_probability_names(name)))
        predicted = inference.predict_source(held_out, options).to_lazy_frame()
        parts.append(predicted.with_columns(pl.lit(0.0).alias(column) for column in absent))
    if folds.is_forward:
        parts.append(rows.filter(pl.col(folds.column) < 0).with_columns(pl.lit(None).alias(folds.column)))
    result = pl.concat(parts, how="diagonal_relaxed").sort(row_index).drop(row_index)
    result = result.rename({folds.column: f"{name}_fold"})
    return result.collect(engine=choose_engine()) if is_eager else result


def _get_weight_columns(learner: Learner) -> WeightColumns:
    return WeightColumns(getattr(learner, "weight", None), getattr(learner, "frequency", None))


def _read_columns(source: Source, names: list[str]) -> pl.DataFrame:
    """The columns in memory. Without `names`, the result still has the height of `source`."""
    if not names:
        return pl.DataFrame(height=source.count_rows())
    return source.aggregate(lambda rows: rows.select(map(col, names)))


def _list_fold_values(source: Source, fold_column: str, name: str, is_forward: bool) -> pl.Series:
    values = source.aggregate(lambda rows: rows.select(pl.col(fold_column).unique().head(MAX_FOLDS + 2))).to_series()
    if len(values) > MAX_FOLDS + is_forward:
        raise LimitError(f"{source.operation}: folds={name!r} defines more than {MAX_FOLDS:,} folds. Merge some.")
    if values.has_nulls() or len(values) < 2:
        raise DataError(
            f"{source.operation}: folds={name!r} must have at least two distinct values and no missing value. "
            "Impute it, or pass a number of folds."
        )
    return values.sort()[int(is_forward) :]
