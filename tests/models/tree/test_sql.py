"""Exported SQL on the column names and dtypes that the databases treat specially."""

import sqlite3
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import duckdb
import polars as pl
import pytest

import polars_dm as pdm
from tests.models.tree.test_model import query_duckdb, query_sqlite

SPECIAL_NAMES = ["x", "a b", 'a"b', "a`b", "it's", "a*/b", "/*a", "*/*/", "a--b", "a\nb", "1", "größe", "*", "$$"]
LABELS = ["a", "b", "a", "b"]


def fit_tree(columns, algorithm="cart", **options):
    frame = pl.DataFrame({**columns, "y": LABELS})
    return pl.concat([frame] * 5).dm.tree_fit("y", algorithm=algorithm, **options)


def query_parquet(frame, expression, directory):
    frame.write_parquet(directory / "rows.parquet")
    with duckdb.connect(config={"threads": 1}) as database:
        rows = database.execute(f"SELECT {expression} FROM read_parquet(?)", [str(directory / "rows.parquet")])
        return [value for (value,) in rows.fetchall()]


@pytest.mark.parametrize("name", SPECIAL_NAMES)
def test_a_column_of_any_name_is_read_and_raises_if_absent(name):
    frame = pl.DataFrame({name: ["p\N{NO-BREAK SPACE}q", "r", "it's\N{NO-BREAK SPACE}", "s"]})
    expression = fit_tree(frame.to_dict()).to_sql()
    for run, error in ((query_duckdb, duckdb.BinderException), (query_sqlite, sqlite3.OperationalError)):
        assert list(run(frame, [expression])[0]) == LABELS
        with pytest.raises(error, match="column"):
            run(pl.DataFrame({"other": [1]}), [expression])


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"x": [0] * 4, "X": range(4)}, "differ only in case"),
        ({"x": range(4), "X": [0] * 4}, "differ only in case"),
        ({"": range(4)}, "cannot name"),
    ],
)
def test_a_name_that_sql_cannot_identify_raises(columns, message):
    with pytest.raises(pdm.ColumnError, match=message):
        fit_tree(columns).to_sql()


def build_temporal_series(dtype):
    return pl.Series([-5, 1_000_001, 1_000_002, 7_000_000]).cast(dtype)


@pytest.mark.parametrize("algorithm", ["cart", "c45"])
@pytest.mark.parametrize(
    "values",
    [
        *(build_temporal_series(pl.Duration(unit)) for unit in ("ms", "us", "ns")),
        *(build_temporal_series(pl.Datetime(unit, zone)) for unit in ("ms", "ns") for zone in (None, "Asia/Tokyo")),
        *(pl.Series([0.1, 0.2, 0.3, 0.7], dtype=dtype) for dtype in (pl.Float16, pl.Float32, pl.Float64)),
        pl.Series([1, 2, 3, 4]).cast(pl.Time),
        pl.Series([time(1), time(2), time(3), time(23, 59)]),
        pl.Series([date(1, 1, 1), date(1, 1, 2), date(2020, 1, 1), date(9999, 12, 31)]),
        pl.Series([datetime(1, 1, 1), datetime(1, 1, 2), datetime(2020, 1, 1), datetime(9999, 12, 31)]),
        pl.Series([0, 2**64 - 3, 2**64 - 2, 2**64 - 1], dtype=pl.UInt64),
        pl.Series([Decimal(f"{10**30}.0{digit}") for digit in range(4)]),
        pl.Series(list("pqrs"), dtype=pl.Enum(list("srqp"))),
        pl.Series(list("pqrs"), dtype=pl.Categorical),
    ],
    ids=lambda values: str(values.dtype),
)
def test_duckdb_scores_polars_parquet(values, algorithm, tmp_path):
    tree, frame = (
        fit_tree({"x": values}, algorithm),
        pl.DataFrame({"x": values}).extend(pl.DataFrame({"x": values.clear(1)})),
    )
    expected = frame.dm.predict(tree)["prediction"].to_list()
    assert expected[:4] == LABELS
    assert query_parquet(frame, tree.to_sql(), tmp_path) == expected


@pytest.mark.parametrize("nominal", [None, "x"])
@pytest.mark.parametrize("unit", ["ms", "us", "ns"])
def test_durations_work_in_every_representation(unit, nominal, tmp_path):
    frame = pl.DataFrame({"x": [timedelta(hours=hours) for hours in (-1, 2, 30, 900)]}).cast(pl.Duration(unit))
    expression = fit_tree(frame.to_dict(), nominal=nominal).to_sql()
    assert query_parquet(frame, expression, tmp_path) == LABELS
    assert list(query_duckdb(frame, [expression])[0]) == list(query_sqlite(frame, [expression])[0]) == LABELS


@pytest.mark.parametrize("options", [{"algorithm": "c45"}, {"algorithm": "cart"}, {"nominal": "x"}], ids=str)
@pytest.mark.parametrize(
    ("trained", "run"), [(pl.Float64, query_duckdb), (pl.Float32, query_duckdb), (pl.Float32, query_sqlite)]
)
def test_float32_values_at_a_threshold_agree_with_predict(trained, run, options):
    tree = fit_tree({"x": pl.Series([-0.3, -0.1, 0.1, 0.3], dtype=trained)}, **options)
    frame = pl.DataFrame({"x": pl.Series([tenths / 10 for tenths in range(-4, 5)], dtype=pl.Float32)})
    assert list(run(frame, [tree.to_sql()])[0]) == frame.dm.predict(tree)["prediction"].to_list()
