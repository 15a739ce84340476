"""Every operation on new data whose dtype is not that of training."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import NamedTuple

import polars as pl
import pytest

import polars_dm as pdm
from polars_dm.core.schema import Field

LABELS = ["a", "b", "c"]
COPIES = 8


class Case(NamedTuple):
    train: pl.Series
    """Three ascending values."""
    new: pl.Series
    """Below the first value, equal to the second, just above it, and above the third."""


def build_case(train_values, train_dtype, new_values, new_dtype):
    case = Case(pl.Series("x", train_values, train_dtype), pl.Series("x", new_values, new_dtype))
    return pytest.param(case, id=f"{case.train.dtype}-{case.new.dtype}")


DAYS = [date(2020, 1, day) for day in (1, 11, 21)]
MIDNIGHTS = [datetime(2020, 1, day) for day in (1, 11, 21)]
INSTANTS = [datetime(1, 1, 1), MIDNIGHTS[1], datetime(2020, 1, 11, microsecond=1), datetime(9999, 12, 31)]
SECONDS = [timedelta(seconds=seconds) for seconds in (0, 10, 20)]
DURATIONS = [timedelta(-(10**6)), SECONDS[1], timedelta(seconds=10, microseconds=1), timedelta(10**6)]
TENTHS = [Decimal("0.1"), Decimal("0.3"), Decimal("0.5")]


def in_utc(instants):
    return [instant.replace(tzinfo=UTC) for instant in instants]


CASES = [
    build_case([0, 10, 20], pl.Int8, [-300, 10, 11, 2**62], pl.Int64),
    build_case([1, 10, 300], pl.Int64, [-128, 10, 11, None], pl.Int8),
    build_case([0, 10, 20], pl.UInt8, [-0.5, 10, 10.25, 1e30], pl.Float64),
    build_case([0, 10, 20], pl.Int64, map(Decimal, ["-0.01", "10", "10.49", "20.01"]), pl.Decimal(6, 2)),
    build_case([0, 10, 20], pl.Decimal(2, 0), map(Decimal, ["-0.01", "10", "10.49", "1e12"]), pl.Decimal(38, 2)),
    build_case([0, 10, 20], pl.Decimal(20, 18), [-(2**62), 10, 11, 2**62], pl.Int64),
    build_case(TENTHS, pl.Decimal(2, 1), [0.09, 0.3, 0.31, 1e30], pl.Float64),
    build_case(TENTHS, pl.Decimal(2, 1), [0.09, 0.3, 0.31, 1e30], pl.Float32),
    build_case([0.1, 0.3, 0.5], pl.Float64, [0.09, 0.3, 0.31, 0.6], pl.Float32),
    build_case([0.1, 0.3, 0.5], pl.Float64, [0.09, 0.3, 0.31, 0.6], pl.Float16),
    build_case([0.1, 0.3, 0.5], pl.Float32, pl.Series([0.0, 0.3, 0.31, 1.0]).cast(pl.Float32).to_list(), pl.Float64),
    build_case([0.5, 0.7, 0.9], pl.Float32, [0.4, 0.7, 0.7000001, 1e100], pl.Float64),
    build_case([0.1, 0.3, 0.5], pl.Float64, map(Decimal, ["0.09", "0.3", "0.31", "9"]), pl.Decimal(4, 2)),
    build_case([2**62, 2**62 + 10, 2**62 + 20], pl.Int64, [0, 2**62 + 10, 2**62 + 11, 2**64 - 1], pl.UInt64),
    build_case([1, 10, 20], pl.Int64, [0, 10, 11, 2**128 - 1], pl.UInt128),
    build_case(MIDNIGHTS, pl.Datetime("ns"), INSTANTS, pl.Datetime("us")),
    build_case(MIDNIGHTS, pl.Datetime("ms"), INSTANTS, pl.Datetime("us")),
    build_case(in_utc(MIDNIGHTS), pl.Datetime("ns", "Asia/Tokyo"), in_utc(INSTANTS), pl.Datetime("us", "UTC")),
    build_case(DAYS, pl.Date, INSTANTS, pl.Datetime("us")),
    build_case(MIDNIGHTS, pl.Datetime("ns"), [date.min, DAYS[1], date(2020, 1, 12), date.max], pl.Date),
    build_case(SECONDS, pl.Duration("ns"), DURATIONS, pl.Duration("us")),
    build_case(SECONDS, pl.Duration("ms"), DURATIONS, pl.Duration("us")),
]
cases = pytest.mark.parametrize("case", CASES)
numeric_cases = pytest.mark.parametrize("case", [case for case in CASES if case.values[0].train.dtype.is_numeric()])


def build_training(case):
    return pl.concat([pl.DataFrame({"x": case.train, "y": LABELS})] * COPIES)


def assert_outputs(actual, expected, case):
    """Compare where the new value is present."""
    present = case.new.is_not_null()
    assert actual.filter(present).to_list() == pl.Series(expected).filter(present).to_list()


def assert_unchanged(actual, case):
    assert actual.cast(case.new.dtype).equals(case.new, check_names=False)


@cases
@pytest.mark.parametrize(("algorithm", "expected"), [("c45", "abcc"), ("cart", "abbc")])
def test_a_tree_compares_exactly(case, algorithm, expected):
    tree = build_training(case).dm.tree_fit("y", algorithm=algorithm)
    new = pl.DataFrame({"x": case.new, "y": list(expected)}).drop_nulls()
    assert new.dm.predict(tree)["prediction"].to_list() == new["y"].to_list()
    assert new.lazy().select(tree.expr()).collect().to_series().to_list() == new["y"].to_list()
    assert new.dm.evaluate(tree).accuracy == 1


@cases
def test_an_ensemble_compares_exactly(case):
    model = build_training(case).dm.boosting_fit("y", n_trees=2, min_leaf=1, row_fraction=1.0)
    new = case.new.to_frame()
    assert_outputs(new.dm.predict(model)["prediction"], list("abbc"), case)
    assert_outputs(new.select(model.expr())["prediction"], list("abbc"), case)


@numeric_cases
@pytest.mark.parametrize("step", ["zscore", "minmax", "impute", "compact"])
def test_a_tree_after_a_step_compares_exactly(case, step):
    recipe = {"impute": pdm.Recipe().impute("x", "mode"), "compact": pdm.Recipe().compact()}.get(step)
    recipe = pdm.Recipe().normalize("x", step) if recipe is None else recipe
    pipeline = recipe.tree_fit("y", algorithm="c45").fit(build_training(case))
    assert_outputs(case.new.to_frame().dm.predict(pipeline)["prediction"], list("abcc"), case)


@cases
@pytest.mark.parametrize("method", ["linear_fit", "bayes_fit", "knn_fit"])
def test_other_models_use_the_units_of_training(case, method):
    model = getattr(build_training(case).dm, method)("y")
    new, expected = case.new[1:3].to_frame(), case.train.to_frame().dm.predict(model)["prediction"][1]
    assert new.dm.predict(model)["prediction"][0] == expected
    new = case.new.to_frame()
    assert new.dm.predict(model)["prediction"].equals(new.select(model.expr()).to_series())


@cases
def test_only_an_equal_value_matches_a_level(case):
    field = Field("x", case.train.dtype, "nominal")
    codes = case.new.to_frame().select(
        field.read_column(case.new.dtype).to_category_codes(case.train),
        late=field.read_column().to_category_codes(case.train),
    )
    assert codes["x"].to_list() == codes["late"].to_list() == [None, 1, None, None]


@cases
def test_drift_counts_values_out_of_range(case):
    report = case.new.to_frame().dm.drift(build_training(case).dm.tree_fit("y", algorithm="cart"))
    assert report.filter(feature="x")["out_of_range"].item() == (2 - case.new.null_count()) / 4


@cases
def test_bins_compare_exactly(case):
    pipeline = pdm.Recipe().bin_equal_width("x", 2).fit(case.train.to_frame())
    expected = [0, 0, int(case.train[2] != 300), 1]
    assert_outputs(pipeline.transform(case.new.to_frame())["x"], expected, case)


@cases
@pytest.mark.parametrize("output", ["mean", "median", "boundary"])
def test_smoothing_gives_the_value_of_the_bin(case, output):
    pipeline = pdm.Recipe().bin_equal_depth("x", 3, output=output).fit(case.train.to_frame())
    expected = pipeline.transform(case.train.to_frame())["x"].gather([0, 1, 2, 2])
    assert_outputs(pipeline.transform(case.new.to_frame())["x"], expected, case)


@cases
@pytest.mark.parametrize("strategy", ["mode", "median", "by_group", "model"])
def test_imputation_keeps_present_values(case, strategy):
    train, new = (
        build_training(case),
        pl.DataFrame({"x": case.new.clone().extend_constant(None, 1), "y": "b"}),
    )
    recipe = {
        "by_group": lambda: pdm.Recipe().impute("x", "mode", by="y"),
        "model": lambda: pdm.Recipe().impute_model("x"),
    }.get(strategy, lambda: pdm.Recipe().impute("x", strategy))()
    try:
        filled = recipe.fit(train).transform(new)["x"]
    except pdm.DataError as error:
        assert "Float64 would change" in str(error)
        return
    assert filled.null_count() == 0
    assert_unchanged(filled[:4].set(case.new.is_null(), None) if case.new.has_nulls() else filled[:4], case)


@cases
def test_clipping_keeps_values_inside_the_fences(case):
    train, new = build_training(case), case.new.to_frame()
    clipped = pdm.Recipe().outliers("x", action="clip").fit(train).transform(new)["x"]
    assert clipped[1:3].cast(case.new.dtype).equals(case.new[1:3])
    flags = pdm.Recipe().outliers("x").fit(train).transform(new)["x_outlier"]
    assert flags[1:3].to_list() == [False, False]


@cases
def test_derive_keeps_values(case):
    pipeline = pdm.Recipe().derive(copy="x").fit(case.train.to_frame())
    assert_unchanged(pipeline.transform(case.new.to_frame())["copy"], case)


@pytest.mark.parametrize(
    ("trained", "new"),
    [
        (pl.Datetime("us", "Asia/Tokyo"), pl.Datetime("us")),
        (pl.Datetime("us"), pl.Datetime("us", "UTC")),
        (pl.Datetime("us", "Asia/Tokyo"), pl.Date),
    ],
)
def test_zoned_against_naive_raises(trained, new):
    train = pl.DataFrame({"x": MIDNIGHTS, "y": LABELS}).cast({"x": trained})
    frame, tree = train.cast({"x": new}), train.dm.tree_fit("y", algorithm="cart")
    for operation in (
        lambda: frame.dm.predict(tree),
        lambda: frame.dm.evaluate(tree),
        lambda: frame.dm.drift(tree),
        lambda: frame.select(tree.expr()),
        lambda: frame.select(train.dm.linear_fit("y").expr()),
        lambda: pdm.Recipe().impute("x", "mode").fit(train).transform(frame),
    ):
        with pytest.raises(pdm.DtypeError, match=r"column 'x'.*replace_time_zone"):
            operation()


@numeric_cases
@pytest.mark.parametrize(
    "add_step",
    [
        lambda recipe: recipe.normalize("x", "zscore"),
        lambda recipe: recipe.pca(["x", "z"], 1),
        lambda recipe: recipe.smooth_regression("z", on="x"),
    ],
)
def test_arithmetic_steps_give_an_equal_value_the_same_output(case, add_step):
    train = case.train.to_frame().with_columns(z=pl.Series([1.0, 2.0, 4.0]))
    pipeline = add_step(pdm.Recipe()).fit(train)
    actual = pipeline.transform(case.new.to_frame().with_columns(z=2.0))[1].cast(pl.Float64)
    assert actual.row(0) == pytest.approx(pipeline.transform(train)[1].cast(pl.Float64).row(0), abs=1e-3)


@numeric_cases
def test_a_missing_code_matches_only_an_equal_value(case):
    code = case.train[1] if case.train.dtype.is_integer() else round(float(case.train[1]), 6)
    code = case.new[1] if case.new.dtype == pl.Float64 else code
    cleaned = pdm.Recipe().clean_values("x", missing=code).fit(case.train.to_frame()).transform(case.new.to_frame())
    assert cleaned["x"].equals(case.new.clone().scatter(1, None))


@cases
def test_named_ranges_compare_exactly(case):
    pipeline = pdm.Recipe().generalize("x", {"low": case.train[1], "high": None}).fit(case.train.to_frame())
    assert_outputs(pipeline.transform(case.new.to_frame())["x"], ["low", "low", "high", "high"], case)


@cases
def test_clusters_use_the_units_of_training(case):
    model, new = build_training(case).dm.kmeans_fit(k=3, features="x"), case.new[1:2].to_frame()
    expected = case.train.to_frame().dm.predict(model)["prediction"][1]
    assert new.dm.predict(model)["prediction"].item() == new.select(model.expr()).item() == expected


@pytest.mark.parametrize("case", [case for case in CASES if case.values[0].train.dtype.is_integer()])
def test_labels_match_classes_of_another_dtype(case):
    tree = build_training(case).dm.tree_fit("x", task="classify", algorithm="cart")
    assert pl.DataFrame({"x": case.new[1:3], "y": "b"}).dm.evaluate(tree).accuracy == 0.5


@pytest.mark.parametrize(
    ("train", "new"),
    [
        (pl.Series([datetime(9999, 1, 1)]), pl.Series([datetime(2020, 1, 1), None], dtype=pl.Datetime("ns"))),
        (pl.Series([Decimal("0.01")]), pl.Series([Decimal(10**37), None])),
    ],
)
def test_a_fill_that_no_dtype_holds_with_the_new_values_raises(train, new):
    with pytest.raises(pdm.DataError):
        pdm.Recipe().impute("x", "mode").fit(train.to_frame("x")).transform(new.to_frame("x"))
