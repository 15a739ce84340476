"""The loss, integer scales and growth limits that every tree of an ensemble shares."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from polars_dm.models.ensemble.options import EnsembleOptions
from polars_dm.models.ensemble.training.binning import MIN_LEVEL_ROWS
from polars_dm.models.ensemble.training.dataset import Dataset, Normalizer
from polars_dm.models.ensemble.training.kernels import dtypes
from polars_dm.models.ensemble.training.loader import TrainingData
from polars_dm.models.ensemble.training.sampling import RowSampler
from polars_dm.models.tree.kernels.dtypes import Array

LEVEL_SMOOTHING_ROWS = 10
FREE_SUBSET_NATS = 2.0
"""A subset split pays for the logarithm of the number of subsets of its size, beyond this allowance."""
SUBSET_PENALTY = 1.0
MIN_PACKED_HESSIAN = 2**9
"""The packed layout is used if it leaves a typical row's quantized hessian at least this large."""

_LOSS_CODES = {
    "log_loss": dtypes.LOG_LOSS,
    "squared": dtypes.SQUARED,
    "absolute": dtypes.QUANTILE,
    "quantile": dtypes.QUANTILE,
    "poisson": dtypes.POISSON,
}
_MAX_STEPS = {dtypes.LOG_LOSS: 5.0, dtypes.POISSON: 1.0}
"""Newton steps diverge where the hessian vanishes."""


@dataclass(frozen=True, eq=False)
class Objective:
    features: Array
    """`FEATURE_DTYPE` (features,)."""
    parameters: Array
    """`PARAMETERS_DTYPE` (1,)."""
    normalizer: Normalizer
    sampler: RowSampler
    max_leaves: int

    @classmethod
    def from_options(cls, data: TrainingData, options: EnsembleOptions, directions: list[int]) -> Objective:
        """`options` has every default resolved."""
        dataset, is_forest, class_count = data.dataset, options.is_forest, len(data.target.classes)
        loss = dtypes.SQUARED if options.loss is None else _LOSS_CODES[options.loss]
        output_count, count_bits = class_count if is_forest and class_count > 2 else 1, dataset.count_bits
        mean_weight, priors = (
            data.class_weights.sum() / dataset.row_count,
            data.class_weights / data.class_weights.sum(),
        )
        max_curvature, curvature = {
            dtypes.LOG_LOSS: (0.25, (priors * (1 - priors)).min()),
            dtypes.POISSON: (dtypes.MAX_RESIDUAL, data.target_mean),
        }.get(loss, (1.0, 1.0))
        # Sums of hessians also fit Float64, in which `np.bincount` adds them.
        hessian_scale = 2.0 ** min(53 - count_bits, 30) / max_curvature
        packed_scale = min(2.0 ** (63 - 2 * count_bits) / max_curvature, hessian_scale)
        is_packed = output_count == 1 and packed_scale * mean_weight * curvature >= MIN_PACKED_HESSIAN
        hessian_scale = packed_scale if is_packed else hessian_scale
        row_hessian = hessian_scale * mean_weight * (curvature if loss == dtypes.POISSON else 1.0)
        candidates = data.binning.candidates
        values = {
            "count_lane": not is_packed,
            "count_shift": count_bits if is_packed else 0,
            "count_mask": 2**count_bits - 1,
            "output_count": output_count,
            "loss": loss,
            "is_forest": is_forest,
            "is_gini": is_forest and class_count > 0,
            "column_count": data.binning.column_count,
            "sampled_feature_count": max(round(options.feature_fraction * len(candidates)), 1),
            "candidate_count": len(candidates),
            "min_leaf": min(options.min_leaf, 2**count_bits),
            "min_level_rows": min(options.min_leaf, MIN_LEVEL_ROWS),
            "max_depth": min(options.max_depth or options.max_leaves, options.max_leaves),
            "gradient_scale": 2.0 ** min(62 - count_bits, 50) / dtypes.MAX_RESIDUAL,
            "hessian_scale": hessian_scale,
            "loss_scale": _compute_loss_scale(dataset),
            "quantile": options.quantile or 0.5,
            "baseline": data.target_mean if is_forest and output_count == 1 else 0.0,
            "l2_penalty": (options.l2_penalty or 0) * row_hessian,
            "level_smoothing": LEVEL_SMOOTHING_ROWS * hessian_scale * mean_weight * curvature,
            # A bootstrap sample doubles the variance of a sum.
            "subset_penalty": SUBSET_PENALTY * (2 if is_forest else 1),
            "free_subset_nats": FREE_SUBSET_NATS,
            "max_step": _MAX_STEPS.get(loss, dtypes.MAX_RESIDUAL),
            "learning_rate": options.learning_rate or 1.0,
        }
        parameters, features = np.zeros(1, dtypes.PARAMETERS_DTYPE), data.binning.records.copy()
        for name, value in values.items():
            parameters[name] = value
        features["direction"], max_leaves = directions, min(options.max_leaves, 2**count_bits // options.min_leaf + 1)
        features["candidate"][: len(candidates)] = candidates
        return cls(features, parameters, dataset.normalizer, RowSampler(options.row_fraction), max_leaves)

    def with_dataset(self, dataset: Dataset) -> Objective:
        """The objective for computing the loss of a validation set."""
        parameters = self.parameters.copy()
        parameters["loss_scale"] = _compute_loss_scale(dataset)
        return replace(self, parameters=parameters, normalizer=dataset.normalizer)

    def get_parameter(self, name: str) -> Any:
        return self.parameters[name].item()

    @cached_property
    def loss_scale(self) -> float:
        return self.get_parameter("loss_scale")

    @cached_property
    def is_forest(self) -> bool:
        return bool(self.get_parameter("is_forest"))

    @cached_property
    def refits_leaves(self) -> bool:
        """Whether leaf values are quantiles of residuals, because the loss has no Newton step."""
        return self.get_parameter("loss") == dtypes.QUANTILE

    @cached_property
    def histogram_shape(self) -> tuple[int, int]:
        lane_count = self.get_parameter("count_lane") + 1 + self.get_parameter("output_count")
        return int(self.features["bin_count"].sum()), lane_count

    @property
    def histogram_bytes(self) -> int:
        return 8 * math.prod(self.histogram_shape)

    @property
    def max_node_count(self) -> int:
        """Includes the nodes that are expanded speculatively."""
        return (2 if self.is_forest else 4) * self.max_leaves


def _compute_loss_scale(dataset: Dataset) -> float:
    return 2.0 ** min(62 - dataset.count_bits, 50) / dtypes.MAX_LOSS
