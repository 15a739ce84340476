"""Extreme values in training, and new data whose dtype differs from that of training."""

from datetime import date, datetime, timedelta
from decimal import Decimal

import polars as pl
import pytest

import polars_dm as pdm

METHODS = ["bayes_fit", "linear_fit", "knn_fit", "kmeans_fit"]


def fit_two_groups(method, low, high, dtype):
    """A model that separates `low` from `high`, and its predictions for the two."""
    frame = pl.DataFrame({"x": pl.Series([low, high] * 10, dtype=dtype), "y": ["low", "high"] * 10})
    model = frame.dm.kmeans_fit("x", 2) if method == "kmeans_fit" else getattr(frame.dm, method)("y")
    return model, predict_values(model, frame["x"].head(2))


def predict_values(model, values):
    frame = values.to_frame("x")
    predictions = frame.dm.predict(model)["prediction"].to_list()
    assert frame.select(model.expr()).to_series().to_list() == predictions
    return predictions


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [
        (2**63 - 2, 2**63 - 1, pl.Int64),
        (-(2**63), 2**63 - 1, pl.Int64),
        (2**64 - 2, 2**64 - 1, pl.UInt64),
        (-(2**127), 2**127 - 1, pl.Int128),
        (2**127, 2**127 + 1, pl.UInt128),
        (0, 2**128 - 1, pl.UInt128),
    ],
)
def test_extreme_integers_are_separated(method, low, high, dtype, tmp_path):
    model, (first, second) = fit_two_groups(method, low, high, dtype)
    assert first != second
    model.save(tmp_path / "model.json")
    assert predict_values(pdm.load(tmp_path / "model.json"), pl.Series([low, high], dtype=dtype)) == [
        first,
        second,
    ]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("low", "high", "dtype", "new_values"),
    [
        (Decimal(1), Decimal(2), pl.Decimal(10, 0), pl.Series([1.3, 1.7])),
        (1, 2, pl.Int8, pl.Series([-300, 300])),
        (0.1, 0.2, pl.Float64, pl.Series([0.1, 0.2], dtype=pl.Float32)),
        (
            date(2020, 1, 1),
            date(2020, 1, 2),
            pl.Date,
            pl.Series([datetime(2020, 1, 1, 3), datetime(2020, 1, 1, 23)]),
        ),
        (
            datetime(2020, 1, 1),
            datetime(2021, 1, 1),
            pl.Datetime("ns"),
            pl.Series([datetime(1, 1, 1), datetime(9999, 12, 31)]),
        ),
        (
            timedelta(0),
            timedelta(milliseconds=1),
            pl.Duration("ms"),
            pl.Series([timedelta(0), timedelta(microseconds=900)]),
        ),
    ],
)
def test_new_data_is_not_cast_to_the_training_dtype(method, low, high, dtype, new_values):
    model, expected = fit_two_groups(method, low, high, dtype)
    assert predict_values(model, new_values) == expected


@pytest.mark.parametrize("method", METHODS)
def test_naive_times_are_refused_after_zoned_ones(method):
    times = [datetime(2020, 1, 1), datetime(2021, 1, 1)]
    model, _ = fit_two_groups(method, *times, pl.Datetime("us", "Asia/Tokyo"))
    with pytest.raises(pdm.DtypeError, match="time zone"):
        predict_values(model, pl.Series(times))


def test_bayes_intervals_round_their_edges_to_float32():
    frame = pl.DataFrame({"x": [0.1, 0.2, 0.3, 0.4] * 50, "y": list("abab") * 50})
    model = frame.dm.bayes_fit("y")
    edges = pl.Series(model.intervals[0].edges)
    assert predict_values(model, edges.cast(pl.Float32)) == predict_values(model, edges) == list("aba")
