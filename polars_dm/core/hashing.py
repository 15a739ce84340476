"""Seeded hashes for splits, folds and samples, which are stable across Polars and NumPy versions.

A hash is a uniformly distributed UInt64. Its input is the row index or, where the row order of a query can
change between runs, the row's values. Polars' own `hash` differs between versions and dtypes.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_dm.core.columns import DtypeConstraint, Schema, col
from polars_dm.core.dtypes import MAX_EXACT_FLOAT_INTEGER, is_string_like, is_wide_integer
from polars_dm.core.expressions import bind_expressions, lookup
from polars_dm.core.polars_compat import get_extension_storage
from polars_dm.core.validation import check_integer

GOLDEN_GAMMA = 0x9E3779B97F4A7C15
_MIX_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))
_LAST_SHIFT = 31
_NULL_HASH = 0x6A09E667F3BCC908
_ROUNDED_BIT_COUNT = 24
_SHORT_STRING_WORD_COUNT = 5
_COLUMNS_PER_QUERY = 16
_SAMPLED_STRING_COUNT = 1_024
_NANOSECONDS = {"ms": 10**6, "us": 10**3, "ns": 1}

HASHABLE = DtypeConstraint(lambda dtype: dtype != pl.Object, "values other than Python objects")


def check_seed(operation: str, seed: object) -> None:
    check_integer(operation, "seed", seed, 0, 2**64 - 1)


def _uint64(value: int) -> pl.Expr:
    return pl.lit(value, pl.UInt64)


def splitmix(values: pl.Expr) -> pl.Expr:
    """The SplitMix64 output at each index in the UInt64 expression `values`. It is a bijection."""
    mixed = pl.field("mixed")
    rounds = ({"mixed": mixed.xor(mixed // _uint64(2**shift)) * _uint64(factor)} for shift, factor in _MIX_ROUNDS)
    last = mixed.xor(mixed // _uint64(2**_LAST_SHIFT))
    return bind_expressions({"mixed": values * _uint64(GOLDEN_GAMMA)}, *rounds, result=last)


def splitmix_array(values: NDArray[Any]) -> NDArray[np.uint64]:
    """`splitmix` for an array of integers."""
    mixed = values.astype(np.uint64)
    mixed *= np.uint64(GOLDEN_GAMMA)
    for shift, factor in _MIX_ROUNDS:
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    mixed ^= mixed >> np.uint64(_LAST_SHIFT)
    return mixed


def _compute_seed_offset(seed: int) -> int:
    """The start of the SplitMix64 sequence for `seed`, so that adjacent seeds are uncorrelated."""
    return int(splitmix_array(np.array([seed], np.uint64) + np.uint64(1))[0])


def hash_with_seed(values: pl.Expr, seed: int) -> pl.Expr:
    """A seeded hash of each row index or `build_row_hash` value. Distinct `values` have distinct hashes."""
    return splitmix(values.cast(pl.UInt64) + _uint64(_compute_seed_offset(seed)))


def hash_array_with_seed(values: NDArray[Any], seed: int) -> NDArray[np.uint64]:
    """`hash_with_seed` for an array of integers."""
    return splitmix_array(values.astype(np.uint64) + np.uint64(_compute_seed_offset(seed)))


def build_row_hash(schema: Schema, names: Iterable[str]) -> pl.Expr:
    """An elementwise UInt64 that is equal for rows with equal values in the columns `names`.

    It ignores column order and compatible dtype changes: 1 as Int32, Float64 or Decimal, "a" as String,
    Categorical or Enum, null for NaN, and another time unit or zone. `hash_with_seed` seeds it.
    """
    return _combine_hashes([build_value_hash(col(name), schema[name]) for name in sorted(names)])


def hash_rows(frame: pl.DataFrame, names: Iterable[str], *, rounded: bool = False) -> NDArray[np.uint64]:
    """`build_row_hash` as an array, at a planning cost that is linear in the number of columns.

    `rounded` also ignores the last digits of Float64 values, in which a sum differs from run to run.
    """
    sorted_names = sorted(names)
    hashes = np.zeros(frame.height, np.uint64)
    for start in range(0, len(sorted_names), _COLUMNS_PER_QUERY):
        chunk = sorted_names[start : start + _COLUMNS_PER_QUERY]
        columns = pl.DataFrame({str(index): frame.get_column(name) for index, name in enumerate(chunk)})
        column_hashes = [_hash_column(column, rounded) for column in columns]
        hashes += columns.select(_combine_hashes(column_hashes, start)).to_series().to_numpy()
    return hashes


def _hash_column(values: pl.Series, rounded: bool) -> pl.Expr:
    """`_hash_value` of a column in memory. Strings that repeat are hashed once per distinct value."""
    column, step = pl.col(values.name), len(values) // _SAMPLED_STRING_COUNT
    is_large = step > 8 and is_string_like(values.dtype)
    if not is_large or values.gather_every(step).n_unique() > _SAMPLED_STRING_COUNT * 0.9:
        return build_value_hash(column, values.dtype, rounded)
    levels = values.unique().drop_nulls().cast(pl.String)
    hashes = levels.to_frame().select(build_value_hash(column, levels.dtype)).to_series()
    return lookup(hashes, column.cast(pl.String).cast(pl.Enum(levels)).to_physical()).fill_null(_uint64(_NULL_HASH))


def has_floats(dtype: Any) -> bool:
    """Whether `dtype` is a float or contains one."""
    if isinstance(dtype, pl.Struct):
        return any(has_floats(field.dtype) for field in dtype.fields)
    if isinstance(dtype, pl.Map):
        return has_floats(dtype.key) or has_floats(dtype.value)
    return has_floats(dtype.inner) if isinstance(dtype, pl.List | pl.Array) else dtype.is_float()


def _combine_hashes(hashes: Sequence[pl.Expr], offset: int = 0) -> pl.Expr:
    """An order-dependent combination of `hashes`. Results for consecutive `offset`s can be summed."""
    factors = (splitmix_array(np.arange(len(hashes)) + offset + 1) | np.uint64(1)).tolist()
    return pl.sum_horizontal(hash_value * _uint64(factor) for hash_value, factor in zip(hashes, factors, strict=True))


def _xor_fold(hash_value: pl.Expr) -> pl.Expr:
    """XOR the high 32 bits into the low ones, since multiplication propagates bits only upwards."""
    return hash_value.xor(hash_value // _uint64(2**32))


def build_value_hash(values: pl.Expr, dtype: Any, rounded: bool = False) -> pl.Expr:
    """`build_row_hash` for one expression of `dtype`."""
    if isinstance(dtype, pl.BaseExtension):
        return build_value_hash(*get_extension_storage(values, dtype))
    if isinstance(dtype, pl.Map):
        # The sum is independent of the order of the entries.
        entry = build_value_hash(pl.element(), pl.Struct({"key": dtype.key, "value": dtype.value}))
        hash_value = values.map.entries().list.eval(splitmix(entry)).list.sum()
    elif isinstance(dtype, pl.Struct):
        field_hashes = [build_value_hash(values.struct[index], field.dtype) for index, field in enumerate(dtype.fields)]
        hash_value = sum(
            (hash_with_seed(field_hash, index) for index, field_hash in enumerate(field_hashes)), _uint64(0)
        )
    elif isinstance(dtype, pl.List | pl.Array):
        items = values.cast(pl.List(dtype.inner))
        hash_value = _hash_sequence(items.list.eval(build_value_hash(pl.element(), dtype.inner)))
    elif dtype == pl.Binary:
        hash_value = _hash_bytes(values)
    elif is_string_like(dtype):
        hash_value = _hash_string(values.cast(pl.String))
    elif dtype.is_temporal():
        hash_value = _hash_temporal(values, dtype)
    else:
        hash_value = _hash_number(values, dtype)
        if rounded and dtype == pl.Float64:
            hash_value = (hash_value + _uint64(2 ** (_ROUNDED_BIT_COUNT - 1))) & _uint64(2**64 - 2**_ROUNDED_BIT_COUNT)
        hash_value = bind_expressions({"word": hash_value}, result=_xor_fold(pl.field("word")))
    return hash_value.fill_null(_uint64(_NULL_HASH))


def _hash_string(strings: pl.Expr) -> pl.Expr:
    """A short string is reinterpreted as 64-bit words, which is much faster than a list of its bytes."""
    size = 8 * _SHORT_STRING_WORD_COUNT
    padded = (strings + "\1".ljust(size, "\0")).cast(pl.Binary).bin.head(size)
    names = [str(index) for index in range(_SHORT_STRING_WORD_COUNT)]
    words = padded.bin.reinterpret(dtype=pl.Array(pl.UInt64, _SHORT_STRING_WORD_COUNT)).arr.to_struct(names)
    combined = _combine_hashes([_xor_fold(pl.field(name)) for name in names])
    short = pl.when(strings.is_not_null()).then(words.struct.with_fields(short=combined).struct.field("short"))
    return pl.coalesce(_hash_bytes(pl.when(strings.str.len_bytes() >= size).then(strings).cast(pl.Binary)), short)


def _hash_bytes(data: pl.Expr) -> pl.Expr:
    return _hash_sequence(data.cast(pl.List(pl.UInt8)).cast(pl.List(pl.UInt64)))


def _hash_sequence(lists: pl.Expr) -> pl.Expr:
    """An order-dependent hash of each list of UInt64 values."""
    positions = pl.int_ranges(1, lists.list.len().fill_null(0) + 1, dtype=pl.UInt64)
    salted = lists + positions.list.eval(pl.element() * _uint64(_NULL_HASH))
    return salted.list.eval(splitmix(pl.element())).list.sum()


def _hash_number(values: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """The Float64 bits of each value, or its integer bits if Float64 cannot represent it exactly."""
    floats = values.cast(pl.Float64)
    bits = floats.reinterpret(dtype=pl.UInt64)
    if dtype.is_float():
        return pl.when(floats == 0).then(_uint64(0)).when(floats.is_not_nan()).then(bits)
    if not is_wide_integer(dtype) and not dtype.is_decimal():
        return bits
    integers = values.cast(pl.Int128, strict=False) if dtype.is_decimal() else values
    is_exact = floats.abs() < MAX_EXACT_FLOAT_INTEGER
    return pl.when(is_exact).then(bits).otherwise(integers.cast(pl.UInt64, wrap_numerical=True))


def _hash_temporal(values: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Nanoseconds, wrapped into 64 bits."""
    physical = values.to_physical().cast(pl.UInt64, wrap_numerical=True)
    if isinstance(dtype, pl.Datetime | pl.Duration):
        return physical * _uint64(_NANOSECONDS[dtype.time_unit])
    return physical * _uint64(86_400 * 10**9) if dtype == pl.Date else physical
