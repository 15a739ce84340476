import numpy as np
import pytest
from scipy.spatial.distance import cdist

from polars_dm.models.neighbors.index import NeighborIndex

GENERATORS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "offset": lambda rng, shape: rng.normal(size=shape) + 1e12,
    "heavy_tails": lambda rng, shape: rng.standard_cauchy(shape) ** 3,
    "clusters_near_the_resolution": lambda rng, shape: rng.normal(size=shape) * 2e-3 + rng.integers(3, size=(900, 1)),
    "distant_clusters": lambda rng, shape: rng.normal(size=shape) + rng.integers(3, size=(900, 1)) * 1e9,
    "opposite_corners": lambda rng, shape: rng.normal(size=shape) + np.resize([1e3, -1e3] + [0] * 97, (900, 1)),
    "float32_overflow": lambda rng, shape: rng.normal(size=shape) * np.where(rng.random(shape) < 0.01, 1e60, 1),
}


@pytest.mark.parametrize("width", [1, 2, 33, 300])
@pytest.mark.parametrize("distribution", GENERATORS)
@pytest.mark.parametrize("k", [3, 799])
def test_quantized_filter_never_excludes_a_neighbor(distribution, width, k, monkeypatch):
    monkeypatch.setattr(NeighborIndex, "_estimate_visited_fraction", lambda self: 1.0)
    values = GENERATORS[distribution](np.random.default_rng(width), (900, width))
    points, queries = np.unique(values[:799], axis=0), values[799:]
    index = NeighborIndex(points, np.ones(width), width, True)
    assert len(index._quantized_tiles)
    expected = np.sort(cdist(queries, points, "sqeuclidean"), axis=1)[:, :k]
    np.testing.assert_allclose(index._find_nearest(queries, k)[0], expected, rtol=1e-12)
