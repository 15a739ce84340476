"""Randomly generated trees, rows at their split boundaries, and a naive predictor to compare with."""

import bisect
import math
from collections import deque
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import polars as pl

from polars_dm.core.dtypes import from_physical, get_column_kind
from polars_dm.core.schema import Field
from polars_dm.models.features import Feature, Target
from polars_dm.models.tree.model import Tree
from polars_dm.models.tree.node_table import NONE, NodeTable
from polars_dm.models.tree.options import TreeOptions

SIZES = ["XS", "S", "M", "L", "it's XL"]


def make_continuous_feature(name, dtype, thresholds, threshold_dtype=pl.Float64):
    finite = [threshold for threshold in thresholds if math.isfinite(threshold)]
    feature = Feature(Field(name, dtype, "continuous"), 0.1, min(finite), max(finite))
    return feature, pl.Series(thresholds, dtype=threshold_dtype)


def make_nominal_feature(name, levels):
    levels = pl.Series(levels).sort()
    return Feature(Field(name, levels.dtype, "nominal"), 0.1, levels=levels), None


def make_ordinal_feature(name, *, has_thresholds):
    feature = Feature(Field(name, pl.Enum(SIZES), "ordinal"), 0.1, levels=pl.Series(SIZES))
    return feature, pl.Series(range(len(SIZES) - 1)) if has_thresholds else None


def make_physical_feature(name, value, steps, dtype=None):
    series = pl.Series([value], dtype=dtype)
    middle = series.to_physical().item()
    threshold_dtype = pl.Int128 if series.dtype.is_decimal() else pl.Int64
    return make_continuous_feature(name, series.dtype, [middle + step for step in steps], threshold_dtype)


def make_mixed_features():
    """Pairs of a feature and its thresholds, for every kind of dtype."""
    near = float(np.float32(0.1))
    return [
        make_continuous_feature(
            'say "x"', pl.Float64(), [-math.inf, -1e300, -2.5, 0.0, 1e-9, 0.1, 0.30000000000000004, 7e22]
        ),
        make_continuous_feature("single", pl.Float32(), [0.1, near, near + 2**-28, 3.5]),
        make_continuous_feature("^a$", pl.Int8(), [-100.5, 0.0, 3.5, 100.0]),
        make_continuous_feature("big", pl.Int64(), [-(2**62), 2**53, 2**53 + 1, 2**62 + 1], pl.Int64),
        make_physical_feature("price", Decimal("12.30"), [-2000, 0, 1, 7], pl.Decimal(10, 2)),
        make_physical_feature("day", date(2020, 2, 28), [-20_000, 0, 1, 400]),
        make_physical_feature("at", datetime(2020, 1, 1, 10), [-1, 0, 1, 500_000, 10**12]),
        make_physical_feature("zoned", datetime(2021, 6, 1), [0, 1, 10**7], pl.Datetime("ms", "Europe/Paris")),
        make_physical_feature("exact", datetime(2022, 1, 1), [0, 1, 1001], pl.Datetime("ns")),
        make_physical_feature("clock", time(12), [0, 1, 10**9]),
        make_physical_feature("wait", timedelta(hours=30), [-(10**12), 0, 1, 10**9]),
        make_nominal_feature("o'clock", ["", "a", "it's", 'a "b"', "<b>&", "back\\slash", "null", "é\n", "x; --"]),
        make_nominal_feature("*", [True, False]),
        make_nominal_feature("code", [3, 5, 2**53 + 1, -1]),
        make_ordinal_feature("size", has_thresholds=True),
        make_ordinal_feature("each size", has_thresholds=False),
    ]


def make_float_features(count):
    return [
        make_continuous_feature(f"x{index}", pl.Float64(), np.linspace(-2, 2, 401).tolist()) for index in range(count)
    ]


def _make_random_split(rng, feature, thresholds, is_fractional, multiway):
    """Its keys, their branches, the branch count without and with missing values, and their branch."""
    if thresholds is not None:
        size = min(rng.choice([0, 1, 1, 1, 1, 1, 1, 3] if multiway else [1]), len(thresholds))
        size = max(size, int(is_fractional))
        keys, key_branches = np.sort(rng.choice(len(thresholds), size, replace=False)), np.arange(size)
        count = size + 1
    elif multiway and rng.random() < 0.3:
        count = len(feature.levels)
        keys = key_branches = np.arange(count)
    else:
        size = rng.integers(2, min(len(feature.levels), 50) + 1)
        keys, count = np.sort(rng.choice(len(feature.levels), size, replace=False)), 2
        key_branches = rng.permutation(np.arange(size) % 2)
    if count == 1 or (multiway and not is_fractional and rng.random() < 0.1):
        return keys, key_branches, count, count + 1, count
    return keys, key_branches, count, count, NONE if is_fractional else rng.integers(-1, count)


def make_random_tree(
    seed, columns, split_count, *, classes=("no", "it's", "yes"), is_fractional=False, multiway=True, chain=False
):
    """A tree with `split_count` splits. Without `classes` it is a regression tree."""
    rng = np.random.default_rng(seed)
    root = {"children": []}
    leaves = [root]
    for _ in range(split_count):
        node = leaves.pop(-1 if chain else rng.integers(len(leaves)))
        index = rng.integers(len(columns))
        keys, key_branches, value_branch_count, branch_count, missing = _make_random_split(
            rng, *columns[index], is_fractional, multiway
        )
        node.update(
            feature=index, keys=keys, branch_of=key_branches, missing=missing, default=rng.integers(value_branch_count)
        )
        node["children"] = [{"children": []} for _ in range(branch_count)]
        leaves += node["children"]
    return assemble_tree(root, columns, classes, is_fractional, rng)


def assemble_tree(root, columns, classes, is_fractional, rng):
    nodes, queue = [], deque([root])
    while queue:
        nodes.append(queue.popleft())
        queue.extend(nodes[-1]["children"])
    for node in reversed(nodes):
        if node["children"]:
            for child in node["children"][2:]:
                if not child["children"] and rng.random() < 0.2:
                    child["counts"] = {}
            node["counts"] = {}
            for child in node["children"]:
                for index, weight in child["counts"].items():
                    node["counts"][index] = node["counts"].get(index, 0) + weight
        else:
            node["counts"] = {int(rng.integers(len(classes) or 50)): int(rng.integers(1, 9)) for _ in range(2)}
    for node in nodes:
        counts = node["counts"] = dict(sorted(node["counts"].items()))
        total = node["rows"] = sum(counts.values())
        if total:
            mean = sum(index * weight for index, weight in counts.items()) / total
            node["value"] = max(counts, key=counts.get) if classes else mean
            node["impurity"] = 1 - sum((weight / total) ** 2 for weight in counts.values())
        for child in node["children"]:
            child.update(value=node["value"], impurity=0)

    def collect_values(get_value, dtype=np.int64):
        return np.array([get_value(node) for node in nodes], dtype)

    def concatenate_values(get_value, dtype=np.int64):
        return np.array([item for node in nodes for item in get_value(node)], dtype)

    rows = collect_values(lambda node: node["rows"], float)
    table = NodeTable(
        feature=collect_values(lambda node: node.get("feature", NONE)),
        branches=collect_values(lambda node: len(node["children"])),
        missing_branch=collect_values(lambda node: node.get("missing", NONE)),
        default_branch=collect_values(lambda node: node.get("default", NONE)),
        test_size=collect_values(lambda node: len(node.get("keys", ()))),
        test_key=concatenate_values(lambda node: node.get("keys", ())),
        test_branch=concatenate_values(lambda node: node.get("branch_of", ())),
        cuts=tuple(thresholds for _, thresholds in columns),
        rows=rows,
        weight=rows,
        impurity=collect_values(lambda node: node["impurity"], float),
        value=collect_values(lambda node: node["value"], float),
        class_size=collect_values(lambda node: len(node["counts"]) if classes else 0),
        class_index=concatenate_values(lambda node: node["counts"] if classes else ()),
        class_weight=concatenate_values(lambda node: node["counts"].values() if classes else (), float),
    )
    labels = pl.Series(classes).sort() if classes else pl.Series(dtype=pl.Float64)
    class_rows = np.array([float(root["counts"].get(index, 0)) for index in range(len(classes))])
    output = Target(
        Field("y", labels.dtype, get_column_kind(labels.dtype)),
        labels,
        class_rows,
        None if classes else root["value"],
    )
    return Tree(
        inputs=tuple(feature for feature, _ in columns),
        output=output,
        n_rows=int(rows[0]),
        table=table,
        options=TreeOptions.from_preset(
            "c45" if is_fractional else "cart",
            output.task,
            continuous_split="binary",
            bins=3,
            alpha=None,
            max_depth=None,
            max_leaves=None,
            seed=0,
        ),
        class_weights=np.ones(len(classes)),
        estimated_error=None,
        validation_error=None,
        alpha=None,
    )


def make_boundary_rows(seed, columns, height, missing=0.1):
    """Values at and adjacent to every threshold, every level, unseen levels, nulls and NaN."""
    rng, series = np.random.default_rng(seed), []
    for feature, thresholds in columns:
        dtype = feature.field.dtype
        if feature.levels is not None:
            unseen = [] if dtype == pl.Boolean else [77] if dtype.is_integer() else ["new"]
            pool = pl.Series([*feature.levels, *unseen])
        elif dtype.is_float():
            with np.errstate(over="ignore"):
                near = thresholds.to_numpy().astype(np.float32 if dtype == pl.Float32 else np.float64)
            ends = [np.nextafter(near, end) for end in (-np.inf, np.inf)]
            pool = pl.Series(np.concatenate([near, *ends, [np.inf] + [np.nan] * bool(missing)])).cast(dtype)
        else:
            near = pl.Series(
                [int(threshold) + step for threshold in thresholds for step in (-1, 0, 1)], dtype=pl.Int128
            )
            pool = pl.select(from_physical(pl.lit(near), dtype)).to_series()
        values = pool.gather(rng.integers(len(pool), size=height))
        series.append(values.scatter(np.flatnonzero(rng.random(height) < missing), None))
    return pl.DataFrame({feature.name: values for (feature, _), values in zip(columns, series, strict=True)})


def predict_naively(tree, frame):
    """For each row its leaf (None if it is blended), its prediction, and its unsmoothed class fractions."""
    table, classes = tree.table, tree.classes
    children, splits, counts, parents = [], [], [], {}
    next_child = 1
    key_offset = class_offset = 0
    all_thresholds = [None if thresholds is None else thresholds.to_list() for thresholds in table.cuts]
    for index, feature in enumerate(tree.inputs):
        if feature.field.dtype == pl.Float32 and all_thresholds[index]:
            # A value up to the nearest Float32 passes too; a tie rounds down.
            rounded = np.nextafter(all_thresholds[index], -np.inf).astype(np.float32)
            all_thresholds[index] = np.maximum(all_thresholds[index], rounded).tolist()
    for node in range(len(table)):
        children.append(range(next_child, next_child + table.branches[node]))
        parents.update(dict.fromkeys(children[-1], node))
        next_child += table.branches[node]
        items = slice(key_offset, key_offset := key_offset + table.test_size[node])
        thresholds, keys = all_thresholds[table.feature[node]], table.test_key[items].tolist()
        splits.append(
            dict(zip(keys, table.test_branch[items], strict=True))
            if thresholds is None
            else [thresholds[k] for k in keys]
        )
        items = slice(class_offset, class_offset := class_offset + table.class_size[node])
        counts.append(dict(zip(table.class_index[items], table.class_weight[items], strict=True)))
    level_indices = [None if f.levels is None else {v: index for index, v in enumerate(f.levels)} for f in tree.inputs]
    values = [
        (frame[f.name] if f.levels is not None else frame[f.name].alias("x").to_physical()).to_list()
        for f in tree.inputs
    ]

    def find_branch(node, row):
        index = table.feature[node]
        value, fallback = (
            values[index][row],
            None if tree.options.uses_fractional_instances else table.default_branch[node],
        )
        if value is None or value != value:
            return fallback if table.missing_branch[node] == NONE else table.missing_branch[node]
        if level_indices[index] is not None and (value := level_indices[index].get(value)) is None:
            return fallback
        split = splits[node]
        return split.get(value, fallback) if isinstance(split, dict) else bisect.bisect_left(split, value)

    results = []
    for row in range(frame.height):
        instances, totals, blended = [(0, 1.0)], np.zeros(len(classes) or 1), False
        while instances:
            node, weight = instances.pop()
            if not children[node]:
                class_counts = counts[node] or counts[parents.get(node, 0)]
                for index, count in class_counts.items():
                    totals[index] += weight * count / sum(class_counts.values())
                totals[0] += 0 if classes else weight * table.value[node]
            elif (taken := find_branch(node, row)) is not None:
                instances.append((children[node][taken], weight))
            else:
                blended = True
                instances += [(c, weight * table.weight[c] / table.weight[node]) for c in children[node]]
        label = classes[np.flatnonzero(totals >= totals.max() - 1e-11)[0]] if classes else totals[0]
        results.append((None if blended else node, label, totals))
    return tuple(list(column) for column in zip(*results, strict=True))
