"""Base classes of the method mixins, whose hooks frames, recipes and expressions implement."""

import copy
from collections.abc import Callable
from functools import wraps
from inspect import isfunction
from typing import Any, NamedTuple

import polars as pl

from polars_dm.core.lineage import Lineage, attach_lineage, format_call
from polars_dm.core.source import Source
from polars_dm.core.step import Step
from polars_dm.models.base import Learner
from polars_dm.workflow.plan import Plan


class MethodCall(NamedTuple):
    method: str
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]


class MethodGroup:
    """A mixin of public methods."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name, method in list(vars(cls).items()):
            if isfunction(method) and not name.startswith("_"):
                # Python reports a wrong argument under the qualified name, which would be the mixin's.
                method.__qualname__ = name
                if issubclass(cls, RecordedMethodGroup):
                    setattr(cls, name, _record_call(method))


def _record_call(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def call_method(self: RecordedMethodGroup, /, *arguments: Any, **keywords: Any) -> Any:
        receiver = copy.copy(self)
        receiver._call = format_call(method.__name__, arguments, keywords)
        receiver._method_call = MethodCall(method.__name__, arguments, keywords)
        return method(receiver, *arguments, **keywords)

    return call_method


class RecordedMethodGroup(MethodGroup):
    """Methods whose calls are recorded, so that an error can print the equivalent `Recipe`."""

    _call: str
    """The source text of the call in progress."""
    _method_call: MethodCall
    """The call in progress, which `tune_recipe` repeats with other options."""


class StepMethods[Out](RecordedMethodGroup):
    """Methods that transform a frame, or append a step to a `Recipe`."""

    def _apply_step(self, step: Step) -> Out:
        raise NotImplementedError


class ModelMethods(RecordedMethodGroup):
    """Methods that fit a model to a frame, or end a `Recipe` with one."""

    def _fit_learner(self, learner: Learner) -> Any:
        raise NotImplementedError


class ReportMethods[Out](MethodGroup):
    """Methods that only a frame has. `Out` is the frame's type."""

    def _get_source(self, operation: str) -> Source:
        raise NotImplementedError

    def _get_lineage(self) -> Lineage:
        raise NotImplementedError

    def _propagate_lineage(self, result: Any) -> Out:
        """`result`, which has this frame's columns, with this frame's lineage."""
        return attach_lineage(result, self._get_lineage())


class RecipeBase:
    """The part of `Recipe` that `cross_validate` reads, defined here to avoid an import cycle."""

    _plan: Plan


class ExpressionMethods(MethodGroup):
    """Methods of `pl.Expr.dm`."""

    _expr: pl.Expr
