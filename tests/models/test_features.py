import polars as pl
import pytest

import polars_dm as pdm


def make_date_strings(pattern):
    return pl.DataFrame({"x": [pattern.format(day) for day in range(1, 29)], "y": [0, 1] * 14})


@pytest.mark.parametrize(
    ("pattern", "kind"),
    [
        ("-{}", "numbers"),
        ("${}.50", "numbers"),
        ("7/{}/2021", "dates"),
        ("{:02}.07.2021", "dates"),
        ("{} Jul 2021", "dates"),
        ("July {}, 2021", "dates"),
        ("2021-07-{:02}", "dates"),
        ("2021-07-{:02}T08:30:00Z", "dates"),
    ],
)
def test_numeric_and_date_strings_raise_unless_declared_nominal(pattern, kind):
    frame = make_date_strings(pattern)
    with pytest.raises(pdm.DtypeError, match=f"'x' is text but holds {kind}"):
        frame.dm.bayes_fit("y")
    assert frame.dm.bayes_fit("y", nominal="x").features == ["x"]
    assert frame.cast({"x": pl.Categorical}).dm.bayes_fit("y").features == ["x"]


@pytest.mark.parametrize("pattern", ["{}", "{:03}", "A{}", "{} Market Street"])
def test_codes_and_words_are_categories(pattern):
    assert len(make_date_strings(pattern).dm.bayes_fit("y").inputs[0].levels) == 28


def test_many_integer_strings_raise():
    frame = pl.DataFrame({"x": [str(number) for number in range(101)], "y": "a"})
    with pytest.raises(pdm.DtypeError, match="'x' is text but holds numbers"):
        frame.dm.bayes_fit("y")


@pytest.mark.parametrize("method", ["bayes_fit", "linear_fit", "knn_fit"])
@pytest.mark.parametrize("dtype", [pl.Int64, pl.UInt8, pl.Float32, pl.Decimal(10, 2)])
def test_more_than_50_distinct_integers_need_an_explicit_task(method, dtype):
    frame = pl.DataFrame({"x": range(51), "y": range(51)}).cast({"y": dtype})
    with pytest.raises(pdm.DataError, match=r'task="regress".*task="classify"'):
        getattr(frame.lazy().dm, method)("y")
    assert len(getattr(frame.dm, method)("y", task="classify").classes) == 51
    assert len(getattr(frame.head(50).dm, method)("y").classes) == 50
    assert len(getattr(frame.cast({"y": pl.String}).dm, method)("y").classes) == 51
