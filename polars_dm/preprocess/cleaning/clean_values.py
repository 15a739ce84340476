"""`clean_values`: unify spellings, map codes and replace missing-value tokens by null."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral, Real
from typing import Any

import polars as pl

from polars_dm.core.column_step import ColumnStep, ColumnTransform
from polars_dm.core.columns import DtypeConstraint, Schema
from polars_dm.core.dtypes import STRING_LIKE, get_integer_range, is_string_like
from polars_dm.core.errors import OptionError
from polars_dm.core.expressions import aggregate_once, lookup
from polars_dm.core.serialization import check_invariant
from polars_dm.core.source import Source
from polars_dm.core.typed_column import TypedColumn
from polars_dm.core.validation import check_boolean, raise_invalid_option
from polars_dm.preprocess.cleaning.text import detect_identifiers, fold_case, normalize_whitespace
from polars_dm.preprocess.column_selection import list_explicit_names
from polars_dm.stats.counts import count_by_keys

type Code = str | int | float

_OPERATION = "clean_values"
_MAX_VARIANTS = 10_000
_VALUE = pl.col("value")
_STRING_OR_NUMERIC = DtypeConstraint(
    lambda dtype: is_string_like(dtype) or dtype.is_numeric(), "a string, categorical or numeric dtype"
)


@dataclass(frozen=True, eq=False)
class TextRules:
    """The string transformations that do not depend on the data."""

    trim: bool
    unify_case: bool
    codes: tuple[tuple[str, str | None], ...]
    full_case_folding: bool = False
    """False in files of format version 1, whose spellings are distinct only in lowercase."""

    def trim_text(self, text: pl.Expr) -> pl.Expr:
        return normalize_whitespace(text) if self.trim else text

    def build_key(self, trimmed: pl.Expr) -> pl.Expr:
        if not self.unify_case:
            return trimmed
        return fold_case(trimmed) if self.full_case_folding else trimmed.str.to_lowercase()

    def replace_codes(self, text: pl.Expr, key: pl.Expr) -> pl.Expr:
        """The replacement of the code that has this `key`, or else `text`."""
        return key.replace_strict(self.replacements, default=text, return_dtype=pl.String) if self.codes else text

    @cached_property
    def replacements(self) -> dict[str, str | None]:
        """The replacement for each key. A replacement is also the canonical spelling of its own variants."""
        pairs = pl.DataFrame(self.codes, {"value": pl.String, "meaning": pl.String}, orient="row")
        by_key: dict[str, str | None] = {}
        for key, replacement in pairs.select(self.build_key(self.trim_text(_VALUE)), "meaning").iter_rows():
            if by_key.setdefault(key, replacement) != replacement:
                raise OptionError(
                    f"{_OPERATION}: the code {key!r} maps to both {by_key[key]!r} and {replacement!r}. "
                    "Correct mapping= or missing=, or pass unify_case=False if case distinguishes the codes."
                )
        spellings = pairs.select(value="meaning").drop_nulls()
        return dict(spellings.select(key=self.build_key(self.trim_text(_VALUE)), value=_VALUE).iter_rows()) | by_key

    def get_output_dtype(self, dtype: pl.DataType) -> pl.DataType:
        """An Enum keeps its order; its categories are trimmed and their codes replaced."""
        if not isinstance(dtype, pl.Enum):
            return dtype
        trimmed = self.trim_text(pl.lit(dtype.categories))
        cleaned = self.replace_codes(trimmed, self.build_key(trimmed))
        return pl.Enum(pl.select(cleaned.drop_nulls().unique(maintain_order=True)).to_series())


@dataclass(frozen=True, eq=False)
class CleanText(ColumnTransform, tag="clean_text"):
    rules: TextRules
    spellings: pl.Series
    """The most frequent spelling of each value."""
    variants: pl.Series
    """The most frequent raw strings. A lookup is much faster than cleaning each row."""

    def __post_init__(self) -> None:
        for name, strings in (("spellings", self.spellings), ("variants", self.variants)):
            check_invariant(strings.dtype == pl.String and not strings.has_nulls(), f"{name} has a non-string value")
        check_invariant(self.variants.is_unique().all(), "variants has a duplicate")
        check_invariant(self._keys.is_unique().all(), "spellings has two entries with the same key")

    @cached_property
    def _keys(self) -> pl.Series:
        return pl.select(self.rules.build_key(pl.lit(self.spellings))).to_series()

    @cached_property
    def _cleaned_variants(self) -> pl.Series:
        return self.variants.to_frame("value").select(self._clean_text(_VALUE)).to_series()

    def _clean_text(self, text: pl.Expr) -> pl.Expr:
        trimmed = self.rules.trim_text(text)
        key = self.rules.build_key(trimmed)
        if len(self.spellings):
            trimmed = key.replace_strict(self._keys, self.spellings, default=trimmed, return_dtype=pl.String)
        return self.rules.replace_codes(trimmed, key)

    def transform_column(self, column: TypedColumn) -> pl.Expr:
        if not is_string_like(column.dtype):
            return column.expr
        text = column.to_levels()
        cached = lookup(self._cleaned_variants, column.to_category_codes(self.variants))
        is_cached = text.is_in(self.variants.implode())
        # Polars may evaluate a branch on every row, so the cached strings are masked to null.
        cleaned = pl.when(is_cached).then(cached).otherwise(self._clean_text(pl.when(is_cached.not_()).then(text)))
        return cleaned.cast(self.rules.get_output_dtype(column.dtype))

    def list_statistics(self) -> Iterable[tuple[str, Any]]:
        pairs = zip(self.variants, self._cleaned_variants, strict=True)
        return [(f"replaces {raw!r}", cleaned) for raw, cleaned in pairs if raw != cleaned]


@dataclass(frozen=True, eq=False)
class CleanNumbers(ColumnTransform, tag="clean_numbers"):
    codes: tuple[tuple[int | float, str | int | float | None], ...]

    def transform_column(self, column: TypedColumn) -> pl.Expr:
        new_values = [replacement for _, replacement in self.codes]
        cleaned = column.nan_to_null()
        if any(isinstance(replacement, str) for replacement in new_values):
            cleaned = cleaned.cast(pl.String)
            new_values = [None if replacement is None else str(replacement) for replacement in new_values]
        usable_indices = [index for index, (code, _) in enumerate(self.codes) if _is_representable(column.dtype, code)]
        if not usable_indices:
            return cleaned
        number_type = int if column.dtype.is_integer() else float
        # A Float32 column holds -99.9 as the nearest Float32.
        code_dtype = pl.Float64 if column.dtype.is_decimal() else column.dtype
        codes = pl.Series([number_type(self.codes[index][0]) for index in usable_indices], dtype=code_dtype)
        replacements = pl.Series(new_values, strict=False).gather(usable_indices).filter(codes.is_first_distinct())
        code_index = column.to_category_codes(codes.unique(maintain_order=True))
        if column.dtype.is_float() and replacements.dtype.is_numeric():
            replacements = replacements.cast(column.dtype)
        elif column.dtype.is_decimal() and replacements.dtype.is_numeric():
            # Float64 would round the other values, so it is used only if a replacement does not fit.
            decimals = replacements.cast(column.dtype, strict=False)
            replacements = decimals if decimals.cast(replacements.dtype).equals(replacements) else replacements
        replaced = None if replacements.dtype == pl.Null else lookup(replacements, code_index)
        return pl.when(code_index.is_null()).then(cleaned).otherwise(replaced)

    def list_statistics(self) -> Iterable[tuple[str, Any]]:
        return [(f"replaces {code!r}", replacement) for code, replacement in self.codes]


@dataclass(frozen=True, kw_only=True)
class CleanValues(ColumnStep):
    operation = _OPERATION

    trim: bool
    unify_case: bool | None
    mapping: Mapping[Any, Code | None] | None
    missing: Code | Collection[Code]

    def __post_init__(self) -> None:
        super().__post_init__()
        check_boolean(_OPERATION, "trim", self.trim)
        if self.unify_case is not None:
            check_boolean(_OPERATION, "unify_case", self.unify_case)
        if not isinstance(self.mapping, Mapping | None):
            raise_invalid_option(_OPERATION, "mapping", self.mapping, "a mapping from codes to replacements")
        for code, replacement in self._codes:
            if isinstance(code, str) and isinstance(replacement, Real):
                raise OptionError(
                    f"{_OPERATION}: mapping replaces the string {code!r} by the number {replacement}, but a "
                    f"string column keeps its dtype. Map it to {str(replacement)!r} and cast the column afterwards."
                )
        # Raises at the call if one code has two replacements.
        self._text_rules.replacements  # noqa: B018

    @cached_property
    def _codes(self) -> list[tuple[Code, Code | None]]:
        is_scalar = isinstance(self.missing, str) or not isinstance(self.missing, Collection)
        tokens: Any = [self.missing] if is_scalar else self.missing
        return [(_validate_code("a token in missing", token), None) for token in tokens] + [
            (_validate_code("a key of mapping", code), new if new is None else _validate_code("a replacement", new))
            for code, new in (self.mapping or {}).items()
        ]

    @cached_property
    def _text_rules(self) -> TextRules:
        codes = [(str(code), None if replacement is None else str(replacement)) for code, replacement in self._codes]
        # In a string column, an integer code is often written as a float, and the reverse.
        explicit_codes = dict(codes)
        for (code, _), (_, replacement) in zip(self._codes, list(codes), strict=True):
            if not isinstance(code, str) and code % 1 == 0 and abs(code) < 1e15:
                codes += [(text, replacement) for text in (f"{code:.0f}", f"{code:.1f}") if text not in explicit_codes]
        return TextRules(self.trim, self.unify_case is not False, tuple(codes), full_case_folding=True)

    def _detect_identifiers(self, column: TypedColumn, values: pl.Expr, counts: pl.Expr) -> pl.Expr:
        if self.unify_case is not None or isinstance(column.dtype, pl.Enum):
            return pl.lit(False)
        return detect_identifiers(values, counts, is_named=column.name in list_explicit_names(self.columns))

    @cached_property
    def _numeric_transform(self) -> CleanNumbers:
        codes = {code: replacement for code, replacement in self._codes if not isinstance(code, str)}
        return CleanNumbers(tuple(codes.items()))

    def get_dtype_constraint(self) -> DtypeConstraint:
        return _STRING_OR_NUMERIC if self._numeric_transform.codes else STRING_LIKE

    def apply_to_expression(self, expr: pl.Expr) -> pl.Expr:
        # `pl.col("x")` names its column, and a selector does not.
        name = expr.meta.output_name(raise_if_undetermined=False)
        return ColumnStep.apply_to_expression(replace(self, columns=name), expr)

    def build_inline_expression(self, column: TypedColumn, schema: Schema) -> pl.Expr:
        if column.dtype.is_numeric():
            return self._numeric_transform.transform_column(column)
        if column.dtype == pl.Null:
            return column.expr
        rules, text = self._text_rules, column.to_levels()
        if not rules.unify_case:
            trimmed = rules.trim_text(text)
            return rules.replace_codes(trimmed, trimmed).cast(rules.get_output_dtype(column.dtype))
        # Only the distinct values are cleaned, which is much faster than cleaning every row.
        raw, count = pl.element().struct.field("value"), pl.element().struct.field("count")
        counts = text.alias("value").value_counts(name="count").sort()
        trimmed_counts = aggregate_once(counts, pl.struct(value=rules.trim_text(raw), count=count))
        is_identifier = self._detect_identifiers(column, raw, count)
        negated_count = -count.cast(pl.Int64).sum().over(raw)
        totals = trimmed_counts.list.eval(
            pl.struct(raw, count=negated_count, key=rules.build_key(raw), is_identifier=is_identifier)
        )
        key, is_identifier = (pl.element().struct.field(name) for name in ("key", "is_identifier"))
        most_frequent = pl.when(is_identifier).then(raw).otherwise(raw.sort_by(count, raw).first().over(key))
        cleaned = totals.list.eval(rules.replace_codes(most_frequent, key)).explode()
        replaced = text.replace_strict(text.unique().sort(), cleaned, return_dtype=pl.String)
        return replaced.cast(rules.get_output_dtype(column.dtype))

    def fit_columns(self, source: Source, columns: Sequence[TypedColumn]) -> Sequence[ColumnTransform]:
        string_columns = [column for column in columns if not column.dtype.is_numeric()]
        counts = iter(count_by_keys(source, [{"value": column.to_levels()} for column in string_columns]))
        return [
            self._numeric_transform if column.dtype.is_numeric() else self._fit_text_transform(column, next(counts))
            for column in columns
        ]

    def _fit_text_transform(self, column: TypedColumn, counts: pl.DataFrame) -> CleanText:
        rules, counts = self._text_rules, counts.drop_nulls("value")
        trimmed_counts = counts.with_columns(value=rules.trim_text(_VALUE))
        is_identifier = self._detect_identifiers(column, _VALUE, pl.col("count"))
        spellings = pl.Series(dtype=pl.String)
        if rules.unify_case and not trimmed_counts.select(is_identifier).item():
            totals = trimmed_counts.group_by("value").agg(pl.col("count").sum())
            ranked = totals.sort("count", "value", descending=[True, False])
            spellings = ranked.filter(rules.build_key(_VALUE).is_first_distinct())["value"]
        variants = counts.top_k(_MAX_VARIANTS, by=["count", "value"])["value"].sort()
        return CleanText(rules, spellings, variants)


def _is_representable(dtype: pl.DataType, code: float) -> bool:
    if not dtype.is_integer():
        # A finite code must not match the infinity that a narrow float would round it to.
        return (
            not dtype.is_float() or abs(code) == math.inf or not pl.Series([float(code)]).cast(dtype).is_infinite()[0]
        )
    low, high = get_integer_range(dtype)
    return code % 1 == 0 and low <= code <= high


def _validate_code(name: str, value: Any) -> Code:
    if isinstance(value, bool) or not isinstance(value, str | Real):
        raise_invalid_option(_OPERATION, name, value, "a string or a number")
    if isinstance(value, str):
        return value
    return int(value) if isinstance(value, Integral) else float(value)
