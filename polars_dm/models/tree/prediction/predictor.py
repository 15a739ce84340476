"""A tree's predictions and probabilities as Polars expressions."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import polars as pl

from polars_dm.core.arrays import Floats
from polars_dm.models.tree.node_table import LAPLACE_PSEUDOCOUNT
from polars_dm.models.tree.prediction.conditional import build_conditional_expression
from polars_dm.models.tree.prediction.feature_encoding import (
    FIRST_CATEGORY_CODE,
    UNSEEN_CODE,
    EncodedSplits,
    gather_values,
    get_feature_field,
    group_indices,
)
from polars_dm.models.tree.prediction.fractional import TIE_DECIMALS, build_fractional_stages
from polars_dm.models.tree.prediction.small_batch import MAX_NODE_OUTPUTS, SmallBatchPredictor
from polars_dm.models.tree.prediction.traversal import STATE, TraversalTables

# Per row, a comparison costs about a twentieth of the table lookups of one depth, but far more to plan.
_MAX_COMPARISONS = 320
_COMPARISONS_PER_DEPTH = 8
_MAX_COMPARISONS_BEFORE_TRAVERSAL = 64
_MAX_DENSE_PROBABILITIES = 1 << 23

_NODE, _BLENDED = pl.field("node"), pl.field("blended")


class TreePredictor:
    """Builds and caches one tree's expressions: `when/then` for a small tree, table lookups for a large one.

    A stage sets one field of the struct of `EncodedSplits.encode_features`. `class_count` is 0 for regression.
    """

    def __init__(self, splits: EncodedSplits, class_count: int) -> None:
        table = splits.table
        self._splits, self._table, self._class_count = splits, table, class_count
        self._values = table.value.astype(np.int64) if class_count else table.value
        self._depth = int(table.depth[-1])
        self._is_fractional = splits.uses_fractional_instances and self._depth > 0
        self._comparison_counts = np.cumsum(np.bincount(table.depth, np.maximum(table.branches - 1, 0)))
        max_comparisons = max(_MAX_COMPARISONS, _COMPARISONS_PER_DEPTH * self._depth)
        self._is_small = self._comparison_counts[-1] <= max_comparisons

    @cached_property
    def prediction_stages(self) -> list[pl.Expr]:
        """Stages that set `value`: the index of the predicted class, or the predicted value."""
        if self._is_small and self._class_count and not self._is_fractional:
            value = build_conditional_expression(self._splits, self._depth, self._values, self._values)
            return [value.alias("value")]
        return self.leaf_index_stages

    @cached_property
    def leaf_index_stages(self) -> list[pl.Expr]:
        """Stages that also set each row's final `node`, and its `blended` distribution if that is a split."""
        stages, value = self.build_node_stages(), gather_values(self._values, _NODE)
        if self._is_fractional:
            stages += self._build_blending_stages()
            blended_value = _BLENDED.arr.arg_max() if self._class_count else _BLENDED.arr.first()
            value = pl.when(_BLENDED.is_not_null()).then(blended_value).otherwise(value)
        return [*stages, value.alias("value")]

    def build_unseen_mask(self, result: pl.Expr) -> pl.Expr:
        """Whether a row has an unseen level, or a missing value in a feature that had none in training.

        `result` is the struct after the stages.
        """
        masks = [pl.lit(False)]
        for index in self._table.used_features:
            feature, value = self._splits.inputs[index], get_feature_field(index)
            if feature.levels is not None:
                masks.append(value == UNSEEN_CODE if feature.missing_rate else value < FIRST_CATEGORY_CODE)
            elif not feature.missing_rate:
                masks.append(value.is_nan())
        return result.struct.with_fields(is_unseen=pl.any_horizontal(masks)).struct.field("is_unseen")

    def build_probabilities(self, result: pl.Expr) -> list[pl.Expr]:
        """Each class's probability, from the struct after `leaf_index_stages`.

        The node's class fractions are shrunk toward its parent's or toward a uniform distribution.
        """
        table, class_count, node = self._table, self._class_count, result.struct.field("node")
        if table.shrinkage is not None:
            return [gather_values(column, node) for column in self._shrunk_probabilities]
        distribution, row_counts = table.compute_distribution(class_count), table.rows[table.fallback_node]
        data_weight = row_counts / (row_counts + LAPLACE_PSEUDOCOUNT)
        prior = (1 - data_weight) / class_count
        nodes = np.repeat(np.arange(len(table)), np.diff(distribution.offsets))
        smoothed = prior[nodes] + data_weight[nodes] * distribution.values
        columns = []
        for class_index, items in enumerate(group_indices(distribution.class_indices, class_count)):
            if len(table) * class_count <= _MAX_DENSE_PROBABILITIES:
                dense = prior.copy()
                dense[nodes[items]] = smoothed[items]
                column = gather_values(dense, node)
            else:
                mapping, default = map(pl.Series, (nodes[items], smoothed[items])), gather_values(prior, node)
                column = node.replace_strict(*mapping, default=default, return_dtype=pl.Float64)
            if self._is_fractional:
                fraction = result.struct.field("blended").arr.get(class_index)
                blended = gather_values(prior, node) + gather_values(data_weight, node) * fraction
                column = blended.fill_null(column)
            columns.append(column)
        return columns

    def build_small_batch_predictor(self, decode: Callable[[pl.Expr], pl.Expr]) -> SmallBatchPredictor | None:
        """A predictor of `decode` of the value, then each probability; None if its tables would be too large."""
        if len(self._table) * max(self._class_count, 1) > MAX_NODE_OUTPUTS:
            return None
        blended = pl.lit(None, pl.Array(pl.Float64, max(self._class_count, 1)))
        nodes = pl.DataFrame({"node": np.arange(len(self._table)), "value": self._values})
        nodes = nodes.with_columns(result=pl.struct("node", blended=blended))
        outputs = [decode(pl.col("value")), *(self.build_probabilities(pl.col("result")) if self._class_count else ())]
        node_outputs = nodes.select(output.alias(str(index)) for index, output in enumerate(outputs))
        return SmallBatchPredictor(self._splits, self.traversal, node_outputs)

    @cached_property
    def _shrunk_probabilities(self) -> Floats:
        """Of shape (class_count, node_count)."""
        return np.ascontiguousarray(self._table.estimate_probabilities(self._class_count).T)

    @cached_property
    def traversal(self) -> TraversalTables:
        return TraversalTables(self._splits)

    def build_node_stages(self) -> list[pl.Expr]:
        if self._is_small:
            nodes = np.arange(len(self._table))
            node = build_conditional_expression(self._splits, self._depth, nodes, nodes)
            return [node.cast(pl.Int64).alias("node")]
        traversal = self.traversal
        depth = int(np.searchsorted(self._comparison_counts, _MAX_COMPARISONS_BEFORE_TRAVERSAL, "right"))
        # Narrow integers keep the comparisons fast: `n` means entering node n, and `~n` stopping at it.
        nodes = np.arange(self._table.depth_offset[depth + 1])
        states = np.concatenate([traversal.entry_states[nodes], traversal.terminal_states[nodes[::-1]]])
        state = pl.lit(states[0], pl.Int64)
        if depth:
            state = gather_values(states, build_conditional_expression(self._splits, depth, nodes, ~nodes))
        node = traversal.decode_node(STATE).alias("node")
        return [traversal.pack_features(), state.alias("state"), *traversal.build_stages(depth), node]

    def _build_blending_stages(self) -> list[pl.Expr]:
        distribution, totals = self._table.compute_distribution(self._class_count), pl.field("totals")
        is_unroutable = gather_values(self._table.branches, _NODE) > 0
        stages = [self.traversal.pack_features()] if self._is_small else []
        stages += build_fractional_stages(self.traversal, distribution, is_unroutable)
        if self._class_count:
            totals = totals.arr.eval(pl.element().round(TIE_DECIMALS))
        return [*stages, pl.when(is_unroutable).then(totals).alias("blended")]
