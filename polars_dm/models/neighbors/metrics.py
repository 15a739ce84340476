"""Distance metrics, each as a weighted sum of absolute or squared coordinate differences."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from polars_dm.core.arrays import Floats
from polars_dm.core.typed_column import TypedColumn
from polars_dm.models.encoding import Encoding

type Metric = Literal["euclidean", "manhattan", "cosine", "pearson", "gower"]

ANGULAR_METRICS = ("cosine", "pearson")
UNKNOWN_LEVEL_CODE = -1.0
MISSING_BINARY_CODE = 0.5
"""The code of a missing value in a feature with two levels."""

_MINKOWSKI_METRICS = ("euclidean", "manhattan")


@dataclass(frozen=True, eq=False)
class DistanceMetric:
    metric: Metric
    encoding: Encoding

    def encode_features(self, columns: Sequence[TypedColumn]) -> list[pl.Expr]:
        """The unscaled numeric features, then the level codes. Only Gower keeps missing values null."""
        filled = self.metric != "gower"
        values = [encoder.encode_unscaled(columns, filled=filled) for encoder in self.encoding.numbers]
        for encoder in self.encoding.categories:
            code = encoder.encode_levels(columns).cast(pl.Float64).fill_null(UNKNOWN_LEVEL_CODE)
            if len(encoder.levels) == 3 and encoder.levels.has_nulls() and self.metric in _MINKOWSKI_METRICS:
                # A missing binary value is equidistant from both levels.
                code = code.replace(2.0, MISSING_BINARY_CODE)
            values.append(code if filled else pl.when(columns[encoder.feature].nan_to_null().is_not_null()).then(code))
        return values

    def describe_axes(self) -> tuple[Floats, int, bool]:
        """The axis weights, the number of numeric axes, and whether differences are squared."""
        if self.metric in ANGULAR_METRICS:
            return np.ones(self.encoding.width + 2), self.encoding.width + 2, True
        weights = [encoder.weight for encoder in self.encoding.numbers]
        return (np.array(weights + [1.0] * len(self.encoding.categories)), len(weights), self.metric == "euclidean")

    def compute_coordinates(self, values: Floats, *, is_training: bool) -> Floats:
        """Map rows of encoded `values` to the coordinates that the index searches."""
        if self.metric in ANGULAR_METRICS:
            return self._compute_unit_vectors(values, is_training)
        if not is_training or not self.encoding.categories:
            return values
        # Two unknown levels are a mismatch, except in a feature that has no levels.
        points = values.copy()
        codes = points[:, len(self.encoding.numbers) :]
        codes[(codes == UNKNOWN_LEVEL_CODE) & (np.diff(self.encoding.level_offsets) > 0)] = UNKNOWN_LEVEL_CODE - 1
        return points

    def finalize_distances(self, sums: Floats) -> Floats:
        """Convert sums over the axes to distances."""
        if self.metric == "euclidean":
            return np.sqrt(sums)
        if self.metric == "gower":
            return sums / (len(self.encoding.numbers) + len(self.encoding.categories))
        return sums / 2 if self.metric in ANGULAR_METRICS else sums

    def _compute_unit_vectors(self, values: Floats, is_training: bool) -> Floats:
        """Unit vectors, with an indicator for each level. Half their squared distance is 1 - cosine."""
        encoders = self.encoding.numbers
        points = np.zeros((len(values), self.encoding.width + 2))
        vectors = points[:, :-2]
        centers, weights = [encoder.center for encoder in encoders], [encoder.weight for encoder in encoders]
        vectors[:, : len(encoders)] = (values[:, : len(encoders)].clip(-1e150, 1e150) - centers) * weights
        for codes, levels in zip(values.T[len(encoders) :], self.encoding.get_level_slices(len(encoders)), strict=True):
            known = np.flatnonzero(codes >= 0)
            vectors[known, levels.start + codes[known].astype(np.int64)] = 1
        if self.metric == "pearson":
            vectors -= vectors.min(axis=1, keepdims=True, initial=np.inf)
        # Dividing by the largest entry first makes parallel vectors bitwise equal.
        max_magnitude = np.abs(vectors).max(axis=1, initial=0)
        vectors /= np.where(max_magnitude > 0, max_magnitude, 1)[:, None]
        if self.metric == "pearson":
            vectors -= vectors.sum(axis=1, keepdims=True) / max(vectors.shape[1], 1)
        # A zero vector gets an extra axis, which makes it orthogonal to all others.
        points[:, -1 if is_training else -2] = max_magnitude == 0
        return points / np.sqrt(np.einsum("ij,ij->i", points, points))[:, None]
