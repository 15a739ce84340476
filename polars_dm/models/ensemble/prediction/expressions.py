"""The sums of an ensemble's leaf values as one native expression, built from those of single trees."""

import operator
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import batched

import polars as pl

from polars_dm.core.expressions import ExpressionBuilder, Stage, apply_to_struct
from polars_dm.models.tree.prediction.conditional import build_conditional_expression
from polars_dm.models.tree.prediction.feature_encoding import gather_values
from polars_dm.models.tree.prediction.predictor import TreePredictor
from polars_dm.models.tree.scored_tree import ScoredTree

_MAX_CONDITIONAL_NODES = 511
_ROUNDS_PER_STAGE = 16


def bind_sums(
    builder: ExpressionBuilder, trees: Sequence[ScoredTree], features: pl.Expr, score_count: int
) -> list[pl.Expr]:
    """Each score's sum over `trees`, added in their order. `features` is the struct of encoded features."""
    is_small = all(len(tree.values) == 1 and tree.values.size <= _MAX_CONDITIONAL_NODES for tree in trees)
    stages = _iter_conditional_stages(trees, score_count) if is_small else _iter_lookup_stages(trees)
    names = [str(index) for index in range(score_count)]
    [result] = builder.bind([apply_to_struct(features, [[pl.lit(0.0).alias(name) for name in names], *stages])])
    return [result.struct.field(name) for name in names]


def _iter_conditional_stages(trees: Sequence[ScoredTree], score_count: int) -> Iterator[Stage]:
    for batch in batched(trees, _ROUNDS_PER_STAGE * score_count, strict=False):
        terms = [
            build_conditional_expression(splits, int(splits.table.depth[-1]), values[0], values[0])
            for splits, _, values in batch
        ]
        yield [reduce(operator.add, terms[index::score_count], pl.field(str(index))) for index in range(score_count)]


def _iter_lookup_stages(trees: Sequence[ScoredTree]) -> Iterator[Stage]:
    for splits, first_score, values in trees:
        yield from TreePredictor(splits, 0).leaf_index_stages
        rows = enumerate(values, first_score)
        yield [pl.field(str(score)) + gather_values(row, pl.field("node")) for score, row in rows]
