"""A fitted linear model: least squares, or a logistic classifier."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import polars as pl

from polars_dm.core.arrays import Floats
from polars_dm.core.expressions import ExpressionBuilder, lookup
from polars_dm.core.serialization import check_invariant
from polars_dm.core.typed_column import TypedColumn
from polars_dm.models.base import PredictionExpressions, PredictOptions
from polars_dm.models.contributions import Contributions, get_score_count
from polars_dm.models.invariants import check_array
from polars_dm.models.linear_scores import build_classification, build_weighted_terms, sum_scores
from polars_dm.models.staged import StagedModel, StagedPrediction


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LinearModel(StagedModel, tag="linear"):
    """A least-squares or logistic model, as `linear_fit` returns it."""

    penalty: float
    weights: Floats
    """Shape (1 + encoding.width, scores): the intercept, the scaled numeric features, then the levels."""

    _supports_explain: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_invariant(self.output is not None, "a linear model needs a target")
        check_array("weights", self.weights, (1 + self.encoding.width, get_score_count(len(self.classes))))

    def __repr__(self) -> str:
        kind = f"{len(self.classes)} classes" if self.classes else "least squares"
        return f"LinearModel({self.target!r}: {kind}, {len(self.inputs)} features)"

    def coefficients(self) -> pl.DataFrame:
        """The intercept, which has no `feature`, then the coefficients in the features' original units.

        A date, time or duration is in its dtype's unit, such as days or microseconds. A `level` has its
        effect relative to the average row, and a null level represents missing values. A classifier has a
        `class` column; with two classes it lists only the log odds of the second.

        Examples
        --------
        >>> frame = pl.DataFrame({"x": [0, 2, 0, 2], "y": [1, 7, 1, 7]})
        >>> frame.dm.linear_fit("y", task="regress").coefficients().rows()
        [(None, None, 1.0), ('x', None, 3.0)]
        """
        numeric, categorical = self.encoding.numbers, self.encoding.categories
        values = self.weights.copy()
        for row, encoder in enumerate(numeric, start=1):
            values[row] *= encoder.weight
            values[0] -= values[row] * (encoder.origin + encoder.center)
        feature_indices = [-1, *(encoder.feature for encoder in numeric)]
        feature_indices += [encoder.feature for encoder in categorical for _ in range(len(encoder.levels))]
        levels = [pl.Series(dtype=pl.String).clear(1 + len(numeric))]
        levels += [encoder.levels.cast(pl.String) for encoder in categorical]
        names = pl.Series([*self.features, None], dtype=pl.String)
        terms = pl.DataFrame({"feature": names.gather(feature_indices), "level": pl.concat(levels)})
        order = np.argsort(feature_indices, kind="stable")
        score_count = values.shape[1]
        table = terms[np.tile(order, score_count)]
        if self.output is not None and self.classes:
            score_classes = self.output.classes.tail(score_count).alias("class")
            table = table.with_columns(score_classes.gather(np.arange(score_count).repeat(len(order))))
        return table.with_columns(coefficient=values[order].T.ravel())

    def _build_prediction(
        self, frame: pl.LazyFrame, columns: Sequence[TypedColumn], options: PredictOptions, temporary_prefix: str
    ) -> PredictionExpressions:
        expressions = super()._build_prediction(frame, columns, options, temporary_prefix)
        if not (options.contributions or options.explain):
            return expressions
        builder = ExpressionBuilder(f"{temporary_prefix}shap")
        contributions = self._build_contributions(builder, columns)
        return replace(expressions, frame=builder.build_frame(expressions.frame), contributions=contributions)

    def _build_contributions(self, builder: ExpressionBuilder, columns: Sequence[TypedColumn]) -> Contributions:
        """Each feature's term less its training mean, which is its SHAP value. Scaled features have mean 0."""
        encoding, base_values = self.encoding, self.weights[0].copy()
        terms: dict[int, list[pl.Expr]] = {}
        scaled = builder.bind(encoder.encode_scaled(columns) for encoder in encoding.numbers)
        for numeric, values, weights in zip(encoding.numbers, scaled, self.weights[1:], strict=False):
            terms[numeric.feature] = [values * weight for weight in weights.tolist()]
        codes = builder.bind(encoder.encode_levels(columns) for encoder in encoding.categories)
        for encoder, code, levels in zip(
            encoding.categories, codes, encoding.get_level_slices(1 + len(scaled)), strict=True
        ):
            means = encoder.level_fractions @ self.weights[levels]
            base_values += means
            terms[encoder.feature] = [
                lookup(pl.Series(effects), code).fill_null(0.0) - mean
                for effects, mean in zip(self.weights[levels].T, means.tolist(), strict=True)
            ]
        by_score = list(zip(*(terms[index] for index in range(len(self.inputs))), strict=True))
        return Contributions(by_score, [pl.lit(value) for value in base_values.tolist()])

    def _build_stages(
        self, builder: ExpressionBuilder, columns: Sequence[TypedColumn], proba: bool
    ) -> StagedPrediction:
        encoding, level_offset = self.encoding, 1 + len(self.encoding.numbers)
        scaled = [encoder.encode_scaled(columns) for encoder in encoding.numbers]
        terms = build_weighted_terms(builder, scaled, self.weights[1:level_offset])
        codes = [encoder.encode_levels(columns) for encoder in encoding.categories]
        effects = [self.weights[levels] for levels in encoding.get_level_slices(level_offset)]
        scores = sum_scores(builder, terms, codes, effects, self.weights[0])
        if self.classes:
            return build_classification(builder, scores, len(self.classes), proba)
        return StagedPrediction(scores[0])
