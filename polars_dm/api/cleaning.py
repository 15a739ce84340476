"""Data quality reports and cleaning steps."""

from collections.abc import Collection, Mapping
from typing import Any, cast

import polars as pl

from polars_dm.api.base import ExpressionMethods, ReportMethods, StepMethods
from polars_dm.core.columns import Columns
from polars_dm.preprocess.cleaning.clean_values import CleanValues, Code
from polars_dm.preprocess.cleaning.conflicts import find_conflicts
from polars_dm.preprocess.cleaning.profile import profile_columns
from polars_dm.preprocess.cleaning.smoothing import SmoothRegression
from polars_dm.preprocess.imputation.model_based import ImputationModelKind, ImputeModel
from polars_dm.preprocess.outliers.detectors import OutlierDetector
from polars_dm.preprocess.outliers.intervals import OutlierMethod
from polars_dm.preprocess.outliers.step import OutlierAction, Outliers
from polars_dm.preprocess.outliers.suspects import find_suspects


class CleaningSteps[Out](StepMethods[Out]):
    def clean_values(
        self,
        columns: Columns = None,
        *,
        trim: bool = True,
        unify_case: bool | None = None,
        mapping: Mapping[Any, Code | None] | None = None,
        missing: Code | Collection[Code] = (),
        suffix: str | None = None,
    ) -> Out:
        """Unify spellings, map codes, and replace missing-value tokens such as "?" by null.

        A column keeps its dtype, and an Enum its order. Fitting holds a column's distinct values. A
        `Pipeline` applies the training spellings to new data, and only trims an unseen value.

        Parameters
        ----------
        columns
            By default every string column, and every numeric one too if a code or token is numeric.
        trim
            Strip both ends and collapse each inner run of whitespace to one space. Also remove NULs and
            zero-width spaces, and compose accents (Unicode NFC).
        unify_case
            Replace spellings that differ only in case (Unicode case folding) by the most frequent, the
            first in sort order on a tie. By default identifiers keep their case: keys such as `"aB3x"`
            and, unless `columns` names them, 20 or more values without spaces that are nearly unique or
            mostly contain digits. `True` unifies those too, and `False` nothing.
        mapping
            From a code to its replacement. Matching follows `trim` and `unify_case`. A numeric column
            becomes String if a replacement is a string.
        missing
            The tokens that stand for a missing value, such as `["?", "", -999]`. They match as codes do.
        suffix
            Write to new columns with this suffix.

        Examples
        --------
        >>> frame = pl.DataFrame({"city": ["Oslo", " oslo", "Oslo ", "?", "nyc"]})
        >>> frame.dm.clean_values(mapping={"NYC": "New York"}, missing="?")["city"].to_list()
        ['Oslo', 'Oslo', 'Oslo', None, 'New York']
        """
        return self._apply_step(
            CleanValues(
                columns=columns, trim=trim, unify_case=unify_case, mapping=mapping, missing=missing, suffix=suffix
            )
        )

    def impute_model(
        self,
        columns: Columns = None,
        model: ImputationModelKind = "tree",
        *,
        target: str | None = None,
        features: Columns = None,
        exclude: Columns = None,
        nominal: Columns = None,
        suffix: str | None = None,
    ) -> Out:
        """Impute each missing value with a model's prediction from the row's other columns.

        Each column gets its own model, trained on the rows where it has a value, and keeps its dtype, so
        predictions for an integer column are rounded. Imputed values are never used as features. An
        all-missing column is unchanged. Memory is that of the model's own `*_fit`.

        Parameters
        ----------
        columns
            The columns to impute. By default, all but those with more than 1,000 levels. A `Recipe` fits
            a model even for a column without missing values, since new data may have some.
        model
            `"tree"`, `"knn"` (5 neighbors) or `"bayes"`, which gives a continuous column the mean of its
            most probable decile.
        target
            A label, which is neither imputed nor a feature. A `Recipe` knows its model's target. **On a
            frame, name it**, or it leaks into the features.
        features
            The columns to predict from. By default, all the others.
        exclude
            Columns that are neither imputed nor features, such as identifiers.
        nominal
            Numeric columns that hold codes.
        suffix
            Write to new columns with this suffix.

        Examples
        --------
        >>> fares = ["child", "child", "child", "full", "full", "full", None]
        >>> frame = pl.DataFrame({"age": [8, 9, 10, 41, 45, 52, 11], "fare": fares})
        >>> frame.dm.impute_model("fare", "bayes")["fare"][-1]
        'child'
        """
        return self._apply_step(
            ImputeModel(
                columns=columns,
                model=model,
                target=target,
                features=features,
                exclude=exclude,
                nominal=nominal,
                suffix=suffix,
            )
        )

    def outliers(
        self,
        columns: Columns = None,
        method: OutlierMethod = "iqr",
        *,
        action: OutlierAction = "flag",
        threshold: float | None = None,
        on: Columns = None,
        k: int = 5,
        suffix: str | None = None,
    ) -> Out:
        """Detect outliers, and flag, null, clip or drop them.

        An infinity is always an outlier, and a missing value stays missing. If one value is over a third of
        a column (a point mass, such as 0 in a column of amounts), the other values are compared with each
        other. A `Recipe` fits in bounded memory, except that `"cluster"` needs that of `kmeans_fit`.

        Parameters
        ----------
        columns
            Numeric or temporal columns. By default all of them, but no finite value is an outlier
            in a column of two values, or of up to 11 consecutive integers such as ratings.
        method
            The rule, here with its default `threshold`.
            `"iqr"`: over 1.5 interquartile ranges outside the quartiles.
            `"zscore"`: over 3 population standard deviations from the mean.
            `"mad"`: over 3.5 median absolute deviations, scaled by 1.4826, from the median.
            `"cluster"`: over 3 standard deviations from the row's nearest k-means center; the columns are
            clustered together, and clusters under a tenth of the mean size are discarded.
            `"regression"`: over 3 residual standard deviations from the least-squares fit to `on`; a row
            with a missing predictor is not tested.
        action
            `"flag"` adds a Boolean column, `"null"` sets the value to null, `"clip"` moves it to the nearest
            inlier value of its dtype, and `"drop"` removes the row (in a `Pipeline`, from training only).
        threshold
            Overrides the method's default.
        on
            The predictors for `"regression"`. By default, the other continuous columns that are not mostly missing.
        k
            The maximum number of clusters for `"cluster"`, up to 50.
        suffix
            Write to new columns with this suffix. For flags it is `"_outlier"` by default.

        Examples
        --------
        >>> frame = pl.DataFrame({"age": [31, 35, 38, 42, 420]})
        >>> frame.dm.outliers("age")["age_outlier"].to_list()
        [False, False, False, False, True]
        >>> frame.dm.outliers("age", action="clip")["age"].to_list()
        [31, 35, 38, 42, 52]
        """
        return self._apply_step(
            Outliers(OutlierDetector("outliers", columns, method, threshold, on, k), action, suffix)
        )

    def smooth_regression(self, columns: Columns, on: Columns, *, suffix: str | None = None) -> Out:
        """Replace noisy values by their least-squares fit to other columns, as Float64.

        A missing value stays missing, and a row with a missing predictor keeps its value. A `Recipe` fits
        in bounded memory.

        Parameters
        ----------
        columns
            The numeric columns to smooth.
        on
            The predictors, of any kind. A `Recipe` raises `ColumnError` if its target is one.
        suffix
            Write to new columns with this suffix.

        Examples
        --------
        >>> frame = pl.DataFrame({"year": [1, 2, 3, 4], "sales": [10, 24, 26, 40]})
        >>> frame.dm.smooth_regression("sales", "year")["sales"].round(1).to_list()
        [11.2, 20.4, 29.6, 38.8]
        """
        return self._apply_step(SmoothRegression(columns=columns, on=on, suffix=suffix))


class CleaningReports[Out](ReportMethods[Out]):
    def profile(self, columns: Columns = None) -> Out:
        """Describe the quality of each column. Memory holds the columns' distinct values and a hash per row.

        Parameters
        ----------
        columns
            By default, all.

        Returns
        -------
        DataFrame or LazyFrame
            A row for each `column`: its `dtype` and `kind`, and the counts of `missing` (null or NaN) and
            `distinct` values. A continuous column has the count of `outliers` by the IQR rule, and a string
            column lists the `spellings` that differ only in case or whitespace. If it holds mostly
            numbers or dates, `parses_as` is `"number"` or `"date"`, and `unparsed` lists up to ten of the
            strings that prevent parsing it, such as `"NA"`. A numeric column has its `minimum`, the `mean` of its
            finite values and its `maximum`; a temporal one has its extremes in `time_range`. `duplicated_rows`, the
            same in each row, counts the rows that equal an earlier one in all `columns`.

        Examples
        --------
        >>> frame = pl.DataFrame({"city": ["Oslo", "oslo ", "Oslo", None], "kg": ["71", "NA", "64", "80"]})
        >>> for row in frame.dm.profile()[:, :9].rows():
        ...     print(row)
        ('city', 'String', 'nominal', 1, 2, None, ['Oslo', 'oslo '], None, None)
        ('kg', 'String', 'nominal', 0, 4, None, [], 'number', ['NA'])
        >>> pl.DataFrame({"x": [1, 1, 7]}).dm.profile().select("minimum", "mean", "maximum", "duplicated_rows").row(0)
        (1.0, 3.0, 7.0, 1)
        """
        return cast(Out, profile_columns(self._get_source("profile"), columns))

    def suspects(
        self,
        columns: Columns = None,
        method: OutlierMethod = "iqr",
        *,
        threshold: float | None = None,
        on: Columns = None,
        k: int = 5,
        name: str = "suspect",
    ) -> Out:
        """List the rows to review, by descending score, each with the reason.

        A row is listed for an outlier, a less frequent spelling of a value, or a rare category: one that
        has at most 5 rows or one in 2,000, and with all that are no more frequent covers under 1% of the
        rows. Of a long tail, only that many of the most extreme values are listed, and those that a gap
        separates from the rest. The frame is held in memory.

        Parameters
        ----------
        columns
            The columns to check. By default, all.
        method, threshold, on, k
            What counts as an outlier, as in `outliers`. With a `threshold`, every outlier is listed.
        name
            The prefix of the added columns.

        Returns
        -------
        DataFrame or LazyFrame
            `suspect_row` (the row index), `suspect_score` (1 at the threshold, and higher
            beyond it) and `suspect_reason`, then the row itself.

        Examples
        --------
        >>> cities = ["Oslo", "oslo", "Oslo", "Rome", None]
        >>> frame = pl.DataFrame({"age": [31, 35, 38, 42, 420], "city": cities})
        >>> for row in frame.dm.suspects().select("suspect_row", "suspect_reason").rows():
        ...     print(row)
        (4, 'age is 420, outside the usual range, 25 to 52')
        (1, "city is 'oslo', usually spelt 'Oslo'")
        """
        detector = OutlierDetector("suspects", columns, method, threshold, on, k)
        return self._propagate_lineage(find_suspects(self._get_source("suspects"), detector, name))

    def conflicts(self, key: Columns, columns: Columns = None, *, name: str = "conflict") -> Out:
        """List the records that share their key with another, and say whether they agree.

        A missing value is never a conflict, and a missing key matches nothing. The frame is held in
        memory. `integrate` merges such records.

        Parameters
        ----------
        key
            The column or columns that should identify a record.
        columns
            The columns to compare. By default, all.
        name
            The prefix of the added columns.

        Returns
        -------
        DataFrame or LazyFrame
            The records, sorted by key, with `conflict` (`"duplicate"` or `"disagree"`) and
            `conflict_columns`, which lists the columns on which the key's records differ.

        Examples
        --------
        >>> frame = pl.DataFrame({"id": [1, 2, 1, 3, 3], "age": [30, 41, 31, 25, 25]})
        >>> frame.dm.conflicts("id").rows()
        [(1, 30, 'disagree', ['age']), (1, 31, 'disagree', ['age']),
         (3, 25, 'duplicate', []), (3, 25, 'duplicate', [])]
        """
        return self._propagate_lineage(find_conflicts(self._get_source("conflicts"), key, columns, name))


class CleaningExpressions(ExpressionMethods):
    def clean_values(
        self,
        *,
        trim: bool = True,
        unify_case: bool | None = None,
        mapping: Mapping[Any, Code | None] | None = None,
        missing: Code | Collection[Code] = (),
    ) -> pl.Expr:
        """Unify spellings and map codes. See the frame method for the options, and `Recipe` for new data.

        Examples
        --------
        >>> frame = pl.DataFrame({"city": ["Oslo", " oslo", "Oslo ", "?"]})
        >>> frame.select(pl.col("city").dm.clean_values(missing="?"))["city"].to_list()
        ['Oslo', 'Oslo', 'Oslo', None]
        """
        step = CleanValues(trim=trim, unify_case=unify_case, mapping=mapping, missing=missing)
        return step.apply_to_expression(self._expr)

    def outliers(
        self,
        method: OutlierMethod = "iqr",
        *,
        action: OutlierAction = "flag",
        threshold: float | None = None,
        on: Columns = None,
        k: int = 5,
    ) -> pl.Expr:
        """Flag, null, clip or drop outliers. See the frame method for the options, and `Recipe` for new data.

        `"cluster"` clusters this column alone, and `"regression"` needs `on`.

        Examples
        --------
        >>> frame = pl.DataFrame({"age": [31, 35, 38, 42, 420]})
        >>> frame.filter(pl.col("age").dm.outliers("mad"))["age"].to_list()
        [420]
        """
        return Outliers(OutlierDetector("outliers", None, method, threshold, on, k), action).apply_to_expression(
            self._expr
        )
