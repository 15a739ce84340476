"""Intersection and simplification of conditions."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

from polars_dm.core.conditions import Condition, Interval
from polars_dm.core.schema import Field

_MAX_SHORT_LIST_LENGTH = 3


def intersect_conditions(left: Condition, right: Condition) -> Condition:
    """The conjunction of two conditions on the same field."""
    missing = left.missing and right.missing
    if left.field.kind == "continuous":
        intervals = map(_intersect_intervals, product(left.intervals, right.intervals))
        return Condition(left.field, tuple(filter(None, intervals)), missing=missing)
    if left.negated and right.negated:
        levels = tuple(dict.fromkeys(left.levels + right.levels))
        return Condition(left.field, levels=levels, negated=True, missing=missing)
    positive, other = (right, left) if left.negated else (left, right)
    other_levels = set(other.levels)
    levels = tuple(level for level in positive.levels if (level in other_levels) != other.negated)
    return Condition(left.field, levels=levels, missing=missing)


def _intersect_intervals(intervals: Sequence[Interval]) -> Interval | None:
    low = max((low for low, _ in intervals if low is not None), default=None)
    high = min((high for _, high in intervals if high is not None), default=None)
    return (low, high) if low is None or low < (math.inf if high is None else high) else None


def merge_conditions(conditions: Iterable[Condition]) -> list[Condition]:
    """An equivalent conjunction with one condition per field, in order of first appearance."""
    merged: dict[Field, Condition] = {}
    for condition in conditions:
        previous = merged.get(condition.field)
        merged[condition.field] = intersect_conditions(previous, condition) if previous else condition
    return list(merged.values())


def simplify_condition(condition: Condition, known_levels: Sequence[Any], *, has_missing: bool) -> Condition:
    """A shorter condition that is equivalent on the training data, or else the same object.

    That data has only `known_levels` (empty for a continuous field), and missing values if `has_missing`.
    """
    excluded = set(condition.levels if condition.negated else ())
    if excluded and 0 < len(known_levels) - len(excluded) <= max(len(excluded), _MAX_SHORT_LIST_LENGTH):
        complement = tuple(level for level in known_levels if level not in excluded)
        condition = replace(condition, levels=complement, negated=False)
    if condition.missing and not has_missing and (condition.intervals or condition.levels or condition.negated):
        # The constructor is faster than `replace`, and this runs once per node.
        return Condition(condition.field, condition.intervals, condition.levels, condition.negated)
    return condition
