"""A small sample of a source's rows that depends on their order alone, and not on their partitioning."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate
from typing import cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_dm.core.columns import col, make_temporary_prefix
from polars_dm.core.hashing import GOLDEN_GAMMA
from polars_dm.core.parallel import choose_engine, split_range
from polars_dm.core.source import FrameSource, Source
from polars_dm.core.storage import ArrayStore, PartitionSet

type _Sample = tuple[pl.DataFrame, NDArray[np.uint64]]
"""Rows and their priorities."""

SAMPLE_SIZE = 5_000

_BLOCK_ROWS = 2**16


def _compute_priorities(indices: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Fibonacci hashes. The indices with the smallest ones are evenly spread, and follow no period."""
    return indices * np.uint64(GOLDEN_GAMMA)


def _compute_max_priority(row_count: int) -> int:
    """A bound that somewhat more than `SAMPLE_SIZE` of `row_count` priorities meet."""
    return min(2**64 * (SAMPLE_SIZE + SAMPLE_SIZE // 8) // max(row_count, 1), 2**64 - 1)


def _sample_batch(rows: pl.DataFrame, offset: int) -> _Sample:
    """A superset of the `SAMPLE_SIZE` rows of lowest priority among the first `offset + rows.height` of a source."""
    end = offset + rows.height
    if end <= 2 * SAMPLE_SIZE:
        return rows, _compute_priorities(np.arange(offset, end, dtype=np.uint64))
    max_priority, blocks = np.uint64(_compute_max_priority(end)), [np.zeros(0, np.int64)]
    for start, stop in split_range(rows.height, _BLOCK_ROWS):
        priorities = _compute_priorities(np.arange(offset + start, offset + stop, dtype=np.uint64))
        blocks.append(np.flatnonzero(priorities <= max_priority) + start)
    indices = np.concatenate(blocks)
    return rows[indices], _compute_priorities((indices + offset).astype(np.uint64))


def _merge_samples(left: _Sample | None, right: _Sample) -> _Sample:
    rows, priorities = right
    if left is not None:
        rows, priorities = pl.concat([left[0], rows]), np.concatenate([left[1], priorities])
    if len(priorities) <= SAMPLE_SIZE:
        return rows, priorities
    indices = np.sort(np.argpartition(priorities, SAMPLE_SIZE)[:SAMPLE_SIZE])
    return rows[indices], priorities[indices]


@dataclass
class _Sampler:
    """The sample of consecutive batches, of which the next starts at row index `offset`."""

    offset: int = 0
    sample: _Sample | None = None

    def add_batch(self, rows: pl.DataFrame) -> _Sample:
        self.sample = _merge_samples(self.sample, _sample_batch(rows, self.offset))
        self.offset += rows.height
        return self.sample


class _ObservedSource(FrameSource):
    """A lazy source that samples the rows which `cache_partitions` reads, so that `sample_evenly` needs no scan."""

    samples: list[_Sample] | None = None
    """Shared with the results of `select_columns`. Any other query gives other rows, and has none."""

    def select_columns(self, names: Iterable[str]) -> Source:
        source = cast(_ObservedSource, super().select_columns(names))
        source.samples = self.samples
        return source

    @contextmanager
    def cache_partitions[T](
        self, encode: Callable[[pl.DataFrame, ArrayStore], T], memory_rows: int, batch_rows: int
    ) -> Iterator[PartitionSet[T]]:
        sampler, samples = _Sampler(), self.samples

        def observe_batch(rows: pl.DataFrame, store: ArrayStore) -> T:
            sampler.add_batch(rows)
            return encode(rows, store)

        with super().cache_partitions(encode if samples is None else observe_batch, memory_rows, batch_rows) as cache:
            if samples is not None and sampler.sample is not None:
                samples[:] = [sampler.sample]
            yield cache


def observe_rows(source: Source) -> Source:
    """`source`, prepared so that `sample_evenly` can reuse the scan of a fit that caches its rows."""
    if type(source) is not FrameSource or not source.is_lazy:
        return source
    observed = _ObservedSource(source.frame).with_operation(source.operation)
    observed.samples = []
    return observed


def sample_evenly(source: Source, names: Sequence[str]) -> pl.DataFrame:
    """The columns `names` of `SAMPLE_SIZE` rows, or of all if there are fewer, by a row count and one filter."""
    if (frame := source.materialized_frame) is not None:
        return _Sampler().add_batch(_select_columns(frame, names))[0]
    if isinstance(source, _ObservedSource) and source.samples and set(names) <= set(source.samples[0][0].columns):
        return _select_columns(source.samples[0][0], names)
    # For `len`, a Python source reads a column of Polars' choice, which may be an unused one.
    row_count = col(names[0]).count() + col(names[0]).null_count()
    counts = source.aggregate(lambda partition: partition.select(row_count))
    offsets = [0, *accumulate(counts.to_series())]
    name, max_priority = make_temporary_prefix(names), pl.lit(_compute_max_priority(offsets[-1]), pl.UInt64)

    def sample_partition(partition: pl.LazyFrame, index: int) -> _Sample:
        priority = (pl.col(name).cast(pl.UInt64) + pl.lit(offsets[index], pl.UInt64)) * pl.lit(GOLDEN_GAMMA, pl.UInt64)
        query = partition.select(map(col, names)).with_row_index(name).with_columns(priority.alias(name))
        rows = query.filter(pl.col(name) <= max_priority).collect(engine=choose_engine("streaming"))
        return _merge_samples(None, (_select_columns(rows, names), rows[name].to_numpy()))

    return reduce(_merge_samples, source.map_indexed(sample_partition))[0]


def _select_columns(rows: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
    return pl.DataFrame({name: rows.get_column(name) for name in names})
