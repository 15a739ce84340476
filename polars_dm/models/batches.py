"""Running a NumPy function on each batch of a streaming query."""

from collections.abc import Callable
from functools import partial

import polars as pl

from polars_dm.core.arrays import Floats

type BatchFunction = Callable[[pl.DataFrame], Floats]


def map_feature_batches(
    frame: pl.LazyFrame, name: str, features: pl.Expr, function: BatchFunction, output_count: int
) -> tuple[pl.LazyFrame, list[pl.Expr]]:
    """`frame` with the temporary column `name`, and an expression for each output of `function`.

    `function` maps the fields of the struct `features` to an array of shape (`output_count`, rows).
    """
    if not output_count:
        return frame, []
    dtype = pl.Struct({str(index): pl.Float64 for index in range(output_count)})
    outputs = features.map_batches(partial(_apply_function, function), dtype, is_elementwise=True)
    return frame.with_columns(outputs.alias(name)), [pl.col(name).struct.field(field.name) for field in dtype.fields]


def _apply_function(function: BatchFunction, batch: pl.Series) -> pl.Series:
    outputs = function(batch.struct.unnest())
    return pl.DataFrame({str(index): values for index, values in enumerate(outputs)}).to_struct()
