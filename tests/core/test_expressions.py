import polars as pl
import pytest

from polars_dm.core.expressions import ExpressionBuilder, apply_to_frame, apply_to_struct

FRAME = pl.LazyFrame({"x": [1, 2, None]})


@pytest.mark.parametrize("stage_count", [0, 4, 5, 70])
def test_stages_apply_in_order_and_can_read_columns(stage_count):
    struct = pl.struct(total=pl.col("x") * 0)
    stages = [((pl.field("total") * 3 + pl.col("x") + index) % 101).alias("total") for index in range(stage_count)]
    expected = [0, 0]
    for index in range(stage_count):
        expected = [(total * 3 + x + index) % 101 for x, total in enumerate(expected, start=1)]
    for query in (
        FRAME.with_columns(result=apply_to_struct(struct, stages)),
        apply_to_frame(FRAME, "result", struct, stages),
    ):
        assert query.collect()["result"].struct.field("total").to_list() == [*expected, None]


@pytest.mark.parametrize("width", [1, 150])
@pytest.mark.parametrize("column_prefix", [None, "temporary"])
def test_builder_gives_the_same_result_in_columns_and_in_a_struct(width, column_prefix):
    builder = ExpressionBuilder(column_prefix)
    assert builder.bind([]) == []
    multiples = builder.bind(pl.col("x") * factor for factor in range(1, width + 1))
    (total,) = builder.bind([multiples[0] + multiples[-1]])
    query = builder.build_frame(FRAME).select(total) if column_prefix else FRAME.select(builder.build_expression(total))
    assert query.collect().to_series().to_list() == [width + 1, 2 * (width + 1), None]
