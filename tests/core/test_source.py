import operator

import numpy as np
import polars as pl
import pyarrow.dataset
import pytest
from polars.testing import assert_frame_equal

import polars_dm as pdm
from polars_dm.core.source import FrameSource
from polars_dm.core.storage import DiskArrayStore
from tests.faults import corrupt_pages, simulate_full_disk
from tests.support import PartitionedSource, list_open_files, needs_procfs, track_reads

ROWS = pl.DataFrame({"x": np.arange(1000.0), "k": ["a", "b", None, "a"] * 250, "y": [0] * 400 + [1] * 600})


@pytest.fixture
def spill_directory(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    return tmp_path


def store_x(batch, store):
    return store.store_array(batch["x"].to_numpy())


def test_sums_merge_across_partitions():
    keys, sums = {"k": pl.col("k")}, {"x": pl.col("x").sum()}
    expected = ROWS.group_by("k").agg(**sums)
    assert_frame_equal(PartitionedSource(ROWS).sum_by(keys, sums), expected, check_row_order=False)
    assert PartitionedSource(ROWS).sum_by({}, sums).item() == ROWS["x"].sum()


@needs_procfs
@pytest.mark.parametrize(("memory_rows", "partition_count"), [(1000, 1), (999, 4)])
def test_cached_partitions_spill_only_above_the_limit(spill_directory, memory_rows, partition_count):
    with FrameSource(ROWS.lazy()).cache_partitions(store_x, memory_rows, 300) as partitions:
        assert np.array_equal(np.concatenate(list(partitions.map(lambda handle: handle.open()))), ROWS["x"])
        assert partitions.map_partitions(lambda handle, index, store: [index]).map_reduce(list, operator.add) == list(
            range(partition_count)
        )
        assert len(list_open_files(spill_directory)) == (partition_count > 1)
    assert not list(spill_directory.iterdir())


@pytest.mark.parametrize("error", [KeyboardInterrupt, ValueError])
def test_temporary_files_are_deleted_on_error(spill_directory, error):
    with pytest.raises(error), FrameSource(ROWS.lazy()).cache_partitions(store_x, 1, 300):
        raise error
    assert not list(spill_directory.iterdir())


def test_a_full_disk_is_a_storage_error(spill_directory, monkeypatch):
    monkeypatch.setattr("polars_dm.core.storage.MEMORY_LIMIT_BYTES", 1)
    expected_error = pytest.raises(pdm.StorageError, match=r"cannot write temporary files.*TMPDIR")
    with simulate_full_disk(), expected_error, FrameSource(ROWS.lazy()).cache_partitions(store_x, 1, 300):
        pass
    with simulate_full_disk(), pytest.raises(pdm.StorageError, match="TMPDIR"):
        ROWS.lazy().dm.cross_validate(pdm.Recipe().bayes_fit("y"))
    assert not list(spill_directory.iterdir())


@pytest.mark.parametrize(
    "corrupt",
    [corrupt_pages, lambda path: path.write_bytes(path.read_bytes()[:-20]), lambda path: path.unlink()],
)
@pytest.mark.parametrize(
    "operation",
    [
        lambda frame: frame.dm.tree_fit("y"),
        lambda frame: frame.dm.tree_fit("y", engine="lazy"),
        lambda frame: frame.dm.bayes_fit("y"),
        lambda frame: frame.dm.knn_fit("y"),
        lambda frame: frame.dm.linear_fit("y"),
        lambda frame: frame.dm.kmeans_fit("x", 2),
        lambda frame: frame.dm.one_hot("k"),
        lambda frame: pdm.Recipe().impute("x", "median").fit(frame),
        lambda frame: frame.dm.evaluate(ROWS.dm.bayes_fit("y")),
        lambda frame: frame.dm.cross_validate(pdm.Recipe().bayes_fit("y")),
    ],
)
def test_corrupt_parquet_is_a_source_error(tmp_path, corrupt, operation):
    ROWS.write_parquet(tmp_path / "rows.parquet")
    corrupt(tmp_path / "rows.parquet")
    with pytest.raises(pdm.SourceError, match="the input could not be read"):
        operation(pl.scan_parquet(tmp_path / "rows.parquet"))


@pytest.mark.parametrize(
    ("convert", "expected_type"),
    [
        (lambda table: table, pl.DataFrame),
        (lambda table: table.to_batches()[0], pl.DataFrame),
        (lambda table: table.to_reader(), pl.DataFrame),
        (lambda table: table.to_pandas(), pl.DataFrame),
        (pyarrow.dataset.dataset, pl.LazyFrame),
    ],
)
def test_arrow_inputs_equal_the_frame(convert, expected_type):
    recipe = pdm.Recipe().impute("k", "mode").tree_fit("y")
    table = ROWS.to_arrow()
    pipeline = recipe.fit(convert(table))
    predictions = pdm.dm(convert(table)).predict(pipeline, proba=True)
    assert type(predictions) is expected_type
    assert_frame_equal(predictions.lazy().collect(), ROWS.dm.predict(recipe.fit(ROWS), proba=True))


@pytest.mark.parametrize("data", [[1, 2], "rows.parquet", ROWS["x"]])
def test_non_tabular_input_raises(data):
    with pytest.raises(pdm.DtypeError, match="expected a Polars DataFrame"):
        pdm.dm(data)


@pytest.mark.parametrize("array", [np.ones(3, "u1,f8"), np.eye(3, dtype=bool), np.arange(6.0).reshape(2, 3).T])
def test_any_array_round_trips_through_disk(array):
    with DiskArrayStore("test") as store:
        assert np.array_equal(store.store_array(array).open(), array)


@pytest.mark.parametrize(
    ("build_source", "known_row_count"),
    [
        (FrameSource, 1000),
        (lambda rows: FrameSource(rows.lazy()), None),
        (PartitionedSource, None),
    ],
)
def test_every_kind_of_source_gives_the_same_results(build_source, known_row_count):
    source = build_source(ROWS)
    assert (source.known_row_count, source.count_rows()) == (known_row_count, 1000)
    assert_frame_equal(source.select_columns(["y", "x"]).aggregate(lambda rows: rows), ROWS["y", "x"])
    queries = [lambda rows, limit=limit: rows.select((pl.col("x") < limit).sum()) for limit in range(70)]
    assert [counts["x"].sum() for counts in source.aggregate_all(queries)] == list(range(70))


@pytest.mark.parametrize("frame", [ROWS, ROWS.lazy()], ids=["eager", "lazy"])
def test_report_has_the_type_of_the_input(frame):
    report = FrameSource(frame).build_report([lambda rows: rows.select("y").sum()] * 2, pl.concat)
    assert type(report) is type(frame)
    assert report.lazy().collect()["y"].to_list() == [600, 600]


def test_materialized_source_runs_its_query_once():
    frame, reads = track_reads(ROWS)
    source = FrameSource(frame).materialize()
    assert (source.count_rows(), source.aggregate(lambda rows: rows).height, len(reads)) == (1000, 1000, 1)


def test_require_local_raises_only_for_a_remote_source():
    FrameSource(ROWS.lazy()).require_local()
    with pytest.raises(pdm.OptionError, match="kmeans_fit: "):
        PartitionedSource(ROWS).with_operation("kmeans_fit").require_local()
