"""The options that the pattern miners share."""

import math
from dataclasses import dataclass
from typing import Literal, NoReturn

import numpy as np

from polars_dm.core.errors import LimitError, OptionError
from polars_dm.core.validation import check_choice, check_integer, check_number, raise_invalid_option

type PatternKind = Literal["all", "closed", "maximal"]

DEFAULT_TOP_K = 1_000
DEFAULT_MAX_PATTERNS = 20_000_000


def convert_threshold(value: float) -> float:
    """`value` as a Python float. A narrow NumPy float stands for its shortest decimal."""
    return float(str(value) if isinstance(value, np.floating) else value)


@dataclass(frozen=True)
class MiningOptions:
    """The options as the user passed them."""

    operation: str
    min_support: float | None
    min_count: int | None
    max_length: int | None
    kind: PatternKind
    top_k: int | None
    max_patterns: int

    def __post_init__(self) -> None:
        if self.min_support is not None:
            check_number(self.operation, "min_support", self.min_support)
            if not 0 < self.min_support <= 1:
                expected = "a fraction above 0 and at most 1 (min_count takes a count)"
                raise_invalid_option(self.operation, "min_support", self.min_support, expected)
            if self.min_count is not None:
                raise OptionError(f"{self.operation}: min_support and min_count are both set. Pass only one.")
        for name in ("min_count", "max_length", "top_k"):
            if getattr(self, name) is not None:
                check_integer(self.operation, name, getattr(self, name), 1)
        check_choice(self.operation, "kind", self.kind, PatternKind)
        check_integer(self.operation, "max_patterns", self.max_patterns, 1, 2**31 - 1)

    @property
    def has_threshold(self) -> bool:
        return self.min_support is not None or self.min_count is not None

    def resolve_query(self, row_count: int) -> PatternQuery:
        """The query for `row_count` transactions or sequences."""
        min_count = min(int(self.min_count or 1), row_count + 1)
        if self.min_support is not None and row_count:
            # The product may be rounded past an integer, as 0.07 * 100 is, but a quotient is rounded correctly.
            min_support = convert_threshold(self.min_support)
            min_count = math.ceil(min_support * row_count) - 1
            while min_count / row_count < min_support:
                min_count += 1
        top_k = int(self.top_k) if self.top_k else None if self.has_threshold else DEFAULT_TOP_K
        max_length = self.max_length and int(self.max_length)
        return PatternQuery(self.operation, min_count, max_length, self.kind, top_k, int(self.max_patterns))


@dataclass(frozen=True)
class PatternQuery:
    """The parameters of one search."""

    operation: str
    min_count: int
    max_length: int | None
    kind: PatternKind
    top_k: int | None
    max_patterns: int

    def check_pattern_count(self, pattern_count: int) -> None:
        """Raise if the search, which has found `pattern_count` patterns, would return too many."""
        if min(pattern_count, self.top_k or pattern_count) > self.max_patterns:
            noun = "frequent" if self.kind == "all" else self.kind
            self.raise_limit_error(f"{noun} patterns", "min_support or min_count")

    def raise_limit_error(self, noun: str, thresholds: str) -> NoReturn:
        raise LimitError(
            f"{self.operation}: there are more than max_patterns={self.max_patterns:,} {noun} with a count of at "
            f"least {self.min_count:,}. Raise {thresholds}, lower max_length, or raise max_patterns."
        )
