import numba
import numpy as np
import pytest

from polars_dm.models.tree.kernels import criterion as kernels
from polars_dm.models.tree.kernels import dtypes
from tests.models.tree.kernels.naive import TASKS, RandomNode


@numba.njit
def compute_gains(entries, moves, class_sums, labels, node, criterion, xlogx):
    """The gain, split information and smaller child's rows after each move of entry `i` left or `~i` right."""
    terms = kernels.reset_child_sums(class_sums, labels, criterion, xlogx).right_terms
    proxy_score = kernels.compute_proxy_score(terms, node.weight, 0.0, criterion, xlogx)
    parent = kernels.ParentSums(node.weight, node.row_count, 0.0, proxy_score)
    children, results = kernels.reset_child_sums(class_sums, labels, criterion, xlogx), []
    for move in moves:
        entry, sign = entries[max(move, ~move)], 1.0 if move >= 0 else -1.0
        children = kernels.move_value(entry, sign, children, class_sums, criterion, xlogx)
        gain = kernels.compute_gain(children, parent, criterion, xlogx)
        information = kernels.compute_split_information(children.left_weight, parent, node, xlogx)
        results.append((gain, information, kernels.get_min_child_rows(children, parent)))
    return results


@pytest.mark.parametrize("task", TASKS)
def test_incremental_gain_matches_the_definition(task):
    node = RandomNode(0, *task)
    entries = node.build_exact_histogram(np.ones(300, bool))
    order = np.random.default_rng(0).permutation(len(entries))[:50]
    moves, class_sums = np.append(order, ~order[:30]), np.zeros(node.class_count, kernels.CLASS_SUMS_DTYPE)
    class_sums["total"] = np.bincount(node.labels, node.weights)
    labels = np.arange(node.class_count)
    results = compute_gains(entries, moves, class_sums, labels, node.nodes[0], node.criterion, kernels.XLOGX_TABLE)

    is_left = np.zeros(300, bool)
    for move, result in zip(moves, results, strict=True):
        entry = entries[max(move, ~move)]
        is_left[(node.keys == entry["key"]) & (node.labels == entry["label"])] = move >= 0
        weights = np.bincount(is_left, node.weights)
        information = -weights @ np.log2(weights / weights.sum())
        assert result == pytest.approx((node.compute_gain(is_left), information, np.bincount(is_left).min()), abs=1e-8)


@pytest.mark.parametrize("weight", [1.0, 0.25, 7.0, 32767.0, 32768.0, 1e15])
def test_xlogx_is_the_same_inside_and_outside_the_table(weight):
    assert kernels.compute_xlogx.py_func(weight, kernels.XLOGX_TABLE) == pytest.approx(weight * np.log2(weight))


@pytest.mark.parametrize("task", TASKS)
def test_mdl_penalty_is_the_description_length_of_a_threshold(task):
    node = RandomNode(0, *task)
    node.parameters["split_penalty"], node.parameters["base_penalty_bits"] = dtypes.MDL_PENALTY, 2.5
    split, _ = node.run_split_kernel()
    gain_per_bit = 1 if node.criterion == dtypes.ENTROPY else np.log(4) * node.nodes["impurity"][0]
    assert split["gain"] - split["score"] == pytest.approx((np.log2(299) + 2.5) * gain_per_bit)
