"""A numeric encoding of a tree's features and splits, so that prediction is independent of dtype.

A continuous value is encoded as Float64, with NaN for missing. Any other is encoded as a category code:
`MISSING_CODE`, `UNSEEN_CODE`, or `FIRST_CATEGORY_CODE` plus its index in the feature's levels.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from polars_dm.core.arrays import Floats, Ints
from polars_dm.core.columns import col
from polars_dm.core.decimals import is_narrow_float, round_to_dtype, widen_thresholds
from polars_dm.core.expressions import lookup
from polars_dm.core.polars_compat import matches_dtype
from polars_dm.core.schema import UnresolvedColumn
from polars_dm.core.typed_column import TypedColumn
from polars_dm.models.features import Feature
from polars_dm.models.tree.node_table import NONE, NodeTable

MISSING_CODE, UNSEEN_CODE, FIRST_CATEGORY_CODE = 0, 1, 2


def gather_values(values: Ints | Floats, index: pl.Expr) -> pl.Expr:
    return lookup(pl.Series(values), index)


def get_feature_field(feature: int) -> pl.Expr:
    """A feature's field in the struct of `FeatureEncoder.encode_features`."""
    return pl.field(f"x{feature}")


def group_indices(keys: Ints, key_count: int) -> list[Ints]:
    """For each key below `key_count`, the ascending indices at which it occurs in `keys`."""
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.searchsorted(keys[order], np.arange(1, key_count)))


type NarrowFloats = tuple[tuple[int, pl.DataType], ...]
"""The features whose new data has another, narrow float dtype, to which their thresholds are rounded."""


@dataclass(frozen=True, eq=False)
class FeatureEncoder:
    """Encodes the `used_features` of one tree, or of many that share `cuts`."""

    inputs: Sequence[Feature]
    cuts: Sequence[pl.Series | None]
    used_features: Sequence[int]

    def find_narrow_floats(self, columns: Sequence[TypedColumn]) -> NarrowFloats:
        return tuple(
            (feature, columns[feature].dtype)
            for feature in self.used_features
            if is_narrow_float(columns[feature].dtype)
            and columns[feature].training_dtype
            and self.has_float_thresholds(feature)
        )

    def has_float_thresholds(self, feature: int) -> bool:
        thresholds = self.cuts[feature]
        return thresholds is not None and thresholds.dtype.is_float()

    def compute_float_thresholds(self, feature: int, narrow_floats: NarrowFloats = ()) -> Floats:
        """A feature's thresholds, for comparison with its values in Float64."""
        thresholds = widen_thresholds(np.asarray(self.cuts[feature]), self.inputs[feature].field.dtype)
        return round_to_dtype(thresholds, dict(narrow_floats).get(feature, pl.Float64()))

    def encode_features(self, columns: Sequence[TypedColumn]) -> pl.Expr:
        """A struct of the encoded features that the splits use."""
        fields = [self._encode_feature(i, columns[i]).alias(f"x{i}") for i in self.used_features]
        # A single leaf must still give one result per row.
        return pl.struct(fields or columns[0].expr.is_null().alias("placeholder"))

    def _encode_feature(self, feature: int, column: TypedColumn) -> pl.Expr:
        levels, thresholds = self.inputs[feature].levels, self.cuts[feature]
        if levels is not None:
            missing_or_unseen = column.nan_to_null().is_not_null().cast(pl.UInt32)
            return (column.to_category_codes(levels) + FIRST_CATEGORY_CODE).fill_null(missing_or_unseen)
        assert thresholds is not None
        if not thresholds.dtype.is_float():
            # Float64 cannot hold every integer, but it can hold a value's rank among the thresholds.
            return column.count_edges_below(thresholds).cast(pl.Float64).fill_null(np.nan)
        values = column.expr.cast(pl.Float64)
        if isinstance(column, UnresolvedColumn):
            values = _match_rounded_thresholds(column.name, values, self.compute_float_thresholds(feature))
        return values.fill_null(np.nan)


@dataclass(frozen=True, eq=False)
class EncodedSplits:
    """A tree's splits in terms of the encoded features."""

    table: NodeTable
    inputs: Sequence[Feature]
    uses_fractional_instances: bool
    narrow_floats: NarrowFloats = ()

    @cached_property
    def encoder(self) -> FeatureEncoder:
        return FeatureEncoder(self.inputs, self.table.cuts, self.table.used_features)

    def adapt_to_columns(self, columns: Sequence[TypedColumn]) -> EncodedSplits:
        """The splits for `columns`: this object, unless a threshold must be rounded."""
        narrow_floats = self.encoder.find_narrow_floats(columns)
        return replace(self, narrow_floats=narrow_floats) if narrow_floats else self

    def encode_features(self, columns: Sequence[TypedColumn]) -> pl.Expr:
        return self.encoder.encode_features(columns)

    @cached_property
    def unseen_branch(self) -> Ints:
        """For each node, the branch of a level that its split does not list; `NONE` means all branches."""
        return np.full(len(self.table), NONE) if self.uses_fractional_instances else self.table.default_branch

    @cached_property
    def missing_branch(self) -> Ints:
        return np.where(self.table.missing_branch == NONE, self.unseen_branch, self.table.missing_branch)

    @cached_property
    def split_values(self) -> Floats:
        """The table's `test_key` as encoded thresholds and category codes."""
        table = self.table
        values = table.test_key.astype(np.float64)
        items_by_feature = group_indices(table.feature[table.split_node], len(self.inputs))
        for feature in table.used_features:
            thresholds, items = table.cuts[feature], items_by_feature[feature]
            if self.encoder.has_float_thresholds(feature):
                values[items] = self.encoder.compute_float_thresholds(feature, self.narrow_floats)[
                    table.test_key[items]
                ]
            elif self.inputs[feature].field.kind != "continuous":
                if thresholds is not None:
                    values[items] = thresholds.to_numpy()[table.test_key[items]]
                values[items] += FIRST_CATEGORY_CODE
        return values


def _match_rounded_thresholds(name: str, values: pl.Expr, thresholds: Floats) -> pl.Expr:
    """Replace a narrow float to which a threshold rounds up by that threshold. The planner picks the dtype."""
    result = values
    for dtype in (pl.Float32(), pl.Float16()):
        rounded, first = np.unique(round_to_dtype(thresholds, dtype), return_index=True)
        if (rounds_up := rounded > thresholds[first]).any():
            matched = values.replace(pl.Series(rounded[rounds_up]), pl.Series(thresholds[first][rounds_up]))
            result = pl.when(matches_dtype(col(name), dtype)).then(matched).otherwise(result)
    return result
