"""The unfitted stages of a `Recipe`, and fitting them to a `Pipeline`."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import polars as pl

from polars_dm.core.columns import Schema
from polars_dm.core.dtypes import SCALAR
from polars_dm.core.errors import OptionError
from polars_dm.core.lineage import Lineage, format_recipe
from polars_dm.core.row_sample import observe_rows
from polars_dm.core.schema import Field
from polars_dm.core.source import Source
from polars_dm.core.step import FittedStep, Step
from polars_dm.models.base import Learner, Model
from polars_dm.models.features import Feature, describe_features
from polars_dm.models.learners import FeatureLearner
from polars_dm.models.preparation import describe_preparation
from polars_dm.preprocess.reduction.balancing import FittedBalancing
from polars_dm.workflow.labels import TracedStep, restrict_to_training, trace_labels
from polars_dm.workflow.leakage import check_observed_labels, check_recipe_features, raise_inline_leak, trace_recipe
from polars_dm.workflow.pipeline import Pipeline
from polars_dm.workflow.reference import record_histograms


class StepResult(NamedTuple):
    step: Step
    traced: TracedStep
    output: Source
    """The transformed training rows, unless no stage follows."""
    schema: pl.Schema


@dataclass(frozen=True)
class Plan:
    """Unfitted steps, and an optional final learner."""

    steps: tuple[Step, ...] = ()
    learner: Learner | None = None
    calls: tuple[str, ...] = ()
    """The source text of each stage."""

    @property
    def stages(self) -> list[Step | Learner]:
        return [*self.steps, *filter(None, [self.learner])]

    def append_stage(self, stage: Step | Learner, call: str) -> Plan:
        if self.learner is not None:
            raise OptionError(f"{stage.operation}: the recipe already ends with a model. Put the model last.")
        if isinstance(stage, Learner):
            return replace(self, learner=stage, calls=(*self.calls, call))
        return replace(self, steps=(*self.steps, stage), calls=(*self.calls, call))

    def fit_pipeline(self, source: Source, lineage: Lineage) -> Pipeline:
        """A deployable pipeline, which records its training inputs and the inline steps in `lineage`."""
        source = source.cache_query() if len(self.stages) > 1 else observe_rows(source)
        pipeline = self.fit_stages(source, Lineage())
        if pipeline.model is None:
            source.check_not_consumed()
            return pipeline
        inputs = _describe_inputs(source, pipeline.steps, pipeline.model)
        output_names = {name for step in pipeline.steps for name in step.describe_outputs()}
        unmodified = [feature for feature in pipeline.model.inputs if feature.name not in output_names]
        preparation = describe_preparation(source, lineage, self.calls, [*unmodified, *inputs], pipeline._labels)
        pipeline = replace(pipeline, inputs=inputs, preparation=preparation)
        return record_histograms(pipeline, source, cast(Learner, self.learner))

    def fit_stages(self, source: Source, inline_lineage: Lineage) -> Pipeline:
        """Fit the steps and the learner. Raises if `inline_lineage` would invalidate a cross-validation."""
        if self.learner is not None:
            [pipeline] = self.fit_variants(source, inline_lineage, [self.learner], None)
            return pipeline
        reserved = self._reserved_columns
        traced, _, schema = self._fit_steps(source, reserved, None)
        check_recipe_features("fit", traced, [name for name in schema if name not in reserved], None, reserved)
        return Pipeline(tuple(step for step, _ in traced), None)

    def fit_variants(
        self, source: Source, inline_lineage: Lineage, learners: Sequence[Learner], cache: list[StepResult] | None
    ) -> Iterator[Pipeline]:
        """`fit_stages` with each of `learners`, which have the type and the reserved columns of the plan's own.

        `cache` holds the steps that an earlier call fitted to `source`, and is updated to hold this plan's.
        """
        operation, reserved = source.operation, self._reserved_columns
        traced, source, _ = self._fit_steps(source, reserved, cache)
        steps, source = tuple(step for step, _ in traced), source.with_operation(learners[0].operation)
        target = next(iter(learners[0].get_reserved_columns()), None)
        supervised = [learner for learner in learners if isinstance(learner, FeatureLearner)]
        if target is None or not supervised:
            yield from (Pipeline(steps, learner.fit(source, reserved), transforms_target=False) for learner in learners)
            return
        traced, labels = trace_labels(traced, target)
        names = (feature.name for learner in supervised for feature in learner.select_fields(source, reserved))
        features = list(dict.fromkeys(names))
        check_recipe_features(source.operation, traced, features, target, reserved)
        lineage, recipe = trace_recipe(inline_lineage, traced), format_recipe([*inline_lineage.calls, *self.calls])
        if related := lineage.find_related(features, target):
            raise_inline_leak(operation, lineage, related[0], target, recipe)
        balancing_steps = _find_balancing_steps(traced, target, labels, supervised[0])
        for step in steps:
            restricted = restrict_to_training(step, labels, is_regression=False)
            supervised = [cast(FeatureLearner, learner.with_preceding_step(restricted)) for learner in supervised]
        for model in supervised[0].fit_variants(supervised, source, reserved):
            check_observed_labels(operation, lineage, [target], recipe, is_regression=not model.classes)
            yield Pipeline(
                steps,
                model,
                label_sources=tuple(sorted(labels - {target})),
                transforms_target=False,
                probability_transforms=tuple(step.build_prior_correction(model.classes) for step in balancing_steps),
            )

    @property
    def _reserved_columns(self) -> set[str]:
        return {name for stage in self.stages for name in stage.get_reserved_columns()}

    def _fit_steps(
        self, source: Source, reserved: Collection[str], cache: list[StepResult] | None
    ) -> tuple[list[TracedStep], Source, Schema]:
        """The fitted steps, the input of the last stage, and the output schema of the steps."""
        traced, schema = [], source.schema
        for index, step in enumerate(self.steps):
            if cache and index < len(cache) and cache[index].step is step:
                result = cache[index]
            else:
                result = _fit_step(step, source, reserved, is_last_stage=index == len(self.stages) - 1)
                if cache is not None:
                    cache[index:] = [result]
            traced.append(result.traced)
            source, schema = result.output, result.schema
        return traced, source, schema


def _find_balancing_steps(
    traced: Sequence[TracedStep], target: str, labels: Collection[str], learner: Learner
) -> list[FittedBalancing]:
    """The steps that resampled the classes of `target`. Raises if their effect on predictions cannot be corrected."""
    balancing_steps = []
    for index, (step, _) in enumerate(traced):
        if not isinstance(step, FittedBalancing) or step.target not in labels:
            continue
        if getattr(learner, "task", None) == "regress":
            raise OptionError(f'{step.operation}: resampling {step.target!r} would bias a model with task="regress".')
        if step.target != target or any(target in derivations for _, derivations in traced[index:]):
            raise OptionError(
                f"{step.operation}: another step changes the classes of {step.target!r}, so the probabilities "
                f"cannot be corrected. Balance {target!r} after the last step that writes it."
            )
        balancing_steps.append(step)
    return balancing_steps


def _fit_step(step: Step, source: Source, reserved: Collection[str], *, is_last_stage: bool) -> StepResult:
    source, before = source.with_operation(step.operation), source.schema
    fitted, schema = step.fit(source, reserved), before
    if not is_last_stage:
        source = fitted.transform_source(source, is_training=True)
        schema = source.schema
    elif reserved:
        schema = fitted.transform(pl.LazyFrame(schema=before)).collect_schema()
    # Without a target or weight nothing can leak.
    derivations = step.trace_columns(before, schema, reserved) if reserved else {}
    return StepResult(step, TracedStep(fitted, derivations), source, schema)


def _describe_inputs(source: Source, steps: Sequence[FittedStep], model: Model) -> tuple[Feature, ...]:
    """The training statistics of the columns of `source` that `steps` read."""
    input_names = {field.name for step in steps for field in step.get_input_fields()}
    if not input_names:
        return ()
    schema = source.schema
    nominal_fields = {feature.field for feature in model.inputs if feature.field.kind == "nominal"}
    fields = [
        Field.from_schema(schema, name, nominal=Field(name, dtype, "nominal") in nominal_fields)
        for name, dtype in schema.items()
        if name in input_names and (SCALAR.predicate(dtype) or dtype == pl.Null)
    ]
    _, features = describe_features(source, fields, [field.name for field in fields])
    return tuple(map(Feature.drop_excess_levels, features))
