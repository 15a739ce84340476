"""Models other than trees."""

from collections.abc import Sequence
from typing import Literal, cast

from polars_dm.api.base import ModelMethods
from polars_dm.api.mlp import MlpModels
from polars_dm.api.networks import NetworkModels
from polars_dm.api.rule_list import RuleModels
from polars_dm.core.columns import Columns
from polars_dm.models.encoding import ScalingMethod
from polars_dm.models.features import Task
from polars_dm.models.kmeans.learner import KMeansLearner
from polars_dm.models.kmeans.model import KMeans
from polars_dm.models.linear.learner import LinearLearner
from polars_dm.models.linear.model import LinearModel
from polars_dm.models.loglinear import LogLinearLearner, LogLinearModel
from polars_dm.models.mlp.model import MLP
from polars_dm.models.naive_bayes.learner import BayesLearner
from polars_dm.models.naive_bayes.model import NaiveBayes
from polars_dm.models.neighbors.learner import KnnLearner
from polars_dm.models.neighbors.metrics import Metric
from polars_dm.models.neighbors.model import NearestNeighbors, VoteWeights
from polars_dm.models.network.model import BayesNetwork
from polars_dm.models.rule_list.model import RuleList
from polars_dm.models.weights import ClassWeight


class KnnModels[Out](ModelMethods):
    def knn_fit(
        self,
        target: str,
        features: Columns = None,
        k: int | Sequence[int] = 5,
        *,
        task: Task | None = None,
        metric: Metric = "euclidean",
        weights: VoteWeights = "uniform",
        scale: ScalingMethod = "minmax",
        nominal: Columns = None,
        exclude: Columns = None,
    ) -> Out:
        """Fit an exact k-nearest-neighbor model. On a frame, this executes eagerly.

        Different levels are at distance 1, and an Enum is encoded by level index. A missing numeric value
        is imputed with the median and a missing category is a level; Gower's metric skips both. Infinities
        are clipped to the training range, and an unseen category differs from every level. Rows tied with
        the k-th divide the remaining votes, and a tied vote goes to the nearer neighbor. Probabilities
        include a pseudocount of one vote, divided evenly among the classes.

        The model holds the training rows in memory, about 20 bytes per value. Queries stream.

        Parameters
        ----------
        target
            The column to predict. Rows where it is missing are excluded.
        features
            The columns to compare; by default all the others.
        k
            The number of neighbors, capped at the row count. From a list or range, the smallest
            with the best leave-one-out score is chosen, and `scores()` reports them all.
        task
            "classify" or "regress". The default classifies, but raises on a numeric target with fractions
            or more than 50 distinct values.
        metric
            "euclidean", "manhattan", "cosine" or "pearson" (one minus the similarity, with an indicator
            for each level), or "gower" (the mean range-scaled difference).
        weights
            The vote weights: "uniform", "distance" (1/d) or "distance_squared" (1/d²). With the last two,
            only exact matches vote if there are any.
        scale
            "minmax", "zscore", or None for raw values. Scaling ignores a constant column.
        nominal
            Columns to treat as unordered categories, such as integer codes.
        exclude
            Columns to exclude from the features.

        Examples
        --------
        >>> train = pl.DataFrame({"x": [1, 2, 8, 9], "y": ["a", "a", "b", "b"]})
        >>> model = train.dm.knn_fit("y", k=3)
        >>> pl.DataFrame({"x": [0, 7]}).dm.predict(model)["prediction"].to_list()
        ['a', 'b']
        """
        learner = KnnLearner(
            target=target,
            features=features,
            k=k,
            task=task,
            metric=metric,
            weights=weights,
            scale=scale,
            nominal=nominal,
            exclude=exclude,
        )
        return cast(Out, self._fit_learner(learner))


class BayesModels[Out](ModelMethods):
    def bayes_fit(
        self,
        target: str,
        features: Columns = None,
        *,
        task: Literal["classify"] | None = None,
        smoothing: float = 1.0,
        intervals: bool = True,
        weight: str | None = None,
        frequency: str | None = None,
        class_weight: ClassWeight = None,
        nominal: Columns = None,
        exclude: Columns = None,
    ) -> Out:
        """Fit a naive Bayes classifier. On a frame, this executes eagerly.

        Categorical features are counted, and numeric and temporal ones are Gaussian within each class.
        Missing values and unseen categories are skipped. A class in which a feature is constant gets the
        overall variance divided by its row count plus one. Fitting streams, and keeps at most 20 million
        counts, one per level and class. Prediction is a native expression.

        Parameters
        ----------
        target
            The class column. Rows where it is missing are excluded.
        features
            The columns to learn from; by default all the others.
        task
            "classify" accepts a numeric target with more than 50 distinct values, where the default raises.
        smoothing
            The pseudocount of each class, and of each level in each class.
        intervals
            Discretize a numeric feature if it has few distinct values (at most 4,096, and half the row
            count) and intervals predict the class clearly better than its Gaussians.
        weight
            A column of relative row weights. Multiplying them all by a constant changes nothing.
        frequency
            A column of integer counts. The model is that of the rows repeated that many times.
        class_weight
            "balanced", or a mapping from class to a relative weight, which multiplies `weight`.
        nominal
            Columns to treat as categories, such as integer codes.
        exclude
            Columns to exclude from the features.

        Examples
        --------
        >>> model = pl.DataFrame({"x": ["r", "r", "g"], "y": ["u", "u", "v"]}).dm.bayes_fit("y")
        >>> pl.DataFrame({"x": ["g", "b"]}).dm.predict(model)["prediction"].to_list()
        ['v', 'u']
        """
        learner = BayesLearner(
            target=target,
            features=features,
            task=task,
            smoothing=smoothing,
            intervals=intervals,
            weight=weight,
            frequency=frequency,
            class_weight=class_weight,
            nominal=nominal,
            exclude=exclude,
        )
        return cast(Out, self._fit_learner(learner))


class LinearModels[Out](ModelMethods):
    def linear_fit(
        self,
        target: str,
        features: Columns = None,
        *,
        task: Task | None = None,
        penalty: float | None = None,
        weight: str | None = None,
        frequency: str | None = None,
        class_weight: ClassWeight = None,
        nominal: Columns = None,
        exclude: Columns = None,
    ) -> Out:
        """Fit a logistic classifier or a least-squares regression. On a frame, this executes eagerly.

        A missing numeric value is imputed with the mean, and infinities are clipped to the training range.
        Each level, including missing, has a coefficient; identifiers and unseen values have the average
        effect. Collinear columns get the minimum-norm solution. The limits are one million coefficients, and
        5,000 numeric features and levels, not counting features with more than 250 levels.

        Least squares streams, unless a feature has more than 250 levels. Then, like a classifier, it caches
        the encoded rows between passes; for a LazyFrame, in temporary files beyond about 270 MB.
        Prediction is a native expression.

        Parameters
        ----------
        target
            The column to predict. Rows where it is missing are excluded.
        features
            The columns to learn from; by default all the others.
        task
            "classify" or "regress". The default classifies, but raises on a numeric target with fractions
            or more than 50 distinct values.
        penalty
            The L2 penalty on the standardized coefficients, as scikit-learn's `alpha` or `1 / C`. The
            default is 1 for a classifier, which keeps coefficients finite, and 0 for least squares.
            By default, least squares also shrinks the effects of a feature with more than 250 levels, by
            their estimated noise-to-signal ratio.
        weight
            A column of relative row weights. Multiplying them all by a constant changes nothing.
        frequency
            A column of integer counts. The model is that of the rows repeated that many times.
        class_weight
            "balanced", or a mapping from class to a relative weight, which multiplies `weight`.
        nominal
            Columns to treat as categories, such as integer codes.
        exclude
            Columns to exclude from the features.

        Examples
        --------
        >>> model = pl.DataFrame({"x": [0, 2, 0, 2], "y": [1, 7, 1, 7]}).dm.linear_fit("y", task="regress")
        >>> pl.DataFrame({"x": [10]}).dm.predict(model)["prediction"].to_list()
        [31.0]
        """
        learner = LinearLearner(
            target=target,
            features=features,
            task=task,
            penalty=penalty,
            weight=weight,
            frequency=frequency,
            class_weight=class_weight,
            nominal=nominal,
            exclude=exclude,
        )
        return cast(Out, self._fit_learner(learner))


class KMeansModels[Out](ModelMethods):
    def kmeans_fit(
        self,
        features: Columns = None,
        k: int | Sequence[int] = range(2, 11),
        *,
        scale: ScalingMethod = "minmax",
        restarts: int = 5,
        seed: int = 0,
        nominal: Columns = None,
        exclude: Columns = None,
    ) -> Out:
        """Cluster the rows by k-means, initialized by k-means++. On a frame, this executes eagerly.

        Different levels are at distance 1, and an Enum is encoded by level index. A missing numeric value
        is imputed with the mean, a missing category is a level, and infinities are clipped to the training
        range. Levels times k is limited to 2 million. Fewer than k distinct rows give fewer clusters.

        The encoded rows are cached between iterations; for a LazyFrame, in temporary files beyond about
        270 MB. Prediction is a native expression.

        Parameters
        ----------
        features
            The columns to cluster on; by default all.
        k
            The number of clusters, at most 1,000. From a list or range, the one with the best silhouette
            is chosen, and `scores()` reports them all.
        scale
            "minmax", "zscore", or None for raw values. Centers are reported unscaled.
        restarts
            The number of initializations, run on a sample. The best is refined on all rows.
        seed
            The random seed. Beyond 16,384 rows the sample also depends on their order.
        nominal
            Columns to treat as unordered categories, such as integer codes.
        exclude
            Columns to exclude from the features.

        Examples
        --------
        >>> frame = pl.DataFrame({"x": [1, 2, 3, 20, 22]})
        >>> frame.dm.predict(frame.dm.kmeans_fit("x", 2), name="cluster")["cluster"].to_list()
        [0, 0, 0, 1, 1]
        """
        learner = KMeansLearner(
            features=features,
            k=k,
            scale=scale,
            restarts=restarts,
            seed=seed,
            nominal=nominal,
            exclude=exclude,
        )
        return cast(Out, self._fit_learner(learner))


class LogLinearModels[Out](ModelMethods):
    def loglinear_fit(
        self,
        columns: Columns = None,
        margins: int | Sequence[str | Sequence[str]] = 1,
        *,
        exclude: Columns = None,
    ) -> Out:
        """Fit a hierarchical log-linear model to a contingency table. On a frame, this executes eagerly.

        Every distinct value is a level, including missing. Counting streams, and the table is limited to 5
        million cells, including totals. `predict` gives the fitted probability of each row's cell,
        marginalized over any column whose value is unseen. Empty cells can prevent convergence within 1,000
        iterations; the model's `converged` is then False.

        Parameters
        ----------
        columns
            The table's dimensions; by default every column of strings, categories or booleans.
        margins
            The margins that the model reproduces: a list such as `[["a", "b"], "c"]`, or an integer for all
            margins of that order. 1 is independence.
        exclude
            Columns to exclude from the features.

        Examples
        --------
        >>> frame = pl.DataFrame({"a": ["x", "x", "y", "y"], "b": [True, True, False, False]})
        >>> frame.dm.loglinear_fit(["a", "b"], ["a", "b"])
        LogLinearModel([a] [b]: G²=5.54518, dof=1)
        """
        return cast(Out, self._fit_learner(LogLinearLearner(columns=columns, margins=margins, exclude=exclude)))


class FrameModels(
    KnnModels[NearestNeighbors],
    BayesModels[NaiveBayes],
    NetworkModels[BayesNetwork],
    LinearModels[LinearModel],
    MlpModels[MLP],
    RuleModels[RuleList],
    KMeansModels[KMeans],
    LogLinearModels[LogLinearModel],
):
    """The model methods of a frame, which return the fitted model."""


class RecipeModels[Out](
    KnnModels[Out],
    BayesModels[Out],
    NetworkModels[Out],
    LinearModels[Out],
    MlpModels[Out],
    RuleModels[Out],
    KMeansModels[Out],
    LogLinearModels[Out],
):
    """The model methods of a `Recipe`, which return the extended recipe."""
