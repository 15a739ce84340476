"""The condition of each branch, and the merged conditions on the path to each node."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

from polars_dm.core.conditions import Condition
from polars_dm.models.tree.node_table import NONE
from polars_dm.models.tree.prediction.feature_encoding import EncodedSplits
from polars_dm.rules.algebra import intersect_conditions, simplify_condition


class PathConditions:
    """A tree's splits as conditions on the features' original values. An edge is indexed by its child node."""

    def __init__(self, splits: EncodedSplits) -> None:
        self.splits, self.table, self.inputs = splits, splits.table, splits.inputs
        self._feature_indices = {feature.name: index for index, feature in enumerate(self.inputs)}
        used = self.table.used_features
        self._levels = {i: levels.to_list() for i in used if (levels := self.inputs[i].levels) is not None}
        self._thresholds = {i: values.to_list() for i in used if (values := self.table.cuts[i]) is not None}

    def build_branch_conditions(self, node: int) -> dict[int, Condition]:
        """The condition of each branch. With fractional instances, `NONE` has that of the unroutable rows."""
        table, feature = self.table, int(self.table.feature[node])
        field, items = self.inputs[feature].field, slice(table.split_offset[node], table.split_offset[node + 1])
        keys, missing = table.test_key[items].tolist(), int(self.splits.missing_branch[node])
        branches = [*range(table.branches[node]), *[NONE] * self.splits.uses_fractional_instances]
        if feature not in self._levels:
            bounds = [None, *(self._thresholds[feature][key] for key in keys), None]
            intervals = {branch: (interval,) for branch, interval in enumerate(pairwise(bounds))}
            return {b: Condition(field, intervals.get(b, ()), missing=b == missing) for b in branches}
        levels, unseen = self._levels[feature], int(self.splits.unseen_branch[node])
        groups: dict[int, list[Any]] = {branch: [] for branch in branches}
        if feature in self._thresholds:
            bounds = [0, *(self._thresholds[feature][key] + 1 for key in keys), len(levels)]
            groups |= enumerate(levels[start:stop] for start, stop in pairwise(bounds))
        else:
            for key, branch in zip(keys, table.test_branch[items].tolist(), strict=True):
                groups[branch].append(levels[key])
        groups[unseen] = [level for branch, group in groups.items() if branch != unseen for level in group]
        return {
            branch: Condition(field, levels=tuple(group), negated=branch == unseen, missing=branch == missing)
            for branch, group in groups.items()
        }

    @cached_property
    def edge_conditions(self) -> dict[int, Condition]:
        first_child = self.table.first_child.tolist()
        return {
            first_child[node] + branch: condition
            for node in self.table.branches.nonzero()[0].tolist()
            for branch, condition in self.build_branch_conditions(node).items()
            if branch != NONE
        }

    @cached_property
    def _last_edges(self) -> list[dict[int, int]]:
        """For each node, the last edge of each feature on its path."""
        features = self.table.feature.tolist()
        last_edges: list[dict[int, int]] = [{}]
        for node, parent in enumerate(self.table.parent[1:].tolist(), start=1):
            last_edges.append(last_edges[parent] | {features[parent]: node})
        return last_edges

    @cached_property
    def merged_conditions(self) -> dict[int, Condition]:
        """Each edge's condition, intersected with those of its ancestors on the same feature."""
        parents, features = self.table.parent.tolist(), self.table.feature.tolist()
        merged: dict[int, Condition] = {}
        for edge, condition in self.edge_conditions.items():
            ancestor = self._last_edges[parents[edge]].get(features[parents[edge]])
            merged[edge] = intersect_conditions(merged[ancestor], condition) if ancestor else condition
        return merged

    def iter_path_items[T](self, nodes: Sequence[int], items_by_edge: dict[int, T]) -> Iterator[list[T]]:
        """For each of `nodes`, the items of the edges whose `merged_conditions` form its rule."""
        return ([items_by_edge[edge] for edge in self._last_edges[node].values()] for node in nodes)

    def simplify_condition(self, condition: Condition, node: int | None = None) -> Condition:
        """Simplify for the training data. For a branch of `node`, only missing values at that node count."""
        feature = self._feature_indices[condition.field.name]
        reaches_node = node is None or self.table.missing_branch[node] != NONE
        has_missing = self.inputs[feature].missing_rate > 0 and reaches_node
        return simplify_condition(condition, self._levels.get(feature, ()), has_missing=has_missing)
