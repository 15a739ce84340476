"""Encoding values as order-preserving Int64 sort keys, and decoding pairs of keys as thresholds."""

import numpy as np
import polars as pl

from polars_dm.core.decimals import choose_thresholds, round_to_dtype
from polars_dm.core.dtypes import is_string_like
from polars_dm.core.errors import LimitError
from polars_dm.core.parallel import split_range
from polars_dm.core.polars_compat import get_string_views
from polars_dm.core.rescaling import Rescaling
from polars_dm.core.schema import Field
from polars_dm.core.typed_column import TypedColumn
from polars_dm.models.features import Feature
from polars_dm.models.tree.kernels.binning import INFINITY_KEY, encode_float_keys
from polars_dm.models.tree.kernels.dtypes import MIN_KEY, MISSING_KEY, Array
from polars_dm.models.tree.kernels.string_views import MAX_DISTINCT_VIEWS, VIEW_TABLE_SIZE, encode_views, remap_codes

RESERVED_INTEGER = 0x7FC35A91D4E68B27
"""`MISSING_KEY` leaves one 64-bit integer without a key. It is this arbitrary value and not the maximum,
which is a common sentinel. The key of a larger integer is its value minus one."""

_BLOCK_ROWS = 2**17
_LEVEL_SAMPLE_ROWS = 2_000
MIN_VIEW_ENCODED_ROWS = 2**16
"""For fewer rows, importing PyArrow costs more than deduplicating string views saves."""
_UNSIGNED_OFFSET = 2**63
_MAX_LOOKUP_TABLE_SIZE = 2**16
_NUMPY_INTEGERS = (pl.Int64, pl.Int32, pl.Int16, pl.Int8, pl.UInt32, pl.UInt16, pl.UInt8)


def is_dictionary_encoded(field: Field) -> bool:
    """Whether keys index the sorted distinct values: for nominal fields and numbers wider than 64 bits."""
    dtype = field.dtype
    is_wide = dtype.precision > 18 if isinstance(dtype, pl.Decimal) else dtype in (pl.Int128, pl.UInt128)
    return field.kind == "nominal" or is_wide


def is_float(field: Field) -> bool:
    return field.kind == "continuous" and field.dtype.is_float()


def get_finite_key_range(field: Field) -> tuple[int, int]:
    return (1 - INFINITY_KEY, INFINITY_KEY - 1) if is_float(field) else (MIN_KEY, MISSING_KEY - 1)


def write_sort_keys(operation: str, series: pl.Series, field: Field, keys: Array) -> pl.Series | None:
    """Fill `keys` from `series`, and return the dictionary if `field` is dictionary-encoded."""
    if is_float(field):
        for start, stop in split_range(len(keys), _BLOCK_ROWS):
            block = series[start:stop]
            block = block.cast(pl.Float64) if block.dtype == pl.Float16 else block
            keys[start:stop].view(np.float64)[:] = _to_filled_array(block, np.nan)
            encode_float_keys(keys[start:stop])
        return None
    has_long_chunks = len(series) >= max(MIN_VIEW_ENCODED_ROWS, 2 * MAX_DISTINCT_VIEWS * series.n_chunks())
    has_views = series.dtype == pl.String and field.kind == "nominal" and has_long_chunks
    if (dictionary := encode_string_views(series, keys) if has_views else None) is not None:
        return dictionary
    if is_dictionary_encoded(field):
        dictionary, series = _encode_dictionary(series if field.kind == "nominal" else series.to_physical())
    else:
        series = (series.cast(field.dtype) if field.kind == "ordinal" else series).to_physical()
    values = _to_filled_array(series.cast(pl.Int64) if series.dtype == pl.Int128 else series, 0)
    keys[:] = values.view(np.int64) ^ MIN_KEY if values.dtype == np.uint64 else values
    if values.itemsize == keys.itemsize and keys.max(initial=0) >= RESERVED_INTEGER:
        if (is_reserved := keys == RESERVED_INTEGER).any():
            raise LimitError(
                f"{operation}: column {field.name!r} contains {values[is_reserved][0]}, the one 64-bit "
                "integer that training reserves to encode missing values. Cast the column to pl.Int128."
            )
        keys -= keys > RESERVED_INTEGER
    if series.has_nulls():
        is_null = series.is_null().to_numpy()
        for start, stop in split_range(len(keys), _BLOCK_ROWS):
            # Branchless: a masked assignment would cause branch mispredictions.
            keys[start:stop] += is_null[start:stop] * (MISSING_KEY - keys[start:stop])
    return dictionary


def _to_filled_array(series: pl.Series, fill_value: float) -> Array:
    return (series.fill_null(fill_value) if series.has_nulls() else series).to_numpy()


def _encode_dictionary(series: pl.Series) -> tuple[pl.Series, pl.Series]:
    """The sorted distinct values, and each row's index in them."""
    if series.dtype.is_float():
        series = series.fill_nan(None)
    if series.dtype == pl.Null:
        series = series.cast(pl.String)
    if series.dtype == pl.String:
        # Hashing the strings dominates, so take the levels from a sample and rehash only if it missed any.
        stride = len(series) // _LEVEL_SAMPLE_ROWS
        levels = _sort_distinct(series.gather_every(stride) if stride > 1 else series)
        codes = series.cast(pl.Enum(levels), strict=False)
        if codes.null_count() > series.null_count():
            levels = _sort_distinct(pl.concat([levels, series.filter(codes.is_null())]))
            codes = series.cast(pl.Enum(levels))
        return levels, codes.to_physical()
    if series.dtype == pl.Boolean or series.dtype in _NUMPY_INTEGERS:
        low, high = series.min(), series.max()
        if isinstance(low, int) and isinstance(high, int) and high - low < _MAX_LOOKUP_TABLE_SIZE:
            return _encode_integer_range(series, int(low))
    if not is_string_like(series.dtype):
        levels = _sort_distinct(series)
        return levels, find_level_indices(levels, series)
    distinct = series.unique().drop_nulls()
    names = distinct.cast(pl.String)
    order = names.arg_sort()
    physical = distinct.to_physical().gather(order).to_numpy()
    ranks = np.zeros(int(physical.max(initial=0)) + 1, np.uint32)
    ranks[physical] = np.arange(len(physical))
    return names.gather(order).alias(""), pl.Series(ranks).gather(series.to_physical())


def encode_string_views(series: pl.Series, keys: Array) -> pl.Series | None:
    """`write_sort_keys` that hashes one string per distinct view. Returns `None` if a chunk has too many views."""
    chunks = list(filter(len, series.get_chunks()))
    chunk_keys, distinct_strings = np.split(keys, np.cumsum([len(chunk) for chunk in chunks[:-1]], dtype=int)), []
    for chunk, codes in zip(chunks, chunk_keys, strict=True):
        is_null = chunk.is_null().to_numpy(writable=True) if chunk.has_nulls() else np.empty(0, bool)
        hash_table, first_rows = np.full(VIEW_TABLE_SIZE, -1, np.int16), np.empty(MAX_DISTINCT_VIEWS, np.uint32)
        if (count := encode_views(get_string_views(chunk), is_null, hash_table, first_rows, codes)) < 0:
            return None
        distinct_strings.append(chunk.gather(first_rows[:count]))
    levels, indices = _encode_dictionary(pl.concat(distinct_strings))
    new_codes, offset = indices.cast(pl.Int64).fill_null(MISSING_KEY).to_numpy(writable=True), 0
    for strings, codes in zip(distinct_strings, chunk_keys, strict=True):
        remap_codes(codes, new_codes[offset:])
        offset += len(strings)
    return levels


def _encode_integer_range(series: pl.Series, minimum: int) -> tuple[pl.Series, pl.Series]:
    """`_encode_dictionary` by a direct-address table, which is faster than hashing."""
    offsets = _to_filled_array(series.cast(pl.Int64), minimum) - minimum
    is_present = np.bincount(offsets) > 0
    codes = pl.Series((np.cumsum(is_present) - 1).take(offsets))
    levels = pl.Series(np.flatnonzero(is_present) + minimum).cast(series.dtype)
    return levels, codes.set(series.is_null(), None) if series.has_nulls() else codes


def _sort_distinct(series: pl.Series) -> pl.Series:
    return (series.drop_nulls() if series.has_nulls() else series).unique().sort()


def find_level_indices(levels: pl.Series, values: pl.Series) -> pl.Series:
    codes = TypedColumn("x", pl.col("x"), values.dtype).to_category_codes(levels)
    return values.to_frame("x").select(codes).to_series()


def decode_float_keys(keys: Array) -> Array:
    return np.where(keys < 0, -keys | MIN_KEY, keys).view(np.float64)


def decode_key(key: int, field: Field, dictionary: pl.Series | None) -> int | float:
    """The physical value of a continuous feature's `key`."""
    if dictionary is not None:
        return int(dictionary[key])
    if is_float(field):
        return float(decode_float_keys(np.array([key]))[0])
    key += key >= RESERVED_INTEGER
    return key + _UNSIGNED_OFFSET if field.dtype == pl.UInt64 else key


def compute_thresholds(
    lower_keys: Array,
    upper_keys: Array,
    feature: Feature,
    dictionary: pl.Series | None,
    rescaling: Rescaling | None,
    *,
    shorten: bool,
) -> tuple[Array, Array]:
    """For each pair of keys, the largest key not above their threshold, and the threshold's physical value.

    A threshold is the midpoint or, with `shorten`, a nearby decimal that is short before any `rescaling`. It
    is the lower value if no midpoint is representable. Values beyond Int64 are Python integers.
    """
    field = feature.field
    if is_float(field):
        lower, upper = decode_float_keys(lower_keys), decode_float_keys(upper_keys)
        if shorten and rescaling is not None and field.dtype == pl.Float64:
            thresholds = rounded = rescaling.choose_thresholds(lower, upper)
        elif shorten:
            thresholds = choose_thresholds(_round_down(lower, field), upper, field.dtype)
            rounded = round_to_dtype(thresholds, field.dtype)
        else:
            with np.errstate(invalid="ignore", under="ignore"):
                midpoints = lower / 2 + upper / 2
                thresholds = rounded = np.where((lower <= midpoints) & (midpoints < upper), midpoints, lower)
        keys = rounded.view(np.int64).copy()
        encode_float_keys(keys)
        return keys, thresholds
    if dictionary is not None:
        lower, upper = (np.array(dictionary[keys].to_list(), object) for keys in (lower_keys, upper_keys))
        thresholds, remainders = (lower + upper) // 2, (lower + upper) % 2
        query_values = pl.Series(thresholds.tolist(), dtype=dictionary.dtype)
        keys = dictionary.search_sorted(query_values, "right").to_numpy().astype(np.int64) - 1
    else:
        keys = (lower_keys >> 1) + (upper_keys >> 1) + (lower_keys & upper_keys & 1)
        thresholds, remainders = keys + (keys >= RESERVED_INTEGER), (lower_keys ^ upper_keys) & 1
        thresholds = thresholds.astype(object) + _UNSIGNED_OFFSET if field.dtype == pl.UInt64 else thresholds
    if field.dtype.is_integer() and not feature.exceeds_float_precision:
        return keys, (thresholds + remainders / 2).astype(np.float64)
    return keys, thresholds


def _round_down(values: Array, field: Field) -> Array:
    """The largest value of the field's float dtype that does not exceed each of `values`."""
    narrow = pl.Series(values).cast(field.dtype).to_numpy()
    return np.where(narrow > values, np.nextafter(narrow, -np.inf), narrow).astype(np.float64)


def to_threshold_series(thresholds: Array) -> pl.Series:
    if thresholds.dtype != object:
        return pl.Series(thresholds)
    dtype = pl.UInt128 if thresholds.max(initial=0) >= 2**127 else pl.Int128
    return pl.Series(thresholds.tolist(), dtype=dtype)
