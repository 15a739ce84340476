"""Prediction by nested `when/then`. Every split is evaluated on every row, which is fastest for few splits."""

import math
from dataclasses import dataclass
from functools import reduce
from itertools import batched
from operator import or_
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_dm.models.tree.node_table import NONE
from polars_dm.models.tree.prediction.feature_encoding import (
    FIRST_CATEGORY_CODE,
    MISSING_CODE,
    UNSEEN_CODE,
    EncodedSplits,
    get_feature_field,
)

# Polars plans an expression in time that is quadratic in its depth.
_MAX_CHAIN_LENGTH = 24


@dataclass
class _Conditional:
    """The value of the last of `cases` whose predicate holds, or else `default`."""

    default: Any
    cases: list[tuple[pl.Expr, pl.Expr]]
    size: int = 0
    """The number of cases, nested ones included."""

    def build_expression(self, dtype: pl.DataType) -> pl.Expr:
        chains: list[pl.Expr] = []
        for cases in list(batched(self.cases, _MAX_CHAIN_LENGTH, strict=False)) or [()]:
            chain = pl.lit(None if chains else self.default, dtype)
            for predicate, value in cases:
                chain = pl.when(predicate).then(value).otherwise(chain)
            chains.append(chain)
        return pl.coalesce(chains[::-1]) if len(chains) > 1 else chains[0]


def build_conditional_expression(
    splits: EncodedSplits, depth: int, values: NDArray[Any], unroutable_values: NDArray[Any]
) -> pl.Expr:
    """`values` of the node that a row reaches within `depth`, or `unroutable_values` of the split that stops it."""
    table = splits.table
    split_stop, node_stop = table.depth_offset[depth : depth + 2]
    results = pl.Series(np.concatenate([values[:node_stop], unroutable_values[:split_stop]]))
    dtype = results.dtype if results.dtype.is_float() else results.shrink_dtype().dtype
    subtrees = [_Conditional(value, []) for value in values[:node_stop].tolist()]
    for node in np.flatnonzero(table.branches[:split_stop])[::-1].tolist():
        first = table.first_child[node]
        children = dict(enumerate(subtrees[first : first + table.branches[node]]))
        if splits.uses_fractional_instances:
            children[NONE] = _Conditional(unroutable_values[node].item(), [])
        # The `otherwise` branch needs no predicate. That of missing values has the most expensive one.
        default_branch = max(children, key=lambda branch: children[branch].size)
        if children[default_branch].size < _MAX_CHAIN_LENGTH * 4:
            default_branch = int(splits.missing_branch[node])
        subtree = subtrees[node] = children.pop(default_branch)
        is_constant = not subtree.cases
        for branch, child in children.items():
            if child.cases or not is_constant or child.default != subtree.default:
                subtree.cases.append((_build_predicate(splits, node, branch), child.build_expression(dtype)))
                subtree.size += child.size + 1
    return subtrees[0].build_expression(dtype)


def _build_predicate(splits: EncodedSplits, node: int, branch: int) -> pl.Expr:
    """Whether a row at `node` takes `branch`."""
    table = splits.table
    feature, items = int(table.feature[node]), slice(*table.split_offset[node : node + 2])
    value, split_values = get_feature_field(feature), splits.split_values[items]
    takes_missing, takes_unseen = splits.missing_branch[node] == branch, splits.unseen_branch[node] == branch
    if table.cuts[feature] is None:
        codes = np.concatenate([[MISSING_CODE], split_values]).astype(np.uint32)
        codes = codes[np.concatenate([[takes_missing], table.test_branch[items] == branch]) != takes_unseen]
        is_listed = value == int(codes[0]) if len(codes) == 1 else value.is_in(pl.lit(pl.Series(codes)).implode())
        return ~is_listed if takes_unseen else is_listed
    is_continuous = splits.inputs[feature].levels is None
    terms = []
    if 0 <= branch <= len(split_values):
        high = float(split_values[branch]) if branch < len(split_values) else math.inf
        low = float(split_values[branch - 1]) if branch else None if is_continuous else FIRST_CATEGORY_CODE - 1
        # Polars orders NaN above infinity, so `high` excludes it.
        terms.append(value <= high if low is None else value.is_between(low, high, closed="right"))
    if takes_missing:
        terms.append(value.is_nan() if is_continuous else value == MISSING_CODE)
    if takes_unseen and not is_continuous:
        terms.append(value == UNSEEN_CODE)
    return reduce(or_, terms) if terms else pl.lit(False)
