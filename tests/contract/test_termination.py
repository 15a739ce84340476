"""No step, model or report deadlocks inside a Polars query."""

import ast
import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from polars_dm.api.base import ReportMethods
from polars_dm.api.namespaces import FrameNamespace
from tests.contract.nested_queries import REPORTS

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("thread_count", [1, 2, 4])
def test_every_operation_terminates_inside_polars(thread_count):
    process = subprocess.run(
        [sys.executable, "-m", "tests.contract.nested_queries"],
        cwd=ROOT,
        env=os.environ | {"POLARS_MAX_THREADS": str(thread_count)},
        capture_output=True,
        text=True,
        timeout=1_200,
    )
    assert process.returncode == 0, f"{process.stdout.splitlines()[-1:]}\n{process.stderr}"


def test_every_collect_chooses_its_engine():
    """A streaming collect on a Polars worker can overflow the stack: see `choose_engine`."""
    unguarded = [
        f"{path.name}:{node.lineno}"
        for path in (ROOT / "polars_dm").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Call) and getattr(node.func, "attr", "") in ("collect", "collect_all")
        if not any(re.match(r"engine=(choose_engine|'in-memory')", ast.unparse(keyword)) for keyword in node.keywords)
    ]
    assert unguarded == []


def test_every_report_is_covered():
    names = {
        name
        for mixin in FrameNamespace.__mro__
        if ReportMethods in mixin.__bases__
        for name, member in vars(mixin).items()
        if inspect.isfunction(member) and not name.startswith(("_", "plot_"))
    }
    assert names == {*REPORTS, "predict", "drift", "evaluate", "cross_validate"}
