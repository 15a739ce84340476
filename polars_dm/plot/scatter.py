"""Rows in the plane of two columns: by cluster, or over a classifier's decision regions."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from polars_dm.core.errors import import_extra
from polars_dm.plot.titles import escape_title

_SIZE = 400


def _encode_axes(alt: Any, names: Sequence[str], **scale: Any) -> dict[str, Any]:
    channels = zip(("x", "y"), (alt.X, alt.Y), names, strict=True)
    return {
        field: channel(
            f"{field}:Q", scale=alt.Scale(zero=False, **scale), axis=alt.Axis(title=escape_title(name), grid=False)
        )
        for field, channel, name in channels
    }


def _encode_labels(alt: Any, labels: Sequence[Any], title: str) -> Any:
    scale = alt.Scale(domain=list(labels), scheme="tableau10" if len(labels) <= 10 else "tableau20")
    return alt.Color("label:N", scale=scale, legend=alt.Legend(title=escape_title(title), symbolOpacity=1))


def build_cluster_chart(points: pl.DataFrame, centers: pl.DataFrame, names: Sequence[str], cluster_count: int) -> Any:
    """`points` and `centers` have the columns `x`, `y` and `label`, which is the cluster."""
    alt = import_extra("altair", "plot", "plot_clusters")
    axes, color = _encode_axes(alt, names), _encode_labels(alt, range(cluster_count), "cluster")
    rows, marks = (alt.Chart(alt.Data(values=table.to_dicts())).encode(**axes) for table in (points, centers))
    layers = (
        rows.mark_circle(size=24, opacity=0.6).encode(color=color, tooltip=["x:Q", "y:Q", "label:N"]),
        marks.mark_circle(size=320, opacity=1, color="white", stroke="#333"),
        marks.mark_text(fontWeight="bold").encode(text="label:N"),
    )
    title = {"text": f"{cluster_count} clusters", "subtitle": f"{points.height:,} rows shown", "anchor": "start"}
    return alt.layer(*layers, title=title).properties(width=_SIZE, height=_SIZE)


def build_boundary_chart(
    cells: pl.DataFrame, points: pl.DataFrame, names: Sequence[str], target: str, classes: Sequence[str], note: str
) -> Any:
    """`points` have `x`, `y` and their class as `label`. `cells` also have `x2`, `y2` and `probability`."""
    alt = import_extra("altair", "plot", "plot_boundary")
    axes, color = _encode_axes(alt, names, nice=False), _encode_labels(alt, classes, target)
    confidence = alt.Scale(domain=[1 / max(len(classes), 2), 1], range=[0.15, 0.5])
    regions = alt.Chart(alt.Data(values=cells.to_dicts())).mark_rect()
    regions = regions.encode(
        **axes,
        x2="x2",
        y2="y2",
        color=color,
        opacity=alt.Opacity("probability:Q", scale=confidence, legend=None),
        tooltip=["label:N", alt.Tooltip("probability:Q", format=".2f")],
    )
    rows = alt.Chart(alt.Data(values=points.to_dicts())).mark_circle(
        size=26, opacity=1, stroke="white", strokeWidth=0.5
    )
    title = {"text": f"Predicted {target}", "subtitle": note, "anchor": "start"}
    return alt.layer(regions, rows.encode(**axes, color=color), title=title).properties(width=_SIZE, height=_SIZE)
