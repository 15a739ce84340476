"""`suspects`: the rows to review, each with a score and a reason."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from polars_dm.core.columns import check_names_available, select_columns
from polars_dm.core.deferred import defer_report
from polars_dm.core.dtypes import SCALAR, is_continuous, is_string_like
from polars_dm.core.errors import translate_query_errors
from polars_dm.core.expressions import cast_to_string
from polars_dm.core.parallel import choose_engine
from polars_dm.core.polars_compat import build_row_index
from polars_dm.core.source import Source, as_source
from polars_dm.core.typed_column import TypedColumn
from polars_dm.core.validation import check_string
from polars_dm.preprocess.cleaning.text import build_spelling_key
from polars_dm.preprocess.column_selection import check_categories, list_explicit_names
from polars_dm.preprocess.outliers.detectors import OutlierDetector
from polars_dm.preprocess.outliers.intervals import UNBOUNDED_INTERVAL, InlierInterval
from polars_dm.stats.counts import count_by_keys

_RARE_FRACTION = 0.01

_MIN_GAP_RATIO = 1.5
_MAX_ISOLATED_FRACTION = 0.05
_FINDING_SCHEMA = pl.Schema({"row": pl.get_index_type(), "score": pl.Float64(), "reason": pl.String()})
_ROW, _SCORE, _REASON = map(pl.col, _FINDING_SCHEMA)
_VALUE, _COUNT = pl.col("value"), pl.col("count")
_RANGE_DESCRIPTIONS = {
    "cluster": "the range of its nearest cluster",
    "regression": "the range that the regression expects",
}


def find_suspects(source: Source, detector: OutlierDetector, name: str) -> Any:
    operation, schema = source.operation, source.schema
    check_string(operation, "name", name)
    added_schema = {f"{name}_{suffix}": dtype for suffix, dtype in _FINDING_SCHEMA.items()}
    check_names_available(operation, schema, list(added_schema), "Choose another name=.")
    names = select_columns(operation, schema, detector.columns, SCALAR)
    named_columns = list_explicit_names(detector.columns)
    if detector.columns is not None:
        detector = replace(detector, columns=[column for column in names if is_continuous(schema[column])])
    predictors = detector.select_predictors(schema, ())
    string_columns = [TypedColumn.from_schema(schema, column) for column in names if is_string_like(schema[column])]
    frame = source.to_lazy_frame()

    def compute_report() -> pl.DataFrame:
        with translate_query_errors(operation):
            rows = frame.collect(engine=choose_engine())
        collected = as_source(operation, rows)
        queries = [
            *_find_outlier_rows(collected, detector, predictors),
            *_find_suspect_levels(collected, string_columns, named_columns),
        ]
        findings = pl.concat([pl.DataFrame(schema=_FINDING_SCHEMA), *pl.collect_all(queries, engine="in-memory")])
        ranked = (
            findings.sort(_SCORE.round(10), descending=True, maintain_order=True)
            .group_by(_ROW)
            .agg(_SCORE.first(), _REASON)
            .with_columns(_REASON.list.join("; "))
            .sort(_SCORE.round(10), _ROW, descending=[True, False])
        )
        return ranked.rename(dict(zip(_FINDING_SCHEMA, added_schema, strict=True))).hstack(rows[ranked["row"]])

    return defer_report(source, compute_report, {**added_schema, **schema})


def _find_outlier_rows(
    source: Source, detector: OutlierDetector, predictors: dict[str, list[str]]
) -> Iterator[pl.LazyFrame]:
    columns = [TypedColumn.from_schema(source.schema, name) for name in predictors]
    model = detector.fit_model(source, predictors)
    frame, intervals = model.build_intervals(source.operation, source.to_lazy_frame(), columns)
    threshold = detector.effective_threshold
    range_description = _RANGE_DESCRIPTIONS.get(detector.method, "the usual range")
    skipped, row_count = detector.find_skipped_columns(source, predictors), source.count_rows()
    for column, fitted_interval in zip(columns, intervals, strict=True):
        interval = UNBOUNDED_INTERVAL.to_expressions() if column.name in skipped else fitted_interval
        lower, upper = _build_display_bounds(column, interval, threshold)
        outliers = frame.select(
            row=build_row_index(),
            flag=interval.flag_outliers(column, threshold),
            score=interval.score_outliers(column) / threshold,
            is_low=interval.compare_with_fences(column, threshold)[0],
            value=column.expr,
            lower=lower,
            upper=upper,
        ).filter("flag")
        if detector.threshold is None:
            outliers = _truncate_tails(outliers, row_count)
        value, lower, upper = (cast_to_string(pl.col(name), column.dtype) for name in ("value", "lower", "upper"))
        range_text = pl.concat_str(pl.lit(f", outside {range_description}, "), lower, pl.lit(" to "), upper)
        reason = pl.concat_str(pl.lit(f"{column.name} is "), value, range_text, ignore_nulls=True)
        yield outliers.select(_ROW, _SCORE, reason=reason)


def _get_review_limit(row_count: int) -> int:
    """The maximum number of rows listed for one tail of a column, or for one rare level."""
    return max(5, row_count // 2_000)


def _truncate_tails(outliers: pl.LazyFrame, row_count: int) -> pl.LazyFrame:
    """Keep the most extreme `outliers` on each side, and those beyond a gap in the scores.

    A continuous long tail or a large second mode is part of the distribution.
    """
    remaining_count = pl.int_range(pl.len(), 0, -1)
    follows_gap = _SCORE / _SCORE.shift(fill_value=1.0) > _MIN_GAP_RATIO
    is_isolated = (follows_gap & (remaining_count <= _MAX_ISOLATED_FRACTION * row_count)).cum_sum() > 0
    is_kept = is_isolated | _SCORE.is_infinite() | (remaining_count <= _get_review_limit(row_count))
    return outliers.sort(_SCORE, _ROW, descending=[False, True]).filter(is_kept.over("is_low"))


def _build_display_bounds(column: TypedColumn, interval: InlierInterval, threshold: float) -> tuple[pl.Expr, pl.Expr]:
    lower, upper = interval.build_clip_bounds(threshold, column.dtype)
    return (lower.round_sig_figs(6), upper.round_sig_figs(6)) if column.dtype.is_float() else (lower, upper)


def _find_suspect_levels(
    source: Source, columns: Sequence[TypedColumn], named_columns: Sequence[str]
) -> Iterator[pl.LazyFrame]:
    """Yield the rows with a rare level, or with a less frequent spelling of a level.

    A level is rare if it is within the review limit and, with all levels that are no more frequent, covers
    under `_RARE_FRACTION` of the rows. A column of names or identifiers therefore has none.
    """
    for column, counts in zip(columns, count_by_keys(source, [{"value": c.to_levels()} for c in columns]), strict=True):
        check_categories(source, column.name, counts["value"], named_columns)
        levels = counts.drop_nulls("value").with_columns(key=build_spelling_key(_VALUE, _COUNT))
        levels = levels.sort(_COUNT, _VALUE, descending=[True, False])
        value_count = int(levels["count"].sum())
        levels = levels.with_columns(tail_count=_COUNT.cum_sum(reverse=True), usual=_VALUE.first().over("key"))
        tail_fraction = pl.col("tail_count").max().over(_COUNT) / max(value_count, 1)
        levels = levels.with_columns(score=tail_fraction.log() / math.log(_RARE_FRACTION))
        is_variant = pl.col("usual") != _VALUE
        explanation = (
            pl.when(is_variant)
            .then(pl.format("usually spelt '{}'", "usual"))
            .otherwise(pl.format(f"as in only {{}} of {value_count} rows", _COUNT))
        )
        is_rare = (_SCORE > 1 + 1e-10) & _COUNT.le(_get_review_limit(value_count))
        reason = pl.concat_str(pl.lit(f"{column.name} is '"), _VALUE, pl.lit("', "), explanation)
        suspect_levels = levels.filter(is_variant | is_rare).select(_VALUE, _SCORE.clip(1), reason=reason)
        if suspect_levels.height:
            rows = source.to_lazy_frame().select(row=build_row_index(), value=column.to_levels())
            yield rows.join(suspect_levels.lazy(), "value").select(list(_FINDING_SCHEMA))
