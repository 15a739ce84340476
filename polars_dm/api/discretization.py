"""Binning and histograms."""

from collections.abc import Sequence
from typing import Any, cast

import polars as pl

from polars_dm.api.base import ExpressionMethods, ReportMethods, StepMethods
from polars_dm.core.columns import Columns
from polars_dm.plot.histogram import build_histogram_chart
from polars_dm.preprocess.discretization.fitted import BinOutput
from polars_dm.preprocess.discretization.histogram import Histogram, HistogramMethod
from polars_dm.preprocess.discretization.methods import (
    BinEqualDepth,
    BinEqualWidth,
    BinNatural,
    BinOptimal,
    EntropySplit,
    StopRule,
)


class DiscretizationSteps[Out](StepMethods[Out]):
    def bin_equal_width(
        self,
        columns: Columns = None,
        bins: int = 10,
        *,
        output: BinOutput = "index",
        labels: Sequence[str] | None = None,
        suffix: str | None = None,
    ) -> Out:
        """Divide the range of a column into bins of equal width.

        Intervals are right-closed, and the outer two unbounded. Missing values stay missing. A constant
        column has one bin, and an empty bin smooths to its midpoint. A `Recipe` fits in constant memory.

        Parameters
        ----------
        columns
            A name, a list or a selector; `None` selects every numeric and temporal column.
        bins
            The number of bins, at most 10,000.
        output
            `"index"` (zero-based), `"interval"` (an Enum of labels in bin order; executes eagerly on a
            LazyFrame), or to smooth the values, `"mean"`, `"median"` or `"boundary"` (the nearer of the
            bin's minimum and maximum).
        labels
            A name for each bin. The result is then an Enum in this order.
        suffix
            If given, write the result to `<column><suffix>` instead of replacing the column.

        Examples
        --------
        >>> frame = pl.DataFrame({"x": [1, 2, 3, 4, 9, 10]})
        >>> frame.dm.bin_equal_width("x", 3, output="interval")["x"].to_list()
        ['(-inf, 4]', '(-inf, 4]', '(-inf, 4]', '(-inf, 4]', '(7, inf)', '(7, inf)']
        """
        return self._apply_step(BinEqualWidth(columns=columns, bins=bins, output=output, labels=labels, suffix=suffix))

    def bin_equal_depth(
        self,
        columns: Columns = None,
        bins: int = 10,
        *,
        output: BinOutput = "index",
        labels: Sequence[str] | None = None,
        suffix: str | None = None,
    ) -> Out:
        """Divide a column into bins with equal row counts (equal-frequency binning).

        A value's bin is `floor(bins * (rows below it + half the rows equal to it) / rows)`, so equal values
        share a bin and some bins may be empty. Each edge is a nonempty bin's maximum. Missing
        values stay missing. A `Recipe` finds the exact edges in a few passes and bounded memory.

        Parameters
        ----------
        columns
            A name, a list or a selector; `None` selects every numeric and temporal column.
        bins
            The number of bins, at most 10,000.
        output
            `"index"` (zero-based), `"interval"` (an Enum of labels in bin order; executes eagerly on a
            LazyFrame), or to smooth the values, `"mean"`, `"median"` or `"boundary"` (the nearer of the
            bin's minimum and maximum).
        labels
            A name for each bin. The result is then an Enum in this order.
        suffix
            If given, write the result to `<column><suffix>` instead of replacing the column.

        Examples
        --------
        >>> frame = pl.DataFrame({"x": [1, 2, 3, 4, 9, 10]})
        >>> frame.dm.bin_equal_depth("x", 3, labels=["lo", "mid", "hi"])["x"].to_list()
        ['lo', 'lo', 'mid', 'mid', 'hi', 'hi']
        """
        return self._apply_step(BinEqualDepth(columns=columns, bins=bins, output=output, labels=labels, suffix=suffix))

    def bin_optimal(
        self,
        columns: Columns = None,
        bins: int = 10,
        *,
        output: BinOutput = "index",
        labels: Sequence[str] | None = None,
        suffix: str | None = None,
    ) -> Out:
        """Divide a column into the bins that minimize squared error (exact one-dimensional k-means).

        Edges lie midway between values, rounded to a short decimal. With fewer distinct values than `bins`,
        each gets its own bin. Missing values stay missing. Memory is about 70 bytes for each distinct value,
        and distinct values times `bins` may not exceed 2 billion.

        Parameters
        ----------
        columns
            A name, a list or a selector; `None` selects every numeric and temporal column.
        bins
            The number of bins, at most 10,000.
        output
            `"index"` (zero-based), `"interval"` (an Enum of labels in bin order; executes eagerly on a
            LazyFrame), or to smooth the values, `"mean"`, `"median"` or `"boundary"` (the nearer of the
            bin's minimum and maximum).
        labels
            A name for each bin. The result is then an Enum in this order.
        suffix
            If given, write the result to `<column><suffix>` instead of replacing the column.

        Examples
        --------
        >>> frame = pl.DataFrame({"x": [1, 2, 3, 4, 9, 10]})
        >>> frame.dm.bin_optimal("x", 2, output="mean")["x"].to_list()
        [2.5, 2.5, 2.5, 2.5, 9.5, 9.5]
        """
        return self._apply_step(BinOptimal(columns=columns, bins=bins, output=output, labels=labels, suffix=suffix))

    def bin_natural(
        self, columns: Columns = None, *, levels: int = 1, output: BinOutput = "index", suffix: str | None = None
    ) -> Out:
        """Bin a column at round numbers by the 3-4-5 rule.

        The range from the 5th to the 95th percentile is rounded at its leading digit and divided into 3, 4 or
        5 bins. The outer bins then shrink to the rounded extremes, or new ones are added for them.
        Missing values stay missing, and a constant column has one bin. A `Recipe` fits in bounded memory.

        Parameters
        ----------
        columns
            A name, a list or a selector; `None` selects every numeric column.
        levels
            The recursion depth, at most 6. Each level applies the rule within the bins of the previous one.
        output
            `"index"` (zero-based), `"interval"` (an Enum of labels in bin order; executes eagerly on a
            LazyFrame), or to smooth the values, `"mean"`, `"median"` or `"boundary"` (the nearer of the
            bin's minimum and maximum).
        suffix
            If given, write the result to `<column><suffix>` instead of replacing the column.

        Examples
        --------
        >>> frame = pl.DataFrame({"x": [3, 14, 27]})
        >>> frame.dm.bin_natural("x", output="interval")["x"].to_list()
        ['(-inf, 10]', '(10, 20]', '(20, inf)']
        """
        return self._apply_step(BinNatural(columns=columns, levels=levels, output=output, suffix=suffix))

    def entropy_split(
        self,
        columns: Columns = None,
        target: str | None = None,
        *,
        stop: StopRule | None = None,
        min_gain: float | None = None,
        monotonic: bool = False,
        output: BinOutput = "index",
        suffix: str | None = None,
    ) -> Out:
        """Bin a column to maximize information gain, by Fayyad and Irani's method (MDLP).

        The column is split recursively at the midpoint that minimizes class entropy. Rows with a missing
        value or class are ignored in fitting. The edges depend on the target, so evaluate a model through a
        `Recipe`, which finds them exactly in a few passes and bounded memory.

        Parameters
        ----------
        columns
            A name, a list or a selector; `None` selects every numeric and temporal column.
        target
            The class column, with at most 1,000 classes. Required.
        stop
            `"mdl"` accepts a split only if it reduces the description length, and is the default unless
            `min_gain` is given. `"min_gain"` applies only `min_gain`.
        min_gain
            The minimum information gain, in bits, of a split within its interval.
        monotonic
            Merge adjacent bins until the rate of each of two classes only rises or only falls, as in a scorecard.
        output
            `"index"` (zero-based), `"interval"` (an Enum of labels in bin order; executes eagerly on a
            LazyFrame), or to smooth the values, `"mean"`, `"median"` or `"boundary"` (the nearer of the
            bin's minimum and maximum).
        suffix
            If given, write the result to `<column><suffix>` instead of replacing the column.

        Examples
        --------
        >>> frame = pl.DataFrame({"x": [1, 2, 3, 4, 9, 10], "y": list("aaabbb")})
        >>> frame.dm.entropy_split("x", "y")["x"].to_list()
        [0, 0, 0, 1, 1, 1]
        """
        step = EntropySplit(
            columns=columns,
            target=target,
            stop=stop,
            min_gain=min_gain,
            monotonic=monotonic,
            output=output,
            suffix=suffix,
        )
        return self._apply_step(step)


class DiscretizationReports[Out](ReportMethods[Out]):
    def histogram(self, column: str, bins: int = 10, method: HistogramMethod = "width", *, levels: int = 1) -> Out:
        """Summarize a column by bin: `level`, `bin`, `parent`, `low`, `high`, `count`, `sum` and `mean`.

        Bins are right-closed, and the first includes its `low`. Missing values are ignored. Infinities
        count in the outer bins, but not in `sum` or `mean`. Memory is that of the binning method. A
        LazyFrame stays lazy. `plot_histogram` draws the result.

        Parameters
        ----------
        column
            A numeric or temporal column.
        bins
            The number of bins.
        method
            `"width"`, `"depth"` or `"optimal"`, as in `bin_equal_width`, `bin_equal_depth` and `bin_optimal`.
        levels
            Each further level subdivides every bin into `bins`, up to 10,000 bins. `parent` is the
            `bin` of the level above.

        Examples
        --------
        >>> frame = pl.DataFrame({"x": [1, 2, 3, 4, 9, 10]})
        >>> frame.dm.histogram("x", 3).select("low", "high", "count", "mean").rows()
        [(1.0, 4.0, 4, 2.5), (4.0, 7.0, 0, None), (7.0, 10.0, 2, 9.5)]
        """
        return cast(Out, Histogram(column, bins, method, levels).build_report(self._get_source("histogram")))

    def plot_histogram(
        self, column: str, bins: int = 10, method: HistogramMethod = "width", *, levels: int = 1, by: str | None = None
    ) -> Any:
        """Draw `histogram` as an Altair chart with a panel for each level. Executes eagerly.

        Where bins differ in width, a bar's area shows its count, and very wide bins are shortened by a
        logarithmic axis. Needs the `plot` extra.

        Parameters
        ----------
        column, bins, method, levels
            As for `histogram`.
        by
            A column of at most 20 classes. Each gets a panel, with the same bins.

        Examples
        --------
        >>> pl.DataFrame({"x": [1, 2, 3, 4, 9, 10]}).dm.plot_histogram("x", 3).save("histogram.html")
        """
        table = Histogram(column, bins, method, levels).compute_table(self._get_source("histogram"), by)
        return build_histogram_chart(table, column, by, equal_widths=method == "width")


class DiscretizationExpressions(ExpressionMethods):
    def bin_equal_width(
        self, bins: int = 10, *, output: BinOutput = "index", labels: Sequence[str] | None = None
    ) -> pl.Expr:
        """Divide the range of a column into bins of equal width.

        See `frame.dm.bin_equal_width` for the options. To transform new data, use a `Recipe`.
        Intervals are String here, so sort by the index.

        Examples
        --------
        >>> frame = pl.DataFrame({"x": [1, 2, 3, 4, 9, 10]})
        >>> frame.select(pl.col("x").dm.bin_equal_width(3, output="interval"))["x"].to_list()
        ['(-inf, 4]', '(-inf, 4]', '(-inf, 4]', '(-inf, 4]', '(7, inf)', '(7, inf)']
        """
        return BinEqualWidth(bins=bins, output=output, labels=labels).apply_to_expression(self._expr)

    def bin_equal_depth(
        self, bins: int = 10, *, output: BinOutput = "index", labels: Sequence[str] | None = None
    ) -> pl.Expr:
        """Divide a column into bins with equal row counts (equal-frequency binning).

        See `frame.dm.bin_equal_depth` for the options. To transform new data, use a `Recipe`.
        Intervals are String here, so sort by the index.

        Examples
        --------
        >>> frame = pl.DataFrame({"x": [1, 2, 3, 4, 9, 10]})
        >>> frame.select(pl.col("x").dm.bin_equal_depth(3, labels=["lo", "mid", "hi"]))["x"].to_list()
        ['lo', 'lo', 'mid', 'mid', 'hi', 'hi']
        """
        return BinEqualDepth(bins=bins, output=output, labels=labels).apply_to_expression(self._expr)

    def bin_optimal(
        self, bins: int = 10, *, output: BinOutput = "index", labels: Sequence[str] | None = None
    ) -> pl.Expr:
        """Divide a column into the bins that minimize squared error (exact one-dimensional k-means).

        See `frame.dm.bin_optimal` for the options. To transform new data, use a `Recipe`.
        Intervals are String here, so sort by the index.

        Examples
        --------
        >>> frame = pl.DataFrame({"x": [1, 2, 3, 4, 9, 10]})
        >>> frame.select(pl.col("x").dm.bin_optimal(2, output="mean"))["x"].to_list()
        [2.5, 2.5, 2.5, 2.5, 9.5, 9.5]
        """
        return BinOptimal(bins=bins, output=output, labels=labels).apply_to_expression(self._expr)

    def bin_natural(self, *, levels: int = 1, output: BinOutput = "index") -> pl.Expr:
        """Bin a column at round numbers by the 3-4-5 rule.

        See `frame.dm.bin_natural` for the options. To transform new data, use a `Recipe`.
        Intervals are String here, so sort by the index.

        Examples
        --------
        >>> frame = pl.DataFrame({"x": [3, 14, 27]})
        >>> frame.select(pl.col("x").dm.bin_natural(output="interval"))["x"].to_list()
        ['(-inf, 10]', '(10, 20]', '(20, inf)']
        """
        return BinNatural(levels=levels, output=output).apply_to_expression(self._expr)

    def entropy_split(
        self,
        target: str | pl.Expr,
        *,
        stop: StopRule | None = None,
        min_gain: float | None = None,
        monotonic: bool = False,
        output: BinOutput = "index",
    ) -> pl.Expr:
        """Bin a column to maximize information gain, by Fayyad and Irani's method (MDLP).

        See `frame.dm.entropy_split` for the options. To transform new data, use a `Recipe`.
        Intervals are String here, so sort by the index.

        Examples
        --------
        >>> frame = pl.DataFrame({"x": [1, 2, 3, 4, 9, 10], "y": list("aaabbb")})
        >>> frame.select(pl.col("x").dm.entropy_split("y"))["x"].to_list()
        [0, 0, 0, 1, 1, 1]
        """
        return EntropySplit(
            target=target, stop=stop, min_gain=min_gain, monotonic=monotonic, output=output
        ).apply_to_expression(self._expr)
