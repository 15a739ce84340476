"""`derive` formulas and date parts in SQL."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import polars as pl
import pytest

import polars_dm as pdm
from polars_dm.core.schema import Field
from polars_dm.sql.calendar import extract_part
from polars_dm.sql.query import Query
from polars_dm.sql.statement import render_select
from tests.sql.databases import DIALECTS, assert_step_agrees, run_query

ROWS = pl.DataFrame(
    {
        "a": pl.Series([7, -7, 0, 2_000_000_000, None, 3], dtype=pl.Int32),
        "b": [2, 2, 0, -3, 1, 0],
        "x y": [2.5, -3.5, 0.0, 0.125, float("nan"), 800.0],
        "price": [Decimal(text) for text in ("1.25", "-0.10", "0.00", "9.99", "2.00", "3.50")],
        "s": ["Ab c", "it's", "", "a*[?", None, "abc"],
        "flag": [True, False, None, True, False, True],
        "day": [date(2024, 2, 29), date(1969, 12, 31), date(2000, 1, 1), None, date(2021, 1, 3), date(1900, 3, 1)],
        "t": [datetime(1960, 1, 1, 5, 6, 7) + timedelta(hours=100_003 * index) for index in range(6)],
    }
)
FORMULAS = """
a * a + b - 1; -a; abs(a); a / b; a % b; mod(a, b); div(a, b); pow(b, 2); sign(a); floor(a); round(a)
x / b; x % 2; x * 1.5 - a; -x; abs(x); sign(x); floor(x); ceil(x); round(x); round(x, 2); trunc(x); sqrt(x); exp(x)
ln(x); log10(x); log2(x); log1p(x); pow(x, 0.5); power(x, -1); sin(x) + cos(x) + atan(x); x * pi(); a / nullif(b, 0)
price + 1; price / 2; price * price - price; -price; 1 / (price + 3); price * 1.1
price > 1.25; cast(price AS DOUBLE); cast(x AS INT); x::BIGINT; cast(a AS VARCHAR)
cast(flag AS INT); coalesce(x, a, 0); ifnull(s, 'none'); nullif(s, ''); greatest(a, x, 1); least(a, b); if(flag, 1, 2.5)
CASE WHEN a > 0 AND NOT flag THEN 'p' WHEN a < 0 OR flag THEN 'n' END; CASE b WHEN 2 THEN x WHEN 0 THEN 1 ELSE a END
a IN (7, 0); s NOT IN ('abc', 'it''s'); x BETWEEN 0 AND 2.5; a NOT BETWEEN 0 AND 5; x IS NULL; s IS NOT NULL; a <> b
a IS DISTINCT FROM b; a IS NOT DISTINCT FROM b; flag IS TRUE; s = 'abc'; s LIKE 'a%'; s NOT LIKE 'a*[_'; s || '!'
concat(s, '-', s); lower(s); upper(s); length(s); replace(s, 'b', 'x'); starts_with(s, 'a'); ends_with(s, 'bc')
strpos(s, 'b'); substr(s, 2, 2); substring(s FROM 2 FOR 1); substring(s, 2); left(s, 2); year(day); month(t); day(day)
hour(t); dayofweek(day); extract(doy FROM day); date_part('quarter', t); extract(minute FROM t); t - day
cast(t AS DATE); (a > 1) * 2 + flag; day - DATE '2020-01-01'; day > DATE '2000-01-01'; t < day
coalesce(day, DATE '2001-02-03'); 42
"""


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("line", FORMULAS.strip().splitlines())
def test_a_formula_gives_the_result_of_polars(dialect, line):
    formulas = {formula: formula for formula in line.split("; ")}
    pipeline = pdm.Recipe().derive(x='"x y"').derive(**formulas).fit(ROWS)
    assert_step_agrees(dialect, pipeline, ROWS)


@pytest.mark.parametrize(
    "formula", ["regexp_like(s, 'a')", "day + INTERVAL '1 month'", "cast(s AS DOUBLE)", "strftime(t, '%Y')", "b & b"]
)
def test_a_formula_without_an_exact_translation_names_the_step(formula):
    rows = ROWS.with_columns(s=pl.lit("1"))
    pipeline = pdm.Recipe().impute("a").derive(new=formula).tree_fit("flag", ["a"]).fit(rows)
    with pytest.raises(pdm.ExportError, match=r"step 1 \(derive\)"):
        pipeline.to_sql("loans")


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("zone", [None, "America/New_York", "Australia/Lord_Howe"])
def test_date_parts_equal_those_of_polars(dialect, zone):
    starts = [datetime(1999, 12, 25), datetime(2021, 3, 13), datetime(2024, 2, 26), datetime(2026, 10, 30)]
    starts += [datetime(1899, 12, 28), datetime(1900, 2, 25), datetime(1969, 12, 28)] * (zone is None)
    instants = pl.Series("t", [start + timedelta(minutes=211 * index) for start in starts for index in range(70)])
    rows = (instants.dt.replace_time_zone(str(UTC)).dt.convert_time_zone(zone) if zone else instants).to_frame()
    parts = ["year", "quarter", "month", "week", "day", "weekday", "ordinal_day", "hour", "minute", "second"]
    query = Query(dialect)
    column = query.read_column(Field.from_schema(rows.schema, "t"))
    text = render_select(query, "loans", {part: extract_part(query, column, part) for part in parts}, str)
    expected = rows.select(getattr(pl.col("t").dt, part)().alias(part) for part in parts)
    assert [row[1:] for row in run_query(dialect, rows, text)[1]] == expected.rows()
