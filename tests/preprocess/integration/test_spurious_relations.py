import numpy as np
import polars as pl
import pytest

import polars_dm as pdm
from tests.support import PartitionedSource

ROW = pl.int_range(pl.len())


def make_independent_frame(row_count=1000):
    return pl.DataFrame(np.random.default_rng(0).normal(size=(row_count, 3)), ["a", "b", "c"])


def find_kept_columns(frame):
    kept = frame.dm.drop_redundant().columns
    assert pdm.Recipe().drop_redundant().fit(PartitionedSource(frame)).transform(frame).columns == kept
    return kept


@pytest.mark.parametrize("sentinel", [-9999, 1e12])
@pytest.mark.parametrize("sentinel_count", [1, 30, 300, 600, 950])
def test_a_shared_sentinel_makes_no_column_redundant(sentinel, sentinel_count):
    frame = make_independent_frame().with_columns(copy=pl.col("a"))
    frame = frame.select(pl.when(ROW.lt(sentinel_count)).then(sentinel).otherwise(pl.all()).name.keep())
    assert find_kept_columns(frame) == ["a", "b", "c"]


def test_indicators_with_one_extreme_row_stay():
    frame = (make_independent_frame() > 0.8).cast(pl.Int64)
    assert find_kept_columns(frame.vstack(frame.head(1) - 9999)) == ["a", "b", "c"]


def test_skewed_and_sparse_copies_are_dropped():
    frame = make_independent_frame().select(
        skewed=(2 * pl.col("a")).exp(), sparse=(pl.col("b") - 1.5).clip(0), rare=(ROW < 3).cast(pl.Int64)
    )
    assert find_kept_columns(frame.with_columns((pl.all() * 2.54).name.suffix("_copy"))) == frame.columns


def test_a_rare_level_with_extreme_values_explains_nothing():
    frame = make_independent_frame().select(
        status=pl.when(ROW < 2).then(pl.lit("error")).otherwise(pl.lit("ok")),
        a=pl.when(ROW < 2).then(-9999).otherwise("a"),
    )
    assert find_kept_columns(frame) == ["status", "a"]


def test_shared_rare_levels_make_no_column_redundant():
    frame = make_independent_frame().select(
        pl.when(ROW < 60).then(pl.format("rare {}", ROW // 2)).otherwise((pl.col(name) > 0).cast(pl.String)).alias(name)
        for name in "ab"
    )
    assert find_kept_columns(frame) == ["a", "b"]


def test_a_repeated_key_replaces_only_another_key():
    entities = make_independent_frame(200).select(
        pl.format("customer {}", ROW).alias("id"), "a", member=pl.col("b") > 0, alias=pl.format("c{}", ROW)
    )
    assert find_kept_columns(pl.concat([entities] * 5)) == ["id", "a", "member"]


def test_a_correlation_on_few_shared_rows_is_not_significant():
    frame = pl.DataFrame({"a": range(100), "b": [1.0, 2.3, 2.9] + [None] * 97})
    assert find_kept_columns(frame) == ["a", "b"]
