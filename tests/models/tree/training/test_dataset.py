"""Loading a source into a binned dataset and its samples."""

import numpy as np
import polars as pl

from polars_dm.core.storage import ArrayStore
from tests.models.tree.random_tables import make_random_table
from tests.models.tree.training.stages import load_training_set, open_training_set


def read_samples(samples):
    return np.concatenate(list(samples.partitions.map(lambda partition: partition.samples.open())))


def test_the_dataset_does_not_depend_on_the_target():
    frame = make_random_table(0, 500)
    first, _ = load_training_set(frame)
    second, _ = load_training_set(frame.with_columns(y=np.arange(500) / 7), task="regress")
    partitions = (dataset.partitions.get_single_partition() for dataset in (first, second))
    for left, right in zip(*partitions, strict=True):
        np.testing.assert_array_equal(left.open(), right.open())


def test_spilled_partitions_share_dictionaries_and_labels():
    frame = make_random_table(1, 2000).sort("y", "level")
    expected_keys = load_training_set(frame)[0].partitions.get_single_partition().keys.open()
    with open_training_set(frame.lazy(), memory_limit_bytes=100_000) as (dataset, samples):
        keys = list(dataset.partitions.map(lambda partition: partition.keys.open()))
        assert len(keys) > 1
        np.testing.assert_array_equal(np.concatenate(keys, axis=1), expected_keys)
        np.testing.assert_array_equal(read_samples(samples)["label"], frame["y"])


def test_rows_without_a_target_are_dropped():
    dataset, samples = load_training_set(pl.DataFrame({"x": [1, 2, 3], "y": [0.5, None, 2.5]}), task="regress")
    assert dataset.partitions.get_single_partition().keys.open().tolist() == [[1, 3]]
    assert samples.partitions.get_single_partition().statistics.open().tolist() == [[1, 1, 0.5], [1, 1, 2.5]]


def test_a_fold_and_its_complement_partition_the_rows():
    _, samples = load_training_set(make_random_table(0, 1000))
    fold, complement = (read_samples(samples.select_fold(0.2, 0.5, 7, invert=invert)) for invert in (False, True))
    assert abs(len(fold) - 300) <= 3
    assert sorted([*fold["row_index"], *complement["row_index"]]) == list(range(1000))


def test_take_rows_selects_the_same_rows_in_each_layout():
    partition = load_training_set(make_random_table(0, 50))[0].partitions.get_single_partition()
    selected = partition.take_rows(np.array([7, 3, 7]), ArrayStore())
    np.testing.assert_array_equal(selected.keys.open(), partition.keys.open()[:, [7, 3, 7]])
    np.testing.assert_array_equal(selected.binned_rows.open(), partition.binned_rows.open()[[7, 3, 7]])
    np.testing.assert_array_equal(selected.binned_columns.open(), selected.binned_rows.open().T)
