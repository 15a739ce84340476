"""LLVM intrinsics that compare queries with a tile of points.

A tile is float32 (axes, TILE_SIZE), or its int32 quantized form. Explicit LLVM vectors keep the sums in
registers, and compile for any instruction set.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from polars_dm.core.jit import allocate_variable, declare_llvm_function, emit_range_loop

TILE_SIZE = 32
QUERY_GROUP_SIZE = 4
"""Queries that share each load of a tile."""

_GROUPED_LANE_COUNT = 16
"""Points compared with a query group at once: the sums take 8 of AVX2's 16 registers."""

_INT16, _INT32, _INT64 = ir.IntType(16), ir.IntType(32), ir.IntType(64)


def _shuffle_vector(builder: Any, vector: Any, indices: Sequence[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_INT32, len(indices)), list(indices)))


def _broadcast_scalar(builder: Any, value: Any, lane_count: int) -> Any:
    vector = builder.insert_element(ir.Constant(ir.VectorType(value.type, lane_count), None), value, _INT32(0))
    return _shuffle_vector(builder, vector, [0] * lane_count)


def _call_intrinsic(builder: Any, name: str, *vectors: Any) -> Any:
    vector_type = vectors[0].type
    signature = ir.FunctionType(vector_type, [vector_type] * len(vectors))
    return builder.call(declare_llvm_function(builder, signature, f"llvm.{name}.v{vector_type.count}f32"), vectors)


def _add_squared_difference(builder: Any, total: Any, points: Any, query: Any) -> Any:
    difference = builder.fsub(points, query)
    return _call_intrinsic(builder, "fmuladd", difference, difference, total)


def _add_absolute_difference(builder: Any, total: Any, points: Any, query: Any) -> Any:
    """A NaN difference adds 0."""
    difference, zeros = _call_intrinsic(builder, "fabs", builder.fsub(points, query)), ir.Constant(total.type, None)
    return builder.fadd(total, builder.select(builder.fcmp_ordered(">", difference, zeros), difference, zeros))


def _add_mismatch(mismatch_distance: Any, builder: Any, total: Any, points: Any, query: Any) -> Any:
    """A half mismatch adds 0, so the sum remains a lower bound."""
    difference, lane_count = _call_intrinsic(builder, "fabs", builder.fsub(points, query)), total.type.count
    differs = builder.fcmp_ordered(">=", difference, ir.Constant(total.type, [1.0] * lane_count))
    increased = builder.fadd(total, _broadcast_scalar(builder, mismatch_distance, lane_count))
    return builder.select(differs, increased, total)


def _add_pair_products(builder: Any, total: Any, points: Any, query: Any) -> Any:
    """Add the dot product of each lane's two int16 values. On x86, LLVM selects `pmaddwd` for this pattern."""
    count = 2 * total.type.count
    left, right = (
        builder.sext(builder.bitcast(pairs, ir.VectorType(_INT16, count)), ir.VectorType(_INT32, count))
        for pairs in (points, query)
    )
    products = builder.mul(left, right)
    even, odd = (_shuffle_vector(builder, products, range(first, count, 2)) for first in (0, 1))
    return builder.add(total, builder.add(even, odd))


class _TileComparison:
    """Emits the comparison of `query_count` queries with a tile.

    The intrinsic's first arguments are the tile, `queries` (queries, axes), `limits` (queries,) and the index of
    the first query. The three arrays have one dtype.
    """

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any, query_count: int) -> None:
        self._context, self._builder, self._return_type = context, builder, signature.return_type
        self._tile, self._queries, self._limits = (
            context.make_array(array_type)(context, builder, value)
            for array_type, value in zip(signature.args[:3], arguments[:3], strict=True)
        )
        self.width = builder.extract_value(self._queries.shape, 1)
        self._rows = [builder.add(arguments[3], _INT64(index)) for index in range(query_count)]
        self._lane_count = TILE_SIZE if query_count == 1 else _GROUPED_LANE_COUNT
        self._vector_type = ir.VectorType(context.get_data_type(signature.args[0].dtype), self._lane_count)

    def _load_points(self, axis: Any, first_lane: int) -> Any:
        builder = self._builder
        pointer = builder.gep(self._tile.data, [builder.add(builder.mul(axis, _INT64(TILE_SIZE)), _INT64(first_lane))])
        return builder.load(builder.bitcast(pointer, self._vector_type.as_pointer()), align=4)

    def _load_broadcast(self, array: Any, offset: Any) -> Any:
        value = self._builder.load(self._builder.gep(array.data, [offset]))
        return _broadcast_scalar(self._builder, value, self._lane_count)

    def emit_masks(self, axis_ranges: Sequence[tuple[Any, Any, Any]], compare: Any, initial_axis: Any = None) -> Any:
        """Sum over each (start, stop, add) of `axis_ranges`, from 0 or from the tile's `initial_axis`."""
        builder, masks = self._builder, [_INT64(0)] * len(self._rows)
        zeros = ir.Constant(self._vector_type, None)
        for first_lane in range(0, TILE_SIZE, self._lane_count):
            initial = zeros if initial_axis is None else self._load_points(initial_axis, first_lane)
            totals = [allocate_variable(builder, initial) for _ in self._rows]
            for start, stop, add in axis_ranges:
                with emit_range_loop(builder, start, stop) as loop:
                    points = self._load_points(loop.index, first_lane)
                    for row, total in zip(self._rows, totals, strict=True):
                        offset = builder.add(builder.mul(row, self.width), loop.index)
                        query = self._load_broadcast(self._queries, offset)
                        builder.store(add(builder, builder.load(total), points, query), total)
            for index, (row, total) in enumerate(zip(self._rows, totals, strict=True)):
                within = compare("<=", builder.load(total), self._load_broadcast(self._limits, row))
                bits = builder.zext(builder.bitcast(within, ir.IntType(self._lane_count)), _INT64)
                masks[index] = builder.or_(masks[index], builder.shl(bits, _INT64(first_lane)))
        return self._context.make_tuple(builder, self._return_type, masks)


def _make_tile_filter(query_count: int, add_numeric: Any) -> Any:
    """Make an intrinsic that returns, for `query_count` float32 queries, the bitmask of points within the limit."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        comparison = _TileComparison(context, builder, signature, arguments, query_count)
        numeric_count, mismatch_distance = arguments[4:]
        axis_ranges = [
            (_INT64(0), numeric_count, add_numeric),
            (numeric_count, comparison.width, partial(_add_mismatch, mismatch_distance)),
        ]
        return comparison.emit_masks(axis_ranges, builder.fcmp_unordered)

    def resolve_signature(
        context: Any, tile: Any, queries: Any, limits: Any, first_query: Any, numeric_count: Any, mismatch_distance: Any
    ) -> Any:
        masks = types.UniTuple(types.int64, query_count)
        return masks(tile, queries, limits, types.int64, types.int64, types.float32), generate_code

    return intrinsic(resolve_signature)


filter_tile_l2 = _make_tile_filter(1, _add_squared_difference)
filter_tile_l1 = _make_tile_filter(1, _add_absolute_difference)
filter_tile_l2_grouped = _make_tile_filter(QUERY_GROUP_SIZE, _add_squared_difference)
filter_tile_l1_grouped = _make_tile_filter(QUERY_GROUP_SIZE, _add_absolute_difference)


@intrinsic
def filter_quantized_tile(typing_context: Any, tile: Any, queries: Any, limits: Any, first_query: Any) -> Any:
    """For a query group, the bitmasks of points whose squared norm plus dot product is within the limit."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        comparison = _TileComparison(context, builder, signature, arguments, QUERY_GROUP_SIZE)
        pair_count = builder.sub(comparison.width, _INT64(1))
        return comparison.emit_masks([(_INT64(0), pair_count, _add_pair_products)], builder.icmp_signed, pair_count)

    return types.UniTuple(types.int64, QUERY_GROUP_SIZE)(tile, queries, limits, types.int64), generate_code
