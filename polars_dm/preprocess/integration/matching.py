"""`match_schema`: which columns of two tables hold the same attribute."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import polars as pl

from polars_dm.core.columns import check_columns_exist, col, select_columns
from polars_dm.core.deferred import defer_report
from polars_dm.core.dtypes import SCALAR
from polars_dm.core.errors import ColumnError, LimitError, translate_query_errors
from polars_dm.core.parallel import choose_engine
from polars_dm.core.source import Source, as_source
from polars_dm.core.typed_column import TypedColumn
from polars_dm.core.validation import check_number, raise_invalid_option
from polars_dm.preprocess.integration.name_similarity import compute_name_similarity, tokenize_name
from polars_dm.preprocess.integration.unit_conversion import UnitConversion
from polars_dm.preprocess.integration.value_similarity import (
    ColumnSample,
    compute_agreement,
    compute_value_similarity,
    to_canonical_string,
)
from polars_dm.stats.aggregation import GroupedAggregation, name_expressions, run_aggregations

type MatchKey = str | Sequence[str] | Mapping[str, str] | None

MAX_PAIRS = 40_000

_OPERATION = "match_schema"
_SAMPLE_SIZE = 1_000
_VALUE = pl.col("value")
_SCHEMA = pl.Schema(
    dict.fromkeys(["column", "other_column"], pl.String())
    | dict.fromkeys(["score", "name_score", "value_score", *UnitConversion._fields], pl.Float64())
)


class _Candidate(NamedTuple):
    column: str
    other_column: str
    score: float
    name_score: float
    value_score: float | None
    conversion: UnitConversion | None = None


def match_schema(source: Source, other: Any, key: MatchKey, min_score: float) -> Any:
    check_number(_OPERATION, "min_score", min_score, 0, 1)
    sources = source, as_source(_OPERATION, other)
    left, right = (select_columns(_OPERATION, table.schema, None, SCALAR) for table in sources)
    if len(left) * len(right) > MAX_PAIRS:
        raise LimitError(
            f"{_OPERATION}: {len(left):,} by {len(right):,} columns exceed the limit of "
            f"{MAX_PAIRS:,} pairs. Select fewer columns in either table."
        )
    keys = _parse_key(key, *sources)

    def compute_report() -> pl.DataFrame:
        samples = _sample_distinct_values(sources[0], left), _sample_distinct_values(sources[1], right)
        candidates = _score_candidates(*samples)
        if keys:
            key_pairs = {
                name: other_name or _find_matching_key(name, candidates, min_score) for name, other_name in keys.items()
            }
            aligned = _sample_shared_entities(sources, key_pairs, (left, right))
            candidates = _rescore_candidates(candidates, *aligned, key_pairs)
        rows = [(*match[:-1], *(match.conversion or [None] * 3)) for match in _match_greedily(candidates, min_score)]
        return pl.DataFrame(rows, _SCHEMA, orient="row")

    return defer_report(source, compute_report, _SCHEMA)


def _parse_key(key: MatchKey, source: Source, other: Source) -> dict[str, str | None]:
    """Map each key column to its name in `other`, or to None if that is still to be matched."""
    if not isinstance(key, str | Sequence | Mapping | None):
        raise_invalid_option(_OPERATION, "key", key, "a name, a list of names or a mapping of names")
    names = [key] if isinstance(key, str) else list(key or ())
    select_columns(_OPERATION, source.schema, names, SCALAR)
    if isinstance(key, Mapping):
        check_columns_exist(f"{_OPERATION}: other", other.schema, key.values())
        select_columns(_OPERATION, other.schema, list(key.values()), SCALAR)
        return dict(key)
    return {name: name if name in other.schema and not other.schema[name].is_nested() else None for name in names}


def _find_matching_key(key: str, candidates: Sequence[_Candidate], min_score: float) -> str:
    for candidate in _match_greedily(candidates, min_score):
        if candidate.column == key:
            return candidate.other_column
    raise ColumnError(f"{_OPERATION}: no column of other matches the key {key!r}. Pass key={{{key!r}: its name}}.")


def _sample_distinct_values(source: Source, names: Sequence[str]) -> dict[str, ColumnSample]:
    """A bottom-k sample by hash of each column's distinct values, so that both tables sample alike."""

    def take_bottom_k(values: pl.LazyFrame) -> pl.LazyFrame:
        hashed = _VALUE.cast(pl.Float64) if values.collect_schema()["value"].is_numeric() else _VALUE
        distinct = values.select(_VALUE).drop_nulls().unique()
        return distinct.with_columns(hash=hashed.hash()).bottom_k(_SAMPLE_SIZE, by=["hash", "value"])

    aggregations = [
        GroupedAggregation({"value": TypedColumn.from_schema(source.schema, name).to_levels()}, take_bottom_k)
        for name in names
    ]
    samples = run_aggregations(source, aggregations, take_bottom_k)
    return {
        name: ColumnSample(sample.unique().sort("hash", "value")["value"].head(_SAMPLE_SIZE))
        for name, sample in zip(names, samples, strict=True)
    }


def _combine_scores(name_score: float, value_score: float | None) -> float:
    return 0.7 * name_score if value_score is None else 0.45 * name_score + 0.55 * value_score


def _score_candidates(left: Mapping[str, ColumnSample], right: Mapping[str, ColumnSample]) -> list[_Candidate]:
    tokens = {name: tokenize_name(name) for name in (*left, *right)}
    candidates = []
    for first, second in product(left, right):
        name_score = compute_name_similarity(tokens[first], tokens[second])
        value_score = compute_value_similarity(left[first], right[second])
        candidates.append(_Candidate(first, second, _combine_scores(name_score, value_score), name_score, value_score))
    return candidates


def _sample_shared_entities(
    sources: tuple[Source, Source], keys: Mapping[str, str], names: tuple[Sequence[str], Sequence[str]]
) -> tuple[dict[str, ColumnSample], dict[str, ColumnSample]]:
    """The columns of both tables, aligned by row, on a sample of the entities that are in both."""
    needs_strings = [sources[0].schema[left] != sources[1].schema[right] for left, right in keys.items()]
    on, keyed = [f"key{index}" for index in range(len(keys))], []
    for source, key_names, column_names in zip(sources, (list(keys), list(keys.values())), names, strict=True):
        key_columns = [TypedColumn.from_schema(source.schema, name) for name in key_names]
        key_values = [
            to_canonical_string(column) if needs_string else column.to_levels()
            for column, needs_string in zip(key_columns, needs_strings, strict=True)
        ]
        values = name_expressions("value", list(map(col, column_names)))
        keyed.append(source.to_lazy_frame().select(**name_expressions("key", key_values), **values))
    shared = keyed[0].select(on).join(keyed[1].select(on), on, "semi").unique()
    with translate_query_errors(_OPERATION):
        sampled_keys = shared.bottom_k(_SAMPLE_SIZE, by=pl.struct(on).hash()).collect(engine=choose_engine()).lazy()
        records = pl.collect_all([frame.join(sampled_keys, on, "semi") for frame in keyed], engine=choose_engine())
    samples = []
    for frame, column_names in zip(records, names, strict=True):
        first_records = frame.sort(frame.columns, nulls_last=True).unique(on, keep="first", maintain_order=True)
        samples.append(dict(zip(column_names, map(ColumnSample, first_records.drop(on)), strict=True)))
    return samples[0], samples[1]


def _rescore_candidates(
    candidates: Sequence[_Candidate],
    left: Mapping[str, ColumnSample],
    right: Mapping[str, ColumnSample],
    keys: Mapping[str, str],
) -> list[_Candidate]:
    """Replace each value score by the agreement of the two columns on the same entities."""
    rescored = []
    for candidate in candidates:
        if keys.get(candidate.column) == candidate.other_column:
            rescored.append(candidate._replace(score=1.0))
        elif candidate.column not in keys and candidate.other_column not in keys.values():
            agreement, conversion = compute_agreement(left[candidate.column], right[candidate.other_column])
            if agreement is not None:
                # Agreement is a match regardless of names. Disagreement is weaker evidence: the tables
                # may use other codes, or be out of date.
                value_score = max(agreement, 0.5 * (candidate.value_score or 0))
                name_score = candidate.name_score
                score = max(_combine_scores(name_score, value_score), agreement * (0.9 + 0.1 * name_score))
                candidate = candidate._replace(score=score, value_score=value_score, conversion=conversion)
            rescored.append(candidate)
    return rescored


def _match_greedily(candidates: Sequence[_Candidate], min_score: float) -> list[_Candidate]:
    """Greedy one-to-one matching in order of descending score."""
    matches, left_names, right_names = [], set(), set()
    for candidate in sorted(candidates, key=lambda candidate: -round(candidate.score, 10)):
        left, right, score, *_ = candidate
        if score >= min_score and left not in left_names and right not in right_names:
            matches.append(candidate)
            left_names.add(left)
            right_names.add(right)
    return matches
