"""The chart of a hierarchy of clusters."""

from typing import Any

import numpy as np
import polars as pl

from polars_dm.core.errors import import_extra

_WIDTH, _LEAF_HEIGHT = 440, 22


def build_dendrogram_chart(hierarchy: pl.DataFrame) -> Any:
    """Draw the result of `KMeans.hierarchy`, with each merge at the inertia of its level."""
    alt = import_extra("altair", "plot", "plot_dendrogram")
    cluster_count = hierarchy["groups"][0]
    groups, inertias = hierarchy["group"].to_numpy().reshape(-1, cluster_count), hierarchy["inertia"][::cluster_count]
    # Sorting by the groups of the last level first makes each group contiguous.
    order = np.lexsort(groups)
    xs, ys, segments = np.full(cluster_count, inertias[0]), np.argsort(order).astype(float), []
    for before, after, inertia in zip(groups, groups[1:], inertias[1:], strict=False):
        # Groups are numbered by their first cluster, so the first renumbered cluster joined an earlier group.
        right = int(np.argmax(before != after))
        is_merged = after == after[right]
        left = int(np.argmax(is_merged))
        segments += [(xs[index], ys[index], inertia, ys[index]) for index in (left, right)]
        segments.append((inertia, ys[left], inertia, ys[right]))
        xs[is_merged], ys[is_merged] = inertia, (ys[left] + ys[right]) / 2
    lines = pl.DataFrame(segments, dict.fromkeys(["x", "y", "x2", "y2"], pl.Float64), orient="row")
    labels = [f"cluster {cluster} ({hierarchy['size'][cluster]:,} rows)" for cluster in order.tolist()]
    axis = alt.Axis(values=list(range(cluster_count)), labelExpr=f"{labels}[datum.value]", title=None, grid=False)
    title = {"text": "Ward dendrogram of the clusters", "anchor": "start"}
    chart = alt.Chart(alt.Data(values=lines.to_dicts()), title=title, width=_WIDTH, height=_LEAF_HEIGHT * cluster_count)
    return (
        chart.mark_rule(color="#3182bd", strokeWidth=1.5, strokeCap="square")
        .encode(
            x=alt.X("x:Q", scale=alt.Scale(zero=False, nice=False), axis=alt.Axis(title="inertia", tickCount=6)),
            y=alt.Y("y:Q", scale=alt.Scale(domain=[cluster_count - 0.5, -0.5], nice=False), axis=axis),
            x2="x2",
            y2="y2",
        )
        .configure_view(stroke=None)
    )
