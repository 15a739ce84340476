"""A tree's explanations refer to the input columns, not to the outputs of the steps."""

import polars as pl
import pytest

import polars_dm as pdm

FRAME = pl.DataFrame({"city": ["Banff", "Laval", "Salem"] * 4, "age": [70, 40, 20] * 4, "y": [0, 0, 1] * 4})


@pytest.mark.parametrize(
    ("recipe", "feature", "reason"),
    [
        (pdm.Recipe().one_hot("city"), "city_Salem", "city = Salem"),
        (pdm.Recipe().generalize("city", {"US": ["Salem"]}), "city", "city = Salem"),
        (pdm.Recipe().generalize("age", {"young": 35, "old": None}), "age", "age <= 35"),
        (pdm.Recipe().generalize("age", {"young": 35, "old": None}).one_hot("age"), "age_old", "age <= 35"),
        (pdm.Recipe().normalize("age", "minmax").derive(age="round(10 * age)"), "age", "age (derived) <= 2"),
    ],
)
def test_reason(recipe, feature, reason):
    pipeline = recipe.tree_fit("y", feature, algorithm="cart").fit(FRAME)
    assert FRAME.dm.predict(pipeline, explain=True)["prediction_reason"][2] == reason
