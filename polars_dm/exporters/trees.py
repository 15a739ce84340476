"""Decision trees as nested `CASE` expressions."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from polars_dm.models.tree.export.paths import PathConditions
from polars_dm.models.tree.export.probabilities import compute_data_weights, compute_node_probabilities
from polars_dm.models.tree.model import Tree
from polars_dm.models.tree.node_table import NONE
from polars_dm.models.tree.prediction.fractional import TIE_DECIMALS
from polars_dm.sql.query import Query
from polars_dm.sql.registry import SqlPrediction, export_model
from polars_dm.sql.values import lookup_values, match_condition

_MAX_NESTED_SUMS = 8


def _build_predicates(query: Query, paths: PathConditions, node: int) -> dict[int, str]:
    conditions = paths.build_branch_conditions(node)
    return {branch: match_condition(query, condition) for branch, condition in conditions.items()}


def build_tree_case(query: Query, paths: PathConditions, results: Sequence[str], node: int = 0) -> str:
    """`results` of the leaf below `node` that a row reaches, or of the split that cannot route it.

    The largest subtree continues its parent's `CASE`, so the nesting depth is logarithmic in the node count.
    """
    table, cases = paths.table, []
    while table.branches[node]:
        predicates, first = _build_predicates(query, paths, node), int(table.first_child[node])
        largest = int(table.subtree_size[first : first + table.branches[node]].argmax())
        cases += [
            (predicate, results[node] if branch == NONE else build_tree_case(query, paths, results, first + branch))
            for branch, predicate in predicates.items()
            if branch != largest
        ]
        node = first + largest
    return query.build_case(cases, results[node])


def _blend_leaves(query: Query, paths: PathConditions, class_count: int) -> list[str]:
    """Each class's total, or the value, when a row that a split cannot route takes all its branches."""
    table, distribution = paths.table, paths.table.compute_distribution(class_count)
    totals: dict[int, dict[int, str]] = {}
    for node in reversed(range(len(table))):
        if table.is_leaf[node]:
            items = slice(*distribution.offsets[node : node + 2])
            values = map(query.format_literal, distribution.values[items])
            totals[node] = dict(zip(distribution.class_indices[items].tolist(), values, strict=True))
            continue
        predicates, terms = _build_predicates(query, paths, node), dict[int, list[str]]()
        # Bound, so that a multiway split lists its levels once.
        is_unroutable = query.bind(predicates[NONE]) if table.branches[node] > 2 else predicates[NONE]
        for branch in range(table.branches[node]):
            child = int(table.first_child[node]) + branch
            fraction = query.format_literal(table.branch_fraction[child])
            factor = query.build_case([(predicates[branch], "1"), (is_unroutable, fraction)], "0")
            for class_index, total in totals.pop(child).items():
                terms.setdefault(class_index, []).append(f"{factor} * {total}")
        totals[node] = {class_index: query.build_sum(products) for class_index, products in terms.items()}
        if table.depth[node] % _MAX_NESTED_SUMS == _MAX_NESTED_SUMS - 1:
            totals[node] = {class_index: query.bind(total) for class_index, total in totals[node].items()}
    return [query.bind(query.dialect.cast_to_double(totals[0].get(index, "0"))) for index in range(distribution.width)]


@export_model.register
def export_tree(model: Tree, query: Query, proba: bool) -> SqlPrediction:
    table, paths, class_count = model.table, model._paths, len(model.classes)
    values = table.value.astype(np.int64) if class_count else table.value
    is_fractional = model.options.uses_fractional_instances and len(table) > 1
    if not (proba or is_fractional):
        prediction = build_tree_case(query, paths, list(map(query.format_literal, values)))
        return SqlPrediction(prediction if class_count else query.dialect.cast_to_double(prediction))
    node = query.bind(build_tree_case(query, paths, list(map(str, range(len(table))))))

    def lookup_leaf(values: np.ndarray) -> str:
        return lookup_values(query, node, pl.Series(values).set(pl.Series(~table.is_leaf), None))

    prediction = lookup_leaf(values)
    probabilities = list(map(lookup_leaf, compute_node_probabilities(table, class_count).T)) if proba else []
    if not is_fractional:
        return SqlPrediction(prediction, probabilities)
    totals = _blend_leaves(query, paths, class_count)
    blended = query.build_argmax(totals, absolute=10.0**-TIE_DECIMALS / 2) if class_count else totals[0]
    weight = query.bind(lookup_values(query, node, compute_data_weights(table)))
    probabilities = [
        f"COALESCE({probability}, (1 - {weight}) / {class_count} + {weight} * {total})"
        for probability, total in zip(probabilities, totals, strict=False)
    ]
    return SqlPrediction(f"COALESCE({prediction}, {blended})", probabilities)
