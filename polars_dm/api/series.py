"""Change and deviation detection."""

from typing import Any, cast

from polars_dm.api.base import ReportMethods
from polars_dm.core.columns import Columns
from polars_dm.mining.series.changes import ChangeCost, ChangeDetector
from polars_dm.mining.series.chart_data import Intervals, build_series_panels
from polars_dm.mining.series.deviations import DeviationDetector
from polars_dm.mining.series.ordered_series import SeriesQuery
from polars_dm.plot.series import build_series_chart


class SeriesReports[Out](ReportMethods[Out]):
    def detect_changes(
        self,
        columns: Columns,
        order_by: str | None = None,
        *,
        by: Columns = None,
        cost: ChangeCost = "mean",
        penalty: float | None = None,
        n_changes: int | None = None,
        min_size: int = 2,
    ) -> Out:
        """Split a series into segments at its change points. The result is the exact optimum.

        Each row is a segment: the `by` columns, `start` and `end` (row indices in the ordered group, `end`
        exclusive), `<order_by>_min`, `<order_by>_max` and `<column>_mean`. `"mean_variance"` adds `<column>_std`.
        Missing and infinite values are ignored. Collecting a lazy result holds the selected columns in memory.

        Parameters
        ----------
        columns
            Numeric or Boolean columns, as a name, a list or a selector. They share their change points.
        order_by
            The column that orders the rows. `None`, and equal values, keep the row order.
        by
            The columns whose groups are separate series.
        cost
            What may change: `"mean"`, or `"mean_variance"` for the mean, the variance or both.
        penalty
            The cost of a change, for standardized values. A larger one gives fewer changes. By default it is
            estimated from the variance and autocorrelation of the noise.
        n_changes
            The exact number of changes in each series, instead of a penalty.
        min_size
            The minimum number of rows with a value in a segment.

        Examples
        --------
        >>> frame = pl.DataFrame({"year": range(2001, 2011), "sales": [4, 5, 6, 5, 5, 21, 19, 20, 21, 19]})
        >>> frame.dm.detect_changes("sales", "year").rows()
        [(0, 5, 2001, 2005, 5.0), (5, 10, 2006, 2010, 20.0)]
        """
        detector = ChangeDetector(cost, penalty, n_changes, min_size)
        query = SeriesQuery.resolve(self._get_source("detect_changes"), columns, order_by, by)
        return cast(Out, detector.detect_changes(query))

    def detect_deviations(
        self,
        column: str,
        order_by: str | None = None,
        *,
        by: Columns = None,
        penalty: float | None = None,
        min_size: int = 1,
        max_size: int = 1000,
    ) -> Out:
        """Find the single rows and the intervals whose mean deviates from the series' median (CAPA).

        Each row is a deviation: the `by` columns, `start` and `end` (row indices in the ordered group, `end`
        exclusive), `<order_by>_min`, `<order_by>_max`, `mean` and `score`. The score is the interval's size times
        its squared mean, in robust standard deviations from the median. Missing values are ignored.

        Parameters
        ----------
        column
            A numeric or Boolean column.
        order_by, by
            As for `detect_changes`.
        penalty
            The score that a deviation must exceed. The default is about 3 ln(rows) for one row, and increases
            with the interval's size if the series is autocorrelated.
        min_size, max_size
            The minimum and maximum number of rows with a value in a deviation.

        Examples
        --------
        >>> frame = pl.DataFrame({"load": [4, 5, 6, 5, 40, 4, 6, 5, 4, 6]})
        >>> frame.dm.detect_deviations("load").select("start", "end", "mean").rows()
        [(4, 5, 40.0)]
        """
        detector = DeviationDetector(penalty, min_size, max_size)
        query = SeriesQuery.resolve(self._get_source("detect_deviations"), column, order_by, by)
        return cast(Out, detector.detect_deviations(query))

    def plot_series(
        self,
        columns: Columns,
        order_by: str | None = None,
        *,
        by: Columns = None,
        changes: Intervals = None,
        deviations: Intervals = None,
    ) -> Any:
        """Draw a series with its segments and deviations as an Altair chart. Executes eagerly.

        Each group and column has a panel, up to 24. A long series is drawn by the extremes of 1,000 buckets.
        Needs the `plot` extra.

        Parameters
        ----------
        columns, order_by, by
            As for `detect_changes`.
        changes, deviations
            Results of `detect_changes` and `detect_deviations` for the same rows, `order_by` and `by`.

        Examples
        --------
        >>> frame = pl.DataFrame({"sales": [4, 5, 6, 5, 5, 21, 19, 20, 21, 19]})
        >>> frame.dm.plot_series("sales", changes=frame.dm.detect_changes("sales")).save("sales.html")
        """
        query = SeriesQuery.resolve(self._get_source("plot_series"), columns, order_by, by)
        return build_series_chart(build_series_panels(query, changes, deviations))
