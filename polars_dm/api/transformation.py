"""Encoding, deriving and generalizing columns."""

from collections.abc import Mapping
from typing import cast

from polars_dm.api.base import ReportMethods, StepMethods
from polars_dm.core.columns import Columns
from polars_dm.preprocess.transformation.cube import Measures, compute_cube
from polars_dm.preprocess.transformation.derive import Derive
from polars_dm.preprocess.transformation.generalize import AmbiguityPolicy, ConceptHierarchy, Generalize
from polars_dm.preprocess.transformation.hierarchy import (
    OTHER_LABEL,
    Hierarchy,
    LevelOrder,
    ValueGroups,
    find_hierarchy,
)
from polars_dm.preprocess.transformation.one_hot import OneHot


class TransformationSteps[Out](StepMethods[Out]):
    def one_hot(self, columns: Columns = None, *, drop_first: bool = False) -> Out:
        """Replace each column by a UInt8 indicator for each of its values, named `<column>_<value>`.

        Values are in sort order, and an Enum has all its declared ones. A missing value is null in every
        indicator, and a value unseen in training is 0 in all. The columns depend on the data, so a
        LazyFrame is read eagerly, in one streaming pass. Use a `Recipe` for new data.

        Parameters
        ----------
        columns
            By default every String, Categorical, Enum and Boolean column. Integer columns and numeric
            strings are encoded only if named. A column may have up to 1,000 values.
        drop_first
            Omit the first value's indicator, as a linear model with an intercept needs.

        Examples
        --------
        >>> pl.DataFrame({"size": ["S", "L", None]}).dm.one_hot().to_dicts()
        [{'size_L': 0, 'size_S': 1}, {'size_L': 1, 'size_S': 0}, {'size_L': None, 'size_S': None}]
        """
        return self._apply_step(OneHot(columns=columns, drop_first=drop_first))

    def derive(self, /, **formulas: str) -> Out:
        """Add or replace columns by SQL expressions, which a `Pipeline` can save.

        A formula is elementwise, so it streams: aggregates, windows, subqueries, random numbers and the
        current time raise `OptionError`. NaN reads as null, and numeric columns and literals as Int64 or
        Float64. Integer overflow is an error, and `/` is true division. In a `Recipe`, a formula may define
        the target; columns computed from the target, and those it is computed from, cannot be features.

        Parameters
        ----------
        **formulas
            For each new column, an expression in Polars' SQL. It may read the columns derived before it.
            Strings go in single quotes, and special column names in double quotes.

        Examples
        --------
        >>> frame = pl.DataFrame({"width": [2, 3], "height": [4, 5]})
        >>> frame.dm.derive(area="width * height", size="CASE WHEN area > 10 THEN 'L' ELSE 'S' END").rows()
        [(2, 4, 8, 'S'), (3, 5, 15, 'L')]
        """
        return self._apply_step(Derive(formulas))

    def generalize(
        self,
        columns: Columns,
        hierarchy: ConceptHierarchy,
        *,
        to: str | None = None,
        other: str = OTHER_LABEL,
        ambiguous: AmbiguityPolicy = "error",
        suffix: str | None = None,
    ) -> Out:
        """Replace values by the concepts above them, such as a city by its country or an age by "young".

        Missing values stay missing. Nothing is learned from the frame, so the step streams.

        Parameters
        ----------
        columns
            With a `Hierarchy`, a column's level is the one with its name, or else the finest.
        hierarchy
            The result of `dm.hierarchy`, or a mapping from each label to a list of values: both give a
            String column. For numeric and temporal columns, a mapping from each label to its upper bound,
            inclusive and ascending, with `None` for the last: this gives an ordered Enum.
        to
            The level of a `Hierarchy` to map to. By default, the next coarser one.
        other
            The label for values that are absent from the hierarchy.
        ambiguous
            A value with two parents is an `"error"`, or with `"commonest"` takes the most frequent one (in a
            mapping, the first).
        suffix
            Keep the column, and add the result under its name and this suffix.

        Examples
        --------
        >>> frame = pl.DataFrame({"age": [35, 36, 70], "city": ["Banff", "Laval", "Paris"]})
        >>> frame = frame.dm.generalize("age", {"young": 35, "middle-aged": 60, "senior": None})
        >>> frame.dm.generalize("city", {"Canada": ["Banff", "Laval"]}).rows()
        [('young', 'Canada'), ('middle-aged', 'Canada'), ('senior', 'other')]
        """
        step = Generalize(columns=columns, hierarchy=hierarchy, to=to, other=other, ambiguous=ambiguous, suffix=suffix)
        return self._apply_step(step)


class TransformationReports[Out](ReportMethods[Out]):
    def hierarchy(
        self,
        columns: Columns = None,
        *,
        order: LevelOrder | None = None,
        groups: Mapping[str, ValueGroups] | None = None,
    ) -> Hierarchy:
        """Arrange columns from the finest to the coarsest, and find each value's parent.

        The data is read eagerly, in one streaming pass that holds the distinct combinations. The
        result has `levels`, `paths` and `conflicts()`, and is an input to `generalize`. A missing value is
        never a parent.

        Parameters
        ----------
        columns
            The levels: by default those in `order`, or else every String, Categorical, Enum and Boolean
            column. A column with more distinct values is finer, unless `order` says otherwise.
        order
            Names from fine to coarse: all of them, some, or several such lists for a partial order.
        groups
            Further levels on top, each as `name: {label: [values of the level below]}`. Values that are
            not listed go under "other".

        Examples
        --------
        >>> frame = pl.DataFrame({"province": ["AB", "AB", "QC"], "city": ["Banff", "Jasper", "Laval"]})
        >>> locations = frame.dm.hierarchy(groups={"region": {"west": ["AB", "BC"], "east": ["QC"]}})
        >>> locations
        Hierarchy(city (3) < province (3) < region (2))
        >>> frame.dm.generalize("city", locations, to="region")["city"].to_list()
        ['west', 'west', 'east']
        """
        return find_hierarchy(self._get_source("hierarchy"), columns, order, groups)

    def cube(self, dimensions: Columns, measures: Measures = None, *, rollup: bool = False) -> Out:
        """Aggregate by every combination of the dimensions, as SQL's `GROUP BY CUBE` does.

        The result has the dimensions, a Boolean `<dimension>_all` for each, `rows`, and a
        `<column>_<aggregate>` for each measure. Where a row totals over a dimension, that is null and its
        `_all` is true; a missing value is null with `_all` false. Rows are sorted, with totals after their
        parts. A LazyFrame stays lazy; the data is scanned once and only the cube is held in memory.

        Parameters
        ----------
        dimensions
            Up to 12 columns, or 64 for a roll-up. A result that could exceed 50 million rows raises
            `LimitError`.
        measures
            Columns to sum (by default every other numeric one), or a mapping from a column to one or
            more of "sum", "mean", "min", "max" and "count". Missing values are skipped, and a cell with
            no value has null.
        rollup
            Total only from the last dimension to the first, as `GROUP BY ROLLUP` does.

        Examples
        --------
        >>> frame = pl.DataFrame({"item": ["tv", "tv", None], "sales": [5, 7, 1]})
        >>> frame.dm.cube("item", "sales").rows()  # item, item_all, rows, sales_sum
        [('tv', False, 2, 12), (None, False, 1, 1), (None, True, 3, 13)]
        """
        return cast(Out, compute_cube(self._get_source("cube"), dimensions, measures, rollup))
