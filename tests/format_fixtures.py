"""Writes the fixtures of a released file format: saved files, their input and their outputs.

Run it as a script, with the release on `PYTHONPATH` and the output directory as the argument.
"""

import json
import sys
from datetime import date, datetime, time, timedelta
from pathlib import Path

import numpy as np
import polars as pl

import polars_dm as pdm

REPORT_METHODS = [
    "summary",
    "rules",
    "nodes",
    "importances",
    "coefficients",
    "centers",
    "hierarchy",
    "scores",
    "cells",
]
INPUT_ROW_COUNT = 16


def make_frame(row_count, seed):
    rng = np.random.default_rng(seed)
    x, z = rng.normal(10, 3, row_count).round(2), rng.uniform(0, 1, row_count).round(3)
    color = rng.choice(["red", "green", "blue"], row_count)
    size = rng.integers(0, 3, row_count)
    days = rng.integers(0, 400, row_count).tolist()
    score = x + 4 * (color == "red") + 2 * size + rng.normal(0, 1, row_count)
    frame = pl.DataFrame(
        {
            "x": x,
            "z": z,
            "n": rng.integers(0, 20, row_count),
            "color": color,
            "size": pl.Series(np.array(["S", "M", "L"])[size], dtype=pl.Enum(["S", "M", "L"])),
            "day": [date(2020, 1, 1) + timedelta(days=day) for day in days],
            "w": rng.uniform(0.5, 2, row_count).round(2),
            "count": rng.integers(1, 5, row_count),
            "price": (1000 + 10 * score).round(1),
            "y": np.where(score > 15, "high", np.where(score > 11.5, "middle", "low")),
            "timestamp": [datetime(2020, 1, 1) + timedelta(days=day, hours=day % 24) for day in days],
            "duration": [timedelta(minutes=int(value * 10)) for value in score],
            "time": [time(day % 24, day % 60) for day in days],
        }
    )
    index = pl.int_range(pl.len())
    return frame.with_columns(
        pl.col("timestamp").dt.replace_time_zone("Asia/Tokyo"),
        x=pl.when(index % 9 != 4).then("x"),
        color=pl.when(index % 11 != 5).then("color"),
        n=pl.when(index == 2).then(300).otherwise("n"),
        dirty=pl.when(index % 4 == 0).then(pl.col("color").str.to_uppercase() + " ").otherwise("color"),
        double_z=pl.col("z") * 2,
        decimal=pl.col("x").cast(pl.Decimal(10, 2)),
        float32=pl.col("z").cast(pl.Float32),
        category=pl.col("color").cast(pl.Categorical),
        flag=pl.col("size") == "L",
        label=pl.when(index % 5 != 0).then("y"),
    )


def fit_objects(frame):
    dm, recipe = frame.dm, pdm.Recipe()
    features, numeric = ["x", "n", "color", "size", "day"], ["x", "z", "n"]
    typed = ["decimal", "float32", "category", "flag", "timestamp", "duration", "time"]
    models = {
        "tree_auto": dm.tree_fit("y", features),
        "tree_c45": dm.tree_fit("y", features, algorithm="c45", max_depth=3),
        "tree_cart": dm.tree_fit("flag", ["x", "price", "color"], algorithm="cart", max_depth=3),
        "tree_id3": dm.tree_fit("y", ["color", "size"], algorithm="id3"),
        "tree_regression": dm.tree_fit("price", features, task="regress", max_depth=3),
        "tree_weighted": dm.tree_fit("y", features, weight="w", class_weight="balanced"),
        "tree_integer_weights": dm.tree_fit("y", features, weight="count", max_depth=3),
        "tree_reduced_error": dm.tree_fit("y", features, validation=0.3, max_depth=3),
        "tree_buckets": dm.tree_fit("y", features, continuous_split="width", max_depth=2),
        "tree_dtypes": dm.tree_fit("y", typed[:5], algorithm="cart", max_depth=3),
        "bayes": dm.bayes_fit("y", features),
        "bayes_gaussian": dm.bayes_fit("y", typed, intervals=False),
        "knn": dm.knn_fit("y", features, k=[1, 3]),
        "knn_regression": dm.knn_fit("price", ["x", "color"], task="regress", metric="gower"),
        "logistic": dm.linear_fit("y", features),
        "least_squares": dm.linear_fit("price", features, task="regress"),
        "kmeans": dm.kmeans_fit(["x", "z", "color"], 3),
        "loglinear": dm.loglinear_fit(["color", "size", "y"], [["color", "y"], ["size", "y"]]),
    }
    recipes = {
        "binned_target": recipe.bin_equal_depth("price", 3).tree_fit("price", features),
        "interval_target": recipe.bin_equal_width("price", 3, output="interval").tree_fit("price", features),
        "imputed_target": recipe.impute("label", "mode").tree_fit("label", features),
        "normalized_target": recipe.normalize(["x", "price"]).linear_fit("price", "x", task="regress"),
        "prepared_tree": recipe.impute("x").normalize("x").bin_equal_depth("n", 3).tree_fit("y", features),
        "interval_tree": recipe.bin_equal_width("x", 4, output="interval").tree_fit("y", ["x", "size"]),
        "class_mean_tree": recipe.impute_class_mean("x", "y").tree_fit("y", features),
        "impute": recipe.impute(["x", "day"], "median").impute("color", "constant", value="none"),
        "impute_by_group": recipe.impute("x", "mean", by="size"),
        "impute_model": recipe.impute_model(["x", "color"], features=["price", "size"]),
        "normalize": recipe.normalize("x", "zscore").normalize("n", "decimal").normalize("z", range=(-1, 1)),
        "bins_interval": recipe.bin_equal_width(["x", "n", "day"], 4, output="interval"),
        "bins_values": recipe.bin_optimal("x", 3, output="mean").bin_natural("z", output="boundary"),
        "bins_labels": recipe.bin_equal_depth(typed[:2] + typed[4:], 2, labels=["low", "high"]),
        "entropy_split": recipe.entropy_split("x", "y", suffix="_bin"),
        "clean_values": recipe.clean_values(["dirty", "n"], mapping={"RED": "crimson"}, missing=[300]),
        "outliers_fences": recipe.outliers("n", action="clip").outliers("x", "mad", threshold=1.5),
        "outliers_regression": recipe.outliers("price", "regression", on="x", threshold=1, action="null"),
        "outliers_cluster": recipe.outliers(numeric, "cluster", k=2),
        "smooth_regression": recipe.smooth_regression("price", ["x", "color"]),
        "drop_redundant": recipe.drop_redundant(["z", "double_z", "x"]),
        "derive": recipe.derive(ratio="x / (z + 1) + n", upper="upper(color)"),
        "one_hot": recipe.one_hot(["color", "size"]),
        "generalize": recipe.generalize("color", {"cool": ["green", "blue"]}).generalize(
            "x", {"low": 8, "middle": 12.5, "high": None}
        ),
        "pca": recipe.pca(numeric, 2, scale=True),
        "compact": recipe.compact(["n", "count", "color"]),
        "select_features": recipe.select_features("y", features, k=2),
        "sample": recipe.sample(fraction=0.5).impute("x"),
    }
    return models | {name: recipe.fit(frame) for name, recipe in recipes.items()}


def compute_outputs(fitted, frame):
    """Every table that the public API gives for `fitted`, by method name."""
    outputs, model = {}, fitted
    if isinstance(fitted, pdm.Pipeline):
        transformed, model = fitted.transform(frame), fitted.model
        outputs["transform"] = transformed
        outputs["transform_columns"] = pl.DataFrame({"name": transformed.columns})
        outputs["pipeline_summary"] = fitted.summary()
    if model is not None:
        explain = isinstance(model, pdm.Tree)
        outputs["predict"] = frame.dm.predict(fitted, proba=bool(model.classes), explain=explain)
        outputs |= {name: getattr(model, name)() for name in REPORT_METHODS if hasattr(model, name)}
    return outputs


def encode_column(column):
    """`[dtype, values]`, as JSON data."""
    return [str(column.dtype), json.loads(json.dumps(column.to_list(), default=str))]


def write_fixtures(output_directory):
    frame = make_frame(INPUT_ROW_COUNT, seed=1)
    frame = frame.with_columns(frame["color"].scatter(0, "unseen"))
    frame.write_parquet(output_directory / "input.parquet")
    for name, fitted in fit_objects(make_frame(120, seed=0)).items():
        fitted.save(output_directory / f"{name}.json")
        lines = [
            json.dumps([output, column.name, *encode_column(column)], ensure_ascii=False) + "\n"
            for output, table in compute_outputs(fitted, frame).items()
            for column in table
            if not (column.name in frame and column.equals(frame[column.name], check_dtypes=True))
        ]
        (output_directory / f"{name}.expected.jsonl").write_text("".join(lines), "utf-8")


if __name__ == "__main__":
    write_fixtures(Path(sys.argv[1]))
