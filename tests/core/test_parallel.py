import threading

import polars as pl
import pytest
from threadpoolctl import threadpool_info

from polars_dm.core import parallel
from polars_dm.core.parallel import get_available_thread_count, limit_blas_threads, parallel_map


@pytest.fixture(autouse=True)
def use_two_threads(monkeypatch):
    monkeypatch.setattr(parallel, "get_thread_count", lambda: 2)


def test_results_keep_their_order_and_nested_calls_are_serial():
    assert parallel_map(lambda item: (item, get_available_thread_count()), range(50)) == [
        (item, 1) for item in range(50)
    ]
    assert get_available_thread_count() == 2


def test_the_first_failing_item_gives_the_error():
    both_started = threading.Barrier(2, timeout=60)

    def raise_error(item):
        both_started.wait()
        raise ValueError(item)

    with pytest.raises(ValueError, match="0"):
        parallel_map(raise_error, range(10))


def test_a_polars_worker_shares_only_tasks_that_do_not_call_polars():
    counts = set()

    def record_thread_counts(values):
        if threading.current_thread() is not threading.main_thread():
            counts.add((get_available_thread_count(), get_available_thread_count(calls_polars=False)))
        return values

    pl.DataFrame({"x": range(4)}).select(pl.col("x").map_batches(record_thread_counts, pl.Int64).over("x"))
    assert counts == {(1, 2)}


def get_blas_thread_counts():
    return [library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"]


def test_overlapping_blas_limits_restore_the_thread_counts():
    before, first, second = get_blas_thread_counts(), limit_blas_threads(), limit_blas_threads()
    first.__enter__(), second.__enter__()
    first.__exit__(None, None, None)
    during = get_blas_thread_counts()
    second.__exit__(None, None, None)
    assert 1 in during and get_blas_thread_counts() == before
