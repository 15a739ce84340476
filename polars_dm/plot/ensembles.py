"""Charts of an ensemble's importances and learning curve."""

from typing import Any

import polars as pl

from polars_dm.core.errors import import_extra

_WIDTH, _HEIGHT, _BAR_HEIGHT = 440, 280, 20
_MAX_CURVE_POINTS = 500
_MAX_MARKED_POINTS = 30


def build_importance_chart(target: str, importances: pl.DataFrame, max_features: int) -> Any:
    """A bar for each of the first `max_features` rows of `importances`."""
    alt = import_extra("altair", "plot", "plot_importances")
    shown = importances.head(max_features)
    subtitle = f"The largest {shown.height} of {importances.height:,}" if shown.height < importances.height else ""
    base = alt.Chart(alt.Data(values=shown.to_dicts())).encode(
        x=alt.X("importance:Q", axis=alt.Axis(format="%", title="share of the total gain", tickCount=6, grid=False)),
        y=alt.Y("feature:N", sort=None, axis=alt.Axis(title=None, labelLimit=240, ticks=False, labelPadding=6)),
        tooltip=["feature:N", alt.Tooltip("importance:Q", format=".2%"), "tests:Q"],
    )
    labels = base.mark_text(align="left", dx=4).encode(text=alt.Text("importance:Q", format=".1%"))
    title = {"text": f"Feature importance for {target}", "subtitle": subtitle, "anchor": "start"}
    chart = alt.layer(base.mark_bar(), labels, title=title).properties(width=_WIDTH, height=_BAR_HEIGHT * shown.height)
    return chart.configure_view(stroke=None)


def build_learning_curve_chart(target: str, curve: pl.DataFrame, loss: str, best_round: int | None) -> Any:
    """A line for each loss column of `curve` against its first, the round or epoch, and a rule at `best_round`."""
    alt = import_extra("altair", "plot", "plot_learning_curve")
    unit = curve.columns[0]
    step, index = curve.height // _MAX_CURVE_POINTS + 1, pl.int_range(pl.len())
    sampled = curve.filter((index % step == 0) | (index == curve.height - 1) | pl.col(unit).eq_missing(best_round))
    points = sampled.unpivot(index=unit, variable_name="rows", value_name="loss")
    points = points.filter(pl.col("loss").cast(pl.Float64).is_finite()).with_columns(
        pl.col("rows").str.strip_suffix("_loss")
    )
    loss_name = f"{loss.removesuffix('_loss')} loss"
    x = alt.X(f"{unit}:Q", axis=alt.Axis(title=unit, tickMinStep=1, tickCount=8), scale=alt.Scale(nice=False))
    lines = alt.Chart(alt.Data(values=points.to_dicts())).mark_line(point=curve.height <= _MAX_MARKED_POINTS)
    layers = [
        lines.encode(
            x=x,
            y=alt.Y("loss:Q", axis=alt.Axis(title=loss_name), scale=alt.Scale(zero=False)),
            color=alt.Color("rows:N", legend=alt.Legend(title=None)),
            tooltip=[f"{unit}:Q", "rows:N", alt.Tooltip("loss:Q", format=".5~g")],
        )
    ]
    subtitle = ""
    if best_round is not None:
        rule = alt.Chart(alt.Data(values=[{unit: best_round}])).mark_rule(color="gray", strokeDash=[4, 4])
        layers.append(rule.encode(x=x))
        subtitle = f"Early stopping selected {unit} {best_round:,}"
    title = {"text": f"Learning curve for {target}", "subtitle": subtitle, "anchor": "start"}
    return alt.layer(*layers, title=title).properties(width=_WIDTH, height=_HEIGHT)
