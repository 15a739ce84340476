"""The SHAP values of a sum of trees, as columns of a query."""

import functools
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_dm.core.arrays import Floats
from polars_dm.core.parallel import get_thread_count, parallel_map, split_range
from polars_dm.models.batches import map_feature_batches
from polars_dm.models.contributions import Contributions, get_score_count
from polars_dm.models.tree.export.probabilities import compute_node_probabilities
from polars_dm.models.tree.prediction.feature_encoding import EncodedSplits, FeatureEncoder
from polars_dm.models.tree.scored_tree import ScoredTree
from polars_dm.models.tree.shap.kernel import BLOCK_ROWS, PathState, TreeArrays, add_shap_values

_NODE_VISITS_PER_TASK = 2**24


class _Term(NamedTuple):
    """One tree's part of one score."""

    score: int
    tree: TreeArrays
    values: Floats
    quadrature: tuple[Floats, Floats]


class TreeExplainer:
    """Explains `base_score` plus the scaled leaf values of `trees`, which share the cuts of `encoder`."""

    def __init__(
        self, encoder: FeatureEncoder, trees: Iterable[ScoredTree], base_score: Floats, leaf_scale: float = 1.0
    ) -> None:
        self._encoder, self._base_values = encoder, base_score.copy()
        self._terms: list[_Term] = []
        self._max_depth = self._max_points = 0
        slots = np.searchsorted(encoder.used_features, np.arange(len(encoder.inputs)))
        has_levels = np.array([feature.levels is not None for feature in encoder.inputs])
        is_subset = np.array([cuts is None for cuts in encoder.cuts])
        for splits, first_score, values in trees:
            table, values = splits.table, np.ascontiguousarray(values * (leaf_scale * splits.table.is_leaf))
            arrays = (
                *(by_feature[table.feature] for by_feature in (slots, has_levels, is_subset)),
                *(table.branches, table.first_child, splits.missing_branch, splits.unseen_branch),
                *(table.split_offset, splits.split_values, table.test_branch, table.branch_fraction),
            )
            tree, depth = (
                TreeArrays._make(np.require(array, None, ("C", "W")) for array in arrays),
                int(table.depth[-1]),
            )
            # The integrand's degree is below the number of features on a path.
            point_count = (max(min(depth, len(table.used_features)), 1) + 1) // 2
            quadrature = _compute_quadrature(point_count)
            self._terms += [_Term(score, tree, row, quadrature) for score, row in enumerate(values, first_score)]
            self._max_depth, self._max_points = max(self._max_depth, depth), max(self._max_points, point_count)
            probabilities = table.branch_fraction.copy()
            for start, stop in pairwise(table.depth_offset[1:]):
                probabilities[start:stop] *= probabilities[table.parent[start:stop]]
            self._base_values[first_score : first_score + len(values)] += (values * probabilities).sum(axis=1)

    @classmethod
    def from_tree(cls, splits: EncodedSplits, class_count: int) -> TreeExplainer:
        """Explain a single tree's value or probabilities. C4.5 blends class fractions, before their smoothing."""
        table = splits.table
        if class_count and not splits.uses_fractional_instances:
            values = compute_node_probabilities(table, class_count).T
        else:
            width, offsets, class_indices, fractions = table.compute_distribution(class_count)
            values = np.zeros((width, len(table)))
            values[class_indices, np.repeat(np.arange(len(table)), np.diff(offsets))] = fractions
        score_count = get_score_count(class_count)
        return cls(splits.encoder, [ScoredTree(splits, 0, values[-score_count:])], np.zeros(score_count))

    def build_contributions(
        self, frame: pl.LazyFrame, features: pl.Expr, name: str
    ) -> tuple[pl.LazyFrame, Contributions]:
        """`frame` with the temporary column `name`, and the contributions that read it."""
        used, score_count = self._encoder.used_features, len(self._base_values)
        frame, columns = map_feature_batches(frame, name, features, self._compute_values, score_count * len(used))
        values = []
        for score in range(score_count):
            by_feature = dict(zip(used, columns[score * len(used) :], strict=False))
            values.append([by_feature.get(index, pl.lit(0.0)) for index in range(len(self._encoder.inputs))])
        return frame, Contributions(values, [pl.lit(value) for value in self._base_values.tolist()])

    def _compute_values(self, features: pl.DataFrame) -> Floats:
        """The SHAP values, of shape (scores * used features, rows)."""
        columns: Sequence[Floats] = [column.to_numpy() for column in features]
        slot_count, score_count = len(self._encoder.used_features), len(self._base_values)
        result = np.empty((score_count * slot_count, features.height))

        def explain_row_range(row_range: tuple[int, int]) -> None:
            rows = slice(*row_range)
            matrix, path = np.array([column[rows] for column in columns], np.float64), self._allocate_path()
            totals = np.zeros((score_count, *matrix.shape))
            for score, tree, values, quadrature in self._terms:
                add_shap_values(tree, values, matrix, quadrature, path, totals[score])
            result[:, rows] = totals.reshape(len(result), -1)

        node_count = sum(len(term.values) for term in self._terms)
        max_rows = min(_NODE_VISITS_PER_TASK // node_count, features.height // get_thread_count() + 1, 2**14)
        parallel_map(explain_row_range, split_range(features.height, max(max_rows, BLOCK_ROWS)), calls_polars=False)
        return result

    def _allocate_path(self) -> PathState:
        size = self._max_depth + 1
        by_row, by_point = (size, BLOCK_ROWS), (size, self._max_points, BLOCK_ROWS)
        return PathState(
            node=np.zeros(size, np.int64),
            next_branch=np.zeros(size, np.int64),
            previous_edge=np.zeros(size, np.int64),
            absent=np.ones(size),
            row_branches=np.zeros(by_row, np.int64),
            present=np.ones(by_row),
            products=np.ones(by_point),
            reciprocals=np.ones(by_point),
            sums=np.zeros(by_point),
        )


@functools.cache
def _compute_quadrature(point_count: int) -> tuple[Floats, Floats]:
    """The Gauss-Legendre points and weights on [0, 1], exact for degrees below `2 * point_count`."""
    points, weights = np.polynomial.legendre.leggauss(point_count)
    return (points + 1) / 2, weights / 2
