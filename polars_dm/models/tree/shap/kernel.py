"""Path-dependent TreeSHAP (Lundberg et al., 2020) in time linear in the tree's size.

On the path to a leaf, a feature has two weights: `present`, the fraction of the row that passes its splits, and
`absent`, the fraction of the training weight that does. With `factor(t) = absent + (present - absent) * t`, the
leaf adds to the feature's Shapley value

    value * (present - absent) * integral over [0, 1] of the product of the other features' factors.

The integrand is a polynomial, so Gauss-Legendre quadrature is exact. A depth-first pass carries the product of
all factors down and the sum over leaves up. Each edge then credits its feature with its own term, less the term
of the previous edge on that feature, so that only the last edge counts for each leaf.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from polars_dm.core.arrays import Floats, Ints
from polars_dm.core.jit import jit_helper, jit_kernel
from polars_dm.models.tree.node_table import NONE
from polars_dm.models.tree.prediction.feature_encoding import MISSING_CODE, UNSEEN_CODE

BLOCK_ROWS = 64
_MIN_FACTOR = 1e-280
"""Below this, a factor's subtree has no effect, and its reciprocal could overflow."""


class TreeArrays(NamedTuple):
    """One tree. The arrays are those of `NodeTable` and `EncodedSplits`."""

    slot: Ints
    """Each split's row in the feature matrix."""
    has_levels: NDArray[np.bool_]
    is_subset: NDArray[np.bool_]
    branches: Ints
    first_child: Ints
    missing_branch: Ints
    unseen_branch: Ints
    split_offset: Ints
    split_values: Floats
    test_branch: Ints
    branch_fraction: Floats


class PathState(NamedTuple):
    """Buffers whose first axis is the depth. An edge is at the depth of its child; depth 0 is neutral."""

    node: Ints
    next_branch: Ints
    previous_edge: Ints
    """The depth of the previous edge on the same feature, or 0."""
    absent: Floats
    row_branches: Ints
    """(depth, row)"""
    present: Floats
    """(depth, row)"""
    products: Floats
    """(depth, quadrature point, row)"""
    reciprocals: Floats
    """Of the edge's factor, shaped like `products`."""
    sums: Floats
    """Of value times product over the subtree's leaves, shaped like `products`."""


@jit_helper
def _route_rows(tree: TreeArrays, node: int, values: Floats, branches: Ints) -> None:
    """Write the branch of each of `values`; `NONE` means all branches."""
    start, stop = tree.split_offset[node], tree.split_offset[node + 1]
    keys, missing, unseen = tree.split_values, tree.missing_branch[node], tree.unseen_branch[node]
    if tree.is_subset[node]:
        for row in range(len(values)):
            position, count = start, stop - start
            while count > 1:
                position += (count >> 1) * (keys[position + (count >> 1)] <= values[row])
                count -= count >> 1
            branches[row] = tree.test_branch[position] if count and keys[position] == values[row] else unseen
    else:
        for row in range(len(values)):
            branches[row] = 0
        for item in range(start, stop):
            threshold = keys[item]
            for row in range(len(values)):
                branches[row] += values[row] > threshold
    if tree.has_levels[node]:
        for row in range(len(values)):
            branch = unseen if values[row] == UNSEEN_CODE else branches[row]
            branches[row] = missing if values[row] == MISSING_CODE else branch
    else:
        for row in range(len(values)):
            branches[row] = branches[row] if values[row] == values[row] else missing


@jit_helper
def _enter_edge(path: PathState, depth: int, fraction: float, value: float, points: Floats, size: int) -> None:
    """Extend the products by the edge at `depth`. `value` is that of its child, or 0 if that is a split."""
    previous, branch = path.previous_edge[depth], path.next_branch[depth - 1]
    absent = path.absent[depth] = path.absent[previous] * fraction
    present, previous_present, branches = path.present[depth], path.present[previous], path.row_branches[depth - 1]
    for row in range(size):
        present[row] = previous_present[row] * ((branches[row] == branch) + fraction * (branches[row] == NONE))
    for index in range(len(points)):
        point, products, parent_products = points[index], path.products[depth, index], path.products[depth - 1, index]
        reciprocals, previous_reciprocals = path.reciprocals[depth, index], path.reciprocals[previous, index]
        sums = path.sums[depth, index]
        for row in range(size):
            factor = absent + (present[row] - absent) * point
            product = parent_products[row] * (factor * previous_reciprocals[row])
            products[row], sums[row], reciprocals[row] = product, value * product, 1 / max(factor, _MIN_FACTOR)


@jit_helper
def _leave_edge(path: PathState, depth: int, weights: Floats, totals: Floats) -> None:
    """Add the term of the edge at `depth` to `totals`, and its sums to its parent's."""
    previous = path.previous_edge[depth]
    present, previous_present = path.present[depth], path.present[previous]
    absent, previous_absent = path.absent[depth], path.absent[previous]
    for index in range(len(weights)):
        weight, sums, parent_sums = weights[index], path.sums[depth, index], path.sums[depth - 1, index]
        reciprocals, previous_reciprocals = path.reciprocals[depth, index], path.reciprocals[previous, index]
        for row in range(len(totals)):
            previous_term = (previous_present[row] - previous_absent) * previous_reciprocals[row]
            totals[row] += weight * sums[row] * ((present[row] - absent) * reciprocals[row] - previous_term)
            parent_sums[row] += sums[row]


@jit_kernel
def add_shap_values(
    tree: TreeArrays, values: Floats, features: Floats, quadrature: Any, path: PathState, totals: Floats
) -> None:
    """Add the SHAP values of the rows of `features` to `totals`. Both have the shape (slots, rows).

    `values` has an item per node, 0 at a split. `quadrature` is the points and the weights on [0, 1].
    """
    points, weights = quadrature
    for start in range(0, features.shape[1], BLOCK_ROWS):
        stop, depth = min(start + BLOCK_ROWS, features.shape[1]), 0
        path.node[0] = path.next_branch[0] = 0
        while depth or path.next_branch[0] < tree.branches[0]:
            node, branch = path.node[depth], path.next_branch[depth]
            if branch == tree.branches[node]:
                _leave_edge(path, depth, weights, totals[tree.slot[path.node[depth - 1]], start:stop])
                depth -= 1
                path.next_branch[depth] += 1
                continue
            if branch == 0:
                _route_rows(tree, node, features[tree.slot[node], start:stop], path.row_branches[depth])
                previous = depth
                while previous and tree.slot[path.node[previous - 1]] != tree.slot[node]:
                    previous -= 1
                path.previous_edge[depth + 1] = previous
            depth += 1
            child = tree.first_child[node] + branch
            path.node[depth], path.next_branch[depth] = child, 0
            _enter_edge(path, depth, tree.branch_fraction[child], values[child], points, stop - start)
