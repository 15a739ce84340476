"""Scaling of numeric columns."""

import polars as pl

from polars_dm.api.base import ExpressionMethods, StepMethods
from polars_dm.core.columns import Columns
from polars_dm.preprocess.transformation.scaling import Normalize, ScalingMethod


class ScalingSteps[Out](StepMethods[Out]):
    def normalize(
        self,
        columns: Columns = None,
        method: ScalingMethod = "minmax",
        *,
        range: tuple[float, float] = (0, 1),
        suffix: str | None = None,
    ) -> Out:
        """Scale numeric columns, with a Float64 result.

        Missing values stay missing and infinities infinite. A constant column becomes 0, or the start of
        `range`. New values are not clipped. A `Recipe` fits in one pass and constant memory; very large
        integers and extreme floats take a second pass.

        Parameters
        ----------
        columns
            A name, a list or a selector; `None` selects every numeric column.
        method
            `"minmax"` maps the minimum and maximum to the ends of `range`. `"zscore"` subtracts the
            mean and divides by the population standard deviation. `"decimal"` divides by the smallest
            power of ten that brings every magnitude below 1.
        range
            The target range of `"minmax"`.
        suffix
            If given, write the result to `<column><suffix>` instead of replacing the column.

        Examples
        --------
        >>> frame = pl.DataFrame({"x": [-986, 917]})
        >>> frame.dm.normalize("x", "minmax", range=(0, 10))["x"].to_list()
        [0.0, 10.0]
        >>> frame.dm.normalize("x", "decimal")["x"].to_list()
        [-0.986, 0.917]
        """
        return self._apply_step(Normalize(columns=columns, method=method, range=range, suffix=suffix))


class ScalingExpressions(ExpressionMethods):
    def normalize(self, method: ScalingMethod = "minmax", *, range: tuple[float, float] = (0, 1)) -> pl.Expr:
        """Scale numeric columns, with a Float64 result.

        See `frame.dm.normalize` for the options. To transform new data, use a `Recipe`.

        Examples
        --------
        >>> frame = pl.DataFrame({"x": [1, 3, 10, 30], "shop": ["a", "a", "b", "b"]})
        >>> frame.select(pl.col("x").dm.normalize("zscore").over("shop"))["x"].to_list()
        [-1.0, 1.0, -1.0, 1.0]
        """
        return Normalize(method=method, range=range).apply_to_expression(self._expr)
