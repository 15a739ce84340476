"""The displayed part of a tree, as rows that the text, DOT, HTML and chart renderers share."""

import heapq
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_dm.models.tree.export.paths import PathConditions
from polars_dm.models.tree.node_table import NONE, NodeTable
from polars_dm.rules.formatting import format_condition, format_value


class DisplayRow(NamedTuple):
    """A node, or without a `prediction` a placeholder for omitted branches."""

    parent: int
    """The index of the parent's row; `NONE` for the root."""
    depth: int
    condition: str
    prediction: str | None = None
    detail: str = ""
    color_value: float | None = None
    """The class index, or the mean."""
    is_expanded: bool = False
    """Whether the rows of its children follow it."""
    saturation: float = 1.0
    """From 0 if all classes are equally probable to 1 if the prediction is certain."""


def build_display_rows(
    paths: PathConditions, summary: pl.DataFrame, max_nodes: int, max_levels: int
) -> list[DisplayRow]:
    """At most `max_nodes` rows in preorder. `summary` is the result of `summarize_nodes`."""
    table, is_regression = paths.table, "std" in summary.columns
    expanded = _select_expanded_nodes(table, max_nodes)
    statistics = summary.select("prediction", "support", "std" if is_regression else "confidence")
    probabilities = summary["probabilities"].struct.unnest() if _needs_probabilities(table, summary) else None
    rows: list[DisplayRow] = []
    stack = [(0, NONE, 0, "all rows")]
    while stack:
        node, parent, depth, condition = stack.pop()
        if node == NONE:
            rows.append(DisplayRow(parent, depth, condition))
            continue
        prediction, support, metric = statistics.row(node)
        notes, saturation = [f"{_format_number(support)} row{'s' * (support != 1)}"], 1.0
        if metric is not None:
            notes.append(f"std {_format_number(metric)}" if is_regression else _format_percent(metric))
        if table.branches[node] and node not in expanded:
            notes.append(f"{table.subtree_size[node] - 1:,} more nodes")
        if probabilities is not None:
            if table.is_leaf[node]:
                notes += _describe_probabilities(table, probabilities, node)
            saturation = (summary["probability"][node] * probabilities.width - 1) / (probabilities.width - 1)
        label = _format_number(prediction) if is_regression else format_value(prediction)
        style = table.value[node], node in expanded, saturation
        rows.append(DisplayRow(parent, depth, condition, label, ", ".join(notes), *style))
        if node in expanded:
            conditions, first = paths.build_branch_conditions(node), int(table.first_child[node])
            if omitted_count := table.branches[node] - len(expanded[node]):
                stack.append((NONE, len(rows) - 1, depth + 1, f"{omitted_count:,} more branches"))
            for branch in reversed(expanded[node]):
                text = format_condition(paths.simplify_condition(conditions[branch], node), max_levels)
                stack.append((first + branch, len(rows) - 1, depth + 1, text))
    return rows


def _needs_probabilities(table: NodeTable, summary: pl.DataFrame) -> bool:
    """Whether only the shrunk probabilities explain a split or a prediction of the tree."""
    if "probabilities" not in summary.columns or len(table) == 1:
        return False
    leaves = summary.with_columns(parent=table.parent).filter(table.is_leaf)
    has_same_class_siblings = leaves.select("parent", "prediction").is_duplicated().any()
    return has_same_class_siblings or (leaves["confidence"] < 0.5).any()


def _describe_probabilities(table: NodeTable, probabilities: pl.DataFrame, node: int) -> list[str]:
    """A leaf's probability of the minority class of two, or of the predicted class of more.

    With more classes, sibling leaves with the same prediction add the class in which they differ most.
    """
    if probabilities.width == 2:
        class_indices = [int(probabilities[0, 1] <= probabilities[0, 0])]
    else:
        parent, class_indices = table.parent[node], [int(table.value[node])]
        siblings = table.first_child[parent] + np.arange(table.branches[parent])
        siblings = siblings[(table.value[siblings] == table.value[node]) & table.is_leaf[siblings]]
        if len(siblings) > 1:
            ranges = np.ptp(probabilities[siblings].to_numpy(), axis=0)
            ranges[class_indices] = -1
            class_indices.append(int(ranges.argmax()))
    return [
        f"P({format_value(probabilities.columns[index])}) = {min(probabilities[node, index], 0.999):.3g}"
        for index in class_indices
    ]


def _select_expanded_nodes(table: NodeTable, max_nodes: int) -> dict[int, list[int]]:
    """The splits to expand, in descending order of row count, each with the branches to show."""
    max_branches = len(table) if len(table) <= max_nodes else max(max_nodes // 5, 2)
    expanded, capacity, heap = {}, max_nodes - 1, [(0.0, 0)]
    while heap:
        _, node = heapq.heappop(heap)
        first, branch_count = int(table.first_child[node]), int(table.branches[node])
        shown_count = branch_count if branch_count <= max_branches + 1 else max_branches
        size = shown_count + (shown_count < branch_count)
        if 0 < size <= capacity:
            capacity -= size
            row_counts = table.rows[first : first + branch_count]
            expanded[node] = np.sort(np.argsort(-row_counts, kind="stable")[:shown_count]).tolist()
            for branch in expanded[node]:
                heapq.heappush(heap, (-row_counts[branch], first + branch))
    return expanded


def _format_number(number: float) -> str:
    return f"{number:,.0f}" if 1000 <= abs(number) < 1e15 else f"{number:.4g}"


def _format_percent(fraction: float) -> str:
    """A rounded percentage, which is never rounded up to 100%."""
    return "100%" if fraction > 1 - 1e-9 else f"{min(fraction, 0.999):.1%}".replace(".0%", "%")
