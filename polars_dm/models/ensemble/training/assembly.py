"""Converting grown trees, which split on bins, to the saved `EnsembleTable`."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from polars_dm.core.arrays import compute_offsets
from polars_dm.models.ensemble.table import EnsembleTable
from polars_dm.models.ensemble.training.grower import GrownTree
from polars_dm.models.ensemble.training.kernels.growth import list_breadth_first
from polars_dm.models.ensemble.training.loader import TrainingData
from polars_dm.models.tree.kernels.dtypes import Array
from polars_dm.models.tree.node_table import NONE


class ModelAssembler:
    """Collects trees in batches, since an `EnsembleTable` is much smaller than the `GrownTree`s."""

    def __init__(self, data: TrainingData) -> None:
        self._data, self._parts = data, defaultdict[str, list[Array]](list)

    def add_trees(self, trees: Sequence[GrownTree]) -> None:
        _, node_arrays, bit_arrays, value_arrays = zip(*trees, strict=True)
        # As bytes, because NumPy compares the fields of every structured array that it concatenates.
        nodes = np.frombuffer(bytearray().join(array.view(np.uint8) for array in node_arrays), node_arrays[0].dtype)
        order, tree_sizes = np.empty(len(nodes), np.int64), np.empty(len(trees), np.int64)
        list_breadth_first(nodes, compute_offsets(np.array(list(map(len, node_arrays)))), order, tree_sizes)
        order = order[: tree_sizes.sum()]
        is_split = nodes["is_committed"][order] > 0
        splits, leaves = nodes.take(order[is_split]), order[~is_split]
        is_subset = self._data.binning.records["is_nominal"][splits["feature"]] > 0
        bits = np.concatenate(bit_arrays)[order[is_split][is_subset]]
        subset_size, subset_level = self._list_levels(splits["feature"][is_subset], bits)
        parts = {
            "tree_size": tree_sizes,
            "feature": np.where(is_split, nodes["feature"][order], NONE).astype(np.int64),
            "missing_branch": splits["missing_branch"].astype(np.int64),
            "default_branch": splits["default_branch"].astype(np.int64),
            "threshold": splits["threshold_bin"][~is_subset].astype(np.int64) - 1,
            "subset_size": subset_size,
            "subset_level": subset_level,
            "value": np.concatenate(value_arrays)[leaves],
            "weight": nodes["count"][leaves].astype(np.float64),
            "gain": splits["gain"].copy(),
        }
        for name, part in parts.items():
            self._parts[name].append(part)

    def _list_levels(self, features: Array, bits: Array) -> tuple[Array, Array]:
        """For subset splits on `features`, the number of levels whose bit is set, and those levels."""
        splits, levels = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
        for feature, bins in self._data.binning.level_bins.items():
            # The last bin is that of the rare levels, and the first that of missing values.
            binned_levels, rows = np.flatnonzero(bins != bins[-1]), np.flatnonzero(features == feature)
            is_set = np.unpackbits(bits[rows].view(np.uint8), axis=1, count=len(binned_levels) + 1, bitorder="little")
            row_indices, level_indices = np.nonzero(is_set[:, 1:])
            splits.append(rows[row_indices])
            levels.append(binned_levels[level_indices])
        all_splits = np.concatenate(splits)
        return np.bincount(all_splits, minlength=len(features)), np.concatenate(levels)[
            np.argsort(all_splits, kind="stable")
        ]

    def build_model_fields(self, value_origin: float, value_scale: float) -> dict[str, Any]:
        """The fields that every ensemble has, with leaf values of `value_origin + value_scale * value`."""
        data, arrays = self._data, {name: np.concatenate(parts) for name, parts in self._parts.items()}
        gains, arrays["value"] = arrays.pop("gain"), value_origin + value_scale * arrays["value"]
        table = EnsembleTable(cuts=data.binning.cuts, **arrays).drop_unused_cuts()
        used_features = set(table.used_features)
        inputs = tuple(
            feature if index in used_features or feature.field.kind != "nominal" else feature.drop_excess_levels()
            for index, feature in enumerate(data.binning.features)
        )
        feature_gains = np.bincount(table.split_feature, gains, len(inputs)).astype(np.float64)
        return {
            "inputs": inputs,
            "output": data.target,
            "n_rows": data.dataset.row_count,
            "table": table,
            "gains": feature_gains,
        }
