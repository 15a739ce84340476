"""Gradient boosting and random forests."""

from collections.abc import Mapping
from types import EllipsisType
from typing import Any, cast

from polars_dm.api.base import ModelMethods
from polars_dm.core.columns import Columns
from polars_dm.models.ensemble.learner import BoostingLearner, ForestLearner
from polars_dm.models.ensemble.model import Loss
from polars_dm.models.ensemble.options import EnsembleOptions
from polars_dm.models.features import Task
from polars_dm.models.weights import ClassWeight


class EnsembleModels[BoostingOut, ForestOut](ModelMethods):
    def boosting_fit(
        self,
        target: str,
        features: Columns = None,
        *,
        task: Task | None = None,
        loss: Loss | EllipsisType = ...,
        quantile: float | None = None,
        n_trees: int | None = None,
        learning_rate: float | EllipsisType = ...,
        max_leaves: int | EllipsisType = ...,
        max_depth: int | None = None,
        min_leaf: int | EllipsisType = ...,
        l2_penalty: float | EllipsisType = ...,
        row_fraction: float | EllipsisType = ...,
        feature_fraction: float | EllipsisType = ...,
        monotonic: Mapping[str, int] | None = None,
        validation: Any = None,
        weight: str | None = None,
        frequency: str | None = None,
        class_weight: ClassWeight = None,
        nominal: Columns = None,
        exclude: Columns = None,
        seed: int = 0,
        memory_limit: int | str = "1GB",
    ) -> BoostingOut:
        """Fit gradient-boosted trees. This executes eagerly, and evaluates a lazy query twice.

        Strings, dates and missing values need no encoding. Rows with a missing target are ignored. An option whose
        default is `...` is set from the size of the data, and the model's `options` show its value.

        Parameters
        ----------
        target, features, task
            As in `tree_fit`.
        loss
            "log_loss" for classification. For regression, "squared" (the default), "absolute", "quantile" or
            "poisson". A regression loss implies `task="regress"`.
        quantile
            The quantile, between 0 and 1, that `loss="quantile"` predicts.
        n_trees
            The number of rounds, on all rows. By default training stops when the validation loss stops improving.
        learning_rate
            The factor of each tree's values.
        max_leaves, max_depth, min_leaf
            Limits on each tree, which grows best-first. `min_leaf` counts the rows in the tree's sample.
        l2_penalty
            The ridge penalty on leaf values, which is added to each leaf's sum of hessians.
        row_fraction, feature_fraction
            The fractions of the rows and of the features that each tree samples.
        monotonic
            1 for a feature with which the prediction must not decrease, and -1 for one with which it must not
            increase. With two classes, the prediction is the second one's probability.
        validation
            A frame, or the fraction of rows to hold out. By default, up to 100,000 rows are divided into five
            folds, whose models are averaged, and of more rows a tenth is held out.
        weight, frequency, class_weight, nominal, exclude
            As in `tree_fit`.
        seed
            Selects the samples and the held-out rows.
        memory_limit
            The working memory for a LazyFrame. Rows beyond it spill to temporary files, at about a byte per value.

        Examples
        --------
        >>> df = pl.select(age=pl.int_range(18, 80)).with_columns(buys=pl.col("age") > 40)
        >>> pl.DataFrame({"age": [30, 50]}).dm.predict(df.dm.boosting_fit("buys"))["prediction"].to_list()
        [False, True]
        """
        if loss is ...:
            loss = "squared" if task == "regress" else "log_loss"
        options = EnsembleOptions(
            loss=loss,
            quantile=quantile,
            n_trees=n_trees,
            learning_rate=learning_rate,
            max_leaves=max_leaves,
            max_depth=max_depth,
            min_leaf=min_leaf,
            l2_penalty=l2_penalty,
            row_fraction=row_fraction,
            feature_fraction=feature_fraction,
            seed=seed,
        )
        learner = BoostingLearner(
            target=target,
            features=features,
            task="regress" if task is None and loss != "log_loss" else task,
            options=options,
            monotonic=monotonic,
            validation=validation,
            weight=weight,
            frequency=frequency,
            class_weight=class_weight,
            nominal=nominal,
            exclude=exclude,
            memory_limit=memory_limit,
        )
        return cast(BoostingOut, self._fit_learner(learner))

    def forest_fit(
        self,
        target: str,
        features: Columns = None,
        *,
        task: Task | None = None,
        n_trees: int = 100,
        max_leaves: int | None = None,
        max_depth: int | None = None,
        min_leaf: int | EllipsisType = ...,
        feature_fraction: float | EllipsisType = ...,
        monotonic: Mapping[str, int] | None = None,
        weight: str | None = None,
        frequency: str | None = None,
        class_weight: ClassWeight = None,
        nominal: Columns = None,
        exclude: Columns = None,
        seed: int = 0,
        memory_limit: int | str = "1GB",
    ) -> ForestOut:
        """Fit a random forest. This executes eagerly, and evaluates a lazy query twice.

        Each tree is grown on a bootstrap sample, by Gini impurity or variance. The model reports its `oob_score`.

        Parameters
        ----------
        target, features, task, weight, frequency, class_weight, nominal, exclude
            As in `tree_fit`.
        n_trees
            The number of trees.
        max_leaves, max_depth, min_leaf, monotonic, seed, memory_limit
            As in `boosting_fit`. The default `min_leaf` grows with the square root of the row count.
        feature_fraction
            The fraction of the features that each node samples. By default their number is the square root of
            the feature count, and for regression at least a third of it.

        Examples
        --------
        >>> df = pl.select(age=pl.int_range(18, 80)).with_columns(buys=pl.col("age") > 40)
        >>> df.dm.forest_fit("buys").oob_score > 0.9
        True
        """
        options = EnsembleOptions(
            n_trees=n_trees,
            max_leaves=max_leaves,
            max_depth=max_depth,
            min_leaf=min_leaf,
            feature_fraction=feature_fraction,
            seed=seed,
        )
        learner = ForestLearner(
            target=target,
            features=features,
            task=task,
            options=options,
            monotonic=monotonic,
            weight=weight,
            frequency=frequency,
            class_weight=class_weight,
            nominal=nominal,
            exclude=exclude,
            memory_limit=memory_limit,
        )
        return cast(ForestOut, self._fit_learner(learner))
