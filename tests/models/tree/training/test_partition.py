"""Applying splits to the samples of a node."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from polars_dm.core.storage import ArrayStore
from polars_dm.models.tree.kernels.dtypes import KEY_VALUE_DTYPE, SAMPLE_WEIGHT
from polars_dm.models.tree.training.histogram import ROOT, apply_splits, build_root
from polars_dm.models.tree.training.partition import RowPartition
from tests.models.tree.training.stages import GINI, create_builder

FRAME = pl.DataFrame({"x": [5, 1, None, 7, 2, 3], "y": [1, 0, 0, 1, 0, 1]})


def split_root(builder, missing_branch):
    """Apply the split x <= 3."""
    root, _ = build_root(builder)
    root[["feature", "branch_count", "split_size", "missing_branch"]] = (0, 2, 1, missing_branch)
    return apply_splits(builder, ROOT, root, np.array([(3, 5)], KEY_VALUE_DTYPE))


def list_node_values(partition, values):
    return [group.tolist() for group in np.split(values, partition.node_offsets[1:-1])]


def list_node_rows(partition):
    return list_node_values(partition, partition.samples.open()["row_index"])


@pytest.mark.parametrize(("missing_branch", "expected"), [(0, [[1, 2, 4, 5], [0, 3]]), (1, [[1, 4, 5], [0, 2, 3]])])
def test_samples_are_partitioned_in_stable_order(missing_branch, expected):
    result = split_root(create_builder(FRAME), missing_branch)
    assert result.children["row_count"].tolist() == [len(rows) for rows in expected]
    for keep_mask, expected_rows in (([True, True], expected), ([False, True], expected[1:])):
        children = result.select_children(np.array(keep_mask))
        assert list_node_rows(children.partitions.get_single_partition()) == expected_rows


def test_a_fractional_instance_is_divided_by_branch_weight():
    result = split_root(create_builder(FRAME, replace(GINI, missing_policy="fractional")), -1)
    partition = result.select_children(np.ones(2, bool)).local_partition
    assert list_node_rows(partition) == [[1, 2, 4, 5], [0, 2, 3]]
    assert list_node_values(partition, partition.statistics.open()[:, SAMPLE_WEIGHT]) == [[1, 0.6, 1, 1], [1, 0.4, 1]]


def test_concatenation_merges_each_slot_across_partitions():
    partition = split_root(create_builder(FRAME), 0).select_children(np.ones(2, bool)).local_partition
    merged = RowPartition.concatenate([partition.take_nodes(np.array([1, 0]), ArrayStore())] * 2)
    keys = merged.binned.keys.open()[0, merged.samples.open()["row_index"]]
    assert list_node_values(merged, keys.clip(max=99)) == [[5, 7] * 2, [1, 99, 2, 3] * 2]
