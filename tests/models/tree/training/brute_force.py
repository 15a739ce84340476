"""Checking every node of a fitted tree against every possible split, in plain Python."""

import math
from collections import Counter
from itertools import combinations, pairwise

import polars as pl


def compute_total_impurity(rows, criterion):
    """`rows` are (features, target, weight)."""
    weight = sum(w for _, _, w in rows)
    if not rows:
        return 0.0
    if criterion == "variance":
        mean = sum(y * w for _, y, w in rows) / weight
        return sum(w * (y - mean) ** 2 for _, y, w in rows)
    by_class = Counter()
    for _, y, w in rows:
        by_class[y] += w
    if criterion == "gini":
        return weight - sum(w * w for w in by_class.values()) / weight
    return -sum(w * math.log2(w / weight) for w in by_class.values())


def enumerate_groupings(values, is_ordered, nominal_split):
    """Every grouping of `values` that a split can make, lowest threshold first."""
    missing = [None] * (None in values)
    present = sorted(values - {None})
    if is_ordered:
        for size in range(1, len(present) + 1):
            if size < len(present) or missing:
                yield [present[:size], present[size:] + missing]
            if size < len(present) and missing:
                yield [present[:size] + missing, present[size:]]
    elif nominal_split == "multiway":
        if len(values) > 1:
            yield [[value] for value in values]
    else:
        sizes = range(1, len(present) + 1) if nominal_split == "subset" else [1]
        lefts = [
            [*subset, *extra] for size in sizes for subset in combinations(present, size) for extra in ([], missing)
        ]
        for left in [*lefts, missing]:
            if 0 < len(left) < len(values):
                yield [left, [value for value in values if value not in left]]


def extract_rows(frame, tree, weight=None):
    """Ordered values are physical values or level indices, as the tree's thresholds are."""
    columns = []
    for feature in tree.inputs:
        series = frame[feature.name]
        series = series.fill_nan(None) if series.dtype.is_float() else series
        is_categorical = tree.table.cuts[len(columns)] is None
        columns.append((series if is_categorical else series.to_physical()).to_list())
    weights = [1.0] * frame.height if weight is None else frame[weight].to_list()
    return [
        row
        for row in zip(zip(*columns, strict=True), frame[tree.target], weights, strict=True)
        if row[1] is not None and row[2]
    ]


def find_branch(tree, node, value):
    table, feature = tree.table, tree.table.feature[node]
    if value is None:
        return table.missing_branch[node]
    value_range = slice(table.split_offset[node], table.split_offset[node + 1])
    if table.cuts[feature] is None:
        levels = tree.inputs[feature].levels.gather(table.test_key[value_range]).to_list()
        return table.test_branch[value_range][levels.index(value)]
    return sum(value > threshold for threshold in table.cuts[feature].gather(table.test_key[value_range]))


def assert_splits_are_optimal(tree, frame, weight=None):
    """Assert that each node has the best split. Ties go to the first column and the lowest threshold."""
    table, options = tree.table, tree.options
    pending = [(0, extract_rows(frame, tree, weight))]
    while pending:
        node, rows = pending.pop()
        assert table.rows[node] == len(rows)
        if not rows:
            continue
        parent_impurity = compute_total_impurity(rows, options.criterion)
        candidates = []
        may_split = len({y for _, y, _ in rows}) > 1 and table.depth[node] < options.depth_limit
        for feature in range(len(tree.inputs) if may_split else 0):
            for groups in enumerate_groupings(
                {x[feature] for x, _, _ in rows}, table.cuts[feature] is not None, options.nominal_split
            ):
                children = [[row for row in rows if row[0][feature] in group] for group in map(set, groups)]
                if sum(len(child) >= options.min_leaf for child in children) >= 2:
                    gain = parent_impurity - sum(compute_total_impurity(child, options.criterion) for child in children)
                    candidates.append((gain, feature, groups))
        assert bool(table.branches[node]) == bool(candidates), f"node {node}"
        if not candidates:
            _check_prediction(tree, node, rows)
            continue
        best_gain = max(gain for gain, _, _ in candidates)
        _, feature, groups = next(
            candidate for candidate in candidates if candidate[0] >= best_gain - 1e-10 * parent_impurity
        )
        assert table.feature[node] == feature, f"node {node}"
        children = [[] for _ in range(table.branches[node])]
        for row in rows:
            children[find_branch(tree, node, row[0][feature])].append(row)
        gain = parent_impurity - sum(compute_total_impurity(child, options.criterion) for child in children)
        assert gain >= best_gain - 1e-9 * parent_impurity, f"node {node}"
        if table.cuts[feature] is not None:
            assert [{x[feature] for x, _, _ in child} for child in children] == [set(group) for group in groups]
            _check_midpoint(tree, node, groups)
        pending += enumerate(children, start=table.first_child[node])


def _check_prediction(tree, node, rows):
    if tree.options.task == "regress":
        mean = sum(y * w for _, y, w in rows) / sum(w for _, _, w in rows)
        assert math.isclose(tree.table.value[node], mean, rel_tol=1e-9, abs_tol=1e-12)
        return
    weights = [sum(w for _, y, w in rows if y == label) for label in tree.classes]
    assert tree.table.value[node] == next(index for index, w in enumerate(weights) if w >= max(weights) * (1 - 1e-10))


def _check_midpoint(tree, node, groups):
    table = tree.table
    present = [[value for value in group if value is not None] for group in groups]
    for left, right in pairwise(side for side in present if side):
        thresholds = table.cuts[table.feature[node]]
        threshold, low, high = thresholds[int(table.test_key[table.split_offset[node]])], max(left), min(right)
        if thresholds.dtype == pl.Float64:
            assert low <= threshold < high and abs(threshold - (low + high) / 2) <= (high - low) / 4 * (1 + 1e-9)
        else:
            assert threshold == (low + high) // 2
