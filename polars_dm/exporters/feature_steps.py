"""Date parts, level mappings, missing indicators, dropped columns and class balancing."""

from collections.abc import Sequence

import polars as pl

from polars_dm.exporters.postprocessing import export_probability_transform, normalize_probabilities
from polars_dm.preprocess.imputation.indicators import INDICATOR_SUFFIX, FittedIndicators
from polars_dm.preprocess.reduction.balancing import FittedBalancing, PriorCorrection
from polars_dm.preprocess.reduction.drop_columns import FittedDropColumns
from polars_dm.preprocess.transformation.date_parts import FittedDateParts
from polars_dm.preprocess.transformation.levels import FrequentLevels
from polars_dm.preprocess.transformation.target_encoding import LevelEncoding
from polars_dm.sql.calendar import extract_part
from polars_dm.sql.query import Query, SqlColumn
from polars_dm.sql.registry import export_step, export_transform
from polars_dm.sql.values import map_levels, match_levels


@export_step.register
def export_balancing_or_drop(step: FittedBalancing | FittedDropColumns, query: Query) -> None:
    """Balancing acts in training only, and no later step reads a dropped column."""


@export_probability_transform.register(PriorCorrection)
def export_prior_correction(correction: PriorCorrection, query: Query, probabilities: Sequence[str]) -> list[str]:
    pairs = zip(probabilities, correction.factors, strict=True)
    return normalize_probabilities(query, [f"{value} * {query.format_literal(factor)}" for value, factor in pairs])


@export_step.register
def export_date_parts(step: FittedDateParts, query: Query) -> None:
    for name, field, part in step.list_outputs():
        query.write_column(name, extract_part(query, query.read_column(field), part, step.get_time_zone(field)))


@export_step.register
def export_indicators(step: FittedIndicators, query: Query) -> None:
    for field in step.fields:
        query.write_column(field.name + INDICATOR_SUFFIX, f"({query.read_column(field).sql} IS NULL)")
    export_step(step.imputation, query)


@export_transform.register
def export_frequent_levels(transform: FrequentLevels, query: Query, column: SqlColumn) -> str:
    is_kept = match_levels(query, column, transform.levels)
    return query.build_case(
        [(is_kept, column.sql), (f"{column.sql} IS NOT NULL", query.format_literal(transform.other))]
    )


@export_transform.register
def export_level_encoding(encoding: LevelEncoding, query: Query, column: SqlColumn) -> str:
    *values, unseen, missing = map(query.format_literal, encoding.values)
    levels = pl.concat([encoding.levels, encoding.levels.clear(1)])
    return query.dialect.cast_to_double(map_levels(query, column, levels, [*values, missing], unseen))
