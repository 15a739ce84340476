import numpy as np
import polars as pl
import pytest
from distributed import Client
from polars.testing import assert_frame_equal

import polars_dm as pdm

RNG = np.random.default_rng(0)
ROWS = pl.DataFrame({"order": np.sort(RNG.integers(300, size=1_500)), "item": RNG.geometric(0.2, 1_500).astype(str)})


@pytest.fixture(scope="module")
def client():
    with Client(processes=False, host="127.0.0.1", protocol="tcp", dashboard_address=None) as client:
        yield client


def write_shards(parts, directory, client):
    for index, part in enumerate(parts):
        part.write_parquet(directory / f"{index}.parquet")
    return pdm.Shards(directory / "*.parquet", client)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("mine_itemsets", {"min_count": 8}),
        ("mine_itemsets", {"top_k": 150}),
        ("mine_itemsets", {"min_count": 999}),
        ("mine_itemsets", {"min_count": 4, "kind": "closed", "max_length": 3}),
        ("mine_itemsets", {"min_count": 8, "kind": "maximal"}),
        ("mine_association_rules", {"min_count": 8}),
        ("mine_association_rules", {"min_count": 4, "consequent": ["2", "5"], "min_confidence": 0.3}),
    ],
)
def test_transactions_may_span_files(method, options, client, tmp_path):
    shards = write_shards([ROWS[:0], ROWS[:700], pl.concat([ROWS[700:], ROWS[:300:7]])], tmp_path, client)
    expected = getattr(ROWS.dm, method)("item", "order", **options)
    assert_frame_equal(getattr(pdm.dm(shards), method)("item", "order", **options), expected)


def test_list_column_on_shards(client, tmp_path):
    baskets = ROWS.group_by("order").agg("item")
    shards = write_shards([baskets[:3], baskets[3:]], tmp_path, client)
    assert_frame_equal(pdm.dm(shards).mine_itemsets("item", top_k=60), baskets.dm.mine_itemsets("item", top_k=60))
    with pytest.raises(pdm.OptionError, match="mine_sequences: this needs all rows on one machine"):
        pdm.dm(shards).mine_sequences("item", "order", "order")


def test_huge_basket_on_shards(client, tmp_path):
    items = [str(item) for item in range(400)]
    baskets = pl.DataFrame({"item": [items, items[:3], items[1:4], *([item] for item in items)]})
    shards = write_shards([baskets[:2], baskets[2:]], tmp_path, client)
    assert_frame_equal(pdm.dm(shards).mine_itemsets("item", min_count=2), baskets.dm.mine_itemsets("item", min_count=2))
