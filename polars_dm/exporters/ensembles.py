"""Ensembles as sums of their trees' `CASE` expressions."""

from polars_dm.core.errors import LimitError
from polars_dm.exporters.trees import build_tree_case
from polars_dm.models.ensemble.model import Boosting, Ensemble, Forest
from polars_dm.models.tree.export.paths import PathConditions
from polars_dm.sql.query import Query
from polars_dm.sql.registry import SqlPrediction, export_model
from polars_dm.sql.scores import classify_scores

MAX_LEAF_VALUES = 1_000_000


def _build_scores(model: Ensemble, query: Query) -> list[str]:
    if (value_count := model.table.value.size) > MAX_LEAF_VALUES:
        raise LimitError(
            f"to_sql: the model has {value_count:,} leaf values, more than the limit of {MAX_LEAF_VALUES:,}. "
            "Lower n_trees or max_depth, raise min_leaf, or use predict."
        )
    terms: list[list[str]] = [[] for _ in model.base_score]
    for splits, first_score, values in model._iter_trees():
        paths = PathConditions(splits)
        for score, row in enumerate(values.tolist(), first_score):
            results = [query.format_literal(value) for value in row]
            terms[score].append(build_tree_case(query, paths, results))
    scale = query.format_literal(model.leaf_scale)
    return [
        query.bind(f"{query.dialect.cast_to_double(query.build_sum(cases))} * {scale} + {query.format_literal(base)}")
        for cases, base in zip(terms, model.base_score.tolist(), strict=True)
    ]


@export_model.register
def export_boosting(model: Boosting, query: Query, proba: bool) -> SqlPrediction:
    scores = _build_scores(model, query)
    if model.loss == "log_loss":
        return classify_scores(query, scores, len(model.classes))
    return SqlPrediction(scores[0] if model._has_identity_link else query.build_exponential(scores[0]))


@export_model.register
def export_forest(model: Forest, query: Query, proba: bool) -> SqlPrediction:
    scores, class_count = _build_scores(model, query), len(model.classes)
    if not class_count:
        return SqlPrediction(scores[0])
    margins = probabilities = scores
    if class_count == 2:
        margins, probabilities = [f"{scores[0]} - {query.format_literal(0.5)}"], [f"1 - {scores[0]}", scores[0]]
    prediction = classify_scores(query, margins, class_count).prediction
    return SqlPrediction(prediction, [query.clip_value(probability, 0.0, 1.0) for probability in probabilities])
