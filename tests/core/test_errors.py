import polars as pl
import pytest

import polars_dm as pdm
from polars_dm.core.errors import translate_query_errors


@pytest.mark.parametrize(
    ("values", "dtype", "error_type", "message"),
    [
        (pl.Series("x", [300]), pl.Int8, pdm.DataError, r"does not fit.*'x'.*300"),
        (pl.Series("x", [2**127], pl.UInt128), pl.Int128, pdm.LimitError, "UInt128"),
        (pl.Series("x", ["NA"]), pl.Int8, pdm.SourceError, "Check the files and the query"),
    ],
)
def test_failed_cast_is_reported_by_its_cause(values, dtype, error_type, message):
    with pytest.raises(error_type, match=f"fit: .*{message}"), translate_query_errors("fit"):
        values.to_frame().lazy().cast(dtype).collect()
