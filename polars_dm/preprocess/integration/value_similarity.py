"""Similarity of the values of two columns, estimated from samples."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from polars_dm.core.arrays import Floats
from polars_dm.core.dtypes import is_string_like
from polars_dm.core.typed_column import TypedColumn
from polars_dm.preprocess.cleaning.text import normalize_text
from polars_dm.preprocess.integration.unit_conversion import UnitConversion, find_conversion

_MIN_RANK_CORRELATION = 0.3


def to_canonical_string(column: TypedColumn) -> pl.Expr:
    """A string that does not depend on the dtype: equal for 7, 7.0 and " 7", or a date and its midnight."""
    if is_string_like(column.dtype):
        return normalize_text(column.to_levels())
    text = (column.to_physical() if isinstance(column.dtype, pl.Duration) else column.nan_to_null()).cast(pl.String)
    return text if column.dtype.is_integer() else text.str.replace(r"( 00:00:00)?\.0+$", "")


@dataclass(frozen=True, eq=False)
class ColumnSample:
    """A sample of a column's values."""

    series: pl.Series

    @cached_property
    def strings(self) -> pl.Series:
        return pl.select(to_canonical_string(TypedColumn("", pl.lit(self.series), self.series.dtype))).to_series()

    @cached_property
    def counts(self) -> Counter[str]:
        return Counter(self.strings.drop_nulls().to_list())

    @cached_property
    def patterns(self) -> frozenset[str]:
        """The most frequent patterns of digits, letters and punctuation, such as "a.a@a.a"."""
        patterns = self.strings.drop_nulls().str.replace_all(r"\d+", "9").str.replace_all(r"\p{L}[\p{L} ]*", "a")
        return frozenset(patterns.mode())

    @cached_property
    def numeric_values(self) -> Floats | None:
        """The values as Float64, NaN where not finite; None unless most are numeric or parse as numbers."""
        if not (self.series.dtype.is_numeric() or is_string_like(self.series.dtype)):
            return None
        numbers = self.strings.cast(pl.Float64, strict=False).to_numpy()
        is_finite = np.isfinite(numbers)
        return np.where(is_finite, numbers, np.nan) if is_finite.sum() > 0.8 * self.strings.count() else None

    @cached_property
    def outer_deciles(self) -> list[float] | None:
        return None if self.numeric_values is None else np.nanquantile(self.numeric_values, [0.1, 0.9]).tolist()

    @cached_property
    def ranks(self) -> Floats:
        """The centered ranks of `numeric_values`, 0 where missing."""
        ranks = pl.Series(self.numeric_values, nan_to_null=True).rank()
        return (ranks - ranks.mean()).fill_null(0).to_numpy()


def compute_value_similarity(left: ColumnSample, right: ColumnSample) -> float | None:
    """Similarity in [0, 1] of two samples of distinct values; None if either is empty."""
    if not left.counts or not right.counts:
        return None
    cosine = len(left.counts.keys() & right.counts.keys()) / (len(left.counts) * len(right.counts)) ** 0.5
    if left.outer_deciles and right.outer_deciles:
        lows, highs = zip(left.outer_deciles, right.outer_deciles, strict=True)
        span = max(highs) - min(lows)
        overlap = (min(highs) - max(lows)) / span if span else 1.0
        # Weak evidence: ranges in different units are disjoint, and unrelated ranges often overlap.
        return 0.3 + 0.5 * max(overlap, cosine)
    if left.outer_deciles or right.outer_deciles:
        return 0.1
    pattern_score = 0.3 if left.patterns & right.patterns else 0.1
    return pattern_score + (1 - pattern_score) * cosine**0.5


def compute_agreement(left: ColumnSample, right: ColumnSample) -> tuple[float | None, UnitConversion | None]:
    """Cohen's kappa of two samples aligned by entity, after any unit conversion; None for too few values."""
    is_equal = (left.strings == right.strings).drop_nulls()
    if min(len(is_equal), len(left.counts), len(right.counts)) < 2:
        return None, None
    agreement_count, conversion = int(is_equal.sum()), None
    if (
        left.numeric_values is not None
        and right.numeric_values is not None
        and _are_rank_correlated(left.ranks, right.ranks)
    ):
        conversion = find_conversion(left.numeric_values, right.numeric_values)
        if conversion is not None:
            distances = np.abs(left.numeric_values - conversion.scale * right.numeric_values - conversion.offset)
            agreement_count = int((distances <= conversion.tolerance).sum())
    if not agreement_count:
        return 0.0, None
    coincidences = sum(count * right.counts[text] for text, count in left.counts.items())
    expected_agreement = coincidences / (left.counts.total() * right.counts.total())
    # A pseudocount of one disagreement limits the score of a small sample.
    return max((agreement_count / (len(is_equal) + 1) - expected_agreement) / (1 - expected_agreement), 0.0), conversion


def _are_rank_correlated(first: Floats, second: Floats) -> bool:
    """A fast filter that skips `find_conversion` for most pairs."""
    norm_product = np.linalg.norm(first[second != 0]) * np.linalg.norm(second[first != 0])
    return bool(abs(first @ second) >= _MIN_RANK_CORRELATION * norm_product)
