import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.spatial.distance import cdist
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import polars_dm as pdm
from polars_dm.models.neighbors import index

METRICS = {"euclidean": "euclidean", "manhattan": "cityblock", "cosine": "cosine", "pearson": "correlation"}
WEIGHTS = {"uniform": "uniform", "distance": "distance", "distance_squared": lambda d: d**-2.0}


@pytest.fixture(params=[-1.0, 2.0], ids=["brute_force", "tree"])
def search_algorithm(request, monkeypatch):
    monkeypatch.setattr(index.NeighborIndex, "_estimate_visited_fraction", lambda self: float(request.param < 0))


def get_neighbor_distances(model, queries):
    return model.neighbors(pl.DataFrame(queries))["distance"].to_numpy().reshape(len(queries), -1)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("width", [3, 37])
def test_neighbors_equal_scipy(metric, width, search_algorithm):
    rng = np.random.default_rng(width)
    points, queries = rng.normal(size=(3001, width)), rng.normal(size=(131, width))
    model = pl.DataFrame(points).with_columns(y=0).dm.knn_fit("y", k=7, metric=metric, scale=None)
    expected = cdist(queries, points, METRICS[metric])
    actual = model.neighbors(pl.DataFrame(queries))
    np.testing.assert_array_equal(actual["neighbor"], expected.argsort(axis=1)[:, :7].ravel())
    np.testing.assert_allclose(actual["distance"], np.sort(expected, axis=1)[:, :7].ravel(), atol=1e-12)
    assert_frame_equal(model.neighbors(pl.LazyFrame(queries)).collect(), actual)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("seed", range(8))
def test_float32_filter_never_excludes_a_neighbor(metric, seed, search_algorithm):
    rng = np.random.default_rng(seed)
    units = 10.0 ** rng.integers(-30, 30) * 10.0 ** rng.integers(-3, 3, 6)
    centers = rng.normal(size=(3, 6)) * 10.0 ** rng.integers(3, 12)
    values = (centers[rng.integers(0, 3, 700)] + rng.normal(size=(700, 6))) * units
    values[::50, 0] *= 1e40
    points, queries = values[:600], values[600:]
    model = pl.DataFrame(points).with_columns(y=0).dm.knn_fit("y", k=3, metric=metric, scale=None)
    expected = np.sort(cdist(queries, points, METRICS[metric]), axis=1)[:, :3]
    np.testing.assert_allclose(get_neighbor_distances(model, queries), expected, rtol=1e-9)


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize(("scale", "scaler"), [("minmax", MinMaxScaler), ("zscore", StandardScaler)])
def test_predictions_equal_scikit_learn(weights, scale, scaler):
    rng = np.random.default_rng(0)
    points, queries = rng.normal(size=(500, 4)) * [1, 10, 100, 1000], rng.normal(size=(99, 4)) * 10
    labels, amounts, scaler = rng.integers(0, 2, 500), rng.normal(size=500), scaler().fit(points)
    train, new, options = pl.DataFrame(points), pl.DataFrame(queries), {"weights": weights, "scale": scale}
    points, queries = scaler.transform(points), scaler.transform(queries)

    predicted = new.dm.predict(train.with_columns(y=labels).dm.knn_fit("y", **options), proba=True)
    reference = KNeighborsClassifier(weights=WEIGHTS[weights]).fit(points, labels)
    np.testing.assert_array_equal(predicted["prediction"], reference.predict(queries))
    np.testing.assert_allclose(predicted[:, -2:], (5 * reference.predict_proba(queries) + 1 / 2) / 6)

    predicted = new.dm.predict(train.with_columns(y=amounts).dm.knn_fit("y", task="regress", **options))
    reference = KNeighborsRegressor(weights=WEIGHTS[weights]).fit(points, amounts)
    np.testing.assert_allclose(predicted["prediction"], reference.predict(queries))


def make_tied_frame(rng, row_count):
    frame = pl.DataFrame({"a": rng.integers(0, 9, row_count), "b": rng.integers(0, 9, row_count) / 10})
    frame = frame.with_columns(c=rng.choice(list("pqrstu"), row_count), d=rng.choice(list("vw"), row_count))
    return frame.with_columns(pl.when(pl.Series(rng.random(row_count) > 0.2)).then(name) for name in "bcd")


def compute_naive_distances(train, new, metric):
    differences = []
    for name in new.columns:
        training_values, query_values = train[name], new[name]
        if training_values.dtype == pl.String:
            difference = 1.0 * (
                query_values.fill_null("").to_numpy()[:, None] != training_values.fill_null("").to_numpy()
            )
            if training_values.drop_nulls().n_unique() == 2 and training_values.has_nulls():
                half = query_values.is_null().to_numpy()[:, None] != training_values.is_null().to_numpy()
                difference[half] = 0.5 if metric == "manhattan" else 0.5**0.5
        else:
            training_values, query_values = (
                training_values.fill_null(training_values.median()),
                query_values.fill_null(training_values.median()),
            )
            difference = np.abs(query_values.to_numpy()[:, None] - training_values.to_numpy()) / (
                training_values.max() - training_values.min()
            )
        is_missing = new[name].is_null().to_numpy()[:, None] | train[name].is_null().to_numpy()
        differences.append(np.where(is_missing & (metric == "gower"), np.nan, difference))
    if metric == "gower":
        return np.nanmean(differences, axis=0)
    return np.linalg.norm(differences, 1 if metric == "manhattan" else 2, axis=0)


def compute_naive_votes(distances, labels, k):
    last = np.sort(distances, axis=1)[:, k - 1 : k]
    tied = np.isclose(distances, last, rtol=1e-9, atol=0)
    nearer = (distances < last) & ~tied
    vote_weights = nearer + tied * (k - nearer.sum(axis=1, keepdims=True)) / tied.sum(axis=1, keepdims=True)
    return (vote_weights @ np.eye(3)[labels] + 1 / 3) / (k + 1)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "gower"])
@pytest.mark.parametrize("has_missing_values", [True, False])
def test_mixed_columns_with_heavy_ties_equal_brute_force(metric, has_missing_values, search_algorithm):
    rng = np.random.default_rng(1)
    train, new = make_tied_frame(rng, 900), make_tied_frame(rng, 200).with_columns(pl.col("c").replace("u", "unseen"))
    train = train if has_missing_values else train.drop_nulls()
    labels = rng.integers(0, 3, train.height)
    model = train.with_columns(y=labels).dm.knn_fit("y", k=4, metric=metric)
    expected = compute_naive_distances(train, new, metric)
    np.testing.assert_allclose(
        new.dm.predict(model, proba=True)[:, -3:], compute_naive_votes(expected, labels, 4), atol=1e-12
    )
    actual = model.neighbors(new)
    np.testing.assert_allclose(actual["distance"], np.sort(expected, axis=1)[:, :4].ravel(), atol=1e-12)
    np.testing.assert_allclose(actual["distance"], expected[actual["row"], actual["neighbor"]], atol=1e-12)
    assert actual.n_unique(["row", "neighbor"]) == actual.height
    reversed_model = train.with_columns(y=labels).reverse().dm.knn_fit("y", k=4, metric=metric)
    assert_frame_equal(reversed_model.neighbors(new).drop("neighbor"), actual.drop("neighbor"))


@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_leave_one_out_equals_scikit_learn(weights):
    rng = np.random.default_rng(2)
    points, k_values = rng.normal(size=(60, 3)), [1, 3, 9]
    amounts = points[:, 0] + rng.normal(size=60)
    for task, target, reference in (
        ("classify", amounts > 0, KNeighborsClassifier),
        ("regress", amounts, KNeighborsRegressor),
    ):
        model = (
            pl.DataFrame(points)
            .with_columns(y=target)
            .dm.knn_fit("y", k=k_values, task=task, weights=weights, scale=None)
        )
        predictions = np.array(
            [cross_val_predict(reference(k, weights=weights), points, target, cv=LeaveOneOut()) for k in k_values]
        )
        losses = np.square(predictions * 1.0 - target).mean(axis=1)
        np.testing.assert_allclose(model.scores()[:, 1], 1 - losses if task == "classify" else np.sqrt(losses))
        assert model.k == k_values[losses.argmin()]


@pytest.mark.parametrize("weights", WEIGHTS)
def test_leave_one_out_with_duplicates_equals_refitting(weights):
    rng = np.random.default_rng(3)
    frame = pl.DataFrame(rng.integers(0, 4, (30, 3)), schema=["a", "b", "y"])
    options = {"weights": weights, "scale": None}
    for k, accuracy in frame.dm.knn_fit("y", k=[2, 30], **options).scores().rows():
        refitted = [
            frame.filter(pl.row_index() != row_index).dm.knn_fit("y", k=k, **options) for row_index in range(30)
        ]
        is_correct = [
            frame[row_index].select(model.expr() == pl.col("y")).item() for row_index, model in enumerate(refitted)
        ]
        assert accuracy == pytest.approx(np.mean(is_correct))


@pytest.mark.parametrize("start", [1.7e9, 2**62])
def test_large_values_stay_distinct(start):
    model = pl.DataFrame({"x": [start, start + 3], "y": ["far", "near"]}).dm.knn_fit("y", k=1, scale=None)
    assert model.neighbors(pl.DataFrame({"x": [start + 2]})).rows() == [(0, 1, 1, 1.0, "near")]


def test_a_tied_vote_goes_to_the_nearer_and_then_the_first():
    model = pl.DataFrame({"x": [1, 5], "y": ["z", "a"]}).dm.knn_fit("y", k=2)
    assert pl.DataFrame({"x": [0, 3]}).dm.predict(model)["prediction"].to_list() == ["z", "a"]


def test_an_unseen_level_is_no_nearer_to_a_missing_one():
    model = pl.DataFrame({"x": ["n", "y", None], "y": [0, 1, 2]}).dm.knn_fit("y", k=3, metric="manhattan")
    actual = model.neighbors(pl.DataFrame({"x": ["new", None, "y"]}))
    assert actual["distance"].to_list() == [1, 1, 1, 0, 0.5, 0.5, 0, 0.5, 1]


def test_only_exact_matches_vote_with_distance_weights():
    model = pl.DataFrame({"x": [1, 1, 2], "y": [2, 4, 90]}).dm.knn_fit("y", task="regress", weights="distance")
    assert pl.DataFrame({"x": [1]}).select(model.expr()).item() == 3


def test_zero_vector_is_orthogonal_to_all():
    train = pl.DataFrame({"a": [0, 1, 2], "b": [0, 3, 6], "y": [0, 1, 2]})
    actual = train.dm.knn_fit("y", k=3, metric="cosine", scale=None).neighbors(train.head(2))
    np.testing.assert_allclose(actual["distance"], [1, 1, 1, 0, 0, 1])


def test_neighbors_are_numbered_as_in_the_training_frame():
    train = pl.DataFrame({"x": [0, 1, 9], "row": [None, "a", "b"], "note": [[1], [2], [3]]})
    actual = train.lazy().dm.knn_fit("row", k=1, exclude="note").neighbors(train)
    assert actual.select("neighbor", "row_").rows() == [(1, "a"), (1, "a"), (2, "b")]


def test_identifier_levels_are_dropped():
    rng = np.random.default_rng(4)
    train = pl.DataFrame({"x": rng.integers(0, 3, 5000)}).with_columns(y="x", id=pl.format("id{}", pl.row_index()))
    model = train.dm.knn_fit("y")
    assert model.summary()["levels"].to_list() == [None, 0]
    assert train.select((model.expr() == pl.col("y")).all()).item()


@pytest.mark.parametrize(
    "options",
    [
        {"k": 0},
        {"k": []},
        {"k": 2.5},
        {"k": "3"},
        {"metric": "l2"},
        {"weights": 1},
        {"metric": "gower", "scale": None},
    ],
)
def test_options_are_validated_eagerly(options):
    with pytest.raises(pdm.OptionError, match="knn_fit"):
        pdm.Recipe().knn_fit("y", **options)
