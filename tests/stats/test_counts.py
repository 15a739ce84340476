import numpy as np
import polars as pl
import pytest
from scipy.stats import entropy as scipy_entropy

from polars_dm.core.source import FrameSource
from polars_dm.stats import impurity
from polars_dm.stats.counts import count_by_class, count_by_keys
from tests.support import PartitionedSource

FRAME = pl.DataFrame({"x": ["b", None, "a", "b", "b", "c"], "y": [0, 1, 1, 0, 1, None]})


@pytest.mark.parametrize("source", [FrameSource, PartitionedSource])
def test_counts_merge_over_partitions(source):
    [(values, counts)] = count_by_class(source(FRAME), [pl.col("x")], pl.col("y"), 2)
    assert values.to_list() == ["a", "b", None]
    assert counts.tolist() == [[0, 1], [2, 1], [0, 1]]
    [merged] = count_by_keys(source(FRAME), [{"value": pl.col("x")}])
    assert dict(merged.rows()) == {"a": 1, "b": 3, "c": 1, None: 1}


def test_no_rows_give_an_empty_table():
    [table] = count_by_class(FrameSource(FRAME.clear()), [pl.col("x")], pl.col("y"), 2)
    assert table.counts.shape == (0, 2)


def test_entropy_equals_scipy():
    counts = np.random.default_rng(0).integers(0, 5, (50, 6))
    np.testing.assert_allclose(impurity.compute_entropy(counts), scipy_entropy(counts, base=2, axis=1))


def test_play_tennis_outlook():
    table = np.array([[0, 4], [2, 3], [3, 2], [0, 0]])
    assert impurity.compute_information_gain(table) == pytest.approx(0.24674981977443933)
    assert impurity.compute_gain_ratio(table) == pytest.approx(0.15642756242117528)
    assert impurity.compute_gini_decrease(table) == pytest.approx(0.11632653061224485)
    assert impurity.compute_gain_ratio(table[1:2]) == 0


@pytest.mark.parametrize("source", [FrameSource, PartitionedSource])
def test_weights_replace_row_counts(source):
    frame, weight = FRAME.with_columns(weight=0.5), pl.col("weight")
    [table] = count_by_class(source(frame), [pl.col("x")], pl.col("y"), 2, weight)
    assert table.counts.tolist() == [[0, 0.5], [1, 0.5], [0, 0.5]]
    [merged] = count_by_keys(source(frame), [{"value": pl.col("x")}], weight)
    assert dict(merged.rows()) == {"a": 0.5, "b": 1.5, "c": 0.5, None: 0.5}
