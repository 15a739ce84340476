"""A digest of the source code that a module depends on, as a cache key for its compiled kernels."""

import ast
import functools
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import resolve_name
from pathlib import Path


@dataclass(frozen=True)
class _ModuleSource:
    digest: bytes
    imports: tuple[tuple[str, str], ...]
    """`(module, name)` pairs. The name is "*" where the whole module is imported."""
    type_aliases: frozenset[str]


@functools.cache
def compute_source_digest(import_root: Path, module_name: str) -> str:
    """Hash the name and source of `module_name` and of the modules of its package that it imports.

    Imports are followed transitively, except those of `type` aliases, which cannot affect compiled code.
    """
    package = module_name.partition(".")[0]
    digests: dict[str, bytes] = {}
    pending = [module_name]
    while pending:
        name = pending.pop()
        if name in digests or (source := _read_module(import_root, name)) is None:
            continue
        digests[name] = source.digest
        for imported_module, imported_name in source.imports:
            if imported_module.partition(".")[0] == package:
                imported = _read_module(import_root, imported_module)
                if imported is None or imported_name not in imported.type_aliases:
                    # The imported name may be a submodule.
                    pending += [imported_module, f"{imported_module}.{imported_name}"]
    return hashlib.sha256(repr(sorted(digests.items())).encode()).hexdigest()[:12]


@functools.cache
def _read_module(import_root: Path, module_name: str) -> _ModuleSource | None:
    """Parse the source file of `module_name`, or return None if it has none."""
    stem = import_root.joinpath(*module_name.split("."))
    if (path := stem / "__init__.py").is_file():
        package = module_name
    elif (path := stem.with_suffix(".py")).is_file():
        package = module_name.rpartition(".")[0]
    else:
        return None
    source = path.read_bytes()
    tree = ast.parse(source)
    type_aliases = frozenset(node.name.id for node in tree.body if isinstance(node, ast.TypeAlias))
    return _ModuleSource(hashlib.sha256(source).digest(), tuple(_find_imports(tree, package)), type_aliases)


def _find_imports(node: ast.AST, package: str) -> Iterator[tuple[str, str]]:
    if isinstance(node, ast.Import):
        yield from ((alias.name, "*") for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        module_name = resolve_name("." * node.level + (node.module or ""), package)
        yield from ((module_name, alias.name) for alias in node.names)
    # Only blocks of statements can hold imports, and they are a small part of the tree.
    for block in ("body", "orelse", "handlers", "finalbody", "cases"):
        for child in getattr(node, block, ()):
            yield from _find_imports(child, package)
