"""Parquet files on a Dask cluster as a `Source`. Dask is imported when the first `Shards` is created."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial, reduce
from pathlib import Path
from typing import Any, NoReturn, Self

import polars as pl

from polars_dm.core.columns import Schema, col
from polars_dm.core.errors import OptionError, SourceError, StorageError, import_extra, translate_query_errors
from polars_dm.core.file_io import FilePath, write_atomically
from polars_dm.core.polars_compat import iter_batches
from polars_dm.core.source import Query, Source, SourceHandle
from polars_dm.core.storage import ArrayStore, PartitionSet
from polars_dm.core.validation import raise_invalid_option
from polars_dm.interop.shard_paths import build_output_paths, check_output_paths, list_input_files
lazy from polars_dm.interop.cluster import Cluster, ClusterPartitionSet, FilePartitions


class Shards(SourceHandle):
    """Parquet files on a Dask cluster, accepted in place of a frame by `polars_dm.dm` and `Recipe.fit`.

    Each worker queries its own files and the driver merges the results, so a model equals the one that a
    single machine fits. Steps and `predict` return new `Shards`, which `sink_parquet` writes. An operation
    that needs all rows on one machine raises `OptionError`. It needs the `dask` extra.

    Parameters
    ----------
    files
        Paths or URLs that every worker can read, or glob patterns of either, matched on this machine.
        After `prepare`, all must have the same columns and dtypes; that is checked at the call.
    client
        A `distributed.Client`.
    prepare
        A function from one file's LazyFrame to the rows to use. It must be elementwise: a mean or a
        `head` would see one file only.
    storage_options
        Credentials and settings for URLs, as in `pl.scan_parquet`. They are sent to the workers.

    Examples
    --------
    >>> from distributed import Client
    >>> pl.DataFrame({"x": [1.0, None]}).write_parquet("a.parquet")
    >>> pl.DataFrame({"x": [3.0]}).write_parquet("b.parquet")
    >>> with Client(processes=False, host="127.0.0.1", protocol="tcp", dashboard_address=None) as client:
    ...     filled = pdm.dm(pdm.Shards("*.parquet", client)).impute("x", "mean")
    ...     written = filled.sink_parquet("filled")
    >>> pl.read_parquet(written)["x"].to_list()
    [1.0, 2.0, 3.0]
    """

    _source: _ClusterSource

    def __init__(
        self,
        files: FilePath | Iterable[FilePath],
        client: Any,
        prepare: Query | None = None,
        *,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        distributed = import_extra("distributed", "dask", "Shards")
        if not isinstance(client, distributed.Client):
            raise_invalid_option("Shards", "client", client, "a distributed.Client")
        if prepare is not None and not callable(prepare):
            raise_invalid_option("Shards", "prepare", prepare, "a function from a LazyFrame to a LazyFrame")
        if storage_options is not None and not isinstance(storage_options, Mapping):
            # The value may contain credentials, so the message names only its type.
            raise_invalid_option("Shards", "storage_options", type(storage_options).__name__, "a dict")
        options = None if storage_options is None else dict(storage_options)
        self._source = _ClusterSource(list_input_files(files, options), Cluster(client), prepare, options)

    def __repr__(self) -> str:
        return f"Shards({len(self.files)} files, {len(self.schema)} columns)"

    @property
    def files(self) -> list[str]:
        """The absolute path or the URL of each input file."""
        return self._source.files

    @property
    def schema(self) -> pl.Schema:
        """The columns and their dtypes."""
        return self._source.schema

    @property
    def bytes_received(self) -> int:
        """The total size of the results that the workers have sent to the driver for these files."""
        return self._source.cluster.bytes_received

    def sink_parquet(self, folder: FilePath) -> list[Path]:
        """Write one Parquet file for each input file, and return their paths.

        Each keeps its input's path below the inputs' common directory. Each write is atomic, so a failed
        run leaves only complete files and can be repeated. An output path that is an input file, under
        any name, raises `OptionError` before anything is written.

        Parameters
        ----------
        folder
            A directory that every worker can write to. It is created if it is absent.

        Examples
        --------
        >>> from distributed import Client
        >>> pl.DataFrame({"x": [1]}).write_parquet("a.parquet")
        >>> with Client(processes=False, host="127.0.0.1", protocol="tcp", dashboard_address=None) as client:
        ...     [path.name for path in pdm.Shards(["a.parquet"], client).sink_parquet("copies")]
        ['a.parquet']
        """
        source = self._source.with_operation("sink_parquet")
        output_paths = build_output_paths(self.files, folder)
        # On a worker, since the driver may not have the file system that the workers share.
        check_paths = partial(check_output_paths, self.files, output_paths)
        list(source.cluster.iter_results(source.operation, check_paths, [folder]))
        return list(source.iter_results(_write_parquet, output_paths))


class _ClusterSource(Source):
    """One partition for each file, which a worker scans and passes through `_queries`."""

    operation = "Shards"
    is_local = False

    def __init__(
        self, files: list[str], cluster: Cluster, prepare: Query | None, storage_options: dict[str, Any] | None
    ) -> None:
        self.files, self.cluster, self._storage_options = files, cluster, storage_options
        self._queries: tuple[Query, ...] = () if prepare is None else (prepare,)
        schemas = self.iter_results(_collect_schema)
        first_schema = next(schemas)
        for file, schema in zip(files[1:], schemas, strict=True):
            _check_same_schema(files[0], first_schema, file, schema)
        self._queries += (lambda partition: partition.select(map(col, first_schema)),)
        self._template = pl.LazyFrame(schema=first_schema)

    @property
    def schema(self) -> pl.Schema:
        with translate_query_errors(self.operation):
            return self._template.collect_schema()

    def _bind_to_file[T](self, task: Callable[..., T]) -> Callable[..., T]:
        """`task` as a function of a file path. It does not reference the client, so it can be pickled."""
        operation, queries, storage_options = self.operation, self._queries, self._storage_options

        def run_task(file: str, *arguments: Any) -> T:
            with translate_query_errors(operation, repr(file)):
                scan = pl.scan_parquet(file, glob=False, storage_options=storage_options)
                return task(reduce(pl.LazyFrame.pipe, queries, scan), *arguments)

        return run_task

    def iter_results[T](self, task: Callable[..., T], *argument_lists: list[Any]) -> Iterator[T]:
        return self.cluster.iter_results(self.operation, self._bind_to_file(task), self.files, *argument_lists)

    def map[T](self, task: Callable[[pl.LazyFrame], T]) -> list[T]:
        return list(self.iter_results(task))

    def map_reduce[T](self, task: Callable[[pl.LazyFrame], T], merge: Callable[[T, T], T]) -> T:
        return reduce(merge, self.iter_results(task))

    def map_indexed[T](self, task: Callable[[pl.LazyFrame, int], T]) -> Iterable[T]:
        return self.iter_results(task, list(range(len(self.files))))

    def pipe(self, query: Query) -> Self:
        source = copy.copy(self)
        source._queries = (*self._queries, query)
        source._template = query(pl.LazyFrame(schema=self.schema))
        return source

    def to_lazy_frame(self) -> NoReturn:
        raise OptionError(
            f"{self.operation}: this needs all rows on one machine, so it cannot run on Shards. "
            "Use pl.scan_parquet on the files, or on a sample of them."
        )

    def get_frame(self) -> Shards:
        shards = object.__new__(Shards)
        shards._source = self
        return shards

    @contextmanager
    def cache_partitions[T](
        self, encode: Callable[[pl.DataFrame, ArrayStore], T], memory_rows: int, batch_rows: int
    ) -> Iterator[PartitionSet[T]]:
        cluster, schema = self.cluster, self.schema
        encode_file = self._bind_to_file(lambda scan: _encode_batches(encode, iter_batches(scan, batch_rows)))
        futures = cluster.submit(encode_file, self.files)
        counts = list(cluster.iter_results(self.operation, lambda file: len(file.partitions), futures))
        futures = [future for future, count in zip(futures, counts, strict=True) if count]
        if not futures:
            futures = cluster.submit(lambda _: _encode_batches(encode, [pl.DataFrame(schema=schema)]), [0])
        yield ClusterPartitionSet(self.operation, cluster, futures, list(filter(None, counts)) or [1])


def _encode_batches[T](
    encode: Callable[[pl.DataFrame, ArrayStore], T], batches: Iterable[pl.DataFrame]
) -> FilePartitions[T]:
    return FilePartitions([encode(batch, ArrayStore()) for batch in batches])


def _write_parquet(partition: pl.LazyFrame, path: Path) -> Path:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise StorageError(
            f"sink_parquet: cannot write {str(path)!r}: {error.strerror}. Check the output directory."
        ) from error
    # Given a path, Polars may create the file after a failed query has returned, and never delete it.
    with write_atomically("sink_parquet", path) as file:
        partition.sink_parquet(file)
    return path


def _collect_schema(partition: object) -> pl.Schema:
    if not isinstance(partition, pl.LazyFrame):
        raise_invalid_option("Shards", "the result of prepare", type(partition).__name__, "a LazyFrame")
    return partition.collect_schema()


def _check_same_schema(first_file: str, first_schema: Schema, file: str, schema: Schema) -> None:
    for name in (*first_schema, *schema):
        if first_schema.get(name) != schema.get(name):
            raise SourceError(
                f"Shards: column {name!r} is {first_schema.get(name, 'absent')} in {first_file!r} but "
                f"{schema.get(name, 'absent')} in {file!r}. Select or cast the columns in prepare=."
            )
