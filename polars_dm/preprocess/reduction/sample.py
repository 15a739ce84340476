"""Seeded samples of exact size.

The sampling units are rows or clusters of rows, listed stratum by stratum. The indices drawn from that list
depend only on the stratum sizes and the seed.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from polars_dm.core.arrays import Ints, concatenate_ranges
from polars_dm.core.columns import Columns, Schema, col, make_temporary_prefix, select_columns
from polars_dm.core.dtypes import SCALAR
from polars_dm.core.errors import ColumnError, DataError, LimitError, OptionError, SourceError, translate_query_errors
from polars_dm.core.hashing import check_seed, hash_array_with_seed
from polars_dm.core.parallel import choose_engine
from polars_dm.core.polars_compat import iter_batches, scan_batches
from polars_dm.core.schema import Field
from polars_dm.core.source import FrameSource, Source
from polars_dm.core.step import FittedStep, Step, SummaryRow
from polars_dm.core.storage import take_snapshot
from polars_dm.core.typed_column import TypedColumn
from polars_dm.core.validation import check_boolean, check_integer, check_number
from polars_dm.models.strata import needs_quantiles
from polars_dm.stats.aggregation import name_expressions

MAX_DRAWS = 10**9

_OPERATION = "sample"


@dataclass(frozen=True)
class SamplingOptions:
    """The sample size and the sampling method."""

    n: int | None
    fraction: float | None
    with_replacement: bool
    seed: int

    def __post_init__(self) -> None:
        check_boolean(_OPERATION, "with_replacement", self.with_replacement)
        check_seed(_OPERATION, self.seed)
        if (self.n is None) == (self.fraction is None) or isinstance(self.n, float):
            raise OptionError(
                f"{_OPERATION}: pass either an integer n or fraction=, got n={self.n!r}, fraction={self.fraction!r}."
            )
        if self.n is not None:
            check_integer(_OPERATION, "n", self.n, 0, MAX_DRAWS)
        else:
            check_number(_OPERATION, "fraction", self.fraction, 0, np.inf if self.with_replacement else 1)

    def draw_indices(self, sizes: Ints, are_classes: bool = True) -> Ints:
        """The ascending sampled indices into the concatenation of strata of these `sizes`."""
        sample_size = self._resolve_size(int(sizes.sum()))
        if not sample_size:
            return np.zeros(0, np.int64)
        return self.draw_counts(sizes, self._allocate_counts(sizes, sample_size, are_classes))

    def draw_counts(self, sizes: Ints, counts: Ints) -> Ints:
        """`draw_indices` with the given sample size for each stratum."""
        total, starts = int(sizes.sum()), np.cumsum(sizes) - sizes
        if self.with_replacement:
            return self._draw_with_replacement(starts, sizes, counts, 0)
        # Rejection sampling is slow beyond half of a stratum, so there the complement is drawn.
        is_complement = 2 * counts > sizes
        remaining = np.where(is_complement, sizes - counts, counts)
        is_drawn, draw_count = np.zeros(total, np.bool_), 0
        while remaining.any():
            drawn = self._draw_with_replacement(starts, sizes, remaining, draw_count)
            draw_count += len(drawn)
            new = drawn[(np.diff(drawn, prepend=-1) > 0) & ~is_drawn[drawn]]
            is_drawn[new] = True
            remaining -= np.diff(np.searchsorted(new, starts), append=len(new))
        return np.flatnonzero(is_drawn ^ is_complement.repeat(sizes) if is_complement.any() else is_drawn)

    def _resolve_size(self, total: int) -> int:
        requested = (self.n or 0) if self.fraction is None else self.fraction * total
        size = int(round(min(requested, 2.0 * MAX_DRAWS), 6) + 0.5)
        if size > MAX_DRAWS:
            raise LimitError(f"{_OPERATION}: fraction={self.fraction} exceeds the limit of {MAX_DRAWS:,} draws.")
        if size > total and not (self.with_replacement and total):
            advice = "Reduce n, or pass with_replacement=True." if total else "The input is empty."
            raise DataError(f"{_OPERATION}: cannot draw {size:,} out of {total:,}. {advice}")
        return size

    def _allocate_counts(self, sizes: Ints, sample_size: int, are_classes: bool) -> Ints:
        """Each stratum's proportional count, rounded up or down so that they sum to `sample_size`."""
        total = int(sizes.sum())
        counts, remainders = np.divmod(sizes * sample_size, total)
        shortfall, is_absent = sample_size - int(counts.sum()), counts == 0
        if are_classes and is_absent.sum() <= shortfall:
            counts[np.lexsort([-remainders, ~is_absent])[:shortfall]] += 1
            return counts
        # Systematic rounding is unbiased, and keeps every run of adjacent strata, such as a quantile, in
        # proportion. No other draw hashes index -1.
        offset = int(hash_array_with_seed(np.array([-1]), int(self.seed))[0]) % total
        return counts + np.diff((np.cumsum(remainders) + offset) // total, prepend=0)

    def _draw_with_replacement(self, starts: Ints, sizes: Ints, counts: Ints, offset: int) -> Ints:
        """`counts` independent indices in each stratum, sorted, from the random sequence at `offset`."""
        hashes = hash_array_with_seed(np.arange(offset, offset + counts.sum()), int(self.seed))
        hashes %= sizes.astype(np.uint64).repeat(counts)
        return np.sort(hashes.view(np.int64) + starts.repeat(counts))


def _count_strata(keys: pl.LazyFrame) -> pl.LazyFrame:
    """The `count` and `first` row index of each combination of the columns `keys`."""
    groups = keys.with_row_index("first").group_by(keys.collect_schema().names())
    return groups.agg(pl.col("first").min(), count=pl.len().cast(pl.Int64))


def _order_strata(strata: pl.DataFrame) -> tuple[pl.DataFrame, bool]:
    """Sort the result of `_count_strata`, and return whether all its keys are classes.

    Classes are sorted by size and first row, so their labels have no effect; continuous keys then by value.
    """
    keys = strata.drop("first", "count").columns
    continuous = [name for name in keys if needs_quantiles(strata[name])]
    classes = [name for name in keys if name not in continuous]
    order = [-pl.col("count").sum().over(classes), pl.col("first").min().over(classes)] if classes else []
    return strata.sort(*order, *continuous).drop("first"), not continuous


def _group_rows(batch: pl.DataFrame, stratify: Sequence[str]) -> pl.DataFrame:
    """Each stratum's keys, its `count` in the batch and, with keys, its indices as `row` and `first`."""
    if not stratify:
        return pl.DataFrame({"count": [batch.height]})
    keys = name_expressions("key", _build_keys(batch.schema, stratify))
    groups = batch.lazy().select(**keys).with_row_index("row").group_by(list(keys))
    return groups.agg("row", first=pl.col("row").min(), count=pl.len().cast(pl.Int64)).collect(engine="in-memory")


class _BatchSampler:
    """Selects the sampled rows of successive batches. `strata` is from `_count_strata`, or one `count`."""

    def __init__(self, options: SamplingOptions, strata: pl.DataFrame) -> None:
        self._keys, are_classes = strata.drop("count", "first", strict=False).columns, True
        if self._keys:
            strata, are_classes = _order_strata(strata)
            strata = strata.with_row_index("stratum")
        sizes = strata["count"].to_numpy()
        self._strata, self._indices = strata.drop("count"), options.draw_indices(sizes, are_classes)
        self._ends = np.cumsum(sizes)
        self._cursors = self._ends - sizes

    def select_rows(self, groups: pl.DataFrame) -> pl.Series:
        """The ascending indices of the next batch's sampled rows, given its `_group_rows`."""
        strata = np.zeros(1, np.int64)
        if self._keys:
            groups = groups.join(self._strata, self._keys, "left", nulls_equal=True)
            _check_unchanged(not groups["stratum"].has_nulls())
            strata = groups["stratum"].to_numpy()
        counts, starts = groups["count"].to_numpy(), self._cursors[strata]
        self._cursors[strata] += counts
        first, stop = np.searchsorted(self._indices, [starts, starts + counts])
        if not self._keys:
            return pl.Series(self._indices[first[0] : stop[0]] - starts[0])
        sizes = stop - first
        indices = self._indices[concatenate_ranges(first, sizes)]
        offsets = indices + (np.cumsum(counts) - counts - starts).repeat(sizes)
        return pl.Series(np.sort(groups["row"].explode().gather(offsets).to_numpy()))

    def check_exhausted(self) -> None:
        _check_unchanged(np.array_equal(self._cursors, self._ends))


def _check_unchanged(is_unchanged: bool) -> None:
    if not is_unchanged:
        raise SourceError(f"{_OPERATION}: the input changed between two scans. Collect it first.")


@dataclass(frozen=True, kw_only=True)
class Sample(Step):
    operation = _OPERATION

    draw: SamplingOptions
    stratify: Columns
    cluster: Columns

    def duplicates_rows(self) -> bool:
        return self.draw.with_replacement

    def fit(self, source: Source, reserved: Collection[str]) -> FittedSample:
        source.require_local()  # Partitions cannot be sampled independently.
        strata = self._select_names(source.schema, "stratify", self.stratify)
        return FittedSample(self.draw, strata, self._select_names(source.schema, "cluster", self.cluster))

    def fit_transform(self, source: Source) -> Source:
        fitted = self.fit(source, ())
        if (frame := source.materialized_frame) is not None and not fitted.cluster:
            groups = _group_rows(frame, fitted.stratify)
            return FrameSource(frame[_BatchSampler(self.draw, groups.drop("row", strict=False)).select_rows(groups)])
        return source.pipe(fitted.sample_rows)

    def _select_names(self, schema: Schema, option: str, columns: Columns) -> tuple[str, ...]:
        if columns is None:
            return ()
        names = select_columns(_OPERATION, schema, columns, SCALAR)
        if not names:
            raise ColumnError(f"{_OPERATION}: {option}={columns!r} matches no column.")
        return tuple(names)


@dataclass(frozen=True)
class FittedSample(FittedStep, tag=_OPERATION):
    draw: SamplingOptions
    stratify: tuple[str, ...]
    cluster: tuple[str, ...]

    def get_input_fields(self) -> Sequence[Field]:
        return ()

    def transform(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        return frame

    def transform_training(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        # Collected once, or each later pass of a query with unstable order would sample other rows.
        with translate_query_errors(_OPERATION):
            return self.sample_rows(frame).collect(engine=choose_engine()).lazy()

    def sample_rows(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        schema = frame.collect_schema()
        if not self.cluster:
            return scan_batches(partial(self._iter_sampled_batches, frame), schema, _OPERATION)
        keys = name_expressions(make_temporary_prefix(schema), _build_keys(schema, [*self.stratify, *self.cluster]))
        clusters = self._sample_clusters(frame.select(**keys))
        keys = {name: keys[name] for name in clusters.collect_schema()}
        sample = frame.with_columns(**keys).join(clusters, on=list(keys), nulls_equal=True, maintain_order="left")
        return sample.drop(list(keys))

    def _iter_sampled_batches(self, frame: pl.LazyFrame, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        """One scan counts the strata and the next selects rows, so their row orders need not agree."""
        keys = name_expressions("key", _build_keys(frame.collect_schema(), self.stratify))
        frame = frame.select(map(col, dict.fromkeys([*columns, *self.stratify])))
        with translate_query_errors(_OPERATION):
            # Otherwise a chain of k samples would scan its source 2**k times.
            if f"PYTHON[{_OPERATION}]" in frame.explain(optimized=False):
                frame = take_snapshot(_OPERATION, frame).lazy()
            strata = _count_strata(frame.select(**keys)) if keys else frame.select(count=pl.len().cast(pl.Int64))
            sampler = _BatchSampler(self.draw, strata.collect(engine=choose_engine()))
            for batch in iter_batches(frame):
                sample = batch[sampler.select_rows(_group_rows(batch, self.stratify))]
                yield sample if sample.width == len(columns) else sample[list(columns)]
        sampler.check_exhausted()

    def _sample_clusters(self, keys: pl.LazyFrame) -> pl.LazyFrame:
        schema = keys.collect_schema()
        strata, cluster = schema.names()[: len(self.stratify)], schema.names()[len(self.stratify) :]

        def select_clusters(pairs: pl.DataFrame) -> pl.DataFrame:
            pairs = pairs.sort(*cluster, *strata, nulls_last=True)
            if not strata:
                return pairs[self.draw.draw_indices(np.array([pairs.height]))]
            # A cluster that spans several strata counts toward the one with the fewest clusters.
            cluster_index = pl.struct(cluster).rle_id()
            rarity = [pl.len().over(strata), cluster_index.cast(pl.UInt64).sum().over(strata)]
            units = pairs.sort(cluster_index, *rarity, maintain_order=True)
            units = units.unique(cluster, keep="first", maintain_order=True)
            counts = _count_strata(units.lazy().select(strata)).collect(engine=choose_engine())
            ordered, are_classes = _order_strata(counts)
            units = ordered.join(units, on=strata, nulls_equal=True, maintain_order="left_right")
            return units.select(cluster)[self.draw.draw_indices(ordered["count"].to_numpy(), are_classes)]

        cluster_schema = {name: schema[name] for name in cluster}
        return keys.unique().map_batches(select_clusters, schema=cluster_schema, projection_pushdown=False)

    def list_summary_rows(self) -> Iterable[SummaryRow]:
        option = "n" if self.draw.fraction is None else "fraction"
        yield SummaryRow(None, option, getattr(self.draw, option))
        yield SummaryRow(None, "seed", self.draw.seed)


def _build_keys(schema: Schema, names: Sequence[str]) -> list[pl.Expr]:
    return [TypedColumn.from_schema(schema, name).to_levels() for name in names]
