"""The `Learner` and `Model` contracts, and the conversion of a model's predictions to output columns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import polars as pl

from polars_dm.core.columns import check_names_available, col, make_temporary_prefix
from polars_dm.core.conditions import Condition
from polars_dm.core.errors import OptionError
from polars_dm.core.expressions import ExpressionBuilder, lookup
from polars_dm.core.model_file import Persistable
from polars_dm.core.parallel import choose_engine
from polars_dm.core.polars_compat import concat_array
from polars_dm.core.schema import Field, make_null_frame, validate_and_cast_columns
from polars_dm.core.serialization import check_invariant
from polars_dm.core.source import Query, Source
from polars_dm.core.step import FittedStep
from polars_dm.core.typed_column import TypedColumn
from polars_dm.core.validation import check_boolean, check_number, check_string, raise_invalid_option
from polars_dm.models.contributions import Contributions
from polars_dm.models.features import Feature, Target
from polars_dm.models.plane import plot_decision_regions
from polars_dm.models.preparation import InlinePreparation
from polars_dm.models.reference import ReferenceHistograms
from polars_dm.models.sql_export import SqlExportable


def make_unique_name(name: str, existing_names: Collection[str]) -> str:
    """Append underscores to the report column `name` until it differs from all `existing_names`."""
    while name in existing_names:
        name += "_"
    return name


def _return_unchanged[T](value: T) -> T:
    return value


def read_features(operation: str, frame: pl.LazyFrame, features: Sequence[Feature]) -> list[TypedColumn]:
    """Validate and read `features` from new data. A feature that was always missing accepts any dtype."""
    fields = [
        Field(feature.name, pl.Null(), "nominal") if feature.missing_rate == 1 else feature.field
        for feature in features
    ]
    return [
        feature.field.read_column(pl.Null()) if feature.missing_rate == 1 else column
        for feature, column in zip(features, validate_and_cast_columns(operation, frame, fields), strict=True)
    ]


def check_threshold(operation: str, threshold: Any, classes: Sequence[Any]) -> None:
    if not classes:
        raise OptionError(f"{operation}: threshold= needs a classifier. Omit it.")
    if not isinstance(threshold, Mapping) or not threshold:
        raise_invalid_option(operation, "threshold", threshold, "a mapping from a class to a probability")
    for label, probability in threshold.items():
        check_number(operation, "threshold", probability, 0, 1)
        if label not in classes:
            raise OptionError(f"{operation}: threshold names {label!r}, but the classes are {classes}.")


@dataclass(frozen=True)
class PredictOptions:
    """The options of `predict`."""

    name: str = "prediction"
    proba: bool = False
    explain: bool = False
    threshold: Mapping[Any, float] | None = None
    contributions: bool = False
    invert_condition: Callable[[Condition], Condition] = _return_unchanged
    """Maps a condition on a preprocessed feature back to the input column."""
    native: bool = False
    """Whether the outputs must be native expressions, without a kernel."""
    find_input_column: Callable[[TypedColumn], TypedColumn] = _return_unchanged
    """Maps a preprocessed feature to the column that a reason shows for it."""
    is_single_use: bool = False
    """Whether the model is discarded after this query, which may then call a kernel to save planning time."""

    def __post_init__(self) -> None:
        check_string("predict", "name", self.name)
        check_boolean("predict", "proba", self.proba)
        check_boolean("predict", "explain", self.explain)
        check_boolean("predict", "contributions", self.contributions)

    @property
    def needs_probabilities(self) -> bool:
        return self.proba or self.threshold is not None


@dataclass(frozen=True, eq=False)
class PredictionExpressions:
    """A model's outputs as expressions over `frame`, which may have temporary columns."""

    frame: pl.LazyFrame
    prediction: pl.Expr
    """The class index, or the predicted value for a model without classes."""
    probabilities: Sequence[pl.Expr] = ()
    explanation: Mapping[str, pl.Expr] | None = None
    """The columns of `explain=True`, by name suffix. Without them, the reason is built from `contributions`."""
    contributions: Contributions | None = None
    """Set by a model that has SHAP values, if the options need them."""


class Predictor(Persistable):
    """The argument of `predict`: a model, or a pipeline that ends in one."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Model(Predictor, SqlExportable, ABC):
    """A fitted model: immutable, and accepted by `predict`, `evaluate` and `drift`."""

    inputs: tuple[Feature, ...]
    output: Target | None
    n_rows: int
    preparation: InlinePreparation | None = None
    histograms: ReferenceHistograms | None = None
    preceding_steps: tuple[str, ...] = ()
    """The operations of its pipeline that may change a feature in place."""

    _supports_explain: ClassVar[bool] = False

    def __post_init__(self) -> None:
        check_invariant(self.n_rows > 0, f"n_rows must be positive, not {self.n_rows}")
        check_invariant(len(set(self.features)) == len(self.inputs), "inputs has a duplicate feature name")

    @property
    def features(self) -> list[str]:
        """The names of the columns that the model reads."""
        return [feature.name for feature in self.inputs]

    @property
    def target(self) -> str | None:
        """The name of the column that the model predicts."""
        return None if self.output is None else self.output.field.name

    @property
    def classes(self) -> list[Any]:
        """The classes in sort order; empty unless the model classifies."""
        return [] if self.output is None else self.output.classes.to_list()

    @abstractmethod
    def _build_prediction(
        self, frame: pl.LazyFrame, columns: Sequence[TypedColumn], options: PredictOptions, temporary_prefix: str
    ) -> PredictionExpressions:
        """Predict from `columns`, one per feature. Temporary columns start with `temporary_prefix`."""

    @abstractmethod
    def expr(self) -> pl.Expr:
        """The prediction as one Polars expression.

        Examples
        --------
        >>> tree = pl.DataFrame({"x": [1, 9], "y": ["a", "b"]}).dm.tree_fit("y", algorithm="cart")
        >>> pl.DataFrame({"x": [0, 7]}).filter(tree.expr() == "b")["x"].to_list()
        [7]
        """

    def plot_boundary(self, frame: Any, x: str, y: str) -> Any:
        """Draw a classifier's predicted class over two columns, with a sample of the rows, as an Altair chart.

        The other features are held at their median or mode in the sample. Needs the `plot` extra.

        Parameters
        ----------
        frame
            Rows with the model's features. If it has the target, the points show the actual class.
        x, y
            Numeric columns.

        Examples
        --------
        >>> frame = pl.DataFrame({"a": [1, 2, 8, 9], "b": [5, 1, 4, 2], "y": ["p", "p", "q", "q"]})
        >>> frame.dm.bayes_fit("y").plot_boundary(frame, "a", "b").save("boundary.html")
        """
        return self._plot_boundary(frame, x, y, _return_unchanged)

    def _plot_boundary(self, frame: Any, x: str, y: str, prepare: Query) -> Any:
        def predict(rows: pl.LazyFrame, name: str) -> pl.LazyFrame:
            return self._add_predictions(prepare(rows), PredictOptions(name, proba=True))

        return plot_decision_regions(frame, x, y, self.output, predict)

    def _read_features(self, operation: str, frame: pl.LazyFrame) -> list[TypedColumn]:
        """Validate and read the features of new data."""
        return read_features(operation, frame, self.inputs)

    def _read_features_without_schema(self) -> list[TypedColumn]:
        """Read the features for `expr`, whose input schema is known only when the query is planned."""
        return [
            feature.field.read_column(
                pl.Null() if feature.missing_rate == 1 else None,
                exceeds_float_precision=feature.exceeds_float_precision,
            )
            for feature in self.inputs
        ]

    def _decode_prediction(self, prediction: pl.Expr) -> pl.Expr:
        """Map a class index to its label. Other predictions are returned unchanged."""
        if self.output is None or self.output.task == "regress":
            return prediction
        return lookup(self.output.classes, prediction)

    def _get_probability_names(self, name: str) -> list[str]:
        return [f"{name}_proba_{label}" for label in self.classes]

    def _add_predictions(self, frame: pl.LazyFrame, options: PredictOptions) -> pl.LazyFrame:
        """Append the output columns that `options` request, leaving the input columns unchanged."""
        if options.needs_probabilities and not self.classes:
            raise OptionError("predict: proba= and threshold= need a classifier. Omit them.")
        if options.explain and not self._supports_explain:
            raise OptionError("predict: explain=True needs a tree, rules, an ensemble or a linear model. Omit it.")
        columns = self._read_features("predict", frame)
        input_names = frame.collect_schema().names()
        prefix = make_temporary_prefix([*input_names, options.name])
        expressions = self._build_prediction(frame, columns, options, prefix)
        if options.threshold is not None:
            check_threshold("predict", options.threshold, self.classes)
            expressions = replace(expressions, prediction=self._apply_thresholds(expressions, options.threshold))
        if options.explain and expressions.explanation is None:
            expressions = self._add_reason(expressions, list(map(options.find_input_column, columns)), prefix)
        outputs = [(options.name, self._decode_prediction(expressions.prediction))]
        if options.proba:
            outputs += zip(self._get_probability_names(options.name), expressions.probabilities, strict=True)
        outputs += [(f"{options.name}_{suffix}", value) for suffix, value in (expressions.explanation or {}).items()]
        if options.contributions:
            outputs.append((f"{options.name}_contributions", self._build_contribution_struct(expressions)))
        output_names = [name for name, _ in outputs]
        check_names_available("predict", input_names, output_names, "Choose another name=, or drop that column.")
        predicted = expressions.frame.with_columns(value.alias(name) for name, value in outputs)
        return predicted.select(col(name) for name in (*input_names, *output_names))

    def _add_reason(
        self, expressions: PredictionExpressions, columns: Sequence[TypedColumn], temporary_prefix: str
    ) -> PredictionExpressions:
        assert expressions.contributions is not None
        builder = ExpressionBuilder(f"{temporary_prefix}reason")
        reason = expressions.contributions.build_reason(builder, columns, expressions.prediction, len(self.classes))
        return replace(expressions, frame=builder.build_frame(expressions.frame), explanation={"reason": reason})

    def _build_contribution_struct(self, expressions: PredictionExpressions) -> pl.Expr:
        if expressions.contributions is None:
            raise OptionError("predict: contributions=True needs a tree, an ensemble or a linear model. Omit it.")
        field_names = [*self.features, make_unique_name("base_value", self.features)]
        return expressions.contributions.build_struct(field_names, self.classes)

    def _apply_thresholds(self, expressions: PredictionExpressions, threshold: Mapping[Any, float]) -> pl.Expr:
        """Rank classes that reach their threshold first, those without one next, and the rest last."""
        classes = self.classes
        ranks = list(expressions.probabilities)
        for label, minimum in threshold.items():
            index = classes.index(label)
            ranks[index] += pl.when(ranks[index] >= minimum).then(2.0).otherwise(-2.0)
        return concat_array(ranks).arr.arg_max()

    def _validate_loaded(self) -> None:
        options = PredictOptions(name=make_temporary_prefix(self.features), proba=bool(self.classes))
        frame = make_null_frame([feature.field for feature in self.inputs])
        self._add_predictions(frame, options).collect(engine=choose_engine())


class Learner(ABC):
    """A model type with its options: a frozen dataclass that validates them in `__post_init__`."""

    operation: ClassVar[str]

    def get_reserved_columns(self) -> Collection[str]:
        """The target, then any weight columns. The selectors of steps skip them."""
        return ()

    def with_preceding_step(self, step: FittedStep) -> Learner:
        """Return the learner with `step` applied to any data that it holds, such as a validation frame."""
        return self

    @abstractmethod
    def fit(self, source: Source, reserved: Collection[str]) -> Model:
        """Fit a model to `source`. Selectors skip the `reserved` columns."""
