from collections import Counter
from decimal import Decimal

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import polars_dm as pdm


def apply_clean_values(values, dtype=None, **options):
    """The result, which all three forms must agree on."""
    frame = pl.DataFrame({"x": pl.Series(values, dtype=dtype)})
    result = frame.dm.clean_values("x", **options)
    for other in (
        frame.lazy().dm.clean_values("x", **options).collect(),
        frame.select(pl.col("x").dm.clean_values(**options)),
    ):
        assert other.equals(result) and other.schema == result.schema
    return result["x"]


@given(st.lists(st.none() | st.text("aAbÉé \t\u00a0", max_size=4), max_size=25))
def test_equals_brute_force(values):
    trimmed = [None if value is None else " ".join(value.split()) for value in values]
    counts = Counter(filter(lambda value: value is not None, trimmed))

    def get_most_frequent(value):
        return min((-count, other) for other, count in counts.items() if other.lower() == value.lower())[1]

    assert apply_clean_values(values, pl.String).to_list() == [value and get_most_frequent(value) for value in trimmed]


def test_codes_match_in_any_case_and_their_replacement_is_the_canonical_spelling():
    result = apply_clean_values(["m", " M", "male", "male", "N/A", "f"], mapping={"M": "Male"}, missing="n/a")
    assert result.to_list() == ["Male"] * 4 + [None, "f"]


def test_trimming_and_case_unification_can_be_disabled():
    assert apply_clean_values(["a ", "A", "a"], unify_case=False).to_list() == ["a", "A", "a"]
    assert apply_clean_values(["a ", "A", "a"], trim=False).to_list() == ["a ", "A", "A"]


def test_categories_keep_their_type_and_order():
    result = apply_clean_values(["lo ", "?", "hi"], pl.Enum(["lo ", "?", "hi"]), missing="?")
    assert result.dtype == pl.Enum(["lo", "hi"]) and result.to_list() == ["lo", None, "hi"]
    assert apply_clean_values(["a", "A", "a"], pl.Categorical).dtype == pl.Categorical


@pytest.mark.parametrize(
    ("values", "dtype", "options", "expected"),
    [
        ([1, -99], pl.Int8, {"missing": [-99, -9999, 1.5]}, [1, None]),
        ([1.5, -99.9], pl.Float32, {"missing": -99.9}, [1.5, None]),
        ([Decimal("1.5"), Decimal("-9.9")], pl.Decimal(4, 1), {"missing": -9.9}, [Decimal("1.5"), None]),
        ([2**60, 2**60 + 1], pl.Int64, {"missing": [2**60, 0.5]}, [None, 2**60 + 1]),
        ([1, 2, 3], pl.Int64, {"mapping": {1: "one"}, "missing": 3}, ["one", "2", None]),
        ([1, 2], pl.Int8, {"mapping": {1: 1000}}, [1000, 2]),
        (["-999", "5"], pl.String, {"missing": -999}, [None, "5"]),
    ],
)
def test_numeric_codes(values, dtype, options, expected):
    assert apply_clean_values(values, dtype, **options).to_list() == expected


def test_new_data_gets_the_training_spellings():
    pipeline = pdm.Recipe().clean_values().fit(pl.DataFrame({"x": ["Oslo", "oslo", "Oslo"]}))
    new = pl.DataFrame({"x": ["OSLO  ", " New  town", None]}, {"x": pl.Categorical})
    assert pipeline.transform(new)["x"].to_list() == ["Oslo", "New town", None]
    assert pipeline.summary().select("statistic", "value").rows() == [("replaces 'oslo'", "Oslo")]


def test_each_group_has_its_own_spelling():
    frame = pl.DataFrame({"x": ["a", "a", "A", "A", "A", "a"], "g": [1, 1, 1, 2, 2, 2]})
    assert "".join(frame.select(pl.col("x").dm.clean_values().over("g"))["x"]) == "aaaAAA"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mapping": {"a": "x", "A": "y"}}, "unify_case=False"),
        ({"mapping": {"yes": 1}}, "cast the column"),
        ({"mapping": ["a"]}, "a mapping"),
        ({"missing": [object()]}, "a string or a number"),
    ],
)
def test_invalid_options_raise_at_the_call(options, message):
    with pytest.raises(pdm.OptionError, match=message):
        pdm.Recipe().clean_values(**options)


def test_a_mapping_keeps_a_decimal_column_exact():
    large = Decimal("12345678901234567890.12")
    result = apply_clean_values([Decimal("1.5"), large], pl.Decimal(30, 2), mapping={1.5: 2.1})
    assert result.dtype == pl.Decimal(30, 2) and result.to_list() == [Decimal("2.1"), large]


def test_codes_may_round_to_one_float32():
    assert apply_clean_values([0.1, 1.0], pl.Float32, missing=[0.1, 0.10000000001]).to_list() == [None, 1.0]


@pytest.mark.parametrize("code", [-999, -999.0])
def test_a_numeric_code_matches_integer_and_float_strings(code):
    frame = pl.DataFrame({"x": ["-999", "-999.0", "-999.5"]})
    assert frame.dm.clean_values("x", missing=code)["x"].to_list() == [None, None, "-999.5"]


def test_a_code_beyond_float32_does_not_match_infinity():
    frame = pl.DataFrame({"x": [1.0, float("inf")]}, {"x": pl.Float32})
    assert frame.dm.clean_values("x", missing=1e300).equals(frame)
