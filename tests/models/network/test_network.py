import itertools
import math

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_dm as pdm
from polars_dm.core import storage
from polars_dm.models.network import inference
from tests.sql.databases import DIALECTS, assert_sql_agrees
from tests.support import PartitionedSource, save_and_load

ARCS = [("a", "c"), ("b", "c"), ("c", "d"), ("d", "e")]
LOOPY_ARCS = [*ARCS, ("a", "e"), ("b", "d")]
METHODS = ["tan", "search", "chow_liu", "pc"]


def make_frame(row_count, seed=0, missing_rate=0.0):
    """Samples of the network `ARCS`."""
    rng = np.random.default_rng(seed)

    def add_noise(values, size):
        return np.where(rng.random(row_count) < 0.25, rng.integers(0, size, row_count), values)

    a, b = rng.integers(0, 2, (2, row_count))
    d = add_noise(c := add_noise(a + b, 3), 3)
    frame = pl.DataFrame({"a": a, "b": b, "c": c, "d": d, "e": add_noise(d % 2, 2)}).cast(pl.String)
    return frame.select(pl.when(pl.Series(rng.random(row_count) >= missing_rate)).then(name) for name in frame.columns)


FRAME, INCOMPLETE = make_frame(3_000), make_frame(40, 1, 0.4)


def get_arcs(model):
    return set(model.arcs().select("parent", "child").rows())


def enumerate_joint(frame, arcs):
    """Every combination of levels with its Laplace-smoothed `probability`."""
    levels = [column.drop_nulls().unique().sort() for column in frame]
    joint = pl.DataFrame(list(itertools.product(*levels)), frame.columns, orient="row").with_columns(probability=1.0)
    for child, states in zip(frame.columns, levels, strict=True):
        family = [*(parent for parent, head in arcs if head == child), child]
        rows = frame.select(family).drop_nulls().rows()
        parent_rows = [row[:-1] for row in rows]
        factors = [(rows.count(row) + 1) / (parent_rows.count(row[:-1]) + len(states)) for row in joint[family].rows()]
        joint = joint.with_columns(pl.col("probability") * pl.Series(factors))
    return joint


def filter_evidence(joint, evidence):
    return joint.filter(True, *(pl.col(name) == value for name, value in evidence.items() if value is not None))


@pytest.mark.parametrize("batch_cells", [2**22, 64])
@pytest.mark.parametrize("target", ["a", "c", "e"])
def test_posteriors_equal_enumeration(target, batch_cells, monkeypatch):
    monkeypatch.setattr(inference, "_CELLS_PER_BATCH", batch_cells)
    train = make_frame(200, 2, 0.1).drop_nulls(target)
    model, joint = train.dm.bayes_network_fit(target, structure=LOOPY_ARCS), enumerate_joint(train, LOOPY_ARCS)
    rows = INCOMPLETE.drop(target)
    predicted = rows.dm.predict(model, proba=True)
    for evidence, actual in zip(rows.to_dicts(), predicted.select("^prediction_proba.*$").rows(), strict=True):
        sums = filter_evidence(joint, evidence).group_by(target).agg(pl.sum("probability")).sort(target)["probability"]
        expected = pytest.approx((sums / sums.sum()).to_list(), abs=1e-12)
        assert list(actual) == expected
        assert model.query_posterior(target, evidence)["probability"].to_list() == expected
    assert_frame_equal(rows.select(model.expr()), predicted.select("prediction"))


def test_prediction_without_target_is_the_log_probability(tmp_path):
    model = save_and_load(FRAME.head(200).dm.bayes_network_fit(structure=LOOPY_ARCS), tmp_path)
    joint = enumerate_joint(FRAME.head(200), LOOPY_ARCS)
    expected = [math.log(filter_evidence(joint, row)["probability"].sum()) for row in INCOMPLETE.to_dicts()]
    assert INCOMPLETE.dm.predict(model)["prediction"].to_list() == pytest.approx(expected, abs=1e-12)
    assert INCOMPLETE.select(model.expr())["prediction"].to_list() == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("options", [{}, {"score": "bdeu"}, {"structure": "pc", "alpha": 0.01}], ids=str)
def test_generating_graph_is_recovered(options):
    assert get_arcs(make_frame(5_000, 3).dm.bayes_network_fit(**options)) == set(ARCS)


def test_missing_values_hide_no_dependency_and_favor_no_parent():
    noise = make_frame(5_000, 5, 0.9)["c"]
    frame = make_frame(5_000, 3, 0.2).with_columns(noise=noise)
    assert get_arcs(frame.dm.bayes_network_fit(structure="pc", alpha=0.01)) == set(ARCS)
    for score in ("bic", "bdeu"):
        skeleton = set(map(frozenset, get_arcs(frame.dm.bayes_network_fit(score=score))))
        assert skeleton >= set(map(frozenset, ARCS)) and not any("noise" in edge for edge in skeleton)


def test_bic_and_strength_equal_their_definitions():
    def compute_entropy(*names):
        return FRAME.group_by(names).len()["len"].entropy()

    model = FRAME.select("a", "b", "c").dm.bayes_network_fit(structure=ARCS[:2])
    conditional = compute_entropy("a", "b", "c") - compute_entropy("a", "b")
    log_likelihood = -FRAME.height * (compute_entropy("a") + compute_entropy("b") + conditional)
    assert model.bic == pytest.approx(log_likelihood - math.log(FRAME.height) / 2 * (1 + 1 + 8))
    bits = (compute_entropy("b", "c") - compute_entropy("b") - conditional) / math.log(2)
    assert model.arcs().filter(parent="a")["strength"].item() == pytest.approx(bits)


@pytest.mark.parametrize("structure", METHODS)
@pytest.mark.parametrize("seed", range(4))
def test_constraints_hold(structure, seed):
    pairs = [tuple(pair) for pair in np.random.default_rng(seed).permutation(list(itertools.permutations("abcde", 2)))]
    options = {"required": pairs[:1], "forbidden": pairs[1:7], "max_parents": 1 + seed % 2}
    model = FRAME.dm.bayes_network_fit("e", structure=structure, **options)
    assert pairs[0] in get_arcs(model) and get_arcs(model).isdisjoint(pairs[1:7])
    assert model.arcs()["child"].unique_counts().max() <= options["max_parents"]


@pytest.mark.parametrize("structure", METHODS)
def test_row_order_partitions_and_spilling_change_nothing(structure, monkeypatch):
    frame, recipe = make_frame(600, 4, 0.1), pdm.Recipe().bayes_network_fit("e", structure=structure, restarts=3)
    expected = recipe.fit(frame).model
    monkeypatch.setattr(storage, "MEMORY_LIMIT_BYTES", 1_000)
    for source in (frame.reverse(), frame.lazy(), PartitionedSource(frame)):
        model = recipe.fit(source).model
        assert model.arcs().equals(expected.arcs()) and model.bic == expected.bic


def test_identifier_is_no_parent():
    frame = FRAME.with_columns(id=pl.format("row {}", pl.row_index()))
    assert "id" not in frame.dm.bayes_network_fit("e").arcs()["parent"]


def test_unseen_evidence_is_summed_out_with_a_warning():
    model = FRAME.dm.bayes_network_fit()
    with pytest.warns(UserWarning, match="'c' never had the value 'x'"):
        assert model.query_posterior("d", {"c": "x", "a": "1"}).equals(model.query_posterior("d", {"a": "1"}))


def test_numeric_variables_have_intervals():
    model = pl.DataFrame({"x": [1, 2, 3, 4] * 9, "y": [0.5, 0.5, 2.5, 2.5] * 9}).dm.bayes_network_fit(smoothing=0)
    assert model.query_posterior("y", {"x": 3.7}).rows() == [("(-inf, 1.5]", 0.0), ("(1.5, inf)", 1.0)]


def test_impossible_evidence_raises_in_a_query_but_not_in_predict():
    frame = pl.DataFrame({name: ["u", "v"] * 9 for name in "xyz"})
    model = frame.dm.bayes_network_fit("z", smoothing=0)
    with pytest.raises(pdm.DataError, match="probability 0"):
        model.query_posterior("z", {"x": "u", "y": "v"})
    assert pl.DataFrame({"x": "u", "y": "v"}).dm.predict(model, proba=True)["prediction_proba_u"].is_finite().all()


def test_intractable_inference_is_refused():
    pairs = list(itertools.combinations([f"root{index}" for index in range(8)], 2))
    arcs = [(parent, "+".join(pair)) for pair in pairs for parent in pair]
    frame = pl.DataFrame({name: list("abcdefghij") for arc in arcs for name in arc})
    model, evidence = frame.dm.bayes_network_fit("root0", structure=arcs), {child: "a" for _, child in arcs}
    assert frame.dm.predict(model)["prediction"].equals(frame["root0"])
    assert model.query_posterior("root0+root1")["probability"].sum() == pytest.approx(1)
    with pytest.raises(pdm.LimitError, match="100,000,000 cells"):
        model.query_posterior("root0", evidence)
    with pytest.raises(pdm.LimitError, match="100,000,000 cells"):
        frame.with_columns(pl.col(r"^root\d$").replace("a", None)).dm.predict(model)
    for export in (model.expr, model.to_sql):
        with pytest.raises(pdm.ExportError, match="Use predict"):
            export()


def test_export_of_many_features_is_refused():
    model = pl.DataFrame(np.eye(102, dtype=bool)).dm.bayes_network_fit("column_0")
    with pytest.raises(pdm.ExportError, match="101 variables"):
        model.expr()


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("target", ["c", "e", None])
def test_sql_equals_predict(dialect, target):
    model = FRAME.cast({"d": pl.Int64}).dm.bayes_network_fit(target)
    assert_sql_agrees(dialect, model, INCOMPLETE.cast({"d": pl.Int64}), proba=target is not None)


def test_names_stay_text_in_drawings():
    model = FRAME.rename({"a": 'say "a"\\'}).dm.bayes_network_fit()
    assert r'[label="say \"a\"\\"]' in model.to_dot() and model.to_dot().count("->") == 4
    assert model.plot().to_dict()["layer"][1]["data"]["values"][0]["name"] == 'say "a"\\'


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"structure": "tan"}, "needs a target"),
        ({"structure": [("a", "b"), ("b", "a")]}, "cycle"),
        ({"required": [("a", "a")]}, "cycle"),
        ({"required": ("a", "b")}, "list of"),
        ({"forbidden": [("a", "z")]}, "forbidden names 'z'"),
        ({"required": ARCS, "forbidden": ARCS[:1]}, "both required and forbidden"),
        ({"required": ARCS, "max_parents": 1}, "'c' 2 parents"),
        ({"target": "e", "task": "regress"}, "only classifies"),
    ],
)
def test_invalid_options_raise(options, message):
    with pytest.raises(pdm.DmError, match=message):
        FRAME.dm.bayes_network_fit(**options)
