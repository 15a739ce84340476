"""Bayesian networks."""

from typing import Any, Literal, cast

from polars_dm.api.base import ModelMethods
from polars_dm.core.columns import Columns
from polars_dm.core.validation import raise_invalid_option
from polars_dm.models.network.learner import Arcs, NetworkClassifierLearner, NetworkLearner, Score, StructureMethod


class NetworkModels[Out](ModelMethods):
    def bayes_network_fit(
        self,
        target: str | None = None,
        features: Columns = None,
        *,
        structure: StructureMethod | Arcs | None = None,
        score: Score = "bic",
        max_parents: int | None = None,
        required: Arcs | None = None,
        forbidden: Arcs | None = None,
        smoothing: float = 1.0,
        bins: int | None = None,
        tabu: int = 10,
        restarts: int = 20,
        equivalent_sample_size: float = 10.0,
        alpha: float = 0.05,
        seed: int = 0,
        task: Literal["classify"] | None = None,
        nominal: Columns = None,
        exclude: Columns = None,
    ) -> Out:
        """Fit a discrete Bayesian network, to classify or to model dependencies. On a frame, this executes eagerly.

        Inference is exact, and sums out missing and unseen values. Without a target, `predict` gives the natural
        logarithm of the probability of each row's observed values. The limits are 500 variables, and 4,194,304
        cells in any table of the model or of inference. An arc's direction is not proof of cause.

        Parameters
        ----------
        target
            The class column, if any. Rows where it is missing are excluded.
        features
            The other variables; by default all the other columns.
        structure
            "tan" (tree-augmented naive Bayes, the default with a target), "search" (score search, the default
            without), "chow_liu" (the best tree), "pc" (PC-stable), or a list of `(parent, child)` arcs.
        score
            The score that "search" maximizes: "bic" or "bdeu".
        max_parents
            The most parents of any variable. For "pc" it also limits the size of conditioning sets.
        required, forbidden
            Lists of `(parent, child)` arcs that the network must have, and must not have.
        smoothing
            The pseudocount of each table cell. 0 gives maximum likelihood estimates.
        bins
            The number of equal-depth intervals of a numeric column. The default is entropy discretization
            (MDLP) with a target, and 5 without.
        tabu
            The number of moves without a new best score after which a climb of "search" stops.
        restarts
            The number of further climbs, each from a perturbation of the best graph. `tabu=0, restarts=0` is
            plain hill climbing.
        equivalent_sample_size
            The weight of the prior of "bdeu", in rows.
        alpha
            The significance level of the G² tests of "pc".
        seed
            The seed of the perturbations.
        task
            "classify" accepts a numeric target with more than 50 distinct values, where the default raises.
        nominal
            Columns to treat as categories, such as integer codes.
        exclude
            Columns to exclude from the features.

        Examples
        --------
        >>> frame = pl.DataFrame({"a": [0, 0, 1, 1] * 5, "b": [0, 1, 0, 1] * 5, "xor": [0, 1, 1, 0] * 5})
        >>> model = frame.dm.bayes_network_fit("xor")
        >>> frame.head(4).dm.predict(model)["prediction"].to_list()
        [0, 1, 1, 0]
        """
        options: dict[str, Any] = {
            "features": features,
            "structure": ("search" if target is None else "tan") if structure is None else structure,
            "score": score,
            "max_parents": max_parents,
            "required": required,
            "forbidden": forbidden,
            "smoothing": smoothing,
            "bins": bins,
            "tabu": tabu,
            "restarts": restarts,
            "equivalent_sample_size": equivalent_sample_size,
            "alpha": alpha,
            "seed": seed,
            "nominal": nominal,
            "exclude": exclude,
        }
        if target is not None:
            return cast(Out, self._fit_learner(NetworkClassifierLearner(target=target, task=task, **options)))
        if task is not None:
            raise_invalid_option("bayes_network_fit", "task", task, "None without a target")
        return cast(Out, self._fit_learner(NetworkLearner(**options)))
