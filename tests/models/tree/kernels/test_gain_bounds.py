from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest

from polars_dm.models.tree.kernels import dtypes, gain_bounds
from polars_dm.models.tree.kernels.criterion import XLOGX_TABLE
from polars_dm.models.tree.kernels.gain_bounds import BOUND_BUFFER_ROWS, select_candidate_bins
from polars_dm.stats import impurity
from tests.models.tree.kernels.naive import TASKS, RandomNode, make_record_array


def run_bounds_kernel(node, **competing_split):
    """Return the bin actions and the number of rows to refine."""
    bin_count = len(node.bin_upper_bounds)
    bin_actions, refinement_rows = np.zeros((1, bin_count), np.uint8), np.full((1, 1), -1.0)
    inputs = (node.build_histograms(), np.zeros(1, np.int64), node.nodes, node.features, node.bin_upper_bounds)
    split_infos = make_record_array(dtypes.SPLIT_INFO_DTYPE, **competing_split)[None]
    scratch = (np.zeros((BOUND_BUFFER_ROWS, node.statistic_count)), np.empty(bin_count), XLOGX_TABLE)
    select_candidate_bins(*inputs, node.parameters, split_infos, bin_actions, refinement_rows, *scratch)
    return bin_actions, refinement_rows.item()


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("seed", range(6))
def test_selected_bins_hold_the_best_threshold(task, seed):
    node = RandomNode(seed, *task, bin_width=(1, 2, 5)[seed % 3], missing_rate=0.1 * (seed % 2))
    bin_actions, row_count = run_bounds_kernel(node)
    split, values = node.run_split_kernel(bin_actions)
    assert split["gain"] == pytest.approx(node.compute_max_gain(node.list_threshold_masks()))
    assert values == node.run_split_kernel()[1]
    assert row_count == (bin_actions[0, node.bins] == dtypes.BIN_NEEDS_REFINEMENT).sum()
    assert (bin_actions[0, node.bins] == dtypes.BIN_SKIPPED).mean() > 0.25


@pytest.mark.parametrize("task", TASKS)
def test_unbeatable_competitor_skips_every_bin(task):
    bin_actions, row_count = run_bounds_kernel(RandomNode(0, *task), branch_count=2, score=1e6)
    assert (bin_actions == dtypes.BIN_SKIPPED).all()
    assert row_count == -1


def test_full_scan_refines_every_bin():
    node = RandomNode(0, *TASKS[0])
    node.features["needs_full_scan"] = True
    bin_actions, row_count = run_bounds_kernel(node, branch_count=2, score=1e6)
    assert (bin_actions[0, 1:] == dtypes.BIN_NEEDS_REFINEMENT).all()
    assert row_count == (node.bins > 0).sum()


@pytest.mark.parametrize("criterion", [dtypes.GINI, dtypes.ENTROPY])
@pytest.mark.parametrize("seed", range(20))
def test_no_division_of_a_bin_exceeds_its_chi_squared_bound(criterion, seed):
    rng = np.random.default_rng(seed)
    below, inside, above = rng.exponential(size=(3, 6)) * 10.0 ** rng.integers(3, size=(3, 1))
    total = below + inside + above
    left = below + inside * np.array(list(product([0, 0.5, 1], repeat=6)))
    compute_gain = impurity.compute_gini_decrease if criterion == dtypes.GINI else impurity.compute_information_gain
    max_gain = compute_gain(np.stack([left, total - left], axis=1)).max() * total.sum()
    parameters = SimpleNamespace(class_count=6, criterion=criterion)
    bound = gain_bounds._compute_chi_squared_bound.py_func(inside[None], 0, np.array([total, below]), parameters)
    assert max_gain <= bound < np.inf
