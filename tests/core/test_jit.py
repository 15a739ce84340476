import itertools
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest.mock import Mock

import numba
import pytest

import polars_dm as pdm
from polars_dm.core.jit import jit_kernel
from polars_dm.core.source_digest import compute_source_digest
from tests.faults import simulate_full_disk

SOURCES = {
    "__init__.py": "",
    "kernels.py": "import numpy\nfrom pkg.helpers import add\nfrom pkg.aliases import Number\n",
    "helpers.py": "from . import constants\nimport pkg.kernels\ndef add():\n    import pkg.nested.limits\n",
    "constants.py": "lazy from pkg.nested import SIZE\n",
    "nested/__init__.py": "SIZE = 1\n",
    "nested/limits.py": "LIMIT = 1\n",
    "aliases.py": "type Number = int\n",
    "other_kernels.py": "from pkg.helpers import add\n",
}


@pytest.fixture
def compute_digest(tmp_path):
    """A function from the sources of a package to the digest of `pkg.kernels`, in a new directory."""
    counter = itertools.count()

    def compute(sources):
        import_root = tmp_path / str(next(counter))
        (import_root / "pkg" / "nested").mkdir(parents=True)
        for name, source in sources.items():
            (import_root / "pkg" / name).write_text(source)
        return compute_source_digest(import_root, "pkg.kernels")

    return compute


@pytest.mark.parametrize("name", SOURCES)
def test_digest_changes_only_with_transitive_imports(compute_digest, name):
    is_changed = compute_digest(SOURCES) != compute_digest(SOURCES | {name: SOURCES[name] + "EDITED = 1\n"})
    assert is_changed == (name not in ("aliases.py", "other_kernels.py"))


def test_digest_changes_when_two_modules_swap_their_sources(compute_digest):
    first, second = "nested/__init__.py", "nested/limits.py"
    swapped = SOURCES | {first: SOURCES[second], second: SOURCES[first]}
    assert compute_digest(SOURCES) != compute_digest(swapped)


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(numba.config, "CACHE_LOCATOR_CLASSES", "UserProvidedCacheLocator")
    return tmp_path


def run_new_kernel():
    """Define and call a kernel, as a new process would, and return its count of cache hits."""

    @jit_kernel
    def increment(value):
        return value + 1

    assert increment(1) == 2
    return increment.stats.cache_hits.total()


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("fraction", [0, 0.5])
def test_truncated_cache_file_is_recompiled_and_replaced(cache_directory, suffix, fraction):
    assert run_new_kernel() == 0
    [path] = cache_directory.rglob(f"*.{suffix}")
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * fraction)])
    assert [run_new_kernel(), run_new_kernel()] == [0, 1]


def test_kernel_runs_when_the_disk_is_full(cache_directory):
    run_new_kernel()
    shutil.rmtree(cache_directory)
    with simulate_full_disk():
        assert run_new_kernel() == 0
    assert not list(cache_directory.rglob("*.nb*"))
    assert [run_new_kernel(), run_new_kernel()] == [0, 1]


def test_read_only_cache_is_loaded(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(numba.config, "CACHE_LOCATOR_CLASSES", "")
    assert run_new_kernel() == 0
    # Permission bits would not stop root.
    monkeypatch.setattr(tempfile, "TemporaryFile", Mock(side_effect=PermissionError))
    assert run_new_kernel() == 1


def test_cache_is_loaded_after_a_copy_of_the_sources_and_the_cache(tmp_path):
    source = tmp_path / "image" / "copied_kernel.py"
    source.parent.mkdir()
    source.write_text(
        "from polars_dm.core.jit import jit_kernel\n"
        "@jit_kernel\ndef increment(value):\n    return value + 1\n"
        "assert increment(1) == 2\nprint(increment.stats.cache_hits.total())"
    )
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_CACHE")}
    environment["PYTHONPATH"] = str(Path(pdm.__file__).parents[1])
    assert int(subprocess.check_output([sys.executable, source], env=environment)) == 0
    shutil.copytree(source.parent.rename(tmp_path / "build"), source.parent, copy_function=shutil.copyfile)
    assert int(subprocess.check_output([sys.executable, source], env=environment)) == 1


def test_compile_kernels_reaches_every_kernel():
    """Add a line to `WORKLOADS` for a kernel that this lists. A new process excludes other tests' calls."""
    script = """
import importlib, pathlib, polars_dm
polars_dm.compile_kernels()
package = pathlib.Path(polars_dm.__file__).parent
for path in package.rglob("*.py"):
    for definition in path.read_text().split("@jit_kernel\\ndef ")[1:]:
        module = importlib.import_module(".".join(path.relative_to(package.parent).with_suffix("").parts))
        if not getattr(module, name := definition.partition("(")[0]).overloads:
            print(module.__name__, name)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == ""
