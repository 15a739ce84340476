"""A sequence of fitted steps, with an optional final model."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, overload

import polars as pl

from polars_dm.core.conditions import Condition
from polars_dm.core.errors import OptionError
from polars_dm.core.parallel import choose_engine
from polars_dm.core.schema import make_null_frame
from polars_dm.core.source import Source, SourceHandle, as_source
from polars_dm.core.step import FittedStep
from polars_dm.core.validation import check_boolean, check_string
from polars_dm.models.base import Model, Predictor
from polars_dm.models.features import Feature
from polars_dm.models.preparation import InlinePreparation
from polars_dm.models.probabilities import ProbabilityTransform, postprocess_model
from polars_dm.models.reference import ReferenceHistograms
from polars_dm.models.sql_export import check_no_inline_steps
from polars_dm.sql.dialect import DialectName
from polars_dm.sql.prediction import build_prediction_sql
from polars_dm.workflow.expression import build_pipeline_expression
from polars_dm.workflow.labels import restore_target_units, restrict_to_training
from polars_dm.workflow.rules import tabulate_rules

_SUMMARY_SCHEMA = {
    "step": pl.Int64,
    "operation": pl.String,
    "column": pl.String,
    "statistic": pl.String,
    "value": pl.String,
    "number": pl.Float64,
}


@dataclass(frozen=True, eq=False, repr=False)
class Pipeline(Predictor, tag="pipeline"):
    """A fitted `Recipe`: the fitted steps, and the model if the recipe ended with one.

    Attributes
    ----------
    steps, model
        The fitted steps in order, and the fitted model or `None`.
    inputs, label_sources, preparation, transforms_target
        Saved metadata: the training statistics of the steps' input columns, the columns that the target is
        computed from, the inline steps before the fit, and whether `transform` imputes and clips the target
        (as in format version 1).
    probability_transforms
        The post-processing of the model's probabilities, such as that of `calibrate_model`.
    histograms
        The training distributions that `drift` compares new rows with.

    Examples
    --------
    >>> train = pl.DataFrame({"x": [1.0, None, 3.0]})
    >>> pipeline = pdm.Recipe().impute("x", "mean").fit(train)
    >>> pipeline.transform(pl.DataFrame({"x": [None, 10.0]}))["x"].to_list()
    [2.0, 10.0]
    """

    steps: tuple[FittedStep, ...]
    model: Model | None
    inputs: tuple[Feature, ...] = ()
    label_sources: tuple[str, ...] = ()
    preparation: InlinePreparation | None = None
    transforms_target: bool = True
    probability_transforms: tuple[ProbabilityTransform, ...] = ()
    histograms: ReferenceHistograms | None = None

    def __post_init__(self) -> None:
        if self.model is None:
            return
        # Set here rather than by the fit, so that the model of an older file has it too.
        features = set(self.model.features)
        operations = tuple(
            step.operation
            for step in self.steps
            if step.changes_values
            and features & {*step.describe_outputs(), *(field.name for field in step.get_input_fields())}
        )
        object.__setattr__(self.model, "preceding_steps", operations or self.model.preceding_steps)

    def __repr__(self) -> str:
        stages = [step.operation for step in self.steps] + ([self.model._tag] if self.model else [])
        stages += [transform._tag for transform in self.probability_transforms]
        return f"Pipeline({' -> '.join(stages)})"

    @overload
    def transform[Data: pl.DataFrame | pl.LazyFrame | Source | SourceHandle](
        self, frame: Data, *, use_target: bool = False
    ) -> Data: ...
    @overload
    def transform(self, frame: Any, *, use_target: bool = False) -> Any: ...
    def transform(self, frame: Any, *, use_target: bool = False) -> Any:
        """Apply the steps to `frame` with their training statistics. Every row is kept.

        Parameters
        ----------
        frame
            New data. A LazyFrame stays lazy, and its query streams.
        use_target
            Let `impute_class_mean` fill by each row's class. That writes the label into the
            feature, so never evaluate a model on the result.

        Examples
        --------
        >>> pipeline = pdm.Recipe().normalize("x", "minmax").fit(pl.DataFrame({"x": [0, 10]}))
        >>> pipeline.transform(pl.LazyFrame({"x": [5, 20]})).collect()["x"].to_list()
        [0.5, 2.0]
        """
        check_boolean("transform", "use_target", use_target)
        source = as_source("transform", frame)
        for step in self.steps if self.transforms_target else self._held_out_steps:
            source = step.transform_source(source, use_target=use_target)
        return source.get_frame()

    def expr(self) -> pl.Expr:
        """The prediction from raw columns, as one native Polars expression named "prediction".

        It reads only the columns that the prediction depends on. kNN, also in `impute_model`, raises `ExportError`.

        Examples
        --------
        >>> train = pl.DataFrame({"x": [10, 20, 80, 90], "y": ["a", "a", "b", "b"]})
        >>> pipeline = pdm.Recipe().normalize("x").tree_fit("y", algorithm="cart").fit(train)
        >>> pl.DataFrame({"x": [30, 70]}).filter(pipeline.expr() == "b")["x"].to_list()
        [70]
        """
        return build_pipeline_expression(self.steps, self._require_model("expr"))

    def rules(self) -> pl.DataFrame:
        """The model's `rules()` in the units of the raw columns, with the predictions of the whole pipeline.

        Scaling, binning, imputation, `generalize` and `one_hot` are inverted. A condition on the output of
        another step, such as `pca`, stays as it is, so there is no `conditions` column: select a rule's rows by
        the `<name>_leaf` or `<name>_rule_index` column of `predict(explain=True)`. A model without rules raises
        `ExportError`.

        Examples
        --------
        >>> train = pl.DataFrame({"x": [10, 20, 80, 90], "y": ["a", "a", "b", "b"]})
        >>> pipeline = pdm.Recipe().normalize("x").tree_fit("y", algorithm="cart").fit(train)
        >>> pipeline.rules().select("rule", "prediction").rows()
        [('x <= 50', 'a'), ('x > 50', 'b')]
        """
        return tabulate_rules(self._require_model("rules"), self._invert_condition)

    def to_sql(
        self,
        table: str,
        dialect: DialectName = "duckdb",
        proba: bool = False,
        threshold: Mapping[Any, float] | None = None,
        *,
        prepared: bool = False,
    ) -> str:
        """One `SELECT` that applies the steps and the model: the table's columns, then those that `predict` adds.

        A step or model without a SQL form, such as kNN, raises `ExportError`, which names it.

        Parameters
        ----------
        table
            The name of a table or view of raw rows, as written in the dialect: `loans`, `risk."new loans"`.
        dialect
            `"duckdb"`, `"sqlite"` or `"postgres"`. Queries for `"spark"`, `"bigquery"` and `"snowflake"` are
            generated, but have not been run on those systems.
        proba, threshold
            As in `predict`: add each class's probability, and predict a class from a probability on.
        prepared
            Confirm that the table has had any inline steps that preceded `Recipe.fit`.

        Examples
        --------
        >>> import duckdb
        >>> train = pl.DataFrame({"x": [10, 20, 80, 90], "y": ["a", "a", "b", "b"]})
        >>> pipeline = pdm.Recipe().impute("x").normalize("x").linear_fit("y").fit(train)
        >>> new = pl.DataFrame({"id": [1, 2], "x": [30, 70]})
        >>> duckdb.sql(pipeline.to_sql("new")).fetchall()
        [(1, 30, 'a'), (2, 70, 'b')]
        """
        model = self._require_model("to_sql")
        check_string("to_sql", "table", table)
        check_boolean("to_sql", "prepared", prepared)
        if not prepared:
            check_no_inline_steps(self.preparation, self._labels)
        return build_prediction_sql(self.steps, model, table, dialect, proba, threshold)

    def plot_boundary(self, frame: Any, x: str, y: str) -> Any:
        """`Model.plot_boundary` over the raw columns `x` and `y`. `frame` has every column that the steps read.

        Examples
        --------
        >>> frame = pl.DataFrame({"a": [1, 2, 8, 9], "b": [5, 1, 4, 2], "y": ["p", "p", "q", "q"]})
        >>> pdm.Recipe().normalize().linear_fit("y").fit(frame).plot_boundary(frame, "a", "b").save("boundary.html")
        """

        def apply_steps(rows: pl.LazyFrame) -> pl.LazyFrame:
            for step in self._held_out_steps:
                rows = step.transform(rows) if step.changes_values else rows
            return rows

        return self._require_model("plot_boundary")._plot_boundary(frame, x, y, apply_steps)

    def _require_model(self, operation: str) -> Model:
        if self._unscaled_model is None:
            raise OptionError(
                f"{operation}: this pipeline has no model. End its recipe with one, such as tree_fit, "
                "or call pipeline.transform."
            )
        return self._unscaled_model

    def _invert_condition(self, condition: Condition) -> Condition:
        for step in reversed(self.steps):
            condition = step.invert_condition(condition)
        return condition

    @property
    def _labels(self) -> list[str]:
        target = None if self.model is None else self.model.target
        return [] if target is None else [target, *self.label_sources]

    @cached_property
    def _held_out_steps(self) -> list[FittedStep]:
        is_regression = self.model is not None and not self.model.classes
        return [restrict_to_training(step, self._labels, is_regression) for step in self.steps]

    @cached_property
    def _unscaled_model(self) -> Model | None:
        if self.model is None:
            return None
        return restore_target_units(postprocess_model(self.model, self.probability_transforms), self.steps)

    def summary(self) -> pl.DataFrame:
        """A row per fitted statistic of each step: as a string in `value` and, if it is numeric, in `number`.

        Examples
        --------
        >>> pipeline = pdm.Recipe().impute("x", "mean").fit(pl.DataFrame({"x": [1.0, None, 3.0]}))
        >>> pipeline.summary().select("operation", "column", "number").rows()
        [('impute', 'x', 2.0)]
        """
        rows = [
            (index, step.operation, column, statistic, *_format_statistic(value))
            for index, step in enumerate(self.steps)
            for column, statistic, value in step.list_summary_rows()
        ]
        return pl.DataFrame(rows, schema=_SUMMARY_SCHEMA, orient="row")

    def _validate_loaded(self) -> None:
        for step in self.steps:
            step.transform(make_null_frame(step.get_input_fields())).collect(engine=choose_engine())
        self.summary()
        if self._unscaled_model is not None:
            self._unscaled_model._validate_loaded()


def _format_statistic(value: Any) -> tuple[str | None, float | None]:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    return (None if value is None else str(value)), (float(value) if is_number else None)
