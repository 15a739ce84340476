"""The multilayer perceptron."""

from polars_dm.exporters.encoding import encode_levels, encode_scaled, lookup_effect, read_features
from polars_dm.models.mlp.model import MAX_Z_SCORE, MLP
from polars_dm.sql.query import Query
from polars_dm.sql.registry import SqlPrediction, export_model
from polars_dm.sql.scores import classify_scores


@export_model.register
def export_mlp(model: MLP, query: Query, proba: bool) -> SqlPrediction:
    columns, encoding = read_features(query, model.inputs), model.encoding
    scaled = (encode_scaled(query, encoder, columns) for encoder in encoding.numbers)
    values = [query.bind(query.clip_value(value, -MAX_Z_SCORE, MAX_Z_SCORE)) for value in scaled]
    codes = [encode_levels(query, encoder, columns) for encoder in encoding.categories]
    level_slices = list(zip(codes, encoding.get_level_slices(1 + len(values)), strict=True))
    zero = query.format_literal(0.0)
    for layer in model.layers:
        scores = []
        for weights in layer.T:
            product = query.dialect.cast_to_double(query.build_dot_product(values, weights[1 : 1 + len(values)]))
            effects = [lookup_effect(query, code, weights[levels]) for code, levels in level_slices]
            scores.append(query.bind(query.build_sum([product, *effects, query.format_literal(weights[0])])))
        values, level_slices = [query.bind(query.build_maximum([score, zero])) for score in scores], []
    return classify_scores(query, scores, len(model.classes)) if model.classes else SqlPrediction(scores[0])
