"""Package-wide properties: import cost, extras and installation."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import polars_dm as pdm

PACKAGE = Path(pdm.__file__).parent
TRAIN = pl.DataFrame({"x": [1.0, None, 3.0, 4.0] * 5, "k": list("uvuv") * 5, "y": list("aabb") * 5})


def run_script(script, **options):
    command = [sys.executable, "-W", "error", "-c", "import sys, polars as pl, polars_dm as pdm\n" + script]
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.strip()


def test_prediction_with_a_saved_tree_imports_no_heavy_dependency(tmp_path):
    recipe = pdm.Recipe().impute("x", "median").normalize("x", "zscore").bin_equal_depth("x", 2)
    recipe.tree_fit("y").fit(TRAIN).save(tmp_path / "model.json")
    script = """
pl.LazyFrame({"x": [2.0], "k": ["u"]}).dm.predict(pdm.load("model.json"), proba=True, explain=True).collect()
print(sorted({"numba", "scipy", "pyarrow", "altair", "sklearn", "dask", "distributed"} & set(sys.modules)))
"""
    assert run_script(script, cwd=tmp_path) == "[]"


def test_read_only_installation(tmp_path):
    # Permissions do not stop root, so a regular file blocks each cache directory.
    copy = shutil.copytree(PACKAGE, tmp_path / "polars_dm", ignore=shutil.ignore_patterns("__pycache__"))
    for directory in [copy, *filter(Path.is_dir, copy.rglob("*"))]:
        (directory / "__pycache__").touch()
    (tmp_path / "home").touch()
    before = set(tmp_path.rglob("*"))
    environment = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    script = """
frame = pl.DataFrame({"x": [1, 2, 8, 9], "y": list("aabb")})
print(pdm.__path__[0], frame.dm.evaluate(frame.dm.tree_fit("y", algorithm="cart")).accuracy)
"""
    assert run_script(script, cwd=tmp_path, env=environment | {"HOME": str(tmp_path / "home")}) == f"{copy} 1.0"
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(
    ("module", "extra", "use"),
    [
        ("altair", "plot", lambda: TRAIN.dm.evaluate(TRAIN.dm.bayes_fit("y")).plot()),
        ("altair", "plot", lambda: TRAIN.dm.plot_histogram("x", 2)),
        ("distributed", "dask", lambda: pdm.Shards(["a.parquet"], None)),
        ("sklearn", "sklearn", lambda: __import__("polars_dm.interop.sklearn")),
    ],
)
def test_a_missing_extra_is_named(monkeypatch, module, extra, use):
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.delitem(sys.modules, "polars_dm.interop.sklearn", raising=False)
    with pytest.raises(pdm.MissingExtraError, match=rf"needs {module}.*\[{extra}\]"):
        use()
