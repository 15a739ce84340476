"""Steps that read or write a recipe's target."""

import numpy as np
import polars as pl
import pytest

import polars_dm as pdm
from tests.support import list_plan_violations, save_and_load

RECIPE = pdm.Recipe()
LINE = pl.DataFrame({"x": np.arange(100.0)}).with_columns(y=1000 + 10 * pl.col("x"))


def make_noise(seed, task, row_count=300):
    """Features with missing values, and a target `y` that is independent of them."""
    generator = np.random.default_rng(seed)
    labels = generator.integers(0, 2, row_count) if task == "classify" else generator.normal(size=row_count)
    frame = pl.DataFrame(
        {
            "a": generator.normal(size=row_count),
            "b": generator.normal(size=row_count),
            "g": generator.choice(["p", "q", "r"], row_count),
            "y": labels,
        }
    )
    return frame.with_columns(
        pl.when(pl.lit(pl.Series(generator.random(row_count) > 0.4))).then(name).alias(name) for name in "ay"
    )


NOISE = make_noise(0, "classify")


@pytest.mark.parametrize(
    ("recipe", "target", "feature"),
    [
        (RECIPE.one_hot("y"), "y_0", "y_1"),
        (RECIPE.normalize("y", suffix="_z"), "y", "y_z"),
        (RECIPE.impute("y", "mode", suffix="_filled"), "y_filled", "y"),
        (RECIPE.impute("a", by="y"), "y", "a"),
        (RECIPE.impute_model("a", features=["y"]), "y", "a"),
        (RECIPE.smooth_regression("a", "y"), "y", "a"),
        (RECIPE.outliers("y"), "y", "y_outlier"),
        (RECIPE.outliers(["b", "y"], "cluster", action="clip"), "y", "b"),
        (RECIPE.derive(t="y > 0", c="t").derive(d="c", c="1", y="1"), "t", "d"),
        (RECIPE.derive(t="y > 0").pca(["b", "y"], components=1), "t", "pc1"),
    ],
)
def test_a_relative_of_the_target_is_an_error_unless_excluded(recipe, target, feature):
    with pytest.raises(pdm.ColumnError, match=rf"leak.*exclude=\['{feature}'\]"):
        recipe.bayes_fit(target).fit(NOISE)
    assert feature not in recipe.bayes_fit(target, exclude=feature).fit(NOISE).model.features


@pytest.mark.parametrize("option", ["weight", "frequency"])
def test_a_weight_may_derive_from_any_column_but_no_feature_from_the_weight(option):
    weighted = RECIPE.derive(w="y + 1 + CAST(b > 0 AS INT)").bayes_fit("y", **{option: "w"})
    assert weighted.fit(NOISE).model.features == ["a", "b", "g"]
    with pytest.raises(pdm.ColumnError, match="'c' was computed from 'w'"):
        RECIPE.derive(c="w * 2").bayes_fit("y", **{option: "w"}).fit(NOISE.with_columns(w=1))


@pytest.mark.parametrize(
    ("recipe", "target"),
    [
        (RECIPE.impute("y", "mode"), "y"),
        (RECIPE.impute("y", "mode", by="g"), "y"),
        (RECIPE.impute_model("y", model="bayes", nominal="y"), "y"),
        (RECIPE.impute("y", "mode").derive(y="y > 0"), "y"),
        (RECIPE.impute("y", "mode").one_hot("y", drop_first=True), "y_1"),
    ],
)
def test_imputed_labels_train_but_are_not_scored(recipe, target, tmp_path):
    recipe = recipe.bayes_fit(target)
    pipeline = save_and_load(recipe.fit(NOISE), tmp_path)
    assert pipeline.model.n_rows == NOISE.height
    assert NOISE.dm.evaluate(pipeline).rows == NOISE["y"].count()
    assert NOISE.dm.cross_validate(recipe, 2).rows == NOISE["y"].count()
    assert pipeline.transform(NOISE)[target].null_count() == NOISE["y"].null_count()
    assert NOISE.drop("y").dm.predict(pipeline)["prediction"].null_count() == 0


@pytest.mark.parametrize(
    "recipe",
    [
        RECIPE.outliers("y", action="clip"),
        RECIPE.outliers("y", action="null"),
        RECIPE.smooth_regression("y", "x"),
        RECIPE.bin_equal_depth("y", 4, output="mean"),
        RECIPE.normalize("y").outliers("y", action="clip").normalize("y", "zscore"),
    ],
)
def test_regression_metrics_use_the_real_labels(recipe):
    frame = LINE.with_columns(LINE["y"].scatter(7, 1e5))
    pipeline = recipe.linear_fit("y", task="regress").fit(frame)
    errors = frame.dm.predict(pipeline)["prediction"] - frame["y"]
    assert frame.dm.evaluate(pipeline).mae == pytest.approx(errors.abs().mean())


@pytest.mark.parametrize(
    "recipe",
    [
        RECIPE.bin_equal_depth("y", 2),
        RECIPE.bin_equal_depth("y", 2, output="boundary").bin_equal_width("y", 2),
        RECIPE.generalize("y", {"low": 1495, "high": None}),
        RECIPE.derive(y="CASE WHEN y < 1495 THEN ' Low' ELSE 'high' END").clean_values("y"),
    ],
)
def test_steps_that_define_classes_apply_to_held_out_labels(recipe):
    assert LINE.dm.evaluate(recipe.knn_fit("y", k=1).fit(LINE)).accuracy == 1


@pytest.mark.parametrize("method", ["minmax", "zscore", "decimal"])
@pytest.mark.parametrize("suffix", [None, "_scaled"])
def test_predictions_are_in_original_units(method, suffix, tmp_path):
    recipe = RECIPE.normalize(["x", "y"], method, suffix=suffix)
    recipe = recipe.linear_fit("y" + (suffix or ""), "x", task="regress")
    pipeline = save_and_load(recipe.fit(LINE), tmp_path)
    query = pl.LazyFrame({"x": [50.0]}).dm.predict(pipeline)
    assert query.collect()["prediction"].item() == pytest.approx(1500, abs=0.1)
    assert not list_plan_violations(query)
    assert LINE.with_columns(pl.col("y") + 3).dm.evaluate(pipeline).mae == pytest.approx(3, abs=0.1)


def test_normalized_classes_keep_their_original_labels():
    frame = LINE.with_columns(y=pl.when(pl.col("x") < 50).then(3).otherwise(7))
    pipeline = RECIPE.normalize(["x", "y"]).knn_fit("y", k=1).fit(frame)
    scored = frame.dm.predict(pipeline, "p", proba=True, threshold={7: 0.5})
    assert scored["p"].equals(frame["y"], check_dtypes=True)
    assert scored.columns[-2:] == ["p_proba_3", "p_proba_7"]
    assert frame.dm.evaluate(pipeline).accuracy == 1


def add_random_step(recipe, columns, generator):
    first, second = map(str, generator.choice(columns, 2, replace=False))
    suffix = generator.choice([None, f"_{len(columns)}"])
    steps = [
        lambda: recipe.impute(first, "mode", suffix=suffix),
        lambda: recipe.impute(first, "mode", by=second, suffix=suffix),
        lambda: recipe.impute_class_mean(first, second, suffix=suffix),
        lambda: recipe.impute_model(first, model="bayes", features=second, suffix=suffix),
        lambda: recipe.smooth_regression(first, second, suffix=suffix),
        lambda: recipe.outliers(first, threshold=0.3, action="clip", suffix=suffix),
        lambda: recipe.outliers(first, "regression", on=second, threshold=0.5, action="null", suffix=suffix),
        lambda: recipe.outliers([first, second], "cluster", threshold=0.5, action="clip", suffix=suffix),
        lambda: recipe.normalize(first, suffix=suffix),
        lambda: recipe.bin_equal_width(first, 2, suffix=suffix),
        lambda: recipe.entropy_split(first, second, min_gain=0.01, suffix=suffix),
        lambda: recipe.generalize(first, {"low": 0, "high": None}, suffix=suffix),
        lambda: recipe.clean_values(first, missing=[-1], suffix=suffix),
        lambda: recipe.derive(**{first + (suffix or ""): f'"{first}" + "{second}"'}),
        lambda: recipe.one_hot(first),
        lambda: recipe.pca([first, second]),
        lambda: recipe.select_features(first, method="rank", k=2),
        lambda: recipe.sample(fraction=1.0, with_replacement=True),
        lambda: recipe.drop_redundant().compact([first]),
    ]
    return steps[generator.integers(len(steps))]()


@pytest.mark.parametrize("task", ["classify", "regress"])
def test_no_accepted_recipe_beats_chance_on_random_labels(task):
    accepted_count = 0
    for seed in range(50):
        generator, frame = np.random.default_rng(seed), make_noise(seed, task, 600)
        recipe, columns = RECIPE, frame.columns
        try:
            for _ in range(generator.integers(1, 4)):
                recipe = add_random_step(recipe, [*columns, "y", "y"] if "y" in columns else columns, generator)
                columns = recipe.fit(frame).transform(frame).columns
            target = str(generator.choice([name for name in columns if name.startswith("y")] or columns))
            recipe = recipe.linear_fit(target, task=task)
            report = frame.dm.cross_validate(recipe, 2)
        except pdm.DmError:
            continue
        accepted_count += 1
        if task == "regress":
            assert (report.r2 or 0) < 0.05, recipe._plan.calls
        else:
            assert (report.roc_auc or 0.5) < 0.62, recipe._plan.calls
    assert accepted_count >= 12
