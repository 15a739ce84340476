"""What holds of every model other than trees, which have their own suite."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from polars.testing import assert_frame_equal

import polars_dm as pdm
from polars_dm.core.model_file import compute_checksum
from tests.support import PartitionedSource, list_plan_violations, save_and_load, track_reads

GRADE = pl.Enum(["low", "mid", "high"])


@dataclass
class Case:
    method: str
    report: str
    target: str | None = None
    options: dict = field(default_factory=dict)

    def __str__(self):
        return "-".join(map(str, [self.method, self.target, *self.options.values()]))

    def call_fit(self, namespace, features):
        arguments = [features] if self.target is None else [self.target, features]
        return getattr(namespace, self.method)(*arguments, **self.options)

    def fit(self, data, features=None):
        return self.call_fit(pdm.dm(data), features or self.features)

    @property
    def features(self):
        return ["n", "color", "grade", "flag"] if self.method == "loglinear_fit" else FEATURES

    def predict_columns(self, frame, model):
        predicted = frame.dm.predict(model, proba=self.target in ("label", "pair"))
        return predicted.select(cs.starts_with("prediction")).lazy().collect()


FEATURES = ["x", "n", "color", "grade", "flag", "when"]
BOOSTING = {"n_trees": 10, "learning_rate": 0.3, "row_fraction": 1.0, "feature_fraction": 1.0}
REGRESS = {"task": "regress"}
CASES = [
    Case("knn_fit", "summary", "label"),
    Case("knn_fit", "scores", "amount", REGRESS | {"k": [1, 3, 5], "weights": "distance", "scale": "zscore"}),
    Case("knn_fit", "summary", "pair", {"metric": "gower"}),
    Case("knn_fit", "summary", "label", {"metric": "pearson"}),
    Case("bayes_fit", "summary", "label"),
    Case("bayes_fit", "summary", "pair"),
    Case("bayes_network_fit", "arcs", "label"),
    Case("bayes_network_fit", "arcs", "pair", {"structure": "search", "restarts": 2}),
    Case("linear_fit", "coefficients", "label"),
    Case("linear_fit", "coefficients", "pair"),
    Case("linear_fit", "coefficients", "amount", REGRESS),
    Case("boosting_fit", "scores", "label", BOOSTING),
    Case("boosting_fit", "importances", "amount", REGRESS | BOOSTING),
    Case("forest_fit", "importances", "pair", {"n_trees": 8, "feature_fraction": 1.0}),
    Case("mlp_fit", "scores", "label", {"hidden_sizes": (8,), "max_epochs": 10}),
    Case("mlp_fit", "scores", "amount", REGRESS | {"hidden_sizes": (6, 3), "max_epochs": 20}),
    Case("rules_fit", "rules", "label"),
    Case("rules_fit", "rules", "pair", {"algorithm": "genetic", "population_size": 20}),
    Case("kmeans_fit", "centers", options={"k": [2, 3], "restarts": 2}),
    Case("loglinear_fit", "cells", options={"margins": 2}),
]

pytestmark = pytest.mark.parametrize("case", CASES, ids=str)


def make_frame(row_count, seed):
    rng = np.random.default_rng(seed)
    x, color = rng.integers(-400, 400, row_count) / 128, rng.integers(0, 3, row_count)
    signal = x + color + rng.normal(size=row_count)
    frame = pl.DataFrame(
        {
            "x": x,
            "n": rng.choice([-100, 0, 100], row_count),
            "color": np.array(["red", "green", "blue"])[color],
            "grade": pl.Series(rng.choice(["low", "mid", "high"], row_count)).cast(GRADE),
            "flag": rng.random(row_count) < 0.5,
            "when": pl.Series(1_700_000_000_000_000 + rng.integers(0, 10**6, row_count) * 1000).cast(pl.Datetime),
            "label": np.array(["a", "b", "c"])[np.digitize(signal, [0, 2])],
            "pair": signal > 1,
            "amount": signal,
        }
    )
    return frame.with_columns(pl.when(pl.Series(rng.random(row_count) > 0.1)).then(name) for name in frame.columns)


TRAIN, NEW = make_frame(200, 0), make_frame(50, 1).drop("label", "pair", "amount")


def assert_same(left, right):
    assert_frame_equal(left, right, rel_tol=1e-5, abs_tol=1e-6)


def test_eager_lazy_recipe_and_reloaded_models_agree(case, tmp_path):
    model = case.fit(TRAIN)
    expected = case.predict_columns(NEW, model)
    assert expected["prediction"].n_unique() > 1 and not expected["prediction"].has_nulls()
    pipeline = case.call_fit(pdm.Recipe(), case.features).fit(TRAIN)
    # Bootstrap samples and minibatches depend on the row order.
    reordered = TRAIN if case.method in ("forest_fit", "mlp_fit") else TRAIN.sample(fraction=1, shuffle=True, seed=1)
    chunked = pl.concat(reordered.iter_slices(7), rechunk=False)
    for other in (case.fit(TRAIN.lazy()), case.fit(chunked), pipeline, save_and_load(pipeline, tmp_path)):
        assert_same(case.predict_columns(NEW, other), expected)
    loaded = save_and_load(model, tmp_path)
    assert repr(loaded) == repr(model)
    assert_frame_equal(getattr(loaded, case.report)(), getattr(model, case.report)())
    assert_frame_equal(case.predict_columns(NEW.lazy(), loaded), expected)


def test_partitioned_source_gives_the_same_model_or_raises(case):
    recipe = case.call_fit(pdm.Recipe(), case.features)
    if case.method in ("knn_fit", "kmeans_fit", "mlp_fit", "rules_fit"):
        with pytest.raises(pdm.DmError, match=case.method):
            recipe.fit(PartitionedSource(TRAIN))
    else:
        assert_same(
            case.predict_columns(NEW, recipe.fit(PartitionedSource(TRAIN))), case.predict_columns(NEW, case.fit(TRAIN))
        )


def test_expression_equals_predict_and_both_stream(case):
    model = case.fit(TRAIN)
    expected = NEW.dm.predict(model).select("prediction")
    assert_frame_equal(NEW.select(model.expr()), expected)
    assert_frame_equal(NEW.lazy().select(model.expr()).collect(), expected)
    lazy, reads = track_reads(NEW)
    lazy.dm.predict(model)
    assert not reads
    uses_kernel = case.method in ("knn_fit", "mlp_fit", "bayes_network_fit", "boosting_fit", "forest_fit")
    assert list_plan_violations(NEW.lazy().dm.predict(model)) == ["python"] * uses_kernel
    assert list_plan_violations(NEW.lazy().with_columns(model.expr())) == ["python"] * (case.method == "knn_fit")
    for row_count in (0, 1):
        assert_frame_equal(NEW.head(row_count).dm.predict(model).select("prediction"), expected.head(row_count))


def test_any_column_name(case):
    names = dict(zip(FEATURES, ["", "*", "^a$", "count", "size", "__dm_0"], strict=True))
    train = TRAIN.rename(names | ({case.target: "^y$"} if case.target else {}))
    model = replace(case, target=case.target and "^y$").fit(train, [names[name] for name in case.features])
    expected = case.predict_columns(NEW, case.fit(TRAIN))
    assert_same(case.predict_columns(NEW.rename(names), model), expected)
    assert_same(NEW.rename(names).select(model.expr()), expected.select("prediction"))
    assert getattr(model, case.report)().height


@pytest.mark.parametrize(
    "change",
    [
        [pl.col("x").fill_null(np.nan).cast(pl.Float32), pl.col("n").cast(pl.Int8)],
        [pl.col("x").cast(pl.Decimal(20, 7)), pl.col("color").cast(pl.Categorical)],
        [pl.col("n") + 2**62, pl.col("when").dt.cast_time_unit("ns").dt.replace_time_zone("Asia/Tokyo")],
    ],
    ids=["narrow", "decimal", "huge"],
)
def test_any_dtype_gives_the_same_result(case, change, tmp_path):
    model = save_and_load(case.fit(TRAIN.with_columns(change)), tmp_path)
    # Where a threshold lies between two training values depends on the dtype.
    rows = TRAIN.drop_nulls(case.target) if isinstance(model, pdm.Boosting | pdm.Forest | pdm.RuleList) else NEW
    expected = case.predict_columns(rows, case.fit(TRAIN))
    assert_same(case.predict_columns(rows.with_columns(change), model), expected)
    assert_same(rows.with_columns(change).select(model.expr()), expected.select("prediction"))
    assert getattr(model, case.report)().height


def test_compatible_schema_changes_are_accepted(case):
    model = case.fit(TRAIN)
    varied = NEW.select(NEW.columns[::-1]).with_columns(
        pl.col("n").cast(pl.Float64),
        pl.col("color").cast(pl.Categorical),
        pl.col("grade").cast(pl.String),
        pl.col("when").dt.cast_time_unit("ms"),
        extra=1,
    )
    expected = case.predict_columns(NEW, model)
    assert_same(case.predict_columns(varied, model), expected)
    assert_same(varied.select(model.expr()), expected.select("prediction"))
    all_null = pl.DataFrame(schema=dict.fromkeys(FEATURES, pl.String)).clear(2)
    assert_same(case.predict_columns(all_null, model), case.predict_columns(NEW.clear(2), model))
    extreme = NEW.head(3).with_columns(x=pl.Series([np.inf, -np.inf, 1e300]), color=pl.lit("unseen"))
    assert (
        case.predict_columns(extreme, model)
        .select(pl.all(), cs.float().is_finite().name.suffix("?"))
        .pipe(is_complete_and_finite)
    )
    with pytest.raises(pdm.ColumnError, match="color"):
        NEW.drop("color").dm.predict(model)
    with pytest.raises(pdm.DtypeError, match="'n'"):
        NEW.with_columns(n=pl.lit("text")).dm.predict(model)


def is_complete_and_finite(scores):
    return not any(column.has_nulls() or (column.name.endswith("?") and not column.all()) for column in scores)


def test_constant_and_empty_columns_change_nothing(case, tmp_path):
    uninformative = {"same": pl.lit(0.1), "none": pl.lit(None), "void": pl.lit(None, pl.Float64)}
    if case.options.get("metric") == "pearson":
        uninformative = {"none": pl.lit(None), "blank": pl.lit(None, pl.String)}
    model = save_and_load(case.fit(TRAIN.with_columns(**uninformative), [*case.features, *uninformative]), tmp_path)
    if case.options.get("metric") != "gower":
        assert_same(
            case.predict_columns(NEW.with_columns(**uninformative), model), case.predict_columns(NEW, case.fit(TRAIN))
        )
    assert getattr(model, case.report)().height
    single_feature_model = case.fit(TRAIN.with_columns(**uninformative), ["none"])
    assert case.predict_columns(NEW.with_columns(none=1), single_feature_model).n_unique() == 1


def test_one_row_of_every_type_and_no_rows(case, tmp_path):
    values = [
        date(2020, 1, 1),
        time(3),
        timedelta(1),
        datetime(2020, 1, 1),
        Decimal("1.5"),
        np.inf,
        "a",
        True,
    ]
    row = TRAIN.drop_nulls().head(1).with_columns(pl.Series(f"v{index}", [v]) for index, v in enumerate(values))
    features = [f"v{index}" for index in range(len(values))]
    model = save_and_load(case.fit(row, features), tmp_path)
    assert getattr(model, case.report)() is not None
    expected = row[case.target].item() if case.target else int(case.method == "loglinear_fit")
    assert row.dm.predict(model)["prediction"].item() == expected
    with pytest.raises(pdm.DataError, match="nothing to learn"):
        case.fit(TRAIN.clear())


def test_threads_agree(case):
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda _: case.predict_columns(NEW, case.fit(TRAIN)), range(3)))
    assert_same(results[0], results[1])
    assert_same(results[0], results[2])


def iterate_json_leaves(node):
    for key, child in node.items() if isinstance(node, dict) else list(enumerate(node))[:4]:
        yield node, key
        if isinstance(child, dict | list):
            yield from iterate_json_leaves(child)


def test_mutated_file_works_or_raises(case, tmp_path):
    path = tmp_path / "model.json"
    case.fit(TRAIN.head(30)).save(path)
    text, rng = path.read_text(), np.random.default_rng(0)
    for _ in range(40):
        document = json.loads(text)
        locations = list(
            iterate_json_leaves({key: value for key, value in document["content"].items() if key != "inputs"})
        )
        node, key = locations[rng.integers(len(locations))]
        node[key] = [-1, 0, 10**6, 0.5, "nan", "inf", None, []][rng.integers(8)]
        path.write_text(json.dumps(document | {"sha256": compute_checksum(document["content"])}))
        try:
            model = pdm.load(path)
        except pdm.ModelFileError:
            continue
        assert case.predict_columns(NEW, model).height == NEW.height
        assert getattr(model, case.report)() is not None


def test_evaluation_beats_the_baseline_or_needs_a_target(case):
    recipe = case.call_fit(pdm.Recipe(), case.features)
    if case.target is None:
        with pytest.raises(pdm.DmError, match="evaluate"):
            TRAIN.dm.evaluate(recipe.fit(TRAIN))
        return
    for report in (make_frame(200, 2).dm.evaluate(recipe.fit(TRAIN)), TRAIN.dm.cross_validate(recipe, folds=3)):
        assert report.r2 > 0.1 if case.target == "amount" else report.kappa > 0.1
