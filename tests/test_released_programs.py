"""The programs in the documentation of each release still run. Their printed results may change."""

import contextlib
import re
import runpy
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

import polars as pl
import pytest

import polars_dm as pdm

ROOT = Path(__file__).parents[1]


def run_programs(path):
    """Run each program of `path` in an empty directory, and return the names of those that raised."""
    _, *parts = re.split(r"^#### (.+)\n", path.read_text("utf-8"), flags=re.MULTILINE)
    assert parts, f"{path} has no program"
    failed_names = []
    for name, source in zip(parts[::2], parts[1::2], strict=True):
        with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory), pl.Config():
            Path("program.py").write_text(source, "utf-8")
            # The examples of the API reference assume these two imports.
            imports = {"pl": pl, "pdm": pdm} if name.startswith("docs/api.md") else {}
            try:
                runpy.run_path("program.py", imports, "__main__")
            except Exception:
                print(f"{name} failed:\n{traceback.format_exc()}", file=sys.stderr)
                failed_names.append(name)
    return failed_names


@pytest.mark.parametrize("path", sorted(ROOT.glob("tests/data/programs_*.txt")), ids=lambda path: path.stem)
def test_released_programs_run(path):
    # In a subprocess, since the programs start Dask clusters and may emit warnings.
    command = [sys.executable, "-X", "utf8", "-m", __name__, path]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, encoding="utf-8")
    assert result.returncode == 0, result.stderr


def test_every_failing_program_is_reported(tmp_path):
    (tmp_path / "programs.txt").write_text("#### first\nx = 1\n1 / 0\n#### second\npass\n#### third\nx\n")
    assert run_programs(tmp_path / "programs.txt") == ["first", "third"]


if __name__ == "__main__":
    if failed_names := run_programs(Path(sys.argv[1]).absolute()):
        sys.exit(f"Failed: {', '.join(failed_names)}")
