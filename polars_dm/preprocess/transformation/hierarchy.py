"""Concept hierarchies: the mapping from the values of a finer column to those of a coarser one."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise, starmap
from numbers import Real
from typing import Any

import polars as pl

from polars_dm.core.columns import Columns, check_names_available, col, select_columns
from polars_dm.core.dtypes import DISCRETE, SCALAR, get_column_kind, is_string_like
from polars_dm.core.errors import ColumnError, DtypeError, OptionError
from polars_dm.core.expressions import cast_to_string
from polars_dm.core.schema import Field
from polars_dm.core.source import Source
from polars_dm.core.typed_column import TypedColumn
from polars_dm.core.validation import raise_invalid_option
from polars_dm.stats.aggregation import name_expressions
from polars_dm.stats.counts import count_by_keys

type ValueGroups = Mapping[str, Collection[Any]]
type LevelOrder = Sequence[str] | Sequence[Sequence[str]]

OTHER_LABEL = "other"

_OPERATION = "hierarchy"
_CONFLICTS_SCHEMA = {
    "level": pl.String(),
    "value": pl.String(),
    "parent_level": pl.String(),
    "parent": pl.String(),
    "rows": pl.Int64(),
}


@dataclass(frozen=True, eq=False, repr=False)
class Hierarchy:
    """Levels from the finest to the coarsest, as returned by `frame.dm.hierarchy`.

    Attributes
    ----------
    paths
        A DataFrame of the distinct combinations of values, with a column for each level.

    Examples
    --------
    >>> pl.DataFrame({"country": ["CA", "CA"], "city": ["Banff", "Laval"]}).dm.hierarchy()
    Hierarchy(city (2) < country (1))
    """

    paths: pl.DataFrame
    _path_counts: pl.Series
    """The row count of each of the `paths`."""

    @property
    def levels(self) -> list[str]:
        """The names of the levels, the finest first."""
        return self.paths.columns

    def __repr__(self) -> str:
        levels = " < ".join(f"{level.name} ({level.alias('').drop_nulls().n_unique():,})" for level in self.paths)
        conflict_count = self.conflicts().n_unique(["level", "value"])
        return f"Hierarchy({levels}" + (f"; values with two parents: {conflict_count:,})" if conflict_count else ")")

    def conflicts(self) -> pl.DataFrame:
        """The values that have more than one parent: a row for each parent, the most frequent first.

        Examples
        --------
        >>> frame = pl.DataFrame({"city": ["Salem", "Salem", "Salem"], "state": ["OR", "MA", "OR"]})
        >>> frame.dm.hierarchy(order=["city", "state"]).conflicts().rows()
        [('city', 'Salem', 'state', 'OR', 2), ('city', 'Salem', 'state', 'MA', 1)]
        """
        conflicts = [
            count_links(self, level, parent_level)
            .filter(pl.col("value").is_duplicated())
            .with_columns(
                level=pl.lit(level),
                value=cast_to_string(pl.col("value"), self.paths.schema[level]),
                parent_level=pl.lit(parent_level),
                parent=cast_to_string(pl.col("parent"), self.paths.schema[parent_level]),
            )
            .select(list(_CONFLICTS_SCHEMA))
            for level, parent_level in pairwise(self.levels)
        ]
        return pl.concat([pl.DataFrame(schema=_CONFLICTS_SCHEMA), *conflicts])


def count_links(hierarchy: Hierarchy, level: str, parent_level: str) -> pl.DataFrame:
    """The number of `rows` with each `value` of `level` under each `parent` of `parent_level`."""
    paths = hierarchy.paths
    pairs = pl.DataFrame({"value": paths[level], "parent": paths[parent_level], "rows": hierarchy._path_counts})
    counts = pairs.drop_nulls().group_by("value", "parent").agg(pl.col("rows").sum())
    return counts.sort("value", "rows", "parent", descending=[False, True, False])


def find_hierarchy(
    source: Source, columns: Columns, order: LevelOrder | None, groups: Mapping[str, ValueGroups] | None
) -> Hierarchy:
    schema = source.schema
    chains = _parse_order(order)
    ordered_names = [name for chain in chains for name in chain]
    names = select_columns(_OPERATION, schema, columns, DISCRETE if columns is None else SCALAR)
    if columns is None and ordered_names:
        names = select_columns(_OPERATION, schema, ordered_names, SCALAR)
    if not names:
        raise ColumnError(f"{_OPERATION}: columns={columns!r} selects no column. Name the levels.")
    for name in set(ordered_names) - set(names):
        raise ColumnError(f"{_OPERATION}: order names {name!r}, which is not among the columns {names}.")
    if groups is not None and not (isinstance(groups, Mapping) and all(isinstance(name, str) for name in groups)):
        raise_invalid_option(_OPERATION, "groups", groups, "a mapping from a new level's name to its groups")
    check_names_available(_OPERATION, names, list(groups or ()), "Give the new level another name.")

    keys = name_expressions("key", [TypedColumn.from_schema(schema, name).nan_to_null() for name in names])
    (counts,) = count_by_keys(source, [keys])
    level_values = {
        name: counts.select(TypedColumn.from_schema(counts.schema, key).to_levels()).to_series()
        for name, key in zip(names, keys, strict=True)
    }
    sizes = {name: values.drop_nulls().n_unique() for name, values in level_values.items()}
    levels = _sort_levels(sizes, chains)
    table = pl.DataFrame(
        {f"level{index}": level_values[name] for index, name in enumerate(levels)} | {"rows": counts["count"]}
    )
    for name, grouping in (groups or {}).items():
        table = _add_level(table, levels, grouping)
        levels.append(name)
    temporary_names = [f"level{index}" for index in range(len(levels))]
    table = table.sort(temporary_names[::-1], nulls_last=True)
    paths = pl.DataFrame({name: table[key] for name, key in zip(levels, temporary_names, strict=True)})
    return Hierarchy(paths, table["rows"])


def _is_chain(names: Any) -> bool:
    return isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)


def _parse_order(order: Any) -> list[Sequence[str]]:
    if order is None:
        return []
    chains = [order] if _is_chain(order) else order
    if not isinstance(chains, list | tuple) or not all(map(_is_chain, chains)):
        raise_invalid_option(_OPERATION, "order", order, "a list of names from fine to coarse, or several such lists")
    return list(chains)


def _sort_levels(sizes: Mapping[str, int], chains: Sequence[Sequence[str]]) -> list[str]:
    """A topological sort from fine to coarse under `chains`, with ties broken by distinct value count."""
    sorter: TopologicalSorter[str] = TopologicalSorter(dict.fromkeys(sizes, ()))
    for chain in chains:
        for finer, coarser in pairwise(chain):
            sorter.add(coarser, finer)
    try:
        sorter.prepare()
    except CycleError as error:
        cycle = " < ".join(error.args[1])
        raise OptionError(f"{_OPERATION}: order has a cycle, {cycle}. Remove one link.") from error
    levels: list[str] = []
    ready: set[str] = set()
    while sorter.is_active():
        ready.update(sorter.get_ready())
        levels.append(max((name for name in sizes if name in ready), key=sizes.__getitem__))
        ready.remove(levels[-1])
        sorter.done(levels[-1])
    return levels


def _add_level(table: pl.DataFrame, levels: Sequence[str], grouping: ValueGroups) -> pl.DataFrame:
    """Group the coarsest level. Members that are absent from the data are kept, for new data."""
    coarsest, parent = f"level{len(levels) - 1}", f"level{len(levels)}"
    links = build_group_links(_OPERATION, levels[-1], table.schema[coarsest], grouping)
    joined = table.cast({coarsest: links["value"].dtype}).join(
        links.rename({"value": coarsest, "parent": parent}), on=coarsest, how="full", coalesce=True
    )
    unlisted = pl.when(col(coarsest).is_not_null()).then(pl.lit(OTHER_LABEL))
    return joined.with_columns(col(parent).fill_null(unlisted), col("rows").fill_null(0))


def build_group_links(operation: str, name: str, dtype: pl.DataType, grouping: Any) -> pl.DataFrame:
    """Explicit groups of the column `name` as distinct pairs of a `value` and its `parent`."""
    if not (isinstance(grouping, Mapping) and grouping and all(starmap(_is_group, grouping.items()))):
        expected = "a mapping from a label to a list of values"
        raise_invalid_option(operation, f"the groups of {name!r}", grouping, expected)
    pairs = [(member, label) for label, members in grouping.items() for member in members]
    values = cast_literals(operation, name, dtype, [member for member, _ in pairs])
    links = pl.DataFrame({"value": values, "parent": pl.Series([label for _, label in pairs], dtype=pl.String)})
    return links.unique(maintain_order=True)


def _is_group(label: Any, members: Any) -> bool:
    return isinstance(label, str) and isinstance(members, list | tuple | set | frozenset | range | pl.Series)


def cast_literals(operation: str, name: str, dtype: pl.DataType, values: Sequence[Any]) -> pl.Series:
    """Python `values` as a Series in the level dtype of column `name`. The cast must be lossless."""
    dtype = pl.String() if is_string_like(dtype) else dtype
    try:
        # Only integers and floats may be mixed.
        literals = pl.Series(values, strict=not all(isinstance(value, Real) for value in values))
        if dtype == pl.Null:
            return literals
        if isinstance(dtype, pl.Datetime) and literals.dtype in (pl.Date, pl.Datetime("us")):
            literals = literals.cast(pl.Datetime("us")).dt.replace_time_zone(dtype.time_zone)
        typed = literals.cast(dtype)
        is_lossless = dtype.is_float() or (typed.cast(literals.dtype) == literals).all()
        is_accepted = not values or Field(name, dtype, get_column_kind(dtype)).accepts_dtype(literals.dtype)
        if is_lossless and is_accepted and not (typed.fill_nan(None) if dtype.is_float() else typed).null_count():
            return typed
    except TypeError, ValueError, OverflowError, pl.exceptions.PolarsError:
        pass
    raise DtypeError(
        f"{operation}: column {name!r} is {dtype}, which cannot hold all of {list(values[:10])}. "
        "Pass non-missing values of that dtype."
    )
