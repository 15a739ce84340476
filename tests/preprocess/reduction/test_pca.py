from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

import polars_dm as pdm
from tests.support import list_plan_violations, save_and_load, track_reads

RNG = np.random.default_rng(0)
VALUES = RNG.normal(size=(300, 6)) @ RNG.normal(size=(6, 6)) + RNG.normal(0, 100, 6)
FRAME = pl.DataFrame(VALUES, schema=list("abcdef"))


@pytest.mark.parametrize("components", [None, 2, 0.9])
@pytest.mark.parametrize("scale", [False, True])
def test_equals_scikit_learn(components, scale, tmp_path):
    scaler = StandardScaler(with_std=scale)
    reference = PCA(components, svd_solver="full")
    expected = reference.fit_transform(scaler.fit_transform(VALUES))
    pipeline = save_and_load(pdm.Recipe().pca(components=components, scale=scale).fit(FRAME.lazy()), tmp_path)
    (step,) = pipeline.steps
    reduced = pipeline.transform(FRAME)
    assert_allclose(reduced.to_numpy(), expected, atol=1e-9)
    assert_allclose(step.components()["variance"], reference.explained_variance_)
    assert_allclose(step.components()["weights"].struct.unnest().to_numpy(), reference.components_, atol=1e-9)
    assert step.variance_kept == pytest.approx(reference.explained_variance_ratio_.sum())
    assert_allclose(step.inverse(reduced).to_numpy(), scaler.inverse_transform(reference.inverse_transform(expected)))
    assert not list_plan_violations(step.inverse(pipeline.transform(FRAME.lazy())))


def test_a_lazy_frame_is_read_only_when_collected():
    lazy, reads = track_reads(FRAME)
    query = lazy.dm.pca(["b", "c", "e"], 2)
    assert query.collect_schema().names() == ["a", "pc1", "pc2", "d", "f"]
    assert not reads
    assert_frame_equal(query.head(3).collect(), FRAME.dm.pca(["b", "c", "e"], 2).head(3))


def test_a_wide_table_equals_scikit_learn_too():
    values = np.random.default_rng(1).normal(size=(200, 40))
    pipeline = pdm.Recipe().pca(components=3).fit(pl.DataFrame(values))
    expected = PCA(3, svd_solver="full").fit_transform(values)
    values[0, 5] = expected[0] = np.nan
    assert_allclose(pipeline.transform(pl.DataFrame(values).fill_nan(None)).to_numpy(), expected, atol=1e-9)


def test_rows_with_a_missing_value_have_null_components():
    frame = pl.DataFrame({"x": [1.0, 3.0, None, float("nan"), float("inf")], "y": [0, 0, 0, 0, 0]})
    assert frame.dm.pca().rows() == [(-1.0, 0.0), (1.0, 0.0)] + [(None, None)] * 3


def test_large_integers_and_constants():
    frame = pl.DataFrame({"n": [2**62, 2**62 + 2], "c": [0.1, 0.1]})
    assert frame.dm.pca(scale=True).rows() == [(-1.0, 0.0), (1.0, 0.0)]
    assert frame.dm.pca("c", 0.5).rows() == [(2**62, 0.0), (2**62 + 2, 0.0)]


def test_invalid_options_raise():
    for components in (0, 7, 1.0, "2", True):
        with pytest.raises(pdm.OptionError, match="components"):
            FRAME.lazy().dm.pca(components=components)
    with pytest.raises(pdm.ColumnError, match="'pc1'"):
        FRAME.rename({"f": "pc1"}).lazy().dm.pca(["a", "b"])
    with pytest.raises(pdm.ColumnError, match="no numeric column"):
        pl.DataFrame({"s": ["a"]}).dm.pca()


def test_the_fitted_step_lists_only_documented_members():
    assert dir(pdm.Recipe().pca().fit(FRAME).steps[0]) == ["components", "inverse", "plot_variance", "variance_kept"]


@pytest.mark.parametrize(("name", "value"), [("scales", 0.0), ("variances", -1.0), ("means", np.inf)])
def test_an_invalid_saved_field_is_named_with_its_value(name, value):
    with pytest.raises(pdm.ModelFileError, match=f"{name} .*{value}"):
        replace(pdm.Recipe().pca().fit(FRAME).steps[0], **{name: np.full(6, value)})
