"""The data behind the charts of drift, bins, histograms, clusters, components and decision regions."""

import numpy as np
import polars as pl
import pytest
import vl_convert

import polars_dm as pdm

GENERATOR = np.random.default_rng(0)
FRAME = pl.DataFrame({"a": GENERATOR.normal(size=400), "constructor": GENERATOR.integers(0, 9, 400)}).with_columns(
    text=pl.Series(GENERATOR.choice(["it's", '"b"'], 400)),
    y=pl.when(pl.col("a") > 0).then(pl.lit("p")).otherwise(pl.lit("n")),
)


def read_chart_data(chart):
    """The table of each layer or panel, after checking that the chart renders."""
    assert "<svg" in vl_convert.vegalite_to_svg(chart.to_dict())
    parts = getattr(chart, "layer", None) or getattr(chart, "concat", None) or [chart]
    return [pl.DataFrame((part.data if hasattr(part.data, "values") else chart.data)["values"]) for part in parts]


@pytest.mark.parametrize("method", ["tree_fit", "bayes_fit", "knn_fit", "linear_fit"])
def test_decision_regions_follow_the_predictions(method):
    pipeline = getattr(pdm.Recipe().normalize("a", "minmax"), method)("y").fit(FRAME)
    cells, points = read_chart_data(pipeline.plot_boundary(FRAME, "a", "constructor"))
    assert cells.height == 80 * 9 and points["label"].to_list() == FRAME["y"].to_list()
    assert (
        cells.filter(pl.col("x").abs().is_between(1, 2))
        .select(((pl.col("x") > 0) == (pl.col("label") == "p")).all())
        .item()
    )


def test_decision_regions_need_a_classifier_and_numeric_axes():
    with pytest.raises(pdm.OptionError, match="must be a classifier"):
        FRAME.dm.linear_fit("a", task="regress").plot_boundary(FRAME, "a", "constructor")
    with pytest.raises(pdm.DtypeError, match="'text' is String"):
        FRAME.dm.bayes_fit("y").plot_boundary(FRAME, "a", "text")


def test_clusters_and_their_dendrogram():
    model = FRAME.dm.kmeans_fit(["a", "constructor"], 5)
    points, centers, _ = read_chart_data(model.plot_clusters(FRAME.lazy(), "a", "constructor"))
    assert points["label"].to_list() == FRAME.dm.predict(model)["prediction"].to_list()
    np.testing.assert_allclose(centers["x"], model.centers()["a"], atol=0.05)
    [segments] = read_chart_data(model.plot_dendrogram())
    assert segments["x2"].unique().sort().to_list() == model.hierarchy()["inertia"].unique().sort()[1:].to_list()


def test_variance_includes_the_discarded_components():
    table, _ = read_chart_data(pdm.Recipe().pca(components=1).fit(FRAME).steps[0].plot_variance())
    assert table["status"].to_list() == ["kept", "discarded"] and table["cumulative"][-1] == pytest.approx(1)


def test_a_histogram_by_class_counts_each_class():
    [bars] = read_chart_data(FRAME.dm.plot_histogram("a", 4, by="text"))
    assert dict(bars.group_by("class").agg(pl.sum("count")).rows()) == dict(FRAME["text"].value_counts().rows())


def test_a_skewed_histogram_fills_its_panel():
    [bars] = read_chart_data(FRAME.select((pl.col("a") * 2).exp() + 1000).dm.plot_histogram("a", 10, "depth"))
    areas = (bars["end"] - bars["start"]) * bars["height"]
    np.testing.assert_allclose(areas, bars["count"])
    assert areas.sum() / ((bars["end"].max() - bars["start"].min()) * bars["height"].max()) > 0.15


def test_drift_and_evidence_show_their_reports():
    shifted = FRAME.with_columns(pl.col("a") + 3)
    assert read_chart_data(shifted.dm.plot_drift(FRAME))[0].filter(status="shifted")["feature"].to_list() == ["a"]
    assert set(read_chart_data(shifted.dm.plot_drift(FRAME, "text"))[0]["group"]) == set(FRAME["text"])
    panels = read_chart_data(FRAME.dm.plot_weight_of_evidence("y"))
    assert panels[0]["woe"].to_list() == FRAME.dm.summarize_bins("y", "a")["woe"].to_list()
