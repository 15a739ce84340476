"""The sweep's synthetic data, and its conversions for the baselines."""

from functools import cached_property

import numpy as np
import polars as pl

SHAPES = ("plain", "wide", "many classes", "mostly strings", "half missing", "sorted", "heavy ties", "chunks", "skewed")
MAX_WIDE_ROWS = 500_000

_COLUMN_COUNTS = {"wide": (80, 20), "mostly strings": (2, 10)}
_LEVEL_COUNTS = (5, 12, 20, 40, 3, 8, 60, 100, 200, 30)


def make_frame(shape, row_count):
    """Correlated floats `x0`..., strings `t0`... and a class `y` that depends on both."""
    rng = np.random.default_rng(11)
    float_count, string_count = _COLUMN_COUNTS.get(shape, (8, 4))
    common_factor = rng.normal(size=row_count)
    columns = {f"x{index}": 0.5 * common_factor + rng.standard_t(8, row_count) for index in range(float_count)}
    signal = columns["x0"] + np.sin(2 * columns["x1"]) + rng.normal(size=row_count)
    for index in range(string_count):
        names = pl.Series([f"Town number {level}" for level in range(_LEVEL_COUNTS[index % 10])])
        codes = rng.integers(0, len(names), row_count)
        if shape == "skewed":
            codes = (rng.zipf(1.5, row_count) - 1) % len(names)
        columns[f"t{index}"] = names.gather(codes)
        signal += (codes % 2) * (index < 2)
    class_count = 100 if shape == "many classes" else 2
    columns["y"] = np.searchsorted(np.quantile(signal[:100_000], np.arange(1, class_count) / class_count), signal)
    frame = pl.DataFrame(columns)
    if shape == "half missing":
        masks = {name: pl.Series(rng.random(row_count) < 0.5) for name in frame.columns[:-1]}
        return frame.with_columns(
            pl.when(~is_missing).then(name).alias(name) for name, is_missing in masks.items()
        ).rechunk()
    if shape == "skewed":
        # Zero-inflated, log-normal amounts, and 3% of the rows in class 1.
        amounts = (pl.col(pl.Float64).exp() - 1).clip(lower_bound=0).round(2)
        return frame.with_columns(amounts, y=(signal > np.quantile(signal, 0.97)).astype(np.int64))
    if shape == "sorted":
        return frame.sort("y", "t0", "x0")
    if shape == "heavy ties":
        return frame.with_columns(pl.col(pl.Float64).round())
    return pl.concat(frame.iter_slices(max(row_count // 1000, 10)), rechunk=False) if shape == "chunks" else frame


class Dataset:
    """A frame, with cached conversions that are not timed."""

    def __init__(self, shape, row_count):
        self.shape, self.row_count = shape, min(row_count, MAX_WIDE_ROWS) if shape == "wide" else row_count
        self.frame = make_frame(shape, self.row_count)
        self.float_columns = [name for name in self.frame.columns if name[0] == "x"]
        self.string_columns = [name for name in self.frame.columns if name[0] == "t"]

    @cached_property
    def pandas(self):
        return self.frame.rechunk().to_pandas()

    @cached_property
    def x(self):
        return self.frame.select(self.float_columns).to_numpy()

    @cached_property
    def y(self):
        return self.frame["y"].to_numpy()

    @cached_property
    def codes(self):
        return self.frame.select(pl.col(self.string_columns).rank("dense").fill_null(0)).to_numpy()

    def fill_missing(self, values):
        """Mean imputation for a baseline that rejects missing values. It counts toward the baseline's time."""
        if self.shape != "half missing":
            return values
        return np.where(np.isnan(values), np.nanmean(values, axis=0), values)
