import polars as pl
import pytest

import polars_dm as pdm
from tests.support import list_plan_violations

FRAME = pl.DataFrame({"outlook": list("oooorrrrrsssss"), "play": list("yyyynnyyynnnyy")})


def test_class_counts_agree_in_every_form():
    expected = [("o", "y", 4), ("r", "n", 2), ("r", "y", 3), ("s", "n", 3), ("s", "y", 2)]
    for data in (FRAME, FRAME.lazy()):
        assert pdm.dm(data).class_counts("play").lazy().collect().drop("feature").rows() == expected
    assert "python" not in list_plan_violations(FRAME.lazy().dm.class_counts("play"))


def test_play_tennis_impurities():
    play = pl.col("play").dm
    actual = FRAME.select(play.entropy(), pl.col("outlook").dm.information_gain("play"), gini=play.gini())
    assert actual.row(0) == pytest.approx((0.9402859586706311, 0.24674981977443933, 90 / 196))
    by_outlook = FRAME.group_by("outlook", maintain_order=True).agg(play.entropy())
    assert by_outlook["play"].to_list() == pytest.approx([0, 0.9709505944546686, 0.9709505944546686])


def test_impurity_of_many_values_broadcasts():
    frame = pl.LazyFrame({"x": range(2**17)})
    assert frame.select(pl.col("x") * 0 + pl.col("x").dm.entropy()).collect()["x"].unique().to_list() == [17]
