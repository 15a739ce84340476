"""The options of `kmeans_fit`, and the selection of k."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import polars as pl

from polars_dm.core.progress import show_progress
from polars_dm.core.source import Source
from polars_dm.core.storage import ArrayStore
from polars_dm.core.validation import check_choice, check_integer
from polars_dm.models.encoding import ScalingMethod, fit_encoding, get_training_columns
from polars_dm.models.features import describe_features
from polars_dm.models.kmeans.model import KMeans, KScore
from polars_dm.models.learners import FeatureLearner, cache_encoded_rows, resolve_k_candidates
lazy from polars_dm.models.kmeans.lloyd import EncodedPartition, LloydSolver

MAX_K = 1_000
MAX_LEVEL_FRACTIONS = 2_000_000
"""Each center stores one fraction per level."""


@dataclass(frozen=True, kw_only=True)
class KMeansLearner(FeatureLearner):
    operation: ClassVar[str] = "kmeans_fit"

    k: int | Sequence[int] = range(2, 11)
    scale: ScalingMethod = "minmax"
    restarts: int = 5
    seed: int = 0

    def __post_init__(self) -> None:
        resolve_k_candidates(self.operation, self.k, MAX_K)
        check_choice(self.operation, "scale", self.scale, ScalingMethod)
        check_integer(self.operation, "restarts", self.restarts, 1, 1_000)
        check_integer(self.operation, "seed", self.seed, 0)

    def fit(self, source: Source, reserved: Collection[str]) -> KMeans:
        # Each iteration updates the row labels in place, which needs local partitions.
        source.require_local()
        fields, k_values = self.select_fields(source, reserved), resolve_k_candidates(self.operation, self.k, MAX_K)
        row_count, features = describe_features(source, fields, self.nominal)
        source = source.select_columns(field.name for field in fields)
        encoding = fit_encoding(source, features, self.scale, ordinal=True)
        max_k = k_values[-1]
        encoding.check_level_count(self.operation, features, MAX_LEVEL_FRACTIONS // max_k, f"for k={max_k}")
        columns = get_training_columns(source.schema, features)

        def encode_partition(rows: pl.DataFrame, store: ArrayStore) -> EncodedPartition:
            return EncodedPartition.from_arrays(*encoding.encode_arrays(rows, columns), store)

        with (
            cache_encoded_rows(source, encode_partition, len(fields)) as partitions,
            show_progress(self.operation, None, "iterations") as advance,
        ):
            solver = LloydSolver(encoding, list(partitions.map(lambda rows: rows)), row_count, max_k, self.seed)
            clusterings = [solver.fit_clusters(k, self.restarts, advance) for k in k_values]
        silhouettes = solver.compute_silhouettes(clusterings) if len(k_values) > 1 else [None]
        best = clusterings[np.argmax([-2 if score is None else round(score, 10) for score in silhouettes])]
        order = np.lexsort([*best.centers.T[::-1], -best.sizes])
        return KMeans(
            inputs=tuple(features),
            output=None,
            n_rows=row_count,
            scale=self.scale,
            seed=int(self.seed),
            encoding=encoding,
            positions=best.centers[order],
            sizes=np.rint(best.sizes[order]).astype(np.int64),
            squares=best.sum_squares[order],
            trials=tuple(map(KScore, k_values, (result.inertia for result in clusterings), silhouettes, strict=True)),
        )
