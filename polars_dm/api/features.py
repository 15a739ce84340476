"""Feature engineering and class balancing."""

from collections.abc import Sequence
from typing import Any, cast

import polars as pl

from polars_dm.api.base import ExpressionMethods, ReportMethods, StepMethods
from polars_dm.core.columns import Columns
from polars_dm.plot.bins import build_evidence_chart
from polars_dm.preprocess.discretization.summary import BinSummary
from polars_dm.preprocess.reduction.balancing import BalanceClasses, BalancingMethod
from polars_dm.preprocess.reduction.drop_columns import DropColumns
from polars_dm.preprocess.transformation.date_parts import DatePart, ExtractDateParts
from polars_dm.preprocess.transformation.levels import GroupRareLevels
from polars_dm.preprocess.transformation.target_encoding import EncodeTarget, EncodingMethod


class FeatureSteps[Out](StepMethods[Out]):
    def extract_date_parts(
        self,
        columns: Columns = None,
        parts: DatePart | Sequence[DatePart] | None = None,
        *,
        time_zone: str | None = None,
    ) -> Out:
        """Add an Int32 column `<column>_<part>` for each of `parts` that a date or time has.

        The input column stays; remove it with `drop_columns`.

        Parameters
        ----------
        columns
            A name, a list or a selector; `None` selects every Date, Datetime and Time column.
        parts
            Any of `"year"`, `"quarter"`, `"month"`, `"week"` (ISO), `"day"`, `"weekday"` (1 is Monday),
            `"ordinal_day"`, `"hour"`, `"minute"` and `"second"`. By default year, month, day, weekday and hour.
        time_zone
            The zone to which Datetime columns are converted. By default, each column's zone in training.

        Examples
        --------
        >>> frame = pl.DataFrame({"due": ["2024-02-29"]}).select(pl.col("due").str.to_date())
        >>> frame.dm.extract_date_parts("due", ["month", "weekday"]).drop("due").to_dicts()
        [{'due_month': 2, 'due_weekday': 4}]
        """
        return self._apply_step(ExtractDateParts(columns=columns, parts=parts, time_zone=time_zone))

    def group_rare_levels(
        self, columns: Columns = None, *, min_count: int = 10, other: str = "other", suffix: str | None = None
    ) -> Out:
        """Replace each level that has fewer than `min_count` rows, and each unseen one, by `other`.

        The result is String, and missing values stay missing. Memory is one count for each level.

        Parameters
        ----------
        columns
            A name, a list or a selector; `None` selects every String and Categorical column.
        min_count
            The minimum row count of a level that is kept.
        other
            The level of the group. An existing level of that name joins the group.
        suffix
            If given, write the result to `<column><suffix>` instead of replacing the column.

        Examples
        --------
        >>> frame = pl.DataFrame({"city": ["Oslo", "Oslo", "Rome", None]})
        >>> frame.dm.group_rare_levels(min_count=2)["city"].to_list()
        ['Oslo', 'Oslo', 'other', None]
        """
        return self._apply_step(GroupRareLevels(columns=columns, min_count=min_count, other=other, suffix=suffix))

    def encode_target(
        self,
        columns: Columns = None,
        target: str | None = None,
        method: EncodingMethod = "mean",
        *,
        positive: Any = None,
        smoothing: float | None = None,
        folds: int = 5,
        seed: int = 0,
        suffix: str | None = None,
    ) -> Out:
        """Replace each level by the smoothed mean of the target, or by its weight of evidence.

        Training rows are cross-fitted: each is encoded from the other folds. `Pipeline.transform` and `predict`
        use all training rows. Missing values form a level, and an unseen level gets the overall mean, which is a
        weight of evidence of 0. Memory is two sums for each level and fold. Evaluate a model through a `Recipe`.

        Parameters
        ----------
        columns
            A name, a list or a selector; `None` selects every String, Categorical and Enum column.
            Integer codes and booleans can be named.
        target
            A numeric or a class column. Required.
        method
            `"mean"`, which for classes is the rate of `positive`; or `"woe"`, the log odds of `positive` in the
            level minus its log odds overall.
        positive
            The class that is the event. With two classes, the default is the second in sort order.
        smoothing
            The weight of the overall mean, in rows. By default, the ratio of the target's variances within and
            between levels, limited to 1 to 1,000.
        folds, seed
            The number of folds, and the seed that assigns them by row index (within each file of `Shards`).
        suffix
            If given, write the result to `<column><suffix>` instead of replacing the column.

        Examples
        --------
        >>> train = pl.DataFrame({"shop": ["a", "a", "a", "b", "b", "b"], "y": [1, 1, 1, 0, 0, 0]})
        >>> pipeline = pdm.Recipe().encode_target("shop", "y", smoothing=1).fit(train)
        >>> pipeline.transform(pl.DataFrame({"shop": ["a", "b", "new"]}))["shop"].to_list()
        [0.875, 0.125, 0.5]
        """
        options: dict[str, Any] = {"positive": positive, "smoothing": smoothing, "folds": folds, "seed": seed}
        return self._apply_step(EncodeTarget(columns=columns, target=target, method=method, suffix=suffix, **options))

    def balance_classes(
        self, target: str, method: BalancingMethod = "undersample", *, ratio: float = 1.0, seed: int = 0
    ) -> Out:
        """Resample the rows so that no class has more than `ratio` times the rows of another.

        In a `Recipe` this acts in training only, and the pipeline corrects its probabilities back to the true
        class proportions; pass `threshold=` to predict a rare class more often. A model that is fitted on the
        frame method's result is not corrected. Rows without a class are dropped, and the result is held in memory.

        Parameters
        ----------
        target
            The class column.
        method
            `"undersample"` drops random rows of large classes. `"oversample"` keeps every row and repeats random
            rows of small classes, so put it after `encode_target`.
        ratio
            The maximum ratio of two classes' row counts, at least 1.
        seed
            The same seed and row order give the same rows.

        Examples
        --------
        >>> pl.DataFrame({"y": list("aaaaabb")}).dm.balance_classes("y")["y"].to_list()
        ['a', 'a', 'b', 'b']
        """
        return self._apply_step(BalanceClasses(target=target, method=method, ratio=ratio, seed=seed))

    def drop_columns(self, columns: Columns) -> Out:
        """Remove columns. New data for a `Pipeline` may lack those that no earlier step reads.

        Parameters
        ----------
        columns
            A name, a list or a selector. A selector skips a recipe's target and weights.

        Examples
        --------
        >>> pl.DataFrame({"id": [1], "x": [2]}).dm.drop_columns("id").columns
        ['x']
        """
        return self._apply_step(DropColumns(columns))


class FeatureReports[Out](ReportMethods[Out]):
    def summarize_bins(self, target: str, features: Columns = None, *, positive: Any = None, bins: int = 10) -> Out:
        """Relate each `feature` and `bin` to an event: `rows`, `events`, `event_rate`, `woe`, `information_value`.

        `woe` is ln(fraction of all events / fraction of all other rows), after adding 0.5 to both counts of a bin
        that lacks either. A feature's information value is the sum over its bins. Missing values form the last
        bin, which is null, and rows without a class are not counted. Memory is two counts for each bin.

        Parameters
        ----------
        target
            The class column.
        features
            A name, a list or a selector; `None` selects every other column.
        positive
            The class that is the event. With two classes, the default is the second in sort order.
        bins
            The number of equal-depth bins of a continuous feature, with edges from a sample of 5,000 rows. Each
            category is a bin, as is each value of an integer feature that has at most `bins`.

        Examples
        --------
        >>> frame = pl.DataFrame({"home": ["own"] * 4 + ["rent"] * 4, "default": [0, 0, 0, 1, 0, 1, 1, 1]})
        >>> frame.dm.summarize_bins("default").select("bin", "event_rate", pl.col("woe").round(2)).rows()
        [('own', 0.25, -1.1), ('rent', 0.75, 1.1)]
        """
        return cast(Out, BinSummary(target, features, positive, bins).build_report(self._get_source("summarize_bins")))

    def plot_weight_of_evidence(
        self, target: str, features: Columns = None, *, positive: Any = None, bins: int = 10
    ) -> Any:
        """Draw the `woe` of `summarize_bins` as an Altair chart. Executes eagerly.

        The 12 features of highest information value have a panel each. Needs the `plot` extra.

        Parameters
        ----------
        target, features, positive, bins
            As for `summarize_bins`.

        Examples
        --------
        >>> frame = pl.DataFrame({"home": ["own"] * 4 + ["rent"] * 4, "default": [0, 0, 0, 1, 0, 1, 1, 1]})
        >>> frame.dm.plot_weight_of_evidence("default").save("evidence.html")
        """
        summary = BinSummary(target, features, positive, bins).compute_table(self._get_source("summarize_bins"))
        return build_evidence_chart(target, summary)


class FeatureExpressions(ExpressionMethods):
    def group_rare_levels(self, *, min_count: int = 10, other: str = "other") -> pl.Expr:
        """Replace each level that has fewer than `min_count` rows by `other`.

        See `frame.dm.group_rare_levels` for the options. To transform new data, use a `Recipe`.

        Examples
        --------
        >>> frame = pl.DataFrame({"city": ["Oslo", "Oslo", "Rome"]})
        >>> frame.select(pl.col("city").dm.group_rare_levels(min_count=2))["city"].to_list()
        ['Oslo', 'Oslo', 'other']
        """
        return GroupRareLevels(min_count=min_count, other=other).apply_to_expression(self._expr)

    def encode_target(
        self,
        target: str | pl.Expr,
        method: EncodingMethod = "mean",
        *,
        positive: Any = None,
        smoothing: float | None = None,
        folds: int = 5,
        seed: int = 0,
    ) -> pl.Expr:
        """Replace each level by the out-of-fold mean of the target, or by its weight of evidence.

        See `frame.dm.encode_target` for the options. To transform new data, use a `Recipe`.

        Examples
        --------
        >>> frame = pl.DataFrame({"shop": ["a", "b"] * 50, "y": [1, 0] * 50})
        >>> frame.select(pl.col("shop").dm.encode_target("y").round(1))["shop"].head(2).to_list()
        [1.0, 0.0]
        """
        step = EncodeTarget(
            target=target, method=method, positive=positive, smoothing=smoothing, folds=folds, seed=seed
        )
        return step.apply_to_expression(self._expr)
