"""The sums of an ensemble's leaf values for a batch of rows. It loads Numba, so import it lazily."""

from typing import Any

import numpy as np
import polars as pl

from polars_dm.core.arrays import Floats, Ints, compute_offsets
from polars_dm.core.parallel import parallel_map, split_range
from polars_dm.models.ensemble.prediction import kernels
from polars_dm.models.ensemble.prediction.kernels import BLOCK_ROWS, GROUP_BYTES, INLINE_CODES, Array, MaskTable, Trees
from polars_dm.models.ensemble.table import EnsembleTable
from polars_dm.models.tree.node_table import NONE
from polars_dm.models.tree.prediction.feature_encoding import (
    FIRST_CATEGORY_CODE,
    MISSING_CODE,
    UNSEEN_CODE,
    FeatureEncoder,
    NarrowFloats,
)

_MAX_MASK_BYTES = 128 * 2**20
_CACHE_LINE_BYTES = 64
_CODES_PER_TASK = 2**18
_MAX_TREE_VISITS_PER_TASK = 2**23


class EnsemblePredictor:
    """The arrays of the kernels: bitmasks if every tree has at most 64 leaves, and otherwise only the splits."""

    def __init__(self, table: EnsembleTable, encoder: FeatureEncoder, score_count: int) -> None:
        self._encoder, self._score_count = encoder, score_count
        self._trees = _pack_trees(table, encoder)
        self._mask_table = _build_mask_table(table, encoder, self._trees)
        self._thresholds: dict[NarrowFloats, list[Floats | None]] = {}
        max_rows = min(_CODES_PER_TASK // (len(table.used_features) + 1), _MAX_TREE_VISITS_PER_TASK // table.tree_count)
        self._rows_per_task = max(max_rows, 8 * BLOCK_ROWS)

    def sum_leaf_values(self, narrow_floats: NarrowFloats, features: pl.DataFrame) -> Floats:
        """The sums, of shape (scores, rows), for the fields of `FeatureEncoder.encode_features`."""
        if narrow_floats not in self._thresholds:
            self._thresholds[narrow_floats] = [
                self._pad_thresholds(feature, narrow_floats) for feature in self._encoder.used_features
            ]
        thresholds, columns = self._thresholds[narrow_floats], [column.to_numpy() for column in features]

        def sum_row_range(row_range: tuple[int, int]) -> Floats:
            start, stop = row_range
            # An odd number of cache lines per slot spreads the slots over the cache's sets.
            codes = np.empty((len(thresholds), ((stop - start + 15) // 16 | 1) * 16), np.int32)
            for slot, padded in enumerate(thresholds):
                values = columns[slot][start:stop]
                if padded is None:
                    codes[slot, : len(values)] = values
                else:
                    values.setflags(write=False)  # A writable array would compile the kernel again.
                    kernels.encode_ranks(values, padded, codes[slot])
            scores = np.zeros((self._score_count, stop - start))
            if (mask_table := self._mask_table) is None:
                kernels.sum_by_traversal(self._trees, codes, np.empty((3, BLOCK_ROWS), np.int32), scores)
            else:
                buffer = _allocate_masks(BLOCK_ROWS, mask_table.masks.dtype)
                kernels.sum_by_masks(self._trees, mask_table, codes, buffer, scores)
            return scores

        parts = parallel_map(sum_row_range, split_range(features.height, self._rows_per_task), calls_polars=False)
        return np.concatenate([np.empty((self._score_count, 0)), *parts], axis=1)

    def _pad_thresholds(self, feature: int, narrow_floats: NarrowFloats) -> Floats | None:
        encoder = self._encoder
        if encoder.inputs[feature].levels is not None or (cuts := encoder.cuts[feature]) is None:
            return None
        padded, is_float = np.full(1 << len(cuts).bit_length(), np.inf), encoder.has_float_thresholds(feature)
        # A value with integer thresholds is already encoded as its rank.
        padded[: len(cuts)] = encoder.compute_float_thresholds(feature, narrow_floats) if is_float else range(len(cuts))
        return padded


def _find_threshold_codes(table: EnsembleTable, encoder: FeatureEncoder) -> Ints:
    """The largest code of branch 0, for each item of `table.threshold`."""
    keys, features = table.threshold.copy(), table.threshold_feature
    for feature in table.used_features:
        if (levels := encoder.inputs[feature].levels) is not None and (cuts := table.cuts[feature]) is not None:
            items = features == feature
            keys[items] = np.append(cuts.to_numpy(), len(levels))[keys[items]]
    return keys + FIRST_CATEGORY_CODE


def _pack_trees(table: EnsembleTable, encoder: FeatureEncoder) -> Trees:
    splits, is_subset = np.zeros(len(table.split_node), kernels.SPLIT_DTYPE), table.is_subset
    keys, subset_codes = _find_threshold_codes(table, encoder), table.subset_level + FIRST_CATEGORY_CODE
    splits["slot"] = np.searchsorted(table.used_features, np.arange(len(table.cuts)))[table.split_feature]
    splits["key"][~is_subset], splits["key"][is_subset] = keys, ~np.arange(len(table.subset_size))
    is_split = table.feature != NONE
    references = np.where(is_split, is_split.cumsum() - 1, -(~is_split).cumsum())
    splits["left"], splits["right"] = references[table.first_child], references[table.first_child + 1]
    branches = -table.default_branch << FIRST_CATEGORY_CODE
    branches[~is_subset] = -2 << np.minimum(keys, INLINE_CODES - 1)
    is_inline = subset_codes < INLINE_CODES
    np.bitwise_xor.at(branches, table.level_split[is_inline], 1 << subset_codes[is_inline])
    splits["inline_branches"] = branches | table.missing_branch << MISSING_CODE | table.default_branch << UNSEEN_CODE
    subset_offsets, values = compute_offsets(table.subset_size), np.require(table.value, np.float64, ("C", "W"))
    return Trees(splits, subset_offsets, subset_codes, table.split_offset, table.leaf_offset, values)


def _count_codes(encoder: FeatureEncoder, feature: int) -> int:
    levels, cuts = encoder.inputs[feature].levels, encoder.cuts[feature]
    if levels is not None:
        return FIRST_CATEGORY_CODE + len(levels)
    assert cuts is not None
    return FIRST_CATEGORY_CODE + len(cuts) + 1


def _build_mask_table(table: EnsembleTable, encoder: FeatureEncoder, trees: Trees) -> MaskTable | None:
    """The bitmasks, or `None` if a tree has too many leaves or the table would be too large."""
    if (max_leaves := np.diff(table.leaf_offset).max()) > 64:
        return None
    dtype = np.dtype(np.int32 if max_leaves <= 32 else np.int64)
    groups, slot_count = np.arange(table.tree_count) // (GROUP_BYTES // dtype.itemsize), len(table.cuts)
    split_keys = np.repeat(groups, np.diff(table.split_offset)) * slot_count + trees.splits["slot"]
    section_keys, split_sections = np.unique(split_keys, return_inverse=True)
    section_groups, section_slots = np.divmod(section_keys, slot_count)
    code_counts = np.array([_count_codes(encoder, feature) for feature in table.used_features], np.int64)
    section_offsets = compute_offsets(code_counts[section_slots])
    if section_offsets[-1] * GROUP_BYTES > _MAX_MASK_BYTES:
        return None
    masks = _allocate_masks(section_offsets[-1], dtype)
    masks.fill(-1)
    group_offsets = np.searchsorted(section_groups, np.arange(groups[-1] + 2))
    mask_table = MaskTable(masks, np.arange(len(masks), dtype=np.int32), group_offsets, section_slots, section_offsets)
    kernels.fill_masks(trees, split_sections, np.empty(len(split_sections), np.int64), mask_table)
    # A group splits at only some of the cuts. Merging the equal rows between those keeps its masks in the cache.
    is_new = np.ones(len(masks), bool)
    is_new[1:] = (masks[1:] != masks[:-1]).any(axis=1)
    distinct = masks.compress(is_new, axis=0, out=_allocate_masks(int(is_new.sum()), dtype))
    return mask_table._replace(masks=distinct, mask_rows=is_new.cumsum(dtype=np.int32) - 1)


def _allocate_masks(row_count: int, dtype: np.dtype[Any]) -> Array:
    """Uninitialized rows of `GROUP_BYTES` that are aligned with cache lines."""
    memory = np.empty(row_count * GROUP_BYTES + _CACHE_LINE_BYTES, np.uint8)
    aligned = memory[-memory.ctypes.data % _CACHE_LINE_BYTES :][: row_count * GROUP_BYTES]
    return aligned.view(dtype).reshape(row_count, GROUP_BYTES // dtype.itemsize)
