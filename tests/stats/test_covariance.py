import numpy as np
import polars as pl
import pytest

import polars_dm as pdm
from polars_dm.core.source import FrameSource
from polars_dm.stats.covariance import MAX_COLUMNS, compute_co_moments
from tests.support import PartitionedSource


def compute_frame_moments(frame, source=FrameSource):
    return compute_co_moments(source(frame), [pl.col(name) for name in frame.columns])


@pytest.mark.parametrize("source", [FrameSource, PartitionedSource])
@pytest.mark.parametrize("row_count", [50, 300_000])
def test_equals_pandas_with_missing_values_and_large_offsets(source, row_count):
    rng = np.random.default_rng(0)
    values = np.round(rng.normal(size=(row_count, 4)) @ rng.normal(size=(4, 4)) * 64) / 64
    values[rng.random(row_count) < 0.3, 1] = np.nan
    values[: row_count * 3 // 5, 2] = np.nan
    table = pl.DataFrame(values).to_pandas()
    moments = compute_frame_moments(pl.DataFrame(values + 1e12), source)
    assert moments.row_count == row_count
    np.testing.assert_array_equal(moments.counts, table.count())
    np.testing.assert_allclose(moments.means, table.mean() + 1e12, rtol=1e-15)
    np.testing.assert_allclose(moments.compute_correlations(), table.corr(), atol=1e-11)
    np.testing.assert_allclose(
        moments.compute_scatter_matrix() / (row_count - 1), table.fillna(table.mean()).cov(), atol=1e-11
    )


@pytest.mark.parametrize("source", [FrameSource, PartitionedSource])
def test_constant_empty_and_infinite_columns(source):
    frame = pl.DataFrame({"same": [0.1] * 6, "none": [None] * 6, "x": [1, 2, 3, np.inf, None, np.nan]}, strict=False)
    moments = compute_frame_moments(frame, source)
    np.testing.assert_array_equal(moments.means, [0.1, np.nan, 2])
    np.testing.assert_array_equal(moments.compute_scatter_matrix(), np.diag([0, 0, 2]))
    assert np.isnan(moments.compute_correlations()[:2]).all()
    assert compute_frame_moments(frame.clear(), source).row_count == 0


def test_limits():
    with pytest.raises(pdm.DataError, match="too large to square"):
        compute_frame_moments(pl.DataFrame({"x": [1e200, -1e200]}))
    with pytest.raises(pdm.LimitError):
        compute_co_moments(FrameSource(pl.DataFrame({"x": [1]})), [pl.col("x")] * (MAX_COLUMNS + 1))
