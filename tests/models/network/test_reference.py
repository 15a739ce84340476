"""Structures and scores against bnlearn's, and posteriors against pgmpy's."""

import json
import os
from functools import cache
from pathlib import Path

import polars as pl
import pytest

from tests.support import needs_reference

pytestmark = [needs_reference, pytest.mark.parametrize("name", ["asia", "child", "insurance", "alarm"])]
DIRECTORY = Path(os.environ.get("POLARS_DM_REFERENCE", ""), "mining")


@cache
def read_network(name):
    results = json.loads((DIRECTORY / "mining.json").read_text("utf-8"))["networks"][f"network_{name}"]
    return pl.read_parquet(DIRECTORY / "data" / f"network_{name}.parquet"), results


def get_skeleton(arcs):
    return {frozenset(arc[:2]) for arc in arcs}


def test_search_reaches_the_bic_of_tabu_search(name):
    frame, results = read_network(name)
    assert frame.dm.bayes_network_fit().bic >= results["bnlearn_tabu_bic"]["bic"] - 1e-6


def test_trees_equal_bnlearn(name):
    frame, results = read_network(name)
    assert frame.dm.bayes_network_fit(structure="chow_liu").bic == pytest.approx(results["bnlearn_chow_liu"]["bic"])
    tan = results["bnlearn_tan"]
    assert get_skeleton(frame.dm.bayes_network_fit(tan["class"]).arcs().rows()) == get_skeleton(tan["arcs"])


def test_pc_skeleton_equals_bnlearn_or_keeps_true_edges(name):
    """bnlearn also runs tests with under 5 rows per cell, which remove two true edges of `child`."""
    frame, results = read_network(name)
    arcs = frame.dm.bayes_network_fit(structure="pc").arcs().rows()
    expected = get_skeleton(results["bnlearn_pc_stable"]["arcs"])
    assert expected <= get_skeleton(arcs) <= expected | get_skeleton(results["true"]["arcs"])


@pytest.mark.parametrize(("parameters", "smoothing"), [("maximum_likelihood", 0), ("laplace", 1)])
def test_posteriors_and_bic_of_the_true_graph(name, parameters, smoothing):
    frame, results = read_network(name)
    model = frame.dm.bayes_network_fit(structure=results["true"]["arcs"], smoothing=smoothing)
    assert model.bic == pytest.approx(results["true"]["bic"], abs=1e-6)
    cases = [case for case in results["posteriors"] if case["parameters"] == parameters]
    assert cases
    for case in cases:
        posterior = dict(model.query_posterior(case["target"], case["evidence"]).rows())
        assert posterior == pytest.approx(case["posterior"], abs=1e-9)
