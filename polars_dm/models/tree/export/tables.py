"""A tree's nodes, rules and importances as DataFrames, and the reason for each prediction."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_dm.core.arrays import Floats, Ints
from polars_dm.core.conditions import Condition
from polars_dm.models.features import Target
from polars_dm.models.tree.export.paths import PathConditions
from polars_dm.models.tree.node_table import NodeTable
from polars_dm.rules.algebra import merge_conditions
from polars_dm.rules.formatting import format_condition, format_conjunct, format_rule, format_value
from polars_dm.rules.sql import build_predicate


def summarize_nodes(table: NodeTable, target: Target, class_weights: Floats) -> pl.DataFrame:
    """Each node's `prediction` and `support`, and its `confidence` or, for regression, its `std`.

    A tree with shrinkage also has the `probability` of the prediction, and all the `probabilities`.
    """
    if target.task == "regress":
        std = np.where(table.rows > 0, np.sqrt(table.impurity), np.nan)
        return pl.DataFrame({"prediction": table.value, "support": table.rows, "std": std}, nan_to_null=True)
    nodes, scales = table.class_node, class_weights[table.class_index]
    unscaled = table.class_weight / np.where(scales > 0, scales, 1)
    correct = np.bincount(nodes, unscaled * (table.class_index == table.value[nodes]), len(table))
    total = np.bincount(nodes, unscaled, len(table))
    summary = pl.select(
        prediction=target.classes.gather(table.value.astype(np.int64)),
        support=table.rows,
        confidence=pl.Series(correct / np.where(total > 0, total, np.nan), nan_to_null=True),
    )
    if table.shrinkage is None:
        return summary
    probabilities = table.estimate_probabilities(len(target.classes))
    by_class = pl.DataFrame(probabilities, [str(label) for label in target.classes], orient="row")
    return summary.with_columns(probability=probabilities.max(axis=1), probabilities=by_class.to_struct())


def tabulate_nodes(paths: PathConditions, summary: pl.DataFrame) -> pl.DataFrame:
    table = paths.table
    names = pl.Series([*(feature.name for feature in paths.inputs), None], dtype=pl.String)
    conditions = map(paths.simplify_condition, paths.edge_conditions.values(), table.parent[1:].tolist(), strict=True)
    structure = {
        "node": np.arange(len(table)),
        "parent": pl.Series(table.parent).scatter(0, None),
        "depth": table.depth,
        "condition": pl.Series([None, *map(format_condition, conditions)], dtype=pl.String),
        "feature": names.gather(table.feature),
        "is_leaf": table.is_leaf,
    }
    summary = summary.drop("probabilities", strict=False)
    return pl.DataFrame(structure).hstack(summary).with_columns(impurity=table.impurity)


def tabulate_rules(paths: PathConditions, summary: pl.DataFrame) -> pl.DataFrame:
    leaves, merged = np.flatnonzero(paths.table.is_leaf).tolist(), paths.merged_conditions
    texts = {edge: format_conjunct(paths.simplify_condition(condition)) for edge, condition in merged.items()}
    # Gathered strings share their buffers, so a long list of levels is stored once for all its rules.
    predicates = pl.Series(["1 = 1", *map(build_predicate, merged.values())])
    leaf_edges = [edges or [0] for edges in paths.iter_path_items(leaves, {edge: edge for edge in merged})]
    exploded = pl.select(
        leaf=np.repeat(leaves, [len(edges) for edges in leaf_edges]),
        conditions=predicates.gather([*edges for edges in leaf_edges]),
    )
    conditions = exploded.group_by("leaf", maintain_order=True).agg("conditions")["conditions"]
    rules = pl.DataFrame({"leaf": leaves, "rule": list(map(format_rule, paths.iter_path_items(leaves, texts)))})
    return rules.hstack(summary[leaves]).with_columns(conditions)


class _Conjunct(NamedTuple):
    condition: Condition
    text: str

    @classmethod
    def from_condition(cls, condition: Condition) -> _Conjunct:
        return cls(condition, format_conjunct(condition))


def _format_by_column(conjuncts: Sequence[_Conjunct]) -> list[str]:
    """One text per input column, from which several features can derive, as after `one_hot`."""
    if len({conjunct.condition.field.name for conjunct in conjuncts}) == len(conjuncts):
        return [conjunct.text for conjunct in conjuncts]
    return list(map(format_conjunct, merge_conditions(conjunct.condition for conjunct in conjuncts)))


def build_reasons(paths: PathConditions, invert_condition: Callable[[Condition], Condition]) -> pl.Series:
    """For node `n`, the simplified reason at index `2n`, and the exact one, for unseen values, at `2n + 1`."""
    table, simplified, exact = paths.table, {}, {}
    for edge, condition in paths.merged_conditions.items():
        simple = paths.simplify_condition(condition)
        exact[edge] = simplified[edge] = _Conjunct.from_condition(invert_condition(simple))
        if simple is not condition:
            exact[edge] = _Conjunct.from_condition(invert_condition(condition))
    nodes = np.flatnonzero(table.is_leaf | paths.splits.uses_fractional_instances)
    notes = {
        index: [f"{format_value(paths.inputs[index].name)} is missing or new, so its branches are blended"]
        for index in table.used_features
    }
    suffixes = [notes.get(index, []) for index in table.feature[nodes].tolist()]
    texts = np.full((len(table), 2), "", object)
    for variant, conjuncts in enumerate((simplified, exact)):
        rules = zip(paths.iter_path_items(nodes.tolist(), conjuncts), suffixes, strict=True)
        texts[nodes, variant] = [format_rule(_format_by_column(path) + suffix) for path, suffix in rules]
    return pl.Series(texts.ravel().tolist(), dtype=pl.String)


def compute_importances(table: NodeTable, names: list[str]) -> pl.DataFrame:
    """Each feature's normalized total impurity decrease, and its number of splits."""
    impurity, is_split = table.weight * table.impurity, ~table.is_leaf
    decrease = np.maximum(impurity - table.sum_children(impurity), 0)
    split_features = table.feature[is_split]
    return tabulate_importances(names, np.bincount(split_features, decrease[is_split], len(names)), split_features)


def tabulate_importances(names: list[str], gains: Floats, split_features: Ints) -> pl.DataFrame:
    """Each feature's fraction of `gains`, and its count in `split_features`, the most important first."""
    split_counts = np.bincount(split_features, minlength=len(names))
    columns = {"feature": names, "importance": gains / (gains.sum() or 1.0), "tests": split_counts}
    return pl.DataFrame(columns).sort("importance", descending=True, maintain_order=True)
