"""The bins of a feature, and rules as ranges of bins.

A rule is an int64 array of shape (conditions, 4). Each row is `(feature, low, high, negated)`, and matches the
bins from `low` to `high` or, if `negated`, all others except `MISSING_BIN`.
"""

import polars as pl

from polars_dm.core.conditions import Condition
from polars_dm.core.typed_column import TypedColumn
from polars_dm.models.features import Feature

FEATURE, LOW, HIGH, NEGATED = range(4)
MISSING_BIN = 0


def get_last_bin(feature: Feature, cuts: pl.Series) -> int:
    """The bin of the last level or interval. Unseen levels have the next one."""
    return len(cuts) + 1 if feature.levels is None else len(feature.levels)


def build_bin_expression(feature: Feature, cuts: pl.Series, column: TypedColumn) -> pl.Expr:
    """Each value's bin as UInt32: 1 plus the index of its level, or of its interval between the ascending `cuts`."""
    if feature.levels is None:
        index = column.count_edges_below(cuts)
    else:
        codes = column.to_category_codes(feature.levels).fill_null(len(feature.levels))
        index = pl.when(column.nan_to_null().is_not_null()).then(codes)
    return (index.cast(pl.UInt32) + 1).fill_null(MISSING_BIN)


def build_bin_predicate(bins: pl.Expr, low: int, high: int, negated: int) -> pl.Expr:
    is_inside = bins == low if low == high else bins.is_between(low, high)
    return ~is_inside & (bins != MISSING_BIN) if negated else is_inside


def decode_condition(feature: Feature, cuts: pl.Series, low: int, high: int, negated: int) -> Condition:
    """A range of bins as a condition on the feature's values."""
    if low == MISSING_BIN:
        return Condition(feature.field, missing=True)
    if feature.levels is not None:
        return Condition(feature.field, levels=tuple(feature.levels[low - 1 : high]), negated=bool(negated))
    bounds = [None, *cuts, None]
    return Condition(feature.field, ((bounds[low - 1], bounds[high]),))
