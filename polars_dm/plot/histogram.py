"""The chart of a histogram."""

from typing import Any

import numpy as np
import polars as pl

from polars_dm.core.errors import import_extra
from polars_dm.plot.titles import escape_title

_MAX_WIDTH_RATIO = 10
"""If the widest bin exceeds the median by this factor, a linear axis leaves the chart almost blank."""
_MAX_TICKS = 40


def _compress_axis(bars: pl.DataFrame) -> tuple[pl.DataFrame, dict[str, Any]] | None:
    """For skewed bins, `start` and `end` on a symmetric logarithmic scale around the narrowest, and its ticks."""
    lows, highs = bars["low"].to_numpy(), bars["high"].to_numpy()
    widths = np.where(highs > lows, highs - lows, np.nan)
    if np.isnan(widths).all() or np.nanmax(widths) <= _MAX_WIDTH_RATIO * np.nanmedian(widths):
        return None
    center, unit = lows[np.nanargmin(widths)], np.nanmedian(widths)
    edges = np.unique([lows, highs])
    edges = edges[np.unique(np.linspace(0, len(edges) - 1, _MAX_TICKS).round().astype(int))]
    starts, ends, ticks = (np.arcsinh((values - center) / unit) for values in (lows, highs, edges))
    labels = [np.format_float_positional(edge, 4, fractional=False, trim="-") for edge in edges]
    if len(set(labels)) < len(labels) or max(map(len, labels)) > 10:
        labels = [f"{edge:.10g}" for edge in edges]
    expression = f"{labels}[indexof({ticks.tolist()}, datum.value)]"
    axis = {"values": ticks.tolist(), "labelExpr": expression, "labelOverlap": "greedy", "labelSeparation": 4}
    return bars.with_columns(start=starts, end=ends), axis


def build_histogram_chart(table: pl.DataFrame, name: str, by: str | None, *, equal_widths: bool) -> Any:
    """One panel per level and `class`. Unless the bins have `equal_widths`, a bar's area is its count."""
    alt = import_extra("altair", "plot", "plot_histogram")
    bounds, axis_type, axis = pl.col("low", "high"), "Q", dict[str, Any]()
    if isinstance(table["low"].dtype, pl.Date | pl.Datetime):
        table, axis_type = table.with_columns(bounds.dt.epoch("ms")), "T"
    elif table["low"].dtype.is_temporal():
        table, name = (table.with_columns(bounds.cast(pl.Duration).dt.total_seconds(fractional=True)), f"{name} (s)")
    bars = table.select("level", "low", "high", "count", *["class"] * (by is not None), start="low", end="high")
    if axis_type == "Q" and (compressed := _compress_axis(bars)):
        (bars, axis), name = compressed, f"{name} (logarithmic tails)"
    width = pl.col("end") - pl.col("start")
    # A bin of one value has zero width, so it is drawn with the smallest positive width, before the next bin.
    drawn_width = pl.when(width > 0).then(width).otherwise(width.filter(width > 0).min().fill_null(1))
    height = pl.col("count") if equal_widths else pl.col("count") / drawn_width
    bars = bars.with_columns(
        start=pl.when(width > 0).then("start").otherwise(pl.col("end") - drawn_width), height=height
    )
    chart = (
        alt.Chart(alt.Data(values=bars.to_dicts()), width=480, height=180 if by is None else 110)
        .mark_rect(stroke="white", strokeWidth=0.5)
        .encode(
            alt.X(
                f"start:{axis_type}",
                axis=alt.Axis(title=escape_title(name), **axis),
                scale=alt.Scale(zero=False, nice=not axis, type="utc" if axis_type == "T" else "linear"),
            ),
            alt.X2("end"),
            alt.Y("height:Q", axis=alt.Axis(title="rows" if equal_widths else "density", labels=not axis)),
            alt.Y2(datum=0),
            tooltip=[f"low:{axis_type}", f"high:{axis_type}", "count:Q"],
        )
    )
    has_levels = bars["level"].n_unique() > 1
    if by is not None:
        classes = alt.Row(
            "class:N", sort=None, header=alt.Header(title=escape_title(by), labelAngle=0, labelAlign="left")
        )
        chart = chart.encode(
            classes, alt.Color("class:N", sort=None, legend=None), *[alt.Column("level:O")] * has_levels
        )
    elif has_levels:
        chart = chart.encode(alt.Row("level:O"))
    return chart.resolve_scale(y="independent") if has_levels or by is not None else chart
