"""Working data that is cached between passes: in memory, in temporary files or on a cluster."""

import errno
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_dm.core.errors import StorageError, translate_query_errors
from polars_dm.core.polars_compat import iter_batches
from polars_dm.core.spill_file import SpillFile

MEMORY_LIMIT_BYTES = 2**28
"""The size above which cached rows of a lazy source spill to disk, unless `memory_limit` overrides it."""

_SNAPSHOT_BATCH_ROWS = 100_000


def get_memory_row_limit(row_bytes: int) -> int:
    """How many cached rows of `row_bytes` bytes fit in `MEMORY_LIMIT_BYTES`."""
    return MEMORY_LIMIT_BYTES // row_bytes


class ArrayHandle:
    """A handle to an array in an `ArrayStore`. The base class references an array in memory."""

    def __init__(self, array: NDArray[Any]) -> None:
        self._array = array

    def open(self) -> NDArray[Any]:
        return self._array


class ArrayStore:
    """Stores large arrays. The base class leaves them in memory."""

    writes_to_disk = False

    def store_array(self, array: NDArray[Any]) -> ArrayHandle:
        return ArrayHandle(array)


class MemoryMappedArray(ArrayHandle):
    """An array in a spill file, mapped only while the result of `open` is referenced."""

    def __init__(self, array: NDArray[Any], file: SpillFile) -> None:
        self._dtype, self._shape = array.dtype, array.shape
        self._extent = file.write_extent(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)

    def open(self) -> NDArray[Any]:
        return np.frombuffer(self._extent.map_bytes(), self._dtype).reshape(self._shape)


class DiskArrayStore(ArrayStore):
    """Stores data in unlinked temporary files, which the system deletes however the process ends."""

    writes_to_disk = True

    def __init__(self, operation: str) -> None:
        self._operation = operation
        self._file = SpillFile()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def store_array(self, array: NDArray[Any]) -> ArrayHandle:
        if not array.size:
            return ArrayHandle(array)
        with self._translate_os_errors():
            return MemoryMappedArray(array, self._file)

    def store_frame(self, frame: pl.DataFrame) -> pl.LazyFrame:
        """Write `frame` to disk and scan it. Each result owns a file descriptor, so store few frames."""
        with self._translate_os_errors(), tempfile.TemporaryFile(prefix="polars_dm_") as file:
            frame.write_ipc(file)
            file.seek(0)
            return pl.scan_ipc(file)

    @contextmanager
    def _translate_os_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            remedy = (
                "Raise the limit on open files (ulimit -n)."
                if error.errno == errno.EMFILE
                else "Free some disk space, or point TMPDIR at a larger disk."
            )
            raise StorageError(f"{self._operation}: cannot write temporary files: {error}. {remedy}") from error


class PartitionSet[T](ABC):
    """An ordered list of cached partitions. Tasks run where the partitions are stored."""

    is_local: bool
    """Whether the partitions are in this process."""

    def get_single_partition(self) -> T | None:
        """The partition, if there is exactly one and it is in this process."""
        return None

    @abstractmethod
    def map[R](self, task: Callable[[T], R]) -> Iterator[R]:
        """The result of `task` for each partition, in order."""

    @abstractmethod
    def map_partitions[R](self, task: Callable[[T, int, ArrayStore], R]) -> PartitionSet[R]:
        """A new set of `task(partition, index, store)` for each partition. This set stays valid."""

    def map_reduce[R](self, task: Callable[[T], R], merge: Callable[[R, R], R]) -> R:
        return self.map_reduce_finish(task, merge, lambda result: result)

    def map_reduce_finish[R, S](
        self, task: Callable[[T], R], merge: Callable[[R, R], R], finish: Callable[[R], S]
    ) -> S:
        """`finish` of the merged results. On a cluster, only the result of `finish` reaches the driver."""
        return finish(reduce(merge, self.map(task)))


class LocalPartitionSet[T](PartitionSet[T]):
    is_local = True

    def __init__(self, partitions: list[T], store: ArrayStore) -> None:
        self.partitions, self._store = partitions, store

    def get_single_partition(self) -> T | None:
        return self.partitions[0] if len(self.partitions) == 1 else None

    def map[R](self, task: Callable[[T], R]) -> Iterator[R]:
        return map(task, self.partitions)

    def map_partitions[R](self, task: Callable[[T, int, ArrayStore], R]) -> LocalPartitionSet[R]:
        return LocalPartitionSet(
            [task(partition, index, self._store) for index, partition in enumerate(self.partitions)], self._store
        )


def take_snapshot(operation: str, frame: pl.LazyFrame) -> pl.DataFrame | pl.LazyFrame:
    """The result of `frame` in a fixed row order: in memory, or in temporary files that the result owns."""
    pending = [pl.DataFrame(schema=frame.collect_schema())]
    pending_bytes = 0.0
    files: list[pl.LazyFrame] = []
    with translate_query_errors(operation), DiskArrayStore(operation) as store:
        for batch in iter_batches(frame, _SNAPSHOT_BATCH_ROWS):
            pending.append(batch)
            pending_bytes += batch.estimated_size()
            if pending_bytes > MEMORY_LIMIT_BYTES:
                files.append(store.store_frame(pl.concat(pending)))
                del pending[1:]
                pending_bytes = 0
    remainder = pl.concat(pending)
    return pl.concat([*files, remainder.lazy()]) if files else remainder
