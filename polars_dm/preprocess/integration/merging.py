"""Conflict resolution: aggregate the records of each entity into one row."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import polars as pl

from polars_dm.core.parallel import choose_engine
from polars_dm.stats.centering import SUM_SCALE_FACTOR

type Resolution = Literal["left", "right", "latest", "mode", "mean", "min", "max", "error"]
type Record = Callable[[str], pl.Expr]
"""One record's value in the column of this name."""
type RecordExpression = Callable[[Record], pl.Expr]

_ROW = pl.col("row")


class Attribute(NamedTuple):
    name: str
    resolution: Resolution
    tolerance: float


class _RecordAggregator(ABC):
    """Aggregates over the records of one entity."""

    @abstractmethod
    def min(self, expression: RecordExpression) -> pl.Expr: ...

    @abstractmethod
    def max(self, expression: RecordExpression) -> pl.Expr: ...

    @abstractmethod
    def mean(self, expression: RecordExpression) -> pl.Expr: ...

    @abstractmethod
    def mode(self, expression: RecordExpression) -> pl.Expr: ...

    def has_conflict(self, expression: RecordExpression) -> pl.Expr:
        return self.min(expression) != self.max(expression)


class _GroupAggregator(_RecordAggregator):
    def min(self, expression: RecordExpression) -> pl.Expr:
        return expression(pl.col).min()

    def max(self, expression: RecordExpression) -> pl.Expr:
        return expression(pl.col).max()

    def mean(self, expression: RecordExpression) -> pl.Expr:
        return expression(pl.col).mean()

    def mode(self, expression: RecordExpression) -> pl.Expr:
        return expression(pl.col).drop_nulls().mode().min()


class _PairAggregator(_RecordAggregator):
    """Two records in one row: the usual case, and several times faster than a `group_by`."""

    def _evaluate_pair(self, expression: RecordExpression) -> tuple[pl.Expr, pl.Expr]:
        return expression(pl.col), expression(lambda name: pl.col(f"last {name}"))

    def min(self, expression: RecordExpression) -> pl.Expr:
        first, last = self._evaluate_pair(expression)
        return pl.when(first.is_null() | (last < first)).then(last).otherwise(first)

    def max(self, expression: RecordExpression) -> pl.Expr:
        first, last = self._evaluate_pair(expression)
        return pl.when(first.is_null() | (last > first)).then(last).otherwise(first)

    def mean(self, expression: RecordExpression) -> pl.Expr:
        return pl.mean_horizontal(self._evaluate_pair(expression))

    def mode(self, expression: RecordExpression) -> pl.Expr:
        return self.min(expression)

    def has_conflict(self, expression: RecordExpression) -> pl.Expr:
        first, last = self._evaluate_pair(expression)
        return first != last


def _resolve_value(records: _RecordAggregator, name: str, resolution: Resolution, order_by: str | None) -> pl.Expr:
    """The merged value of column `name`. The smallest value breaks ties."""

    def get_value(record: Record) -> pl.Expr:
        return record(name)

    def min_where(predicate: RecordExpression) -> pl.Expr:
        return records.min(lambda record: pl.when(predicate(record)).then(record(name)))

    if resolution in ("left", "right"):
        preferred = min_where(lambda record: record("is_left") == (resolution == "left"))
        return pl.coalesce(preferred, records.min(get_value))
    if resolution == "latest" and order_by is not None:
        latest = records.max(lambda record: pl.when(record(name).is_not_null()).then(record(order_by)))
        return min_where(lambda record: record(order_by).eq_missing(latest))
    if resolution == "mean":
        mean = records.mean(lambda record: record(name).cast(pl.Float64))
        scaled_mean = records.mean(lambda record: record(name).cast(pl.Float64) * SUM_SCALE_FACTOR)
        return pl.when(mean.is_finite()).then(mean).otherwise(scaled_mean / SUM_SCALE_FACTOR)
    return {"mode": records.mode, "max": records.max}.get(resolution, records.min)(get_value)


def _detect_conflict(records: _RecordAggregator, name: str, tolerance: float) -> pl.Expr:
    def get_float(record: Record) -> pl.Expr:
        return record(name).cast(pl.Float64)

    if tolerance:
        return records.max(get_float) > records.min(get_float) + tolerance
    return records.has_conflict(lambda record: record(name))


def _build_outputs(records: _RecordAggregator, attributes: Sequence[Attribute], order_by: str | None) -> list[pl.Expr]:
    outputs = []
    for name, resolution, tolerance in attributes:
        outputs.append(_resolve_value(records, name, resolution, order_by).alias(name))
        outputs.append(_detect_conflict(records, name, tolerance).alias(f"conflict {name}"))
    return outputs


def merge_records(
    records: pl.DataFrame, keys: Sequence[str], attributes: Sequence[Attribute], order_by: str | None
) -> pl.DataFrame:
    """A row for each entity, in the order in which they appear.

    `records` has the keys, the attributes and `is_left`, under internal names. The result has the keys, the
    attributes, a `conflict <attribute>` flag for each, and the counts of `left` and `right` records.
    """
    numbered = records.lazy().with_row_index("row")
    entity = [pl.col(key) for key in keys]
    if any(records[key].has_nulls() for key in keys):
        # Records without a key are not known to be the same entity.
        entity.append(pl.when(pl.any_horizontal(key.is_null() for key in entity)).then(_ROW).alias("keyless_row"))
    counted = numbered.group_by(entity).agg(_ROW.min(), last=_ROW.max(), left=pl.col("is_left").sum(), size=pl.len())
    entities = counted.with_columns(right=pl.col("size") - pl.col("left")).sort(_ROW).collect(engine=choose_engine())
    small_entities, large_entities = entities.filter(pl.col("size") <= 2), entities.filter(pl.col("size") > 2)
    last = records.drop(keys)[small_entities["last"]].rename(lambda name: f"last {name}")
    metadata = ["row", "left", "right"]
    pairs = pl.concat([records[small_entities["row"]], last, small_entities.select(metadata)], how="horizontal")
    merged = pairs.lazy().select(*keys, *metadata, *_build_outputs(_PairAggregator(), attributes, order_by))
    if large_entities.height:
        groups = records.lazy().join(large_entities.lazy().select(*keys, *metadata), keys)
        resolved = groups.group_by(*keys, *metadata).agg(_build_outputs(_GroupAggregator(), attributes, order_by))
        merged = merged.merge_sorted(resolved.sort(_ROW), "row")
    return merged.collect(engine=choose_engine())
