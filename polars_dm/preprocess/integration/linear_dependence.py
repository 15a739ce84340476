"""Detection of columns that are exact linear functions of other columns."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_dm.core.arrays import Floats
from polars_dm.core.source import Source
from polars_dm.preprocess.integration.associations import Associations
from polars_dm.stats.covariance import compute_co_moments

_RANK_TOLERANCE = 1e-8


class LinearEquation(NamedTuple):
    """A continuous column as a linear function of earlier ones."""

    intercept: float
    coefficients: dict[str, float]
    row_count: int


def find_equations(source: Source, associations: Associations, names: set[str]) -> dict[str, LinearEquation]:
    """The columns among `names` that are linear functions of earlier ones, on the complete rows.

    The columns with the most missing values are skipped until enough complete rows are expected to remain.
    """
    moments, continuous = associations.moments, associations.continuous_columns
    usable = np.flatnonzero([column.name in names for column in continuous])
    by_value_count = usable[np.argsort(-moments.counts[usable], kind="stable")]
    expected_row_counts = moments.row_count * np.cumprod(moments.counts[by_value_count] / max(moments.row_count, 1))
    indices = np.sort(by_value_count[expected_row_counts >= np.arange(len(by_value_count)) + 4])
    columns = [continuous[index] for index in indices]
    origins = [associations.origins[index] for index in indices]
    if len(columns) < 2:
        return {}
    if (moments.counts[indices] < moments.row_count).any():
        values = [column.to_float(origin) for column, origin in zip(columns, origins, strict=True)]
        is_complete = pl.all_horizontal(value.is_finite() for value in values)
        inputs = [column.expr for column in columns]
        complete_rows = source.pipe(lambda partition: partition.select(inputs).filter(is_complete))
        moments = compute_co_moments(complete_rows, values)
        indices = np.arange(len(columns))
    means = moments.means[indices] + np.array(origins, np.float64)
    equations = {}
    scatter = moments.compute_scatter_matrix()[np.ix_(indices, indices)]
    for index, weights in _find_dependent_columns(scatter, moments.row_count):
        coefficients = {columns[other].name: float(weights[other]) for other in np.flatnonzero(weights)}
        intercept = float(means[index] - weights @ means)
        scale = abs(means[index]) + np.abs(weights * means).sum()
        intercept = intercept if abs(intercept) > 1e-9 * scale else 0.0
        equations[columns[index].name] = LinearEquation(intercept, coefficients, moments.row_count)
    return equations


def _find_dependent_columns(scatter: Floats, row_count: int) -> Iterator[tuple[int, Floats]]:
    """Each linearly dependent column's index and weights, by incremental Cholesky factorization.

    `scatter` is the centered cross-product matrix, of shape (columns, columns).
    """
    norms = np.sqrt(scatter.diagonal())
    basis: list[int] = []
    inverse_factor = np.zeros_like(scatter)
    for index in np.flatnonzero(norms > 0):
        rank = len(basis)
        # With so few degrees of freedom, any column would fit.
        if row_count < rank + 3:
            break
        projection = inverse_factor[:rank, :rank] @ (scatter[basis, index] / norms[basis] / norms[index])
        standardized_weights, residual_variance = projection @ inverse_factor[:rank, :rank], 1 - projection @ projection
        if residual_variance > _RANK_TOLERANCE:
            inverse_factor[rank, : rank + 1] = np.append(-standardized_weights, 1) / np.sqrt(residual_variance)
            basis.append(int(index))
        else:
            weights = np.zeros(len(norms))
            standardized_weights[standardized_weights**2 <= _RANK_TOLERANCE] = 0
            weights[basis] = standardized_weights * norms[index] / norms[basis]
            yield int(index), weights
