"""The input and output paths of `Shards`. A local file is an absolute path, whatever named it."""

import glob
import os
import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from polars_dm.core.errors import OptionError, translate_query_errors
from polars_dm.core.file_io import FilePath
from polars_dm.core.polars_compat import expand_glob
from polars_dm.core.validation import raise_invalid_option

# Polars reads "#" and "?" in a file URL as part of the path, so `urlsplit` would name another file.
_FILE_URL = re.compile(r"file:(?://(?:localhost)?)?+(?=/)(?:/(?=[A-Za-z]:))?(.*)", re.DOTALL)
_EXPECTED_FILES = 'Parquet files, or a pattern that matches some, such as "data/*.parquet"'


def list_input_files(files: FilePath | Iterable[FilePath], storage_options: dict[str, Any] | None) -> list[str]:
    """Expand `files` to absolute paths and remote URLs, since workers have other working directories."""
    is_single = isinstance(files, str | os.PathLike)
    entries: list[Any] = list(files) if isinstance(files, Iterable) and not is_single else [files]
    if not entries or not all(isinstance(entry, str | os.PathLike) for entry in entries):
        raise_invalid_option("Shards", "files", files, _EXPECTED_FILES)
    paths: list[str] = []
    for entry in map(os.fspath, entries):
        matches = _expand_entry(entry, storage_options)
        if (is_single and not matches) or any(map(os.path.isdir, matches)):
            raise_invalid_option("Shards", "files", entry, _EXPECTED_FILES)
        # A listed file may exist on the workers only.
        paths += matches or [_to_path(entry)]
    paths = [path if _is_remote(path) else _make_absolute(path) for path in paths]
    if duplicate := _find_duplicate(path if _is_remote(path) else os.path.realpath(path) for path in paths):
        raise OptionError(f"Shards: {duplicate!r} is listed twice, so its rows would count twice. List each file once.")
    return paths


def _expand_entry(entry: str, storage_options: dict[str, Any] | None) -> list[str]:
    path = _to_path(entry)
    is_url = _is_remote(path) or _FILE_URL.match(entry)
    if os.path.exists(path) or (is_url and not glob.has_magic(path)):
        return [path]
    if not is_url:
        return sorted(glob.glob(path, recursive=True))
    with translate_query_errors("Shards", repr(entry)):
        return expand_glob(path, storage_options)


def build_output_paths(files: Sequence[str], output_directory: FilePath) -> list[Path]:
    """For each input, its path below the common ancestor of `files`, moved to `output_directory`."""
    if not isinstance(output_directory, str | os.PathLike) or _is_remote(_to_path(output_directory)):
        raise_invalid_option(
            "sink_parquet", "folder", output_directory, "a directory on a file system that the workers share"
        )
    paths = [Path(_get_url_path(file) if _is_remote(file) else file) for file in files]
    root = os.path.commonpath([path.parent for path in paths])
    directory = Path(_make_absolute(_to_path(output_directory)))
    return [directory / path.relative_to(root) for path in paths]


def check_output_paths(files: Sequence[str], output_paths: Sequence[Path], output_directory: FilePath) -> None:
    """Raise unless every output is a different file from the inputs and from the other outputs."""
    input_ids = {_get_file_id(file) for file in files if not _is_remote(file)}
    for path in output_paths:
        if _get_file_id(path) in input_ids:
            raise OptionError(
                f"sink_parquet: {str(output_directory)!r} holds the input files: writing {str(path)!r} "
                "would overwrite one. Choose another directory."
            )
    if duplicate := _find_duplicate(map(os.path.realpath, output_paths)):
        raise OptionError(
            f"sink_parquet: two inputs would both be written to {duplicate!r}. Give the inputs different "
            "paths, or choose a directory without symbolic links."
        )


def _get_file_id(path: FilePath) -> tuple[int, int] | str:
    """The device and inode, which are invariant to bind mounts and letter case; else the real path."""
    real_path = os.path.realpath(path)
    try:
        status = os.stat(real_path)
    except OSError:
        return real_path
    return (status.st_dev, status.st_ino) if status.st_ino else real_path


def _find_duplicate(paths: Iterable[str]) -> str | None:
    return next((path for path, count in Counter(paths).items() if count > 1), None)


def _is_remote(path: str) -> bool:
    return re.match(r"[A-Za-z][\w+.-]+://", path) is not None


def _to_path(location: FilePath) -> str:
    """Turn a file URL into a path and expand "~". A remote URL is unchanged."""
    match = _FILE_URL.match(os.fspath(location))
    return unquote(match[1]) if match else os.path.expanduser(location)


def _make_absolute(path: str) -> str:
    # After a symbolic link, ".." is the parent of the link's target, which `abspath` ignores.
    if ".." in Path(path).parts:
        directory, name = os.path.split(path)
        path = os.path.join(os.path.realpath(directory), name)
    return os.path.abspath(path)


def _get_url_path(url: str) -> str:
    """The host and path of `url` as an absolute path, without the query of a signed HTTP URL."""
    scheme, _, path = url.partition("://")
    return posixpath.normpath("/" + (path.partition("?")[0] if scheme.startswith("http") else path))
