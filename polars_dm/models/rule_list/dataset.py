"""The training rows as distinct combinations of bins, so that no result depends on row order or repetition."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_dm.core.arrays import Floats, Ints
from polars_dm.core.decimals import choose_thresholds
from polars_dm.core.expressions import lookup
from polars_dm.core.rescaling import Rescaling
from polars_dm.core.typed_column import TypedColumn
from polars_dm.models.features import Feature
from polars_dm.models.learners import TrainingSet
from polars_dm.models.rule_list.bins import build_bin_expression, get_last_bin
from polars_dm.models.rule_list.kernels import match_rows
from polars_dm.stats.binning.edges import compute_edges_between
from polars_dm.stats.binning.equal_depth import assign_equal_depth_bins

type Mask = NDArray[np.bool_]

MAX_BINS = 512

# Sums of multiples of this are exact, so rounding errors in the weights break no ties.
_WEIGHT_RESOLUTION = 2.0**-20


@dataclass(frozen=True, eq=False)
class BinnedRows:
    """Rows sorted by `labels`. Each stands for `counts` training rows, whose weights sum to `weights`."""

    bins: NDArray[Any]
    """Shape (rows, features)."""
    labels: Ints
    """The rank of each row's class by total weight, the smallest first."""
    counts: Ints
    weights: Floats
    last_bins: Ints
    """For each feature, as is `is_ordered`."""
    is_ordered: Mask

    @cached_property
    def columns(self) -> NDArray[Any]:
        return np.ascontiguousarray(self.bins.T)

    def take_rows(self, indices: Ints) -> BinnedRows:
        arrays = {name: getattr(self, name).take(indices, axis=0) for name in ("bins", "labels", "counts", "weights")}
        return replace(self, **arrays)

    def match_rule(self, rule: Ints) -> Mask:
        mask = np.empty(len(self.labels), np.uint8)
        match_rows(self.columns, rule, mask)
        return mask.view(np.bool_)


def fit_cuts(training: TrainingSet, rescalings: Mapping[str, Rescaling]) -> list[pl.Series]:
    """The thresholds of each continuous feature, and an empty Series for the others.

    Every class has the same total in the quantiles, so that a rare class in a feature's tail gets its own bins.
    """
    class_rows = training.target.class_rows
    depth = lookup(pl.Series(np.round(class_rows.max() / class_rows)), _build_class_codes(training))
    depth = depth if training.frequency is None else depth * training.frequency

    def count_values(name: str, partition: pl.LazyFrame) -> pl.LazyFrame:
        values = TypedColumn.from_schema(training.source.schema, name).to_physical()
        rows = partition.select(value=values, depth=depth).drop_nulls()
        return rows.group_by("value").agg(pl.col("depth").sum()).sort("value")

    names = [feature.name for feature in training.features if feature.levels is None]
    counts = dict(zip(names, training.source.aggregate_all(partial(count_values, name) for name in names), strict=True))
    return [
        _choose_cuts(feature, counts[feature.name], rescalings.get(feature.name))
        if feature.name in counts
        else pl.Series(dtype=pl.Float64)
        for feature in training.features
    ]


def _choose_cuts(feature: Feature, counts: pl.DataFrame, rescaling: Rescaling | None) -> pl.Series:
    values, depths, dtype = counts["value"].alias(""), counts["depth"].to_numpy(), feature.field.dtype
    if len(values) < 2:
        return pl.Series(dtype=pl.Float64)
    indices = np.arange(len(values) - 1)
    if len(values) > MAX_BINS:
        bins = assign_equal_depth_bins(np.cumsum(depths) - depths, depths, depths.sum(), MAX_BINS)
        indices = np.flatnonzero(np.diff(bins))
    lower, upper = values.gather(indices), values.gather(indices + 1)
    if not dtype.is_float():
        return compute_edges_between(lower, upper, dtype).alias("")
    below, above = lower.cast(pl.Float64).to_numpy(), upper.cast(pl.Float64).to_numpy()
    if rescaling is not None and dtype == pl.Float64:
        return pl.Series(rescaling.choose_thresholds(below, above))
    return pl.Series(choose_thresholds(below, above, dtype))


def _build_class_codes(training: TrainingSet) -> pl.Expr:
    return training.target.to_class_codes(TypedColumn.from_schema(training.source.schema, training.target.field.name))


def load_rows(training: TrainingSet, cuts: list[pl.Series], class_ranks: Ints) -> BinnedRows:
    features, schema = training.features, training.source.schema
    last_bins = np.array(list(map(get_last_bin, features, cuts, strict=True)), np.int64)
    dtype = pl.UInt16 if last_bins.max() < 2**16 else pl.UInt32
    keys = {"label": lookup(pl.Series(class_ranks), _build_class_codes(training))}
    for index, feature in enumerate(features):
        column = TypedColumn.from_schema(schema, feature.name)
        is_missing = feature.missing_rate == 1
        bins = column.nan_to_null().is_not_null() if is_missing else build_bin_expression(feature, cuts[index], column)
        keys[f"bin{index}"] = bins.cast(dtype)
    count = pl.len() if training.frequency is None else training.frequency.sum()
    sums = {"count": count.cast(pl.Int64), "weight": count if training.weight is None else training.weight.sum()}
    rows = training.source.sum_by(keys, sums).sort(list(keys))
    return BinnedRows(
        np.array(rows.drop("label", *sums).to_numpy(), order="C"),
        rows["label"].to_numpy(writable=True),
        rows["count"].to_numpy(writable=True),
        np.maximum(np.round(rows["weight"].to_numpy() / _WEIGHT_RESOLUTION), 1) * _WEIGHT_RESOLUTION,
        last_bins,
        np.array([feature.field.kind != "nominal" for feature in features]),
    )
