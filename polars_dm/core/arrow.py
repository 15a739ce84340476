"""pandas frames and Arrow streams as Polars frames, with the kinds that their categoricals declare."""

from collections.abc import Sized
from typing import Any

import polars as pl
lazy import pyarrow as pa

from polars_dm.core.errors import ColumnError, DtypeError, SourceError


def is_pandas(data: Any) -> bool:
    return hasattr(data, "iloc") and hasattr(data, "columns")


def is_arrow_stream(data: Any) -> bool:
    """Whether `data` exports an Arrow stream and is not a Polars or pandas Series."""
    return hasattr(data, "__arrow_c_stream__") and not isinstance(data, pl.Series) and not hasattr(data, "iloc")


def _decode_categorical(labels: list[Any], codes: pl.Series, *, ordered: bool) -> pl.Series:
    """`labels[codes]` as an Enum if `ordered`, else as a Categorical. Boolean labels stay Boolean."""
    if labels and all(isinstance(label, bool) for label in labels):
        return pl.Series(labels).gather(codes)
    # pandas turns integers into floats beside a missing value, which must not change their level.
    labels = [int(label) if isinstance(label, float) and label.is_integer() else label for label in labels]
    strings = pl.Series([None if label is None else str(label) for label in labels], dtype=pl.String)
    dtype = pl.Enum(strings.drop_nulls().unique(maintain_order=True)) if ordered else pl.Categorical()
    return strings.cast(dtype).gather(codes)


def read_pandas(operation: str, data: Any) -> pl.DataFrame:
    """A pandas frame, with each named level of its index as a leading column."""
    index_names = [name for name in data.index.names if name is not None]
    for name in index_names:
        if name in data.columns and not data.index.get_level_values(name).equals(data.set_index(name).index):
            raise ColumnError(
                f"{operation}: the index and a column are both named {name!r} but differ. Rename one of them."
            )
    index_names = [name for name in index_names if name not in data.columns]
    data = data.reset_index(index_names) if index_names else data.copy(deep=False)
    categoricals = {index: dtype for index, dtype in enumerate(data.dtypes) if dtype.name == "category"}
    for index in categoricals:
        data.isetitem(index, data.iloc[:, index].cat.codes)
    frame = pl.from_pandas(data)
    for index, dtype in categoricals.items():
        codes = frame.to_series(index).alias("").replace(-1, None)
        values = _decode_categorical(dtype.categories.tolist(), codes, ordered=bool(dtype.ordered))
        frame.replace_column(index, values.alias(frame.columns[index]))
    return frame


def read_arrow_stream(operation: str, data: Any) -> pl.DataFrame:
    """All the rows of an Arrow table or stream."""
    try:
        reader = pa.RecordBatchReader.from_stream(data)
    except pa.ArrowInvalid as error:
        raise DtypeError(f"{operation}: expected an Arrow table, not {type(data).__name__}: {error}") from error
    try:
        record_batches = list(reader)
    except pa.ArrowException as error:
        raise SourceError(f"{operation}: the Arrow stream could not be read: {error}") from error
    if not record_batches and not isinstance(data, Sized):
        raise SourceError(
            f"{operation}: the {type(data).__name__} yielded no record batch, so it is consumed or empty. "
            "A stream can be read only once: create a new one, or pass a Table."
        )
    table = pa.Table.from_batches(record_batches, reader.schema)
    frame = pl.DataFrame(table)
    for index, field in enumerate(table.schema):
        if pa.types.is_dictionary(field.type):
            column = table.column(index).combine_chunks()
            labels, codes = column.dictionary.to_pylist(), pl.Series(column.indices)
            values = _decode_categorical(labels, codes, ordered=field.type.ordered)
            frame.replace_column(index, values.alias(frame.columns[index]))
    return frame
