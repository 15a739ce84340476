"""Model files: strict, versioned JSON that is written atomically and validated on load."""

import hashlib
import json
from typing import Any

import polars as pl

from polars_dm.core.errors import ModelFileError, StorageError
from polars_dm.core.file_io import FilePath, parse_path, write_atomically
from polars_dm.core.migrations import FORMAT_VERSION, migrate_content
from polars_dm.core.serialization import Serializable, check_invariant, deserialize, serialize
from polars_dm.core.version import __version__

FORMAT_NAME = "polars_dm"


class Persistable(Serializable):
    """A fitted object that can be saved as a model file."""

    def save(self, path: FilePath) -> None:
        """Write this object to a JSON file that `polars_dm.load` reads.

        The write is atomic: `path` has either its old or its complete new content. An existing
        file keeps its owner and its permissions.

        Examples
        --------
        >>> pl.DataFrame({"x": [1, 9], "y": ["a", "b"]}).dm.tree_fit("y").save("tree.json")
        >>> pdm.load("tree.json").classes
        ['a', 'b']
        """
        content = serialize(self)
        document = {
            "format": FORMAT_NAME,
            "format_version": FORMAT_VERSION,
            "library_version": __version__,
            "sha256": compute_checksum(content),
            "content": content,
        }
        with write_atomically("save", path) as file:
            file.write(_dump_compact_json(document).encode())

    def _validate_loaded(self) -> None:
        """Run the object on an all-null row, so that an inconsistent file fails in `load`."""


def _dump_compact_json(data: Any) -> str:
    return json.dumps(data, allow_nan=False, ensure_ascii=False, separators=(",", ":"))


def compute_checksum(content: Any) -> str:
    """A SHA-256 digest of `content` that is independent of indentation and key order."""
    return hashlib.sha256(json.dumps(content, allow_nan=False, sort_keys=True).encode()).hexdigest()


def read_model_file(path: FilePath) -> Persistable:
    try:
        text = parse_path("load", path).read_bytes()
    except OSError as error:
        raise StorageError(f"load: cannot read {str(path)!r}: {error.strerror}. Check the path.") from error
    try:
        return _decode_document(json.loads(text))
    except (Exception, pl.exceptions.PanicException) as error:
        # The file is untrusted input, so any exception from a constructor means that it is invalid.
        cause = f"it is truncated or not JSON ({error})" if isinstance(error, json.JSONDecodeError) else error
        raise ModelFileError(f"load: {str(path)!r} is not a valid model file: {cause}.") from error


def _decode_document(document: Any) -> Persistable:
    check_invariant(isinstance(document, dict) and document.get("format") == FORMAT_NAME, "polars_dm did not write it")
    version = deserialize(document.get("format_version"), int, "format_version")
    check_invariant(
        version <= FORMAT_VERSION,
        f"its format version {version} is newer than this release's {FORMAT_VERSION}. Upgrade polars_dm",
    )
    check_invariant(version >= 1, f"there is no format version {version}")
    check_invariant(
        document.get("sha256") == compute_checksum(document.get("content")),
        "it was edited or corrupted, since its checksum does not match. Restore it or fit the model again",
    )
    fitted: Persistable = deserialize(migrate_content(document["content"], version), Persistable)
    fitted._validate_loaded()
    return fitted
