"""Every prediction method of a tree agrees with a naive predictor."""

import sqlite3
from contextlib import closing
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import duckdb
import numpy as np
import polars as pl
import pytest

import polars_dm as pdm
from polars_dm.models.tree.export import sql
from polars_dm.models.tree.prediction import fractional, predictor, traversal
from tests.models.tree.random_trees import (
    SIZES,
    make_boundary_rows,
    make_float_features,
    make_mixed_features,
    make_nominal_feature,
    make_random_tree,
    predict_naively,
)
from tests.support import list_plan_violations, save_and_load

COLUMNS = make_mixed_features()
CLASSES = ("no", "it's", "yes")

parametrize_trees = pytest.mark.parametrize(
    ("split_count", "is_fractional", "classes"),
    [
        (split_count, is_fractional, classes)
        for split_count in (0, 1, 40, 400)
        for is_fractional in (False, True)
        for classes in (CLASSES, ())
    ],
)


def is_close(actual, expected):
    actual = list(actual)
    return actual == (pytest.approx(expected) if isinstance(expected[0], float) else expected)


def query_duckdb(frame, expressions):
    with duckdb.connect(config={"threads": 1}) as database:
        database.register("rows", frame.to_arrow())
        return list(zip(*database.sql(f"SELECT {', '.join(expressions)} FROM rows").fetchall(), strict=True))


def to_sqlite_value(value):
    if isinstance(value, timedelta):
        return value // timedelta(microseconds=1)
    if isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(UTC)
    return str(value) if isinstance(value, date | time) else float(value) if isinstance(value, Decimal) else value


def query_sqlite(frame, expressions):
    frame = frame.with_columns(pl.col(pl.Datetime("ns"), pl.Time).dt.to_string())
    names = ", ".join('"' + name.replace('"', '""') + '"' for name in frame.columns)
    rows = [[to_sqlite_value(value) for value in row] for row in frame.rows()]
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute(f"CREATE TABLE rows ({names})")
        database.executemany(f"INSERT INTO rows VALUES ({', '.join('?' * frame.width)})", rows)
        actual = database.execute(f"SELECT {', '.join(expressions)} FROM rows").fetchall()
    return list(zip(*actual, strict=True))


@parametrize_trees
def test_predict_expr_and_a_reloaded_file_agree_with_naive_prediction(split_count, is_fractional, classes, tmp_path):
    tree = make_random_tree(split_count, COLUMNS, split_count, classes=classes, is_fractional=is_fractional)
    rows = make_boundary_rows(split_count, COLUMNS, 400, 0.05)
    leaves, expected, _ = predict_naively(tree, rows)
    query = rows.lazy().dm.predict(tree, explain=True, proba=bool(classes))
    assert not list_plan_violations(query)
    scored = query.collect()
    assert is_close(scored["prediction"], expected)
    assert scored["prediction_leaf"].to_list() == leaves
    assert is_close(rows.select(tree.expr()).to_series(), expected)
    assert is_close(rows.dm.predict(save_and_load(tree, tmp_path))["prediction"], expected)
    assert rows.clear().dm.predict(tree).height == 0
    if classes:
        probabilities = scored.select(tree._get_probability_names("prediction")).to_numpy()
        assert [tree.classes[index] for index in probabilities.argmax(axis=1)] == expected
        assert np.allclose(probabilities.sum(axis=1), 1)
        assert ((probabilities > 0) & (probabilities < 1)).all()


@pytest.mark.parametrize("run", [query_duckdb, query_sqlite])
@pytest.mark.parametrize("classes", [CLASSES, ()])
@pytest.mark.parametrize(("split_count", "is_fractional"), [(0, False), (1, True), (25, True), (300, False)])
def test_sql_agrees_with_naive_prediction(run, split_count, is_fractional, classes):
    tree = make_random_tree(
        split_count + len(classes), COLUMNS, split_count, classes=classes, is_fractional=is_fractional
    )
    rows = make_boundary_rows(split_count, COLUMNS, 500, 0.05)
    assert is_close(run(rows, [tree.to_sql()])[0], predict_naively(tree, rows)[1])


@pytest.mark.parametrize("run", [query_duckdb, query_sqlite])
@pytest.mark.parametrize("column", COLUMNS, ids=lambda column: column[0].name)
def test_a_row_satisfies_only_the_conditions_of_its_leaf(run, column):
    for is_fractional in (False, True):
        tree, rows = (
            make_random_tree(3, [column], 12, is_fractional=is_fractional),
            make_boundary_rows(0, [column], 150),
        )
        rules, (leaves, expected, _) = tree.rules(), predict_naively(tree, rows)
        assert rows.dm.predict(tree)["prediction"].to_list() == expected
        actual = run(rows, rules["conditions"].list.join(" AND "))
        for leaf, matches in zip(rules["leaf"], actual, strict=True):
            assert [bool(flag) for flag in matches] == [row_leaf == leaf for row_leaf in leaves]


@pytest.mark.parametrize("depth_count", [1, 3, 100])
def test_blended_probabilities_are_the_smoothed_blend(depth_count, monkeypatch):
    monkeypatch.setattr(fractional, "_DEPTHS_PER_ACCUMULATION", depth_count)
    columns = make_float_features(3)
    tree, rows = make_random_tree(0, columns, 30, is_fractional=True), make_boundary_rows(0, columns, 200, 0.4)
    scored = rows.dm.predict(tree, proba=True, explain=True)
    probabilities = scored.select(tree._get_probability_names("prediction")).to_numpy() - 1 / 3
    fractions = np.array(predict_naively(tree, rows)[2]) - 1 / 3
    assert np.allclose(np.cross(probabilities, fractions), 0)
    blended = scored["prediction_reason"].str.ends_with("blended")
    assert blended.any()
    assert blended.to_list() == scored["prediction_leaf"].is_null().to_list()


@pytest.mark.parametrize("is_fractional", [False, True])
def test_compacted_rows_reach_their_leaves(is_fractional, monkeypatch):
    monkeypatch.setattr(traversal, "_MAX_ACTIVE_FRACTION", 0.9)
    monkeypatch.setattr(traversal, "_COMPACTION_COST", 0)
    monkeypatch.setattr(fractional, "_DEPTHS_PER_ACCUMULATION", 5)
    tree, rows = (
        make_random_tree(1, COLUMNS, 400, is_fractional=is_fractional),
        make_boundary_rows(1, COLUMNS, 400, 0.02),
    )
    leaves, expected, _ = predict_naively(tree, rows)
    query = pl.concat([rows[:7], rows[7:]]).lazy().dm.predict(tree, explain=True)
    assert not list_plan_violations(query)
    assert query.collect().select("prediction_leaf", "prediction").rows() == list(zip(leaves, expected, strict=True))
    assert rows.lazy().select(tree.expr()).collect().to_series().to_list() == expected


def test_sparse_and_dense_tables_agree(monkeypatch):
    columns = [
        make_nominal_feature("id", [f"v{index}" for index in range(600)]),
        *COLUMNS[-3:],
        *make_float_features(1),
    ]
    rows = make_boundary_rows(0, columns, 3000)
    dense = rows.dm.predict(make_random_tree(0, columns, 500, multiway=False), proba=True)
    monkeypatch.setattr(traversal, "_MAX_DENSE_ENTRIES", 0)
    monkeypatch.setattr(predictor, "_MAX_DENSE_PROBABILITIES", 0)
    monkeypatch.setattr(predictor, "_MAX_COMPARISONS_BEFORE_TRAVERSAL", 0)
    assert rows.dm.predict(make_random_tree(0, columns, 500, multiway=False), proba=True).equals(dense)


def test_compatible_schema_changes_in_new_data():
    columns = [column for column in COLUMNS if column[0].name in ("single", "at", "zoned", "o'clock", "size")]
    tree, rows = make_random_tree(0, columns, 60), make_boundary_rows(0, columns, 300).cast({"single": pl.Float64})
    changed = rows.select(
        pl.col("size").cast(pl.Categorical),
        pl.col("o'clock").cast(pl.Categorical),
        pl.col("zoned").dt.convert_time_zone("Asia/Tokyo"),
        pl.col("at").dt.cast_time_unit("ns"),
        "single",
        extra=1,
    )
    for frame, equivalent in (
        (changed, rows),
        (changed.with_columns(single=pl.lit(None, pl.String)), rows.with_columns(single=None)),
    ):
        assert frame.dm.predict(tree)["prediction"].to_list() == predict_naively(tree, equivalent)[1]
    assert changed.select(tree.expr()).to_series().to_list() == predict_naively(tree, rows)[1]


@pytest.mark.parametrize(("split_count", "is_fractional"), [(20, False), (20, True), (2000, False)])
def test_filters_reach_the_scan(split_count, is_fractional, tmp_path):
    columns = make_float_features(4)
    make_boundary_rows(0, columns, 10).write_parquet(tmp_path / "rows.parquet")
    scored = pl.scan_parquet(tmp_path / "rows.parquet").dm.predict(
        make_random_tree(0, columns, split_count, is_fractional=is_fractional), proba=True
    )
    assert "SELECTION" in scored.filter(pl.col("x0") > 0).explain()


def test_a_tree_2000_deep():
    columns = make_float_features(3)
    tree, rows = make_random_tree(0, columns, 2000, chain=True, multiway=False), make_boundary_rows(0, columns, 50)
    expected = predict_naively(tree, rows)[1]
    assert tree.depth == 2000
    assert rows.dm.predict(tree)["prediction"].to_list() == expected
    assert is_close(query_sqlite(rows, [tree.to_sql()])[0], expected)
    assert tree.rules().height == 2001
    assert len(str(tree).splitlines()) <= 1000


@pytest.mark.parametrize("is_fractional", [False, True])
def test_a_5000_way_split(is_fractional):
    columns = [make_nominal_feature("id", [f"v{index}" for index in range(5000)])]
    tree = next(
        t for seed in range(20) if (t := make_random_tree(seed, columns, 1, is_fractional=is_fractional)).n_nodes > 5000
    )
    rows = make_boundary_rows(0, columns, 40)
    expected = predict_naively(tree, rows)[1]
    assert rows.dm.predict(tree, explain=True)["prediction"].to_list() == expected
    assert is_close(query_sqlite(rows, [tree.to_sql()])[0], expected)
    assert "more branches" in str(tree)


def test_sql_beyond_the_size_limit_raises(monkeypatch):
    monkeypatch.setattr(sql, "MAX_CHARACTERS", 100)
    with pytest.raises(pdm.LimitError, match="max_leaves"):
        make_random_tree(0, make_float_features(2), 50).to_sql()


@pytest.mark.parametrize(
    "change",
    [
        lambda table: {"test_key": table.test_key + 1000},
        lambda table: {"value": table.value + 0.5},
        lambda table: {"class_index": table.class_index + 3},
        lambda table: {"class_weight": table.class_weight * 0},
        lambda table: {"cuts": (None, None)},
        lambda table: {"cuts": tuple(cuts.reverse() for cuts in table.cuts)},
        lambda table: {"cuts": tuple(cuts.cast(pl.String) for cuts in table.cuts)},
    ],
)
def test_nodes_inconsistent_with_features_or_classes_raise(change):
    tree = make_random_tree(0, make_float_features(2), 10)
    [name] = change(tree.table)
    with pytest.raises(pdm.ModelFileError, match=f"table.{name}"):
        replace(tree, table=replace(tree.table, **change(tree.table)))


@pytest.mark.parametrize(
    "options",
    [{"algorithm": name} for name in ("auto", "cart", "id3", "c45")]
    + [{"algorithm": "cart", "task": "regress"}, {"algorithm": "c45", "task": "regress"}]
    + [{"algorithm": "id3", "continuous_split": "width"}, {"algorithm": "c45", "continuous_split": "depth"}]
    + [{"algorithm": "cart", "class_weight": "balanced", "nominal_split": "one_vs_rest"}],
    ids=str,
)
def test_fitted_trees_agree_everywhere(options):
    columns = [column for column in COLUMNS if column[0].name != "size"]
    train, rows = make_boundary_rows(0, columns, 150, 0.05), make_boundary_rows(1, columns, 200)
    labels = predict_naively(make_random_tree(0, columns, 8, classes=(0, 1, 2)), train)[1]
    train = train.with_columns(pl.col("each size").cast(pl.Enum(SIZES), strict=False), y=pl.Series(labels))
    tree = train.dm.tree_fit("y", nominal="code", max_depth=5, **options)
    expected = predict_naively(tree, rows)[1]
    assert is_close(rows.dm.predict(tree)["prediction"], expected)
    assert is_close(rows.select(tree.expr()).to_series(), expected)
    assert is_close(query_sqlite(rows, [tree.to_sql()])[0], expected)
    if not tree.options.uses_fractional_instances:
        counted = train.dm.predict(tree, explain=True)["prediction_leaf"].value_counts()
        assert dict(counted.rows()) == dict(tree.rules().filter(pl.col("support") > 0)["leaf", "support"].rows())
