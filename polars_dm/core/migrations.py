"""Upgrading the JSON content of a model file from an earlier format version, before it is decoded."""

from collections.abc import Callable, Mapping
from typing import Any

type Migration = Callable[[dict[str, Any]], dict[str, Any]]

FORMAT_VERSION = 2

MIGRATIONS: dict[int, dict[str, Migration]] = {
    # Every field that version 2 added has a default that reproduces version 1.
    1: {}
}
"""By format version and tag, the function that rewrites a record for the next version."""


def migrate_content(content: Any, version: int) -> Any:
    """Rewrite `content` from format `version` to `FORMAT_VERSION`, one version at a time."""
    for source_version in range(version, FORMAT_VERSION):
        if migrations := MIGRATIONS[source_version]:
            content = _migrate_records(content, migrations)
    return content


def _migrate_records(data: Any, migrations: Mapping[str, Migration]) -> Any:
    """Apply `migrations` to every record in `data`, nested records first."""
    if isinstance(data, list):
        return [_migrate_records(item, migrations) for item in data]
    if not isinstance(data, dict):
        return data
    # The "values" of an array or a column are scalars, and may be millions.
    if data.keys() in ({"shape", "values"}, {"dtype", "values"}):
        return data
    record = {name: _migrate_records(value, migrations) for name, value in data.items()}
    tag = record.get("type")
    return migrations[tag](record) if isinstance(tag, str) and tag in migrations else record
