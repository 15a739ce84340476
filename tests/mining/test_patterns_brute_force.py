from fractions import Fraction

import numpy as np
import polars as pl
import pytest

import polars_dm  # noqa: F401
from tests.mining import brute_force

KINDS = ["all", "closed", "maximal"]


def make_baskets(seed):
    """Dense baskets for even seeds, and for odd ones sparse baskets, which need occurrence delivery."""
    rng = np.random.default_rng(seed)
    row_count, item_count, max_size = (300, 80, 6) if seed % 2 else (int(rng.integers(1, 150)), 7, 10)
    shared_items = [3] * (seed % 3 == 0)
    return [rng.integers(item_count, size=rng.integers(max_size)).tolist() + shared_items for _ in range(row_count)]


def to_frame(baskets):
    return pl.DataFrame({"basket": baskets}, schema={"basket": pl.List(pl.Int64)})


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(12))
def test_itemsets_equal_brute_force(seed, kind):
    baskets, min_count, max_length = make_baskets(seed), 1 + seed % 5, [None, None, 2, 3, 1][seed % 5]
    patterns = brute_force.select_patterns(
        brute_force.count_itemsets(baskets), min_count, kind, brute_force.list_subsets
    )
    expected = {items: count for items, count in patterns.items() if len(items) <= (max_length or 99)}
    options = {"min_count": min_count, "max_length": max_length, "kind": kind}
    result = to_frame(baskets).dm.mine_itemsets("basket", **options)
    assert sorted((tuple(items), count) for items, count, _ in result.rows()) == sorted(expected.items())
    keys = [(-count, len(items)) for items, count, _ in result.rows()]
    assert keys == sorted(keys)
    for top_k in (1, 9, 100):
        assert to_frame(baskets).dm.mine_itemsets("basket", top_k=top_k, **options).equals(result.head(top_k))


@pytest.mark.parametrize("seed", range(24))
def test_rules_equal_brute_force(seed):
    baskets, min_count = make_baskets(seed), 1 + seed % 3
    min_confidence = [Fraction(1, 2), Fraction(1, 3), Fraction(5, 6), Fraction(0), Fraction(1)][seed % 5]
    items = sorted(set().union(*baskets))
    antecedent, consequent = [(None, None), (items[::2], None), (None, items[1:4]), (items[:5], items[3:])][seed // 6]
    expected = {
        (left, right): measures
        for (left, right), measures in brute_force.list_rules(baskets, min_count, min_confidence).items()
        if set(left) <= set(antecedent or items) and set(right) <= set(consequent or items)
    }
    result = to_frame(baskets).dm.mine_association_rules(
        "basket",
        min_count=min_count,
        min_confidence=float(min_confidence),
        antecedent=antecedent,
        consequent=consequent,
    )
    rules = [((tuple(row[0]), tuple(row[1])), (row[2], row[4])) for row in result.rows()]
    assert sorted(rules) == sorted(expected.items())
    counts = brute_force.count_itemsets(baskets)
    lifts = [confidence * len(baskets) / counts[right] for (_, right), (_, confidence) in rules]
    np.testing.assert_allclose(result["lift"].to_numpy(), lifts)
    assert result["lift"].is_sorted(descending=True)


@pytest.mark.parametrize("max_gap", [None, 1, 2])
@pytest.mark.parametrize("seed", range(12))
def test_sequences_equal_brute_force(seed, max_gap):
    rng, kind = np.random.default_rng(seed), KINDS[seed % 3]
    sequences = [
        [set(rng.integers(5, size=rng.integers(1, 4) if seed % 2 else 1).tolist()) for _ in range(rng.integers(1, 6))]
        for _ in range(25)
    ]
    rows = [
        (key, 3 * time, item)
        for key, events in enumerate(sequences)
        for time, event in enumerate(events)
        for item in event
    ]
    frame = pl.DataFrame(rows + rows[::4], schema=["key", "time", "item"], orient="row").sample(
        fraction=1, shuffle=True, seed=0
    )
    min_count, max_length = 2 + seed % 4, [None, None, None, 3, 2][seed % 5]
    patterns = brute_force.select_patterns(
        brute_force.count_sequences(sequences, max_gap),
        min_count,
        kind,
        lambda pattern: brute_force.list_subsequences(pattern, 1 if max_gap else None),
    )
    expected = {pattern: count for pattern, count in patterns.items() if sum(map(len, pattern)) <= (max_length or 99)}
    options = {"min_count": min_count, "max_length": max_length, "kind": kind, "max_gap": max_gap}
    result = frame.dm.mine_sequences("item", "key", "time", **options)
    assert sorted((tuple(map(tuple, pattern)), count) for pattern, count, _ in result.rows()) == sorted(
        expected.items()
    )
    for top_k in (2, 30):
        assert frame.dm.mine_sequences("item", "key", "time", top_k=top_k, **options).equals(result.head(top_k))


@pytest.mark.parametrize("kind", KINDS)
def test_huge_baskets_are_counted(kind):
    baskets, huge_basket = make_baskets(1), list(range(5_000))
    # Each item of `huge_basket` is frequent alone, so it stays in the rows.
    singletons = [[item] for item in huge_basket] * 2
    counts = brute_force.count_itemsets(baskets + singletons)
    counts = {items: count + 2 for items, count in counts.items()}
    expected = brute_force.select_patterns(counts, 3, kind, brute_force.list_subsets)
    result = to_frame([huge_basket, *baskets, huge_basket, *singletons]).dm.mine_itemsets(
        "basket", min_count=3, kind=kind
    )
    assert {tuple(items): count for items, count, _ in result.rows()} == expected
