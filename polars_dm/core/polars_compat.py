"""Every call to an unstable or private Polars API, so that a Polars upgrade changes one module."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

import numpy as np
import polars as pl
from polars.io.plugins import register_io_source
lazy from polars.io._expand_paths import _expand_paths

from polars_dm.core.columns import col
from polars_dm.core.parallel import choose_engine, is_polars_worker, set_thread_role


def iter_batches(frame: pl.LazyFrame, batch_rows: int | None = None) -> Iterator[pl.DataFrame]:
    """Stream a query's result in order. An empty result has no batch."""
    if choose_engine() == "in-memory":
        result = frame.collect(engine="in-memory")
        yield from result.iter_slices(batch_rows or max(result.height, 1))
        return
    iterator = iter(frame.collect_batches(chunk_size=batch_rows))
    while (batch := call_blocking(lambda: next(iterator, None))) is not None:
        yield batch


def defer_query(compute: Callable[[], pl.DataFrame], schema: Mapping[str, pl.DataType]) -> pl.LazyFrame:
    """A query that calls `compute` each time that it is collected."""
    return pl.defer(set_thread_role("io_source")(compute), schema=dict(schema))


def call_blocking[T](function: Callable[[], T]) -> T:
    """Call a `function` that blocks until another thread has run a Polars query.

    A Polars worker delegates the call to an IO source: while it collects that, it keeps running Polars' jobs.
    """
    if not is_polars_worker():
        return function()
    outcome: Future[T] = Future()

    def store_outcome() -> pl.DataFrame:
        try:
            outcome.set_result(function())
        except BaseException as error:
            outcome.set_exception(error)
        return pl.DataFrame({"done": [True]})

    defer_query(store_outcome, {"done": pl.Boolean()}).collect(engine=choose_engine())
    return outcome.result()


def scan_batches(
    read: Callable[[Sequence[str]], Iterator[pl.DataFrame]], schema: pl.Schema, name: str | None = None
) -> pl.LazyFrame:
    """A query over the batches that `read` yields for the projected columns; `explain` shows `name`."""

    def read_batches(
        columns: list[str] | None, predicate: pl.Expr | None, row_limit: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        for batch in read(list(schema) if columns is None else columns):
            if row_limit is not None:
                batch = batch.head(row_limit)
                row_limit -= batch.height
            yield batch if predicate is None else batch.filter(predicate)
            if row_limit == 0:
                return

    return register_io_source(read_batches, schema=schema, explain_name=name)


def pipe_with_dtype(expr: pl.Expr, build: Callable[[pl.Expr, pl.DataType], pl.Expr]) -> pl.Expr:
    """Build an expression once its input's dtype is known, when the query is planned."""
    return expr.pipe_with_dtype(build)


def replace_columns(
    expressions: Sequence[pl.Expr], names: Iterable[str], build: Callable[[str], pl.Expr]
) -> tuple[list[pl.Expr], list[str]]:
    """`expressions` with `build(name)` in place of each column among `names`, and the names that occurred.

    Polars cannot rewrite an expression, but its serialized form contains that of each operand verbatim.
    """
    names_by_bytes = {col(name).meta.serialize(): name for name in names}
    pattern, replacements = re.compile(b"|".join(map(re.escape, names_by_bytes)) or b"(?!)"), dict[str, bytes]()

    def replace_match(match: re.Match[bytes]) -> bytes:
        if (name := names_by_bytes[match[0]]) not in replacements:
            replacements[name] = build(name).meta.serialize()
        return replacements[name]

    results = [pl.Expr.deserialize(pattern.sub(replace_match, value.meta.serialize())) for value in expressions]
    # `list.filter` refers to its elements by the empty name.
    assert {*result.meta.root_names() for result in results} <= {""}, "an expression still reads a column"
    return results, list(replacements)


def calls_python(expression: pl.Expr) -> bool:
    """Whether `expression` has a Python function that runs on the data."""
    return b"\x81\xb1AnonymousFunction" in expression.meta.serialize()


def find_interval_index(values: pl.Expr, edges: pl.Series) -> pl.Expr:
    """The number of the ascending `edges` that are less than each value. NaN must already be null."""
    # Polars infers the dtype of a list from its first edge, which may be too narrow for 128-bit values.
    breaks = edges if edges.dtype in (pl.Int128, pl.UInt128) else edges.to_list()
    return values.bin_intervals(breaks, labels=False, right_closed=True)


def expand_glob(pattern: str, storage_options: dict[str, Any] | None) -> list[str]:
    """The paths or URLs that a Polars scan of `pattern` would read, in its order."""
    return _expand_paths(pattern, storage_options=storage_options).collect(engine=choose_engine()).to_series().to_list()


def has_python_source(frame: pl.LazyFrame) -> bool:
    return "PYTHON SCAN" in frame.explain(optimized=False)


def is_plain_scan(frame: pl.LazyFrame) -> bool:
    """Whether `frame` only selects columns of a DataFrame, or of Parquet or IPC files."""
    plan = frame.explain()
    return bool(re.match(r"(simple π .*\s+)?(DF \[|(Parquet|Ipc) SCAN)", plan)) and "SELECTION:" not in plan


def scan_arrow_dataset(dataset: Any) -> pl.LazyFrame:
    # pyarrow compares NaN differently from Polars, so it must not evaluate the filters.
    return pl.scan_pyarrow_dataset(dataset, allow_pyarrow_filter=False)


def get_string_views(chunk: pl.Series) -> np.ndarray:
    """The 16-byte Arrow views of a String series of one chunk, as read-only uint64 (rows, 2), without a copy."""
    array = chunk.to_arrow(compat_level=pl.CompatLevel.newest())
    views = np.frombuffer(array.buffers()[1], np.uint64, 2 * len(array), 16 * array.offset).reshape(-1, 2)
    views.setflags(write=False)
    return views


def concat_array(values: Iterable[pl.Expr]) -> pl.Expr:
    """The columns `values` as one Array column."""
    return pl.concat_arr(values)


def build_row_index() -> pl.Expr:
    return pl.row_index()


def matches_dtype(values: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """A Boolean scalar: whether `values` has `dtype` when the query is planned."""
    return pl.dtype_of(values).matches(pl.selectors.by_dtype(dtype))


def get_extension_storage(values: pl.Expr, dtype: Any) -> tuple[pl.Expr, pl.DataType]:
    """The underlying values and dtype of a column with an extension `dtype`."""
    return values.ext.storage(), dtype.ext_storage()
