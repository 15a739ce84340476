import os
import signal

import pytest
from distributed import wait

import polars_dm as pdm
from polars_dm.interop.cluster import ClusterPartitionSet
from tests.interop.test_dask import client  # noqa: F401
from tests.models.ensemble.test_training import ROWS, fit_model, serialize_model


@pytest.fixture
def shards(client, tmp_path):  # noqa: F811
    for index, partition in enumerate([ROWS[:0], ROWS[:7], ROWS[7:]]):
        partition.write_parquet(tmp_path / f"{index}.parquet")
    return pdm.Shards(tmp_path / "*.parquet", client)


def test_a_forest_equals_the_local_one(shards, tmp_path):
    actual, expected = (fit_model("forest", source, max_depth=4) for source in (shards, ROWS))
    assert serialize_model(actual, tmp_path) == serialize_model(expected, tmp_path)


def test_boosting_equals_the_local_model_when_a_worker_is_killed(shards, client, tmp_path, monkeypatch):  # noqa: F811
    passes, bind_to_file = [], ClusterPartitionSet._bind_to_file

    def kill_during_training(partitions, task):
        passes.append(task)
        if len(passes) == 15:
            wait(partitions._futures)
            [[holder, *_]] = client.who_has(partitions._futures[-1:]).values()
            os.kill(client.run(os.getpid)[holder], signal.SIGKILL)
        return bind_to_file(partitions, task)

    expected = serialize_model(fit_model("binary", ROWS, validation=ROWS), tmp_path)
    monkeypatch.setattr(ClusterPartitionSet, "_bind_to_file", kill_during_training)
    assert serialize_model(fit_model("binary", shards, validation=shards), tmp_path) == expected
    assert len(passes) > 15
