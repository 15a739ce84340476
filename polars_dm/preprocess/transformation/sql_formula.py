"""Parsing an elementwise SQL expression.

Polars opens the files of a subquery while it parses, and formulas also come from saved files, so the tokens
are checked against an allowlist before parsing.
"""

import re
from functools import lru_cache
from typing import NoReturn

import polars as pl

from polars_dm.core.errors import OptionError

MAX_TOKENS = 500

FUNCTIONS = frozenset(
    re.findall(
        r"\w+",
        """abs acos asin atan atan2 cbrt ceil ceiling cos cot degrees div exp floor ln log log10 log1p log2
        mod pi pow power radians round sign sin sqrt tan trunc
        cast try_cast coalesce greatest if ifnull least nullif
        char_length concat concat_ws ends_with initcap left length lower ltrim position regexp_extract
        regexp_like regexp_replace replace reverse right rtrim split_part starts_with strpos substr substring
        trim upper
        date_part day dayofweek extract hour month strftime strptime year""",
    )
)
_KEYWORDS_BEFORE_PARENTHESIS = frozenset(
    ("and", "or", "not", "in", "case", "when", "then", "else", "between", "like", "ilike", "from", "for")
) | {"decimal", "numeric", "varchar"}
_CALLS_WITH_CONSTANTS = frozenset(
    ("in", "decimal", "numeric", "varchar", "round", "trunc", "regexp_extract", "left", "right", "substr", "substring")
)
"""Calls whose integer arguments Polars requires, or optimizes, as plain literals."""
_FUNCTIONS_WITH_FROM = frozenset(("extract", "substring", "substr", "trim"))
_MULTI_ROW_KEYWORDS = frozenset(("select", "with", "over"))
_CURRENT_TIME_KEYWORDS = frozenset(("current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"))

# Comments and prefixed strings such as E'..' match nothing: in them Polars would see quotes differently.
_TOKEN = re.compile(
    r"""(?P<space>[ \t\r\n]+)
      | (?<!\w)(?<!\w&)(?P<string>'(?:[^']|'')*')
      | (?P<quoted>"(?:[^"]|"")*")
      | (?P<word>[^\W\d]\w*)
      | (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?(?!\w))
      | (?P<operator>(?!--|/\*)(?:::|[-+*/%<>=!|&^~(),]))""",
    re.VERBOSE,
)


@lru_cache(maxsize=256)
def parse_formula(name: str, formula: str, *, widens_literals: bool = False) -> pl.Expr:
    """The expression for column `name`, or an error if it needs more than the values of one row."""
    _check_tokens(name, formula)
    try:
        expression = pl.sql_expr(_rewrite_literals(formula, widens_literals))
    except pl.exceptions.PolarsError as error:
        _raise_invalid_formula(name, f"is not a SQL expression ({str(error).splitlines()[0]})", "Check its syntax")
    if expression.meta.undo_aliases().meta.ne(expression):
        _raise_invalid_formula(
            name, "ends in an unexpected identifier", "Add the missing operator, or put the name in double quotes"
        )
    return expression


def compares_order(formula: str) -> bool:
    """Whether a valid `formula` has an operator or function that depends on the order of values."""
    return any(
        token in ("<", ">", "between", "greatest", "least")
        for _, token in _tokenize_formula("", formula.replace("<>", "!="))
    )


def _rewrite_literals(formula: str, widens_integers: bool) -> str:
    """`formula` with 64-bit numeric literals.

    Polars reads 2.54 as Decimal, which rounds a quotient and raises on division by zero, and 2 as Int32.
    """
    tokens: list[str] = []
    enclosing_calls, previous = [""], ""
    for match in _TOKEN.finditer(formula):
        token = match[0]
        if token == "(":
            enclosing_calls.append(previous)
        elif token == ")" and len(enclosing_calls) > 1:
            enclosing_calls.pop()
        elif re.fullmatch(r"[0-9]*\.[0-9]*", token):
            token += "e0"
        elif widens_integers and re.fullmatch(r"[0-9]{1,10}", token):
            is_constant = enclosing_calls[-1] in _CALLS_WITH_CONSTANTS and previous in ("(", ",", "-")
            token += "" if is_constant else "::BIGINT"
        tokens.append(token)
        previous = previous if token.isspace() else token.lower()
    return "".join(tokens)


def _raise_invalid_formula(name: str, problem: str, remedy: str) -> NoReturn:
    raise OptionError(f"derive: the formula for {name!r} {problem}. {remedy}.")


def _tokenize_formula(name: str, formula: str) -> list[tuple[str | None, str]]:
    tokens, offset = [], 0
    while offset < len(formula):
        match = _TOKEN.match(formula, offset)
        if match is None:
            _raise_invalid_formula(
                name,
                f"has an invalid token at {formula[offset : offset + 20]!r}",
                "Put strings in single quotes and special column names in double quotes, and remove comments",
            )
        if match.lastgroup != "space":
            tokens.append((match.lastgroup, match[0].lower()))
        if len(tokens) > MAX_TOKENS:
            _raise_invalid_formula(name, f"has more than {MAX_TOKENS} tokens", "Split it into several formulas")
        offset = match.end()
    return tokens


def _check_tokens(name: str, formula: str) -> None:
    enclosing_calls: list[str] = []
    previous_kind: str | None = "operator"
    previous = ""
    for kind, token in _tokenize_formula(name, formula):
        if token == "(":
            if (
                previous_kind in ("word", "quoted", "string")
                and previous not in FUNCTIONS | _KEYWORDS_BEFORE_PARENTHESIS
            ):
                _raise_invalid_formula(
                    name,
                    f"calls {previous}, which is not an allowed elementwise function",
                    f"Use {', '.join(sorted(FUNCTIONS))}",
                )
            enclosing_calls.append(previous)
        elif token == ")":
            del enclosing_calls[-1:]
        elif token in _MULTI_ROW_KEYWORDS or (
            token == "from"
            and previous != "distinct"
            and (previous == "(" or not _FUNCTIONS_WITH_FROM & set(enclosing_calls[-1:]))
        ):
            _raise_invalid_formula(
                name,
                f"uses {token.upper()}, but must be elementwise",
                "If that is a column's name, put it in double quotes",
            )
        elif token in _CURRENT_TIME_KEYWORDS:
            _raise_invalid_formula(name, f"uses {token.upper()}, which is not deterministic", "Use a date literal")
        previous_kind, previous = kind, token
