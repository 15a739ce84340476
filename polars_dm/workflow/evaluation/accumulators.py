"""Metric accumulators: sufficient statistics of predictions that merge across batches, files and folds."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from polars_dm.core.arrays import Floats, Ints
from polars_dm.core.dtypes import MAX_CLASSES
from polars_dm.core.errors import LimitError
from polars_dm.core.hashing import hash_array_with_seed
from polars_dm.core.parallel import parallel_map
from polars_dm.models.probabilities import MIN_PROBABILITY
from polars_dm.stats.moments import merge_moments
from polars_dm.workflow.evaluation.roc import EMPTY_CURVE, RocCurve, average_rates, count_bits_to_drop

type Metrics = dict[str, Any]

MAX_GROUPS = 10_000
MAX_GROUP_CLASSES = 100_000
PLOT_SAMPLE_SIZE = 2_000
RANKING_METRICS = ("roc_auc", "average_precision")

_MIN_PARALLEL_ROWS = 20_000


def _divide_or_none(numerator: float, denominator: float) -> float | None:
    return numerator / denominator if denominator else None


def _merge_mappings[T](left: Mapping[Any, T], right: Mapping[Any, T], merge: Callable[[T, T], T]) -> dict[Any, T]:
    return {**left} | {key: merge(left[key], item) if key in left else item for key, item in right.items()}


def average_defined(values: Iterable[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return _divide_or_none(math.fsum(defined), len(defined))


class RowWeights(NamedTuple):
    """The weighting of a batch of rows. An array is absent if it would hold only ones."""

    frequencies: Floats | None
    weights: Floats | None
    """Each row's relative weight times its frequency."""

    def select_rows(self, rows: Any) -> RowWeights:
        return RowWeights(*(None if values is None else values[rows] for values in self))

    def sum_weighted(self, values: NDArray[Any]) -> float:
        return float((values if self.weights is None else values * self.weights).sum())


@dataclass(frozen=True, eq=False)
class ClassificationAccumulator:
    pair_weights: Mapping[tuple[Any, Any], float]
    """Weight by (actual, predicted) label. The keys are labels, since class indices differ between folds."""
    class_counts: Counter[Any]
    total_log_loss: float
    total_squared_error: float
    """Of the probabilities, summed over the classes."""
    baseline_correct_weight: float
    curves: dict[Any, RocCurve]
    folds: tuple[ClassificationAccumulator, ...] = ()
    """The pooled folds. Their probabilities come from different models, so ranking metrics are per fold."""

    @classmethod
    def from_predictions(
        cls,
        labels: Sequence[Any],
        actual: Ints,
        predicted: Ints,
        probabilities: Floats,
        majority_class: int,
        weighting: RowWeights,
    ) -> ClassificationAccumulator:
        """Classes are indices into `labels`, in which those unseen in training come last.

        `probabilities` has shape (training class count, row count).
        """
        class_count, row_count = probabilities.shape
        actual_probabilities = probabilities[np.minimum(actual, class_count - 1), np.arange(row_count)]
        actual_probabilities[actual >= class_count] = 0
        squared_errors = np.einsum("ij,ij->j", probabilities, probabilities) - 2 * actual_probabilities + 1
        pair_codes = actual * class_count + predicted
        totals: NDArray[Any]
        if weighting.weights is None:
            pair_codes, totals = np.unique(pair_codes, return_counts=True)
        else:
            pair_codes, pair_indices = np.unique(pair_codes, return_inverse=True)
            totals = np.bincount(pair_indices, weighting.weights)
        pair_weights = {
            (labels[code // class_count], labels[code % class_count]): total
            for code, total in zip(pair_codes.tolist(), totals.tolist(), strict=True)
        }
        class_counts = map(int, np.bincount(actual, weighting.frequencies))
        map_classes = partial(parallel_map, calls_polars=False) if row_count > _MIN_PARALLEL_ROWS else map
        curves = map_classes(
            lambda index: RocCurve.from_probabilities(probabilities[index], actual == index, weighting.weights),
            range(class_count),
        )
        return cls(
            pair_weights,
            +Counter(dict(zip(labels, class_counts, strict=False))),
            weighting.sum_weighted(-np.log(np.clip(actual_probabilities, MIN_PROBABILITY, 1))),
            weighting.sum_weighted(squared_errors.clip(min=0)),
            weighting.sum_weighted(actual == majority_class),
            dict(zip(labels, curves, strict=False)),
        )

    def merge(self, other: ClassificationAccumulator) -> ClassificationAccumulator:
        class_counts = self.class_counts + other.class_counts
        check_class_count(len(class_counts))
        return ClassificationAccumulator(
            _merge_mappings(self.pair_weights, other.pair_weights, add),
            class_counts,
            self.total_log_loss + other.total_log_loss,
            self.total_squared_error + other.total_squared_error,
            self.baseline_correct_weight + other.baseline_correct_weight,
            _merge_mappings(self.curves, other.curves, RocCurve.merge),
        )

    @cached_property
    def row_count(self) -> int:
        return self.class_counts.total()

    @cached_property
    def total_weight(self) -> float:
        return math.fsum(self.pair_weights.values())

    @cached_property
    def confusion(self) -> dict[tuple[Any, Any], float]:
        """`pair_weights` scaled to sum to `row_count`, since weights are relative."""
        scale = self.row_count / self.total_weight
        return {pair: weight * scale for pair, weight in self.pair_weights.items()}

    @cached_property
    def class_metrics(self) -> dict[Any, Metrics]:
        """The metrics of each class that occurs or is predicted."""
        actual, predicted = defaultdict[Any, float](float), defaultdict[Any, float](float)
        for (label, predicted_label), count in self.confusion.items():
            actual[label] += count
            predicted[predicted_label] += count
        return {
            label: self._compute_class_metrics(label, actual[label], predicted[label]) for label in actual | predicted
        }

    def _compute_class_metrics(self, label: Any, actual: float, predicted: float) -> Metrics:
        true_positives, curves = self.confusion.get((label, label), 0.0), self._list_curves(label)
        return {
            "rows": self.class_counts[label],
            "true_positives": true_positives,
            "false_positives": predicted - true_positives,
            "false_negatives": actual - true_positives,
            "true_negatives": max(self.row_count - actual - predicted + true_positives, 0.0),
            "precision": _divide_or_none(true_positives, predicted),
            "recall": _divide_or_none(true_positives, actual),
            "f1": _divide_or_none(2 * true_positives, actual + predicted),
            "roc_auc": average_defined(curve.compute_area() for curve in curves),
            "average_precision": average_defined(curve.compute_average_precision() for curve in curves),
        }

    def _list_curves(self, label: Any) -> list[RocCurve]:
        """The curve of `label` in each fold that has it among its rows."""
        return [fold._get_curve(label) for fold in self.folds or [self] if label in fold.class_counts]

    def _get_curve(self, label: Any) -> RocCurve:
        if label in self.curves:
            return self.curves[label]
        # The class was absent in training, so all rows tie at probability 0.
        positives = math.fsum(weight for (actual, _), weight in self.pair_weights.items() if actual == label)
        return RocCurve(np.zeros(1, np.int64), np.array([self.total_weight - positives]), np.array([positives]))

    def pool_curves(self, label: Any) -> RocCurve:
        """The curve of `label` over the rows of all folds, with weights that sum to `row_count`."""
        curve = reduce(RocCurve.merge, (fold._get_curve(label) for fold in self.folds or [self]))
        return curve.scale_weights(self.row_count / self.total_weight)

    def compute_roc(self, label: Any) -> tuple[Floats, Floats, Floats | None]:
        """The false and true positive rates of `label`, empty if undefined, and their thresholds.

        A mean over folds has no thresholds.
        """
        fpr, tpr = average_rates([rates for curve in self._list_curves(label) if (rates := curve.compute_rates())])
        if self.folds or not len(fpr):
            return fpr, tpr, None
        return fpr, tpr, np.append(np.inf, self._get_curve(label).decode_probabilities()[::-1])

    def _average_ranking_metric(self, name: str, labels: Collection[Any]) -> float | None:
        """The mean over the folds of the mean over `labels`."""
        return average_defined(
            average_defined(metrics[name] for label, metrics in fold.class_metrics.items() if label in labels)
            for fold in self.folds or [self]
        )

    def compute_metrics(self) -> Metrics:
        row_count, classes = self.row_count, self.class_metrics.values()
        correct_count = math.fsum(metrics["true_positives"] for metrics in classes)
        expected_agreement = math.fsum(
            (metrics["true_positives"] + metrics["false_negatives"])
            * (metrics["true_positives"] + metrics["false_positives"])
            for metrics in classes
        )
        is_binary = len(self.curves) == 2
        positive_labels = list(self.curves)[1:] if is_binary else self.class_metrics
        correct_weight = math.fsum(self.pair_weights.get((label, label), 0) for label in self.class_counts)
        kappa = _divide_or_none(correct_count * row_count - expected_agreement, row_count**2 - expected_agreement)
        return {
            "rows": row_count,
            "accuracy": correct_weight / self.total_weight,
            "baseline": self.baseline_correct_weight / self.total_weight,
            "kappa": kappa if len(classes) > 1 else None,
            "roc_auc": self._average_ranking_metric("roc_auc", self.class_metrics),
            "log_loss": self.total_log_loss / self.total_weight,
            "average_precision": self._average_ranking_metric("average_precision", positive_labels),
            "brier": self.total_squared_error / self.total_weight / (2 if is_binary else 1),
        }


def check_class_count(class_count: int) -> None:
    if class_count > 2 * MAX_CLASSES:
        raise LimitError(
            f"evaluate: the target has more than {2 * MAX_CLASSES:,} classes. "
            "Check that it holds the classes of training."
        )


@dataclass(frozen=True, eq=False)
class RegressionAccumulator:
    row_count: int
    total_weight: float
    low: float
    high: float
    mean: float
    variance: float
    mean_errors: Floats
    """The weighted means of absolute errors, of squared errors, and of the baseline's squared errors."""
    sample: Floats = field(default_factory=lambda: np.zeros((0, 3)))
    """The result of `sample_points`, for the plot."""

    @classmethod
    def from_predictions(
        cls, actual: Floats, predicted: Floats, training_mean: float, weighting: RowWeights
    ) -> RegressionAccumulator:
        frequencies, weights = weighting
        row_count = len(actual) if frequencies is None else int(frequencies.sum())
        total_weight = len(actual) if weights is None else float(weights.sum())
        average = partial(np.average, weights=None if weights is None else weights / total_weight)
        with np.errstate(over="ignore", invalid="ignore"):
            mean, error = average(actual), actual - predicted
            variance, *squared_errors = (average(np.square(x)) for x in (actual - mean, error, actual - training_mean))
        errors = np.array([average(np.abs(error)), *squared_errors])
        return cls(row_count, total_weight, actual.min(), actual.max(), float(mean), float(variance), errors)

    def merge(self, other: RegressionAccumulator) -> RegressionAccumulator:
        moments = [(side.total_weight, side.mean, side.low, side.high, side.variance) for side in (self, other)]
        total_weight, mean, low, high, variance = (value.item() for value in merge_moments(*np.array(moments).T))
        left, right = (side.total_weight / total_weight * side.mean_errors for side in (self, other))
        row_count, sample = self.row_count + other.row_count, _merge_samples(self.sample, other.sample)
        return RegressionAccumulator(row_count, total_weight, low, high, mean, variance, left + right, sample)

    def compute_metrics(self) -> Metrics:
        absolute, squared, baseline = self.mean_errors.tolist()
        return {
            "rows": self.row_count,
            "mae": absolute,
            "rmse": math.sqrt(squared),
            "baseline": math.sqrt(baseline),
            "r2": _divide_or_none(self.variance - squared, self.variance) if self.low < self.high else None,
        }


def sample_points(actual: Floats, predicted: Floats, frequencies: Floats | None, first_index: int) -> Floats:
    """Bottom-k sampling of the repeated rows: an array of shape (k, 3) of priority, actual and predicted value.

    Each copy of a row has an exponential priority that its index determines, and the lowest are sampled.
    """
    indices, priorities = np.arange(len(actual)), np.zeros(len(actual))
    copy_counts = np.ones(len(actual)) if frequencies is None else frequencies
    sample = np.zeros((0, 3))
    for copy_index in range(PLOT_SAMPLE_SIZE):
        uniform = (hash_array_with_seed(indices + first_index, copy_index) >> np.uint64(11)) * 2.0**-53
        # The gap to the next lowest of n exponential variates is exponential with rate n.
        priorities -= np.log1p(-uniform) / (copy_counts[indices] - copy_index)
        lowest = _find_lowest(priorities)
        points = np.column_stack([priorities[lowest], actual[indices[lowest]], predicted[indices[lowest]]])
        sample = _merge_samples(sample, points)
        max_priority = sample[:, 0].max() if len(sample) == PLOT_SAMPLE_SIZE else np.inf
        is_active = (priorities <= max_priority) & (copy_counts[indices] > copy_index + 1)
        indices, priorities = indices[is_active], priorities[is_active]
        if not len(indices):
            break
    return sample


def _find_lowest(priorities: Floats) -> Ints:
    return np.argpartition(priorities, min(PLOT_SAMPLE_SIZE, len(priorities) - 1))[:PLOT_SAMPLE_SIZE]


def _merge_samples(left: Floats, right: Floats) -> Floats:
    points = np.concatenate([left, right])
    return points[_find_lowest(points[:, 0])]


type Accumulator = ClassificationAccumulator | RegressionAccumulator


@dataclass(frozen=True, eq=False)
class MetricAccumulators:
    """The accumulator of all rows (None if there are none), and that of each group by its key."""

    overall: Accumulator | None
    groups: Mapping[tuple[Any, ...], Accumulator]

    @classmethod
    def from_fold(cls, key: Any, accumulator: Accumulator | None) -> MetricAccumulators:
        """One fold of a cross-validation, whose curves are not pooled with those of other folds."""
        if accumulator is None:
            return cls(None, {})
        groups: dict[tuple[Any, ...], Accumulator] = {(key,): accumulator}
        if isinstance(accumulator, ClassificationAccumulator):
            accumulator = replace(accumulator, curves=dict.fromkeys(accumulator.curves, EMPTY_CURVE))
        return cls(accumulator, groups)

    def average_over_folds(self) -> MetricAccumulators:
        """The merged results of `from_fold`, with overall ranking metrics that are means over the folds."""
        if not isinstance(self.overall, ClassificationAccumulator):
            return self
        folds = tuple(fold for fold in self.groups.values() if isinstance(fold, ClassificationAccumulator))
        return MetricAccumulators(replace(self.overall, folds=folds), self.groups)

    def merge(self, other: MetricAccumulators) -> MetricAccumulators:
        if self.overall is None or other.overall is None:
            return other if self.overall is None else self
        groups = _merge_mappings(self.groups, other.groups, _merge_accumulators)
        return MetricAccumulators(_merge_accumulators(self.overall, other.overall), groups).enforce_limits()

    def enforce_limits(self) -> MetricAccumulators:
        class_count = len(self.overall.curves) if isinstance(self.overall, ClassificationAccumulator) else 1
        check_group_count(len(self.groups), class_count)
        if not isinstance(self.overall, ClassificationAccumulator):
            return self
        groups = dict(zip(self.groups, _coarsen_curves(self.groups.values()), strict=True))
        return MetricAccumulators(_coarsen_curves([self.overall])[0], groups)


def _merge_accumulators(left: Any, right: Any) -> Accumulator:
    return left.merge(right)


def _coarsen_curves(accumulators: Collection[Any]) -> list[ClassificationAccumulator]:
    bits = count_bits_to_drop([curve for accumulator in accumulators for curve in accumulator.curves.values()])
    return [
        replace(accumulator, curves={label: curve.drop_low_bits(bits) for label, curve in accumulator.curves.items()})
        for accumulator in accumulators
    ]


def check_group_count(group_count: int, class_count: int) -> None:
    max_group_count = min(MAX_GROUPS, MAX_GROUP_CLASSES // max(class_count, 1))
    if group_count > max_group_count:
        raise LimitError(f"evaluate: by or folds gives more than {max_group_count:,} groups. Use fewer.")
