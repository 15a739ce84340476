"""Rendering of a tree's display rows as text, DOT, HTML and a chart."""

from collections.abc import Sequence
from html import escape
from textwrap import wrap
from typing import Any

import polars as pl

from polars_dm.models.tree.export.display_rows import DisplayRow
from polars_dm.plot.trees import build_tree_chart

_CLASS_COLORS = (
    *("#a9cbec", "#fdc692", "#aedba4", "#f5aaa9", "#cdbbe3"),
    *("#a5dcd7", "#f3e08f", "#f6c1dd", "#d5bba9", "#cfcfcf"),
)
_NEUTRAL, _WHITE, _LOW, _HIGH = "#f3f3f3", "#ffffff", "#f0f6fc", "#6baed6"
_MAX_UNFOLDED_ROWS = 30
_DOT_LABEL_WIDTH = 32


def assign_colors(rows: Sequence[DisplayRow], *, is_classifier: bool) -> list[str]:
    """Fill colors: a hue per class, paler when less probable, or a darker blue for a higher mean."""
    values = sorted({row.color_value for row in rows if row.color_value is not None})
    colors: dict[float | None, str] = {None: _NEUTRAL}
    for index, value in enumerate(values):
        if is_classifier:
            colors[value] = _CLASS_COLORS[index % len(_CLASS_COLORS)]
        else:
            colors[value] = _mix_colors(_LOW, _HIGH, (value - values[0]) / (values[-1] - values[0] or 1))
    return [_mix_colors(_WHITE, colors[row.color_value], 0.2 + 0.8 * row.saturation) for row in rows]


def _mix_colors(start: str, end: str, fraction: float) -> str:
    channels = zip(bytes.fromhex(start[1:]), bytes.fromhex(end[1:]), strict=True)
    return "#" + bytes(round(low + (high - low) * fraction) for low, high in channels).hex()


def _format_prediction(row: DisplayRow) -> str:
    return "" if row.prediction is None else f"{row.prediction} ({row.detail})"


def render_text(title: str, rows: Sequence[DisplayRow]) -> str:
    last_child = {row.parent: index for index, row in enumerate(rows)}
    lines, indents = [title], [""]
    if len(rows) == 1:
        lines.append(f"{rows[0].condition}: {_format_prediction(rows[0])}")
    for index, row in enumerate(rows[1:], start=1):
        is_last, indent = last_child[row.parent] == index, indents[row.parent]
        indents.append(indent + ("   " if is_last else "│  "))
        suffix = "" if row.is_expanded or row.prediction is None else f": {_format_prediction(row)}"
        lines.append(f"{indent}{'└─' if is_last else '├─'} {row.condition}{suffix}")
    return "\n".join(lines)


def render_dot(title: str, rows: Sequence[DisplayRow], colors: Sequence[str]) -> str:
    lines = [
        "digraph tree {",
        f'  graph [label={quote_label(title)}, labelloc=t, fontname="Helvetica", nodesep=0.3];',
        '  node [shape=box, style="rounded,filled", color="#888888", fontname="Helvetica", fontsize=11];',
        '  edge [color="#888888", arrowsize=0.6, fontname="Helvetica", fontsize=10];',
    ]
    for index, (row, color) in enumerate(zip(rows, colors, strict=True)):
        label = quote_label("…") if row.prediction is None else quote_label(row.prediction, row.detail)
        lines.append(f'  {index} [label={label}, fillcolor="{_NEUTRAL if row.is_expanded else color}"];')
        if index:
            # The spaces separate a label from the adjacent edges.
            texts = wrap(row.condition, _DOT_LABEL_WIDTH, break_long_words=False, break_on_hyphens=False)
            lines.append(f"  {row.parent} -> {index} [label={quote_label(*map(' {} '.format, texts))}];")
    return "\n".join([*lines, "}"])


def quote_label(*lines: str) -> str:
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(line.translate(escapes) for line in lines) + '"'


def render_html(title: str, rows: Sequence[DisplayRow], colors: Sequence[str]) -> str:
    """Nested `details` elements, which collapse without a script."""
    depths = sorted(row.depth for row in rows)
    open_depth = max(depths[_MAX_UNFOLDED_ROWS] - 1, 1) if len(rows) > _MAX_UNFOLDED_ROWS else len(rows)
    html = [f'<div style="font:13px/1.9 sans-serif;text-align:left;white-space:nowrap"><b>{escape(title)}</b>']
    closing_tags, depth = "</div></details>", 0
    for row, color in zip(rows, colors, strict=True):
        html.append(closing_tags * (depth - row.depth))
        depth, content = row.depth + row.is_expanded, escape(row.condition)
        if row.prediction is not None:
            content += (
                f' <span style="background:{color};color:#111;border-radius:4px;padding:1px 6px">'
                f'{escape(row.prediction)}</span> <span style="opacity:.65">{escape(row.detail)}</span>'
            )
        if row.is_expanded:
            html.append(
                f"<details{' open' * (row.depth < open_depth)}>"
                f'<summary style="cursor:pointer;display:list-item">{content}</summary>'
                '<div style="margin-left:4px;padding-left:16px;border-left:1px solid #8886">'
            )
        else:
            html.append(f'<div style="padding-left:14px">{content}</div>')
    return "".join([*html, closing_tags * depth, "</div>"])


def render_chart(title: str, rows: Sequence[DisplayRow], colors: Sequence[str]) -> Any:
    boxes = [
        (row.parent, row.condition, _format_prediction(row), _NEUTRAL if row.is_expanded else color)
        for row, color in zip(rows, colors, strict=True)
    ]
    return build_tree_chart(pl.DataFrame(boxes, ["parent", "heading", "text", "fill"], orient="row"), title)
