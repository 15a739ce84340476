"""The inlier interval of a column as a native aggregate, for the expression form of `outliers`."""

from collections.abc import Callable
from functools import cache
from operator import or_

import polars as pl

from polars_dm.core.expressions import aggregate_list, bind_expressions
from polars_dm.core.typed_column import TypedColumn
from polars_dm.preprocess.outliers.intervals import (
    NORMAL_QUARTILE,
    InlierInterval,
    OutlierMethod,
    adjust_for_point_mass,
    unpack_interval,
)
from polars_dm.preprocess.outliers.point_masses import is_point_mass, may_have_point_mass
from polars_dm.stats.centering import build_origin_expression, compute_overflow_scale, subtract_origin

_ELEMENT = pl.element()


def apply_inline_interval(
    column: TypedColumn, method: OutlierMethod, build_output: Callable[[TypedColumn, InlierInterval], pl.Expr]
) -> pl.Expr:
    """`build_output` of `column` and of the interval from its own aggregates."""
    bound = TypedColumn(column.name, pl.field("value"), column.dtype)
    origin, origin_stage = build_origin_expression(bound), {}
    if isinstance(origin, pl.Expr):
        origin, origin_stage = pl.field("origin"), {"origin": origin}
    values = subtract_origin(bound, origin) if origin_stage else bound.to_finite_float()
    output = build_output(bound, InlierInterval(origin, *unpack_interval(pl.field("interval"))))
    interval_stage = {"interval": aggregate_list(values.drop_nulls(), _build_list_interval(method))}
    return bind_expressions({"value": column.expr}, origin_stage, interval_stage, result=output)


@cache
def _build_list_interval(method: OutlierMethod) -> pl.Expr:
    """The interval of the list `pl.element()` as a struct. Each stage processes one row per group."""
    values, searched, others, mass, distances = map(pl.field, ("values", "searched", "others", "mass", "distances"))
    # A value in over a third of the rows equals one of the terciles.
    terciles = {"lower": _ELEMENT.quantile(1 / 3, "lower"), "upper": _ELEMENT.quantile(2 / 3, "higher")}
    counts = {f"{name}_count": (searched - pl.field(name)).list.agg((_ELEMENT == 0).sum()) for name in terciles}
    lower_count, upper_count = map(pl.field, counts)
    most_frequent = pl.when(lower_count >= upper_count).then(pl.field("lower")).otherwise(pl.field("upper"))
    has_mass = is_point_mass(pl.max_horizontal(lower_count, upper_count), pl.field("value_count"))
    # Arithmetic is the only way to combine a list with another field that also works within groups.
    mass_mask = (searched - mass).list.eval(pl.when(_ELEMENT != 0).then(0.0))
    base_stages = _build_interval_stages(values, method, "base")
    remainder_stages = _build_interval_stages(others, method, "remainder")
    remainder_stages[0]["distances"] = (others - mass).list.eval(_ELEMENT.abs())
    remainder_stages[1] |= {
        "remainder_count": others.list.len(),
        "max_distance": distances.list.max(),
        "mean_distance": distances.list.agg((_ELEMENT / _ELEMENT.len()).sum()),
    }
    return bind_expressions(
        {"values": _ELEMENT},
        # The stages that read `searched` cost nothing where it is null.
        {"value_count": values.list.len(), "searched": pl.when(may_have_point_mass(values)).then(values)},
        {name: searched.list.agg(tercile) for name, tercile in terciles.items()},
        counts,
        {"mass": pl.when(has_mass).then(most_frequent), "searched": pl.when(has_mass).then(searched)},
        {"others": (searched + mass_mask).list.drop_nulls()},
        # The two intervals share stages, since planning time is superlinear in the stage count.
        *map(or_, base_stages, remainder_stages, strict=True),
        result=adjust_for_point_mass(pl.field, method),
    )


def _build_interval_stages(values: pl.Expr, method: OutlierMethod, name: str) -> list[dict[str, pl.Expr]]:
    """Two or more stages that write the unadjusted interval of the list `values` to the field `name`."""
    low, high, scaled = (pl.field(f"{name}_{field}") for field in ("low", "high", "scaled"))
    if method == "iqr":
        first, third = (values.list.agg(_ELEMENT.quantile(fraction, "linear")) for fraction in (0.25, 0.75))
        stages, scale = [{f"{name}_low": first, f"{name}_high": third}], high - low
    elif method == "mad":
        stages, high = [{f"{name}_low": values.list.median()}], low
        scale = (values - low).list.agg(_ELEMENT.abs().median()) / NORMAL_QUARTILE
    else:
        factor = pl.field(f"{name}_factor")
        stages = [
            {f"{name}_low": values.list.min(), f"{name}_high": values.list.max()},
            {f"{name}_factor": compute_overflow_scale(low, high)},
            {f"{name}_scaled": values * factor},
        ]
        scale = pl.when(low < high).then(scaled.list.std(ddof=0) / factor).otherwise(0.0)
        low = high = (scaled.list.mean() / factor).clip(low, high)
    return [*stages, {name: pl.struct(low=low, high=high, scale=scale)}]
