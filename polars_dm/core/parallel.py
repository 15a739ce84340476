"""Running work that releases the GIL on as many threads as Polars uses.

Polars runs Python callbacks on its workers. If they all block on threads that run Polars queries, those
queries never get a worker. Two rules prevent that deadlock:

- On a Polars worker, tasks that may call Polars run serially.
- No caller waits for a task that has not started, because the pool's threads may be waiting on Polars.

A worker that waits for a nested query runs other callbacks meanwhile, so hold no lock while Polars runs,
and collect with `choose_engine`.
"""

import functools
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from typing import Literal

import polars as pl
lazy from threadpoolctl import ThreadpoolController

type Engine = Literal["auto", "streaming", "in-memory"]
type ThreadRole = Literal["task", "io_source"]

_MAX_STREAMING_STACK_DEPTH = 200


class _ThreadState(threading.local):
    role: ThreadRole | None = None


_state = _ThreadState()
_blas_lock, _blas_limit, _blas_user_count = threading.Lock(), ExitStack(), 0


@contextmanager
def set_thread_role(role: ThreadRole) -> Iterator[None]:
    """Mark this thread as running a task of `parallel_map`, or a Polars IO source, which occupies no worker."""
    previous_role, _state.role = _state.role, role
    try:
        yield
    finally:
        _state.role = previous_role


def is_polars_worker() -> bool:
    """Whether blocking may starve Polars. Any thread that Python did not start is assumed to be a worker."""
    return _state.role != "io_source" and isinstance(threading.current_thread(), threading._DummyThread)


def choose_engine(preferred: Engine = "auto") -> Engine:
    """The engine for an internal query: `preferred`, or "in-memory" on a Polars worker with a deep stack.

    A worker that waits for the streaming engine starts the next group's callback on top of the current one.
    With hundreds of groups that overflows its stack. The in-memory engine runs the query on the worker.
    """
    try:
        sys._getframe(_MAX_STREAMING_STACK_DEPTH)
    except ValueError:
        return preferred
    return "in-memory" if is_polars_worker() else preferred


def get_thread_count() -> int:
    return pl.thread_pool_size()


def get_available_thread_count(*, calls_polars: bool = True) -> int:
    """How many threads `parallel_map` would use. Nested calls stay on their thread."""
    return 1 if _state.role == "task" or (calls_polars and is_polars_worker()) else get_thread_count()


@functools.cache
def _get_thread_pool(process_id: int) -> ThreadPoolExecutor:
    """One pool per process: a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(get_thread_count(), thread_name_prefix="polars_dm")


def parallel_map[T, R](task: Callable[[T], R], items: Iterable[T], *, calls_polars: bool = True) -> list[R]:
    """Map `task` over `items`. An error or Ctrl-C drops the items not yet started, so keep each one short.

    Pass `calls_polars=False` if `task` never calls Polars: it then runs in parallel in a callback too.
    """
    items = list(items)
    if len(items) < 2 or get_available_thread_count(calls_polars=calls_polars) == 1:
        return [task(item) for item in items]
    pending = deque(enumerate(items))
    results: dict[int, R] = {}
    errors: dict[int, BaseException] = {}

    def run_pending_tasks() -> None:
        with set_thread_role("task"):
            while not errors:
                try:
                    index, item = pending.popleft()
                except IndexError:
                    return
                try:
                    results[index] = task(item)
                except BaseException as error:
                    errors[index] = error

    futures = []
    try:
        for _ in range(min(get_thread_count(), len(items)) - 1):
            futures.append(_get_thread_pool(os.getpid()).submit(run_pending_tasks))
        run_pending_tasks()
        wait([future for future in futures if not future.cancel()])
    except BaseException:
        # A task that outlived the call would keep Polars in its interrupted state.
        pending.clear()
        wait([future for future in futures if not future.cancel()])
        raise
    if errors:
        # An interrupt takes precedence; otherwise raise the error that a serial run would.
        raise errors[min(errors, key=lambda index: (isinstance(errors[index], Exception), index))]
    return [results[index] for index in range(len(items))]


def check_interrupt() -> None:
    """Run a trivial query: inside a query, Polars defers Ctrl-C until it next executes one."""
    pl.LazyFrame({"x": [0]}).select(pl.col("x") + 1).collect(engine="in-memory")


def split_range(total: int, size: int) -> list[tuple[int, int]]:
    """Split `range(total)` into (start, stop) chunks of at most `size` elements."""
    return [(start, min(start + size, total)) for start in range(0, total, size)]


@functools.cache
def _get_threadpool_controller() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread. The limit is process-wide, so overlapping blocks are reference-counted."""
    global _blas_user_count
    with _blas_lock:
        if not _blas_user_count:
            _blas_limit.enter_context(_get_threadpool_controller().limit(limits=1, user_api="blas"))
        _blas_user_count += 1
    try:
        yield
    finally:
        with _blas_lock:
            _blas_user_count -= 1
            if not _blas_user_count:
                _blas_limit.close()
