import numpy as np
import polars as pl
import pytest

from tests.support import needs_reference, read_reference_frame, read_weka_results


def compute_fold_accuracy(name, method):
    frame, correct_count = read_reference_frame(name), 0
    for fold in frame["fold"].unique():
        model = getattr(frame.filter(pl.col("fold") != fold).dm, method)("class", exclude="fold")
        correct_count += frame.filter(fold=fold).select((model.expr() == pl.col("class")).sum()).item()
    return correct_count / frame.height


@needs_reference
@pytest.mark.parametrize(("method", "baseline"), [("bayes_fit", "naive_bayes_cv"), ("knn_fit", "ibk5_cv")])
def test_mean_accuracy_is_no_lower_than_wekas(method, baseline):
    datasets = {name: results for name, results in read_weka_results().items() if results.get(baseline)}
    actual = np.array([compute_fold_accuracy(name, method) for name in datasets])
    expected = np.array([results[baseline]["accuracy"] for results in datasets.values()])
    # One row of a 14-row table moves the mean by 0.4 points.
    is_large = np.array([results["rows"] > 14 for results in datasets.values()])
    assert actual.mean() >= expected.mean() and actual[is_large].mean() >= expected[is_large].mean()
