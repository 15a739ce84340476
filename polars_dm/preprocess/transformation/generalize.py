"""Replacing values by their ancestors in a concept hierarchy."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import Any, Literal

import polars as pl

from polars_dm.core.column_step import ColumnStep, ColumnTransform
from polars_dm.core.columns import DtypeConstraint, Schema
from polars_dm.core.conditions import Condition
from polars_dm.core.dtypes import CONTINUOUS, SCALAR, get_physical_dtype
from polars_dm.core.errors import ColumnError, DataError, DtypeError, OptionError
from polars_dm.core.expressions import cast_to_string, lookup
from polars_dm.core.schema import Field
from polars_dm.core.serialization import check_invariant
from polars_dm.core.source import Source
from polars_dm.core.typed_column import TypedColumn, to_physical_series
from polars_dm.core.validation import check_choice, check_string, raise_invalid_option
from polars_dm.preprocess.discretization.fitted import Bins
from polars_dm.preprocess.transformation.hierarchy import (
    Hierarchy,
    ValueGroups,
    build_group_links,
    cast_literals,
    count_links,
)

type ConceptHierarchy = Hierarchy | ValueGroups | Mapping[str, Any]
type AmbiguityPolicy = Literal["error", "commonest"]

_OPERATION = "generalize"


@dataclass(frozen=True, kw_only=True)
class Generalize(ColumnStep):
    operation = _OPERATION

    hierarchy: ConceptHierarchy
    to: str | None
    other: str
    ambiguous: AmbiguityPolicy

    def __post_init__(self) -> None:
        super().__post_init__()
        check_string(_OPERATION, "other", self.other)
        check_choice(_OPERATION, "ambiguous", self.ambiguous, AmbiguityPolicy)
        concepts = self.hierarchy
        if isinstance(concepts, Hierarchy):
            if self.to is not None and self.to not in concepts.levels[1:]:
                raise_invalid_option(_OPERATION, "to", self.to, f"one of the coarser levels {concepts.levels[1:]}")
        elif not isinstance(concepts, Mapping) or not concepts or not all(isinstance(label, str) for label in concepts):
            expected = "the result of dm.hierarchy, or a mapping from labels to lists of values or upper bounds"
            raise_invalid_option(_OPERATION, "hierarchy", concepts, expected)
        elif self.to is not None:
            raise OptionError(
                f"{_OPERATION}: to={self.to!r} needs a Hierarchy, since a mapping has one level. Omit it."
            )

    @property
    def _bounds(self) -> Mapping[str, Any] | None:
        concepts = self.hierarchy
        if isinstance(concepts, Hierarchy) or any(isinstance(value, Iterable) for value in concepts.values()):
            return None
        return concepts

    def get_dtype_constraint(self) -> DtypeConstraint:
        return SCALAR if self._bounds is None else CONTINUOUS

    def changes_units(self) -> bool:
        return True

    def build_inline_expression(self, column: TypedColumn, schema: Schema) -> pl.Expr:
        return self._build_transform(column).transform_column(column)

    def fit_columns(self, source: Source, columns: Sequence[TypedColumn]) -> Sequence[ColumnTransform]:
        return [self._build_transform(column) for column in columns]

    def _build_transform(self, column: TypedColumn) -> ColumnTransform:
        if self._bounds is not None:
            return _build_labeled_bins(column, self._bounds)
        if isinstance(self.hierarchy, Hierarchy):
            links = self._find_parent_links(column, self.hierarchy)
        else:
            links = build_group_links(_OPERATION, column.name, column.dtype, self.hierarchy)
        conflicts = links.filter(pl.col("value").is_duplicated())
        if conflicts.height and self.ambiguous == "error":
            value = conflicts["value"][0]
            parents = conflicts.filter(conflicts["value"] == conflicts["value"].head(1))["parent"]
            raise DataError(
                f"{_OPERATION}: the value {value!r} of column {column.name!r} has more than one parent, "
                f'{parents.head(5).to_list()}. Correct the hierarchy, or pass ambiguous="commonest".'
            )
        links = links.unique("value", keep="first", maintain_order=True)
        parents = links.select(cast_to_string(pl.col("parent"), links.schema["parent"])).to_series()
        return ParentMapping(links["value"].alias(""), parents.alias(""), self.other)

    def _find_parent_links(self, column: TypedColumn, hierarchy: Hierarchy) -> pl.DataFrame:
        """A column's level is the one with its name, or else the finest."""
        levels = hierarchy.levels
        start = levels.index(column.name) if column.name in levels else 0
        coarser_levels = levels[start + 1 :]
        if not coarser_levels or (self.to is not None and self.to not in coarser_levels):
            level_name = "" if self.to is None else f"{self.to!r} "
            raise ColumnError(
                f"{_OPERATION}: the hierarchy {levels} has no level {level_name}"
                f"above column {column.name!r}. Choose a finer column, or give the hierarchy its order=."
            )
        links = count_links(hierarchy, levels[start], coarser_levels[0] if self.to is None else self.to)
        if not _accepts_values(Field.from_schema({column.name: column.dtype}, column.name), links["value"]):
            raise DtypeError(
                f"{_OPERATION}: column {column.name!r} is {column.dtype}, but level {levels[start]!r} of the "
                f"hierarchy is {links['value'].dtype}. Cast one of them."
            )
        return links


def _accepts_values(field: Field, values: pl.Series) -> bool:
    return field.dtype == pl.Null or not len(values) or field.accepts_dtype(values.dtype)


def _build_labeled_bins(column: TypedColumn, bounds: Mapping[str, Any]) -> Bins:
    *edges, last = bounds.values()
    if last not in (None, inf) or any(edge is None for edge in edges):
        raise OptionError(
            f"{_OPERATION}: the last label, and only that, must have the bound None, so that every value has "
            'a label. For example: {"young": 35, "middle-aged": 60, "senior": None}.'
        )
    dtype = column.dtype
    if dtype.is_float():
        dtype = pl.Float64()
    elif dtype.is_integer():
        dtype = pl.Float64() if any(isinstance(edge, float) for edge in edges) else get_physical_dtype(dtype)
    physical_edges = to_physical_series(cast_literals(_OPERATION, column.name, dtype, edges))
    if not (physical_edges.is_sorted() and physical_edges.is_unique().all() and physical_edges.is_finite().all()):
        raise_invalid_option(_OPERATION, f"the bounds of {column.name!r}", edges, "finite and ascending")
    return Bins(column.dtype, physical_edges, 0, "label", pl.Series(list(bounds), dtype=pl.Enum(list(bounds))))


@dataclass(frozen=True, eq=False)
class ParentMapping(ColumnTransform, tag="parents"):
    values: pl.Series
    parents: pl.Series
    other: str
    """The parent of every value that is not listed."""

    def __post_init__(self) -> None:
        check_invariant(
            self.values.drop_nulls().n_unique() == len(self.values), "generalize: values has a duplicate or a null"
        )
        check_invariant(self.parents.dtype == pl.String, f"generalize: parents is {self.parents.dtype}, not String")
        check_invariant(
            self.parents.count() == len(self.parents) == len(self.values),
            "generalize: parents must have one label for each value",
        )

    def transform_column(self, column: TypedColumn) -> pl.Expr:
        parents = pl.concat([self.parents, pl.Series([self.other])])
        index = column.to_category_codes(self.values).fill_null(len(self.values)) if len(self.values) else pl.lit(0)
        return lookup(parents, pl.when(column.nan_to_null().is_not_null()).then(index))

    def list_statistics(self) -> Iterable[tuple[str, Any]]:
        for value, parent in zip(self.values, self.parents, strict=True):
            yield f"parent of {value}", parent
        yield "parent of the rest", self.other

    def invert_condition(self, condition: Condition, field: Field) -> Condition:
        is_match = pl.Series(condition.match_values(self.parents), dtype=pl.Boolean)
        # Unlisted values cannot be enumerated, so if they match, the condition lists the complement.
        [negated] = condition.match_values(pl.Series([self.other]))
        return Condition(
            replace(field, kind="nominal") if field.kind == "continuous" else field,
            levels=tuple(self.values.filter(is_match != negated)),
            negated=negated,
            missing=condition.missing,
        )
