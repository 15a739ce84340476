import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import stats

import polars_dm as pdm
from tests.contract.case import make_standard_frame
from tests.support import PartitionedSource


def test_every_measure_equals_scipy():
    frame = make_standard_frame(300).select(
        "x", "z", "text", "y", code=pl.int_range(300) % 90, band=pl.int_range(300) // 5
    )
    report = frame.dm.redundancy(nominal=["code", "band"])
    assert report.height == 15 and report["strength"].is_sorted(descending=True)
    for first, second, measure, strength, statistic, p_value, rows, _ in report.rows():
        a, b = (column.to_numpy() for column in frame.select(first, second).fill_nan(None).drop_nulls())
        if measure == "pearson":
            r, p = stats.pearsonr(a, b)
            expected = abs(r), r, p
        elif measure == "cramers_v":
            table = stats.contingency.crosstab(a, b).count
            expected = (
                stats.contingency.association(table),
                *stats.chi2_contingency(table, correction=False)[:2],
            )
        else:
            groups = [b[a == level] for level in set(a)]
            eta = np.sqrt(1 - sum(len(group) * group.var() for group in groups) / len(b) / b.var())
            expected = eta, eta, stats.f_oneway(*groups).pvalue
        assert (strength, statistic, p_value, rows) == pytest.approx((*expected, len(a)))
    assert_frame_equal(pdm.dm(PartitionedSource(frame)).redundancy(nominal=["code", "band"]).collect(), report)


def make_numeric_frame(row_count=200, width=3):
    return pl.DataFrame(np.random.default_rng(0).normal(size=(row_count, width)), list("abcdefgh")[:width])


def test_a_linear_function_is_found_despite_missing_values_and_offsets():
    a, b = pl.col("a"), pl.col("b")
    frame = make_numeric_frame().with_columns(a=pl.when(a < 1).then(a + 1e6), empty=pl.lit(None, pl.Float64))
    frame = frame.with_columns(d=5 - 2 * a + 2.5 * b)
    assert frame.dm.redundancy()["equation"].drop_nulls().str.contains(r"^d = -2 \* a \+ 2.5 \* b").to_list() == [True]
    assert frame.dm.drop_redundant().columns == ["a", "b", "c", "empty"]


def test_too_few_rows_prove_no_linear_function():
    assert make_numeric_frame(5, 8).dm.redundancy()["equation"].count() == 0


def test_a_column_replaces_only_what_it_determines():
    row = pl.int_range(200)
    frame = make_numeric_frame().with_columns(
        id="row " + row.cast(pl.String),
        country=(row % 2).cast(pl.String),
        city=(row % 6).cast(pl.String),
        zone=row % 6,
    )
    assert frame.select("id", "country", "city", "zone", "a").dm.drop_redundant().columns == [
        "id",
        "country",
        "city",
        "a",
    ]
    assert frame.select("city", "country").dm.drop_redundant().columns == ["city"]
    assert frame.select(sparse=pl.when(row < 20).then("a"), a="a").dm.drop_redundant().width == 2


def test_only_a_kept_column_causes_a_drop():
    a, b = pl.col("a"), pl.col("b")
    frame = make_numeric_frame(2000).select("a", near=a + 0.3 * b, far=a + 0.6 * b, same=1)
    assert frame.dm.drop_redundant().columns == ["a", "far"]


def test_the_target_stays_and_the_summary_gives_reasons():
    frame = make_numeric_frame().select("a", twice=pl.col("a") * 2, y=pl.col("a") + 1)
    pipeline = pdm.Recipe().drop_redundant(target="y").fit(frame)
    assert pipeline.transform(frame.drop("twice")).columns == ["a", "y"]
    assert pipeline.summary().select("column", "value").rows() == [("twice", "repeats a (pearson 1)")]
