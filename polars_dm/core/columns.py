"""Column selection, name checks and temporary names."""

import difflib
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from polars_dm.core.errors import ColumnError, DtypeError
from polars_dm.core.validation import raise_invalid_option

type Columns = str | pl.Expr | Sequence[str | pl.Expr] | None
type Schema = Mapping[str, pl.DataType]


@dataclass(frozen=True)
class DtypeConstraint:
    """The dtypes that an operation accepts, and their description for error messages."""

    predicate: Callable[[pl.DataType], bool]
    description: str

    def check(self, operation: str, name: str, dtype: pl.DataType) -> None:
        # The Null dtype can be cast to any other.
        if dtype != pl.Null and not self.predicate(dtype):
            raise DtypeError(
                f"{operation}: column {name!r} is {dtype}, but {self.description} are needed. Cast or exclude it."
            )


def col(name: str) -> pl.Expr:
    """The column with exactly this name; `pl.col` would read "*" and "^a$" as patterns."""
    if name == "*" or (name.startswith("^") and name.endswith("$")):
        return pl.col(f"^{re.escape(name)}$")
    return pl.col(name)


def make_temporary_prefix(existing_names: Iterable[str]) -> str:
    """A prefix for temporary columns that none of `existing_names` starts with."""
    prefix = "__dm_"
    names = list(existing_names)
    while any(name.startswith(prefix) for name in names):
        prefix += "_"
    return prefix


def check_columns_exist(operation: str, schema: Schema, names: Iterable[str]) -> None:
    for name in names:
        if not isinstance(name, str):
            raise_invalid_option(operation, "a column name", name, "a string")
        if name not in schema:
            close_matches = difflib.get_close_matches(name, list(schema), n=1)
            preview = ", ".join(map(repr, list(schema)[:20])) + (", ..." if len(schema) > 20 else "")
            remedy = f"Did you mean {close_matches[0]!r}?" if close_matches else f"The columns are: {preview}."
            raise ColumnError(f"{operation}: there is no column {name!r}. {remedy}")


def check_names_available(operation: str, schema: Collection[str], names: Iterable[str], remedy: str) -> None:
    """Raise if one of `names` is in `schema` or is repeated."""
    for name, count in Counter(names).items():
        if count > 1 or name in schema:
            raise ColumnError(f"{operation}: the result would overwrite column {name!r}. {remedy}")


def check_not_reserved(operation: str, names: Iterable[str], reserved: Collection[str]) -> None:
    for name in names:
        if name in reserved:
            raise ColumnError(
                f"{operation}: column {name!r} is the recipe's target, weight or fold, and a feature built "
                "from it would leak the label. Exclude it, or prepare it on the frame before the recipe."
            )


def select_columns(
    operation: str,
    schema: Schema,
    columns: Columns,
    constraint: DtypeConstraint | None = None,
    reserved: Collection[str] = (),
) -> list[str]:
    """Resolve a `columns` argument to names.

    `None` and selectors skip columns that are `reserved` or violate `constraint`. A column that is
    selected by name must exist and satisfy `constraint`.
    """

    def filter_names(names: Iterable[str]) -> list[str]:
        return [
            name for name in names if name not in reserved and (not constraint or constraint.predicate(schema[name]))
        ]

    if columns is None:
        return filter_names(schema)
    if isinstance(columns, str | pl.Expr):
        columns = [columns]
    elif not isinstance(columns, Collection) or isinstance(columns, pl.DataFrame):
        raise_invalid_option(operation, "columns", columns, "a name, a list of names or a selector")
    selected_names: list[str] = []
    for item in columns:
        if isinstance(item, pl.Expr) and not item.meta.is_column():
            selected_names += filter_names(_expand_selector(operation, schema, item))
            continue
        name = item.meta.output_name() if isinstance(item, pl.Expr) else item
        check_columns_exist(operation, schema, [name])
        if constraint is not None:
            constraint.check(operation, name, schema[name])
        selected_names.append(name)
    return list(dict.fromkeys(selected_names))


def select_optional_columns(operation: str, schema: Schema, columns: Columns) -> set[str]:
    """Resolve an option, such as `nominal`, for which `None` means no column."""
    return set() if columns is None else set(select_columns(operation, schema, columns))


def _expand_selector(operation: str, schema: Schema, selector: pl.Expr) -> Sequence[str]:
    if not selector.meta.is_column_selection():
        raise_invalid_option(operation, "columns", str(selector), "a name, a list of names or a selector")
    try:
        return pl.LazyFrame(schema=schema).select(selector).collect_schema().names()
    except pl.exceptions.ColumnNotFoundError as error:
        raise ColumnError(f"{operation}: the selector names an absent column: {error}") from error
