"""`predict`, `expr` and the SQL of random recipes agree on every row."""

import os
import random
from datetime import date, datetime, timedelta
from decimal import Decimal

import numpy as np
import polars as pl
import pytest

import polars_dm as pdm
from tests.sql.databases import AVAILABLE_DIALECTS, assert_equal_values, assert_sql_agrees, assert_step_agrees
from tests.support import list_plan_violations

AMOUNT, CITY = 'it\'s "amount" `1`', "city; --"
CITIES = ["Zürich", "O'Hare", 'say "x"', "back\\slash", "100% {0}", "Straße"]
DIRTY_CITIES = [" zürich", "O'HARE ", "n/a"]
UNSEEN_CITIES = ["ZÜRICH", "Zu\u0308rich", "STRASSE", "\uff2f'Hare\u200b", 'SAY \t\xa0"X"', "N/A ", "Oslo", ""]
NUMBERS = [AMOUNT, "count", "single", "price"]
CONTINUOUS = [*NUMBERS, "day", "instant", "wait"]


def make_rows(seed, row_count, *, is_new):
    """New rows lie on a grid twice as fine, so that they hit midpoint thresholds."""
    generator, resolution = np.random.default_rng(seed), 2 if is_new else 1

    def draw_steps(limit):
        return generator.integers(0, limit * resolution, row_count) / resolution

    def draw_items(items):
        return [items[index] for index in generator.integers(0, len(items), row_count)]

    amounts = np.round(draw_steps(20) / 10, 2) * generator.choice([1, 9], row_count, p=[0.95, 0.05])
    frame = pl.DataFrame(
        {
            AMOUNT: amounts,
            "count": pl.Series(draw_items([*range(30), 99, -1]), dtype=pl.Int32),
            "single": pl.Series(draw_steps(20) / 10, dtype=pl.Float32),
            "price": pl.Series([Decimal(int(step * 10)) / 100 for step in draw_steps(40)], dtype=pl.Decimal(9, 2)),
            "day": [date(1969, 12, 1) + timedelta(days=int(step * 40)) for step in draw_steps(30)],
            "instant": [datetime(2024, 2, 28) + timedelta(hours=step * 7, microseconds=4) for step in draw_steps(30)],
            "wait": [timedelta(seconds=step) for step in draw_steps(30)],
            CITY: draw_items(CITIES * 2 + DIRTY_CITIES + UNSEEN_CITIES * is_new),
            "size": pl.Series(draw_items(["S", "M", "L"]), dtype=pl.Enum(["S", "M", "L"])),
            "flag": draw_items([True, False]),
        }
    )
    signal = pl.col(AMOUNT).clip(0, 2) + pl.col("count").clip(0, 30) / 15 + pl.col("single") + pl.col("flag")
    frame = frame.with_columns(value=signal + pl.col(CITY).str.len_chars() / 4 + generator.normal(0, 0.3, row_count))
    masks = {name: pl.Series(generator.random(row_count) > 0.08) for name in frame.columns[:-1]}
    frame = frame.with_columns(pl.when(mask).then(pl.col(name)) for name, mask in masks.items())
    if is_new:
        return frame.drop("value").with_columns(frame[AMOUNT].scatter([0, 1, 2], [np.nan, np.inf, -np.inf]))
    return frame


TRAIN, NEW = make_rows(0, 150, is_new=False), make_rows(1, 120, is_new=True)
STEPS = {
    "clean_values": lambda recipe: recipe.clean_values([CITY, "size"], missing=["n/a"], mapping={"o'hare": "ORD"}),
    "clean_numbers": lambda recipe: recipe.clean_values(["count", "single"], missing=[-1, 0.1], mapping={99: 30}),
    **{
        f"impute_{strategy}": lambda recipe, strategy=strategy: recipe.impute(CONTINUOUS, strategy)
        for strategy in ("mean", "median")
    },
    "impute_mode": lambda recipe: recipe.impute([CITY, "size", "flag", "count"], "mode"),
    "impute_by": lambda recipe: recipe.impute([AMOUNT, "day"], "median", by=["size", "flag"]),
    "impute_tree": lambda recipe: recipe.impute_model(["count", "flag", "day"], features=[AMOUNT, "single", "size"]),
    "impute_bayes": lambda recipe: recipe.impute_model(
        ["single", "size", "price"], "bayes", features=["count", "flag"]
    ),
    **{
        f"normalize_{method}": lambda recipe, method=method: recipe.normalize(NUMBERS, method)
        for method in ("minmax", "zscore", "decimal")
    },
    "normalize_range": lambda recipe: recipe.normalize(NUMBERS, "minmax", range=(-0.3, 0.9)),
    **{
        f"bin_{output}": lambda recipe, output=output: recipe.bin_equal_depth(CONTINUOUS, 4, output=output)
        for output in ("index", "mean", "boundary")
    },
    "bin_interval": lambda recipe: recipe.bin_equal_width(["price", "instant"], 4, output="interval", suffix=" bin"),
    **{
        f"outliers_{method}_{action}": lambda recipe, method=method, action=action: recipe.outliers(
            CONTINUOUS if method == "iqr" else NUMBERS, method, action=action, threshold=1.0
        )
        for method in ("iqr", "cluster", "regression")
        for action in ("clip", "null")
    },
    "outliers_flag": lambda recipe: recipe.outliers(NUMBERS, "mad", action="flag", suffix=" outlier"),
    "outliers_drop": lambda recipe: recipe.outliers([AMOUNT], "zscore", action="drop"),
    "smooth_regression": lambda recipe: recipe.smooth_regression([AMOUNT], on=["count", "size"]),
    "generalize": lambda recipe: recipe.generalize(CITY, {"a'1": CITIES[:2], "b": CITIES[2:4]}, suffix=" group"),
    "generalize_bounds": lambda recipe: recipe.generalize("count", {"few": 3, "many": None}, suffix=" band"),
    "one_hot": lambda recipe: recipe.one_hot([CITY]),
    "derive": lambda recipe: recipe.derive(total="single * count + 1", month="month(day)"),
    "pca": lambda recipe: recipe.pca(["count", "single", "price"], components=2),
    "extract_date_parts": lambda recipe: recipe.extract_date_parts(["day", "instant"]),
    "group_rare_levels": lambda recipe: recipe.group_rare_levels([CITY], min_count=12),
    "impute_indicator": lambda recipe: recipe.impute([AMOUNT, "day"], "median", indicator=True),
    "drop_columns": lambda recipe: recipe.drop_columns("wait"),
    "compact": lambda recipe: recipe.compact(["count", "single"]),
    "sample": lambda recipe: recipe.sample(fraction=0.8),
    "drop_redundant": lambda recipe: recipe.drop_redundant(),
}
SUPERVISED_STEPS = {
    "impute_class_mean": lambda recipe: recipe.impute_class_mean([AMOUNT], target="y"),
    "entropy_split": lambda recipe: recipe.entropy_split([AMOUNT, "single"], target="y"),
    "encode_target": lambda recipe: recipe.encode_target([CITY], "y", positive="it's"),
    "balance_classes": lambda recipe: recipe.balance_classes("y"),
    "select_features": lambda recipe: recipe.select_features("y", k=6),
}
CLASSIFIERS = {
    "tree": lambda recipe: recipe.tree_fit("y"),
    "cart": lambda recipe: recipe.tree_fit("y", algorithm="cart"),
    "c45": lambda recipe: recipe.tree_fit("y", algorithm="c45"),
    "bayes": lambda recipe: recipe.bayes_fit("y"),
    "bayes_network": lambda recipe: recipe.bayes_network_fit("y"),
    "boosting": lambda recipe: recipe.boosting_fit("y", n_trees=4),
    "forest": lambda recipe: recipe.forest_fit("y", n_trees=3),
    "linear": lambda recipe: recipe.linear_fit("y"),
    "rules": lambda recipe: recipe.rules_fit("y"),
    "mlp": lambda recipe: recipe.mlp_fit("y", hidden_sizes=(4, 3), max_epochs=5),
}
OTHER_MODELS = {
    "regression_tree": lambda recipe: recipe.normalize("value", "zscore").tree_fit("value", task="regress"),
    "least_squares": lambda recipe: recipe.linear_fit("value", task="regress"),
    "kmeans": lambda recipe: recipe.kmeans_fit(k=3),
    "loglinear": lambda recipe: recipe.loglinear_fit(["size", "flag"]),
}
MODELS = CLASSIFIERS | OTHER_MODELS
SEEDS = range(int(os.environ.get("POLARS_DM_RECIPE_COUNT", len(MODELS))))


def add_classes(class_count):
    labels = ["it's", 'a "b"', "c"][:class_count]
    index = ((pl.col("value").rank("ordinal") - 1) * class_count // pl.len()).replace_strict(dict(enumerate(labels)))
    return TRAIN.with_columns(y=index).drop("value")


def fit_random_pipeline(seed):
    generator, name = random.Random(seed), list(MODELS)[seed % len(MODELS)]
    train = add_classes(2 + seed % 2) if name in CLASSIFIERS else TRAIN
    train = train.drop("value") if name in ("kmeans", "loglinear") else train
    steps, recipe = STEPS | SUPERVISED_STEPS if name in CLASSIFIERS else STEPS, pdm.Recipe()
    for step in generator.sample(sorted(steps), 4):
        try:
            candidate = steps[step](recipe)
            (candidate if name != "loglinear" else MODELS[name](candidate)).fit(train)
            recipe = candidate
        except pdm.ColumnError, pdm.DtypeError:
            continue  # An earlier step removed or retyped one of its columns.
    pipeline = MODELS[name](recipe).fit(train)
    if name in CLASSIFIERS and (method := generator.choice([None, None, "isotonic", "sigmoid"])):
        pipeline = train.dm.calibrate_model(pipeline, method)
    return pipeline


@pytest.mark.parametrize("name", STEPS)
def test_each_step_agrees_with_transform(name):
    pipeline = STEPS[name](pdm.Recipe()).fit(TRAIN.drop("value"))
    for dialect in AVAILABLE_DIALECTS:
        assert_step_agrees(dialect, pipeline, NEW)


@pytest.mark.parametrize("seed", SEEDS)
def test_predict_expr_and_sql_agree(seed):
    pipeline, rows = fit_random_pipeline(seed), pl.concat([NEW, TRAIN.drop("value").head(60)])
    query = rows.lazy().select(pipeline.expr())
    assert not list_plan_violations(query)
    assert_equal_values(query.collect().to_series().to_list(), rows.dm.predict(pipeline)["prediction"])
    is_classifier = bool(pipeline.model.classes)
    for dialect in AVAILABLE_DIALECTS:
        assert_sql_agrees(dialect, pipeline, rows, proba=is_classifier)
        if is_classifier:
            assert_sql_agrees(dialect, pipeline, rows, threshold={"it's": 0.3141} if seed % 2 else None)
