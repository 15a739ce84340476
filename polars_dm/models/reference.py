"""The histograms of training rows that `drift` compares new rows with."""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl

from polars_dm.core.arrays import Floats
from polars_dm.core.dtypes import get_physical_dtype
from polars_dm.core.hashing import build_value_hash, splitmix
from polars_dm.core.schema import Field
from polars_dm.core.serialization import check_invariant
from polars_dm.core.typed_column import TypedColumn
from polars_dm.models.invariants import check_array


@dataclass(frozen=True, eq=False)
class ReferenceHistogram:
    """The row counts of one column by bin. The last bin holds missing values."""

    field: Field
    cuts: pl.Series
    """The ascending physical edges of a continuous column. For another, the levels that have a bin each;
    all other levels are hashed into the remaining bins."""
    counts: Floats

    def __post_init__(self) -> None:
        cuts, name = self.cuts, self.field.name
        check_array("counts", self.counts, (max(self.counts.size, len(cuts) + 2),), "non-negative")
        check_invariant(self.counts.sum() > 0, f"the histogram of {name!r} is empty")
        check_invariant(cuts.drop_nulls().n_unique() == len(cuts), f"{name!r} has a null or duplicate cut")
        if self.field.kind == "continuous":
            is_valid = cuts.dtype == get_physical_dtype(self.field.dtype) and cuts.is_sorted()
            is_valid = is_valid and all(map(math.isfinite, cuts)) and self.counts.size == len(cuts) + 2
        else:
            is_valid = cuts.is_empty() or self.field.accepts_dtype(cuts.dtype)
        check_invariant(is_valid, f"the cuts of {name!r} do not match {self.field.dtype}")

    def build_bin_index(self, column: TypedColumn) -> pl.Expr:
        """The bin of each value of `column`; null if it is missing."""
        if self.field.kind == "continuous":
            return column.count_edges_below(self.cuts)
        bucket_count, other = self.counts.size - len(self.cuts) - 1, pl.lit(len(self.cuts), pl.UInt32)
        if bucket_count > 1:
            other += (splitmix(build_value_hash(column.expr, column.dtype)) % bucket_count).cast(pl.UInt32)
        index = column.to_category_codes(self.cuts).fill_null(other) if len(self.cuts) else other
        return pl.when(column.nan_to_null().is_not_null()).then(index)

    def build_bin_bounds(self, column: TypedColumn) -> tuple[pl.Expr, list[pl.Expr]]:
        """A key, and its maximum in each bin but the last two. A few comparisons are faster than a binary search."""
        if self.field.kind == "continuous" and column.dtype == self.field.dtype:
            return column.to_physical(), [pl.lit(cut, self.cuts.dtype) for cut in self.cuts]
        return self.build_bin_index(column), [pl.lit(index, pl.UInt32) for index in range(self.counts.size - 2)]

    def compute_psi(self, counts: Floats) -> Floats:
        """The population stability index of each row of `counts`, which has shape (groups, bins)."""
        row_counts, reference_row_count = counts.sum(axis=1, keepdims=True), self.counts.sum()
        with np.errstate(all="ignore"):
            # An empty bin counts as half a row of the smaller side.
            min_fraction = 0.5 / np.minimum(row_counts, reference_row_count)
            actual = np.maximum(counts / row_counts, min_fraction)
            expected = np.maximum(self.counts / reference_row_count, min_fraction)
            return ((actual - expected) * np.log(actual / expected)).sum(axis=1)


@dataclass(frozen=True, eq=False, repr=False)
class ReferenceHistograms:
    features: tuple[ReferenceHistogram, ...]
    prediction: ReferenceHistogram | None
