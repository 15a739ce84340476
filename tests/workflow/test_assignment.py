"""Which rows a split, a fold or a sample gets: duplicates, keys, strata, times and nested dtypes."""

import itertools
import pickle
from datetime import date

import cloudpickle
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import polars_dm as pdm
from polars_dm.core.hashing import build_row_hash, hash_rows
from polars_dm.workflow import lazy_split
from polars_dm.workflow.assignment import RowGroups, assign_periods, encode_strata
from tests.support import track_reads
from tests.workflow.test_train_test_split import split_and_collect

both_frame_types = pytest.mark.parametrize("convert", [pl.DataFrame.clone, pl.DataFrame.lazy])
KEYED = pl.DataFrame({"key": np.repeat(np.arange(100), np.arange(100) % 7 + 1)}).with_columns(
    y=((pl.col("key") % 20 == 3) & (pl.int_range(pl.len()).over("key") < 3)).cast(pl.Int64),
    x=pl.int_range(pl.len()),
)


def scan_versions(build_frame, schema):
    """A query whose result is `build_frame(scan_index)`."""
    scan_indices = itertools.count()
    return pl.defer(lambda: build_frame(next(scan_indices)), schema=schema)


@pytest.mark.parametrize("options", [{}, {"stratify": "y"}])
def test_duplicate_rows_partition_when_each_scan_has_another_order(monkeypatch, options):
    monkeypatch.setattr(lazy_split, "_MAX_BATCH_VALUES", 16 * 300)
    monkeypatch.setattr(lazy_split, "_MIN_BATCH_ROWS", 1)
    frame = pl.DataFrame({"x": np.arange(2201) % 16, "y": np.arange(2201) % 3 == 0})
    query = scan_versions(
        lambda index: pl.concat([frame[:700], frame[700:].sample(fraction=1, shuffle=True, seed=index)]),
        frame.schema,
    )
    train, test = split_and_collect(query, **options)
    assert_frame_equal(pl.concat([train, test]), frame, check_row_order=False)
    assert_frame_equal(test, split_and_collect(frame.reverse().lazy(), **options)[1], check_row_order=False)
    assert test.height == pytest.approx(440, abs=60) and test.n_unique() == 32


def test_rows_that_differ_in_the_last_digits_are_independent_of_order():
    frame = pl.DataFrame({"t": 1e9 + np.arange(2000) * 1e-6})
    test = split_and_collect(frame.lazy())[1]
    assert test.height == pytest.approx(400, abs=60)
    assert_frame_equal(test, split_and_collect(frame.reverse().lazy())[1].reverse())


@pytest.mark.parametrize("options", [{}, {"stratify": "total"}, {"order_by": "total"}])
def test_floats_that_vary_between_scans_still_partition(monkeypatch, options):
    monkeypatch.setattr("polars_dm.core.storage.MEMORY_LIMIT_BYTES", 100)
    frame = pl.DataFrame({"id": range(500), "total": np.zeros(500, np.float32)})
    rng = np.random.default_rng(0)
    query = scan_versions(lambda _: frame.with_columns(total=rng.random(500, np.float32)), frame.schema)
    assert sorted(pl.concat(split_and_collect(query, **options))["id"]) == list(range(500))


def test_sums_of_a_group_by_partition():
    rng = np.random.default_rng(0)
    rows = pl.LazyFrame({"id": rng.integers(0, 3000, 200_000), "x": rng.normal(size=200_000).astype("f4")})
    train, test = pl.collect_all(rows.group_by("id").agg(pl.col("x").sum()).dm.train_test_split())
    assert sorted(pl.concat([train, test])["id"]) == list(range(3000))


def test_a_file_that_changes_between_the_sides_is_an_error(tmp_path):
    KEYED.write_ipc(tmp_path / "a.arrow")
    train, test = pl.scan_ipc(tmp_path / "*.arrow").dm.train_test_split(stratify="y")
    train.collect()
    KEYED.reverse().with_columns(x=-pl.col("x")).write_ipc(tmp_path / "b.arrow")
    (tmp_path / "b.arrow").replace(tmp_path / "a.arrow")
    with pytest.raises(pdm.SourceError, match="input changed"):
        test.collect()


def test_a_lazy_side_supports_later_queries_and_pickling():
    test = KEYED.lazy().dm.train_test_split()[1]
    expected = test.collect()
    assert test.select(pl.len()).collect().item() == expected.height
    assert_frame_equal(test.filter(y=0).select("x").head(5).collect(), expected.filter(y=0)[["x"]].head(5))
    assert_frame_equal(pickle.loads(cloudpickle.dumps(test)).collect(), expected)
    assert_frame_equal(pl.concat(split_and_collect(test, 0.5, seed=1)), expected, check_row_order=False)


@both_frame_types
@pytest.mark.parametrize("options", [{}, {"key": "key"}])
def test_stratification_ignores_the_spelling_of_labels(convert, options):
    for seed in range(6):
        tests = [
            split_and_collect(convert(KEYED.with_columns(pl.col("y").replace_strict([0, 1], labels))), **arguments)[1]
            for arguments in [{"stratify": "y", "seed": seed, **options}]
            for labels in ([0, 1], [1, 0], ["no", "yes"])
        ]
        assert all(test["x"].equals(tests[0]["x"]) for test in tests)
        assert not options or tests[0].filter(y=1)["key"].n_unique() == 1
        assert tests[0].height == pytest.approx(KEYED.height / 5, abs=6)


@both_frame_types
@pytest.mark.parametrize("options", [{}, {"key": "key"}])
def test_a_continuous_column_is_stratified_by_quantiles(convert, options):
    frame = pl.DataFrame({"key": np.arange(1000) // 2, "y": np.exp(np.arange(1000) / 100)})
    test = split_and_collect(convert(frame), stratify="y", **options)[1]
    assert np.bincount(test["key"] // 50).tolist() == [20] * 10


@both_frame_types
@pytest.mark.parametrize("options", [{}, {"key": "id"}])
def test_classes_of_one_row_train(convert, options):
    frame = pl.DataFrame({"y": [*"abcde", *"z" * 20]}).with_row_index("id")
    for seed in range(5):
        train, test = split_and_collect(convert(frame), stratify="y", seed=seed, **options)
        assert set(train["y"]) == set("abcdez") and test.height in (4, 5)


@given(st.lists(st.tuples(st.integers(0, 12), st.integers(0, 4)), min_size=1, max_size=60), st.floats(0.1, 0.9))
def test_groups_stay_together_and_every_class_trains(rows, fraction):
    keys, labels = np.array(rows).T
    hashes = keys.astype(np.uint64)
    groups = RowGroups.from_hashes(hashes, encode_strata(pl.DataFrame({"y": labels}), hashes), 0)
    is_test = groups.select_test_rows(fraction)
    assert set(keys[is_test]).isdisjoint(keys[~is_test]) and set(labels[~is_test]) == set(labels)
    folds = groups.assign_folds(3)
    assert len(set(zip(keys, folds, strict=True))) == len(set(keys))
    assert len(set(folds)) == min(len(set(keys)), 3)


@given(st.lists(st.integers(1, 30), min_size=4, max_size=12), st.integers(0, 3))
def test_periods_are_consecutive_and_never_empty(row_counts, missing_count):
    ranks = np.repeat(np.arange(len(row_counts) + 1), [missing_count, *row_counts])
    periods = assign_periods(ranks, 4)
    assert set(periods[ranks > 0]) == {0, 1, 2, 3} and (np.diff(periods) >= 0).all()


@both_frame_types
def test_equal_dates_stay_on_one_side(convert):
    frame = pl.DataFrame({"day": [date(2020, 1, day) for day in range(1, 8)] * 10})
    assert split_and_collect(convert(frame), order_by="day")[1]["day"].to_list() == [date(2020, 1, 7)] * 10


@both_frame_types
@pytest.mark.parametrize(
    "values",
    [
        ["9/1/2020", "10/1/2020"],
        ["12/01/2019", "01/01/2020"],
        ["12012019", "01012020"],
        ["2020-9-1", "2020-10-1"],
        ["2020-01-31", "2020-13-01"],
        ["Jan", "Feb"],
        ["9", "10"],
        ["2020-01-01T10:00:00+09:00", "2020-01-01T09:00:00+00:00"],
    ],
)
def test_strings_that_do_not_sort_chronologically_are_an_error(convert, values):
    for dtype in (pl.String, pl.Categorical):
        with pytest.raises(pdm.DataError, match="order_by column 't' holds strings"):
            split_and_collect(convert(pl.DataFrame({"t": values}).cast(dtype)), order_by="t")
    assert (
        split_and_collect(convert(pl.DataFrame({"t": values}).cast(pl.Enum(values))), order_by="t")[1].item()
        == values[1]
    )


@pytest.mark.parametrize(
    "values",
    [
        ["2019-12-31", "2020-01-01"],
        ["2020-01-01 10:00:00", "2020-01-01 10:00:00.5"],
        ["2020-01-01T09:00:00+01:00", "2020-01-01T10:00:00+01:00"],
        ["20191231", "20200101"],
        ["2019-12", "2020-01"],
        ["2019Q4", "2020Q1"],
        ["09:30", "10:00"],
        ["week 09", "week 10"],
    ],
)
def test_strings_that_sort_chronologically_are_accepted(values):
    assert split_and_collect(pl.DataFrame({"t": [None, *values[::-1]]}), order_by="t")[1].item() == values[1]


@both_frame_types
@pytest.mark.parametrize(
    ("build_value", "dtype"),
    [
        (lambda index: {"a": index / 3, "b": None}, pl.Map(pl.String, pl.Float64)),
        (lambda index: [{"m": {index: "v"}}], pl.List(pl.Struct({"m": pl.Map(pl.Int64, pl.String)}))),
        (lambda index: {"a": {"b": [str(index)]}}, pl.Struct({"a": pl.Struct({"b": pl.List(pl.String)})})),
        (lambda index: [[index, 1], [2, 3]], pl.Array(pl.Int64, (2, 2))),
        (lambda index: [str(index)], pl.List(pl.Categorical)),
    ],
)
def test_nested_dtypes(convert, build_value, dtype):
    nested = pl.Series([None, *(build_value(index // 2) for index in range(200))], dtype=dtype)
    frame = pl.DataFrame({"nested": nested, "id": range(201)})
    for options in ({}, {"key": "nested"}):
        train, test = split_and_collect(convert(frame), **options)
        assert_frame_equal(pl.concat([train, test]).sort("id"), frame)
        assert 15 < test.height < 70
    assert set((train["id"] + 1) // 2).isdisjoint((test["id"] + 1) // 2)
    assert convert(frame).dm.sample(10).lazy().collect().height == 10


def test_hashes_of_many_columns_equal_the_expression():
    frame = pl.DataFrame(np.random.default_rng(0).random((5, 40)))
    expected = frame.select(build_row_hash(frame.schema, frame.columns)).to_series()
    assert hash_rows(frame, frame.columns).tolist() == expected.to_list()


def test_chained_lazy_samples_scan_the_source_twice():
    (query, reads), expected = track_reads(KEYED), KEYED
    for seed in range(5):
        query, expected = (frame.dm.sample(fraction=0.8, stratify="y", seed=seed) for frame in (query, expected))
    assert_frame_equal(query.collect(), expected)
    assert len(reads) == 2


@both_frame_types
def test_grouped_folds_are_stratified_and_hide_the_key(convert):
    report = convert(KEYED).dm.cross_validate(pdm.Recipe().bayes_fit("y", "key", nominal="key"), 5, key="key")
    assert report.by_group()["roc_auc"].to_list() == [0.5] * 5
    assert np.ptp(report.by_group()["rows"].to_numpy()) <= 7


@both_frame_types
def test_forward_chaining_trains_on_earlier_periods_only(convert):
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"t": rng.permutation(120) // 10, "x": rng.random(120), "y": rng.random(120)})
    recipe = pdm.Recipe().linear_fit("y", "x", task="regress")
    period = pl.col("t") // 3
    expected = [
        frame.filter(period == index).dm.evaluate(recipe.fit(frame.filter(period < index))).rmse for index in (1, 2, 3)
    ]
    report = convert(frame).dm.cross_validate(recipe, 3, order_by="t")
    assert report.rows == 90 and report.by_group()["rmse"].to_list() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"key": "key", "order_by": "x"}, "Pass one"),
        ({"folds": "key", "key": "key"}, "Pass one"),
        ({"folds": 101, "key": "key"}, "100 distinct values of key cannot fill 101 folds"),
        ({"folds": 100, "order_by": "key"}, "100 distinct values of order_by cannot fill 100 folds"),
        ({"order_by": "day"}, "no column 'day'"),
    ],
)
def test_invalid_fold_options(options, message):
    with pytest.raises(pdm.DmError, match=f"cross_validate: .*{message}"):
        KEYED.dm.cross_validate(pdm.Recipe().bayes_fit("y"), **options)
