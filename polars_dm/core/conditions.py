"""A predicate on one column: the unit of a rule, which a fitted step can map back to its input."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from polars_dm.core.schema import Field
from polars_dm.core.typed_column import to_physical_series

type Interval = tuple[int | float | None, int | float | None]
"""The physical values in `(low, high]`. `None` is an unbounded end."""


@dataclass(frozen=True)
class Condition:
    """A set of values of one column.

    A continuous field matches the union of `intervals`. Any other matches `levels`, or with `negated` every
    non-missing value except those, unseen levels included. Missing values match only if `missing` is set.
    """

    field: Field
    intervals: tuple[Interval, ...] = ()
    levels: tuple[Any, ...] = ()
    negated: bool = False
    missing: bool = False

    def match_values(self, values: pl.Series) -> list[bool]:
        """Whether each of `values`, in the units of `field`, satisfies the condition."""
        if self.field.kind == "continuous":
            return [
                self.missing if value is None else any(_is_between(value, *ends) for ends in self.intervals)
                for value in to_physical_series(values)
            ]
        levels = set(self.levels)
        return [self.missing if value is None else (value in levels) != self.negated for value in values]


def _is_between(value: float, low: float | None, high: float | None) -> bool:
    return (low is None or value > low) and (high is None or value <= high)
