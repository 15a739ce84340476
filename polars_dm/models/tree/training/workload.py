"""Dividing kernel work into parallel tasks. Work is measured in elementary operations."""

from itertools import pairwise

import numpy as np

from polars_dm.core.arrays import compute_offsets
from polars_dm.core.parallel import get_available_thread_count
from polars_dm.models.tree.kernels.dtypes import Array

MIN_TASK_WORK = 2**17
"""A smaller task does not amortize its dispatch to a thread."""
MAX_TASK_WORK = 2**26
"""A larger kernel call would delay `KeyboardInterrupt`."""


def choose_task_size(total_work: float) -> int:
    thread_count = get_available_thread_count()
    if thread_count == 1:
        return MAX_TASK_WORK
    return int(min(max(total_work / (4 * thread_count), MIN_TASK_WORK), MAX_TASK_WORK))


def balance_workload(work: Array, max_task_work: int = MAX_TASK_WORK) -> list[slice]:
    """Divide items into consecutive slices with similar sums of `work`."""
    offsets = compute_offsets(work)
    task_size = min(choose_task_size(offsets[-1]), max_task_work)
    if offsets[-1] <= max(task_size, 2 * MIN_TASK_WORK):
        return [slice(0, len(work))] if len(work) else []
    starts = np.flatnonzero(np.diff(offsets[:-1] // task_size, prepend=-1))
    return [slice(start, stop) for start, stop in pairwise([*starts.tolist(), len(work)])]


def estimate_refinement_work(scanned_counts: Array, gathered_counts: Array) -> Array:
    """The work of scanning samples' bin indices, then gathering and sorting the keys of some of them."""
    return 2 * scanned_counts + 30 * gathered_counts
