"""Models and pipelines that a release saved can be exported."""

import polars as pl
import pytest

import polars_dm as pdm
from tests.sql.databases import assert_equal_values, assert_sql_agrees
from tests.test_released_files import DIRECTORY, PATHS

PREDICTORS = {
    path.stem: fitted
    for path in PATHS
    if "knn" not in path.stem and isinstance(getattr(fitted := pdm.load(path), "model", fitted), pdm.Model)
}


@pytest.mark.parametrize("name", PREDICTORS)
def test_a_released_file_exports(name):
    rows, predictor = pl.read_parquet(DIRECTORY / "input.parquet"), PREDICTORS[name]
    assert_sql_agrees("sqlite", predictor, rows)
    assert_equal_values(rows.select(predictor.expr()).to_series().to_list(), rows.dm.predict(predictor)["prediction"])
