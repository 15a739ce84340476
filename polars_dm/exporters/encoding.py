"""The SQL form of `models/encoding.py`."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl

from polars_dm.models.encoding import CategoricalEncoder, NumericEncoder
from polars_dm.models.features import Feature
from polars_dm.sql.query import Query, SqlColumn
from polars_dm.sql.values import map_levels, to_float


def read_features(query: Query, features: Sequence[Feature]) -> list[SqlColumn]:
    """A column for each of `features`. One that was always missing is null, whatever the table holds."""
    return [
        SqlColumn("NULL", pl.Null()) if feature.missing_rate == 1 else query.read_column(feature.field)
        for feature in features
    ]


def encode_unscaled(query: Query, encoder: NumericEncoder, columns: Sequence[SqlColumn]) -> str:
    """`NumericEncoder.encode_unscaled` with missing values as null."""
    column = columns[encoder.feature]
    if encoder.levels is not None:
        codes = map_levels(query, column, encoder.levels, map(str, range(len(encoder.levels))))
        return query.dialect.cast_to_double(codes)
    limits = {math.inf: encoder.high, -math.inf: encoder.low} if column.may_be_infinite else {}
    cases = [(f"{column.sql} = {query.format_literal(key)}", query.format_literal(limits[key])) for key in limits]
    return query.build_case(cases, to_float(query, column, encoder.origin))


def encode_scaled(query: Query, encoder: NumericEncoder, columns: Sequence[SqlColumn], *, filled: bool = True) -> str:
    """`NumericEncoder.encode_scaled`, as a bound value."""
    value = encode_unscaled(query, encoder, columns)
    value = f"COALESCE({value}, {query.format_literal(encoder.fill)})" if filled else value
    return query.bind(f"({value} - {query.format_literal(encoder.center)}) * {query.format_literal(encoder.weight)}")


def encode_levels(query: Query, encoder: CategoricalEncoder, columns: Sequence[SqlColumn]) -> str:
    """`CategoricalEncoder.encode_levels`, as a bound value that is -1 for an unknown level."""
    codes = map(str, range(len(encoder.levels)))
    return query.bind(map_levels(query, columns[encoder.feature], encoder.levels, codes, "-1"))


def lookup_effect(query: Query, code: str, effects: Iterable[float]) -> str:
    """`effects[code]`, or 0 if `code` is -1 or null."""
    effects = np.asarray(effects)
    column, codes = SqlColumn(code, pl.Int64()), pl.int_range(len(effects), eager=True)
    return map_levels(query, column, codes, map(query.format_literal, effects), query.format_literal(0.0))
