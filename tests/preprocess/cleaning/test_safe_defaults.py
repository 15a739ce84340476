import string
import unicodedata

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import polars_dm as pdm
from polars_dm.preprocess.cleaning.text import fold_case
from tests.preprocess.forms import apply_all_forms
from tests.support import PartitionedSource, needs_reference, read_reference_frame

UNIVARIATE_METHODS = ["iqr", "zscore", "mad"]
METHODS = [*UNIVARIATE_METHODS, "cluster", "regression"]
BASE_62 = list(string.ascii_letters + string.digits)


def apply_in_frame_forms(frame, operation, **options):
    eager = getattr(frame.dm, operation)(**options)
    assert_frame_equal(getattr(frame.lazy().dm, operation)(**options).collect(), eager)
    if options.get("action") != "drop":
        assert_frame_equal(getattr(pdm.Recipe(), operation)(**options).fit(frame).transform(frame), eager)
    return eager


def flag_outliers(values, method):
    return np.array(apply_all_forms({"x": values}, "outliers", method, action="null"), dtype=float) != values


@pytest.mark.parametrize("action", ["flag", "null", "clip", "drop"])
@pytest.mark.parametrize("method", METHODS)
def test_default_selection_skips_indicators_and_ratings(method, action):
    rng = np.random.default_rng(0)
    frame = pl.DataFrame(
        {
            "indicator": (rng.random(400) < 0.05).astype(int),
            "pair": [2.5] * 398 + [None, 900.0],
            "rating": rng.choice(5, 400, p=[0.02, 0.02, 0.06, 0.3, 0.6]) + 1,
        }
    )
    result = apply_in_frame_forms(frame, "outliers", method=method, action=action)
    assert_frame_equal(result.select(frame.columns), frame)
    assert not any(column.any() for column in result.drop(frame.columns))


@pytest.mark.parametrize("method", UNIVARIATE_METHODS)
@pytest.mark.parametrize("one_count", [1, 10])
def test_a_named_indicator_has_no_outliers(method, one_count):
    assert not flag_outliers(np.array([0] * 90 + [1] * one_count), method).any()


@pytest.mark.parametrize("method", UNIVARIATE_METHODS)
@pytest.mark.parametrize(("mass", "fraction"), [(0, 0.45), (0, 0.74), (0, 0.8), (0, 0.98), (999, 0.9)])
def test_values_outside_a_point_mass_are_compared_with_each_other(method, mass, fraction):
    rng = np.random.default_rng(0)
    values = np.where(rng.random(3000) < fraction, mass, rng.uniform(50, 150, 3000))
    assert not flag_outliers(values, method).any()
    values[7] = 1e5
    assert np.flatnonzero(flag_outliers(values, method)).tolist() == [7]


@pytest.mark.parametrize("method", ["cluster", "regression"])
def test_models_keep_the_values_outside_a_point_mass(method):
    rng = np.random.default_rng(0)
    amounts = np.where(rng.random(3000) < 0.985, 0, rng.uniform(50, 150, 3000))
    frame = pl.DataFrame({"x": amounts, "z": rng.normal(size=3000)})
    assert frame.dm.outliers(method=method)["x_outlier"].sum() == 0


@pytest.mark.parametrize("method", ["iqr", "mad"])
@pytest.mark.parametrize(("others", "mass_count"), [([1e5], 5), ([11, 1e5], 9), ([1e5, -1e5], 20), ([1e5] * 3, 500)])
def test_a_scale_of_zero_hides_no_outlier(method, others, mass_count):
    values = np.array([10.0] * mass_count + others)
    assert flag_outliers(values, method).tolist() == (np.abs(values) == 1e5).tolist()


@given(st.lists(st.none() | st.sampled_from([0, 0, 0, 1, 2, 7, 500]), max_size=40), st.sampled_from(METHODS[:3]))
def test_forms_agree_on_repeated_values(values, method):
    apply_all_forms({"x": pl.Series(values, dtype=pl.Float64)}, "outliers", method, action="clip")


@pytest.mark.parametrize("engine", ["in-memory", "streaming"])
@pytest.mark.parametrize("method", UNIVARIATE_METHODS)
def test_each_group_has_its_own_point_mass(method, engine):
    groups = [[0.0] * 50 + [*range(50, 70), 1e4], [*range(30), 1e4], [7.0] * 30 + [1e4], [None], [3.0] * 4]
    frame = pl.DataFrame({"x": pl.Series(groups, dtype=pl.List(pl.Float64), strict=False)})
    frame = frame.with_row_index("group").explode("x")
    flags = frame.lazy().select(pl.col("x").dm.outliers(method).over("group")).collect(engine=engine)
    assert flags["x"].equals(frame["x"] == 1e4)


def make_identifiers(kind):
    if kind == "numbered":
        return [f"{letter}{number}" for letter in "aA" for number in range(50)] * 3
    if kind == "few":
        return ["aB3", "Ab3", "AB3"] * 50
    length, copies = {"unique": (4, 1), "repeated": (2, 5)}[kind]
    characters = np.random.default_rng(0).choice(BASE_62, (5000, length))
    return sorted({"".join(row) for row in characters}) * copies


@pytest.mark.parametrize("kind", ["unique", "repeated", "numbered", "few"])
def test_identifiers_keep_their_case(kind):
    frame = pl.DataFrame({"x": make_identifiers(kind)})
    assert_frame_equal(apply_in_frame_forms(frame, "clean_values"), frame)
    assert_frame_equal(frame.select(pl.all().dm.clean_values()), frame)
    assert frame.dm.profile()["spellings"].to_list() == [[]]
    assert frame.dm.suspects().is_empty()
    merged_count = frame["x"].str.to_lowercase().n_unique()
    assert len(set(apply_all_forms(frame, "clean_values", unify_case=True))) == merged_count < frame["x"].n_unique()
    named_count = merged_count if kind == "numbered" else frame["x"].n_unique()
    assert len(set(apply_all_forms(frame, "clean_values"))) == named_count


def test_identifiers_are_still_trimmed_and_decoded():
    frame = pl.DataFrame({"x": [" aB3", "Ab3", "?"]})
    assert apply_in_frame_forms(frame, "clean_values", missing="?")["x"].to_list() == ["aB3", "Ab3", None]


@pytest.mark.parametrize(
    ("canonical", "variant"),
    [
        ("Straße", "STRASSE"),
        ("Café", "CAFE\u0301"),
        ("ΟΔΟΣ", "οδοσ"),
        ("Oslo", "\uff2f\uff53lo"),
        ("file", "\ufb01le"),
        ("5 µm", "5 μm"),
    ],
)
def test_unicode_variants_are_one_spelling(canonical, variant):
    assert apply_all_forms({"x": [canonical, canonical, variant]}, "clean_values") == [canonical] * 3
    pipeline = pdm.Recipe().clean_values().fit(pl.DataFrame({"x": [canonical]}))
    assert pipeline.transform(pl.DataFrame({"x": [variant]}))["x"].item() == canonical


def test_case_folding_equals_python():
    characters = [chr(code) for code in range(0x2000)]
    decomposed = (unicodedata.normalize("NFD", character) for character in characters)
    expected = [unicodedata.normalize("NFC", text.casefold()) for text in decomposed]
    assert pl.select(fold_case(pl.lit(pl.Series(characters)))).to_series().to_list() == expected


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([*map(str, range(30)), "?", "NA", "NA"], ("number", ["NA", "?"])),
        (["0", "1", "NA"], ("number", ["NA"])),
        (["1.5", "2", "1,200", "n/a"], ("number", ["n/a", "1,200"])),
        (["2024-01-05", "2024-02-11", "unknown"], ("date", ["unknown"])),
        (["red", "green", "7"], (None, None)),
    ],
)
def test_profile_names_the_tokens_that_prevent_parsing(values, expected):
    frame = pl.DataFrame({"x": values})
    assert frame.dm.profile().select("parses_as", "unparsed").row(0) == expected
    assert_frame_equal(pdm.dm(PartitionedSource(frame)).profile().collect(), frame.dm.profile())


def test_suspects_omit_a_long_tail_but_list_every_isolated_value():
    values = np.random.default_rng(0).lognormal(size=5000)
    values[:60], values[60:100] = -9999, values[60:100] + 1e4
    frame = pl.DataFrame({"x": values})
    assert sorted(frame.dm.suspects()["suspect_row"]) == list(range(100))
    assert frame.dm.suspects(threshold=1.5).height == frame.dm.outliers()["x_outlier"].sum() > 400


@needs_reference
def test_suspects_of_a_real_table_are_few():
    frame = read_reference_frame("adult")
    assert 0 < frame.dm.suspects().height < 0.02 * frame.height


def test_numeric_codes_keep_the_dtype_and_may_lie_outside_it():
    frame = pl.DataFrame({"x": [1.0, 0.1], "n": [2**128 - 1, 5]}, {"x": pl.Float32, "n": pl.UInt128})
    assert frame.dm.clean_values("n", missing=[2**128 - 1, -999])["n"].to_list() == [None, 5]
    assert frame.dm.clean_values("x", mapping={1: 2.5}).schema == frame.schema


@pytest.mark.parametrize("method", ["iqr", "mad"])
def test_the_largest_integers_are_clipped_exactly(method):
    small, shift = [5, *range(80, 100)], 2**128 - 100
    expected = [value + shift for value in apply_all_forms({"x": small}, "outliers", method, action="clip")]
    large = pl.Series([value + shift for value in small], dtype=pl.UInt128)
    assert apply_all_forms({"x": large}, "outliers", method, action="clip") == expected
