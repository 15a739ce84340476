"""Univariate scores of features against a target."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import polars as pl
lazy from scipy.special import chdtrc

from polars_dm.core.arrays import Floats
from polars_dm.core.columns import Columns, select_optional_columns
from polars_dm.core.deferred import defer_report
from polars_dm.core.schema import Field
from polars_dm.core.source import Source
from polars_dm.core.typed_column import TypedColumn
from polars_dm.core.validation import check_choice
from polars_dm.models.features import (
    Task,
    describe_target,
    resolve_task,
    select_feature_fields,
    select_labeled_rows,
    select_target_field,
)
from polars_dm.preprocess.column_selection import check_categories
from polars_dm.preprocess.discretization.methods import BinEqualDepth, EntropySplit
from polars_dm.preprocess.reduction.stepwise import SIGNIFICANCE_LEVEL, run_independence_tests
from polars_dm.stats.association import compute_chi_squared
from polars_dm.stats.counts import count_by_class
from polars_dm.stats.impurity import compute_gain_ratio, compute_information_gain

type Score = Literal["gain", "gain_ratio", "chi2"]

DEPTH_BINS = 8

_RESULT_SCHEMA: dict[str, pl.DataType] = {"feature": pl.String(), "levels": pl.Int64()}
_RESULT_SCHEMA |= dict.fromkeys(["gain", "gain_ratio", "chi2", "p_value"], pl.Float64())


@dataclass(frozen=True)
class Candidates:
    """The candidate features for a target."""

    target: str
    task: Task | None
    fields: Sequence[Field]
    nominal: Collection[str]
    """The names in the `nominal` option."""

    @property
    def names(self) -> list[str]:
        return [field.name for field in self.fields]


def select_candidates(
    source: Source,
    target: str,
    task: Task | None,
    features: Columns,
    *,
    exclude: Columns,
    nominal: Columns,
    reserved: Collection[str] = (),
) -> Candidates:
    operation, schema = source.operation, source.schema
    select_target_field(operation, schema, target, task)
    fields = select_feature_fields(
        operation, schema, features, [target], exclude=exclude, nominal=nominal, reserved=reserved
    )
    return Candidates(target, task, fields, select_optional_columns(operation, schema, nominal))


def build_equal_depth_codes(
    source: Source, columns: Sequence[TypedColumn], bin_count: int = DEPTH_BINS
) -> list[pl.Expr]:
    """Each value's index among `bin_count` equal-depth bins."""
    binnings = BinEqualDepth(bins=bin_count).compute_edges(source, columns)
    return [column.count_edges_below(binning.edges) for column, binning in zip(columns, binnings, strict=True)]


def encode_target_classes(source: Source, candidates: Candidates) -> tuple[Source, pl.Expr, int]:
    """The labeled rows, each row's class code, and the class count."""
    target = candidates.target
    rows = select_labeled_rows(source, Field.from_schema(source.schema, target), candidates.names)
    if candidates.task == "regress":
        [code] = build_equal_depth_codes(rows, [TypedColumn.from_schema(rows.schema, target)])
        rows = rows.pipe(lambda partition: partition.with_columns(code.alias(target)))
    target_info = describe_target(rows, Field.from_schema(rows.schema, target), candidates.task and "classify")
    return rows, target_info.to_class_codes(TypedColumn.from_schema(rows.schema, target)), len(target_info.classes)


def _compute_p_value(table: Floats) -> float:
    """The p-value of independence in a levels-by-classes `table`: Pearson's, unless a class is rare."""
    levels, classes = table.nonzero()
    tests = run_independence_tests(levels, classes, np.zeros_like(levels), table[levels, classes].astype(np.int64))
    if len(tests) == 1:
        return compute_chi_squared(table).p_value
    # With one group, the two tests of the rare classes are the same.
    p_values = [float(chdtrc(test.dof, test.statistic)) for test in tests[:2] if test.dof]
    return min(min(p_values) * len(p_values), 1.0) if p_values else 1.0


def score_features(source: Source, candidates: Candidates, score: Score) -> pl.DataFrame:
    target, fields = candidates.target, candidates.fields
    rows, classes, class_count = encode_target_classes(source, candidates)
    values = {field.name: TypedColumn.from_schema(rows.schema, field.name).nan_to_null() for field in fields}
    continuous = [TypedColumn.from_schema(rows.schema, field.name) for field in fields if field.kind == "continuous"]
    unsplit = []
    if continuous:
        binnings = EntropySplit(target=target, stop="mdl", min_gain=None).compute_edges(rows, continuous)
        for column, binning in zip(continuous, binnings, strict=True):
            values[column.name] = column.count_edges_below(binning.edges)
            unsplit += [] if len(binning.edges) else [column]
    tables = dict(zip(values, count_by_class(rows, list(values.values()), classes, class_count), strict=True))
    if unsplit:
        # MDL rejects a weak or non-monotonic effect, which equal-depth bins can still detect.
        binned = count_by_class(rows, build_equal_depth_codes(rows, unsplit), classes, class_count)
        for column, fallback in zip(unsplit, binned, strict=True):
            if _compute_p_value(fallback.counts) <= SIGNIFICANCE_LEVEL:
                tables[column.name] = fallback
    scores = []
    for name, (levels, table) in tables.items():
        check_categories(source, name, levels, candidates.nominal)
        gains = float(compute_information_gain(table)), float(compute_gain_ratio(table))
        scores.append((name, len(table), *gains, compute_chi_squared(table).statistic, _compute_p_value(table)))
    result = pl.DataFrame(scores, _RESULT_SCHEMA, orient="row")
    return result.sort(pl.col(score).round_sig_figs(10), descending=True, maintain_order=True)


def rank_features(
    source: Source,
    target: str,
    features: Columns,
    *,
    score: Score,
    task: Task | None,
    exclude: Columns,
    nominal: Columns,
) -> Any:
    check_choice(source.operation, "score", score, Score)
    resolve_task(source.operation, task)
    candidates = select_candidates(source, target, task, features, exclude=exclude, nominal=nominal)
    return defer_report(source, lambda: score_features(source, candidates, score), _RESULT_SCHEMA)
