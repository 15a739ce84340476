"""Rendering a `Query` as one expression or one `SELECT`.

Each bound value is a column of the first common table expression that follows all of its operands.
"""

from collections.abc import Callable, Mapping, Sequence

from polars_dm.core.columns import make_temporary_prefix
from polars_dm.core.errors import LimitError
from polars_dm.rules.sql import MAX_CHARACTERS, check_identifiers
from polars_dm.sql.query import REFERENCE, Query, TableColumn

_EXCLUSION_KEYWORDS = {"duckdb": "EXCLUDE", "snowflake": "EXCLUDE", "spark": "EXCEPT", "bigquery": "EXCEPT"}
# Without these the planners substitute each value into its uses, which is exponential in the number of stages.
_OPTIMIZATION_FENCES = {"postgres": " OFFSET 0", "sqlite": " LIMIT -1 OFFSET 0"}
_MAX_STAGE_WIDTHS = {"postgres": 1_664, "sqlite": 2_000}


def _list_references(text: str) -> list[int]:
    return list(map(int, REFERENCE.findall(text)))


class _Stages:
    """The bindings that `outputs` depend on, grouped by depth."""

    def __init__(self, query: Query, outputs: Sequence[str], output_names: Sequence[str] = ()) -> None:
        self.dialect, self.results = query.dialect, {*_list_references(output) for output in outputs}
        self.columns: dict[int, str] = {}
        self.values: dict[int, str] = {}
        required = set(self.results)
        for index, binding in reversed(list(enumerate(query.bindings))):
            if index in required and isinstance(binding, TableColumn):
                self.columns[index] = binding.name
            elif index in required and isinstance(binding, str):
                self.values[index] = binding
                required.update(_list_references(binding))
        self.values = dict(reversed(self.values.items()))
        names = [binding.name for binding in query.bindings if isinstance(binding, TableColumn)]
        check_identifiers([*self.columns.values(), *output_names], [*names, *output_names])
        self.prefix = make_temporary_prefix(name.lower() for name in (*names, *output_names))
        self.names = {index: f"{self.prefix}{number}" for number, index in enumerate(self.values, start=1)}
        self.qualify_columns("")

    def qualify_columns(self, qualifier: str) -> None:
        self.names |= {index: qualifier + self.dialect.quote_identifier(name) for index, name in self.columns.items()}

    def resolve_references(self, text: str) -> str:
        return REFERENCE.sub(lambda match: self.names[int(match[1])], text)

    def render_select(self, items: Sequence[str], table: str | None = None) -> str:
        """A `SELECT` of `items`. Without `table`, it reads the columns of an enclosing query."""
        depths: dict[int, int] = {}
        last_uses: dict[int, int] = {}
        for index, value in self.values.items():
            operands = [operand for operand in _list_references(value) if operand in depths]
            depths[index] = 1 + max(map(depths.__getitem__, operands), default=0)
            last_uses |= {operand: max(depths[index], last_uses.get(operand, 0)) for operand in operands}
        stages: dict[int, list[int]] = {}
        for index, depth in depths.items():
            stages.setdefault(depth, []).append(index)
        definitions, live, source = [], list[int](), f"\n  FROM {table}" if table else ""
        for depth, indices in stages.items():
            live = [index for index in live if index in self.results or last_uses[index] > depth]
            copied = ["*"] if table else [self.names[index] for index in live]
            computed = [f"{self.resolve_references(self.values[index])} AS {self.names[index]}" for index in indices]
            live += indices
            self._check_width(len(live))
            body = ",\n    ".join([", ".join(copied)] * bool(copied) + computed)
            fence = _OPTIMIZATION_FENCES.get(self.dialect.name, "")
            definitions.append(f"{self.prefix}stage{depth} AS (\n  SELECT {body}{source}{fence}\n)")
            source = f"\n  FROM {self.prefix}stage{depth}"
        select = "SELECT " + ",\n  ".join(map(self.resolve_references, items)) + source.replace("\n  ", "\n", 1)
        return f"WITH {', '.join(definitions)}\n{select}" if definitions else select

    def _check_width(self, width: int) -> None:
        if width > (limit := _MAX_STAGE_WIDTHS.get(self.dialect.name, width)):
            raise LimitError(
                f"to_sql: the query needs {width:,} intermediate columns, but {self.dialect.name} allows {limit:,}. "
                "Fit on fewer features or levels, or use predict."
            )


def render_expression(query: Query, output: str) -> str:
    """`output` as one expression over unqualified column names."""
    stages = _Stages(query, [output])
    if query.dialect.name in ("duckdb", "sqlite", "postgres"):
        return f"({stages.render_select([output])})"
    # The other dialects restrict correlated subqueries, so each value is substituted into its uses.
    for index, value in stages.values.items():
        if sum(len(stages.names[operand]) for operand in _list_references(value)) > MAX_CHARACTERS:
            raise LimitError(f"to_sql: the expression needs more than {MAX_CHARACTERS:,} characters. Pass table=.")
        stages.names[index] = f"({stages.resolve_references(value)})"
    return stages.resolve_references(output)


def render_select(query: Query, table: str, outputs: Mapping[str, str], decode: Callable[[str], str]) -> str:
    """Select all columns of `table` and the numeric `outputs`, by name. `decode` is applied to the first."""
    dialect, values = query.dialect, list(map(query.bind, outputs.values()))
    stages, table = _Stages(query, values, list(outputs)), dialect.format_table(table)

    def name_outputs(texts: Sequence[str]) -> list[str]:
        pairs = zip([decode(texts[0]), *texts[1:]], outputs, strict=True)
        return [f"{text} AS {dialect.quote_identifier(name)}" for text, name in pairs]

    if keyword := _EXCLUSION_KEYWORDS.get(dialect.name):
        excluded = ", ".join(stages.names[index] for index in stages.values)
        return stages.render_select([f"* {keyword} ({excluded})", *name_outputs(values)], table)
    # These dialects cannot exclude columns from `*`, so a correlated subquery holds the stages.
    row, result = f"{stages.prefix}row", f"{stages.prefix}result"
    stages.qualify_columns(f"{row}.")
    if dialect.name == "postgres":
        items, source = [f"{result}.*"], f"LATERAL ({stages.render_select(name_outputs(values))})"
    elif len(values) == 1:
        name = dialect.quote_identifier(next(iter(outputs)))
        return f"SELECT {row}.*, ({stages.render_select([decode(values[0])])}) AS {name}\nFROM {table} AS {row}"
    else:
        # A table-valued function is SQLite's only lateral join.
        items = name_outputs([f"json_extract({result}.value, '$[{index}]')" for index in range(len(values))])
        source = f"json_each(({stages.render_select([f'json_array(json_array({", ".join(values)}))'])}))"
    return f"SELECT {',\n  '.join([f'{row}.*', *items])}\nFROM {table} AS {row} CROSS JOIN {source} AS {result}"
