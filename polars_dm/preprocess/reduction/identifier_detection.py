"""Detection of serial numbers: dense integers with far fewer duplicates than random draws would have."""

import math
from collections.abc import Sequence

import polars as pl

from polars_dm.core.columns import col
from polars_dm.core.schema import Field
from polars_dm.core.source import Source
from polars_dm.stats.counts import count_by_keys

_MAX_EXAMINED_ROWS = 10_000
_MIN_EXPECTED_DUPLICATES = 5
_MAX_DUPLICATE_RATIO = 0.1


def detect_serial_numbers(source: Source, fields: Sequence[Field]) -> set[str]:
    """The names of the columns that number their rows, allowing for skipped numbers and a few duplicates."""
    names = [field.name for field in fields if field.dtype.is_integer() or field.dtype == pl.String]
    numbers = {name: col(name).cast(pl.Int64, strict=False) for name in names}
    if not numbers:
        return set()
    aggregations = {
        f"{statistic}{index}": aggregate(number).cast(pl.Int64)
        for index, number in enumerate(numbers.values())
        for statistic, aggregate in (("rows", pl.Expr.count), ("low", pl.Expr.min), ("high", pl.Expr.max))
    }
    aggregates = source.aggregate(lambda partition: partition.select(**aggregations))
    windows: dict[str, tuple[int, int]] = {}
    for index, name in enumerate(numbers):
        row_count = int(aggregates[f"rows{index}"].sum())
        if not row_count:
            continue
        low = min(aggregates[f"low{index}"].drop_nulls())
        width = max(aggregates[f"high{index}"].drop_nulls()) - low + 1
        if row_count < 2 * width and _estimate_duplicates(row_count, width) >= _MIN_EXPECTED_DUPLICATES:
            # Examining only the lowest values bounds memory, independently of row order.
            windows[name] = low, math.ceil(width * min(_MAX_EXAMINED_ROWS / row_count, 1))

    window_keys = [
        {"value": pl.when(numbers[name] <= min(low + width - 1, 2**63 - 1)).then(numbers[name])}
        for name, (low, width) in windows.items()
    ]
    serial_names = set()
    for name, counts in zip(windows, count_by_keys(source, window_keys), strict=True):
        counts = counts.drop_nulls()
        row_count = int(counts["count"].sum())
        expected = _estimate_duplicates(row_count, windows[name][1])
        duplicate_count = row_count - counts.height
        if expected >= _MIN_EXPECTED_DUPLICATES and duplicate_count <= _MAX_DUPLICATE_RATIO * expected:
            serial_names.add(name)
    return serial_names


def _estimate_duplicates(row_count: int, value_count: int) -> float:
    """The expected duplicates among draws from `value_count` values, which a uniform distribution minimizes."""
    return row_count + value_count * math.expm1(-row_count / value_count)
