"""Input as a CSV reader returns it from a dirty file."""

import io
import unicodedata

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_dm as pdm

ROW = pl.int_range(60)
CLEAN = pl.select(
    price=ROW * 1.25 + 1000, age=ROW % 13, city=pl.Series(["Zürich", "São Paulo", "Oslo"] * 20)
).with_columns(y=pl.col("city") == "Zürich")
CATEGORY_READERS = {
    "one_hot": lambda dm: dm.one_hot(),
    "rank_features": lambda dm: dm.rank_features("y"),
    "redundancy": lambda dm: dm.redundancy(),
    "drop_redundant": lambda dm: dm.drop_redundant(),
    "suspects": lambda dm: dm.suspects(),
    "impute_model": lambda dm: dm.impute_model("price", "bayes"),
    "smooth_regression": lambda dm: dm.smooth_regression("age", "price"),
    **{
        f"select_features-{method}": lambda dm, method=method: dm.select_features("y", method=method)
        for method in ("combined", "rank", "tree")
    },
}


def read_csv_text(text):
    return pl.read_csv(io.StringIO(text))


def make_frame_with_string_prices():
    return read_csv_text(CLEAN.write_csv().replace("1005.0", "#DIV/0!").replace("1010.0", ""))


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda text: unicodedata.normalize("NFD", text),
        lambda text: text.replace("Zürich", "Zürich\0"),
        lambda text: text.replace("Zürich", "\u200bZÜRICH\u00a0"),
    ],
)
def test_equivalent_strings_get_equal_predictions(corrupt):
    model = pdm.Recipe().clean_values().bayes_fit("y", "city").fit(CLEAN)
    assert read_csv_text(corrupt(CLEAN.write_csv())).dm.predict(model)["prediction"].equals(CLEAN["y"])


@pytest.mark.parametrize("name", CATEGORY_READERS)
def test_numeric_strings_do_not_become_categories(name):
    for frame in (make_frame_with_string_prices(), make_frame_with_string_prices().lazy()):
        with pytest.raises(pdm.DtypeError, match="'price' is text but holds numbers"):
            CATEGORY_READERS[name](frame.dm).lazy().collect()


def test_numeric_strings_declared_nominal_become_categories():
    frame = make_frame_with_string_prices()
    assert frame.dm.one_hot("price").width == 3 + 59
    assert frame.dm.rank_features("y", "price", nominal="price")["levels"].item() == 60
    assert frame.dm.select_features("y", nominal="price").columns == ["city", "y"]
    assert frame.dm.rank_features("y", "age", nominal="age")["levels"].item() == 13


def test_compact_keeps_numeric_strings_as_strings():
    compacted = pl.concat([make_frame_with_string_prices()] * 3).dm.compact()
    assert (compacted["price"].dtype, compacted["city"].dtype) == (pl.String, pl.Categorical)


@pytest.mark.parametrize(
    "step",
    [
        lambda recipe: recipe.outliers("price"),
        lambda recipe: recipe.outliers(["price", "age"], "cluster", action="null"),
        lambda recipe: recipe.smooth_regression("price", "age", suffix="_smooth"),
    ],
)
def test_a_recipe_builds_no_feature_from_its_target(step):
    with pytest.raises(pdm.ColumnError, match="leak"):
        step(pdm.Recipe()).linear_fit("price", task="regress").fit(CLEAN)


def test_blank_lines_change_neither_the_model_nor_the_other_rows():
    recipe = pdm.Recipe().clean_values().impute("age", "median").bayes_fit("y")
    padded = read_csv_text(CLEAN.write_csv() + "\n,,,\n")
    scored = padded.dm.predict(recipe.fit(padded), proba=True).drop_nulls("y")
    assert_frame_equal(scored, CLEAN.dm.predict(recipe.fit(CLEAN), proba=True))
