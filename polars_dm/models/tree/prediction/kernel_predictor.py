"""Prediction by a kernel, for a tree that predicts once: building its native expressions costs more than its fit."""

import numpy as np
import polars as pl

from polars_dm.models.tree.kernels import traversal
from polars_dm.models.tree.node_table import NONE
from polars_dm.models.tree.prediction.feature_encoding import get_feature_field
from polars_dm.models.tree.prediction.predictor import TreePredictor


class KernelTreePredictor(TreePredictor):
    def build_node_stages(self) -> list[pl.Expr]:
        splits, table, features = self._splits, self._table, self._table.used_features
        if not self._depth or self._is_fractional:
            return super().build_node_stages()
        kinds = np.array([self._get_feature_kind(feature) for feature in features])
        slots, first_children = (
            np.searchsorted(features, table.feature),
            np.where(table.is_leaf, NONE, table.first_child),
        )
        offsets = table.split_offset
        nodes = np.column_stack(
            [slots, first_children, offsets[:-1], offsets[1:], splits.missing_branch, splits.unseen_branch]
        )
        order = np.lexsort([splits.split_values, table.split_node])
        split_values, split_branches = splits.split_values[order], table.test_branch[order]

        def find_nodes(rows: pl.Series) -> pl.Series:
            values = np.array([column.to_numpy() for column in rows.struct.unnest()], np.float64)
            final_nodes = np.empty(len(rows), np.int64)
            traversal.find_final_nodes(values, kinds, nodes, split_values, split_branches, final_nodes)
            return pl.Series(final_nodes)

        rows = pl.struct(map(get_feature_field, features))
        return [rows.map_batches(find_nodes, pl.Int64, is_elementwise=True).alias("node")]

    def _get_feature_kind(self, feature: int) -> int:
        if self._table.cuts[feature] is None:
            return traversal.NOMINAL
        return traversal.CONTINUOUS if self._splits.inputs[feature].levels is None else traversal.ORDINAL
