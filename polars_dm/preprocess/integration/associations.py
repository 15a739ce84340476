"""Pairwise association statistics of columns, computed in streaming passes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from operator import add
from typing import Any, NamedTuple

import numpy as np
import polars as pl
lazy from scipy.sparse import csr_array

from polars_dm.core.arrays import Floats
from polars_dm.core.dtypes import is_continuous
from polars_dm.core.errors import LimitError
from polars_dm.core.parallel import parallel_map
from polars_dm.core.polars_compat import iter_batches
from polars_dm.core.source import Source
from polars_dm.core.typed_column import TypedColumn
from polars_dm.preprocess.column_selection import check_categories
from polars_dm.stats.aggregation import name_expressions
from polars_dm.stats.association import (
    ChiSquared,
    compute_chi_squared,
    compute_correlation_ratio,
    compute_goodman_kruskal_tau,
)
from polars_dm.stats.centering import compute_origins
from polars_dm.stats.counts import count_by_keys
from polars_dm.stats.covariance import CoMoments, compute_co_moments

MAX_NOMINAL_COLUMNS = 200
MAX_LEVELS = 10_000

_MAX_DENSE_CELLS = 2**12
_VALUES_PER_BATCH = 2**21


class CorrelationRatio(NamedTuple):
    """The association of a continuous column with a nominal one."""

    eta: float
    level_count: int
    row_count: float


@dataclass(frozen=True, eq=False)
class Associations:
    continuous_columns: Sequence[TypedColumn]
    origins: Sequence[int]
    moments: CoMoments
    value_counts: dict[str, float]
    """The number of non-missing values in each column."""
    constant_names: set[str]
    """The columns that have one value in every row."""
    chi_squared_results: dict[tuple[str, str], ChiSquared]
    """For each pair of nominal columns, in the frame's order."""
    taus: dict[tuple[str, str], float]
    """Goodman and Kruskal's tau of the second column of each nominal pair, given the first."""
    correlation_ratios: dict[tuple[str, str], CorrelationRatio]
    """For each nominal column and each continuous one."""


def compute_associations(source: Source, columns: Sequence[TypedColumn], declared_nominal: set[str]) -> Associations:
    """Measure all pairs. A nominal column with over `MAX_LEVELS` levels is an identifier and is skipped."""
    nominal = declared_nominal | {column.name for column in columns if not is_continuous(column.dtype)}
    discrete = [column for column in columns if column.name in nominal]
    if len(discrete) > MAX_NOMINAL_COLUMNS:
        raise LimitError(
            f"{source.operation}: {len(discrete):,} nominal columns exceed the limit of "
            f"{MAX_NOMINAL_COLUMNS}. Select fewer with columns=."
        )
    continuous = [column for column in columns if column.name not in nominal]
    origins = compute_origins(source, continuous)
    values = [column.to_float(origin) for column, origin in zip(continuous, origins, strict=True)]
    moments = compute_co_moments(source, values)
    row_count = moments.row_count if values else source.count_rows()
    value_counts = {column.name: count for column, count in zip(continuous, moments.counts.tolist(), strict=True)}
    is_constant = (moments.sum_squares.diagonal() == 0) & (moments.counts == row_count)
    constant_names = {column.name for column, flag in zip(continuous, is_constant, strict=True) if flag}
    encoded = {}
    level_counts = count_by_keys(source, [{"value": column.to_levels()} for column in discrete])
    for column, counts in zip(discrete, level_counts, strict=True):
        levels = counts.drop_nulls("value")
        check_categories(source, column.name, levels["value"], declared_nominal)
        value_counts[column.name] = float(levels["count"].sum())
        if counts.height == 1:
            constant_names.add(column.name)
        if 1 < levels.height <= MAX_LEVELS:
            codes = column.to_category_codes(levels["value"].sort()).fill_null(levels.height)
            encoded[column.name] = codes, levels.height
    centered = [value - mean for value, mean in zip(values, moments.means, strict=True)]
    accumulate = partial(_accumulate_totals, list(encoded.values()), centered)
    totals = iter(source.map_reduce(accumulate, _merge_totals) if encoded else [])
    tables = {pair: next(totals)[:-1, :-1] for pair in combinations(encoded, 2)}
    chi_squared_results = {pair: compute_chi_squared(table) for pair, table in tables.items()}
    taus = {pair: compute_goodman_kruskal_tau(table) for pair, table in tables.items()}
    ratios = {}
    for name in encoded:
        counts, sums_by_level, sum_squares = next(totals)[:, :, :-1]
        for index, column in enumerate(continuous):
            eta = compute_correlation_ratio(counts[index], sums_by_level[index], sum_squares[index].sum())
            ratios[name, column.name] = CorrelationRatio(eta, int(np.count_nonzero(counts[index])), counts[index].sum())
    return Associations(continuous, origins, moments, value_counts, constant_names, chi_squared_results, taus, ratios)


def _merge_totals(left: list[Any], right: list[Any]) -> list[Any]:
    return list(map(add, left, right, strict=True)) if left and right else left or right


def _accumulate_totals(
    encoded: Sequence[tuple[pl.Expr, int]], centered: Sequence[pl.Expr], partition: pl.LazyFrame
) -> list[Any]:
    """A contingency table per nominal pair, then `_sum_by_level` per nominal column.

    `encoded` holds each nominal column's codes and level count. The last code stands for a missing value.
    """
    codes = name_expressions("code", [code.cast(pl.Int64) for code, _ in encoded])
    sizes = [level_count + 1 for _, level_count in encoded]
    totals: list[Any] = []
    query = partition.select(**codes, **name_expressions("number", centered))
    for batch in iter_batches(query, max(_VALUES_PER_BATCH // (len(encoded) + len(centered)), 2**14)):
        arrays = [column.to_numpy() for column in batch]
        nominal = list(zip(arrays, sizes, strict=False))
        masked_columns = [_mask_non_finite(values) for values in arrays[len(encoded) :]]
        tables = parallel_map(lambda pair: _build_contingency_table(*pair[0], *pair[1]), combinations(nominal, 2))
        totals = _merge_totals(totals, tables + parallel_map(partial(_sum_by_level, masked_columns), nominal))
    return totals


def _mask_non_finite(values: Floats) -> tuple[np.ndarray, Floats, Floats]:
    """The indices of the non-finite `values`; and the values and their squares, with 0 at those indices."""
    finite = np.isfinite(values)
    filled = values if finite.all() else np.where(finite, values, 0.0)
    return np.flatnonzero(~finite), filled, filled * filled


def _build_contingency_table(first: np.ndarray, height: int, second: np.ndarray, width: int) -> Any:
    if height * width <= _MAX_DENSE_CELLS:
        return np.bincount(first * width + second, minlength=height * width).reshape(height, width)
    return csr_array((np.ones(len(first)), (first, second)), shape=(height, width))


def _sum_by_level(
    masked_columns: Sequence[tuple[np.ndarray, Floats, Floats]], nominal: tuple[np.ndarray, int]
) -> Floats:
    """Counts, sums and sums of squares, shape (3, columns, levels). Level 0 holds all the squares."""
    codes, size = nominal
    sums = np.zeros((3, len(masked_columns), size))
    row_counts, missing_level_indices = np.bincount(codes, minlength=size), np.flatnonzero(codes == size - 1)
    for index, (missing_indices, values, squares) in enumerate(masked_columns):
        sums[0, index] = row_counts - np.bincount(codes[missing_indices], minlength=size)
        sums[1, index] = np.bincount(codes, values, size)
        sums[2, index, 0] = squares.sum() - squares[missing_level_indices].sum()
    return sums
