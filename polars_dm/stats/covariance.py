"""Means, covariances and correlations of many columns from one mergeable pass.

This is the shifted-data algorithm, with one of each column's values as its origin. Large offsets
therefore lose no precision, and a constant column has a variance of exactly zero.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from polars_dm.core.arrays import Floats
from polars_dm.core.errors import DataError, LimitError
from polars_dm.core.polars_compat import iter_batches
from polars_dm.core.source import Source

MAX_COLUMNS = 5_000

_ORIGIN_SAMPLE_SIZE = 64


@dataclass(frozen=True, eq=False)
class CoMoments:
    """Sums of deviations from `origins`. Entry [i, j] covers the rows where columns i and j are not missing."""

    row_count: int
    origins: Floats
    pair_counts: Floats
    sums: Floats
    """Of column i's deviations."""
    sum_squares: Floats
    """Of column i's squared deviations."""
    sum_products: Floats

    @property
    def counts(self) -> Floats:
        """The number of non-missing values in each column."""
        return self.pair_counts.diagonal()

    @property
    def means(self) -> Floats:
        """NaN for a column without values."""
        return np.where(self.counts > 0, self.origins + self._compute_mean_offsets(), np.nan)

    def compute_scatter_matrix(self) -> Floats:
        """Sums of products about the means, with missing values imputed by the column mean.

        It is positive semidefinite. Divide by `row_count - 1` for the covariance matrix.
        """
        return self._shift_products(-self._compute_mean_offsets())

    def compute_correlations(self) -> Floats:
        """Pearson's r over pairwise complete rows; NaN where either column is constant on them."""
        with np.errstate(divide="ignore", invalid="ignore"):
            means = self.sums / self.pair_counts
            squares = self.sum_squares - self.sums * means
            # For a constant column, the difference is only rounding error.
            norms = np.sqrt(np.where(squares > 1e-13 * self.sum_squares, squares, np.nan))
            return np.clip((self.sum_products - self.sums * means.T) / norms / norms.T, -1, 1)

    @np.errstate(over="ignore", invalid="ignore")
    def merge(self, other: CoMoments) -> CoMoments:
        origins = np.where(self.counts >= other.counts, self.origins, other.origins)
        left, right = self._shift_origins(origins), other._shift_origins(origins)
        return CoMoments(
            self.row_count + other.row_count,
            origins,
            self.pair_counts + other.pair_counts,
            left.sums + right.sums,
            left.sum_squares + right.sum_squares,
            left.sum_products + right.sum_products,
        )

    def _compute_mean_offsets(self) -> Floats:
        return self.sums.diagonal() / np.maximum(self.counts, 1)

    def _shift_products(self, shift: Floats) -> Floats:
        half = (self.sums + self.pair_counts * shift[:, None] / 2) * shift
        return self.sum_products + (half + half.T)

    def _shift_origins(self, origins: Floats) -> CoMoments:
        shift = np.where(self.counts > 0, self.origins - origins, 0)
        sums = self.sums + self.pair_counts * shift[:, None]
        squares = self.sum_squares + (self.sums + sums) * shift[:, None]
        return CoMoments(self.row_count, origins, self.pair_counts, sums, squares, self._shift_products(shift))


def get_block_size(column_count: int) -> int:
    """The rows per block: few enough for the CPU cache, and enough to amortize the per-block overhead."""
    return max(2**19 // max(column_count, 1), 2_048)


def compute_co_moments(source: Source, columns: Sequence[pl.Expr]) -> CoMoments:
    """The co-moments of numeric expressions. Null, NaN and infinities count as missing."""
    if len(columns) > MAX_COLUMNS:
        raise LimitError(
            f"{source.operation}: {len(columns):,} columns exceed the limit of {MAX_COLUMNS:,}. Select fewer columns."
        )
    selected = [column.cast(pl.Float64).fill_null(np.nan).alias(str(index)) for index, column in enumerate(columns)]
    total = source.map_reduce(
        lambda partition: _accumulate_co_moments(partition.select(selected), len(selected)), CoMoments.merge
    )
    for column, sum_squares in zip(columns, total.sum_squares.diagonal(), strict=True):
        if not np.isfinite(sum_squares):
            raise DataError(
                f"{source.operation}: the values of {sorted(set(column.meta.root_names()))} are too large to square. "
                "Divide them by a constant first."
            )
    return total


@np.errstate(over="ignore", invalid="ignore")
def _accumulate_co_moments(partition: pl.LazyFrame, column_count: int) -> CoMoments:
    row_count, origins = 0, np.full(column_count, np.nan)
    pair_counts, sums, sum_squares, sum_products = np.zeros((4, column_count, column_count))
    for batch in iter_batches(partition, get_block_size(column_count)):
        block = batch.to_numpy(order="fortran", writable=True).T
        _choose_origins(origins, block)
        block -= origins[:, None]
        totals = block.sum(axis=1)
        incomplete = np.flatnonzero(~np.isfinite(totals))
        is_finite = np.isfinite(block[incomplete])
        # Multiplying the bit patterns by the mask zeroes NaN without an unpredictable branch.
        block.view(np.int64)[incomplete] *= is_finite
        totals[incomplete] = block[incomplete].sum(axis=1)
        gram = block @ block.T
        row_count += batch.height
        sum_products += gram
        is_complete = np.ones(column_count)
        is_complete[incomplete] = 0
        counts = np.full(column_count, float(batch.height))
        counts[incomplete] = is_finite.sum(axis=1)
        for total, column_totals in ((pair_counts, counts), (sums, totals), (sum_squares, gram.diagonal())):
            total += np.outer(column_totals, is_complete)
        if len(incomplete):
            indicators = is_finite.astype(np.float64)
            sums[:, incomplete] += block @ indicators.T
            sum_squares[:, incomplete] += np.square(block) @ indicators.T
            pair_counts[:, incomplete] += np.outer(is_complete, counts[incomplete])
            pair_counts[np.ix_(incomplete, incomplete)] += indicators @ indicators.T
    return CoMoments(row_count, np.nan_to_num(origins), pair_counts, sums, sum_squares, sum_products)


def _choose_origins(origins: Floats, block: Floats) -> None:
    """Set each NaN entry of `origins` to the median of that column's first finite values in `block`."""
    for index in np.flatnonzero(np.isnan(origins)):
        values = block[index, :_ORIGIN_SAMPLE_SIZE]
        if not np.isfinite(values).all():
            values = block[index][np.isfinite(block[index])][:_ORIGIN_SAMPLE_SIZE]
        if len(values):
            origins[index] = np.sort(values)[len(values) // 2]
