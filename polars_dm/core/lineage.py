"""Column lineage: which columns each column derives from, in a recipe or in a chain of `dm` calls."""

import weakref
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, NamedTuple

import polars as pl

_ATTRIBUTE = "_dm_lineage"
_COMPARED_ROW_COUNT = 1_024


class Derivation(NamedTuple):
    """How a step computes one output column."""

    inputs: tuple[str, ...]
    """The columns whose values in a row determine the output in that row."""
    supervisors: tuple[str, ...] = ()
    """The label columns that only fitting reads. They leak inline, and not in a recipe."""
    changes_units: bool = False
    """Whether the output is scaled or binned, so that raw values cannot replace it."""


class Estimation(NamedTuple):
    """An inline step that replaces values of `column` by estimates, which must not be evaluated as labels."""

    operation: str
    column: str
    defines_classes: bool
    """Whether the estimates are valid labels for classification, as bin means are."""
    has_modified_values: Callable[[], bool]
    """May scan the data, so it is called only for a label."""


class Provenance(NamedTuple):
    """The derivations of a column, accumulated over all steps."""

    roots: frozenset[Hashable]
    """The original columns that it depends on."""
    operations: tuple[str, ...] = ()
    changes_units: bool = False
    """Whether a step scaled or binned it in place, so that a raw column has the same name."""
    estimations: tuple[Estimation, ...] = ()
    """Those of the column itself and of the columns that it is computed from."""


@dataclass(frozen=True)
class Lineage:
    """The provenance of the columns that steps wrote. Any other column is its own root."""

    columns: Mapping[str, Provenance] = field(default_factory=dict)
    calls: tuple[str, ...] = ()
    """The source text of each inline step."""
    before_split: Lineage | None = None
    """The lineage at the latest `train_test_split`."""
    is_test_set: bool = False
    has_duplicated_rows: bool = False
    has_overlapping_split: bool = False
    """Whether a `train_test_split` may have put copies of one row on both sides."""

    def get_provenance(self, name: str) -> Provenance:
        return self.columns.get(name) or Provenance(frozenset([name]))

    def add_step(
        self, operation: str, derivations: Mapping[str, Derivation], estimations: Mapping[str, Estimation]
    ) -> Lineage:
        @cache  # All principal components have the same inputs.
        def merge_inputs(inputs: tuple[str, ...], supervisors: tuple[str, ...]) -> Provenance:
            roots = frozenset[Hashable]().union(*(self.get_provenance(name).roots for name in inputs + supervisors))
            inherited = dict.fromkeys(item for name in inputs for item in self.get_provenance(name).estimations)
            return Provenance(roots, (operation,), estimations=tuple(inherited))

        columns = dict(self.columns)
        for name, (inputs, supervisors, changes_units) in derivations.items():
            provenance = merge_inputs(inputs, supervisors)
            if name in estimations:
                provenance = provenance._replace(estimations=(*provenance.estimations, estimations[name]))
            if name in inputs:
                previous = self.get_provenance(name)
                provenance = provenance._replace(
                    operations=(*previous.operations, operation), changes_units=changes_units or previous.changes_units
                )
            columns[name] = provenance
        return replace(self, columns=columns)

    def add_table(self, other: Lineage, renames: Mapping[str, str]) -> Lineage:
        """The lineage after merging another table, whose columns are renamed by `renames`."""
        columns = dict(self.columns)
        for other_name, provenance in other.columns.items():
            name = renames.get(other_name, other_name)
            roots = {renames.get(root, root) if isinstance(root, str) else root for root in provenance.roots}
            current = columns.get(name, provenance._replace(roots=frozenset()))
            columns[name] = current._replace(roots=current.roots | roots)
        return replace(self, columns=columns)

    def add_split(self, *, is_test_set: bool, separates_copies: bool) -> Lineage:
        overlaps = self.has_overlapping_split or (separates_copies and self.has_duplicated_rows)
        return replace(
            self, before_split=self, is_test_set=is_test_set or self.is_test_set, has_overlapping_split=overlaps
        )

    def find_related(self, names: Collection[str], target: str) -> list[str]:
        """The `names` that are a source, a sibling or a descendant of `target`."""
        roots = self.get_provenance(target).roots
        return [name for name in names if name != target and roots & self.get_provenance(name).roots]

    def describe_relation(self, name: str, target: str) -> str:
        """Why `find_related` lists `name`, for an error message."""
        feature, label = self.get_provenance(name), self.get_provenance(target)
        if target in feature.roots:
            return f"{name!r} was computed from {target!r} (by {', '.join(feature.operations)})"
        if name in label.roots:
            return f"{target!r} was computed from {name!r} (by {', '.join(label.operations)})"
        operations = ", ".join(dict.fromkeys([*label.operations, *feature.operations]))
        return f"{name!r} and {target!r} were computed from the same column (by {operations})"


class _Attachment(NamedTuple):
    lineage: Lineage
    owner: weakref.ref[Any]
    """Distinguishes the object from its shallow copies, without a reference cycle."""
    snapshot: pl.DataFrame | None
    """Shares the buffers of a DataFrame, and is unaffected when that is mutated in place."""


def attach_lineage[Data](data: Data, lineage: Lineage) -> Data:
    """A frame or `Shards` that carries `lineage`. A frame is cloned, since a step may return its input."""
    result: Any = data.clone() if isinstance(data, pl.DataFrame | pl.LazyFrame) else data
    snapshot = result.clone() if isinstance(result, pl.DataFrame) and lineage.columns else None
    setattr(result, _ATTRIBUTE, _Attachment(lineage, weakref.ref(result), snapshot))
    return result


def get_lineage(data: Any) -> Lineage:
    """The lineage that `data` carries. A column that was replaced in place is a new root."""
    attachment: _Attachment | None = getattr(data, "__dict__", {}).get(_ATTRIBUTE)
    if attachment is None or id(attachment.owner()) != id(data):
        return Lineage()
    lineage = attachment.lineage
    names = [] if attachment.snapshot is None else _find_replaced_columns(data, attachment.snapshot)
    return _reset_columns(lineage, {name: Provenance(frozenset([object()])) for name in names})


def _reset_columns(lineage: Lineage, columns: Mapping[str, Provenance]) -> Lineage:
    before_split = lineage.before_split and _reset_columns(lineage.before_split, columns)
    return replace(lineage, columns={**lineage.columns, **columns}, before_split=before_split)


def _find_replaced_columns(frame: pl.DataFrame, snapshot: pl.DataFrame) -> list[str]:
    """Compares the first rows and the null counts, so the cost does not depend on the row count."""
    row_count = min(snapshot.height, _COMPARED_ROW_COUNT)
    previous = {column.name: column for column in snapshot}

    def is_unchanged(column: pl.Series) -> bool:
        original = previous.get(column.name)
        if original is None or original.dtype != column.dtype:
            return False
        if len(column) == len(original) and column.null_count() != original.null_count():
            return False
        is_comparable = not (column.dtype.is_nested() or column.dtype.is_object())
        return not is_comparable or column.slice(0, row_count).equals(original.slice(0, row_count))

    return [column.name for column in frame if not is_unchanged(column)]


def format_call(method: str, arguments: Collection[Any], keywords: Mapping[str, Any]) -> str:
    """The source text of a method call. A frame or a hierarchy is written as a variable."""

    def format_value(value: Any) -> str:
        if isinstance(value, pl.Expr):
            return f"pl.{value}" if value.meta.is_column() else str(value)
        if isinstance(value, list | tuple) and any(isinstance(item, pl.Expr) for item in value):
            return f"[{', '.join(map(format_value, value))}]"
        is_variable = type(value).__module__.startswith(("polars", "pyarrow", "pandas"))
        return type(value).__name__.lower() if is_variable else repr(value)

    parts = [*map(format_value, arguments)]
    for name, value in keywords.items():
        text = format_value(value)
        parts.append(f"{name}={text}" if name.isidentifier() else f"**{{{name!r}: {text}}}")
    return f"{method}({', '.join(parts)})"


def format_recipe(calls: Collection[str]) -> str:
    return ".".join(["pdm.Recipe()", *calls])
