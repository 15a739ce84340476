"""Bayesian networks."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from polars_dm.exporters.encoding import read_features
from polars_dm.models.network.model import BayesNetwork
from polars_dm.models.network.symbolic import EXCLUDED_LOG_VALUE, MIN_EXPONENT, unroll_log_joint
from polars_dm.models.network.variables import States
from polars_dm.sql.query import Query, SqlColumn
from polars_dm.sql.registry import SqlPrediction, export_model
from polars_dm.sql.scores import classify_scores
from polars_dm.sql.values import map_intervals, map_levels


@dataclass(frozen=True)
class _SqlArithmetic:
    query: Query

    def bind(self, values: Iterable[str]) -> list[str]:
        return list(map(self.query.bind, values))

    def build_sum(self, terms: Sequence[str], constant: float) -> str:
        return self.query.build_sum([*terms, self.query.dialect.cast_to_double(self.query.format_literal(constant))])

    def build_maximum(self, values: Sequence[str]) -> str:
        return self.query.build_maximum(values)

    def mask_state(self, value: str, code: str, state: int, size: int) -> str:
        excluded = self.query.format_literal(EXCLUDED_LOG_VALUE)
        return self.query.build_case([(f"{code} IN ({state}, {size})", value)], excluded)

    def build_ratio(self, log_value: str, log_maximum: str) -> str:
        exponents = [f"{log_value} - {log_maximum}", self.query.format_literal(MIN_EXPONENT)]
        return f"EXP({self.query.build_maximum(exponents)})"

    def build_log_dot_product(self, values: Sequence[str], weights: Sequence[float], offset: str) -> str:
        return f"({self.query.dialect.call('LN({0})', self.query.build_dot_product(values, weights))} + {offset})"


def _encode_states(query: Query, states: States, column: SqlColumn) -> str:
    """`States.encode_column`, as a bound value."""
    if states.size == 1:
        return "0"
    codes = list(map(str, range(states.size)))
    if states.is_binned:
        return query.bind(f"COALESCE({map_intervals(query, column, states.values, codes)}, {states.size})")
    return query.bind(map_levels(query, column, states.values, codes, str(states.size)))


@export_model.register
def export_bayes_network(model: BayesNetwork, query: Query, proba: bool) -> SqlPrediction:
    columns = read_features(query, model.inputs)
    codes = [_encode_states(query, node.states, column) for node, column in zip(model.nodes, columns, strict=False)]
    scores = unroll_log_joint(
        "to_sql", model._prediction_engine, _SqlArithmetic(query), codes, model._get_target_index()
    )
    if not model.classes:
        return SqlPrediction(scores[0])
    return classify_scores(query, [f"({scores[1]} - {scores[0]})"] if len(scores) == 2 else scores, len(scores))
