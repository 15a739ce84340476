"""`derive`: formulas in Polars' SQL, translated so that every database gives Polars' result.

The databases disagree on division, rounding, casts and domain errors, so a construct without a rule here raises.
"""

import math
from collections.abc import Callable
from typing import Any, NoReturn

import polars as pl
lazy import sqlglot

from polars_dm.core.decimals import is_narrow_float
from polars_dm.core.dtypes import get_physical_dtype, get_physical_unit, is_string_like
from polars_dm.core.errors import DmError, ExportError
from polars_dm.preprocess.transformation.derive import FittedDerive
from polars_dm.preprocess.transformation.sql_formula import compares_order, parse_formula
from polars_dm.sql.calendar import divide_integers, extract_part, take_remainder
from polars_dm.sql.dialect import generate_sql
from polars_dm.sql.inputs import replace_nan
from polars_dm.sql.query import Query, SqlColumn
from polars_dm.sql.registry import export_step
from polars_dm.sql.values import cast_like, format_first_value, from_float, is_finite, to_float, widen_narrow_float

type _Node = Any

_COMPARISONS = {"eq": "=", "neq": "<>", "lt": "<", "lte": "<=", "gt": ">", "gte": ">="}
_ARITHMETIC = {"add": "+", "sub": "-", "mul": "*"}
_LOGARITHM_BASES = {"ln": math.e, "log1p": math.e, "log10": 10.0, "log2": 2.0}
_DATE_PARTS = {"dow": "dayofweek", "doy": "ordinal_day", "dayofyear": "ordinal_day", "isodow": "weekday"}
_TEXT_FUNCTIONS = {
    "lower": "LOWER({0})",
    "upper": "UPPER({0})",
    "length": "LENGTH({0})",
    "char_length": "LENGTH({0})",
    "replace": "REPLACE({0}, {1}, {2})",
    "starts_with": "(SUBSTRING({0}, 1, LENGTH({1})) = {1})",
    "ends_with": "(SUBSTRING({0}, LENGTH({0}) - LENGTH({1}) + 1) = {1})",
    "strpos": "STRPOS({0}, {1})",
}


def _parse_formula(formula: str) -> _Node:
    """The syntax tree, in which each function call keeps its name and argument order."""

    class Parser(sqlglot.Parser):
        FUNCTIONS = {}  # noqa: RUF012

    class Tokenizer(sqlglot.Tokenizer):
        KEYWORDS = {word: token for word, token in sqlglot.Tokenizer.KEYWORDS.items() if word != "DIV"}  # noqa: RUF012

    try:
        return Parser().parse(Tokenizer().tokenize(formula), formula)[0]
    except sqlglot.errors.SqlglotError:
        raise ExportError(f"the formula {formula!r} is not standard SQL") from None


class _Translator:
    def __init__(self, query: Query, columns: dict[str, SqlColumn]) -> None:
        self.query, self.columns = query, columns
        self.infinity = query.format_literal(math.inf)
        self.nan = query.dialect.call("CAST('NaN' AS DOUBLE)", sqlite="NULL")

    def translate_node(self, node: _Node) -> SqlColumn:
        """The bound value of `node`, with the dtype that Polars gives it."""
        if node.key == "paren":
            return self.translate_node(node.this)
        if node.key == "column":
            return self.columns[node.name]
        try:
            expression = parse_formula("", generate_sql(node), widens_literals=True)
        except DmError:
            self.raise_unsupported(node)
        if not (names := expression.meta.root_names()):
            constant = pl.select(expression).to_series()
            return SqlColumn(format_first_value(self.query, constant), constant.dtype)
        [dtype] = pl.DataFrame(schema={name: self.columns[name].dtype for name in names}).select(expression).dtypes
        name = node.name.lower() if node.key == "anonymous" else node.key
        operands = node.expressions if node.key == "anonymous" else list(node.iter_expressions())
        value = self.translate_syntax(node, dtype) or self.translate_call(
            name, list(map(self.translate_node, operands)), dtype
        )
        return SqlColumn(self.query.bind(cast_like(self.query, value or self.raise_unsupported(node), dtype)), dtype)

    def raise_unsupported(self, node: _Node) -> NoReturn:
        raise ExportError(f"{generate_sql(node)} has no equivalent in every database")

    def align_operands(self, operands: list[SqlColumn], *others: pl.DataType) -> list[str]:
        """`operands` in one representation: the finest among their dtypes and `others`."""
        dtypes = [operand.dtype for operand in operands if operand.dtype != pl.Null] + list(others)
        if len(set(map(is_string_like, dtypes))) > 1:
            raise ExportError("a formula mixes text with other values, which needs a CAST")
        if any(other.is_float() for other in dtypes):
            return [to_float(self.query, operand) for operand in operands]
        if any(other.is_temporal() for other in dtypes):
            unit = min(get_physical_unit(other) for other in dtypes if other.is_temporal())
            ratios = [get_physical_unit(item.dtype) / unit if item.dtype.is_temporal() else 1 for item in operands]
            return [f"({self.to_integer(item)} * {ratio})" for item, ratio in zip(operands, ratios, strict=True)]
        if any(other.is_integer() for other in dtypes):
            return [self.to_integer(item) if item.dtype == pl.Boolean else item.sql for item in operands]
        return [operand.sql for operand in operands]

    def to_integer(self, operand: SqlColumn) -> str:
        value = self.query.dialect.call("CAST({0} AS INT)", operand.sql) if operand.dtype == pl.Boolean else operand.sql
        return self.query.dialect.call("CAST({0} AS BIGINT)", value)

    def widen_integer(self, operand: SqlColumn) -> str:
        """At least 64 bits. Unlike a cast, this keeps the fraction of a float in place of an integer."""
        if operand.dtype == pl.Boolean:
            return self.to_integer(operand)
        return self.query.dialect.call("({0} + CAST(0 AS BIGINT))", operand.sql)

    def translate_syntax(self, node: _Node, dtype: pl.DataType) -> str | None:
        """A construct whose children are not all operands."""
        query, translate = self.query, self.translate_node
        match node.key:
            case "case" | "if":
                branches = node.args["ifs"] if node.key == "case" else [node]
                default = node.args.get("default") or node.args.get("false") or sqlglot.exp.Null()
                results = [*(translate(branch.args["true"]) for branch in branches), translate(default)]
                *values, otherwise = self.align_operands(results, dtype)
                subject = node.this if node.key == "case" else None
                tests = [subject.eq(branch.this) if subject else branch.this for branch in branches]
                return query.build_case(zip([translate(test).sql for test in tests], values, strict=True), otherwise)
            case "is":
                operator = "IS NOT" if node.args.get("negate") else "IS"
                return f"{translate(node.this).sql} {operator} {generate_sql(node.expression)}"
            case "cast" | "trycast":
                return self.translate_cast(translate(node.this), dtype) or self.raise_unsupported(node)
            case "extract":
                return self.translate_date_part(node.name, translate(node.expression))
            case "anonymous" if node.name.lower() == "date_part":
                return self.translate_date_part(node.expressions[0].name, translate(node.expressions[1]))
            case "anonymous" if node.name.lower() in ("round", "trunc"):
                digits = int(generate_sql(node.expressions[1])) if len(node.expressions) > 1 else 0
                return self.translate_rounding(node.name.lower(), translate(node.expressions[0]), digits, node)
            case "like" if node.expression.is_string and "\\" not in node.expression.name:
                value, pattern = translate(node.this).sql, node.expression.name
                # SQLite's LIKE ignores case.
                glob = pattern.translate(str.maketrans({"%": "*", "_": "?", "*": "[*]", "?": "[?]", "[": "[[]"}))
                operator, pattern = ("GLOB", glob) if query.dialect.name == "sqlite" else ("LIKE", pattern)
                return f"{'NOT ' * bool(node.args.get('negate'))}({value} {operator} {query.format_literal(pattern)})"
            case "substring" | "anonymous" if node.key == "substring" or node.name.lower() in ("substr", "left"):
                text, *bounds = node.expressions or list(node.iter_expressions())
                if all(bound.is_int and bound.to_py() > 0 for bound in bounds):
                    arguments = ["1"] * (node.name.lower() == "left") + [generate_sql(bound) for bound in bounds]
                    return query.dialect.call(f"SUBSTRING({{0}}, {', '.join(arguments)})", translate(text).sql)
        return None

    def truncate_value(self, value: str) -> str:
        value = self.query.bind(value)
        return self.query.build_case([(f"{value} < 0", f"CEIL({value})")], f"FLOOR({value})")

    def translate_rounding(self, name: str, operand: SqlColumn, digits: int, node: _Node) -> str:
        if not operand.dtype.is_float():
            return operand.sql if operand.dtype.is_integer() else self.raise_unsupported(node)
        factor = self.query.format_literal(10.0**digits)
        round_value = self.query.round_half_even if name == "round" else self.truncate_value
        return f"{round_value(f'{operand.sql} * {factor}')} / {factor}"

    def translate_cast(self, operand: SqlColumn, dtype: pl.DataType) -> str | None:
        source, query = operand.dtype, self.query
        is_number = source.is_numeric() or source == pl.Boolean
        if dtype == source or (dtype == pl.String and is_string_like(source)):
            return operand.sql
        if dtype == pl.Float64 and (is_number or source.is_temporal()):
            return to_float(query, operand)
        if dtype.is_integer() and source.is_float():
            integer = self.to_integer(SqlColumn(self.truncate_value(operand.sql), source))
            return query.build_case([(is_finite(query, operand.sql), integer)])
        if dtype.is_integer() and not source.is_decimal() and (is_number or source.is_temporal()):
            return self.to_integer(operand)
        if dtype == pl.String and source.is_integer():
            return query.dialect.call("CAST({0} AS TEXT)", self.to_integer(operand))
        if dtype == pl.Date and isinstance(source, pl.Datetime) and source.time_zone is None:
            return divide_integers(query, self.to_integer(operand), int(86_400 / get_physical_unit(source)))
        return None

    def translate_date_part(self, part: str, operand: SqlColumn) -> str:
        part = _DATE_PARTS.get(part.lower(), part.lower())
        if isinstance(operand.dtype, pl.Duration):
            raise ExportError(f"the part {part!r} of a duration has no SQL form")
        if part == "dayofweek":
            return take_remainder(self.query, extract_part(self.query, operand, "weekday"), 7)
        return extract_part(self.query, operand, part)

    def translate_call(self, name: str, operands: list[SqlColumn], dtype: pl.DataType) -> str | None:
        query, texts = self.query, [operand.sql for operand in operands]
        if name in ("and", "or"):
            return f" {name.upper()} ".join(texts)
        if name == "not":
            return f"NOT {texts[0]}"
        if name in ("year", "month", "day", "hour", "dayofweek"):
            return self.translate_date_part(name, operands[0])
        if all(is_string_like(operand.dtype) for operand in operands) and (text := self.translate_text(name, texts)):
            return text
        if name in ("coalesce", "ifnull", "nullif"):
            return f"{name.replace('ifnull', 'coalesce').upper()}({', '.join(self.align_operands(operands, dtype))})"
        if name in (*_COMPARISONS, "between", "in", "nullsafeeq", "nullsafeneq"):
            return self.translate_comparison(name, *self.align_operands(operands))
        if name in ("greatest", "least"):
            result, *others = map(query.bind, self.align_operands(operands, dtype))
            for other in others:
                predicate = f"{result} IS NULL OR {other} {'>' if name == 'greatest' else '<'} {result}"
                result = query.bind(query.build_case([(predicate, other)], result))
            return result
        if dtype.is_temporal():
            return self.translate_temporal(name, operands, dtype)
        if not all(operand.dtype.is_numeric() or operand.dtype in (pl.Boolean, pl.Null) for operand in operands):
            return None
        if dtype.is_float():
            return self.translate_float(name, *(query.bind(to_float(query, operand)) for operand in operands))
        if dtype.is_decimal():
            return self.translate_decimal(name, operands, dtype)
        return self.translate_integer(name, *map(self.widen_integer, operands))

    def translate_text(self, name: str, texts: list[str]) -> str | None:
        if name in ("dpipe", "concat"):
            return " || ".join(texts if name == "dpipe" else [f"COALESCE({text}, '')" for text in texts])
        return self.query.dialect.call(_TEXT_FUNCTIONS[name], *texts) if name in _TEXT_FUNCTIONS else None

    def translate_comparison(self, name: str, left: str, *others: str) -> str:
        if name == "in":
            return f"{left} IN ({', '.join(others)})"
        if name == "between":
            return f"{left} BETWEEN {others[0]} AND {others[1]}"
        if name in _COMPARISONS:
            return f"{left} {_COMPARISONS[name]} {others[0]}"
        is_equal = f"COALESCE({left} = {others[0]}, {left} IS NULL AND {others[0]} IS NULL)"
        return is_equal if name == "nullsafeeq" else f"NOT {is_equal}"

    def translate_temporal(self, name: str, operands: list[SqlColumn], dtype: pl.DataType) -> str | None:
        """A sum or difference. An INTERVAL is excluded, since its months and days have no fixed length."""
        if name not in ("add", "sub") or not all(operand.dtype.is_temporal() for operand in operands):
            return None
        unit = min(map(get_physical_unit, [dtype, *(operand.dtype for operand in operands)]))
        total = f" {_ARITHMETIC[name]} ".join(self.align_operands(operands, dtype))
        return divide_integers(self.query, total, int(get_physical_unit(dtype) / unit))

    def translate_decimal(self, name: str, operands: list[SqlColumn], dtype: pl.DataType) -> str | None:
        """Arithmetic on whole units, which is exact up to 15 digits, rounded to the scale of `dtype`."""
        query, scales = self.query, [getattr(operand.dtype, "scale", 0) for operand in operands]
        if name in ("neg", "abs"):
            return self.translate_integer(name, operands[0].sql)
        if name not in (*_ARITHMETIC, "div"):
            return None

        def shift_digits(value: str, count: int) -> str:
            return f"({value} {'*' if count > 0 else '/'} {query.format_literal(10.0 ** abs(count))})"

        left, right = (
            query.bind(query.round_half_even(shift_digits(to_float(query, operand), scale)))
            for operand, scale in zip(operands, scales, strict=True)
        )
        scale = getattr(dtype, "scale", 0)
        if name == "div":
            units = f"{shift_digits(left, scale - scales[0] + scales[1])} / NULLIF({right}, 0)"
        elif name == "mul":
            units = shift_digits(f"{left} * {right}", scale - sum(scales))
        else:
            units = (
                f"{shift_digits(left, scale - scales[0])} {_ARITHMETIC[name]} {shift_digits(right, scale - scales[1])}"
            )
        return from_float(query, shift_digits(query.round_half_even(units), -scale), 0, dtype)

    def translate_integer(self, name: str, left: str, right: str | None = None) -> str | None:
        if name in _ARITHMETIC:
            return f"{left} {_ARITHMETIC[name]} {right}"
        call, divisor = self.query.dialect.call, f"NULLIF({right}, 0)"
        rules: dict[str, Callable[[], str]] = {
            "neg": lambda: f"-{left}",
            "abs": lambda: f"ABS({left})",
            "sign": lambda: f"SIGN({left})",
            "floor": lambda: call("CAST(FLOOR({0}) AS BIGINT)", left),
            "ceil": lambda: call("CAST(CEIL({0}) AS BIGINT)", left),
            "mod": lambda: call("{0} % {1}", left, divisor),
            "div": lambda: call("{0} // {1}", left, divisor, postgres="{0} / {1}", sqlite="{0} / {1}"),
            "pow": lambda: call("CAST(POWER(CAST({0} AS DOUBLE), {1}) AS BIGINT)", left, str(right)),
        }
        return rules.get({"power": "pow", "ceiling": "ceil"}.get(name, name), lambda: None)()

    def translate_float(self, name: str, left: str, right: str | None = None) -> str | None:
        """IEEE 754 results, also where a database would raise or give null."""
        query, infinity, nan, case = self.query, self.infinity, self.nan, self.query.build_case
        if name in _ARITHMETIC:
            return f"{left} {_ARITHMETIC[name]} {right}"
        if name in _LOGARITHM_BASES:
            value, base = query.bind(f"1 + {left}") if name == "log1p" else left, _LOGARITHM_BASES[name]
            logarithm = query.build_common_logarithm(value) if base == 10 else f"LN({value})"
            logarithm += f" / {query.format_literal(math.log(2))}" * (base == 2)
            return case([(f"{value} = 0", f"-{infinity}"), (f"{value} < 0", nan)], logarithm)
        match name:
            case "div":
                by_zero = case([(f"{left} > 0", infinity), (f"{left} < 0", f"-{infinity}"), (f"{left} = 0", nan)])
                return case([(f"{right} = 0", by_zero)], f"{left} / {right}")
            case "mod":
                quotient = self.truncate_value(f"{left} / NULLIF({right}, 0)")
                return f"{left} - {right} * {quotient}"
            case "neg":
                return f"-{left}"
            case "abs" | "sign" | "floor" | "ceil" | "ceiling" | "atan":
                return f"{name.replace('ceiling', 'ceil').upper()}({left})"
            case "sin" | "cos" | "tan":
                return case([(is_finite(query, left), f"{name.upper()}({left})"), (f"{left} IS NOT NULL", nan)])
            case "sqrt":
                return case([(f"{left} < 0", nan)], f"SQRT({left})")
            case "exp":
                return case([(f"{left} > 709.78", infinity), (f"{left} < -745", "0")], f"EXP({left})")
            case "pow" | "power":
                poles = (f"{left} = 0 AND {right} < 0", infinity), (f"{left} < 0 AND {right} <> FLOOR({right})", nan)
                return case(poles, f"POWER({left}, {right})")
        return None


@export_step.register
def export_derive(step: FittedDerive, query: Query) -> None:
    columns = {}
    for field in step.fields:
        dtype = field.dtype
        if isinstance(dtype, pl.Enum) and any(compares_order(formula) for _, formula in step.formulas):
            raise ExportError(f"the Enum {field.name!r} has an order that text lacks. Derive from it in its own step")
        is_widened = dtype.is_integer() or dtype.is_float()
        dtype = get_physical_dtype(dtype) if is_widened else pl.String() if is_string_like(dtype) else dtype
        column = query.read_column(field)
        is_narrow = step.widens_decimals and is_narrow_float(field.dtype)
        columns[field.name] = SqlColumn(
            query.bind(widen_narrow_float(query, column)) if is_narrow else column.sql, dtype
        )
    for name, formula in step.formulas:
        value, dtype = _Translator(query, columns).translate_node(_parse_formula(formula))
        value = query.bind(value)
        columns[name] = SqlColumn(
            query.bind(replace_nan(query.dialect, value, value) if dtype.is_float() else value), dtype
        )
        query.write_column(name, columns[name].sql)
