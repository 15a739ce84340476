"""Synthetic data for the tree benchmarks."""

import numpy as np
import polars as pl


def make_mixed_frame(row_count, class_count=2, seed=0, noise=1.0, column_count=20):
    """Floats, integers and strings in the ratio 3:1:1, with a noisy `y` that depends on six of them.

    With `class_count=None`, the target is continuous.
    """
    rng = np.random.default_rng(seed)
    data = {}
    for index in range(column_count):
        if index % 5 == 3:
            data[f"x{index}"] = rng.integers(0, 10 ** (1 + index // 5 % 4), row_count)
        elif index % 5 == 4:
            data[f"x{index}"] = rng.integers(0, (4, 8, 20, 50)[index // 5 % 4], row_count)
        else:
            data[f"x{index}"] = rng.normal(size=row_count) if index % 2 else rng.exponential(size=row_count)
    x = list(data.values())
    signal = x[1] + np.sin(2 * x[0]) + x[5] * (x[2] > 1) + (x[9] % 3 == 0) - x[8] / 100
    signal += noise * rng.normal(size=row_count)
    if class_count is not None:
        signal = np.searchsorted(np.quantile(signal[:100_000], np.arange(1, class_count) / class_count), signal)
    string_columns = [f"x{index}" for index in range(4, column_count, 5)]
    return pl.DataFrame(data).with_columns(
        *(("level " + pl.col(name).cast(pl.String)).alias(name) for name in string_columns), y=signal
    )


def to_matrix(frame, target, dtype=np.float32):
    """Return the feature matrix, with strings as integer codes, and the target."""
    features = frame.drop(target).with_columns(pl.col(pl.String).rank("dense") - 1)
    labels = frame[target].rank("dense") - 1 if frame[target].dtype == pl.String else frame[target]
    return np.ascontiguousarray(features.to_numpy().astype(dtype)), labels.to_numpy()
