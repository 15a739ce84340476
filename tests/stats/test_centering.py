import polars as pl
import pytest

from polars_dm.core.source import FrameSource
from polars_dm.core.typed_column import TypedColumn
from polars_dm.stats.centering import choose_range_origin, compute_origins, restore_from_offset, subtract_origin
from tests.support import PartitionedSource


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [(5, 2**51, 0), (2**60, 2**60 + 3, 2**60), (-(2**60) - 3, -(2**60), -(2**60)), (-(2**60), 7, 0)],
)
def test_range_origin_is_the_point_nearest_zero(low, high, expected):
    assert choose_range_origin(low, high) == expected


@pytest.mark.parametrize("source", [FrameSource, PartitionedSource])
@pytest.mark.parametrize("dtype", [pl.Int64, pl.UInt64, pl.Int128, pl.UInt128, pl.Datetime("ns")], ids=str)
def test_offsets_round_trip_despite_an_outlier(dtype, source):
    values = pl.Series([0, 2**60 + 1, 2**60 + 2, 2**60 + 3, None]).cast(dtype)
    frame = pl.DataFrame({"large": values, "small": 7, "missing": values.clear(5)})
    columns = [TypedColumn.from_schema(frame.schema, name) for name in frame.columns]
    origins = compute_origins(source(frame), columns)
    assert origins == [2**60, 0, 0]
    restored = restore_from_offset(subtract_origin(columns[0], origins[0]), origins[0], columns[0].dtype)
    assert frame.select(restored).to_series().equals(values)


def test_restored_values_are_clipped_to_the_dtype():
    restored = restore_from_offset(pl.lit(pl.Series([-300.0, 300.0])), 0, pl.Int8())
    assert pl.select(restored).to_series().to_list() == [-128, 127]
