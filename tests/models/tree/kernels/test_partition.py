import numpy as np
import pytest

from polars_dm.models.tree.kernels import dtypes, partition
from polars_dm.models.tree.kernels.dtypes import MISSING_KEY
from tests.models.tree.kernels.naive import TASKS, RandomNode

RANGE = (np.array([0]), np.array([300]))
THRESHOLDS = [(22, 23), (49, 50)]
"""The first divides a bin, and the second lies between two bins."""


def assign_branches(node, split_values, missing_branch=-1):
    """Give `node` a split with three branches, and return each sample's branch index."""
    node.nodes[["branch_count", "split_size", "missing_branch"]] = (3, len(split_values), missing_branch)
    data = (node.keys[None], node.bins[None], node.samples, *RANGE, node.nodes, node.features, node.bin_upper_bounds)
    values, branch_indices = np.array(split_values, dtypes.KEY_VALUE_DTYPE), np.empty(300, np.int32)
    partition.assign_branches_for_nodes(*data, values, np.empty(dtypes.MAX_BINS + 1, np.int64), branch_indices)
    return branch_indices


def test_thresholds_assign_branches_as_searchsorted():
    node = RandomNode(0, *TASKS[0])
    expected = np.where(node.keys == MISSING_KEY, 4, np.searchsorted([22, 49], node.keys))
    np.testing.assert_array_equal(assign_branches(node, THRESHOLDS), expected)


@pytest.mark.parametrize("bin_width", [1, 4])
def test_levels_assign_branches_as_a_dictionary(bin_width):
    node, branch_by_key = RandomNode(0, *TASKS[0], key_count=12, bin_width=bin_width), {1: 2, 2: 0, 5: 1, 9: 0}
    node.features["is_categorical"], node.features["one_value_per_bin"] = True, bin_width == 1
    expected = [4 if key == MISSING_KEY else branch_by_key.get(key, 3) for key in node.keys]
    np.testing.assert_array_equal(assign_branches(node, list(branch_by_key.items())), expected)


@pytest.mark.parametrize(
    ("task", "missing_policy"),
    [
        (task, policy)
        for task in TASKS
        for policy in ("own", "default", "fractional")
        if task[2] or policy != "fractional"
    ],
)
def test_children_and_their_samples_match_numpy(task, missing_policy):
    node, is_fractional = RandomNode(1, *task), int(missing_policy == "fractional")
    node.parameters["uses_fractional_instances"] = is_fractional
    branch_indices = assign_branches(node, THRESHOLDS, missing_branch=1 if missing_policy == "own" else -1)
    source = (node.samples, node.sample_statistics, branch_indices, *RANGE, node.nodes, np.zeros(1, np.int64))
    branch_sums = np.empty((5, node.class_count + dtypes.BRANCH_STATISTIC_COUNT))
    partition.sum_by_branch_for_nodes(*source, branch_sums)
    branch_sizes = branch_sums[:, node.class_count + dtypes.SAMPLE_COUNT].astype(np.int64)
    fractions, children, sizes = np.empty(3), np.empty(3, dtypes.NODE_DTYPE), np.empty(3, np.int64)
    class_weights = np.empty(3 * node.class_count, dtypes.CLASS_WEIGHT_DTYPE)
    partition.build_children_for_nodes(
        branch_sums, node.nodes, node.parameters, True, fractions, children, class_weights
    )
    partition.count_child_samples(branch_sizes, node.nodes, is_fractional, fractions, sizes)
    # The first child is dropped.
    cursors, capacity = np.array([-1, 0, sizes[1]]), sizes[1:].sum() + 1
    samples, statistics = np.empty(capacity, dtypes.SAMPLE_DTYPE), np.empty((capacity, 3 * node.is_weighted))
    partition.partition_samples_for_nodes(*source, is_fractional, fractions, cursors, samples, statistics)

    routed_weights = np.bincount(branch_indices, node.weights)[:3]
    np.testing.assert_allclose(fractions, routed_weights / routed_weights.sum())
    missing_fractions = {"own": np.eye(3)[1], "default": np.eye(3)[routed_weights.argmax()], "fractional": fractions}
    memberships = np.vstack([np.eye(3), np.zeros(3), missing_fractions[missing_policy]])[branch_indices].T
    child_weights = memberships * node.weights
    for child, membership, weights in zip(children, memberships, child_weights, strict=True):
        node.weights = weights
        mask, weight = membership > 0, node.weights.sum()
        majority, mean = np.bincount(node.labels, node.weights).argmax(), node.weights @ node.targets / weight
        value = mean if node.criterion == dtypes.VARIANCE else majority
        expected = (mask.sum(), membership.sum(), weight, node.compute_loss(mask) / weight, value)
        assert child[["sample_count", "row_count", "weight", "impurity", "value"]].item() == pytest.approx(expected)
    kept_children, kept_rows = np.nonzero(memberships[1:])
    np.testing.assert_array_equal(sizes, children["sample_count"])
    np.testing.assert_array_equal(samples[:-1], node.samples[kept_rows])
    if node.is_weighted:
        kept = (kept_children + 1, kept_rows)
        np.testing.assert_allclose(statistics[:-1].T, [child_weights[kept], memberships[kept], node.targets[kept_rows]])
