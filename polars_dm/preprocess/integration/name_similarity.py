"""Token-based similarity of column names."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from functools import lru_cache

_TOKEN_PATTERN = re.compile(r"[^\W\d_]+|\d+|#")
_CASE_CHANGE = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_SYNONYMS = dict.fromkeys(("#", "no", "nr", "num", "number", "key", "identifier"), "id")
_UNITS = "mm cm m km in inch inches ft mi miles g kg lb lbs oz c f celsius fahrenheit usd eur gbp k pct"
_STOP_WORDS = frozenset([*_UNITS.split(), "of", "the"])


def tokenize_name(name: str) -> tuple[str, ...]:
    """The lowercase tokens of a name in any style: `custID`, `cust-id`, `Cust #`."""
    tokens = _TOKEN_PATTERN.findall(_CASE_CHANGE.sub(" ", name).casefold())
    return tuple(_SYNONYMS.get(token, token) for token in tokens) or (name,)


def compute_name_similarity(first: Sequence[str], second: Sequence[str]) -> float:
    """Similarity in [0, 1] of two token lists. It tolerates reordering, units and abbreviations."""
    if "".join(first) == "".join(second):
        return 1.0
    for short, long in ((first, second), (second, first)):
        if len(long) > 1 and list(short) == ["".join(token[:1] for token in long)]:
            return 0.8
    first, second = ([token for token in name if token not in _STOP_WORDS] or name for name in (first, second))
    similarities = [[_compute_token_similarity(token, other) for other in second] for token in first]
    best_match_sum = sum(map(max, similarities)) + sum(map(max, zip(*similarities, strict=True)))
    return 0.95 * best_match_sum / (len(first) + len(second))


@lru_cache(maxsize=2**16)
def _compute_token_similarity(first: str, second: str) -> float:
    if first == second:
        return 1.0
    short, long = sorted((first, second), key=len)
    if len(short) < 2 or short.isdigit():
        return 0.0
    letters = iter(long)
    if short[0] == long[0] and all(letter in letters for letter in short):
        return 0.85 if long.startswith(short) else 0.7
    ratio = SequenceMatcher(None, short, long).ratio()
    return ratio if ratio >= 0.7 else 0.0
