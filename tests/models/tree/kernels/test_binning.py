import numpy as np
import pytest

from polars_dm.models.tree.kernels import binning
from polars_dm.models.tree.kernels.dtypes import FEATURE_DTYPE, MAX_BINS, MIN_KEY, MISSING_KEY


def test_float_keys_order_as_their_values():
    special = [0.0, -0.0, 5e-324, -5e-324, np.inf, -np.inf]
    values = np.concatenate([np.random.default_rng(0).standard_cauchy(200), special, [np.nan, -np.nan]])
    keys = values.view(np.int64).copy()
    binning.encode_float_keys(keys)
    assert keys[-4:].tolist() == [binning.INFINITY_KEY, -binning.INFINITY_KEY, MISSING_KEY, MISSING_KEY]
    np.testing.assert_array_equal(keys[:-2, None] < keys[:-2], values[:-2, None] < values[:-2])


@pytest.mark.parametrize("value_count", [1, 40, MAX_BINS, MAX_BINS + 1, 5000])
def test_key_statistics_match_numpy(value_count):
    rng = np.random.default_rng(0)
    values = np.append(0, rng.integers(-(2**62), 2**62, value_count - 1))
    keys = rng.permutation(np.concatenate([values, values, [MISSING_KEY] * 7]))
    hash_table, in_range = np.full(binning.HASH_TABLE_SIZE, MISSING_KEY), values[abs(values) <= 2**61]
    statistics = binning.compute_key_statistics(keys, -(2**61), 2**61, hash_table)
    assert statistics == (7, in_range.min(), in_range.max(), min(value_count, MAX_BINS + 1))
    if value_count <= MAX_BINS:
        assert sorted(hash_table[hash_table != MISSING_KEY]) == sorted(values)


@pytest.mark.parametrize("lookup_size", [2, 100, 2**15])
@pytest.mark.parametrize("edge_count", [1, 2, 17, MAX_BINS])
def test_bins_match_searchsorted(edge_count, lookup_size):
    rng, row_count, start = np.random.default_rng(edge_count), 1300, 9
    dense, wide = rng.integers(-300, 300, row_count), rng.integers(MIN_KEY, MISSING_KEY, row_count)
    keys = np.array([dense, wide, wide >> rng.integers(0, 60, row_count)])
    edges = [np.sort(rng.choice(np.unique(column), edge_count, replace=False)) for column in keys]
    keys[rng.random(keys.shape) < 0.1] = MISSING_KEY
    features = np.zeros(3, FEATURE_DTYPE)
    features["bin_offset"], features["bin_count"] = np.arange(3) * (edge_count + 1), edge_count + 1
    upper_bounds = np.concatenate([[MISSING_KEY, *feature_edges] for feature_edges in edges])
    scratch = (np.empty(lookup_size, np.uint8), np.empty(binning.BINNING_CHUNK_SIZE, np.uint64))
    binned_rows, binned_columns = np.zeros((row_count, 3), np.uint8), np.zeros((3, row_count), np.uint8)
    binning.map_to_bins(keys, start, row_count, features, upper_bounds, *scratch, binned_rows, binned_columns)

    expected = np.array([np.searchsorted(edges[index][:-1], keys[index]) + 1 for index in range(3)])
    expected[keys == MISSING_KEY] = expected[:, :start] = 0
    np.testing.assert_array_equal(binned_columns, expected)
    np.testing.assert_array_equal(binned_rows, expected.T)
