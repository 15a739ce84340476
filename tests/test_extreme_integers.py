"""Integers at the limits of their dtype give a right result or a clear error, in every operation."""

import polars as pl
import pytest

import polars_dm as pdm

VALUES = {
    "Int64": pl.Series([-(2**63), -(2**63) + 1, 2**63 - 2, 2**63 - 1], dtype=pl.Int64),
    "UInt64": pl.Series([0, 1, 2**64 - 2, 2**64 - 1], dtype=pl.UInt64),
    "Int128": pl.Series([-(2**127), -(2**127) + 1, 2**127 - 2, 2**127 - 1], dtype=pl.Int128),
    "UInt128": pl.Series([0, 2**127, 2**128 - 2, 2**128 - 1], dtype=pl.UInt128),
    "small UInt128": pl.Series([0, 1, 5, 9], dtype=pl.UInt128),
}
STEPS = {
    "impute_mode": lambda dm: dm.impute("x", "mode"),
    "impute_median": lambda dm: dm.impute("x", "median"),
    "minmax": lambda dm: dm.normalize("x", "minmax"),
    "zscore": lambda dm: dm.normalize("x", "zscore"),
    "equal_width": lambda dm: dm.bin_equal_width("x", 4),
    "interval": lambda dm: dm.bin_equal_width("x", 4, output="interval"),
    "equal_depth": lambda dm: dm.bin_equal_depth("x", 4),
    "bin_median": lambda dm: dm.bin_equal_depth("x", 2, output="median"),
    "bin_boundary": lambda dm: dm.bin_equal_depth("x", 2, output="boundary"),
    "entropy_split": lambda dm: dm.entropy_split("x", "y"),
    "clip": lambda dm: dm.outliers("x", action="clip"),
    "clean_values": lambda dm: dm.clean_values(),
    "compact": lambda dm: dm.compact(),
    "derive": lambda dm: dm.derive(x="x"),
    "pca": lambda dm: dm.pca(["x", "z"]),
    "drop_redundant": lambda dm: dm.drop_redundant(),
}
REPORTS = {
    "one_hot": lambda dm: dm.one_hot("x"),
    "profile": lambda dm: dm.profile(),
    "histogram": lambda dm: dm.histogram("x"),
    "suspects": lambda dm: dm.suspects(),
    "split_gains": lambda dm: dm.split_gains("y"),
    "rank_features": lambda dm: dm.rank_features("y"),
    "select_features": lambda dm: dm.select_features("y"),
    "train_test_split": lambda dm: dm.train_test_split(key="x"),
}
MODELS = ["tree_fit", "linear_fit", "bayes_fit", "knn_fit", "boosting_fit", "forest_fit", "mlp_fit", "rules_fit"]


@pytest.fixture(params=VALUES)
def frame(request):
    rows = pl.DataFrame({"x": VALUES[request.param], "z": [0.5, 0.1, 0.7, 0.2], "y": list("abcd")})
    return pl.concat([rows] * 8, rechunk=True).sort("x")


def run_or_reject(operation, frame):
    """The result, or `None` after an error that names the cause. Small values must work."""
    try:
        return operation()
    except pdm.DataError, pdm.LimitError:
        if frame["x"].max() < 10:
            raise
        return None


@pytest.mark.parametrize("step", STEPS)
def test_steps_keep_the_order_of_values(frame, step):
    eager = run_or_reject(lambda: STEPS[step](frame.dm), frame)
    replayed = run_or_reject(lambda: STEPS[step](pdm.Recipe()).fit(frame).transform(frame), frame)
    for result in (eager, replayed):
        if result is not None and "x" in result.columns:
            assert result["x"].null_count() == 0
            assert result["x"].is_sorted()
            assert result["x"][0] != result["x"][-1]


@pytest.mark.parametrize("report", REPORTS)
def test_reports_run(frame, report):
    run_or_reject(lambda: REPORTS[report](frame.dm), frame)


@pytest.mark.parametrize("method", MODELS)
def test_models_separate_the_extremes(frame, method, tmp_path):
    frame = frame.select("x", y=pl.col("y") > "b")
    model = run_or_reject(lambda: getattr(frame.dm, method)("y"), frame)
    if model is not None:
        model.save(tmp_path / "model.json")
        predicted = frame.dm.predict(pdm.load(tmp_path / "model.json"))["prediction"]
        assert predicted.equals(frame.select(model.expr()).to_series())
        assert (predicted[0], predicted[-1]) == (False, True)
        assert frame.dm.drift(model)["out_of_range"][0] == 0
