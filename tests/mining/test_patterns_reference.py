"""Counts and examples from pyfim, mlxtend and SPMF on public data sets."""

import json
import math
import os
from pathlib import Path

import polars as pl
import pytest

import polars_dm  # noqa: F401
from tests.support import needs_reference

pytestmark = needs_reference
DIRECTORY = Path(os.environ.get("POLARS_DM_REFERENCE", ""), "mining")


def list_cases(section):
    path = DIRECTORY / "mining.json"
    results = json.loads(path.read_text())[section] if path.exists() else {}
    return [
        pytest.param(name, case, id=f"{name}-{case['min_support']}-{case['max_length']}")
        for name, result in results.items()
        for case in result["cases"]
    ]


def check_patterns(mine, case, noun, lengths):
    result = mine()
    assert (len(result), result["count"].sum()) == (case[f"{noun}_count"], case["count_sum"])
    assert result.group_by(length=lengths).len().sort("length")["len"].to_list() == case[f"{noun}s_by_length"]
    for example in case["examples"]:
        assert example[result.columns[0]] in result.filter(count=example["count"]).to_series().to_list()
    for kind in ("closed", "maximal"):
        if f"{kind}_count" in case:
            assert len(mine(kind=kind)) == case[f"{kind}_count"]


@pytest.mark.parametrize(("name", "case"), list_cases("itemsets"))
def test_itemsets_and_rules(name, case):
    dm = pl.read_parquet(DIRECTORY / "data" / f"{name}.parquet").dm
    options = {"item": "item", "transaction": "transaction"} | {key: case[key] for key in ("min_support", "max_length")}
    check_patterns(lambda **kind: dm.mine_itemsets(**options, **kind), case, "itemset", pl.col("items").list.len())
    if expected := case.get("rules"):
        rules = dm.mine_association_rules(**options, min_confidence=expected["min_confidence"])
        assert len(rules) == expected["rule_count"]
        assert (rules["consequent"].list.len() == 1).sum() == expected["single_consequent_count"]
        assert (rules["confidence"] == expected["min_confidence"]).sum() == expected["at_threshold_count"]
        assert rules["lift"][:3].to_list() == pytest.approx([example["lift"] for example in expected["examples"]])
        by_sides = {(tuple(row[0]), tuple(row[1])): row[2:] for row in rules.rows()}
        for example in expected["examples"]:
            measures = [math.inf if example[name] is None else example[name] for name in rules.columns[2:]]
            assert by_sides[tuple(example["antecedent"]), tuple(example["consequent"])] == pytest.approx(measures)


@pytest.mark.parametrize(("name", "case"), list_cases("sequences"))
def test_sequences(name, case):
    dm = pl.read_parquet(DIRECTORY / "data" / f"{name}.parquet").dm
    options = {key: case[key] for key in ("min_support", "max_length", "max_gap")}
    lengths = pl.col("pattern").list.eval(pl.element().list.len()).list.sum()
    check_patterns(
        lambda **kind: dm.mine_sequences("item", "sequence", "time", **options, **kind), case, "pattern", lengths
    )
