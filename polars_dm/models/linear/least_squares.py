"""The design matrix of a linear model, and least squares by normal equations that merge over partitions.

The terms are the intercept, the scaled numeric features and one indicator per level. Indicators are
accumulated uncentered, which keeps them sparse, and centered afterwards, so that an unknown level has
the average effect.
"""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from scipy import linalg, sparse

from polars_dm.core.arrays import Floats
from polars_dm.core.polars_compat import iter_batches
from polars_dm.core.storage import ArrayHandle, ArrayStore
from polars_dm.core.typed_column import TypedColumn
from polars_dm.models.encoding import HIGH_CARDINALITY, Encoding, evaluate_matrix, get_training_columns
from polars_dm.models.learners import TrainingSet
from polars_dm.stats.covariance import get_block_size

_COLLINEARITY_TOLERANCE = 1e-12
"""A term is collinear if the others explain all but this fraction of its variance."""
_MAX_DENSE_LEVELS = 16
"""Up to this many levels per feature, a dense product is faster than a sparse one."""


@dataclass(frozen=True, eq=False)
class DesignMatrix:
    encoding: Encoding
    """High-cardinality features come last."""
    columns: Sequence[TypedColumn]
    response: pl.Expr
    """The class index, or the target minus its mean."""
    weight: pl.Expr | None

    @classmethod
    def from_training_set(cls, training: TrainingSet, encoding: Encoding) -> DesignMatrix:
        schema, target = training.source.schema, training.target
        column = TypedColumn.from_schema(schema, target.field.name)
        response = target.to_class_codes(column) if target.mean is None else column.to_float() - target.mean
        columns = get_training_columns(schema, training.features)
        return cls(encoding, columns, response.cast(pl.Float64), training.weight)

    @property
    def level_offset(self) -> int:
        return 1 + len(self.encoding.numbers)

    @property
    def level_totals(self) -> Floats:
        """The total row weight of each level."""
        return np.concatenate([np.zeros(0), *(encoder.rows for encoder in self.encoding.categories)])

    def drop_high_cardinality(self) -> DesignMatrix:
        """The design of the leading terms, which are few enough for a dense Gram matrix."""
        categories = tuple(encoder for encoder in self.encoding.categories if len(encoder.levels) <= HIGH_CARDINALITY)
        return replace(self, encoding=replace(self.encoding, categories=categories))

    def encode_rows(self, rows: pl.DataFrame, store: ArrayStore) -> list[ArrayHandle]:
        """Store the scaled values, the level indices, and the response with a column of any row weights."""
        outcomes = [self.response] if self.weight is None else [self.response, self.weight]
        arrays = (*self.encoding.encode_arrays(rows, self.columns), evaluate_matrix(rows, outcomes, np.float64))
        return [store.store_array(array) for array in arrays]

    def build_indicators(self, levels: np.ndarray, row_scales: Floats | None = None) -> sparse.csr_array:
        row_offsets = np.arange(len(levels) + 1, dtype=np.int32) * levels.shape[1]
        values = (levels >= 0).astype(np.float64) if row_scales is None else (levels >= 0) * row_scales
        shape = (len(levels), self.encoding.level_offsets[-1])
        return sparse.csr_array((values.ravel(), np.maximum(levels.ravel(), 0), row_offsets), shape)

    def compute_cross_products(self, partition: pl.LazyFrame) -> Floats:
        """The weighted cross-product matrix of the response followed by the uncentered terms."""
        encoding, dense_count = self.encoding, 1 + self.level_offset
        values = [self.response, pl.lit(1.0), *(encoder.encode_scaled(self.columns) for encoder in encoding.numbers)]
        if self.weight is not None:
            values = [value * self.weight.sqrt() for value in values]
        values += encoding.encode_level_indices(self.columns)
        total = np.zeros((2 + encoding.width,) * 2)
        query = partition.select(value.alias(str(index)) for index, value in enumerate(values))
        for batch in iter_batches(query, get_block_size(len(values))):
            dense = batch[:, :dense_count].to_numpy(order="fortran")
            total[:dense_count, :dense_count] += dense.T @ dense
            if len(total) > dense_count:
                row_scales = None if self.weight is None else dense[:, 1:2]
                indicators = self.build_indicators(batch[:, dense_count:].to_numpy(order="c"), row_scales)
                if indicators.shape[1] <= _MAX_DENSE_LEVELS * len(encoding.categories):
                    indicators = indicators.toarray()
                total[dense_count:, :dense_count] += indicators.T @ dense
                total[dense_count:, dense_count:] += indicators.T @ indicators
        total[:dense_count, dense_count:] = total[dense_count:, :dense_count].T
        return total

    def center_sums(self, sums: Floats) -> Floats:
        """Convert `sums`, with one row per uncentered term, to those of the centered terms, in place."""
        level_slices = self.encoding.get_level_slices(self.level_offset)
        for encoder, levels in zip(self.encoding.categories, level_slices, strict=True):
            sums[levels] -= np.multiply.outer(encoder.level_fractions, sums[levels].sum(axis=0))
        return sums

    def uncenter_weights(self, weights: Floats) -> Floats:
        """Convert `weights` of the centered terms to the equivalent weights of the uncentered terms."""
        uncentered, level_slices = weights.copy(), self.encoding.get_level_slices(self.level_offset)
        for encoder, levels in zip(self.encoding.categories, level_slices, strict=True):
            uncentered[levels] -= encoder.level_fractions @ weights[levels]
        return uncentered


def build_normal_equations(training: TrainingSet, design: DesignMatrix) -> tuple[Floats, Floats]:
    """The Gram matrix of the centered terms, and their products with the response."""
    total = training.source.map_reduce(design.compute_cross_products, operator.add)
    sums = design.center_sums(total[1:])
    return design.center_sums(sums[:, 1:].T), sums[:, 0]


def fit_least_squares(training: TrainingSet, design: DesignMatrix, penalty: float) -> Floats:
    weights = solve_normal_equations(training, design, *build_normal_equations(training, design), penalty)
    weights[0] += training.target.mean
    return design.uncenter_weights(weights[:, None])


def solve_normal_equations(
    training: TrainingSet, design: DesignMatrix, gram: Floats, response_products: Floats, penalty: float
) -> Floats:
    """The ridge solution for the weights of the centered terms."""
    # The intercept is eliminated first: it is not penalized and must not absorb a collinear effect.
    means = gram[0, 1:] / training.row_count
    scatter = gram[1:, 1:] - np.outer(means, gram[0, 1:])
    scatter[np.diag_indices_from(scatter)] += penalty
    # Centering leaves rounding error in the sum of squares of a level that every row has.
    tolerances = _COLLINEARITY_TOLERANCE * np.append(np.zeros(len(design.encoding.numbers)), design.level_totals)
    slopes = _solve_minimum_norm(scatter, response_products[1:] - means * response_products[0], tolerances)
    return np.append(response_products[0] / training.row_count - means @ slopes, slopes)


def _solve_minimum_norm(gram: Floats, response_products: Floats, tolerances: Floats) -> Floats:
    """The minimum-norm solution, by pivoted Cholesky, so that identical columns get equal weights."""
    solution = np.zeros(len(gram))
    active = np.flatnonzero(gram.diagonal() > tolerances)
    if not len(active):
        return solution
    norms = np.sqrt(gram.diagonal()[active])
    correlation = gram[np.ix_(active, active)] / norms / norms[:, None]
    factor, pivots, rank, _ = linalg.lapack.dpstrf(correlation.T, tol=_COLLINEARITY_TOLERANCE, overwrite_a=True)
    active, norms, basis = active[pivots - 1], norms[pivots - 1], factor[:rank, :rank]
    active_solution = np.zeros(len(active))
    active_solution[:rank] = linalg.cho_solve((basis, False), (response_products[active] / norms)[:rank]) / norms[:rank]
    if rank < len(active):
        dependence = linalg.solve_triangular(basis, factor[:rank, rank:])
        null_space = np.vstack([-dependence, np.eye(len(active) - rank)]) / norms[:, None]
        null_factor = linalg.cho_factor(null_space.T @ null_space)
        active_solution -= null_space @ linalg.cho_solve(null_factor, null_space.T @ active_solution)
    solution[active] = active_solution
    return solution
