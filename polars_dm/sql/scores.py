"""Class indices and probabilities from scores, with the ties and limits of `models/linear_scores.py`."""

from collections.abc import Sequence

from polars_dm.core.arrays import TIE_TOLERANCE
from polars_dm.sql.query import Query
from polars_dm.sql.registry import SqlPrediction


def classify_scores(query: Query, scores: Sequence[str], class_count: int) -> SqlPrediction:
    """The argmax and softmax of `scores`. Two classes have one score, the log odds."""
    scores = [query.bind(query.dialect.cast_to_double(score)) for score in scores]
    if class_count == 2:
        (log_odds,) = scores
        prediction = query.build_case([(f"{log_odds} > {query.format_literal(TIE_TOLERANCE)}", "1")], "0")
        probabilities = [query.build_sigmoid(f"-{log_odds}"), query.build_sigmoid(log_odds)]
    else:
        prediction = query.build_argmax(scores, absolute=TIE_TOLERANCE, relative=TIE_TOLERANCE)
        maximum = query.bind(query.build_maximum(scores))
        exponentials = [query.bind(query.build_exponential(f"{score} - {maximum}")) for score in scores]
        total = query.bind(query.build_sum(exponentials))
        probabilities = [f"{value} / {total}" for value in exponentials]
    if class_count > 1:
        probabilities = [query.clip_value(value, 1e-300, 1 - 2**-53) for value in probabilities]
    return SqlPrediction(prediction, probabilities)
