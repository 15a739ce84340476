import numpy as np
import pytest

from polars_dm.models.tree.kernels import dtypes, histogram
from polars_dm.models.tree.kernels.sorting import SortBuffers
from tests.models.tree.kernels.naive import TASKS, RandomNode, make_record_array


@pytest.mark.parametrize("task", TASKS)
def test_histograms_match_numpy(task):
    node = RandomNode(0, *task)
    expected, order = node.build_histograms()[0], np.random.default_rng(0).permutation(300)
    bin_count = len(expected)
    # The second feature has the first one's bins in reverse, and two ranges share the samples.
    binned_rows = np.column_stack([node.bins, bin_count - 1 - node.bins])
    samples = (node.samples[order], node.sample_statistics[order])
    ranges = (np.array([0, 110]), np.array([110, 300]), np.full(2, node.mean))
    histograms, bin_offsets = np.zeros((2, 2 * bin_count, node.statistic_count)), np.array([0, bin_count], np.uint64)
    counts = np.zeros((node.class_count, histograms.shape[1]), np.uint32)
    histogram.build_histograms(binned_rows, *samples, *ranges, bin_offsets, node.class_count, counts, histograms)
    np.testing.assert_allclose(histograms.sum(axis=0), np.vstack([expected, expected[::-1]]), atol=1e-10)
    assert histograms[0, :bin_count, : node.class_count].sum() == pytest.approx(node.weights[order[:110]].sum())


def test_subtraction_matches_numpy():
    parent_histograms, sibling_histograms = np.random.default_rng(0).random((2, 4, 9, 3))
    parents, siblings, histograms = np.array([3, 0, 3]), np.array([1, 2, 0]), np.empty((3, 9, 3))
    histogram.subtract_histograms(parent_histograms, parents, sibling_histograms, siblings, histograms)
    np.testing.assert_array_equal(histograms, parent_histograms[parents] - sibling_histograms[siblings])


def run_exact_histogram_kernel(node, bin_actions):
    tasks = make_record_array(dtypes.SPLIT_TASK_DTYPE, row_count=300)
    entries, sizes = np.empty(300, dtypes.VALUE_STATS_DTYPE), np.empty(1, np.int64)
    data = (node.keys[None], node.bins[None], node.samples, node.sample_statistics)
    ranges = (np.array([0]), np.array([300]), np.array([node.mean]))
    scratch = (SortBuffers.allocate(301), np.zeros(node.class_count, np.int64))
    histogram.build_exact_histograms(*data, tasks, *ranges, bin_actions, node.features, *scratch, entries, sizes, True)
    return entries[: sizes[0]]


@pytest.mark.parametrize("task", TASKS)
def test_exact_histograms_cover_the_refined_bins(task):
    node = RandomNode(1, *task)
    bin_actions = np.random.default_rng(1).integers(0, 3, (1, len(node.bin_upper_bounds)), np.uint8)
    entries = run_exact_histogram_kernel(node, bin_actions)
    expected = node.build_exact_histogram(bin_actions[0, node.bins] == dtypes.BIN_NEEDS_REFINEMENT)
    np.testing.assert_array_equal(entries["key"], expected["key"])
    np.testing.assert_allclose(np.sort(entries).tolist(), expected.tolist(), atol=1e-10)


@pytest.mark.parametrize("max_shift", [1, 20, 64])
def test_keys_of_any_magnitude_are_sorted(max_shift):
    node, rng = RandomNode(0, *TASKS[0]), np.random.default_rng(max_shift)
    node.keys = rng.integers(dtypes.MIN_KEY, dtypes.MISSING_KEY, 300) >> rng.integers(0, max_shift, 300)
    bin_actions = np.full((1, len(node.bin_upper_bounds)), dtypes.BIN_NEEDS_REFINEMENT, np.uint8)
    entries = run_exact_histogram_kernel(node, bin_actions)
    np.testing.assert_array_equal(np.repeat(entries["key"], entries["row_count"].astype(int)), np.sort(node.keys))
