"""A fitted k-nearest-neighbor model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, overload

import numpy as np
import polars as pl

from polars_dm.core.arrays import Floats, Ints
from polars_dm.core.expressions import ExpressionBuilder
from polars_dm.core.parallel import choose_engine
from polars_dm.core.serialization import check_invariant
from polars_dm.core.source import as_frame
from polars_dm.core.typed_column import TypedColumn
from polars_dm.models.base import make_unique_name
from polars_dm.models.encoding import MAX_MAGNITUDE, ScalingMethod
from polars_dm.models.invariants import check_array
from polars_dm.models.neighbors.metrics import MISSING_BINARY_CODE, UNKNOWN_LEVEL_CODE, DistanceMetric, Metric
from polars_dm.models.staged import StagedModel, StagedPrediction
lazy from polars_dm.models.neighbors.predictor import KnnPredictor

type VoteWeights = Literal["uniform", "distance", "distance_squared"]

_DISTANCE_POWERS = {"uniform": 0, "distance": 1, "distance_squared": 2}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class NearestNeighbors(StagedModel, tag="knn"):
    """A k-nearest-neighbor model, as `knn_fit` returns it. It and its file contain the training rows."""

    k: int
    metric: Metric
    weights: VoteWeights
    scale: ScalingMethod
    values: Floats
    """The training rows, encoded by `DistanceMetric.encode_features`. Shape (n_rows, features)."""
    targets: Floats
    """The class index or regression target of each training row."""
    row_numbers: Ints
    """The index of each training row in the input frame."""
    tried_k: tuple[int, ...] = ()
    tried_scores: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        shape = (self.n_rows, len(self.inputs))
        check_invariant(self.output is not None and 0 < self.k <= self.n_rows, f"k={self.k} or output is invalid")
        check_invariant(len(self.tried_k) == len(self.tried_scores), "tried_k and tried_scores differ in length")
        check_invariant(self.values.shape == shape, f"values must have shape {shape}")
        check_array("targets", self.targets, shape[:1])
        check_array("row_numbers", self.row_numbers, shape[:1])
        is_in_range = not self.classes or 0 <= self.targets.min() <= self.targets.max() < len(self.classes)
        check_invariant(is_in_range, "targets has an out-of-range class index")
        low, high = np.fmin.reduce(self.values, axis=None), np.fmax.reduce(self.values, axis=None)
        check_invariant(not max(-low, high) > MAX_MAGNITUDE, f"values has a magnitude above {MAX_MAGNITUDE:g}")
        check_invariant(self.metric == "gower" or not np.isnan(self.values.min()), "only gower allows NaN in values")
        codes, level_counts = self.values[:, len(self.encoding.numbers) :], np.diff(self.encoding.level_offsets)
        is_fractional = (codes % 1 > 0) & (codes != MISSING_BINARY_CODE)
        is_invalid = (codes < UNKNOWN_LEVEL_CODE) | (codes >= level_counts) | is_fractional
        check_invariant(not is_invalid.any(), "values has an invalid level code")

    def __repr__(self) -> str:
        return f"NearestNeighbors({self.target!r}: k={self.k}, {self.metric}, {self.n_rows:,} rows)"

    @property
    def _distance_metric(self) -> DistanceMetric:
        return DistanceMetric(self.metric, self.encoding)

    @cached_property
    def _predictor(self) -> KnnPredictor:
        """The search index, built on first use."""
        power = _DISTANCE_POWERS[self.weights]
        return KnnPredictor(self._distance_metric, self.values, self.targets, len(self.classes), power)

    def summary(self) -> pl.DataFrame:
        """Each numeric feature's `weight` and `fill`, and each categorical feature's count of `levels`.

        Differences are multiplied by `weight`, and `fill` replaces a missing value.

        Examples
        --------
        >>> pl.DataFrame({"x": [0, 1, 4], "y": ["a", "a", "b"]}).dm.knn_fit("y", k=1).summary().rows()
        [('x', 'continuous', 0.25, 1.0, None)]
        """
        is_filled = self.metric != "gower"
        statistics: dict[int, tuple[Any, ...]] = {
            encoder.feature: (encoder.weight, encoder.origin + encoder.fill if is_filled else None, None)
            for encoder in self.encoding.numbers
        }
        statistics |= {encoder.feature: (1.0, None, len(encoder.levels)) for encoder in self.encoding.categories}
        rows = [(feature.name, feature.field.kind, *statistics[index]) for index, feature in enumerate(self.inputs)]
        schema = {"feature": str, "kind": str, "weight": float, "fill": float, "levels": int}
        return pl.DataFrame(rows, schema=schema, orient="row")

    def scores(self) -> pl.DataFrame:
        """The leave-one-out `accuracy` or `rmse` of each candidate `k`; empty if `k` was an integer.

        Examples
        --------
        >>> frame = pl.DataFrame({"x": [0, 1, 8, 9], "y": ["a", "a", "b", "b"]})
        >>> frame.dm.knn_fit("y", k=[1, 3]).scores().rows()
        [(1, 1.0), (3, 0.0)]
        """
        schema = {"k": pl.Int64, "accuracy" if self.classes else "rmse": pl.Float64}
        return pl.DataFrame([self.tried_k, self.tried_scores], schema=schema, orient="col")

    @overload
    def neighbors(self, frame: pl.DataFrame) -> pl.DataFrame: ...
    @overload
    def neighbors(self, frame: pl.LazyFrame) -> pl.LazyFrame: ...
    def neighbors(self, frame: Any) -> Any:
        """List the `k` nearest training rows of each row, nearest first.

        The columns are `row` (the row index in `frame`), `rank` (from 1), `neighbor` (the row index in the
        training frame), `distance`, and the neighbor's target. Equidistant rows are ordered by their values,
        not by their indices.

        Parameters
        ----------
        frame
            The query rows. A LazyFrame stays lazy, and its query streams.

        Examples
        --------
        >>> model = pl.DataFrame({"x": [1, 5, 9], "y": ["a", "b", "c"]}).dm.knn_fit("y", k=2, scale=None)
        >>> model.neighbors(pl.DataFrame({"x": [8]})).rows()
        [(0, 1, 2, 1.0, 'c'), (0, 2, 1, 3.0, 'b')]
        """
        assert self.target is not None
        data = as_frame("neighbors", frame)
        predictor, k = self._predictor, self.k
        schema = {"rank": pl.Int64, "neighbor": pl.Int64, "distance": pl.Float64, "target": pl.Float64}

        def search_batch(queries: pl.Series) -> pl.Series:
            rows, distances = predictor.find_nearest_rows(_to_matrix(queries), k)
            ranks = np.tile(np.arange(1, k + 1), (len(rows), 1))
            lists = (ranks, self.row_numbers[rows], distances, self.targets[rows])
            return pl.DataFrame(dict(zip(schema, lists, strict=True))).to_struct()

        dtype = pl.Struct({name: pl.Array(inner_dtype, k) for name, inner_dtype in schema.items()})
        queries = self._encode_queries(self._read_features("neighbors", data.lazy()))
        results = data.lazy().select(results=queries.map_batches(search_batch, dtype, is_elementwise=True))
        names = ("row", "rank", "neighbor", "distance")
        target = self._decode_prediction(pl.col("target").cast(pl.UInt32 if self.classes else pl.Float64))
        table = results.with_row_index("row").unnest("results").explode(list(schema))
        table = table.select(
            pl.col("row").cast(pl.Int64), *names[1:], target.alias(make_unique_name(self.target, names))
        )
        return table.collect(engine=choose_engine()) if isinstance(data, pl.DataFrame) else table

    def _encode_queries(self, columns: Sequence[TypedColumn]) -> pl.Expr:
        values = self._distance_metric.encode_features(columns)
        return pl.struct(value.alias(str(index)) for index, value in enumerate(values))

    def _build_stages(
        self, builder: ExpressionBuilder, columns: Sequence[TypedColumn], proba: bool
    ) -> StagedPrediction:
        predictor, k = self._predictor, self.k
        names = [str(index) for index in range(1 + len(self.classes) * proba)]

        def predict_batch(queries: pl.Series) -> pl.Series:
            result = predictor.predict_targets(_to_matrix(queries), k, proba)
            return pl.DataFrame(dict(zip(names, result, strict=True))).to_struct()

        dtype = pl.Struct(dict.fromkeys(names, pl.Float64))
        (result,) = builder.bind([self._encode_queries(columns).map_batches(predict_batch, dtype, is_elementwise=True)])
        prediction, *probabilities = (result.struct.field(name) for name in names)
        return StagedPrediction(prediction.cast(pl.UInt32) if self.classes else prediction, probabilities)


def _to_matrix(queries: pl.Series) -> Floats:
    return np.ascontiguousarray(queries.struct.unnest().to_numpy(order="c"))
