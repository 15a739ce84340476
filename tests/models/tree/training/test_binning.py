"""Sort keys and bins."""

import numpy as np
import polars as pl
import pytest

import polars_dm as pdm
from polars_dm.models.tree.kernels.dtypes import MISSING_KEY
from polars_dm.models.tree.training import binning
from polars_dm.models.tree.training.sort_keys import RESERVED_INTEGER
from tests.models.tree.random_tables import make_random_table
from tests.models.tree.training.stages import load_training_set


def get_upper_bounds(bin_mapper, feature_index):
    offset, bin_count = bin_mapper.feature_records[["bin_offset", "bin_count"]][feature_index]
    return bin_mapper.bin_upper_bounds[offset + 1 : offset + bin_count]


def test_keys_preserve_order_and_bins_match_binary_search():
    frame = make_random_table(0, 3000)
    dataset, _ = load_training_set(frame)
    keys, binned_rows, binned_columns = (handle.open() for handle in dataset.partitions.get_single_partition())
    np.testing.assert_array_equal(binned_rows.T, binned_columns)
    for index, column in enumerate(frame.drop("y")):
        is_missing = keys[index] == MISSING_KEY
        actual_ranks = pl.Series(keys[index]).set(pl.Series(is_missing), None).rank("dense")
        assert actual_ranks.to_list() == column.rank("dense").to_list()
        expected_bins = 1 + np.searchsorted(get_upper_bounds(dataset.bin_mapper, index), keys[index])
        np.testing.assert_array_equal(binned_columns[index], np.where(is_missing, 0, expected_bins))


@pytest.mark.parametrize(("distinct_count", "expected"), [(255, True), (256, False)])
def test_a_low_cardinality_feature_has_one_value_per_bin(distinct_count, expected):
    dataset, _ = load_training_set(pl.DataFrame({"x": range(distinct_count), "y": 0}))
    assert dataset.bin_mapper.feature_records["one_value_per_bin"][0] == expected


def test_bins_have_equal_depth():
    bounds = binning._compute_upper_bounds(np.random.default_rng(0).permutation(1000), 4)
    assert bounds.tolist() == [249, 499, 749, MISSING_KEY - 1]


@pytest.mark.parametrize("bin_count", [1, 2, 3, 7, 40, 255])
def test_frequent_keys_get_their_own_bins_within_the_bin_limit(bin_count):
    rng = np.random.default_rng(bin_count)
    for _ in range(50):
        counts = np.ceil(rng.pareto(0.7, rng.integers(1, 400))).clip(1, 300).astype(int)
        keys = 10 * np.arange(len(counts))
        bounds = binning._compute_upper_bounds(np.repeat(keys, counts), bin_count)
        assert len(bounds) <= bin_count and (np.diff(bounds) > 0).all()
        frequent_keys = keys[counts * bin_count >= 3 * counts.sum()]
        assert np.isin([frequent_keys - 1, frequent_keys], bounds).all()


@pytest.mark.parametrize(("dtype", "offset"), [(pl.Int64, 0), (pl.UInt64, 2**63)])
def test_the_reserved_integer_raises_and_its_neighbors_are_separated(dtype, offset):
    values = [RESERVED_INTEGER + offset + step for step in range(-2, 3)]
    frame = pl.DataFrame({"x": pl.Series(values, dtype=dtype), "y": list("abcde")})
    with pytest.raises(pdm.LimitError, match=f"'x' contains {values[2]}.*Int128"):
        frame.dm.tree_fit("y")
    for valid in (frame.filter(pl.col("y") != "c"), frame.cast({"x": pl.Int128})):
        assert valid.dm.predict(valid.dm.tree_fit("y", algorithm="cart"))["prediction"].equals(valid["y"])
