"""The fast paths for DataFrames against the queries that they replace, and the number of runs of a query."""

import math
from datetime import date, timedelta

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal

import polars_dm as pdm
from polars_dm.core import storage
from polars_dm.core.hashing import build_row_hash, hash_rows
from polars_dm.core.polars_compat import is_plain_scan
from polars_dm.models.tree.model import Tree
from tests.support import track_reads


def make_rows(seed, row_count=400, *, has_missing=True):
    rng = np.random.default_rng(seed)
    x, codes = rng.normal(size=row_count), rng.integers(0, 6, (4, row_count))
    features = pl.DataFrame(
        {
            "float": x,
            "dirty": rng.choice([1.5, 49.0, -0.0, math.inf, -math.inf, *[math.nan] * has_missing], row_count),
            "narrow": rng.random(row_count).round(1).astype(np.float32),
            "constant": np.full(row_count, 0.1),
            "integer": codes[0] * 7,
            "wide": codes[1] + 2**60,
            "string": [f"level {code + seed}" for code in codes[2]],
            "enum": pl.Series(list("abcdef"), dtype=pl.Enum(list("abcdef"))).gather(codes[3]),
            "flag": x > 0.5,
            "date": [date(2020, 1, 1) + timedelta(int(code)) for code in codes[1]],
        }
    )
    if has_missing:
        features = features.select(
            pl.when(pl.Series(rng.random(row_count) > 0.1)).then(name).alias(name) for name in features.columns
        )
    return features.with_columns(y=((x > 0) + (codes > 2).sum(axis=0) + (rng.random(row_count) < 0.2)) % 3)


NUMBERS = ["float", "dirty", "narrow", "constant", "integer"]
RECIPES = {
    "minmax": pdm.Recipe().normalize([*NUMBERS, "wide"], "minmax"),
    "zscore": pdm.Recipe().normalize([*NUMBERS, "wide"], "zscore", suffix="_z"),
    "mean": pdm.Recipe().impute([*NUMBERS, "date"], "mean"),
    "median": pdm.Recipe().impute(NUMBERS, "median", suffix="_filled"),
    "mode": pdm.Recipe().impute(None, "mode"),
    "by": pdm.Recipe().impute(NUMBERS, "mean", by="string"),
    "class mean": pdm.Recipe().impute_class_mean([*NUMBERS, "string"], "y"),
    "equal depth": pdm.Recipe().bin_equal_depth([*NUMBERS, "wide", "date"], 4),
    "equal width": pdm.Recipe().bin_equal_width([*NUMBERS, "wide", "date"], 7),
    "interval": pdm.Recipe().bin_equal_width(NUMBERS, 3, output="interval"),
    "boundary": pdm.Recipe().bin_equal_depth(NUMBERS, 3, output="boundary"),
}


@pytest.mark.parametrize("name", RECIPES)
def test_a_dataframe_is_transformed_exactly_as_a_lazy_frame(name):
    pipeline, rows = RECIPES[name].fit(make_rows(0)), make_rows(1)
    for frame in (rows, rows[:1], rows[:0], pl.concat(rows.iter_slices(150)), rows.cast({"float": pl.Float32})):
        for use_target in (False, True):
            expected = pipeline.transform(frame.lazy(), use_target=use_target).collect()
            assert_frame_equal(pipeline.transform(frame, use_target=use_target), expected, check_exact=True)
    assert_frame_equal(rows, make_rows(1))


@pytest.mark.parametrize("name", RECIPES)
def test_a_dataframe_is_fitted_as_a_lazy_frame(name):
    rows = make_rows(0)
    eager, lazy = (RECIPES[name].fit(frame).transform(rows, use_target=True) for frame in (rows, rows.lazy()))
    assert_frame_equal(eager, lazy, rel_tol=1e-12, abs_tol=1e-12)


@pytest.mark.parametrize("row_count", [3, 5_000])
def test_the_mean_of_equal_values_is_exact(row_count):
    frame = pl.DataFrame({"x": [None] * 2_000 + [math.nan] + [0.1] * row_count, "y": 0})
    for data in (frame, frame.lazy()):
        for filled in (data.dm.impute("x", "mean"), data.dm.impute_class_mean("x", "y")):
            assert filled.lazy().collect()["x"].unique().to_list() == [0.1]


@pytest.mark.parametrize("method", ["minmax", "zscore"])
@pytest.mark.parametrize("magnitude", [5e-324, 1e-200, 1.0, 1e200, 1.7e308])
def test_inline_scaling_handles_every_magnitude_within_groups(method, magnitude):
    frame = pl.DataFrame({"x": [-magnitude, magnitude, math.inf, math.nan, 1, 3], "group": [0, 0, 0, 0, 1, 1]})
    low = 0 if method == "minmax" else -1
    for data in (frame, frame.lazy()):
        scaled = data.select(pl.col("x").dm.normalize(method).over("group")).lazy().collect()
        assert scaled["x"].to_list() == [low, 1, math.inf, None, low, 1]


@pytest.mark.parametrize(
    "options",
    [
        {"algorithm": "cart"},
        {"algorithm": "c45"},
        {"algorithm": "id3"},
        {"prune": None},
        {"algorithm": "cart", "task": "regress"},
        {"algorithm": "cart", "nominal": "integer"},
    ],
    ids=str,
)
def test_a_small_batch_is_predicted_exactly_as_by_a_query(options, monkeypatch):
    recipe = pdm.Recipe().impute("float", "mean").normalize("float", "zscore").tree_fit("y", **options)
    pipeline, proba = recipe.fit(make_rows(0)), "task" not in options
    rows, complete = make_rows(1).drop("y"), make_rows(0, has_missing=False)
    other_dtypes = rows.cast({"dirty": pl.Float32, "integer": pl.Int8, "string": pl.Categorical, "enum": pl.String})
    for frame in (rows, rows[:0], other_dtypes, rows.with_columns(dirty=None, string=None, narrow=None), complete):
        expected = frame.lazy().dm.predict(pipeline, proba=proba).collect()
        assert_frame_equal(frame.dm.predict(pipeline, proba=proba), expected, check_exact=True)
    if options.get("algorithm") != "c45":
        monkeypatch.delattr(Tree, "_build_prediction")
        assert_frame_equal(complete[:1].dm.predict(pipeline, proba=proba), expected[:1], check_exact=True)


@pytest.mark.parametrize("memory_limit_bytes", [1, 2**28])
def test_a_recipe_runs_a_lazy_query_once(memory_limit_bytes, monkeypatch):
    monkeypatch.setattr(storage, "MEMORY_LIMIT_BYTES", memory_limit_bytes)
    rows = make_rows(0).drop("wide")
    recipe = pdm.Recipe().impute(NUMBERS, "median").normalize("float").bin_equal_depth("integer", 3).tree_fit("y")
    query, reads = track_reads(rows)
    pipeline = recipe.fit(query)
    assert len(reads) == 1
    assert_frame_equal(rows.dm.predict(pipeline, proba=True), rows.dm.predict(recipe.fit(rows), proba=True))


def test_a_recipe_of_several_stages_fits_a_stream_until_it_is_consumed():
    stream = pl.scan_arrow_c_stream(pa.table({"x": [1.0, None, 3.0]}).to_reader())
    recipe = pdm.Recipe().impute("x", "mean").normalize("x", "minmax")
    assert recipe.fit(stream).summary()["number"].to_list() == [2, 1, 3]
    with pytest.raises(pdm.SourceError, match="read only once"):
        recipe.fit(stream)


def test_only_a_plain_scan_is_reread(tmp_path):
    rows = pl.DataFrame({"a": [2, 1, 3], "b": 2, "c": 3})
    rows.write_parquet(tmp_path / "rows.parquet")
    rows.write_ipc(tmp_path / "rows.arrow")
    for scan in (rows.lazy(), pl.scan_parquet(tmp_path / "rows.parquet"), pl.scan_ipc(tmp_path / "rows.arrow")):
        assert all(map(is_plain_scan, [scan, scan.select("c", "a"), scan.drop("b")]))
        assert not any(map(is_plain_scan, [scan.filter(a=1), scan.sort("a"), scan.with_columns(d=pl.col("a") + 1)]))


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum(["a", "b" * 50, ""])])
def test_repeated_strings_have_the_hashes_of_the_expression(dtype):
    frame = pl.DataFrame({"x": pl.Series(["a", "b" * 50, None, ""] * 2_500, dtype=dtype)})
    frame = frame.with_columns(missing=pl.lit(None, dtype))
    expected = frame.select(build_row_hash(frame.schema, frame.columns)).to_series()
    assert hash_rows(frame, frame.columns).tolist() == expected.to_list()


@pytest.mark.parametrize("bin_count", [1, 3, 7, 10])
def test_equal_width_edges_of_a_dataframe_are_those_of_a_lazy_frame(bin_count):
    rng = np.random.default_rng(bin_count)
    ranges = [rng.normal(size=(2, 30)).round(digits) * 10.0 ** rng.integers(-20, 20, 30) for digits in (0, 1, 17)]
    frame = pl.DataFrame(np.hstack([*ranges, [[0, 1, -1000], [0.7, 1 + 2**-51, 1000]]]))
    recipe = pdm.Recipe().bin_equal_width(None, bin_count)
    assert_frame_equal(recipe.fit(frame).summary(), recipe.fit(frame.lazy()).summary(), check_exact=True)


@pytest.mark.parametrize("method", ["minmax", "zscore", "decimal"])
@pytest.mark.parametrize("dtype", [pl.Float64, pl.Float32])
def test_inline_scaling_keeps_infinities_in_groups_without_spread(method, dtype):
    groups = [[math.inf, -math.inf, None], [0.0, 0.0, math.inf], [None, math.nan], [0.0]]
    frame = pl.DataFrame({"x": groups}, {"x": pl.List(dtype)}).with_row_index("group").explode("x")
    for data in (frame, frame.lazy()):
        scaled = data.select(pl.col("x").dm.normalize(method).over("group")).lazy().collect()
        assert scaled["x"].to_list() == frame["x"].fill_nan(None).to_list()
