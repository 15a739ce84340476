"""The `.dm` namespaces, and their typed accessor."""

from dataclasses import replace
from typing import Any, cast, overload

import polars as pl

from polars_dm.api.cleaning import CleaningExpressions, CleaningReports
from polars_dm.api.counts import CountExpressions, CountReports
from polars_dm.api.deciding import DecisionReports
from polars_dm.api.discretization import DiscretizationExpressions, DiscretizationReports
from polars_dm.api.ensembles import EnsembleModels
from polars_dm.api.evaluation import EvaluationReports
from polars_dm.api.features import FeatureExpressions, FeatureReports
from polars_dm.api.imputation import ImputationExpressions
from polars_dm.api.integration import IntegrationReports
from polars_dm.api.models import FrameModels
from polars_dm.api.patterns import PatternReports
from polars_dm.api.reduction import ReductionReports
from polars_dm.api.scaling import ScalingExpressions
from polars_dm.api.series import SeriesReports
from polars_dm.api.steps import AllSteps
from polars_dm.api.transformation import TransformationReports
from polars_dm.api.trees import TreeModels, TreeReports
from polars_dm.core.lineage import Lineage, attach_lineage, get_lineage
from polars_dm.core.row_sample import observe_rows
from polars_dm.core.source import Source, SourceHandle, as_source, normalize_input
from polars_dm.core.step import Step
from polars_dm.models.base import Learner, Model
from polars_dm.models.ensemble.model import Boosting, Forest
from polars_dm.models.preparation import describe_preparation
from polars_dm.models.tree.model import Tree
from polars_dm.workflow.leakage import trace_inline_step
from polars_dm.workflow.reference import record_histograms


class FrameNamespace[Out](
    AllSteps[Out],
    TreeModels[Tree],
    EnsembleModels[Boosting, Forest],
    FrameModels,
    CleaningReports[Out],
    DiscretizationReports[Out],
    TransformationReports[Out],
    IntegrationReports[Out],
    ReductionReports[Out],
    FeatureReports[Out],
    CountReports[Out],
    SeriesReports[Out],
    TreeReports[Out],
    PatternReports[Out],
    EvaluationReports[Out],
    DecisionReports[Out],
):
    """The methods of `frame.dm`. Transformations return the type of their input."""

    def __init__(self, data: Out) -> None:
        self._data = data

    def _get_source(self, operation: str) -> Source:
        return as_source(operation, self._data)

    def _get_lineage(self) -> Lineage:
        return get_lineage(self._data)

    def _apply_step(self, step: Step) -> Out:
        source = self._get_source(step.operation)
        result = step.apply(source)
        lineage = trace_inline_step(self._get_lineage(), step, self._call, source, result)
        return cast(Out, attach_lineage(result.get_frame(), lineage))

    def _fit_learner(self, learner: Learner) -> Model:
        source = observe_rows(self._get_source(learner.operation))
        model = learner.fit(source, learner.get_reserved_columns())
        labels = [] if model.target is None else [model.target]
        preparation = describe_preparation(source, self._get_lineage(), [self._call], model.inputs, labels)
        model = model if preparation is None else replace(model, preparation=preparation)
        return record_histograms(model, source, learner)


class ExprNamespace(
    ImputationExpressions,
    CleaningExpressions,
    DiscretizationExpressions,
    ScalingExpressions,
    FeatureExpressions,
    CountExpressions,
):
    """The methods of `expr.dm`. Statistics come from the column, or from each group under `.over`."""

    def __init__(self, expr: pl.Expr) -> None:
        self._expr = expr


@overload
def dm(data: pl.Expr) -> ExprNamespace: ...
@overload
def dm(data: pl.DataFrame) -> FrameNamespace[pl.DataFrame]: ...
@overload
def dm(data: pl.LazyFrame) -> FrameNamespace[pl.LazyFrame]: ...
@overload
def dm[AnySource: Source | SourceHandle](data: AnySource) -> FrameNamespace[AnySource]: ...
@overload
def dm(data: Any) -> FrameNamespace[Any]: ...
def dm(data: Any) -> Any:
    """The `.dm` namespace of `data`, in a form that type checkers can see.

    Parameters
    ----------
    data
        A DataFrame, LazyFrame, expression or `Shards`. A pyarrow Dataset is read as a LazyFrame, and
        any other Arrow data (an object with `__arrow_c_stream__`) as a DataFrame.

    Examples
    --------
    >>> pdm.dm(pl.DataFrame({"x": [1.0, None, 3.0]})).impute("x", "mean")["x"].to_list()
    [1.0, 2.0, 3.0]
    """
    if isinstance(data, pl.Expr):
        return ExprNamespace(data)
    return FrameNamespace(normalize_input("dm", data))


def register_namespaces() -> None:
    # Polars' own registration caches the namespace on the frame, and that cycle delays freeing its memory.
    for owner in (pl.DataFrame, pl.LazyFrame, pl.Expr):
        setattr(owner, "dm", property(dm))  # noqa: B010
