from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import polars_dm as pdm
from polars_dm.workflow.assignment import assign_folds, encode_strata
from tests.support import list_plan_violations, track_reads

ROWS = pl.DataFrame({"id": range(2000)}).with_columns(
    customer="c" + (pl.col("id") % 400).cast(pl.String),
    y=pl.when(pl.col("id") % 200 == 0).then(pl.lit("rare")).otherwise(pl.lit("common")),
    day=pl.lit(date(2020, 1, 1)) + pl.duration(days=pl.col("id") * 7 % 100),
)
OPTIONS = [
    {},
    {"stratify": "y"},
    {"key": "customer"},
    {"key": "customer", "stratify": "y"},
    {"order_by": "day"},
]


def split_and_collect(frame, *arguments, **options):
    return [side.lazy().collect() for side in frame.dm.train_test_split(*arguments, **options)]


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("form", [pl.DataFrame, pl.LazyFrame])
def test_sides_partition_the_rows_in_order(form, options):
    frame = form(ROWS.to_dict())
    assert all(type(side) is form for side in frame.dm.train_test_split(**options))
    train, test = split_and_collect(frame, **options)
    assert_frame_equal(pl.concat([train, test]).sort("id"), ROWS)
    assert train["id"].is_sorted() and test["id"].is_sorted()
    assert test.height == pytest.approx(400, abs=0 if form is pl.DataFrame else 100)
    if "key" in options:
        assert not set(train["customer"]) & set(test["customer"])


@pytest.mark.parametrize("options", OPTIONS)
def test_lazy_split_ignores_row_order_and_reads_nothing_at_the_call(options):
    shuffled, reads = track_reads(ROWS.sample(fraction=1, shuffle=True, seed=1))
    _, test = shuffled.dm.train_test_split(**options)
    assert not reads
    assert_frame_equal(test.collect().sort("id"), split_and_collect(ROWS.lazy(), **options)[1])


def test_lazy_split_after_a_join_shares_and_loses_no_row():
    left = pl.LazyFrame({"id": range(300_000)}).with_columns(j=pl.col("id") % 1000)
    train, test = split_and_collect(left.join(pl.LazyFrame({"j": range(1000), "z": 1.5}), on="j"))
    assert np.array_equal(pl.concat([train, test])["id"].sort(), np.arange(300_000))


def test_lazy_split_ignores_the_rounding_of_float_sums():
    amounts = ROWS.select("id", total=pl.col("id") * 1234.56).lazy()
    perturbed = amounts.with_columns(pl.col("total") * (1 + 4e-16))
    assert split_and_collect(amounts)[1]["id"].equals(split_and_collect(perturbed)[1]["id"])


@pytest.mark.parametrize("options", [{}, {"stratify": "y"}])
def test_lazy_split_assigns_identical_rows_independently_in_any_order(options):
    frame = pl.DataFrame({"x": list(range(300)) * 10, "y": ["a", "b"] * 1500})
    train, _ = split_and_collect(frame.lazy(), **options)
    _, test = split_and_collect(frame.sample(fraction=1, shuffle=True, seed=1).lazy(), **options)
    assert_frame_equal(pl.concat([train, test]), frame, check_row_order=False)
    assert len(set(test["x"]) & set(train["x"])) > 240
    assert test.height == pytest.approx(600, abs=70)


def test_a_frame_without_columns():
    assert [side.height for side in split_and_collect(pl.LazyFrame())] == [0, 0]


def test_lazy_split_by_key_streams():
    assert not list_plan_violations(ROWS.lazy().dm.train_test_split(key="id")[0])


@given(st.lists(st.sampled_from(["a", "b", "c", None]), min_size=2, max_size=60), st.floats(0.05, 0.95))
def test_stratified_sizes_are_within_one_row(labels, fraction):
    frame = pl.DataFrame({"y": labels}, schema={"y": pl.String}).with_row_index()
    for form in (frame, frame.lazy()):
        train, test = split_and_collect(form, fraction, stratify="y")
        assert set(train["y"]) == set(labels)
        assert test.height == min(max(int(fraction * len(labels) + 0.5), 1), len(labels) - len(set(labels)))
        for label in set(labels):
            assert abs(test["y"].to_list().count(label) - labels.count(label) * test.height / len(labels)) < 3


@pytest.mark.parametrize("form", [ROWS, ROWS.lazy()])
def test_a_rare_class_keeps_its_fraction(form):
    assert split_and_collect(form, stratify="y")[1]["y"].to_list().count("rare") == 2


@pytest.mark.parametrize("lazy", [False, True])
def test_order_by_holds_out_the_latest_rows(lazy):
    frame = pl.DataFrame({"t": [3.0, None, 9.0, np.nan, 1.0, 8.0, 2.0, 4.0, 5.0, 6.0]})
    assert split_and_collect(frame.lazy() if lazy else frame, order_by="t")[1]["t"].to_list() == [9.0, 8.0]


def test_lazy_order_by_keeps_ties_together_and_fills_both_sides():
    frame = pl.LazyFrame({"t": [timedelta(1)] * 3 + [timedelta(2)] * 7})
    assert [side.height for side in split_and_collect(frame, order_by="t")] == [3, 7]


def test_seed_fixes_the_split():
    assert split_and_collect(ROWS.head(10), 0.3, seed=1)[1]["id"].to_list() == [1, 2, 9]
    assert not split_and_collect(ROWS, seed=1)[1].equals(split_and_collect(ROWS, seed=2)[1])


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("row_count", [0, 1])
def test_too_few_rows_all_train(row_count, options):
    assert [side.height for side in split_and_collect(ROWS.head(row_count), **options)] == [row_count, 0]
    assert sum(side.height for side in split_and_collect(ROWS.head(row_count).lazy(), **options)) == row_count


@pytest.mark.parametrize("name", ["", "*", "^a$", "rows", "stratum"])
@pytest.mark.parametrize("option", ["stratify", "key", "order_by"])
def test_any_column_name(name, option):
    frame = pl.DataFrame({name: [1, 2, 3, 4, 5] * 2, "a": range(10)})
    for form in (frame, frame.lazy()):
        train, test = split_and_collect(form, **{option: name})
        assert (train.columns, train.height + test.height) == ([name, "a"], 10)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"test": 20}, "test must be"),
        ({"seed": -1}, "seed must be"),
        ({"key": []}, "at least one column"),
        ({"stratify": "why"}, "no column 'why'"),
        ({"order_by": "day", "stratify": "y"}, "order_by='day' cannot be combined"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(pdm.DmError, match=f"train_test_split: .*{message}"):
        ROWS.lazy().dm.train_test_split(**options)


def test_folds_are_even_within_each_class():
    sizes = ROWS.with_columns(fold=assign_folds(encode_strata(ROWS[["y"]]), 7, 0)).group_by("y", "fold").len()
    spread = sizes.group_by("y").agg(pl.col("len").max() - pl.col("len").min(), folds=pl.len())
    assert spread["len"].max() <= 1 and set(spread["folds"]) == {7}


@pytest.mark.parametrize("convert", [pl.DataFrame.clone, pl.DataFrame.lazy])
@pytest.mark.parametrize("values", [[7, 7, 7], [7, None, 7], [None] * 3])
def test_an_order_column_with_one_distinct_value_raises(convert, values):
    frame = convert(pl.DataFrame({"t": values}, schema={"t": pl.Int64}))
    with pytest.raises(pdm.DataError, match="order_by='t' has fewer than 2 distinct values in 3 rows"):
        split_and_collect(frame, order_by="t")


@pytest.mark.parametrize(("frame", "stratify"), [(ROWS, None), (ROWS.lazy(), "y")])
def test_a_key_with_one_distinct_value_raises(frame, stratify):
    with pytest.raises(pdm.DataError, match="key='id' has fewer than 2 distinct values"):
        split_and_collect(frame.with_columns(id=1), key="id", stratify=stratify)
