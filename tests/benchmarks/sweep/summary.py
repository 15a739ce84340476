"""The sweep's timings as Markdown tables. A speedup is the baseline's time divided by that of polars_dm."""

import polars as pl

from tests.benchmarks.harness import format_duration, format_row
from tests.benchmarks.interfaces import HANDWRITTEN

_INTERFACE_LABELS = {"DataFrame": "eager", "LazyFrame": "lazy", "expression": "expr", "Pipeline": "pipe"}
_SPEEDUP = (pl.col("baseline_seconds") / pl.col("seconds")).alias("speedup")


def _format_table(headings, rows):
    return "\n".join(format_row(*cells) for cells in (headings, ["---"] * len(headings), *rows))


def _format_size(row_count):
    return f"{row_count / 1e6:g}M" if row_count >= 1e6 else f"{row_count / 1e3:g}k"


def _format_speedup(speedup):
    if speedup is None:
        return ""
    text = f"{speedup:.2f}" if speedup < 0.095 or 0.95 <= speedup < 1 else f"{speedup:.{int(speedup < 9.95)}f}"
    return f"**{text}**" if speedup < 1 else text


def _format_worst_case(timings):
    worst = timings.drop_nulls("speedup").sort("speedup").head(1).select("speedup", "shape", "interface").rows()
    return "".join(f"{_format_speedup(speedup)} {shape}, {_INTERFACE_LABELS[name]}" for speedup, shape, name in worst)


def format_speedups(results):
    """For each workload: its first interface on the first shape, its other interfaces, and its worst cases."""
    sizes, rows = results["rows"].unique().sort().to_list(), []
    large_sizes = [size for size in sizes if size >= 100_000]
    for (workload, baseline), timings in results.with_columns(_SPEEDUP).group_by(
        "workload", "baseline", maintain_order=True
    ):
        first_shape = timings.filter(shape=timings["shape"][0])
        largest = first_shape.filter(rows=sizes[-1])
        others = largest[1:].drop_nulls("speedup").select("interface", "speedup").rows()
        rows.append(
            [
                workload.replace("_", " "),
                baseline or "",
                *map(_format_speedup, first_shape.filter(interface=timings["interface"][0])["speedup"]),
                format_duration(largest["seconds"][0]),
                ", ".join(f"{_INTERFACE_LABELS[name]} {_format_speedup(speedup)}" for name, speedup in others),
                *(_format_worst_case(timings.filter(rows=size)) for size in large_sizes),
            ]
        )
    headings = [f"{heading} at {_format_size(sizes[-1])}" for heading in ("Time", "Other interfaces")]
    headings += [f"Worst at {_format_size(size)}" for size in large_sizes]
    return _format_table(["Workload", "Baseline", *map(_format_size, sizes), *headings], rows)


def format_slowdowns(results):
    """The workloads that are slower than their baseline at 100k rows or more, by descending excess time."""
    results = results.with_columns(_SPEEDUP, excess=pl.col("seconds") - pl.col("baseline_seconds"))
    slower = results.filter(pl.col("rows") >= 100_000, pl.col("excess") > 0).sort("excess", descending=True)
    rows = []
    for (workload, baseline, size), timings in slower.group_by("workload", "baseline", "rows", maintain_order=True):
        cells = (str(timings.height), format_duration(timings["excess"].max()), _format_worst_case(timings))
        rows.append([workload.replace("_", " "), baseline, _format_size(size), *cells])
    return _format_table(["Workload", "Baseline", "Rows", "Slower cases", "Largest excess time", "Worst"], rows)


def format_loss_rates(results):
    """The fraction of comparisons that the baseline wins, by size, for libraries and for hand-written Polars."""
    kind = pl.when(baseline=HANDWRITTEN).then("baseline").otherwise(pl.lit("other libraries"))
    totals = (
        results.drop_nulls("baseline_seconds")
        .group_by("rows", kind)
        .agg(pl.len(), loss_rate=(_SPEEDUP < 1).mean(), median=_SPEEDUP.median())
        .sort("rows", "baseline")
    )
    rows = (
        [_format_size(size), baseline, str(count), f"{loss_rate:.0%}", _format_speedup(median)]
        for size, baseline, count, loss_rate, median in totals.rows()
    )
    return _format_table(["Rows", "Baseline", "Comparisons", "Lost", "Median speedup"], rows)
