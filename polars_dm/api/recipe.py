"""Recording steps to fit later."""

from typing import Any

from polars_dm.api.base import MethodCall, RecipeBase
from polars_dm.api.ensembles import EnsembleModels
from polars_dm.api.models import RecipeModels
from polars_dm.api.steps import AllSteps
from polars_dm.api.trees import TreeModels
from polars_dm.core.lineage import get_lineage
from polars_dm.core.source import as_source
from polars_dm.core.step import Step
from polars_dm.models.base import Learner
from polars_dm.workflow.pipeline import Pipeline
from polars_dm.workflow.plan import Plan


class Recipe(
    AllSteps["Recipe"], TreeModels["Recipe"], EnsembleModels["Recipe", "Recipe"], RecipeModels["Recipe"], RecipeBase
):
    """Preprocessing steps, and an optional model, to be fitted once and applied to new data.

    A recipe has the same methods as `frame.dm`. It is immutable: each returns a new recipe.

    Examples
    --------
    >>> pdm.Recipe().impute("income", "median").tree_fit("default")
    Recipe(impute -> tree_fit)
    """

    def __init__(self) -> None:
        self._plan = Plan()
        self._method_calls: tuple[MethodCall, ...] = ()

    def __repr__(self) -> str:
        return f"Recipe({' -> '.join(stage.operation for stage in self._plan.stages)})"

    def _apply_step(self, step: Step | Learner) -> Recipe:
        return self._append_stage(step, self._call, self._method_call)

    def _append_stage(self, stage: Step | Learner, text: str, call: MethodCall) -> Recipe:
        recipe = Recipe()
        recipe._plan, recipe._method_calls = self._plan.append_stage(stage, text), (*self._method_calls, call)
        return recipe

    def _list_stages(self) -> list[tuple[Step | Learner, str, MethodCall]]:
        """The arguments of `_append_stage` that rebuild this recipe."""
        return list(zip(self._plan.stages, self._plan.calls, self._method_calls, strict=True))

    def _fit_learner(self, learner: Learner) -> Recipe:
        return self._apply_step(learner)

    def fit(self, frame: Any) -> Pipeline:
        """Fit each step on the output of the one before, in streaming passes.

        With several stages, a lazy query runs once: all its columns are cached, in temporary files beyond
        256 MB. A plain scan of Parquet or IPC files is read again instead.

        Parameters
        ----------
        frame
            A DataFrame, LazyFrame, Arrow data or `Shards`.

        Examples
        --------
        >>> pdm.Recipe().normalize("x", "minmax").fit(pl.DataFrame({"x": [0, 10]}))
        Pipeline(normalize)
        """
        return self._plan.fit_pipeline(as_source("fit", frame), get_lineage(frame))
