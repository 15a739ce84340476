"""`clean_values`.

The databases differ in Unicode support, and SQLite has no regular expressions. So the query replaces the
characters that can make a string equal to a known one, and leaves `LOWER` only the ASCII letters.
"""

import unicodedata
from collections.abc import Mapping
from functools import cache
from itertools import batched

import polars as pl

from polars_dm.core.dtypes import is_string_like
from polars_dm.core.errors import ExportError
from polars_dm.core.typed_column import TypedColumn
from polars_dm.preprocess.cleaning.clean_values import CleanNumbers, CleanText, TextRules, _is_representable
from polars_dm.sql.query import Query, SqlColumn
from polars_dm.sql.registry import export_transform
from polars_dm.sql.values import cast_like, format_values, map_levels, match_levels

_MAX_LISTED_VARIANTS = 200
# SQLite before 3.46 parses at most about 30 nested calls.
_MAX_NESTED_CALLS = 16
# Unicode noncharacters, which are reserved for internal use.
_RUN_START, _RUN_END = "\ufdd0", "\ufdd1"
_INVISIBLE = "\0\u200b\ufeff"
_WHITESPACE = "\t\n\v\f\r\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))


def _format_characters(query: Query, text: str) -> str:
    """A literal that lists unprintable characters by code point, since editors change them."""
    if text.isprintable() or "\0" in text or query.dialect.name not in ("duckdb", "sqlite", "postgres"):
        return query.format_literal(text)
    if query.dialect.name == "sqlite":
        return f"char({', '.join(str(ord(character)) for character in text)})"
    return f"({' || '.join(f'chr({ord(character)})' for character in text)})"


def _replace_all(query: Query, value: str, replacements: Mapping[str, str]) -> str:
    """Apply `replacements`, none of which may produce the key of another."""
    singles = {old: new for old, new in replacements.items() if len(old) == len(new) == 1}
    if singles and query.dialect.name != "sqlite":
        tables = (_format_characters(query, "".join(characters)) for characters in (singles, singles.values()))
        value = query.dialect.call("TRANSLATE({0}, {1}, {2})", value, *tables)
        replacements = {old: new for old, new in replacements.items() if old not in singles}
    return _replace_in_order(query, value, replacements)


def _replace_in_order(query: Query, value: str, replacements: Mapping[str, str]) -> str:
    for pairs in batched(replacements.items(), _MAX_NESTED_CALLS, strict=False):
        for old, new in pairs:
            value = f"REPLACE({value}, {_format_characters(query, old)}, {_format_characters(query, new)})"
        value = query.bind(value)
    return value


@cache
def _get_foldings(full_case_folding: bool) -> dict[str, str]:
    """Each non-ASCII character that differs from its key."""
    characters = pl.Series([chr(code) for code in range(0x80, 0x1F000) if not 0xD800 <= code < 0xE000])
    keys = pl.select(TextRules(False, True, (), full_case_folding).build_key(pl.lit(characters))).to_series()
    return dict(pl.DataFrame({"character": characters, "key": keys}).filter(characters != keys).iter_rows())


def _list_compositions(text: str) -> dict[str, str]:
    """The composed form of each decomposed character of `text`, in either case; the longest first."""
    characters = sorted(set(text + text.upper() + text.lower()))
    pairs = [(unicodedata.normalize("NFD", character), character) for character in characters]
    return dict(sorted((pair for pair in pairs if len(pair[0]) > 1), key=lambda pair: -len(pair[0])))


def _normalize_whitespace(query: Query, value: str) -> str:
    value = _replace_all(query, value, dict.fromkeys(_INVISIBLE, "") | dict.fromkeys(_WHITESPACE, " "))
    runs = {" ": _RUN_START + _RUN_END, _RUN_END + _RUN_START: "", _RUN_START + _RUN_END: " "}
    return query.dialect.call("TRIM({0})", _replace_in_order(query, value, runs))


def _clean_text(query: Query, transform: CleanText, value: str) -> str:
    rules = transform.rules
    results = dict(zip(transform._keys, transform.spellings, strict=True)) | rules.replacements
    known = "\n".join([*results, *transform._cleaned_variants.drop_nulls()])
    compositions = _list_compositions(known)
    if rules.trim:
        value = query.bind(_replace_in_order(query, _normalize_whitespace(query, value), compositions))
    key = value
    if rules.unify_case:
        key = _replace_in_order(query, key, compositions) if rules.full_case_folding and not rules.trim else key
        foldings = {old: new for old, new in _get_foldings(rules.full_case_folding).items() if new in known}
        key = query.bind(f"LOWER({_replace_all(query, key, foldings)})")
    keys = pl.Series(list(results), dtype=pl.String)
    return map_levels(query, SqlColumn(key, pl.String()), keys, map(query.format_literal, results.values()), value)


@export_transform.register
def export_clean_text(transform: CleanText, query: Query, column: SqlColumn) -> str:
    if not is_string_like(column.dtype):
        return column.sql
    # Listed variants skip the slow replacements, and are exact for any script.
    variants, cleaned = transform.variants, transform._cleaned_variants
    if len(variants) > _MAX_LISTED_VARIANTS:
        is_listed = variants.str.len_bytes() > variants.str.len_chars()
        variants, cleaned = variants.filter(is_listed), cleaned.filter(is_listed)
    unlisted = query.bind(query.build_case([(f"NOT ({match_levels(query, column, variants)})", column.sql)]))
    return map_levels(query, column, variants, format_values(query, cleaned), _clean_text(query, transform, unlisted))


@export_transform.register
def export_clean_numbers(transform: CleanNumbers, query: Query, column: SqlColumn) -> str:
    number_type = int if column.dtype.is_integer() else float
    numbers = [number_type(code) for code, _ in transform.codes if _is_representable(column.dtype, code)]
    codes = pl.Series(numbers, dtype=pl.Float64 if column.dtype.is_decimal() else column.dtype).unique(
        maintain_order=True
    )
    replaced = transform.transform_column(TypedColumn("code", pl.col("code"), column.dtype))
    replacements = codes.cast(column.dtype, strict=False).to_frame("code").select(replaced).to_series()
    unchanged = column.sql
    if replacements.dtype == pl.String:
        if not column.dtype.is_integer():
            raise ExportError(
                f"mapping= converts a {column.dtype} column to text, which each database formats differently"
            )
        unchanged = query.dialect.call("CAST({0} AS TEXT)", query.dialect.call("CAST({0} AS BIGINT)", column.sql))
    return cast_like(
        query, map_levels(query, column, codes, format_values(query, replacements), unchanged), replacements.dtype
    )
