"""The chart of the variance of principal components."""

from typing import Any

import numpy as np
import polars as pl

from polars_dm.core.arrays import Floats
from polars_dm.core.errors import import_extra

_MAX_COMPONENTS = 60


def build_variance_chart(variances: Floats, kept_count: int) -> Any:
    """A bar for each component's fraction of the variance, and a line for their cumulative sum."""
    alt = import_extra("altair", "plot", "plot_variance")
    fractions, numbers = variances / (variances.sum() or 1), np.arange(1, len(variances) + 1)
    status = np.where(numbers <= kept_count, "kept", "discarded")
    table = pl.DataFrame({"component": numbers, "share": fractions, "cumulative": fractions.cumsum(), "status": status})
    base = alt.Chart(alt.Data(values=table.head(_MAX_COMPONENTS).to_dicts())).encode(
        x=alt.X("component:O", axis=alt.Axis(labelAngle=0, labelOverlap=True)),
        tooltip=["component:O", alt.Tooltip("share:Q", format=".1%"), alt.Tooltip("cumulative:Q", format=".1%")],
    )
    y_options = {"scale": alt.Scale(domain=[0, 1]), "axis": alt.Axis(format="%", title="share of the variance")}
    colors = alt.Scale(domain=["kept", "discarded"], range=["#3182bd", "#bdbdbd"])
    bars = base.mark_bar().encode(
        y=alt.Y("share:Q", **y_options), color=alt.Color("status:N", scale=colors, legend=alt.Legend(title=None))
    )
    line = base.mark_line(color="#333", point={"color": "#333"}).encode(y=alt.Y("cumulative:Q", **y_options))
    subtitle = f"{kept_count} of {len(variances)} keep {fractions[:kept_count].sum():.1%}; the line is cumulative"
    title = {"text": "Variance of the principal components", "subtitle": subtitle, "anchor": "start"}
    return alt.layer(bars, line, title=title).properties(width=440, height=260)
