"""Gives doctests their imports and an empty working directory."""

from pathlib import Path
from typing import Any

import polars as pl
import pytest

import polars_dm as pdm


@pytest.fixture(autouse=True)
def _set_up_doctest(doctest_namespace: dict[str, Any], tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    doctest_namespace.update(pl=pl, pdm=pdm)
    monkeypatch.chdir(tmp_path)
