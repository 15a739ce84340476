"""Supervised feature selection."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import polars as pl

from polars_dm.core.columns import Columns, Schema, col, select_columns, select_optional_columns
from polars_dm.core.dtypes import SCALAR
from polars_dm.core.errors import LimitError
from polars_dm.core.lineage import Derivation
from polars_dm.core.progress import show_progress
from polars_dm.core.schema import Field
from polars_dm.core.serialization import check_invariant
from polars_dm.core.source import Source
from polars_dm.core.step import FittedStep, Step, SummaryRow
from polars_dm.core.typed_column import TypedColumn
from polars_dm.core.validation import check_choice, check_integer, check_string
from polars_dm.models.features import Task, resolve_task
from polars_dm.models.tree.learner import TreeLearner
from polars_dm.models.tree.options import TreeOptions
from polars_dm.preprocess.column_selection import check_categories, collect_distinct_levels
from polars_dm.preprocess.reduction.identifier_detection import detect_serial_numbers
from polars_dm.preprocess.reduction.ranking import (
    DEPTH_BINS,
    Candidates,
    Score,
    build_equal_depth_codes,
    encode_target_classes,
    score_features,
    select_candidates,
)
from polars_dm.preprocess.reduction.stepwise import SIGNIFICANCE_LEVEL, Codes, StepwiseSearch, densify_codes
from polars_dm.stats.aggregation import name_expressions

type Method = Literal["combined", "forward", "backward", "rank", "tree"]

MAX_BACKWARD_FEATURES = 200

_OPERATION = "select_features"


@dataclass(frozen=True, kw_only=True)
class SelectFeatures(Step):
    operation = _OPERATION

    target: str
    features: Columns
    method: Method
    k: int | None
    score: Score
    task: Task | None
    exclude: Columns
    nominal: Columns

    def __post_init__(self) -> None:
        check_string(_OPERATION, "target", self.target)
        check_choice(_OPERATION, "method", self.method, Method)
        check_choice(_OPERATION, "score", self.score, Score)
        resolve_task(_OPERATION, self.task)
        if self.k is not None:
            check_integer(_OPERATION, "k", self.k, 1)

    def get_reserved_columns(self) -> Collection[str]:
        return [self.target]

    def fit(self, source: Source, reserved: Collection[str]) -> FittedStep:
        candidates = select_candidates(
            source, self.target, self.task, self.features, exclude=self.exclude, nominal=self.nominal, reserved=reserved
        )
        if self.method == "backward" and len(candidates.fields) > MAX_BACKWARD_FEATURES:
            raise LimitError(
                f"{_OPERATION}: {len(candidates.fields):,} features are more than the "
                f'{MAX_BACKWARD_FEATURES} that method="backward" allows. Use "combined", or pass fewer.'
            )
        if self.method not in ("rank", "tree"):
            source.require_local()
        select = {"rank": self._select_by_rank, "tree": self._select_by_tree}.get(self.method, self._select_stepwise)
        kept = select(source, self._exclude_serial_numbers(source, candidates))[: self.k]
        return FittedSelection(tuple(kept), tuple(name for name in candidates.names if name not in kept))

    def trace_columns(self, before: Schema, after: Schema, reserved: Collection[str]) -> dict[str, Derivation]:
        names = select_columns(_OPERATION, before, self.features, SCALAR, reserved)
        kept = set(after) - select_optional_columns(_OPERATION, before, self.exclude)
        return {name: Derivation((name,), (self.target,)) for name in names if name in kept}

    def _exclude_serial_numbers(self, source: Source, candidates: Candidates) -> Candidates:
        """A row number predicts the class of a sorted table, but does not generalize.

        It stays a candidate only to reach `k`, or if no other feature is significant, as it may be a measurement.
        """
        serial = detect_serial_numbers(source, candidates.fields)
        others = replace(candidates, fields=[f for f in candidates.fields if f.name not in serial])
        if not serial or len(others.fields) < (self.k or 1):
            return candidates
        return others if _is_significant(score_features(source, others, self.score)).any() else candidates

    def _select_by_rank(self, source: Source, candidates: Candidates) -> list[str]:
        scores = score_features(source, candidates, self.score)
        best = scores.filter(_is_significant(scores))["feature"].to_list()
        rest = scores.filter(~_is_significant(scores)).sort("p_value", maintain_order=True)["feature"].to_list()
        return best if best and self.k is None else (best + rest)[: self.k or 1]

    def _select_by_tree(self, source: Source, candidates: Candidates) -> list[str]:
        options = TreeOptions.from_preset("auto", self.task)
        learner = TreeLearner(
            target=self.target,
            features=candidates.names,
            nominal=self.nominal,
            options=options,
            has_explicit_task=self.task is not None,
        )
        used = learner.fit(source, ()).importances().filter(pl.col("importance") > 0)["feature"].to_list()
        return used or self._select_by_rank(source, candidates)[:1]

    def _select_stepwise(self, source: Source, candidates: Candidates) -> list[str]:
        *features, classes = _encode_columns(source, candidates)
        with show_progress(_OPERATION, None, "steps") as advance:
            search = StepwiseSearch(features, classes, advance)
            methods = {"forward": search.select_forward, "backward": search.select_backward}
            run = methods.get(self.method, search.select_combined)
            return [candidates.fields[index].name for index in run(self.k)]


def _is_significant(scores: pl.DataFrame) -> pl.Series:
    return scores["p_value"] <= SIGNIFICANCE_LEVEL / scores.height


def _encode_columns(source: Source, candidates: Candidates) -> list[Codes]:
    """The features and then the class as dense codes from 0; missing values have their own code."""
    fields = candidates.fields
    rows, classes, _ = encode_target_classes(source, candidates)
    columns = [TypedColumn.from_schema(rows.schema, field.name) for field in fields]
    continuous = [column for column, field in zip(columns, fields, strict=True) if field.kind == "continuous"]
    discrete = [column for column, field in zip(columns, fields, strict=True) if field.kind != "continuous"]
    # A small table gets fewer bins, so that each contingency cell has enough rows.
    bin_count = min(max(math.isqrt(rows.count_rows()) // 6, 3), DEPTH_BINS)
    codes = {
        column.name: (code + 1).fill_null(0).cast(pl.UInt8)
        for column, code in zip(continuous, build_equal_depth_codes(rows, continuous, bin_count), strict=True)
    }
    for column, levels in zip(discrete, collect_distinct_levels(rows, discrete, 2**31), strict=True):
        check_categories(source, column.name, levels, candidates.nominal)
        dtype = pl.UInt8 if len(levels) < 256 else pl.UInt32
        codes[column.name] = column.to_category_codes(levels).fill_null(len(levels)).cast(dtype)
    expressions = name_expressions("code", [*(codes[field.name] for field in fields), classes.cast(pl.UInt16)])
    encoded = rows.aggregate(lambda partition: partition.select(**expressions))
    return [densify_codes(column.to_numpy()) for column in encoded]


@dataclass(frozen=True)
class FittedSelection(FittedStep, tag=_OPERATION):
    kept: tuple[str, ...]
    dropped: tuple[str, ...]

    def __post_init__(self) -> None:
        overlap = set(self.kept) & set(self.dropped)
        check_invariant(not overlap, f"kept and dropped both contain {sorted(overlap)}")

    def get_input_fields(self) -> Sequence[Field]:
        return ()

    def transform(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        """New data need not have the dropped columns."""
        dropped = set(self.dropped)
        return frame.select(col(name) for name in frame.collect_schema() if name not in dropped)

    def list_summary_rows(self) -> Iterable[SummaryRow]:
        yield from (SummaryRow(name, "kept", rank) for rank, name in enumerate(self.kept, start=1))
        yield from (SummaryRow(name, "dropped", None) for name in self.dropped)
