from datetime import date
from decimal import Decimal

import polars as pl
import pytest

import polars_dm as pdm
from tests.preprocess.forms import apply_all_forms

NAN, INF = float("nan"), float("inf")


@pytest.mark.parametrize(
    ("values", "strategy", "expected"),
    [
        (pl.Series([2, 4, NAN, NAN, None], dtype=pl.Float64), "mean", [2, 4, 3, 3, 3]),
        (pl.Series([2, 4, NAN, NAN, None], dtype=pl.Float32), "median", [2, 4, 3, 3, 3]),
        (pl.Series([1, 2, None]), "mean", [1, 2, 1.5]),
        (pl.Series([127, 127, None], dtype=pl.Int8), "mean", [127, 127, 127]),
        (pl.Series([1.0, INF, None]), "mean", [1, INF, 1]),
        (
            pl.Series([Decimal("0.1"), Decimal("0.4"), None], dtype=pl.Decimal(38, 18)),
            "mean",
            [0.1, 0.4, 0.25],
        ),
        (
            pl.Series([date(2024, 1, 1), None, date(2024, 1, 4)]),
            "median",
            [date(2024, 1, d) for d in (1, 2, 4)],
        ),
        (pl.Series([2**60 + 1, None]), "mode", [2**60 + 1] * 2),
        (pl.Series(["b", "a", None], dtype=pl.Categorical), "mode", ["b", "a", "a"]),
        (pl.Series(["b", "a", None], dtype=pl.Enum(["b", "a"])), "mode", ["b", "a", "b"]),
        (pl.Series([True, None]), "mode", [True, True]),
        (pl.Series([None, None], dtype=pl.Float64), "median", [None, None]),
        (pl.Series([None, None]), "mean", [None, None]),
    ],
)
def test_fills(values, strategy, expected):
    assert apply_all_forms({"x": values}, "impute", strategy) == expected


def test_groups_fall_back_on_the_overall_fill():
    train = pl.DataFrame({"x": [1.0, 8.0, None, 3.0], "g": ["a", None, "b", "a"]})
    new = pl.DataFrame({"x": [None] * 4, "g": ["a", None, "b", "new"]})
    assert pdm.Recipe().impute("x", by="g").fit(train).transform(new)["x"].to_list() == [2, 8, 4, 4]


def test_a_pipeline_fills_by_class_only_when_asked():
    frame = pl.DataFrame({"x": [10, None, 30, None, None], "y": ["a", "a", "b", "b", None]})
    pipeline = pdm.Recipe().impute_class_mean("x", "y").fit(frame)
    assert pipeline.transform(frame.drop("y"))["x"].to_list() == [10, 20, 30, 20, 20]
    assert pipeline.transform(frame, use_target=True)["x"].to_list() == [10, 10, 30, 30, 20]
    with pytest.raises(pdm.ColumnError, match="would leak"):
        pdm.Recipe().impute("x", by="y").entropy_split("x", "y").fit(frame)


def test_a_column_without_a_dtype_in_training_keeps_new_values():
    pipeline = pdm.Recipe().impute("x").fit(pl.DataFrame({"x": [None]}))
    assert pipeline.transform(pl.DataFrame({"x": [1.5, None]}))["x"].to_list() == [1.5, None]


def test_integers_that_float64_would_change_raise():
    frame = pl.DataFrame({"x": [2**53 + 1, None]})
    with pytest.raises(pdm.DataError, match="'x' holds numbers that Float64 would change"):
        frame.dm.impute("x")
    with pytest.raises(pl.exceptions.InvalidOperationError, match="impute: column 'x'"):
        frame.lazy().dm.impute("x").collect()


@pytest.mark.parametrize(("dtype", "value"), [(pl.Int8, 300), (pl.Enum(["a"]), "b"), (pl.Int64, "b")])
def test_a_constant_must_fit_the_column(dtype, value):
    with pytest.raises(pdm.DmError, match="impute: column 'x'"):
        pl.LazyFrame(schema={"x": dtype}).dm.impute("x", "constant", value=value)


@pytest.mark.parametrize("rows", [3, 7, 1000])
def test_a_constant_column_stays_constant_in_every_form(rows):
    frame = pl.DataFrame({"x": [0.1] * rows + [None], "y": "a"})
    for result in (
        frame.dm.impute("x", "mean"),
        frame.lazy().dm.impute("x", "mean").collect(),
        frame.lazy().dm.impute_class_mean("x", "y").collect(),
        frame.select(pl.col("x").dm.impute("mean").over("y")),
    ):
        assert result["x"].unique().to_list() == [0.1]
