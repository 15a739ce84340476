import numpy as np
import polars as pl
import pytest

from polars_dm.core.source import as_source
from polars_dm.core.typed_column import TypedColumn
from polars_dm.preprocess.outliers.point_masses import find_point_masses

ROW_COUNT = 60_000


def make_values(mass_fraction, null_fraction, is_sorted):
    rng = np.random.default_rng(0)
    values = rng.lognormal(size=round(ROW_COUNT * (1 - null_fraction)))
    values[: round(len(values) * mass_fraction)] = 0
    values = np.pad(values, (0, ROW_COUNT - len(values)), constant_values=np.nan)
    return values if is_sorted else rng.permutation(values)


@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize("null_fraction", [0, 0.5, 0.998])
@pytest.mark.parametrize("mass_fraction", [0, 0.32, 0.35, 0.9])
def test_sampling_finds_exactly_the_point_masses(mass_fraction, null_fraction, is_sorted):
    frame = pl.DataFrame({"x": make_values(mass_fraction, null_fraction, is_sorted)})
    column = TypedColumn.from_schema(frame.schema, "x")
    masses = find_point_masses(as_source("outliers", frame), [column], [column.to_finite_float()])
    assert masses == ({0: 0} if mass_fraction > 1 / 3 else {})
    assert frame.select(pl.col("x").dm.outliers()).equals(frame.dm.outliers("x", suffix=""))


def test_sampled_and_unsampled_groups_equal_separate_fits():
    values = [make_values(0.35, 0, True), make_values(0, 0, False), make_values(0.9, 0.998, False)]
    groups = [pl.DataFrame({"x": group}).with_columns(group=index) for index, group in enumerate(values)]
    expected = pl.concat(group.dm.outliers("x", suffix="") for group in groups)
    assert pl.concat(groups).with_columns(pl.col("x").dm.outliers().over("group")).equals(expected)
