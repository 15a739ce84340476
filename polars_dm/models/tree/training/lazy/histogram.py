"""A `HistogramBuilder` whose every aggregation is one `group_by` query on the source."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np
import polars as pl

from polars_dm.core.arrays import compute_offsets, concatenate_ranges
from polars_dm.core.expressions import lookup
from polars_dm.core.parallel import choose_engine
from polars_dm.core.polars_compat import concat_array
from polars_dm.core.source import Query
from polars_dm.models.tree.kernels import dtypes
from polars_dm.models.tree.kernels.binning import encode_float_keys
from polars_dm.models.tree.kernels.dtypes import (
    BRANCH_STATISTIC_COUNT,
    MAX_TARGET,
    NEGATED_MIN_TARGET,
    RESIDUAL_SUM,
    ROW_COUNT,
    SAMPLE_COUNT,
    SUM_SQUARES,
    Array,
)
from polars_dm.models.tree.node_table import NONE
from polars_dm.models.tree.training.histogram import ROOT, BranchSums, ExactHistograms
from polars_dm.models.tree.training.lazy.dataset import (
    LABEL,
    ROWS,
    TARGET,
    WEIGHT,
    LazyDataset,
    LazySamples,
    raise_source_changed,
)
from polars_dm.models.tree.training.lazy.routing import NODE, NodeRouter, SplitLevel
from polars_dm.models.tree.training.parameters import GrowthContext

WEIGHT_TOLERANCE = 1e-6
"""Relative. The order of summation differs between passes."""
MAX_UNBUFFERED_GROUPS = 2**16
"""With more groups, a streaming `group_by` buffers its input until the scan ends."""

_BUFFERED_BYTES_PER_COLUMN = 9


@dataclass(frozen=True, eq=False)
class LazyHistogramBuilder:
    """Queries may be pickled, so they must not capture `self`."""

    context: GrowthContext
    dataset: LazyDataset
    samples: LazySamples
    levels: tuple[SplitLevel, ...]
    slot_sums: Array
    """A row of `BranchSums.sums` for each slot, with which later passes must agree."""

    @classmethod
    def from_samples(cls, context: GrowthContext, dataset: LazyDataset, samples: LazySamples) -> LazyHistogramBuilder:
        builder = cls(context, dataset, samples, (), np.empty(0))
        sums = builder._sum_slots((), np.array([context.target.description.mean or 0.0]))
        if samples.class_totals is not None:
            builder.check_weights(sums[0, : context.class_count], samples.class_totals)
        return replace(builder, slot_sums=sums)

    def check_weights(self, actual: Array, expected: Array) -> None:
        """Raise `SourceError` unless the sums of two passes agree."""
        tolerance = 0.0 if self.context.target.has_unit_weights else WEIGHT_TOLERANCE
        if not np.allclose(actual, expected, rtol=tolerance, atol=1e-290):
            raise_source_changed(self.dataset.source)

    def _check_slots(self, slots: Array, class_weights: Array, sample_counts: Array) -> None:
        class_count = self.context.class_count
        self.check_weights(class_weights, self.slot_sums[slots, :class_count])
        if not np.array_equal(sample_counts, self.slot_sums[slots, class_count + SAMPLE_COUNT]):
            raise_source_changed(self.dataset.source)

    def _run_query(self, levels: tuple[SplitLevel, ...], slots: Array, query: Query) -> Iterator[pl.DataFrame]:
        """For each partition, the result of `query` on the samples in `slots`."""
        samples, features = self.samples, self.context.features
        level_counts = [int(record["max_split_size"]) - 1 if record["is_categorical"] else None for record in features]
        router = NodeRouter(levels, slots, self.dataset.columns, level_counts)

        def aggregate_partition(frame: pl.LazyFrame, index: int) -> pl.DataFrame:
            routed = router.route_samples(samples.select_samples(frame, index))
            return query(routed).collect(engine=choose_engine("streaming"))

        for result in self.dataset.source.map_indexed(aggregate_partition):
            if any(column.has_nulls() for column in result):
                raise_source_changed(self.dataset.source)
            yield result

    def _build_statistics(self, node_means: Array, last_statistic: int) -> dict[str, pl.Expr]:
        """Each sample's `weight`, and its statistics up to `last_statistic`, named by their column offsets."""
        target, residual = self.context.target, TARGET - lookup(pl.Series(node_means), NODE)
        statistics = {ROW_COUNT: ROWS}
        if target.is_regression:
            statistics |= {RESIDUAL_SUM: WEIGHT * residual, SUM_SQUARES: WEIGHT * residual * residual}
            statistics |= {NEGATED_MIN_TARGET: -TARGET, MAX_TARGET: TARGET}
        named = {str(offset): values for offset, values in statistics.items() if offset <= last_statistic}
        return {} if target.has_unit_weights else {"weight": WEIGHT, **named}

    def _get_upper_bounds(self, feature: int) -> Array:
        """The bounds of a feature's bins, without the bin of missing values."""
        offset, bin_count = self.context.features[["bin_offset", "bin_count"]][feature]
        return self.dataset.bin_mapper.bin_upper_bounds[offset + 1 : offset + bin_count]

    def accumulate_histograms(self, slots: Array, node_means: Array, histograms: Array) -> None:
        class_count, features = self.context.class_count, self.context.features
        value_count = self.slot_sums[slots, class_count + SAMPLE_COUNT].sum() * len(features)
        # Several passes bound either the number of groups or the values that Polars buffers.
        buffered_bytes = (
            value_count * _BUFFERED_BYTES_PER_COLUMN * (1 + len(self._build_statistics(node_means, SUM_SQUARES)))
        )
        pass_count = min(
            math.ceil(2 * buffered_bytes / self.dataset.memory_limit_bytes) or 1,
            math.ceil(len(slots) * histograms.shape[1] * class_count / MAX_UNBUFFERED_GROUPS),
        )
        feature_groups = np.array_split(np.arange(len(features)), min(pass_count, len(features)))
        node_groups = np.array_split(np.arange(len(slots)), min(-(-pass_count // len(features)), len(slots)))
        for feature_indices, nodes in product(feature_groups, node_groups):
            group = slice(nodes[0], nodes[-1] + 1)
            self._accumulate_features(slots[group], node_means[group], feature_indices, histograms[group])

    def _accumulate_features(self, slots: Array, node_means: Array, feature_indices: Array, histograms: Array) -> None:
        class_count, features = self.context.class_count, self.context.features[feature_indices]
        offsets, statistics = compute_offsets(features["bin_count"]), self._build_statistics(node_means, SUM_SQUARES)
        shape = (len(slots), class_count, int(offsets[-1]))
        dtype = pl.UInt32 if math.prod(shape) < 2**32 else pl.Int64
        first_index = ((NODE * class_count + LABEL) * shape[2]).cast(dtype)
        indices = {
            f"bin{feature}": self.dataset.columns[feature].build_bin_index(self._get_upper_bounds(feature))
            + (pl.col("first_index") + offset)
            for feature, offset in zip(feature_indices, offsets.tolist(), strict=False)
        }

        def sum_by_bin(frame: pl.LazyFrame) -> pl.LazyFrame:
            frame = frame.with_columns(first_index=first_index).select(**indices, **statistics)
            return _sum_by(frame.unpivot(list(indices), index=list(statistics)), ["value"], statistics)

        names = ["count", *statistics]
        totals = {name: np.zeros(math.prod(shape)) for name in names}
        for sums in self._run_query(self.levels, slots, sum_by_bin):
            for name in names:
                np.add.at(totals[name], sums["value"].to_numpy(), _get_sums(sums, name))
        counts, weights = (totals.get(name, totals["count"]).reshape(shape) for name in ("count", "weight"))
        self._check_slots(slots, weights.sum(axis=2) / len(features), counts.sum(axis=(1, 2)) / len(features))
        moments = [totals[name].reshape(shape).sum(axis=1, keepdims=True) for name in names[2:]]
        # A query puts each feature's bin of missing values last, and a histogram first.
        order = np.arange(-1, shape[2] - 1)
        order[offsets[:-1]] = offsets[1:] - 1
        bins = slice(features["bin_offset"][0], features["bin_offset"][0] + shape[2])
        histograms[:, bins] += np.concatenate([weights, *moments], axis=1).take(order, axis=2).transpose(0, 2, 1)

    def build_exact_histograms(
        self, slots: Array, node_means: Array, tasks: Array, bin_actions: Array
    ) -> ExactHistograms:
        task_indices = np.flatnonzero(tasks["row_count"])
        nodes, positions = np.unique(tasks["node"][task_indices], return_inverse=True)
        features, candidates, task_ids, keys = tasks["feature"][task_indices], {}, [], []
        for feature in np.unique(features):
            column, bounds, is_feature_task = (
                self.dataset.columns[feature],
                self._get_upper_bounds(feature),
                features == feature,
            )
            offset = self.context.features["bin_offset"][feature] + 1
            is_refined = bin_actions[nodes[positions[is_feature_task]], offset : offset + len(bounds)]
            task_by_bin = np.full((len(nodes), len(bounds) + 1), NONE)
            task_by_bin[positions[is_feature_task], :-1] = np.where(
                is_refined == dtypes.BIN_NEEDS_REFINEMENT, task_indices[is_feature_task, None], NONE
            )
            candidates[mask := f"in_range{feature}"] = column.build_range_mask(
                bounds, task_by_bin[:, :-1] != NONE, NODE
            )
            bin_index = NODE * (len(bounds) + 1) + column.build_bin_index(bounds)
            task_id = lookup(pl.Series(task_by_bin.ravel(), dtype=pl.Int32), bin_index)
            task_ids.append(pl.when(mask).then(task_id).otherwise(pl.lit(NONE, pl.Int32)))
            keys.append(column.values.reinterpret(dtype=pl.Int64) if column.is_float else column.values)
        statistics = self._build_statistics(node_means[nodes], RESIDUAL_SUM)

        def sum_by_key(frame: pl.LazyFrame) -> pl.LazyFrame:
            frame = frame.with_columns(**candidates).filter(pl.any_horizontal(list(candidates)))
            frame = frame.select(LABEL, task=concat_array(task_ids), key=concat_array(keys), **statistics)
            frame = frame.explode("task", "key").filter(pl.col("task") != NONE)
            return _sum_by(frame, ["task", "key", "label"], statistics)

        sums = pl.concat(self._run_query(self.levels, slots[nodes], sum_by_key)).sort("task")
        values = np.zeros(sums.height, dtypes.VALUE_STATS_DTYPE)
        values["key"], values["label"] = sums["key"], sums["label"]
        is_float = self.context.features["is_float"][tasks["feature"][sums["task"]]] > 0
        encode_float_keys(float_keys := values["key"][is_float])
        values["key"][is_float] = float_keys
        values["weight"], values["row_count"] = _get_sums(sums, "weight"), _get_sums(sums, str(ROW_COUNT))
        if self.context.target.is_regression:
            values["residual_sum"] = sums[str(RESIDUAL_SUM)]
        sizes = np.bincount(sums["task"], minlength=len(tasks))
        # The kernels size their buffers by `row_count`, and do not check bounds.
        if (sizes > tasks["row_count"]).any():
            raise_source_changed(self.dataset.source)
        offsets = compute_offsets(sizes)
        return ExactHistograms(values, np.stack([offsets[:-1], offsets[1:]], axis=1).reshape(-1, 1, 2))

    def sum_by_branch(self, slots: Array, nodes: Array, split_values: Array) -> BranchSums:
        class_count, level = self.context.class_count, SplitLevel.from_branch_indices(slots, nodes, split_values)
        if nodes["branch_count"][0] == 1:
            # The virtual parent of `build_root`, whose sums `from_samples` has computed.
            sums = self.allocate_sums(3)
            sums[0] = self.slot_sums[ROOT]
            return BranchSums(sums, lambda *_: self)
        sums = self._sum_slots((*self.levels, level), np.repeat(nodes["value"], level.nodes["branch_count"]))
        totals = np.add.reduceat(sums, compute_offsets(level.nodes["branch_count"])[:-1])
        self._check_slots(slots, totals[:, :class_count], totals[:, class_count + SAMPLE_COUNT])
        return self.bind_branch_sums(level, sums)

    def bind_branch_sums(self, level: SplitLevel, sums: Array) -> BranchSums:
        """The result of `sum_by_branch`, for the `sums` of a level of `SplitLevel.from_branch_indices`."""
        return BranchSums(sums, partial(self._select_children, level, sums))

    def _select_children(
        self, level: SplitLevel, sums: Array, nodes: Array, fractions: Array, keep_mask: Array
    ) -> LazyHistogramBuilder:
        """By now `apply_splits` has added the unlisted and missing values to the branches' `sums`."""
        offsets = compute_offsets(level.nodes["branch_count"])
        sample_counts = sums[:, self.context.class_count + SAMPLE_COUNT]
        is_fractional = self.context.parameters.uses_fractional_instances and bool(
            sample_counts[offsets[1:] - 2].any() or sample_counts[offsets[1:] - 1].any()
        )
        child_sums = sums[concatenate_ranges(offsets[:-1], nodes["branch_count"])[keep_mask]]
        level = level.resolve_branches(nodes, fractions, keep_mask, is_fractional)
        return replace(self, levels=(*self.levels, level), slot_sums=child_sums)

    def allocate_sums(self, slot_count: int) -> Array:
        """Rows of `BranchSums.sums` without samples."""
        sums = np.zeros((slot_count, self.context.class_count + BRANCH_STATISTIC_COUNT))
        sums[:, self.context.class_count + NEGATED_MIN_TARGET :] = -np.inf
        return sums

    def _sum_slots(self, levels: tuple[SplitLevel, ...], slot_means: Array) -> Array:
        """A row of `BranchSums.sums` for each slot below `levels`."""
        class_count, output = self.context.class_count, self.allocate_sums(len(slot_means))
        statistics = self._build_statistics(slot_means, MAX_TARGET)

        def sum_by_slot(frame: pl.LazyFrame) -> pl.LazyFrame:
            return _sum_by(frame.with_columns(**statistics), ["node", "label"], statistics)

        for sums in self._run_query(levels, np.arange(len(slot_means)), sum_by_slot):
            slots = sums["node"].to_numpy()
            output[slots, sums["label"].to_numpy()] += _get_sums(sums, "weight")
            for offset in range(BRANCH_STATISTIC_COUNT) if self.context.target.is_regression else _COUNTS:
                merge = np.add if offset < NEGATED_MIN_TARGET else np.maximum
                merge.at(output[:, class_count + offset], slots, _get_sums(sums, str(offset)))
        return output


_COUNTS = (ROW_COUNT, SAMPLE_COUNT)
_EXTREMA = (str(NEGATED_MIN_TARGET), str(MAX_TARGET))


def _sum_by(frame: pl.LazyFrame, keys: list[str], statistics: dict[str, pl.Expr]) -> pl.LazyFrame:
    """The sample `count` and the merged `statistics`, which are columns of `frame`, for each of `keys`."""
    merged = (pl.col(name).max() if name in _EXTREMA else pl.col(name).sum() for name in statistics)
    return frame.group_by(keys).agg(*merged, count=pl.len())


def _get_sums(sums: pl.DataFrame, name: str) -> Array:
    """A column of `_sum_by`. One that the query omits equals the sample count."""
    return sums[name if name in sums else "count"].cast(pl.Float64).to_numpy()
