"""The chart of `summarize_bins`."""

from typing import Any

import polars as pl

from polars_dm.core.errors import import_extra

_MAX_FEATURES, _MAX_BINS = 12, 25
_WIDTH, _BAR_HEIGHT, _COLUMN_COUNT = 240, 16, 3


def build_evidence_chart(target: str, summary: pl.DataFrame) -> Any:
    """A panel of each bin's weight of evidence for the features of highest information value."""
    alt = import_extra("altair", "plot", "plot_weight_of_evidence")
    totals = summary.group_by("feature").agg(pl.sum("information_value"))
    totals = totals.sort("information_value", "feature", descending=[True, False])
    panels = []
    for feature, information_value in totals.head(_MAX_FEATURES).iter_rows():
        bins = summary.filter(feature=feature).with_columns(pl.col("bin").fill_null("(missing)"))
        shown = bins.filter(pl.col("rows").rank("ordinal", descending=True) <= _MAX_BINS)
        subtitle = f"information value {information_value:.3g}"
        subtitle += f", {shown.height} largest of {bins.height:,} bins" * (shown.height < bins.height)
        title = {"text": f"{feature} ", "subtitle": subtitle, "anchor": "start", "frame": "group"}
        panel = alt.Chart(
            alt.Data(values=shown.to_dicts()), title=title, width=_WIDTH, height=_BAR_HEIGHT * shown.height
        )
        panels.append(
            panel.mark_bar().encode(
                x=alt.X("woe:Q", axis=alt.Axis(title="weight of evidence", tickCount=5)),
                y=alt.Y("bin:N", sort=None, axis=alt.Axis(title=None, ticks=False, labelPadding=6)),
                color=alt.condition("datum.woe > 0", alt.value("#e6550d"), alt.value("#3182bd")),
                tooltip=[
                    "bin:N",
                    "rows:Q",
                    alt.Tooltip("event_rate:Q", format=".2%"),
                    alt.Tooltip("woe:Q", format=".3f"),
                ],
            )
        )
    subtitle = "Positive values raise the odds of the event"
    subtitle += f". The top {len(panels)} of {totals.height:,} features" * (len(panels) < totals.height)
    title = {"text": f"Weight of evidence for {target}", "subtitle": subtitle, "anchor": "start"}
    return alt.concat(*panels, columns=_COLUMN_COUNT, title=title).resolve_scale(x="shared").configure_view(stroke=None)
