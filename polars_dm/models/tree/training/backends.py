"""Choosing the `HistogramBuilder` and the `Splitter` of a dataset's engine."""

from polars_dm.models.tree.kernels.dtypes import Array
from polars_dm.models.tree.training.histogram import HistogramBuilder
from polars_dm.models.tree.training.histogram_numba import (
    NumbaHistogramBuilder,
    PartitionAggregator,
)
from polars_dm.models.tree.training.lazy.dataset import LazyDataset, LazySamples
from polars_dm.models.tree.training.lazy.histogram import LazyHistogramBuilder
from polars_dm.models.tree.training.lazy.splitting import LazySplitter
from polars_dm.models.tree.training.parameters import Dataset, GrowthContext, GrowthParameters, Samples
from polars_dm.models.tree.training.splitting import Splitter


def create_histogram_builder(dataset: Dataset, samples: Samples, parameters: GrowthParameters) -> HistogramBuilder:
    """A builder with all `samples` in slot 0."""
    # Pruning can route a level to a binary split that does not list it, which counts as a missing value.
    may_lack_branch = not parameters.is_multiway or any(f.missing_rate for f in dataset.bin_mapper.features)
    if samples.target.has_unit_weights and parameters.uses_fractional_instances and may_lack_branch:
        samples = samples.expand_unit_weights()
    context = GrowthContext(dataset, samples.target, parameters)
    if isinstance(samples, LazySamples):
        assert isinstance(dataset, LazyDataset)
        return LazyHistogramBuilder.from_samples(context, dataset, samples)
    aggregator = PartitionAggregator(context.features, dataset.bin_mapper.bin_upper_bounds, context.class_count)
    return NumbaHistogramBuilder(context, samples.partitions, aggregator)


def create_splitter(
    builder: HistogramBuilder, slots: Array, nodes: Array, histograms: Array, histogram_indices: Array
) -> Splitter:
    if isinstance(builder, LazyHistogramBuilder):
        return LazySplitter(builder, slots, nodes, histograms, histogram_indices)
    return Splitter(builder, slots, nodes, histograms, histogram_indices)
