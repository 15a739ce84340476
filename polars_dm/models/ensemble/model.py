"""The fitted boosting and forest models."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, ClassVar, Literal

import polars as pl

from polars_dm.core.arrays import Floats
from polars_dm.core.expressions import ExpressionBuilder
from polars_dm.core.serialization import check_invariant
from polars_dm.core.typed_column import TypedColumn
from polars_dm.core.validation import check_integer
from polars_dm.models.base import Model, PredictionExpressions, PredictOptions
from polars_dm.models.batches import map_feature_batches
from polars_dm.models.contributions import get_score_count
from polars_dm.models.ensemble.prediction.expressions import bind_sums
from polars_dm.models.ensemble.table import EnsembleTable
from polars_dm.models.features import Target
from polars_dm.models.invariants import check_array
from polars_dm.models.linear_scores import build_classification
from polars_dm.models.staged import StagedPrediction
from polars_dm.models.tree.export.tables import tabulate_importances
from polars_dm.models.tree.node_table import NodeTable
from polars_dm.models.tree.prediction.feature_encoding import EncodedSplits, FeatureEncoder, NarrowFloats
from polars_dm.models.tree.scored_tree import ScoredTree
from polars_dm.plot.ensembles import build_importance_chart, build_learning_curve_chart
lazy from polars_dm.models.ensemble.prediction.predictor import EnsemblePredictor
lazy from polars_dm.models.tree.shap.explainer import TreeExplainer

type Loss = Literal["log_loss", "squared", "absolute", "quantile", "poisson"]

_CURVE_SCHEMA = {"round": pl.Int64, "train_loss": pl.Float64, "validation_loss": pl.Float64}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Ensemble(Model):
    """A model whose scores are `base_score` plus `leaf_scale` times the sum of its trees' leaf values."""

    output: Target
    table: EnsembleTable
    base_score: Floats
    leaf_scale: float = 1.0
    gains: Floats
    """Each feature's total split gain."""
    options: dict[str, bool | int | float | str | None]

    _supports_explain: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        table, score_count = self.table, self._score_count
        table.check_features(self.inputs)
        check_array("base_score", self.base_score, (score_count,))
        check_array("gains", self.gains, (len(self.inputs),), "non-negative")
        check_invariant(0 < self.leaf_scale < math.inf, f"leaf_scale is {self.leaf_scale}, but must be positive")
        has_whole_rounds = table.width == score_count or (table.width == 1 and table.tree_count % score_count == 0)
        message = f"table has {table.tree_count} trees of width {table.width}, but the model has {score_count} scores"
        check_invariant(has_whole_rounds, message)

    @property
    def n_trees(self) -> int:
        """The number of trees. The trees of one round of multiclass boosting count as one."""
        return self.table.tree_count * self.table.width // self._score_count

    def importances(self) -> pl.DataFrame:
        """Each `feature` with its `importance` and its number of splits, `tests`, the most important first.

        Importance is the feature's fraction of the total gain of all splits, on the training rows.

        Examples
        --------
        >>> rows = pl.select(x=pl.int_range(200), constant=0).with_columns(y=pl.col("x") >= 100)
        >>> rows.dm.boosting_fit("y", n_trees=5).importances().select("feature", "importance").rows()
        [('x', 1.0), ('constant', 0.0)]
        """
        return tabulate_importances(self.features, self.gains, self.table.split_feature)

    def plot_importances(self, *, max_features: int = 20) -> Any:
        """The largest `importances` as an Altair bar chart. It needs the `plot` extra.

        Parameters
        ----------
        max_features
            Draw at most this many features.

        Examples
        --------
        >>> rows = pl.select(x=pl.int_range(200)).with_columns(y=pl.col("x") >= 100)
        >>> rows.dm.forest_fit("y", n_trees=5).plot_importances().to_dict()["title"]["text"]
        'Feature importance for y'
        """
        check_integer("plot_importances", "max_features", max_features, 1)
        return build_importance_chart(self.output.field.name, self.importances(), max_features)

    def expr(self) -> pl.Expr:
        """The prediction as one native Polars expression, named "prediction". `predict` is much faster.

        Examples
        --------
        >>> rows = pl.select(x=pl.int_range(200)).with_columns(y=pl.col("x") >= 100)
        >>> pl.DataFrame({"x": [0, 170]}).filter(rows.dm.boosting_fit("y", n_trees=5).expr())["x"].to_list()
        [170]
        """
        features, builder = self._encoder.encode_features(self._read_features_without_schema()), ExpressionBuilder()
        sums = bind_sums(builder, list(self._iter_trees()), features, self._score_count)
        prediction = self._build_outputs(builder, sums, proba=False).prediction
        return builder.build_expression(self._decode_prediction(prediction)).alias("prediction")

    def __dir__(self) -> set[str]:
        """Omit the undocumented fields, whose public names the file format fixes."""
        hidden = {"inputs", "output", "preparation", "table", "base_score", "leaf_scale", "gains", "learning_curve"}
        return set(super().__dir__()) - hidden

    def __repr__(self) -> str:
        task = f"{len(self.classes)} classes" if self.classes else "regression"
        return f"{type(self).__name__}({self.target!r}: {task}, {self.n_trees:,} trees, {len(self.inputs)} features)"

    def _build_prediction(
        self, frame: pl.LazyFrame, columns: Sequence[TypedColumn], options: PredictOptions, temporary_prefix: str
    ) -> PredictionExpressions:
        features, narrow_floats = self._encoder.encode_features(columns), self._encoder.find_narrow_floats(columns)
        builder = ExpressionBuilder(temporary_prefix)
        if options.native:
            sums = bind_sums(builder, list(self._iter_trees(narrow_floats)), features, self._score_count)
        else:
            sum_values = partial(self._predictor.sum_leaf_values, narrow_floats)
            frame, sums = map_feature_batches(frame, f"{temporary_prefix}sums", features, sum_values, self._score_count)
        contributions = None
        if options.contributions or options.explain:
            explainer = self._get_explainer(narrow_floats)
            frame, contributions = explainer.build_contributions(frame, features, f"{temporary_prefix}shap")
            contributions = contributions._replace(has_identity_link=self._has_identity_link)
        outputs = self._build_outputs(builder, sums, options.needs_probabilities)
        return PredictionExpressions(builder.build_frame(frame), *outputs, contributions=contributions)

    def _build_outputs(self, builder: ExpressionBuilder, sums: Sequence[pl.Expr], proba: bool) -> StagedPrediction:
        scores = (total * self.leaf_scale + base for total, base in zip(sums, self.base_score.tolist(), strict=True))
        return self._apply_link(builder, builder.bind(scores), proba)

    @abstractmethod
    def _apply_link(self, builder: ExpressionBuilder, scores: Sequence[pl.Expr], proba: bool) -> StagedPrediction:
        """Convert `scores` to the prediction and, if `proba`, the probabilities."""

    @property
    def _has_identity_link(self) -> bool:
        return True

    @property
    def _score_count(self) -> int:
        return get_score_count(len(self.output.classes))

    @cached_property
    def _encoder(self) -> FeatureEncoder:
        return FeatureEncoder(self.inputs, self.table.cuts, self.table.used_features)

    @cached_property
    def _predictor(self) -> EnsemblePredictor:
        return EnsemblePredictor(self.table, self._encoder, self._score_count)

    @cached_property
    def _node_tables(self) -> list[NodeTable]:
        return self.table.to_node_tables()

    def _iter_trees(self, narrow_floats: NarrowFloats = ()) -> Iterator[ScoredTree]:
        for index, table in enumerate(self._node_tables):
            splits = EncodedSplits(table, self.inputs, False, narrow_floats)
            yield ScoredTree(splits, index * self.table.width % self._score_count, self.table.get_node_values(index))

    @cached_property
    def _explainers(self) -> dict[NarrowFloats, TreeExplainer]:
        return {}

    def _get_explainer(self, narrow_floats: NarrowFloats) -> TreeExplainer:
        if narrow_floats not in self._explainers:
            trees = self._iter_trees(narrow_floats)
            self._explainers[narrow_floats] = TreeExplainer(self._encoder, trees, self.base_score, self.leaf_scale)
        return self._explainers[narrow_floats]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Boosting(Ensemble, tag="boosting"):
    """Gradient-boosted trees, from `boosting_fit`.

    Attributes
    ----------
    n_rows
        The number of training rows.
    options
        The options of `boosting_fit`, with every default filled in.
    loss
        The loss that training minimized.
    best_round
        The round that early stopping selected, or `None`.

    Examples
    --------
    >>> pl.select(x=pl.int_range(200)).with_columns(y=pl.col("x") >= 100).dm.boosting_fit("y", n_trees=5)
    Boosting('y': 2 classes, 5 trees, 1 features)
    """

    loss: Loss
    learning_curve: pl.DataFrame
    best_round: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        is_valid = (self.loss == "log_loss") == (self.output.task == "classify")
        check_invariant(is_valid, f"loss is {self.loss!r}, but the target needs task={self.output.task!r}")
        schema = self.learning_curve.schema
        is_valid = "round" in schema and all(_CURVE_SCHEMA.get(name) == dtype for name, dtype in schema.items())
        check_invariant(is_valid, f"learning_curve has the schema {dict(schema)}, but must be within {_CURVE_SCHEMA}")

    def scores(self) -> pl.DataFrame:
        """The mean loss after each `round`: `train_loss` and, with early stopping, `validation_loss`.

        Examples
        --------
        >>> rows = pl.select(x=pl.int_range(200)).with_columns(y=pl.col("x") >= 100)
        >>> rows.dm.boosting_fit("y", n_trees=3).scores()["round"].to_list()
        [1, 2, 3]
        """
        return self.learning_curve.clone()

    def plot_learning_curve(self) -> Any:
        """`scores` as an Altair line chart, with a rule at `best_round`. It needs the `plot` extra.

        Examples
        --------
        >>> rows = pl.select(x=pl.int_range(200)).with_columns(y=pl.col("x") >= 100)
        >>> rows.dm.boosting_fit("y").plot_learning_curve().to_dict()["title"]["text"]
        'Learning curve for y'
        """
        return build_learning_curve_chart(self.output.field.name, self.learning_curve, self.loss, self.best_round)

    def _apply_link(self, builder: ExpressionBuilder, scores: Sequence[pl.Expr], proba: bool) -> StagedPrediction:
        if self.loss == "log_loss":
            return build_classification(builder, scores, len(self.output.classes), proba)
        return StagedPrediction(scores[0] if self._has_identity_link else scores[0].exp())

    @property
    def _has_identity_link(self) -> bool:
        return self.loss != "poisson"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Forest(Ensemble, tag="forest"):
    """A random forest, from `forest_fit`.

    Attributes
    ----------
    n_rows
        The number of training rows.
    options
        The options of `forest_fit`, with every default filled in.
    oob_score
        The accuracy or R² of each training row's prediction by the trees that did not sample it, or `None`.

    Examples
    --------
    >>> pl.select(x=pl.int_range(200)).with_columns(y=pl.col("x") >= 100).dm.forest_fit("y", n_trees=5)
    Forest('y': 2 classes, 5 trees, 1 features)
    """

    oob_score: float | None

    def _apply_link(self, builder: ExpressionBuilder, scores: Sequence[pl.Expr], proba: bool) -> StagedPrediction:
        class_count = len(self.output.classes)
        if not class_count:
            return StagedPrediction(scores[0])
        margins, probabilities = (
            ([scores[0] - 0.5], [1.0 - scores[0], scores[0]]) if class_count == 2 else (scores, scores)
        )
        prediction = build_classification(builder, margins, class_count, proba=False).prediction
        return StagedPrediction(prediction, [probability.clip(0.0, 1.0) for probability in probabilities])
