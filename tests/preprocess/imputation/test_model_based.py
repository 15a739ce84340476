from datetime import date

import numpy as np
import polars as pl
import pytest
from sklearn.neighbors import KNeighborsRegressor

import polars_dm as pdm

MODELS = ["tree", "bayes", "knn"]


def make_two_group_frame(row_count=200):
    is_first_group = pl.int_range(row_count) % 2 == 0

    def select_by_group(first, second, dtype=None):
        return pl.when(is_first_group).then(pl.lit(first, dtype)).otherwise(pl.lit(second, dtype))

    return pl.select(
        size=select_by_group(10.0, 1.0) + pl.Series(np.random.default_rng(0).uniform(size=row_count)),
        grade=select_by_group("hi", "lo", pl.Enum(["lo", "hi"])),
        kind=select_by_group("a", "b").cast(pl.Categorical),
        flag=is_first_group,
        serial=select_by_group(2**60 + 1, 2**60 + 8),
        day=select_by_group(date(2020, 1, 1), date(2024, 5, 5)),
        price=select_by_group("1.25", "7.50").cast(pl.Decimal(5, 2)),
        code=select_by_group(3, 100, pl.Int8),
    )


@pytest.mark.parametrize("model", MODELS)
def test_every_type_is_restored_exactly(model):
    complete = make_two_group_frame()
    row = pl.int_range(pl.len())
    incomplete = complete.with_columns(
        pl.when(row % 21 != index).then(name) for index, name in enumerate(complete.columns[1:])
    )
    imputed = incomplete.dm.impute_model(model=model, nominal="code")
    assert imputed.schema == complete.schema and imputed.equals(complete)


def test_knn_equals_scikit_learn():
    table = np.random.default_rng(1).uniform(size=(100, 3))
    table[-2:, 1:] = [[0, 0], [1, 1]]
    expected = KNeighborsRegressor().fit(table[10:, 1:], table[10:, 0]).predict(table[:10, 1:])
    table[:10, 0] = np.nan
    imputed = pl.DataFrame(table, ["a", "b", "c"]).dm.impute_model("a", "knn")
    np.testing.assert_allclose(imputed["a"], [*expected, *table[10:, 0]])


@pytest.mark.parametrize("model", MODELS)
def test_a_recipe_never_predicts_from_its_target(model):
    frame = make_two_group_frame().select("size", y="grade", other=pl.int_range(pl.len()) // 2 % 3)
    pipeline = pdm.Recipe().impute_model(model=model).tree_fit("y").fit(frame)
    assert pipeline.summary().filter(statistic="features")["value"].to_list() == ["other", "size"]
    assert pipeline.transform(pl.DataFrame({"size": [None], "other": [1]}))["size"].count() == 1
    with pytest.raises(pdm.ColumnError, match="leak"):
        pdm.Recipe().impute_model("size", model, features="y").tree_fit("y").fit(frame)


def test_columns_that_cannot_be_modelled_stay_as_they_are():
    frame = pl.DataFrame({"x": range(1002), "id": [None, *(f"c{n}" for n in range(1001))]})
    frame = frame.with_columns(empty=pl.lit(None, pl.Float64), nothing=None)
    assert frame.dm.impute_model(model="bayes").equals(frame)
    with pytest.raises(pdm.LimitError, match="'id'"):
        frame.dm.impute_model("id", "bayes")


@pytest.mark.parametrize(
    ("trained", "new", "value"),
    [(pl.Decimal(10, 0), pl.Decimal(10, 2), 1.49), (pl.Int8, pl.Int64, 300), (pl.Int64, pl.Float64, 1.49)],
)
def test_new_values_are_not_narrowed_to_the_training_dtype(trained, new, value):
    training = pl.DataFrame({"x": pl.Series(range(20)).cast(trained), "f": range(20)})
    frame = pl.DataFrame({"x": pl.Series([value, None]).cast(new), "f": [1, 15]})
    imputed = pdm.Recipe().impute_model("x", model="knn").fit(training).transform(frame)
    assert imputed["x"].cast(pl.Float64).to_list() == pytest.approx([value, 15])
