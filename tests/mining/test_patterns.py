"""Input forms, options, limits and errors of the pattern miners."""

import signal
import threading
from datetime import date
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
import vl_convert
from polars.testing import assert_frame_equal

import polars_dm as pdm
from polars_dm.mining.patterns import search
from tests.support import track_reads

SALES = pl.DataFrame({"order": [1, 1, 2, 3, 3, 3, 4], "time": [1, 2, 1, 1, 2, 2, 1], "item": [2, 1, 2, 2, 1, 3, 3]})
MINERS = {
    "itemsets": lambda frame, **options: pdm.dm(frame).mine_itemsets("item", "order", **options),
    "rules": lambda frame, **options: pdm.dm(frame).mine_association_rules("item", "order", **options),
    "sequences": lambda frame, **options: pdm.dm(frame).mine_sequences("item", "order", "time", **options),
}
for_each_miner = pytest.mark.parametrize("mine", MINERS.values(), ids=MINERS)


def make_identical_baskets(item_count):
    return pl.DataFrame(
        {"order": np.repeat([1, 2], item_count), "item": np.tile(np.arange(item_count), 2)}
    ).with_columns(time="item")


@for_each_miner
def test_lazy_result_reads_nothing_until_collected(mine):
    frame, reads = track_reads(SALES)
    result = mine(frame)
    assert result.collect_schema() == mine(SALES).schema
    assert reads == []
    assert_frame_equal(result.collect(), mine(SALES))
    assert_frame_equal(
        result.filter(count=2).select("support").collect(), mine(SALES).filter(count=2).select("support")
    )


@for_each_miner
def test_dirty_rows_change_nothing(mine):
    dirty = pl.DataFrame({"order": [None, 1, 2], "time": [1, 1, 7], "item": [1, None, float("nan")]}, strict=False)
    clean = SALES.cast({"item": pl.Float64})
    assert_frame_equal(mine(pl.concat([clean, dirty, clean]).reverse()), mine(clean))


@for_each_miner
@pytest.mark.parametrize(
    "values",
    [
        pl.Series(["a", "b", "c"]),
        pl.Series(["a", "b", "c"], dtype=pl.Categorical),
        pl.Series(["z", "y", "x"], dtype=pl.Enum(["z", "y", "x"])),
        pl.Series([-1, 0, 1], dtype=pl.Int8),
        pl.Series([1, 2**63, 2**64 - 1], dtype=pl.UInt64),
        pl.Series([1, 2, 2**100], dtype=pl.Int128),
        pl.Series([date(2020, 1, day) for day in (1, 2, 3)]),
        pl.Series([Decimal("0.1"), Decimal("0.2"), Decimal("0.3")]),
    ],
    ids=lambda values: str(values.dtype.base_type()),
)
def test_items_keep_their_dtype(mine, values):
    def convert(value):
        return [convert(item) for item in value] if isinstance(value, list) else values[value - 1]

    frame = SALES.with_columns(item=values.gather(SALES["item"] - 1))
    result = mine(frame)
    assert result.schema == mine(frame.lazy()).collect_schema()
    assert sorted(result.to_series().to_list()) == sorted(convert(mine(SALES).to_series().to_list()))
    if "items" in result.columns:
        assert_frame_equal(frame.group_by("order").agg("item").dm.mine_itemsets("item"), result)


@for_each_miner
@pytest.mark.parametrize("frame", [SALES.clear(), SALES.with_columns(item=None), SALES.clear().cast(pl.String), SALES])
def test_empty_result_has_the_schema(mine, frame):
    result = mine(frame, min_support=1)
    assert result.is_empty()
    assert result.schema == mine(frame.lazy()).collect_schema()


@for_each_miner
def test_long_table_may_have_lists(mine):
    assert_frame_equal(mine(SALES.group_by("order", "time").agg("item")), mine(SALES))


def test_empty_baskets_count_as_transactions():
    frame = pl.DataFrame({"*": [["a", "a", None], [], None, ["a"]]})
    assert frame.dm.mine_itemsets("*").rows() == [(["a"], 2, 0.5)]
    assert pl.DataFrame({"x": np.array([[1, 2], [2, 2]])}).dm.mine_itemsets("x", min_count=2).rows() == [([2], 2, 1)]


def test_several_columns_identify_a_transaction():
    expected = SALES.with_columns(order=pl.col("order") * 10 + pl.col("time")).dm.mine_itemsets("item", "order")
    assert_frame_equal(SALES.dm.mine_itemsets("item", ["order", "time"]), expected)


def test_nominal_columns_give_column_value_items():
    frame = pl.DataFrame({"age": [1, 2, 8, 9], "vip": [True, True, False, None], "town": ["x", "x", "x", None]})
    binned = frame.dm.bin_equal_width("age", 2)
    assert binned.dm.mine_itemsets(pl.all(), min_count=2, kind="maximal").rows() == [
        (["age=1"], 2, 0.5),
        (["age=0", "town=x", "vip=true"], 2, 0.5),
    ]
    rules = binned.dm.mine_association_rules(pl.all(), antecedent="age", consequent=["vip=false", "vip=unseen"])
    assert rules.select("antecedent", "consequent", "confidence").rows() == [(["age=1"], ["vip=false"], 0.5)]


def test_min_support_is_compared_exactly():
    frame = pl.DataFrame({"basket": [[1]] * 7 + [[2]] * 93})
    assert len(frame.dm.mine_itemsets("basket", min_support=0.07)) == 2
    assert len(frame.dm.mine_itemsets("basket", min_support=0.0700001)) == 1


@pytest.mark.parametrize("name", ["itemsets", "sequences"])
def test_default_is_the_shortest_thousand_of_many_ties(name):
    result = MINERS[name](make_identical_baskets(200))
    assert result.to_series().list.len().value_counts().sort(pl.first()).rows() == [(1, 200), (2, 800)]


@pytest.mark.parametrize("kind", ["closed", "maximal"])
def test_closed_itemsets_do_not_enumerate_their_subsets(kind):
    result = MINERS["itemsets"](make_identical_baskets(500), kind=kind)
    assert result.rows() == [(list(range(500)), 2, 1)]


def test_consequent_prunes_the_search():
    frame = pl.concat(
        [make_identical_baskets(100), pl.DataFrame({"order": 3, "item": [0, -1], "time": 0})], how="vertical_relaxed"
    )
    for threshold in ({"min_count": 1}, {}):
        rules = MINERS["rules"](frame, consequent=-1, min_confidence=0.3, **threshold)
        assert rules.select("antecedent", "consequent", "confidence").rows() == [([0], [-1], 1 / 3)]


@for_each_miner
def test_too_many_patterns_are_refused(mine):
    with pytest.raises(pdm.LimitError, match="max_patterns=100,000 frequent patterns"):
        mine(make_identical_baskets(200), min_count=2, max_patterns=100_000)
    pattern_count = len(mine(make_identical_baskets(5), min_count=2))
    assert len(mine(make_identical_baskets(5), min_count=2, max_patterns=pattern_count)) == pattern_count
    with pytest.raises(pdm.LimitError):
        mine(make_identical_baskets(5), min_count=2, max_patterns=pattern_count - 1)


def test_interrupt_stops_the_search(monkeypatch):
    call_kernel = search._Worker._call_kernel

    def interrupt_and_call(worker):
        if threading.current_thread() is threading.main_thread():
            signal.raise_signal(signal.SIGINT)
        call_kernel(worker)

    monkeypatch.setattr(search._Worker, "_call_kernel", interrupt_and_call)
    with pytest.raises(KeyboardInterrupt):
        MINERS["itemsets"](make_identical_baskets(200), min_count=2, max_patterns=2**31 - 1)


@for_each_miner
def test_source_that_changes_between_passes_is_refused(mine):
    frames = iter([SALES, SALES[:3]])
    with pytest.raises(pdm.SourceError, match="changed between two reads"):
        mine(pl.defer(lambda: next(frames, SALES[:1]), schema=SALES.schema)).collect()


@for_each_miner
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_support": 5}, "min_count takes a count"),
        ({"min_support": 0}, "min_support"),
        ({"min_count": 0.5}, "min_count"),
        ({"min_count": 2, "min_support": 0.5}, "only one"),
        ({"max_length": 0}, "max_length"),
    ],
)
def test_invalid_option_raises_at_the_call(mine, options, message):
    with pytest.raises(pdm.OptionError, match=message):
        mine(SALES.lazy(), **options)


def test_invalid_columns_and_items_are_named():
    with pytest.raises(pdm.DtypeError, match="Pass transaction="):
        SALES.dm.mine_itemsets("item")
    with pytest.raises(pdm.ColumnError, match="Did you mean 'order'"):
        SALES.dm.mine_itemsets("item", "ordr")
    with pytest.raises(pdm.ColumnError, match="both the item and a key"):
        SALES.dm.mine_itemsets("item", "item")
    with pytest.raises(pdm.OptionError, match=r"no item of consequent=\['2'\]"):
        MINERS["rules"](SALES, consequent="2")


def test_rules_chart_shows_the_first_rules():
    rules = MINERS["rules"](SALES)
    chart = rules.lazy().dm.plot_association_rules(max_rules=3).to_dict()
    assert f"The first 3 of {len(rules)} rules" in vl_convert.vegalite_to_svg(chart)
    points = {(point["antecedent"], point["consequent"]) for point in chart["data"]["values"]}
    assert points == {(", ".join(map(str, row[0])), ", ".join(map(str, row[1]))) for row in rules[:3].rows()}


def test_narrow_floats_stand_for_their_decimals():
    frame = pl.DataFrame({"basket": [[0.1, 0.7]] * 7 + [[0.7]] * 93}, schema={"basket": pl.List(pl.Float32)})
    thresholds = {"min_support": np.float32(0.07), "min_confidence": np.float32(0.07)}
    assert frame.dm.mine_association_rules("basket", consequent=0.1, **thresholds)["confidence"].to_list() == [0.07]


def test_column_names_may_contain_the_separator():
    frame = pl.DataFrame({"a": ["b"], "a=b": [1]})
    assert frame.dm.mine_association_rules(pl.all(), consequent="a")["consequent"].to_list() == [["a=b"]]
    with pytest.raises(pdm.ColumnError, match="two columns have the item 'a=b=1'"):
        frame.with_columns(a=pl.lit("b=1")).dm.mine_itemsets(pl.all())
