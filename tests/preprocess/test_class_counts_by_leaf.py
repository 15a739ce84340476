import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_dm as pdm
from tests.models.tree.random_tables import make_random_table
from tests.support import list_plan_violations

FRAME = make_random_table(0, 1500)


@pytest.mark.parametrize("max_depth", [0, 3, None])
def test_counts_equal_those_of_the_predicted_leaves(max_depth, tmp_path):
    tree, rows = FRAME.dm.tree_fit("y", algorithm="cart", max_depth=max_depth), make_random_table(1, 500)
    predicted = rows.dm.predict(tree, explain=True)
    keys = {"leaf": "prediction_leaf", "feature": pl.lit("level"), "value": "level", "class": "y"}
    expected = predicted.group_by(**keys).agg(count=pl.len().cast(pl.Int64)).sort(list(keys), nulls_last=True)
    assert_frame_equal(rows.dm.class_counts("y", "level", tree=tree), expected)
    query = rows.lazy().dm.class_counts("y", ["level", "flag"], tree=tree)
    assert "python" not in list_plan_violations(query)
    query.filter(feature="level").sink_parquet(tmp_path / "counts.parquet")
    assert_frame_equal(pl.read_parquet(tmp_path / "counts.parquet"), expected)


def test_fractional_counts_equal_the_training_support():
    tree = FRAME.dm.tree_fit("y", algorithm="c45", max_depth=5, prune=None)
    counts = FRAME.lazy().dm.class_counts("y", "flag", tree=tree).collect()
    actual = counts.group_by("leaf").agg(support=pl.col("count").sum()).sort("leaf")
    assert (actual["support"] % 1 > 0.01).any()
    assert_frame_equal(actual, tree.rules().filter(pl.col("support") > 0).select("leaf", "support").sort("leaf"))


def test_invalid_arguments_are_named():
    with pytest.raises(pdm.OptionError, match="tree"):
        FRAME.dm.class_counts("y", tree=FRAME.dm.bayes_fit("y"))
    with pytest.raises(pdm.ColumnError, match=r"class_counts.*'real'"):
        FRAME.drop("real").lazy().dm.class_counts("y", tree=FRAME.dm.tree_fit("y"))
