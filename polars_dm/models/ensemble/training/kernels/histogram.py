"""Partitioning a block's rows by a tree's splits, and building the nodes' gradient histograms."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from polars_dm.core.jit import as_int, jit_helper, jit_inline, jit_kernel, prefetch
from polars_dm.models.ensemble.training.kernels.dtypes import ABSENT, BYTE_BINS, PREFETCH_DISTANCE, Workspace
from polars_dm.models.tree.kernels.dtypes import Array, Record

_TILE_ROWS, _TILE_FEATURES = 2048, 24


@intrinsic
def _add_pair(typing_context: Any, array: Any, offset: Any, first: Any, second: Any) -> Any:
    """Add `first` and `second` to the int64 `array` at the flat `offset` and the next, in one SIMD addition."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector_type = ir.VectorType(ir.IntType(64), 2)
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), vector_type.as_pointer())
        pair = ir.Constant(vector_type, None)
        for lane in range(2):
            pair = builder.insert_element(pair, arguments[2 + lane], ir.IntType(32)(lane))
        builder.store(builder.add(builder.load(address, align=8), pair), address, align=8)
        return context.get_dummy_value()

    return types.void(array, types.uint64, types.int64, types.int64), emit_code


@jit_inline
def get_bit(words: Array, index: int) -> int:
    return words[np.uint64(index >> 6)] >> (index & 63) & 1


@jit_helper
def _partition_rows(
    workspace: Workspace, nodes: Array, branch_bits: Array, features: Array, column_count: int, committed_only: int
) -> None:
    """Give a range to each of `nodes` that has none, by a stable, branchless partition of its parent's."""
    ranges, scratch, one = workspace.ranges, workspace.scratch, np.uint64(1)
    bins, row_stride, column_stride = workspace.binned_rows, np.uint64(column_count), 1
    if len(workspace.binned_columns):
        bins, row_stride, column_stride = workspace.binned_columns, one, len(workspace.gradients)
    for child in range(ranges[-1, 0], len(nodes), 2):
        parent = nodes[child].parent
        if committed_only and not nodes[parent].is_committed:
            continue
        start, stop, feature = ranges[parent, 0], ranges[parent, 1], nodes[parent].feature
        rows, bits, default = workspace.row_indices[start:stop], branch_bits[parent], nodes[parent].default_branch
        high_column = features[feature].high_byte_column
        low_bytes, high_bytes = bins[feature * column_stride :], bins[max(high_column, 0) * column_stride :]
        left_count = right_count = np.uint64(0)
        for index in range(len(rows)):
            row = rows[index]
            bin_index = as_int(low_bytes[row * row_stride])
            if high_column != ABSENT:
                bin_index += BYTE_BINS * as_int(high_bytes[row * row_stride])
            branch = np.uint64(get_bit(bits, bin_index) ^ default)
            rows[left_count] = scratch[right_count] = row
            left_count += one - branch
            right_count += branch
        for position in range(right_count):
            rows[left_count + position] = scratch[position]
        ranges[child, 0], ranges[child + 1, 1] = start, stop
        ranges[child, 1] = ranges[child + 1, 0] = start + as_int(left_count)
    ranges[-1, 0] = len(nodes)


@jit_inline
def _load_row(workspace: Workspace, index: int, columns: Array, column_count: int) -> tuple[np.uint64, int, int]:
    """The offset in `binned_rows` and the first two lanes of the row at `index`. This prefetches a later row."""
    upcoming = as_int(workspace.row_indices[np.uint64(index + PREFETCH_DISTANCE)])
    prefetch(workspace.binned_rows, upcoming * column_count + as_int(columns[0]))
    prefetch(workspace.binned_rows, upcoming * column_count + as_int(columns[-1]))
    prefetch(workspace.gradients, upcoming * workspace.gradients.shape[1])
    row = workspace.row_indices[np.uint64(index)]
    return row * np.uint64(column_count), workspace.gradients[row, 0], workspace.gradients[row, 1]


@jit_inline
def _accumulate_tile(
    workspace: Workspace, start: int, stop: int, columns: Array, offsets: Array, column_count: int, sums: Array
) -> None:
    """Add rows `start` to `stop` of `row_indices` to the one-byte `columns`, whose lanes begin at `offsets`."""
    binned_rows, lane_count, two = workspace.binned_rows, np.uint64(sums.shape[1]), np.uint64(2)
    # Memory operations limit the speed, so four rows share the loads of a column and its offset.
    while lane_count == two and start + 4 <= stop:
        base0, first0, second0 = _load_row(workspace, start, columns, column_count)
        base1, first1, second1 = _load_row(workspace, start + 1, columns, column_count)
        base2, first2, second2 = _load_row(workspace, start + 2, columns, column_count)
        base3, first3, second3 = _load_row(workspace, start + 3, columns, column_count)
        for position in range(len(columns)):
            column, offset = columns[position], offsets[position]
            bin0, bin1 = binned_rows[base0 + column], binned_rows[base1 + column]
            bin2, bin3 = binned_rows[base2 + column], binned_rows[base3 + column]
            _add_pair(sums, offset + two * bin0, first0, second0)
            _add_pair(sums, offset + two * bin1, first1, second1)
            _add_pair(sums, offset + two * bin2, first2, second2)
            _add_pair(sums, offset + two * bin3, first3, second3)
        start += 4
    for index in range(start, stop):
        base, first, second = _load_row(workspace, index, columns, column_count)
        lanes = workspace.gradients[workspace.row_indices[index]]
        gradient, lane = lanes[-2], np.uint64(2 + lanes[-1])
        for position in range(len(columns)):
            offset = offsets[position] + binned_rows[base + columns[position]] * lane_count
            _add_pair(sums, offset, first, second)
            if lane_count != two:
                sums.flat[offset + lane] += gradient


@jit_kernel
def build_histograms(
    workspace: Workspace,
    nodes: Array,
    branch_bits: Array,
    requests: Array,
    request_features: Array,
    features: Array,
    parameter_array: Array,
    histograms: Array,
    uses_slots: int,
) -> None:
    """Overwrite the requested features' bins in `histograms`, at each request's slot or else at its index."""
    parameters, columns, offsets = parameter_array[0], workspace.tile[0], workspace.tile[1]
    column_count, lane_count, gradients = parameters.column_count, histograms.shape[2], workspace.gradients
    _partition_rows(workspace, nodes, branch_bits, features, column_count, as_int(0))
    for index in range(len(requests)):
        request = requests[index]
        sums, byte_count = histograms[request.slot if uses_slots else index], request.byte_feature_count
        start, stop = workspace.ranges[request.node, 0], workspace.ranges[request.node, 1]
        for position in range(request.feature_count):
            feature = features[request_features[index, position]]
            columns[position], offsets[position] = request_features[index, position], feature.bin_offset * lane_count
            for lane in range(np.uint64(feature.bin_count * lane_count)):
                sums.flat[offsets[position] + lane] = 0
        # Tiles keep the bins that are being updated in the CPU cache.
        tile_count = -(-byte_count // _TILE_FEATURES)
        for tile_start in range(start, stop, _TILE_ROWS):
            tile_stop = min(tile_start + _TILE_ROWS, stop)
            for tile in range(tile_count):
                low, high = tile * byte_count // tile_count, (tile + 1) * byte_count // tile_count
                _accumulate_tile(
                    workspace, tile_start, tile_stop, columns[low:high], offsets[low:high], column_count, sums
                )
        for position in range(byte_count, request.feature_count):
            column = request_features[index, position]
            for row in workspace.row_indices[start:stop]:
                row_bins = workspace.binned_rows[as_int(row) * column_count :]
                bin_index = as_int(row_bins[column]) + BYTE_BINS * as_int(row_bins[features[column].high_byte_column])
                lanes = sums[features[column].bin_offset + bin_index]
                lanes[0] += gradients[row, 0]
                lanes[1] += gradients[row, 1]
                if lane_count > 2:
                    lanes[2 + gradients[row, 3]] += gradients[row, 2]


@jit_inline
def _is_leaf(nodes: Array, node: Record) -> bool:
    return not node.is_committed and (node.parent == ABSENT or nodes[node.parent].is_committed != 0)


@jit_kernel
def assign_leaves(workspace: Workspace, nodes: Array, branch_bits: Array, features: Array, column_count: int) -> None:
    """Write each row's leaf to `workspace.scratch`. The sampled rows are already partitioned, or nearly so."""
    ranges, sample_count = workspace.ranges, workspace.ranges[0, 1]
    # Partitioning overwrites `scratch`, so the leaves are written after both groups of rows have their ranges.
    _partition_rows(workspace, nodes, branch_bits, features, column_count, as_int(1))
    sample_ranges = ranges[len(ranges) // 2 :]
    for index in range(len(nodes)):
        sample_ranges[index, 0], sample_ranges[index, 1] = ranges[index, 0], ranges[index, 1]
    ranges[0, 0], ranges[0, 1], ranges[-1, 0] = sample_count, len(workspace.gradients), 1
    _partition_rows(workspace, nodes, branch_bits, features, column_count, as_int(1))
    for index in range(len(nodes)):
        if _is_leaf(nodes, nodes[index]):
            for bounds in (sample_ranges[index], ranges[index]):
                for row in workspace.row_indices[bounds[0] : bounds[1]]:
                    workspace.scratch[row] = index
