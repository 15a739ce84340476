"""Matching and merging tables, and finding redundant columns."""

from collections.abc import Mapping
from typing import Any, cast

from polars_dm.api.base import ReportMethods, StepMethods
from polars_dm.core.columns import Columns
from polars_dm.core.lineage import attach_lineage, get_lineage
from polars_dm.preprocess.integration.integrate import SchemaMatch, integrate_tables
from polars_dm.preprocess.integration.matching import MatchKey, match_schema
from polars_dm.preprocess.integration.merging import Resolution
from polars_dm.preprocess.integration.redundancy import DropRedundant, report_redundancy


class IntegrationSteps[Out](StepMethods[Out]):
    def drop_redundant(
        self, columns: Columns = None, *, threshold: float = 0.95, target: str | None = None, nominal: Columns = None
    ) -> Out:
        """Drop each column that is constant, repeats an earlier one, or is a linear function of earlier ones.

        The first of two similar columns is kept. A column replaces only what it determines: a city its
        country, but not the reverse. An identifier replaces no attribute, and a mostly missing column no
        complete one. The relation must also hold without extreme values, shared sentinels and rare levels.

        The result's columns depend on the data, so a LazyFrame is read at the call. Memory and limits
        are those of `redundancy`. `Pipeline.summary` gives the reason for each dropped column.

        Parameters
        ----------
        columns
            The columns to compare, in order of priority. By default, all.
        threshold
            The strength, from 0 to 1, at which one column repeats another.
        target
            A label, which is never dropped and causes no drop. A `Recipe` knows its model's target.
        nominal
            Numeric columns that hold codes.

        Examples
        --------
        >>> frame = pl.DataFrame({"cm": [160, 185, 172], "inches": [63.0, 72.8, 67.7], "age": [30, 35, 61]})
        >>> frame.dm.drop_redundant().columns
        ['cm', 'age']
        """
        return self._apply_step(DropRedundant(columns=columns, threshold=threshold, target=target, nominal=nominal))


class IntegrationReports[Out](ReportMethods[Out]):
    def match_schema(self, other: Any, *, key: MatchKey = None, min_score: float = 0.5) -> Out:
        """Suggest which columns of `other` hold the same attributes as this frame's, for `integrate`.

        Names are compared token by token, allowing for abbreviations and units, and values on a sample of
        1,000. Each column is in at most one pair. Memory holds the columns' distinct values, and the
        limit is 40,000 pairs of columns.

        Parameters
        ----------
        other
            The other table.
        key
            The columns that identify an entity, or a mapping from each to its name in `other`.
            Values are then compared entity by entity, which is far stronger evidence and reveals units.
        min_score
            The lowest score, from 0 to 1, that is listed.

        Returns
        -------
        DataFrame or LazyFrame
            The best pair first: `column`, `other_column`, `score`, and its parts `name_score` and
            `value_score`. Where a key shows that `column = scale * other_column + offset`, those two are
            set, and `tolerance` is the difference that rounding explains.

        Examples
        --------
        >>> left = pl.DataFrame({"cust-id": [1, 2, 3], "temp_c": [0.0, 20.0, 35.0]})
        >>> right = pl.DataFrame({"Temp (F)": [95.0, 32.0, 68.0], "Cust #": [3, 1, 2]})
        >>> match = left.dm.match_schema(right, key="cust-id")
        >>> match.select("column", "other_column", pl.col("scale", "offset").round(3)).rows()
        [('cust-id', 'Cust #', None, None), ('temp_c', 'Temp (F)', 0.556, -17.778)]
        """
        return cast(Out, match_schema(self._get_source("match_schema"), other, key, min_score))

    def integrate(
        self,
        other: Any,
        on: Columns,
        *,
        match: SchemaMatch = None,
        resolve: Resolution | Mapping[str, Resolution] = "left",
        order_by: str | None = None,
        name: str | None = "merged",
    ) -> Out:
        """Merge this table and `other` into one with a row for each entity.

        Every record counts towards exactly one row, and one with a missing key is its own entity. This
        frame's entities come first, in order of appearance. A missing value never overrides a present
        one. Both tables are held in memory.

        Parameters
        ----------
        other
            The other table. Columns with the same name are the same attribute.
        on
            The columns of this frame that identify an entity.
        match
            A reviewed result of `match_schema`, which renames and converts the columns of `other`, or a
            mapping from this frame's column names to those in `other`.
        resolve
            The conflict resolution rule, or a mapping from a column to its rule: `"left"` (this frame),
            `"right"`, `"latest"`, `"mode"`, `"mean"` (numeric columns), `"min"`, `"max"` or `"error"`.
            Other columns use `"left"`. The smallest value breaks ties.
        order_by
            The column that orders the records, for `"latest"`. Strings must sort chronologically, as ISO dates do.
        name
            The prefix of three added columns: `merged_left` and `merged_right` count the entity's records
            in each table, and `merged_conflicts` lists the columns on which they disagreed. `None` omits
            them.

        Examples
        --------
        >>> left = pl.DataFrame({"id": [1, 2], "city": ["Oslo", None]})
        >>> right = pl.DataFrame({"Cust #": [1, 2, 3], "city": ["Bergen", "Rome", "Lima"]})
        >>> left.dm.integrate(right, "id", match={"id": "Cust #"}).rows()
        [(1, 'Oslo', 1, 1, ['city']), (2, 'Rome', 1, 1, []), (3, 'Lima', 0, 1, [])]
        """
        merged, renames = integrate_tables(self._get_source("integrate"), other, on, match, resolve, order_by, name)
        return cast(Out, attach_lineage(merged, self._get_lineage().add_table(get_lineage(other), renames)))

    def redundancy(self, columns: Columns = None, *, nominal: Columns = None) -> Out:
        """Measure the association of each pair of columns, and find exact linear relations.

        A pair is measured on the rows where both have a finite value, and is omitted if either is
        constant. So is a nominal column with more than 10,000 levels. The passes stream; memory grows
        with the number of pairs, and the limits are 5,000 continuous and 200 nominal columns.

        Parameters
        ----------
        columns
            The columns to compare. By default, all.
        nominal
            Numeric columns that hold codes.

        Returns
        -------
        DataFrame or LazyFrame
            The strongest first: `column`, `other_column`, `measure`, `strength` from 0 to 1, `statistic`,
            `p_value`, the `rows` used, and `equation`. The measure is `"pearson"` for two continuous
            columns (the statistic is r), `"cramers_v"` for two nominal ones (chi-squared),
            `"correlation_ratio"` for one of each (eta), or `"linear"` for a column that `equation` gives
            from earlier ones.

        Examples
        --------
        >>> frame = pl.DataFrame({"net": [10, 20, 15, 40, 5, 9], "tax": [3, 1, 4, 1, 5, 9]})
        >>> report = frame.with_columns(gross=pl.col("net") + pl.col("tax")).dm.redundancy()
        >>> report.select("measure", pl.col("strength").round(2), "equation").head(2).rows()
        [('linear', 1.0, 'gross = net + tax'), ('pearson', 0.98, None)]
        """
        return cast(Out, report_redundancy(self._get_source("redundancy"), columns, nominal))
