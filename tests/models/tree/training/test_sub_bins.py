"""The second round of binning, and the other paths that only large inputs take."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from polars_dm.models.tree.kernels.dtypes import MISSING_KEY
from polars_dm.models.tree.kernels.string_views import MAX_DISTINCT_VIEWS
from polars_dm.models.tree.training import grower, split_search
from polars_dm.models.tree.training.sort_keys import encode_string_views

ROW_COUNT = 12_000


def make_frame(seed, class_count):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(4, ROW_COUNT))
    signal = x[0] + np.abs(x[1]) + np.sin(3 * x[2]) + x[3] / 2 + 2 * rng.normal(size=ROW_COUNT)
    extremes = rng.choice([np.nan, np.inf, -np.inf, 1e308, 5e-324, 0.0], ROW_COUNT)
    columns = {
        "extremes": np.where(rng.random(ROW_COUNT) < 0.2, extremes, x[0]),
        "ties": np.where(rng.random(ROW_COUNT) < 0.3, 7, x[1] * 200).astype(np.int64),
        "large_integers": 2**62 + (x[2] * 1000).astype(np.int64),
        "skewed": np.exp(8 * x[3]),
        "weight": rng.integers(1, 5, ROW_COUNT),
    }
    target = signal if class_count is None else signal.argsort().argsort() * class_count // ROW_COUNT
    return pl.DataFrame(columns | {"y": target})


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("class_count", "options"),
    [
        (2, {"algorithm": "cart"}),
        (2, {}),
        (3, {"algorithm": "cart", "criterion": "entropy", "min_leaf": 700}),
        (8, {"algorithm": "cart", "weight": "weight"}),
        (2, {"algorithm": "cart", "frequency": "weight", "min_gain": 1e-3}),
        (2, {"algorithm": "cart", "memory_limit": 300_000}),
        (None, {"algorithm": "cart", "task": "regress"}),
        (None, {"task": "regress", "weight": "weight"}),
    ],
)
def test_sub_bins_give_the_tree_of_a_full_sort(monkeypatch, seed, class_count, options):
    frame, collapse, sizes = make_frame(seed, class_count), split_search.collapse_skipped_sub_bins, []
    expected = frame.dm.tree_fit("y", max_depth=4, **options)

    def record_sizes(ranges, *arguments):
        collapse(ranges, *arguments)
        sizes.append((np.diff(ranges).sum(), np.diff(arguments[-1]).sum()))

    monkeypatch.setattr(grower, "PRESORT_LEVEL_MAX_VALUES", 0)
    monkeypatch.setattr(split_search, "MIN_SUBDIVIDED_ENTRIES_PER_CLASS", 1)
    monkeypatch.setattr(split_search, "collapse_skipped_sub_bins", record_sizes)
    actual = frame.lazy().dm.tree_fit("y", max_depth=4, **options)
    assert_frame_equal(actual.nodes(), expected.nodes(), rel_tol=1e-9)
    entry_count, remaining_count = np.sum(sizes, axis=0)
    assert remaining_count < entry_count


def test_string_views_encode_nulls_empty_and_long_strings_in_sliced_chunks():
    values = [
        "",
        None,
        "a",
        "a\0",
        "é",
        "twelve bytes",
        "a long string with one ending",
        "a long string with two ending",
    ]
    rng = np.random.default_rng(0)
    chunks = [
        pl.Series(rng.permutation(np.array(values * 3, object)).tolist()).gather(rng.integers(24, size=500))
        for _ in range(3)
    ]
    # Masking leaves a string's view under the null.
    masked = chunks[0].to_frame("x").select(pl.when(pl.int_range(500) % 2 == 1).then("x")).to_series().alias("")
    series = pl.concat([masked, chunks[1][7:], chunks[2]])[2:-5]
    keys = np.empty(len(series), np.int64)
    levels = encode_string_views(series, keys)
    assert levels.to_list() == sorted(value for value in values if value is not None)
    assert [None if key == MISSING_KEY else levels[key] for key in keys.tolist()] == series.to_list()


def test_string_views_decline_too_many_distinct_values():
    series = pl.int_range(MAX_DISTINCT_VIEWS + 1, eager=True).cast(pl.String)
    keys = np.empty(len(series), np.int64)
    assert encode_string_views(series, keys) is None
    assert len(encode_string_views(series[1:], keys[1:])) == MAX_DISTINCT_VIEWS
