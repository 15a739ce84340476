import numpy as np
import polars as pl
import pytest

from polars_dm.core.source import FrameSource
from polars_dm.stats.moments import compute_moments, compute_weighted_moments, merge_moments
from tests.support import PartitionedSource


@pytest.mark.parametrize("source", [FrameSource, PartitionedSource])
def test_groups_equal_numpy_despite_a_large_offset(source):
    rng = np.random.default_rng(0)
    x, group = 1e9 + rng.normal(size=900), rng.integers(0, 3, 900)
    frame = pl.DataFrame({"x": x, "g": pl.Series(group).replace(2, None)})
    moments = compute_moments(source(frame), [pl.col("x")], [pl.col("g")])
    assert moments.keys["key0"].to_list() == [0, 1, None]
    for index in range(3):
        values = x[group == index]
        assert (moments.count[index, 0], moments.low[index, 0], moments.high[index, 0]) == (
            len(values),
            values.min(),
            values.max(),
        )
        assert moments.mean[index, 0] == pytest.approx(values.mean(), rel=1e-14)
        assert moments.compute_variance(1)[index, 0] == pytest.approx(values.var(ddof=1), rel=1e-6)


@pytest.mark.parametrize("source", [FrameSource, PartitionedSource])
def test_constant_and_empty_columns(source):
    frame = pl.DataFrame({"x": [0.1] * 7, "none": pl.Series([None] * 7, dtype=pl.Float64)})
    moments = compute_moments(source(frame), [pl.col("x"), pl.col("none")])
    np.testing.assert_array_equal(moments.count, [[7, 0]])
    np.testing.assert_array_equal(moments.mean, [[0.1, np.nan]])
    np.testing.assert_array_equal(moments.sum_squares, [[0, np.nan]])
    assert compute_moments(source(frame.clear()), [pl.col("x")], [pl.col("none")]).count.shape == (0, 1)
    assert compute_moments(source(frame), [], [pl.col("x")]).count.shape == (1, 0)


@pytest.mark.parametrize("source", [FrameSource, PartitionedSource])
def test_weighted_moments_equal_those_of_repeated_rows(source):
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"x": rng.normal(size=60), "y": rng.integers(0, 3, 60), "weight": rng.integers(1, 5, 60)})
    repeated = frame[np.arange(60).repeat(frame["weight"])]
    actual = compute_weighted_moments(source(frame), [pl.col("x")], pl.col("weight").cast(pl.Float64), pl.col("y"))
    expected = compute_moments(source(repeated), [pl.col("x")], [pl.col("y")])
    for name in ("count", "mean", "sum_squares"):
        np.testing.assert_allclose(getattr(actual, name), getattr(expected, name))


@pytest.mark.parametrize("weight", [1e-200, 1.0, 1e130])
def test_merged_moments_equal_those_of_the_concatenation(weight):
    values = np.random.default_rng(0).normal(size=50) * 1e140
    samples = [(len(x) * weight, x.mean(), x.min(), x.max(), x.var()) for x in np.split(values, [1, 20])]
    merged = merge_moments(*np.array([*samples, (0, *[np.nan] * 4)]).T)
    np.testing.assert_allclose(np.ravel(merged), [50 * weight, values.mean(), values.min(), values.max(), values.var()])
