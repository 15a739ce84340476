"""Fault injection for files and disks."""

import json
from contextlib import contextmanager

import pytest

from polars_dm.core.model_file import compute_checksum


@contextmanager
def simulate_full_disk():
    """Make writes beyond the first 100 bytes of a file fail, as on a full disk."""
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def dump_with_checksum(document):
    """The text of an edited model file, with a checksum that lets it reach the structural checks."""
    return json.dumps(document | {"sha256": compute_checksum(document["content"])})


def corrupt_pages(path):
    """Overwrite a Parquet file's data and keep its footer, so that it fails only when it is read."""
    data = path.read_bytes()
    footer = int.from_bytes(data[-8:-4], "little") + 8
    path.write_bytes(data[:4] + b"\xff" * (len(data) - footer - 4) + data[-footer:])
