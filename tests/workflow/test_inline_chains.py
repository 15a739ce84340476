"""The lineage of frames that `dm` methods return."""

import gc
import weakref

import polars as pl
import polars.selectors as cs
import pytest
from polars.testing import assert_frame_equal

import polars_dm as pdm
from polars_dm.api.namespaces import ExprNamespace, FrameNamespace
from tests.support import list_plan_violations, save_and_load, track_reads
from tests.workflow.test_recipe_target import make_noise

NOISE = make_noise(0, "classify").drop_nulls("y")
RAW = pl.DataFrame({"x": range(1000, 9000, 40)}).with_columns(y=pl.col("x") > 5000, z=pl.col("x") % 7)
both_frame_types = pytest.mark.parametrize("convert", [pl.DataFrame.clone, pl.DataFrame.lazy])
BAYES = pdm.Recipe().bayes_fit("y")

SUPERVISED_STEPS = {
    "impute_class_mean": lambda frame: frame.dm.impute_class_mean("a", "y"),
    "entropy_split": lambda frame: frame.dm.entropy_split("a", "y"),
    "select_features": lambda frame: frame.dm.select_features("y", method="rank", k=1),
    "impute": lambda frame: frame.dm.impute("a", by="y"),
    "impute_model": lambda frame: frame.dm.impute_model("a", model="bayes"),
    "smooth_regression": lambda frame: frame.dm.smooth_regression("a", "y"),
    "outliers": lambda frame: frame.dm.outliers("a", "regression", on="y", action="clip"),
    "derive": lambda frame: frame.dm.derive(c="y + b").dm.pca(["b", "c"]),
}


@both_frame_types
@pytest.mark.parametrize("step", SUPERVISED_STEPS)
def test_a_supervised_step_invalidates_later_validation(step, convert):
    prepared = SUPERVISED_STEPS[step](convert(NOISE)).dm.normalize(cs.float())
    expected = rf"computed from 'y'.*Recipe\(\)\.{step}\(.*\.normalize\(.*\.bayes_fit\('y'\)$"
    with pytest.raises(pdm.ColumnError, match=f"cross_validate: .*{expected}"):
        prepared.dm.cross_validate(BAYES, 2)
    train, test = prepared.dm.train_test_split()
    for model, part in ((train.dm.bayes_fit("y"), test), (BAYES.fit(train), train)):
        with pytest.raises(pdm.ColumnError, match=f"evaluate: .*{expected}"):
            part.dm.evaluate(model)


def test_the_printed_recipe_runs_and_scores_at_chance():
    prepared = NOISE.dm.impute_class_mean(cs.float(), "y").dm.bin_equal_depth(["a", pl.col("b")], bins=4)
    assert prepared.dm.evaluate(prepared.dm.bayes_fit("y")).accuracy > 0.6
    with pytest.raises(pdm.ColumnError) as caught:
        prepared.dm.cross_validate(BAYES)
    recipe = eval(str(caught.value).rpartition(": ")[2])
    assert NOISE.dm.cross_validate(recipe, 3).accuracy < 0.6


def test_chains_without_a_leak_are_accepted():
    leaking = NOISE.dm.impute_class_mean(["a", "b"], "y")
    without_feature = pdm.Recipe().impute("a").bayes_fit("y", exclude="a")
    assert leaking.dm.cross_validate(without_feature, 2).rows == NOISE.height
    assert NOISE.dm.impute(by="g").dm.cross_validate(BAYES, 2).rows == NOISE.height
    train, test = leaking.dm.train_test_split()
    assert test.dm.evaluate(without_feature.fit(train)).rows == test.height


def test_after_a_split_only_the_test_set_must_not_be_supervised():
    train, test = (part.dm.impute_class_mean("a", "y") for part in NOISE.dm.train_test_split())
    model = train.dm.bayes_fit("y")
    assert train.dm.evaluate(model).rows == train.height
    with pytest.raises(pdm.ColumnError, match="leak"):
        test.dm.predict(model).dm.evaluate(model)


@both_frame_types
def test_lineage_stays_on_the_result_and_makes_no_reference_cycle(convert):
    frame = convert(NOISE)
    gc.disable()
    try:
        result = weakref.ref(frame.dm.impute_class_mean("a", "y").dm.drop_redundant())
        assert result() is None
    finally:
        gc.enable()
    assert frame.dm.cross_validate(BAYES, 2).rows == NOISE.height


def test_mutation_in_place_resets_only_the_replaced_columns():
    prepared = NOISE.dm.impute_class_mean("a", "y")
    prepared.insert_column(4, NOISE["b"].alias("c")).extend(prepared.clone())
    with pytest.raises(pdm.ColumnError, match="leak"):
        prepared.dm.cross_validate(BAYES, 2)
    prepared = NOISE.dm.impute_class_mean("a", "y")
    prepared.replace_column(0, NOISE["a"])
    assert prepared.dm.cross_validate(BAYES, 2).rows == NOISE.height


RESCALING_STEPS = {
    "normalize": lambda frame: frame.dm.normalize("x"),
    "bin_equal_depth": lambda frame: frame.dm.bin_equal_depth("x", 4).dm.impute("x", "mode"),
    "bin_equal_width": lambda frame: frame.dm.bin_equal_width("x", 2, labels=["low", "high"]),
    "generalize": lambda frame: frame.dm.generalize("x", {"low": 5000, "high": None}),
}


@pytest.mark.parametrize("fit", [lambda frame: frame.dm.bayes_fit("y"), BAYES.fit])
@pytest.mark.parametrize("step", RESCALING_STEPS)
def test_raw_input_to_a_model_of_prepared_features_is_an_error(step, fit, tmp_path):
    prepared = RESCALING_STEPS[step](RAW)
    model = save_and_load(fit(RESCALING_STEPS[step](RAW.lazy())), tmp_path)
    expected = rf"column 'x' was scaled or binned.*Recipe\(\)\.{step}\('x'.*\.bayes_fit\('y'\)"
    for frame in (RAW, RAW.head(1), RAW.lazy()):
        with pytest.raises(pdm.DmError, match=f"evaluate: {expected}"):
            frame.dm.evaluate(model)
        with pytest.raises((pdm.DmError, pl.exceptions.PolarsError), match=f"predict: {expected}"):
            frame.dm.predict(model).lazy().filter("prediction").select("z").collect()
    assert prepared.dm.evaluate(model).accuracy > 0.95
    assert_frame_equal(prepared.lazy().dm.predict(model).collect(), prepared.dm.predict(model))


@pytest.mark.parametrize("values", [[], [None], [1.3], [25.0], [-1.0, 2.0, 3.0], [0.5] * 30 + [5000.0] * 9])
def test_outlying_prepared_rows_are_accepted(values):
    model = RAW.dm.normalize("x").dm.bayes_fit("y", "x")
    frame = pl.DataFrame({"x": values}, schema={"x": pl.Float64})
    assert_frame_equal(frame.lazy().dm.predict(model).collect(), frame.dm.predict(model))


def test_the_lazy_check_reads_nothing_at_the_call_and_streams(tmp_path):
    prepared = RAW.dm.normalize("x")
    model = prepared.dm.bayes_fit("y")
    query, reads = track_reads(prepared)
    query.dm.predict(model)
    assert not reads
    prepared.write_parquet(tmp_path / "rows.parquet")
    for query in (prepared.lazy(), pl.scan_parquet(tmp_path / "rows.parquet")):
        assert not list_plan_violations(query.dm.predict(model))


def test_the_check_reads_a_one_shot_stream_once():
    prepared = RAW.dm.normalize("x")
    model = prepared.dm.bayes_fit("y")
    query = pl.scan_arrow_c_stream(prepared.to_arrow().to_reader()).dm.predict(model)
    assert query.filter(pl.col("z") >= 0).collect().height == RAW.height
    with pytest.raises(pdm.DataError, match="scaled or binned"):
        pl.scan_arrow_c_stream(RAW.to_arrow().to_reader()).dm.evaluate(model)


def test_a_partitioned_source_carries_lineage_and_is_checked(tmp_path):
    from distributed import Client

    RAW.write_parquet(tmp_path / "raw.parquet")
    with Client(processes=False, host="127.0.0.1", protocol="tcp", dashboard_address=None) as client:
        shards = pdm.Shards([tmp_path / "raw.parquet"], client)
        prepared = pdm.dm(shards).normalize("x")
        model = pdm.dm(prepared).bayes_fit("y")
        assert pdm.dm(prepared).evaluate(model).accuracy > 0.95
        with pytest.raises(pdm.DataError, match="scaled or binned"):
            pdm.dm(shards).predict(model).sink_parquet(tmp_path / "scored")
        assert pdm.dm(pdm.dm(prepared).impute("y", "mode")).evaluate(model).rows == RAW.height
        smoothed = pdm.dm(shards).bin_equal_width("x", 2, output="mean")
        with pytest.raises(pdm.ColumnError, match="replaced values of 'x'"):
            pdm.dm(smoothed).evaluate(RAW.dm.linear_fit("x", "z", task="regress"))


def test_raw_fractions_and_raw_labels_are_detected():
    rates = RAW.with_columns(pl.col("x") / 10_000)
    with pytest.raises(pdm.DataError, match="prepared integers 0 to 3"):
        rates.dm.predict(rates.dm.bin_equal_depth("x", 4).dm.bayes_fit("y"))
    model = RAW.dm.normalize("x").dm.linear_fit("x", "z", task="regress")
    assert RAW.dm.predict(model).height == RAW.height
    with pytest.raises(pdm.DataError, match="evaluate: column 'x'"):
        RAW.dm.evaluate(model)


@pytest.mark.parametrize("namespace", [FrameNamespace(RAW), ExprNamespace(pl.col("x")), pdm.Recipe()])
def test_a_misspelt_keyword_names_the_public_method(namespace):
    for name in (name for name in dir(namespace) if not name.startswith("_") and name != "derive"):
        with pytest.raises(TypeError, match=rf"^(Recipe\.)?{name}\(\) got an unexpected keyword argument"):
            getattr(namespace, name)(colunms="x")


@both_frame_types
def test_sampling_with_replacement_invalidates_later_validation(convert):
    sampled = convert(NOISE).dm.sample(fraction=2.0, with_replacement=True).dm.impute("a")
    expected = r"copies of a row.*Recipe\(\)\.sample\(.*\.bayes_fit\('y'\)$"
    with pytest.raises(pdm.DataError, match=f"cross_validate: .*{expected}"):
        sampled.dm.cross_validate(BAYES, 2)
    train, test = sampled.dm.train_test_split(stratify="y")
    for held_out in (test, test.dm.train_test_split(key="b")[1]):
        with pytest.raises(pdm.DataError, match=f"evaluate: .*{expected}"):
            held_out.dm.evaluate(train.dm.bayes_fit("y"))


def test_sampling_that_keeps_copies_on_one_side_is_accepted():
    sampled = NOISE.dm.sample(400, with_replacement=True)
    assert sampled.dm.cross_validate(BAYES, 2, key="b").rows == sampled.dm.cross_validate(BAYES, "g").rows == 400
    assert NOISE.dm.sample(100).dm.cross_validate(BAYES, 2).rows == 100
    for train, test in (
        sampled.dm.train_test_split(key="b"),
        sampled.dm.train_test_split(order_by="b"),
        [side.dm.sample(400, with_replacement=True) for side in NOISE.dm.train_test_split()],
    ):
        assert test.dm.evaluate(BAYES.fit(train)).rows == test.height


AMOUNTS = pl.DataFrame({"x": range(100), "y": [None, 10_000, *range(98)]})
REGRESSION = pdm.Recipe().linear_fit("y", "x", task="regress")
ESTIMATING_STEPS = {
    "impute": lambda dm: dm.impute(),
    "impute_model": lambda dm: dm.impute_model("y", features="x"),
    "outliers": lambda dm: dm.outliers("y", action="clip"),
    "smooth_regression": lambda dm: dm.smooth_regression("y", "x"),
    "bin_equal_depth": lambda dm: dm.bin_equal_depth("y", 4, output="mean"),
}


@both_frame_types
@pytest.mark.parametrize("step", ESTIMATING_STEPS)
def test_estimated_labels_are_not_evaluated(step, convert):
    # `x` may predict the estimates, so the model uses a feature that is unrelated to them.
    frame = convert(AMOUNTS.with_columns(z=pl.col("x") % 7))
    prepared = ESTIMATING_STEPS[step](frame.dm).dm.normalize("y")
    recipe = pdm.Recipe().linear_fit("y", "z", task="regress")
    expected = rf"{step} replaced values of 'y'.*Recipe\(\)\.{step}\(.*\.linear_fit\('y'"
    with pytest.raises(pdm.ColumnError, match=f"cross_validate: {expected}"):
        prepared.dm.cross_validate(recipe, 2)
    train, test = prepared.dm.train_test_split()
    for labeled in (test, prepared):
        with pytest.raises(pdm.ColumnError, match=f"evaluate: {expected}"):
            labeled.dm.evaluate(recipe.fit(train))


@both_frame_types
def test_a_target_that_derives_from_estimates_is_not_evaluated(convert):
    imputed = convert(AMOUNTS).dm.impute("y")
    for frame, recipe in ((imputed.dm.derive(t="y > 50"), pdm.Recipe()), (imputed, pdm.Recipe().derive(t="y > 50"))):
        recipe = recipe.bayes_fit("t", "x")
        with pytest.raises(pdm.ColumnError, match="impute replaced values of 'y'"):
            frame.dm.cross_validate(recipe, 2)
        with pytest.raises(pdm.ColumnError, match="impute replaced values of 'y'"):
            frame.dm.evaluate(recipe.fit(frame))


@both_frame_types
def test_steps_that_estimate_no_label_are_accepted(convert):
    complete = convert(AMOUNTS[2:].with_columns(x=pl.when(pl.col("x") % 9 > 0).then("x")))
    assert complete.dm.impute(None, "mean").dm.outliers(action="clip").dm.cross_validate(REGRESSION, 2).rows == 98
    frame = convert(AMOUNTS)
    assert frame.dm.impute("y", suffix="_filled").dm.outliers("y").dm.cross_validate(REGRESSION, 2).rows == 99
    binned = frame.dm.bin_equal_depth("y", 2, output="median").dm.derive(y="y > 50")
    assert binned.dm.cross_validate(BAYES, 2).rows == 99
    assert frame.dm.evaluate(REGRESSION.fit(frame.dm.impute())).rows == 99


@pytest.mark.parametrize("match", [None, {"a": "other_a", "y": "other_y"}])
def test_integrate_keeps_the_lineage_of_the_other_table(match):
    left = NOISE.with_row_index("id")
    other = left.select("id", "a", "y").rename(match or {})
    other = other.dm.impute_class_mean(*other.columns[1:])
    with pytest.raises(pdm.ColumnError, match="leak"):
        left.dm.integrate(other, "id", match=match).dm.cross_validate(BAYES, 2)
