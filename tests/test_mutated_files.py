"""Any change to a model file gives a `DmError` or a working object."""

import copy
import json
import os
import random

import polars as pl
import pytest

import polars_dm as pdm
from polars_dm.core.serialization import Serializable, serialize
from tests.contract.case import make_standard_frame
from tests.contract.test_steps import CASES
from tests.faults import dump_with_checksum

MUTATION_COUNT = int(os.environ.get("POLARS_DM_MUTATIONS", "20"))
FRAME = make_standard_frame().with_columns(size=pl.col("text").cast(pl.Enum(["red", "green", "blue"])))
MODELS = {
    "cart": lambda dm: dm.tree_fit("y", ["n", "text", "day", "size"], algorithm="cart", max_depth=4),
    "c45": lambda dm: dm.tree_fit("y", ["x", "text", "size"], algorithm="c45", prune=None),
    "regression-tree": lambda dm: dm.tree_fit("z", task="regress", max_depth=2),
    "boosting": lambda dm: dm.boosting_fit("y", ["n", "text", "day", "size"], n_trees=3, min_leaf=2),
    "forest": lambda dm: dm.forest_fit("z", task="regress", n_trees=2, max_depth=3),
    "bayes": lambda dm: dm.bayes_fit("y"),
    "bayes-network": lambda dm: dm.bayes_network_fit("y"),
    "dependency-network": lambda dm: dm.bayes_network_fit(structure="chow_liu"),
    "knn": lambda dm: dm.knn_fit("y", k=[1, 3]),
    "knn-gower": lambda dm: dm.knn_fit("z", metric="gower", task="regress"),
    "logistic": lambda dm: dm.linear_fit("y"),
    "least-squares": lambda dm: dm.linear_fit("z", task="regress"),
    "isotonic": lambda dm: dm.calibrate_model(dm.bayes_fit("y")),
    "sigmoid": lambda dm: dm.calibrate_model(dm.bayes_fit("y"), "sigmoid"),
    "mlp": lambda dm: dm.mlp_fit("y", hidden_sizes=(3,), max_epochs=2),
    "rules": lambda dm: dm.rules_fit("y"),
    "kmeans": lambda dm: dm.kmeans_fit(["x", "text"], 3),
    "loglinear": lambda dm: dm.loglinear_fit(["text", "y"], [["text"], ["y"]]),
    "balanced": lambda _: pdm.Recipe().balance_classes("y").bayes_fit("y").fit(FRAME),
    "pipeline": lambda _: pdm.Recipe().impute("x", "mean").normalize("x", "zscore").tree_fit("y").fit(FRAME),
}
SUBJECTS = {name: (lambda fit=fit: fit(FRAME.dm), FRAME) for name, fit in MODELS.items()} | {
    case.name: (lambda case=case: case.call(pdm.Recipe(), str).fit(case.frame), case.frame) for case in CASES
}
INVALID_VALUES = [None, True, 0, -1, 2, 10**9, 2**64, 0.5, -1e308, "", "x", "nan", "inf", [], {}]
DTYPES = [["Int8"], ["Float64"], ["String"], ["Boolean"], ["Date"], ["Null"], ["Enum", ["red"]]]
REPORT_METHODS = {
    pdm.Pipeline: ["summary"],
    pdm.Tree: ["nodes", "rules", "importances", "to_sql", "to_dot"],
    pdm.Boosting: ["importances", "scores", "expr", "to_sql"],
    pdm.Forest: ["importances", "expr", "to_sql"],
    pdm.BayesNetwork: ["arcs", "to_dot", "expr", "to_sql"],
    pdm.NaiveBayes: ["summary"],
    pdm.NearestNeighbors: ["summary", "scores"],
    pdm.LinearModel: ["coefficients"],
    pdm.RuleList: ["rules"],
    pdm.MLP: ["scores"],
    pdm.KMeans: ["centers", "hierarchy", "scores"],
    pdm.LogLinearModel: ["cells"],
}


def mutate_content(content, rng):
    """Change one value, selected by a random walk from the root, and describe the change."""
    parent, path = content, []
    while True:
        key = rng.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
        path.append(key)
        old = parent[key]
        if not isinstance(old, dict | list) or not old or rng.random() < 0.12:
            break
        parent = old
    if key == "dtype":
        choices = DTYPES
    elif isinstance(old, list):
        choices = [old[:-1], old[::-1], old + old[-1:], [], None]
    elif type(old) in (int, float):
        choices = [old + 1, old - 1, -old, old * 1000, *rng.sample(INVALID_VALUES, 6)]
    else:
        choices = INVALID_VALUES
    parent[key] = copy.deepcopy(rng.choice(choices))
    # Keep the shape consistent, so that the change reaches the checks after deserialization.
    if key == "values" and len(parent.get("shape", ())) == 1 and isinstance(parent[key], list):
        parent["shape"] = [len(parent[key])]
    return f"{path}: {str(old)[:60]} -> {str(parent[key])[:60]}"


def exercise_fitted(fitted, frame):
    """Lazy queries are collected here, so that no Polars error is translated to a `SourceError`."""
    str(fitted)
    for method in REPORT_METHODS[type(fitted)]:
        getattr(fitted, method)()
    model = getattr(fitted, "model", fitted)
    if isinstance(fitted, pdm.Pipeline):
        assert fitted.transform(frame.lazy()).collect().height == frame.height
    if isinstance(model, pdm.Model):
        predictions = frame.lazy().dm.predict(fitted, proba=bool(model.classes), explain=isinstance(model, pdm.Tree))
        assert predictions.collect().height == frame.height
        if isinstance(model, pdm.Tree | pdm.Boosting | pdm.Forest | pdm.LinearModel):
            assert frame.lazy().dm.predict(fitted, explain=True, contributions=True).collect().height == frame.height
        frame.lazy().dm.drift(fitted).collect()


@pytest.mark.parametrize("name", SUBJECTS)
def test_mutated_file_raises_or_works(name, tmp_path):
    fit, frame = SUBJECTS[name]
    path, rng = tmp_path / "saved.json", random.Random(name)
    fit().save(path)
    text, failures = path.read_text(), []
    exercise_fitted(pdm.load(path), frame)
    for _ in range(MUTATION_COUNT):
        document = json.loads(text)
        # A pipeline's own fields are few, so most changes go to its step.
        steps = document["content"].get("steps")
        change = mutate_content(rng.choice(steps) if steps and name not in MODELS else document["content"], rng)
        path.write_text(dump_with_checksum(document))
        try:
            exercise_fitted(pdm.load(path), frame)
        except pdm.DmError:
            continue
        except (Exception, pl.exceptions.PanicException) as error:
            failures.append(f"{change} gave {type(error).__name__}: {str(error)[:100]}")
    assert not failures, "\n".join(failures)


def test_every_saved_type_is_mutated():
    text = json.dumps([serialize(fit()) for fit, _ in SUBJECTS.values()])
    assert not [tag for tag in Serializable._classes_by_tag if f'"type": "{tag}"' not in text]
