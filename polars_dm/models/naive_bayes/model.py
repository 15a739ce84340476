"""A fitted naive Bayes classifier and its prediction expressions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from polars_dm.core.arrays import Floats
from polars_dm.core.expressions import ExpressionBuilder
from polars_dm.core.polars_compat import find_interval_index
from polars_dm.core.serialization import check_invariant
from polars_dm.core.typed_column import TypedColumn
from polars_dm.models.invariants import check_array
from polars_dm.models.linear_scores import build_classification, build_weighted_terms, sum_scores
from polars_dm.models.naive_bayes.intervals import IntervalCounts
from polars_dm.models.staged import StagedModel, StagedPrediction
from polars_dm.stats.binning.edges import format_intervals

_MAX_Z_SCORE = 1e100
"""Standardized values are clipped to this, so that their squares are finite."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class NaiveBayes(StagedModel, tag="bayes"):
    """A naive Bayes classifier, as `bayes_fit` returns it."""

    smoothing: float
    means: Floats
    """Of the scaled values. Shape (numeric features, classes), as for `variances`."""
    variances: Floats
    level_counts: Floats
    """Shape (levels of all categorical features, classes)."""
    intervals: tuple[IntervalCounts, ...]
    """The numeric features that use interval counts instead of Gaussians."""
    class_totals: Floats | None = None
    """Each class's weight in the prior; `None` if that is its row count."""

    def __post_init__(self) -> None:
        super().__post_init__()
        class_count, numeric_count = len(self.classes), len(self.encoding.numbers)
        check_invariant(class_count, "naive Bayes needs classes")
        check_invariant(0 < self.smoothing < np.inf, f"smoothing must be positive and finite, not {self.smoothing}")
        check_array("means", self.means, (numeric_count, class_count))
        check_array("variances", self.variances, (numeric_count, class_count), "positive")
        check_array("level_counts", self.level_counts, (self.encoding.level_offsets[-1], class_count), "non-negative")
        modeled_count = len(self._get_gaussian_indices()) + len(self.intervals)
        check_invariant(modeled_count == numeric_count, "intervals has a duplicate or out-of-range feature index")
        for intervals in self.intervals:
            check_array("intervals.counts", intervals.counts, (len(intervals.edges) + 1, class_count), "non-negative")
        if self.class_totals is not None:
            check_array("class_totals", self.class_totals, (class_count,), "non-negative")

    def __repr__(self) -> str:
        return f"NaiveBayes({self.target!r}: {len(self.classes)} classes, {len(self.inputs)} features)"

    def summary(self) -> pl.DataFrame:
        """The fitted parameters, with one row per class for the prior, each level and each numeric feature.

        The prior's rows come first and have no `feature`. Levels and intervals have a `probability` given
        the class; Gaussian features have a `mean` and `std`. Temporal values are in their dtype's unit.

        Examples
        --------
        >>> model = pl.DataFrame({"x": ["r", "r", "g"], "y": ["u", "u", "v"]}).dm.bayes_fit("y")
        >>> model.summary().filter(pl.col("class") == "u").select("feature", "level", "probability").rows()
        [(None, None, 0.6), ('x', 'g', 0.25), ('x', 'r', 0.75)]
        """
        assert self.output is not None
        classes = self.output.classes

        def build_table(feature: str | None, levels: pl.Series, **statistics: Floats) -> pl.DataFrame:
            cells = np.arange(len(levels) * len(classes))
            keys = {
                "feature": pl.Series([feature], dtype=pl.String).gather(cells * 0),
                "level": levels.cast(pl.String).gather(cells // len(classes)),
                "class": classes.gather(cells % len(classes)),
            }
            nulls = dict.fromkeys(("probability", "mean", "std"), pl.Series(dtype=pl.Float64).clear(len(cells)))
            return pl.DataFrame(keys | nulls | {name: values.ravel() for name, values in statistics.items()})

        no_level = pl.Series([None], dtype=pl.String)
        tables = {-1: build_table(None, no_level, probability=self._compute_prior())}
        for encoder, mean, variance in zip(self.encoding.numbers, self.means, self.variances, strict=True):
            scale = 1 / encoder.weight if encoder.weight else 0.0
            mean, std = encoder.origin + encoder.center + mean * scale, np.sqrt(variance) * scale
            tables[encoder.feature] = build_table(self.inputs[encoder.feature].name, no_level, mean=mean, std=std)
        counted_levels = [(encoder.feature, encoder.levels) for encoder in self.encoding.categories]
        for intervals in self.intervals:
            encoder = self.encoding.numbers[intervals.number]
            edges = pl.Series(intervals.edges + float(encoder.origin))
            counted_levels.append((encoder.feature, format_intervals(edges, edges.dtype)))
        for (feature, levels), likelihoods in zip(counted_levels, self._compute_likelihoods(), strict=True):
            tables[feature] = build_table(self.inputs[feature].name, levels, probability=likelihoods)
        return pl.concat(tables[index] for index in sorted(tables))

    def _smooth_counts(self, counts: Floats) -> Floats:
        return (counts + self.smoothing) / (counts.sum(axis=0) + self.smoothing * len(counts))

    def _compute_prior(self) -> Floats:
        assert self.output is not None
        return self._smooth_counts(self.output.class_rows if self.class_totals is None else self.class_totals)

    def _compute_likelihoods(self) -> list[Floats]:
        """A (levels, classes) table for each categorical feature, then for each of `intervals`."""
        tables = [self.level_counts[levels] for levels in self.encoding.get_level_slices()]
        return list(map(self._smooth_counts, tables + [intervals.counts for intervals in self.intervals]))

    def _get_gaussian_indices(self) -> list[int]:
        return sorted(set(range(len(self.means))) - {intervals.number for intervals in self.intervals})

    def _find_interval(self, intervals: IntervalCounts, columns: Sequence[TypedColumn]) -> pl.Expr:
        encoder, edges = self.encoding.numbers[intervals.number], pl.Series(intervals.edges)
        if self.inputs[encoder.feature].field.dtype.is_float():
            # A Float32 column is compared with edges rounded to Float32.
            return columns[encoder.feature].count_edges_below(edges)
        return find_interval_index(encoder.encode_unscaled(columns, filled=False), edges)

    def _build_stages(
        self, builder: ExpressionBuilder, columns: Sequence[TypedColumn], proba: bool
    ) -> StagedPrediction:
        class_count = len(self.classes)

        def to_scores(log_values: Floats) -> Floats:
            return log_values[..., 1:] - log_values[..., :1] if class_count == 2 else log_values

        gaussians = self._get_gaussian_indices()
        means, variances = self.means[gaussians], self.variances[gaussians]
        scaled = [self.encoding.numbers[index].encode_scaled(columns, filled=False) for index in gaussians]
        scaled = builder.bind(z.clip(-_MAX_Z_SCORE, _MAX_Z_SCORE) for z in scaled)
        codes = [encoder.encode_levels(columns) for encoder in self.encoding.categories]
        codes += [self._find_interval(intervals, columns) for intervals in self.intervals]
        # A Gaussian log density is quadratic in z. All three terms vanish where the value is missing.
        monomials = [*(z * z for z in scaled), *scaled, *(z.is_not_null().cast(pl.Float64) for z in scaled)]
        weights = np.vstack([-0.5 / variances, means / variances, -(means**2 / variances + np.log(variances)) / 2])
        terms = build_weighted_terms(builder, monomials, to_scores(weights))
        effects = [to_scores(np.log(likelihoods)) for likelihoods in self._compute_likelihoods()]
        scores = sum_scores(builder, terms, codes, effects, to_scores(np.log(self._compute_prior())))
        return build_classification(builder, scores, class_count, proba)
