"""The inputs of the training stages, built from a frame whose target is `y`."""

from polars_dm.core.schema import Field
from polars_dm.core.source import as_source
from polars_dm.models.tree.training.backends import create_histogram_builder
from polars_dm.models.tree.training.ingestion import BatchEncoder
from polars_dm.models.tree.training.lazy.loader import LazyLoader
from polars_dm.models.tree.training.loader import DatasetLoader
from polars_dm.models.tree.training.parameters import GrowthParameters
from polars_dm.models.weights import WeightColumns

GINI = GrowthParameters(criterion="gini")


def open_training_set(frame, task="classify", engine="auto", memory_limit_bytes=2**30):
    schema = frame.collect_schema()
    fields = [Field.from_schema(schema, name) for name in schema if name != "y"]
    encoder = BatchEncoder("tree_fit", fields, [], Field.from_schema(schema, "y"), WeightColumns(), task)
    loader = (LazyLoader if engine == "lazy" else DatasetLoader)(encoder, None, {}, memory_limit_bytes)
    return loader.load_training_set(as_source("tree_fit", frame))


def load_training_set(frame, **options):
    """A DataFrame uses no temporary file, so its dataset stays valid after the context exits."""
    with open_training_set(frame, **options) as (dataset, samples):
        return dataset, samples


def create_builder(frame, parameters=GINI, **options):
    return create_histogram_builder(*load_training_set(frame, **options), parameters)
