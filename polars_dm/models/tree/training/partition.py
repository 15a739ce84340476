"""The samples of one partition, grouped by node, and their repartitioning by the nodes' splits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from polars_dm.core.arrays import compute_offsets, concatenate_ranges
from polars_dm.core.parallel import parallel_map
from polars_dm.core.storage import ArrayHandle, ArrayStore
from polars_dm.models.tree.kernels import partition as kernels
from polars_dm.models.tree.kernels.dtypes import MAX_BINS, SAMPLE_DTYPE, Array
from polars_dm.models.tree.training.dataset import BinnedPartition
from polars_dm.models.tree.training.workload import balance_workload


@dataclass(frozen=True, eq=False)
class RowPartition:
    """Samples that index the rows of `binned`. The node in slot `i` owns a contiguous range of them.

    A row can occur in several samples, as it does with C4.5's fractional instances.
    """

    binned: BinnedPartition
    samples: ArrayHandle
    """(sample,) `SAMPLE_DTYPE`."""
    statistics: ArrayHandle
    """(sample, 3) float64: weight, row count and target. (sample, 0) with unit weights."""
    node_offsets: Array
    """(slot + 1,) int64."""

    @classmethod
    def from_samples(
        cls, binned: BinnedPartition, samples: Array, statistics: Array, store: ArrayStore
    ) -> RowPartition:
        """A partition with all `samples` in slot 0."""
        return cls(binned, store.store_array(samples), store.store_array(statistics), np.array([0, len(samples)]))

    def get_node_ranges(self, slots: Array) -> tuple[Array, Array]:
        return self.node_offsets[slots], self.node_offsets[slots + 1]

    def get_sample_indices(self, slots: Array) -> tuple[Array, Array]:
        """The indices of the samples in `slots`, and each slot's sample count."""
        starts, stops = self.get_node_ranges(slots)
        return concatenate_ranges(starts, stops - starts), stops - starts

    def take_nodes(self, slots: Array, store: ArrayStore) -> RowPartition:
        """A copy with only the samples in `slots` and their rows, in that order."""
        indices, sample_counts = self.get_sample_indices(slots)
        samples, statistics = self.samples.open().take(indices), self.statistics.open().take(indices, axis=0)
        binned = self.binned.take_rows(samples["row_index"], store)
        samples["row_index"] = np.arange(len(indices))
        offsets = compute_offsets(sample_counts)
        return RowPartition(binned, store.store_array(samples), store.store_array(statistics), offsets)

    @staticmethod
    def concatenate(partitions: Sequence[RowPartition]) -> RowPartition:
        """Merge the results of `take_nodes` for the same slots into one partition in memory."""
        counts = np.array([np.diff(partition.node_offsets) for partition in partitions])
        starts = compute_offsets(counts.ravel())[:-1].reshape(counts.shape)
        order = concatenate_ranges(starts.T.ravel(), counts.T.ravel())
        samples = np.concatenate([partition.samples.open() for partition in partitions]).take(order)
        statistics = np.concatenate([partition.statistics.open() for partition in partitions]).take(order, 0)
        samples["row_index"] = order
        binned = BinnedPartition.concatenate([partition.binned for partition in partitions])
        offsets = compute_offsets(counts.sum(axis=0))
        return RowPartition(binned, ArrayHandle(samples), ArrayHandle(statistics), offsets)

    def assign_branches(
        self, slots: Array, nodes: Array, split_values: Array, features: Array, bin_upper_bounds: Array
    ) -> Array:
        """(sample,) int32: the branch index of each sample in `slots` under its node's split."""
        arrays = (self.binned.keys.open(), self.binned.binned_columns.open(), self.samples.open())
        starts, stops = self.get_node_ranges(slots)
        branch_indices = np.empty(self.node_offsets[-1], np.int32)

        def assign_group(group: slice) -> None:
            splits = (starts[group], stops[group], nodes[group], features, bin_upper_bounds, split_values)
            kernels.assign_branches_for_nodes(*arrays, *splits, np.empty(MAX_BINS + 1, np.int64), branch_indices)

        parallel_map(assign_group, balance_workload(stops - starts))
        return branch_indices


@dataclass(frozen=True, eq=False)
class BranchAssignment:
    """The result of `RowPartition.assign_branches` for `slots`, with the sums for each branch index."""

    partition: RowPartition
    slots: Array
    branch_indices: ArrayHandle
    branch_sums: ArrayHandle
    sample_counts: Array

    def partition_samples(
        self, nodes: Array, is_fractional: int, fractions: Array, keep_mask: Array, store: ArrayStore
    ) -> RowPartition:
        """A partition with a slot for each child of `nodes` in `keep_mask`."""
        partition = self.partition
        samples, statistics = partition.samples.open(), partition.statistics.open()
        branch_indices = self.branch_indices.open()
        child_counts = np.empty(len(keep_mask), np.int64)
        kernels.count_child_samples(self.sample_counts, nodes, is_fractional, fractions, child_counts)
        offsets, cursors = compute_offsets(child_counts[keep_mask]), np.full(len(keep_mask), -1)
        cursors[keep_mask] = offsets[:-1]
        first_children = compute_offsets(nodes["branch_count"])[:-1]
        starts, stops = partition.get_node_ranges(self.slots)
        stops = np.where(np.logical_or.reduceat(keep_mask, first_children), stops, starts)
        # The kernel writes discarded samples to an extra last element.
        outputs = (np.empty(offsets[-1] + 1, SAMPLE_DTYPE), np.empty((offsets[-1] + 1, statistics.shape[1])))

        def partition_group(group: slice) -> None:
            inputs = (samples, statistics, branch_indices, starts[group], stops[group], nodes[group])
            # Copying the cursors prevents false sharing between threads.
            kernels.partition_samples_for_nodes(
                *inputs, first_children[group], is_fractional, fractions, cursors.copy(), *outputs
            )

        parallel_map(partition_group, balance_workload(2 * (stops - starts)))
        new_samples, new_statistics = (store.store_array(output[:-1]) for output in outputs)
        return replace(partition, samples=new_samples, statistics=new_statistics, node_offsets=offsets)
