"""Detecting leakage, estimated labels and duplicated rows from column lineage."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NoReturn

from polars_dm.core.errors import ColumnError, DataError
from polars_dm.core.hashing import build_row_hash, hash_with_seed
from polars_dm.core.lineage import Estimation, Lineage, format_recipe
from polars_dm.core.series import has_nans
from polars_dm.core.source import Source
from polars_dm.core.step import Step
from polars_dm.workflow.inference import Inference
from polars_dm.workflow.labels import TracedStep


def trace_inline_step(lineage: Lineage, step: Step, call: str, source: Source, result: Source) -> Lineage:
    """The lineage of `result`, which `step` computed from `source`."""
    derivations = step.trace_columns(source.schema, result.schema, step.get_reserved_columns())
    effect, estimations = step.get_effect(), {}
    estimated_inputs = {name: derivation.inputs[0] for name, derivation in derivations.items() if effect != "define"}
    for name, input_name in estimated_inputs.items():
        detect_changes = partial(_detect_changes, step, source, result, input_name, name)
        if source.materialized_frame is None:
            estimations[name] = Estimation(step.operation, name, effect == "smooth", cache(detect_changes))
        elif detect_changes():
            # Decided now, so that the lineage does not keep the input frame in memory.
            estimations[name] = Estimation(step.operation, name, effect == "smooth", lambda: True)
        elif step.fills_missing and name == input_name:
            del derivations[name]  # The column is unchanged, whichever other columns the step reads.
    return replace(
        lineage.add_step(step.operation, derivations, estimations),
        calls=(*lineage.calls, call),
        has_duplicated_rows=lineage.has_duplicated_rows or step.duplicates_rows(),
    )


def _detect_changes(step: Step, source: Source, result: Source, input_name: str, output_name: str) -> bool:
    """Whether column `output_name` of `result` differs from column `input_name` of `source`."""
    before, after = source.materialized_frame, result.materialized_frame
    if before is None or after is None:
        return _compute_checksum(source, input_name) != _compute_checksum(result, output_name)
    column = before.get_column(input_name).alias("")
    if step.fills_missing:
        return column.has_nulls() or has_nans(column)
    return not column.equals(after[output_name])


def _compute_checksum(source: Source, name: str) -> int:
    """A checksum of a column's values that is independent of row order and of compatible dtype changes."""
    return source.sum_by({}, {"checksum": hash_with_seed(build_row_hash(source.schema, [name]), 0).sum()}).item()


def trace_recipe(lineage: Lineage, steps: Sequence[TracedStep]) -> Lineage:
    """`lineage` after a recipe's steps. They are fitted on training rows only, so supervision is no leak."""
    for step, derivations in steps:
        unsupervised = {name: derivation._replace(supervisors=()) for name, derivation in derivations.items()}
        lineage = lineage.add_step(step.operation, unsupervised, {})
    return lineage


def check_recipe_features(
    operation: str,
    steps: Sequence[TracedStep],
    features: Collection[str],
    target: str | None,
    reserved: Collection[str],
) -> None:
    """Raise if a feature is related to `target`, or derives from a `reserved` column such as the weight."""
    lineage = trace_recipe(Lineage(), steps)
    leaks = [] if target is None else [(name, target) for name in lineage.find_related(features, target)]
    leaks += [
        (name, label)
        for label in sorted(reserved)
        for name in features
        if name != label and label in lineage.get_provenance(name).roots
    ]
    if leaks:
        names = list(dict.fromkeys(name for name, _ in leaks))
        raise ColumnError(
            f"{operation}: {lineage.describe_relation(*leaks[0])}, so as a feature {names[0]!r} would leak "
            f"the recipe's target or weight. Change that step, or pass exclude={names} to the model."
        )


def check_evaluation(inference: Inference, source: Source, lineage: Lineage) -> Source:
    """`source`, which has `lineage`, unless inline steps would make its metrics invalid."""
    operation, schema, model = source.operation, source.schema, inference.model
    labels, preparation = inference.pipeline._labels, inference.pipeline.preparation
    calls = [*lineage.calls, f"{(inference.pipeline.model or model)._tag}_fit({model.target!r})"]
    recipe = format_recipe(calls) if preparation is None else preparation.recipe
    if lineage.has_overlapping_split:
        raise_duplicated_rows(operation, recipe)
    if (shared := lineage if lineage.is_test_set else lineage.before_split) is not None:
        for target in labels:
            related = {name: schema[name] for name in shared.find_related(schema, target)}
            if related and (features := inference.find_required_columns(schema, related)):
                raise_inline_leak(operation, shared, features[0], target, recipe)
    check_observed_labels(operation, lineage, labels, recipe, is_regression=not model.classes)
    return source if preparation is None else preparation.check_source(source, schema)


def check_observed_labels(
    operation: str, lineage: Lineage, labels: Collection[str], recipe: str, *, is_regression: bool
) -> None:
    """Raise if an inline step replaced values of `labels`, or of their sources, by estimates."""
    for estimation in (item for label in labels for item in lineage.get_provenance(label).estimations):
        if (is_regression or not estimation.defines_classes) and estimation.has_modified_values():
            raise ColumnError(
                f"{operation}: {estimation.operation} replaced values of {estimation.column!r} earlier in this "
                "chain, so the metrics would use estimates as labels. Remove that column from the step, or "
                f"start from the raw frame and fit the steps on training rows only: {recipe}"
            )


def raise_duplicated_rows(operation: str, recipe: str) -> NoReturn:
    raise DataError(
        f"{operation}: oversampling or sample(with_replacement=True) duplicated rows earlier in this chain, so copies "
        "of a row would be in both the training and the test set. Split with a key that identifies the rows, or "
        f"start from the raw frame and sample training rows only: {recipe}"
    )


def raise_inline_leak(operation: str, lineage: Lineage, feature: str, target: str, recipe: str) -> NoReturn:
    raise ColumnError(
        f"{operation}: {lineage.describe_relation(feature, target)} earlier in this chain, so the feature "
        f"{feature!r} would leak held-out labels into the metrics. Exclude the feature, or start from the "
        f"raw frame and fit the steps on training rows only: {recipe}"
    )
