"""Training from a LazyFrame that does not fit `memory_limit`."""

import sys
import tempfile

import numpy as np
import polars as pl
import pytest

from polars_dm.core import progress
from polars_dm.core.storage import ArrayStore
from polars_dm.models.tree.training import grower
from polars_dm.models.tree.training.ingestion import BatchEncoder
from polars_dm.models.weights import WeightColumns
from tests.models.tree.random_tables import assert_same_tree, make_random_table
from tests.support import list_open_files, needs_procfs, track_reads

LOW_MEMORY_OPTIONS = {"algorithm": "cart", "max_depth": 4, "memory_limit": "300KB"}


@pytest.fixture
def temporary_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path


def test_the_source_is_read_once_and_only_in_the_needed_columns():
    source, reads = track_reads(make_random_table(0, 3000))
    source.dm.tree_fit("y", ["real", "level"], **LOW_MEMORY_OPTIONS)
    assert [sorted(columns) for columns in reads] == [["level", "real", "y"]]


def test_sorted_batches_with_their_own_levels_and_classes_give_one_tree():
    frame = make_random_table(1, 4000).with_columns(name=pl.format("n{}", pl.col("day").cast(pl.Int32) // 2))
    frame = frame.sort("y", "level", "real")
    options = LOW_MEMORY_OPTIONS | {"max_depth": None}
    assert_same_tree(frame.dm.tree_fit("y", **options), frame.lazy().dm.tree_fit("y", **options))


@pytest.mark.parametrize("interruption", [None, KeyboardInterrupt, RuntimeError])
@needs_procfs
def test_temporary_files_are_deleted(interruption, temporary_directory, monkeypatch):
    split_frontier, files = grower.TreeGrower._split_frontier, []

    def record_files(self, frontier):
        files.extend(list_open_files(temporary_directory))
        if interruption:
            raise interruption
        return split_frontier(self, frontier)

    monkeypatch.setattr(grower.TreeGrower, "_split_frontier", record_files)
    if interruption:
        with pytest.raises(interruption):
            make_random_table(0, 3000).lazy().dm.tree_fit("y", **LOW_MEMORY_OPTIONS)
    else:
        make_random_table(0, 3000).lazy().dm.tree_fit("y", **LOW_MEMORY_OPTIONS)
    assert files
    assert not list(temporary_directory.iterdir())


def test_a_batch_that_differs_when_read_again_is_an_error():
    frame = make_random_table(0, 50)
    tree = frame.dm.tree_fit("y")
    fields = [feature.field for feature in tree.inputs]
    encoder = BatchEncoder("tree_fit", fields, [], tree.output.field, WeightColumns(), "classify", computes_digest=True)
    digest = encoder.encode_batch(frame, ArrayStore()).load_statistics().digests[0]
    assert encoder.encode_batch(frame.rechunk(), ArrayStore()).load_statistics().digests[0] == digest
    renamed = frame.with_columns(pl.col("level").replace("v4", "v5"))
    for changed in (frame.reverse(), renamed, frame.with_columns(y=np.roll(frame["y"], 1))):
        assert encoder.encode_batch(changed, ArrayStore()).load_statistics().digests[0] != digest


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_shows_only_on_a_terminal(is_terminal, monkeypatch, capsys):
    monkeypatch.setattr(progress, "DISPLAY_DELAY_SECONDS", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    make_random_table(0, 3000).lazy().dm.tree_fit("y", **LOW_MEMORY_OPTIONS)
    assert ("tree_fit" in capsys.readouterr().err) == is_terminal
