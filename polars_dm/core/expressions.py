"""Building blocks of Polars expressions, including intermediate values that are evaluated once."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import batched

import polars as pl

from polars_dm.core.polars_compat import concat_array

type Stage = pl.Expr | Sequence[pl.Expr]
"""One or more named expressions, which refer to the fields of earlier stages by `pl.field`."""

# Polars resolves the dtype of a nested expression again at each depth, so long chains are nested as a tree.
_MAX_CHAINED_STAGES = 4
# Planning each reference to a field takes time in proportion to the width of the struct.
_MAX_STAGE_FIELDS = 100


def _chain_stages(struct: pl.Expr, stages: Sequence[Stage]) -> pl.Expr:
    for stage in stages:
        struct = struct.struct.with_fields(stage)
    return struct


def apply_to_struct(struct: pl.Expr, stages: Sequence[Stage]) -> pl.Expr:
    """Add the fields of each of `stages` to `struct`, in order, as one elementwise expression of any length."""
    if len(stages) <= _MAX_CHAINED_STAGES:
        return _chain_stages(struct, stages)
    groups = batched(stages, math.ceil(len(stages) / _MAX_CHAINED_STAGES), strict=False)
    nested = [apply_to_struct(pl.field("inner"), group).alias("inner") for group in groups]
    return apply_to_struct(pl.struct(inner=struct), nested).struct.field("inner")


def apply_to_frame(frame: pl.LazyFrame, name: str, struct: pl.Expr, stages: Sequence[Stage]) -> pl.LazyFrame:
    """Add `apply_to_struct(struct, stages)` as the column `name`. It is planned in linear time."""
    frame = frame.with_columns(struct.alias(name))
    for stage in stages:
        frame = frame.with_columns(pl.col(name).struct.with_fields(stage))
    return frame


def bind_expressions(*stages: Mapping[str, pl.Expr], result: pl.Expr) -> pl.Expr:
    """Evaluate each value of `stages` once. Later stages and `result` refer to it by `pl.field(name)`."""
    first, *rest = (
        [value.alias(name) for name, value in stage.items()] for stage in (*stages, {"result": result}) if stage
    )
    # Nested structs with list fields make Polars panic within groups, so these short chains stay flat.
    return _chain_stages(pl.struct(first), rest).struct.field("result")


class ExpressionBuilder:
    """Collects intermediate expressions under generated names, so that each is evaluated once.

    They become columns whose names start with `column_prefix` (`build_frame`) or, without a prefix, struct
    fields inside one expression (`build_expression`).
    """

    def __init__(self, column_prefix: str | None = None) -> None:
        self._prefix, self._in_struct = column_prefix or "stage", column_prefix is None
        self._stages: list[dict[str, pl.Expr]] = []

    def bind(self, values: Iterable[pl.Expr]) -> list[pl.Expr]:
        """Add `values`, which must share a dtype, as one stage, and return a reference to each."""
        values = list(values)
        if self._in_struct and len(values) > _MAX_STAGE_FIELDS:
            (array,) = self.bind([concat_array(values)])
            return [array.arr.get(index) for index in range(len(values))]
        stage = {f"{self._prefix}{len(self._stages)}_{index}": value for index, value in enumerate(values)}
        if stage:
            self._stages.append(stage)
        return [pl.field(name) if self._in_struct else pl.col(name) for name in stage]

    def build_frame(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        for stage in self._stages:
            frame = frame.with_columns(**stage)
        return frame

    def build_expression(self, result: pl.Expr) -> pl.Expr:
        return bind_expressions(*self._stages, result=result)


def aggregate_once(values: pl.Expr, aggregate: pl.Expr) -> pl.Expr:
    """Evaluate `values` once and return the list `aggregate`, which refers to them as `pl.element()`.

    Explode the result: `list.get` beside a full column would copy the list for every row.
    """
    return values.implode().list.eval(aggregate)


def aggregate_list(values: pl.Expr, aggregate: pl.Expr) -> pl.Expr:
    """Evaluate `values` once and return the scalar `aggregate`, in which `pl.element()` is one list of them."""
    # Outside `list.eval`, the streaming engine would copy a bound list for every row, or fail within groups.
    return aggregate_once(values.implode(), aggregate).explode().first()


def divide(dividend: pl.Expr, divisor: pl.Expr, like: pl.Expr | None = None) -> pl.Expr:
    """Correctly rounded division. Polars multiplies by the reciprocal of a scalar divisor, so 49 / 49 < 1.

    `like` is a cheaper expression that is non-null wherever `dividend` is.
    """
    return dividend / (divisor + (dividend if like is None else like).is_null().cast(pl.Float64))


def cast_to_string(values: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Convert `values` of any scalar `dtype` to strings, without loss."""
    if isinstance(dtype, pl.Duration):
        return values.dt.to_string("polars")
    return values.dt.to_string() if dtype == pl.Time else values.cast(pl.String)


def raise_where(condition: pl.Expr, message: pl.Expr) -> pl.Expr:
    """Null Int8 values, unless `condition` holds for a row. Then the query fails with that row's `message`.

    A failing cast is the only error that a plan without Python can raise, and it quotes its input.
    `translate_query_errors` turns it into a `DataError`.
    """
    return pl.when(condition).then(pl.lit("<DataError>") + message + pl.lit("</DataError>")).cast(pl.Int8)


def lookup(table: pl.Series, index: pl.Expr) -> pl.Expr:
    """`table[index]`, in the only form that streams and allows predicate pushdown."""
    return pl.lit(table).implode().list.get(index, null_on_oob=True)
