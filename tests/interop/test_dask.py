import operator
import os
import signal

import numpy as np
import polars as pl
import pytest
from distributed import Client, LocalCluster, wait
from polars.testing import assert_frame_equal

import polars_dm as pdm
from polars_dm.core.source import as_source
from polars_dm.interop.cluster import ClusterPartitionSet
from tests.contract.test_steps import CASES
from tests.faults import corrupt_pages
from tests.workflow.evaluation.test_evaluator import make_frame

ROWS = make_frame(3000).with_columns(pl.col("z").round(1).replace(0, None), pl.col("y").cast(pl.Categorical))


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    local_directory = tmp_path_factory.mktemp("workers")
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, local_directory=local_directory, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture
def files(tmp_path):
    paths = [tmp_path / "in" / f"day={index}" / "part.parquet" for index in range(4)]
    for path, partition in zip(paths, [ROWS[:0], ROWS[:7], ROWS[7:1000], ROWS[1000:]], strict=True):
        partition.write_parquet(path, mkdir=True)
    return paths


@pytest.fixture
def shards(files, client):
    return pdm.Shards(files, client)


@pytest.mark.parametrize(
    "options",
    [
        {"target": "y", "exclude": "amount"},
        {"target": "y", "exclude": "amount", "algorithm": "cart", "max_depth": 4},
        {"target": "y", "exclude": "amount", "algorithm": "c45", "max_depth": 3},
        {"target": "amount", "task": "regress", "max_depth": 3},
    ],
)
def test_tree_equals_the_single_machine_tree(shards, options):
    assert_frame_equal(pdm.dm(shards).tree_fit(**options).nodes(), ROWS.dm.tree_fit(**options).nodes())
    assert shards.bytes_received > 0


def test_exact_values_stay_on_the_workers(client, tmp_path):
    x, noise = np.random.default_rng(0).normal(size=(2, 200_000))
    rows = pl.DataFrame({"x": x, "y": x + 3 * noise > 0})
    for index in range(2):
        rows[index::2].write_parquet(tmp_path / f"{index}.parquet")
    shards, options = pdm.Shards(tmp_path / "*.parquet", client), {"algorithm": "cart", "max_depth": 3}
    assert_frame_equal(pdm.dm(shards).tree_fit("y", **options).nodes(), rows.dm.tree_fit("y", **options).nodes())
    assert shards.bytes_received < 2 * rows.height


def test_tree_is_the_same_when_a_worker_is_killed(shards, client, monkeypatch):
    passes, results = [], ClusterPartitionSet._bind_to_file

    def kill_before_the_third_pass(partitions, operation):
        passes.append(operation)
        if len(passes) == 3:
            wait(partitions._futures)
            [[holder, *_]] = client.who_has(partitions._futures[-1:]).values()
            os.kill(client.run(os.getpid)[holder], signal.SIGKILL)
        return results(partitions, operation)

    monkeypatch.setattr(ClusterPartitionSet, "_bind_to_file", kill_before_the_third_pass)
    options = {"exclude": "amount", "algorithm": "cart", "max_depth": 5}
    assert_frame_equal(pdm.dm(shards).tree_fit("y", **options).nodes(), ROWS.dm.tree_fit("y", **options).nodes())
    assert len(passes) > 3
    client.wait_for_workers(2)


@pytest.mark.parametrize(
    "recipe",
    [
        pdm.Recipe().impute("z", "median").impute("region", "mode").entropy_split("x", "y").bayes_fit("y"),
        pdm.Recipe().impute_class_mean("z", "y").bin_equal_depth("x", 4).bin_equal_width("z", 3).bayes_fit("y"),
        pdm.Recipe().impute("z", "mean", by="region").normalize("x", "zscore").linear_fit("amount", task="regress"),
    ],
)
def test_pipelines_and_evaluation_equal_the_single_machine(shards, recipe):
    actual, expected = recipe.fit(shards), recipe.fit(ROWS)
    assert_frame_equal(actual.summary().drop("value"), expected.summary().drop("value"))
    assert_frame_equal(
        pdm.dm(shards).evaluate(actual, by="region").by_group(),
        ROWS.dm.evaluate(expected, by="region").by_group(),
    )
    assert_frame_equal(pdm.dm(shards).drift(actual, by="region"), ROWS.dm.drift(expected, by="region"))


def test_scoring_writes_one_file_for_each_input(files, client, tmp_path):
    model = ROWS.dm.bayes_fit("y")
    shards = pdm.Shards(
        tmp_path / "in/*/*.parquet", client, prepare=lambda partition: partition.filter(pl.col("x") > 0)
    )
    written = pdm.dm(shards).predict(model, proba=True).sink_parquet(tmp_path / "out")
    assert written == [tmp_path / "out" / path.relative_to(tmp_path / "in") for path in files]
    assert_frame_equal(pl.read_parquet(written), ROWS.filter(pl.col("x") > 0).dm.predict(model, proba=True))
    with pytest.raises(pdm.OptionError, match="holds the input files"):
        shards.sink_parquet(tmp_path / "in")


def test_a_corrupt_file_is_named_and_its_old_output_stays(shards, files, tmp_path):
    written = shards.sink_parquet(tmp_path / "out")
    corrupt_pages(files[3])
    for operation in (lambda: shards.sink_parquet(tmp_path / "out"), lambda: pdm.dm(shards).tree_fit("y")):
        with pytest.raises(pdm.SourceError, match=r"day=3/part\.parquet' could not be read"):
            operation()
    assert_frame_equal(pl.read_parquet(written), ROWS)
    assert list(written[3].parent.iterdir()) == [written[3]]


@pytest.mark.parametrize("fan_in", [2, 8])
def test_cached_partitions_keep_their_order_and_merge_on_the_workers(shards, monkeypatch, fan_in):
    monkeypatch.setattr("polars_dm.interop.cluster.MERGE_FAN_IN", fan_in)
    with as_source("test", shards).cache_partitions(
        lambda batch, store: store.store_array(batch["x"].to_numpy()), 10**6, 400
    ) as partitions:
        assert not partitions.is_local
        assert np.array_equal(np.concatenate(list(partitions.map(lambda handle: handle.open()))), ROWS["x"])
        assert list(partitions.map_partitions(lambda handle, index, store: index).map(int)) == list(range(9))
        before = shards.bytes_received
        assert partitions.map_reduce(lambda handle: np.ones(10_000), operator.add)[0] == 9
        assert shards.bytes_received - before == pytest.approx(80_000, rel=0.01)
        indices = partitions.map_partitions(lambda handle, index, store: [index])
        assert indices.map_reduce(list, operator.iadd) == list(range(9))


def test_schemas_must_agree_after_prepare(files, client):
    ROWS.select(reversed(ROWS.columns)).cast({"x": pl.Float32}).write_parquet(files[2])
    with pytest.raises(pdm.SourceError, match=r"'x' is Float64 in .*day=0.* but Float32 in .*day=2.*prepare="):
        pdm.Shards(files, client)
    assert pdm.Shards(files, client, lambda partition: partition.cast({"x": pl.Float64})).schema == ROWS.schema


def test_a_closed_client_is_a_source_error(files, client):
    with Client(client.scheduler.address, set_as_default=False) as second:
        shards = pdm.Shards(files, second)
    with pytest.raises(pdm.SourceError, match="client is closed"):
        pdm.dm(shards).bayes_fit("y")


def test_invalid_arguments_raise(files, client, tmp_path):
    for arguments, message in [
        ((tmp_path / "*.nothing", client), "a pattern that matches"),
        ((tmp_path, client), "a pattern that matches"),
        (([*files, files[0]], client), "listed twice"),
        (([*files, tmp_path / "absent.parquet"], client), "absent.parquet' could not be read"),
        ((files, "tcp://scheduler"), "distributed.Client"),
        ((files, client, pl.LazyFrame.collect), "must be a LazyFrame"),
    ]:
        with pytest.raises(pdm.DmError, match=f"Shards: .*{message}"):
            pdm.Shards(*arguments)


@pytest.mark.parametrize(
    "operation",
    [
        lambda dm: dm.knn_fit("y"),
        lambda dm: dm.train_test_split(),
        lambda dm: dm.cross_validate(pdm.Recipe().bayes_fit("y")),
        lambda dm: dm.balance_classes("y"),
        lambda dm: dm.sample(10),
    ],
)
def test_non_mergeable_operation_raises(shards, operation):
    with pytest.raises(pdm.OptionError, match="cannot run on Shards"):
        operation(pdm.dm(shards))


FIRST_CASE_BY_STEP = {case.name.split("-")[0]: case for case in reversed(CASES)}


@pytest.mark.parametrize("case", FIRST_CASE_BY_STEP.values(), ids=FIRST_CASE_BY_STEP)
def test_every_step_equals_the_single_machine_or_raises(case, client, tmp_path):
    for index, partition in enumerate(case.frame.iter_slices(case.frame.height // 2 + 1)):
        partition.write_parquet(tmp_path / f"{index}.parquet")
    shards = pdm.Shards(tmp_path / "*.parquet", client)
    try:
        result = case.call(pdm.dm(shards), str)
    except pdm.OptionError as error:
        assert "Shards" in str(error) and (case.depends_on_row_order or not case.supports_partitions)
        return
    actual, expected = as_source("test", result).aggregate(lambda partition: partition), case.call(case.frame.dm, str)
    if case.is_cross_fitted:
        # Folds follow the row index within each file, so only the encoding of new data is the same.
        assert (actual.schema, actual.height) == (expected.schema, expected.height)
        recipe = case.call(pdm.Recipe(), str)
        actual, expected = (recipe.fit(data).transform(case.frame) for data in (shards, case.frame))
    assert_frame_equal(actual, expected)


def test_concurrent_large_closures_stay_distinct(shards):
    with as_source("test", shards).cache_partitions(lambda rows, _: 0, 10_000, 10_000) as partitions:
        tables = [np.full(50_000, index) for index in range(3)]
        derived = [partitions.map_partitions(lambda *_, table=table: table[0]) for table in tables]
        assert [set(partition_set.map(int)) for partition_set in derived] == [{0}, {1}, {2}]
