"""`redundancy` and `drop_redundant`: report and drop the columns that other columns determine."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import polars as pl
import polars.selectors as cs

from polars_dm.core.arrays import TIE_TOLERANCE
from polars_dm.core.columns import Columns, Schema, check_columns_exist, select_columns, select_optional_columns
from polars_dm.core.deferred import defer_report
from polars_dm.core.dtypes import SCALAR
from polars_dm.core.schema import Field
from polars_dm.core.source import Source
from polars_dm.core.step import FittedStep, Step, SummaryRow
from polars_dm.core.typed_column import TypedColumn
from polars_dm.core.validation import check_number
from polars_dm.preprocess.integration.associations import Associations, compute_associations
from polars_dm.preprocess.integration.linear_dependence import LinearEquation, find_equations
from polars_dm.preprocess.integration.spurious_relations import ColumnPair, find_spurious_equations, find_spurious_pairs
from polars_dm.stats.association import compute_f_test_p_value

_SIGNIFICANCE_LEVEL = 0.01
_SCHEMA = pl.Schema(
    dict.fromkeys(["column", "other_column", "measure"], pl.String())
    | dict.fromkeys(["strength", "statistic", "p_value"], pl.Float64())
    | {"rows": pl.Int64(), "equation": pl.String()}
)


def _select_compared_columns(
    operation: str, schema: Schema, columns: Columns, nominal: Columns, reserved: Collection[str] = ()
) -> tuple[list[TypedColumn], set[str]]:
    """The columns to compare, and the names of those that are declared nominal."""
    names = select_columns(operation, schema, columns, SCALAR, reserved)
    selected_columns = [TypedColumn.from_schema(schema, name) for name in names if name not in reserved]
    return selected_columns, select_optional_columns(operation, schema, nominal)


def _format_equation(name: str, equation: LinearEquation) -> str:
    terms = [(weight, f"{abs(weight):.6g} * {other}") for other, weight in equation.coefficients.items()]
    terms += [(equation.intercept, f"{abs(equation.intercept):.6g}")] if equation.intercept else []
    right_side = "".join((" - " if weight < 0 else " + ") + text.removeprefix("1 * ") for weight, text in terms)
    return f"{name} = " + ("-" if right_side[1] == "-" else "") + right_side[3:]


def report_redundancy(source: Source, columns: Columns, nominal: Columns) -> Any:
    selected_columns, declared_nominal = _select_compared_columns(source.operation, source.schema, columns, nominal)

    def compute_report() -> pl.DataFrame:
        associations = compute_associations(source, selected_columns, declared_nominal)
        rows = [
            (name, None, "linear", 1.0, None, None, equation.row_count, _format_equation(name, equation))
            for name, equation in find_equations(source, associations, set(associations.value_counts)).items()
        ]
        report = pl.DataFrame([*rows, *_build_pair_rows(associations)], _SCHEMA, orient="row")
        return report.sort(pl.col("strength").round(10), descending=True, maintain_order=True)

    return defer_report(source, compute_report, _SCHEMA)


def _build_pair_rows(associations: Associations) -> Iterator[tuple[Any, ...]]:
    moments = associations.moments
    correlations, counts = moments.compute_correlations().tolist(), moments.pair_counts.tolist()
    for (i, first), (j, second) in combinations(enumerate(associations.continuous_columns), 2):
        r, row_count = correlations[i][j], int(counts[i][j])
        if not math.isnan(r):
            p_value = compute_f_test_p_value(r * r, 1, row_count)
            yield first.name, second.name, "pearson", abs(r), r, p_value, row_count, None
    for names, result in associations.chi_squared_results.items():
        if result.degrees_of_freedom:
            yield *names, "cramers_v", result.cramers_v, result.statistic, result.p_value, int(result.total), None
    for names, (eta, level_count, value_count) in associations.correlation_ratios.items():
        if level_count > 1 and names[1] not in associations.constant_names:
            p_value = compute_f_test_p_value(eta**2, level_count - 1, value_count)
            yield *names, "correlation_ratio", eta, eta, p_value, int(value_count), None


@dataclass(frozen=True, eq=False)
class FittedDropRedundant(FittedStep, tag="drop_redundant"):
    reasons: dict[str, str]
    """Why each dropped column is redundant."""

    def get_input_fields(self) -> Sequence[Field]:
        return ()

    def transform(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        return frame.drop(cs.by_name(*self.reasons, require_all=False)) if self.reasons else frame

    def list_summary_rows(self) -> Iterable[SummaryRow]:
        return [SummaryRow(name, "dropped", reason) for name, reason in self.reasons.items()]


@dataclass(frozen=True, kw_only=True)
class DropRedundant(Step):
    operation = "drop_redundant"

    columns: Columns
    threshold: float
    target: str | None
    nominal: Columns

    def __post_init__(self) -> None:
        check_number(self.operation, "threshold", self.threshold, 0, 1)

    def get_reserved_columns(self) -> Collection[str]:
        return () if self.target is None else (self.target,)

    def fit(self, source: Source, reserved: Collection[str]) -> FittedStep:
        check_columns_exist(self.operation, source.schema, self.get_reserved_columns())
        columns, nominal = _select_compared_columns(self.operation, source.schema, self.columns, self.nominal, reserved)
        associations = compute_associations(source, columns, nominal)
        if max(associations.value_counts.values(), default=0) < 2:
            return FittedDropRedundant({})
        substitutes = self._find_substitutes(source, associations)
        reasons: dict[str, str] = {}
        kept: set[str] = set()
        for name in (column.name for column in columns):
            substitute_reason = next((reason for other, reason in substitutes.get(name, []) if other in kept), None)
            if name in associations.constant_names or substitute_reason:
                reasons[name] = substitute_reason or "constant"
            else:
                kept.add(name)
        equations = find_equations(source, associations, kept)
        spurious, counts = find_spurious_equations(source, equations), associations.value_counts
        for name, equation in equations.items():
            is_covered = all(self._has_coverage(counts[term], counts[name]) for term in equation.coefficients)
            if is_covered and name not in spurious:
                reasons[name] = _format_equation(name, equation)
        return FittedDropRedundant(reasons)

    def _has_coverage(self, shared_count: float, value_count: float) -> bool:
        """A column with many missing values cannot replace a complete one."""
        return shared_count >= self.threshold * value_count

    def _find_substitutes(self, source: Source, associations: Associations) -> dict[str, list[tuple[str, str]]]:
        """For each column, the columns that could replace it, each with the reason."""
        reasons: dict[ColumnPair, str] = {}
        value_counts = associations.value_counts
        row_count, max_p_value = max(value_counts.values()), _SIGNIFICANCE_LEVEL / max(len(value_counts) - 1, 1)
        # Trimming the tails weakens a true relation too, so trimmed data must reach only threshold squared.
        min_trimmed_r_squared = self.threshold**4 - TIE_TOLERANCE

        def add_if_strong(name: str, other: str, measure: str, r_squared: float, term_count: int, count: float) -> None:
            if count < max(2 * term_count + 1, 3) or not self._has_coverage(count, value_counts[name]):
                return
            # A few rows fit by chance, unless they are the whole table of a nominal column's levels.
            needs_test = measure == "pearson" or count < row_count
            if needs_test and compute_f_test_p_value(r_squared, term_count, count) > max_p_value:
                return
            # Adjusted R squared, since many levels overfit.
            adjusted = 1 - (1 - r_squared) * (count - 1) / (count - term_count - 1) if term_count > 1 else r_squared
            if adjusted >= self.threshold**2 - TIE_TOLERANCE:
                reasons[name, other] = f"repeats {other} ({measure} {math.sqrt(r_squared):.3g})"

        r_squared_matrix = associations.moments.compute_correlations() ** 2
        for i, j in zip(*np.tril(r_squared_matrix >= self.threshold**2 - TIE_TOLERANCE, -1).nonzero(), strict=True):
            names = associations.continuous_columns[i].name, associations.continuous_columns[j].name
            add_if_strong(*names, "pearson", r_squared_matrix[i, j], 1, associations.moments.pair_counts[i, j])
        for (nominal, name), (eta, level_count, shared_count) in associations.correlation_ratios.items():
            if not _is_key(level_count, shared_count):
                add_if_strong(name, nominal, "correlation_ratio", eta**2, level_count - 1, shared_count)
        nominal_names = set(value_counts) - {column.name for column in associations.continuous_columns}
        spurious = find_spurious_pairs(source, reasons, nominal_names, min_trimmed_r_squared)
        for (first, second), result in associations.chi_squared_results.items():
            is_attribute_of_key = _is_key(result.shape[0], result.total) and result.shape[1] < 0.9 * result.shape[0]
            holds_without_rare_levels = associations.taus[first, second] >= min_trimmed_r_squared
            if result.degrees_of_freedom and holds_without_rare_levels and not is_attribute_of_key:
                # Cramér's V is 1 for city and country, but only the city determines the other.
                r_squared = min(result.statistic / result.total / (result.shape[1] - 1), 1)
                add_if_strong(second, first, "cramers_v", r_squared, result.shape[0] - 1, result.total)
        substitutes: dict[str, list[tuple[str, str]]] = {}
        for (name, other), reason in reasons.items():
            if (name, other) not in spurious:
                substitutes.setdefault(name, []).append((other, reason))
        return substitutes


def _is_key(level_count: int, row_count: float) -> bool:
    """Whether a nominal column identifies entities. It cannot replace a new entity's attributes."""
    return level_count > min(max(math.sqrt(row_count), 10), 100)
