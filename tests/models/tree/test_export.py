"""A tree's text, tables, reasons and charts."""

import json
import re
import shutil
import subprocess
from datetime import date, datetime, timedelta
from decimal import Decimal
from html import escape
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from sklearn.tree import DecisionTreeClassifier

import polars_dm as pdm
from tests.models.tree.random_trees import (
    make_boundary_rows,
    make_mixed_features,
    make_nominal_feature,
    make_random_tree,
)

SPECIAL_STRINGS = ['<script>alert("x")</script>', "a\\N", "R&amp;D", "it's"]


def fit_cart(rows, **options):
    return pl.DataFrame(rows).dm.tree_fit("y", algorithm="cart", **options)


@pytest.mark.parametrize(
    ("values", "expected_rule"),
    [
        ([1e-9, 2e-9], "x <= 1.5e-09"),
        ([2**60, 2**60 + 1], f"x <= {2**60}"),
        ([Decimal("1.10"), Decimal("1.30")], "x <= 1.20"),
        ([date(2020, 1, 1), date(2020, 1, 3)], "x <= 2020-01-02"),
        ([datetime(2020, 1, 1), datetime(2020, 1, 2)], "x <= 2020-01-01 12:00:00"),
        ([timedelta(0), timedelta(hours=51)], "x <= 1d1h30m"),
        (["a, b", "c"], 'x = "a, b"'),
        ([3, None], "x is missing"),
    ],
)
def test_conditions_are_formatted_in_the_column_dtype(values, expected_rule):
    assert expected_rule in fit_cart({"x": values, "y": [0, 1]}).rules()["rule"]


def test_a_single_leaf():
    tree = fit_cart({"x": [1, 1, 1], "y": ["a", "a", "b"]})
    assert str(tree).splitlines()[1] == "all rows: a (3 rows, 66.7%)"
    assert tree.rules().select("rule", "conditions").rows() == [("always", ["1 = 1"])]
    assert tree.importances()["importance"].to_list() == [0]
    assert tree.nodes().height == 1
    assert tree.plot().to_dict()["layer"]


def test_support_and_confidence_ignore_class_weights():
    rng = np.random.default_rng(0)
    rows = pl.DataFrame({"x": rng.normal(size=300), "y": rng.random(300) < 0.2})
    tree = fit_cart(rows, max_depth=3, class_weight="balanced")
    counted = (
        rows.dm.predict(tree, explain=True)
        .group_by(leaf="prediction_leaf", reason="prediction_reason")
        .agg(rows=pl.len(), right=(pl.col("y") == pl.col("prediction")).mean())
        .join(tree.rules(), on="leaf")
    )
    assert counted.height == tree.n_leaves
    assert np.allclose(counted["rows"], counted["support"])
    assert np.allclose(counted["right"], counted["confidence"])
    assert (counted["reason"] == counted["rule"]).all()


def test_importances_equal_scikit_learns():
    x = np.random.default_rng(0).normal(size=(2000, 4)).astype(np.float32)
    y = x[:, 0] + x[:, 1] / 2 + x[:, 2] * x[:, 3] > 0
    actual = fit_cart(pl.DataFrame(x).with_columns(y=y), max_depth=3).importances().sort("feature")
    assert np.allclose(actual["importance"], DecisionTreeClassifier(max_depth=3).fit(x, y).feature_importances_)


def test_a_reason_holds_for_unseen_values():
    tree = fit_cart({"x": [1, 9, 9], "y": [0, 1, 1]})
    reasons = pl.DataFrame({"x": [8, None]}).dm.predict(tree, explain=True)["prediction_reason"]
    assert reasons.to_list() == ["x > 5", "(x > 5 or missing)"]
    tree = fit_cart({"x": ["a", "b", "b"], "y": [0, 1, 1]})
    reasons = pl.DataFrame({"x": ["b", "new"]}).dm.predict(tree, explain=True)["prediction_reason"]
    assert reasons.to_list() == ["x = b", "(x != a or missing)"]


def test_a_reason_inverts_scaling():
    rows = pl.DataFrame({"x": [100, 200], "y": [0, 1]})
    pipeline = pdm.Recipe().normalize("x", "minmax").tree_fit("y", algorithm="cart").fit(rows)
    assert rows.dm.predict(pipeline, explain=True)["prediction_reason"][0].startswith("x <= 150")


@pytest.mark.parametrize("classes", [("a", "b"), ()])
def test_displays_of_a_large_tree_stay_small(classes):
    tree = make_random_tree(0, make_mixed_features(), 1500, classes=classes)
    assert tree.nodes().height == tree.to_dot().count("fillcolor") == tree.n_nodes
    assert tree.to_dot(max_nodes=20).count("fillcolor") <= 20
    assert "more nodes" in str(tree)
    page = tree._repr_html_()
    assert page.count("<details") == page.count("</details>") <= 250


def test_users_text_stays_text_in_html_and_charts():
    tree = make_random_tree(0, [make_nominal_feature(SPECIAL_STRINGS[0], SPECIAL_STRINGS)], 5, classes=SPECIAL_STRINGS)
    page = ElementTree.fromstring(tree._repr_html_().replace("<details open>", "<details>"))
    assert page.find(".//script") is None
    assert "R&amp;D" in "".join(page.itertext())
    svg = pytest.importorskip("vl_convert").vegalite_to_svg(json.loads(tree.plot().to_json()))
    assert "<script>" in "".join(ElementTree.fromstring(svg).itertext())


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
def test_users_text_stays_text_in_graphviz():
    source = fit_cart({"x": range(4), "y": SPECIAL_STRINGS}).to_dot()
    svg = subprocess.run(["dot", "-Tsvg"], input=source, capture_output=True, text=True, check=True).stdout
    text = "".join(ElementTree.fromstring(svg).itertext())
    assert all(label in text for label in ("<script>", *SPECIAL_STRINGS[1:]))


def test_a_reason_has_one_condition_for_a_column_that_became_several():
    rows = pl.DataFrame({"kind": list("abcd") * 3, "y": [0, 1, 2, 2] * 3})
    pipeline = pdm.Recipe().one_hot("kind").tree_fit("y", algorithm="cart").fit(rows)
    reasons = rows[:4].dm.predict(pipeline, explain=True)["prediction_reason"].to_list()
    assert reasons == ["kind = a", "kind = b", "kind not in {a, b}", "kind not in {a, b}"]


def test_polars_sql_reads_conditions_on_dates_and_times():
    columns = [column for column in make_mixed_features() if column[0].name in ("day", "at", "zoned", "clock", "price")]
    tree, rows = make_random_tree(0, columns, 20), make_boundary_rows(0, columns, 300)
    scored = rows.dm.predict(tree, explain=True)
    for leaf, conditions in tree.rules().select("leaf", "conditions").rows():
        actual = scored.sql("SELECT * FROM self WHERE " + " AND ".join(conditions))
        assert actual.equals(scored.filter(prediction_leaf=leaf))


def test_only_a_split_trained_on_missing_values_mentions_them():
    rows = pl.DataFrame({"x": [None, None, 1, 1, 1, 5, 5, 5, 9], "y": list("aaaaabbbc")})
    tree = rows.dm.tree_fit("y", algorithm="cart")
    assert tree.nodes()["condition"][1:].to_list() == ["x <= 3 or missing", "x > 3", "x <= 7", "x > 7"]
    assert str(tree).count("missing") == 1


def build_claims(rare_class="yes"):
    row = pl.int_range(2_000)
    is_claim = row % 100 < pl.when(row < 1_600).then(1).otherwise(30)
    return pl.select(age=row // 200, y=pl.when(is_claim).then(pl.lit(rare_class)).otherwise(pl.lit("no")))


def test_sibling_leaves_of_one_class_show_their_probabilities():
    rows = build_claims("<b>")
    tree = rows.dm.tree_fit("y")
    rules = tree.rules()
    expected = rows[[0, -1]].dm.predict(tree, proba=True)
    assert rules["prediction"].to_list() == ["no", "no"]
    assert rules["probability"].to_list() == expected["prediction_proba_no"].to_list()
    assert rules["probabilities"].struct.field("<b>").to_list() == expected["prediction_proba_<b>"].to_list()
    for probability in expected["prediction_proba_<b>"]:
        note = f"P(<b>) = {probability:.3g}"
        assert note in str(tree)
        assert note in tree.to_dot()
        assert note in tree.plot().to_json()
        assert escape(note) in tree._repr_html_()


def test_siblings_show_the_class_that_distinguishes_them():
    rows = build_claims().with_columns(y=pl.when(pl.int_range(pl.len()) % 10 == 9).then(pl.lit("a")).otherwise("y"))
    lines = str(rows.dm.tree_fit("y")).splitlines()[1:]
    assert len(lines) == 2
    assert all("P(no)" in line and "P(yes)" in line and "P(a)" not in line for line in lines)


@pytest.mark.parametrize("dtype", [pl.Float64, pl.Float32])
@pytest.mark.parametrize("algorithm", ["cart", "c45"])
@pytest.mark.parametrize("method", [None, "minmax", "zscore", "decimal"])
@pytest.mark.parametrize("decimals", [2, 15])
def test_thresholds_are_short_and_agree_with_predict(dtype, algorithm, method, decimals):
    values = np.random.default_rng(0).uniform(10, 90, 60).round(decimals)
    rows = pl.DataFrame({"x": pl.Series(values).cast(dtype), "y": values // 10 % 2 == 0})
    recipe = pdm.Recipe().normalize("x", method) if method else pdm.Recipe()
    pipeline = recipe.tree_fit("y", algorithm=algorithm).fit(rows)
    reasons = " ".join(rows.dm.predict(pipeline, explain=True)["prediction_reason"])
    thresholds = set(re.findall(r"\d[\d.]*", reasons))
    assert len(thresholds) >= 4
    if algorithm == "cart" or decimals == 2:
        assert max(map(len, thresholds)) <= len("12.345")
        threshold_rows = pl.DataFrame({"x": sorted(thresholds)}).with_columns(value=pl.col("x").cast(dtype))
        scored = threshold_rows.select(text="x", x="value").dm.predict(pipeline, explain=True)
        for text, reason in scored.select("text", "prediction_reason").rows():
            assert f"x <= {text}" in reason


def test_a_tree_lists_only_documented_members():
    members = {name for name in dir(fit_cart({"x": [1, 9], "y": [0, 1]})) if not name.startswith("_")}
    attributes = set(re.findall(r"^(\w+)$", f"{pdm.Tree.__doc__}\n{pdm.Model.__doc__}", re.MULTILINE))
    assert {"rules", "options"} <= members
    assert [name for name in members - attributes if not getattr(pdm.Tree, name).__doc__] == []
