import numpy as np
import polars as pl
import pytest

import polars_dm as pdm


def make_frame(row_count, seed=0):
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(2, row_count))
    frame = pl.DataFrame({"a": a, "b": 1e6 + 1e3 * b, "k": rng.choice(list("uvw"), row_count), "product": a * b})
    return frame.with_columns(y=(pl.col("product") > 0) != (pl.col("k") == "u"), n=rng.integers(0, 4, row_count))


FEATURES = ["a", "b", "k"]
TRAIN, TEST = make_frame(2000), make_frame(500, 1)


def assert_same_layers(left, right):
    for left_layer, right_layer in zip(left.layers, right.layers, strict=True):
        np.testing.assert_allclose(left_layer, right_layer, atol=1e-4)


def test_interactions_are_learned_from_unscaled_sorted_rows():
    assert TEST.dm.evaluate(TRAIN.sort("y").dm.mlp_fit("y", FEATURES)).accuracy > 0.93
    shift = pl.col("product") * 1e5 + 1e9
    model = TRAIN.with_columns(shift).dm.mlp_fit("product", FEATURES, task="regress", hidden_sizes=[32, 16])
    assert TEST.with_columns(shift).dm.evaluate(model).r2 > 0.95


def test_predictions_equal_a_forward_pass():
    model = TRAIN.dm.mlp_fit("y", FEATURES, hidden_sizes=(8, 6), max_epochs=3)
    numeric = [(TEST[name] - TRAIN[name].mean()) / TRAIN[name].std(ddof=0) for name in "ab"]
    values = np.column_stack([*numeric, *(TEST["k"] == level for level in "uvw")])
    for layer in model.layers:
        scores = values @ layer[1:] + layer[0]
        values = np.maximum(scores, 0)
    predicted = TEST.dm.predict(model, proba=True)["prediction_proba_True"]
    np.testing.assert_allclose(predicted, 1 / (1 + np.exp(-scores[:, 0])), rtol=1e-8)


def test_early_stopping_keeps_the_best_epoch_and_does_not_fit_noise():
    noise = TRAIN.with_columns(y=np.random.default_rng(2).random(TRAIN.height) < 0.05)
    model = noise.dm.mlp_fit("y", FEATURES)
    losses = model.scores()["validation_loss"]
    assert len(losses) < 60 and losses.arg_min() + 1 == model.best_epoch
    assert TEST.dm.predict(model, proba=True)["prediction_proba_True"].mean() == pytest.approx(0.05, abs=0.02)
    scores = noise.dm.mlp_fit("y", FEATURES, validation=None, max_epochs=12).scores()
    assert scores.height == scores["validation_loss"].null_count() == 12


def test_frequency_equals_repeated_rows_and_weight_is_relative():
    repeated = TRAIN[np.arange(TRAIN.height).repeat(TRAIN["n"])]
    assert_same_layers(
        TRAIN.dm.mlp_fit("y", FEATURES, frequency="n", max_epochs=2), repeated.dm.mlp_fit("y", FEATURES, max_epochs=2)
    )
    frames = TRAIN, TRAIN.with_columns(pl.col("n") * 1e-7)
    assert_same_layers(*(frame.dm.mlp_fit("y", FEATURES, weight="n", max_epochs=2) for frame in frames))


@pytest.mark.parametrize("options", [{"weight": "w"}, {"class_weight": "balanced"}])
def test_weights_change_the_prior(options):
    frame = pl.DataFrame({"x": 1, "y": [True] * 100 + [False] * 900, "w": [9] * 100 + [1] * 900})
    predicted = frame.dm.predict(frame.dm.mlp_fit("y", "x", **options), proba=True)
    assert predicted["prediction_proba_True"][0] == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("frequency", [None, "n"])
def test_spilled_rows_give_the_same_model(monkeypatch, frequency):
    monkeypatch.setattr("polars_dm.models.mlp.dataset._VALUES_PER_CHUNK", 1)
    expected = TRAIN.dm.mlp_fit("y", FEATURES, frequency=frequency, max_epochs=2)
    monkeypatch.setattr("polars_dm.models.learners._VALUES_PER_BATCH", 1500)
    monkeypatch.setattr("polars_dm.models.learners.get_memory_row_limit", lambda _: 100)
    assert_same_layers(TRAIN.lazy().dm.mlp_fit("y", FEATURES, frequency=frequency, max_epochs=2), expected)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"hidden_sizes": 64}, pdm.OptionError, "hidden_sizes"),
        ({"hidden_sizes": (0,)}, pdm.OptionError, "hidden_sizes"),
        ({"validation": 1}, pdm.OptionError, "validation"),
        ({"hidden_sizes": (1024,) * 3}, pdm.LimitError, "weights"),
        ({"learning_rate": 1e30}, pdm.DataError, "diverged"),
        ({"frequency": "huge"}, pdm.LimitError, "weight="),
    ],
)
def test_invalid_input_is_named(options, error, message):
    with pytest.raises(error, match=message):
        TRAIN.with_columns(huge=10**9).dm.mlp_fit("y", FEATURES, **options)
