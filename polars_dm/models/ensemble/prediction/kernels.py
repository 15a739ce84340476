"""Kernels that sum an ensemble's leaf values, always in tree order.

They read integer codes of shape (slots, rows), where a slot is a used feature. A continuous value's code is
`FIRST_CATEGORY_CODE` plus the number of thresholds below it.

Small trees use bitmasks (QuickScorer; Lucchese et al., 2015). A table has, for each code of each feature, the
leaves of each tree that the code does not exclude. A row's masks intersect in exactly its leaf.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from polars_dm.core.arrays import Floats, Ints
from polars_dm.core.jit import as_int, count_trailing_zeros, jit_inline, jit_kernel
from polars_dm.models.tree.prediction.feature_encoding import FIRST_CATEGORY_CODE, MISSING_CODE, UNSEEN_CODE

type Array = NDArray[Any]

BLOCK_ROWS = 128
GROUP_BYTES = 128
"""The size of the masks of one group of trees, which are intersected at once."""
INLINE_CODES = 64

SPLIT_DTYPE = np.dtype(
    [
        ("inline_branches", np.int64),  # Bit `c` is the branch of code `c`.
        ("slot", np.int32),
        ("key", np.int32),  # The largest code of branch 0, or the complement of a subset's index.
        ("left", np.int32),  # A split's index, or the complement of a leaf's.
        ("right", np.int32),
    ]
)

_to_index = np.uint64
"""An unsigned index spares Numba's check for negative ones."""


class Trees(NamedTuple):
    splits: Array
    subset_offsets: Ints
    subset_codes: Ints
    split_offsets: Ints
    leaf_offsets: Ints
    values: Floats


class MaskTable(NamedTuple):
    """A section has an item of `mask_rows` for each code of one slot, and applies to one group of trees."""

    masks: Array
    """Its columns are the trees of a group."""
    mask_rows: Array
    group_offsets: Ints
    """The first section of each group."""
    section_slots: Ints
    section_offsets: Ints


@jit_kernel
def encode_ranks(values: Floats, thresholds: Floats, codes: Array) -> None:
    """Write the `codes` of `values`. `thresholds` is padded with infinity to a power of two."""
    for start in range(0, len(values), BLOCK_ROWS):
        block, ranks = values[start : start + BLOCK_ROWS], codes[start : start + BLOCK_ROWS]
        for row in range(len(block)):
            ranks[row] = 0
        # The binary searches of a block advance together, so that their loads overlap.
        step = len(thresholds) // 2
        while step:
            for row in range(len(block)):
                ranks[row] += step * (thresholds[_to_index(ranks[row] + step - 1)] < block[row])
            step //= 2
        for row in range(len(block)):
            ranks[row] = ranks[row] + FIRST_CATEGORY_CODE if block[row] == block[row] else MISSING_CODE


@jit_inline
def _find_branch(split: Any, code: int, subset_offsets: Ints, subset_codes: Ints) -> int:
    inline_branches, key = split.inline_branches, as_int(split.key)
    # One sign test for "a subset split and a code that is not inline" keeps this branch predictable.
    if (key & (INLINE_CODES - 1 - code)) < 0:
        position, count = subset_offsets[~key], subset_offsets[~key + 1] - subset_offsets[~key]
        while count > 1:
            position += (count >> 1) * (subset_codes[_to_index(position + (count >> 1))] <= code)
            count -= count >> 1
        return ((inline_branches >> UNSEEN_CODE) & 1) ^ as_int(count > 0 and subset_codes[position] == code)
    is_inline = as_int(code < INLINE_CODES)
    return ((inline_branches >> (code & (INLINE_CODES - 1))) & is_inline) | (as_int(code > key) & (1 - is_inline))


@jit_kernel
def sum_by_traversal(trees: Trees, codes: Array, buffer: Array, scores: Floats) -> None:
    """Add to `scores`, of shape (scores, rows). `buffer` is int32 of shape (3, `BLOCK_ROWS`)."""
    splits, subset_offsets, subset_codes, split_offsets, leaf_offsets, values = trees
    rows, nodes, leaves, width = buffer[0], buffer[1], buffer[2], values.shape[1]
    for tree in range(len(split_offsets) - 1):
        root, first_score = split_offsets[tree], tree * width % len(scores)
        for start in range(0, scores.shape[1], BLOCK_ROWS):
            size = min(BLOCK_ROWS, scores.shape[1] - start)
            for row in range(size):
                rows[row], nodes[row], leaves[row] = row, root, ~leaf_offsets[tree]
            # All rows descend one depth per pass, so that their cache misses overlap.
            active_count = size if root < split_offsets[tree + 1] else 0
            while active_count:
                for index in range(active_count):
                    row, split = rows[index], splits[_to_index(nodes[index])]
                    code = as_int(codes[_to_index(split.slot), _to_index(start + row)])
                    branch = _find_branch(split, code, subset_offsets, subset_codes)
                    nodes[index] = split.left ^ ((split.left ^ split.right) & -branch)
                # In the loop above, these stores would make each row wait for the previous one.
                kept_count = as_int(0)
                for index in range(active_count):
                    row, child = rows[index], nodes[index]
                    rows[_to_index(kept_count)], nodes[_to_index(kept_count)] = row, child
                    leaves[_to_index(row)] = child
                    kept_count += child >= 0
                active_count = kept_count
            for column in range(width):
                totals = scores[first_score + column, start:]
                for row in range(size):
                    totals[row] += values[_to_index(~leaves[row]), column]


@jit_kernel
def fill_masks(trees: Trees, split_sections: Ints, subtree_masks: Ints, table: MaskTable) -> None:
    """Clear the excluded leaves in `table.masks`. `subtree_masks` is a buffer with an item per split."""
    for tree in range(len(trees.split_offsets) - 1):
        lane, first_leaf = tree % table.masks.shape[1], trees.leaf_offsets[tree]
        for index in range(trees.split_offsets[tree + 1] - 1, trees.split_offsets[tree] - 1, -1):
            split, section = trees.splits[index], split_sections[index]
            left = subtree_masks[split.left] if split.left >= 0 else 1 << (~split.left - first_leaf)
            right = subtree_masks[split.right] if split.right >= 0 else 1 << (~split.right - first_leaf)
            subtree_masks[index], start = left | right, table.section_offsets[section]
            for code in range(table.section_offsets[section + 1] - start):
                branch = _find_branch(split, code, trees.subset_offsets, trees.subset_codes)
                table.masks[table.mask_rows[start + code], lane] &= ~left if branch else ~right


@intrinsic
def _intersect_rows(typing_context: Any, target: Any, target_row: Any, source: Any, source_rows: Any) -> Any:
    """AND each of the tuple `source_rows` into `target_row`, as vectors of `GROUP_BYTES`."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(ir.IntType(64), GROUP_BYTES // 8)

        def get_row_pointer(array: Any, row: Any) -> Any:
            data = context.make_array(target)(context, builder, array).data
            return builder.gep(builder.bitcast(data, vector.as_pointer()), [row])

        pointer = get_row_pointer(*arguments[:2])
        result = builder.load(pointer, align=4)
        for index in range(len(source_rows)):
            row = builder.extract_value(arguments[3], index)
            result = builder.and_(result, builder.load(get_row_pointer(arguments[2], row), align=4))
        builder.store(result, pointer, align=4)
        return context.get_dummy_value()

    return types.void(target, types.int64, source, source_rows), emit_code


@jit_inline
def _get_section(table: MaskTable, codes: Array, section: int, start: int) -> tuple[Array, Array]:
    """The section's codes from row `start` on, and its row of `table.masks` for each code."""
    return codes[table.section_slots[section], start:], table.mask_rows[table.section_offsets[section] :]


@jit_inline
def _add_leaf_values(leaf_masks: Array, leaf_offsets: Ints, values: Floats, first_tree: int, scores: Floats) -> None:
    """Add the values of a group's leaves, which `leaf_masks` has by row and tree."""
    width, unrolled_count = values.shape[1], len(leaf_offsets) // 4 * 4 * (len(scores) == 1)
    # With one score, four trees share each store.
    for lane in range(0, unrolled_count, 4):
        flat_values, totals = values.flat, scores[0]
        for row in range(len(totals)):
            total = totals[row]
            for step in range(4):
                leaf = leaf_offsets[_to_index(lane + step)] + count_trailing_zeros(
                    leaf_masks[row, _to_index(lane + step)]
                )
                total += flat_values[_to_index(leaf)]
            totals[row] = total
    for lane in range(unrolled_count, len(leaf_offsets)):
        for column in range(width):
            totals = scores[(first_tree + lane) * width % len(scores) + column]
            tree_masks, tree_values = leaf_masks[:, lane], values[leaf_offsets[lane] :, column]
            for row in range(len(totals)):
                totals[row] += tree_values[_to_index(count_trailing_zeros(tree_masks[row]))]


@jit_kernel
def sum_by_masks(trees: Trees, table: MaskTable, codes: Array, buffer: Array, scores: Floats) -> None:
    """Add to `scores`, of shape (scores, rows). `buffer` is like `BLOCK_ROWS` rows of `table.masks`."""
    masks, lane_count = table.masks, buffer.shape[1]
    for group in range(len(table.group_offsets) - 1):
        for start in range(0, scores.shape[1], BLOCK_ROWS):
            size = min(BLOCK_ROWS, scores.shape[1] - start)
            for row in range(size):
                for lane in range(GROUP_BYTES // buffer.itemsize):
                    buffer[row, lane] = -1
            last = table.group_offsets[group + 1] - 1
            for first in range(table.group_offsets[group], last + 1, 4):
                # Four sections share each store. Repeating the last one changes nothing.
                codes0, rows0 = _get_section(table, codes, first, start)
                codes1, rows1 = _get_section(table, codes, min(first + 1, last), start)
                codes2, rows2 = _get_section(table, codes, min(first + 2, last), start)
                codes3, rows3 = _get_section(table, codes, min(first + 3, last), start)
                for row in range(size):
                    rows = (
                        rows0[_to_index(codes0[row])],
                        rows1[_to_index(codes1[row])],
                        rows2[_to_index(codes2[row])],
                        rows3[_to_index(codes3[row])],
                    )
                    _intersect_rows(buffer, row, masks, rows)
            first_tree = group * lane_count
            leaf_offsets = trees.leaf_offsets[first_tree : min(first_tree + lane_count, len(trees.leaf_offsets) - 1)]
            _add_leaf_values(buffer, leaf_offsets, trees.values, first_tree, scores[:, start : start + size])
