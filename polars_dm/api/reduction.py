"""Methods that reduce a frame's columns, rows or bytes."""

from typing import cast

from polars_dm.api.base import ReportMethods, StepMethods
from polars_dm.core.columns import Columns
from polars_dm.models.features import Task
from polars_dm.preprocess.reduction.compact import Compact
from polars_dm.preprocess.reduction.pca import Pca
from polars_dm.preprocess.reduction.ranking import Score, rank_features
from polars_dm.preprocess.reduction.sample import Sample, SamplingOptions
from polars_dm.preprocess.reduction.selection import Method, SelectFeatures


class ReductionSteps[Out](StepMethods[Out]):
    def select_features(
        self,
        target: str,
        features: Columns = None,
        *,
        method: Method = "combined",
        k: int | None = None,
        score: Score = "gain",
        task: Task | None = None,
        exclude: Columns = None,
        nominal: Columns = None,
    ) -> Out:
        """Drop the features that do not help to predict the target.

        The stepwise searches test each feature for independence of the target, given those already selected.
        So neither a copy of a selected column nor an identifier is significant. A serial number (dense integers
        without duplicates) is a candidate only if no other feature is significant. Missing values form a
        level, and rows without a target are ignored. At least one feature stays.

        The columns depend on the data, so a LazyFrame is read at the call. "rank" streams, and the
        stepwise searches hold one to four bytes for each value. Select in a `Recipe` if you will evaluate
        a model, so that the held-out rows do not leak into the selection.

        Parameters
        ----------
        target
            The column to predict.
        features
            The candidates; by default every other column. Other columns are always kept.
        method
            "forward" adds the most useful feature at each step. "backward" starts from all (up to 200)
            and removes the least useful, and so can keep features that matter only in interaction. "combined"
            adds, and removes those that have become redundant. "rank" takes the best of `rank_features`,
            copies included, and "tree" those that a default tree splits on.
        k
            How many to keep ("tree": at most). By default, those that are significant.
        score
            What "rank" ranks by. Insignificant features come last regardless of their score.
        task
            "regress" for a numeric target. One of over 50 distinct integers needs an explicit task.
        exclude
            Columns that are not candidates.
        nominal
            Columns to treat as categories. Numeric strings in any other column raise `DtypeError`.

        Examples
        --------
        >>> frame = pl.DataFrame({"x": [0, 1] * 20, "noise": [0, 0, 1, 1] * 10, "y": ["a", "b"] * 20})
        >>> frame.with_columns(copy=1 - pl.col("x")).dm.select_features("y").columns
        ['x', 'y']
        """
        step = SelectFeatures(
            target=target,
            features=features,
            method=method,
            k=k,
            score=score,
            task=task,
            exclude=exclude,
            nominal=nominal,
        )
        return self._apply_step(step)

    def sample(
        self,
        n: int | None = None,
        *,
        fraction: float | None = None,
        with_replacement: bool = False,
        stratify: Columns = None,
        cluster: Columns = None,
        seed: int = 0,
    ) -> Out:
        """Draw a random sample of an exact size, keeping the rows in their order.

        The same seed and row order give the same rows under any chunking, engine or Polars version.
        A LazyFrame stays lazy: its query scans twice and streams, holding a byte a row and the sampled
        indices. In a `Recipe` only the training rows are sampled, once, and the sample is held in memory.

        Parameters
        ----------
        n, fraction
            The size, as one or the other. A fraction rounds to the nearest row.
        with_replacement
            Let a row be drawn again, so that the sample may be larger than the frame.
        stratify
            Columns whose values keep their fractions, each to within a row. Missing values form a stratum.
            A continuous column keeps the fraction of every quantile.
        cluster
            Columns whose values are drawn instead of rows, each with all its rows. The size then counts
            clusters, and the sample does not depend on row order. With `stratify`, a cluster counts toward
            its rarest stratum.
        seed
            Another seed gives another sample.

        Examples
        --------
        >>> frame = pl.DataFrame({"y": ["a"] * 15 + ["b"] * 5})
        >>> frame.dm.sample(fraction=0.2, stratify="y")["y"].to_list()
        ['a', 'a', 'a', 'b']
        """
        draw = SamplingOptions(n, fraction, with_replacement, seed)
        return self._apply_step(Sample(draw=draw, stratify=stratify, cluster=cluster))

    def pca(
        self, columns: Columns = None, components: int | float | None = None, *, scale: bool = False, prefix: str = "pc"
    ) -> Out:
        """Replace numeric columns by their principal components, `pc1`, `pc2` and so on.

        A row with a missing or infinite value has null components, so impute first; its other values
        still count towards the axes. Each axis has its largest weight positive. A `Recipe` fits in one
        streaming pass, and its fitted step (`pipeline.steps[i]`) has `variance_kept`, `components()` and
        `inverse(frame)`. A LazyFrame is buffered when collected, or read at the call if `components` is a
        fraction, since the columns then depend on the data.

        Parameters
        ----------
        columns
            Up to 5,000 numeric columns; by default all.
        components
            How many to keep, or the fraction of the variance to keep, between 0 and 1. By default all.
        scale
            Give each column unit variance first. Do so if their units differ.
        prefix
            The start of the components' names.

        Examples
        --------
        >>> frame = pl.DataFrame({"x": [0.0, 3.0, 6.0], "y": [0.0, 4.0, 8.0]})
        >>> frame.dm.pca(components=1)["pc1"].round(6).to_list()
        [-5.0, 0.0, 5.0]
        """
        return self._apply_step(Pca(columns=columns, components=components, scale=scale, prefix=prefix))

    def compact(self, columns: Columns = None) -> Out:
        """Give each column the smallest dtype that keeps every value.

        Integers, and floats that are all integers, take the narrowest integer type, and other floats take
        Float32 where that is exact. Strings become Categorical if they have at most 65,536 values and at
        most one for every two rows. The dtypes depend on the data, so a LazyFrame is read at the call, in
        streaming passes. A `Pipeline` raises an error rather than change a new value that does not fit.
        Polars' own arithmetic wraps around in narrow integers, so compact last, for storage.

        Parameters
        ----------
        columns
            By default every integer, float and String column. Numeric strings are unchanged
            unless they are named.

        Examples
        --------
        >>> frame = pl.DataFrame({"n": [1, 200], "x": [0.5, 1.5], "y": [0.1, 0.2], "s": ["a", "a"]})
        >>> frame.dm.compact().dtypes
        [UInt8, Float32, Float64, Categorical]
        """
        return self._apply_step(Compact(columns))


class ReductionReports[Out](ReportMethods[Out]):
    def rank_features(
        self,
        target: str,
        features: Columns = None,
        *,
        score: Score = "gain",
        task: Task | None = None,
        exclude: Columns = None,
        nominal: Columns = None,
    ) -> Out:
        """Score each feature on its own against the target, the best first.

        The result has `feature`, its number of `levels`, `gain` in bits, `gain_ratio`, `chi2` and the
        `p_value` of that, or of the deviance if a class is rare. Continuous columns are first binned by
        `entropy_split`, which makes their p-values too small; without a split, eight equal-depth bins
        are used if they are significant at 1%. Missing values form a level, and rows without a target are ignored.
        An identifier has the highest gain, but an insignificant p-value. A LazyFrame stays lazy, and only
        counts are held in memory.

        Parameters
        ----------
        target
            The column to predict.
        features
            By default every other column.
        score
            "gain", "gain_ratio" or "chi2": what to sort by. Ties keep the columns' order.
        task
            "regress" bins a numeric target into eight equal-depth classes.
        exclude
            Columns to leave out.
        nominal
            Columns to treat as categories. Numeric strings in any other column raise `DtypeError`.

        Examples
        --------
        >>> frame = pl.DataFrame({"a": list("xyxy"), "b": list("ppqq"), "y": [0, 0, 1, 1]})
        >>> frame.dm.rank_features("y").select("feature", "gain", "chi2").rows()
        [('b', 1.0, 4.0), ('a', 0.0, 0.0)]
        """
        source = self._get_source("rank_features")
        return cast(
            Out, rank_features(source, target, features, score=score, task=task, exclude=exclude, nominal=nominal)
        )
