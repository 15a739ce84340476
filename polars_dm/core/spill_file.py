"""One unlinked temporary file that stores any number of buffers behind a single file descriptor."""

import io
import mmap
import tempfile
import threading
import weakref
from collections import deque
from dataclasses import dataclass


class _ExtentMap(mmap.mmap):
    extent: Extent
    """Referenced so that its byte range is not reused while it is mapped."""


@dataclass(frozen=True, eq=False)
class Extent:
    """A byte range of a `SpillFile`, which is reused after the last reference to it or to its maps."""

    file: io.FileIO
    offset: int
    size: int

    def map_bytes(self) -> mmap.mmap:
        # By default each map would duplicate the file descriptor.
        mapped = _ExtentMap(self.file.fileno(), self.size, offset=self.offset, trackfd=False)
        mapped.extent = self
        return mapped


class SpillFile:
    """Allocates extents by first fit. The file is created by the first write."""

    def __init__(self) -> None:
        self._file: io.FileIO | None = None
        self._lock = threading.Lock()
        self._end = 0
        self._free_ranges: list[tuple[int, int]] = []
        # Finalizers take no lock, since the garbage collector may run them while this thread holds it.
        self._released_ranges: deque[tuple[int, int]] = deque()

    def close(self) -> None:
        if self._file is not None:
            self._file.close()

    def write_extent(self, data: memoryview) -> Extent:
        aligned_size = data.nbytes + -data.nbytes % mmap.ALLOCATIONGRANULARITY
        with self._lock:
            if self._file is None:
                self._file = tempfile.TemporaryFile(prefix="polars_dm_", buffering=0)  # noqa: SIM115
            extent = Extent(self._file, self._allocate_range(aligned_size), data.nbytes)
            weakref.finalize(extent, self._released_ranges.append, (extent.offset, extent.offset + aligned_size))
            # Written before it is mapped: a full disk is then an error, where a mapped write would crash.
            self._file.seek(extent.offset)
            while data:
                data = data[self._file.write(data) :]
        return extent

    def _allocate_range(self, size: int) -> int:
        """Reserve `size` bytes and return their offset."""
        if self._released_ranges:
            self._merge_released_ranges()
        for index, (start, stop) in enumerate(self._free_ranges):
            if stop - start >= size:
                self._free_ranges[index : index + 1] = [(start + size, stop)] if stop - start > size else []
                return start
        self._end += size
        return self._end - size

    def _merge_released_ranges(self) -> None:
        released = [self._released_ranges.popleft() for _ in range(len(self._released_ranges))]
        merged: list[tuple[int, int]] = []
        for start, stop in sorted(self._free_ranges + released):
            if merged and merged[-1][1] == start:
                merged[-1] = (merged[-1][0], stop)
            else:
                merged.append((start, stop))
        if merged[-1][1] == self._end:
            self._end = merged.pop()[0]
        self._free_ranges = merged
