from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import polars as pl
import polars.selectors as cs
import pytest

import polars_dm as pdm
from polars_dm.core.columns import col, select_columns
from polars_dm.core.dtypes import NUMERIC, from_physical
from polars_dm.core.expressions import divide
from polars_dm.core.schema import Field, make_null_frame, validate_and_cast_columns
from polars_dm.core.typed_column import TypedColumn, to_physical_series
from polars_dm.core.validation import check_integer, check_number, parse_bytes


@pytest.mark.parametrize(
    "value",
    [
        2**63 - 1,
        0.1,
        Decimal("-12.345"),
        date(1, 1, 1),
        time(23, 59),
        timedelta(-3),
        datetime(2024, 1, 1, tzinfo=UTC),
    ],
)
def test_physical_values_round_trip(value):
    values = pl.Series([value, None])
    restored = pl.select(from_physical(pl.lit(to_physical_series(values)), values.dtype))
    assert restored.to_series().to_list() == [value, None]


def test_codes_do_not_round_values_into_levels():
    frame = pl.DataFrame({"x": [1.0, 1.5, None]})
    codes = TypedColumn.from_schema(frame.schema, "x").to_category_codes(pl.Series([1]))
    assert frame.select(codes).to_series().to_list() == [0, None, None]


def test_division_is_exact():
    assert pl.DataFrame({"x": [49.0] * 2}).select(divide(pl.col("x"), pl.lit(49.0)))["x"].to_list() == [1, 1]


@pytest.mark.parametrize("name", ["", "*", "^a$"])
def test_names_are_never_patterns(name):
    frame = pl.DataFrame({"a": [1], name: [2]})
    assert frame.select(col(name)).rows() == [(2,)]
    assert make_null_frame([Field.from_schema(frame.schema, name)]).collect().to_dicts() == [{name: None}]


def test_selectors_skip_columns_that_are_invalid_by_name():
    schema = pl.Schema({"age": pl.Int8, "text": pl.String, "y": pl.Int64})
    assert select_columns("op", schema, cs.all(), NUMERIC, ["y"]) == ["age"]
    with pytest.raises(pdm.DtypeError, match="op: column 'text' is String"):
        select_columns("op", schema, "text", NUMERIC)
    with pytest.raises(pdm.ColumnError, match="Did you mean 'age'"):
        select_columns("op", schema, "agee")


def test_incompatible_dtype_must_be_all_null():
    fields = [Field("x", pl.Float64(), "continuous")]
    [column] = validate_and_cast_columns("op", pl.LazyFrame({"x": pl.Series([None], dtype=pl.String)}), fields)
    assert column.dtype == pl.Float64
    with pytest.raises(pdm.DtypeError, match="'x' was Float64 in training"):
        validate_and_cast_columns("op", pl.LazyFrame({"x": ["1"]}), fields)


def test_option_validation():
    assert parse_bytes("op", "limit", "1.5 KiB") == 1536
    with pytest.raises(pdm.OptionError, match="bins must be an integer of at least 1, not True"):
        check_integer("op", "bins", True, 1)
    with pytest.raises(pdm.OptionError, match="finite"):
        check_number("op", "gain", float("nan"))
