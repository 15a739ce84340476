from collections import Counter

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from scipy.stats import chisquare

import polars_dm as pdm
from polars_dm.preprocess.reduction.sample import SamplingOptions
from tests.support import track_reads

FRAME = pl.DataFrame({"id": range(20), "y": list("aaab" * 5), "shop": [index // 4 for index in range(20)]})


def test_a_stratified_sample_is_pinned_under_any_chunking_and_dtype():
    chunked = pl.concat([FRAME[index : index + 3] for index in range(0, 20, 3)], rechunk=False)
    for frame in (FRAME, chunked, chunked.lazy(), FRAME.cast({"y": pl.Categorical})):
        sample = frame.dm.sample(fraction=0.2, stratify="y").lazy().collect()
        assert Counter(sample["y"]) == {"a": 3, "b": 1}
        assert sample["id"].to_list() == [3, 8, 13, 16]


@given(st.lists(st.sampled_from(["a", "b", "c", None]), max_size=40), st.floats(0, 1), st.booleans())
def test_sizes_are_exact_and_strata_keep_their_fractions(labels, fraction, with_replacement):
    frame = pl.DataFrame({"y": labels}, schema={"y": pl.String}).with_row_index("id")
    options = {"fraction": fraction, "stratify": "y", "with_replacement": with_replacement}
    sample = frame.dm.sample(**options)
    assert abs(sample.height - fraction * len(labels)) <= 0.500001
    counts = Counter(sample["y"])
    assert all(abs(counts[y] - rows * sample.height / len(labels)) < 1 for y, rows in Counter(labels).items())
    assert sample["id"].is_sorted()
    assert with_replacement or sample["id"].is_unique().all()
    assert_frame_equal(frame.lazy().dm.sample(**options).collect(), sample)


@pytest.mark.parametrize(("n", "with_replacement", "outcomes"), [(2, False, 10), (3, False, 10), (1, True, 5)])
def test_every_sample_is_equally_likely(n, with_replacement, outcomes):
    counts = Counter(
        tuple(SamplingOptions(n, None, with_replacement, seed).draw_indices(np.array([5]))) for seed in range(1500)
    )
    assert len(counts) == outcomes
    assert chisquare(list(counts.values())).pvalue > 0.001


def test_clusters_are_complete_in_any_row_order():
    sample = FRAME.dm.sample(2, cluster="shop")
    assert list(Counter(sample["shop"]).values()) == [4, 4]
    assert_frame_equal(FRAME.reverse().lazy().dm.sample(2, cluster="shop").collect().reverse(), sample)
    assert FRAME.dm.sample(9, cluster="shop", with_replacement=True).height == 36
    halves = FRAME.with_columns(pair=pl.col("id") // 2, half=pl.col("id") < 10)
    assert halves.dm.sample(4, cluster="pair", stratify="half")["half"].to_list() == [True] * 4 + [False] * 4


def test_strata_are_exact_after_a_query_whose_order_varies():
    rows = pl.LazyFrame({"id": range(200_000)}).unique().with_columns(y=pl.col("id") % 10 == 0)
    sample = rows.dm.sample(1000, stratify="y").collect()
    assert (sample.height, sample["y"].sum()) == (1000, 100)


@pytest.mark.parametrize("options", [{}, {"stratify": ["y", "z"]}, {"stratify": "y", "with_replacement": True}])
def test_many_batches_give_the_sample_of_one(options, tmp_path):
    frame = pl.select(id=pl.int_range(5000)).with_columns(y=pl.col("id") % 7, z=pl.col("id") // 900)
    frame.write_parquet(tmp_path / "rows.parquet", row_group_size=300)
    query = pl.scan_parquet(tmp_path / "rows.parquet").dm.sample(700, **options)
    assert_frame_equal(query.collect(), frame.dm.sample(700, **options))
    assert_frame_equal(query.select("id").collect(), frame.dm.sample(700, **options).select("id"))
    assert query.select(pl.len()).collect().item() == 700


@pytest.mark.parametrize("second", [FRAME.head(19), FRAME.with_columns(y=pl.lit("new"))])
def test_a_source_that_changes_between_the_scans_is_an_error(second):
    scans = iter([FRAME, second])
    with pytest.raises(pdm.SourceError, match="changed"):
        pl.defer(lambda: next(scans), schema=FRAME.schema).dm.sample(5, stratify="y").collect()


def test_a_lazy_sample_reads_only_the_columns_that_are_used():
    lazy, reads = track_reads(FRAME)
    lazy.dm.sample(8, stratify="y").select("id").collect()
    assert [set(columns) for columns in reads] == [{"y"}, {"id", "y"}]


def test_later_filters_and_slices_apply_to_the_sample():
    sample, query = FRAME.dm.sample(8), FRAME.lazy().dm.sample(8)
    assert_frame_equal(query.filter(pl.col("id") > 9).collect(), sample.filter(pl.col("id") > 9))
    assert_frame_equal(query.head(3).collect(), sample.head(3))


def test_a_recipe_samples_only_its_training_rows():
    lazy, reads = track_reads(FRAME)
    pipeline = pdm.Recipe().sample(8, stratify="y").normalize("id").bayes_fit("y").fit(lazy)
    assert sum(columns is None or "y" in columns for columns in reads) == 1
    assert pipeline.model.n_rows == 8
    assert_frame_equal(pipeline.transform(FRAME).drop("id"), FRAME.drop("id"))


def test_invalid_options_raise():
    for frame in (FRAME, FRAME.lazy()):
        with pytest.raises(pdm.DataError, match="cannot draw 21 out of 20"):
            frame.dm.sample(21).lazy().collect()
    for options in (
        {},
        {"n": 0.5},
        {"n": 1, "fraction": 0.5},
        {"fraction": 1.5},
        {"n": -1},
        {"n": 1, "seed": -1},
    ):
        with pytest.raises(pdm.OptionError):
            FRAME.lazy().dm.sample(**options)
    with pytest.raises(pdm.LimitError):
        FRAME.dm.sample(fraction=1e300, with_replacement=True)


@pytest.mark.parametrize("options", [{}, {"cluster": "id"}])
def test_a_continuous_column_is_stratified_by_quantiles(options):
    frame = pl.DataFrame({"id": range(1000), "y": np.random.default_rng(0).permutation(1000) / 100})
    sample = frame.dm.sample(100, stratify="y", **options)
    assert np.bincount(sample["y"].cast(pl.Int64)).tolist() == [10] * 10
    assert_frame_equal(frame.lazy().dm.sample(100, stratify="y", **options).collect(), sample)


@pytest.mark.parametrize("options", [{}, {"cluster": "id"}, {"cluster": "shop"}])
def test_the_spelling_of_strata_has_no_effect(options):
    respelled = FRAME.with_columns(pl.col("y").replace("a", "z"))
    for seed in range(3):
        expected = FRAME.dm.sample(3, stratify="y", seed=seed, **options)
        assert respelled.dm.sample(3, stratify="y", seed=seed, **options)["id"].equals(expected["id"])


def test_a_rare_class_is_rounded_up_first():
    frame = pl.DataFrame({"y": ["a"] * 99 + ["b"]})
    assert Counter(frame.dm.sample(10, stratify="y")["y"]) == {"a": 9, "b": 1}


def test_a_cluster_that_spans_strata_stays_together():
    assert list(Counter(FRAME.dm.sample(2, cluster="shop", stratify="y")["shop"]).values()) == [4, 4]
    assert FRAME.clear().dm.sample(fraction=0.5, cluster="shop", stratify="y").is_empty()
