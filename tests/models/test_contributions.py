"""SHAP values against the definition of the Shapley value, and the reasons that are built from them."""

import math
from itertools import product

import numpy as np
import polars as pl
import pytest
from scipy.special import logit, softmax

import polars_dm as pdm
from tests.models.ensemble.random_ensembles import RandomEnsemble
from tests.models.tree.random_trees import (
    assemble_tree,
    make_boundary_rows,
    make_continuous_feature,
    make_float_features,
    make_mixed_features,
    make_nominal_feature,
    make_ordinal_feature,
    make_random_tree,
    predict_naively,
)

COLUMNS = [
    make_continuous_feature("x", pl.Float64, [-1.0, 0.0, 0.5, 2.0]),
    make_continuous_feature("n", pl.Int64, [2**60, 2**60 + 1, 2**60 + 5], pl.Int64),
    make_nominal_feature("color", ["blue", "green", "red", "white"]),
    make_ordinal_feature("size", has_thresholds=True),
]
ROWS = make_boundary_rows(1, COLUMNS, 70, missing=0.2)
ABC = ("a", "b", "c")


def get_contributions(frame, model):
    """Of shape (rows, features + 1, scores)."""
    fields = frame.dm.predict(model, contributions=True)["prediction_contributions"].struct.unnest()
    structs = [column.struct.unnest() for column in fields] if fields.dtypes[0] == pl.Struct else [fields]
    return np.stack([struct.to_numpy() for struct in structs], axis=-1)


def compute_shapley_values(expectations):
    """From the expectations of shape (2, ..., 2, rows, scores), whose leading axes are the known features."""
    count = expectations.ndim - 2
    values = np.zeros((count, *expectations.shape[-2:]))
    for known, feature in product(np.ndindex(expectations.shape[:count]), range(count)):
        if not known[feature]:
            gain = expectations[*known[:feature], 1, *known[feature + 1 :]] - expectations[known]
            values[feature] += gain / (count * math.comb(count - 1, sum(known)))
    return np.concatenate([values, expectations[(0,) * count][None]]).transpose(1, 0, 2)


def find_branch_shares(tree, node):
    """Each row's share of each branch of `node`, from a naive prediction by that split alone."""
    table, items = tree.table, slice(*tree.table.split_offset[node : node + 2])
    children = range(table.first_child[node], table.first_child[node] + table.branches[node])
    split = {"feature": table.feature[node], "keys": table.test_key[items], "branch_of": table.test_branch[items]}
    split |= {"missing": table.missing_branch[node], "default": table.default_branch[node]}
    split["children"] = [{"children": []} for _ in children]
    stump = assemble_tree(split, COLUMNS, (), tree.options.uses_fractional_instances, np.random.default_rng(0))
    fractions = table.weight[children] / table.weight[children].sum()
    leaves = predict_naively(stump, ROWS)[0]
    return (
        children,
        fractions,
        np.array([fractions if leaf is None else np.eye(len(children))[leaf - 1] for leaf in leaves]),
    )


def compute_expectations(tree, values, node=0):
    """For each set of known features, the mean of `values` with the other features' branches by weight."""
    shape = (2,) * len(COLUMNS) + (ROWS.height, values.shape[1])
    if tree.table.is_leaf[node]:
        return np.broadcast_to(values[node], shape)
    children, fractions, shares = find_branch_shares(tree, node)
    is_known = np.indices(shape)[tree.table.feature[node]]
    return sum(
        np.where(is_known, shares[:, [branch]], fractions[branch]) * compute_expectations(tree, values, child)
        for branch, child in enumerate(children)
    )


@pytest.mark.parametrize("is_fractional", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_tree_equals_brute_force(seed, is_fractional):
    tree = make_random_tree(seed, COLUMNS, 14, classes=(), is_fractional=is_fractional, chain=seed == 2)
    expected = compute_shapley_values(compute_expectations(tree, tree.table.value[:, None]))
    np.testing.assert_allclose(get_contributions(ROWS, tree), expected, atol=1e-10)
    np.testing.assert_allclose(expected.sum(axis=1)[:, 0], ROWS.dm.predict(tree)["prediction"], atol=1e-10)


@pytest.mark.parametrize(
    ("kind", "classes"), [("boosting", ()), ("boosting", ABC), ("forest", ABC), ("forest", ABC[:2])]
)
def test_ensemble_equals_brute_force(kind, classes):
    ensemble = RandomEnsemble(COLUMNS, 3, 9, classes=classes, kind=kind)
    expected = compute_shapley_values(ensemble.combine_trees(compute_expectations))
    np.testing.assert_allclose(get_contributions(ROWS, ensemble.model), expected, atol=1e-12)


@pytest.mark.parametrize("classes", [ABC[:1], ABC[:2], ABC])
@pytest.mark.parametrize(("split_count", "is_fractional"), [(0, False), (60, False), (60, True)])
def test_classification_tree_sums_to_its_probabilities(classes, split_count, is_fractional):
    columns = make_mixed_features()
    tree = make_random_tree(0, columns, split_count, classes=classes, is_fractional=is_fractional)
    rows = make_boundary_rows(0, columns, 40)
    probabilities = rows.dm.predict(tree, proba=True)[:, -len(classes) :].to_numpy()
    expected = np.array(predict_naively(tree, rows)[2]) if is_fractional else probabilities
    totals = get_contributions(rows, tree).sum(axis=1)
    np.testing.assert_allclose(totals, expected[:, -totals.shape[1] :], atol=1e-12)


def test_very_deep_tree_is_numerically_stable():
    columns = make_float_features(60)
    tree, rows = make_random_tree(0, columns, 400, classes=(), chain=True), make_boundary_rows(0, columns, 20)
    np.testing.assert_allclose(
        get_contributions(rows, tree).sum(axis=1)[:, 0], rows.dm.predict(tree)["prediction"], atol=1e-9
    )


def make_loans(row_count=300):
    rng = np.random.default_rng(0)
    debt, age, home = (
        rng.integers(0, 90, row_count) * 100,
        rng.integers(20, 70, row_count),
        rng.integers(0, 3, row_count),
    )
    risk = debt / 1000 - age / 50 + 2 * (home == 2) + rng.normal(size=row_count)
    columns = {"debt": debt, "age": age, "home": np.array(["own", "family", "rent, shared"])[home]}
    return pl.DataFrame(columns | {"risk": risk, "late": risk > 4, "band": np.digitize(risk, [3, 5])})


LOANS, FEATURES = make_loans(), ["debt", "age", "home"]


def test_linear_model_equals_brute_force_over_the_training_rows():
    model = LOANS.dm.linear_fit("risk", FEATURES, task="regress")
    rows = pl.DataFrame({"debt": [100, None, 7000], "age": [30, 40, 50], "home": ["own", "new", None]})
    expectations = np.zeros((2, 2, 2, rows.height, 1))
    for known in np.ndindex(2, 2, 2):
        names = [name for name, is_known in zip(FEATURES, known, strict=True) if is_known]
        mixed = rows.with_row_index().select("index", *names).join(LOANS.drop(names), how="cross")
        means = mixed.dm.predict(model).group_by("index").agg(pl.mean("prediction")).sort("index")
        expectations[known] = means.select("prediction").to_numpy()
    np.testing.assert_allclose(get_contributions(rows, model), compute_shapley_values(expectations), atol=1e-10)


def test_logistic_models_sum_to_the_log_odds():
    binary, multiclass = (LOANS.dm.linear_fit(target, FEATURES) for target in ("late", "band"))
    probabilities = LOANS.dm.predict(binary, proba=True)["prediction_proba_True"].to_numpy()
    np.testing.assert_allclose(get_contributions(LOANS, binary).sum(axis=1)[:, 0], logit(probabilities), atol=1e-8)
    expected = LOANS.dm.predict(multiclass, proba=True)[:, -3:].to_numpy()
    np.testing.assert_allclose(softmax(get_contributions(LOANS, multiclass).sum(axis=1), axis=1), expected)


@pytest.mark.parametrize("method", ["linear_fit", "tree_fit"])
def test_contributions_are_in_the_units_of_a_normalized_target(method):
    scaled = getattr(pdm.Recipe().normalize("risk", "zscore"), method)("risk", FEATURES, task="regress").fit(LOANS)
    totals = get_contributions(LOANS, scaled).sum(axis=1)[:, 0]
    np.testing.assert_allclose(totals, LOANS.dm.predict(scaled)["prediction"], atol=1e-9)


def format_reason(row, contributions):
    texts = {name: f"{name} = {row[name]}".replace("rent, shared", '"rent, shared"') for name in contributions}
    largest = sorted(contributions.items(), key=lambda item: -abs(item[1]))[:3]
    return ", ".join(f"{texts[name].replace('= None', 'is missing')} ({value:+.3g})" for name, value in largest)


@pytest.mark.parametrize(("target", "threshold"), [("late", None), ("late", {True: 0.01}), ("band", None)])
def test_reason_has_input_values_and_refers_to_the_predicted_class(target, threshold):
    recipe = pdm.Recipe().impute("age", "mean").normalize(["debt", "age"], "zscore").one_hot("home")
    pipeline = recipe.linear_fit(target, exclude={"risk", "late", "band"} - {target}).fit(LOANS)
    rows = LOANS.head(12).select(FEATURES).with_columns(pl.when(pl.int_range(12) > 0).then("home"))
    for row in rows.dm.predict(pipeline, explain=True, threshold=threshold, contributions=True).iter_rows(named=True):
        values, label = row["prediction_contributions"], row["prediction"]
        values, sign = (values[str(label)], 1) if target == "band" else (values, 1 if label else -1)
        totals = {name: sign * sum(values[key] for key in values if key.startswith(name)) for name in FEATURES}
        totals = {name: total for name, total in totals.items() if abs(total) > 1e-9}
        assert row["prediction_reason"] == format_reason(row, totals)


def test_reason_lists_the_three_largest_of_any_dtype():
    columns = make_mixed_features()
    model, rows = RandomEnsemble(columns, 8, 12).model, make_boundary_rows(0, columns, 60)
    explained = rows.dm.predict(model, explain=True, contributions=True)
    for reason, values in explained.select("prediction_reason", "prediction_contributions").iter_rows():
        largest = sorted((values[name] for name in model.features), key=abs, reverse=True)[:3]
        assert [float(term.rpartition("(")[2]) for term in reason[:-1].split("), ")] == pytest.approx(largest, rel=6e-3)
    constant = RandomEnsemble(columns, 2, 0).model
    assert set(rows.dm.predict(constant, explain=True)["prediction_reason"]) == {"no feature contributes"}


def test_reason_shows_a_derived_feature_unscaled():
    recipe = pdm.Recipe().derive(ratio="debt / age").normalize("ratio", "zscore")
    pipeline = recipe.linear_fit("risk", ["ratio"], task="regress").fit(LOANS)
    reason = pl.DataFrame({"debt": [9000], "age": [20]}).dm.predict(pipeline, explain=True)["prediction_reason"].item()
    assert reason.startswith("ratio = 450 (+")


def test_feature_names_cannot_collide():
    names = {"debt": "base_value", "age": "*", "home": "^a$"}
    rows = LOANS.select(*FEATURES, "late").rename(names)
    result = rows.dm.predict(rows.dm.linear_fit("late"), explain=True, contributions=True)
    assert result["prediction_contributions"].struct.fields == [*names.values(), "base_value_"]


def test_other_models_raise():
    with pytest.raises(pdm.OptionError, match="contributions=True needs"):
        LOANS.dm.predict(LOANS.dm.bayes_fit("late", FEATURES), contributions=True)
