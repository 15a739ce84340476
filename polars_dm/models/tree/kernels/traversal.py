"""Routing encoded rows through a fitted tree."""

import numpy as np

from polars_dm.core.jit import jit_kernel
from polars_dm.models.tree.kernels.dtypes import Array
from polars_dm.models.tree.node_table import NONE
from polars_dm.models.tree.prediction.feature_encoding import FIRST_CATEGORY_CODE, MISSING_CODE

CONTINUOUS, ORDINAL, NOMINAL = range(3)


@jit_kernel
def find_final_nodes(
    values: Array, kinds: Array, nodes: Array, split_values: Array, split_branches: Array, final_nodes: Array
) -> None:
    """Set `final_nodes` to each row's leaf, or to the split at which its branch is `NONE`.

    `values` is (slot, row), and `kinds` is by slot. A row of `nodes` holds the slot, the first child (`NONE` for a
    leaf), the start and stop of the node's ascending `split_values`, and its missing and unseen branches.
    """
    for row in range(len(final_nodes)):
        node = 0
        while nodes[node, 1] != NONE:
            slot, start, stop = nodes[node, 0], nodes[node, 2], nodes[node, 3]
            value, kind, low, high = values[slot, row], kinds[slot], start, stop
            while low < high:
                middle = (low + high) >> 1
                low, high = (middle + 1, high) if split_values[middle] < value else (low, middle)
            if np.isnan(value) or (kind != CONTINUOUS and value == MISSING_CODE):
                branch = nodes[node, 4]
            elif kind == NOMINAL and low < stop and split_values[low] == value:
                branch = split_branches[low]
            elif kind == CONTINUOUS or (kind == ORDINAL and value >= FIRST_CATEGORY_CODE):
                branch = low - start
            else:
                branch = nodes[node, 5]
            if branch == NONE:
                break
            node = nodes[node, 1] + branch
        final_nodes[row] = node
