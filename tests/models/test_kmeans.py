from datetime import date

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.cluster.hierarchy import fcluster, ward
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score, silhouette_score

import polars_dm as pdm
from polars_dm.models import learners


def make_blobs(row_count, k, width=3, center_std=6, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(row_count, width)) + center_std * rng.normal(size=(k, width))[rng.integers(0, k, row_count)]


def predict_labels(model, frame):
    return frame.dm.predict(model)["prediction"].to_numpy()


@pytest.mark.parametrize(("row_count", "k", "width"), [(500, 4, 5), (40_000, 4, 5), (600, 30, 80)])
def test_distinct_clusters_equal_scikit_learn(row_count, k, width):
    values = make_blobs(row_count, k, width)
    frame, reference = pl.DataFrame(values), KMeans(k, n_init=3, random_state=0).fit(values)
    model = frame.dm.kmeans_fit(k=k, scale=None)
    assert model.inertia == pytest.approx(reference.inertia_)
    assert adjusted_rand_score(predict_labels(model, frame), reference.labels_) == 1


def test_centers_are_a_fixed_point_with_categorical_features():
    rng = np.random.default_rng(1)
    values, codes = rng.normal(size=(900, 2)) / 2, rng.integers(0, 4, 900)
    frame = pl.DataFrame(values).with_columns(code=codes)
    model = frame.dm.kmeans_fit(k=7, scale=None, nominal="code")
    points, labels = np.column_stack([values, np.eye(4)[codes] / np.sqrt(2)]), predict_labels(model, frame)
    centers = np.array([points[labels == cluster].mean(axis=0) for cluster in range(7)])
    squared_distances, table = cdist(points, centers, "sqeuclidean"), model.centers()
    np.testing.assert_array_equal(squared_distances.argmin(axis=1), labels)
    np.testing.assert_array_equal(table["size"], np.bincount(labels))
    np.testing.assert_allclose(table["radius"] ** 2 * table["size"], np.bincount(labels, squared_distances.min(axis=1)))
    np.testing.assert_allclose(table["column_0", "column_1"], centers[:, :2])
    np.testing.assert_array_equal(table["code"], centers[:, 2:].argmax(axis=1))


def test_spilled_rows_give_the_same_clusters(monkeypatch):
    frame = pl.DataFrame(make_blobs(30_000, 5, center_std=1))
    expected = frame.dm.kmeans_fit(k=5).centers()
    monkeypatch.setattr("polars_dm.core.storage.MEMORY_LIMIT_BYTES", 800)
    monkeypatch.setattr(learners, "_VALUES_PER_BATCH", 20_000)
    assert_frame_equal(frame.lazy().dm.kmeans_fit(k=5).centers(), expected)


def test_a_tiny_remote_cluster_is_found_among_many_rows():
    x = np.random.default_rng(2).random(300_000)
    x[[5, 99]] = 1e4
    assert pl.DataFrame({"x": x}).dm.kmeans_fit(k=2).centers()["size"].to_list() == [299_998, 2]


def test_k_is_selected_by_silhouette():
    values = make_blobs(400, 4, 5)
    frame = pl.DataFrame(values)
    model = frame.dm.kmeans_fit(k=range(1, 8), scale=None)
    scores = model.scores()
    assert model.k == 4 and scores["silhouette"][0] is None and scores["inertia"].is_sorted(descending=True)
    assert scores["silhouette"][3] == pytest.approx(silhouette_score(values, predict_labels(model, frame)))


def test_hierarchy_equals_wards_linkage_of_the_rows():
    rng = np.random.default_rng(3)
    values = rng.normal(size=(9, 2)).repeat(rng.integers(1, 9, 9), axis=0)
    frame = pl.DataFrame(values)
    model = frame.dm.kmeans_fit(k=9, scale=None)
    for groups in range(1, 10):
        level = model.hierarchy().filter(groups=groups)
        merged = level["group"].to_numpy()[predict_labels(model, frame)]
        assert adjusted_rand_score(merged, fcluster(ward(values), groups, "maxclust")) == 1
        within = sum(
            values[merged == cluster].var(axis=0).sum() * (merged == cluster).sum() for cluster in range(groups)
        )
        assert level["inertia"][0] == pytest.approx(within, abs=1e-9)


def test_few_distinct_rows_give_fewer_clusters_with_original_dtypes():
    frame = pl.DataFrame({"day": [date(2020, 1, 1)] * 2 + [date(2021, 1, 1)], "size": ["s", "s", "l"]})
    table = frame.dm.kmeans_fit(k=5).centers()
    assert table.select("size_", "day", "size").rows() == [
        (2, date(2020, 1, 1), "s"),
        (1, date(2021, 1, 1), "l"),
    ]


@pytest.mark.parametrize("options", [{"k": 0}, {"k": 1001}, {"k": range(10**12)}, {"seed": -1}, {"scale": "max"}])
def test_options_are_validated_eagerly(options):
    with pytest.raises(pdm.OptionError, match="kmeans_fit"):
        pdm.Recipe().kmeans_fit(**options)
