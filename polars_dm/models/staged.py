"""The base class of models whose `predict` and `expr` share one staged computation."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from polars_dm.core.expressions import ExpressionBuilder
from polars_dm.core.typed_column import TypedColumn
from polars_dm.models.base import Model, PredictionExpressions, PredictOptions
from polars_dm.models.encoding import Encoding


class StagedPrediction(NamedTuple):
    prediction: pl.Expr
    probabilities: Sequence[pl.Expr] = ()


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class StagedModel(Model):
    encoding: Encoding

    def __post_init__(self) -> None:
        super().__post_init__()
        self.encoding.check_features(self.inputs)

    @abstractmethod
    def _build_stages(
        self, builder: ExpressionBuilder, columns: Sequence[TypedColumn], proba: bool
    ) -> StagedPrediction:
        """Predict from `columns`, with probabilities if `proba`. It must bind at least one stage in `builder`."""

    def _build_prediction(
        self, frame: pl.LazyFrame, columns: Sequence[TypedColumn], options: PredictOptions, temporary_prefix: str
    ) -> PredictionExpressions:
        builder = ExpressionBuilder(temporary_prefix)
        outputs = self._build_stages(builder, columns, options.needs_probabilities)
        return PredictionExpressions(builder.build_frame(frame), *outputs)

    def expr(self) -> pl.Expr:
        """The prediction as one Polars expression, named "prediction".

        Examples
        --------
        >>> model = pl.DataFrame({"x": [1, 2, 8, 9], "y": ["a", "a", "b", "b"]}).dm.bayes_fit("y")
        >>> pl.DataFrame({"x": [0, 7]}).filter(model.expr() == "b")["x"].to_list()
        [7]
        """
        builder = ExpressionBuilder()
        outputs = self._build_stages(builder, self._read_features_without_schema(), proba=False)
        return builder.build_expression(self._decode_prediction(outputs.prediction)).alias("prediction")
