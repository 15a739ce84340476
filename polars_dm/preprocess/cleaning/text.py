"""String normalization, case folding and identifier detection."""

from functools import cache

import polars as pl

_MIN_IDENTIFIER_COUNT = 20
# Mixed case that natural-language words lack: "aB", "a1B" or "ABc".
_IRREGULAR_CASE = r"\p{Ll}\d*\p{Lu}|\p{Lu}\d*\p{Lu}\d*\p{Ll}"


def normalize_whitespace(text: pl.Expr) -> pl.Expr:
    """Strip both ends and collapse each inner run of whitespace to one space.

    Also remove NULs and zero-width spaces, and compose accents (NFC).
    """
    # Most strings are already normalized ASCII, and skip the slow operations.
    unnormalized = pl.when(text.str.contains(r"[^ -~]|^ | $|  ")).then(text)
    visible = unnormalized.str.replace_all(r"[\x00\x{200B}\x{FEFF}]", "").str.normalize("NFC")
    return pl.coalesce(visible.str.strip_chars().str.replace_all(r"\s{2,}|[^\S ]", " "), text)


@cache
def _get_special_foldings() -> dict[str, str]:
    """The lowercase characters that case folding changes, such as "ß", and the fullwidth forms of ASCII."""
    characters = map(chr, range(0x10000))
    fullwidth = {chr(code + 0xFEE0): chr(code) for code in range(ord("!"), ord("~") + 1)}
    return fullwidth | {char: char.casefold() for char in characters if char.casefold() != char == char.lower()}


def fold_case(text: pl.Expr) -> pl.Expr:
    """Unicode's canonical caseless form, which is equal for "Straße" and "STRASSE"."""
    non_ascii = pl.when(text.str.len_bytes() > text.str.len_chars()).then(text)
    lowercase = non_ascii.str.normalize("NFD").str.to_lowercase()
    caseless = lowercase.str.replace_many(_get_special_foldings()).str.normalize("NFC")
    return pl.coalesce(caseless, text.str.to_lowercase())


def normalize_text(text: pl.Expr) -> pl.Expr:
    """A key that is equal for strings that differ only in case or whitespace."""
    return fold_case(normalize_whitespace(text))


def build_spelling_key(values: pl.Expr, counts: pl.Expr) -> pl.Expr:
    """For a column's distinct `values`, a key that is equal where `clean_values()` would merge them."""
    trimmed = normalize_whitespace(values)
    return pl.when(detect_identifiers(trimmed, counts, is_named=False)).then(trimmed).otherwise(fold_case(trimmed))


def detect_identifiers(values: pl.Expr, counts: pl.Expr, *, is_named: bool) -> pl.Expr:
    """Whether a column's distinct, trimmed `values` are keys whose case must stay, as an aggregate.

    Irregular case shows that case carries information. Digits or uniqueness only suggest it, and do not
    count in a column that the user selected by name (`is_named`).
    """
    is_irregular, has_digit = values.str.contains(_IRREGULAR_CASE), values.str.contains(r"\d")
    is_key = is_irregular.mean() >= 1 / 8
    if not is_named:
        is_unique = values.count() >= 0.9 * counts.filter(values.is_not_null()).sum()
        is_key |= (has_digit.mean() >= 0.5) | is_unique
    has_many_values = values.drop_nulls().str.to_lowercase().n_unique() >= _MIN_IDENTIFIER_COUNT
    are_tokens = values.str.contains(" ", literal=True).mean() <= 0.1
    return (are_tokens & ((has_many_values & is_key) | ((is_irregular & has_digit).mean() >= 0.25))).fill_null(False)
