from decimal import Decimal

import duckdb
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_dm as pdm
from tests.support import track_reads


def make_sales(row_count):
    rng = np.random.default_rng(row_count)
    frame = pl.DataFrame(
        {
            "a": rng.choice(["x", "y", "all"], row_count),
            "b": rng.integers(0, 3, row_count),
            "c": rng.random(row_count) < 0.5,
            "v": rng.normal(size=row_count),
            "n": rng.integers(-100, 100, row_count, dtype=np.int8),
        }
    )
    return frame.select(pl.when(pl.Series(rng.random(row_count) < 0.8)).then(name) for name in frame.columns)


@pytest.mark.parametrize("row_count", [0, 1, 20, 500])
@pytest.mark.parametrize("rollup", [False, True])
def test_equals_duckdb(row_count, rollup):
    frame = make_sales(row_count)
    expected = duckdb.from_arrow(frame.to_arrow()).query(
        "t",
        f"""SELECT a, b, c, grouping(a) = 1 a_all, grouping(b) = 1 b_all, grouping(c) = 1 c_all,
        count(*) "rows", sum(v) v_sum, avg(v) v_mean, min(v) v_min, max(v) v_max,
        count(v) v_count, sum(n)::BIGINT n_sum
        FROM t GROUP BY {"ROLLUP" if rollup else "CUBE"} (a, b, c) ORDER BY a_all, a, b_all, b, c_all, c""",
    )
    measures = {"v": ["sum", "mean", "min", "max", "count"], "n": "sum"}
    assert_frame_equal(frame.dm.cube(["a", "b", "c"], measures, rollup=rollup), expected.pl())


def test_a_lazy_cube_reads_its_data_once_when_collected():
    lazy, reads = track_reads(make_sales(50))
    query = lazy.dm.cube(["a", "b", "c"])
    assert not reads
    assert_frame_equal(query.collect(), make_sales(50).dm.cube(["a", "b", "c"], ["v", "n"]))
    assert len(reads) == 1
    assert query.filter("a_all", "b_all", "c_all").collect()["rows"].to_list() == [50]


def test_special_names_and_values():
    frame = pl.DataFrame(
        {
            "*": [float("nan"), None],
            "n": [2**60 + 1, 2],
            "^a$": [Decimal("9.99"), Decimal("9.99")],
            "len": [float("inf"), 1.0],
        },
        schema_overrides={"^a$": pl.Decimal(3, 2)},
    )
    result = frame.rename({"n": ""}).dm.cube("*", {"": "sum", "^a$": "sum", "len": ["mean", "max"]})
    assert result.rows() == [
        (None, total, 2, 2**60 + 3, Decimal("19.98"), 1.0, float("inf")) for total in (False, True)
    ]


def test_invalid_input_raises():
    with pytest.raises(pdm.LimitError, match="rollup=True"):
        pl.DataFrame(np.zeros((1, 13))).dm.cube(None)
    with pytest.raises(pdm.LimitError, match="could have"):
        pl.LazyFrame(np.arange(240_000).reshape(-1, 12)).dm.cube(None).collect()
    with pytest.raises(pdm.DtypeError, match="'a' is String"):
        make_sales(3).dm.cube("b", "a")
    with pytest.raises(pdm.OptionError, match="'median'"):
        make_sales(3).dm.cube("b", {"v": "median"})
    with pytest.raises(pdm.ColumnError, match="'rows'"):
        pl.DataFrame({"rows": [1]}).dm.cube("rows")


def test_a_sum_that_overflows_names_its_column():
    frame = pl.DataFrame({"item": ["a", "b"], "stamp": [2**62, 2**62]})
    for source in (frame, frame.lazy()):
        with pytest.raises(pdm.DataError, match="'stamp'"):
            source.dm.cube("item").lazy().collect()
    assert frame.cast({"stamp": pl.Int128}).dm.cube("item")["stamp_sum"][-1] == 2**63


@pytest.mark.parametrize("groups", [[1, 1, 1, 1], [1, 2, 3, 4]])
@pytest.mark.parametrize(("dtype", "value"), [(pl.Int64, 2**62), (pl.Int128, 2**126), (pl.UInt128, 2**127)])
def test_a_sum_never_wraps_around(dtype, value, groups):
    frame = pl.DataFrame({"g": groups, "v": pl.Series([value] * 4, dtype=dtype)})
    with pytest.raises(pdm.DataError, match="too large for its dtype"):
        frame.dm.cube("g", "v")
    assert frame.head(1).dm.cube("g", "v")["v_sum"].to_list() == [value, value]


@pytest.mark.parametrize("convert", [pl.DataFrame.clone, pl.DataFrame.lazy])
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1e308, 1.6e308, 1e-300, 3e-300], [1.3e308, 2e-300, 6.5e307]),
        ([1e308, 1e308, -1e308, -1e308], [1e308, -1e308, 0]),
        ([1.5e308, None, 1.7e308, None], [1.5e308, 1.7e308, 1.6e308]),
    ],
)
def test_a_mean_is_finite_where_the_sum_overflows(convert, values, expected):
    cube = convert(pl.DataFrame({"g": [0, 0, 1, 1], "v": values})).dm.cube("g", {"v": "mean"})
    assert cube.lazy().collect()["v_mean"].to_list() == pytest.approx(expected, rel=1e-15, abs=0)
