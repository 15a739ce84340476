"""Path validation and atomic file writes."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from polars_dm.core.errors import StorageError
from polars_dm.core.validation import raise_invalid_option

type FilePath = str | os.PathLike[str]


def parse_path(operation: str, path: FilePath) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise_invalid_option(operation, "path", path, "a string or a Path")
    return Path(path).expanduser()


@contextmanager
def write_atomically(operation: str, path: FilePath) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` once it is complete and on disk.

    It has the owner and the permissions of the existing file before its first byte is written.
    """
    target = parse_path(operation, path).resolve()
    temporary_path = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        exists = target.exists()
        if exists and not target.is_file():
            raise OSError("it is not a regular file")
        try:
            with open(temporary_path, "xb", opener=partial(os.open, mode=0o600 if exists else 0o666)) as file:
                if exists:
                    _copy_permissions(target, temporary_path)
                yield file
                file.flush()
                os.fsync(file.fileno())
            temporary_path.replace(target)
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise StorageError(
            f"{operation}: cannot write {str(path)!r}: {error.strerror or error}. Check the directory and "
            "its free space; an earlier file of that name is unchanged."
        ) from error
    _sync_directory(operation, target.parent)


def _copy_permissions(source: Path, destination: Path) -> None:
    """Copy the mode and the ACL, and the group and the owner as far as this process may assign them."""
    status = source.stat()
    if hasattr(os, "chown"):
        with suppress(OSError):
            os.chown(destination, -1, status.st_gid)
        with suppress(OSError):
            os.chown(destination, status.st_uid, -1)
    if destination.stat().st_gid == status.st_gid:
        shutil.copystat(source, destination)
    else:
        # The permissions of the old group must not pass to another, which gets those of other users.
        destination.chmod((status.st_mode & 0o707) | (status.st_mode & 0o007) << 3)


def _sync_directory(operation: str, directory: Path) -> None:
    """Make a rename in `directory` survive a power failure."""
    try:
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        # Windows, unreadable directories and some network file systems do not support it.
        if error.errno not in (errno.EACCES, errno.EINVAL, errno.ENOTSUP, errno.EBADF):
            raise StorageError(
                f"{operation}: the file is written, but fsync of {str(directory)!r} failed: "
                f"{error.strerror}. Check the disk and write the file again."
            ) from error
