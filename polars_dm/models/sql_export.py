"""`to_sql` for every model."""

from collections.abc import Collection, Mapping
from typing import Any

from polars_dm.core.errors import ExportError
from polars_dm.core.validation import check_boolean
from polars_dm.models.preparation import InlinePreparation
from polars_dm.sql.dialect import DialectName
from polars_dm.sql.prediction import build_prediction_sql


class SqlExportable:
    """The part of `Model` that exports it."""

    def to_sql(
        self,
        table: str | None = None,
        *,
        dialect: DialectName = "duckdb",
        proba: bool = False,
        threshold: Mapping[Any, float] | None = None,
        prepared: bool = False,
    ) -> str:
        """The prediction as one SQL expression or, with `table`, as a `SELECT`. kNN raises `ExportError`.

        Parameters
        ----------
        table, dialect, proba, threshold
            As in `Pipeline.to_sql`. `proba` needs a `table`.
        prepared
            Confirm that the table holds the output of the steps that the model was fitted after. Otherwise
            such a model raises `ExportError`, since it would misread raw columns: call `Pipeline.to_sql`.

        Examples
        --------
        >>> import duckdb
        >>> rows = pl.DataFrame({"x": [1, 2, 8, 9], "y": ["a", "a", "b", "b"]})
        >>> expression = rows.dm.bayes_fit("y").to_sql()
        >>> duckdb.sql(f"SELECT x FROM rows WHERE {expression} = 'b' ORDER BY x").fetchall()
        [(8,), (9,)]
        """
        self._check_raw_inputs(prepared)
        return build_prediction_sql((), self, table, dialect, proba, threshold)

    def _get_tag(self: Any) -> str:
        """The tag of this model, or of the one that it wraps."""
        return getattr(self, "_tag", None) or self.model._get_tag()

    def _check_raw_inputs(self: Any, prepared: bool) -> None:
        check_boolean("to_sql", "prepared", prepared)
        if prepared:
            return
        check_no_inline_steps(self.preparation, [self.target])
        if steps := self.preceding_steps:
            raise ExportError(
                f"to_sql: this model reads the output of its pipeline's steps ({', '.join(steps)}), and would misread "
                "raw columns. Call pipeline.to_sql(table), or pass prepared=True for a table of transformed rows."
            )


def check_no_inline_steps(preparation: InlinePreparation | None, labels: Collection[str | None]) -> None:
    """Raise if a column other than the `labels` was scaled or binned inline, which the SQL cannot repeat."""
    if preparation and (names := [feature.name for feature in preparation.columns if feature.name not in labels]):
        raise ExportError(
            f"to_sql: column {names[0]!r} was scaled or binned inline before the fit, so raw values would be misread. "
            f"Pass prepared=True for a table of prepared rows, or fit the steps with the model: {preparation.recipe}"
        )
