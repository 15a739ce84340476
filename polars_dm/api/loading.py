"""Loading saved files."""

from typing import Any

from polars_dm.core.file_io import FilePath
from polars_dm.core.model_file import read_model_file


def load(path: FilePath) -> Any:
    """Read a model or `Pipeline` that `save` wrote. Loading executes no code and validates every field.

    Raises
    ------
    ModelFileError
        If the file is truncated, edited, inconsistent or from a newer release.

    Examples
    --------
    >>> pdm.Recipe().impute("x", "mean").fit(pl.DataFrame({"x": [1.0, None]})).save("pipeline.json")
    >>> pdm.load("pipeline.json")
    Pipeline(impute)
    """
    return read_model_file(path)
