"""The input of an operation: a frame or the files on a cluster.

A source consists of partitions: one for a frame, one per file on a cluster. Fitting maps each partition to
a small, mergeable result, so one implementation serves every kind of source.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property, partial, reduce
from itertools import batched, count
from typing import Any, Self

import polars as pl

from polars_dm.core.arrow import is_arrow_stream, is_pandas, read_arrow_stream, read_pandas
from polars_dm.core.columns import col
from polars_dm.core.errors import DtypeError, SourceError, translate_query_errors
from polars_dm.core.parallel import choose_engine
from polars_dm.core.polars_compat import has_python_source, is_plain_scan, iter_batches, scan_arrow_dataset
from polars_dm.core.storage import ArrayStore, DiskArrayStore, LocalPartitionSet, PartitionSet, take_snapshot

type Query = Callable[[pl.LazyFrame], pl.LazyFrame]

STREAMING_MIN_ROWS = 50_000
"""Above this row count, the cache locality of the streaming engine outweighs its start-up cost."""

MAX_QUERIES_PER_PASS = 64
"""The time to plan a shared scan is superlinear in the number of its consumers."""

_MIN_CHUNK_ROWS = 4_096
_MAX_RECHUNK_VALUES = 2**25


class Source(ABC):
    """Partitioned rows. Functions passed to its methods must be serializable by cloudpickle."""

    operation = "polars_dm"
    """The public operation that reads the source, for error messages."""

    is_local = True
    """Whether tasks run in this process."""

    is_lazy = False
    """Whether the user passed a LazyFrame, and so expects lazy results. Only `core` reads this."""

    materialized_frame: pl.DataFrame | None = None
    """The rows if they are already in memory, for fast paths."""

    @property
    @abstractmethod
    def schema(self) -> pl.Schema: ...

    @abstractmethod
    def map[T](self, task: Callable[[pl.LazyFrame], T]) -> list[T]:
        """Run `task` on each partition, and return the results in partition order."""

    @abstractmethod
    def pipe(self, query: Query) -> Self:
        """The source with the elementwise `query` applied to each partition."""

    @abstractmethod
    def to_lazy_frame(self) -> pl.LazyFrame:
        """All rows as one query, for work that is not mergeable. Implies `require_local`."""

    @abstractmethod
    def get_frame(self) -> Any:
        """The source as the type that the user passed, to be returned to the user."""

    @abstractmethod
    def cache_partitions[T](
        self, encode: Callable[[pl.DataFrame, ArrayStore], T], memory_rows: int, batch_rows: int
    ) -> AbstractContextManager[PartitionSet[T]]:
        """Read the rows once and cache the results of `encode`, for an algorithm with many passes.

        Up to `memory_rows` rows form one partition in memory. A larger source is encoded in partitions of
        `batch_rows` rows, with an `ArrayStore` that writes to disk.
        """

    def require_local(self) -> None:
        """Raise `OptionError` unless all rows can be read on this machine."""
        self.to_lazy_frame()

    def check_not_consumed(self) -> None:  # noqa: B027
        """Raise if the source is an exhausted stream, from which the later passes of a fit read no rows."""

    def with_operation(self, operation: str) -> Self:
        source = copy.copy(self)
        source.operation = operation
        return source

    def select_columns(self, names: Iterable[str]) -> Source:
        """The columns `names`, without copying their data."""
        columns = list(map(col, names))
        if self.materialized_frame is not None:
            return as_source(self.operation, self.materialized_frame.select(columns))
        return self.pipe(lambda partition: partition.select(columns))

    def materialize(self) -> Source:
        """A local source that yields the same rows in the same order on every scan; see `take_snapshot`."""
        if self.materialized_frame is not None:
            return self
        return as_source(self.operation, take_snapshot(self.operation, self.to_lazy_frame()))

    def cache_query(self) -> Source:
        """The same kind of source for many passes, which together run the user's query once."""
        return self

    @property
    def known_row_count(self) -> int | None:
        """The row count, or None if it takes a scan."""
        return None if self.materialized_frame is None else self.materialized_frame.height

    def count_rows(self) -> int:
        if self.known_row_count is not None:
            return self.known_row_count
        counts = self.aggregate(lambda partition: partition.select(pl.len().cast(pl.Int64)))
        return int(counts.to_series().sum())

    def map_reduce[T](self, task: Callable[[pl.LazyFrame], T], merge: Callable[[T, T], T]) -> T:
        """Reduce the results of `map` with `merge`, in partition order."""
        return reduce(merge, self.map(task))

    def map_indexed[T](self, task: Callable[[pl.LazyFrame, int], T]) -> Iterable[T]:
        """`map` for a `task` that also takes the partition's index."""
        indices = count()
        return self.map(lambda partition: task(partition, next(indices)))

    def aggregate(self, query: Query) -> pl.DataFrame:
        """The results of `query` on each partition, concatenated for the caller to merge."""
        results = self.map(lambda partition: query(partition).collect(engine=choose_engine()))
        return pl.concat(results, how="vertical_relaxed")

    def aggregate_all(self, queries: Iterable[Query]) -> list[pl.DataFrame]:
        """`aggregate` for each of `queries`, in shared scans. Polars may buffer any shared subplan."""
        return [
            pl.concat(results, how="vertical_relaxed")
            for batch in batched(queries, MAX_QUERIES_PER_PASS, strict=False)
            for results in zip(*self.map(partial(collect_queries, batch)), strict=True)
        ]

    def build_report(self, queries: Iterable[Query], combine: Callable[[list[pl.LazyFrame]], pl.LazyFrame]) -> Any:
        """`combine` of the results of `aggregate_all`: a native lazy query if `is_lazy`, else a DataFrame."""
        if self.is_lazy:
            return combine([query(self.to_lazy_frame()) for query in queries])
        results = [result.lazy() for result in self.aggregate_all(queries)]
        return combine(results).collect(engine=choose_engine())

    def sum_by(self, keys: Mapping[str, pl.Expr], sums: Mapping[str, pl.Expr]) -> pl.DataFrame:
        """The additive aggregates `sums` for each combination of `keys`, in arbitrary order."""

        def sum_partition(partition: pl.LazyFrame) -> pl.DataFrame:
            key_columns = [key.alias(name) for name, key in keys.items()]
            query = partition.group_by(key_columns).agg(**sums) if keys else partition.select(**sums)
            return query.collect(engine=choose_engine())

        results = self.map(sum_partition)
        if len(results) == 1:
            return results[0]
        return pl.concat(results).group_by(list(keys)).sum() if keys else pl.concat(results).sum()


class SourceHandle:
    """A public object, such as `Shards`, that wraps a `Source` without exposing its methods."""

    _source: Source


class FrameSource(Source):
    """A DataFrame or LazyFrame on this machine."""

    def __init__(self, frame: pl.DataFrame | pl.LazyFrame) -> None:
        if isinstance(frame, pl.DataFrame):
            self.materialized_frame = frame = _rechunk_if_fragmented(frame)
        self.frame, self.is_lazy = frame, isinstance(frame, pl.LazyFrame)

    @cached_property
    def schema(self) -> pl.Schema:
        with translate_query_errors(self.operation):
            return self.frame.collect_schema()

    def map[T](self, task: Callable[[pl.LazyFrame], T]) -> list[T]:
        with translate_query_errors(self.operation):
            return [task(self.frame.lazy())]

    def pipe(self, query: Query) -> Self:
        with translate_query_errors(self.operation):
            frame: pl.DataFrame | pl.LazyFrame = query(self.frame.lazy())
            # A materialized source stays materialized, so that later passes do not repeat the query.
            if isinstance(self.frame, pl.DataFrame):
                is_large = self.frame.height > STREAMING_MIN_ROWS
                frame = frame.lazy().collect(engine=choose_engine("streaming" if is_large else "in-memory"))
        return type(self)(frame).with_operation(self.operation)

    def to_lazy_frame(self) -> pl.LazyFrame:
        return self.frame.lazy()

    def get_frame(self) -> pl.DataFrame | pl.LazyFrame:
        return self.frame

    def cache_query(self) -> Source:
        with translate_query_errors(self.operation):
            # Python objects cannot spill to disk.
            if isinstance(self.frame, pl.DataFrame) or pl.Object in self.schema.dtypes() or is_plain_scan(self.frame):
                return self
        snapshot = take_snapshot(self.operation, self.frame)
        if isinstance(snapshot, pl.DataFrame) and not snapshot.height:
            self.check_not_consumed()
        # A lazy snapshot keeps later steps streaming, so that they make no copies of it.
        return as_source(self.operation, snapshot.lazy())

    def check_not_consumed(self) -> None:
        if isinstance(self.frame, pl.DataFrame):
            return
        with translate_query_errors(self.operation):
            # Only a Python source, such as that of `scan_arrow_c_stream`, can be one-shot.
            if has_python_source(self.frame) and not self.frame.head(1).collect(engine=choose_engine()).height:
                raise SourceError(
                    f"{self.operation}: the LazyFrame yields no rows, so it is empty or scans a stream that "
                    "can be read only once. Fitting takes several passes: collect or sink the stream first."
                )

    @contextmanager
    def cache_partitions[T](
        self, encode: Callable[[pl.DataFrame, ArrayStore], T], memory_rows: int, batch_rows: int
    ) -> Iterator[PartitionSet[T]]:
        if isinstance(self.frame, pl.DataFrame):
            yield LocalPartitionSet([encode(self.frame, ArrayStore())], ArrayStore())
            return
        with DiskArrayStore(self.operation) as disk_store:
            pending: list[pl.DataFrame] = []
            partitions: list[T] = []
            with translate_query_errors(self.operation):
                for batch in iter_batches(self.frame, batch_rows):
                    pending.append(batch)
                    if partitions or sum(map(len, pending)) > memory_rows:
                        while pending:
                            partitions.append(encode(pending.pop(0), disk_store))
            store = disk_store if partitions else ArrayStore()
            if not partitions:
                partitions.append(encode(pl.concat(pending or [pl.DataFrame(schema=self.schema)]), store))
                pending.clear()
            yield LocalPartitionSet(partitions, store)


def collect_queries(queries: Sequence[Query], partition: pl.LazyFrame) -> list[pl.DataFrame]:
    """Run `queries` on `partition` in one shared scan."""
    return pl.collect_all([query(partition) for query in queries], engine=choose_engine())


def _rechunk_if_fragmented(frame: pl.DataFrame) -> pl.DataFrame:
    """Every query has an overhead per chunk, so a small frame with many chunks is copied once."""
    is_fragmented = max(frame.n_chunks("all"), default=0) > max(frame.height // _MIN_CHUNK_ROWS, 8)
    return frame.rechunk() if is_fragmented and frame.height * frame.width <= _MAX_RECHUNK_VALUES else frame


def as_frame(operation: str, data: Any) -> pl.DataFrame | pl.LazyFrame:
    """Convert a pandas frame, an Arrow table or stream, or (lazily) a pyarrow Dataset to Polars."""
    if isinstance(data, pl.DataFrame | pl.LazyFrame):
        return data
    with translate_query_errors(operation):
        if hasattr(data, "scanner") and hasattr(data, "count_rows"):
            return scan_arrow_dataset(data)
        if is_pandas(data):
            return read_pandas(operation, data)
        if is_arrow_stream(data):
            return read_arrow_stream(operation, data)
    raise DtypeError(
        f"{operation}: expected a Polars DataFrame or LazyFrame, or Arrow data, not {type(data).__name__}."
    )


def normalize_input(operation: str, data: Any) -> Any:
    """`data` unchanged if it is a `Source` or a `SourceHandle`, and otherwise `as_frame` of it."""
    return data if isinstance(data, Source | SourceHandle) else as_frame(operation, data)


def as_source(operation: str, data: Any) -> Source:
    """Any supported input as a `Source` whose errors name `operation`."""
    if isinstance(data, SourceHandle):
        data = data._source
    source = data if isinstance(data, Source) else FrameSource(as_frame(operation, data))
    return source.with_operation(operation)
