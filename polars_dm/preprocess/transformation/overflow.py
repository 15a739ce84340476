"""Detecting overflow in integer arithmetic, where Polars wraps around silently."""

import json
import operator
from collections.abc import Callable, Iterable

import polars as pl

from polars_dm.core.columns import Schema
from polars_dm.core.dtypes import get_integer_range
from polars_dm.core.expressions import raise_where

_OPERATORS: dict[str, Callable[..., pl.Expr]] = {
    "Plus": operator.add,
    "Minus": operator.sub,
    "Mul": operator.mul,
    "Pow": operator.pow,
    "Abs": operator.abs,
}


def check_overflow(expression: pl.Expr, schema: Schema, message: str) -> pl.Expr:
    """`expression` over `schema`, failing with `message` if an integer operation in it overflows."""
    empty = pl.LazyFrame(schema=schema)
    overflows: list[pl.Expr] = []

    def get_dtype(node: pl.Expr) -> pl.DataType:
        return empty.select(node).collect_schema().dtypes()[0]

    def visit_node(node: pl.Expr, is_evaluated: pl.Expr, parent_dtype: pl.DataType | None = None) -> pl.Expr:
        """Add the checks under `node`, for the rows whose CASE branch uses it. Returns it in Float64."""
        operands, actual = node.meta.pop()[::-1], node.to_physical().cast(pl.Float64)
        kind = _get_node_kind(node) if operands else None
        if kind not in _OPERATORS or not _can_wrap(dtype := get_dtype(node), map(get_dtype, operands)):
            masks = [is_evaluated] * len(operands)
            if kind == "Ternary":
                condition = operands[2].cast(pl.Boolean).fill_null(False)
                masks[:2] = is_evaluated & condition, is_evaluated & ~condition
            for operand, mask in zip(operands, masks, strict=True):
                visit_node(operand, mask)
            return actual
        # Sums and products in one dtype are exact modulo its range, so only the outermost needs a check.
        modular_dtype = None if kind in ("Pow", "Abs") else dtype
        approximate = _OPERATORS[kind](*(visit_node(operand, is_evaluated, modular_dtype) for operand in operands))
        if parent_dtype is None or dtype != parent_dtype:
            # Wrapping changes a result by a multiple of the range, far more than Float64 rounding does.
            low, high = get_integer_range(dtype if dtype.is_integer() else pl.Int64())
            overflows.append(is_evaluated & ((approximate - actual).abs() > (high - low) / 2))
        return approximate

    visit_node(expression, pl.lit(True))
    if not overflows:
        return expression
    return pl.when(raise_where(pl.any_horizontal(overflows), pl.lit(message)).is_null()).then(expression)


def _can_wrap(result: pl.DataType, operands: Iterable[pl.DataType]) -> bool:
    """Whether an operation is on integers, or on times and durations in one unit."""
    if (unit := getattr(result, "time_unit", None)) is None:
        return result.is_integer()
    return all(dtype.is_integer() or getattr(dtype, "time_unit", None) == unit for dtype in operands)


def _get_node_kind(node: pl.Expr) -> str | None:
    """The operator at the root of an expression, which Polars exposes only in its JSON form."""
    match json.loads(node.meta.serialize(format="json")):
        case {"Ternary": _}:
            return "Ternary"
        case {"Function": {"function": {"Pow": "Generic"}}}:
            return "Pow"
        case {"BinaryExpr": {"op": str(kind)}} | {"Function": {"function": str(kind) | {"Sql": {"Binary": str(kind)}}}}:
            return kind
    return None
