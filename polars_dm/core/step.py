"""The contract of a preprocessing step.

A `Step` stores the user's options and validates them in `__post_init__`. It is either applied *inline*,
with the statistics of its input, or fitted to a `FittedStep`, which transforms new data.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple

import polars as pl

from polars_dm.core.columns import Schema
from polars_dm.core.conditions import Condition
from polars_dm.core.lineage import Derivation
from polars_dm.core.rescaling import Rescaling
from polars_dm.core.schema import Field
from polars_dm.core.serialization import Serializable
from polars_dm.core.source import Source, as_source

type Effect = Literal["define", "correct", "smooth"]
"""What a step does to a label. "define" also applies to held-out labels, and "correct" (imputation, outlier
treatment) in training only. "smooth" corrects a regression target, and defines classes."""

type Inverse = Callable[[pl.Expr], pl.Expr]


class OutputColumn(NamedTuple):
    """A column that a fitted step computes from the input `field`."""

    field: Field
    effect: Effect
    invert: Inverse | None = None
    """Maps scaled values back to the units of `field`."""


class SummaryRow(NamedTuple):
    """One row of `Pipeline.summary`."""

    column: str | None
    statistic: str
    value: Any


class FittedStep(Serializable, ABC):
    """A fitted step: a frozen dataclass of options and learned values, declared with a `tag`."""

    changes_values: ClassVar[bool] = True
    """False if the step changes only dtypes. Prediction then skips it, since models read any width."""

    @abstractmethod
    def get_input_fields(self) -> Sequence[Field]:
        """The columns that `transform` reads from new data."""

    @abstractmethod
    def transform(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        """Transform new data: elementwise, with no Python in the plan, and keeping every row."""

    @abstractmethod
    def list_summary_rows(self) -> Iterable[SummaryRow]: ...

    @property
    def operation(self) -> str:
        """The name of the public method that created this step."""
        return self._tag

    def transform_training(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        """Transform the input of later steps and the model. Only this may drop rows."""
        return self.transform(frame)

    def transform_with_target(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        """Transform new data where the user has allowed features to depend on the target."""
        return self.transform(frame)

    def transform_eagerly(self, rows: pl.DataFrame, *, use_target: bool) -> pl.DataFrame | None:
        """An optional fast path that equals `transform` and `transform_training`, or `transform_with_target`."""
        return None

    def transform_source(self, source: Source, *, is_training: bool = False, use_target: bool = False) -> Source:
        """Apply one of the three transforms to `source`, by the fast path if its rows are in memory."""
        rows = source.materialized_frame
        if rows is not None and (result := self.transform_eagerly(rows, use_target=use_target)) is not None:
            return as_source(source.operation, result)
        if use_target:
            return source.pipe(self.transform_with_target)
        return source.pipe(self.transform_training if is_training else self.transform)

    def invert_condition(self, condition: Condition) -> Condition:
        """Map a condition on this step's output to one on its input, where possible."""
        return condition

    def describe_outputs(self) -> Mapping[str, OutputColumn]:
        """The columns that the step overwrites or corrects, by name, in case one is a recipe's target."""
        return {}

    def get_rescalings(self) -> Mapping[str, Rescaling]:
        """The linear map behind each output column that has one."""
        return {}


class Step(ABC):
    """An operation with its options: a frozen dataclass."""

    operation: ClassVar[str]
    fills_missing: ClassVar[bool] = False
    """Whether the step leaves a column without missing values unchanged."""

    def get_reserved_columns(self) -> Collection[str]:
        """The target and weight columns that this step names. Selectors skip them."""
        return ()

    def get_effect(self) -> Effect:
        """What the step does to the columns that it writes, in case one is a label."""
        return "define"

    def duplicates_rows(self) -> bool:
        """Whether the output may contain several copies of an input row."""
        return False

    @abstractmethod
    def fit(self, source: Source, reserved: Collection[str]) -> FittedStep:
        """Fit on `source` in streaming passes. `reserved` includes `get_reserved_columns()`."""

    def trace_columns(self, before: Schema, after: Schema, reserved: Collection[str]) -> dict[str, Derivation]:
        """The derivation of each column that the step may write, from its input and output schemas alone.

        By default each new column derives from all columns. A step that overwrites a column overrides this.
        """
        return {name: Derivation(tuple(before)) for name in after if name not in before}

    def apply_inline(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        """Transform `frame` with its own statistics. Override this to read no data until collection."""
        return self.fit_transform(as_source(self.operation, frame)).to_lazy_frame()

    def fit_transform(self, source: Source) -> Source:
        """Transform `source` with its own statistics, which are computed eagerly."""
        return self.fit(source, self.get_reserved_columns()).transform_source(source, is_training=True)

    def apply(self, source: Source) -> Source:
        """The result of `frame.dm.<operation>(...)`."""
        if source.is_lazy:
            return source.pipe(self.apply_inline)
        return self.fit_transform(source)
