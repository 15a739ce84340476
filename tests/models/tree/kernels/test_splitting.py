from itertools import combinations

import numpy as np
import pytest

from polars_dm.models.tree.kernels import dtypes
from polars_dm.models.tree.kernels.dtypes import MIN_KEY, MISSING_KEY
from polars_dm.models.tree.kernels.split_tasks import select_node_splits
from tests.models.tree.kernels.naive import TASKS, RandomNode


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize(("seed", "missing_rate", "min_leaf"), [(0, 0.0, 1), (1, 0.2, 1), (2, 0.2, 130)])
def test_threshold_split_matches_brute_force(task, seed, missing_rate, min_leaf):
    node = RandomNode(seed, *task, missing_rate=missing_rate)
    node.parameters["min_leaf"] = min_leaf
    split, [threshold] = node.run_split_kernel()
    branches = np.where(node.keys == MISSING_KEY, split["missing_branch"], node.keys > threshold["key"])
    assert split["gain"] == pytest.approx(node.compute_max_gain(node.list_threshold_masks()))
    assert split["gain"] == pytest.approx(node.compute_gain(branches))
    assert threshold["value"] == node.keys[node.keys > threshold["key"]].min()


@pytest.mark.parametrize("task", TASKS)
def test_disjoint_key_ranges_give_the_same_split(task):
    node = RandomNode(3, *task)
    assert node.run_split_kernel(key_ranges=[(41, MISSING_KEY), (MIN_KEY, 40)]) == node.run_split_kernel()


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("nominal_split", [dtypes.SUBSET, dtypes.ONE_VS_REST, dtypes.MULTIWAY])
@pytest.mark.parametrize("seed", range(2))
def test_categorical_split_matches_brute_force(task, nominal_split, seed):
    node = RandomNode(seed, *task, key_count=6, bin_width=1)
    node.features["is_categorical"], node.parameters["nominal_split"] = True, nominal_split
    split, levels = node.run_split_kernel()
    if nominal_split == dtypes.MULTIWAY:
        expected = node.compute_gain(node.keys)
    else:
        max_size = 6 if nominal_split == dtypes.SUBSET else 1
        subsets = [subset for size in range(max_size + 1) for subset in combinations(range(6), size)]
        subsets += [(*subset, MISSING_KEY) for subset in subsets]
        expected = node.compute_max_gain(np.isin(node.keys, subset) for subset in subsets)
    branches = np.append(split["missing_branch"], levels["value"])[node.bins]
    assert levels["key"].tolist() == list(range(6))
    assert (split["gain"], node.compute_gain(branches)) == pytest.approx((expected, expected))


def test_constant_feature_has_no_split():
    split, _ = RandomNode(0, *TASKS[0], key_count=1, bin_width=1, missing_rate=0).run_split_kernel()
    assert split["branch_count"] == 0


@pytest.mark.parametrize(
    ("parameters", "scores", "expected"),
    [
        ({}, [10, 30, 30], 1),
        ({}, [0, 0, 0], 0),
        ({"split_penalty": dtypes.MDL_PENALTY}, [-1, 0, -2], None),
        ({"min_gain": 0.2}, [10, 30, 30], None),
        # The first feature has the highest gain ratio, but less than the average gain.
        ({"uses_gain_ratio": True}, [10, 30, 28], 2),
    ],
)
def test_node_selects_its_best_admissible_feature(parameters, scores, expected):
    node, split_infos = RandomNode(0, *TASKS[0]), np.zeros((1, 3), dtypes.SPLIT_INFO_DTYPE)
    split_infos["branch_count"], split_infos["score"], split_infos["split_information"] = 2, scores, [1, 90, 60]
    for name, value in parameters.items():
        node.parameters[name] = value
    select_node_splits(split_infos, np.zeros(3, dtypes.FEATURE_DTYPE), node.nodes, node.parameters)
    assert (node.nodes["feature"][0] if node.nodes["branch_count"][0] else None) == expected
