import shutil
import subprocess
import sys
from pathlib import Path

import pytest

DIRECTORY = Path(__file__).parent


def run_type_checker(*command):
    result = subprocess.run([sys.executable, "-m", *command], capture_output=True, text=True, cwd=DIRECTORY.parents[1])
    assert result.returncode == 0, result.stdout + result.stderr


def test_mypy_with_the_plugin():
    run_type_checker(
        "mypy", "--config-file", DIRECTORY / "mypy.ini", DIRECTORY / "typed_usage.py", DIRECTORY / "typed_attribute.py"
    )


@pytest.mark.skipif(not shutil.which("node"), reason="pyright would download Node.js")
def test_pyright(monkeypatch):
    pytest.importorskip("pyright")
    monkeypatch.setenv("PYRIGHT_PYTHON_IGNORE_WARNINGS", "1")
    run_type_checker("pyright", "--pythonpath", sys.executable, DIRECTORY / "typed_usage.py")
