"""Growth hyperparameters, and their translation to the records that the kernels read."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from polars_dm.models.tree.kernels import dtypes
from polars_dm.models.tree.kernels.dtypes import Array
from polars_dm.models.tree.options import (
    ContinuousSplit,
    Criterion,
    MissingPolicy,
    NominalSplit,
    SplitPenalty,
    ThresholdPlacement,
    TreeOptions,
)
from polars_dm.models.tree.training.dataset import BinnedDataset
from polars_dm.models.tree.training.lazy.dataset import LazyDataset, LazySamples
from polars_dm.models.tree.training.samples import SampleStatistics, TargetInfo

type Dataset = BinnedDataset | LazyDataset
type Samples = SampleStatistics | LazySamples

C45_HIGH_CARDINALITY_FRACTION = 0.3

_CRITERIA = {"gini": dtypes.GINI, "entropy": dtypes.ENTROPY, "variance": dtypes.VARIANCE}
_NOMINAL_SPLITS = {"subset": dtypes.SUBSET, "multiway": dtypes.MULTIWAY, "one_vs_rest": dtypes.ONE_VS_REST}
_BUCKET_METHODS = {"width": dtypes.EQUAL_WIDTH, "depth": dtypes.EQUAL_DEPTH, "cluster": dtypes.KMEANS}
_SPLIT_PENALTIES = {None: dtypes.NO_PENALTY, "c45": dtypes.C45_PENALTY, "mdl": dtypes.MDL_PENALTY}


@dataclass(frozen=True, kw_only=True)
class GrowthParameters:
    """See `TreeOptions` and `AlgorithmPolicies`. The defaults grow a full CART tree."""

    criterion: Criterion
    nominal_split: NominalSplit = "subset"
    continuous_split: ContinuousSplit = "binary"
    bucket_count: int = 4
    split_penalty: SplitPenalty = None
    missing_policy: MissingPolicy = "best_branch"
    threshold_placement: ThresholdPlacement = "midpoint"
    max_depth: float = math.inf
    max_leaves: int | None = None
    """Selects best-first growth."""
    min_leaf: float = 1
    min_gain: float = 0.0

    @classmethod
    def from_options(cls, options: TreeOptions) -> GrowthParameters:
        policies = options.policies
        # Pruning and collapsing need whole subtrees, so `max_leaves` is applied after them.
        needs_full_tree = options.prune is not None or policies.collapses_subtrees
        return cls(
            criterion=options.criterion,
            nominal_split=options.nominal_split,
            continuous_split=options.continuous_split,
            bucket_count=options.bins,
            split_penalty=policies.split_penalty,
            missing_policy=policies.missing_policy,
            threshold_placement=policies.threshold_placement,
            max_depth=options.depth_limit,
            max_leaves=None if needs_full_tree else options.max_leaves,
            min_leaf=options.min_leaf,
            min_gain=options.min_gain,
        )

    @property
    def uses_fractional_instances(self) -> bool:
        return self.missing_policy == "fractional"

    @property
    def is_multiway(self) -> bool:
        return self.nominal_split == "multiway"

    @property
    def has_buckets(self) -> bool:
        return self.continuous_split != "binary"


@dataclass(frozen=True, eq=False)
class GrowthContext:
    """What is constant while one tree is grown and pruned."""

    dataset: Dataset
    target: TargetInfo
    parameters: GrowthParameters

    @property
    def class_count(self) -> int:
        return len(self.target.classes)

    @property
    def histogram_shape(self) -> tuple[int, int]:
        """(bin, statistic) for one node, with the bins of all features in order."""
        return len(self.dataset.bin_mapper.bin_upper_bounds), self.target.statistic_count

    @property
    def base_penalty_bits(self) -> float:
        """The constant term of the MDL penalty. More rows or very many features give more spurious splits."""
        if self.parameters.split_penalty != "mdl":
            return 0.0
        return max(math.log2(self.dataset.bin_mapper.row_count) / 5, math.log2(len(self.features) / 8))

    @cached_property
    def parameter_array(self) -> Array:
        """(1,) `GROWTH_PARAMETERS_DTYPE`."""
        parameters, record = self.parameters, np.zeros(1, dtypes.GROWTH_PARAMETERS_DTYPE)
        record["uses_gain_ratio"] = uses_gain_ratio = parameters.criterion == "gain_ratio"
        record["criterion"] = _CRITERIA["entropy" if uses_gain_ratio else parameters.criterion]
        record["nominal_split"] = _NOMINAL_SPLITS[parameters.nominal_split]
        record["split_penalty"] = _SPLIT_PENALTIES[parameters.split_penalty]
        record["bucket_method"] = _BUCKET_METHODS.get(parameters.continuous_split, -1)
        record["base_penalty_bits"], record["class_count"] = self.base_penalty_bits, self.class_count
        record["max_depth"] = min(parameters.max_depth, dtypes.MISSING_KEY)
        for name in ("uses_fractional_instances", "min_leaf", "min_gain", "bucket_count"):
            record[name] = getattr(parameters, name)
        return record

    @cached_property
    def features(self) -> Array:
        """(feature,) `FEATURE_DTYPE`: the bin layout, completed with the flags of the split search."""
        parameters, bin_mapper = self.parameters, self.dataset.bin_mapper
        records, is_fractional = bin_mapper.feature_records.copy(), parameters.uses_fractional_instances
        kinds = np.array([feature.field.kind for feature in bin_mapper.features])
        level_counts = np.array([0 if f.levels is None else len(f.levels) for f in bin_mapper.features])
        is_categorical = (kinds == "nominal") | ((kinds == "ordinal") & parameters.is_multiway)
        has_no_gain_bound = is_fractional or parameters.criterion == "gain_ratio" or parameters.has_buckets
        has_many_levels = is_categorical & (level_counts >= C45_HIGH_CARDINALITY_FRACTION * bin_mapper.row_count)
        records["is_categorical"] = is_categorical
        records["needs_full_scan"] = is_categorical | bin_mapper.is_low_cardinality | has_no_gain_bound
        records["penalizes_threshold_count"] = bin_mapper.is_low_cardinality | is_fractional
        records["is_high_cardinality"] = has_many_levels & ~has_many_levels.all()
        records["has_buckets"] = (kinds == "continuous") & parameters.has_buckets
        records["max_split_size"] = np.where(is_categorical, level_counts, parameters.bucket_count) + 1
        return records
