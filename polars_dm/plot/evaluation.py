"""Charts of an evaluation."""

from typing import Any

import numpy as np
import polars as pl

from polars_dm.core.errors import import_extra

_PANEL_SIZE = 320
_MAX_CLASSES = 30
_MAX_ANNOTATED_CLASSES = 12
_MAX_CURVES = 10
_CURVE_STEPS = 200
_MAX_MARKED_POINTS = 40


def _to_chart_data(alt: Any, table: pl.DataFrame) -> Any:
    return alt.Data(values=table.to_dicts())


def _build_title(target: str, summary: pl.DataFrame, metric_labels: dict[str, str]) -> dict[str, str]:
    row = summary.row(0, named=True)
    texts = [f"{label} {row[name]:.4g}" for name, label in metric_labels.items() if row[name] is not None]
    return {"text": f"Predicting {target} on {row['rows']:,} rows", "subtitle": ", ".join(texts), "anchor": "start"}


def build_classification_chart(
    target: str, confusion: pl.DataFrame, roc: pl.DataFrame, summary: pl.DataFrame, roc_title: str
) -> Any:
    """The confusion matrix beside the ROC curves, each for the most frequent classes."""
    alt = import_extra("altair", "plot", "plot")
    labels = [str(label) for label in confusion["actual"]]
    counts = confusion.drop("actual").to_numpy()
    by_frequency = np.argsort(-counts.sum(axis=1), kind="stable")
    curves = {
        labels[index]: roc.filter(roc["class"] == confusion["actual"][index : index + 1])
        for index in np.sort(by_frequency[:_MAX_CURVES]).tolist()
    }
    metrics = {"accuracy": "accuracy", "baseline": "baseline", "kappa": "kappa", "roc_auc": "ROC AUC"}
    return alt.hconcat(
        _build_confusion_chart(alt, labels, counts, np.sort(by_frequency[:_MAX_CLASSES]).tolist()),
        _build_roc_chart(alt, curves, _format_panel_title(roc_title, len(curves), len(labels))),
        title=_build_title(target, summary, metrics),
    ).resolve_scale(color="independent")


def _format_panel_title(title: str, shown_count: int, class_count: int) -> str:
    return title if shown_count == class_count else f"{title} ({shown_count} most frequent of {class_count} classes)"


def _build_confusion_chart(alt: Any, labels: list[str], counts: np.ndarray, indices: list[int]) -> Any:
    fractions = counts / np.maximum(counts.sum(axis=1, keepdims=True), np.finfo(float).tiny)
    cells = pl.DataFrame(
        [
            (labels[i], labels[j], round(counts[i, j].item(), 1), float(fractions[i, j]))
            for i in indices
            for j in indices
        ],
        schema=["actual", "predicted", "rows", "fraction"],
        orient="row",
    )
    order = alt.Scale(domain=[labels[index] for index in indices])
    title = _format_panel_title("Confusion matrix", len(indices), len(labels))
    grid = _build_panel(alt, cells, title=title).encode(
        alt.X("predicted:N", scale=order, axis=alt.Axis(labelAngle=0 if sum(map(len, order.domain)) < 40 else -45)),
        alt.Y("actual:N", scale=order),
        tooltip=["actual:N", "predicted:N", "rows:Q"],
    )
    blues = alt.Scale(domain=[0, 1], range=["#f7fbff", "#08519c"])
    chart = grid.mark_rect().encode(
        alt.Color("fraction:Q", scale=blues, title=["fraction of", "actual class"], legend=alt.Legend(format="%"))
    )
    if len(indices) > _MAX_ANNOTATED_CLASSES:
        return chart
    text_color = alt.condition("datum.fraction > 0.55", alt.value("white"), alt.value("black"))
    return chart + grid.mark_text(fontSize=13 if len(indices) < 7 else 9).encode(
        alt.Text("rows:Q", format=","), color=text_color
    )


def _build_roc_chart(alt: Any, curves: dict[str, pl.DataFrame], title: str) -> Any:
    progress = (pl.col("false_positive_rate") + pl.col("true_positive_rate")) / 2
    points = pl.concat(
        _downsample_curve(curve, progress).with_columns(pl.lit(label).alias("class")) for label, curve in curves.items()
    )
    x = alt.X("false_positive_rate:Q", title="false positive rate")
    y = alt.Y("true_positive_rate:Q", title="true positive rate")
    lines = _build_panel(alt, points, title=title).mark_line()
    color = alt.Color("class:N", scale=alt.Scale(domain=list(curves)))
    endpoints = pl.DataFrame({"false_positive_rate": [0, 1], "true_positive_rate": [0, 1]})
    return lines.encode(x, y, color, order="step:Q") + _build_diagonal(alt, endpoints).encode(x, y)


def _build_diagonal(alt: Any, endpoints: pl.DataFrame) -> Any:
    return alt.Chart(_to_chart_data(alt, endpoints)).mark_line(color="gray", strokeDash=[4, 4], strokeWidth=1)


def build_regression_chart(target: str, sample: pl.DataFrame, summary: pl.DataFrame) -> Any:
    """A sample of the predictions against the actual values."""
    alt = import_extra("altair", "plot", "plot")
    points = sample.filter(pl.col("predicted").is_finite())
    values = pl.concat(points.get_columns())
    bounds = pl.Series([values.min(), values.max()])
    x, y = (axis(f"{name}:Q", scale=alt.Scale(zero=False)) for axis, name in ((alt.X, "actual"), (alt.Y, "predicted")))
    scatter = _build_panel(alt, points).mark_circle(size=18, opacity=0.4)
    metrics = {"mae": "MAE", "rmse": "RMSE", "baseline": "baseline RMSE", "r2": "R²"}
    return alt.layer(
        scatter.encode(x, y, tooltip=["actual:Q", "predicted:Q"]),
        _build_diagonal(alt, pl.DataFrame({"actual": bounds, "predicted": bounds})).encode(x, y),
        title=_build_title(target, summary, metrics),
    )


def _downsample_curve(table: pl.DataFrame, progress: pl.Expr) -> pl.DataFrame:
    """The first row, and the last one of each segment of `progress`, which ascends from 0 to 1."""
    is_kept = (progress * _CURVE_STEPS).ceil().is_last_distinct() | (pl.col("step") == 0)
    return table.with_row_index("step").filter(is_kept)


def _build_panel(alt: Any, table: pl.DataFrame, **properties: str) -> Any:
    return alt.Chart(_to_chart_data(alt, table), width=_PANEL_SIZE, height=_PANEL_SIZE, **properties)


def _build_tooltips(alt: Any, *names: str) -> list[Any]:
    return [alt.Tooltip(f"{name}:Q", format=".4~g") for name in names]


def _build_threshold_curve(alt: Any, points: pl.DataFrame, x: Any, y: Any, interpolate: str = "linear") -> Any:
    """A line through rows of a threshold table, with a tooltip at each."""
    panel = _build_panel(alt, points).encode(x, y)
    tooltips = _build_tooltips(alt, "threshold", "selected", "precision", "recall", "lift")
    markers = panel.mark_circle(size=30, opacity=int(points.height <= _MAX_MARKED_POINTS)).encode(tooltip=tooltips)
    return panel.mark_line(interpolate=interpolate).encode(order="step:Q") + markers


def build_precision_recall_chart(event: str, thresholds: pl.DataFrame, average_precision: float) -> Any:
    """A step curve: linear interpolation between two thresholds would overstate the precision."""
    alt = import_extra("altair", "plot", "plot_precision_recall")
    points = _downsample_curve(thresholds, (pl.col("recall") + pl.col("selected")) / 2)
    prevalence, unit = thresholds["precision"][-1], alt.Scale(domain=[0, 1])
    x, y = alt.X("recall:Q", scale=unit), alt.Y("precision:Q", scale=unit)
    first_step = pl.DataFrame({"recall": [0.0, points["recall"][0]], "precision": points["precision"][0]})
    subtitle = f"average precision {average_precision:.4g}, prevalence {prevalence:.4g}"
    return alt.layer(
        _build_diagonal(alt, pl.DataFrame({"recall": [0, 1], "precision": prevalence})).encode(x, y),
        _build_panel(alt, first_step).mark_line().encode(x, y),
        _build_threshold_curve(alt, points, x, y, "step-before"),
        title={"text": f"Precision and recall of {event}", "subtitle": subtitle, "anchor": "start"},
    )


def build_lift_chart(event: str, thresholds: pl.DataFrame) -> Any:
    """The lift beside the cumulative gain."""
    alt = import_extra("altair", "plot", "plot_lift")
    points = _downsample_curve(thresholds, (pl.col("recall") + pl.col("selected")) / 2)
    origin = points.head(1).with_columns(selected=0.0, recall=0.0, threshold=None)
    points, percent = pl.concat([origin, points], how="vertical_relaxed"), alt.Axis(format="%")
    x = alt.X("selected:Q", title="rows selected, by descending probability", axis=percent)
    random = pl.DataFrame({"selected": [0, 1], "lift": 1, "recall": [0, 1]})
    panels = (
        _build_diagonal(alt, random).encode(x, y) + _build_threshold_curve(alt, points, x, y)
        for y in (alt.Y("lift:Q"), alt.Y("recall:Q", title="cumulative gain (recall)", axis=percent))
    )
    return alt.hconcat(*panels, title={"text": f"Lift and cumulative gain of {event}", "anchor": "start"})


def build_reliability_chart(event: str, bins: pl.DataFrame, brier: float) -> Any:
    """The axes end at the largest value, since a rare class has only small probabilities."""
    alt = import_extra("altair", "plot", "plot_reliability")
    limit = min(1.05 * bins.select("predicted", "observed").to_numpy().max().item(), 1.0)
    scale = alt.Scale(domain=[0, limit], nice=False)
    x = alt.X("predicted:Q", title="mean predicted probability", scale=scale)
    y = alt.Y("observed:Q", title="observed fraction", scale=scale)
    tooltips = _build_tooltips(alt, "predicted", "observed", "rows")
    return alt.layer(
        _build_diagonal(alt, pl.DataFrame({"predicted": [0.0, limit], "observed": [0.0, limit]})).encode(x, y),
        _build_panel(alt, bins).mark_line(point=True).encode(x, y, tooltip=tooltips),
        title={"text": f"Reliability of {event}", "subtitle": f"Brier score {brier:.4g}", "anchor": "start"},
    )
