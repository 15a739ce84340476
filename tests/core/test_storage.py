import resource
import signal
import subprocess
import sys

import numpy as np
import pytest

from polars_dm.core.storage import DiskArrayStore
from tests.support import list_open_files, needs_procfs


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with DiskArrayStore("test") as store:
        yield store


def test_sigkill_leaves_no_file(tmp_path):
    script = """
import signal, sys, tempfile, numpy as np, polars as pl
from polars_dm.core.storage import DiskArrayStore
tempfile.tempdir = sys.argv[1]
with DiskArrayStore("test") as store:
    array, rows = store.store_array(np.arange(5)), store.store_frame(pl.DataFrame({"x": range(5)}))
    assert array.open().tolist() == rows.collect()["x"].to_list() == [0, 1, 2, 3, 4]
    signal.raise_signal(signal.SIGKILL)
"""
    assert subprocess.run([sys.executable, "-c", script, tmp_path]).returncode == -signal.SIGKILL
    assert not list(tmp_path.iterdir())


def test_thousands_of_open_arrays_stay_under_the_open_file_limit(store):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        arrays = [store.store_array(np.full(3, index)).open() for index in range(3000)]
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert [array[2] for array in arrays] == list(range(3000))


def test_writes_to_an_open_array_persist(store):
    handle = store.store_array(np.zeros(4))
    handle.open()[1] = 7
    assert handle.open().tolist() == [0, 7, 0, 0]


@needs_procfs
def test_released_space_is_reused_and_live_arrays_are_unchanged(store, tmp_path):
    rng, live = np.random.default_rng(0), {}
    for index in range(1000):
        # Only a view is referenced, so its extent must outlive the `ArrayHandle`.
        live[rng.integers(10)] = index, store.store_array(np.full(rng.integers(2, 10_000), index)).open()[1:]
        assert all((array == expected).all() for expected, array in live.values())
    [descriptor] = list_open_files(tmp_path)
    assert descriptor.stat().st_size < 2 * 11 * 80_000
    store.__exit__()
    assert not list_open_files(tmp_path)
