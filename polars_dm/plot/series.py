"""The chart of a series with its segments and deviations."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import polars as pl

from polars_dm.core.arrays import Floats, Ints
from polars_dm.core.errors import import_extra
from polars_dm.plot.titles import escape_title

_LAYER_COLORS = {"value": "#4c78a8", "segment mean": "#222222", "deviation": "#e45756"}


class SeriesPanel(NamedTuple):
    title: str
    column: str
    x: pl.Series
    """The horizontal coordinate of each row. Its name is the axis title."""
    values: Floats
    drawn_rows: Ints
    segments: Ints
    """Shape (intervals, 2): the start and the exclusive end, as for `deviations`."""
    deviations: Ints


def build_series_chart(panels: Sequence[SeriesPanel]) -> Any:
    alt = import_extra("altair", "plot", "plot_series")
    charts = [_build_panel(alt, panel) for panel in panels]
    return charts[0] if len(charts) == 1 else alt.vconcat(*charts).resolve_scale(x="shared")


def _convert_axis(x: pl.Series) -> tuple[Floats, str, bool]:
    """The coordinates, the axis title, and whether the coordinates are wall-clock times in epoch milliseconds."""
    title, x = x.name, x.alias("")
    if x.dtype == pl.Date:
        return x.dt.epoch("ms").cast(pl.Float64).to_numpy(), title, True
    if x.dtype == pl.Datetime:
        return x.dt.replace_time_zone(None).dt.epoch("us").to_numpy() / 1e3, title, True
    if x.dtype.is_temporal():
        return x.cast(pl.Duration).dt.total_seconds(fractional=True).to_numpy(), f"{title} (s)", False
    return x.cast(pl.Float64).to_numpy(), title, False


def _tabulate_intervals(x: Floats, values: Floats, intervals: Ints) -> dict[str, Any]:
    means = [pl.Series(values[start:end], nan_to_null=True).mean() for start, end in intervals]
    return {"x": x[intervals[:, 0]], "x_end": x[intervals[:, 1] - 1], "y": pl.Series(means, dtype=pl.Float64)}


def _build_panel(alt: Any, panel: SeriesPanel) -> Any:
    x, x_title, is_time = _convert_axis(panel.x)
    x_field = "x:T" if is_time else "x:Q"
    x_scale = alt.Scale(type="utc") if is_time else alt.Scale(zero=False, nice=False)
    x_channel = alt.X(x_field, scale=x_scale, axis=alt.Axis(title=escape_title(x_title), grid=False))
    y_channel = alt.Y("y:Q", scale=alt.Scale(zero=False), axis=alt.Axis(title=escape_title(panel.column)))
    scale = alt.Scale(domain=list(_LAYER_COLORS), range=list(_LAYER_COLORS.values()))
    legend = alt.Legend(title=None, orient="bottom", symbolType="stroke", symbolOpacity=1, symbolStrokeWidth=3)

    def build_layer(name: str, columns: dict[str, Any]) -> Any:
        rows = pl.DataFrame(columns).with_columns(layer=pl.lit(name)).to_dicts()
        return alt.Chart(alt.InlineData(values=rows)).encode(
            x_channel, alt.Color("layer:N", scale=scale, legend=legend)
        )

    line = build_layer("value", {"x": x[panel.drawn_rows], "y": panel.values[panel.drawn_rows]})
    segments = build_layer("segment mean", _tabulate_intervals(x, panel.values, panel.segments))
    changes = build_layer("segment mean", {"x": x[panel.segments[panel.segments[:, 0] > 0, 0]]})
    deviations = build_layer("deviation", _tabulate_intervals(x, panel.values, panel.deviations))
    tooltip = [alt.Tooltip("y:Q", title="mean")]
    return alt.layer(
        deviations.mark_rect(opacity=0.25).encode(alt.X2("x_end")),
        line.mark_line(strokeWidth=1).encode(y_channel),
        changes.mark_rule(strokeDash=[4, 3], opacity=0.6),
        segments.mark_rule(strokeWidth=2).encode(y_channel, alt.X2("x_end"), tooltip=tooltip),
        # A short deviation's band is narrower than a pixel, so its mean is marked too.
        deviations.transform_calculate(x="(+datum.x + datum.x_end) / 2")
        .mark_circle(size=45, opacity=1)
        .encode(y_channel, tooltip=tooltip),
    ).properties(width=720, height=180, title=escape_title(panel.title))
