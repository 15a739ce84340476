"""Binned rows with their targets and weights, and statistics of them that no partitioning changes."""

import math
import operator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from polars_dm.core.arrays import Floats
from polars_dm.core.errors import LimitError
from polars_dm.core.storage import ArrayHandle, PartitionSet
from polars_dm.models.tree.kernels.dtypes import Array

MAX_ROW_COUNT_BITS = 36
MIN_RELATIVE_WEIGHT = 2.0**-30


class StoredRows(NamedTuple):
    bins: ArrayHandle
    """uint8 (rows, columns)."""
    targets: ArrayHandle
    """uint16 class indices, or float64 values."""
    weights: ArrayHandle
    """Empty without `weight=`, as `frequencies` is without `frequency=`."""
    frequencies: ArrayHandle

    def read_counts(self) -> Array:
        """Each row's frequency. Without `frequency=` the dtype is uint8, to save memory."""
        frequencies = self.frequencies.open()
        return frequencies.astype(np.int64) if len(frequencies) else np.ones(len(self.targets.open()), np.uint8)

    def read_labels(self) -> Array:
        """Each row's class index. A regression has one class."""
        targets = self.targets.open()
        return targets if targets.dtype == np.uint16 else np.zeros(len(targets), np.uint16)

    def count_classes(self, class_count: int) -> Array:
        return np.bincount(self.read_labels(), self.read_counts(), class_count)


@dataclass(frozen=True, eq=False)
class Normalizer:
    """Maps training targets and weights to [0, 1]."""

    target_origin: float = 0.0
    target_scale: float = 1.0
    max_weight: float = 1.0
    class_factors: Floats | None = None

    def read_targets(self, rows: StoredRows) -> Floats:
        return (rows.targets.open() - self.target_origin) / self.target_scale

    def read_weights(self, rows: StoredRows) -> Floats:
        """Empty if all rows have the weight 1."""
        weights = rows.weights.open() / self.max_weight
        if self.class_factors is not None:
            weights = self.class_factors[rows.read_labels()] * (weights if len(weights) else 1.0)
        # Rounding removes the effect of a common factor on the last bits.
        return np.maximum(weights.astype(np.float32), MIN_RELATIVE_WEIGHT).astype(np.float64)


@dataclass(frozen=True, eq=False)
class Dataset:
    partitions: PartitionSet[StoredRows]
    normalizer: Normalizer
    class_counts: Array
    """int64 (partitions, classes): the sums of the frequencies."""
    target_range: tuple[float, float]
    has_weights: bool
    is_in_memory: bool

    @classmethod
    def from_partitions(cls, operation: str, partitions: PartitionSet[StoredRows], class_count: int) -> Dataset:
        counts, bounds = map(np.array, zip(*partitions.map(partial(_summarize_rows, class_count)), strict=True))
        if counts.sum() > 2**MAX_ROW_COUNT_BITS:
            raise LimitError(
                f"{operation}: the frequencies sum to over 2**{MAX_ROW_COUNT_BITS} ({counts.sum():.3g}). "
                "Use weight= for relative weights."
            )
        negated_low, high, max_weight = bounds.max(axis=0).tolist()
        is_in_memory = (single := partitions.get_single_partition()) is not None and type(single.bins) is ArrayHandle
        normalizer = Normalizer(max_weight=max_weight or 1.0)
        return cls(partitions, normalizer, counts.astype(np.int64), (-negated_low, high), max_weight > 0, is_in_memory)

    @property
    def row_count(self) -> int:
        return int(self.class_counts.sum())

    @property
    def count_bits(self) -> int:
        """The bit length of any tree's sample count, which in a bootstrap sample may exceed `row_count`."""
        return (self.row_count * 5 // 4 + 256).bit_length()

    def scale_targets(self, origin: float) -> Dataset:
        """Normalize by a power of two, which is exact."""
        scale = math.ldexp(1.0, math.frexp(self.target_range[1] - origin)[1])
        return replace(self, normalizer=replace(self.normalizer, target_origin=origin, target_scale=scale))

    def weight_classes(self, factors: Floats) -> Dataset:
        if (factors == factors.max(initial=0)).all():
            return self
        return replace(
            self, normalizer=replace(self.normalizer, class_factors=factors / factors.max()), has_weights=True
        )

    def sum_class_weights(self) -> Floats:
        return self._sum_exactly(0, True) if self.has_weights else self.class_counts.sum(axis=0).astype(np.float64)

    def sum_targets(self, *, weighted: bool) -> float:
        return float(self._sum_exactly(1, weighted).sum())

    def _sum_exactly(self, target_power: int, weighted: bool) -> Floats:
        """Sum by class in two fixed-point limbs, each of which Float64 adds without rounding."""
        normalizer, class_count, limb = self.normalizer, self.class_counts.shape[1], 2.0 ** (53 - self.count_bits)

        def sum_limbs(rows: StoredRows) -> Floats:
            weights, counts, labels = normalizer.read_weights(rows), rows.read_counts(), rows.read_labels()
            values = normalizer.read_targets(rows) ** target_power * (
                weights * limb if weighted and len(weights) else limb
            )
            high = np.floor(values)
            limbs = (high, np.rint((values - high) * limb))
            return np.array([np.bincount(labels, part * counts, class_count) for part in limbs], np.float64)

        high, low = self.partitions.map_reduce(sum_limbs, operator.add)
        return (high + low / limb) / limb


def _summarize_rows(class_count: int, rows: StoredRows) -> tuple[Array, list[float]]:
    """The class counts, and the maxima of the negated targets, the targets and the weights."""
    targets = rows.targets.open().astype(np.float64)
    bounds = [-targets.min(initial=np.inf), targets.max(initial=-np.inf), rows.weights.open().max(initial=0)]
    return rows.count_classes(class_count), bounds
