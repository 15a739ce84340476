"""Hierarchical log-linear models of a contingency table, by iterative proportional fitting."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from numbers import Integral
from typing import ClassVar

import numpy as np
import polars as pl
lazy from scipy.special import chdtrc

from polars_dm.core.arrays import Floats
from polars_dm.core.columns import Columns, select_columns, select_optional_columns
from polars_dm.core.dtypes import DISCRETE, SCALAR
from polars_dm.core.errors import ColumnError, LimitError
from polars_dm.core.expressions import ExpressionBuilder, lookup
from polars_dm.core.progress import show_progress
from polars_dm.core.schema import Field
from polars_dm.core.serialization import check_invariant
from polars_dm.core.source import Source
from polars_dm.core.typed_column import TypedColumn
from polars_dm.core.validation import check_integer, raise_invalid_option
from polars_dm.models.base import Learner, make_unique_name
from polars_dm.models.encoding import CategoricalEncoder, Encoding
from polars_dm.models.features import Feature, check_has_rows
from polars_dm.models.invariants import check_array
from polars_dm.models.staged import StagedModel, StagedPrediction
from polars_dm.stats.aggregation import name_expressions
from polars_dm.stats.counts import count_by_keys

MAX_CELLS = 5_000_000
"""Includes one additional level per column, for its marginal total."""

_MAX_ITERATIONS = 1_000
_CONVERGENCE_TOLERANCE = 1e-11
"""The maximum difference between a fitted and an observed margin, as a fraction of the row count."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LogLinearModel(StagedModel, tag="loglinear"):
    """A log-linear model, as `loglinear_fit` returns it. It predicts the probability of each row's cell."""

    margins: tuple[tuple[str, ...], ...]
    observed: Floats
    """The contingency table, with one axis per column."""
    expected: Floats
    converged: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        indices = [encoder.feature for encoder in self.encoding.categories]
        check_invariant(indices == list(range(len(self.inputs))), "encoding needs a category for each column, in order")
        check_invariant(self.output is None, "output must be null in a log-linear model")
        shape = _get_table_shape(self.encoding.categories)
        check_invariant(_count_cells_with_totals(shape) <= MAX_CELLS, f"shape {shape} exceeds {MAX_CELLS:,} cells")
        for name, table in (("observed", self.observed), ("expected", self.expected)):
            check_array(name, table, shape, "non-negative")
            check_invariant(math.isclose(table.sum(), self.n_rows, rel_tol=1e-6), f"{name} does not sum to n_rows")
        check_invariant((self.expected[self.observed > 0] > 0).all(), "expected is 0 in an observed cell")
        check_invariant(set().union(*self.margins) <= set(self.features), "margins names an unknown column")

    def __repr__(self) -> str:
        terms = " ".join(f"[{', '.join(margin)}]" for margin in self.margins)
        return f"LogLinearModel({terms}: G²={self.g_squared:.6g}, dof={self.dof})"

    @property
    def g_squared(self) -> float:
        """The likelihood-ratio statistic G², or deviance, against the saturated model."""
        observed, expected = self.observed[self.observed > 0], self.expected[self.observed > 0]
        return max(2 * float(observed @ np.log(observed / expected)), 0.0)

    @property
    def chi_squared(self) -> float:
        """Pearson's chi-squared statistic."""
        is_positive = self.expected > 0
        return float((np.square(self.observed - self.expected)[is_positive] / self.expected[is_positive]).sum())

    @property
    def dof(self) -> int:
        """The degrees of freedom: cells minus free parameters, with no adjustment for empty margins."""
        sizes = dict(zip(self.features, self.observed.shape, strict=True))
        terms: set[frozenset[str]] = {frozenset()}
        for margin in self.margins:
            varying = {name for name in margin if sizes[name] > 1}
            terms |= {frozenset(term) for size in range(len(varying)) for term in combinations(varying, size + 1)}
        return self.observed.size - sum(math.prod(sizes[name] - 1 for name in term) for term in terms)

    @property
    def p_value(self) -> float:
        """The probability, under the model, of a G² at least this large."""
        return float(chdtrc(self.dof, self.g_squared)) if self.dof else 1.0

    def cells(self) -> pl.DataFrame:
        """Every combination of levels, with its `observed` and `expected` count and fitted `probability`.

        An output column whose name collides with an input column gets an underscore suffix.

        Examples
        --------
        >>> frame = pl.DataFrame({"a": ["x", "x", "y", "y"], "b": [True, True, True, False]})
        >>> frame.dm.loglinear_fit().cells().rows()[:2]
        [('x', False, 0, 0.5, 0.125), ('x', True, 2, 1.5, 0.375)]
        """
        level_indices = np.unravel_index(np.arange(self.observed.size), self.observed.shape)
        keys = {
            feature.name: encoder.levels.extend_constant(None, 1).gather(indices).cast(feature.field.dtype)
            for feature, encoder, indices in zip(self.inputs, self.encoding.categories, level_indices, strict=True)
        }
        observed, expected = self.observed.ravel().astype(np.int64), self.expected.ravel()
        statistics = {"observed": observed, "expected": expected, "probability": expected / self.n_rows}
        return pl.DataFrame(keys | {make_unique_name(name, keys): values for name, values in statistics.items()})

    @cached_property
    def _probability_table(self) -> pl.Series:
        """The flattened cell probabilities, with the marginal total appended along each axis."""
        table = self.expected / self.n_rows
        for axis in range(table.ndim):
            table = np.concatenate([table, table.sum(axis=axis, keepdims=True)], axis=axis)
        return pl.Series(table.ravel())

    def _build_stages(
        self, builder: ExpressionBuilder, columns: Sequence[TypedColumn], proba: bool
    ) -> StagedPrediction:
        # An unseen value is marginalized out: its code selects the total over its column.
        shape = self.observed.shape
        codes = [
            encoder.encode_levels(columns).fill_null(size)
            for encoder, size in zip(self.encoding.categories, shape, strict=True)
        ]
        (cell_index,) = builder.bind([_build_cell_index(codes, [size + 1 for size in shape])])
        return StagedPrediction(lookup(self._probability_table, cell_index))


@dataclass(frozen=True, kw_only=True)
class LogLinearLearner(Learner):
    operation: ClassVar[str] = "loglinear_fit"

    columns: Columns = None
    margins: int | Sequence[str | Sequence[str]] = 1
    exclude: Columns = None

    def __post_init__(self) -> None:
        if isinstance(self.margins, Integral):
            check_integer(self.operation, "margins", self.margins, 0)
        elif not _is_list(self.margins) or not all(
            isinstance(margin, str) or (_is_list(margin) and all(isinstance(name, str) for name in margin))
            for margin in self.margins  # type: ignore[union-attr]
        ):
            expected = 'an order, or a list such as [["a", "b"], "c"]'
            raise_invalid_option(self.operation, "margins", self.margins, expected)

    def fit(self, source: Source, reserved: Collection[str]) -> LogLinearModel:
        names = self._select_columns(source, reserved)
        columns = [TypedColumn.from_schema(source.schema, name) for name in names]
        margins = self._resolve_margins(names)
        keys = name_expressions("key", [column.to_levels() for column in columns])
        # The first rows reveal most oversized tables before the full count.
        sizes = source.aggregate(lambda partition: partition.head(10_000).select(**keys).select(pl.all().n_unique()))
        self._check_size(names, sizes.max().row(0))
        (cells,) = count_by_keys(source, [keys])
        row_count = int(cells["count"].sum())
        check_has_rows(self.operation, row_count, None)
        encoders = [
            CategoricalEncoder.from_counts(index, cells.group_by(level=key).agg(pl.col("count").sum()))
            for index, key in enumerate(keys)
        ]
        shape = _get_table_shape(encoders)
        self._check_size(names, shape)
        key_columns = [TypedColumn.from_schema(cells.schema, key) for key in keys]
        cell_index = _build_cell_index([encoder.encode_levels(key_columns).fill_null(0) for encoder in encoders], shape)
        observed = np.zeros(shape)
        observed.flat[cells.select(cell_index).to_series().to_numpy()] = cells["count"].to_numpy()
        features = [_build_nominal_feature(*pair, row_count) for pair in zip(columns, encoders, strict=True)]
        summed_axes = [tuple(index for index, name in enumerate(names) if name not in margin) for margin in margins]
        expected, converged = _fit_proportions(observed, summed_axes)
        return LogLinearModel(
            inputs=tuple(features),
            output=None,
            n_rows=row_count,
            margins=margins,
            encoding=Encoding((), tuple(encoders)),
            observed=observed,
            expected=expected,
            converged=converged,
        )

    def _select_columns(self, source: Source, reserved: Collection[str]) -> list[str]:
        constraint = DISCRETE if self.columns is None else SCALAR
        excluded = select_optional_columns(self.operation, source.schema, self.exclude)
        selected = select_columns(self.operation, source.schema, self.columns, constraint, reserved)
        names = [name for name in selected if name not in excluded]
        if not names:
            raise ColumnError(
                "loglinear_fit: no column is categorical. Bin the numeric columns, or list integer codes in columns=."
            )
        return names

    def _resolve_margins(self, names: list[str]) -> tuple[tuple[str, ...], ...]:
        if not isinstance(self.margins, Sequence):
            return tuple(combinations(names, min(self.margins, len(names))))
        margins = tuple((margin,) if isinstance(margin, str) else tuple(margin) for margin in self.margins)
        for name in (name for margin in margins for name in margin if name not in names):
            raise ColumnError(f"loglinear_fit: margins names {name!r}, which is not among the columns {names}.")
        return margins

    def _check_size(self, names: list[str], shape: Sequence[int]) -> None:
        if _count_cells_with_totals(shape) > MAX_CELLS:
            raise LimitError(
                f"loglinear_fit: with its totals the table has more than the limit of {MAX_CELLS:,} cells. "
                f"Choose fewer columns, or bin {names[np.argmax(shape)]!r}, which has the most levels."
            )


def _build_nominal_feature(column: TypedColumn, encoder: CategoricalEncoder, row_count: int) -> Feature:
    levels = encoder.levels.drop_nulls()
    missing_rate = (row_count - float(encoder.rows[: len(levels)].sum())) / row_count
    return Feature(Field(column.name, column.dtype, "nominal"), missing_rate, levels=levels)


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple)


def _get_table_shape(encoders: Sequence[CategoricalEncoder]) -> tuple[int, ...]:
    """The level count of each column. An all-null column has one level."""
    return tuple(max(len(encoder.levels), 1) for encoder in encoders)


def _count_cells_with_totals(shape: Sequence[int]) -> int:
    return math.prod(size + 1 for size in shape)


def _build_cell_index(codes: Sequence[pl.Expr], shape: Sequence[int]) -> pl.Expr:
    return pl.sum_horizontal(code.cast(pl.Int64) * math.prod(shape[axis + 1 :]) for axis, code in enumerate(codes))


def _fit_proportions(observed: Floats, summed_axes: Sequence[tuple[int, ...]]) -> tuple[Floats, bool]:
    """Iterative proportional fitting from a uniform table. Return the table and whether it converged."""
    row_count = observed.sum()
    expected = np.full(observed.shape, row_count / observed.size)
    observed_margins = [observed.sum(axis=axes, keepdims=True) for axes in summed_axes]
    with show_progress("loglinear_fit", None, "iterations") as advance:
        for _ in range(_MAX_ITERATIONS):
            max_error = 0.0
            for axes, margin in zip(summed_axes, observed_margins, strict=True):
                fitted = expected.sum(axis=axes, keepdims=True)
                max_error = max(max_error, np.abs(fitted - margin).max())
                expected *= margin / np.where(fitted > 0, fitted, 1)
            if max_error <= _CONVERGENCE_TOLERANCE * row_count:
                return expected, True
            advance(1)
    return expected, False
