"""A `HistogramBuilder` that aggregates each `RowPartition` and merges the results."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import add

import numpy as np

from polars_dm.core.arrays import compute_offsets, concatenate_ranges
from polars_dm.core.parallel import parallel_map
from polars_dm.core.storage import ArrayStore, LocalPartitionSet, PartitionSet
from polars_dm.models.tree.kernels import histogram as kernels
from polars_dm.models.tree.kernels.dtypes import (
    BRANCH_STATISTIC_COUNT,
    NEGATED_MIN_TARGET,
    SAMPLE_COUNT,
    VALUE_STATS_DTYPE,
    Array,
)
from polars_dm.models.tree.kernels.partition import sum_by_branch_for_nodes
from polars_dm.models.tree.kernels.sorting import SortBuffers
from polars_dm.models.tree.training.histogram import BranchSums, ExactHistograms
from polars_dm.models.tree.training.parameters import GrowthContext
from polars_dm.models.tree.training.partition import BranchAssignment, RowPartition
from polars_dm.models.tree.training.workload import balance_workload, choose_task_size, estimate_refinement_work

_ESCAPE_BYTE = 255


@dataclass(frozen=True)
class PartitionAggregator:
    """The aggregations of `HistogramBuilder` on one partition, by Numba kernels. It is sent to workers."""

    features: Array
    bin_upper_bounds: Array
    class_count: int

    def accumulate_histograms(
        self, partition: RowPartition, slots: Array, node_means: Array, histograms: Array
    ) -> Array:
        arrays = (partition.binned.binned_rows.open(), partition.samples.open(), partition.statistics.open())
        starts, stops = partition.get_node_ranges(slots)
        sizes, feature_count, nodes = stops - starts, len(self.features), np.arange(len(slots))
        layout = (self.features["bin_offset"].astype(np.uint64), self.class_count)
        # A large node is divided into chunks. Each chunk after its first gets a partial histogram.
        task_size = max(choose_task_size(sizes.sum() * feature_count), 4 * histograms[0].size)
        chunk_size = max(task_size // feature_count, 1)
        extra_counts = np.maximum(sizes - 1, 0) // chunk_size
        extra_nodes = np.repeat(nodes, extra_counts)
        extra_starts = starts[extra_nodes] + chunk_size * concatenate_ranges(np.ones_like(nodes), extra_counts)
        partial_histograms = np.zeros((len(extra_nodes), *histograms.shape[1:]))

        def build_chunks(task: tuple[Array, Array, Array]) -> None:
            chunk_starts, chunk_nodes, output = task
            chunk_stops = np.minimum(chunk_starts + chunk_size, stops[chunk_nodes])
            ranges, counts = (chunk_starts, chunk_stops), np.zeros((self.class_count, output.shape[1]), np.uint32)
            kernels.build_histograms(*arrays, *ranges, node_means[chunk_nodes], *layout, counts, output)

        tasks = [*zip(extra_starts[:, None], extra_nodes[:, None], partial_histograms[:, None], strict=True)]
        for group in balance_workload(np.minimum(sizes, chunk_size) * feature_count):
            tasks.append((starts[group], nodes[group], histograms[group]))
        parallel_map(build_chunks, tasks)
        for node, histogram in zip(extra_nodes, partial_histograms, strict=True):
            histograms[node] += histogram
        return histograms

    def build_exact_histograms(
        self,
        partition: RowPartition,
        slots: Array,
        node_means: Array,
        tasks: Array,
        bin_actions: Array,
        sorts_all: bool,
    ) -> tuple[Array, Array]:
        """The concatenated value statistics of `tasks`, and the number that each task has."""
        keys, binned_columns = partition.binned.keys.open(), partition.binned.binned_columns.open()
        arrays = (keys, binned_columns, partition.samples.open(), partition.statistics.open())
        starts, stops = partition.get_node_ranges(slots)
        scanned_counts = (stops - starts)[tasks["node"]] * (tasks["row_count"] > 0)
        capacities = np.minimum(scanned_counts, tasks["row_count"])

        def build_group(group: slice) -> tuple[Array, Array]:
            output, sizes = np.empty(capacities[group].sum(), VALUE_STATS_DTYPE), np.empty_like(capacities[group])
            buffers = (SortBuffers.allocate(capacities[group].max() + 1), np.zeros(self.class_count, np.int64))
            request = (tasks[group], starts, stops, node_means, bin_actions, self.features)
            kernels.build_exact_histograms(*arrays, *request, *buffers, output, sizes, sorts_all)
            return output[: sizes.sum()], sizes

        groups = balance_workload(estimate_refinement_work(scanned_counts, capacities))
        outputs, sizes = zip(*parallel_map(build_group, groups), strict=True)
        return _concatenate_records(outputs), np.concatenate(sizes)

    def sum_by_branch(self, partition: RowPartition, slots: Array, nodes: Array, branch_indices: Array) -> Array:
        arrays = (partition.samples.open(), partition.statistics.open(), branch_indices)
        (starts, stops), offsets = partition.get_node_ranges(slots), compute_offsets(nodes["branch_count"] + 2)
        sums = np.empty((offsets[-1], self.class_count + BRANCH_STATISTIC_COUNT))

        def sum_group(group: slice) -> None:
            sum_by_branch_for_nodes(*arrays, starts[group], stops[group], nodes[group], offsets[group], sums)

        parallel_map(sum_group, balance_workload(stops - starts))
        return sums


@dataclass(frozen=True, eq=False)
class NumbaHistogramBuilder:
    """The backend of `engine="auto"`. It also lets the grower load small nodes into memory.

    Functions given to `partitions` may be pickled, so they must not capture `self`.
    """

    context: GrowthContext
    partitions: PartitionSet[RowPartition]
    aggregator: PartitionAggregator

    def accumulate_histograms(self, slots: Array, node_means: Array, histograms: Array) -> None:
        accumulate = partial(self.aggregator.accumulate_histograms, slots=slots, node_means=node_means)
        if self.partitions.is_local:
            list(self.partitions.map(partial(accumulate, histograms=histograms)))
        else:
            shape, has_counts = histograms.shape, self.context.target.has_unit_weights
            small_counts, other_sums = self.partitions.map_reduce_finish(
                lambda rows: accumulate(rows, histograms=np.zeros(shape)), add, partial(_compress_sums, has_counts)
            )
            histograms += np.where(small_counts == _ESCAPE_BYTE, 0, small_counts)
            histograms[small_counts == _ESCAPE_BYTE] += other_sums

    def build_exact_histograms(
        self, slots: Array, node_means: Array, tasks: Array, bin_actions: Array
    ) -> ExactHistograms:
        return self.reduce_exact_histograms(slots, node_means, tasks, bin_actions, lambda exact: exact)

    def reduce_exact_histograms[R](
        self, slots: Array, node_means: Array, tasks: Array, bin_actions: Array, finish: Callable[[ExactHistograms], R]
    ) -> R:
        """`finish` of the result of `build_exact_histograms`. On a cluster it runs on a worker."""
        # Sorting merges equal keys, which is worth its time only before a transfer.
        build = partial(self.aggregator.build_exact_histograms, sorts_all=not self.partitions.is_local)
        return self.partitions.map_reduce_finish(
            lambda partition: [build(partition, slots, node_means, tasks, bin_actions)],
            add,
            lambda results: finish(_concatenate_exact_histograms(results)),
        )

    def sum_by_branch(self, slots: Array, nodes: Array, split_values: Array) -> BranchSums:
        aggregator, is_fractional = self.aggregator, int(self.context.parameters.uses_fractional_instances)
        if not self.partitions.is_local:
            # Send only the split values of these nodes to the workers.
            split_values = split_values.take(concatenate_ranges(nodes["split_offset"], nodes["split_size"]))
            nodes = nodes.copy()
            nodes["split_offset"] = compute_offsets(nodes["split_size"])[:-1]

        def assign_branches(partition: RowPartition, _: int, store: ArrayStore) -> BranchAssignment:
            bins = (aggregator.features, aggregator.bin_upper_bounds)
            branch_indices = partition.assign_branches(slots, nodes, split_values, *bins)
            sums = aggregator.sum_by_branch(partition, slots, nodes, branch_indices)
            counts = sums[:, aggregator.class_count + SAMPLE_COUNT].astype(np.int64)
            handles = (store.store_array(branch_indices), store.store_array(sums))
            return BranchAssignment(partition, slots, *handles, counts)

        def select_children(parents: Array, fractions: Array, keep_mask: Array) -> NumbaHistogramBuilder:
            request = (parents, is_fractional, fractions, keep_mask)
            children = assignments.map_partitions(lambda rows, _, store: rows.partition_samples(*request, store))
            return replace(self, partitions=children)

        assignments = self.partitions.map_partitions(assign_branches)
        sums = assignments.map_reduce(lambda assignment: assignment.branch_sums.open(), _merge_branch_sums)
        return BranchSums(np.array(sums), select_children)

    @property
    def local_partition(self) -> RowPartition | None:
        """The only partition, if all samples are in this process."""
        return self.partitions.get_single_partition()

    def compact_nodes(self, slots: Array) -> NumbaHistogramBuilder:
        """Rewrite each partition with only `slots`, so that each node's rows are contiguous."""
        partitions = self.partitions.map_partitions(lambda partition, _, store: partition.take_nodes(slots, store))
        return replace(self, partitions=partitions)

    def load_nodes(self, slots: Array) -> NumbaHistogramBuilder:
        """Copy the samples in `slots` and their rows into one partition in this process's memory."""
        partitions = list(self.partitions.map(lambda partition: partition.take_nodes(slots, ArrayStore())))
        return replace(self, partitions=LocalPartitionSet([RowPartition.concatenate(partitions)], ArrayStore()))


def _compress_sums(has_counts: bool, histograms: Array) -> tuple[Array, Array]:
    """A byte for each sum, and the sums whose byte is `_ESCAPE_BYTE`. Most counts of a deep node are small."""
    is_small = (histograms < _ESCAPE_BYTE) & has_counts
    return np.where(is_small, histograms, _ESCAPE_BYTE).astype(np.uint8), histograms[~is_small]


def _concatenate_exact_histograms(results: list[tuple[Array, Array]]) -> ExactHistograms:
    value_statistics, sizes = zip(*results, strict=True)
    offsets = compute_offsets(np.concatenate(sizes))
    ranges = np.stack([ends.reshape(len(sizes), -1).T for ends in (offsets[:-1], offsets[1:])], axis=2)
    return ExactHistograms(_concatenate_records(value_statistics), np.ascontiguousarray(ranges))


def _merge_branch_sums(left: Array, right: Array) -> Array:
    merged, extrema = left + right, np.s_[:, NEGATED_MIN_TARGET - BRANCH_STATISTIC_COUNT :]
    merged[extrema] = np.maximum(left[extrema], right[extrema])
    return merged


def _concatenate_records(arrays: Sequence[Array]) -> Array:
    """`np.concatenate` without its slow field-by-field copy."""
    if len(arrays) == 1:
        return arrays[0]
    return np.concatenate([array.view(np.uint8) for array in arrays]).view(arrays[0].dtype)
