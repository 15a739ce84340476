"""Detection of relations between columns that only their extreme values or point masses cause."""

from collections.abc import Collection, Iterable
from itertools import compress

import numpy as np
import polars as pl

from polars_dm.core.columns import col
from polars_dm.core.source import Source
from polars_dm.core.typed_column import TypedColumn
from polars_dm.preprocess.integration.associations import Associations, compute_associations
from polars_dm.preprocess.integration.linear_dependence import LinearEquation
from polars_dm.preprocess.outliers.intervals import fit_intervals
from polars_dm.preprocess.outliers.point_masses import MIN_POPULATION_ROWS, exclude_value, find_point_masses
from polars_dm.stats.moments import compute_moments

type ColumnPair = tuple[str, str]
"""The names of a column and of the column that explains it."""

_MAX_DEVIATIONS = 6.0
_MAX_RESIDUAL_FRACTION = 1e-4


def _build_trimmed_columns(source: Source, names: Iterable[str]) -> list[dict[str, pl.Expr]]:
    """The columns as centered Float64, null where extreme; and again, also null at their point masses.

    A sentinel such as -9999 is an extreme value if it is rare, and a point mass if it is frequent.
    """
    columns = [TypedColumn.from_schema(source.schema, name) for name in sorted(names)]
    trimmed: dict[str, pl.Expr] = {}
    for column, interval in zip(columns, fit_intervals(source, columns, "mad"), strict=True):
        is_extreme = interval.to_expressions().flag_outliers(column, _MAX_DEVIATIONS)
        trimmed[column.name] = pl.when(~is_extreme).then(column.to_float(interval.origin))
    without_masses = {
        columns[index].name: exclude_value(trimmed[columns[index].name], mass)
        for index, mass in find_point_masses(source, columns, list(trimmed.values())).items()
    }
    return [trimmed, trimmed | without_masses] if without_masses else [trimmed]


def find_spurious_pairs(
    source: Source, pairs: Collection[ColumnPair], nominal: set[str], min_r_squared: float
) -> set[ColumnPair]:
    """The `pairs` that explain less than `min_r_squared` of a continuous column's variance once trimmed."""
    if not pairs:
        return set()
    names = {name for pair in pairs for name in pair}
    levels = {name: col(name) for name in sorted(names & nominal)}
    spurious = set()
    variants = _build_trimmed_columns(source, names - nominal)
    for values_by_name, min_row_count in zip(variants, (3, MIN_POPULATION_ROWS), strict=False):
        associations = _compute_trimmed_associations(source, levels | values_by_name, set(levels))
        indices = {name: index for index, name in enumerate(values_by_name)}
        correlations = np.nan_to_num(associations.moments.compute_correlations())
        has_variance = associations.moments.sum_squares.diagonal() != 0
        for name, other in pairs:
            if associations.value_counts[name] >= min_row_count and has_variance[indices[name]]:
                if other in levels:
                    strength = associations.correlation_ratios[other, name].eta
                else:
                    strength = correlations[indices[name], indices[other]]
                if strength**2 < min_r_squared:
                    spurious.add((name, other))
    return spurious


def _compute_trimmed_associations(source: Source, trimmed: dict[str, pl.Expr], nominal: set[str]) -> Associations:
    selected = [values.alias(name) for name, values in trimmed.items()]
    masked = source.pipe(lambda partition: partition.select(selected))
    columns = [TypedColumn.from_schema(masked.schema, name) for name in masked.schema]
    return compute_associations(masked, columns, nominal)


def find_spurious_equations(source: Source, equations: dict[str, LinearEquation]) -> set[str]:
    """The columns whose equation does not hold on the trimmed data."""
    names = {*equations, *(term for equation in equations.values() for term in equation.coefficients)}
    spurious: set[str] = set()
    for values in _build_trimmed_columns(source, names) if equations else []:
        residuals = []
        for name, equation in equations.items():
            terms = [-weight * values[term] for term, weight in equation.coefficients.items()]
            residuals.append(pl.sum_horizontal(values[name], *terms, ignore_nulls=False))
        moments = compute_moments(source, [*residuals, *(values[name] for name in equations)])
        residual_variances, variances = np.split(moments.compute_variance()[0], 2)
        is_spurious = (variances > 0) & (residual_variances > _MAX_RESIDUAL_FRACTION * variances)
        spurious.update(compress(equations, is_spurious))
    return spurious
