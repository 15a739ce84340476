"""Operations on Series that call Polars' kernels directly, for the fast paths of in-memory frames.

A Series operator or reduction has an overhead of about 3 microseconds. Each node of an expression has as much,
a query has 50 more, and most other Series methods run a query.
"""

import math
from collections.abc import Callable, Iterable

import polars as pl

from polars_dm.core.dtypes import MAX_EXACT_FLOAT_INTEGER, is_wide_integer
from polars_dm.core.parallel import parallel_map

MIN_PARALLEL_ROWS = 2**14
"""Below this row count, a task per column is cheaper on one thread."""

_INFINITIES: dict[pl.DataType, pl.Series] = {
    dtype: pl.Series([math.inf]).cast(dtype) for dtype in (pl.Float16(), pl.Float32(), pl.Float64())
}


def map_columns[T, R](task: Callable[[T], R], columns: Iterable[T], row_count: int) -> list[R]:
    """Map `task` over `columns` of `row_count` rows each, in parallel if they are long."""
    return parallel_map(task, columns) if row_count >= MIN_PARALLEL_ROWS else list(map(task, columns))


def get_unnamed_column(rows: pl.DataFrame, name: str) -> pl.Series:
    """The column `name` without its name, since Series methods read one such as "^a$" as a pattern."""
    return rows.get_column(name).alias("")


def cast_to_exact_floats(values: pl.Series) -> pl.Series | None:
    """Floats or integers as Float64; None for another dtype, or if the cast might change a value."""
    dtype = values.dtype
    if isinstance(dtype, pl.Float64):
        return values
    if not (dtype.is_float() or dtype.is_integer()):
        return None
    if is_wide_integer(dtype) and not all(abs(bound) < MAX_EXACT_FLOAT_INTEGER for bound in get_range(values) or ()):
        return None
    return values.cast(pl.Float64)


def get_range(values: pl.Series) -> tuple[float, float] | None:
    """The minimum and maximum of numeric `values`, ignoring NaN unless all are NaN; None if all are null."""
    low, high = values.min(), values.max()
    return None if low is None else (low, high)  # type: ignore[return-value]


def has_nans(values: pl.Series) -> bool:
    """Whether `values` contains NaN. A sum rules that out faster than a mask."""
    return values.dtype.is_float() and math.isnan(values.sum()) and values.is_nan().any()


def drop_missing(values: pl.Series) -> pl.Series:
    """`values` without null and NaN."""
    if not values.has_nulls() and not has_nans(values):
        return values
    return values.filter(find_present(values))


def find_present(values: pl.Series) -> pl.Series:
    """A mask that is true where a value is not missing, and otherwise false or null."""
    # Polars orders NaN above infinity.
    return values <= _INFINITIES[values.dtype] if values.dtype.is_float() else values.is_not_null()


def replace_columns(rows: pl.DataFrame, columns: Iterable[pl.Series]) -> pl.DataFrame:
    """`rows.with_columns(columns)` without a query."""
    result, indices = rows.clone(), {name: index for index, name in enumerate(rows.columns)}
    for column in columns:
        if column.name in indices:
            result.replace_column(indices[column.name], column)
        else:
            result.hstack([column], in_place=True)
    return result
