"""A left-to-right tree diagram of labeled boxes."""

from typing import Any

import numpy as np
import polars as pl

from polars_dm.core.errors import import_extra

# In pixels.
_BOX_HEIGHT, _ROW_HEIGHT, _GAP, _PADDING, _CHARACTER_WIDTH = 36, 44, 20, 8, 6.2
_MAX_TEXT_WIDTH = 400


def build_tree_chart(boxes: pl.DataFrame, title: str) -> Any:
    """Draw `boxes`, which has `parent` (a row index), `heading`, `text` and `fill`, in preorder."""
    alt = import_extra("altair", "plot", "plot")
    layout = _compute_layout(boxes)
    base = alt.Chart(alt.Data(values=layout.to_dicts()))
    tooltips = [alt.Tooltip("heading:N", title="condition"), alt.Tooltip("text:N", title="prediction")]

    def encode_xy(x: str, y: str, **channels: Any) -> dict[str, Any]:
        return {"x": alt.X(f"{x}:Q", scale=None, axis=None), "y": alt.Y(f"{y}:Q", scale=None, axis=None), **channels}

    def build_label(field: str, **style: Any) -> Any:
        mark = base.mark_text(align="left", dx=_PADDING, fontSize=11, limit=_MAX_TEXT_WIDTH, **style)
        return mark.encode(**encode_xy("left", "middle", text=f"{field}:N", tooltip=tooltips))

    edge = base.transform_filter("datum.parent >= 0").mark_rule(color="#999999")
    box = base.mark_rect(cornerRadius=5, stroke="#999999", strokeWidth=0.7)
    layers = [
        edge.encode(**encode_xy("parent_right", "parent_middle", x2="elbow:Q")),
        edge.encode(**encode_xy("elbow", "parent_middle", y2="middle:Q")),
        edge.encode(**encode_xy("elbow", "middle", x2="left:Q")),
        box.encode(
            **encode_xy("left", "top", x2="right:Q", y2="bottom:Q"),
            fill=alt.Fill("fill:N", scale=None),
            tooltip=tooltips,
        ),
        build_label("heading", dy=-7, fontWeight="bold", color="#111111"),
        build_label("text", dy=8, color="#333333"),
    ]
    size = {"width": layout["right"].max(), "height": layout["bottom"].max()}
    chart = alt.layer(*layers).properties(title=alt.Title(title, anchor="start", offset=12), **size)
    return chart.properties(view=alt.ViewBackground(stroke=None))


def _compute_layout(boxes: pl.DataFrame) -> pl.DataFrame:
    """Pixel coordinates: one row per leaf, with each parent centered on its children."""
    parent = boxes["parent"].to_numpy()
    is_leaf = ~np.isin(np.arange(len(boxes)), parent)
    middle = (np.cumsum(is_leaf) - 1.0) * _ROW_HEIGHT + _BOX_HEIGHT / 2
    for index in np.flatnonzero(~is_leaf)[::-1]:
        middle[index] = middle[parent == index][[0, -1]].mean()
    lengths = np.maximum(boxes["heading"].str.len_chars(), 0.9 * boxes["text"].str.len_chars())
    widths = np.minimum(np.asarray(lengths) * _CHARACTER_WIDTH, _MAX_TEXT_WIDTH) + 2 * _PADDING
    left = np.zeros(len(boxes))
    for index in range(1, len(boxes)):
        left[index] = left[parent[index]] + widths[parent[index]] + _GAP
    right = left + widths
    return boxes.with_columns(
        left=left,
        right=right,
        top=middle - _BOX_HEIGHT / 2,
        middle=middle,
        bottom=middle + _BOX_HEIGHT / 2,
        elbow=right[parent] + _GAP / 2,
        parent_right=right[parent],
        parent_middle=middle[parent],
    )
