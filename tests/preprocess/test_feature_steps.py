"""Date parts, rare levels, target encoding, balancing, indicators, monotonic bins and bin summaries."""

from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.preprocessing import TargetEncoder

import polars_dm as pdm
from tests.sql.databases import AVAILABLE_DIALECTS, assert_sql_agrees, assert_step_agrees
from tests.sql.test_random_recipes import AMOUNT, CITY, NEW, add_classes
from tests.support import PartitionedSource, save_and_load

RECIPE = pdm.Recipe()


def make_level_frame(level_count, row_count, signal):
    generator = np.random.default_rng(0)
    codes = generator.integers(0, level_count, row_count)
    rates = 1 / (1 + np.exp(-signal * generator.normal(size=level_count)))
    frame = pl.DataFrame({"code": codes, "x": generator.normal(size=row_count)})
    return frame.select("x", level=pl.format("level {}", "code"), y=generator.random(row_count) < rates[codes])


def make_imbalanced_frame(row_count=8_000):
    generator = np.random.default_rng(1)
    x = generator.normal(size=row_count)
    return pl.DataFrame({"x": x, "y": np.where(generator.random(row_count) < 1 / (1 + np.exp(3 - x)), "bad", "good")})


def test_date_parts_equal_the_standard_library():
    instants = [datetime(2020, 12, 31, 22, tzinfo=UTC) + timedelta(hours=173 * index) for index in range(60)]
    parts = ["year", "month", "day", "weekday", "week", "hour"]
    result = pl.DataFrame({"t": instants}).dm.extract_date_parts("t", parts, time_zone="Europe/Oslo").drop("t")
    local = [instant.astimezone(ZoneInfo("Europe/Oslo")) for instant in instants]
    assert result.rows() == [(t.year, t.month, t.day, t.isoweekday(), t.isocalendar().week, t.hour) for t in local]


@pytest.mark.parametrize("dtype", [pl.Datetime("ms"), pl.Datetime("us", "America/New_York"), pl.Date])
def test_date_parts_equal_polars_over_millennia(dtype):
    ticks = np.random.default_rng(0).integers(-(10**14), 10**14, 20_000)
    frame = pl.DataFrame({"t": [*ticks.tolist(), None]}).cast(pl.Datetime("ms")).cast(dtype)
    parts = ["year", "quarter", "month", "week", "day", "weekday", "ordinal_day"]
    parts += ["hour", "minute", "second"] * (dtype != pl.Date)
    expected = frame.with_columns(getattr(pl.col("t").dt, part)().cast(pl.Int32).alias(f"t_{part}") for part in parts)
    assert_frame_equal(frame.dm.extract_date_parts("t", parts), expected)


def test_date_parts_follow_the_training_dtype():
    frame = pl.DataFrame({"d": [date(2024, 1, 2)], "t": [time(5)], "z": [datetime(2024, 1, 2, 23, tzinfo=UTC)]})
    pipeline = RECIPE.extract_date_parts(parts=["day", "hour"]).fit(frame)
    converted = frame.with_columns(pl.col("z").dt.convert_time_zone("Asia/Tokyo"))
    expected = {"d_day": 2, "t_hour": 5, "z_day": 2, "z_hour": 23}
    assert pipeline.transform(converted).drop(frame.columns).to_dicts() == [expected]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda dm: dm.extract_date_parts("day", "hour"), "is Date"),
        (lambda dm: dm.extract_date_parts("day", "era"), "parts must be"),
        (lambda dm: dm.extract_date_parts("day", time_zone="Mars"), "time_zone must be"),
        (lambda dm: dm.extract_date_parts("instant", time_zone="UTC"), "has no time zone"),
        (lambda dm: dm.drop_columns("absent"), "no column 'absent'"),
        (lambda dm: dm.encode_target(CITY, "y"), "positive must be one of the 3 classes"),
        (lambda dm: dm.encode_target(CITY), "target must be"),
        (lambda dm: dm.summarize_bins("y", positive="absent"), "positive must be"),
        (lambda dm: dm.entropy_split("count", "y", monotonic=True), "needs two classes"),
        (lambda dm: dm.balance_classes("y", ratio=0.5), "ratio must be"),
        (lambda dm: dm.balance_classes("single"), "fractions"),
        (lambda dm: dm.impute("count", indicator=True).dm.impute("count", indicator=True), "overwrite"),
    ],
)
def test_invalid_input_is_named(call, message):
    with pytest.raises(pdm.DmError, match=message):
        call(add_classes(3).dm)


def test_unseen_levels_join_the_rare_ones():
    pipeline = RECIPE.group_rare_levels(min_count=2).fit(pl.DataFrame({"c": ["a", "a", "b", None]}))
    assert pipeline.transform(pl.DataFrame({"c": ["a", "b", "z", None]}))["c"].to_list() == [
        "a",
        "other",
        "other",
        None,
    ]


@pytest.mark.parametrize("target", ["x", "y"])
def test_level_means_equal_scikit_learn(target):
    frame = make_level_frame(30, 500, 1.0)
    expected = TargetEncoder(smooth=7.0).fit(frame[["level"]].to_numpy(), frame[target].to_numpy())
    actual = RECIPE.encode_target("level", target, smoothing=7).fit(frame).transform(frame)["level"]
    np.testing.assert_allclose(actual, expected.transform(frame[["level"]].to_numpy())[:, 0], atol=1e-12)


def test_a_training_row_is_not_encoded_by_its_own_label():
    frame = pl.DataFrame({"level": ["a", None] * 20, "y": np.arange(40.0)})
    # Row 0 changes, and the overall mean stays the same.
    changed = frame.with_columns(frame["y"].clone().scatter([0, 1], [100.0, -99.0]))
    before, after = (rows.dm.encode_target("level", "y", smoothing=1)["level"] for rows in (frame, changed))
    assert before[0] == pytest.approx(after[0])
    assert (before - after).abs().max() > 1


@pytest.mark.parametrize("method", ["mean", "woe"])
def test_target_encoding_finds_signal_and_no_noise(method):
    recipe = RECIPE.encode_target("level", "y", method).linear_fit("y")
    noise, signal = make_level_frame(10_000, 20_000, 0.0), make_level_frame(1_000, 20_000, 1.5)
    assert noise.dm.cross_validate(recipe, 3).summary()["roc_auc"].item() == pytest.approx(0.5, abs=0.02)
    assert signal.dm.cross_validate(recipe, 3).summary()["roc_auc"].item() > 0.75
    assert abs(noise.dm.encode_target("level", "y", method).select(pl.corr("level", "y")).item()) < 0.03


def test_inline_target_encoding_invalidates_later_validation():
    with pytest.raises(pdm.ColumnError, match="leak"):
        make_level_frame(5, 50, 1.0).dm.encode_target("level", "y").dm.cross_validate(RECIPE.bayes_fit("y"))


def test_an_indicator_of_the_target_is_no_feature():
    with pytest.raises(pdm.ColumnError, match=r"leak.*y_missing"):
        RECIPE.impute("y", "mode", indicator=True).bayes_fit("y").fit(make_level_frame(5, 50, 1.0))


@pytest.mark.parametrize(
    ("method", "ratio", "expected"),
    [("undersample", 1, [2, 2, 2]), ("undersample", 3, [6, 4, 2]), ("oversample", 2, [10, 5, 5])],
)
def test_balanced_class_sizes(method, ratio, expected):
    frame = pl.DataFrame({"y": [*"a" * 10, *"b" * 4, *"cc", None]}).with_row_index()
    result = frame.dm.balance_classes("y", method, ratio=ratio)
    assert result.group_by("y").len().sort("y")["len"].to_list() == expected
    assert result["index"].n_unique() == min(sum(expected), 16)


@pytest.mark.parametrize("method", ["undersample", "oversample"])
def test_balanced_probabilities_have_the_true_prior(method, tmp_path):
    frame = make_imbalanced_frame()
    pipeline = save_and_load(RECIPE.balance_classes("y", method).linear_fit("y").fit(frame), tmp_path)
    corrected, raw = (
        frame.dm.predict(model, proba=True)["prediction_proba_bad"] for model in (pipeline, pipeline.model)
    )
    assert np.abs(corrected - 1 / (1 + np.exp(3 - frame["x"].to_numpy()))).mean() < 0.01
    assert raw.mean() > 0.3
    assert pipeline.transform(frame).height == frame.height


def test_balancing_before_the_classes_are_defined_is_an_error():
    recipe = RECIPE.balance_classes("y").clean_values("y", mapping={"bad": "late"}).bayes_fit("y")
    with pytest.raises(pdm.OptionError, match="cannot be corrected"):
        recipe.fit(make_imbalanced_frame(200))


@pytest.mark.parametrize("sign", [1, -1])
def test_monotonic_bins_merge_the_violators(sign):
    rates = np.repeat([0.1, 0.6, 0.3, 0.9], 500)
    frame = pl.DataFrame({"x": sign * (np.arange(2000) // 500), "y": np.random.default_rng(0).random(2000) < rates})
    assert frame.dm.entropy_split("x", "y")["x"].n_unique() == 4
    summary = frame.dm.entropy_split("x", "y", monotonic=True).dm.summarize_bins("y")
    assert summary["rows"].to_list() == [500, 1000, 500]
    assert summary["event_rate"].is_sorted(descending=sign < 0)


def test_bin_summary_equals_a_direct_computation():
    frame = add_classes(2).with_columns(empty=pl.lit(None, pl.Float64))
    summary = frame.dm.summarize_bins("y", bins=3)
    assert_frame_equal(pdm.dm(PartitionedSource(frame)).summarize_bins("y", bins=3).collect(), summary)
    assert summary.group_by("feature").agg(pl.sum("rows"))["rows"].to_list() == [frame.height] * (frame.width - 1)
    event = pl.col("y") == "it's"
    counts = frame.group_by("size").agg(event.sum(), other=(~event).sum()).sort("size", nulls_last=True)
    events, others = (counts[name] / counts[name].sum() for name in ("y", "other"))
    actual = summary.filter(feature="size")
    assert actual["bin"].to_list() == ["S", "M", "L", None]
    np.testing.assert_allclose(actual["woe"], (events / others).log())
    np.testing.assert_allclose(actual["information_value"], (events - others) * (events / others).log())


def test_rules_are_stated_on_the_raw_columns():
    frame = pl.DataFrame({"c": [*"aaaabbbbcd"] * 20, "x": [1.0, None] * 100})
    by_level, by_missing = frame.with_columns(y=pl.col("c") == "a"), frame.with_columns(y=pl.col("x").is_null())
    for recipe in (RECIPE.encode_target("c", "y"), RECIPE.group_rare_levels(min_count=30)):
        rules = recipe.tree_fit("y", "c", algorithm="cart").fit(by_level).rules()
        assert "'a'" in rules.filter("prediction")["rule"].item().replace('"', "'").replace("= a", "'a'")
    rules = RECIPE.impute("x", indicator=True).tree_fit("y", "x_missing").fit(by_missing).rules()
    assert rules.filter("prediction")["rule"].item() == "x is missing"


@pytest.mark.parametrize("dialect", AVAILABLE_DIALECTS)
def test_sql_and_expression_agree_with_predict(dialect):
    recipe = (
        RECIPE.extract_date_parts(["day", "instant"], ["year", "week", "weekday", "hour"])
        .impute([AMOUNT, "count"], indicator=True)
        .group_rare_levels(CITY, min_count=12, suffix=" grouped")
        .encode_target([CITY, "size", "flag"], "y", "woe", positive="c")
    )
    train = add_classes(3)
    assert_step_agrees(dialect, recipe.fit(train), NEW)
    train = pl.concat([train, train.filter(y="c")])
    pipeline = recipe.drop_columns(["day", "instant"]).balance_classes("y").bayes_fit("y").fit(train)
    assert_sql_agrees(dialect, pipeline, NEW, proba=True)
    assert NEW.select(pipeline.expr()).equals(NEW.dm.predict(pipeline).select("prediction"))
