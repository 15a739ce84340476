import numpy as np
import polars as pl
import pytest

import polars_dm as pdm
from polars_dm.preprocess.integration.name_similarity import compute_name_similarity, tokenize_name
from polars_dm.preprocess.integration.unit_conversion import find_conversion
from tests.support import track_reads

PAIRS = {
    "cust-id": "Cust #",
    "height_cm": "Height (in)",
    "temp_c": "tempF",
    "town": "LOC",
    "dob": "Date of birth",
}


def make_customer_tables(row_count=3000):
    rng = np.random.default_rng(0)
    left = pl.DataFrame(
        {
            "cust-id": np.arange(row_count),
            "height_cm": rng.normal(170, 10, row_count).round(),
            "temp_c": rng.normal(15, 9, row_count).round(1),
            "town": rng.choice(["Oslo", "Rome", "Lima", "Kyiv"], row_count),
            "dob": pl.Series(rng.integers(0, 9000, row_count)).cast(pl.Date),
            "visits": rng.integers(0, 50, row_count),
        }
    )
    right = left.rename(PAIRS).select(
        "Cust #",
        (pl.col("Height (in)") / 2.54).round(1),
        (pl.col("tempF") * 1.8 + 32).round(),
        pl.col("LOC").str.to_uppercase(),
        pl.col("Date of birth").cast(pl.String),
        orders=pl.Series(rng.integers(0, 50, row_count)),
    )
    return left, right.sample(fraction=0.7, shuffle=True, seed=0)


@pytest.mark.parametrize("key", [None, "cust-id", {"cust-id": "Cust #"}])
def test_finds_the_pairs_and_no_others(key):
    left, right = make_customer_tables()
    match = left.dm.match_schema(right, key=key)
    assert dict(match.select("column", "other_column").rows()) == PAIRS
    assert match.equals(left.reverse().dm.match_schema(right.reverse(), key=key))


def test_a_key_reveals_units_and_the_match_integrates_without_conflicts():
    left, right = make_customer_tables()
    match = left.dm.match_schema(right, key="cust-id")
    conversions = {name: conversion for name, *conversion in match.select("column", "scale", "offset").rows()}
    assert conversions["height_cm"] == [2.54, 0] and conversions["temp_c"] == pytest.approx([5 / 9, -160 / 9])
    right = right.with_columns(pl.col("Date of birth").str.to_date(), pl.col("LOC").str.to_titlecase())
    assert left.dm.integrate(right, "cust-id", match=match)["merged_conflicts"].list.len().sum() == 0


def test_a_key_matches_columns_with_unrelated_names():
    left, right = make_customer_tables()
    right = right.select(pl.col("Cust #").cast(pl.String), **{"": "tempF", "*": "Height (in)"})
    lazy, reads = track_reads(left)
    match = lazy.dm.match_schema(right, key="cust-id")
    assert not reads
    assert dict(match.collect()[:, :2].rows()) == {"cust-id": "Cust #", "temp_c": "", "height_cm": "*"}


@pytest.mark.parametrize("row_count", [0, 1])
def test_names_alone_match_tables_without_values(row_count):
    left, right = make_customer_tables()
    match = left.clear(row_count).dm.match_schema(right.clear(row_count), key="cust-id")
    assert {"cust-id", "height_cm"} <= set(match["column"])


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (2.54, 0), (1.8, 32), (1.37, -4)])
def test_conflicting_records_do_not_bias_a_conversion(scale, offset):
    rng = np.random.default_rng(1)
    right = rng.uniform(0, 100, 500)
    left = (scale * right + offset).round(1)
    left[:75] = rng.uniform(0, 900, 75)
    assert find_conversion(left, right)[:2] == pytest.approx((scale, offset), abs=0.01)


def test_a_column_that_is_mostly_zero_still_shows_its_unit():
    miles = np.maximum(np.random.default_rng(3).normal(-20, 30, 500), 0)
    assert find_conversion((miles * 1.609344).round(1), miles)[:2] == (1.609344, 0)


def test_a_correlation_is_no_conversion():
    x, noise = np.random.default_rng(2).normal(size=(2, 500))
    assert find_conversion(x + 0.3 * noise, x) is None


@pytest.mark.parametrize(
    ("first", "same", "other"),
    [("customer_id", "CustNo", "order_id"), ("qty", "Quantity", "city"), ("größe", "GRÖSSE", "preis")],
)
def test_names(first, same, other):
    assert compute_name_similarity(tokenize_name(first), tokenize_name(same)) > max(
        compute_name_similarity(tokenize_name(first), tokenize_name(other)), 0.5
    )


def test_errors():
    frame = pl.DataFrame({"a": [1]})
    with pytest.raises(pdm.ColumnError, match="Pass key="):
        frame.dm.match_schema(pl.DataFrame({"z": ["x"]}), key="a")
    wide = pl.DataFrame(np.zeros((1, 201)))
    with pytest.raises(pdm.LimitError, match="pairs"):
        wide.dm.match_schema(wide)


@pytest.mark.parametrize("unit", [1e-300, 1e300])
def test_values_too_extreme_to_square_still_match_by_name(unit):
    left = pl.select(id=pl.int_range(20), size=pl.int_range(20) * unit)
    right = left.with_columns(pl.col("size") * 2)
    assert left.dm.match_schema(right, key="id", min_score=0.4)["other_column"].to_list() == ["id", "size"]
