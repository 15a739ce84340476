import json
import os
import signal
import stat
import subprocess
import sys

import polars as pl
import pytest

import polars_dm as pdm
from polars_dm.core.file_io import write_atomically
from tests.faults import dump_with_checksum, simulate_full_disk

TRAIN = pl.DataFrame({"x": [1.0, 2.0, 3.0, 4.0, None, 6.0], "y": list("abbaab")})


@pytest.fixture
def tree():
    return TRAIN.dm.tree_fit("y", algorithm="cart")


@pytest.fixture
def path(tmp_path, tree):
    tree.save(tmp_path / "model.json")
    return tmp_path / "model.json"


def test_file_is_strict_json_that_survives_reformatting(path, tree):
    document = json.loads(path.read_text(), parse_constant=pytest.fail)
    assert (document["format_version"], document["library_version"]) == (2, pdm.__version__)
    assert document["content"]["n_rows"] == 6
    path.write_text(json.dumps(document, indent=2, sort_keys=True))
    assert str(pdm.load(path)) == str(tree)


def test_a_process_killed_while_writing_leaves_the_old_file(path):
    before = path.read_bytes()
    # The kernel kills the process once it has written 100 bytes of the new file.
    script = """
import resource, signal, sys, polars as pl, polars_dm as pdm
fitted = pdm.Recipe().impute("x", "mean").fit(pl.DataFrame({"x": [1.0]}))
sys.dont_write_bytecode = True
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
fitted.save(sys.argv[1])
"""
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == -signal.SIGXFSZ
    assert path.read_bytes() == before
    assert [temporary_path.stat().st_size for temporary_path in path.parent.glob(".*.tmp")] == [100]


def test_a_full_disk_leaves_the_old_file_and_no_temporary_file(path, tree):
    before = path.read_bytes()
    with simulate_full_disk(), pytest.raises(pdm.StorageError, match=r"save: cannot write .*free space"):
        tree.save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_saving_keeps_permissions_and_follows_links(path):
    path.chmod(0o640)
    link = path.with_name("current.json")
    link.symlink_to(path)
    pdm.Recipe().fit(TRAIN).save(link)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o640
    assert isinstance(pdm.load(path), pdm.Pipeline)


def get_permissions(status):
    return status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode)


@pytest.mark.parametrize("mode", [0o640, 0o400, 0o666])
def test_owner_and_mode_are_kept_from_the_first_byte(path, mode):
    if os.geteuid() == 0:
        os.chown(path, 1234, 5678)
    path.chmod(mode)
    expected = get_permissions(path.stat())
    with write_atomically("save", path) as file:
        assert get_permissions(os.fstat(file.fileno())) == expected
        file.write(b"new")
    assert (get_permissions(path.stat()), path.read_bytes()) == (expected, b"new")


def test_a_new_file_follows_the_umask(path):
    path.with_name("plain").touch()
    assert get_permissions(path.stat()) == get_permissions(path.with_name("plain").stat())


def test_the_file_is_synced_before_the_rename_and_its_directory_after(tmp_path, tree, monkeypatch):
    path, calls = tmp_path / "new.json", []
    monkeypatch.setattr(os, "fsync", lambda descriptor: calls.append((os.fstat(descriptor).st_ino, path.exists())))
    tree.save(path)
    assert calls == [(path.stat().st_ino, False), (tmp_path.stat().st_ino, True)]


def test_a_special_file_is_not_replaced(tmp_path, tree):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(pdm.StorageError, match="not a regular file"):
        tree.save(tmp_path / "pipe")
    assert (tmp_path / "pipe").is_fifo()


def test_invalid_paths_raise(tmp_path, tree):
    for call in (tree.save, pdm.load):
        for path in (tmp_path / "absent" / "model.json", tmp_path):
            with pytest.raises(pdm.StorageError, match="cannot"):
                call(path)
        with pytest.raises(pdm.OptionError, match="path must be"):
            call(None)


def test_every_truncation_raises(path):
    content = path.read_bytes()
    for size in range(0, len(content), 37):
        path.write_bytes(content[:size])
        with pytest.raises(pdm.ModelFileError, match="truncated"):
            pdm.load(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text.replace('"n_rows":6', '"n_rows":7'), "edited or corrupted"),
        (lambda text: text.replace('"format_version":2', '"format_version":3'), "Upgrade polars_dm"),
        (lambda text: '{"a": 1}', "did not write it"),
        (lambda text: "[" * 100_000, "not a valid model file"),
    ],
)
def test_edited_file_raises(path, change, message):
    path.write_text(change(path.read_text()))
    with pytest.raises(pdm.ModelFileError, match=message):
        pdm.load(path)


def test_cyclic_tree_raises(path):
    document = json.loads(path.read_text())
    [nodes] = [value for value in document["content"].values() if isinstance(value, dict) and "branches" in value]
    nodes["branches"]["values"].sort()
    path.write_text(dump_with_checksum(document))
    with pytest.raises(pdm.ModelFileError, match="cycle"):
        pdm.load(path)
