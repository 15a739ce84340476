"""Random tables with mixed types, ties and missing values, and a comparison of trees."""

import numpy as np
import polars as pl

GRADES = pl.Enum(["low", "mid", "high", "top", "unused"])


def make_random_table(seed, row_count, class_count=3, missing_rate=0.15):
    """`y` depends on some of the columns; with `class_count=None` it is continuous."""
    rng = np.random.default_rng(seed)
    real, count, level = rng.normal(size=row_count), rng.integers(-3, 4, row_count), rng.integers(0, 5, row_count)
    signal = real + count / 2 + (level % 2) + rng.normal(size=row_count)
    frame = pl.DataFrame(
        {
            "real": real,
            "count": count,
            "twin": count * 2,
            "level": [f"v{index}" for index in level],
            "spiky": np.where(rng.random(row_count) < 0.4, 0.0, rng.exponential(size=row_count)).astype(np.float32),
            "grade": pl.Series(rng.choice(GRADES.categories[:4], row_count), dtype=GRADES),
            "day": pl.Series(rng.integers(18_000, 19_000, row_count)).cast(pl.Date),
            "flag": rng.random(row_count) < 0.3,
        }
    )
    null_masks = {name: pl.Series(rng.random(row_count) < missing_rate) for name in frame.columns if rng.random() < 0.6}
    frame = frame.with_columns(pl.when(~is_null).then(name).alias(name) for name, is_null in null_masks.items())
    y = signal if class_count is None else np.floor(signal).astype(int) % class_count
    return frame.with_columns(y=y)


def assert_same_tree(actual, expected):
    assert_same_table(actual.table, expected.table)


def assert_same_table(actual, expected):
    for name in ("feature", "branches", "missing_branch", "default_branch", "test_key", "test_branch"):
        np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name), name)
    for name in ("weight", "value"):
        np.testing.assert_allclose(getattr(actual, name), getattr(expected, name), rtol=1e-9, atol=1e-9, err_msg=name)
    for left, right in zip(actual.cuts, expected.cuts, strict=True):
        assert (left is None and right is None) or left.to_list() == right.to_list()
