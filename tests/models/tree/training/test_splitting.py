"""Histograms and the split search of one node, against NumPy."""

import numpy as np
import polars as pl
import pytest

from polars_dm.models.tree.kernels.dtypes import BIN_NEEDS_REFINEMENT
from polars_dm.models.tree.training.histogram import ROOT, build_root
from polars_dm.models.tree.training.splitting import Splitter
from tests.models.tree.training.stages import create_builder


def make_frame(seed):
    rng = np.random.default_rng(seed)
    x = rng.integers(0, [40, 10**6, 10**6], (3000, 3))
    return pl.DataFrame(x).with_columns(y=(x[:, 1] + rng.normal(0, 10**5, 3000) > 4 * 10**5).astype(int))


def create_splitter(frame, **options):
    builder = create_builder(frame, **options)
    histograms = np.zeros((1, *builder.context.histogram_shape))
    builder.accumulate_histograms(ROOT, np.zeros(1), histograms)
    return Splitter(builder, ROOT, build_root(builder)[0], histograms, ROOT)


def find_best_gini_split(x, y):
    """The total Gini gain and the two values around the best threshold."""
    order = np.argsort(x)
    x, left_positives, left_counts = x[order], np.cumsum(y[order])[:-1], np.arange(1, len(x))
    sides = ((left_positives, left_counts), (y.sum() - left_positives, len(x) - left_counts))
    gains = 2 * len(y) * y.var() - sum(2 * positives * (1 - positives / counts) for positives, counts in sides)
    best = np.argmax(gains * (x[1:] > x[:-1]))
    return gains[best], (x[best], x[best + 1])


@pytest.mark.parametrize("engine", ["auto", "lazy"])
def test_histograms_count_each_class_in_each_bin(engine):
    frame = make_frame(0)
    splitter = create_splitter(frame, engine=engine)
    bins, _ = splitter.context.dataset.bin_mapper.compute_bin_indices(frame.drop("y").to_numpy().T.copy())
    expected = np.zeros_like(splitter.histograms[0])
    np.add.at(expected, (bins + splitter.features["bin_offset"], frame["y"].to_numpy()[:, None]), 1)
    np.testing.assert_array_equal(splitter.histograms[0], expected)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("memory_limit_bytes", [2**30, 5000])
def test_each_feature_gets_its_exact_best_split(seed, memory_limit_bytes):
    frame = make_frame(seed)
    splitter = create_splitter(frame, memory_limit_bytes=memory_limit_bytes)
    splitter.find_feature_splits([slice(index, index + 1) for index in range(3)])
    for column, split_info in zip(frame.drop("y"), splitter.split_infos[0], strict=True):
        expected_gain, expected_keys = find_best_gini_split(column.to_numpy(), frame["y"].to_numpy())
        assert split_info["gain"] == pytest.approx(expected_gain)
        assert splitter.split_values[split_info["split_offset"]].item() == expected_keys


def test_the_best_split_of_a_node_refines_few_bins():
    frame = make_frame(0)
    splitter = create_splitter(frame)
    splitter.find_node_splits()
    expected_gain, _ = find_best_gini_split(frame["column_1"].to_numpy(), frame["y"].to_numpy())
    assert (splitter.nodes["feature"][0], splitter.nodes["gain"][0]) == (1, pytest.approx(expected_gain))
    assert 0 < (splitter.bin_actions == BIN_NEEDS_REFINEMENT).mean() < 0.1
