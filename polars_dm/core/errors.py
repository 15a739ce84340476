"""The errors that the library raises. A message reads "<operation>: <cause>. <remedy>."."""

import importlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

import polars as pl


class DmError(Exception):
    """The base of every error that polars_dm raises."""


class OptionError(DmError, ValueError):
    """An option has a value that the operation does not accept."""


class ColumnError(DmError, ValueError):
    """A column is absent, named twice, or would be overwritten."""


class DtypeError(DmError, TypeError):
    """A column or input has a type that the operation does not support."""


class DataError(DmError, ValueError):
    """The values in the data do not allow the operation."""


class LimitError(DmError, ValueError):
    """The input exceeds a documented limit."""


class ExportError(DmError, ValueError):
    """A step or model has no form as SQL, an expression or rules."""


class SourceError(DmError):
    """The input could not be read, or changed while it was being read."""


class StorageError(DmError, OSError):
    """A file could not be read or written."""


class ModelFileError(DmError, ValueError):
    """A model file is corrupt, edited or from a newer release."""


class MissingExtraError(DmError, ImportError):
    """An optional dependency is not installed."""


def import_extra(module: str, extra: str, operation: str) -> ModuleType:
    """Import an optional dependency, naming the extra that installs it if it is absent."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{operation}: needs {module}. Install polars_dm with its {extra!r} extra: "
            f'pip install ".[{extra}]" in the project\'s directory.'
        ) from error


@contextmanager
def translate_query_errors(operation: str, input_name: str = "the input") -> Iterator[None]:
    """Report a failure of the user's query, such as a corrupt file, as a `SourceError`.

    A failure that a value causes is a `DataError` or a `LimitError` instead.
    """
    try:
        yield
    except DmError:
        raise
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise _translate_query_error(operation, input_name, str(error)) from error


def _translate_query_error(operation: str, input_name: str, message: str) -> DmError:
    # `expressions.raise_where` makes a native query fail with a tagged message.
    if tagged := re.search(r'values: \["<DataError>(.*?)</DataError>', message, re.DOTALL):
        return DataError(tagged[1])
    if "conversion from `u128` to `i128` failed" in message:
        return LimitError(
            f"{operation}: a UInt128 column contains values of 2^127 or more, which this operation does "
            "not support. Subtract an offset, or cast it to Float64."
        )
    if overflow := re.search(r"conversion from `(?!str`).* failed in column .*", message):
        return DataError(
            f"{operation}: a value does not fit its dtype: {overflow[0]}. Cast the column to a wider dtype."
        )
    return SourceError(
        f"{operation}: {input_name} could not be read. Check the files and the query. Polars error: {message}"
    )
