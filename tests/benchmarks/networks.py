"""Bayesian networks against pyAgrum and naive Bayes, on the data sets of the directory `POLARS_DM_REFERENCE`."""

import os
from functools import partial
from statistics import fmean

import polars as pl

import polars_dm as pdm
from tests.benchmarks.harness import Case, print_row
from tests.models.network.test_reference import read_network
from tests.support import read_reference_frame, read_weka_results


def _climb_pyagrum(data):
    import pyagrum

    # The setters return borrowed references, so a variable must keep the learner alive.
    learner = pyagrum.BNLearner(data)
    return learner.useGreedyHillClimbing().useScoreBIC().learnDAG()


def _infer_pyagrum(network, target, rows):
    import pyagrum

    engine = pyagrum.LazyPropagation(network)
    engine.addTarget(target)
    for evidence in rows:
        engine.setEvidence(evidence)
        engine.posterior(target)


def bench_speed():
    if not os.environ.get("POLARS_DM_REFERENCE"):
        return
    import pyagrum

    # On a network of this size, pyAgrum is several times faster with one thread.
    pyagrum.setNumberOfThreads(1)
    frame, results = read_network("alarm")
    data, fit = frame.to_pandas(), frame.dm.bayes_network_fit
    baselines = {"pyAgrum": partial(_climb_pyagrum, data)}
    yield Case("Hill climbing on `alarm`", {"DataFrame": partial(fit, tabu=0, restarts=0)}, baselines, {"pyAgrum": 5})
    yield Case("Default search on `alarm`", {"DataFrame": fit}, baselines, {"pyAgrum": 1})

    arcs, target = results["true"]["arcs"], "HYPOVOLEMIA"
    learner, graph = pyagrum.BNLearner(data), pyagrum.DAG()
    learner.useSmoothingPrior(1)
    graph.addNodes(frame.width)
    for arc in arcs:
        graph.addArc(*map(learner.idFromName, arc))
    network, model = learner.learnParameters(graph), fit(target, structure=arcs)
    leaves = frame.head(2_000).drop({target, *(parent for parent, _ in arcs)})
    rows = leaves.with_columns(pl.lit(None, pl.String).alias(name) for name in frame.columns if name not in leaves)
    yield Case(
        f"2,000 posteriors on `alarm`, given its {leaves.width} leaves",
        {"DataFrame": partial(rows.dm.predict, model, proba=True)},
        {"pyAgrum": partial(_infer_pyagrum, network, target, leaves.to_dicts())},
        {"pyAgrum": 10},
    )


def bench_bic():
    for name in ("asia", "child", "insurance", "alarm") if os.environ.get("POLARS_DM_REFERENCE") else ():
        frame, results = read_network(name)
        bic, baseline = frame.dm.bayes_network_fit().bic, results["bnlearn_tabu_bic"]["bic"]
        print_row(f"BIC on `{name}`", "DataFrame", f"{bic:,.1f}", f"bnlearn tabu {baseline:,.1f}")


def bench_accuracy():
    recipes, accuracies = (pdm.Recipe().bayes_network_fit("class"), pdm.Recipe().bayes_fit("class")), []
    for name in read_weka_results():
        frame = read_reference_frame(name)
        accuracies.append([frame.dm.cross_validate(recipe, "fold").accuracy for recipe in recipes])
        print_row(f"Accuracy on `{name}`", "TAN", f"{accuracies[-1][0]:.2%}", f"bayes_fit {accuracies[-1][1]:.2%}")
    if accuracies:
        tan, naive = map(fmean, zip(*accuracies, strict=True))
        print_row(f"Mean accuracy on {len(accuracies)} tables", "TAN", f"{tan:.2%}", f"bayes_fit {naive:.2%}")
