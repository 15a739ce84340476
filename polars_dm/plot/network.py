"""A left-to-right layered diagram of a directed acyclic graph."""

import math
from collections import defaultdict
from collections.abc import Sequence
from graphlib import TopologicalSorter
from itertools import accumulate, pairwise
from statistics import fmean
from typing import Any

from polars_dm.core.errors import import_extra

# In pixels.
_BOX_HEIGHT, _ROW_HEIGHT, _LANE_HEIGHT, _GAP, _PADDING, _CHARACTER_WIDTH = 24, 40, 12, 60, 8, 7.5
_MAX_TEXT_WIDTH, _ARROW_OFFSET = 200, 5
_ORDERING_SWEEPS = 6

type WeightedArc = tuple[int, int, float]


def build_network_chart(names: Sequence[str], arcs: Sequence[WeightedArc], highlighted: int | None, title: str) -> Any:
    """Draw a box for each of `names`, and an arrow for each (parent index, child index, strength)."""
    alt = import_extra("altair", "plot", "plot")
    layers, routes = _assign_layers(len(names), arcs)
    middles = _compute_middles(len(names), layers, routes)
    widths = [0.0] * (max(layers) + 1)
    for name, layer in zip(names, layers, strict=False):
        widths[layer] = max(widths[layer], min(len(name) * _CHARACTER_WIDTH, _MAX_TEXT_WIDTH) + 2 * _PADDING)
    lefts = [0.0, *accumulate(width + _GAP for width in widths)]
    boxes = [
        {
            "name": name,
            "x": lefts[layer],
            "x2": lefts[layer] + widths[layer],
            "center": lefts[layer] + widths[layer] / 2,
        }
        | {"y": middle - _BOX_HEIGHT / 2, "y2": middle + _BOX_HEIGHT / 2, "middle": middle}
        | {"fill": "#fdd9a8" if index == highlighted else "#dbe9f6"}
        for index, (name, layer, middle) in enumerate(zip(names, layers, middles, strict=False))
    ]
    segments, arrows = [], []
    max_strength = max((strength for *_, strength in arcs), default=0) or 1
    for (parent, child, strength), route in zip(arcs, routes, strict=True):
        ends = [(lefts[layers[node]] + offset, middles[node]) for node in route for offset in (0, widths[layers[node]])]
        (last_x, last_y), (tip_x, tip_y) = ends[-3:-1]
        # Arrows into one box end at different heights, in the order of their origins.
        tip_x, tip_y = tip_x - _ARROW_OFFSET, tip_y + math.tanh((last_y - tip_y) / 80) * _BOX_HEIGHT / 2
        fields = {"parent": names[parent], "child": names[child], "strength": strength}
        fields |= {"width": 0.7 + 2.5 * strength / max_strength}
        points = [*ends[1:-2], (tip_x, tip_y)]
        segments += [fields | {"x": x, "y": y, "x2": x2, "y2": y2} for (x, y), (x2, y2) in pairwise(points)]
        arrows.append({"x": tip_x, "y": tip_y, "angle": 90 + math.degrees(math.atan2(tip_y - last_y, tip_x - last_x))})

    def encode_xy(x: str = "x", y: str = "y") -> dict[str, Any]:
        return {"x": alt.X(f"{x}:Q", scale=None, axis=None), "y": alt.Y(f"{y}:Q", scale=None, axis=None)}

    box_chart, segment_chart, arrow_chart = (alt.Chart(alt.Data(values=rows)) for rows in (boxes, segments, arrows))
    tooltips = ["parent:N", "child:N", alt.Tooltip("strength:Q", format=".3g")]
    chart = alt.layer(
        segment_chart.mark_rule(color="#888888", strokeCap="round").encode(
            **encode_xy(), x2="x2:Q", y2="y2:Q", strokeWidth=alt.StrokeWidth("width:Q", scale=None), tooltip=tooltips
        ),
        box_chart.mark_rect(cornerRadius=5, stroke="#999999", strokeWidth=0.7).encode(
            **encode_xy(), x2="x2:Q", y2="y2:Q", fill=alt.Fill("fill:N", scale=None)
        ),
        arrow_chart.mark_point(shape="triangle", filled=True, size=80, color="#555555", opacity=1).encode(
            **encode_xy(), angle=alt.Angle("angle:Q", scale=None)
        ),
        box_chart.mark_text(fontSize=11, limit=_MAX_TEXT_WIDTH, color="#111111").encode(
            **encode_xy("center", "middle"), text="name:N", tooltip=["name:N"]
        ),
    )
    size = {"width": lefts[-1] - _GAP, "height": max(middles) + _ROW_HEIGHT / 2}
    return chart.properties(title=alt.Title(title, anchor="start"), view=alt.ViewBackground(stroke=None), **size)


def _assign_layers(node_count: int, arcs: Sequence[WeightedArc]) -> tuple[list[int], list[list[int]]]:
    """Each node's layer and each arc's route. A long arc gets an added waypoint node in each layer that it crosses."""
    parents = {node: [parent for parent, child, _ in arcs if child == node] for node in range(node_count)}
    order, layers, routes = list(TopologicalSorter(parents).static_order()), [0] * node_count, []
    for node in order:
        layers[node] = max((layers[parent] + 1 for parent in parents[node]), default=0)
    for node in reversed(order):
        layers[node] = min((layers[child] - 1 for parent, child, _ in arcs if parent == node), default=layers[node])
    for parent, child, _ in arcs:
        crossed = range(layers[parent] + 1, layers[child])
        routes.append([parent, *range(len(layers), len(layers) + len(crossed)), child])
        layers += crossed
    return layers, routes


def _compute_middles(node_count: int, layers: Sequence[int], routes: Sequence[Sequence[int]]) -> list[float]:
    """Vertical coordinates. Sorting each layer by its neighbors' mean coordinate reduces crossings."""
    neighbors, members = defaultdict(list), defaultdict(list)
    for first, second in (pair for route in routes for pair in pairwise(route)):
        neighbors[first].append(second)
        neighbors[second].append(first)
    for node, layer in enumerate(layers):
        members[layer].append(node)
    middles = [0.0] * len(layers)
    for sweep in range(_ORDERING_SWEEPS):
        for layer in sorted(members, reverse=sweep % 2 == 1):
            goals = {node: fmean(middles[other] for other in neighbors[node] or [node]) for node in members[layer]}
            bottom = -math.inf
            for node in sorted(goals, key=goals.__getitem__):
                half_height = (_ROW_HEIGHT if node < node_count else _LANE_HEIGHT) / 2
                middles[node] = max(goals[node], bottom + half_height)
                bottom = middles[node] + half_height
            shift = fmean(goal - middles[node] for node, goal in goals.items())
            for node in goals:
                middles[node] += shift
    top = min(middles) - _ROW_HEIGHT / 2
    return [middle - top for middle in middles]
