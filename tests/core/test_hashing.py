from datetime import date, datetime
from decimal import Decimal

import numpy as np
import polars as pl
import pytest

from polars_dm.core.hashing import build_row_hash, hash_array_with_seed, hash_with_seed, splitmix, splitmix_array
from tests.support import list_plan_violations


def compute_hashes(frame):
    return frame.select(build_row_hash(frame.schema, frame.columns)).to_series().to_list()


def test_splitmix_gives_the_reference_sequence():
    expected = [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]
    assert splitmix_array(np.arange(1, 4)).tolist() == expected
    assert pl.select(splitmix(pl.int_range(1, 4, dtype=pl.UInt64))).to_series().to_list() == expected


@pytest.mark.parametrize("seed", [0, 1, 2**64 - 1])
def test_expression_and_array_hashes_agree(seed):
    hashes = pl.select(hash_with_seed(pl.int_range(50), seed)).to_series()
    assert hashes.to_list() == hash_array_with_seed(np.arange(50), seed).tolist()


@pytest.mark.parametrize(
    ("values", "dtypes"),
    [
        ([-3, 0, 7, None], [pl.Int8, pl.Int64, pl.Int128, pl.Float32, pl.Float64, pl.Decimal(9, 2)]),
        ([Decimal("1.25"), None], [pl.Decimal(9, 2), pl.Float64, pl.Float32]),
        (["a", "", "é", None], [pl.String, pl.Categorical, pl.Enum(["é", "a", ""])]),
        ([date(1960, 1, 2), None], [pl.Date, pl.Datetime("ms"), pl.Datetime("ns", "UTC")]),
        ([None, None], [pl.Null, pl.String, pl.Float64, pl.Boolean, pl.Date]),
    ],
)
def test_compatible_dtype_changes_keep_the_hash(values, dtypes):
    first, *others = (compute_hashes(pl.DataFrame({"x": values}).cast(dtype)) for dtype in dtypes)
    assert all(other == first for other in others)
    assert len(set(first)) == len(set(values))


def test_nan_is_null_and_zero_has_no_sign():
    assert compute_hashes(pl.DataFrame({"x": [np.nan, -0.0]})) == compute_hashes(pl.DataFrame({"x": [None, 0.0]}))


@pytest.mark.parametrize(
    "values",
    [
        ["ab", "ba", "a", "a\0", "x" * 99 + "a" + "x" * 99, "x" * 99 + "b" + "x" * 99],
        ["x" * size + end for size in range(36, 44) for end in ("", "\0", "\1", "é")],
        [2**53, 2**53 + 1],
        [np.inf, -np.inf, 1e300, 2e300, 0.5],
        [[1, 2], [2, 1], [], None, [None]],
        [{"a": 1, "b": "u"}, {"a": 1, "b": "v"}],
        [b"a", b"b"],
        [datetime(2020, 1, 1, microsecond=1), datetime(2020, 1, 1)],
    ],
)
def test_different_values_have_different_hashes(values):
    assert len(set(compute_hashes(pl.DataFrame({"x": values})))) == len(values)


def test_hash_is_pinned_and_ignores_column_order():
    frame = pl.DataFrame({"*": ["text"], "b": [1.5], "c": [2]})
    assert compute_hashes(frame) == compute_hashes(frame[["c", "*", "b"]]) == [14151065685870653333]


@pytest.mark.parametrize(
    ("values", "first_dtype", "second_dtype"),
    [
        ([1, None, 3], pl.Int64, pl.Float64),
        (["a", None, ""], pl.String, pl.Categorical),
        ([None], pl.Null, pl.Date),
    ],
)
def test_columns_of_one_dtype_hash_as_mixed_ones_do(values, first_dtype, second_dtype):
    frame = pl.DataFrame({"a": values, "b": values[::-1], "c": values})
    assert (
        compute_hashes(frame.cast(first_dtype))
        == compute_hashes(frame.cast(second_dtype))
        == compute_hashes(frame.cast({"a": first_dtype, "b": second_dtype}))
    )


def test_hashes_of_similar_rows_are_uniform():
    ids = pl.int_range(20_000, eager=True)
    frame = pl.DataFrame({"a": "id" + (ids // 100).cast(pl.String), "b": ids % 100})
    hashes = frame.select(hash_with_seed(build_row_hash(frame.schema, frame.columns), 0)).to_series()
    assert hashes.n_unique() == len(ids)
    assert np.abs(np.bincount((hashes // 2**61).cast(pl.Int64)) - 2500).max() < 200


def test_hashes_of_round_floats_are_distinct():
    grid = np.indices((12,) * 4).reshape(4, -1).T / 2
    assert len(set(compute_hashes(pl.DataFrame(grid)))) == len(grid)


def test_hash_streams():
    frame = pl.LazyFrame({"a": ["x"], "b": [1.5]})
    assert not list_plan_violations(frame.select(build_row_hash(frame.collect_schema(), ["a", "b"])))
