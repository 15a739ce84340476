"""16-bit coordinates, whose integer distances bound Euclidean distances from below.

Clamping never lengthens a distance, and rounding lengthens it by at most 1 per axis. A quantized vector is
int32 (pairs + 1,): two int16 coordinates in each element, then the squared norm.
"""

from typing import Any

import numpy as np

from polars_dm.core.jit import jit_helper, jit_inline, jit_kernel

MAX_INT32 = 2**31 - 1
_MAX_COORDINATE = 8.0
"""In tile units, in which the central 80% of the widest axis spans 1."""


@jit_inline
def _compute_step_count(width: int) -> float:
    """The largest quantized coordinate: twice it fits int16, and any squared distance fits int32."""
    return min(np.floor(np.sqrt(MAX_INT32 / width) / 2), 2.0**14 - 1)


@jit_helper
def quantize_vector(values: Any, multiplier: int, quantized: Any) -> None:
    """Quantize float32 `values`. The coordinates, but not the norm, are multiplied by `multiplier`."""
    scale, norm = _compute_step_count(len(values)) / _MAX_COORDINATE, 0
    for pair in range(len(quantized) - 1):
        packed = 0
        for axis in range(2 * pair, min(2 * pair + 2, len(values))):
            value = np.float64(values[axis])
            clamped = 0.0 if np.isnan(value) else min(max(value, -_MAX_COORDINATE), _MAX_COORDINATE)
            coordinate = int(np.rint(clamped * scale))
            packed |= (coordinate * multiplier & 0xFFFF) << 16 * (axis % 2)
            norm += coordinate * coordinate
        quantized[pair] = packed
    quantized[-1] = norm


@jit_inline
def quantize_limit(limit: float, width: int, query_norm: int) -> int:
    """Convert a `limit` on the squared distance in tile units to one on `point_norm - 2 * dot_product`."""
    radius = np.sqrt(np.float64(limit)) * _compute_step_count(width) / _MAX_COORDINATE + np.sqrt(width) + 1
    return int(radius * radius) - query_norm if radius * radius < MAX_INT32 else MAX_INT32


@jit_kernel
def quantize_tiles(tiles: Any, quantized_tiles: Any) -> None:
    """Fill `quantized_tiles`, int32 (tiles, pairs + 1, TILE_SIZE), from the float32 `tiles`."""
    for tile in range(len(tiles)):
        for lane in range(tiles.shape[2]):
            quantize_vector(tiles[tile, :, lane], 1, quantized_tiles[tile, :, lane])
