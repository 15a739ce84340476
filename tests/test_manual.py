"""Every example script and every Python block of the manual runs."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PYTHON_BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


def extract_script(text):
    """The Python blocks with every other line left blank, so that a traceback gives the page's line."""
    lines = [""] * text.count("\n")
    for block in PYTHON_BLOCK.finditer(text):
        start = text.count("\n", 0, block.start(2))
        code = [line.removeprefix(block[1]) for line in block[2].splitlines()]
        lines[start : start + len(code)] = code
    return "\n".join(lines)


def run_script(script, directory):
    """Run `script` in a subprocess, since it may start workers or change settings."""
    result = subprocess.run([sys.executable, script], cwd=directory, capture_output=True, encoding="utf-8")
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_blocks_keep_their_line_numbers():
    page = "Text\n```python\na = 1\n```\n```sh\nls\n```\n- item\n  ```python\n  b = a\n  ```\n"
    assert extract_script(page).splitlines() == ["", "", "a = 1", *[""] * 6, "b = a"]


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example_runs_and_leaves_no_files(script, tmp_path):
    assert run_script(script, tmp_path).strip()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "page", [page for page in PAGES if PYTHON_BLOCK.search(page.read_text("utf-8"))], ids=lambda path: path.name
)
def test_page_runs_from_top_to_bottom(page, tmp_path):
    script, directory = tmp_path / f"{page.stem}_page.py", tmp_path / "empty"
    script.write_text(extract_script(page.read_text("utf-8")), "utf-8")
    directory.mkdir()
    run_script(script, directory)


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_relative_links_resolve(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
