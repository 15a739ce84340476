"""The records and array layouts that ensemble training shares with its kernels.

Every sum over rows is a sum of integers, so it does not depend on how the rows are partitioned. A histogram
bin has int64 *lanes*, in one of two layouts:

- *Packed*, with `count_lane` 0: `hessian << count_shift | count`, then the gradient. One SIMD addition
  updates it.
- *Unpacked*, with `count_lane` 1: the hessian, the count, then a gradient for each output.

A *gradient* is the loss's negative gradient times the row's weight, so a leaf's value is gradient / hessian.
"""

from typing import NamedTuple

import numpy as np

from polars_dm.models.tree.kernels.dtypes import Array

LOG_LOSS, SQUARED, QUANTILE, POISSON = range(4)
ABSENT = -1
BYTE_BINS = 256
PREFETCH_DISTANCE = 16
CHUNK_ROWS = 512
MAX_RESIDUAL = 2.0
"""Targets are normalized to [0, 1]. This bound and `MAX_LOSS` keep the integer sums from overflowing."""
MAX_LOSS = 32.0


def _make_record(**names_by_dtype: str) -> np.dtype:
    return np.dtype([(name, dtype) for dtype, names in names_by_dtype.items() for name in names.split()], align=True)


FEATURE_DTYPE = _make_record(int64="bin_offset bin_count high_byte_column is_nominal direction candidate")
"""Bin 0 holds missing values, and a nominal feature's last bin its rare levels. With over `BYTE_BINS` bins, the
high byte of the bin index is in `high_byte_column`. `direction` is the monotonic constraint. The first
`candidate_count` records list, in `candidate`, the features that can be split."""

PARAMETERS_DTYPE = _make_record(
    int64="count_lane count_shift count_mask output_count loss is_forest is_gini column_count sampled_feature_count "
    "candidate_count min_leaf min_level_rows max_depth",
    float64="gradient_scale hessian_scale loss_scale quantile baseline l2_penalty level_smoothing subset_penalty "
    "free_subset_nats max_step learning_rate",
)
"""The scales convert to integers. `l2_penalty` and `level_smoothing` are in integer hessian units."""

NODE_DTYPE = _make_record(
    uint64="seed",
    int64="count",
    float64="gain lower_bound upper_bound",
    int32="parent first_child depth feature threshold_bin slot feature_offset",
    int8="missing_branch default_branch is_committed needs_features",
)
"""A node is *expanded* once it has children, and *committed* once best-first growth has selected its split.
`seed` is a hash of its path, and `slot` the index of its retained histogram."""

REQUEST_DTYPE = _make_record(int64="node sibling slot feature_count byte_feature_count")
"""A histogram to build. That of `sibling`, unless `ABSENT`, is derived by subtraction."""

STATE_DTYPE = _make_record(
    int64="max_leaves node_count leaf_count queue_size candidate_count request_count slot_count square_sum",
    float64="speculation",
)


class GrowingTree(NamedTuple):
    state: Array
    """`STATE_DTYPE` (1,)."""
    nodes: Array
    sums: Array
    """int64 (nodes, 2, lanes): the sums of each node, and of its branch 0."""
    values: Array
    """float64 (nodes, outputs), times the learning rate."""
    branch_bits: Array
    """int64 (nodes, words): a bit for each bin that does not take the node's `default_branch`."""
    heaps: Array
    """int64 (2, nodes): the best-first queue, and the candidates for speculative expansion."""
    requests: Array
    request_features: Array
    """int64 (requests, features), with the one-byte features first."""
    histograms: Array
    """int64 (retained slots + requests, bins, lanes)."""


class Workspace(NamedTuple):
    """The rows of one block while a tree grows."""

    binned_rows: Array
    """uint8 (rows * columns,), row-major."""
    binned_columns: Array
    """The transpose, or empty."""
    gradients: Array
    """int64 (rows, lanes): 2 packed lanes, or the hessian, count, gradient and output index."""
    row_indices: Array
    """uint32 (rows + PREFETCH_DISTANCE,): the sampled rows, grouped by node, and then the others."""
    scratch: Array
    """uint32 (rows + 1,)."""
    ranges: Array
    """int64 (2 * nodes + 2, 2): the ranges of the nodes in `row_indices`, then scratch. `ranges[-1, 0]` counts them."""
    tile: Array
    """uint64 (2, features), scratch."""
    chunk: Array
    """float64 (2, CHUNK_ROWS), scratch."""
    chunk_counts: Array
    """int64 (CHUNK_ROWS,), scratch."""


class SearchBuffers(NamedTuple):
    bins: Array
    """int64 (the largest bin count,)."""
    keys: Array
    """float64, like `bins`."""
    sums: Array
    """int64 (2, lanes)."""
    log_factorials: Array
    """float64 (the largest bin count + 1,), read-only."""
