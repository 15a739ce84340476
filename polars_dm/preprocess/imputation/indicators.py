"""Imputation that also records which values were missing."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from polars_dm.core.column_step import ColumnStep
from polars_dm.core.columns import Schema, check_columns_exist, check_names_available
from polars_dm.core.conditions import Condition
from polars_dm.core.lineage import Derivation
from polars_dm.core.schema import Field
from polars_dm.core.source import Source, as_source
from polars_dm.core.step import Effect, FittedStep, OutputColumn, Step, SummaryRow
from polars_dm.core.typed_column import TypedColumn

INDICATOR_SUFFIX = "_missing"

_OPERATION = "impute"


def _add_indicators(frame: pl.LazyFrame, names: Sequence[str]) -> pl.LazyFrame:
    schema = frame.collect_schema()
    check_columns_exist(_OPERATION, schema, names)
    check_names_available(_OPERATION, schema, [name + INDICATOR_SUFFIX for name in names], "Rename or drop it.")
    return frame.with_columns(
        TypedColumn.from_schema(schema, name).nan_to_null().is_null().alias(name + INDICATOR_SUFFIX) for name in names
    )


@dataclass(frozen=True, eq=False)
class FittedIndicators(FittedStep, tag="missing_indicators"):
    fields: tuple[Field, ...]
    imputation: FittedStep

    @property
    def operation(self) -> str:
        return _OPERATION

    def get_input_fields(self) -> Sequence[Field]:
        return self.imputation.get_input_fields()

    def transform(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        return self.imputation.transform(_add_indicators(frame, [field.name for field in self.fields]))

    def list_summary_rows(self) -> Iterable[SummaryRow]:
        return self.imputation.list_summary_rows()

    def describe_outputs(self) -> Mapping[str, OutputColumn]:
        return self.imputation.describe_outputs()

    def invert_condition(self, condition: Condition) -> Condition:
        for field in self.fields:
            if condition.field.name == field.name + INDICATOR_SUFFIX:
                is_present, is_missing = condition.match_values(pl.Series([False, True]))
                if field.kind == "continuous":
                    return Condition(field, ((None, None),) * is_present, missing=is_missing)
                return Condition(field, negated=is_present, missing=is_missing)
        return self.imputation.invert_condition(condition)


@dataclass(frozen=True)
class ImputeWithIndicators(Step):
    operation = _OPERATION

    imputation: ColumnStep

    @property
    def fills_missing(self) -> bool:  # type: ignore[override]
        return self.imputation.fills_missing

    def get_effect(self) -> Effect:
        return self.imputation.get_effect()

    def _select_names(self, schema: Schema, reserved: Collection[str]) -> list[str]:
        return [column.name for column in self.imputation.select_inputs(schema, reserved)]

    def fit(self, source: Source, reserved: Collection[str]) -> FittedStep:
        fields = tuple(Field.from_schema(source.schema, name) for name in self._select_names(source.schema, reserved))
        return FittedIndicators(fields, self.imputation.fit(source, reserved))

    def apply_inline(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        schema = as_source(_OPERATION, frame).schema
        names = self._select_names(schema, ())
        # The selectors are resolved first, so that they do not match the indicators.
        resolved: dict[str, Any] = {"columns": names}
        if getattr(self.imputation, "by", None) is not None:
            resolved["by"] = list(self.imputation.list_group_keys(schema, ()))
        return replace(self.imputation, **resolved).apply_inline(_add_indicators(frame, names))

    def trace_columns(self, before: Schema, after: Schema, reserved: Collection[str]) -> dict[str, Derivation]:
        indicators = {name + INDICATOR_SUFFIX: Derivation((name,)) for name in self._select_names(before, reserved)}
        return self.imputation.trace_columns(before, after, reserved) | indicators
