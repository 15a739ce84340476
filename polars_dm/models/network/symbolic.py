"""Variable elimination unrolled into scalar arithmetic, for Polars expressions and SQL."""

from collections.abc import Iterable, Sequence
from typing import Any, Protocol

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_dm.core.errors import ExportError
from polars_dm.core.expressions import apply_to_struct
from polars_dm.core.polars_compat import concat_array
from polars_dm.models.network.inference import Factor, InferenceEngine, take_factors

MAX_NATIVE_TERMS = 5_000
MAX_NATIVE_VARIABLES = 100
"""Planning time is quadratic in the number of variables."""

MIN_EXPONENT = -400.0
"""Times the smallest probability, 1e-100, this does not underflow, which is an error in PostgreSQL."""

EXCLUDED_LOG_VALUE = -1e30


class Arithmetic[T](Protocol):
    def bind(self, values: Iterable[T]) -> list[T]: ...
    def build_sum(self, terms: Sequence[T], constant: float) -> T: ...
    def build_maximum(self, values: Sequence[T]) -> T: ...

    def mask_state(self, value: T, code: T, state: int, size: int) -> T:
        """`value` if `code` is `state` or `size` (unobserved), and otherwise `EXCLUDED_LOG_VALUE`."""

    def build_ratio(self, log_value: T, log_maximum: T) -> T:
        """The exponential of their difference, which is clipped at `MIN_EXPONENT`."""

    def build_log_dot_product(self, values: Sequence[T], weights: Sequence[float], offset: T) -> T: ...


class ExpressionArithmetic:
    """Each stage is one Array field of a nested struct, since planning a wide or flat struct is superlinear."""

    def __init__(self) -> None:
        self._stages: list[pl.Expr] = []

    def bind(self, values: Iterable[pl.Expr]) -> list[pl.Expr]:
        values, name = list(values), f"array{len(self._stages)}"
        self._stages.append(concat_array(values).alias(name))
        return [pl.field(name).arr.get(index) for index in range(len(values))]

    def build_array(self, results: Sequence[pl.Expr]) -> pl.Expr:
        """`results`, which refer to bound values, as one self-contained Array expression."""
        first, *rest = self._stages
        return apply_to_struct(pl.struct(first), [*rest, concat_array(results).alias("result")]).struct.field("result")

    def build_sum(self, terms: Sequence[pl.Expr], constant: float) -> pl.Expr:
        return pl.sum_horizontal(terms) + constant if terms else pl.lit(constant, pl.Float64)

    def build_maximum(self, values: Sequence[pl.Expr]) -> pl.Expr:
        return pl.max_horizontal(values)

    def mask_state(self, value: pl.Expr, code: pl.Expr, state: int, size: int) -> pl.Expr:
        return pl.when((code == state) | (code == size)).then(value).otherwise(EXCLUDED_LOG_VALUE)

    def build_ratio(self, log_value: pl.Expr, log_maximum: pl.Expr) -> pl.Expr:
        return (log_value - log_maximum).clip(MIN_EXPONENT).exp()

    def build_log_dot_product(self, values: Sequence[pl.Expr], weights: Sequence[float], offset: pl.Expr) -> pl.Expr:
        return pl.sum_horizontal(value * weight for value, weight in zip(values, weights, strict=True)).log() + offset


def unroll_log_joint[T](
    operation: str, engine: InferenceEngine, arithmetic: Arithmetic[T], codes: Sequence[T], query: int | None
) -> list[T]:
    """`InferenceEngine.compute_log_joint` with pruning, for evidence that may lack any variable."""
    sizes = engine.sizes
    features = {variable for variable, size in enumerate(sizes) if size > 1 and variable != query}
    plan = engine.build_plan(query, features, features, prune=True)
    if plan.cell_count > MAX_NATIVE_TERMS or len(plan.eliminations) > MAX_NATIVE_VARIABLES:
        raise ExportError(
            f"{operation}: summing out missing values in this network takes {plan.cell_count:,} terms over "
            f"{len(plan.eliminations)} variables, but the limits are {MAX_NATIVE_TERMS:,} and {MAX_NATIVE_VARIABLES}. "
            "Use predict, or refit with fewer features or a smaller max_parents or bins."
        )

    def bind_array(values: Iterable[T], shape: Sequence[int]) -> NDArray[Any]:
        return np.fromiter(arithmetic.bind(values), object).reshape(shape)

    def expand_factor(factor: Factor, scope: Sequence[int]) -> NDArray[Any]:
        if len(factor.scope) < len(scope):
            # Broadcasting repeats each value, which is otherwise used once and needs no binding.
            factor = Factor(factor.scope, bind_array(factor.values.flat, factor.values.shape))
        return np.broadcast_to(factor.broadcast(scope), [sizes[member] for member in scope])

    tables, messages = list(map(engine.get_factor, plan.families)), list[Factor]()
    for variable, scope, _ in plan.eliminations:
        incoming, size = take_factors(messages, variable), sizes[variable]
        inner = sorted({variable, *(member for message in incoming for member in message.scope)})
        inner_rest, rest = (tuple(member for member in members if member != variable) for members in (inner, scope))
        # In the arrays below, the last axis is that of `variable`.
        shape = [sizes[member] for member in inner_rest]
        terms = [np.moveaxis(expand_factor(message, inner), inner.index(variable), -1) for message in incoming]
        sums = (
            arithmetic.mask_state(
                arithmetic.build_sum([term.item(cell) for term in terms], 0.0), codes[variable], cell[-1], size
            )
            for cell in np.ndindex(*shape, size)
        )
        log_values = bind_array(sums, [*shape, size])
        maxima = bind_array((arithmetic.build_maximum(list(row)) for row in log_values.reshape(-1, size)), shape)
        ratios = bind_array(
            (
                arithmetic.build_ratio(log_values.item(cell), maxima.item(cell[:-1]))
                for cell in np.ndindex(*shape, size)
            ),
            [*shape, size],
        )
        log_weights = np.zeros([sizes[member] for member in scope])
        for table in take_factors(tables, variable):
            log_weights += table.broadcast(scope)
        weights = np.moveaxis(np.exp(log_weights).clip(1e-100), scope.index(variable), -1)
        axes, outputs = [rest.index(member) for member in inner_rest], []
        for cell in np.ndindex(weights.shape[:-1]):
            key = tuple(cell[axis] for axis in axes)
            outputs.append(arithmetic.build_log_dot_product(list(ratios[key]), weights[cell].tolist(), maxima[key]))
        messages.append(Factor(rest, np.fromiter(outputs, object).reshape(weights.shape[:-1])))
    state_count = 1 if query is None else sizes[query]
    constants = sum((table.values for table in tables), np.zeros(state_count))
    columns = [np.broadcast_to(message.values, state_count) for message in messages]
    return [
        arithmetic.build_sum([column[state] for column in columns], float(constants[state]))
        for state in range(state_count)
    ]
