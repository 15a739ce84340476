"""Imputation of missing values."""

from typing import Any

import polars as pl

from polars_dm.api.base import ExpressionMethods, StepMethods
from polars_dm.core.columns import Columns
from polars_dm.core.validation import check_boolean
from polars_dm.preprocess.imputation.fitted import ImputationStrategy
from polars_dm.preprocess.imputation.indicators import ImputeWithIndicators
from polars_dm.preprocess.imputation.simple import ImputeClassMean, build_impute_step


class ImputationSteps[Out](StepMethods[Out]):
    def impute(
        self,
        columns: Columns = None,
        strategy: ImputationStrategy = "mean",
        *,
        value: Any = None,
        by: Columns = None,
        indicator: bool = False,
        suffix: str | None = None,
    ) -> Out:
        """Fill null and NaN with a statistic of the column, or with a constant.

        An all-missing column stays missing, and means and medians exclude infinities. A mean or median
        turns integers and Decimals into Float64, which is an error if it would change a value. Dates and
        times keep their dtype, rounding down. In a `Recipe`, a mean or median takes bounded memory for
        each group, and a mode one count for each distinct value.

        Parameters
        ----------
        columns
            A name, a list or a selector; `None` selects every column that `strategy` supports.
        strategy
            `"mean"`, `"median"`, `"mode"` (the first in sort order of tied values) or `"constant"`.
        value
            The fill value for `"constant"`.
        by
            Columns to group by, with one fill value per group. Missing keys form a group. An unseen or
            all-missing group gets the overall value. For the target, use `impute_class_mean`.
        indicator
            Also add a Boolean column `<column>_missing` for each selected column.
        suffix
            If given, write the result to `<column><suffix>` instead of replacing the column.

        Examples
        --------
        >>> frame = pl.DataFrame({"x": [1, 2, None, 9], "shop": ["a", "a", "a", "b"]})
        >>> frame.dm.impute("x", "median")["x"].to_list()
        [1.0, 2.0, 2.0, 9.0]
        >>> frame.dm.impute("x", "mean", by="shop")["x"].to_list()
        [1.0, 2.0, 1.5, 9.0]
        """
        check_boolean("impute", "indicator", indicator)
        step = build_impute_step(columns, strategy, value, by, suffix)
        return self._apply_step(ImputeWithIndicators(step) if indicator else step)

    def impute_class_mean(
        self, columns: Columns = None, target: str | None = None, *, suffix: str | None = None
    ) -> Out:
        """Fill missing values with the mean of the row's class, or its mode for a nominal column.

        This leaks the target into the feature, so a later `cross_validate`, or `evaluate` on a later split,
        raises. Evaluate a `Recipe` instead: its model and `transform` get the overall mean, and only
        `transform(frame, use_target=True)` fills by class. A row without a class, or whose class has no
        value, gets the overall mean. Dtypes and memory are as for `impute`.

        Parameters
        ----------
        columns
            A name, a list or a selector; `None` selects every column but the target.
        target
            The class column. Required.
        suffix
            If given, write the result to `<column><suffix>` instead of replacing the column.

        Examples
        --------
        >>> frame = pl.DataFrame({"x": [10, None, 30, None, None], "y": ["a", "a", "b", "b", None]})
        >>> frame.dm.impute_class_mean("x", "y")["x"].to_list()
        [10.0, 10.0, 30.0, 30.0, 20.0]
        """
        return self._apply_step(ImputeClassMean(columns=columns, target=target, suffix=suffix))


class ImputationExpressions(ExpressionMethods):
    def impute(self, strategy: ImputationStrategy = "mean", *, value: Any = None, by: Columns = None) -> pl.Expr:
        """Fill null and NaN with a statistic of the column, or with a constant.

        See `frame.dm.impute` for the options. To transform new data, use a `Recipe`.

        Examples
        --------
        >>> pl.DataFrame({"x": [1, 2, None]}).select(pl.col("x").dm.impute())["x"].to_list()
        [1.0, 2.0, 1.5]
        """
        return build_impute_step(None, strategy, value, by, None).apply_to_expression(self._expr)

    def impute_class_mean(self, target: str | pl.Expr) -> pl.Expr:
        """Fill missing values with the mean or mode of the row's class. This leaks the target.

        See `frame.dm.impute_class_mean` for the options. To transform new data, use a `Recipe`.

        Examples
        --------
        >>> frame = pl.DataFrame({"x": [10, None, 30], "y": ["a", "a", "b"]})
        >>> frame.select(pl.col("x").dm.impute_class_mean("y"))["x"].to_list()
        [10.0, 10.0, 30.0]
        """
        return ImputeClassMean(target=target).apply_to_expression(self._expr)
