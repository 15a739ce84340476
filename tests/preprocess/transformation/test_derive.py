import json
from datetime import date, timedelta
from decimal import Decimal

import duckdb
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_dm as pdm
from polars_dm.core.model_file import compute_checksum
from tests.support import list_plan_violations, save_and_load

FRAME = pl.DataFrame(
    {
        "a": [1, -7, None, 40],
        "b": [0.5, 2.0, 3.0, None],
        "s": ["It's", " select ", None, "read_csv("],
        "d": [date(2024, 2, 29), None, date(1999, 12, 31), date(2030, 1, 1)],
        "from": [1, 2, 3, 4],
    }
)


@pytest.mark.parametrize(
    "formula",
    [
        "a / 2 + b * 1e1",
        "CASE WHEN (a > 0) AND NOT (b IS NULL) THEN 'x' ELSE s END",
        "coalesce(a, 0) IN (1, 0)",
        "round(sqrt(abs(a)), 2)",
        "upper(trim(s)) || ' over '",
        "s = 'It''s' OR s LIKE '%read_csv(%'",
        "EXTRACT(year FROM d) - month(d)",
        "d > DATE '2020-01-01'",
        "a IS DISTINCT FROM 1",
        'CAST("from" AS DOUBLE) * .5',
        "substring(s FROM 2 FOR 2)",
        "7",
        "a / 8. + 0.25",
    ],
)
def test_equals_duckdb_and_streams(formula):
    expected = duckdb.from_arrow(FRAME.to_arrow()).select(f"{formula} AS r").fetchall()
    query = FRAME.lazy().dm.derive(r=formula)
    assert query.collect().select("r").rows() == expected
    assert not list_plan_violations(query)
    assert_frame_equal(query.collect().drop("r"), FRAME)


def test_formulas_run_in_order_and_may_replace_a_column():
    result = pl.DataFrame({"a": [1], "b": [2]}).dm.derive(c="a + b", a="c * 10", self="a + 1")
    assert result.to_dicts() == [{"a": 30, "b": 2, "c": 3, "self": 31}]


def test_narrow_numbers_do_not_overflow_and_nan_is_missing():
    frame = pl.DataFrame(
        {"i": pl.Series([100], dtype=pl.Int8), "u": pl.Series([0], dtype=pl.UInt8), "x": [float("nan")]}
    )
    result = frame.dm.derive(p="i * i", m="u - 1", big="x > 5", q="0.0 / u", is_null="q IS NULL")
    assert result.select("p", "m", "big", "is_null").rows() == [(10_000, -1, None, True)]
    assert_frame_equal(result.select(frame.columns), frame)


def test_categories_read_as_strings_and_an_enum_keeps_its_order():
    frame = pl.DataFrame(
        {"c": pl.Series(["a"], dtype=pl.Categorical), "e": pl.Series(["hi"], dtype=pl.Enum(["lo", "hi"]))}
    )
    pipeline = pdm.Recipe().derive(u="upper(c)", above="e > 'lo'").fit(frame)
    assert pipeline.transform(frame.cast(pl.String)).select("u", "above").rows() == [("A", True)]


def list_multi_row_formulas(path):
    return [
        f"(SELECT max(a) FROM read_csv('{path}'))",
        f"a IN (FROM read_csv('{path}'))",
        f"trim((FROM '{path}'))",
        f"a IN (select/**/a from read_csv('{path}'))",
        f"E'\\'' || (select a from read_csv('{path}')) || ''",
        f"\"read_csv\"('{path}')",
        "a - avg(a)",
        "row_number() OVER ()",
        "unnest([1, 2])",
        "columns('.*')",
        "random()",
        "current_date",
        "a; a",
        "a b",
        "a +",
        "",
        "+".join("a" * 300),
    ]


@pytest.mark.parametrize("case", range(len(list_multi_row_formulas(""))))
def test_non_elementwise_formulas_raise_at_the_call_and_on_load(case, tmp_path):
    # The file does not exist, so a formula that reached it would fail with another error.
    formula = list_multi_row_formulas(tmp_path / "absent.csv")[case]
    with pytest.raises(pdm.OptionError, match="derive: the formula for 'r'"):
        pdm.Recipe().derive(r=formula)
    path = tmp_path / "pipeline.json"
    pdm.Recipe().derive(r="a").fit(FRAME).save(path)
    document = json.loads(path.read_text())
    document["content"]["steps"][0]["formulas"][0][1] = formula
    path.write_text(json.dumps(document | {"sha256": compute_checksum(document["content"])}))
    with pytest.raises(pdm.ModelFileError, match="derive: the formula for 'r'"):
        pdm.load(path)


@pytest.mark.parametrize("formulas", [{"z": "x + y"}, {"y": "x > 1"}])
def test_a_recipe_keeps_its_target_out_of_the_features(formulas):
    frame = pl.DataFrame({"x": [1, 2], "y": [0, 1]})
    with pytest.raises(pdm.DmError, match=r"computed from .* would leak"):
        pdm.Recipe().derive(**formulas).bayes_fit("y").fit(frame)


def test_invalid_formulas_raise_eagerly():
    with pytest.raises(pdm.ColumnError, match="no column 'aa'"):
        FRAME.lazy().dm.derive(r="aa + 1")
    with pytest.raises(pdm.DtypeError, match="formula for 'r' is invalid for the dtypes"):
        FRAME.lazy().dm.derive(r="s * 2")
    with pytest.raises(pdm.OptionError, match="SQL text"):
        FRAME.dm.derive(r=pl.col("a"))
    with pytest.raises(pdm.OptionError, match="formulas is empty"):
        FRAME.dm.derive()


def test_any_column_name_can_be_quoted():
    frame = pl.DataFrame({"*": [1], "^a$": [2], "a": [4], 'x"y': [8]})
    assert frame.dm.derive(**{"^r$": '"*" + "^a$" + "x""y"'}).rows() == [(1, 2, 4, 8, 11)]


LARGE = pl.DataFrame(
    {"a": [2**40, 3], "b": [2**40, 4], "low": [-(2**63), 0], "k": [40, 2], "span": [timedelta(days=1)] * 2}
).with_columns(u=pl.lit(2**64 - 1, pl.UInt64))


@pytest.mark.parametrize(
    "formula",
    [
        *("a * b", "a * b > 0", "a * b % 7", "a * b / 2", "1 + a * b - 1", "-low", "abs(low)", "low - 1"),
        *("pow(k, k)", "u * u", "span * a", "a + CAST(k AS TINYINT) * CAST(k AS TINYINT)"),
        "CASE WHEN a > 100 THEN a * b END",
    ],
)
def test_integer_overflow_is_an_error_in_every_form(formula):
    pipeline = pdm.Recipe().derive(c=formula).fit(LARGE.clear())
    for compute in (lambda: LARGE.dm.derive(c=formula), lambda: pipeline.transform(LARGE)):
        with pytest.raises(pdm.DataError, match="integer overflow in the formula for 'c'"):
            compute()
    with pytest.raises(pl.exceptions.PolarsError, match="integer overflow"):
        LARGE.lazy().dm.derive(c=formula).collect()


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("CAST(a AS DOUBLE) * b", [2.0**80, 12.0]),
        ("CASE WHEN a < 100 THEN a * b ELSE 0 END", [0, 12]),
        ("CASE WHEN a > 100 THEN 0 ELSE a * b END", [0, 12]),
        ("low + 1 + a - b", [1 - 2**63, 0]),
        ("u * 2", [2**65 - 2] * 2),
    ],
)
def test_results_that_fit_are_exact(formula, expected):
    query = LARGE.lazy().dm.derive(c=formula)
    assert query.collect()["c"].to_list() == expected
    assert not list_plan_violations(query)


def test_new_values_are_not_narrowed_to_the_training_dtype():
    pipeline = pdm.Recipe().derive(c="x * 2").fit(pl.DataFrame({"x": pl.Series([1], dtype=pl.Decimal(10, 0))}))
    assert pipeline.transform(pl.DataFrame({"x": [Decimal("1.49")]}))["c"].item() == Decimal("2.98")


@pytest.mark.parametrize("trained", [pl.Float32, pl.Float64])
@pytest.mark.parametrize("new", [pl.Float32, pl.Float64])
def test_float32_values_equal_their_decimal_literals(trained, new):
    frame = pl.DataFrame({"x": [0.1, 0.2]})
    recipe = pdm.Recipe().derive(c="x <= 0.1").generalize("x", {"low": 0.1, "high": None})
    assert recipe.fit(frame.cast(trained)).transform(frame.cast(new)).rows() == [
        ("low", True),
        ("high", False),
    ]


def test_an_unseen_level_of_an_enum_keeps_its_value():
    pipeline = pdm.Recipe().derive(c="e", d="e <> 'a'").fit(pl.DataFrame({"e": pl.Series(["a"], dtype=pl.Enum(["a"]))}))
    assert pipeline.transform(pl.DataFrame({"e": ["new"]})).row(0) == ("new", "new", True)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("pow(2, 40)", [2**40] * 2),
        ("power((-2), k + 1)", [-(2**41), -8]),
        ("round(pow(2, k), 0)", [2**40, 4]),
        ("CASE WHEN k > 2 THEN 2000000000 ELSE 1 END * 2", [4 * 10**9, 2]),
        ("million * million", [10**12] * 2),
        ("CAST(k AS DECIMAL(10, 2)) + length(regexp_extract('ab1', '(b)1', 1))", [41, 3]),
    ],
)
def test_integer_literals_are_int64(formula, expected, tmp_path):
    pipeline = save_and_load(pdm.Recipe().derive(million="1000000", c=formula).fit(LARGE), tmp_path)
    assert pipeline.transform(LARGE)["c"].to_list() == expected


def test_literals_do_not_narrow_uint128():
    frame = pl.DataFrame({"u": pl.Series([2**127], dtype=pl.UInt128)})
    assert frame.dm.derive(c="u + 1", d="u > 1").row(0) == (2**127, 2**127 + 1, True)
