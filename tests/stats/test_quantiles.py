import numpy as np
import polars as pl
import pytest

import polars_dm as pdm
from polars_dm.core.source import FrameSource
from polars_dm.stats import adaptive_histogram, quantiles
from tests.support import PartitionedSource

rng = np.random.default_rng(0)
SHAPES = {
    "normal": rng.normal(size=3000),
    "ties": rng.integers(0, 4, 3000).astype(float),
    "skewed": np.exp(rng.normal(size=3000) * 8),
    "extreme": np.array([-1.7e308, 1.7e308, 0.0, -0.0, 5e-324, 1e-323, np.inf, -np.inf] * 5),
    "wide integers": np.array([-(2**63), 2**63 - 1, *(2**60 + np.arange(500))]),
    "one": np.array([3.0]),
}
SOURCES = [FrameSource, PartitionedSource]


@pytest.fixture(autouse=True)
def _disable_sorting(monkeypatch):
    monkeypatch.setattr(adaptive_histogram, "MAX_SORTED_ROWS", -1)


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("shape", SHAPES)
def test_ranks_and_ties_equal_sorting(shape, source):
    values = np.sort(SHAPES[shape])
    ranks = np.unique(np.linspace(0, len(values) - 1, 23).astype(np.int64))
    frame = pl.DataFrame({"x": pl.Series(SHAPES[shape]).extend_constant(None, 3)})
    [(actual, (starts, stops))] = quantiles.compute_order_statistics(
        source(frame),
        [pl.col("x")],
        lambda _, statistics: (statistics.get_values(ranks), statistics.find_tie_ranges(ranks)),
    )
    assert actual.to_list() == values[ranks].tolist()
    assert starts.tolist() == np.searchsorted(values, values[ranks], "left").tolist()
    assert stops.tolist() == np.searchsorted(values, values[ranks], "right").tolist()


@pytest.mark.parametrize("source", SOURCES)
def test_quantiles_equal_numpy(source):
    frame = pl.DataFrame({name: SHAPES[name] for name in ("normal", "ties", "skewed")})
    fractions = [0, 0.05, 0.5, 0.75, 1]
    values = [*map(pl.col, frame.columns), pl.when(pl.col("ties") < 0).then(pl.col("ties"))]
    actual = quantiles.compute_quantiles(source(frame), values, fractions)
    np.testing.assert_allclose(actual[:3], np.quantile(frame.to_numpy(), fractions, axis=0).T, rtol=1e-12)
    assert np.isnan(actual[3]).all()


@pytest.mark.parametrize("source", SOURCES)
def test_group_medians_equal_polars(source):
    groups = pl.Series(rng.integers(0, 40, 3000)).replace(0, None)
    frame = pl.DataFrame({"x": SHAPES["skewed"], "n": rng.integers(-99, 99, 3000), "g": groups})
    actual = quantiles.compute_group_medians(source(frame), [pl.col("x"), pl.col("n").cast(pl.Int128)], [pl.col("g")])
    expected = frame.group_by("g").agg(pl.all().median()).sort("g")
    np.testing.assert_allclose(actual[0].sort("key0")["value"], expected["x"], rtol=1e-12)
    assert actual[1].sort("key0")["value"].to_list() == expected["n"].floor().to_list()


def test_a_source_that_changes_is_an_error():
    sizes = iter(range(100, 200))
    changing = pl.defer(lambda: pl.DataFrame({"x": np.arange(next(sizes)) % 50.0}), schema={"x": pl.Float64})
    with pytest.raises(pdm.SourceError, match="changed between two passes"):
        quantiles.compute_quantiles(FrameSource(changing), [pl.col("x")], [0.5])
