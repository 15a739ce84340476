import math

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.stats import chi2_contingency
from scipy.stats.contingency import crosstab
from sklearn.metrics import mutual_info_score

import polars_dm as pdm
from tests.contract.case import make_standard_frame
from tests.support import PartitionedSource, needs_reference, read_reference_frame, read_weka_results, track_reads


def test_equals_scipy_and_scikit_learn():
    rng = np.random.default_rng(0)
    y = rng.integers(0, 3, 400)
    features = {f"x{noise_range}": (y + rng.integers(0, noise_range, 400)).astype(str) for noise_range in (9, 2, 5)}
    ranked = pl.DataFrame(features | {"y": y}).dm.rank_features("y", score="chi2", nominal="x9")
    assert ranked["feature"].to_list() == ["x2", "x5", "x9"]
    for row in ranked.iter_rows(named=True):
        x = features[row["feature"]]
        test = chi2_contingency(crosstab(x, y).count, correction=False)
        assert (row["chi2"], row["p_value"]) == pytest.approx((test.statistic, test.pvalue))
        assert row["gain"] == pytest.approx(mutual_info_score(x, y) / math.log(2))
        assert row["gain_ratio"] == pytest.approx(mutual_info_score(x, y) / mutual_info_score(x, x))


@needs_reference
@pytest.mark.parametrize("name", [name for name, results in read_weka_results().items() if "mdl_cuts" in results])
def test_equals_weka(name):
    weka, frame = read_weka_results()[name], read_reference_frame(name).drop("fold")
    ranked = frame.dm.rank_features("class").rows_by_key("feature", named=True, unique=True)
    for feature, gain in weka["info_gain_null_as_value"].items():
        expected = gain, weka["gain_ratio_null_as_value"][feature]
        assert (ranked[feature]["gain"], ranked[feature]["gain_ratio"]) == pytest.approx(expected, abs=1e-9)
    for feature, thresholds in weka["mdl_cuts"].items():
        values = frame[feature].cast(pl.Float64).to_numpy()
        bins = np.where(np.isnan(values), -1, np.searchsorted(thresholds, values))
        gain = mutual_info_score(bins, frame["class"].rank("dense")) / math.log(2)
        if len(thresholds) or ranked[feature]["p_value"] > 0.01:
            assert ranked[feature]["gain"] == pytest.approx(gain, abs=1e-9)
        else:
            assert ranked[feature]["gain"] > gain - 1e-9


def test_lazy_and_split_sources_agree_and_unlabelled_rows_do_not_count():
    frame = make_standard_frame()
    expected = frame.dm.rank_features("y")
    lazy, reads = track_reads(pl.concat([frame, frame.with_columns(y=None)]))
    query = lazy.dm.rank_features("y")
    assert not reads
    assert_frame_equal(query.collect(), expected)
    assert_frame_equal(pdm.dm(PartitionedSource(frame)).rank_features("y").lazy().collect(), expected)


def test_a_numeric_target_needs_its_task():
    frame = make_standard_frame(400)
    with pytest.raises(pdm.DataError, match='task="regress"'):
        frame.dm.rank_features("z")
    assert frame.dm.rank_features("z", task="regress")["feature"][0] == "x"


def test_constants_score_nothing_and_ties_keep_their_order():
    frame = pl.DataFrame({"c": 1.0, "none": [float("nan"), None], "b": ["q", "p"], "a": [True, False], "y": [0, 1]})
    assert frame.dm.rank_features("y").select("feature", "gain").rows() == [
        ("b", 1),
        ("a", 1),
        ("c", 0),
        ("none", 0),
    ]
