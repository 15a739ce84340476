"""Conditions and values as text."""

import json
import math
import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Any, Literal

import numpy as np
import polars as pl

from polars_dm.core.conditions import Condition, Interval
from polars_dm.core.decimals import is_narrow_float, round_to_dtype, widen_decimals
from polars_dm.core.dtypes import UNITS_PER_SECOND
from polars_dm.core.schema import Field

_MAX_LEVELS = 12
_PLAIN_TEXT = re.compile(r"[^\s,{}\"]+( [^\s,{}\"]+)*")


def format_condition(condition: Condition, max_levels: int = _MAX_LEVELS) -> str:
    """`condition` as text, with at most `max_levels` of its levels."""
    name, dtype = format_value(condition.field.name), condition.field.dtype
    if (condition.negated and not condition.levels) or (None, None) in condition.intervals:
        return f"{name} is anything" if condition.missing else f"{name} is not missing"
    terms = [_format_interval(name, interval, dtype) for interval in condition.intervals]
    if condition.levels:
        terms.append(f"{name} {_format_levels(condition, max_levels)}")
    if not terms:
        return f"{name} is missing" if condition.missing else f"{name} has no possible value"
    return " or ".join(terms) + " or missing" * condition.missing


def format_upper_bounds(field: Field, bounds: np.ndarray, includes_missing: np.ndarray) -> pl.Series:
    """`format_condition` of `field <= bound`, or missing, for each of the physical `bounds`."""
    texts, is_plain = pl.repeat("", len(bounds), eager=True), np.zeros(len(bounds), bool)
    if bounds.dtype == np.float64:
        # In this range Polars formats a float as Python does. Values of a narrow dtype are shortened instead.
        is_plain = (np.abs(bounds) >= 1e-4) & (np.abs(bounds) < 1e15)
        if is_narrow_float(field.dtype):
            is_plain &= round_to_dtype(bounds, field.dtype) != bounds
        texts = pl.Series(bounds).cast(pl.String).str.strip_suffix(".0")
    other_texts = [_format_threshold(bound, field.dtype) for bound in bounds[~is_plain].tolist()]
    texts.scatter(np.flatnonzero(~is_plain), pl.Series(other_texts, dtype=pl.String))
    suffixes = pl.Series(["", " or missing"]).gather(includes_missing.astype(np.uint32))
    return f"{format_value(field.name)} <= " + texts + suffixes


def format_conjunct(condition: Condition) -> str:
    """`format_condition`, in parentheses if it is a disjunction."""
    term_count = len(condition.intervals) + bool(condition.levels) + condition.missing
    return f"({format_condition(condition)})" if term_count > 1 else format_condition(condition)


def format_rule(conjuncts: Iterable[str]) -> str:
    return " and ".join(conjuncts) or "always"


def format_value(value: Any) -> str:
    """A column name, level or class, quoted only where it would be ambiguous."""
    if not isinstance(value, str):
        return str(value)
    is_plain = value.isprintable() and _PLAIN_TEXT.fullmatch(value)
    return value if is_plain else json.dumps(value, ensure_ascii=False)


def format_strings(values: pl.Expr) -> pl.Expr:
    """`format_value` for a String column."""
    is_plain = values.str.contains(f"^{_PLAIN_TEXT.pattern}$") & ~values.str.contains(r"\p{C}")
    quoted = pl.struct(v=values).struct.json_encode().str.strip_prefix('{"v":').str.strip_suffix("}")
    return pl.when(is_plain).then(values).when(values.is_not_null()).then(quoted)


def _format_interval(name: str, interval: Interval, dtype: pl.DataType) -> str:
    low, high = (None if end is None else _format_threshold(end, dtype) for end in interval)
    if high is None:
        return f"{name} > {low}"
    return f"{name} <= {high}" if low is None else f"{low} < {name} <= {high}"


def _format_levels(condition: Condition, max_levels: int) -> str:
    levels = condition.levels
    texts = [format_value(_shorten_float(level, condition.field.dtype)) for level in levels[:max_levels]]
    if len(levels) == 1:
        return f"{'!=' if condition.negated else '='} {texts[0]}"
    suffix = f" and {len(levels) - max_levels:,} more" if len(levels) > max_levels else ""
    return f"{'not in' if condition.negated else 'in'} {{{', '.join(texts)}{suffix}}}"


def _shorten_float(value: Any, dtype: pl.DataType) -> Any:
    """A value of a narrow float `dtype` as its shortest decimal; any other value unchanged."""
    if is_narrow_float(dtype) and round_to_dtype(value, dtype) == value:
        return float(widen_decimals(value, dtype))
    return value


def _format_threshold(physical: float, dtype: pl.DataType) -> str:
    if not math.isfinite(physical) or not (dtype.is_temporal() or dtype.is_decimal()):
        return str(_shorten_float(physical, dtype)).removesuffix(".0")
    text = format_exact_value(math.floor(physical), dtype)
    if isinstance(dtype, pl.Datetime | pl.Time):
        text = text.rstrip("0").removesuffix(".")
    return f"{text} UTC" if isinstance(dtype, pl.Datetime) and dtype.time_zone else text


def format_exact_value(physical: int, dtype: pl.DataType) -> str:
    """The `physical` value of a Decimal or temporal `dtype` with all its digits; ISO 8601 in UTC for dates."""
    if isinstance(dtype, pl.Decimal):
        return f"{Decimal(f'{physical}e-{dtype.scale}'):f}"
    if isinstance(dtype, pl.Duration):
        per_second = UNITS_PER_SECOND[dtype.time_unit]
        seconds, fraction = divmod(abs(physical), per_second)
        amounts = (seconds // 86_400, seconds // 3600 % 24, seconds // 60 % 60, seconds % 60, fraction)
        units = ("d", "h", "m", "s", dtype.time_unit)
        parts = [f"{amount}{unit}" for amount, unit in zip(amounts, units, strict=True) if amount]
        return "-" * (physical < 0) + ("".join(parts) or "0s")
    unit: Literal["D", "ms", "us", "ns"] = "D" if dtype == pl.Date else getattr(dtype, "time_unit", "ns")
    day, _, time_of_day = str(np.datetime64(physical, unit)).partition("T")
    return time_of_day if dtype == pl.Time else f"{day} {time_of_day}".rstrip()
