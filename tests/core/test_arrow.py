import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from polars.testing import assert_frame_equal

import polars_dm as pdm
from polars_dm.core.source import as_frame


@pytest.mark.parametrize("predicate", [pl.col("x") > 4.5, pl.col("x") == float("nan"), ~(pl.col("x") < 2)])
def test_dataset_filters_treat_nan_as_polars_does(tmp_path, predicate):
    path = tmp_path / "rows.parquet"
    pl.DataFrame({"x": [1.0, 5, 6, np.nan, None] * 10, "z": 1.0}).write_parquet(path)
    actual = pdm.dm(ds.dataset(path)).impute("z", "mean").filter(predicate).collect()
    assert_frame_equal(actual, pl.scan_parquet(path).filter(predicate).collect())


@pytest.mark.parametrize("convert", [lambda frame: frame, pa.Table.from_pandas], ids=["pandas", "arrow"])
def test_categoricals_keep_their_kind(convert):
    data = pd.DataFrame(
        {
            "size": pd.Categorical(["high", None, "low"], ["low", "medium", "high"], ordered=True),
            "rank": pd.Categorical([10, 2, None], ordered=True),
            "code": pd.Categorical([10, 2, 10]),
            "float_code": pd.Categorical([10.0, np.nan, 2.5]),
            "flag": pd.Categorical([True, None, False]),
            "^a$": pd.Categorical([None] * 3, ["x"]),
        }
    )
    original = data.copy()
    expected = {
        "size": pl.Series(["high", None, "low"], dtype=pl.Enum(["low", "medium", "high"])),
        "rank": pl.Series(["10", "2", None], dtype=pl.Enum(["2", "10"])),
        "code": pl.Series(["10", "2", "10"], dtype=pl.Categorical),
        "float_code": pl.Series(["10", None, "2.5"], dtype=pl.Categorical),
        "flag": [True, None, False],
        "^a$": pl.Series([None] * 3, dtype=pl.Categorical),
    }
    actual = as_frame("dm", convert(data))
    assert actual.schema == pl.DataFrame(expected).schema
    assert actual.rows() == pl.DataFrame(expected).rows()
    pd.testing.assert_frame_equal(data, original)


def test_pandas_intervals_are_ordinal():
    frame = as_frame("dm", pd.DataFrame({"bin": pd.cut([12, 7], [5, 10, 15])}))
    assert frame["bin"].sort().to_list() == ["(5, 10]", "(10, 15]"]


def test_dictionaries_may_differ_between_batches():
    chunks = [pa.array(values).dictionary_encode() for values in ([7, 8], [9, None, 7])]
    frame = as_frame("dm", pa.table({"code": pa.chunked_array(chunks)}))
    assert frame["code"].to_list() == ["7", "8", "9", None, "7"]


def test_named_index_levels_become_columns():
    data = pd.DataFrame({"id": [7, 8], "day": ["a", "b"], "x": [1.0, 2.0]})
    expected = pl.from_pandas(data)
    for indexed in (data.set_index("id"), data.set_index(["id", "day"]), data.set_index("id", drop=False)):
        assert_frame_equal(as_frame("dm", indexed), expected)
    assert_frame_equal(as_frame("dm", data.set_axis([5, 3])), expected)
    with pytest.raises(pdm.ColumnError, match="both named 'id'"):
        as_frame("dm", data.rename_axis("id"))


def test_consumed_stream_is_an_error_and_an_empty_table_is_not():
    table = pa.table({"x": [1.0, None, 3.0]})
    reader = table.to_reader()
    pipeline = pdm.Recipe().impute("x", "mean").fit(reader)
    with pytest.raises(pdm.SourceError, match="consumed"):
        pipeline.transform(reader)
    assert pipeline.transform(table.to_reader())["x"].to_list() == [1, 2, 3]
    assert pipeline.transform(table.schema.empty_table()).shape == (0, 1)


@pytest.mark.parametrize("column", [pa.chunked_array([[1]]), pd.Series([1]), pl.Series([1])])
def test_single_column_raises(column):
    with pytest.raises(pdm.DtypeError, match="expected"):
        pdm.dm(column)


@pytest.mark.parametrize(
    "recipe",
    [pdm.Recipe().linear_fit("y"), pdm.Recipe().bayes_fit("y")],
)
def test_lazy_scan_of_a_stream_cannot_be_fitted_in_several_passes(recipe):
    reader = pa.table({"x": [1.0, None, 3.0], "y": [0, 0, 1]}).to_reader()
    with pytest.raises(pdm.SourceError, match="read only once"):
        recipe.fit(pl.scan_arrow_c_stream(reader))
