"""`to_sql`: names, dtypes, size, dialects and errors."""

import sqlite3
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import duckdb
import polars as pl
import psycopg
import pytest
import sqlglot

import polars_dm as pdm
from tests.models.tree.random_trees import make_boundary_rows, make_float_features, make_random_tree
from tests.sql.databases import DIALECTS, assert_equal_values, assert_sql_agrees, run_query
from tests.sql.test_random_recipes import AMOUNT, CITY, CLASSIFIERS, NEW, OTHER_MODELS, STEPS, TRAIN, add_classes

LABELS = ["a", "b", "a", "b"]
ROWS = pl.DataFrame({"x": [10.0, 20.0, 80.0, 90.0] * 5, "k": list("uvuv") * 5, "y": list("aabb") * 5})
PIPELINE = pdm.Recipe().impute("x").normalize("x").linear_fit("y").fit(ROWS)
SPECIAL_TEXTS = [
    'a"b',
    "a`b",
    "it's",
    "*/ /*",
    "a--b",
    "a\nb",
    "größe",
    "*",
    "$$",
    "{0}",
    "%s",
    "a\\",
    "__DM_1",
    "value",
]


@pytest.mark.parametrize("dialect", DIALECTS)
def test_names_levels_and_classes_stay_text(dialect):
    rows = pl.DataFrame(dict.fromkeys(SPECIAL_TEXTS, SPECIAL_TEXTS * 2)).with_columns(y=pl.col("value"))
    pipeline = pdm.Recipe().impute(SPECIAL_TEXTS, "mode").bayes_fit("y").fit(rows)
    assert_sql_agrees(dialect, pipeline, rows, proba=True)
    assert rows.select(pipeline.expr())["prediction"].equals(rows["y"])


@pytest.mark.parametrize("dialect", ["duckdb", "sqlite"])
def test_a_level_may_contain_nul(dialect):
    rows = ROWS.with_columns(k=pl.col("y").replace({"a": "p\x000\x00", "b": "p"}))
    assert_sql_agrees(dialect, rows.dm.bayes_fit("y", "k"), rows, proba=True)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_an_absent_column_is_a_database_error(dialect):
    errors = duckdb.BinderException, sqlite3.OperationalError, psycopg.errors.UndefinedColumn
    expression = PIPELINE.model.to_sql(dialect=dialect, prepared=True)
    for query in (PIPELINE.to_sql("loans", dialect), f"SELECT {expression} FROM loans"):
        with pytest.raises(errors, match="column"):
            run_query(dialect, ROWS.drop("k"), query)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_the_table_needs_neither_the_target_nor_unused_columns(dialect):
    pipeline = pdm.Recipe().impute(["x", "k", "y"], "mode").tree_fit("y", algorithm="cart").fit(ROWS)
    assert [row[1] for row in run_query(dialect, ROWS[["x"]], pipeline.to_sql("loans", dialect))[1]] == list(ROWS["y"])
    assert ROWS[["x"]].select(pipeline.expr())["prediction"].equals(ROWS["y"])


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(
    "values",
    [
        *(pl.Series([-5, 1_000_001, 1_000_002, 7_000_000]).cast(pl.Duration(unit)) for unit in ("ms", "us")),
        *(
            pl.Series([-5, 999_999, 1_000_000, 7_000_000]).cast(pl.Datetime(unit, "Asia/Tokyo"))
            for unit in ("ms", "us")
        ),
        pl.Series([-5_000, 1_000, 2_000, 7_000_000]).cast(pl.Datetime("ns")),
        pl.Series([timedelta(hours=hours) for hours in (-1, 2, 30, 900)], dtype=pl.Duration("ns")),
        pl.Series([time(1), time(1, 0, 0, 1), time(3), time(23, 59)]),
        pl.Series([date(1, 1, 1), date(1, 1, 2), date(2020, 1, 1), date(9999, 12, 31)]),
        pl.Series([datetime(1, 1, 1), datetime(1, 1, 2), datetime(2020, 1, 1), datetime(9999, 12, 31)]),
        pl.Series([2**62 + offset for offset in range(4)]),
        pl.Series([Decimal(f"1.0{digit}") for digit in range(4)]),
        pl.Series([0.1, 0.2, 0.3, 0.7], dtype=pl.Float32),
        pl.Series(list("pqrs"), dtype=pl.Categorical),
    ],
    ids=lambda values: str(values.dtype),
)
def test_every_dtype_is_read_exactly(dialect, values):
    train = pl.concat([pl.DataFrame({"x": values, "y": LABELS})] * 5)
    rows = pl.DataFrame({"x": values.extend_constant(None, 1)})
    tree = pdm.Recipe().impute("x", "mode").tree_fit("y", algorithm="cart").fit(train)
    assert rows.dm.predict(tree)["prediction"].to_list()[:4] == LABELS
    for predictor in (tree, train.dm.linear_fit("y"), train.dm.bayes_fit("y", nominal="x")):
        assert_sql_agrees(dialect, predictor, rows, proba=True)


@pytest.mark.parametrize("dtype", [pl.Duration("ms"), pl.Duration("ns"), pl.Datetime("ns", "UTC"), pl.Time, pl.UInt64])
def test_duckdb_reads_polars_parquet(dtype, tmp_path):
    rows = pl.DataFrame({"x": pl.Series([1_000, 2_000, 3_000, 7_000_000]).cast(dtype), "y": LABELS})
    rows.write_parquet(path := tmp_path / "rows.parquet")
    query = pl.concat([rows] * 5).dm.tree_fit("y", algorithm="cart").to_sql(f'"{path}"')
    assert duckdb.sql(f"SELECT prediction FROM ({query})").fetchall() == [(label,) for label in LABELS]


@pytest.mark.parametrize("dtype", [pl.Float64, pl.Float32])
@pytest.mark.parametrize("values", [[10.0, 20.0], [80.0, 90.0], [-float("inf"), float("inf")]], ids=str)
def test_nan_is_missing_although_parquet_statistics_omit_it(dtype, values, tmp_path):
    rows = pl.DataFrame({"x": [*values, float("nan"), -float("nan")]}).cast(dtype)
    rows.write_parquet(path := tmp_path / "rows.parquet")
    train = pl.DataFrame({"x": [10.0, 90.0, None] * 5, "y": list("abc") * 5})
    tree = train.dm.tree_fit("y", algorithm="cart")
    expected = rows.dm.predict(tree)["prediction"].to_list()
    assert expected[2:] == ["c", "c"]
    for query in (tree.to_sql(f'"{path}"'), f'SELECT {tree.to_sql()} FROM "{path}"'):
        assert [row[-1] for row in duckdb.sql(query).fetchall()] == expected


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("method", ["minmax", "zscore"])
def test_single_precision_on_a_threshold_agrees_with_predict(dialect, method):
    train = pl.concat([pl.DataFrame({"x": [-0.3, -0.1, 0.1, 0.3], "y": LABELS})] * 5)
    pipeline = pdm.Recipe().normalize("x", method).tree_fit("y", algorithm="cart").fit(train)
    rows = pl.DataFrame({"x": [tenths / 10 for tenths in range(-4, 5)]})
    rows = rows if dialect == "sqlite" else rows.cast(pl.Float32)
    assert_sql_agrees(dialect, pipeline, rows)
    assert rows.select(pipeline.expr()).equals(rows.dm.predict(pipeline).select("prediction"))


@pytest.mark.parametrize("dialect", DIALECTS)
def test_extreme_values_raise_no_range_error(dialect):
    rows = pl.DataFrame({"x": [1e30, -1e30, float("inf"), 1e-30], "k": [None] * 4}, schema=ROWS.drop("y").schema)
    for model in (ROWS.dm.linear_fit("y"), ROWS.dm.bayes_fit("y")):
        assert_sql_agrees(dialect, model, rows, proba=True)


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("labels", [[True, False], [3, -1], [1.0, 2.0], [date(2020, 1, 1), date(2021, 1, 1)]], ids=str)
def test_classes_keep_their_type(dialect, labels):
    model = ROWS.with_columns(pl.col("y").replace_strict(["a", "b"], labels)).dm.bayes_fit("y")
    expected = ROWS.dm.predict(model)["prediction"].to_list()
    expected = list(map(str, expected)) if dialect == "sqlite" and isinstance(labels[0], date) else expected
    assert [row[-1] for row in run_query(dialect, ROWS, model.to_sql("loans", dialect=dialect))[1]] == expected


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_model_is_one_expression(dialect):
    fitted = [build(pdm.Recipe()).fit(add_classes(3)) for build in (CLASSIFIERS["c45"], CLASSIFIERS["linear"])]
    for model in [
        pipeline.model for pipeline in (*fitted, OTHER_MODELS["kmeans"](pdm.Recipe()).fit(TRAIN.drop("value")))
    ]:
        query = f'SELECT {model.to_sql(dialect=dialect)} FROM loans ORDER BY "index"'
        actual = [value for (value,) in run_query(dialect, NEW.with_row_index(), query)[1]]
        assert_equal_values(actual, NEW.dm.predict(model)["prediction"])


@pytest.mark.parametrize("dialect", DIALECTS)
def test_the_text_grows_linearly_with_the_steps(dialect):
    recipe, sizes = pdm.Recipe(), []
    for _ in range(3):
        for _ in range(4):
            recipe = recipe.outliers("x", action="clip").normalize("x", "minmax", range=(1, 3)).derive(x="x + x / x")
        pipeline = recipe.linear_fit("y").fit(ROWS)
        sizes.append((len(pipeline.to_sql("loans", dialect)), len(pipeline.expr().meta.serialize())))
    for first, second, third in zip(*sizes, strict=True):
        assert third - second < 1.1 * (second - first)
    # It would not finish if the database substituted each step into the next.
    assert_sql_agrees(dialect, pipeline, ROWS, proba=True)
    assert ROWS.select(pipeline.expr())["prediction"].equals(ROWS["y"])


@pytest.mark.parametrize("dialect", ["spark", "bigquery", "snowflake"])
def test_other_dialects_parse_and_agree_after_translation_to_duckdb(dialect):
    train, rows = (frame.drop("wait", "instant", "day").rename({AMOUNT: "amount"}) for frame in (add_classes(3), NEW))
    recipe = STEPS["clean_values"](pdm.Recipe()).impute("amount").one_hot(CITY).derive(half="div(count, 2)")
    pipeline, model = (
        recipe.normalize("single").linear_fit("y").fit(train),
        train.dm.linear_fit("y", ["amount", "size"]),
    )
    for predictor, query in [
        (pipeline, pipeline.to_sql("loans", dialect)),
        (model, f"SELECT {model.to_sql(dialect=dialect)} FROM loans"),
    ]:
        [translated] = sqlglot.transpile(query, dialect, "duckdb")
        actual = [row[-1] for row in run_query("duckdb", rows, translated)[1]]
        assert actual == rows.dm.predict(predictor)["prediction"].to_list()


def test_a_model_that_reads_the_output_of_steps_refuses_raw_columns(tmp_path):
    pipeline = pdm.Recipe().normalize("x").tree_fit("y", algorithm="cart").fit(ROWS)
    pipeline.save(tmp_path / "pipeline.json")
    pipeline.model.save(tmp_path / "model.json")
    loaded = pdm.load(tmp_path / "pipeline.json").model, pdm.load(tmp_path / "model.json")
    for model in (pipeline.model, *loaded, PIPELINE.model):
        for options in ({}, {"dialect": "sqlite"}, {"table": "loans"}):
            with pytest.raises(pdm.ExportError, match=r"normalize\).*pipeline.to_sql"):
                model.to_sql(**options)
    query = f"SELECT {pipeline.model.to_sql(prepared=True)} FROM loans"
    assert run_query("duckdb", pipeline.transform(ROWS), query)[1] == ROWS[["y"]].rows()


def test_inline_scaling_refuses_raw_columns():
    scaled = ROWS.dm.normalize("x")
    for predictor in (scaled.dm.bayes_fit("y"), pdm.Recipe().impute("x").bayes_fit("y").fit(scaled)):
        with pytest.raises(pdm.ExportError, match=r"'x' was scaled or binned inline.*Recipe"):
            predictor.to_sql("loans")
        assert "prediction" in predictor.to_sql("loans", prepared=True)


@pytest.mark.parametrize("export", [lambda pipeline: pipeline.to_sql("loans"), pdm.Pipeline.expr])
def test_knn_raises_an_error_that_names_the_step(export):
    with pytest.raises(pdm.ExportError, match=r"the model \(knn\)"):
        export(pdm.Recipe().normalize("x").knn_fit("y").fit(ROWS))
    with pytest.raises(pdm.ExportError, match=r"step 1 \(impute_model\)"):
        export(pdm.Recipe().normalize("x").impute_model("x", "knn", features="k").bayes_fit("y").fit(ROWS))
    with pytest.raises(pdm.OptionError, match="no model"):
        export(pdm.Recipe().normalize("x").fit(ROWS))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"table": table}, "table") for table in ("", "a b", "a; DROP TABLE a", "f(1)", "a, b", "(SELECT 1)", None)),
        ({"dialect": "oracle"}, "dialect"),
        ({"proba": 1}, "proba"),
        ({"threshold": 0.5}, "mapping"),
        ({"threshold": {"c": 0.5}}, "classes are"),
        ({"threshold": {"a": 2}}, "threshold"),
    ],
)
def test_invalid_options_raise(options, message):
    with pytest.raises(pdm.OptionError, match=f"to_sql: .*{message}"):
        PIPELINE.to_sql(**{"table": "loans", **options})


def test_a_table_name_may_be_qualified_and_quoted():
    assert 'FROM risk."new ""loans"""' in PIPELINE.to_sql('risk."new ""loans"""')


@pytest.mark.parametrize("name", ["X", "Prediction"])
def test_names_that_differ_only_in_case_raise(name):
    with pytest.raises(pdm.ColumnError, match="only in case"):
        ROWS.rename({"k": name}).dm.bayes_fit("y").to_sql("loans")


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("dtype", [pl.Null, pl.Float64, pl.Int64, pl.String, pl.Date], ids=str)
def test_a_column_that_was_always_missing_is_ignored(dialect, dtype):
    train = ROWS.with_columns(empty=pl.lit(None, dtype))
    rows = train.with_columns(empty=pl.lit(1).cast(pl.Int64 if dtype == pl.Null else dtype))
    recipe = pdm.Recipe().clean_values().outliers(action="clip").impute().impute(by="k").normalize()
    for pipeline in (recipe.bayes_fit("y").fit(train), recipe.bin_equal_width().linear_fit("y").fit(train)):
        assert_sql_agrees(dialect, pipeline, rows, proba=True)
        assert rows.with_columns(pipeline.expr()).equals(rows.dm.predict(pipeline))


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_constant_prediction_reads_no_column(dialect):
    train = ROWS.with_columns(y=pl.lit("a"))
    for model in (train.dm.tree_fit("y"), train.dm.bayes_fit("y")):
        assert_sql_agrees(dialect, model, ROWS, proba=True)
        assert_sql_agrees(dialect, model, ROWS)
        assert run_query(dialect, ROWS, f"SELECT {model.to_sql(dialect=dialect)} FROM loans")[1] == [("a",)] * 20


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(("depth", "is_fractional"), [(1_200, False), (100, True)])
def test_a_deep_tree_stays_within_the_nesting_limits(dialect, depth, is_fractional):
    columns = make_float_features(3)
    tree = make_random_tree(0, columns, depth, chain=True, multiway=False, is_fractional=is_fractional)
    assert_sql_agrees(dialect, tree, make_boundary_rows(0, columns, 30, 0.1))


@pytest.mark.parametrize("dialect", DIALECTS)
def test_floats_in_place_of_integers_keep_their_fractions(dialect):
    pipeline = pdm.Recipe().compact("x").derive(double="2 * x").linear_fit("y").fit(ROWS)
    rows = pl.DataFrame({"x": [49.5, 50.25, float("inf"), float("nan")], "k": "u"})
    assert_sql_agrees(dialect, pipeline, rows, proba=True)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_many_levels_are_looked_up_in_nested_cases(dialect):
    levels = ["", "a", "é", "ab", "x😀", None, *(f"shop {index}" for index in range(150))]
    train = pl.DataFrame({"k": levels * 3}).with_columns(code=pl.int_range(pl.len()) % 156 * 2 - 99)
    train = train.with_columns(y=pl.int_range(pl.len()) % 7 < 3)
    rows = pl.concat([train.head(156), pl.DataFrame({"k": ["b", "cab", " SHOP 7"], "code": [0, 999, None], "y": True})])
    assert_sql_agrees(
        dialect, pdm.Recipe().clean_values("k").bayes_fit("y", nominal="code").fit(train), rows, proba=True
    )
