"""A rule list as one `CASE` expression."""

import polars as pl

from polars_dm.models.rule_list.model import RuleList
from polars_dm.rules.sql import join_terms
from polars_dm.sql.query import Query
from polars_dm.sql.registry import SqlPrediction, export_model
from polars_dm.sql.values import lookup_values, match_condition


@export_model.register
def export_rule_list(model: RuleList, query: Query, proba: bool) -> SqlPrediction:
    predicates = [
        join_terms("AND", [match_condition(query, condition) for condition in rule]) for rule in model._rule_conditions
    ]
    labels = model._probabilities.argmax(axis=1)
    *results, default = map(str, range(model.n_rules) if proba else labels)
    result = query.build_case(zip(predicates, results, strict=True), default)
    if not proba:
        return SqlPrediction(result)
    index = query.bind(result)
    probabilities = [lookup_values(query, index, pl.Series(values)) for values in model._probabilities.T]
    return SqlPrediction(lookup_values(query, index, pl.Series(labels)), probabilities)
