"""Principal components from streamed moments."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import polars as pl

from polars_dm.core.arrays import TIE_TOLERANCE, Floats
from polars_dm.core.columns import Columns, Schema, check_names_available, col, make_temporary_prefix
from polars_dm.core.conditions import Condition
from polars_dm.core.deferred import defer_fit_transform
from polars_dm.core.dtypes import NUMERIC
from polars_dm.core.errors import ColumnError, OptionError
from polars_dm.core.expressions import ExpressionBuilder
from polars_dm.core.lineage import Derivation
from polars_dm.core.parallel import limit_blas_threads, parallel_map, split_range
from polars_dm.core.schema import Field, validate_and_cast_columns
from polars_dm.core.serialization import check_invariant
from polars_dm.core.source import FrameSource, Source, as_source
from polars_dm.core.step import FittedStep, Step, SummaryRow
from polars_dm.core.typed_column import TypedColumn
from polars_dm.core.validation import check_boolean, check_integer, check_number, check_string
from polars_dm.models.linear_scores import build_dot_products
from polars_dm.plot.variance import build_variance_chart
from polars_dm.preprocess.column_selection import annotate_condition, select_input_fields, substitute_columns
from polars_dm.stats.aggregation import name_expressions
from polars_dm.stats.centering import compute_origins
from polars_dm.stats.covariance import compute_co_moments

_OPERATION = "pca"
_BLOCK_VALUES = 2**17


@dataclass(frozen=True, kw_only=True)
class Pca(Step):
    operation = _OPERATION

    columns: Columns
    components: int | float | None
    scale: bool
    prefix: str

    def __post_init__(self) -> None:
        check_boolean(_OPERATION, "scale", self.scale)
        check_string(_OPERATION, "prefix", self.prefix)
        if self._is_variance_fraction:
            check_number(_OPERATION, "components, as a fraction of variance,", self.components, 0, 1, exclusive=True)
        elif self.components is not None:
            check_integer(_OPERATION, "components", self.components, 1)

    @property
    def _is_variance_fraction(self) -> bool:
        return not isinstance(self.components, Integral | None)

    def _select_fields(self, schema: Schema, reserved: Collection[str]) -> tuple[Field, ...]:
        fields = select_input_fields(_OPERATION, schema, self.columns, NUMERIC, reserved)
        if not fields:
            raise ColumnError(f"{_OPERATION}: columns={self.columns!r} selects no numeric column.")
        if (self.components or 0) > len(fields):
            raise OptionError(f"{_OPERATION}: components={self.components} exceeds the {len(fields)} columns.")
        return fields

    def trace_columns(self, before: Schema, after: Schema, reserved: Collection[str]) -> dict[str, Derivation]:
        inputs = tuple(field.name for field in self._select_fields(before, reserved))
        unchanged = before.keys() - set(inputs)
        return {name: Derivation(inputs) for name in after if name not in unchanged}

    def apply_inline(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        if self._is_variance_fraction:
            return super().apply_inline(frame)
        schema = as_source(_OPERATION, frame).schema
        fields = self._select_fields(schema, ())
        names = _make_component_names(self.prefix, int(self.components or len(fields)))
        placeholders = dict.fromkeys(names, pl.lit(None, pl.Float64))
        result = frame.select(_replace_columns(_OPERATION, schema, fields, placeholders))
        return defer_fit_transform(self, frame, result.collect_schema())

    def fit_transform(self, source: Source) -> Source:
        if (frame := source.materialized_frame) is None:
            return super().fit_transform(source)
        return FrameSource(self.fit(source, ())._transform_in_memory(frame))

    def fit(self, source: Source, reserved: Collection[str]) -> Projection:
        fields = self._select_fields(source.schema, reserved)
        columns = [TypedColumn.from_schema(source.schema, field.name) for field in fields]
        origins = tuple(compute_origins(source, columns))
        moments = compute_co_moments(source, list(map(_to_float, columns, origins, strict=True)))
        scatter = moments.compute_scatter_matrix()
        covariance = scatter / max(moments.row_count - 1, 1)
        stds = np.sqrt(scatter.diagonal().clip(0) / max(moments.row_count, 1))
        scales = np.where(self.scale & (stds > 0), stds, 1.0)
        variances, axes = _compute_principal_axes(covariance / scales / scales[:, None])
        component_count = int(self.components or len(fields))
        if self._is_variance_fraction and self.components:
            min_variance = self.components * variances.sum() * (1 - TIE_TOLERANCE)
            component_count = int(np.searchsorted(np.cumsum(variances), min_variance)) + 1
        means = np.nan_to_num(moments.means)
        return Projection(fields, origins, means, scales, axes[:component_count], variances, self.prefix)


def _to_float(column: TypedColumn, origin: int = 0) -> pl.Expr:
    # `to_float` spends a pass on converting NaN to null, which PCA does not need.
    return column.to_float(origin) if origin else column.expr.cast(pl.Float64)


def _compute_principal_axes(covariance: Floats) -> tuple[Floats, Floats]:
    """Descending variances, and a row for each axis whose largest weight (the first on a tie) is positive."""
    variances, axes = np.linalg.eigh(covariance)
    variances, axes = variances[::-1].clip(0), axes.T[::-1]
    largest = (abs(axes) >= abs(axes).max(axis=1, keepdims=True) * (1 - TIE_TOLERANCE)).argmax(axis=1)
    return variances, axes * np.sign(axes[np.arange(len(axes)), largest])[:, None]


def _nullify_non_finite(values: Floats) -> pl.Series:
    is_finite = np.isfinite(values)
    return pl.Series(values) if is_finite.all() else pl.Series(values).set(pl.Series(~is_finite), None)


def _make_component_names(prefix: str, count: int) -> list[str]:
    return [f"{prefix}{number}" for number in range(1, count + 1)]


def _replace_columns(operation: str, schema: Schema, old: Sequence[Field], new: dict[str, pl.Expr]) -> list[pl.Expr]:
    """The columns of `schema`, with `new` replacing `old` at the position of its first."""
    names, outputs = [field.name for field in old], [value.alias(name) for name, value in new.items()]
    advice = "Rename that column, or choose another prefix."
    check_names_available(operation, schema.keys() - set(names), list(new), advice)
    return substitute_columns(schema, dict.fromkeys(names, ()) | {names[0]: outputs})


def _apply_linear_map(
    operation: str, frame: pl.LazyFrame, values: dict[Field, pl.Expr], weights: Floats, shifts: dict[str, float]
) -> pl.LazyFrame:
    """Replace the fields of `values` by `weights @ values + shifts`, named as `shifts`; null if not finite."""
    schema = frame.collect_schema()
    builder = ExpressionBuilder(make_temporary_prefix([*schema, *shifts]))
    products = zip(shifts.items(), build_dot_products(builder, list(values.values()), weights), strict=True)
    outputs = {name: product + shift if shift else product for (name, shift), product in products}
    frame = builder.build_frame(frame).select(_replace_columns(operation, schema, list(values), outputs))
    return frame.with_columns(pl.when(col(name).is_finite()).then(col(name)).alias(name) for name in outputs)


@dataclass(frozen=True, eq=False)
class Projection(FittedStep, tag=_OPERATION):
    """A fitted `pca`, as found in `Pipeline.steps`.

    Examples
    --------
    >>> frame = pl.DataFrame({"x": [1.0, 2.0, 3.0], "y": [2.0, 4.0, 6.0]})
    >>> round(pdm.Recipe().pca(components=1).fit(frame).steps[0].variance_kept, 6)
    1.0
    """

    fields: tuple[Field, ...]
    origins: tuple[int, ...]
    means: Floats
    """Relative to `origins`."""
    scales: Floats
    axes: Floats
    """Of shape (component_count, field_count)."""
    variances: Floats
    """Of all components, including the discarded ones."""
    prefix: str

    def __post_init__(self) -> None:
        width = len(self.fields)
        for name in ("origins", "means", "scales", "variances"):
            shape = np.shape(getattr(self, name))
            check_invariant(shape == (width,), f"pca: {name} has shape {shape}, but there are {width} fields")
        is_valid = self.axes.shape[1:] == (width,) and 1 <= len(self.axes) <= width
        check_invariant(is_valid, f"pca: axes has shape {self.axes.shape}, but there are {width} fields")
        for name, in_range in (
            ("means", True),
            ("axes", True),
            ("scales", self.scales > 0),
            ("variances", self.variances >= 0),
        ):
            invalid = getattr(self, name)[~(np.isfinite(getattr(self, name)) & in_range)]
            check_invariant(not len(invalid), f"pca: {name} contains the out-of-range value {invalid[:1].tolist()}")
        invalid = [field for field in self.fields if not field.dtype.is_numeric() and field.dtype != pl.Null]
        check_invariant(not invalid, f"pca: fields must be numeric, got {invalid}")

    def __dir__(self) -> list[str]:
        """Only the documented members: the others are saved fields and the interface of `FittedStep`."""
        return ["components", "inverse", "plot_variance", "variance_kept"]

    @property
    def _names(self) -> list[str]:
        return _make_component_names(self.prefix, len(self.axes))

    @property
    def variance_kept(self) -> float:
        """The fraction of the training variance that the components explain; 1 if there was none."""
        total = self.variances.sum()
        return float(self.variances[: len(self.axes)].sum() / total) if total else 1.0

    def components(self) -> pl.DataFrame:
        """Each component's `variance`, its fraction of the total (`share`), the cumulative `kept`, and its `weights`.

        Examples
        --------
        >>> frame = pl.DataFrame({"x": [-2.0, 2.0, 0.0, 0.0], "y": [0.0, 0.0, -1.0, 1.0]})
        >>> table = pdm.Recipe().pca().fit(frame).steps[0].components()
        >>> table.select("component", pl.col("share", "kept").round(2), "weights").rows()
        [('pc1', 0.8, 0.8, {'x': 1.0, 'y': 0.0}), ('pc2', 0.2, 1.0, {'x': 0.0, 'y': 1.0})]
        """
        variances = self.variances[: len(self.axes)]
        fractions = variances / (self.variances.sum() or 1)
        weights = pl.DataFrame(self.axes, [field.name for field in self.fields], orient="row")
        table = {"component": self._names, "variance": variances, "share": fractions, "kept": fractions.cumsum()}
        return pl.DataFrame(table | {"weights": weights.to_struct()})

    def plot_variance(self) -> Any:
        """Draw the variance of the first 60 components, kept or not, as an Altair chart. Needs the `plot` extra.

        Examples
        --------
        >>> frame = pl.DataFrame({"x": [-2.0, 2.0, 0.0, 0.0], "y": [0.0, 0.0, -1.0, 1.0]})
        >>> pdm.Recipe().pca(components=1).fit(frame).steps[0].plot_variance().save("variance.html")
        """
        return build_variance_chart(self.variances, len(self.axes))

    def inverse(self, frame: Any) -> Any:
        """Replace the components by the reconstructed columns, as Float64. Discarded variance is lost.

        Parameters
        ----------
        frame
            A frame with the component columns. A LazyFrame stays lazy, and its query streams.

        Examples
        --------
        >>> frame = pl.DataFrame({"x": [1.0, 2.0, 3.0], "y": [2.0, 4.0, 6.0]})
        >>> pipeline = pdm.Recipe().pca(components=1).fit(frame)
        >>> pipeline.steps[0].inverse(pipeline.transform(frame)).select(pl.all().round(6)).rows()
        [(1.0, 2.0), (2.0, 4.0), (3.0, 6.0)]
        """
        fields = [Field(name, pl.Float64(), "continuous") for name in self._names]
        centers = (self.means + np.array(self.origins, np.float64)).tolist()
        shifts = {field.name: center for field, center in zip(self.fields, centers, strict=True)}

        def reconstruct_columns(partition: pl.LazyFrame) -> pl.LazyFrame:
            columns = validate_and_cast_columns("inverse", partition, fields)
            values = dict(zip(fields, map(_to_float, columns), strict=True))
            return _apply_linear_map("inverse", partition, values, (self.axes * self.scales).T, shifts)

        return as_source("inverse", frame).pipe(reconstruct_columns).get_frame()

    def get_input_fields(self) -> Sequence[Field]:
        return self.fields

    def transform(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        columns = validate_and_cast_columns(_OPERATION, frame, self.fields)
        items = zip(self.fields, columns, self.origins, self.means.tolist(), strict=True)
        centered = {field: _to_float(column, origin) - mean for field, column, origin, mean in items}
        return _apply_linear_map(_OPERATION, frame, centered, self.axes / self.scales, dict.fromkeys(self._names, 0.0))

    def _transform_in_memory(self, frame: pl.DataFrame) -> pl.DataFrame:
        """`transform` of the training rows by matrix products, which is several times faster."""
        columns = [TypedColumn.from_schema(frame.schema, field.name) for field in self.fields]
        numbers = list(map(_to_float, columns, self.origins, strict=True))
        arrays = [column.to_numpy() for column in frame.select(**name_expressions("number", numbers)).fill_null(np.nan)]
        weights, products = self.axes / self.scales, np.empty((len(self.axes), frame.height))

        @np.errstate(invalid="ignore", over="ignore")
        def project_block(bounds: tuple[int, int]) -> None:
            rows = slice(*bounds)
            block = np.stack([values[rows] for values in arrays])
            block -= self.means[:, None]
            np.matmul(weights, block, out=products[:, rows])

        with limit_blas_threads():
            parallel_map(project_block, split_range(frame.height, max(_BLOCK_VALUES // len(arrays), 2_048)))
        outputs = {name: pl.lit(_nullify_non_finite(row)) for name, row in zip(self._names, products, strict=True)}
        return frame.select(_replace_columns(_OPERATION, frame.schema, self.fields, outputs))

    def invert_condition(self, condition: Condition) -> Condition:
        reuses_name = any(field.name == condition.field.name for field in self.fields)
        return annotate_condition(condition, "component") if reuses_name else condition

    def list_summary_rows(self) -> Iterable[SummaryRow]:
        yield SummaryRow(None, "variance kept", self.variance_kept)
        for name, variance, fraction in self.components().select("component", "variance", "share").iter_rows():
            yield SummaryRow(name, "variance", variance)
            yield SummaryRow(name, "share", fraction)
