"""Validation and combination of `weight=`, `frequency=` and `class_weight=`.

A row represents `frequency` repeated rows. `weight` and `class_weight` are relative: they redistribute
that row count among the rows and never change its total.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import polars as pl

from polars_dm.core.arrays import Floats
from polars_dm.core.columns import Schema, check_columns_exist, col
from polars_dm.core.dtypes import MAX_EXACT_FLOAT_INTEGER, NUMERIC
from polars_dm.core.errors import DataError, OptionError
from polars_dm.core.source import Source
from polars_dm.core.validation import check_number, check_string, raise_invalid_option

type ClassWeight = Mapping[Any, float] | Literal["balanced"] | None
type WeightOption = Literal["weight", "frequency"]

MAX_WEIGHT = 1e140
"""Sums of weights times frequencies must stay finite."""

_REQUIREMENTS = {
    "weight": f"a number from 0 to {MAX_WEIGHT:g}: fill or filter the others",
    "frequency": "an integer from 0 to 2**53: fill or filter the others, or use weight= for relative weights",
}


@dataclass(frozen=True)
class WeightColumns:
    """The columns that `weight=` and `frequency=` name. A row in which either is 0 is excluded."""

    weight: str | None = None
    frequency: str | None = None

    @property
    def by_option(self) -> dict[WeightOption, str]:
        options: dict[WeightOption, str | None] = {"weight": self.weight, "frequency": self.frequency}
        return {option: name for option, name in options.items() if name is not None}

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.by_option.values())

    def check_options(self, operation: str, target: str | None) -> None:
        for option, name in self.by_option.items():
            check_string(operation, option, name)
            if name == target:
                raise_invalid_option(operation, option, name, "a column other than the target")
        if self.weight is not None and self.weight == self.frequency:
            raise_invalid_option(operation, "frequency", self.frequency, "a column other than weight")

    def check_schema(self, operation: str, schema: Schema) -> None:
        check_columns_exist(operation, schema, self.names)
        for name in self.names:
            NUMERIC.check(operation, name, schema[name])

    def check_values(self, source: Source) -> None:
        """Validate every row of `source` in one streaming pass."""
        self.check_schema(source.operation, source.schema)
        checks = {}
        for option, name in self.by_option.items():
            is_valid = _is_valid_weight(option, col(name).cast(pl.Float64)).fill_null(False)
            checks[name] = col(name).filter(~is_valid).head(1).implode()
        if checks:
            invalid = source.aggregate(lambda partition: partition.select(**checks))
            for option, name in self.by_option.items():
                read_weights(source.operation, option, name, invalid[name].alias("").explode())

    def build_frequency(self) -> pl.Expr:
        """Each row's repeat count as Float64; the scalar 1 without `frequency`."""
        return pl.lit(1.0) if self.frequency is None else col(self.frequency).cast(pl.Float64)

    def build_weight(self) -> pl.Expr:
        """Each row's `weight` times its `frequency`, not normalized; the scalar 1 without either."""
        frequency = self.build_frequency()
        return frequency if self.weight is None else col(self.weight).cast(pl.Float64) * frequency


def _is_valid_weight(option: WeightOption, values: Any) -> Any:
    """Whether each of the Float64 `values`, an expression or an array, is valid. NaN is invalid."""
    if option == "weight":
        return (values >= 0) & (values <= MAX_WEIGHT)
    return (values >= 0) & (values <= MAX_EXACT_FLOAT_INTEGER) & (values // 1 == values)


def read_weights(operation: str, option: WeightOption, name: str, values: pl.Series) -> Floats:
    """One batch of the `weight` or `frequency` column `name` as a validated, writable array."""
    values = values.alias("")
    weights = values.cast(pl.Float64).to_numpy(writable=True)
    with np.errstate(invalid="ignore"):
        is_valid = _is_valid_weight(option, weights)
    if not is_valid.all():
        raise DataError(
            f"{operation}: {option} column {name!r} holds {values[int(is_valid.argmin())]}. "
            f"Every {option} must be {_REQUIREMENTS[option]}."
        )
    return weights


def check_class_weight(operation: str, class_weight: Any, task: str | None) -> None:
    if isinstance(class_weight, Mapping):
        for weight in class_weight.values():
            check_number(operation, "class_weight", weight, 0, exclusive=True)
    elif class_weight is not None and not (isinstance(class_weight, str) and class_weight == "balanced"):
        raise_invalid_option(operation, "class_weight", class_weight, '"balanced" or a mapping from class to weight')
    if class_weight is not None and task == "regress":
        raise OptionError(f'{operation}: class_weight needs task="classify". Use weight= for regression.')


def resolve_class_weights(
    operation: str, class_weight: ClassWeight, classes: pl.Series, class_totals: Floats
) -> Floats:
    """The factor of each of `classes`, whose rows' weights times frequencies sum to `class_totals`."""
    labels = classes.to_list()
    if class_weight == "balanced":
        return class_totals.sum() / (len(labels) * class_totals)
    factors: Mapping[Any, float] = class_weight or {}
    for label in factors:
        if label not in labels:
            raise OptionError(f"{operation}: class_weight names {label!r}, but the classes are {labels}.")
    return np.array([factors.get(label, 1.0) for label in labels], np.float64)


def normalize_class_weights(class_weights: Floats, class_totals: Floats, row_count: float) -> Floats:
    """Each class's multiplier of weight times frequency, such that all rows sum to `row_count`.

    `row_count` is the sum of the frequencies. A regression passes one class, of weight 1.
    """
    relative = class_weights / class_weights.max()
    return relative * (row_count / (relative @ class_totals))
