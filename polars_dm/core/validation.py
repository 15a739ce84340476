"""Validation of option values. Each check raises `OptionError`."""

import math
import re
from numbers import Integral, Real
from typing import Any, NoReturn, TypeAliasType, get_args

import polars as pl

from polars_dm.core.errors import OptionError

_BYTE_UNITS = {"": 1, "K": 10**3, "M": 10**6, "G": 10**9, "T": 10**12}
_BYTE_UNITS |= {"KI": 2**10, "MI": 2**20, "GI": 2**30, "TI": 2**40}


def raise_invalid_option(operation: str, name: str, value: object, expected: str) -> NoReturn:
    raise OptionError(f"{operation}: {name} must be {expected}, not {value!r}.")


def unwrap_alias(hint: Any) -> Any:
    """The type that a `type` statement names, or `hint` itself if it is no alias."""
    while isinstance(hint, TypeAliasType):
        hint = hint.__value__
    return hint


def check_choice(operation: str, name: str, value: object, choices: Any) -> None:
    """Require one of the values of the `Literal` type `choices`."""
    allowed = get_args(unwrap_alias(choices))
    if not any(isinstance(value, type(choice)) and value == choice for choice in allowed):
        raise_invalid_option(operation, name, value, "one of " + ", ".join(map(repr, allowed)))


def check_boolean(operation: str, name: str, value: object) -> None:
    if not isinstance(value, bool):
        raise_invalid_option(operation, name, value, "True or False")


def check_string(operation: str, name: str, value: object) -> None:
    if not isinstance(value, str):
        raise_invalid_option(operation, name, value, "a string")


def check_target(operation: str, target: object) -> None:
    """Require a column's name or, as the expression forms allow, an expression."""
    if not isinstance(target, str | pl.Expr):
        raise_invalid_option(operation, "target", target, "the name of the class column")


def check_integer(operation: str, name: str, value: Any, low: int, high: int | None = None) -> None:
    is_integer = isinstance(value, Integral) and not isinstance(value, bool)
    if not is_integer or value < low or (high is not None and value > high):
        bounds = f"of at least {low}" if high is None else f"from {low} to {high:,}"
        raise_invalid_option(operation, name, value, f"an integer {bounds}")


def check_number(
    operation: str, name: str, value: Any, low: float = -math.inf, high: float = math.inf, *, exclusive: bool = False
) -> None:
    """Require a finite number between `low` and `high`, inclusive unless `exclusive`."""
    is_finite = isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
    if not is_finite or not (low < value < high if exclusive else low <= value <= high):
        relations = ("above", "below") if exclusive else ("of at least", "at most")
        bounds = [
            f" {relation} {bound:g}"
            for relation, bound in zip(relations, (low, high), strict=True)
            if math.isfinite(bound)
        ]
        raise_invalid_option(operation, name, value, "a finite number" + " and".join(bounds))


def parse_bytes(operation: str, name: str, value: int | str) -> int:
    """Parse a size given in bytes or as a string such as "500MB" or "2GiB"."""
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*((?:[KMGT]I?)?)B?\s*", str(value).upper())
    size = int(float(match[1]) * _BYTE_UNITS[match[2]]) if match else 0
    if size <= 0:
        raise_invalid_option(operation, name, value, 'a positive number of bytes or a size such as "500MB"')
    return size
