"""Linear, naive Bayes, k-means and log-linear models."""

import math

import numpy as np
import polars as pl

from polars_dm.core.arrays import TIE_TOLERANCE, Floats
from polars_dm.core.errors import LimitError
from polars_dm.exporters.encoding import encode_levels, encode_scaled, encode_unscaled, lookup_effect, read_features
from polars_dm.models.kmeans.distances import compute_level_distances
from polars_dm.models.kmeans.model import KMeans
from polars_dm.models.linear.model import LinearModel
from polars_dm.models.loglinear import LogLinearModel
from polars_dm.models.naive_bayes.model import NaiveBayes
from polars_dm.sql.query import Query, SqlColumn
from polars_dm.sql.registry import SqlPrediction, export_model
from polars_dm.sql.scores import classify_scores
from polars_dm.sql.values import lookup_values, map_intervals

_MAX_Z_SCORE = 1e100
_MAX_CELLS = 100_000


@export_model.register
def export_linear_model(model: LinearModel, query: Query, proba: bool) -> SqlPrediction:
    columns, encoding = read_features(query, model.inputs), model.encoding
    scaled = [encode_scaled(query, encoder, columns) for encoder in encoding.numbers]
    codes = [encode_levels(query, encoder, columns) for encoder in encoding.categories]
    level_offset, scores = 1 + len(scaled), []
    for weights in model.weights.T:
        slices = zip(codes, encoding.get_level_slices(level_offset), strict=True)
        effects = [lookup_effect(query, code, weights[levels]) for code, levels in slices]
        product = query.dialect.cast_to_double(query.build_dot_product(scaled, weights[1:level_offset]))
        scores.append(query.build_sum([product, *effects, query.format_literal(weights[0])]))
    return classify_scores(query, scores, len(model.classes)) if model.classes else SqlPrediction(scores[0])


@export_model.register
def export_naive_bayes(model: NaiveBayes, query: Query, proba: bool) -> SqlPrediction:
    columns, encoding, class_count = read_features(query, model.inputs), model.encoding, len(model.classes)

    def to_scores(log_values: Floats) -> Floats:
        return log_values[..., 1:] - log_values[..., :1] if class_count == 2 else log_values

    terms = [[query.format_literal(prior)] for prior in to_scores(np.log(model._compute_prior()))]
    for index in model._get_gaussian_indices():
        scaled = encode_scaled(query, encoding.numbers[index], columns, filled=False)
        z = query.bind(query.clip_value(scaled, -_MAX_Z_SCORE, _MAX_Z_SCORE))
        mean, variance = model.means[index], model.variances[index]
        weights = np.array([-0.5 / variance, mean / variance, -(mean**2 / variance + np.log(variance)) / 2])
        for score_terms, coefficients in zip(terms, to_scores(weights).T, strict=True):
            a, b, c = map(query.format_literal, coefficients)
            score_terms.append(f"COALESCE(({a} * {z} + {b}) * {z} + {c}, 0)")
    codes = [encode_levels(query, encoder, columns) for encoder in encoding.categories]
    for intervals in model.intervals:
        encoder = encoding.numbers[intervals.number]
        if not (column := columns[encoder.feature]).dtype.is_float():
            column = SqlColumn(query.bind(encode_unscaled(query, encoder, columns)), pl.Float64())
        indices = list(map(str, range(len(intervals.counts))))
        codes.append(query.bind(map_intervals(query, column, intervals.edges, indices)))
    for code, likelihoods in zip(codes, model._compute_likelihoods(), strict=True):
        for score_terms, effects in zip(terms, to_scores(np.log(likelihoods)).T, strict=True):
            score_terms.append(lookup_effect(query, code, effects))
    return classify_scores(query, list(map(query.build_sum, terms)), class_count)


@export_model.register
def export_kmeans(model: KMeans, query: Query, proba: bool) -> SqlPrediction:
    columns, encoding = read_features(query, model.inputs), model.encoding
    scaled = [encode_scaled(query, encoder, columns) for encoder in encoding.numbers]
    codes = [encode_levels(query, encoder, columns) for encoder in encoding.categories]
    scores = []
    for center, distances in zip(model.positions, compute_level_distances(encoding, model.positions), strict=True):
        offsets = [f"({z} - {query.format_literal(value)})" for z, value in zip(scaled, center, strict=False)]
        slices = zip(codes, encoding.get_level_slices(), strict=True)
        effects = [lookup_effect(query, code, distances[levels]) for code, levels in slices]
        scores.append("-" + query.build_sum([*(f"{offset} * {offset}" for offset in offsets), *effects]))
    return SqlPrediction(query.build_argmax(scores, relative=TIE_TOLERANCE))


@export_model.register
def export_loglinear_model(model: LogLinearModel, query: Query, proba: bool) -> SqlPrediction:
    sizes = [size + 1 for size in model.observed.shape]
    if math.prod(sizes) > _MAX_CELLS:
        raise LimitError(
            f"to_sql: with its totals the table has {math.prod(sizes):,} cells, but a query lists at most "
            f"{_MAX_CELLS:,}. Store cells() as a table and join it."
        )
    columns = read_features(query, model.inputs)
    # An unknown level has the last code, which selects the total over its column.
    codes = [
        query.bind(f"COALESCE(NULLIF({encode_levels(query, encoder, columns)}, -1), {size - 1})")
        for encoder, size in zip(model.encoding.categories, sizes, strict=True)
    ]

    def lookup_cell(table: Floats, axis: int) -> str:
        if table.ndim == 1:
            return lookup_values(query, codes[axis], table)
        cases = ((f"{codes[axis]} = {code}", lookup_cell(part, axis + 1)) for code, part in enumerate(table))
        return query.build_case(cases)

    return SqlPrediction(lookup_cell(model._probability_table.to_numpy().reshape(sizes), 0))
