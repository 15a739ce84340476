"""The chart of a drift report."""

from typing import Any

import polars as pl

from polars_dm.core.columns import col
from polars_dm.core.errors import LimitError, import_extra
from polars_dm.core.expressions import cast_to_string
from polars_dm.plot.titles import escape_title

_MAX_FEATURES, _MAX_GROUPS = 30, 400
_WIDTH, _ROW_HEIGHT = 440, 20
_THRESHOLDS = 0.1, 0.25
_STATUS_COLORS = {"stable": "#9ecae1", "moderate": "#fdae6b", "shifted": "#cb181d"}


def build_drift_chart(report: pl.DataFrame) -> Any:
    """A bar for each feature's `psi` or, if the report has groups, a cell for each feature and group."""
    alt = import_extra("altair", "plot", "plot_drift")
    keys, psi = report.columns[: report.columns.index("feature")][:-1], pl.col("psi")
    labels = [cast_to_string(col(key), report.schema[key]).fill_null("missing") for key in keys]
    stable, moderate, shifted = map(pl.lit, _STATUS_COLORS)
    status = pl.when(psi < _THRESHOLDS[0]).then(stable).when(psi <= _THRESHOLDS[1]).then(moderate).otherwise(shifted)
    group = pl.concat_str(labels, separator=", ") if keys else pl.lit("")
    table = report.drop_nulls("psi").select("feature", "psi", status=status, group=group)
    if table["group"].n_unique() > _MAX_GROUPS:
        raise LimitError(f"plot_drift: by gives more than {_MAX_GROUPS} groups. Choose coarser ones.")
    ranked = table.group_by("feature").agg(psi.max()).sort(-psi, "feature")["feature"]
    shown = ranked.head(_MAX_FEATURES).to_list()
    colors = alt.Scale(domain=list(_STATUS_COLORS), range=list(_STATUS_COLORS.values()))
    base = alt.Chart(alt.Data(values=table.filter(pl.col("feature").is_in(shown)).to_dicts())).encode(
        y=alt.Y("feature:N", scale=alt.Scale(domain=shown), axis=alt.Axis(title=None, labelLimit=240, ticks=False)),
        tooltip=["feature:N", alt.Tooltip("psi:Q", format=".3f"), *["group:N"] * bool(keys)],
    )
    color = alt.Color("status:N", scale=colors, legend=alt.Legend(title=None))
    if keys:
        x = alt.X("group:N", sort=None, axis=alt.Axis(title=escape_title(", ".join(keys)), labelOverlap=True))
        layers = [base.mark_rect(stroke="white", strokeWidth=0.5).encode(x=x, color=color)]
    else:
        x = alt.X("psi:Q", scale=alt.Scale(type="sqrt"), axis=alt.Axis(title="psi (square-root scale)", grid=False))
        thresholds = alt.Chart(alt.Data(values=[{"psi": value} for value in _THRESHOLDS]))
        layers = [
            base.mark_bar().encode(x=x, color=color),
            thresholds.mark_rule(color="gray", strokeDash=[4, 4]).encode(x=x),
            base.mark_text(align="left", dx=4).encode(x=x, text=alt.Text("psi:Q", format=".2f")),
        ]
    subtitle = f"Stable below {_THRESHOLDS[0]}, shifted above {_THRESHOLDS[1]}"
    subtitle += f". The largest {len(shown)} of {len(ranked):,} features" * (len(shown) < len(ranked))
    title = {"text": "Population stability index", "subtitle": subtitle, "anchor": "start"}
    chart = alt.layer(*layers, title=title).properties(width=_WIDTH, height=_ROW_HEIGHT * max(len(shown), 1))
    return chart.configure_view(stroke=None)
