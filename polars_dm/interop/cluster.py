"""Running functions on a Dask cluster, and caching partitions on its workers."""

import itertools
import pickle
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import cloudpickle
from distributed import Client, Future, KilledWorker
from distributed.client import ClosedClientError, FutureCancelledError

from polars_dm.core.errors import SourceError
from polars_dm.core.polars_compat import call_blocking
from polars_dm.core.storage import ArrayStore, PartitionSet

MERGE_FAN_IN = 8
"""The number of results that one task merges."""


def _call_pickled(function: bytes, *arguments: Any) -> Any:
    return pickle.loads(function)(*arguments)


class Cluster:
    """A Dask client, with a count of the result bytes that the driver has received."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._lock = threading.Lock()
        self.bytes_received = 0

    def submit(self, function: Callable[..., Any], *argument_lists: Sequence[Any]) -> list[Future]:
        """Map `function` over `argument_lists`, leaving the results on the workers."""
        try:
            # Pickled here, so that the driver may mutate captured variables while the tasks are pending.
            # Dask would store a large keyword argument under its name, where other calls would find it.
            return self._client.map(partial(_call_pickled, cloudpickle.dumps(function)), *argument_lists, pure=False)
        except ClosedClientError as error:
            raise SourceError("Shards: the client is closed. Create Shards with an open one.") from error

    def iter_results[R](
        self, operation: str, function: Callable[..., R], *argument_lists: Sequence[Any]
    ) -> Iterator[R]:
        """Map `function` over `argument_lists`, and fetch the results one at a time, in order."""
        pending = self.submit(lambda *arguments: cloudpickle.dumps(function(*arguments)), *argument_lists)[::-1]
        try:
            while pending:
                payload = call_blocking(pending[-1].result)
                pending.pop()
                with self._lock:
                    self.bytes_received += len(payload)
                yield pickle.loads(payload)
        except KilledWorker as error:
            raise SourceError(
                f"{operation}: the task for one file killed every worker that ran it. Give the workers more "
                f"memory, or use smaller files. Dask error: {error}"
            ) from error
        except FutureCancelledError as error:
            raise SourceError(
                f"{operation}: the cluster cancelled a task. Check that it is running. Dask error: {error}"
            ) from error
        finally:
            # A traceback would keep these alive, and their tasks running.
            for future in pending:
                future.release()


@dataclass(frozen=True)
class FilePartitions[T]:
    """The cached partitions of one file."""

    partitions: list[T]

    def __sizeof__(self) -> int:
        """Dask uses this for data locality, and to spill when a worker's memory is full."""
        buffers: list[pickle.PickleBuffer] = []
        metadata = cloudpickle.dumps(self.partitions, protocol=5, buffer_callback=buffers.append)
        return len(metadata) + sum(buffer.raw().nbytes for buffer in buffers)


class ClusterPartitionSet[T](PartitionSet[T]):
    """A future of `FilePartitions` for each file. If a worker dies, Dask recomputes its futures."""

    is_local = False

    def __init__(self, operation: str, cluster: Cluster, futures: list[Future], partition_counts: list[int]) -> None:
        self._operation, self._cluster = operation, cluster
        self._futures, self._partition_counts = futures, partition_counts

    @property
    def bytes_received(self) -> int:
        return self._cluster.bytes_received

    def _bind_to_file[R](self, task: Callable[[list[T]], R]) -> Callable[[FilePartitions[T], int], R]:
        operation = self._operation

        def run_checked(file: FilePartitions[T], expected_count: int) -> R:
            if len(file.partitions) != expected_count:
                raise SourceError(f"{operation}: a file changed while it was being read. Run it again.")
            return task(file.partitions)

        return run_checked

    def map[R](self, task: Callable[[T], R]) -> Iterator[R]:
        map_file = self._bind_to_file(lambda partitions: list(map(task, partitions)))
        results = self._cluster.iter_results(self._operation, map_file, self._futures, self._partition_counts)
        return itertools.chain.from_iterable(results)

    def map_reduce_finish[R, S](
        self, task: Callable[[T], R], merge: Callable[[R, R], R], finish: Callable[[R], S]
    ) -> S:
        """Merge in file order, by a tree of tasks. Results stay pickled, so a `merge` in place can be retried."""

        def merge_pickled(payloads: list[bytes]) -> R:
            return reduce(merge, map(pickle.loads, payloads))

        cluster = self._cluster
        reduce_file = self._bind_to_file(lambda partitions: cloudpickle.dumps(reduce(merge, map(task, partitions))))
        futures = cluster.submit(reduce_file, self._futures, self._partition_counts)
        try:
            while len(futures) > MERGE_FAN_IN:
                groups = [list(group) for group in itertools.batched(futures, MERGE_FAN_IN, strict=False)]
                futures = cluster.submit(lambda payloads: cloudpickle.dumps(merge_pickled(payloads)), groups)
                groups.clear()
            [result] = cluster.iter_results(
                self._operation, lambda payloads: finish(merge_pickled(payloads)), [futures]
            )
        finally:
            for future in futures:
                future.release()
        return result

    def map_partitions[R](self, task: Callable[[T, int, ArrayStore], R]) -> ClusterPartitionSet[R]:
        def map_file(file: FilePartitions[T], first_index: int) -> FilePartitions[R]:
            return FilePartitions(
                [task(partition, index, ArrayStore()) for index, partition in enumerate(file.partitions, first_index)]
            )

        first_indices = list(itertools.accumulate(self._partition_counts[:-1], initial=0))
        futures = self._cluster.submit(map_file, self._futures, first_indices)
        return ClusterPartitionSet(self._operation, self._cluster, futures, self._partition_counts)
