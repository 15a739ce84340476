"""A fitted k-means clustering."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from polars_dm.core.arrays import TIE_TOLERANCE, Floats, Ints
from polars_dm.core.dtypes import from_physical
from polars_dm.core.expressions import ExpressionBuilder
from polars_dm.core.serialization import check_invariant
from polars_dm.core.typed_column import TypedColumn
from polars_dm.models.base import make_unique_name
from polars_dm.models.encoding import NumericEncoder, ScalingMethod
from polars_dm.models.invariants import check_array
from polars_dm.models.kmeans.distances import compute_level_distances, to_euclidean
from polars_dm.models.linear_scores import MAX_UNROLLED_PRODUCTS, build_argmax, build_weighted_terms, sum_scores
from polars_dm.models.plane import sample_points
from polars_dm.models.staged import StagedModel, StagedPrediction
from polars_dm.plot.dendrogram import build_dendrogram_chart
from polars_dm.plot.scatter import build_cluster_chart


@dataclass(frozen=True)
class KScore:
    """The scores of one candidate k."""

    k: int
    inertia: float
    silhouette: float | None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class KMeans(StagedModel, tag="kmeans"):
    """A clustering, as `kmeans_fit` returns it. It predicts each row's nearest cluster, numbered from 0."""

    scale: ScalingMethod
    seed: int
    positions: Floats
    """The centers, with shape (k, encoding.width): scaled values, then level fractions."""
    sizes: Ints
    squares: Floats
    """Each cluster's sum of squared distances from its center."""
    trials: tuple[KScore, ...]

    def __post_init__(self) -> None:
        super().__post_init__()
        check_invariant(self.output is None and self.sizes.size, "k-means needs a cluster in sizes, and a null output")
        check_array("sizes", self.sizes, (self.sizes.size,), "positive")
        check_array("positions", self.positions, (self.k, self.encoding.width))
        check_array("squares", self.squares, (self.k,), "non-negative")

    def __repr__(self) -> str:
        return f"KMeans({self.k} clusters, {len(self.inputs)} features, inertia {self.inertia:.6g})"

    @property
    def k(self) -> int:
        """The number of clusters."""
        return len(self.sizes)

    @property
    def inertia(self) -> float:
        """The training rows' sum of squared distances from their centers, after scaling."""
        return float(self.squares.sum())

    def centers(self) -> pl.DataFrame:
        """Each `cluster` with its `size`, `radius` and center, largest first.

        A center has the unscaled mean of each numeric or temporal feature, the nearest level of an Enum, and
        the mode of any other feature. The radius is the root mean squared distance of the cluster's rows,
        after scaling. An output column whose name collides with a feature gets an underscore suffix.

        Examples
        --------
        >>> pl.DataFrame({"x": [0, 2, 10]}).dm.kmeans_fit("x", 2, scale=None).centers().rows()
        [(0, 2, 1.0, 1.0), (1, 1, 0.0, 10.0)]
        """
        encoding = self.encoding
        values = {
            encoder.feature: self._unscale_centers(encoder, scaled)
            for encoder, scaled in zip(encoding.numbers, self.positions.T, strict=False)
        }
        for encoder, levels in zip(encoding.categories, encoding.get_level_slices(len(encoding.numbers)), strict=True):
            fractions = self.positions[:, levels]
            modes = encoder.levels.gather(fractions.argmax(axis=1)) if fractions.size else encoder.levels.clear(self.k)
            values[encoder.feature] = modes
        statistics = {"cluster": np.arange(self.k), "size": self.sizes, "radius": np.sqrt(self.squares / self.sizes)}
        return pl.DataFrame(
            {make_unique_name(name, self.features): statistic for name, statistic in statistics.items()}
            | {name: values[index] for index, name in enumerate(self.features)}
        )

    def _unscale_centers(self, encoder: NumericEncoder, scaled: Floats) -> pl.Series:
        feature = self.inputs[encoder.feature]
        dtype, values = feature.field.dtype, encoder.center + scaled / (encoder.weight or np.inf)
        if feature.missing_rate == 1:
            return pl.Series(dtype=dtype).clear(self.k)
        if encoder.levels is not None:
            return encoder.levels.gather(np.rint(values).astype(np.int64)).cast(dtype)
        if not dtype.is_temporal():
            return pl.Series(values + float(encoder.origin))
        physical_values = pl.Series([round(value) + encoder.origin for value in values.tolist()])
        return pl.select(from_physical(pl.lit(physical_values), dtype)).to_series()

    def scores(self) -> pl.DataFrame:
        """The `inertia` of each candidate `k` and, if there were several, its mean `silhouette`.

        Examples
        --------
        >>> model = pl.DataFrame({"x": [0, 2, 20, 22]}).dm.kmeans_fit("x", range(1, 4), scale=None)
        >>> model.k, model.scores()["inertia"].to_list()
        (2, [404.0, 4.0, 2.0])
        """
        rows = [(trial.k, trial.inertia, trial.silhouette) for trial in self.trials]
        return pl.DataFrame(rows, schema={"k": int, "inertia": float, "silhouette": float}, orient="row")

    def hierarchy(self) -> pl.DataFrame:
        """Merge the clusters pairwise by Ward's linkage: the smallest increase in inertia first.

        For each number of `groups` from k down to 1, each `cluster` has a row with its `group`, that group's
        `size`, and the `inertia` of the level. Filter on `groups` and join on `cluster` to relabel rows.

        Examples
        --------
        >>> model = pl.DataFrame({"x": [0, 0, 0, 1, 1, 10]}).dm.kmeans_fit("x", 3)
        >>> model.hierarchy().filter(groups=2).select("cluster", "group", "size").rows()
        [(0, 0, 5), (1, 0, 5), (2, 1, 1)]
        """
        points, sizes = to_euclidean(self.encoding, self.positions), self.sizes.copy()
        group_of_cluster, inertia = np.arange(self.k), self.inertia

        def compute_merge_costs(index: int) -> Floats:
            costs = np.square(points - points[index]).sum(axis=1) * (sizes / (sizes + sizes[index]) * sizes[index])
            return np.where((sizes > 0) & (np.arange(self.k) != index), costs, np.inf)

        costs = np.array([compute_merge_costs(index) for index in range(self.k)])
        levels = []
        for group_count in range(self.k, 0, -1):
            level = {"cluster": np.arange(self.k), "group": np.unique(group_of_cluster, return_inverse=True)[1]}
            statistics = {"size": sizes[group_of_cluster], "inertia": np.full(self.k, inertia)}
            levels.append(pl.DataFrame({"groups": np.full(self.k, group_count)} | level | statistics))
            if group_count > 1:
                left, right = sorted(divmod(int(costs.argmin()), self.k))
                inertia += costs[left, right]
                points[left] = np.average(points[[left, right]], axis=0, weights=sizes[[left, right]])
                sizes[left], sizes[right] = sizes[left] + sizes[right], 0
                group_of_cluster[group_of_cluster == right] = left
                costs[right] = costs[:, right] = np.inf
                costs[left] = costs[:, left] = compute_merge_costs(left)
        return pl.concat(levels)

    def plot_clusters(self, frame: Any, x: str, y: str) -> Any:
        """Draw a sample of the rows of `frame` by cluster, over its numeric columns `x` and `y`, as an Altair chart.

        A numbered circle marks the mean of each cluster's points. Needs the `plot` extra.

        Examples
        --------
        >>> frame = pl.DataFrame({"a": [1, 2, 8, 9], "b": [1, 2, 9, 8]})
        >>> frame.dm.kmeans_fit(k=2).plot_clusters(frame, "a", "b").save("clusters.html")
        """
        rows, points = sample_points("plot_clusters", frame, x, y)
        self._read_features("plot_clusters", rows.lazy())
        points = points.with_columns(label=rows.with_columns(self.expr().alias(x)).get_column(x))
        return build_cluster_chart(points, points.group_by("label").mean().sort("label"), (x, y), self.k)

    def plot_dendrogram(self) -> Any:
        """Draw `hierarchy` as an Altair chart, with each merge at the resulting inertia. Needs the `plot` extra.

        Examples
        --------
        >>> pl.DataFrame({"x": [0, 0, 1, 10]}).dm.kmeans_fit("x", 3).plot_dendrogram().save("dendrogram.html")
        """
        return build_dendrogram_chart(self.hierarchy())

    def _build_stages(
        self, builder: ExpressionBuilder, columns: Sequence[TypedColumn], proba: bool
    ) -> StagedPrediction:
        encoding = self.encoding
        scaled = [encoder.encode_scaled(columns) for encoder in encoding.numbers]
        centers, distances = self.positions[:, : len(scaled)], compute_level_distances(encoding, self.positions)
        if centers.size <= MAX_UNROLLED_PRODUCTS:
            scaled, offsets = builder.bind(scaled), np.zeros(self.k)
            terms = [[-((z - value) ** 2) for z, value in zip(scaled, row, strict=True)] for row in centers.tolist()]
        else:
            # The row's squared norm is the same for every center, so it is omitted.
            terms, offsets = build_weighted_terms(builder, scaled, 2 * centers.T), -np.square(centers).sum(axis=1)
        codes = [encoder.encode_levels(columns) for encoder in encoding.categories]
        effects = [-distances[:, levels].T for levels in encoding.get_level_slices()]
        scores = sum_scores(builder, terms, codes, effects, offsets)
        (max_score,) = builder.bind([pl.max_horizontal(scores)])
        nearest = build_argmax(builder, scores, max_score - max_score.abs() * TIE_TOLERANCE)
        return StagedPrediction(nearest.cast(pl.Int64))
