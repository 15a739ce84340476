"""A dirty table for the tests of tuning, calibration and thresholds."""

import numpy as np
import polars as pl


def make_loans(row_count, seed):
    rng = np.random.default_rng(seed)
    x, count, level = rng.normal(size=row_count), rng.integers(0, 30, row_count), rng.integers(0, 6, row_count)
    size = rng.integers(0, 3, row_count)
    signal = x + count / 15 + level % 2 + size / 2 + rng.normal(size=row_count)
    frame = pl.DataFrame(
        {
            "x": np.where(rng.random(row_count) < 0.1, np.nan, x),
            "z": rng.normal(size=row_count),
            "count": count,
            "region": [f"r{index}" if rng.random() > 0.01 else f"rare{row}" for row, index in enumerate(level)],
            "size": pl.Series(np.array(["s", "m", "l"])[size]).cast(pl.Enum(["s", "m", "l"])),
            "amount": signal,
            "default": signal > 3,
            "grade": np.array(["a", "b", "c"])[np.digitize(signal, [1, 3])],
            "w": rng.exponential(size=row_count),
            "n": rng.integers(0, 4, row_count),
        }
    )
    return frame.with_columns(
        pl.when(pl.Series(rng.random(row_count) > 0.05)).then(name) for name in ("count", "region", "size")
    )


FEATURES = ["x", "z", "count", "region", "size"]
TRAIN, HELD_OUT, NEW = (make_loans(600, seed) for seed in range(3))


def predict_probabilities(frame, model):
    return frame.dm.predict(model, proba=True).select("^prediction_proba_.*$").to_numpy()
