"""A tree as one SQL expression."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from polars_dm.core.columns import make_temporary_prefix
from polars_dm.core.errors import LimitError
from polars_dm.models.tree.export.paths import PathConditions
from polars_dm.models.tree.node_table import NONE, NodeTable
from polars_dm.models.tree.prediction.fractional import TIE_DECIMALS
from polars_dm.rules.sql import (
    MAX_CHARACTERS,
    build_column_check,
    build_predicate,
    check_identifiers,
    format_literal,
    join_terms,
)

type _Predicates = dict[int, dict[int, str]]
"""SQL predicates by split node and branch."""


class _FactorCase(NamedTuple):
    predicate: str
    value: float
    branch_fraction: float


def build_sql(paths: PathConditions, classes: Sequence[Any]) -> str:
    table, labels = paths.table, [format_literal(label) for label in classes]
    results = [labels[int(value)] if labels else format_literal(value) for value in table.value.tolist()]
    if len(table) == 1:
        return results[0]
    names = [feature.name for feature in paths.inputs]
    used_names = [names[index] for index in table.used_features]
    check_identifiers(used_names, names)
    predicates = {
        node: {
            b: build_predicate(condition, masks_nan=True)
            for b, condition in paths.build_branch_conditions(node).items()
        }
        for node in np.flatnonzero(table.branches).tolist()
    }
    lines, size = ["CASE", build_column_check(used_names)], 0
    for terms, node in _iter_cases(table, predicates):
        size = _check_size(size + sum(map(len, terms)))
        result = "NULL" if node == NONE else results[node]
        lines.append(f"  WHEN {join_terms('AND', terms)} THEN {result}" if terms else f"  ELSE {result}")
    case = "\n".join([*lines, "END"])
    if not paths.splits.uses_fractional_instances:
        return case
    totals = _build_fractional_totals(table, predicates, len(labels))
    return f"COALESCE({case},\n{_build_argmax(totals, labels, names) if labels else totals[0]})"


def _check_size(size: int) -> int:
    if size > MAX_CHARACTERS:
        raise LimitError(
            f"to_sql: this tree needs more than {MAX_CHARACTERS:,} characters of SQL. "
            "Fit a smaller one with max_leaves=, or use predict."
        )
    return size


def _iter_cases(table: NodeTable, predicates: _Predicates) -> Iterator[tuple[list[str], int]]:
    """The predicates of each leaf, with the leaf; `NONE` stands for unroutable rows.

    The first matching case applies, so a split's last branch needs no predicate. The branch that would
    repeat the most text goes last.
    """
    sizes, first_child = table.subtree_size.tolist(), table.first_child.tolist()
    stack: list[tuple[list[str], int]] = [([], 0)]
    while stack:
        terms, node = stack.pop()
        if node not in predicates:
            yield terms, node
            continue
        cases = [(text, NONE if b == NONE else first_child[node] + b) for b, text in predicates[node].items()]
        costs = [len(text) * (1 if child == NONE else sizes[child]) for text, child in cases]
        _, last_child = cases.pop(costs.index(max(costs)))
        stack += [(terms, last_child), *(([*terms, text], child) for text, child in reversed(cases))]


def _build_fractional_totals(table: NodeTable, predicates: _Predicates, class_count: int) -> list[str]:
    """Each class's total under fractional instances: a sum over leaves of one factor per ancestor split."""
    distribution, size = table.compute_distribution(class_count), 0
    terms: list[list[str]] = [[] for _ in range(distribution.width)]
    stack: list[tuple[list[str], int]] = [([], 0)]
    while stack:
        factors, node = stack.pop()
        is_unroutable, first = predicates[node][NONE], int(table.first_child[node])
        # A split's leaves share one factor, so that a multiway split lists its levels once per class.
        cases_by_class: dict[int, list[_FactorCase]] = {}
        for child in range(first, first + table.branches[node]):
            predicate, fraction = predicates[node][child - first], float(table.branch_fraction[child])
            if child in predicates:
                factor = _build_factor([_FactorCase(predicate, 1.0, fraction)], is_unroutable)
                stack.append(([*factors, factor], child))
                size = _check_size(size + len(is_unroutable))
                continue
            for item in range(distribution.offsets[child], distribution.offsets[child + 1]):
                case = _FactorCase(predicate, float(distribution.values[item]), fraction)
                cases_by_class.setdefault(distribution.class_indices[item], []).append(case)
        for class_index, cases in cases_by_class.items():
            terms[class_index].append(join_terms("*", [*factors, _build_factor(cases, is_unroutable)]))
            size = _check_size(size + len(terms[class_index][-1]))
    return [join_terms("+", class_terms) or "0e0" for class_terms in terms]


def _build_factor(cases: Sequence[_FactorCase], is_unroutable: str) -> str:
    """The value of the matching case, or for an unroutable row the sum of values by branch fraction."""
    clauses = " ".join(f"WHEN {case.predicate} THEN {format_literal(case.value)}" for case in cases)
    blended = sum(case.value * case.branch_fraction for case in cases)
    return f"CASE {clauses} WHEN {is_unroutable} THEN {format_literal(blended)} ELSE 0e0 END"


def _build_argmax(totals: Sequence[str], labels: Sequence[str], column_names: Sequence[str]) -> str:
    """A subquery for the first of `labels` with the largest total."""
    prefix = make_temporary_prefix(column_names)
    first_row = f"SELECT 0 AS {prefix}index, {labels[0]} AS {prefix}class, {totals[0]} AS {prefix}total"
    rows = ",\n".join(f"({index}, {labels[index]}, {totals[index]})" for index in range(1, len(labels)))
    rows = first_row + " UNION ALL VALUES " * bool(rows) + rows
    order = f"ROUND({prefix}total, {TIE_DECIMALS}) DESC, {prefix}index"
    return f"(SELECT {prefix}class FROM (\n{rows}\n) AS {prefix}classes ORDER BY {order} LIMIT 1)"
