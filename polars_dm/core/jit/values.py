"""Scalars, arrays and operators with Numba's semantics, for the interpreter.

A signed integer is an `int`, an unsigned one an `Unsigned`, and a float64 a `float`. Numba widens integer
arithmetic to 64 bits, so narrower integers need no type of their own. Float32 arithmetic is not supported.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

type UndoLog = list[tuple[Any, Any, Any]]
"""The container, index and previous value of each store."""

_SIGN_BIT, _MASK = 2**63, 2**64 - 1


class Unsigned(int):
    __slots__ = ()


def to_signed(value: float) -> int:
    return ((int(value) + _SIGN_BIT) & _MASK) - _SIGN_BIT


def to_unsigned(value: float) -> Unsigned:
    return Unsigned(int(value) & _MASK)


def _wrap_arithmetic(operation: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """An integer result wraps around, and is unsigned only if both operands are."""

    def apply(left: Any, right: Any) -> Any:
        result = operation(left, right)
        if type(result) is not int:
            return result
        if type(left) is Unsigned and type(right) is Unsigned:
            return to_unsigned(result)
        return result if -_SIGN_BIT <= result < _SIGN_BIT else to_signed(result)

    return apply


def _wrap_shift(operation: Callable[[int, int], int]) -> Callable[[int, int], int]:
    """The result has the signedness of the left operand."""

    def apply(value: int, bit_count: int) -> int:
        if bit_count >= 64:
            raise NotImplementedError(f"a shift by {bit_count} bits is undefined")
        return (to_unsigned if type(value) is Unsigned else to_signed)(operation(value, bit_count))

    return apply


def _wrap_division(operation: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Numba converts an unsigned operand to the signed type of the other before it divides."""

    def divide(left: Any, right: Any) -> Any:
        if type(left) is not type(right) and isinstance(left, int) and isinstance(right, int):
            left, right = to_signed(left), to_signed(right)
        return operation(left, right)

    return _wrap_arithmetic(divide)


def _divide(left: float, right: float) -> float:
    return float(left) / right if right else left * math.copysign(math.inf, right)


def _raise_to_power(base: Any, exponent: Any) -> Any:
    if isinstance(exponent, float):
        return math.pow(base, exponent)
    if exponent < 0:
        return 1.0 / _raise_to_power(base, -exponent) if isinstance(base, float) else _raise_unsupported()
    # Exponentiation by squaring, which rounds differently from `pow`.
    result: Any = 1.0 if isinstance(base, float) else Unsigned(1)
    while exponent:
        result = _multiply(result, base) if exponent & 1 else result
        base, exponent = _multiply(base, base), exponent >> 1
    return result


def _negate(value: Any) -> Any:
    return _raise_unsupported() if type(value) is Unsigned else to_signed(-value) if type(value) is int else -value


def _invert(value: Any) -> Any:
    return _raise_unsupported() if type(value) is Unsigned else not value if type(value) is bool else ~value


def _raise_unsupported() -> Any:
    raise NotImplementedError("the result depends on the width of the operand")


_multiply = _wrap_arithmetic(operator.mul)

OPERATORS: dict[str, Callable[..., Any]] = {
    "Add": _wrap_arithmetic(operator.add),
    "Sub": _wrap_arithmetic(operator.sub),
    "Mult": _multiply,
    "Div": _divide,
    "FloorDiv": _wrap_division(operator.floordiv),
    "Mod": _wrap_division(operator.mod),
    "Pow": _raise_to_power,
    "LShift": _wrap_shift(operator.lshift),
    "RShift": _wrap_shift(operator.rshift),
    "BitAnd": _wrap_arithmetic(operator.and_),
    "BitOr": _wrap_arithmetic(operator.or_),
    "BitXor": _wrap_arithmetic(operator.xor),
    "USub": _negate,
    "UAdd": operator.pos,
    "Invert": _invert,
    "Not": operator.not_,
}
"""By the name of the `ast` node."""

_SCALAR_TYPES: dict[type, type] = {
    **dict.fromkeys((bool, np.bool), bool),
    **dict.fromkeys((float, np.float64), float),
    **dict.fromkeys((int, np.int8, np.int16, np.int32, np.int64, np.longlong), int),
    **dict.fromkeys((np.uint8, np.uint16, np.uint32, np.uint64, np.ulonglong), Unsigned),
}


def convert_value(value: Any, undo_log: UndoLog) -> Any:
    """The interpreter's form of a kernel's argument, constant or array element."""
    if scalar_type := _SCALAR_TYPES.get(type(value)):
        return scalar_type(value)
    if isinstance(value, np.void):
        return RecordProxy(ArrayProxy(value, undo_log))
    if isinstance(value, np.ndarray | np.flatiter):
        return ArrayProxy(value, undo_log)
    if isinstance(value, tuple):
        return tuple.__new__(type(value), [convert_value(item, undo_log) for item in value])
    raise NotImplementedError(f"the interpreter does not support {type(value).__name__}")


class ArrayProxy:
    """Converts the elements that are loaded from an array or a record, and logs the stores."""

    __slots__ = ("array", "undo_log")

    def __init__(self, array: Any, undo_log: UndoLog) -> None:
        self.array, self.undo_log = array, undo_log

    def __len__(self) -> int:
        return len(self.array)

    def __getattr__(self, name: str) -> Any:
        return convert_value(getattr(self.array, name), self.undo_log)

    def __getitem__(self, index: Any) -> Any:
        return convert_value(self.array[index], self.undo_log)

    def __setitem__(self, index: Any, value: Any) -> None:
        previous = self.array[index]
        if isinstance(value, RecordProxy):
            value = value._fields.array
        elif isinstance(value, ArrayProxy):
            value = value.array
        elif isinstance(value, int) and isinstance(previous, np.integer):
            value = np.uint64(value & _MASK).astype(previous.dtype)
        self.undo_log.append((self.array, index, previous.copy()))
        self.array[index] = value


class RecordProxy:
    __slots__ = ("_fields",)
    _fields: ArrayProxy

    def __init__(self, fields: ArrayProxy) -> None:
        object.__setattr__(self, "_fields", fields)

    def __getattr__(self, name: str) -> Any:
        return self._fields[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self._fields[name] = value
