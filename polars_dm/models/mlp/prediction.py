"""An MLP's scores for one batch of encoded rows."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from polars_dm.core.arrays import Floats
from polars_dm.core.parallel import split_range
from polars_dm.models.mlp.kernels import apply_hidden_layer, apply_output_layer

_ACTIVATIONS_PER_BLOCK = 2**16


def compute_scores(layers: Sequence[Floats], numeric_count: int, batch: pl.DataFrame) -> Floats:
    """The (scores, rows) of `batch`, which has `numeric_count` standardized columns and then the level indices."""
    *hidden_layers, output_layer = (np.array(layer, order="C") for layer in layers)
    columns = [series.to_numpy() for series in batch.iter_columns()]
    output_weights, scores = output_layer[1:].T.copy(), output_layer[0, :, None].repeat(batch.height, axis=1)
    block_size = _ACTIVATIONS_PER_BLOCK // max(layer.shape[1] for layer in hidden_layers)
    for start, stop in split_range(batch.height, block_size):
        values = _stack_columns(columns[:numeric_count], start, stop, np.float64)
        levels = _stack_columns(columns[numeric_count:], start, stop, np.int64)
        for layer in hidden_layers:
            activations = np.empty((stop - start, layer.shape[1]))
            apply_hidden_layer(values, levels, layer, activations)
            values, levels = activations, levels[:, :0]
        apply_output_layer(values, output_weights, start, scores)
    return scores


def _stack_columns(columns: Sequence[np.ndarray], start: int, stop: int, dtype: type) -> np.ndarray:
    block: np.ndarray = np.empty((stop - start, len(columns)), dtype)
    for index, column in enumerate(columns):
        block[:, index] = column[start:stop]
    return block
