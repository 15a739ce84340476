"""Python computations that are deferred until a lazy query is collected."""

from collections.abc import Callable
from typing import Any

import polars as pl

from polars_dm.core.columns import Schema
from polars_dm.core.parallel import choose_engine
from polars_dm.core.polars_compat import defer_query
from polars_dm.core.source import Source, as_source
from polars_dm.core.step import Step


def defer_report(source: Source, compute: Callable[[], pl.DataFrame], schema: Schema) -> Any:
    """The result of `compute`: a LazyFrame of `schema` if `source` is lazy, and otherwise a DataFrame."""
    return defer_query(compute, schema) if source.is_lazy else compute()


def defer_map(
    source: Source,
    query: pl.LazyFrame,
    function: Callable[[pl.DataFrame], pl.DataFrame],
    get_schema: Callable[[], pl.Schema],
) -> Any:
    """`function` of the result of `query`: a LazyFrame if `source` is lazy, and otherwise a DataFrame."""
    if source.is_lazy:
        return query.map_batches(function, schema=get_schema())
    return function(query.collect(engine=choose_engine()))


def defer_fit_transform(step: Step, frame: pl.LazyFrame, schema: Schema) -> pl.LazyFrame:
    """`Step.apply_inline` for a step that fits in Python. It buffers `frame`; `schema` is the result's."""
    return frame.map_batches(
        lambda rows: step.fit_transform(as_source(step.operation, rows)).get_frame(), schema=dict(schema)
    )
