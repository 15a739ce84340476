"""Prediction of a few rows with NumPy, where planning a tree's expressions would take longer than running them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from polars_dm.core.arrays import Floats
from polars_dm.core.dtypes import is_discrete
from polars_dm.core.typed_column import TypedColumn
from polars_dm.models.tree.prediction.feature_encoding import (
    FIRST_CATEGORY_CODE,
    MISSING_CODE,
    UNSEEN_CODE,
    EncodedSplits,
)
from polars_dm.models.tree.prediction.traversal import TraversalTables

MAX_SMALL_BATCH_ROWS = 5_000
MAX_NODE_OUTPUTS = 1 << 20
"""The limit on the node count times the class count."""


class SmallBatchPredictor:
    """Routes rows through `traversal`, and gathers their outputs from `node_outputs`, which has a row per node."""

    def __init__(self, splits: EncodedSplits, traversal: TraversalTables, node_outputs: pl.DataFrame) -> None:
        self._splits, self._traversal, self._node_outputs = splits, traversal, node_outputs.rechunk().get_columns()
        self._category_codes: dict[int, dict[Any, int]] = {
            index: {None: MISSING_CODE} | {level: code for code, level in enumerate(levels, FIRST_CATEGORY_CODE)}
            for index in splits.table.used_features
            if (levels := splits.inputs[index].levels) is not None and is_discrete(levels.dtype)
        }

    def predict_rows(
        self, rows: pl.DataFrame, read_features: Callable[[], Sequence[TypedColumn]], output_count: int
    ) -> list[pl.Series] | None:
        """The first `output_count` outputs; None if a row needs a hash lookup or fractional instances."""
        nodes = self._traversal.find_final_nodes(self._encode_features(rows, read_features))
        if nodes is None or self._splits.table.branches[nodes].any():
            return None
        indices = pl.Series(nodes.astype(np.uint32))
        return [output[indices] for output in self._node_outputs[:output_count]]

    def _encode_features(self, rows: pl.DataFrame, read_features: Callable[[], Sequence[TypedColumn]]) -> Floats:
        """`FeatureEncoder.encode_features` of shape (used features, rows). Uncommon dtypes take a query."""
        encoder = self._splits.encoder
        encoded, remaining = np.empty((len(encoder.used_features), rows.height)), {}
        for slot, index in enumerate(encoder.used_features):
            feature = encoder.inputs[index]
            values = rows.get_column(feature.name)
            dtype = values.dtype
            if index in self._category_codes and is_discrete(dtype):
                codes = self._category_codes[index]
                encoded[slot] = [codes.get(value, UNSEEN_CODE) for value in values.to_list()]
            elif feature.levels is None and encoder.has_float_thresholds(index) and dtype.is_numeric():
                encoded[slot] = (values if isinstance(dtype, pl.Float64) else values.cast(pl.Float64)).to_numpy()
            else:
                remaining[slot] = index
        if remaining:
            fields = replace(encoder, used_features=list(remaining.values())).encode_features(read_features())
            encoded[list(remaining)] = [field.to_numpy() for field in rows.select(fields).to_series().struct.unnest()]
        return encoded
