"""The record dtypes, constants and array layouts that tree training shares with its kernels.

Terms:

- A *sort key* is an Int64 that orders as its value does. The key of a category is its level index.
- A *sample* is one row in one node. With C4.5's fractional instances, a row can be in several nodes.
- A *histogram* holds a node's statistics per bin. An *exact histogram* holds one entry per distinct
  (key, class) of one feature at one node, by ascending key, so missing values come last.
- A *residual* is the target minus the node's mean. Regression has one class.

Array layouts, by the parameter names that kernels use:

=================  ===============================================  =======================================
keys               int64 (features, rows)                           Sort keys
binned_rows        uint8 (rows, features)                           Bin index within the feature
binned_columns     uint8 (features, rows)                           The same, feature-major
bin_upper_bounds   int64 (bins,)                                    Each bin's last key, over all features
samples            SAMPLE_DTYPE (samples,)                          Grouped by node
sample_statistics  float64 (samples, 3)                             (samples, 0) if all weights are 1
histograms         float64 (histograms, bins, statistics)           Class weights, then up to `SUM_SQUARES`
bin_actions        uint8 (nodes, bins)                              `BIN_SKIPPED` and its alternatives
branch_sums        float64 (branches + 2, classes + 6) per node     Class weights, then up to `MAX_TARGET`
split_values       KEY_VALUE_DTYPE (n,)                             Indexed by `split_offset`, `split_size`
class_weights      CLASS_WEIGHT_DTYPE (n,)                          Indexed by `class_offset`, `class_count`
parameter_array    GROWTH_PARAMETERS_DTYPE (1,)                     Its record is named `parameters`
=================  ===============================================  =======================================

Kernels cannot allocate, so callers pass every output and scratch array. Indices are cast to UInt64 in inner
loops, which removes Numba's check for negative indices.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type Record = Any
"""One element of a record array."""

MISSING_KEY = np.iinfo(np.int64).max
MIN_KEY = np.iinfo(np.int64).min
MAX_BINS = 255
"""The maximum bin count of a feature, besides bin 0, which holds its missing values."""

GINI, ENTROPY, VARIANCE = range(3)
SUBSET, MULTIWAY, ONE_VS_REST = range(3)
EQUAL_WIDTH, EQUAL_DEPTH, KMEANS = range(3)
NO_PENALTY, C45_PENALTY, MDL_PENALTY = range(3)
"""The multiple-comparison penalty that is subtracted from a split's gain."""
BIN_SKIPPED, BIN_SINGLE_VALUE, BIN_NEEDS_REFINEMENT = range(3)
"""Bin actions: the bin cannot hold the best threshold; it has one key; its exact values must be read."""

SAMPLE_WEIGHT, SAMPLE_ROW_COUNT, SAMPLE_TARGET = range(3)
"""The columns of `sample_statistics`."""
ROW_COUNT, RESIDUAL_SUM, SUM_SQUARES, SAMPLE_COUNT, NEGATED_MIN_TARGET, MAX_TARGET = range(6)
"""Column offsets after the class weights. A histogram has none (unit weights), one, or three (regression).

The minimum is negated so that both extremes merge by maximum.
"""
BRANCH_STATISTIC_COUNT = 6


def _make_record_dtype(**fields: Any) -> np.dtype[np.void]:
    return np.dtype(list(fields.items()), align=True)


_INT, _FLOAT = np.int64, np.float64

GROWTH_PARAMETERS_DTYPE = _make_record_dtype(
    criterion=_INT,
    uses_gain_ratio=_INT,
    nominal_split=_INT,
    split_penalty=_INT,
    base_penalty_bits=_FLOAT,  # added to the description length of every split
    uses_fractional_instances=_INT,
    class_count=_INT,  # 1 for regression
    min_leaf=_FLOAT,
    min_gain=_FLOAT,
    max_depth=_INT,
    bucket_method=_INT,
    bucket_count=_INT,
)
FEATURE_DTYPE = _make_record_dtype(
    is_categorical=_INT,
    bin_offset=_INT,
    bin_count=_INT,  # includes the bin of missing values
    one_value_per_bin=_INT,
    needs_full_scan=_INT,  # no bin may be skipped
    penalizes_threshold_count=_INT,  # the penalty counts the node's thresholds instead of its rows
    is_high_cardinality=_INT,  # excluded from C4.5's average gain
    is_float=_INT,
    has_buckets=_INT,
    max_split_size=_INT,
)
SAMPLE_DTYPE = _make_record_dtype(row_index=np.int32, label=np.int32)
VALUE_STATS_DTYPE = _make_record_dtype(key=_INT, label=_INT, weight=_FLOAT, row_count=_FLOAT, residual_sum=_FLOAT)
"""An entry of an exact histogram."""
KEY_VALUE_DTYPE = _make_record_dtype(key=_INT, value=_INT)
"""In `split_values`: a level and its branch, or the keys below and above a threshold."""
CLASS_WEIGHT_DTYPE = _make_record_dtype(label=_INT, weight=_FLOAT)
SPLIT_TASK_DTYPE = _make_record_dtype(node=_INT, feature=_INT, row_count=_INT, min_key=_INT, max_key=_INT)
"""A search of one feature at one node, over the thresholds that follow a key in [min_key, max_key].

`row_count` bounds the number of samples whose exact values it reads.
"""
SPLIT_INFO_DTYPE = _make_record_dtype(
    branch_count=_INT,  # 0 if the feature has no split
    missing_branch=_INT,
    split_offset=_INT,
    split_size=_INT,
    threshold_count=_INT,
    gain=_FLOAT,  # a total over the node, not per unit of weight
    score=_FLOAT,  # gain minus penalty
    split_information=_FLOAT,
)
NODE_DTYPE = _make_record_dtype(
    feature=_INT,
    branch_count=_INT,
    first_child=_INT,
    missing_branch=_INT,
    default_branch=_INT,
    split_offset=_INT,
    split_size=_INT,
    class_offset=_INT,
    class_count=_INT,
    depth=_INT,
    sample_count=_INT,
    is_splittable=_INT,
    row_count=_FLOAT,
    weight=_FLOAT,
    impurity=_FLOAT,
    value=_FLOAT,  # the majority class or the mean
    errors=_FLOAT,  # the misclassified weight or the sum of squared errors
    gain=_FLOAT,
    penalty=_FLOAT,  # in the unit of gain
    estimated_errors=_FLOAT,  # of the subtree, during subtree raising
)
