"""Decision trees."""

from types import EllipsisType
from typing import Any, cast

import polars as pl

from polars_dm.api.base import ModelMethods, ReportMethods
from polars_dm.core.columns import Columns
from polars_dm.models.features import Task
from polars_dm.models.tree.learner import SplitGainsReport, TreeLearner
from polars_dm.models.tree.options import (
    Algorithm,
    ContinuousSplit,
    Criterion,
    Engine,
    NominalSplit,
    Prune,
    TreeOptions,
)
from polars_dm.models.weights import ClassWeight


class TreeModels[Out](ModelMethods):
    def tree_fit(
        self,
        target: str,
        features: Columns = None,
        *,
        algorithm: Algorithm = "auto",
        task: Task | None = None,
        criterion: Criterion | EllipsisType = ...,
        nominal_split: NominalSplit | EllipsisType = ...,
        prune: Prune | EllipsisType = ...,
        max_depth: int | None = None,
        max_leaves: int | None = None,
        min_leaf: float | EllipsisType = ...,
        min_gain: float | EllipsisType = ...,
        continuous_split: ContinuousSplit = "binary",
        bins: int = 4,
        confidence: float | EllipsisType = ...,
        subtree_raising: bool | EllipsisType = ...,
        validation: Any = None,
        alpha: float | None = None,
        seed: int = 0,
        weight: str | None = None,
        frequency: str | None = None,
        class_weight: ClassWeight = None,
        nominal: Columns = None,
        exclude: Columns = None,
        engine: Engine = "auto",
        memory_limit: int | str = "1GB",
    ) -> Out:
        """Fit an exact decision tree. This executes eagerly, and by default evaluates a lazy query once.

        Strings, dates and missing values need no encoding. Rows with a missing target are ignored.

        Parameters
        ----------
        target
            The column to predict. It may have up to 1,000 classes.
        features
            The columns to split on; by default every other column that is not nested.
        algorithm
            Sets the options whose default is `...`, and also the split penalty, the handling of missing values and
            the placement of thresholds. "auto" gives a small tree whose probabilities rank rows well: a split's gain
            must exceed its description length. "cart" is scikit-learn's tree, "c45" is Weka's J48, and "id3" is ID3.
        task
            "classify", the default, or "regress" for a numeric prediction. It is required if the target has
            fractional values or more than 50 distinct integers.
        criterion
            "gini", "entropy" or "gain_ratio"; "variance" for regression.
        nominal_split
            "subset" partitions the levels in two, "one_vs_rest" separates one level, and "multiway" gives each
            level a branch. An Enum is split by a threshold in its order unless this is "multiway".
        prune
            "log_loss", "pessimistic", "reduced_error", "cost_complexity" or `None`. "log_loss" keeps splits
            that change only probabilities, and shrinks each node's estimate toward its parent's.
        max_depth, max_leaves
            Limits on the tree's size. `max_leaves` counts empty branches. It selects best-first growth with
            `prune=None`, and otherwise the best subtree of the pruned tree.
        min_leaf
            The minimum row count in both branches of a binary split, and in two branches of a multiway split.
        min_gain
            The minimum decrease in a node's impurity that a split must achieve.
        continuous_split, bins
            "width", "depth" or "cluster" discretizes a continuous feature into `bins` buckets at each node, with
            a branch for each.
        confidence, subtree_raising
            For pessimistic pruning, which `confidence` selects. A lower confidence prunes more. With subtree
            raising, a node's child with the largest weight may replace it.
        validation
            For reduced-error pruning, which it selects: a frame, or the fraction of rows to hold out (a
            third by default). The tree reports its `validation_error`.
        alpha
            For cost-complexity pruning, which it selects: the complexity penalty per leaf, as scikit-learn's
            `ccp_alpha`. By default five-fold cross-validation chooses it.
        seed
            Selects the rows that pruning holds out.
        weight
            A column of row weights. They are relative: multiplying them by a constant changes nothing.
        frequency
            A column of counts. The tree is that of the rows repeated so many times.
        class_weight
            "balanced", or a weight for each class.
        nominal
            Columns to treat as unordered categories, such as integer codes.
        exclude
            Columns not to use.
        engine
            "auto" reads the source once and uses Numba kernels. "lazy" is slower: it runs two or more Polars
            queries on the source for each depth, and writes no temporary file. They give the same tree.
        memory_limit
            The working memory for a LazyFrame. With `engine="auto"`, rows beyond it spill to temporary files.

        Examples
        --------
        >>> df = pl.DataFrame({"age": [22, 25, 31, 47, 52, 60], "buys": ["no"] * 3 + ["yes"] * 3})
        >>> tree = df.dm.tree_fit("buys", algorithm="cart")
        >>> tree.n_leaves
        2
        >>> pl.DataFrame({"age": [30, 50]}).dm.predict(tree)["prediction"].to_list()
        ['no', 'yes']
        """
        options = TreeOptions.from_preset(
            algorithm,
            task,
            criterion=criterion,
            nominal_split=nominal_split,
            prune="reduced_error" if prune is ... and validation is not None else prune,
            max_depth=max_depth,
            max_leaves=max_leaves,
            min_leaf=min_leaf,
            min_gain=min_gain,
            continuous_split=continuous_split,
            bins=bins,
            confidence=confidence,
            subtree_raising=subtree_raising,
            alpha=alpha,
            seed=seed,
        )
        learner = TreeLearner(
            target=target,
            options=options,
            features=features,
            validation=validation,
            has_explicit_task=task is not None,
            weight=weight,
            frequency=frequency,
            class_weight=class_weight,
            nominal=nominal,
            exclude=exclude,
            engine=engine,
            memory_limit=memory_limit,
        )
        return cast(Out, self._fit_learner(learner))


class TreeReports[Out](ReportMethods[Out]):
    def split_gains(
        self,
        target: str,
        features: Columns = None,
        *,
        all_splits: bool = False,
        task: Task | None = None,
        nominal_split: NominalSplit = "multiway",
        weight: str | None = None,
        frequency: str | None = None,
        class_weight: ClassWeight = None,
        nominal: Columns = None,
        exclude: Columns = None,
    ) -> pl.DataFrame:
        """Each column's best root split by information gain, or every candidate split. This executes eagerly.

        The result has a row for each column, by descending gain: the split as `test`, its `branches`, its `gain`
        and `split_info` in bits, its `gain_ratio` and its `gini_decrease`. Missing values have their own branch in
        a multiway split, and join the better branch of a binary split. A constant column has no split.
        In a regression, `gain` is the decrease in variance, and there is no `gain_ratio` or `gini_decrease`.

        Parameters
        ----------
        target
            The column to predict.
        all_splits
            Give an ordered column a row for every threshold between adjacent values, in ascending order, and one for
            missing against known values. `threshold` holds the threshold of a numeric column. A nominal column has a
            row for each level with `nominal_split="one_vs_rest"`, and otherwise only its best split. A column's
            distinct values times the classes may not exceed 20 million.
        features, task, nominal_split, weight, frequency, class_weight, nominal, exclude
            As in `tree_fit`.

        Examples
        --------
        >>> df = pl.DataFrame({"age": [20, 30, 40, 50], "city": list("abab"), "buys": [0, 0, 1, 1]})
        >>> df.dm.split_gains("buys").select("test", "gain", "gini_decrease").rows()
        [('age <= 35', 1.0, 0.5), ('city by level', 0.0, 0.0)]
        >>> df.dm.split_gains("buys", "age", all_splits=True).select("threshold", pl.col("gain").round(3)).rows()
        [(25.0, 0.311), (35.0, 1.0), (45.0, 0.311)]
        """
        gains = SplitGainsReport.from_options(
            task,
            nominal_split,
            all_splits,
            target=target,
            features=features,
            weight=weight,
            frequency=frequency,
            class_weight=class_weight,
            nominal=nominal,
            exclude=exclude,
        )
        return gains.compute_report(self._get_source(gains.operation))
