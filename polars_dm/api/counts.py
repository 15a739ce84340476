"""Class counts and impurity."""

from typing import cast

import polars as pl

from polars_dm.api.base import ExpressionMethods, ReportMethods
from polars_dm.core.columns import Columns
from polars_dm.models.tree.model import Tree
from polars_dm.preprocess.class_counts import tabulate_class_counts
from polars_dm.stats.impurity import build_entropy_expression, build_gain_expression, build_gini_expression


class CountReports[Out](ReportMethods[Out]):
    def class_counts(self, target: str, features: Columns = None, *, tree: Tree | None = None) -> Out:
        """Count the rows of each feature's values by class: `feature`, `value` (String), `class`, `count`.

        On a LazyFrame this is a plain Polars query. Rows with a missing class are ignored, and missing
        feature values count as null. Memory is one count for each combination that occurs.

        Parameters
        ----------
        target
            The class column.
        features
            A name, a list or a selector; `None` selects every other column.
        tree
            Count within each leaf of this tree, in a first column `leaf` that joins to `Tree.rules`. A `"c45"`
            tree divides a row with a missing or unseen value among leaves, so its `count` is Float64.

        Examples
        --------
        >>> frame = pl.DataFrame({"wind": ["weak", "weak", "strong"], "play": ["yes", "yes", "no"]})
        >>> frame.dm.class_counts("play").rows()
        [('wind', 'strong', 'no', 1), ('wind', 'weak', 'yes', 2)]
        >>> tree = frame.dm.tree_fit("play", algorithm="id3")
        >>> frame.lazy().dm.class_counts("play", tree=tree).filter(leaf=2).collect().rows()
        [(2, 'wind', 'weak', 'yes', 2)]
        """
        return cast(Out, tabulate_class_counts(self._get_source("class_counts"), target, features, tree))


class CountExpressions(ExpressionMethods):
    def entropy(self) -> pl.Expr:
        """The entropy, in bits, of the column's values as classes. Missing values are ignored.

        Examples
        --------
        >>> pl.DataFrame({"y": ["a", "b", "a", "b"]}).select(pl.col("y").dm.entropy()).item()
        1.0
        """
        return build_entropy_expression(self._expr)

    def gini(self) -> pl.Expr:
        """The Gini impurity of the column's values as classes. Missing values are ignored.

        Examples
        --------
        >>> pl.DataFrame({"y": ["a", "b", "a", "b"]}).select(pl.col("y").dm.gini()).item()
        0.5
        """
        return build_gini_expression(self._expr)

    def information_gain(self, target: str | pl.Expr) -> pl.Expr:
        """The information gain about `target` in bits, with each distinct value as a branch.

        Missing values form a branch, and rows with a missing class are ignored. Bin numeric columns first.

        Parameters
        ----------
        target
            The class column.

        Examples
        --------
        >>> frame = pl.DataFrame({"x": ["p", "q", "p", "q"], "y": ["a", "b", "a", "b"]})
        >>> frame.select(pl.col("x").dm.information_gain("y")).item()
        1.0
        """
        return build_gain_expression(self._expr, target)
