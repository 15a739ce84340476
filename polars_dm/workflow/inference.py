"""Applying a model, and the steps that precede it, to held-out or new rows."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import polars as pl

from polars_dm.core.columns import Schema, check_columns_exist, check_names_available, col, make_temporary_prefix
from polars_dm.core.conditions import Condition
from polars_dm.core.errors import DmError, OptionError
from polars_dm.core.parallel import choose_engine
from polars_dm.core.source import Source, as_source
from polars_dm.core.typed_column import TypedColumn
from polars_dm.models.base import Model, PredictOptions, Predictor
from polars_dm.models.tree.model import Tree
from polars_dm.models.tree.prediction.small_batch import MAX_SMALL_BATCH_ROWS
from polars_dm.workflow.labels import UnscaledModel
from polars_dm.workflow.pipeline import Pipeline


@dataclass(frozen=True)
class Inference:
    """A validated `model` argument of `operation`, as a pipeline that ends in a model."""

    operation: str
    pipeline: Pipeline
    model: Model
    """The pipeline's model, with its predictions in the target's original units."""

    @classmethod
    def from_predictor(cls, operation: str, predictor: Predictor) -> Inference:
        if isinstance(predictor, Model):
            predictor = Pipeline((), predictor, preparation=predictor.preparation)
        if not isinstance(predictor, Pipeline):
            raise OptionError(
                f"{operation}: model must be a fitted model or Pipeline, not {type(predictor).__name__}. "
                "Fit a Recipe with its fit method, and read a saved file with polars_dm.load."
            )
        return cls(operation, predictor, predictor._require_model(operation))

    def predict_source(self, source: Source, options: PredictOptions) -> Source:
        """`source` with its predictions. Raises on raw values in a feature that was prepared inline."""
        if (preparation := self.pipeline.preparation) is not None:
            source = preparation.check_source(source, source.schema.keys() - self.pipeline._labels)
        # The query raises the same error, unless it does not need the column that caused it.
        with suppress(DmError):
            if (outputs := self._predict_small_batch(source, options)) is not None:
                return as_source(source.operation, source.get_frame().hstack(outputs))
        return source.pipe(lambda partition: self._add_predictions(partition, options))

    def _predict_small_batch(self, source: Source, options: PredictOptions) -> list[pl.Series] | None:
        """The output columns of a tree for a small DataFrame, without planning a query; otherwise None."""
        rows = source.materialized_frame
        if rows is None or rows.height > MAX_SMALL_BATCH_ROWS or not isinstance(self.model, Tree):
            return None
        if options != PredictOptions(options.name, options.proba):
            return None
        for step in self.pipeline._held_out_steps:
            source = step.transform_source(source) if step.changes_values else source
        outputs = self.model._predict_small_batch(source.get_frame(), options.name, options.proba)
        return outputs if outputs and not any(output.name in rows for output in outputs) else None

    def prepare_rows(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        """The features of held-out rows, and their labels in the units of `model`."""
        for step in self.pipeline._held_out_steps:
            frame = step.transform(frame) if step.changes_values else frame
        if isinstance(self.model, UnscaledModel):
            target = self.model.output.field.name
            frame = frame.with_columns(self.model.invert_scaling(col(target)).alias(target))
        return frame

    def prepare_features(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        """`prepare_rows` for a frame that may lack inputs that no feature depends on, such as the target."""
        schema = frame.collect_schema()
        absent = {feature.name: feature.field.dtype for feature in self.pipeline.inputs if feature.name not in schema}
        if absent:
            check_columns_exist(self.operation, schema, self.find_required_columns(schema, absent))
            frame = frame.with_columns(pl.lit(None, dtype).alias(name) for name, dtype in absent.items())
        return self.prepare_rows(frame)

    def find_required_columns(self, schema: Schema, candidates: Schema) -> list[str]:
        """The `candidates` that remain in the query for the model's features after projection pushdown."""
        required = set()

        def record_read(name: str, values: pl.Series) -> pl.Series:
            required.add(name)
            return values

        probes = (
            col(name).map_batches(partial(record_read, name), dtype, is_elementwise=True).alias(name)
            for name, dtype in candidates.items()
        )
        nulls = {name: pl.Series([None], dtype=dtype) for name, dtype in {**schema, **candidates}.items()}
        prepared = self.prepare_rows(pl.LazyFrame(nulls).with_columns(probes))
        check_columns_exist(self.operation, prepared.collect_schema(), self.model.features)
        prepared.select(map(col, self.model.features)).collect(engine=choose_engine())
        return [name for name in candidates if name in required]

    def _add_predictions(self, frame: pl.LazyFrame, options: PredictOptions) -> pl.LazyFrame:
        if not self.pipeline.steps:
            return self.model._add_predictions(frame, options)
        names = frame.collect_schema().names()
        if {feature.name for feature in (*self.pipeline.inputs, *self.model.inputs)}.difference(names):
            # Checked first, so that an error does not list temporary columns.
            self.model._read_features(self.operation, self.prepare_features(frame))
        # The steps overwrite input columns, which are restored from copies under temporary names.
        prefix = make_temporary_prefix([*names, options.name])
        copies = {f"{prefix}{index}": name for index, name in enumerate(names)}
        prepared = self.prepare_features(frame.with_columns(col(name).alias(copy) for copy, name in copies.items()))
        before = prepared.collect_schema()
        find_input_column = partial(self._find_input_column, before, {name: copy for copy, name in copies.items()})
        options = replace(
            options, invert_condition=self.pipeline._invert_condition, find_input_column=find_input_column
        )
        predicted = self.model._add_predictions(prepared, options)
        added = [name for name in predicted.collect_schema() if name not in before]
        check_names_available(self.operation, names, added, "Choose another name=, or drop that column.")
        return predicted.select(*(col(copy).alias(name) for copy, name in copies.items()), *map(col, added))

    def _find_input_column(self, schema: Schema, copies: Mapping[str, str], feature: TypedColumn) -> TypedColumn:
        """The input column that `feature` encodes, from its copy; for a derived feature, its unscaled values."""
        field = next(candidate.field for candidate in self.model.inputs if candidate.name == feature.name)
        name = self.pipeline._invert_condition(Condition(field, missing=True)).field.name
        if name in copies:
            return replace(TypedColumn.from_schema(schema, copies[name]), name=name)
        for step in reversed(self.pipeline.steps):
            if (output := step.describe_outputs().get(feature.name)) is not None:
                if output.invert is None:
                    break
                feature = TypedColumn(output.field.name, output.invert(feature.expr), pl.Float64())
        return replace(feature, name=name)
