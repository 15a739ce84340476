from functools import partial

import numpy as np
import polars as pl
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import log_loss, mean_pinball_loss, mean_poisson_deviance, mean_squared_error, roc_auc_score

import polars_dm as pdm
from polars_dm.models.ensemble.training import backends, binning, objective
from tests.support import track_reads

FEATURES = ["x", "z", "day", "grade", "city", "shop"]
FITS = {
    "binary": ("boosting_fit", "flag", {"n_trees": 4}),
    "multiclass": ("boosting_fit", "label", {"n_trees": 2, "class_weight": "balanced"}),
    "squared": ("boosting_fit", "amount", {"n_trees": 3, "task": "regress", "monotonic": {"x": 1}}),
    "quantile": ("boosting_fit", "amount", {"n_trees": 3, "loss": "quantile", "quantile": 0.8, "weight": "weight"}),
    "poisson": ("boosting_fit", "visits", {"loss": "poisson", "validation": 0.3, "learning_rate": 1, "max_leaves": 3}),
    "forest": ("forest_fit", "label", {"n_trees": 2, "min_leaf": 15, "weight": "weight"}),
    "regression forest": ("forest_fit", "amount", {"n_trees": 2, "task": "regress", "max_leaves": 20}),
}


def make_frame(row_count, seed=0):
    rng = np.random.default_rng(seed)
    x, z, city = rng.normal(size=row_count), rng.integers(0, 30, row_count), rng.integers(0, 6, row_count)
    signal = x + np.sin(3 * x) + (z > 20) + city % 2
    amount = signal + rng.normal(size=row_count)
    return pl.DataFrame(
        {
            "x": np.where(rng.random(row_count) < 0.1, np.nan, x),
            "z": z,
            "day": pl.Series(rng.integers(0, 900, row_count)).cast(pl.Date),
            "grade": pl.Series(rng.choice(["low", "mid", "high"], row_count), dtype=pl.Enum(["low", "mid", "high"])),
            "city": [f"city {index}" if index else None for index in city],
            "shop": [f"shop {index}" for index in rng.integers(0, 300, row_count)],
            "amount": amount,
            "flag": amount > 1,
            "label": np.array(list("abc"))[np.digitize(amount, [0, 2])],
            "visits": rng.poisson(np.exp(signal / 2)),
            "weight": rng.uniform(0.1, 3, row_count),
        }
    )


def fit_model(name, frame, **overrides):
    method, target, options = FITS[name]
    return getattr(pdm.dm(frame), method)(target, FEATURES, **options | overrides)


def serialize_model(model, directory):
    model.save(directory / "model.json")
    return (directory / "model.json").read_text()


def predict_values(model, frame):
    return frame.dm.predict(model, proba=bool(model.classes))[:, -1].to_numpy()


ROWS = make_frame(3000)


@pytest.mark.parametrize("name", FITS)
def test_the_model_is_identical_at_any_memory_limit_and_block_count(name, tmp_path, monkeypatch):
    monkeypatch.setattr(binning, "SAMPLE_ROWS", 400)
    expected = serialize_model(fit_model(name, ROWS), tmp_path)
    for memory_limit in ("1GB", "2MB", "300KB"):
        assert serialize_model(fit_model(name, ROWS.lazy(), memory_limit=memory_limit), tmp_path) == expected
    monkeypatch.setattr(backends, "MIN_BLOCK_VALUES", 100)
    monkeypatch.setattr(backends, "MAX_WHOLE_TREE_VALUES", 0)
    monkeypatch.setattr(backends, "get_available_thread_count", lambda **_: 3)
    assert serialize_model(fit_model(name, ROWS), tmp_path) == expected


@pytest.mark.parametrize("name", FITS)
def test_frequencies_give_the_model_of_the_repeated_rows(name, tmp_path):
    counted = ROWS[:600].with_columns(count=np.random.default_rng(1).integers(0, 6, 600))
    repeated = counted[np.repeat(np.arange(600), counted["count"])]
    actual, expected = fit_model(name, counted, frequency="count"), fit_model(name, repeated)
    if "forest" in name:
        object.__setattr__(actual, "oob_score", expected.oob_score)
    assert serialize_model(actual, tmp_path) == serialize_model(expected, tmp_path)


@pytest.mark.parametrize("name", ["binary", "squared", "forest"])
def test_weights_are_relative(name, tmp_path):
    scaled = ROWS.with_columns(pl.col("weight") * 1.7e-9)
    first, second = (serialize_model(fit_model(name, frame, weight="weight"), tmp_path) for frame in (ROWS, scaled))
    assert first == second != serialize_model(fit_model(name, ROWS, weight=None), tmp_path)


@pytest.mark.parametrize("name", ["binary", "poisson", "regression forest"])
def test_both_histogram_layouts_give_the_same_predictions(name, monkeypatch):
    expected = predict_values(fit_model(name, ROWS), ROWS)
    monkeypatch.setattr(objective, "MIN_PACKED_HESSIAN", np.inf)
    np.testing.assert_allclose(predict_values(fit_model(name, ROWS), ROWS), expected, atol=1e-5)


@pytest.mark.parametrize("loss", ["squared", "poisson", "log_loss"])
def test_predictions_equal_scikit_learn_on_features_that_need_no_binning(loss):
    rng = np.random.default_rng(0)
    features = rng.integers(0, 12, (2000, 4)).astype(float)
    targets = rng.poisson(2 + features[:, 0] * features[:, 1] / 80 + (features[:, 2] > 4) / 2)
    targets, features[rng.random(2000) < 0.2, 2] = targets > 2 if loss == "log_loss" else targets, np.nan
    frame, options = pl.DataFrame(features).with_columns(y=targets), {"learning_rate": 0.3, "min_leaf": 40}
    model = frame.dm.boosting_fit(
        "y", loss=loss, n_trees=8, max_leaves=7, l2_penalty=0, row_fraction=1, feature_fraction=1, **options
    )
    options = {"max_iter": 8, "max_leaf_nodes": 7, "learning_rate": 0.3, "min_samples_leaf": 40}
    if loss == "log_loss":
        expected = HistGradientBoostingClassifier(**options).fit(features, targets).predict_proba(features)[:, 1]
    else:
        regressor = HistGradientBoostingRegressor(loss.replace("squared", "squared_error"), **options)
        expected = regressor.fit(features, targets).predict(features)
    np.testing.assert_allclose(predict_values(model, frame), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("target", "options", "metric"),
    [
        ("flag", {}, log_loss),
        ("label", {}, log_loss),
        ("amount", {"loss": "squared"}, mean_squared_error),
        ("amount", {"loss": "absolute"}, lambda *arrays, **weights: 2 * mean_pinball_loss(*arrays, **weights)),
        ("amount", {"loss": "quantile", "quantile": 0.9}, partial(mean_pinball_loss, alpha=0.9)),
        ("visits", {"loss": "poisson"}, lambda *arrays, **weights: mean_poisson_deviance(*arrays, **weights) / 2),
    ],
)
def test_the_learning_curve_is_the_loss_of_the_saved_model(target, options, metric):
    validation = make_frame(500, seed=1).with_columns(
        pl.col("z").cast(pl.Float64) + 0.25, pl.col("shop").str.replace("shop 1", "unseen")
    )
    model = ROWS.dm.boosting_fit(target, FEATURES, n_trees=15, validation=validation, weight="weight", **options)
    for frame, name in ((ROWS, "train_loss"), (validation, "validation_loss")):
        predicted = frame.dm.predict(model, proba=bool(model.classes))[:, -max(len(model.classes), 1) :].to_numpy()
        expected = metric(frame[target], predicted, sample_weight=frame["weight"])
        assert model.scores()[name][-1] == pytest.approx(expected, rel=1e-5)
        assert model.scores()[name][-1] < 0.9 * model.scores()[name][0]


@pytest.mark.parametrize("quantile", [0.1, 0.5, 0.9])
def test_quantile_predictions_have_their_coverage_despite_an_outlier(quantile):
    frame, test = ROWS.with_columns(ROWS["amount"].scatter(0, 1e7)), make_frame(3000, seed=1)
    model = frame.dm.boosting_fit("amount", FEATURES, loss="quantile", quantile=quantile, n_trees=60)
    predictions = predict_values(model, test)
    assert (test["amount"].to_numpy() <= predictions).mean() == pytest.approx(quantile, abs=0.04)
    assert np.corrcoef(predictions, test["amount"])[0, 1] > 0.7


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize(
    ("method", "target", "options"),
    [
        ("boosting_fit", "flag", {}),
        ("boosting_fit", "amount", {"loss": "absolute"}),
        ("boosting_fit", "visits", {"loss": "poisson"}),
        ("forest_fit", "amount", {"task": "regress"}),
    ],
)
def test_constraints_hold_on_a_dense_grid(method, target, options, direction):
    frame = ROWS.with_columns(pl.col("x") * direction)
    model = getattr(frame.dm, method)(
        target, FEATURES, n_trees=25, max_leaves=30, monotonic={"x": direction}, **options
    )
    grid = (
        frame[:60]
        .drop("x")
        .join(pl.DataFrame({"x": np.linspace(-4, 4, 400)}), how="cross", maintain_order="left_right")
    )
    steps = np.diff(predict_values(model, grid).reshape(60, -1)) * direction
    assert steps.min() >= -1e-12 and steps.sum(axis=1).min() > 0.1


@pytest.mark.parametrize("method", ["boosting_fit", "forest_fit"])
def test_thousands_of_levels_are_used_if_they_carry_signal_and_not_otherwise(method):
    rng = np.random.default_rng(0)
    shop, noise, x = rng.integers(0, 1000, 30_000), rng.integers(0, 2000, 30_000), rng.normal(size=30_000)
    log_odds = x + rng.normal(size=1000)[shop]
    frame = pl.DataFrame({"x": x, "shop": shop, "noise": noise, "y": rng.logistic(size=30_000) < log_odds})
    options = {"validation": 0.1} if method == "boosting_fit" else {"n_trees": 20}
    model = getattr(frame[:24_000].dm, method)("y", nominal=["shop", "noise"], **options)
    actual, without_levels, best = (
        roc_auc_score(frame["y"][24_000:], scores)
        for scores in (predict_values(model, frame[24_000:]), x[24_000:], log_odds[24_000:])
    )
    assert actual - without_levels > 0.5 * (best - without_levels)
    assert dict(model.importances().select("feature", "importance").rows())["noise"] < 0.1


def test_early_stopping_keeps_the_best_round_of_a_validation_frame():
    recipe = pdm.Recipe().normalize("x", "zscore")
    model = recipe.boosting_fit("flag", FEATURES, validation=make_frame(1000, seed=1)).fit(ROWS).model
    losses = model.scores()["validation_loss"]
    assert model.n_trees == model.best_round == losses.arg_min() + 1 < len(losses)
    assert losses.min() < 0.5


@pytest.mark.parametrize("feature_count", [2, 3])
def test_the_defaults_learn_an_interaction_of_all_features(feature_count):
    bits = np.random.default_rng(0).integers(0, 2, (2000, feature_count))
    frame = pl.DataFrame(bits).with_columns(y=bits.sum(axis=1) % 2)
    assert frame.dm.evaluate(frame.dm.boosting_fit("y")).accuracy == 1


def test_inner_folds_stop_early_on_noise():
    frame = ROWS.with_columns(pl.col("flag").shuffle(0))
    model = frame.dm.boosting_fit("flag", FEATURES)
    assert model.options["fold_count"] == 5 and model.best_round < 10
    assert predict_values(model, frame).std() < 0.02


@pytest.mark.parametrize(("target", "task"), [("flag", "classify"), ("label", "classify"), ("amount", "regress")])
def test_the_out_of_bag_score_estimates_the_test_score(target, task):
    model = ROWS.dm.forest_fit(target, FEATURES, task=task, n_trees=60, min_leaf=2)
    report = make_frame(5000, seed=1).dm.evaluate(model)
    assert model.oob_score == pytest.approx(report.r2 if task == "regress" else report.accuracy, abs=0.03)


def test_a_forest_node_samples_more_features_if_its_own_are_constant_in_it():
    frame = pl.select(x=pl.int_range(400) % 8).with_columns(**{f"half{index}": pl.col("x") // 4 for index in range(15)})
    model = frame.with_columns(y=pl.col("x") ** 2).dm.forest_fit("y", task="regress", n_trees=3, feature_fraction=0.1)
    np.testing.assert_allclose(predict_values(model, frame), frame["x"] ** 2, atol=1e-6)


@pytest.mark.parametrize("method", ["boosting_fit", "forest_fit"])
def test_constant_empty_and_identifier_columns_change_nothing(method):
    frame = ROWS.select(*FEATURES, "flag")
    padded = frame.select(pl.lit(1), pl.all(), text=pl.lit("a"), empty=None, key=pl.format("k{}", pl.int_range(3000)))
    expected, actual = (predict_values(getattr(rows.dm, method)("flag", n_trees=4), rows) for rows in (frame, padded))
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("method", ["boosting_fit", "forest_fit"])
@pytest.mark.parametrize("row_count", [1, 2, 30])
@pytest.mark.parametrize("value", [1, 2.5])
def test_a_constant_target_is_predicted(method, row_count, value):
    frame = ROWS[:row_count].select(*FEATURES, empty=None, y=value)
    model = getattr(frame.dm, method)("y", task="regress" if value == 2.5 else None)
    assert frame.dm.predict(model)["prediction"].to_list() == pytest.approx([value] * row_count)


def test_a_lazy_query_is_scanned_twice_and_must_not_change():
    rows, reads = track_reads(ROWS)
    fit_model("binary", rows)
    assert len(reads) == 2
    sizes = iter([3000, 2000])
    with pytest.raises(pdm.SourceError, match="two scans"):
        fit_model("binary", pl.defer(lambda: ROWS[: next(sizes)], schema=ROWS.schema))


@pytest.mark.parametrize(
    ("target", "options", "error", "message"),
    [
        ("flag", {"loss": "squared", "task": "classify"}, pdm.OptionError, "does not apply"),
        ("flag", {"loss": None}, pdm.OptionError, "loss must be"),
        ("flag", {"n_trees": 0}, pdm.OptionError, "n_trees must be"),
        ("flag", {"max_leaves": None}, pdm.OptionError, "max_leaves must be"),
        ("flag", {"learning_rate": 0}, pdm.OptionError, "learning_rate must be"),
        ("flag", {"n_trees": 5, "validation": 0.2}, pdm.OptionError, "cannot be a fraction"),
        ("flag", {"validation": 1e-9}, pdm.DataError, "no row is left for validation"),
        ("flag", {"validation": ROWS[:0]}, pdm.DataError, "no row of validation"),
        ("flag", {"validation": ROWS.drop("z")}, pdm.ColumnError, "'z'"),
        ("flag", {"monotonic": {"x": 2}}, pdm.OptionError, "monotonic must be"),
        ("flag", {"monotonic": {"city": 1}}, pdm.OptionError, "not an ordered feature"),
        ("label", {"monotonic": {"x": 1}}, pdm.OptionError, "two classes"),
        ("amount", {}, pdm.DataError, 'task="regress"'),
        ("amount", {"loss": "quantile"}, pdm.OptionError, "quantile must be"),
        ("amount", {"loss": "absolute", "quantile": 0.3}, pdm.OptionError, "quantile requires"),
        ("amount", {"loss": "poisson"}, pdm.DataError, "at least 0"),
    ],
)
def test_invalid_input_is_refused(target, options, error, message):
    with pytest.raises(error, match=message):
        ROWS.dm.boosting_fit(target, FEATURES, **options)
