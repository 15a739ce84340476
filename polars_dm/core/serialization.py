"""Serialization of frozen dataclasses to and from JSON values, driven by their annotations.

A field may be a bool, int, float, str, `Literal`, union, tuple, dict with string keys, dataclass,
`Serializable`, Polars dtype, Series or DataFrame, or an `Ints` or `Floats` array. Field names are the file
format. Deserialization checks every type and calls the constructor, so `__post_init__` checks the rest.
"""

import dataclasses
import functools
import math
from types import NoneType, UnionType
from typing import Any, ClassVar, Literal, get_args, get_origin, get_type_hints

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_dm.core.arrays import Floats, Ints
from polars_dm.core.dtypes import from_physical, get_physical_dtype, is_string_like
from polars_dm.core.errors import ModelFileError
from polars_dm.core.validation import unwrap_alias

_PARAMETERLESS_DTYPES = {
    str(dtype): dtype
    for dtype in (
        *(pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.Int128, pl.Float16, pl.Float32, pl.Float64),
        *(pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64, pl.UInt128),
        *(pl.Boolean, pl.String, pl.Categorical, pl.Date, pl.Time, pl.Null),
    )
}
_NON_FINITE_STRINGS = ("inf", "-inf", "nan")
type _TimeUnit = Literal["ms", "us", "ns"]


class Serializable:
    """A dataclass with a fixed type tag in model files: `class Scale(ColumnTransform, tag="scale")`."""

    _tag: ClassVar[str]
    _classes_by_tag: ClassVar[dict[str, type[Serializable]]] = {}

    def __init_subclass__(cls, tag: str | None = None) -> None:
        super().__init_subclass__()
        if tag is not None:
            cls._tag = tag
            Serializable._classes_by_tag[tag] = cls


def check_invariant(condition: object, message: str) -> None:
    """Raise `ModelFileError` unless `condition`, an invariant of every fitted object, is true."""
    if not condition:
        raise ModelFileError(message)


def serialize(value: Any) -> Any:
    """Convert `value` to strict JSON data."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        return value if math.isfinite(value) else repr(value)
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value, tuple | list):
        return [serialize(item) for item in value]
    if isinstance(value, dict):
        return {key: serialize(item) for key, item in value.items()}
    if isinstance(value, np.ndarray):
        flat = value.ravel().tolist()
        return {"shape": list(value.shape), "values": flat if np.isfinite(value).all() else serialize(flat)}
    if isinstance(value, pl.Series):
        return {"dtype": serialize(value.dtype), "values": _encode_series_values(value)}
    if isinstance(value, pl.DataFrame):
        return [[column.name, serialize(column)] for column in value]
    if dataclasses.is_dataclass(value):
        header: dict[str, Any] = {"type": value._tag} if isinstance(value, Serializable) else {}
        return header | {field.name: serialize(getattr(value, field.name)) for field in dataclasses.fields(value)}
    return _encode_dtype(value)


def _encode_series_values(series: pl.Series) -> list[Any]:
    if series.dtype.is_temporal() or series.dtype.is_decimal():
        return series.to_physical().to_list()
    return serialize(series.to_list()) if series.dtype.is_float() else series.to_list()


def _encode_dtype(dtype: pl.DataType) -> list[Any]:
    name = str(dtype.base_type())
    if isinstance(dtype, pl.Enum):
        return [name, dtype.categories.to_list()]
    if isinstance(dtype, pl.Datetime):
        return [name, dtype.time_unit, dtype.time_zone]
    if isinstance(dtype, pl.Duration):
        return [name, dtype.time_unit]
    if isinstance(dtype, pl.Decimal):
        return [name, dtype.precision, dtype.scale]
    if isinstance(dtype, pl.Categorical) and not (categories := dtype.categories).is_global():
        return [name, categories.name(), categories.namespace(), str(categories.physical())]
    check_invariant(name in _PARAMETERLESS_DTYPES, f"a value of type {dtype} cannot be saved")
    return [name]


def deserialize(data: Any, hint: Any, path: str = "content") -> Any:
    """Build a value of type `hint` from `data`, or raise `ModelFileError` naming its JSON `path`."""
    if hint is Ints or hint is Floats:
        return _decode_array(data, hint, path)
    hint = unwrap_alias(hint)
    origin, arguments = get_origin(hint), get_args(hint)
    message = f"{path} has the wrong type, {type(data).__name__}"
    if hint is float:
        check_invariant(type(data) in (int, float) or data in _NON_FINITE_STRINGS, message)
        return float(data)
    if hint in (bool, int, str, NoneType):
        check_invariant(type(data) is hint, message)
        return data
    if origin is Literal:
        check_invariant(any(type(data) is type(choice) and data == choice for choice in arguments), message)
        return data
    if origin is UnionType:
        return _decode_union(data, arguments, path)
    if origin is tuple:
        check_invariant(type(data) is list, message)
        hints = arguments[:1] * len(data) if arguments[-1] is ... else arguments
        check_invariant(len(hints) == len(data), f"{path} has length {len(data)}, not {len(hints)}")
        return tuple(deserialize(item, hints[index], f"{path}[{index}]") for index, item in enumerate(data))
    if hint is pl.DataType:
        return _decode_dtype(data, path)
    if hint is pl.DataFrame:
        columns = deserialize(data, tuple[tuple[str, pl.Series], ...], path)
        return pl.DataFrame(dict(columns))
    check_invariant(type(data) is dict, message)
    if origin is dict:
        return {key: deserialize(item, arguments[1], f"{path}.{key}") for key, item in data.items()}
    if hint is pl.Series:
        return _decode_series(data, path)
    return _decode_dataclass(data, hint, path)


def _decode_union(data: Any, choices: tuple[Any, ...], path: str) -> Any:
    if type(data) in choices:
        return data
    *others, last = (choice for choice in choices if choice is not NoneType)
    for choice in others:
        try:
            return deserialize(data, choice, path)
        except ModelFileError:
            continue
    return deserialize(data, last, path)


def _decode_dtype(data: Any, path: str) -> pl.DataType:
    match data:
        case ["Enum", levels]:
            return pl.Enum(_decode_list(levels, {str}, path))
        case ["Datetime", unit, zone]:
            return pl.Datetime(deserialize(unit, _TimeUnit, path), deserialize(zone, str | None, path))
        case ["Duration", unit]:
            return pl.Duration(deserialize(unit, _TimeUnit, path))
        case ["Decimal", int(precision), int(scale)] if 0 <= scale <= precision <= 38:
            return pl.Decimal(precision, scale)
        case ["Categorical", str(name), str(namespace), "UInt8" | "UInt16" | "UInt32" as physical]:
            return pl.Categorical(pl.Categories(name, namespace, _PARAMETERLESS_DTYPES[physical]))
        case [str(name)] if name in _PARAMETERLESS_DTYPES:
            return _PARAMETERLESS_DTYPES[name]()
    raise ModelFileError(f"{path} is not a known dtype")


def _decode_list(data: Any, types: set[type], path: str) -> list[Any]:
    check_invariant(type(data) is list, f"{path} is not a list")
    actual_types = set(map(type, data))
    if float in types and actual_types - {float}:
        return [None if item is None and NoneType in types else deserialize(item, float, path) for item in data]
    check_invariant(actual_types <= types, f"{path} contains a value of the wrong type")
    return data


def _decode_array(data: Any, hint: Any, path: str) -> NDArray[Any]:
    check_invariant(type(data) is dict and data.keys() == {"shape", "values"}, f"{path} is not an array")
    shape = _decode_list(data["shape"], {int}, path)
    values = _decode_list(data["values"], {int if hint == Ints else float}, path)
    check_invariant(min(shape, default=-1) >= 0 and math.prod(shape) == len(values), f"{path} has the wrong shape")
    return np.array(values, dtype=np.int64 if hint == Ints else np.float64).reshape(shape)


def _decode_series(data: dict[str, Any], path: str) -> pl.Series:
    check_invariant(data.keys() == {"dtype", "values"}, f"{path} is not a column of values")
    dtype = _decode_dtype(data["dtype"], path)
    element = str if is_string_like(dtype) else bool if dtype == pl.Boolean else float if dtype.is_float() else int
    values = _decode_list(data["values"], {element, NoneType}, path)
    if dtype.is_temporal() or dtype.is_decimal():
        physical = pl.Series(values, dtype=get_physical_dtype(dtype))
        return pl.select(from_physical(pl.lit(physical), dtype)).to_series().alias("")
    return pl.Series(values, dtype=dtype)


@functools.cache
def _get_field_hints(cls: Any) -> dict[str, Any]:
    hints = get_type_hints(cls)
    return {field.name: hints[field.name] for field in dataclasses.fields(cls)}


def _decode_dataclass(data: dict[str, Any], cls: Any, path: str) -> Any:
    if issubclass(cls, Serializable):
        data = dict(data)
        subclass = Serializable._classes_by_tag.get(deserialize(data.pop("type", None), str, f"{path}.type"))
        check_invariant(subclass is not None and issubclass(subclass, cls), f"{path} has an unknown type tag")
        cls = subclass
    hints = _get_field_hints(cls)
    # A field with a default may be absent, as it is in files that were saved before it existed.
    required = {field.name for field in dataclasses.fields(cls) if field.default is dataclasses.MISSING}
    mismatched = (required - data.keys()) | (data.keys() - hints.keys())
    check_invariant(not mismatched, f"{path} has missing or unknown fields {sorted(mismatched)}")
    return cls(**{name: deserialize(value, hints[name], f"{path}.{name}") for name, value in data.items()})
