"""Describing a source by aggregate queries, as a `LazyDataset` and its `LazySamples`."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from polars_dm.core.arrays import compute_offsets
from polars_dm.core.columns import col, make_temporary_prefix
from polars_dm.core.expressions import lookup
from polars_dm.core.schema import Field
from polars_dm.core.source import Source, as_source
from polars_dm.core.typed_column import TypedColumn
from polars_dm.models.features import describe_target
from polars_dm.models.tree.kernels.dtypes import MAX_BINS, MIN_KEY, MISSING_KEY, Array
from polars_dm.models.tree.training.binning import BinMapper
from polars_dm.models.tree.training.ingestion import SAMPLE_ROWS, BatchEncoder, DatasetStatistics, KeyStatistics
from polars_dm.models.tree.training.lazy.dataset import LazyDataset, LazySamples, raise_source_changed
from polars_dm.models.tree.training.lazy.keys import KeyColumn, encode_column, to_dictionary_column, to_signed_integers
from polars_dm.models.tree.training.loader import Loader
from polars_dm.models.tree.training.samples import TargetInfo
from polars_dm.models.tree.training.sort_keys import (
    RESERVED_INTEGER,
    get_finite_key_range,
    is_dictionary_encoded,
    is_float,
    write_sort_keys,
)

_QUANTILES = (np.arange(2 * MAX_BINS) + 0.5) / (2 * MAX_BINS)
_MAX_DISTINCT_ESTIMATE = 4 * MAX_BINS
"""Far enough above `MAX_BINS` that the sketch's error never hides a low-cardinality feature."""


class LazyLoader(Loader[LazyDataset, LazySamples]):
    """The loader of `engine="lazy"`. Exiting its context raises `SourceError` if the source has changed."""

    @contextmanager
    def _load_source(
        self, source: Source, get_encoding: Callable[[DatasetStatistics], tuple[BinMapper, TargetInfo]]
    ) -> Iterator[tuple[LazyDataset, LazySamples]]:
        profiler = _SourceProfiler(self.encoder, source)
        statistics, max_frequency = profiler.compute_statistics()
        bin_mapper, target = get_encoding(statistics)
        dataset = LazyDataset(
            self.encoder.operation,
            profiler.encode_source(statistics.features, target),
            profiler.key_columns,
            bin_mapper,
            self.rescalings,
            self.memory_limit_bytes,
        )
        class_totals = None
        if statistics.classes["class"].equals(target.classes):
            class_totals = target.weight_scales * statistics.classes["weight"].to_numpy()
        row_offsets = compute_offsets(np.array(statistics.row_counts))
        yield dataset, LazySamples(target, row_offsets, max_frequency, class_totals)
        if profiler.compute_digests() != statistics.digests:
            raise_source_changed(source)


class _SourceProfiler:
    """The queries that replace `BatchEncoder.encode_batch`. Their closures must not capture `self`."""

    def __init__(self, encoder: BatchEncoder, source: Source) -> None:
        if source.materialized_frame is not None:
            # `Source.pipe` would copy a DataFrame at each step.
            source = as_source(source.operation, source.materialized_frame.lazy())
        weights, feature_names = encoder.weight_columns, [field.name for field in encoder.features]
        source = source.select_columns(encoder.column_names)
        has_target = TypedColumn.from_schema(source.schema, encoder.target.name).nan_to_null().is_not_null()
        # A filter slows every scan, even if it removes no row.
        if not source.aggregate(lambda frame: frame.select(has_target.all())).to_series().all():
            source = source.pipe(lambda frame: frame.filter(has_target))
        weights.check_values(source)
        if is_positive := [col(name).cast(pl.Float64) > 0 for name in weights.names]:
            source = source.pipe(lambda frame: frame.filter(is_positive))
        hash_name = make_temporary_prefix(encoder.column_names)
        columns = (TypedColumn.from_schema(source.schema, name) for name in encoder.column_names)
        row_hash = pl.sum_horizontal(column.to_levels().hash(seed) for seed, column in enumerate(columns)).hash()
        self.encoder, self.source, self.row_hash = encoder, source, pl.col(hash_name)
        self.hashed_source = source.pipe(lambda frame: frame.with_columns(row_hash.alias(hash_name)))
        self.columns = [TypedColumn.from_schema(source.schema, name) for name in feature_names]
        self.key_columns = [KeyColumn(f"x{index}", is_float(field)) for index, field in enumerate(encoder.features)]
        self.target = TypedColumn.from_schema(source.schema, encoder.target.name)
        self.frequency = None if weights.frequency is None else weights.build_frequency()
        self.weight = replace(weights, frequency=None).build_weight()

    def encode_source(self, statistics: list[KeyStatistics], target: TargetInfo) -> Source:
        """The source with the columns of `LazyDataset.source`."""
        features = zip(self.key_columns, self.columns, self.encoder.features, statistics, strict=True)
        outputs = {
            key.name: encode_column(column, field, keys.dictionary, keys.max_key)
            for key, column, field, keys in features
        }
        is_regression = target.is_regression
        outputs["label"] = pl.lit(0, pl.UInt32) if is_regression else target.description.to_class_codes(self.target)
        outputs["target"] = self.target.to_float() if is_regression else pl.lit(0.0)
        outputs |= {"weight": self.weight, "rows": self.encoder.weight_columns.build_frequency()}
        return self.source.pipe(lambda frame: frame.with_columns(**outputs).select(list(outputs)))

    def compute_digests(self) -> tuple[int, ...]:
        """For each partition, a checksum of the rows that does not depend on their order."""
        return tuple(self._aggregate({"digest": self.row_hash.sum()})["digest"])

    def _aggregate(self, aggregations: dict[str, pl.Expr]) -> pl.DataFrame:
        """One row for each partition."""
        return self.hashed_source.aggregate(lambda frame: frame.select(**aggregations))

    def _count_rows(self, mask: pl.Expr) -> pl.Expr:
        return (mask.cast(pl.Int64) if self.frequency is None else mask * self.frequency).sum()

    def compute_statistics(self) -> tuple[DatasetStatistics, int]:
        """The statistics of the training rows, and their largest frequency."""
        classes, target_sum = self._describe_classes()
        sample = self.row_hash.cast(pl.Float64) <= 2.0**64 * SAMPLE_ROWS / max(float(classes["samples"].sum()), 1)
        aggregations = {
            "digest": self.row_hash.sum(),
            "rows": self._count_rows(self.target.expr.is_not_null()),
            "max_frequency": self.encoder.weight_columns.build_frequency().max(),
        }
        for index, (column, field) in enumerate(zip(self.columns, self.encoder.features, strict=True)):
            aggregations[f"missing{index}"] = self._count_rows(column.nan_to_null().is_null())
            for name, aggregation in _build_key_aggregations(column, field, sample).items():
                aggregations[f"{name}{index}"] = aggregation
        partials = self._aggregate(aggregations)
        if not math.isclose(partials["rows"].sum(), classes["rows"].sum(), rel_tol=1e-12):
            raise_source_changed(self.source)
        distinct_values, indices = self._find_distinct_values(partials), range(len(self.columns))
        statistics = DatasetStatistics(
            tuple(map(int, partials["rows"])),
            tuple(partials["digest"]),
            [self._merge_key_statistics(partials, index, distinct_values.get(index)) for index in indices],
            np.array([self._merge_quantiles(partials, index) for index in indices]),
            classes,
            target_sum,
        )
        return statistics, int(partials["max_frequency"].fill_null(1).to_numpy().max())

    def _describe_classes(self) -> tuple[pl.DataFrame, float]:
        """`DatasetStatistics.classes`, with each class's number of `samples`, and the sum of the target."""
        encoder, source, rows = self.encoder, self.source, self.encoder.weight_columns.build_frequency()
        classes, label, target_sum = pl.Series([0]), pl.lit(0, pl.UInt32), 0.0
        if encoder.task == "regress":
            values = self.target.to_float()
            partials = self._aggregate({"max": values.abs().max(), "sum": (values * rows).sum()})
            encoder.encode_target(partials["max"].drop_nulls())
            target_sum = float(partials["sum"].sum())
        elif self._aggregate({"count": self.target.expr.count().cast(pl.Int64)})["count"].sum():
            description = describe_target(source, encoder.target, encoder.task)
            classes, _ = encoder.encode_target(description.classes)
            label = self.target.to_category_codes(classes)
        columns = {"label": label, "rows": rows, "weight": self.weight}
        labeled = source.pipe(lambda frame: frame.with_columns(**columns).select(list(columns)))
        label, rows, weight = map(pl.col, columns)

        def sum_by_class(values: pl.Expr) -> Array:
            sums = labeled.sum_by({"label": label}, {"sum": values.sum()})
            if sums["label"].has_nulls():
                raise_source_changed(source)
            return np.bincount(sums["label"], sums["sum"], len(classes)).astype(np.float64)

        samples = sum_by_class((rows > 0).cast(pl.Float64))
        if not samples.any():
            source.check_not_consumed()
        weights = row_counts = samples if self.frequency is None else sum_by_class(rows)
        squares = 1 / np.maximum(row_counts, 1)
        if encoder.weight_columns.weight is not None:
            weights = sum_by_class(weight * rows)
            # Dividing first prevents underflow and overflow in the squares.
            squares = sum_by_class((weight / lookup(pl.Series(weights), label)) ** 2 * rows)
        sums = {"samples": samples, "rows": row_counts, "weight": weights, "weight_norm": np.sqrt(squares)}
        return pl.DataFrame({"class": classes, **sums}), target_sum

    def _find_distinct_values(self, partials: pl.DataFrame) -> dict[int, pl.Series]:
        """The sorted levels of each dictionary-encoded feature, and `encode_column` of each low-cardinality one.

        There is one pass for each dtype: in a query with a `unique` for each column, Polars buffers the scan.
        """
        columns = {}
        for index, (column, field) in enumerate(zip(self.columns, self.encoder.features, strict=True)):
            if is_dictionary_encoded(field):
                columns[str(index)] = to_dictionary_column(column, field).to_levels()
            elif partials[f"distinct{index}"].to_numpy().max() <= _MAX_DISTINCT_ESTIMATE:
                columns[str(index)] = encode_column(column, field, None)
        source, distinct_values = self.source.pipe(lambda frame: frame.select(**columns)), {}
        for dtype in set(source.schema.values()):
            names = [name for name in columns if source.schema[name] == dtype]
            pairs = source.aggregate(partial(_find_distinct_pairs, names))
            for name in names:
                distinct_values[int(name)] = pairs.filter(variable=name)["value"].alias("").unique().sort()
        return distinct_values

    def _to_keys(self, values: pl.Series, index: int) -> Array:
        """The keys of aggregates of `encode_column`, with `MISSING_KEY` for null."""
        column = self.key_columns[index]
        return values.to_frame(column.name).select(column.build_key().fill_null(MISSING_KEY)).to_series().to_numpy()

    def _merge_key_statistics(self, partials: pl.DataFrame, index: int, distinct: pl.Series | None) -> KeyStatistics:
        field, missing_count = self.encoder.features[index], int(partials[f"missing{index}"].sum())
        if is_dictionary_encoded(field):
            return KeyStatistics(missing_count, MISSING_KEY, MIN_KEY, None, distinct)
        if not is_float(field) and len(reserved := partials[f"reserved{index}"].drop_nulls()):
            write_sort_keys(self.encoder.operation, reserved, field, np.empty(len(reserved), np.int64))
        low, high = (self._to_keys(partials[f"{name}{index}"].drop_nulls(), index) for name in ("low", "high"))
        bounds = int(low.min(initial=MISSING_KEY)), int(high.max(initial=MIN_KEY))
        keys = None if distinct is None else np.setdiff1d(self._to_keys(distinct, index), [MISSING_KEY])
        return KeyStatistics(missing_count, *bounds, None if keys is None or len(keys) > MAX_BINS else keys, None)

    def _merge_quantiles(self, partials: pl.DataFrame, index: int) -> Array:
        """The keys at `_QUANTILES`, which stand for a sample of the rows. They affect only the speed."""
        field = self.encoder.features[index]
        if not is_dictionary_encoded(field):
            quantiles = partials.select("rows", value=f"quantiles{index}").explode("value").drop_nulls()
            if quantiles.height:
                keys = self._to_keys(quantiles["value"], index).clip(*get_finite_key_range(field))
                return np.quantile(keys, _QUANTILES, weights=quantiles["rows"].to_numpy(), method="inverted_cdf")
        return np.full(len(_QUANTILES), MISSING_KEY)


def _find_distinct_pairs(names: list[str], frame: pl.LazyFrame) -> pl.LazyFrame:
    return frame.select(names).unpivot().unique().drop_nulls()


def _build_key_aggregations(column: TypedColumn, field: Field, sample: pl.Expr) -> dict[str, pl.Expr]:
    if is_dictionary_encoded(field):
        return {}
    values = encode_column(column, field, None)
    finite = pl.when(values.is_finite()).then(values) if is_float(field) else values
    aggregations = {
        "low": finite.min(),
        "high": finite.max(),
        "distinct": values.approx_n_unique(),
        "quantiles": pl.when(sample).then(finite).approx_quantile(_QUANTILES.tolist()),
    }
    if not is_float(field):
        aggregations["reserved"] = pl.when(to_signed_integers(column) == RESERVED_INTEGER).then(column.expr).max()
    return aggregations
