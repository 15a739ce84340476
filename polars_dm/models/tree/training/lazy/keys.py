"""Sort keys and bin indices as native expressions. `sort_keys` computes the same keys from arrays."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from polars_dm.core.expressions import lookup
from polars_dm.core.polars_compat import find_interval_index
from polars_dm.core.schema import Field
from polars_dm.core.typed_column import TypedColumn
from polars_dm.models.tree.kernels.binning import INFINITY_KEY
from polars_dm.models.tree.kernels.dtypes import MIN_KEY, MISSING_KEY, Array
from polars_dm.models.tree.training.sort_keys import RESERVED_INTEGER, decode_float_keys, is_float


def to_dictionary_column(column: TypedColumn, field: Field) -> TypedColumn:
    """A dictionary-encoded feature in the dtype of its dictionary."""
    if field.kind == "nominal":
        return column
    return TypedColumn(column.name, column.expr.to_physical(), pl.Int128() if field.dtype.is_decimal() else field.dtype)


def to_signed_integers(column: TypedColumn) -> pl.Expr:
    """The physical values as order-preserving Int64, among which `RESERVED_INTEGER` has no key."""
    if column.dtype == pl.UInt64:
        return column.expr.reinterpret(dtype=pl.Int64).xor(pl.lit(MIN_KEY, pl.Int64))
    return column.expr.to_physical().cast(pl.Int64)


def encode_column(
    column: TypedColumn, field: Field, dictionary: pl.Series | None, max_key: int = MISSING_KEY
) -> pl.Expr:
    """The values of a `KeyColumn`. A known `max_key` can simplify the expression."""
    if is_float(field):
        return column.expr.cast(pl.Float64)
    if dictionary is not None:
        return to_dictionary_column(column, field).to_category_codes(dictionary).cast(pl.Int64)
    integers = to_signed_integers(column)
    return integers if max_key < RESERVED_INTEGER else integers - (integers > RESERVED_INTEGER)


@dataclass(frozen=True)
class KeyColumn:
    """A feature as Int64 sort keys or, if `is_float`, as the Float64 values, which are cheaper to compare."""

    name: str
    is_float: bool

    @property
    def values(self) -> pl.Expr:
        return pl.col(self.name)

    def build_key(self) -> pl.Expr:
        """The Int64 sort key; null if the value is missing."""
        if not self.is_float:
            return self.values
        bits = self.values.fill_nan(None).reinterpret(dtype=pl.Int64)
        return pl.when(bits < 0).then(pl.lit(MIN_KEY, pl.Int64) - bits).otherwise(bits)

    def decode_keys(self, keys: Array) -> Array:
        """`keys` in the dtype of `values`."""
        return decode_float_keys(keys) if self.is_float else keys

    def build_bin_index(self, upper_bounds: Array) -> pl.Expr:
        """The UInt32 index of each value's bin in `upper_bounds`; their count if the value is missing."""
        edges, bin_count = self.decode_keys(upper_bounds[:-1]), len(upper_bounds)
        if self.is_float:
            # Polars orders NaN above infinity.
            indices = find_interval_index(self.values, pl.Series(np.append(edges, np.inf)))
        elif np.array_equal(edges, np.arange(len(edges))):
            indices = self.values.clip(0, len(edges)).cast(pl.UInt32)
        else:
            indices = find_interval_index(self.values, pl.Series(edges))
        return indices.fill_null(bin_count)

    def build_range_mask(self, upper_bounds: Array, is_selected: Array, node: pl.Expr) -> pl.Expr:
        """A cheap superset of the values in the (node, bin) mask `is_selected`: each node's enclosing range."""
        limit = INFINITY_KEY if self.is_float else MISSING_KEY
        edges = np.concatenate([[-limit if self.is_float else MIN_KEY], upper_bounds[:-1], [limit]])
        lows = np.where(is_selected, edges[:-1], edges[-1]).min(axis=1)
        highs = np.where(is_selected, edges[1:], edges[0]).max(axis=1)
        low, high = (lookup(pl.Series(self.decode_keys(keys)), node) for keys in (lows, highs))
        return self.values.is_between(low, high)
