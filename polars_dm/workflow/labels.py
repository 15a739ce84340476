"""The target of a recipe: the steps that apply to held-out labels, and the units of predictions."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import polars as pl

from polars_dm.core.columns import col, make_temporary_prefix
from polars_dm.core.lineage import Derivation
from polars_dm.core.schema import Field
from polars_dm.core.step import FittedStep, Inverse, SummaryRow
from polars_dm.core.typed_column import TypedColumn
from polars_dm.models.base import Model, PredictionExpressions, PredictOptions
from polars_dm.models.features import Target


class TracedStep(NamedTuple):
    step: FittedStep
    derivations: Mapping[str, Derivation]


def trace_labels(steps: Sequence[TracedStep], target: str) -> tuple[list[TracedStep], set[str]]:
    """The steps as they derive held-out rows, and the names of `target` and of all its sources."""
    pending, labels, traced = {target}, {target}, []
    for step, derivations in reversed(steps):
        corrections = _find_corrections(step, pending, is_regression=False)
        derivations = {**derivations, **{name: Derivation((source,)) for name, source in corrections.items()}}
        written = pending & derivations.keys()
        pending = (pending - written).union(*(derivations[name].inputs for name in written))
        labels |= pending
        traced.append(TracedStep(step, derivations))
    return traced[::-1], labels


def _find_corrections(step: FittedStep, labels: Collection[str], is_regression: bool) -> dict[str, str]:
    """The `labels` whose values `step` replaces by estimates, each with its input column."""
    effects = ("correct", "smooth") if is_regression else ("correct",)
    return {
        name: output.field.name
        for name, output in step.describe_outputs().items()
        if name in labels and output.effect in effects
    }


def restrict_to_training(step: FittedStep, labels: Collection[str], is_regression: bool) -> FittedStep:
    """`step` as it applies to held-out rows, whose `labels` it must not correct."""
    corrections = _find_corrections(step, labels, is_regression)
    return _LabelPreservingStep(step, corrections) if corrections else step


@dataclass(frozen=True, eq=False)
class _LabelPreservingStep(FittedStep):
    step: FittedStep
    corrections: Mapping[str, str]

    def get_input_fields(self) -> Sequence[Field]:
        return self.step.get_input_fields()

    def list_summary_rows(self) -> Iterable[SummaryRow]:
        return self.step.list_summary_rows()

    def transform(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        return self._apply_step(frame, use_target=False)

    def transform_with_target(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        return self._apply_step(frame, use_target=True)

    def _apply_step(self, frame: pl.LazyFrame, *, use_target: bool) -> pl.LazyFrame:
        transform = self.step.transform_with_target if use_target else self.step.transform
        names = transform(frame).collect_schema().names()
        prefix = make_temporary_prefix(names)
        copies = {name: f"{prefix}{index}" for index, name in enumerate(self.corrections)}
        copied = frame.with_columns(col(self.corrections[name]).alias(copy) for name, copy in copies.items())
        return transform(copied).select(col(copies.get(name, name)).alias(name) for name in names)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class UnscaledModel(Model):
    """A model that was fitted on a normalized target, with its outputs in the original units."""

    output: Target
    model: Model
    inverses: tuple[Inverse, ...]

    @property
    def _supports_explain(self) -> bool:  # type: ignore[override]
        return self.model._supports_explain

    def invert_scaling(self, values: pl.Expr) -> pl.Expr:
        return _apply_inverses(values, self.inverses, self.output.field.dtype)

    def _build_prediction(
        self, frame: pl.LazyFrame, columns: Sequence[TypedColumn], options: PredictOptions, temporary_prefix: str
    ) -> PredictionExpressions:
        predictions = self.model._build_prediction(frame, columns, options, temporary_prefix)
        if self.classes:
            return predictions
        contributions = predictions.contributions and predictions.contributions.invert_scaling(self.invert_scaling)
        return replace(predictions, prediction=self.invert_scaling(predictions.prediction), contributions=contributions)

    def _validate_loaded(self) -> None:
        self.model._validate_loaded()
        super()._validate_loaded()

    def expr(self) -> pl.Expr:
        return self.invert_scaling(self.model.expr()).alias("prediction")


def _apply_inverses(values: pl.Expr, inverses: Sequence[Inverse], dtype: pl.DataType) -> pl.Expr:
    values = values.cast(pl.Float64)
    for invert in inverses:
        values = invert(values)
    return (values.round() if dtype.is_integer() else values).cast(dtype)


def restore_target_units(model: Model, steps: Sequence[FittedStep]) -> Model:
    """`model` with the inverse of each step that scaled its target after the target was last defined."""
    target = model.output
    if target is None:
        return model
    name, dtype, inverses = target.field.name, target.field.dtype, []
    for step in reversed(steps):
        if (output := step.describe_outputs().get(name)) is None:
            continue
        if output.invert is not None:
            inverses.append(output.invert)
            dtype = output.field.dtype
        elif output.effect == "define" or (output.effect == "smooth" and model.classes):
            break
        name = output.field.name
    if not inverses:
        return model
    dtype = dtype if model.classes else pl.Float64()
    values = target.classes if model.classes else pl.Series([target.mean])
    values = pl.select(_apply_inverses(pl.lit(values), inverses, dtype)).to_series().alias("")
    field = Field.from_schema({target.field.name: dtype}, target.field.name)
    if model.classes:
        target = replace(target, field=field, classes=values)
    else:
        target = replace(target, field=field, mean=values[0])
    return UnscaledModel(inputs=model.inputs, output=target, n_rows=model.n_rows, model=model, inverses=tuple(inverses))
